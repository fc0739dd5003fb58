"""Rhythms and shares of cells between conditions, with samples as the replicates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from ..blocks import Block, Rows, dense, entries, with_entries
from ..circular import difference, harmonics, wrap
from ..lowrank import reciprocal
from ..regression import group_means, indicators, q_values

MIN_CELLS = 8
#: With this many cells in every sample, a second harmonic is allowed for. Without it, a spiky gene
#: would seem to change when only the cells' spread round the circle does.
TWO_HARMONICS = 40
#: A sample covers the cycle if a sinusoid's variance is within this factor of even coverage's.
WORST_COVERAGE = 15.0
#: Genes are compared if they are rhythmic at this false discovery rate.
RHYTHMIC_FDR = 0.01
#: What all rhythmic genes say of the scatter between samples counts as this many more samples.
PRIOR_DF = 4


@dataclass(frozen=True)
class Sinusoids:
    """Each sample's sinusoid for each gene, as the complex number `A exp(iφ)`."""

    #: The samples that cover the cycle; the other arrays have a row for each of those.
    samples: np.ndarray
    values: np.ndarray
    #: Variance of its real or imaginary part from the sampling of cells alone.
    variance: np.ndarray
    df: int


def fit_samples(rows: Rows, angle: np.ndarray, sample: np.ndarray, n_samples: int) -> Sinusoids:
    """Regress every gene on the angle in each sample, in one pass. Code -1 leaves a cell out."""
    counts = np.bincount(sample[sample >= 0], minlength=n_samples)
    n_harmonics = 1 + (counts[counts >= MIN_CELLS].min(initial=TWO_HARMONICS) >= TWO_HARMONICS)
    design = np.column_stack([np.ones(len(angle)), harmonics(np.nan_to_num(angle), n_harmonics)])
    width, member = design.shape[1], indicators(sample, n_samples)
    gram = np.stack([member @ (design * column[:, None]) for column in design.T], axis=1)
    inverse = np.linalg.inv(gram + 1e-9 * np.eye(width))
    unit = (inverse[:, 1, 1] + inverse[:, 2, 2]) / 2
    (kept,) = np.nonzero((counts >= MIN_CELLS) & (unit * counts / 2 < WORST_COVERAGE))
    member = member[kept].T.tocsr()
    terms = sparse.hstack([member.multiply(column[:, None]) for column in design.T], "csr")
    _, (cross, squares) = rows.scan(_sums, terms, member)
    cross = cross.reshape(width, len(kept), rows.shape[1]).transpose(1, 0, 2)
    fitted = inverse[kept] @ cross
    left = np.maximum(squares - (fitted * cross).sum(axis=1), 1e-6 * squares)
    variance = left * (unit / (counts - width + 1e-9))[kept, None]
    df = int((counts[kept] - width).sum())
    return Sinusoids(kept, fitted[:, 1] + 1j * fitted[:, 2], variance, df)


def _sums(block: Block, terms: Block, member: Block) -> tuple[tuple[()], list[np.ndarray]]:
    squared = with_entries(block, entries(block).astype(float) ** 2)
    return (), [dense(terms.T @ block), dense(member.T @ squared)]


def compare_rhythms(
    fits: Sinusoids, group: np.ndarray, reference: int, *, replicates: str | None
) -> dict[str, np.ndarray]:
    """Groups x genes: amplitude and peak, their differences from the reference's, and tests.

    `group` codes the fitted samples from 0, without gaps. `replicates` is `"samples"`, `"rows"`
    (each group is one sample, of independent rows) or `None` for no test.
    """
    n = np.bincount(group)[:, None]
    mean = group_means(fits.values, group, len(n))
    amplitude, peak = np.abs(mean), wrap(np.angle(mean))
    # Of one sample, from its cells alone. The larger of a group's own and all groups' is taken,
    # as a gene that is all but silent in a group has no variance there to speak of.
    floor = np.maximum(group_means(fits.variance, group, len(n)), fits.variance.mean(axis=0))
    score = amplitude**2 * n * reciprocal(floor) / 2
    p = np.where(floor > 0, stats.f.sf(score, 2, fits.df), np.nan)
    rhythmic = np.array([q_values(row) for row in p]) < RHYTHMIC_FDR

    change, shift = amplitude - amplitude[reference], difference(peak, peak[reference])
    columns = {
        "amplitude": amplitude,
        "reference_amplitude": np.broadcast_to(amplitude[reference], mean.shape),
        "amplitude_change": change,
        "peak": np.where(amplitude > 0, peak, np.nan),
        "reference_peak": np.broadcast_to(peak[reference], mean.shape),
        "peak_shift": np.where(rhythmic & rhythmic[reference], shift, np.nan),
    }
    along, across, df = floor, floor, float(fits.df)
    if replicates == "samples":
        # In each group's own frame, the real part is amplitude and the imaginary part is timing.
        scatter = (fits.values - mean[group]) * np.exp(-1j * peak[group])
        df = len(group) - len(n)
        size, strong = (amplitude[group] ** 2).mean(axis=0), rhythmic.max(axis=0)
        along, across = (
            np.maximum(floor, _moderated(part, df, fits.variance.mean(axis=0), size, strong))
            for part in (scatter.real, scatter.imag)
        )
        df += PRIOR_DF
    turn = across / n * reciprocal(amplitude**2)
    tests = {
        "amplitude": (change, along / n, rhythmic | rhythmic[reference]),
        "peak": (2 * np.sin(shift / 2), turn, rhythmic & rhythmic[reference]),
    }
    for name, (effect, variance, tested) in tests.items():
        p = _t_test(effect, variance + variance[reference], df)
        p = np.where(tested & (replicates is not None), p, np.nan)
        columns |= {f"{name}_pval": p, f"{name}_qval": np.array([q_values(row) for row in p])}
    return columns


def _moderated(
    scatter: np.ndarray, df: float, floor: np.ndarray, size: np.ndarray, strong: np.ndarray
) -> np.ndarray:
    """Each gene's variance between samples, shrunk to the cells' noise plus a share of its size."""
    own = (scatter**2).sum(axis=0) / df
    share = max((own - floor)[strong].sum() / (size[strong].sum() or 1), 0)
    return (df * own + PRIOR_DF * (floor + share * size)) / (df + PRIOR_DF)


def _t_test(effect: np.ndarray, variance: np.ndarray, df: float) -> np.ndarray:
    return 2 * stats.t.sf(np.abs(effect) * reciprocal(np.sqrt(variance)), df)


def compare_shares(
    shares: np.ndarray, n_cells: np.ndarray, group: np.ndarray, reference: int, *, test: bool
) -> dict[str, np.ndarray]:
    """Groups x states, from samples x states: the mean share, its error, and a test.

    That is a t-test on the arcsine of the root, whose variance is at least the binomial one.
    """
    n = np.bincount(group)[:, None]
    mean = group_means(shares, group, len(n))
    squares = group_means((shares - mean[group]) ** 2, group, len(n))
    p = np.full(mean.shape, np.nan)
    if test:
        angle, df = np.arcsin(np.sqrt(shares)), len(group) - len(n)
        centre = group_means(angle, group, len(n))
        pooled = ((angle - centre[group]) ** 2).sum(axis=0) / df
        variance = np.maximum(pooled, group_means(0.25 / n_cells[:, None], group, len(n))) / n
        p = _t_test(centre - centre[reference], variance + variance[reference], df)
        p[reference] = np.nan
    return {
        "share": mean,
        "sem": np.sqrt(squares / np.where(n > 1, n - 1, np.nan)),
        "change": mean - mean[reference],
        "pval": p,
        "qval": q_values(p.ravel()).reshape(p.shape),
    }
