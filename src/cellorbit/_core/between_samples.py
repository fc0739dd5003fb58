r"""The test between conditions that both comparisons use, with samples as the replicates.

Each sample has one value for each feature, such as a share of its cells or a gene's level:

.. math:: y_s = \mu_{group(s)} + \pi_{pair(s)} + e_s, \qquad Var(e_s) = noise_s + \tau^2

The noise comes from having only so many cells, and is known from those cells. The variance τ²
between samples is not known, so the p-value is averaged over its posterior, given the residuals.
Under a flat prior on the log variance that is Student's t-test, except that the variance cannot
fall below the noise. Genes, and the fates of one tree, learn their prior from each other, which is
what makes three samples a side enough.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import optimize, special

from .lowrank import reciprocal
from .regression import indicators

LEVEL = 0.95
#: EM steps for the prior that features share. Further steps only make it more spiky.
PRIOR_STEPS = 60
#: The prior probability that a share varies between samples as the other shares of its whole do.
ALIKE = 1 / 3

#: From the (features, grid) log likelihood of τ², and a flat prior, to each feature's prior.
Prior: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Design:
    """Which group each sample is in, and which pair; all are in pair 0 if there are no pairs."""

    #: (samples,), both coded from 0.
    group: np.ndarray
    pair: np.ndarray
    n_groups: int
    reference: int

    def only(self, kept: np.ndarray) -> Design:
        """The design of some of the samples."""
        return replace(self, group=self.group[kept], pair=self.pair[kept])

    @property
    def others(self) -> np.ndarray:
        """The groups that are compared with the reference."""
        return np.delete(np.arange(self.n_groups), self.reference)

    def means(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """(groups, features) means of (samples, features) values; NaN for an empty group."""
        weights = np.ones(len(values)) if weights is None else weights
        member = indicators(self.group, self.n_groups).toarray() * weights
        total = member.sum(axis=1, keepdims=True)
        return member / np.where(total > 0, total, np.nan) @ values


@dataclass(frozen=True)
class Differences:
    """Each group's difference from the reference, and what is known of its error."""

    #: (groups, features): 0 for the reference, NaN for a group that cannot be compared with it.
    effect: np.ndarray
    #: (groups, features): the effect's variance from the noise; NaN where there is no test.
    noise: np.ndarray
    #: (groups,): what each unit of variance between samples adds to that.
    leverage: np.ndarray
    #: (grid,) values of τ², and their (features, grid) posterior probabilities.
    grid: np.ndarray
    posterior: np.ndarray

    @property
    def pval(self) -> np.ndarray:
        """(groups, features) two-sided p-values; NaN without replicates."""
        pval = np.full(self.effect.shape, np.nan)
        for group in np.flatnonzero(np.isfinite(self.noise).any(axis=1)).tolist():
            tails = special.ndtr(-np.abs(self.effect[group, :, None]) / self._sd(group))
            pval[group] = 2 * (self.posterior * tails).sum(axis=1)
        return pval.clip(max=1)

    def margin(
        self, group: int, features: np.ndarray | slice = slice(None), level: float = LEVEL
    ) -> np.ndarray:
        """Half the width of one group's confidence intervals, for some features or all."""
        sd, posterior = self._sd(group, features), self.posterior[features]
        if not np.isfinite(sd).any():
            return np.full(len(sd), np.nan)
        tail = (1 - level) / 2

        def excess(x: np.ndarray) -> np.ndarray:
            return (posterior * special.ndtr(-x[..., None] / sd)).sum(axis=1) - tail

        def slope(x: np.ndarray) -> np.ndarray:
            density = np.exp(-0.5 * (x[..., None] / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
            return -(posterior * density).sum(axis=1)

        # The tail is convex, so Newton's steps rise to the root from this start, which is below it.
        median = sd[np.arange(len(sd)), (posterior.cumsum(axis=1) < 0.5).sum(axis=1)]
        start = -special.ndtri(2 * tail) * median
        return np.atleast_1d(optimize.newton(excess, start, slope, tol=1e-6))

    def _sd(self, group: int, features: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.sqrt(self.noise[group, features, None] + self.leverage[group] * self.grid)


def compare_samples(
    values: np.ndarray,
    noise: np.ndarray,
    design: Design,
    *,
    weights: np.ndarray | None = None,
    prior: Prior | None = None,
) -> Differences:
    """Compare each group with the reference. A test needs two samples in each of the two.

    Parameters
    ----------
    values, noise
        (samples, features): the values, and their variances from the sampling of cells.
    design
        The samples' groups and pairs.
    weights
        (samples,) weights for the least squares; by default equal.
    prior
        How the features inform each other's variance between samples; by default not at all.
    """
    root = np.ones(len(values)) if weights is None else np.sqrt(weights)
    terms = root[:, None] * np.column_stack(
        [design.group[:, None] == design.others, design.pair[:, None] == np.unique(design.pair)]
    )
    inverse = np.linalg.pinv(terms, rcond=1e-10)
    contrasts = np.zeros((design.n_groups, len(values)))
    contrasts[design.others] = inverse[: len(design.others)] * root
    contrasts[design.others[np.diag(inverse @ terms)[: len(design.others)] < 1 - 1e-8]] = np.nan
    residual = np.eye(len(values)) - terms @ inverse
    df = round(np.trace(residual))

    # A sample whose partner is missing has no part in a contrast, and is no replicate.
    used = (np.abs(contrasts) > 1e-9) @ indicators(design.group, design.n_groups).toarray().T
    tested = (np.diag(used) > 1) & (used[:, design.reference] > 1) & (df > 0)
    noise = np.maximum(noise, 1e-12)
    grid, posterior = np.zeros(1), np.ones((values.shape[1], 1))
    if tested.any() and values.size:
        share = np.diag(residual) * root**2
        observed = ((residual @ (root[:, None] * values)) ** 2).sum(axis=0) / share.sum()
        grid, posterior = _posterior(observed, share @ noise / share.sum(), df, prior)
    return Differences(
        contrasts @ values,
        np.where(tested[:, None], contrasts**2 @ noise, np.nan),
        (contrasts**2).sum(axis=1),
        grid,
        posterior,
    )


def _posterior(
    observed: np.ndarray, noise: np.ndarray, df: int, prior: Prior | None
) -> tuple[np.ndarray, np.ndarray]:
    """A grid of τ² and its (features, grid) posterior, from (features,) residual variances."""
    low, high = np.log(0.03 * noise.min()), np.log(np.maximum(observed, noise).max()) + 20 / df + 1
    edges = np.r_[0, np.exp(np.arange(low, high + 1, min(0.5, np.sqrt(1 / df))))]
    grid = np.sqrt(edges[1:] * edges[:-1])
    total = noise[:, None] + grid
    log_likelihood = -df / 2 * (np.log(total) + observed[:, None] / total)
    flat = _normalised(np.diff(np.log(noise[:, None] + edges), axis=1))
    weights = flat if prior is None else prior(log_likelihood, flat)
    return grid, _normalised(weights * special.softmax(log_likelihood, axis=1))


def gene_prior(log_likelihood: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """For many features: the distribution of τ² among the others, fitted by EM.

    The flat prior counts as one more of them. So a feature that varies far more than any other is
    not overruled.
    """
    likelihood, shared = special.softmax(log_likelihood, axis=1), flat.mean(axis=0)
    for _ in range(PRIOR_STEPS):
        shared = shared * ((1 / (likelihood @ shared)) @ likelihood) / len(likelihood)
    own = _normalised(shared * likelihood)
    return np.maximum(own.sum(axis=0) - own, 0) + flat


def composition_prior(log_likelihood: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """For shares that add up to 1: one may vary as the others do, or in a way of its own.

    Given one share, all but one of the others are free. So two shares tell each other nothing.
    """
    n = len(log_likelihood)
    others = (log_likelihood.sum(axis=0) - log_likelihood) * (n - 2) / (n - 1)
    return (1 - ALIKE) * flat + ALIKE * _normalised(flat * special.softmax(others, axis=1))


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)


def compare_means(values: np.ndarray, noise: np.ndarray, design: Design) -> dict[str, np.ndarray]:
    """(groups, features) columns for a few unrelated features. NaN leaves a sample out.

    They are the samples' `mean` and its `sem`, the `change` from the reference with its interval
    from `lower` to `upper`, and `pval`.
    """
    parts = [_summary(values[:, [i]], noise[:, [i]], design, None) for i in range(values.shape[1])]
    return {name: np.hstack([part[name] for part in parts]) for name in parts[0]}


def compare_composition(counts: np.ndarray, design: Design) -> dict[str, np.ndarray]:
    """The columns of `compare_means` for the shares of (samples, parts) counts."""
    shares, noise = shares_of(counts, counts.sum(axis=1, keepdims=True))
    # Between samples, a share p scatters as (p - p²)^0.5 under a Dirichlet model, and as p - p²
    # under a logistic-normal one. The unit in which all parts are alike lies between the two.
    unit = (np.nanmean(noise, axis=0) / np.nanmean(noise)) ** 0.75
    columns = _summary(shares / unit, noise / unit**2, design, composition_prior)
    return {name: values if name == "pval" else values * unit for name, values in columns.items()}


def _summary(
    values: np.ndarray, noise: np.ndarray, design: Design, prior: Prior | None
) -> dict[str, np.ndarray]:
    kept = np.isfinite(values).all(axis=1)
    values, design = values[kept], design.only(kept)
    found = compare_samples(values, noise[kept], design, prior=prior)
    mean, n = design.means(values), np.bincount(design.group, minlength=design.n_groups)[:, None]
    squares = design.means((values - mean[design.group]) ** 2)
    margin = np.array([found.margin(group) for group in range(design.n_groups)])
    return {
        "mean": mean,
        "sem": np.sqrt(squares / np.where(n > 1, n - 1, np.nan)),
        "change": found.effect,
        "lower": found.effect - margin,
        "upper": found.effect + margin,
        "pval": found.pval,
    }


def sample_means(
    values: np.ndarray, weights: np.ndarray, sample: np.ndarray, n_samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """(samples, features) weighted means of (cells, features) values, and their variances.

    A value of weight 0 may be NaN. A sample with no weight has NaN.
    """
    member, values = indicators(sample, n_samples), np.nan_to_num(values)
    total = member @ weights
    pooled = (weights * values).sum(axis=0) * reciprocal(total.sum(axis=0))
    # The spread of all samples' cells, scaled to each sample's own sum of weights.
    spread = ((weights * (values - pooled)) ** 2).sum(axis=0) * reciprocal(total.sum(axis=0))
    total = np.where(total > 0, total, np.nan)
    return member @ (weights * values) / total, spread / total


def shares_of(counts: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(samples, features) shares, NaN of a total of 0, and their binomial variances.

    The variance is that of the share in all samples together, which holds if the groups are alike.
    """
    totals = np.broadcast_to(totals, counts.shape)
    pooled = (counts.sum(axis=0) + 0.5) / (totals.sum(axis=0) + 1)
    totals = np.where(totals > 0, totals, np.nan)
    return counts / totals, pooled * (1 - pooled) / totals


def histograms(
    position: np.ndarray, weights: np.ndarray, sample: np.ndarray, n_samples: int, n_bins: int
) -> np.ndarray:
    """(samples, bins) summed weights of the cells, by their position in [0, 1]; NaN is left out."""
    known = np.isfinite(position)
    bins = np.minimum((position[known] * n_bins).astype(int), n_bins - 1)
    counts = np.bincount(sample[known] * n_bins + bins, weights[known], n_samples * n_bins)
    return counts.reshape(n_samples, n_bins)
