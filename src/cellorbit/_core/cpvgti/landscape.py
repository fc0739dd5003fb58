"""The measurements on a population graph that roots and ends are chosen by."""

from __future__ import annotations

import numpy as np

from .geometry import TINY, beyond_hull
from .graph import Graph, fewest_cells, shortest_paths

#: A tip's score is multiplied by its cell count to this power. Cells gather at a fate, so of two
#: populations that are about equally novel, the fuller is the end.
FULLNESS = 0.1
#: A tip's novelty must exceed this many standard deviations of a cluster in the same direction.
NOVELTY_WIDTHS = 5.5


class Landscape:
    """Distances and flow in one connected part, where a loop counts as one point."""

    def __init__(self, graph: Graph, loops: list[np.ndarray], direction: np.ndarray) -> None:
        self.graph, self.direction = graph, direction
        self.on_loop = self.mask([node for ring in loops for node in ring])
        lengths = graph.lengths
        for ring in loops:
            lengths[ring, np.roll(ring, -1)] = lengths[np.roll(ring, -1), ring] = 0
        #: The distance along the graph between all pairs.
        self.depth = shortest_paths(lengths).cost
        self.depth[self.depth < TINY] = 0
        #: Routes that take short steps through full populations, whatever the velocity.
        self.ridges = shortest_paths(lengths**2 * graph.sparsity)

        source, target = np.nonzero(np.triu(graph.linked))
        # A thick stretch has more links than a thin one, but is no more evidence.
        degree = graph.linked.sum(axis=1)
        votes = direction[source, target] * (1 / degree[source] + 1 / degree[target])
        #: How well the flow on all links leads away from each population.
        self.agreement = (self.depth[:, target] - self.depth[:, source]) @ votes
        #: From 0, the most upstream, to 1.
        self.potential = potential(lengths, direction)

    def mask(self, nodes: list[int]) -> np.ndarray:
        """Which populations are among these."""
        return np.isin(np.arange(len(self.graph)), nodes)

    def last(self, roots: list[int]) -> int:
        """The population that is both farthest from the roots and farthest downstream."""
        return int((self.depth[roots].min(axis=0) * (self.potential + 0.1)).argmax())

    def skeleton(self, roots: list[int], ends: list[int]) -> np.ndarray:
        """The populations on loops, and on the way from the roots to the ends."""
        routes = [self.ridges.route(root, end) for root in roots for end in (root, *ends)]
        return np.unique(np.concatenate([np.flatnonzero(self.on_loop), *routes]))

    def branch(self, tip: int, skeleton: np.ndarray) -> np.ndarray:
        """Which populations are nearer to the tip than the skeleton is."""
        return self.depth[tip] < self.depth[tip, skeleton].min()

    def mean_flow(self, tip: int, goals: list[int] | np.ndarray) -> float:
        """The mean evidence of direction on the way from a tip to the nearest of the goals."""
        route = self.ridges.route(tip, goals[self.ridges.cost[tip, goals].argmin()])
        length = self.graph.distance[route[:-1], route[1:]]
        return float(self.direction[route[:-1], route[1:]] @ length / (length.sum() + TINY))

    def most_distinct(
        self, skeleton: np.ndarray, allowed: np.ndarray, rise: np.ndarray, least: float
    ) -> int | None:
        """The allowed population that stands out most from the skeleton, if by more than `least`.

        It stands out by its novelty: its distance from any weighted mean of the states on the
        skeleton. To that is added its `rise` above its surroundings, up to the same again.
        """
        graph, best, highest = self.graph, None, 0.0
        # The distance from the nearest state bounds the novelty, and spares most of the solves.
        bound = graph.distance[:, skeleton].min(axis=1)
        bound += np.minimum(bound, rise)
        favour = graph.counts**FULLNESS
        merit = np.where(allowed & (bound > least), bound * favour, 0)
        for node in np.argsort(-merit).tolist():
            if merit[node] <= highest:
                break
            if graph.counts[self.branch(node, skeleton)].sum() < fewest_cells(graph.counts):
                continue
            novel = beyond_hull(graph.centers[node], graph.centers[skeleton])
            novelty = np.linalg.norm(novel)
            score = novelty + min(novelty, rise[node])
            if score <= least or score * favour[node] <= highest:
                continue
            # What varies within every cluster, such as depth or the cell cycle, makes no branch.
            if len(skeleton) == 1 or novelty > NOVELTY_WIDTHS * graph.width(novel / novelty):
                best, highest = node, score * favour[node]
        return best

    def rise(self, height: np.ndarray) -> np.ndarray:
        """How far each local maximum of a height stands above its surroundings; 0 elsewhere."""
        rise = np.zeros(len(height))
        for peak, prominence in prominences(height, self.graph.linked).items():
            rise[peak] = prominence
        return rise


def potential(lengths: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """The values, scaled to [0, 1], whose slope along the links is nearest to the flow.

    It is the gradient part of a Hodge decomposition, with links weighted by their length.
    """
    linked = np.isfinite(lengths)
    shortest = 1e-3 * lengths[linked].max(initial=TINY)
    conductance = 1 / np.maximum(lengths, shortest)
    laplacian = np.diag(conductance.sum(axis=1)) - conductance
    inflow = (flow * (linked & (lengths > 0))).sum(axis=0)
    # The added constant fixes the mean, which the slopes leave free.
    values = np.linalg.solve(laplacian + 1 / shortest / len(lengths), inflow)
    return (values - values.min()) / (np.ptp(values) + TINY)


def prominences(height: np.ndarray, linked: np.ndarray) -> dict[int, float]:
    """Each local maximum's persistence, highest maximum first, in a connected graph."""
    order = np.argsort(-height, kind="stable").tolist()
    summit = np.full(len(height), -1)
    result = {}
    for node in order:
        above = summit[linked[node]]
        peaks = sorted(set(above[above >= 0].tolist()), key=order.index)
        if not peaks:
            result[node] = float(height[node] - height.min())
        summit[node] = peaks[0] if peaks else node
        for lower in peaks[1:]:
            result[lower] = float(height[lower] - height[node])
            summit[summit == lower] = peaks[0]
    return result
