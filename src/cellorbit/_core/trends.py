"""Smooth trends of all genes at once along open paths and loops.

One pass sums each gene, and its square, over the cells nearest to each node of a grid on [0, 1].
The curves, their bands and the test all follow from those sums, whatever the number of cells.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, sparse, special

from .blocks import Block, Rows, dense, entries, with_entries
from .lowrank import CONSTANT, reciprocal
from .memory import require_memory
from .regression import q_values

N_STEPS = 60
#: Where trends are evaluated. On a loop, the last node is the first again.
GRID = np.linspace(0, 1, N_STEPS + 1)
MIN_CELLS = 5
#: The most degrees of freedom in a trend. Layers that were averaged over neighbours, such as
#: velocity, would otherwise be followed into every wiggle.
MAX_DF = 12.0
#: Plain cross-validation undersmooths now and then; this is Kim and Gu's customary correction.
DF_COST = 1.4
#: The longest stretch without cells, in steps, that a trend is carried across.
MAX_GAP = 15
#: The number of smoothest shapes that the test looks along.
TEST_DF = 4
LEVEL = 0.95
#: No log expression is larger, though a scaled value may be.
LARGEST_LOG = 30


@dataclass(frozen=True)
class Bins:
    """The cells of one path, summed by nearest node; `total` and `squares` are nodes x genes."""

    count: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    loop: bool

    @property
    def has_trend(self) -> bool:
        """Whether there are cells enough, at times enough, for a curve."""
        return bool(self.count.sum() >= MIN_CELLS and np.count_nonzero(self.count) >= 3)

    @property
    def mean(self) -> np.ndarray:
        """Each gene's mean over the path."""
        return self.total.sum(axis=0) / self.count.sum()

    def genes(self, columns: slice) -> Bins:
        """The sums of these genes."""
        return replace(self, total=self.total[:, columns], squares=self.squares[:, columns])

    def residual_squares(self, fitted: np.ndarray) -> np.ndarray:
        """The squared deviations of the cells from fitted values, summed by node."""
        summed = self.squares - 2 * fitted * self.total + self.count[:, None] * fitted**2
        return np.where(summed > CONSTANT * self.squares, summed, 0.0)


@dataclass(frozen=True)
class Trend:
    """Curves and pointwise bands, `GRID` x genes, NaN where there are no cells."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    #: The share of each gene's variance that its curve explains.
    r2: np.ndarray

    def band(self, gene: int) -> np.ndarray:
        """One gene's mean, lower and upper limit, as rows."""
        return np.array([self.mean[:, gene], self.lower[:, gene], self.upper[:, gene]])


@dataclass(frozen=True)
class GeneScores:
    """Paths x genes, NaN for a path without a trend. `tl.rank_path_genes` defines each."""

    specificity: np.ndarray
    amplitude: np.ndarray
    peak: np.ndarray
    r2: np.ndarray
    pval: np.ndarray
    qval: np.ndarray
    fate_corr: np.ndarray
    fate_pval: np.ndarray
    fate_qval: np.ndarray

    @property
    def fitted(self) -> np.ndarray:
        """Which paths have a trend."""
        return np.isfinite(self.r2[:, 0])

    def columns(self, paths: Iterable[str], genes: Iterable[str]) -> dict[str, np.ndarray]:
        """A long table, with a row for each gene on each path that has a trend."""
        return {
            "path": np.repeat(np.array(list(paths), dtype=object)[self.fitted], self.r2.shape[1]),
            "gene": np.tile(np.array(list(genes), dtype=object), self.fitted.sum()),
            **{name: values[self.fitted].ravel() for name, values in vars(self).items()},
        }


def unlogged(block: Block) -> Block:
    """Normalised counts, from their `log1p`."""
    return with_entries(block, np.expm1(np.minimum(entries(block), LARGEST_LOG)))


def _block_sums(block: Block, slots: np.ndarray, *, unlog: bool) -> tuple[np.ndarray, Block, Block]:
    if unlog:
        stack = partial(sparse.hstack, format="csr") if sparse.issparse(block) else np.hstack
        block = stack([block, unlogged(block)])
    cells, paths = np.nonzero(slots >= 0)
    used, row = np.unique(slots[cells, paths], return_inverse=True)
    members = sparse.csr_matrix((np.ones(len(row)), (row, cells)), (len(used), block.shape[0]))
    values = entries(block).astype(np.float64)
    return used, members @ with_entries(block, values), members @ with_entries(block, values**2)


def bin_rows(
    rows: Rows, times: np.ndarray, loops: Sequence[bool], *, unlog: bool = False
) -> list[Bins]:
    """One pass for all paths. `times` is cells x paths, in [0, 1], and NaN off the path.

    With `unlog`, all genes come a second time after the last, as the `expm1` of their values.
    """
    width = rows.shape[1] * (1 + unlog)
    edges = np.cumsum([0, *(N_STEPS if loop else N_STEPS + 1 for loop in loops)])
    require_memory(
        32 * edges[-1] * width, "The trends", "Select genes first, or ask for fewer paths."
    )
    nodes = np.rint(np.nan_to_num(times) * N_STEPS).astype(np.int32) % np.diff(edges) + edges[:-1]
    slots = np.where(np.isnan(times), -1, nodes)
    count = np.bincount(slots[slots >= 0], minlength=edges[-1]).astype(float)
    total, squares = np.zeros((2, edges[-1], width))
    for used, block_total, block_squares in rows.map(partial(_block_sums, unlog=unlog), slots):
        total[used] += dense(block_total)
        squares[used] += dense(block_squares)
    return [
        Bins(count[a:b], total[a:b], squares[a:b], bool(loop))
        for a, b, loop in zip(edges[:-1], edges[1:], loops, strict=True)
    ]


def _shapes(bins: Bins) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Curves (columns, smoothest first) that diagonalise both the fit and the roughness.

    Returns them with their weight in each: the Demmler-Reinsch basis.
    """
    identity = np.eye(len(bins.count))
    bend = np.roll(identity, 1, axis=1) - 2 * identity + np.roll(identity, -1, axis=1)
    bend = bend if bins.loop else bend[1:-1]
    penalty = bins.count.sum() * bend.T @ bend
    roughness, shapes = linalg.eigh(penalty, np.diag(bins.count) + penalty)
    roughness = roughness.clip(0, 1)
    return shapes, 1 - roughness, roughness


def smooth(bins: Bins, max_df: float = MAX_DF) -> Trend:
    """Whittaker's smoother: least squares plus λ times the squared second differences.

    Each gene gets the λ with the lowest generalised cross-validation score. The band adds a
    sandwich variance (HC3), as noise grows with expression, to Wahba's allowance for the bias.
    """
    n_cells, n_genes = bins.count.sum(), bins.total.shape[1]
    if not bins.has_trend:
        blank = np.full((len(GRID), n_genes), np.nan)
        return Trend(blank, blank, blank, blank[0])
    shapes, weight, roughness = _shapes(bins)
    gains = 1 / (weight + np.logspace(-5, 4, 37)[:, None] * roughness)
    df = gains @ weight
    allowed = df <= max(min(max_df, n_cells / 3), df[-1])
    gains, df = gains[allowed], df[allowed]

    scores = shapes.T @ (bins.total - np.outer(bins.count, bins.mean))
    spread = bins.residual_squares(bins.mean).sum(axis=0)
    residual = np.maximum(spread - (2 * gains - gains**2 * weight) @ scores**2, 0)
    choice = np.argmin(residual / (n_cells - DF_COST * df[:, None]) ** 2, axis=0)
    mean = bins.mean + shapes @ (gains[choice].T * scores)
    errors = bins.residual_squares(mean)

    half = np.empty_like(mean)
    for index in np.unique(choice):
        genes, left = choice == index, n_cells - df[index]
        influence = (shapes * gains[index]) @ shapes.T
        leverage = np.where(bins.count > 0, np.diag(influence), 0).clip(max=0.99)
        noise = (influence / (1 - leverage)) ** 2 @ errors[:, genes]
        bias = np.maximum(np.diag(influence) - influence**2 @ bins.count, 0)
        variance = noise + np.outer(bias, errors[:, genes].sum(axis=0) / left)
        half[:, genes] = special.stdtrit(left, (1 + LEVEL) / 2) * np.sqrt(variance)

    # A spline dips before a sharp rise, but a mean of values that are never negative cannot.
    floor = np.where((bins.total >= 0).all(axis=0), 0, -np.inf)
    on_grid = np.arange(len(GRID)) % len(bins.count)
    curves = (
        np.where(_covered(bins)[:, None], np.maximum(curve, floor), np.nan)[on_grid]
        for curve in (mean, mean - half, mean + half)
    )
    explained = (spread - errors.sum(axis=0)) * reciprocal(spread)
    return Trend(*curves, r2=explained.clip(0, 1))  # type: ignore[misc]


def _covered(bins: Bins) -> np.ndarray:
    """The nodes that have cells, or lie in a short gap between two that do."""
    nodes, occupied = np.arange(len(bins.count)), np.flatnonzero(bins.count)
    beyond = (occupied[-1] - N_STEPS, occupied[0] + N_STEPS) if bins.loop else (-np.inf, np.inf)
    occupied = np.r_[beyond[0], occupied, beyond[1]]
    return (bins.count > 0) | (np.diff(occupied)[np.searchsorted(occupied, nodes) - 1] <= MAX_GAP)


def trend_pvalues(bins: Bins) -> np.ndarray:
    """Score tests of a flat trend against the smoothest shapes."""
    n_cells, n_shapes = bins.count.sum(), min(TEST_DF, int(np.count_nonzero(bins.count)) - 1)
    shapes = _shapes(bins)[0][:, : n_shapes + 1]
    shapes = shapes - bins.count @ shapes / n_cells
    # The constant lies in the span of the first shapes, so centring has freed one dimension.
    _, lengths, axes = linalg.svd(np.sqrt(bins.count)[:, None] * shapes)
    return _score_test(bins, shapes @ axes[:n_shapes].T / lengths[:n_shapes])


def _score_test(bins: Bins, shapes: np.ndarray) -> np.ndarray:
    """Each gene's p-value for centred, orthonormal `shapes` (nodes, shapes): the larger of two.

    With one variance for all cells, a few outlying cells can make a gene significant. With a
    sandwich variance, a run of zeros in a thin stretch of the path can.
    """
    n_cells, n_shapes = bins.count.sum(), shapes.shape[1]
    scores, errors = bins.total.T @ shapes, bins.residual_squares(bins.mean)
    variance = errors.sum(axis=0) / n_cells
    pooled = (scores**2).sum(axis=1) * reciprocal(variance)
    sandwich = np.tensordot(errors, shapes[:, :, None] * shapes[:, None, :], axes=(0, 0))
    sandwich += np.where(variance > 0, 1e-10 * variance, 1)[:, None, None] * np.eye(n_shapes)
    robust = (scores * np.linalg.solve(sandwich, scores[..., None])[..., 0]).sum(axis=1)
    return special.chdtrc(n_shapes, np.minimum(pooled, robust))


def linear_association(shown: Bins, tested: Bins) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's correlation with the value that the cells were binned by, and a p-value.

    The correlation is that of `shown`, and the test that of `tested`: the same genes and cells.
    """
    slope = GRID - shown.count @ GRID / shown.count.sum()
    slope /= np.sqrt(shown.count @ slope**2)
    spread = shown.residual_squares(shown.mean).sum(axis=0)
    correlation = slope @ shown.total * reciprocal(np.sqrt(spread))
    return correlation.clip(-1, 1), _score_test(tested, slope[:, None])


def score_genes(
    rows: Rows,
    times: np.ndarray,
    loops: Sequence[bool],
    *,
    fates: np.ndarray | None = None,
    unlog: bool = False,
) -> GeneScores:
    """How each gene changes along each path, rises above all other paths, and goes with its fate.

    `times` and `fates` are cells x paths, NaN for the cells that do not count. `unlog` makes the
    tests on normalised counts and not on their logs. The mean of a log falls with sequencing
    depth, so a flat gene would seem to change wherever depth does. The mean count does not.
    """
    n_paths, n_genes = len(loops), rows.shape[1]
    scores = GeneScores(*np.full((9, n_paths, n_genes), np.nan))
    surely, at_most = np.full((2, n_paths, n_genes), np.nan)
    keys = times if fates is None else np.hstack([times, fates])
    binned = bin_rows(rows, keys, [*loops, *[False] * (keys.shape[1] - n_paths)], unlog=unlog)
    shown = [bins.genes(slice(n_genes)) for bins in binned]
    tested = [bins.genes(slice(-n_genes, None)) for bins in binned]

    fitted = [path for path in range(n_paths) if shown[path].has_trend]
    for path in fitted:
        trend = smooth(shown[path])
        scores.amplitude[path] = np.nanmax(trend.mean, axis=0) - np.nanmin(trend.mean, axis=0)
        scores.peak[path], scores.r2[path] = GRID[np.nanargmax(trend.mean, axis=0)], trend.r2
        surely[path], at_most[path] = np.nanmax(trend.lower, 0), np.nanmax(trend.upper, 0)
        scores.pval[path] = trend_pvalues(tested[path])
        scores.qval[path] = q_values(scores.pval[path])
        if fates is not None and shown[fate := n_paths + path].has_trend:
            association = linear_association(shown[fate], tested[fate])
            scores.fate_corr[path], scores.fate_pval[path] = association
            scores.fate_qval[path] = q_values(scores.fate_pval[path])
    for path in fitted:
        if others := [other for other in fitted if other != path]:
            scores.specificity[path] = surely[path] - at_most[others].max(axis=0)
    return scores
