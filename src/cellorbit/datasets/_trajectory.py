"""Simulated spliced and unspliced counts along lineages and loops, with their truth."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import networkx as nx
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import expit

from .._adata.markers import marker_table

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[np.float64]

Shape = Literal[
    "cycle_tree",
    "line",
    "bifurcation",
    "trifurcation",
    "tree",
    "converging",
    "loop",
    "disconnected",
]

#: Edges as (from, to, length), parents first. An edge from a state to itself is the cell cycle.
_NETWORKS: dict[str, list[tuple[str, str, float]]] = {
    "cycle_tree": [
        ("Progenitor", "Progenitor", 1.6),
        ("Progenitor", "Precursor", 1.0),
        ("Precursor", "Neuron", 1.2),
        ("Precursor", "Glia", 1.0),
    ],
    "line": [("Progenitor", "Precursor", 1.0), ("Precursor", "Neuron", 1.0)],
    "bifurcation": [
        ("Progenitor", "Precursor", 1.0),
        ("Precursor", "Neuron", 1.2),
        ("Precursor", "Glia", 1.0),
    ],
    "trifurcation": [
        ("Progenitor", "Precursor", 1.0),
        ("Precursor", "Neuron", 1.2),
        ("Precursor", "Astrocyte", 1.0),
        ("Precursor", "Oligodendrocyte", 0.8),
    ],
    "tree": [
        ("Progenitor", "Precursor", 1.0),
        ("Precursor", "Neuroblast", 0.7),
        ("Precursor", "Glioblast", 0.9),
        ("Neuroblast", "Excitatory", 1.0),
        ("Neuroblast", "Inhibitory", 0.8),
        ("Glioblast", "Astrocyte", 0.9),
        ("Glioblast", "Oligodendrocyte", 0.6),
    ],
    "converging": [
        ("Dorsal progenitor", "Precursor", 1.0),
        ("Ventral progenitor", "Precursor", 1.0),
        ("Precursor", "Neuron", 1.2),
    ],
    "loop": [("Progenitor", "Progenitor", 1.6)],
    "disconnected": [
        ("Progenitor", "Precursor", 1.0),
        ("Precursor", "Neuron", 1.2),
        ("Precursor", "Glia", 1.0),
        ("Monocyte", "Macrophage", 1.2),
    ],
}

_STEPS = 128  # points at which the kinetics are solved on each edge
_BLOCK = 4096  # cells drawn at a time, which bounds the float64 temporaries
_MIN_GENES = 40
_MAX_MARKERS = 60
_OFF = 0.02  # transcription of a silent gene, relative to an active one
_SWITCHED_PER_LENGTH = 0.25  # share of the lineage genes that switch along an edge of length 1
_SWITCH_WIDTH = 0.04
_PEAK_SHARPNESS = 1.5  # von Mises concentration of a cycling gene's transcription
_UNSPLICED_SHARE = 0.3
_TWO_PI = 2 * np.pi


@dataclass(frozen=True)
class _Rates:
    """Splicing and degradation rates per gene, in units of edge length."""

    beta: Array
    gamma: Array

    @classmethod
    def draw(cls, n_genes: int, rng: np.random.Generator) -> _Rates:
        return cls(rng.uniform(20, 40, n_genes), rng.uniform(5, 12, n_genes))

    def follow(self, transcription: Array, start: Array, length: float) -> Array:
        """Solve du/dt = β(α − u), ds/dt = γ(u − s); both are scaled to equal α at steady state."""
        step = length / (_STEPS - 1)
        splice, decay = -np.expm1(-self.beta * step), -np.expm1(-self.gamma * step)
        course = np.empty((_STEPS, *start.shape))
        course[0] = start
        for i in range(1, _STEPS):
            u, s = course[i - 1]
            course[i] = u + splice * (transcription[i] - u), s + decay * (u - s)
        return course


def _lineage_courses(
    edges: list[tuple[str, str, float]], n_genes: int, rng: np.random.Generator
) -> list[Array]:
    """For each edge, steps x (unspliced, spliced) x genes, as genes switch on and off along it."""
    graph = nx.Graph()
    graph.add_weighted_edges_from(edges)
    active: dict[str, NDArray[np.bool_]] = {}
    for origin in graph:
        if origin not in active:
            active[origin] = rng.random(n_genes) < 0.3
            for known, new in nx.bfs_edges(graph, origin):
                share = _SWITCHED_PER_LENGTH * graph[known][new]["weight"]
                active[new] = active[known] ^ (rng.random(n_genes) < share)
    level = {state: np.where(on, 1.0, _OFF) for state, on in active.items()}

    rates, progress = _Rates.draw(n_genes, rng), np.linspace(0, 1, _STEPS)[:, None]
    arrivals: dict[str, list[Array]] = {}
    courses = []
    for source, target, length in edges:
        start = np.mean(arrivals.get(source, [np.tile(level[source], (2, 1))]), axis=0)
        switched = expit((progress - rng.uniform(0, 0.9, n_genes)) * length / _SWITCH_WIDTH)
        transcription = level[source] + switched * (level[target] - level[source])
        courses.append(rates.follow(transcription, start, length))
        arrivals.setdefault(target, []).append(courses[-1][-1])
    return courses


def _cycle_course(peaks: Array, rates: _Rates, period: float) -> Array:
    """The periodic solution of the kinetics, with each gene's spliced RNA peaking at `peaks`."""
    frequency = _TWO_PI / period
    lag = np.arctan(frequency / rates.beta) + np.arctan(frequency / rates.gamma)
    phase = np.linspace(0, _TWO_PI, _STEPS)[:, None]
    transcription = _OFF + 2 * np.exp(_PEAK_SHARPNESS * (np.cos(phase - peaks + lag) - 1))
    first_lap = rates.follow(transcription, np.zeros((2, len(peaks))), period)
    return rates.follow(transcription, first_lap[-1], period)


def _cycle_genes(n_genes: int, rng: np.random.Generator) -> tuple[list[str], Array]:
    """Marker symbols spread evenly round the cycle, and the peaks of those and of unnamed genes."""
    peaks = marker_table("cell_cycle")["peak"].sort_values(kind="stable")
    n_markers = min(_MAX_MARKERS, n_genes // 4, len(peaks))
    markers = peaks.iloc[np.linspace(0, len(peaks) - 1, n_markers).round().astype(int)]
    return list(markers.index), np.r_[markers.to_numpy(), rng.uniform(0, _TWO_PI, n_genes // 12)]


def _interpolate(courses: Array, course: NDArray[np.intp], progress: Array) -> Array:
    position = progress * (_STEPS - 1)
    step = np.minimum(position.astype(np.intp), _STEPS - 2)
    before = courses[course, step]
    return before + (position - step)[:, None, None] * (courses[course, step + 1] - before)


def _truth(
    network: pd.DataFrame, edge: NDArray[np.intp], progress: Array, phase: Array
) -> pd.DataFrame:
    source, target = network["from"].to_numpy(str), network["to"].to_numpy(str)
    length = np.where(source == target, 0.0, network["length"])
    depth: dict[str, float] = {}
    for a, b, distance in zip(source, target, length, strict=True):
        depth[b] = depth.setdefault(a, 0.0) + distance
    states = list(dict.fromkeys(np.c_[source, target].ravel().tolist()))
    # Cells keep their parent's type for a while after they leave it, as clusters do.
    clusters = np.where(progress < 0.3, source[edge], target[edge])
    names = [f"{a}->{b}" for a, b in zip(source, target, strict=True)]
    return pd.DataFrame(
        {
            "clusters": pd.Categorical(clusters, states).remove_unused_categories(),
            "true_edge": pd.Categorical.from_codes(edge, pd.Index(names)),
            "true_progress": progress,
            "true_geodesic": np.array([depth[a] for a in source])[edge] + progress * length[edge],
            "true_phase": phase,
            "true_cycling": np.isfinite(phase),
        },
        index=[f"cell_{i}" for i in range(len(edge))],
    )


def simulate_trajectory(
    n_cells: int = 2000,
    *,
    n_genes: int = 400,
    shape: Shape = "cycle_tree",
    keep_cycling: bool = False,
    noise: float = 0.3,
    depth: float = 4000,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate spliced and unspliced counts of cells that divide and differentiate.

    Lineage genes switch on and off along the edges of a network of cell states, and cell-cycle
    genes, many under real marker symbols, rise and fall in dividing cells and are off in the rest.
    Both follow the splicing kinetics that RNA velocity assumes. Counts are negative binomial.

    Parameters
    ----------
    n_cells
        Number of cells, spread over the edges in proportion to their lengths.
    n_genes
        Number of genes, at least 40. A quarter, but no more than 60, are cell-cycle markers.
    shape
        ``"cycle_tree"`` is a cycling progenitor pool that feeds two non-dividing fates, and
        ``"loop"`` is that pool alone. ``"line"``, ``"bifurcation"``, ``"trifurcation"`` and
        ``"tree"`` have one root and 1, 2, 3 and 4 ends. ``"converging"`` has two roots and one
        end. ``"disconnected"`` is a bifurcation beside an unrelated line.
    keep_cycling
        Give every cell a cell-cycle phase, independent of its place in the network.
    noise
        Coefficient of variation of each gene's expression in a cell, beyond Poisson noise.
    depth
        Mean number of spliced counts in a cell.
    rng
        Seed or generator.

    Returns
    -------
    An object with these slots.

    ``X``, ``layers["spliced"]``, ``layers["unspliced"]``
        Raw counts; ``X`` is a copy of the spliced counts.
    ``obs["clusters"]``
        Cell type.
    ``obs["true_edge"]``, ``obs["true_progress"]``
        The cell's edge, as ``"from->to"``, and its place on it, in [0, 1].
    ``obs["true_geodesic"]``
        Distance from the root; 0 in a cycling pool.
    ``obs["true_phase"]``, ``obs["true_cycling"]``
        Cell-cycle angle in radians from division (NaN if not dividing), and whether it divides.
    ``var["true_role"]``, ``var["true_peak"]``
        ``"cycle"``, ``"lineage"`` or ``"constant"``, and the angle at which a cycle gene peaks.
    ``uns["milestone_network"]``
        The edges, with columns ``from``, ``to`` and ``length``.

    Examples
    --------
    >>> import cellorbit as co
    >>> co.datasets.simulate_trajectory(500, n_genes=100, shape="bifurcation").shape
    (500, 100)
    """
    if shape not in _NETWORKS:
        raise ValueError(f"shape must be one of {list(_NETWORKS)}, not {shape!r}.")
    if n_cells < 1 or n_genes < _MIN_GENES:
        raise ValueError(f"Need n_cells >= 1 and n_genes >= {_MIN_GENES}.")
    if not (noise >= 0 and depth > 0):
        raise ValueError("Need noise >= 0 and depth > 0.")
    generator = np.random.default_rng(rng)
    edges = _NETWORKS[shape]
    network = pd.DataFrame(edges, columns=["from", "to", "length"])

    markers, peaks = _cycle_genes(n_genes, generator)
    n_cycle, n_lineage = len(peaks), n_genes // 2
    lineage = np.stack(_lineage_courses(edges, n_lineage, generator))
    rates = _Rates.draw(n_cycle, generator)
    cycle = _cycle_course(peaks, rates, period=1.6)
    # Cells leave the cycle in G1, where the markers are lowest, and their markers then decay.
    exit_step = cycle[: _STEPS // 3, 1].sum(axis=1).argmin()
    silent = np.full_like(cycle, _OFF)
    cycle_courses = np.stack([cycle, rates.follow(silent[:, 0], cycle[exit_step], 1.0), silent])

    lengths = network["length"].to_numpy()
    edge = generator.choice(len(edges), n_cells, p=lengths / lengths.sum())
    progress = generator.random(n_cells)
    is_loop = (network["from"] == network["to"]).to_numpy()
    leaves_loop = network["from"].isin(network["from"][is_loop]).to_numpy()
    cycle_state = np.select([is_loop[edge] | keep_cycling, leaves_loop[edge]], [0, 1], 2)
    cycle_progress = np.where(keep_cycling & ~is_loop[edge], generator.random(n_cells), progress)

    abundance = generator.lognormal(0, 0.6, n_genes)
    typical = np.r_[np.full(n_cycle + n_lineage, 0.4), np.ones(n_genes - n_cycle - n_lineage)]
    abundance *= depth / (abundance @ typical)
    spliced, unspliced = (np.empty((n_cells, n_genes), np.float32) for _ in range(2))
    for start in range(0, n_cells, _BLOCK):
        rows = slice(start, start + _BLOCK)
        mean = np.ones((len(edge[rows]), 2, n_genes))
        mean[..., :n_cycle] = _interpolate(cycle_courses, cycle_state[rows], cycle_progress[rows])
        mean[..., n_cycle : n_cycle + n_lineage] = _interpolate(lineage, edge[rows], progress[rows])
        scale = abundance * generator.lognormal(0, 0.25, (len(mean), 1))
        if noise > 0:
            scale *= generator.gamma(noise**-2, noise**2, scale.shape)
        unspliced[rows] = generator.poisson(_UNSPLICED_SHARE * scale * mean[:, 0])
        spliced[rows] = generator.poisson(scale * mean[:, 1])

    roles = np.repeat(
        ["cycle", "lineage", "constant"], [n_cycle, n_lineage, n_genes - n_cycle - n_lineage]
    )
    var = pd.DataFrame(
        {
            "true_role": pd.Categorical(roles),
            "true_peak": np.r_[peaks, np.full(n_genes - n_cycle, np.nan)],
        },
        index=markers + [f"gene_{i}" for i in range(len(markers), n_genes)],
    )
    phase = np.where(cycle_state == 0, _TWO_PI * cycle_progress, np.nan)
    return AnnData(
        spliced.copy(),
        obs=_truth(network, edge, progress, phase),
        var=var,
        layers={"spliced": spliced, "unspliced": unspliced},
        uns={"milestone_network": network},
    )
