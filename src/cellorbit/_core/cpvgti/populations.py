"""Section 2.3 and eq. 15: a Gaussian mixture, and the split of its clusters into populations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from .geometry import group_means, nearest, squared_distances

CELLS_PER_POPULATION = 15
MIN_POPULATIONS = 30
MAX_POPULATIONS = 100
POPULATIONS_PER_CLUSTER = 5
#: A smaller population is dissolved: strays between two branches would otherwise link them.
MIN_POPULATION_CELLS = 4
#: Added to the covariances, as a share of the mean variance, so that no cluster collapses.
RIDGE = 1e-2
EM_ITERATIONS = 50
EM_TOLERANCE = 1e-2
SPLIT_ITERATIONS = 4
SETTLE_ITERATIONS = 3


@dataclass(frozen=True)
class Mixture:
    """The parameters θ of eq. 3, and the posteriors γ of eq. 14."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    posteriors: np.ndarray
    #: Eq. 7, per cell.
    log_likelihood: float
    converged: bool


@dataclass(frozen=True)
class Populations:
    """Groups of like cells: the vertices of the graph."""

    labels: np.ndarray
    centers: np.ndarray
    counts: np.ndarray
    #: Root mean square distance of the cells from their centre.
    radii: np.ndarray

    def __len__(self) -> int:
        return len(self.centers)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean of a per-cell array in each population."""
        return group_means(values, self.labels, len(self))


def automatic_count(n_cells: int) -> int:
    """How many populations to ask for."""
    wanted = np.clip(n_cells // CELLS_PER_POPULATION, MIN_POPULATIONS, MAX_POPULATIONS)
    return int(min(wanted, n_cells // (2 * MIN_POPULATION_CELLS)))


def cluster(state: np.ndarray, n_populations: int, rng: np.random.Generator) -> Mixture:
    """The mixture whose clusters are to be split into `n_populations`, started from k-means."""
    n_clusters = max(n_populations // POPULATIONS_PER_CLUSTER, 1)
    start = split(state, np.zeros(len(state), np.intp), n_clusters, rng)
    return fit_mixture(state, np.eye(len(start))[start.labels], RIDGE * state.var(axis=0).mean())


def fit_mixture(
    state: np.ndarray,
    posteriors: np.ndarray,
    ridge: float,
    *,
    n_iter: int = EM_ITERATIONS,
    tolerance: float = EM_TOLERANCE,
) -> Mixture:
    """Fit a full-covariance Gaussian mixture by EM (eq. 9 to 14), from the given posteriors.

    A Gaussian's log density is linear in the products x_i x_j, so with those at hand each step is
    one matrix product for all components, several times faster than scikit-learn's loop over them.
    """
    n_cells, n_dims = state.shape
    i, j = np.triu_indices(n_dims)
    features = np.hstack([state, state[:, i] * state[:, j]])
    log_likelihood, converged = -np.inf, False
    for _ in range(n_iter):
        # M step, eq. 11 to 13.
        totals = posteriors.sum(axis=0) + 1e-10
        moments = posteriors.T @ features / totals[:, None]
        weights, means = totals / n_cells, moments[:, :n_dims]
        covariances = np.empty((len(totals), n_dims, n_dims))
        covariances[:, i, j] = covariances[:, j, i] = moments[:, n_dims:]
        covariances += ridge * np.eye(n_dims) - means[:, :, None] * means[:, None, :]

        # E step, eq. 2 and 14.
        precisions = np.linalg.inv(covariances)
        linear = np.einsum("kij,kj->ki", precisions, means)
        quadratic = -precisions[:, i, j] * np.where(i == j, 0.5, 1.0)
        log_norm = np.linalg.slogdet(2 * np.pi * covariances)[1] + (linear * means).sum(axis=1)
        joint = features @ np.hstack([linear, quadratic]).T + (np.log(weights) - log_norm / 2)
        # The floor keeps denormal numbers, which are slow, out of the next product.
        posteriors = softmax(joint, axis=1) + 1e-100

        previous = log_likelihood
        log_likelihood = float(np.mean(joint.max(axis=1) - np.log(posteriors.max(axis=1))))
        if converged := abs(log_likelihood - previous) < tolerance:
            break
    return Mixture(weights, means, covariances, posteriors, log_likelihood, converged)


def split(
    state: np.ndarray, clusters: np.ndarray, n_populations: int, rng: np.random.Generator
) -> Populations:
    """Eq. 15: split each cluster by k-means, a wide one into more populations than a tight one.

    Cells on a border may then move to a population of the next cluster, so that a population is
    exactly the cells nearest to its centre, which the graph and the mapping of cells rely on.
    """
    seeds = _seeds(state, clusters, n_populations, rng)
    centers = state[seeds]
    barrier = np.where(clusters[:, None] == clusters[seeds], 0.0, np.inf)
    for _ in range(SPLIT_ITERATIONS):
        labels = (squared_distances(state, centers) + barrier).argmin(axis=1)
        used = np.bincount(labels, minlength=len(centers)) > 0
        centers[used] = group_means(state, labels, len(centers))[used]
    for _ in range(SETTLE_ITERATIONS):
        labels = nearest(state, centers)[0]
        counts = np.bincount(labels, minlength=len(centers))
        large = counts >= min(MIN_POPULATION_CELLS, counts.max())
        centers = group_means(state, labels, len(centers))[large]

    used, labels = np.unique(nearest(state, centers)[0], return_inverse=True)
    centers = centers[used]
    radii = np.sqrt(group_means(((state - centers[labels]) ** 2).sum(axis=1), labels, len(used)))
    return Populations(labels, centers, np.bincount(labels), radii)


def _seeds(
    state: np.ndarray, clusters: np.ndarray, n_seeds: int, rng: np.random.Generator
) -> np.ndarray:
    """k-means++ seeds, where only a seed in a cell's own cluster counts as near it."""
    members = {label: np.flatnonzero(clusters == label) for label in np.unique(clusters)}
    blocks = {label: state[cells] for label, cells in members.items()}
    squares = np.full(len(state), np.inf)
    seeds = [cells[rng.integers(len(cells))] for cells in members.values()]
    for step in range(max(n_seeds, len(members))):
        if step == len(seeds):
            cumulative = squares.cumsum()
            if cumulative[-1] == 0:
                break
            seeds.append(np.searchsorted(cumulative, rng.random() * cumulative[-1]))
        label = clusters[seeds[step]]
        offsets = blocks[label] - state[seeds[step]]
        cells = members[label]
        squares[cells] = np.minimum(squares[cells], np.einsum("ij,ij->i", offsets, offsets))
    return np.array(seeds)
