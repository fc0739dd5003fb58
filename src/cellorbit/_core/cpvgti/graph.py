"""Section 2.5 and eq. 29: the directed graph of populations, and its shortest paths."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from .geometry import TINY, squared_distances, unit
from .populations import Populations

#: A gap parts the data if it is this wide, both against their spread and against the populations.
GAP_SPREADS = 1.0
GAP_RADII = 3.0
#: A narrower gap is bridged only where nothing else connects its sides.
LINK_SPREADS = 0.7
#: Fewer cells than this, or than this share, are outliers: not a part, nor a branch of their own.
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
    #: Symmetric: every link can be taken both ways, at different weights.
    linked: np.ndarray
    distance: np.ndarray
    #: Eq. 26, with the Gaussian process's velocity.
    cosine: np.ndarray
    #: Eq. 28; infinite between populations that are not linked.
    weight: np.ndarray
    #: Antisymmetric: the mean cosine, at both ends, of the cells' own velocity with the step.
    #: Tests use this, since smoothing would make neighbouring links agree by construction.
    flow: np.ndarray
    #: The root mean square cosine of a link with the velocity of a population picked at random.
    chance: float

    def __len__(self) -> int:
        return len(self.centers)

    def subgraph(self, nodes: np.ndarray) -> Graph:
        """The graph of these populations alone."""
        pairs = np.ix_(nodes, nodes)
        return replace(
            self,
            **{name: getattr(self, name)[nodes] for name in ("centers", "counts", "radii")},
            **{
                name: getattr(self, name)[pairs]
                for name in ("linked", "distance", "cosine", "weight", "flow")
            },
        )

    def flow_score(self, source: np.ndarray, target: np.ndarray) -> float:
        """The flow along these steps, in standard deviations of that of unrelated velocities."""
        length = self.distance[source, target]
        total = self.flow[source, target] @ length
        return float(total / (self.chance * np.linalg.norm(length) + TINY))

    def without_leaps(self, loops: list[np.ndarray]) -> Graph:
        """The graph without links across empty space, unless they hold it or a loop together.

        An end can be a neighbour of its own root, and would otherwise seem to be early.
        """
        keep = (self.distance < self.widest_gap) | _spanning_tree(self.distance)
        for ring in loops:
            keep[ring, np.roll(ring, -1)] = keep[np.roll(ring, -1), ring] = True
        return replace(self, linked=self.linked & keep, weight=np.where(keep, self.weight, np.inf))

    def reversed(self) -> Graph:
        """The graph with time running backward."""
        return replace(self, cosine=self.cosine.T, weight=self.weight.T, flow=self.flow.T)

    @property
    def spread(self) -> float:
        """Root mean square distance of the populations from their mean: the unit of length."""
        return _spread(self.centers, self.counts)

    @property
    def radius(self) -> float:
        """The radius of a typical cell's population: the scale of the noise."""
        return _radius(self.radii, self.counts)

    @property
    def widest_gap(self) -> float:
        """The length from which a link crosses empty space."""
        return max(LINK_SPREADS * self.spread, GAP_RADII * self.radius)

    @property
    def inward_flow(self) -> np.ndarray:
        """The `flow` of a velocity that points at the average cell from everywhere."""
        middle = np.average(self.centers, axis=0, weights=self.counts)
        cosine = _cosines(self.centers, middle - self.centers, self.distance)
        return (cosine - cosine.T) / 2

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
    """How many cells it takes to be more than outliers."""
    return max(MIN_CELLS, MIN_SHARE * float(counts.sum()))


def build_graph(
    populations: Populations, observed: np.ndarray, smoothed: np.ndarray, settings: Settings
) -> tuple[Graph, list[np.ndarray]]:
    """The graph, and the populations of each of its connected parts, largest part first."""
    centers = populations.centers
    squares = squared_distances(centers, centers)
    squares = (squares + squares.T) / 2
    np.fill_diagonal(squares, 0)
    distance = np.sqrt(squares)
    cosine, raw = (_cosines(centers, velocity, distance) for velocity in (smoothed, observed))
    flow = (raw - raw.T) / 2

    tree = _spanning_tree(distance)
    # A fast transition leaves a gap too, but the velocity points across it.
    gaps = distance * np.maximum(1 - np.abs(flow), TINY)
    parts = _parts(populations, gaps * tree, np.arange(len(centers)))
    parts.sort(key=lambda nodes: -populations.counts[nodes].sum())
    together = np.zeros_like(tree)
    for nodes in parts:
        together[np.ix_(nodes, nodes)] = True
    linked = (_neighbours(squares, settings.n_neighbors) | tree) & together
    np.fill_diagonal(linked, False)

    longest = distance[linked].max(initial=TINY)
    mismatch = (1 - cosine) + settings.distance_weight * distance / longest  # eq. 25 and 27
    weight = np.where(linked, settings.scaling * mismatch**settings.scaling, np.inf)  # eq. 28
    source, target = np.nonzero(linked)
    unrelated = unit(centers[target] - centers[source]) @ unit(observed).T
    chance = float(np.sqrt((unrelated**2).sum() / max(unrelated.size, 1))) + TINY
    counts, radii = populations.counts, populations.radii
    return Graph(centers, counts, radii, linked, distance, cosine, weight, flow, chance), parts


def _spanning_tree(distance: np.ndarray) -> np.ndarray:
    tree = csgraph.minimum_spanning_tree(_sparse(distance)).toarray() > 0
    return (tree | tree.T) & ~np.eye(len(tree), dtype=bool)


def _cosines(centers: np.ndarray, velocity: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Eq. 26, with the sign that makes a step along the velocity positive."""
    along = unit(velocity) @ centers.T
    return np.clip((along - along.diagonal()[:, None]) / (distance + TINY), -1, 1)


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


def _radius(radii: np.ndarray, counts: np.ndarray) -> float:
    return float(np.median(np.repeat(radii, counts)))


def _parts(
    populations: Populations, tree: np.ndarray, nodes: np.ndarray, spread: float = 0.0
) -> list[np.ndarray]:
    """Cut the spanning tree at its widest true gap, and go on with each side.

    A side that holds most of the cells is measured against its own spread, which a distant cell
    type no longer inflates. A smaller side is not, or it would be cut into ever smaller pieces.
    """
    counts, radii = populations.counts[nodes], populations.radii[nodes]
    if 2 * counts.sum() > populations.counts.sum():
        spread = _spread(populations.centers[nodes], counts)
    gaps = np.triu(tree[np.ix_(nodes, nodes)])
    wide = gaps > max(GAP_SPREADS * spread, GAP_RADII * _radius(radii, counts))
    for source, target in np.argwhere(wide)[np.argsort(-gaps[wide])]:
        rest = gaps > 0
        rest[source, target] = False
        side = csgraph.connected_components(rest, directed=False)[1]
        if np.bincount(side, counts).min() >= fewest_cells(populations.counts):
            sides = (_parts(populations, tree, nodes[side == s], spread) for s in (0, 1))
            return [part for parts in sides for part in parts]
    return [nodes]
