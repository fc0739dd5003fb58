"""How often each path is found again in a resample of the cells."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from .geometry import TINY, nearest, squared_distances
from .graph import Graph
from .paths import Path, velocity_agreement
from .structure import Structure

N_RESAMPLES = 12
RESAMPLE_SHARE = 0.8
RESAMPLE_CELLS = 2000
#: Two paths are the same if their ends are within this share of the path's extent.
TOLERANCE = 0.3
#: The score that the flow along a resampled path needs, to count as giving its direction.
DIRECTION_SCORE = 1.64


def path_support(
    structure: Structure,
    refit: Callable[[np.ndarray], Structure],
    n_cells: int,
    rng: np.random.Generator,
    *,
    oriented: bool,
) -> np.ndarray:
    """The share of resamples, each with populations of its own, that have each path.

    A resample counts only if its velocity runs along the path, unless the user `oriented` it.
    """
    paths = structure.paths
    found = np.zeros(len(paths))
    size = min(round(RESAMPLE_SHARE * n_cells), RESAMPLE_CELLS)
    for _ in range(N_RESAMPLES):
        again = refit(np.sort(rng.choice(n_cells, size, replace=False)))
        others = [
            other
            for other in again.paths
            if oriented or velocity_agreement(again.graph, other)[1] > DIRECTION_SCORE
        ]
        gaps = np.array(
            [[_gap(structure.graph, a, again.graph, b) for b in others] for a in paths]
        ).reshape(len(paths), len(others))
        # One to one, so that a fate that was missed cannot borrow the path to its neighbour.
        ours, theirs = linear_sum_assignment(np.minimum(gaps, 2 * TOLERANCE))
        found[ours] += gaps[ours, theirs] < TOLERANCE
    return found / N_RESAMPLES


def _gap(graph: Graph, path: Path, other_graph: Graph, other: Path) -> float:
    """How far apart two paths are, as a share of the first one's extent."""
    if path.loop != other.loop:
        return np.inf
    ours, theirs = graph.centers[path.route], other_graph.centers[other.route]
    extent = np.sqrt(squared_distances(ours, ours).max()) + TINY
    if not path.loop:
        return float(np.linalg.norm(ours[[0, -1]] - theirs[[0, -1]], axis=1).max() / extent)
    match, squares = nearest(ours, theirs)
    steps, other_steps = (np.roll(ring, -1, axis=0) - ring for ring in (ours, theirs))
    same_way = (steps * other_steps[match]).sum() > 0
    return float(np.sqrt(squares.mean()) / extent) if same_way else np.inf
