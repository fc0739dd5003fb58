"""Gene moments and principal components of a block, which is never centred or made dense."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from .blocks import Block, Rows, dense, entries, with_entries

#: With no more cells or genes than this, the exact solution is as cheap as an iterative one.
EXACT_SIZE = 800
EXACT_ENTRIES = 20_000_000
OVERSAMPLING = 12
#: Variance below this share of the squared mean is rounding error of a constant gene.
CONSTANT = 1e-10
#: So is a variance below this. Cufflinks writes FPKM as small as 1e-45, whose inverse overflows.
SMALLEST_VARIANCE = 1e-20


@dataclass(frozen=True)
class PrincipalAxes:
    """A PCA, with the genes' scaling folded into `loadings`."""

    mean: np.ndarray
    #: Genes x components: scores are `(x - mean) @ loadings`, and velocities are `v @ loadings`.
    loadings: np.ndarray
    variance: np.ndarray
    total_variance: float

    def transform(self, block: Block) -> np.ndarray:
        """The scores of some cells."""
        return block @ self.loadings - self.mean @ self.loadings


def _power_sums(block: Block) -> tuple[tuple[()], tuple[np.ndarray, np.ndarray]]:
    values = entries(block).astype(np.float64)
    ones = np.ones(block.shape[0])
    return (), (ones @ with_entries(block, values), ones @ with_entries(block, values**2))


def column_moments(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's mean and standard deviation; the latter is exactly 0 for a constant gene."""
    _, (total, squares) = Rows(block).scan(_power_sums)
    mean = total / block.shape[0]
    variance = squares / block.shape[0] - mean**2
    varies = variance > np.maximum(CONSTANT * mean**2, SMALLEST_VARIANCE)
    return mean, np.sqrt(np.where(varies, variance, 0.0))


def reciprocal(values: np.ndarray) -> np.ndarray:
    """`1 / values`, and 0 where a value is 0: the scale that drops a constant gene."""
    return np.divide(1.0, values, out=np.zeros(np.shape(values)), where=values != 0)


def largest(values: np.ndarray, n: int) -> np.ndarray:
    """The positions of the `n` largest values, in their own order; of equals, the first."""
    return np.sort(np.argsort(-values, kind="stable")[:n])


def noise_edge(n_cells: int, n_genes: int) -> float:
    """The largest variance that a PCA finds in independent genes of variance 1."""
    return (1 + (n_genes / n_cells) ** 0.5) ** 2


def principal_axes(
    block: Block,
    n_components: int,
    *,
    rng: np.random.Generator,
    standardise: bool = False,
    weights: np.ndarray | None = None,
    n_iter: int = 4,
    place: Callable[[Block], Any] = Rows,
    moments: tuple[np.ndarray, np.ndarray] | None = None,
) -> PrincipalAxes:
    """The leading principal components of `(block - mean) * scale`.

    The scale is `weights` (1 by default), over the gene's standard deviation if `standardise`.
    Large blocks use randomised subspace iteration (Halko et al. 2011), with centring and scaling
    inside the products; `place` gives what computes those. Components without variance
    are left out, and each is signed so that its largest loading is positive. `moments` are
    the block's `column_moments`, if the caller has them.
    """
    n_cells, n_genes = block.shape
    mean, sd = moments or column_moments(block)
    scale = reciprocal(sd) if standardise else (sd > 0).astype(float)
    scale = scale if weights is None else scale * weights
    mean32, scale32 = mean.astype(np.float32), scale.astype(np.float32)

    if min(block.shape) <= EXACT_SIZE and n_cells * n_genes <= EXACT_ENTRIES:
        small = (dense(block) - mean32) * scale32
    else:
        matrix = place(block)
        basis = rng.standard_normal((n_genes, n_components + OVERSAMPLING), dtype=np.float32)
        for _ in range(n_iter + 1):
            basis = basis * scale32[:, None]
            cells = linalg.qr(matrix @ basis - mean32 @ basis, mode="economic")[0]
            basis = (matrix.cross(cells) - np.outer(mean32, cells.sum(axis=0))) * scale32[:, None]
        small = basis.T

    squares, axes = _right_singular_vectors(small, n_components)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    loadings = np.ascontiguousarray(axes * scale[:, None], dtype=np.float32)
    return PrincipalAxes(mean32, loadings, squares / n_cells, float(((sd * scale) ** 2).sum()))


def _right_singular_vectors(matrix: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Leading squared singular values and right vectors, from the smaller Gram matrix."""
    wide = matrix.shape[0] < matrix.shape[1]
    gram = (matrix @ matrix.T if wide else matrix.T @ matrix).astype(np.float64)
    size = len(gram)
    squares, vectors = linalg.eigh(gram, subset_by_index=(max(size - n, 0), size - 1))
    keep = np.flatnonzero(squares > 1e-6 * max(squares[-1], 0.0))[::-1]
    squares, vectors = squares[keep], vectors[:, keep]
    if wide:
        vectors = matrix.T @ vectors.astype(matrix.dtype) / np.sqrt(squares)
    return squares, vectors
