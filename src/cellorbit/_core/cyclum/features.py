"""From log expression to what the network sees: standardised genes, free of batch and cell type."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from ..blocks import Block, dense
from ..circular import harmonics
from ..device import place
from ..lowrank import column_moments, noise_edge, principal_axes, reciprocal
from ..regression import group_means, orthonormal

N_CONTEXT_GENES = 2000
MAX_CONTEXT = 15
#: A context axis has this many times the variance of the largest that noise gives,
STRONG = 3.0
#: and the markers' mean squared loading on it is at most this many times that of other genes.
ENRICHED = 1.3
#: Their peaks explain less than this share of their loadings (a cell type), or less than this
#: once the mean loading of other genes is taken off (cell quality, which moves all genes alike).
TYPE_SHARE, QUALITY_SHARE = 0.3, 0.1
#: A batch's variances are shrunk to those of all batches, as if by this many cells.
PRIOR_CELLS = 5.0


@dataclass(frozen=True)
class Context:
    """Axes of cell identity: scores are `block[:, genes] @ loadings`, up to a constant."""

    genes: np.ndarray
    loadings: np.ndarray

    @classmethod
    def empty(cls) -> Context:
        """No axes."""
        return cls(np.empty(0, dtype=int), np.empty((0, 0), dtype=np.float32))

    def scores(self, block: Block) -> np.ndarray:
        """Each cell's position on the axes."""
        return block[:, self.genes] @ self.loadings


def find_context(
    block: Block,
    candidates: np.ndarray,
    markers: np.ndarray,
    peaks: np.ndarray,
    batch: np.ndarray,
    rng: np.random.Generator,
    device: torch.device,
) -> Context:
    """The strong principal components of other genes that are plainly not the cycle.

    `markers` holds the standardised markers. Leading components often are the cycle, and show it:
    the markers load on them more than other genes do, or as their known peaks predict.
    """
    n_cells = block.shape[0]
    n_axes = min(MAX_CONTEXT, n_cells // 10, len(candidates) // 10)
    if n_axes == 0:
        return Context.empty()
    others = block[:, candidates]
    axes = principal_axes(
        others, n_axes, rng=rng, standardise=True, place=partial(place, device=device)
    )
    # Turn the axes to be principal within batches.
    scores = axes.transform(others)
    scores = scores - group_means(scores, batch, batch.max() + 1)[batch]
    variance, turn = np.linalg.eigh(scores.T @ scores / n_cells)
    strong = variance > STRONG * noise_edge(n_cells, len(candidates))
    variance, turn = variance[strong], turn[:, strong] / np.sqrt(variance[strong])

    scores = scores @ turn
    correlation = markers.T @ scores / n_cells
    squares = (correlation**2).sum(axis=0)
    shared = (others @ reciprocal(column_moments(others)[1])) @ scores / (n_cells * len(candidates))
    plane = orthonormal(harmonics(peaks, 1))
    is_type = ((plane.T @ correlation) ** 2).sum(axis=0) < TYPE_SHARE * squares
    is_quality = ((plane.T @ (correlation - shared)) ** 2).sum(axis=0) < QUALITY_SHARE * squares
    apart = (is_type | is_quality) & (squares / len(peaks) < ENRICHED * variance / len(candidates))
    if not apart.any():
        return Context.empty()
    return Context(candidates, (axes.loadings @ turn[:, apart]).astype(np.float32))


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
