"""Angles on a grid, and the harmonics that curves round the circle are made of."""

from __future__ import annotations

import math

import torch
from torch import Tensor

N_ANGLES = 48


def make_grid(device: torch.device, n: int = N_ANGLES) -> Tensor:
    """Evenly spaced angles."""
    return torch.arange(n, device=device) * (2 * math.pi / n)


def waves(angle: Tensor) -> Tensor:
    """(..., 4): cos θ, sin θ, cos 2θ and sin 2θ, the first layer of the paper's decoder."""
    return torch.stack([angle.cos(), angle.sin(), (2 * angle).cos(), (2 * angle).sin()], dim=-1)


def von_mises(angle: Tensor, concentration: float, n: int = N_ANGLES) -> Tensor:
    """(..., angles): weights on the grid around each angle."""
    return (concentration * (make_grid(angle.device, n) - angle[..., None]).cos()).softmax(dim=-1)


def mean_point(weights: Tensor) -> Tensor:
    """(..., 2): the expected cos θ and sin θ under (..., angles) weights on a grid."""
    return weights @ waves(make_grid(weights.device, weights.shape[-1]))[:, :2]


def direction(points: Tensor) -> Tensor:
    """The angles of (..., 2) points in the plane."""
    return torch.atan2(points[..., 1], points[..., 0])
