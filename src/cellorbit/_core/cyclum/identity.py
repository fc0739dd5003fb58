"""What kind of cell each cell is apart from the cycle, and which resting cells are its kin."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ..blocks import dense
from ..lowrank import PrincipalAxes, largest, noise_edge, principal_axes, reciprocal
from ..regression import orthonormal
from .shrinkage import Sample, explained_shares, fitted_shares, regress

N_GENES, N_AXES = 2000, 10
#: A gene starts to count as rhythmic when the phase explains this share of its variance.
RHYTHMIC_SHARE = 0.02
#: An axis separates kinds of cell if it has this many times the variance of the largest that noise
#: gives, and this share of all variance. Weaker ones often are proliferation itself.
STRONG, STRONG_SHARE = 2.0, 0.01
#: Cell types form clumps, and a cycle has no gaps. So the more clumped an axis is, the more of it
#: may follow the phase before it counts as the cycle: nothing at this share of its variance between
#: two clumps (a normal distribution has 0.64), and then so much more for each further step.
UNCLUMPED_SHARE, PHASE_PER_CLUMPING = 0.6, 2.0
#: Dividing cells needed for each strong axis, and for each group.
CELLS_PER_AXIS, CELLS_PER_GROUP = 10, 25
MAX_GROUPS = 6
#: Smaller memberships of a group become 0, so that its genes do not leak into distant cells.
LEAST_MEMBERSHIP = 0.1
#: A cell's reach is the squared distance to its nearest dividing neighbours, plus this share of all
#: variance, which is about how far proliferation alone moves a cell along the axes.
N_NEIGHBOURS, PROLIFERATION_SHARE = 5, 0.04
#: A resting cell is wholly kin within the first multiple of the reach, and not beyond the second.
NEAR, FAR = 1.5, 3.0
#: With fewer resting kin, a dividing cell moves only part of the way to them.
ENOUGH_KIN = 10
CELLS_AT_A_TIME = 500


@dataclass(frozen=True)
class Identity:
    """Principal axes of expression without the cycle."""

    #: (genes, axes): a cell's scores are its log expression times these.
    loadings: np.ndarray
    #: So many of the leading axes separate kinds of cell.
    n_strong: int
    #: Of all the genes that the axes were made from, in the units of the scores.
    total_variance: float


def find_identity(
    sketch: Sample, dividing: np.ndarray, waves: np.ndarray, rng: np.random.Generator
) -> Identity:
    """A PCA of the variable genes, in which each counts the less the more rhythmic it is.

    dividing: (cells,) a mask. waves: (dividing cells, terms) centred harmonics of the angle.
    """
    mean, sd = sketch.moments
    genes = largest(sd, int(np.clip(np.count_nonzero(sd), 1, N_GENES)))
    values = dense(sketch.block[:, genes]) - mean[genes].astype(np.float32)
    # Halfway between standardised genes and plain logs, so that strong markers stand out.
    scale = 1 / np.maximum(np.hypot(sd[genes], np.median(sd[genes])), 1e-12)
    # When the cycle's genes rise, normalising lowers all others by this much. That is no cell type.
    dilution = -np.expm1(-mean[genes]) if mean.min() >= 0 else np.ones(len(genes))

    def axes_of(scale: np.ndarray) -> tuple[np.ndarray, int, PrincipalAxes]:
        scale = (scale / (np.sqrt(np.mean((scale * sd[genes]) ** 2)) or 1)).astype(np.float32)
        ignored = orthonormal((dilution * scale)[:, None]).astype(np.float32)
        scaled = values * scale
        scaled -= scaled @ ignored @ ignored.T
        axes = principal_axes(scaled, N_AXES, rng=rng, n_iter=2)
        least = max(STRONG * noise_edge(*values.shape), STRONG_SHARE * len(genes))
        n_strong = min(int((axes.variance > least).sum()), len(waves) // CELLS_PER_AXIS)
        return axes.loadings * scale[:, None], n_strong, axes

    # A type that sits in one phase would make its markers look rhythmic. So a gene's rhythm is
    # measured within the kinds of cell that a first PCA, of the uncorrected genes, shows.
    loadings, n_strong, _ = axes_of(scale)
    cycling = Sample(values[dividing])
    kinds = cycling.block @ loadings[:, :n_strong]
    by_phase = explained_shares(Sample(kinds), waves[:, :2])
    kinds = kinds[:, by_phase < PHASE_PER_CLUMPING * (_clumped_shares(kinds) - UNCLUMPED_SHARE)]
    rhythm = regress(cycling, waves, np.c_[np.ones(len(waves)), kinds])
    values[dividing] -= waves.astype(np.float32) @ rhythm.astype(np.float32)
    rhythmic = fitted_shares(cycling, waves, rhythm) / RHYTHMIC_SHARE
    loadings, n_strong, axes = axes_of(scale / np.hypot(1, rhythmic))

    for_all = np.zeros((len(sd), loadings.shape[1]), dtype=np.float32)
    for_all[genes] = loadings
    return Identity(for_all, n_strong, axes.total_variance)


def _clumped_shares(scores: np.ndarray) -> np.ndarray:
    """The share of each column's variance that lies between its two best clumps (Otsu's method)."""
    n, below = len(scores), np.arange(1, len(scores))[:, None]
    sums = np.sort(scores - scores.mean(axis=0), axis=0).cumsum(axis=0)[:-1]
    return (sums**2 / (below * (n - below))).max(axis=0) * reciprocal(scores.var(axis=0))


@dataclass(frozen=True)
class Groups:
    """Kinds of dividing cell, as overlapping groups on the strong axes of identity."""

    #: (groups, strong axes)
    centres: np.ndarray
    variance: float

    @classmethod
    def of(cls, scores: np.ndarray) -> Groups:
        """K-means of the dividing cells' scores, (cells, strong axes); one group without axes."""
        from sklearn.cluster import KMeans

        n_groups = min(scores.shape[1] + 1, len(scores) // CELLS_PER_GROUP, MAX_GROUPS)
        if n_groups < 2:
            return cls(scores.mean(axis=0, keepdims=True), 1.0)
        # Sorted, so that the groups do not depend on the order of the cells.
        model = KMeans(n_groups, n_init=3, random_state=0).fit(scores[np.argsort(scores[:, 0])])
        return cls(model.cluster_centers_, max(model.inertia_ / scores.size, 1e-6))

    def membership(self, scores: np.ndarray) -> np.ndarray:
        """(cells, groups), each row adding up to 1."""
        closeness = scores @ self.centres.T - (self.centres**2).sum(axis=1) / 2
        weights = np.maximum(softmax(closeness / self.variance, axis=1) - LEAST_MEMBERSHIP, 0)
        return weights / weights.sum(axis=1, keepdims=True)


def find_kin(
    dividing: np.ndarray, resting: np.ndarray, membership: np.ndarray, total_variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Match each dividing cell with the resting cells that are about as near as its neighbours.

    dividing, resting: (cells, axes) scores. membership: (dividing cells, groups).
    Returns each dividing cell's kin weight, from 0 for no resting kin to 1 for enough; and each
    resting cell's weight as a match, (resting cells, groups), which adds up to the group's kin.
    """
    from sklearn.metrics.pairwise import euclidean_distances

    kin, matches = np.zeros(len(dividing)), np.zeros((len(resting), membership.shape[1]))
    if resting.size == 0:
        return kin, matches
    for start in range(0, len(dividing), CELLS_AT_A_TIME):
        cells = slice(start, start + CELLS_AT_A_TIME)
        own = euclidean_distances(dividing[cells], dividing, squared=True)
        # The nearest of these is the cell itself.
        own = np.partition(own, N_NEIGHBOURS, axis=1)[:, : N_NEIGHBOURS + 1]
        reach = own.sum(axis=1, keepdims=True) / N_NEIGHBOURS + PROLIFERATION_SHARE * total_variance
        distance = euclidean_distances(dividing[cells], resting, squared=True) / reach
        weights = np.clip((FAR - distance) / (FAR - NEAR), 0, 1)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), ENOUGH_KIN)
        kin[cells] = weights.sum(axis=1)
        matches += weights.T @ membership[cells]
    return kin, matches
