"""The Cyclum paper's measures: how well a Gaussian mixture recovers known labels."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from .._core.blocks import dense
from .._core.circular import TAU, wrap
from .._core.lowrank import principal_axes

#: The paper keeps the best of five runs of the mixture.
N_RUNS = 5
N_CUTS = 12


def stage_accuracy(
    pseudotime: ArrayLike,
    stage: ArrayLike,
    *,
    circular: bool = True,
    rng: int | np.random.Generator | None = 0,
) -> float:
    """Share of cells that a Gaussian mixture on the pseudotime puts in the right stage.

    The mixture has one component a stage, and the best of several fits counts, as in the paper.
    That choice sees the labels, so random pseudotimes score a little above chance.

    Parameters
    ----------
    pseudotime
        One finite value a cell.
    stage
        Each cell's known stage.
    circular
        Whether the values are radians. The circle is then cut open at twelve places in turn.
    rng
        Seed or generator.

    Returns
    -------
    A share in [0, 1].

    Examples
    --------
    >>> stage_accuracy([6.2, 0.1, 2.0, 2.1, 4.0, 4.1], ["G1", "G1", "S", "S", "G2M", "G2M"])
    1.0
    """
    values = np.asarray(pseudotime, dtype=float).reshape(-1, 1)
    codes = _codes(values, stage)
    lines = (
        [wrap(values + TAU * i / N_CUTS) for i in range(N_CUTS)] if circular else [values] * N_RUNS
    )
    return _best_accuracy(lines, codes, np.random.default_rng(rng))


def subclone_separability(
    embedding: ArrayLike, clone: ArrayLike, *, rng: int | np.random.Generator | None = 0
) -> float:
    """Share of cells that a Gaussian mixture on a t-SNE puts in the right clone.

    Parameters
    ----------
    embedding
        Cells x dimensions, such as a PCA or log expression. Two columns or fewer are used as they
        are; more are reduced to 30 principal components and then to a t-SNE, as in the paper.
    clone
        Each cell's known clone.
    rng
        Seed or generator.

    Returns
    -------
    A share in [0, 1].

    Examples
    --------
    >>> clone = np.repeat([0, 1], 50)
    >>> embedding = np.random.default_rng(0).normal(size=(100, 2)) + 10 * clone[:, None]
    >>> subclone_separability(embedding, clone)
    1.0
    """
    from sklearn.manifold import TSNE

    draw = np.random.default_rng(rng)
    if sparse.issparse(embedding):
        points = sparse.csr_matrix(embedding, dtype=np.float32)
        codes = _codes(points.sum(axis=1), clone)
    else:
        points = np.asarray(embedding, dtype=np.float32)
        points = points.reshape(len(points), -1)
        codes = _codes(points, clone)
    if points.shape[1] > 2:
        scores = principal_axes(points, 30, rng=draw).transform(points)
        tsne = TSNE(perplexity=min(30, (len(codes) - 1) / 3), random_state=draw.integers(2**31))
        points = tsne.fit_transform(scores)
    return _best_accuracy([dense(points).astype(float)] * N_RUNS, codes, draw)


def _codes(values: np.ndarray, labels: ArrayLike) -> np.ndarray:
    codes = pd.factorize(np.asarray(labels))[0]
    if len(codes) != len(values):
        raise ValueError(f"There are {len(values)} cells but {len(codes)} labels.")
    if not np.isfinite(values).all() or (codes < 0).any():
        raise ValueError("Every cell needs a finite value and a label.")
    return codes


def _best_accuracy(views: list[np.ndarray], codes: np.ndarray, rng: np.random.Generator) -> float:
    from sklearn.mixture import GaussianMixture

    n, best = codes.max() + 1, 0.0
    for points in views:
        found = GaussianMixture(n, random_state=rng.integers(2**31)).fit_predict(points)
        table = np.bincount(found * n + codes, minlength=n * n).reshape(n, n)
        best = max(best, table[linear_sum_assignment(table, maximize=True)].sum() / len(codes))
    return float(best)
