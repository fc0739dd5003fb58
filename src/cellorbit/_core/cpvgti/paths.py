"""Section 2.6: from all shortest paths to the few that are lineages."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .geometry import TINY
from .graph import Graph, ShortestPaths, shortest_paths
from .tips import Hints, find_tips

#: What a stretch that is already on a path costs, so that lineages share a trunk and do not run
#: side by side through it.
TRUNK_DISCOUNT = 0.5
#: What leaving an end costs, so that a route to one end does not lead through another.
END_PENALTY = 1e3
#: A stem that leads only into a loop is a path of its own if it holds this share of the cells,
#: and starts this many spreads of the data away.
MIN_STEM_SHARE = 0.1
MIN_STEM_SPREADS = 0.6


@dataclass(frozen=True)
class Path:
    """A lineage or a loop."""

    #: Its populations in order; a loop does not repeat the first.
    route: np.ndarray
    loop: bool = False
    #: False for a branch that the user's `terminals` leave out. It keeps its cells off the others.
    wanted: bool = True
    #: The places, in the user's lists, of the names of its root and end; -1 where not named.
    root_name: int = -1
    end_name: int = -1

    @property
    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The source and the target of each link."""
        if self.loop:
            return self.route, np.roll(self.route, -1)
        return self.route[:-1], self.route[1:]


def velocity_agreement(graph: Graph, path: Path) -> float:
    """The mean cosine of the velocity along a path."""
    length = graph.distance[path.steps]
    return float(graph.flow[path.steps] @ length / (length.sum() + TINY))


def select_paths(graph: Graph, loops: list[np.ndarray], hints: Hints) -> list[Path]:
    """The loops of one connected part, and a path from each root to each end that it feeds."""
    tips = find_tips(graph, loops, hints)
    # Squared, or a thin side stream would carry a lineage past most of its precursors.
    weight = graph.weight * graph.sparsity**2
    weight[tips.ends] *= END_PENALTY
    shortest = shortest_paths(weight)

    origins = on_same_loops(tips.roots[0], loops)
    ends = tips.ends + _entries(graph, shortest, origins, tips.ends, loops)
    names = [*hints.ends, *[-1] * len(ends)]
    paths = [
        Path(
            np.array(route),
            wanted=name >= 0 or not hints.ends,
            root_name=_name(hints.roots, tips.roots[0]),
            end_name=name,
        )
        for route, name in zip(_tree(shortest, origins, ends), names, strict=False)
    ]
    for root in tips.roots[1:] if paths else []:
        wanted = [path for path in paths if path.wanted]
        paths += _tributary(shortest, on_same_loops(root, loops), wanted, _name(hints.roots, root))
    return [Path(ring, loop=True) for ring in loops] + paths


def _name(masks: dict[int, np.ndarray], node: int) -> int:
    return next((name for name, mask in masks.items() if mask[node]), -1)


def on_same_loops(node: int, loops: list[np.ndarray]) -> list[int]:
    """The population, and those of any loop that it is on or that touches such a loop."""
    nodes = {node}
    for ring in loops * len(loops):
        if nodes.intersection(ring.tolist()):
            nodes.update(ring.tolist())
    return sorted(nodes)


def _tree(shortest: ShortestPaths, origins: list[int], ends: list[int]) -> list[list[int]]:
    """A route to each end. The cheapest is laid first, and the others branch off what is laid."""
    prefix = {origin: [origin] for origin in origins}
    paid = dict.fromkeys(origins, 0.0)
    for end in sorted(ends, key=lambda end: shortest.cost[origins, end].min()):
        fork = min(paid, key=lambda node: TRUNK_DISCOUNT * paid[node] + shortest.cost[node, end])
        branch = shortest.route(fork, end)
        last = max(i for i, node in enumerate(branch) if node in prefix)
        fork = branch[last]
        for i in range(last + 1, len(branch)):
            prefix[branch[i]] = prefix[fork] + branch[last + 1 : i + 1]
            paid[branch[i]] = paid[fork] + shortest.cost[fork, branch[i]]
    return [prefix[end] for end in ends]


def _tributary(
    shortest: ShortestPaths, origins: list[int], paths: list[Path], name: int
) -> list[Path]:
    """The paths from a further root: to where it joins the others, then on to their ends."""
    onward: dict[int, float] = {}
    for path in paths:
        for node in path.route.tolist():
            onward[node] = min(onward.get(node, np.inf), shortest.cost[node, path.route[-1]])
    reach = shortest.cost[origins]
    join = min(onward, key=lambda node: reach[:, node].min() + TRUNK_DISCOUNT * onward[node])
    stem = shortest.route(origins[reach[:, join].argmin()], join)
    stem = stem[: 1 + next(i for i, node in enumerate(stem) if node in onward)]
    joined = {}
    for path in paths:
        if stem[-1] in (route := path.route.tolist()):
            whole = np.array(stem[:-1] + route[route.index(stem[-1]) :])
            joined[route[-1]] = replace(path, route=whole, root_name=name)
    return list(joined.values())


def _entries(
    graph: Graph,
    shortest: ShortestPaths,
    origins: list[int],
    ends: list[int],
    loops: list[np.ndarray],
) -> list[int]:
    """Where lineages run into loops that nothing leaves."""
    entries: list[int] = []
    for ring in loops:
        laid = origins + [n for route in _tree(shortest, origins, ends + entries) for n in route]
        joined = np.array(on_same_loops(int(ring[0]), loops))
        if np.isin(joined, laid).any():
            continue
        entry = int(joined[shortest.cost[origins][:, joined].min(axis=0).argmin()])
        stem = _tree(shortest, origins, [*ends, *entries, entry])[-1]
        others = np.r_[laid, np.concatenate(loops)] if ends else np.concatenate(loops)
        own = graph.distance[:, stem].min(axis=1) < graph.distance[:, others].min(axis=1)
        is_long = graph.distance[stem[0], joined].min() > MIN_STEM_SPREADS * graph.spread
        if is_long and graph.counts[own].sum() >= MIN_STEM_SHARE * graph.counts.sum():
            entries.append(entry)
    return entries
