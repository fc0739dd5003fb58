"""From counts to what the ring sees: values whose mean and noise do not depend on the depth."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

#: The variance of `log1p` of a small Poisson count, over its mean, and of that of a large one.
SHALLOW_VARIANCE, DEEP_VARIANCE = 0.7, 0.3


@dataclass(frozen=True)
class Residuals:
    """Log counts less what is typical at the cell's depth, in units of their spread."""

    #: (cells, genes)
    values: Tensor
    #: (cells, 1): how strongly a change in expression shows in them. It rises with depth.
    gain: Tensor


@dataclass(frozen=True)
class Standardisation:
    """What makes `Residuals` of counts. The last row is for cells of no known batch."""

    #: (batches, genes): the typical share of a cell's counts, and what turns slopes into the gain.
    share: Tensor
    gain_scale: Tensor
    #: (genes,): the factor that brings the values' standard deviation to 1.
    scale: Tensor

    @classmethod
    def fit(cls, counts: Tensor, size: Tensor, batch: Tensor, amplitude: Tensor) -> Standardisation:
        """From (cells, genes) counts, and how far the genes swing in each of the batches."""
        # Every batch has a little of all cells, so that none lacks a gene, or cells.
        weights = torch.nn.functional.one_hot(batch, len(amplitude)).T + 0.1 / len(counts)
        logs = weights @ (counts.log1p() + 1e-6)
        total = weights.sum(dim=1, keepdim=True)
        share = (logs / total).expm1() * total / (weights @ size[:, None])
        for _ in range(5):
            expected = size[:, None] * share[batch]
            gap = logs - weights @ expected.log1p()
            step = (gap / (weights @ (expected / (1 + expected)))).clamp(-1, 1)
            share = share * (step * (total > 1)).exp()
        values, gain = _residuals(counts, size, share[batch])
        scale = (values.square().mean(dim=0) + 1e-12).rsqrt() * counts.any(dim=0)
        return cls(share, amplitude[:, None] / gain.mean(dim=0), scale)

    def __call__(self, counts: Tensor, size: Tensor, batch: Tensor) -> Residuals:
        """Of (cells, genes) counts."""
        values, gain = _residuals(counts, size, self.share[batch])
        return Residuals(values * self.scale, (gain * self.gain_scale[batch]).mean(1, keepdim=True))


def _residuals(counts: Tensor, size: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    expected = size[:, None] * share
    slope = expected / (1 + expected)
    precision = (slope * (SHALLOW_VARIANCE + (DEEP_VARIANCE - SHALLOW_VARIANCE) * slope)).rsqrt()
    return (counts.log1p() - expected.log1p()) * precision, slope * precision
