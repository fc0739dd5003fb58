"""The markers' counts as a mixture: a cell rests, or lies at one of the angles of a grid.

The count of marker `g` in a cell of batch `b` is quasi-Poisson, with mean

    depth * level * exp(offset[b, g] + profile[g] @ state)

`state` holds the harmonics of the angle, times the batch's amplitude, or else the indicator of
rest. The cell's `level` has a gamma distribution, and integrates out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..device import tensor
from .grid import make_grid, waves

#: Counts beyond this many plus the gene's typical count are compressed, as by a logarithm.
LINEAR_COUNTS = 10.0
#: The squared coefficient of variation that is left in a gene however deep the cell.
OVERDISPERSION = 0.15
#: A gene's variance is at least this share of that from counting molecules.
LEAST_DISPERSION = 0.7
#: The standard deviation of a cell's log level. Resting cells, being of many types, vary more.
CYCLING_LEVEL_SD, RESTING_LEVEL_SD = 0.25, 0.6


@dataclass(frozen=True)
class WeightedCounts:
    """(cells, markers) counts and depths, both times a weight that falls with the typical count.

    The weight turns the Poisson variance into a negative binomial's. With the compression, one
    likelihood fits a few molecules and the heavy tails and dropouts of deep read counts.
    """

    counts: Tensor
    depth: Tensor
    weight: Tensor
    batch: Tensor
    #: The cells of each batch that has any.
    members: dict[int, Tensor | slice]

    @classmethod
    def of(cls, counts: Tensor, size: Tensor, batch: Tensor, typical: Tensor) -> WeightedCounts:
        """`typical` is (batches, markers): each gene's mean share of a cell's counts."""
        expected = size[:, None] * typical[batch]
        weight, knee = 1 / (1 + OVERDISPERSION * expected), LINEAR_COUNTS + expected
        present = batch.unique().tolist()
        members = {b: (batch == b).nonzero()[:, 0] if present[1:] else slice(None) for b in present}
        compressed = knee * (counts / knee).log1p()
        return cls(weight * compressed, weight * size[:, None], weight, batch, members)


@dataclass(frozen=True)
class MarkerModel:
    """A fitted mixture. Arrays by batch end in a row for cells of no known batch."""

    #: (markers, 6), in the order of `prior.PROFILE`.
    profile: Tensor
    #: (batches, markers): each gene's log offset, and its mean share of a cell's counts.
    offsets: Tensor
    typical: Tensor
    #: (batches,): how far the genes swing, relative to the profiles.
    amplitude: Tensor
    #: (markers,): the quasi-Poisson dispersion, over the gene's weight.
    dispersion: Tensor
    #: (batches, angles + 1): the share of the cells in each state. The last state is rest.
    density: Tensor
    #: (6,): what all genes share, as `mixture_fit.SHARED_SD` lists it.
    shared: Tensor

    def take(self, markers: Tensor) -> MarkerModel:
        """The model of some of the markers."""
        return replace(
            self,
            profile=self.profile[markers],
            offsets=self.offsets[:, markers],
            typical=self.typical[:, markers],
            dispersion=self.dispersion[markers],
        )

    @property
    def states(self) -> Tensor:
        """(batches, angles + 1, 6): what each state takes from a profile."""
        device = self.profile.device
        ring = torch.block_diag(waves(make_grid(device)), torch.ones((1, 1), device=device))
        states = torch.cat([torch.ones_like(ring[:, :1]), ring], dim=1)
        swings = tensor([0, 1, 1, 1, 1, 0], device)
        return states * (1 + (self.amplitude[:, None, None] - 1) * swings)

    @property
    def log_shares(self) -> Tensor:
        """(batches, angles + 1, markers): each gene's log share of a cell's counts."""
        return self.states @ self.profile.T + self.offsets[:, None]

    def evaluate(self, cells: WeightedCounts) -> tuple[Tensor, Tensor]:
        """(cells, angles + 1): the log likelihood of each state, and the expected level in it."""
        log_shares, counts = self.log_shares, cells.counts / self.dispersion
        fit, expected = counts.new_empty((2, len(counts), log_shares.shape[1]))
        for batch, rows in cells.members.items():
            fit[rows] = counts[rows] @ log_shares[batch].T
            expected[rows] = cells.depth[rows] @ (log_shares[batch].exp() / self.dispersion).T
        shapes = tensor([CYCLING_LEVEL_SD**-2, RESTING_LEVEL_SD**-2], counts.device)
        seen, rests = counts.sum(dim=1, keepdim=True) + shapes, self.states[0, :, -1].long()
        normaliser = seen.lgamma() + shapes * shapes.log() - shapes.lgamma()
        seen, expected = seen[:, rests], expected + shapes[rests]
        return fit - seen * expected.log() + normaliser[:, rests], seen / expected

    def log_likelihood(self, counts: Tensor, size: Tensor, batch: Tensor) -> Tensor:
        """(cells, angles + 1), up to a constant for each cell, from (cells, markers) counts."""
        cells = WeightedCounts.of(counts, size, batch, self.typical)
        # Dispersions were fitted at the usual depth, and would overrate a shallow cell's molecules.
        share = (self.dispersion / LEAST_DISPERSION / cells.weight).clamp(max=1)
        cells = replace(cells, counts=cells.counts * share, depth=cells.depth * share)
        return self.evaluate(cells)[0]

    def cycling(self, counts: Tensor, size: Tensor, batch: Tensor) -> Tensor:
        """Each cell's probability of not resting."""
        joint = self.log_likelihood(counts, size, batch) + self.density.log()[batch]
        return 1 - joint.softmax(dim=1)[:, -1]
