"""Fate probabilities: where a random walk on the population graph ends."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from .geometry import BLOCK_CELLS, TINY, squared_distances
from .graph import Graph, shortest_paths
from .paths import Path


def transitions(graph: Graph, time: np.ndarray, ends: np.ndarray, loops: list[Path]) -> np.ndarray:
    """The probability of each step: in proportion to the cells ahead, over the weight of eq. 28.

    The walk goes forward in `time`, so that wrong arrows cannot turn it round, or along a loop.
    The step toward the nearest end is always open, so every walk arrives; at an end it stops.
    """
    allowed = graph.linked & (time > time[:, None])
    for loop in loops:
        allowed[loop.steps[::-1]] = False
        allowed[loop.steps] = True
    if len(ends):
        shortest = shortest_paths(graph.lengths)
        others = np.setdiff1d(np.arange(len(graph)), ends)
        closest = ends[shortest.cost[np.ix_(ends, others)].argmin(axis=0)]
        allowed[others, shortest.previous[closest, others]] = True
        allowed[ends] = False
    cheapest = np.where(allowed, graph.weight, np.inf).min(axis=1, keepdims=True)
    ease = np.divide(
        cheapest + TINY, graph.weight + TINY, out=np.zeros(allowed.shape), where=allowed
    )
    # The floor keeps every open step possible in floating point, however large λ is.
    rates = np.maximum(ease, 1e-4) * allowed * graph.counts
    return rates / np.maximum(rates.sum(axis=1, keepdims=True), TINY)


def absorption(steps: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Populations x ends: the probability that the walk stops at each."""
    identity = np.eye(len(steps))
    return np.maximum(np.linalg.solve(identity - steps, identity[:, ends]), 0)


def population_fates(
    graph: Graph, time: np.ndarray, paths: list[Path]
) -> tuple[np.ndarray, np.ndarray]:
    """The walk's steps, and populations x open paths: probabilities that sum to 1.

    Paths from several roots to one end share its probability by where the reversed walk ends.
    """
    lineages = [path for path in paths if not path.loop]
    ends, end_of = np.unique([path.route[-1] for path in lineages], return_inverse=True)
    steps = transitions(graph, time, ends.astype(int), [path for path in paths if path.loop])
    if not lineages:
        return steps, np.empty((len(graph), 0))
    starts, start_of = np.unique([path.route[0] for path in lineages], return_inverse=True)
    backward = transitions(graph.reversed(), -time, starts, [])
    origin = absorption(backward, starts)[:, start_of] + TINY
    origin /= origin @ (end_of == end_of[:, None])
    fates = absorption(steps, ends)[:, end_of] * origin
    return steps, fates / fates.sum(axis=1, keepdims=True)


def carry_to_cells(state: np.ndarray, graph: Graph, fates: np.ndarray) -> np.ndarray:
    """Each cell's fates: those of the populations around it, under a Gaussian of their radius."""
    result = np.empty((len(state), fates.shape[1]))
    variance = graph.radius**2 + TINY
    for start in range(0, len(state), BLOCK_CELLS):
        rows = slice(start, start + BLOCK_CELLS)
        squares = squared_distances(state[rows].astype(float), graph.centers)
        result[rows] = softmax(-squares / variance, axis=1) @ fates
    return result
