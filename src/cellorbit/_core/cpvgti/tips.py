"""Where lineages begin and end.

Single velocity arrows are often wrong, above all near an end, where cells come to rest. So the
shape of the data says where the tips are, and sums over many arrows say which of them are roots.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .geometry import TINY, hull_distance, sign_flip_score
from .graph import Graph, fewest_cells, shortest_paths

#: A tip is preferred as the root to an inner population if it has this share of its agreement.
ROOT_SLACK = 0.75
#: A further root needs this share of the first one's agreement, and this score on its own branch.
FURTHER_ROOT_SHARE = 0.3
FURTHER_ROOT_SCORE = 2.33
#: A branch stands out by this many spreads of the data, and by this many population radii.
PROMINENCE_SPREADS = 0.3
PROMINENCE_RADII = 2.5
#: A tip that does not stand out must be this far from any mixture of states on the other paths...
NOVELTY_SPREADS = 0.55
NOVELTY_RADII = 2.0
#: ...and this late, as a share of the longest path, or be a root.
LATE = 0.6


@dataclass(frozen=True)
class Hints:
    """What the user knows, for the populations of one connected part."""

    #: The populations that each named root, or end, may lie in; by its place in the user's list.
    roots: dict[int, np.ndarray]
    ends: dict[int, np.ndarray]
    #: Antisymmetric evidence of direction for each link: the flow, with sampling times if given.
    direction: np.ndarray


@dataclass(frozen=True)
class Tips:
    """Roots and ends. The first root is the main one, and named ends come first."""

    roots: list[int]
    ends: list[int]


class _Landscape:
    """Distances along the graph, in which a loop counts as one point."""

    def __init__(self, graph: Graph, loops: list[np.ndarray], direction: np.ndarray) -> None:
        self.graph = graph
        self.on_loop = np.zeros(len(graph), dtype=bool)
        lengths = graph.lengths
        for ring in loops:
            self.on_loop[ring] = True
            lengths[ring, np.roll(ring, -1)] = lengths[np.roll(ring, -1), ring] = 0
        self.paths = shortest_paths(lengths)
        self.depth = np.where(self.paths.cost < TINY, 0.0, self.paths.cost)
        self.source, self.target = np.nonzero(np.triu(graph.linked))
        # A thick stretch has more links than a thin one, but is no more evidence.
        degree = graph.linked.sum(axis=1)
        share = 1 / degree[self.source] + 1 / degree[self.target]
        outward = self.depth[:, self.target] - self.depth[:, self.source]
        #: Roots x links: how far the flow on each link leads away from each possible root.
        self.votes = outward * direction[self.source, self.target] * share
        self.agreement = self.votes.sum(axis=1)

    def skeleton(self, root: int, tips: list[int]) -> np.ndarray:
        """The populations on loops, and on the way from the root to the tips."""
        routes = [self.paths.route(root, tip) for tip in (root, *tips)]
        return np.unique(np.concatenate([np.flatnonzero(self.on_loop), *routes]))

    def branch(self, tip: int, skeleton: np.ndarray) -> np.ndarray:
        """Which populations are nearer to the tip than the skeleton is."""
        return self.depth[tip] < self.depth[tip, skeleton].min()

    def flows_from(self, tip: int, root: int, skeleton: np.ndarray) -> bool:
        """Whether a tip is a root too: good as the only one, with its branch flowing inward."""
        own = self.branch(tip, skeleton)
        score = sign_flip_score(self.votes[tip, own[self.source] | own[self.target]])
        enough = self.agreement[tip] > FURTHER_ROOT_SHARE * abs(self.agreement[root])
        return bool(enough and score > FURTHER_ROOT_SCORE)


def find_tips(graph: Graph, loops: list[np.ndarray], hints: Hints) -> Tips:
    """The roots and ends of one connected part."""
    land = _Landscape(graph, loops, hints.direction)
    roots = list(dict.fromkeys(_best_root(land, mask) for mask in hints.roots.values()))
    root = roots[0] if roots else _best_root(land, _away_from(land, hints.ends))
    named = _named_ends(land, roots or [root], hints.ends)
    known = [*roots[1:], *named]

    tips = _prominent_tips(land, root, known)
    if not (tips or named or loops or roots[1:]):
        tips = [int(land.depth[root].argmax())]
    tips = _with_novel_tips(land, root, known, tips)
    if roots:
        return Tips(roots, named + tips)

    # Worst root first, so that if the flow leaves every tip, the least likely stays an end.
    tips.sort(key=lambda tip: land.agreement[tip])
    further = [
        tip
        for tip in tips[0 if named or loops else 1 :]
        if land.flows_from(tip, root, land.skeleton(root, [*known, *(set(tips) - {tip})]))
    ]
    return Tips([root, *further], named + [tip for tip in tips if tip not in further])


def _away_from(land: _Landscape, ends: dict[int, np.ndarray]) -> np.ndarray:
    """Where a root may lie, given the named ends."""
    if not ends:
        return np.ones(len(land.graph), dtype=bool)
    distance = land.depth[np.any(list(ends.values()), axis=0)].min(axis=0)
    return distance >= distance.max() / 2


def _best_root(land: _Landscape, allowed: np.ndarray) -> int:
    """The population that the flow leads away from best; a loop or a tip, if nearly as good."""
    agreement = np.where(allowed, land.agreement, -np.inf)
    best = agreement.max()
    good = agreement >= best - (1 - ROOT_SLACK) * abs(best)
    remoteness = land.depth.mean(axis=1)
    is_tip = remoteness >= np.where(land.graph.linked, remoteness, 0).max(axis=1)
    for choice in (good & land.on_loop, good & is_tip):
        if choice.any():
            return int(np.where(choice, remoteness, -1).argmax())
    return int(agreement.argmax())


def _named_ends(land: _Landscape, roots: list[int], ends: dict[int, np.ndarray]) -> list[int]:
    depth = land.depth[roots].min(axis=0)
    return [int(np.where(mask, depth, -1).argmax()) for mask in ends.values()]


def _prominent_tips(land: _Landscape, root: int, known: list[int]) -> list[int]:
    """Maxima of the distance from the root that rise well above the pass to any higher one."""
    graph, height = land.graph, land.depth[root]
    least = max(PROMINENCE_SPREADS * graph.spread, PROMINENCE_RADII * graph.radius)
    tips: list[int] = []
    for peak, prominence in prominences(height, graph.linked).items():
        skeleton = land.skeleton(root, [*known, *tips])
        if min(prominence, graph.distance[peak, skeleton].min()) > least and graph.counts[
            land.branch(peak, skeleton)
        ].sum() >= fewest_cells(graph.counts):
            tips.append(peak)
    return tips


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


def _with_novel_tips(land: _Landscape, root: int, known: list[int], tips: list[int]) -> list[int]:
    """Add ends that lie beside other late cells, and so are no maxima of distance.

    Such a fate still expresses what no mixture of the states on the other paths does. Each tip is
    then chosen again given the others, as the first ones were chosen without them.
    """
    graph, height = land.graph, land.depth[root]
    least = max(NOVELTY_SPREADS * graph.spread, NOVELTY_RADII * graph.radius)
    late = height > LATE * height.max()
    tips, n_prominent = list(tips), len(tips)
    while True:
        skeleton = land.skeleton(root, known + tips)
        tip = _most_novel(land, skeleton, late, least)
        if tip is None:
            break
        tips.append(tip)
    if len(tips) == n_prominent:
        return tips
    for tip in list(tips):
        others = [other for other in tips if other != tip]
        skeleton = land.skeleton(root, known + others)
        better = _most_novel(land, skeleton, late & land.branch(tip, skeleton), least)
        if better is not None:
            tips[tips.index(tip)] = better
    return tips


def _most_novel(
    land: _Landscape, skeleton: np.ndarray, allowed: np.ndarray, least: float
) -> int | None:
    """The population farthest from the skeleton's convex hull, if farther than `least`."""
    graph, best = land.graph, None
    # The distance from the nearest corner bounds that from the hull, and spares most solves.
    bound = np.where(allowed, graph.distance[:, skeleton].min(axis=1), 0)
    for node in np.argsort(-bound).tolist():
        if bound[node] <= least:
            break
        if graph.counts[land.branch(node, skeleton)].sum() < fewest_cells(graph.counts):
            continue
        if (novelty := hull_distance(graph.centers[node], graph.centers[skeleton])) > least:
            best, least = node, novelty
    return best
