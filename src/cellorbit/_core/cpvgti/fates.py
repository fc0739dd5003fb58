"""Fate probabilities: where a random walk between overlapping populations ends."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from .geometry import TINY, beyond_hull
from .graph import Graph
from .paths import Path

#: A step forward by a fortieth of the pseudotime is e times as likely as one as far backward.
FORWARD_BIAS = 40.0
#: Every link keeps this share of the likeliest step's rate, so that every walk arrives.
LEAST_RATE = 1e-6
#: The walk stops this far toward an end, and cells count for its share from this far.
TERMINAL, COUNTED = 1 / 2, 1 / 3
BALANCING_STEPS = 50


def terminal_states(
    points: np.ndarray, graph: Graph, lineages: list[Path], least: float
) -> np.ndarray:
    """The end that each point has reached, as a population; -1 if none.

    An end differs from all other paths in some direction of expression. A point has reached it if
    it has come more than the share `least` of the way in that direction.
    """
    ends = np.unique([path.route[-1] for path in lineages])
    progress = np.zeros((len(points), len(ends)))
    for column, end in enumerate(ends):
        # The last third of a route is left out, as it may pass by this end on the way to its own.
        others = [
            np.r_[route[: 1 + 2 * len(route) // 3], route[-1]] if route[-1] != end else route[:1]
            for route in (path.route for path in lineages)
        ]
        novel = beyond_hull(graph.centers[end], graph.centers[np.unique(np.concatenate(others))])
        if np.linalg.norm(novel) > graph.radius:
            progress[:, column] = 1 + (points - graph.centers[end]) @ novel / (novel @ novel)
    return np.where(progress.max(axis=1) > least, ends[progress.argmax(axis=1)], -1)


def transitions(
    graph: Graph, overlap: np.ndarray, time: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """(from, to): the probability of each step of a walk that ends in the mask `stops`.

    It is in proportion to the cells that two linked populations share, and favours later `time`.
    """
    rates = graph.linked * (overlap + TINY) * expit(FORWARD_BIAS * (time - time[:, None]))
    rates = graph.linked * (rates / (rates.max(axis=1, keepdims=True) + TINY**3) + LEAST_RATE)
    rates[stops] = 0
    return rates / np.maximum(rates.sum(axis=1, keepdims=True), TINY)


def absorption(steps: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The probability that the walk stops in each target. `targets`: (populations, targets)."""
    return np.maximum(np.linalg.solve(np.eye(len(steps)) - steps, targets), TINY)


def balance(reached: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A weight for each end, under which the walks from the roots reach the ends in these shares.

    `reached` is (roots, ends). Weighting the ends is Doob's transform: the walk that is closest to
    the given one among those that end as often in each state as cells do.
    """
    weights = np.ones(len(shares))
    for _ in range(BALANCING_STEPS):
        weights *= shares / _normalised(reached * weights).mean(axis=0)
        weights /= weights.sum()
    return weights


def population_fates(
    graph: Graph, overlap: np.ndarray, time: np.ndarray, lineages: list[Path], state: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The walk's steps, and (populations, lineages) probabilities that sum to 1.

    `state` is (cells, dimensions), for all cells of the part. Paths from several roots to one end
    share its probability by where the reversed walk ends.
    """
    nodes = np.arange(len(graph))
    ends, end_of = np.unique([path.route[-1] for path in lineages], return_inverse=True)
    starts, start_of = np.unique([path.route[0] for path in lineages], return_inverse=True)
    terminal = terminal_states(graph.centers, graph, lineages, TERMINAL)
    terminal[starts], terminal[ends] = -1, ends
    steps = transitions(graph, overlap, time, terminal >= 0)
    reached = absorption(steps, (terminal[:, None] == ends).astype(float))

    bound_for = terminal_states(state, graph, lineages, COUNTED)
    arrived = np.bincount(bound_for + 1, minlength=len(graph) + 1)
    counts = np.maximum(arrived[ends + 1], len(state) * graph.counts[ends] / graph.counts.sum())
    weighted = reached * balance(reached[starts], counts / counts.sum())
    steps = _normalised(steps * weighted.sum(axis=1))

    backward = transitions(graph, overlap, -time, np.isin(nodes, starts))
    origin = absorption(backward, (nodes[:, None] == starts).astype(float))[:, start_of]
    origin /= origin @ (end_of == end_of[:, None])
    return steps, _normalised(weighted[:, end_of] * origin)


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-300)
