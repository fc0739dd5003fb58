"""The whole method: fit on a sketch of the cells, then place every cell."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import kruskal

from ..memory import require_memory
from .cells import Cells
from .fates import carry_to_cells, population_fates
from .geometry import group_means, nearest
from .graph import Graph, Settings
from .paths import Path, velocity_agreement
from .populations import Populations, automatic_count, cluster, split
from .pseudotime import order_cells
from .space import pooled, sketch
from .structure import Structure, find_structure
from .support import most_typical, path_support, resamples, surplus
from .velocity import Kernel, field_pvalue, fit_kernel

#: Velocity, or sampling time, is evidence only if it differs between populations at this level.
EVIDENCE_LEVEL = 1e-3
N_SPLITS = 4


@dataclass(frozen=True)
class Placement:
    """Where the cells lie on the paths."""

    #: -1 for a cell without a state, which has NaN for all that follows.
    population: np.ndarray
    pseudotime: np.ndarray
    #: Cells x paths, NaN off the path.
    path_times: np.ndarray
    #: Cells x open paths; NaN for the cells of a part that has none.
    fates: np.ndarray
    #: Each cell's most likely path; -1 if it is on none.
    best_path: np.ndarray
    #: Populations x populations: the steps of the walk that gives the fates.
    transitions: np.ndarray


@dataclass(frozen=True)
class Trajectories:
    """A fit."""

    graph: Graph
    velocities: np.ndarray
    #: The connected part of each population.
    part: np.ndarray
    paths: list[Path]
    support: np.ndarray
    #: The share of the resamples that have more loops than are reported, and more open paths.
    more_loops: float
    more_lineages: float
    #: For each path, the mean cosine of the velocity along it, and its `Graph.flow_score`.
    agreement: np.ndarray
    score: np.ndarray
    cells: Placement
    kernel: Kernel
    mixture_converged: bool
    velocity_pvalue: float
    has_direction: bool
    #: Whether sampling times were given, and differ between the populations.
    used_time: bool


def fit_trajectories(
    cells: Cells,
    settings: Settings,
    *,
    n_populations: int | None,
    smoothed: bool,
    rng: np.random.Generator,
) -> Trajectories:
    """CPvGTI on cells that `space.embed` has placed; `n_populations=None` chooses their number.

    `smoothed` says whether the state is already a mean over neighbours.
    """
    chosen = sketch(cells, rng)
    cells = cells if smoothed else pooled(cells, chosen)
    sample = cells.take(chosen)
    n_populations = n_populations or automatic_count(len(sample.state))
    mixture = cluster(sample.state, n_populations, rng)
    clusters = mixture.posteriors.argmax(axis=1)
    populations = split(sample.state, clusters, n_populations, rng)

    kernel = fit_kernel(populations.centers, populations.mean(sample.velocity), populations.counts)
    pvalue = field_pvalue(sample.signature, populations)
    has_direction = pvalue < EVIDENCE_LEVEL
    if sample.time is not None and not _differs(sample.time, populations):
        sample = replace(sample, time=None)
    first = find_structure(sample, populations, kernel, settings, loops=has_direction)

    def refit(rows: np.ndarray) -> Structure:
        some = sample.take(rows)
        groups = split(some.state, clusters[rows], n_populations, rng)
        return find_structure(some, groups, kernel, settings, loops=has_direction)

    # The split is random, and an unlucky one can hide a tip: report the most typical of several.
    everyone = np.arange(len(clusters))
    others = resamples(refit, len(everyone), rng)
    structure = most_typical([first, *(refit(everyone) for _ in range(N_SPLITS - 1))], others)

    paths = structure.paths
    oriented = bool(sample.roots) or sample.time is not None
    support = path_support(structure, others, oriented=oriented) * (has_direction or oriented)
    agreement, score = np.transpose([velocity_agreement(structure.graph, path) for path in paths])
    part = np.empty(len(structure.graph), dtype=int)
    for number, members in enumerate(structure.parts):
        part[members.nodes] = number
    return Trajectories(
        graph=structure.graph,
        velocities=structure.velocities,
        part=part,
        paths=paths,
        support=support,
        more_loops=surplus(structure, others, loop=True),
        more_lineages=surplus(structure, others, loop=False),
        agreement=agreement,
        score=score,
        cells=place_cells(cells, structure),
        kernel=kernel,
        mixture_converged=mixture.converged,
        velocity_pvalue=pvalue,
        has_direction=has_direction,
        used_time=sample.time is not None,
    )


def _differs(time: np.ndarray, populations: Populations) -> bool:
    if len(populations) < 2 or np.ptp(time) == 0:
        return False
    groups = (time[populations.labels == label] for label in range(len(populations)))
    return bool(kruskal(*groups).pvalue < EVIDENCE_LEVEL)


def place_cells(cells: Cells, structure: Structure) -> Placement:
    """Each cell's population, times and fates, one connected part at a time."""
    state = cells.state
    n_cells, n_populations = len(state), len(structure.graph)
    is_open = np.array([not path.loop for path in structure.paths])
    require_memory(
        48 * n_cells * len(is_open),
        f"Placing {n_cells} cells on {len(is_open)} paths",
        "Run on one lineage or tissue at a time.",
    )
    population = np.where(cells.observed, nearest(state, structure.graph.centers)[0], -1)
    pseudotime = np.full(n_cells, np.nan)
    times, fates = np.full((n_cells, len(is_open)), np.nan), np.zeros((n_cells, len(is_open)))
    steps = np.zeros((n_populations, n_populations))
    first = 0
    for part in structure.parts:
        rows = np.flatnonzero(np.isin(population, part.nodes))
        velocities, members = structure.velocities[part.nodes], state[rows]
        part_times, pseudotime[rows] = order_cells(members, part.graph, velocities, part.paths)
        wanted = [path for path in part.paths if path.wanted]
        columns = first + np.arange(len(wanted))
        times[np.ix_(rows, columns)] = part_times[:, [path.wanted for path in part.paths]]

        clock = group_means(pseudotime[rows], population[rows], n_populations)[part.nodes]
        steps[np.ix_(part.nodes, part.nodes)], shares = population_fates(part.graph, clock, wanted)
        fates[np.ix_(rows, columns[is_open[columns]])] = carry_to_cells(members, part.graph, shares)
        first += len(wanted)

    # A cell that is on a loop is still going round, whatever it may become.
    likelihood = np.where(np.isfinite(times), np.where(is_open, fates, 2.0), -1.0)
    best = np.where(likelihood.max(axis=1) < 0, -1, likelihood.argmax(axis=1))
    fates[fates.sum(axis=1) == 0] = np.nan
    return Placement(population, pseudotime, times, fates[:, is_open], best, steps)
