"""The paper's decoder in closed form: a ring of Gaussians, on the markers and the genes they add.

A cell at angle θ is `centre + r · waves(θ) @ curve + z @ linear + noise`. Its amplitude `r` is near
1, and the linear components `z` are standard normal. Given the angles, the decoder is a regression
and a PCA of its residuals. Given the decoder, `r` and `z` integrate out, and the angle is read off
a grid.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..device import inverse, tensor
from ..lowrank import noise_edge
from .grid import make_grid, waves
from .residuals import Residuals

#: Without an amplitude for each cell, those that swing more or less than others would make the
#: cycle's own plane look like a linear component.
AMPLITUDE_PRIOR_PRECISION = 10.0
#: The L2 penalty, in cells, on the two harmonics and on a batch's centre.
CURVE_PENALTY, BATCH_PENALTY = (1.0, 1.0, 5.0, 5.0), 0.3
#: The least noise variance of a standardised gene, so that no single gene dictates the angle.
LEAST_NOISE = 0.02
#: The weight of the markers' likelihood, against the ring's. It ties the ring to the reference,
#: which keeps EM from drifting to whatever else varies.
MARKER_WEIGHT = 0.5
N_STEPS = 8


@dataclass(frozen=True)
class Ring:
    """A fitted decoder. `centre`, `curve` and `linear` are in units of each gene's `noise`."""

    #: (genes,)
    noise: Tensor
    #: (batches, genes). The last row is for cells of no known batch.
    centre: Tensor
    #: (4, genes), on the `waves` of the angle.
    curve: Tensor
    #: (components, genes)
    linear: Tensor

    def take(self, genes: Tensor) -> Ring:
        """The decoder of some of the genes."""
        return Ring(*(part[..., genes] for part in vars(self).values()))

    def with_components(self, n: int) -> Ring:
        """With only the first linear components."""
        return replace(self, linear=self.linear[:n])

    def centred(self, cells: Residuals, batch: Tensor) -> Tensor:
        """(cells, genes), from the ring's centre and in units of the noise."""
        return cells.values / self.noise - cells.gain * self.centre[batch]

    def without_linear(self, vectors: Tensor) -> Tensor:
        """`vectors @ inv(I + linear.T @ linear)`: less what the linear components can explain."""
        return vectors - vectors @ self.bypass @ self.linear

    @property
    def bypass(self) -> Tensor:
        """(genes, components): from a residual to its expected linear components."""
        eye = torch.eye(len(self.linear), device=self.linear.device)
        return self.linear.T @ inverse(eye + self.linear @ self.linear.T)

    def log_likelihood(self, centred: Tensor, gain: Tensor, own_pull: Tensor | float = 0) -> Tensor:
        """(cells, angles), up to a constant for each cell, with `own_pull` left out."""
        basis, curve = waves(make_grid(gain.device)), self.without_linear(self.curve)
        along = gain * ((centred @ curve.T - own_pull) @ basis.T) + AMPLITUDE_PRIOR_PRECISION
        lengths = ((basis @ self.curve @ curve.T) * basis).sum(dim=1)
        precision = gain**2 * lengths + AMPLITUDE_PRIOR_PRECISION
        return (along.clamp(min=0).square() / precision - precision.log()) / 2

    def coordinates(self, centred: Tensor, gain: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's own amplitude, and its (cells, components) linear components."""
        basis, curve = gain * waves(angle), self.without_linear(self.curve)
        along = (centred @ curve.T * basis).sum(dim=1).clamp(min=1e-3)
        amplitude = along / ((basis @ self.curve @ curve.T * basis).sum(dim=1) + 1e-3)
        linear = centred @ self.bypass - amplitude[:, None] * basis @ (self.curve @ self.bypass)
        return amplitude, linear / gain


def combine(ring: Tensor, markers: Tensor, log_density: Tensor) -> Tensor:
    """The (cells, angles) posterior from both log likelihoods, which share the markers' counts."""
    return ((1 - MARKER_WEIGHT) * ring + MARKER_WEIGHT * markers + log_density).softmax(dim=1)


def fit_ring(
    cells: Residuals,
    members: Tensor,
    markers: Tensor,
    log_density: Tensor,
    *,
    n_linear: int,
    weights: Tensor,
) -> tuple[Ring, Tensor]:
    """Run EM from the markers' (cells, angles) log likelihood; `weights` are at most 1.

    Returns the ring, and each cell's posterior as if the ring had not seen that cell.
    """
    posterior = (markers + log_density).softmax(dim=1)
    for _ in range(N_STEPS):
        ring, likelihood = _step(cells, members, posterior, n_linear, weights)
        posterior = combine(likelihood, markers, log_density)
    return ring, posterior


def _step(
    cells: Residuals, members: Tensor, posterior: Tensor, n_linear: int, weights: Tensor
) -> tuple[Ring, Tensor]:
    """An M step, then the cells' leave-one-out log likelihood."""
    (n_cells, n_genes), gain, device = cells.values.shape, cells.gain, members.device
    basis = waves(make_grid(device))
    design = gain * torch.cat([posterior @ basis, torch.ones_like(gain), members], dim=1)
    spread = (basis.T * (gain**2 * posterior).sum(dim=0)) @ basis - design[:, :4].T @ design[:, :4]
    penalty = tensor([*CURVE_PENALTY, 0, *[BATCH_PENALTY] * members.shape[1]], device)
    moments = design.T @ design + penalty.diag()
    moments[:4, :4] += spread
    influence = design @ inverse(moments)
    decoder = influence.T @ cells.values
    residuals = cells.values - design @ decoder
    squares = residuals.square().sum(dim=0) + (decoder[:4] * (spread @ decoder[:4])).sum(dim=0)
    noise = ((squares / n_cells + LEAST_NOISE) / weights).sqrt()
    residuals, decoder = residuals / noise, decoder / noise

    variances, axes = leading_axes(residuals, n_linear)
    lengths = (variances / noise_edge(n_cells, n_genes) - 1).clamp(min=0.01).sqrt()
    centre = decoder[4] + torch.cat([decoder[5:], 0 * decoder[:1]])
    ring = Ring(noise, centre, decoder[:4], axes * lengths[:, None])

    # A cell's noise has shaped the decoder, which would then confirm the cell's old angle,
    # whatever it was. With many genes that freezes EM, so its own pull is taken out again.
    own = (residuals * ring.without_linear(residuals)).sum(dim=1, keepdim=True)
    leverage = (influence * design).sum(dim=1, keepdim=True)
    centred = residuals + design[:, :4] @ ring.curve
    return ring, ring.log_likelihood(centred, gain, influence[:, :4] * own / (1 - leverage))


def leading_axes(values: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The `n` largest mean squares of centred (cells, genes) values, and their (n, genes) axes."""
    wide = len(values) < values.shape[1]
    squares, vectors = torch.linalg.eigh(values @ values.T if wide else values.T @ values)
    squares, axes = squares.flip(0)[:n].clamp(min=0), vectors.flip(1)[:, :n].T
    axes = torch.nn.functional.normalize(axes @ values if wide else axes, dim=1)
    return squares / len(values), axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
