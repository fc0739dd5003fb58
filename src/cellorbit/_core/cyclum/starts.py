"""Where EM starts, and how its circle gets an origin and a direction."""

from __future__ import annotations

import torch
from torch import Tensor

from .ring import direction, soften, turned, waves


def from_markers(markers: Tensor, peaks: Tensor) -> Tensor:
    """The angle at which cosines with the known peaks best match each cell, softened."""
    template = waves(peaks)[:, :2]
    plane = markers @ template @ torch.linalg.pinv(template.T @ template)
    # Whitening undoes the crowding of the known peaks on one side of the circle.
    variances, axes = torch.linalg.eigh(plane.T @ plane)
    plane = plane @ (axes / variances.clamp(min=1e-6).sqrt()) @ axes.T
    return soften(direction(plane))


def orient_by_markers(curve: Tensor, peaks: Tensor) -> Tensor:
    """Turn, and if need be mirror, a curve whose first genes should peak at `peaks`."""
    fitted = torch.complex(curve[0, : len(peaks)], curve[1, : len(peaks)])
    known = torch.polar(torch.ones_like(peaks), peaks)
    forward, backward = (known * fitted.conj()).sum(), (known * fitted).sum()
    keep = forward.abs() >= backward.abs()
    return turned(curve, torch.where(keep, forward, backward).angle(), torch.where(keep, 1.0, -1.0))


def orient_by_convention(curve: Tensor) -> Tensor:
    """Put the strongest gene's peak at 0, and most other peaks in the half turn after it."""
    fitted = torch.complex(curve[0], curve[1])
    strongest = fitted[fitted.abs().argmax()]
    sense = torch.where((fitted * fitted.abs() / strongest).imag.sum() >= 0, 1.0, -1.0)
    return turned(curve, -sense * strongest.angle(), sense)


def origin_error(curve: Tensor, peaks: Tensor) -> float:
    """The standard error of the turn by which `orient_by_markers` arrived at this curve."""
    gaps = torch.complex(curve[0, : len(peaks)], curve[1, : len(peaks)]) * torch.exp(-1j * peaks)
    return float(gaps.imag.norm() / gaps.real.sum().clamp(min=1e-6))
