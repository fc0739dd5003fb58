"""The decoder in closed form: EM for a ring of Gaussians.

A cell at angle θ is `centre + r·φ(θ) @ curve + z @ linear + noise`, where φ holds harmonics of θ,
`r` is near 1 and `z` is standard normal. Given the angles, the decoder is a regression and a PCA
of its residuals; given the decoder, `r` and `z` integrate out and the angle is read off a grid.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..lowrank import noise_edge

N_HARMONICS = 2
N_GRID = 48
#: Prior precision of a cell's amplitude `r`. Without `r`, cells that swing more or less than
#: others make the cycle's own plane look like a nuisance, and it is discounted.
STIFFNESS = 10.0
#: The L2 penalty on the decoder for each harmonic, in cells.
RIDGE = (1.0, 5.0)
#: Least noise variance of a standardised gene, so that no single gene dictates the angle.
NOISE_FLOOR = 0.02
#: Least variance of a linear component, in units of the noise.
FAINT = 0.01
#: Concentration of the von Mises that softens a starting angle.
START_CONCENTRATION = 4.0


def make_grid(device: torch.device, n: int = N_GRID) -> Tensor:
    """Evenly spaced angles."""
    return torch.arange(n, device=device) * (2 * math.pi / n)


def waves(angle: Tensor) -> Tensor:
    """The decoder's first layer: cos θ, sin θ, cos 2θ, sin 2θ."""
    turns = angle[..., None] * torch.arange(1, N_HARMONICS + 1, device=angle.device)
    return torch.stack([turns.cos(), turns.sin()], dim=-1).flatten(-2)


def soften(angle: Tensor) -> Tensor:
    """Weights on the grid around each angle."""
    offsets = make_grid(angle.device) - angle[..., None]
    return (START_CONCENTRATION * offsets.cos()).softmax(dim=-1)


def mean_point(weights: Tensor) -> Tensor:
    """The expected cos θ and sin θ under weights on a grid."""
    return weights @ waves(make_grid(weights.device, weights.shape[-1]))[:, :2]


def direction(points: Tensor) -> Tensor:
    """The angles of points in the plane."""
    return torch.atan2(points[..., 1], points[..., 0])


def discount(vectors: Tensor, linear: Tensor) -> Tensor:
    """`vectors @ inv(I + linear.T @ linear)`: less what the linear components can explain."""
    eye = torch.eye(linear.shape[-2], device=linear.device)
    inverse = torch.linalg.inv_ex(eye + linear @ linear.mT).inverse
    return vectors - vectors @ linear.mT @ inverse @ linear


def log_likelihood(evidence: Tensor, gram: Tensor, basis: Tensor) -> Tensor:
    """Log likelihood, up to a constant for each cell, of the angles whose `waves` are `basis`.

    `evidence` is the centred cell, and `gram` the curve, times the discounted curve.
    """
    along = (evidence @ basis.T + STIFFNESS).clamp(min=0)
    precision = ((basis @ gram) * basis).sum(dim=-1)[..., None, :] + STIFFNESS
    return (along**2 / precision - precision.log()) / 2


@dataclass(frozen=True)
class Ring:
    """A fitted decoder. `centre`, `curve` and `linear` are in units of each gene's `noise`."""

    noise: Tensor
    centre: Tensor
    curve: Tensor
    linear: Tensor
    #: The residuals' variance along each linear component, over what noise alone would give.
    strength: Tensor
    #: Each cell's posterior on the grid, as if the decoder had not seen it.
    posterior: Tensor

    def locate(self, values: Tensor, genes: Tensor | None = None) -> Tensor:
        """The posterior on the grid of any cells, from all genes or those of a mask."""
        keep = 1 if genes is None else genes
        curve = self.curve * keep
        discounted = discount(curve, self.linear * keep)
        evidence = (values / self.noise - self.centre) @ discounted.T
        basis = waves(make_grid(values.device))
        return log_likelihood(evidence, curve @ discounted.T, basis).softmax(dim=-1)


def refine(
    values: Tensor, posterior: Tensor, *, n_iter: int, n_linear: int, weights: Tensor | None = None
) -> Ring:
    """Run EM on standardised cells x genes from a posterior on the grid.

    `weights`, at most 1, scale the genes' squared errors.
    """
    for _ in range(n_iter):
        ring = _em_step(values, posterior, n_linear, weights)
        posterior = ring.posterior
    return ring


def _em_step(values: Tensor, posterior: Tensor, n_linear: int, weights: Tensor | None) -> Ring:
    n_cells, n_genes = values.shape
    basis = waves(make_grid(values.device))
    design = torch.cat([torch.ones_like(basis[:, :1]), basis], dim=1)
    penalty = torch.tensor([0.0, *(r for r in RIDGE for _ in "cs")], device=values.device).diag()

    expected = posterior @ design
    moments = (design.T * posterior.sum(dim=-2, keepdim=True)) @ design
    influence = expected @ torch.linalg.inv_ex(moments + penalty).inverse
    decoder = influence.mT @ values
    residuals = values - expected @ decoder
    uncertainty = (decoder * ((moments - expected.mT @ expected) @ decoder)).sum(-2, keepdim=True)
    variance = (residuals.square().sum(dim=-2, keepdim=True) + uncertainty) / n_cells + NOISE_FLOOR
    noise = (variance if weights is None else variance / weights).sqrt()
    residuals, decoder = residuals / noise, decoder / noise
    centre, curve = decoder[..., :1, :], decoder[..., 1:, :]

    variances, axes = leading_axes(residuals, n_linear)
    strength = variances / noise_edge(n_cells, n_genes)
    linear = axes * (strength - 1).clamp(min=FAINT).sqrt()[..., None]

    discounted = discount(curve, linear)
    evidence = (values / noise - centre) @ discounted.mT
    # A cell's noise has shaped the decoder, which would then confirm the cell's old angle,
    # whatever it was. With many genes that freezes EM, so take its own pull out again.
    own = (residuals * discount(residuals, linear)).sum(dim=-1, keepdim=True)
    leverage = (influence * expected).sum(dim=-1, keepdim=True)
    evidence = evidence - influence[..., 1:] * own / (1 - leverage)
    gram = curve @ discounted.mT
    posterior = log_likelihood(evidence, gram, basis).softmax(dim=-1)
    return Ring(noise, centre, curve, linear, strength, posterior)


def leading_axes(values: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """The `n` largest mean squares of centred cells x genes, and their unit axes as rows."""
    n_cells, n_genes = values.shape[-2:]
    if n == 0:
        return values[..., 0, :0], values[..., :0, :]
    wide = n_cells < n_genes
    squares, vectors = torch.linalg.eigh(values @ values.mT if wide else values.mT @ values)
    squares, axes = squares.flip(-1)[..., :n].clamp(min=0), vectors.flip(-1)[..., :n].mT
    axes = torch.nn.functional.normalize(axes @ values if wide else axes, dim=-1)
    return squares / n_cells, axes * axes.gather(-1, axes.abs().argmax(-1, keepdim=True)).sign()


def turned(curve: Tensor, shift: Tensor, sense: Tensor) -> Tensor:
    """The same curve, as a function of the new angle `sense * θ + shift`."""
    grid = make_grid(curve.device)
    return waves(sense * grid + shift).T @ waves(grid) @ curve * (2 / N_GRID)
