"""Section 2.3 and eq. 15: a Gaussian mixture, and the split of its clusters into populations."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.cluster import kmeans_plusplus
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from ..regression import group_means
from .geometry import nearest

CELLS_PER_POPULATION = 15
MIN_POPULATIONS = 30
MAX_POPULATIONS = 100
POPULATIONS_PER_CLUSTER = 5
#: A smaller population is dissolved into its neighbours.
MIN_POPULATION_CELLS = 4
#: Added to the covariances, as a share of the mean variance, so that no cluster collapses.
RIDGE = 1e-2
EM_TOLERANCE = 1e-2
SPLIT_ITERATIONS = 4
SETTLE_ITERATIONS = 3
#: Averaging over neighbours makes clusters thinner than the noise of a cell. For the posteriors,
#: their covariances are multiplied by this.
POSTERIOR_WIDTH = 4.0
#: A population's standard deviation in any direction is at most this many times its radius.
WIDEST = 1.0


@dataclass(frozen=True)
class Mixture:
    """What is kept of the fit of eq. 1 to 14."""

    #: Each cell's most probable cluster.
    labels: np.ndarray
    #: (clusters, dimensions, dimensions).
    covariances: np.ndarray
    converged: bool


@dataclass(frozen=True)
class Populations:
    """Groups of like cells: the vertices of the graph.

    Each is a Gaussian with its own centre, and the covariance of the cluster that it came from.
    """

    #: Each cell's population.
    labels: np.ndarray
    #: (populations, dimensions).
    centers: np.ndarray
    counts: np.ndarray
    #: Root mean square distance of the cells from their centre.
    radii: np.ndarray
    #: Each population's cluster, and the clusters' covariances.
    clusters: np.ndarray
    covariances: np.ndarray

    def __len__(self) -> int:
        return len(self.centers)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of a per-cell vector or matrix in each population."""
        means = group_means(values.reshape(len(values), -1), self.labels, len(self))
        return means.reshape(len(self), *values.shape[1:])

    def posteriors(self, state: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Eq. 14 among the populations `nodes`. `state`: (cells, dimensions) -> (cells, nodes)."""
        joint = np.empty((len(state), len(nodes)))
        for cluster in np.unique(self.clusters[nodes]):
            columns = self.clusters[nodes] == cluster
            covariance, centers = self.covariances[cluster], self.centers[nodes[columns]]
            precision = np.linalg.inv(covariance)
            weighted = state @ precision
            constant = ((centers @ precision) * centers).sum(axis=1)
            constant += np.linalg.slogdet(covariance)[1]
            own = np.einsum("ij,ij->i", weighted, state)[:, None]
            joint[:, columns] = weighted @ centers.T - (own + constant) / 2
        # The floor keeps denormal numbers, which are slow, out of later products.
        return softmax(joint / POSTERIOR_WIDTH + np.log(self.counts[nodes]), axis=1) + 1e-100

    def thickness(self, nodes: np.ndarray) -> float:
        """The extent of a typical cell's cluster, across its longest axis, among the `nodes`."""
        across = np.sqrt(np.linalg.eigvalsh(self.covariances)[:, :-1].sum(axis=1))
        return float(np.median(np.repeat(across[self.clusters[nodes]], self.counts[nodes])))

    def widths(self) -> np.ndarray:
        """(from, to): the standard deviation of one population along the line to the other."""
        steps = self.centers - self.centers[:, None]
        variance = ((steps @ self.covariances[self.clusters]) * steps).sum(axis=2)
        # A cluster can straddle a gap, and would then seem to fill it.
        widths = np.sqrt(variance / np.maximum((steps**2).sum(axis=2), 1e-300))
        return np.minimum(widths, WIDEST * self.radii[:, None])


def automatic_count(n_cells: int) -> int:
    """How many populations to ask for."""
    wanted = np.clip(n_cells // CELLS_PER_POPULATION, MIN_POPULATIONS, MAX_POPULATIONS)
    return int(min(wanted, n_cells // (2 * MIN_POPULATION_CELLS)))


def cluster(state: np.ndarray, n_populations: int, rng: np.random.Generator) -> Mixture:
    """The mixture whose clusters are to be split into `n_populations`, fitted by EM."""
    model = GaussianMixture(
        max(n_populations // POPULATIONS_PER_CLUSTER, 1),
        reg_covar=RIDGE * state.var(axis=0).mean(),
        tol=EM_TOLERANCE,
        random_state=int(rng.integers(2**31)),
    )
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        labels = model.fit_predict(state)
    return Mixture(labels, model.covariances_, bool(model.converged_))


def split(
    state: np.ndarray, mixture: Mixture, n_populations: int, rng: np.random.Generator
) -> Populations:
    """Eq. 15: split each cluster by k-means, a wide one into more populations than a tight one.

    Cells on a border may then move to a population of the next cluster, so that a population is
    exactly the cells nearest to its centre, which the graph and the mapping of cells rely on.
    """
    # One more coordinate sets the clusters far apart, so that one k-means splits each on its own.
    apart = np.c_[state, mixture.labels * 100 * np.sqrt(state.var(axis=0).sum())]
    seed = int(rng.integers(2**31))
    centers = kmeans_plusplus(apart, n_populations, n_local_trials=1, random_state=seed)[0]
    centers = _lloyd(apart, centers, SPLIT_ITERATIONS, 1)[:, :-1]
    centers = _lloyd(state, centers, SETTLE_ITERATIONS, MIN_POPULATION_CELLS)

    labels, squares = nearest(state, centers)
    used, labels = np.unique(labels, return_inverse=True)
    counts = np.bincount(labels)
    votes = np.zeros((len(used), len(mixture.covariances)))
    np.add.at(votes, (labels, mixture.labels), 1)
    radii = np.sqrt(np.bincount(labels, squares) / counts)
    return Populations(labels, centers[used], counts, radii, votes.argmax(1), mixture.covariances)


def _lloyd(points: np.ndarray, centers: np.ndarray, n_steps: int, fewest: int) -> np.ndarray:
    """Steps of k-means that dissolve the groups with fewer than `fewest` points."""
    for _ in range(n_steps):
        labels = nearest(points, centers)[0]
        counts = np.bincount(labels, minlength=len(centers))
        centers = group_means(points, labels, len(centers))[counts >= min(fewest, counts.max())]
    return centers
