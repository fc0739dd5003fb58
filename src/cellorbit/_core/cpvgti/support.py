"""How far each path can be believed: it must recur in resamples, and the genes must agree on it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from .cells import Cells
from .geometry import TINY, nearest, squared_distances
from .paths import Path, on_same_loops
from .structure import Structure

N_RESAMPLES = 12
RESAMPLE_SHARE = 0.8
RESAMPLE_CELLS = 2000
#: Two paths are the same if their ends are within this share of the path's extent.
TOLERANCE = 0.3
#: Rings through one thick pool of cells differ more than the ends of a lineage do.
LOOP_SLACK = 1.5


def resamples(
    refit: Callable[[np.ndarray], Structure], cells: Cells, rng: np.random.Generator
) -> list[Structure]:
    """The structure of each of several random subsets of the cells, with populations of its own.

    Every subset has a cell of each named root and end, which may be just one cell.
    """
    n_cells = len(cells.state)
    size = min(round(RESAMPLE_SHARE * n_cells), RESAMPLE_CELLS)
    named = np.array([mask.argmax() for mask in (*cells.roots, *cells.ends)], dtype=int)
    subsets = (rng.choice(n_cells, size, replace=False) for _ in range(N_RESAMPLES))
    return [refit(np.union1d(rows, named)) for rows in subsets]


def most_typical(candidates: list[Structure], others: list[Structure]) -> Structure:
    """The candidate that shares most of its paths with the others, and they with it."""

    def overlap(ours: Structure, theirs: Structure) -> float:
        most = max(len(ours.paths), len(theirs.paths))
        return (_matches(ours, theirs) >= 0).sum() / most if most else 1.0

    return max(candidates, key=lambda ours: sum(overlap(ours, o) for o in candidates + others))


def path_support(structure: Structure, others: list[Structure]) -> np.ndarray:
    """The share of the resamples that have each path, weighted by the belief in its direction."""
    support = np.zeros(len(structure.paths))
    for other in others:
        # The appended 0 is what a path without a match, at -1, gets.
        support += np.r_[_direction_beliefs(other), 0][_matches(structure, other)]
    return support / len(others)


def _direction_beliefs(structure: Structure) -> list[float]:
    """For each path, from 0 to 1. A loop, or a direction that the user gave, needs no more test."""
    return [
        1.0 if path.loop or part.oriented else agreement.belief
        for part in structure.parts
        for path, agreement in zip(part.paths, part.agreements, strict=True)
        if path.wanted
    ]


def surplus(structure: Structure, others: list[Structure], *, loop: bool) -> float:
    """The share of the resamples that have more loops, or more open paths, than the structure."""
    ours, *theirs = (sum(p.loop == loop for p in each.paths) for each in (structure, *others))
    return float(np.mean(np.greater(theirs, ours)))


def _matches(structure: Structure, other: Structure) -> np.ndarray:
    """For each path of a structure, its place among the other's paths; -1 if it is not there."""
    paths, others = structure.paths, other.paths
    gaps = np.array([[_gap(structure, a, other, b) for b in others] for a in paths])
    gaps = gaps.reshape(len(paths), len(others))
    # One to one, so that a fate that was missed cannot borrow the path to its neighbour.
    ours, theirs = linear_sum_assignment(np.minimum(gaps, 2 * TOLERANCE))
    matches = np.full(len(paths), -1)
    matches[ours] = np.where(gaps[ours, theirs] < TOLERANCE, theirs, -1)
    return matches


def _gap(structure: Structure, path: Path, other: Structure, other_path: Path) -> float:
    """How far a path is from one of another structure, as a share of its own extent.

    A lineage must end where the other does, and start on the other or on a loop that feeds it.
    """
    if path.loop != other_path.loop:
        return np.inf
    ours, theirs = structure.graph.centers[path.route], other.graph.centers[other_path.route]
    extent = np.sqrt(squared_distances(ours, ours).max()) + TINY
    if not path.loop:
        pool = on_same_loops(other_path.route[0], [p.route for p in other.paths if p.loop])
        start = nearest(ours[:1], np.vstack([theirs, other.graph.centers[pool]]))[1][0] ** 0.5
        return float(max(start, np.linalg.norm(ours[-1] - theirs[-1])) / extent)
    match, squares = nearest(ours, theirs)
    steps, other_steps = (np.roll(ring, -1, axis=0) - ring for ring in (ours, theirs))
    same_way = (steps * other_steps[match]).sum() > 0
    return float(np.sqrt(squares.mean()) / (LOOP_SLACK * extent)) if same_way else np.inf
