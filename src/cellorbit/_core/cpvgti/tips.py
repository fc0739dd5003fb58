"""Where lineages begin and end.

Single velocity arrows are often wrong, above all near an end, where cells come to rest. So the
shape of the data says where the tips are, and sums over many arrows say which of them are roots.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .graph import Graph
from .landscape import Landscape, prominences

#: A tip is preferred as the root to an inner population if it has this share of its agreement.
ROOT_SLACK = 0.75
#: A further root lies this low in the flow's potential, which then rises this much on its branch.
ROOT_LEVEL = 0.5
ROOT_RISE = 0.2
#: A tip that low is no end if the potential rises even this much from it: it is a side entrance.
SIDE_RISE = 0.1
#: A tip that is no maximum of distance must be this late, as a share of the longest path.
LATE = 0.6
#: The score that the flow out to a maximum needs, if that is not prominent (one-sided p = 0.01).
SHORT_SCORE = 2.33
ROUNDS = 2

# Lengths, as (spreads of the data, population radii). A length must exceed both.
#: How far a maximum of distance must rise above its surroundings...
PROMINENCE = (0.3, 2.5)
#: ...and lie from any mixture of the states on the other paths.
PROMINENT_NOVELTY = (0.25, 1.5)
#: How far from any such mixture a lesser maximum must lie: the end of a short branch.
SHORT_NOVELTY = (0.3, 2.5)
#: How far from any such mixture an end, or a further root, must lie if it is no such maximum.
END_NOVELTY = (0.6, 2.0)
ROOT_NOVELTY = (1.0, 2.0)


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


def find_tips(graph: Graph, loops: list[np.ndarray], hints: Hints) -> Tips:
    """The roots and ends of one connected part."""
    land = Landscape(graph, loops, hints.direction)
    roots = list(dict.fromkeys(_best_root(land, mask, named=True) for mask in hints.roots.values()))
    if not roots:
        allowed = _away_from(land, hints.ends)
        roots = _with_further_roots(land, _best_root(land, allowed, named=False), allowed)
    depth = land.depth[roots].min(axis=0)
    named = [int(np.where(mask, depth, -1).argmax()) for mask in hints.ends.values()]
    ends = _ends(land, roots, named)
    if not hints.roots:
        ends = [end for end in ends if not _is_side_entrance(land, end, roots, named + ends)]
    if not (named or ends or loops):
        ends = [land.last(roots)]
    return Tips(roots, named + ends)


def _length(graph: Graph, limits: tuple[float, float]) -> float:
    return max(limits[0] * graph.spread, limits[1] * graph.radius)


def _peaks(land: Landscape, height: np.ndarray) -> list[int]:
    """The prominent maxima of a distance, highest first."""
    least = _length(land.graph, PROMINENCE)
    return [peak for peak, rise in prominences(height, land.graph.linked).items() if rise > least]


def _away_from(land: Landscape, ends: dict[int, np.ndarray]) -> np.ndarray:
    """Where a root may lie, given the named ends."""
    if not ends:
        return np.ones(len(land.graph), dtype=bool)
    distance = land.depth[np.any(list(ends.values()), axis=0)].min(axis=0)
    return distance >= distance.max() / 2


def _best_root(land: Landscape, allowed: np.ndarray, *, named: bool) -> int:
    """The population that the flow leads away from best; a loop or a tip, if nearly as good."""
    agreement = np.where(allowed, land.agreement, -np.inf)
    best = agreement.max()
    good = agreement >= best - (1 - ROOT_SLACK) * abs(best)
    tips = land.mask(_peaks(land, land.depth.mean(axis=1)))
    # A named type starts at its own tip even against the flow, or the rest of it would be a fate.
    choices = (good & tips, good & land.on_loop, allowed & tips & named, good)
    choice = next(mask for mask in choices if mask.any())
    root = int(np.where(choice, agreement, -np.inf).argmax())
    # A population just beside a loop is part of its thickness, and no source that feeds it.
    gap = np.where(allowed & land.on_loop, land.graph.distance[root], np.inf)
    return int(gap.argmin()) if gap.min() < _length(land.graph, PROMINENCE) else root


def _with_further_roots(land: Landscape, root: int, allowed: np.ndarray) -> list[int]:
    """Add tips that are as early as the root, and from which the flow runs down to its path."""
    graph, roots, end = land.graph, [root], land.last([root])
    early = allowed & (land.potential < ROOT_LEVEL)
    peaks = land.mask(_peaks(land, land.depth[end]))
    while True:
        skeleton = land.skeleton(roots, [end])
        tip = land.most_novel(skeleton, early, _length(graph, ROOT_NOVELTY))
        if tip is None:
            tip = land.most_novel(skeleton, early & peaks, _length(graph, PROMINENT_NOVELTY))
        if tip is None:
            return roots
        if _rise(land, tip, roots, end) > ROOT_RISE:
            roots.append(tip)
        early &= ~land.branch(tip, skeleton)


def _rise(land: Landscape, tip: int, roots: list[int], end: int) -> float:
    """How far the potential rises from a tip to where it joins the route from roots to end."""
    skeleton = land.skeleton(roots, [end])
    junction = next(node for node in land.ridges.route(tip, end) if node in skeleton)
    return float(land.potential[junction] - land.potential[tip])


def _is_side_entrance(land: Landscape, tip: int, roots: list[int], ends: list[int]) -> bool:
    """Whether an early tip leads into the paths and not out of them.

    A whole branch is never one, however its arrows point: its cells need a path of their own.
    """
    if land.potential[tip] >= ROOT_LEVEL or _rise(land, tip, roots, land.last(roots)) <= SIDE_RISE:
        return False
    others = land.skeleton(roots, [end for end in ends if end != tip])
    return not land.is_novel(tip, others, _length(land.graph, ROOT_NOVELTY))


def _ends(land: Landscape, roots: list[int], named: list[int]) -> list[int]:
    """The ends other than the named ones.

    Most are maxima of the distance from the roots. A fate that lies beside other late cells is
    not, but it still expresses what no mixture of the states on the other paths does.
    """
    graph, height = land.graph, land.depth[roots].min(axis=0)
    small, large = _length(graph, PROMINENT_NOVELTY), _length(graph, END_NOVELTY)
    peaks = _ends_at_maxima(land, roots, named)
    if not (named or peaks or land.on_loop.any()):
        return []

    def late(skeleton: np.ndarray) -> np.ndarray:
        # The bulges of a thick loop are no fates: what leaves a loop has to be prominent.
        beside_loop = land.on_loop[skeleton[land.depth[:, skeleton].argmin(axis=1)]]
        return (height > LATE * height.max()) & ~beside_loop

    ends = list(peaks)
    # An end that is chosen again may move to a sister branch, and leave its own to the next round.
    for _ in range(ROUNDS):
        while True:
            skeleton = land.skeleton(roots, named + ends)
            if (tip := land.most_novel(skeleton, late(skeleton) | land.mask(peaks), large)) is None:
                break
            ends.append(tip)

        # The first ends were chosen without the later ones: choose each again, or drop it.
        for end in ends[::-1] if len(named + ends) > 1 else []:
            others = [other for other in ends if other != end]
            skeleton = land.skeleton(roots, named + others)
            tip = land.most_novel(skeleton, late(skeleton) & land.branch(end, skeleton), large)
            if tip is not None:
                ends[ends.index(end)] = tip
            elif (named or others) and not land.is_novel(
                end, skeleton, small if end in peaks else large
            ):
                ends = others
    return ends


def _ends_at_maxima(land: Landscape, roots: list[int], named: list[int]) -> list[int]:
    """The maxima of distance from the roots that are prominent, or that the velocity runs to."""
    graph, ends = land.graph, list[int]()
    for peak, rise in prominences(land.depth[roots].min(axis=0), graph.linked).items():
        if rise <= graph.radius:
            continue
        skeleton = land.skeleton(roots, named + ends)
        if rise > _length(graph, PROMINENCE):
            if land.is_novel(peak, skeleton, _length(graph, PROMINENT_NOVELTY)):
                ends.append(peak)
        elif land.is_novel(peak, skeleton, _length(graph, SHORT_NOVELTY)):
            spur = land.spur(peak, skeleton)
            if graph.flow_score(spur[:-1], spur[1:]) > SHORT_SCORE:
                ends.append(peak)
    return ends
