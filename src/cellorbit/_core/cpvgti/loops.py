"""Closed paths: round trips in the directed graph that the velocity follows all the way round."""

from __future__ import annotations

import numpy as np

from ..circular import difference
from .genes import WHOLE_SCORE, Agreement, GeneField
from .geometry import TINY
from .graph import Graph, shortest_paths

#: The consensus that every half of a ring needs. It is more than for a lineage, as many are tried.
LOOP_SCORE = 2.5
#: A ring is tried only if its cosines add up to this many times the root of its number of steps.
LEAST_FLOW = 0.5
MAX_CANDIDATES = 40
#: A further loop counts only if this share of its length lies far from the loops found before.
NEW_SHARE = 0.2
#: A population is on a fitted cycle if its cells' mean phase vector is this long. Resting cells
#: count as 0, and make up half of a population in G1.
PHASE_COHERENCE = 1 / 3
MAX_PHASE_STEP = 3 * np.pi / 4


def find_loops(
    graph: Graph, genes: GeneField, velocity: np.ndarray, phase: np.ndarray | None
) -> list[np.ndarray]:
    """The populations of each loop, in the direction of the flow.

    `velocity` is (populations, dimensions). `phase` is each population's mean of `exp(iθ)` on a
    fitted cell cycle, if there is one.
    """
    rings = [ring for ring in _round_trips(graph) if _circulates(graph, genes, ring)]
    # Of the many rings round one hole, keep the one that carries most cells.
    rings.sort(key=lambda ring: -graph.counts[ring] @ graph.flow[ring, np.roll(ring, -1)])
    if phase is not None:
        rings += _proposed_ring(graph, velocity, phase)
    loops: list[np.ndarray] = []
    for ring in rings:
        if not loops or _is_new(graph, ring, np.concatenate(loops)):
            loops.append(ring)
    return loops


def _circulates(graph: Graph, genes: GeneField, ring: np.ndarray) -> bool:
    """Whether the genes agree that every half of a ring flows forward.

    Two lanes that part and meet again also form a ring, with a net flow if one lane is the clearer.
    But one half of that ring flows backward.
    """
    agreement = Agreement.along(genes, graph.distance, (ring, np.roll(ring, -1)))
    return agreement.whole > WHOLE_SCORE and agreement.weakest_half > LOOP_SCORE


def _round_trips(graph: Graph) -> list[np.ndarray]:
    """The simple rings, there and back by shortest paths, with the clearest net flow."""
    paths = shortest_paths(graph.weight * graph.sparsity)
    net, squares = (
        paths.totals(graph.flow * graph.distance),
        paths.totals(graph.distance**2),
    )
    score = np.triu((net + net.T) / (np.sqrt(squares + squares.T) + TINY))
    pairs = np.argwhere((score > LEAST_FLOW) & np.isfinite(paths.cost + paths.cost.T))
    # Many pairs lie on the same ring, and so have the same score.
    _, distinct = np.unique(-score[tuple(pairs.T)].round(9), return_index=True)
    rings = []
    for there, back in pairs[distinct]:
        ring = paths.route(there, back)[:-1] + paths.route(back, there)[:-1]
        if len(set(ring)) == len(ring):
            rings.append(np.array(ring))
            if len(rings) == MAX_CANDIDATES:
                break
    return rings


def _proposed_ring(graph: Graph, velocity: np.ndarray, phase: np.ndarray) -> list[np.ndarray]:
    """The cheapest ring that goes once round a fitted cycle, if the velocity turns with it.

    The fit has tested that cycle and knows its direction, so the velocity need only agree in sign.
    A state without the cycle has no populations of one phase, and so no such ring.
    """
    angle, cycling = np.angle(phase), np.abs(phase) > PHASE_COHERENCE
    step = difference(angle, angle[:, None])
    allowed = graph.linked & np.outer(cycling, cycling) & (np.abs(step) < MAX_PHASE_STEP)
    # A ring winds once if just one of its links crosses the angle π, and does so forward.
    crosses = np.abs(angle - angle[:, None]) > np.pi
    weight = np.where(allowed, graph.weight * graph.sparsity, np.inf)
    paths = shortest_paths(np.where(crosses, np.inf, weight))
    closed = np.where(crosses & (step > 0), weight + paths.cost.T, np.inf)
    if not np.isfinite(closed).any():
        return []
    last, first = np.unravel_index(closed.argmin(), closed.shape)
    ring = np.array(paths.route(int(first), int(last)))
    # A velocity that all of the pool shares, which in tissue is most of it, adds nothing here.
    tangents = graph.centers[np.roll(ring, -1)] - graph.centers[np.roll(ring, 1)]
    return [ring] if (velocity[ring] * tangents).sum() > 0 else []


def _is_new(graph: Graph, ring: np.ndarray, known: np.ndarray) -> bool:
    diameter = graph.distance[np.ix_(ring, ring)].max()
    away = graph.distance[np.ix_(ring, known)].min(axis=1) > diameter / 3
    return bool(np.average(away, weights=graph.distance[ring, np.roll(ring, -1)]) > NEW_SHARE)
