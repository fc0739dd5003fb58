"""How often each path is found again in a resample of the cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from .geometry import TINY, nearest, squared_distances
from .graph import Graph
from .paths import Path
from .structure import Structure

N_RESAMPLES = 12
RESAMPLE_SHARE = 0.8
RESAMPLE_CELLS = 2000
#: Two paths are the same if their ends are within this share of the path's extent.
TOLERANCE = 0.3
#: The score that the flow along a resampled path needs, to count as giving its direction.
DIRECTION_SCORE = 1.64
#: The mean cosine that it needs along all paths of a part. The roots were chosen to suit the flow,
#: so on long paths even noise is significant, with cosines of up to 0.1.
LEAST_FLOW = 0.125


def resamples(
    refit: Callable[[np.ndarray], Structure], n_cells: int, rng: np.random.Generator
) -> list[Structure]:
    """The structure of each of several random subsets of the cells, with populations of its own."""
    size = min(round(RESAMPLE_SHARE * n_cells), RESAMPLE_CELLS)
    return [refit(np.sort(rng.choice(n_cells, size, replace=False))) for _ in range(N_RESAMPLES)]


def most_typical(candidates: list[Structure], others: list[Structure]) -> Structure:
    """The candidate that shares most of its paths with the others, and they with it."""

    def overlap(ours: Structure, theirs: Structure) -> float:
        shared = _found(ours, theirs.graph, theirs.paths).sum()
        return shared / max(len(ours.paths), len(theirs.paths))

    return max(candidates, key=lambda ours: sum(overlap(ours, o) for o in candidates + others))


def path_support(structure: Structure, others: list[Structure], *, oriented: bool) -> np.ndarray:
    """The share of the resamples that have each path.

    A resample's path counts only if its velocity runs along it, unless the user `oriented` it.
    """
    found = [
        _found(structure, other.graph, other.paths if oriented else _directed(other))
        for other in others
    ]
    return np.mean(found, axis=0)


def surplus(structure: Structure, others: list[Structure], *, loop: bool) -> float:
    """The share of the resamples that have more loops, or more open paths, than the structure."""
    ours, *theirs = (sum(p.loop == loop for p in each.paths) for each in (structure, *others))
    return float(np.mean(np.greater(theirs, ours)))


def _directed(structure: Structure) -> list[Path]:
    """The paths that the velocity runs along, in the parts whose paths it runs along as a whole."""
    paths = []
    for part in structure.parts:
        wanted = [path for path in part.paths if path.wanted]
        whole = _runs_along(part.graph, *np.unique(np.hstack([p.steps for p in wanted]), axis=1))
        paths += [
            replace(path, route=part.nodes[path.route])
            for path in wanted
            # A loop has had its direction tested already.
            if path.loop or (whole and part.graph.flow_score(*path.steps) > DIRECTION_SCORE)
        ]
    return paths


def _runs_along(graph: Graph, source: np.ndarray, target: np.ndarray) -> bool:
    """Whether the flow on these links is significant, and more than a pull to the average cell.

    Unspliced counts that say nothing give the velocity `constant - γ s`, which points from every
    tip to the middle, and so suits some paths by itself.
    """
    if graph.flow_score(source, target) <= DIRECTION_SCORE:
        return False
    flow, pull, length = graph.flow, graph.inward_flow, graph.distance * graph.linked
    strength = (length * flow * pull).sum() / ((length * pull**2).sum() + TINY)
    means = (
        np.average(values[source, target], weights=length[source, target])
        for values in (flow, flow - max(strength, 0) * pull)
    )
    return bool(min(means) > LEAST_FLOW)


def _found(structure: Structure, graph: Graph, others: list[Path]) -> np.ndarray:
    """Which of a structure's paths are among the others, which run through `graph`."""
    paths = structure.paths
    gaps = np.array([[_gap(structure.graph, a, graph, b) for b in others] for a in paths])
    # One to one, so that a fate that was missed cannot borrow the path to its neighbour.
    ours, theirs = linear_sum_assignment(np.minimum(gaps, 2 * TOLERANCE))
    return np.isin(np.arange(len(paths)), ours[gaps[ours, theirs] < TOLERANCE])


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
