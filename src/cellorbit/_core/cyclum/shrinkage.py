"""One regression for all genes, with empirical Bayes shrinkage of its coefficients.

A gene's true coefficients are taken to be normal around 0, with a variance of its own. How common
each variance is, is estimated from all genes (adaptive shrinkage; Stephens 2017). So a clear effect
is kept whole and one that noise explains goes to 0, with no threshold in between.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from ..blocks import Block, Rows, entries, with_entries
from ..lowrank import CONSTANT, column_moments, reciprocal
from ..regression import orthonormal, residual

#: The variances that a gene's true effect may have, in units of the variance of its estimate.
VARIANCES = np.r_[0.0, 2.0 ** np.arange(-2, 6), 4.0 ** np.arange(3, 10)]
N_ITERATIONS = 50
#: No term's prior variance is below this share of the strongest term's.
WEAKEST_TERM = 0.02


@dataclass(frozen=True)
class Sample:
    """Some cells in memory, (cells, genes), whose gene moments are computed at most once."""

    block: Block

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each gene's mean and standard deviation."""
        return column_moments(self.block)

    @property
    def variance(self) -> np.ndarray:
        """Each gene's variance."""
        return self.moments[1] ** 2

    def cells(self, mask: np.ndarray) -> Sample:
        """Some of the cells."""
        return self if mask.all() else Sample(self.block[mask])

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """Weighted sums of the centred genes: (cells, columns) gives (columns, genes)."""
        weights = weights.astype(np.float32)
        offset = np.outer(weights.sum(axis=0, dtype=float), self.moments[0])
        return Rows(self.block).cross(weights).T - offset

    def variances(self, weights: np.ndarray) -> np.ndarray:
        """Variances within weighted groups: (cells, groups) gives (groups, genes)."""
        weights = weights * reciprocal(weights.sum(axis=0, dtype=float))

        def powers(block: Block, part: np.ndarray) -> np.ndarray:
            values = entries(block).astype(float)
            return np.stack([part.T @ with_entries(block, v) for v in (values, values**2)])

        mean, square = sum(Rows(self.block).map(powers, weights))  # type: ignore[misc]
        return np.where(square > (1 + CONSTANT) * mean**2, square - mean**2, 0)


def kept_shares(z: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """How much of each estimated effect to believe, from 0 to 1.

    z: (effects, genes) independent estimates over their standard errors; NaN for no estimate.
    strength: (effects,) how much true variance each effect has, relative to the others.
    Returns (effects, genes): the posterior mean as a share of the estimate.
    """
    shares, known = np.zeros(z.shape), np.isfinite(z).all(axis=0)
    if not known.any() or not strength.any():
        return shares
    variance = 1 + np.outer(VARIANCES, strength / strength.max())
    deviance = (1 / variance) @ z[:, known] ** 2 + np.log(variance).sum(axis=1, keepdims=True)
    likelihood = softmax(-deviance / 2, axis=0)
    prior = np.full(len(VARIANCES), 1 / len(VARIANCES))
    for _ in range(N_ITERATIONS):  # Expectation-maximisation
        prior *= likelihood @ (1 / (prior @ likelihood)) / known.sum()
    posterior = prior[:, None] * likelihood / (prior @ likelihood)
    shares[:, known] = (1 - 1 / variance).T @ posterior
    return shares


def shrink(effects: np.ndarray, error: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Effects, (effects, genes), shrunk for subtraction; `error` is each gene's standard error.

    The posterior mean leaves a little of every weak effect, and thousands of such remainders still
    sort cells by phase. So the same share is taken once more, from what is left.
    """
    left = 1 - kept_shares(effects / np.where(error > 0, error, np.nan), strength)
    return effects * (1 - left**2)


def regress(
    sample: Sample, terms: np.ndarray, covariates: np.ndarray, *, shrunk: bool = True
) -> np.ndarray:
    """Each gene's coefficients of the terms, allowing for covariates that span a constant.

    terms: (cells, terms), the most important first. covariates: (cells, covariates).
    Returns (terms, genes). Unless `shrunk`, they are least squares.
    """
    terms = terms * (unit := reciprocal(np.linalg.norm(terms, axis=0)))
    # Each term keeps only what the earlier ones do not say, and gets its own prior variance.
    separate = np.linalg.pinv(np.linalg.qr(terms, mode="r"), rcond=1e-4)
    nuisance = orthonormal(covariates)
    free = residual(terms @ separate, nuisance)
    sums, explained = np.split(sample.sums(np.hstack([free, nuisance])), [free.shape[1]])

    inverse = np.linalg.pinv(free.T @ free, rcond=1e-8, hermitian=True)
    if not shrunk:
        return unit[:, None] * separate @ inverse @ sums
    total = len(terms) * sample.variance
    left = total - (explained**2).sum(axis=0) - (sums * (inverse @ sums)).sum(axis=0)
    df = max(len(terms) - free.shape[1] - nuisance.shape[1], 1)
    noise = np.maximum(left, 1e-6 * total) / df

    mean_square = sums**2 @ reciprocal(noise) / max(np.count_nonzero(noise), 1)
    signal = np.maximum(mean_square * reciprocal((free**2).sum(axis=0)) - 1, 0)
    prior_sd = np.sqrt(np.maximum(signal / (signal.max() or 1), WEAKEST_TERM))
    # Along these directions the estimates are independent, and so are the true effects. One that
    # the covariates nearly explain has little strength, and is shrunk the most.
    strength, directions = np.linalg.eigh((free * prior_sd).T @ (free * prior_sd))
    seen = strength > 1e-8
    directions = prior_sd[:, None] * directions[:, seen] / np.sqrt(strength[seen])
    effects = shrink(directions.T @ sums, np.sqrt(noise), strength[seen])
    return unit[:, None] * separate @ directions @ effects


def fitted_shares(sample: Sample, terms: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """The variance of `terms @ coefficients`, for centred terms, as a share of each gene's."""
    squares = (coefficients * (terms.T @ terms @ coefficients)).sum(axis=0)
    return squares / len(terms) * reciprocal(sample.variance)


def explained_shares(sample: Sample, terms: np.ndarray) -> np.ndarray:
    """The share of each gene's variance that the terms explain beyond chance (adjusted R²)."""
    basis = orthonormal(terms - terms.mean(axis=0))
    n_cells, n_terms = basis.shape
    r2 = (sample.sums(basis) ** 2).sum(axis=0) * reciprocal(n_cells * sample.variance)
    return (r2 - (1 - r2) * n_terms / max(n_cells - n_terms - 1, 1)) * (sample.variance > 0)
