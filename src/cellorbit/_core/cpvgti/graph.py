"""Section 2.5 and eq. 29: the directed graph of populations, and its shortest paths."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from .geometry import TINY, squared_distances
from .populations import Populations

#: A population's cells reach this many of its standard deviations toward another.
REACH = 1.5
#: Cells do not bridge an empty stretch that is longer than this share of the data's spread.
WIDEST_GAP = 0.5
#: Without a velocity, cells are taken to cross a gap with this cosine if this share of them lies
#: beyond it, as at the end of a lineage. A smaller group gets less benefit of the doubt.
UNKNOWN_COSINE, LARGE_SHARE = 0.3, 0.1
#: A shorter gap is crossed only where nothing else joins its sides, unless it is shorter than this.
WIDEST_SHORT_CUT = 0.35
#: Fewer cells than this, or than this share, make no branch.
MIN_CELLS = 8
MIN_SHARE = 0.003


@dataclass(frozen=True)
class Settings:
    """The paper's k, λ and β."""

    n_neighbors: int = 15
    scaling: float = 3.0
    distance_weight: float = 2.0


@dataclass(frozen=True)
class Graph:
    """Populations and their links. The square arrays are indexed by (from, to)."""

    centers: np.ndarray
    counts: np.ndarray
    radii: np.ndarray
    #: (populations, dimensions, dimensions): the covariance of each one's cluster.
    covariances: np.ndarray
    #: Symmetric: every link can be taken both ways, at different weights.
    linked: np.ndarray
    distance: np.ndarray
    #: Eq. 26, as expected under the Gaussian process; 0 without a velocity.
    cosine: np.ndarray
    #: Eq. 28; infinite between populations that are not linked.
    weight: np.ndarray

    def __len__(self) -> int:
        return len(self.centers)

    def subgraph(self, nodes: np.ndarray) -> Graph:
        """The graph of these populations alone."""
        arrays, pairs = list(vars(self).values()), np.ix_(nodes, nodes)
        return Graph(*(each[nodes] for each in arrays[:4]), *(each[pairs] for each in arrays[4:]))

    def width(self, direction: np.ndarray) -> float:
        """The standard deviation of a typical cluster along a unit vector."""
        return float(np.sqrt(np.median(self.covariances @ direction @ direction)))

    @property
    def flow(self) -> np.ndarray:
        """Antisymmetric: the mean cosine of the velocity with a step, at its two ends."""
        return (self.cosine - self.cosine.T) / 2

    @property
    def spread(self) -> float:
        """Root mean square distance of the populations from their mean: the unit of length."""
        return _spread(self.centers, self.counts)

    @property
    def radius(self) -> float:
        """The radius of a typical cell's population: the scale of the noise."""
        return float(np.median(np.repeat(self.radii, self.counts)))

    @property
    def sparsity(self) -> np.ndarray:
        """A factor on a link's cost that keeps routes to where the cells are."""
        return np.outer(self.counts, self.counts) ** -0.25

    @property
    def lengths(self) -> np.ndarray:
        """The length of each link; infinite where there is none."""
        return np.where(self.linked, self.distance, np.inf)


@dataclass(frozen=True)
class ShortestPaths:
    """The cost of the best route between all pairs, and each route's last stop before its end."""

    cost: np.ndarray
    previous: np.ndarray

    def route(self, start: int, end: int) -> list[int]:
        """The populations from `start` to `end`, both included."""
        nodes = [int(end)]
        while nodes[-1] != start:
            nodes.append(int(self.previous[start, nodes[-1]]))
        return nodes[::-1]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For all pairs, the sum of per-link `values` along the route, by pointer doubling."""
        start, end = np.indices(self.cost.shape)
        back = np.where(self.previous < 0, start, self.previous)
        total = np.where(self.previous < 0, 0.0, values[back, end])
        while (back != start).any():
            total, back = total + total[start, back], back[start, back]
        return total


def shortest_paths(weight: np.ndarray) -> ShortestPaths:
    """Eq. 29: Floyd-Warshall, for weights that are infinite where there is no edge."""
    return ShortestPaths(*csgraph.floyd_warshall(_sparse(weight), return_predecessors=True))


def _sparse(weight: np.ndarray) -> sparse.csr_matrix:
    # SciPy reads a zero, and in a dense array anything near zero, as no edge.
    return sparse.csr_matrix(np.where(np.isfinite(weight), np.maximum(weight, 1e-300), 0))


def fewest_cells(counts: np.ndarray) -> float:
    """How many cells it takes to make a branch."""
    return max(MIN_CELLS, MIN_SHARE * float(counts.sum()))


def build_graph(
    populations: Populations, real: np.ndarray, direction: np.ndarray, settings: Settings
) -> tuple[Graph, list[np.ndarray]]:
    """The graph, and the populations of each of its connected parts, largest part first.

    Only the populations in the mask `real` get links. `direction` is (populations, dimensions):
    the expected unit vector of each one's velocity.
    """
    centers = populations.centers
    squares = squared_distances(centers, centers)
    squares = (squares + squares.T) / 2
    np.fill_diagonal(squares, 0)
    distance = np.sqrt(squares)
    along = direction @ centers.T
    # Eq. 26, with the sign that makes a step along the velocity positive.
    cosine = np.clip((along - along.diagonal()[:, None]) / (distance + TINY), -1, 1)
    widths = populations.widths()
    gaps = np.maximum(distance - REACH * (widths + widths.T), 0)

    linked = np.zeros(squares.shape, dtype=bool)
    parts = _parts(populations, distance, gaps, cosine, np.flatnonzero(real)) if real.any() else []
    for nodes in parts:
        pairs = np.ix_(nodes, nodes)
        # Cells that move fast leave a gap behind them, so the flow across a gap narrows it.
        narrowed = gaps[pairs] * (1 - np.abs(cosine - cosine.T)[pairs] / 2)
        bridged = narrowed <= WIDEST_SHORT_CUT * _spread(centers[nodes], populations.counts[nodes])
        neighbours = _neighbours(squares[pairs], settings.n_neighbors)
        linked[pairs] = (neighbours & bridged) | _spanning_tree(distance[pairs])
    np.fill_diagonal(linked, False)

    longest = distance[linked].max(initial=TINY)
    mismatch = (1 - cosine) + settings.distance_weight * distance / longest  # eq. 25 and 27
    weight = np.where(linked, settings.scaling * mismatch**settings.scaling, np.inf)  # eq. 28
    shapes = populations.counts, populations.radii, populations.covariances[populations.clusters]
    graph = Graph(centers, *shapes, linked, distance, cosine, weight)
    return graph, sorted(parts, key=lambda nodes: -populations.counts[nodes].sum())


def _spanning_tree(distance: np.ndarray) -> np.ndarray:
    tree = csgraph.minimum_spanning_tree(_sparse(distance)).toarray() > 0
    return (tree | tree.T) & ~np.eye(len(tree), dtype=bool)


def _neighbours(squares: np.ndarray, k: int) -> np.ndarray:
    """The k nearest neighbours, less the pairs that have a third population between them.

    That is Gabriel's rule. Without it, the k-th neighbour on a thin branch is a short cut across
    a fork or a loop.
    """
    source = np.arange(len(squares))[:, None]
    target = np.argsort(squares, axis=1, kind="stable")[:, 1 : k + 1]
    detour = (squares[source] + squares[target]).min(axis=2)
    linked = np.zeros(squares.shape, dtype=bool)
    linked[source, target] = detour >= squares[source, target]
    return linked | linked.T


def _spread(centers: np.ndarray, counts: np.ndarray) -> float:
    offsets = centers - np.average(centers, axis=0, weights=counts)
    return float(np.sqrt(np.average((offsets**2).sum(axis=1), weights=counts)))


def _crossing(
    populations: Populations,
    distance: np.ndarray,
    gaps: np.ndarray,
    cosine: np.ndarray,
    sides: list[np.ndarray],
) -> float:
    """The narrowest gap between two sides. It counts for less the more a lineage heads across it.

    One cell type beside a gap has no course to follow, so only the velocity of a side that is
    already as long as the step is heeded.
    """
    across = np.ix_(*sides)
    if not cosine.any():
        share = min(populations.counts[side].sum() for side in sides) / populations.counts.sum()
        return float(gaps[across].min() * (1 - UNKNOWN_COSINE * min(share / LARGE_SHARE, 1)))
    narrowed = [
        (gaps * (1 - cosine))[np.ix_(source, target)].min()
        for source, target in (sides, sides[::-1])
        if distance[np.ix_(source, source)].max() >= distance[across].min()
    ]
    return float(min(narrowed, default=gaps[across].min()))


def _parts(
    populations: Populations,
    distance: np.ndarray,
    gaps: np.ndarray,
    cosine: np.ndarray,
    nodes: np.ndarray,
    spread: float = 0.0,
) -> list[np.ndarray]:
    """Cut the spanning tree of `nodes` at a gap that cells do not bridge, and go on with each side.

    A side that holds most of the cells is measured against its own spread, which a distant cell
    type no longer inflates. A smaller side is not, or it would be cut into ever smaller pieces.
    """
    if 2 * populations.counts[nodes].sum() > populations.counts.sum() or not spread:
        spread = _spread(populations.centers[nodes], populations.counts[nodes])
    pairs = np.ix_(nodes, nodes)
    tree = np.triu(_spanning_tree(distance[pairs]))
    wide = tree & (2 * gaps[pairs] > WIDEST_GAP * spread)
    for ends in np.argwhere(wide)[np.argsort(-gaps[pairs][wide])]:
        rest = tree.copy()
        rest[tuple(ends)] = False
        label = csgraph.connected_components(rest, directed=False)[1]
        sides = [nodes[label == label[end]] for end in ends]
        if _crossing(populations, distance, gaps, cosine, sides) > WIDEST_GAP * spread:
            cut = (_parts(populations, distance, gaps, cosine, side, spread) for side in sides)
            return [part for parts in cut for part in parts]
    return [nodes]
