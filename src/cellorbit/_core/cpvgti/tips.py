"""Where lineages begin and end.

Single velocity arrows are often wrong, above all near an end, where cells come to rest. So the
shape of the data says where the tips are, and sums over many arrows say which of them are roots.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .geometry import TINY
from .graph import Graph
from .landscape import Landscape

#: A tip must stand out by this share of the data's spread, and by this many population radii.
TIP_SPREADS = 0.6
TIP_RADII = 3.0
#: A tip that is no maximum of the distance from the roots must be this far along the longest path.
LATE = 0.6
#: A tip or a loop is the root, and not an inner population, if it has this share of the best score.
ROOT_SLACK = 0.5
#: A tip is no end but a source if it lies this low in the flow's potential, and the velocity runs
#: from it into the main path with this mean cosine. A source that stands out twice as much as a tip
#: must is a further root.
SOURCE_LEVEL = 0.5
SOURCE_FLOW = 0.25
#: How many times the ends are added to, and then each chosen again.
ROUNDS = 2


@dataclass(frozen=True)
class Hints:
    """What the user knows, for the populations of one connected part."""

    #: The populations that each named root, or end, may lie in; by its place in the user's list.
    roots: dict[int, np.ndarray]
    ends: dict[int, np.ndarray]
    #: Antisymmetric evidence of direction for each link: the flow, with sampling times if given.
    direction: np.ndarray
    #: The populations' mean sampling times.
    time: np.ndarray | None


@dataclass(frozen=True)
class Tips:
    """Roots and ends. The first root is the main one, and named ends come first."""

    roots: list[int]
    ends: list[int]


def find_tips(graph: Graph, loops: list[np.ndarray], hints: Hints) -> Tips:
    """The roots and ends of one connected part."""
    land = Landscape(graph, loops, hints.direction)
    least = max(TIP_SPREADS * graph.spread, TIP_RADII * graph.radius)
    roots = [_best_root(land, mask, least, named=True) for mask in hints.roots.values()]
    if roots:
        roots = list(dict.fromkeys(roots))
        return Tips(roots, _ends(land, roots, hints, least))

    allowed = _away_from(land, hints.ends)
    first = allowed if hints.time is None else _early(land, allowed, hints.time)
    roots = [_best_root(land, first, least, named=False)]
    ends = _ends(land, roots, hints, least)
    # A stretch of cells at rest can hide the root. If the flow runs against a path, turn it round.
    against = [end for end in ends if first[end] and land.mean_flow(end, roots) > 0]
    if against and not land.on_loop[roots[0]]:
        roots = [max(against, key=lambda end: land.mean_flow(end, roots))]
        ends = _ends(land, roots, hints, least)
    while True:
        main = land.skeleton(roots, [land.last(roots)])
        early = allowed & (land.potential < SOURCE_LEVEL)
        sources = [end for end in ends if early[end] and land.mean_flow(end, main) > SOURCE_FLOW]
        others = [end for end in ends if end not in sources]
        rise = land.rise(land.depth[land.last(roots)])
        root = land.most_distinct(land.skeleton(roots, others), land.mask(sources), rise, 2 * least)
        if root is None:
            return Tips(roots, others)
        roots.append(root)
        ends = _ends(land, roots, hints, least)


def _away_from(land: Landscape, ends: dict[int, np.ndarray]) -> np.ndarray:
    """Where a root may lie, given the named ends."""
    if not ends:
        return np.ones(len(land.graph), dtype=bool)
    distance = land.depth[np.any(list(ends.values()), axis=0)].min(axis=0)
    return distance >= distance.max() / 2


def _early(land: Landscape, allowed: np.ndarray, time: np.ndarray) -> np.ndarray:
    """The allowed populations from which the cells' distance rises well with their sampling time.

    Slopes along links add up to differences between tips, so alone they let a few cells decide.
    """
    covariance = np.cov(time, land.depth, aweights=land.graph.counts, bias=True)
    rise = covariance[0, 1:] / np.sqrt(covariance.diagonal()[1:] + TINY)
    return _nearly_best(rise, allowed)


def _nearly_best(score: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """The allowed populations whose score is near enough to the best of theirs for a root."""
    best = score[allowed].max()
    return allowed & (score >= best - (1 - ROOT_SLACK) * abs(best))


def _best_root(land: Landscape, allowed: np.ndarray, least: float, *, named: bool) -> int:
    """The population that the flow leads away from best; a loop or a tip, if nearly as good."""
    good = _nearly_best(land.agreement, allowed)
    remoteness = land.depth.mean(axis=1)
    tips = land.rise(remoteness) > least / 2
    # A named type starts at its own tip even against the flow, or the rest of it would be a fate.
    choices = (good & tips, good & land.on_loop, allowed & tips & named, good)
    choice = np.flatnonzero(next(mask for mask in choices if mask.any()))
    root = int(choice[np.lexsort((remoteness[choice], land.agreement[choice]))[-1]])
    # A population just beside a loop is part of its thickness, and no source that feeds it.
    gap = np.where(allowed & land.on_loop, land.graph.distance[root], np.inf)
    beside = max(TIP_SPREADS / 2 * land.graph.spread, TIP_RADII * land.graph.radius)
    return int(gap.argmin()) if gap.min() < beside else root


def _ends(land: Landscape, roots: list[int], hints: Hints, least: float) -> list[int]:
    """The named ends, then the other tips that are no roots.

    A terminal state must express what no mixture of the states on the other paths does. Most are
    also maxima of the distance from the roots, but a fate beside other late cells is not.
    """
    height = land.depth[roots].min(axis=0)
    rise = land.rise(height)
    named = [int(np.where(mask, height, -1).argmax()) for mask in hints.ends.values()]

    def best(others: list[int], near: int | None = None) -> int | None:
        skeleton = land.skeleton(roots, named + others)
        # The bulges of a thick loop are no fates: what leaves a loop has to rise above it.
        beside_loop = land.on_loop[skeleton[land.depth[:, skeleton].argmin(axis=1)]]
        allowed = (height > LATE * height.max()) & ~beside_loop
        allowed |= rise > np.where(beside_loop, TIP_RADII, 1) * land.graph.radius
        if near is not None:
            allowed &= land.branch(near, skeleton)
        return land.most_distinct(skeleton, allowed, rise, least)

    ends: list[int] = []
    # An end that is chosen again may move to a sister branch, and leave its own to the next round.
    for _ in range(ROUNDS):
        while (tip := best(ends)) is not None:
            ends.append(tip)
        # The first ends were chosen without the later ones: choose each again, or drop it.
        for end in ends[::-1] if len(named + ends) > 1 else []:
            tip = best([other for other in ends if other != end], near=end)
            place = ends.index(end)
            ends[place : place + 1] = [] if tip is None else [tip]
    return named + ends
