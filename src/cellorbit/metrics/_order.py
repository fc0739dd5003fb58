"""How well a pseudotime orders the cells: the CPvGTI paper's eq. 34 and 35, with their sign."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def kendall(pseudotime: ArrayLike, truth: ArrayLike) -> float:
    """Kendall's τ-b between a pseudotime and the true order.

    The paper takes its absolute value. Here a reversed order scores -1.

    Parameters
    ----------
    pseudotime
        One value a cell, such as a column of ``obsm["cpvgti_paths"]``.
    truth
        The same cells' true times, in the same order. Cells that are NaN in either are left out.

    Returns
    -------
    A value in [-1, 1]; NaN if either is constant.

    Examples
    --------
    >>> round(kendall([0.9, 0.5, 0.1, float("nan")], [1, 2, 3, 4]), 6)
    -1.0
    """
    pair = _known(pseudotime, truth)
    return np.nan if pair is None else float(stats.kendalltau(*pair).statistic)


def spearman(pseudotime: ArrayLike, truth: ArrayLike) -> float:
    """Spearman's rank correlation between a pseudotime and the true order.

    Parameters
    ----------
    pseudotime
        One value a cell, such as a column of ``obsm["cpvgti_paths"]``.
    truth
        The same cells' true times, in the same order. Cells that are NaN in either are left out.

    Returns
    -------
    A value in [-1, 1]; NaN if either is constant.

    Examples
    --------
    >>> round(spearman([0.1, 0.5, 0.9], [1, 3, 2]), 6)
    0.5
    """
    pair = _known(pseudotime, truth)
    return np.nan if pair is None else float(stats.spearmanr(*pair).statistic)


def _known(pseudotime: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray] | None:
    """The cells that have both values; `None` if one of the two does not order them."""
    ours, theirs = np.asarray(pseudotime, dtype=float), np.asarray(truth, dtype=float)
    if ours.ndim != 1 or ours.shape != theirs.shape:
        raise ValueError(
            f"`pseudotime` and `truth` need one value for each cell: their shapes are "
            f"{ours.shape} and {theirs.shape}."
        )
    known = ~(np.isnan(ours) | np.isnan(theirs))
    if known.sum() < 2:
        raise ValueError("Fewer than two cells have both a pseudotime and a true time.")
    pair = ours[known], theirs[known]
    return None if any((values == values[0]).all() for values in pair) else pair
