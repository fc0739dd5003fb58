"""From log expression to what the network sees: standardised genes, free of batch and cell type."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..blocks import Block, dense
from ..lowrank import reciprocal
from ..regression import group_means
from .context import Context

#: A batch's variances are shrunk to those of all batches, as if by this many cells.
PRIOR_CELLS = 5.0


@dataclass(frozen=True)
class Features:
    """Some genes, standardised within batches, less what the context scores predict of them."""

    genes: np.ndarray
    context: Context
    #: Batches x (genes, then context axes). The last row is for cells of no known batch.
    mean: np.ndarray
    #: Batches x genes, likewise.
    scale: np.ndarray
    #: Context axes x genes.
    slopes: np.ndarray

    @classmethod
    def fit(
        cls, block: Block, genes: np.ndarray, context: Context, batch: np.ndarray, n_batches: int
    ) -> tuple[Features, np.ndarray]:
        """Learn the standardisation from these cells, and apply it to them."""
        raw = _read(block, genes, context)
        mean, scale = _batch_moments(raw, len(genes), batch, n_batches)
        centred = raw - mean[batch]
        values, scores = centred[:, : len(genes)] * scale[batch], centred[:, len(genes) :]
        slopes = np.linalg.pinv(scores, rcond=1e-5) @ values
        values -= scores @ slopes
        spread = reciprocal(values.std(axis=0)).astype(np.float32)
        return cls(genes, context, mean, scale * spread, slopes * spread), values * spread

    def __call__(self, block: Block, batch: np.ndarray) -> np.ndarray:
        """Cells x genes, dense."""
        centred, n = _read(block, self.genes, self.context) - self.mean[batch], len(self.genes)
        return centred[:, :n] * self.scale[batch] - centred[:, n:] @ self.slopes


def _read(block: Block, genes: np.ndarray, context: Context) -> np.ndarray:
    return np.hstack([dense(block[:, genes]), context.scores(block)], dtype=np.float32)


def _batch_moments(
    values: np.ndarray, n_genes: int, batch: np.ndarray, n_batches: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each batch's means, and its scales for the genes, then a row for all batches together."""
    counts = np.bincount(batch, minlength=n_batches + 1)[:, None]
    overall = values.mean(axis=0, dtype=float)
    offsets = group_means(values - overall, batch, n_batches + 1)
    squares = (values - overall - offsets[batch]) ** 2
    within = squares.sum(axis=0) / max(len(values) - np.count_nonzero(counts), 1)
    # A small batch's mean is partly its cells' phase: trust it as far as batches differ.
    between = (counts * offsets**2).sum(axis=0) / len(values)
    mean = overall + offsets * counts * between * reciprocal(counts * between + within)

    squares, pooled = squares[:, :n_genes], within[:n_genes]
    trust = counts / (counts + PRIOR_CELLS)
    variance = pooled + trust * (group_means(squares, batch, n_batches + 1) - pooled)
    # A gene that is all but silent in a batch must not have its noise blown up there.
    scale = reciprocal(np.sqrt(np.maximum(variance, pooled / 4)))
    return mean.astype(np.float32), scale.astype(np.float32)
