"""Least squares of all genes on one design at once, from sums that row blocks can add up."""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse, stats


def indicators(codes: np.ndarray, n_groups: int) -> sparse.csr_matrix:
    """Groups x cells: 1 where the cell is in the group. A code of -1 is in none."""
    (cells,) = np.nonzero(codes >= 0)
    ones = np.ones(len(cells), dtype=np.float32)
    return sparse.csr_matrix((ones, (codes[cells], cells)), shape=(n_groups, len(codes)))


def group_means(values: np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """The mean row of each group; 0 for an empty one."""
    counts = np.bincount(codes, minlength=n_groups)
    return indicators(codes, n_groups) @ values / np.maximum(counts, 1)[:, None]


def within_groups(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each row less the mean of its group."""
    return values - group_means(values, codes, codes.max() + 1)[codes]


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns' span, whatever their scales."""
    norms = np.linalg.norm(columns, axis=0)
    columns = columns[:, norms > 1e-8] / norms[norms > 1e-8]
    return linalg.orth(columns, rcond=1e-5) if columns.size else columns


def residual(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """What is left of the columns of `values` outside an orthonormal basis."""
    return values - basis @ (basis.T @ values)


def between_genes(values: np.ndarray) -> np.ndarray:
    """Covariances of centred columns without the diagonal, where each gene's own noise is."""
    covariance = values.T @ values / len(values)
    np.fill_diagonal(covariance, 0)
    return covariance


def f_test(explained: np.ndarray, left: np.ndarray, n_terms: int, df: float) -> np.ndarray:
    """The p-value of terms that explain this sum of squares and leave that; 1 without variance."""
    ratio = np.divide(explained, left, out=np.zeros(len(left)), where=left > 0)
    return stats.f.sf(ratio * df / n_terms, n_terms, df)


def q_values(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg adjusted p-values; NaN stays NaN and does not count as a test."""
    q = np.full(len(p), np.nan)
    if (tested := np.isfinite(p)).any():
        q[tested] = stats.false_discovery_control(p[tested])
    return q
