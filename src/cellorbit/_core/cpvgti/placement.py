"""Every cell's population, paths, times and fates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..memory import require_memory
from .cells import Cells
from .fates import population_fates
from .geometry import BLOCK_CELLS, nearest, squared_distances
from .graph import WIDEST_GAP, Graph
from .paths import Path
from .pseudotime import order_cells
from .structure import Part, Structure


@dataclass(frozen=True)
class Placement:
    """Where the cells lie on the paths."""

    #: -1 for a cell without a state.
    population: np.ndarray
    #: NaN for a cell that is on no lineage, like its times and fates.
    pseudotime: np.ndarray
    #: (cells, paths), NaN off the path.
    path_times: np.ndarray
    #: (cells, paths); 0 for a loop.
    fates: np.ndarray
    #: Each cell's loop, or else its most likely lineage; -1 if it is on none.
    best_path: np.ndarray
    #: (populations, populations): the steps of the walk that gives the fates.
    transitions: np.ndarray


def place_cells(cells: Cells, sketched: np.ndarray, structure: Structure) -> Placement:
    """Place all cells, one connected part at a time. `sketched` is the state of the sketch."""
    graph, is_loop = structure.graph, np.array([path.loop for path in structure.paths], dtype=bool)
    shape = len(cells.state), len(is_loop)
    require_memory(
        48 * shape[0] * shape[1],
        f"Placing {shape[0]} cells on {shape[1]} paths",
        "Run on one lineage or tissue at a time.",
    )
    population, squares = nearest(cells.state, graph.centers)
    population[~cells.observed] = -1
    # Strays that are too few for a population of their own lie beyond a gap from the nearest.
    bridged = np.sqrt(squares) <= WIDEST_GAP * graph.spread + 3 * graph.radius
    pseudotime, times, fates = np.full(shape[0], np.nan), np.full(shape, np.nan), np.zeros(shape)
    steps = np.zeros(graph.linked.shape)
    first = 0
    for part in structure.parts:
        rows = np.flatnonzero(np.isin(population, part.nodes) & bridged)
        state = cells.state[rows]
        steps[np.ix_(part.nodes, part.nodes)], part_fates = _fates(state, sketched, structure, part)
        wanted = np.array([path.wanted for path in part.paths])
        whitening = _whitening(part.graph)
        state, white = (
            state @ whitening,
            replace(part.graph, centers=part.graph.centers @ whitening),
        )
        member = _members(state, white, part.paths, part_fates)
        velocities = structure.velocities[part.nodes] @ whitening
        part_times, pseudotime[rows] = order_cells(state, member, white, velocities, part.paths)
        block = np.ix_(rows, first + np.arange(wanted.sum()))
        times[block], fates[block] = part_times[:, wanted], part_fates[:, wanted]
        first += wanted.sum()

    on_path = np.isfinite(times)
    total = fates.sum(axis=1, keepdims=True) * on_path.any(axis=1, keepdims=True)
    fates /= np.where(total > 0, total, np.nan)
    # A cell that is on a loop is still going round, whatever it may become.
    likelihood = np.c_[np.zeros(shape[0]), on_path * np.where(is_loop, 2, np.nan_to_num(fates))]
    return Placement(population, pseudotime, times, fates, likelihood.argmax(axis=1) - 1, steps)


def _whitening(graph: Graph) -> np.ndarray:
    """A linear map that shrinks the directions in which all clusters are wide.

    What varies within every cluster, such as depth, says little about a cell's place on a path.
    """
    variances, axes = np.linalg.eigh(np.median(graph.covariances, axis=0))
    variances = np.maximum(variances, 0)
    return (axes / np.sqrt(variances / variances.mean() + 1)).astype(np.float32)


def _fates(
    state: np.ndarray, sketched: np.ndarray, structure: Structure, part: Part
) -> tuple[np.ndarray, np.ndarray]:
    """The steps of the walk in one part, and its cells' fates: (cells, paths), 0 for a loop."""
    graph, populations = part.graph, structure.populations
    is_open = np.array([not path.loop for path in part.paths])
    fates = np.zeros((len(state), len(is_open)))
    if not is_open.any():
        return np.zeros(graph.linked.shape), fates
    member = _members(graph.centers, graph, part.paths, None)
    velocities = structure.velocities[part.nodes]
    time = order_cells(graph.centers, member, graph, velocities, part.paths)[1]
    shared = populations.posteriors(sketched[np.isin(populations.labels, part.nodes)], part.nodes)
    lineages = [path for path in part.paths if not path.loop]
    steps, shares = population_fates(graph, shared.T @ shared, time, lineages, state)
    for start in range(0, len(state), BLOCK_CELLS):
        rows = slice(start, start + BLOCK_CELLS)
        fates[rows, is_open] = populations.posteriors(state[rows], part.nodes) @ shares
    return steps, fates


def _members(
    state: np.ndarray, graph: Graph, paths: list[Path], fates: np.ndarray | None
) -> np.ndarray:
    """(cells, paths): a cell is on every path through its stop.

    Its stop is the nearest population on a loop or on its most likely lineage; without `fates`,
    on any path.
    """
    nodes = np.unique(np.concatenate([path.route for path in paths]))
    passes = np.column_stack([np.isin(nodes, path.route) for path in paths])
    is_loop = np.array([path.loop for path in paths])
    wanted = np.array([path.wanted and not path.loop for path in paths])
    member = np.empty((len(state), len(paths)), dtype=bool)
    for start in range(0, len(state), BLOCK_CELLS):
        rows = slice(start, start + BLOCK_CELLS)
        squares = squared_distances(state[rows].astype(float), graph.centers[nodes])
        if fates is not None:
            allowed = passes.T[fates[rows].argmax(axis=1)] | passes[:, is_loop].any(axis=1)
            squares[~allowed] = np.inf
        member[rows] = passes[squares.argmin(axis=1)]
    if fates is not None and not wanted[~is_loop].all():
        # A cell bound for a branch that was not asked for takes the likeliest of those that were.
        on = np.flatnonzero(member[:, wanted].any(axis=1))
        member[on, (fates[on] * wanted).argmax(axis=1)] = True
    return member
