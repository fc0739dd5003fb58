"""From populations of cells to their graph and its paths: what is run again on each resample."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .cells import Cells
from .geometry import TINY
from .graph import Graph, Settings, build_graph
from .loops import find_loops
from .paths import Path, select_paths
from .populations import Populations
from .tips import Hints
from .velocity import Kernel, smooth

#: What the velocity counts for beside sampling times, which are measured and so come first.
VELOCITY_BESIDE_TIME = 0.25


@dataclass(frozen=True)
class Part:
    """A connected part. Its graph and paths number the populations by their place in `nodes`."""

    nodes: np.ndarray
    graph: Graph
    paths: list[Path]


@dataclass(frozen=True)
class Structure:
    """The graph of all populations, their smoothed velocities, and the paths of each part."""

    graph: Graph
    velocities: np.ndarray
    parts: list[Part]

    @property
    def paths(self) -> list[Path]:
        """The wanted paths of all parts, through the populations of the whole graph."""
        return [
            replace(path, route=part.nodes[path.route])
            for part in self.parts
            for path in part.paths
            if path.wanted
        ]


def find_structure(
    cells: Cells, populations: Populations, kernel: Kernel, settings: Settings, *, loops: bool
) -> Structure:
    """Sections 2.4 to 2.6. Loops are looked for only if `loops`."""
    observed = populations.mean(cells.velocity)
    velocities = smooth(populations.centers, observed, populations.counts, kernel)
    whole, groups = build_graph(populations, observed, velocities, settings)
    roots, ends = (_named(masks, populations) for masks in (cells.roots, cells.ends))
    parts = []
    for nodes in groups:
        graph = whole.subgraph(nodes)
        phase = None if cells.phase is None else populations.mean(cells.phase)[nodes]
        direction = graph.flow
        if cells.time is not None:
            slope = _time_slope(graph, populations.mean(cells.time)[nodes])
            direction = slope + VELOCITY_BESIDE_TIME * direction
        hints = Hints(_within(roots, nodes), _within(ends, nodes), direction)
        rings = find_loops(graph, observed[nodes], phase) if loops else []
        graph = graph.without_leaps(rings)
        paths = select_paths(graph, rings, hints)
        parts.append(Part(nodes, graph, _with_loop_origins(graph, paths, hints, phase)))
    return Structure(whole, velocities, parts)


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
    visits = np.bincount(np.concatenate([path.route for path in paths]), minlength=len(graph))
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
