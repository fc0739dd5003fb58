"""From log expression to what the network sees: standardised genes, free of batch and cell type."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
    ) -> Features:
        """Learn the standardisation from these cells."""
        blank = np.empty((0, 0))
        features = cls(genes, context, blank, blank, blank)._centred(block, batch, n_batches)
        values, scores = features._standardised(block, batch)
        slopes = np.linalg.lstsq(scores, values, rcond=None)[0]
        spread = reciprocal((values - scores @ slopes).std(axis=0))
        return replace(
            features,
            scale=(features.scale * spread).astype(np.float32),
            slopes=(slopes * spread).astype(np.float32),
        )

    def _centred(self, block: Block, batch: np.ndarray, n_batches: int) -> Features:
        """With the means and variances of these cells' batches."""
        values = np.hstack([dense(block[:, self.genes]), self.context.scores(block)], dtype=float)
        counts = np.bincount(batch, minlength=n_batches + 1)[:, None]
        overall = values.mean(axis=0)
        offsets = group_means(values - overall, batch, n_batches + 1)
        squares = (values - overall - offsets[batch]) ** 2
        within = squares.sum(axis=0) / max(len(values) - np.count_nonzero(counts), 1)
        # A small batch's mean is partly its cells' phase: trust it as far as batches differ.
        between = (counts * offsets**2).sum(axis=0) / len(values)
        mean = overall + offsets * counts * between * reciprocal(counts * between + within)

        squares, pooled = squares[:, : len(self.genes)], within[: len(self.genes)]
        trust = counts / (counts + PRIOR_CELLS)
        variance = pooled + trust * (group_means(squares, batch, n_batches + 1) - pooled)
        # A gene that is all but silent in a batch must not have its noise blown up there.
        scale = reciprocal(np.sqrt(np.maximum(variance, pooled / 4)))
        return replace(self, mean=mean.astype(np.float32), scale=scale.astype(np.float32))

    def _standardised(self, block: Block, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n_genes = len(self.genes)
        values = (dense(block[:, self.genes]) - self.mean[batch, :n_genes]) * self.scale[batch]
        return values, self.context.scores(block) - self.mean[batch, n_genes:]

    def __call__(self, block: Block, batch: np.ndarray) -> np.ndarray:
        """Cells x genes, dense."""
        values, scores = self._standardised(block, batch)
        return values - scores @ self.slopes
