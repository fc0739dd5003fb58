"""From populations of cells to their graph and its paths: what is run again on each resample."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .cells import Sketch
from .genes import CHANCE_SCORE, Agreement, GeneField
from .geometry import TINY
from .graph import Graph, Settings, build_graph
from .loops import find_loops
from .paths import Path, select_paths
from .populations import Populations
from .tips import Hints
from .velocity import Kernel, expected_direction, posterior

#: What the velocity counts for beside sampling times, which are measured and so come first.
VELOCITY_BESIDE_TIME = 0.25
#: A part that is not this many times as long as it is thick is one cell type, and has no path
#: unless the genes agree on one more than by chance. Less is asked if the user gave a direction.
LEAST_ELONGATION = 7.0
LEAST_ORIENTED_ELONGATION = 4.0


@dataclass(frozen=True)
class Part:
    """A connected part. Its graph and paths number the populations by their place in `nodes`."""

    nodes: np.ndarray
    graph: Graph
    paths: list[Path]
    #: The genes' agreement with each path; 0 without a velocity.
    agreements: list[Agreement]
    #: Whether a named root or sampling times gave its direction.
    oriented: bool


@dataclass(frozen=True)
class Structure:
    """The graph of all populations, their velocities, and the parts that have paths."""

    populations: Populations
    graph: Graph
    #: (populations, dimensions), from the Gaussian process; 0 without a velocity.
    velocities: np.ndarray
    parts: list[Part]

    @cached_property
    def paths(self) -> list[Path]:
        """The wanted paths of all parts, through the populations of the whole graph."""
        return [
            replace(path, route=part.nodes[path.route])
            for part in self.parts
            for path in part.paths
            if path.wanted
        ]

    @property
    def agreements(self) -> list[Agreement]:
        """The genes' agreement with each of the `paths`."""
        return [
            agreement
            for part in self.parts
            for path, agreement in zip(part.paths, part.agreements, strict=True)
            if path.wanted
        ]


def find_structure(
    sketch: Sketch,
    populations: Populations,
    kernel: Kernel | None,
    settings: Settings,
    *,
    ask_genes: bool,
) -> Structure:
    """Sections 2.4 to 2.6. `kernel` is `None` without a velocity.

    Unless `ask_genes`, the velocity is known to be noise: it finds no loop and supports no path.
    """
    cells, genes = sketch.cells, None
    observed = velocities = direction = np.zeros_like(populations.centers)
    if sketch.motion is not None and kernel is not None:
        observed = populations.mean(sketch.motion.velocity)
        velocities, variance = posterior(populations.centers, observed, populations.counts, kernel)
        direction = expected_direction(velocities, variance)
        genes = GeneField.of(sketch.motion, populations) if ask_genes else None

    roots, ends = (_named(masks, populations) for masks in (cells.roots, cells.ends))
    real = populations.mean(sketch.suspect.astype(float)) <= 0.5
    real[[share.argmax() for share in roots + ends]] = True
    whole, groups = build_graph(populations, real, direction, settings)
    parts = []
    for nodes in groups:
        graph = whole.subgraph(nodes)
        evidence, time = graph.flow, None
        if cells.time is not None:
            time = populations.mean(cells.time)[nodes]
            evidence = _time_slope(graph, time) + VELOCITY_BESIDE_TIME * evidence
        hints = Hints(_within(roots, nodes), _within(ends, nodes), evidence, time)
        oriented = bool(hints.roots) or cells.time is not None
        if kernel is None and not oriented:
            continue
        phase = None if cells.phase is None else populations.mean(cells.phase)[nodes]
        field = None if genes is None else genes.take(nodes)
        rings = [] if field is None else find_loops(graph, field, observed[nodes], phase)
        paths = _with_loop_origins(graph, select_paths(graph, rings, hints), hints, phase)
        agreements = [
            Agreement(0, 0) if field is None else Agreement.along(field, graph.distance, path.steps)
            for path in paths
        ]
        least = LEAST_ORIENTED_ELONGATION if oriented else LEAST_ELONGATION
        is_long = graph.distance.max() > least * populations.thickness(nodes)
        if paths and (is_long or rings or any(each.whole > CHANCE_SCORE for each in agreements)):
            parts.append(Part(nodes, graph, paths, agreements, oriented))
    return Structure(populations, whole, velocities, parts)


def _named(masks: tuple[np.ndarray, ...], populations: Populations) -> list[np.ndarray]:
    """For each name, the share of each population that bears it."""
    return [populations.mean(mask.astype(float)) for mask in masks]


def _within(shares: list[np.ndarray], nodes: np.ndarray) -> dict[int, np.ndarray]:
    """For the names whose best population is in this part, those that are nearly as pure."""
    return {
        name: share[nodes] >= 0.75 * share.max()
        for name, share in enumerate(shares)
        if share.max() > 0 and share.argmax() in nodes
    }


def _time_slope(graph: Graph, time: np.ndarray) -> np.ndarray:
    """The rise in sampling time along each link, about 1 on a steady rise through the part."""
    extent = graph.distance.max()
    return (time - time[:, None]) / (np.ptp(time) + TINY) * extent / (graph.distance + TINY)


def _with_loop_origins(
    graph: Graph, paths: list[Path], hints: Hints, phase: np.ndarray | None
) -> list[Path]:
    """Start each loop at a named root, else at division, at a junction, or where it is fullest."""
    visits = np.bincount([node for path in paths for node in path.route], minlength=len(graph))
    named = np.any([np.zeros(len(graph), dtype=bool), *hints.roots.values()], axis=0)
    result = []
    for path in paths:
        if path.loop:
            ring = path.route
            enters = named[ring] & ~np.roll(named[ring], 1)
            division = np.zeros(len(ring))
            if phase is not None and np.abs(phase[ring]).mean() > 0.5:
                division = np.cos(np.angle(phase[ring]))
            first = np.lexsort((graph.counts[ring], visits[ring], division, enters))[-1]
            path = replace(path, route=np.roll(ring, -first))
        result.append(path)
    return result
