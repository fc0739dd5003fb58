"""The cells' phases, each gene's rhythm in each sample, and its differences between conditions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from ..between_samples import LEVEL, Design, compare_samples, gene_prior
from ..blocks import Rows
from ..cell_sums import sum_cells
from ..circular import TAU, difference, harmonics, wrap
from ..lowrank import reciprocal
from ..regression import indicators, q_values

MIN_CELLS = 8
#: Cells are summed over so many equal sectors of the circle.
N_SECTORS = 36
#: Harmonics beyond the first give each gene one shape that all samples share. Without them, a spiky
#: gene would seem to change when only the cells' spread round the circle does.
N_HARMONICS = 4
#: A sample covers the cycle if a sinusoid's variance is within this factor of even coverage's.
#: Cells in half of the circle just pass.
WORST_COVERAGE = 4.0
#: Depth lowers a mean of logs `m` by a bump: a sum of `m exp(-m / scale)` at these scales.
BUMP_SCALES = np.array([0.5, 1, 2, 4])
#: In standard errors: the amplitude that shows a rhythm, and that which then gives a group a peak.
RHYTHMIC_Z, PEAK_Z = 5.0, 3.0


def arc_probabilities(angle: np.ndarray, sd: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(cells, arcs) probabilities of a wrapped normal, for arcs that follow each other round.

    The likeliest arc alone would depend on depth: cells with few counts drift to the commonest.
    """
    edges = starts[0] + np.r_[wrap(starts - starts[0]), TAU]
    away, sd = edges - angle[:, None], np.clip(sd, 1e-6, np.pi)[:, None]
    mass = np.diff(sum(special.ndtr((away + turn * TAU) / sd) for turn in range(-3, 3)), axis=1)
    return mass / mass.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Sinusoids:
    """Each sample's sinusoid for each gene, as the complex number `A exp(iφ)`."""

    #: The samples that cover the cycle; the other arrays have a row for each of those.
    samples: np.ndarray
    #: (samples, genes).
    values: np.ndarray
    #: (samples, genes, 2, 2) covariance of the real and imaginary part, from sampling cells.
    covariance: np.ndarray
    #: (samples,) residual degrees of freedom.
    df: np.ndarray

    def noise(self, direction: np.ndarray) -> np.ndarray:
        """(samples, genes) variances of the part along these (samples, genes) angles."""
        unit = harmonics(direction, 1)
        return np.einsum("sgi,sgij,sgj->sg", unit, self.covariance, unit)


def fit_samples(
    rows: Rows, angle: np.ndarray, sample: np.ndarray, n_samples: int, *, scaled: bool
) -> Sinusoids:
    """Regress every gene on the angle in each sample, in one pass. Code -1 leaves a cell out.

    `rows` are log expression; `scaled` says that their genes were centred since.
    """
    angle = np.nan_to_num(angle)
    sector = np.minimum(angle / TAU * N_SECTORS, N_SECTORS - 1).astype(int)
    place = np.where(sample < 0, -1, sample * N_SECTORS + sector)
    member = indicators(place, n_samples * N_SECTORS)
    terms = member @ np.column_stack([np.ones(len(angle)), harmonics(angle, N_HARMONICS)])
    terms = terms.reshape(n_samples, N_SECTORS, -1)
    counts, terms = terms[..., :1], terms * reciprocal(terms[..., :1])
    n_cells = counts.sum(axis=(1, 2))
    own, shape = terms[..., :3], terms[..., 3:]
    inverse = np.linalg.inv(own.swapaxes(1, 2) @ (counts * own) + 1e-9 * np.eye(3))
    coverage = (inverse[:, 1, 1] + inverse[:, 2, 2]) * n_cells / 4
    (kept,) = np.nonzero((n_cells >= MIN_CELLS) & (coverage < WORST_COVERAGE))
    counts, own, shape = counts[kept], own[kept], shape[kept]
    sets = (
        member[(kept[:, None] * N_SECTORS + np.arange(N_SECTORS)).ravel()],
        indicators(sample, n_samples)[kept],
        indicators(np.where(np.isin(sample, kept), sector, -1), N_SECTORS),
    )
    total, *squares = sum_cells(rows, [part.T.tocsr() for part in sets], (1, 2, 2))
    total = total.reshape(len(kept), N_SECTORS, rows.shape[1])

    # (samples, 3, sectors): from sums to each sample's level, cosine and sine.
    solve = inverse[kept] @ own.swapaxes(1, 2)
    left = shape - own @ (solve @ (counts * shape))
    gram = np.einsum("sbi,sbj->ij", left, counts * left) + np.eye(shape.shape[2])
    curve = shape @ np.linalg.solve(gram, np.tensordot(left, total, axes=([0, 1], [0, 1])))
    fitted = solve @ (total - counts * curve)
    curve += own @ fitted
    explained = curve * (2 * total - counts * curve)
    by_sample, by_sector = (
        np.maximum(sums - explained.sum(axis=axis), 1e-6 * sums)
        for sums, axis in zip(squares, (1, 0), strict=True)
    )

    # A sandwich variance, as noise rises and falls with a gene. Each sector's noise is that of all
    # samples' cells there, raised in a sample that is noisier throughout.
    df = n_cells[kept] - 3
    pattern = by_sector * reciprocal(counts.sum(axis=0))
    size = np.maximum(by_sample * reciprocal(counts[..., 0] @ pattern), 1) * (1 + 3 / df)[:, None]
    outer = np.einsum("sib,sjb,sb->sijb", solve[:, 1:], solve[:, 1:], counts[..., 0])
    gain = 1 if scaled else depth_gains(fitted[:, 0], n_cells[kept])
    covariance = np.moveaxis(outer @ pattern, 3, 1) * (size / gain**2)[..., None, None]
    return Sinusoids(kept, (fitted[:, 1] + 1j * fitted[:, 2]) / gain, covariance, df)


def depth_gains(levels: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """(samples, genes) factors by which each sample's depth stretches a swing of log expression.

    Fewer counts lower a mean of logs, by an amount that depends on that mean. All genes together
    trace this curve, from the common level to a sample's own `levels`. Its slope scales a rhythm.
    """
    common = np.maximum(n_cells @ levels / max(n_cells.sum(), 1), 0)[:, None]
    decay = np.exp(-common / BUMP_SCALES)
    bumps, slopes = common * decay, (1 - common / BUMP_SCALES) * decay
    gram = bumps.T @ bumps + np.eye(len(BUMP_SCALES))
    return np.clip(1 + (slopes @ np.linalg.solve(gram, bumps.T @ (levels.T - common))).T, 0.3, 3)


def compare_rhythms(
    fits: Sinusoids, design: Design, group: int, *, bulk: bool
) -> dict[str, np.ndarray]:
    """(genes,) columns: one group's amplitude and peak, their differences, and tests of those.

    `design` is of the fitted samples. In `bulk`, a group is one sample whose rows are replicates.
    """
    reference, both = design.reference, [group, design.reference]
    kept = np.isin(design.group, both)
    fits, design = Sinusoids(*(part[kept] for part in vars(fits).values())), design.only(kept)
    mean = np.nan_to_num(design.means(fits.values))
    amplitude, peak = np.abs(mean), wrap(np.angle(mean))
    shift = difference(peak[group], peak[reference])

    along = fits.noise(peak[design.group])
    precision = np.bincount(design.group)[both, None] * reciprocal(design.means(along)[both])
    # Genes are chosen on both groups together. To choose them by one group's own amplitude would
    # be to choose those that differ by chance.
    least = RHYTHMIC_Z * precision.sum(axis=0) ** 0.5
    rhythmic = (amplitude[both] * precision).sum(axis=0) > least
    in_step = np.abs((mean[both] * precision).sum(axis=0)) > least
    weaker = (amplitude[both] * precision**0.5).min(axis=0)
    has_peaks = weaker > np.where(in_step, PEAK_Z, RHYTHMIC_Z)

    def test(values: np.ndarray, noise: np.ndarray, genes: np.ndarray) -> np.ndarray:
        """Rows of the effect, its lower and upper limit, and the p-value; NaN for other genes."""
        found = compare_samples(values[:, genes], noise[:, genes], design, prior=gene_prior)
        effect, margin, pval = found.effect[group], found.margin(group), found.pval[group]
        if bulk:
            error, t = np.sqrt(noise[:, genes].sum(axis=0)), stats.t(fits.df.sum())
            margin, pval = t.ppf((1 + LEVEL) / 2) * error, 2 * t.sf(np.abs(effect) / error)
        rows = np.full((4, len(genes)), np.nan)
        rows[:, genes] = effect, effect - margin, effect + margin, pval
        return rows

    # A sample's amplitude is its part along its group's peak. Samples of a strong gene scatter
    # more, so that is taken relative to the gene's mean amplitude.
    unit = amplitude[both].mean(axis=0)
    values = (fits.values * np.exp(-1j * peak[design.group])).real * reciprocal(unit)
    sizes = test(values, along * reciprocal(unit**2), rhythmic)
    change, *change_limits = sizes[:3] * unit

    # Its timing is its part across the direction midway between the two peaks. On a unit circle
    # the groups then differ by the chord of the shift.
    midway, per_unit = peak[reference] + shift / 2, reciprocal(amplitude[design.group])
    across = fits.noise(np.broadcast_to(midway + TAU / 4, along.shape))
    values = (fits.values * np.exp(-1j * midway)).imag * per_unit
    chords = test(values, across * per_unit**2, has_peaks)
    shift, *shift_limits = 2 * np.arcsin(np.clip(chords[:3] / 2, -1, 1))

    columns = {
        "amplitude": amplitude[group],
        "reference_amplitude": amplitude[reference],
        "amplitude_change": np.where(rhythmic, change, amplitude[group] - amplitude[reference]),
        "peak": np.where(amplitude[group] > 0, peak[group], np.nan),
        "reference_peak": peak[reference],
        "peak_shift": shift,
    }
    tests = {"amplitude": (*change_limits, sizes[3]), "peak": (*shift_limits, chords[3])}
    for name, (lower, upper, pval) in tests.items():
        own = {"lower": lower, "upper": upper, "pval": pval, "qval": q_values(pval)}
        columns |= {f"{name}_{column}": values for column, values in own.items()}
    return columns
