"""The whole method: fit on a sketch of the cells, then place every cell."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import kruskal

from .cells import Cells, Sketch
from .geometry import nearest
from .graph import Graph, Settings
from .paths import Path, velocity_agreement
from .placement import Placement, place_cells
from .populations import Populations, automatic_count, cluster, split
from .structure import Structure, find_structure
from .support import most_typical, path_support, resamples, surplus
from .tips import TIP_RADII
from .velocity import Kernel, field_pvalue, fit_kernel

#: Velocity, or sampling time, is evidence only if it differs between populations at this level.
EVIDENCE_LEVEL = 1e-3
N_SPLITS = 4
#: Cells with at least this probability of a fate identify its path in the numbering.
COMMITTED = 0.9


@dataclass(frozen=True)
class Trajectories:
    """A fit."""

    graph: Graph
    velocities: np.ndarray
    #: The connected part of each population; -1 if it is on no lineage.
    part: np.ndarray
    paths: list[Path]
    support: np.ndarray
    #: The share of the resamples that have more loops than are reported, and more open paths.
    more_loops: float
    more_lineages: float
    #: For each path, the mean cosine of the velocity along it, and the genes' consensus on it.
    cosine: np.ndarray
    consensus: np.ndarray
    cells: Placement
    #: `None` without a velocity.
    kernel: Kernel | None
    mixture_converged: bool
    #: Whether sampling times were given, and differ between the populations.
    used_time: bool

    def reordered(self, order: np.ndarray) -> Trajectories:
        """The fit with its paths in this order."""
        cells = replace(
            self.cells,
            path_times=self.cells.path_times[:, order],
            fates=self.cells.fates[:, order],
            best_path=np.r_[np.argsort(order), -1][self.cells.best_path],
        )
        each = {name: getattr(self, name)[order] for name in ("support", "cosine", "consensus")}
        return replace(self, paths=[self.paths[number] for number in order], cells=cells, **each)

    def cells_at(self, state: np.ndarray, path: int, node: int) -> np.ndarray:
        """A mask of a path's cells that cannot be told from one population, such as its end.

        `state` is (cells, dimensions), for all cells.
        """
        near = nearest(state, self.graph.centers[[node]])[1] <= (TIP_RADII * self.graph.radius) ** 2
        return (near | (self.cells.population == node)) & np.isfinite(
            self.cells.path_times[:, path]
        )


def fit_trajectories(
    cells: Cells,
    sketch: Sketch,
    settings: Settings,
    *,
    n_populations: int | None,
    rng: np.random.Generator,
) -> Trajectories:
    """CPvGTI on cells that `space.embed` has placed; `n_populations=None` chooses their number."""
    state = sketch.cells.state
    n_populations = n_populations or automatic_count(len(state))
    mixture = cluster(state, n_populations, rng)
    populations = split(state, mixture, n_populations, rng)
    kernel, varies = None, 1.0
    if sketch.motion is not None:
        observed = populations.mean(sketch.motion.velocity)
        kernel = fit_kernel(populations.centers, observed, populations.counts)
        varies = field_pvalue(sketch.motion.signature, populations)
    ask_genes = varies < EVIDENCE_LEVEL
    if sketch.cells.time is not None and not _differs(sketch.cells.time, populations):
        sketch = replace(sketch, cells=replace(sketch.cells, time=None))

    def refit(rows: np.ndarray) -> Structure:
        some, clusters = sketch.take(rows), replace(mixture, labels=mixture.labels[rows])
        groups = split(some.cells.state, clusters, n_populations, rng)
        return find_structure(some, groups, kernel, settings, ask_genes=ask_genes)

    # The split is random, and an unlucky one can hide a tip: report the most typical of several.
    candidates = [find_structure(sketch, populations, kernel, settings, ask_genes=ask_genes)]
    candidates += [refit(np.arange(len(state))) for _ in range(N_SPLITS - 1)]
    others = resamples(refit, sketch.cells, rng)
    structure = most_typical(candidates, others)

    paths = structure.paths
    part = np.full(len(structure.graph), -1)
    for number, members in enumerate(structure.parts):
        part[members.nodes] = number
    fit = Trajectories(
        graph=structure.graph,
        velocities=structure.velocities,
        part=part,
        paths=paths,
        support=path_support(structure, others),
        more_loops=surplus(structure, others, loop=True),
        more_lineages=surplus(structure, others, loop=False),
        cosine=np.array([velocity_agreement(structure.graph, path) for path in paths]),
        consensus=np.array([each.whole for each in structure.agreements]),
        cells=place_cells(cells, state, structure),
        kernel=kernel,
        mixture_converged=mixture.converged,
        used_time=sketch.cells.time is not None,
    )
    return fit.reordered(_numbering(cells, fit.cells, paths))


def _differs(time: np.ndarray, populations: Populations) -> bool:
    if len(populations) < 2 or np.ptp(time) == 0:
        return False
    groups = (time[populations.labels == label] for label in range(len(populations)))
    return bool(kruskal(*groups).pvalue < EVIDENCE_LEVEL)


def _numbering(cells: Cells, placed: Placement, paths: list[Path]) -> np.ndarray:
    """An order of the paths that does not depend on the seed: loops, then lineages.

    Populations change with the seed, and cells do not. So a path is ranked by one cell: of those
    that are committed to it, the farthest from the mean of the data.
    """
    is_open = np.array([not path.loop for path in paths], dtype=bool)
    own = np.where(is_open, placed.fates >= COMMITTED, np.isfinite(placed.path_times))
    remoteness = np.einsum("ij,ij->i", cells.state, cells.state)
    return np.lexsort((-(own * remoteness[:, None]).max(axis=0), is_open))
