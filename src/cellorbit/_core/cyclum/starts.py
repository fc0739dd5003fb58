"""Where EM starts, and how its circle gets an origin and a direction."""

from __future__ import annotations

from itertools import combinations

import torch
from torch import Tensor

from .ring import soften, turned, waves

#: Without markers, every pair of this many leading components is a start, as are later neighbours.
N_PAIRED = 8


def from_markers(markers: Tensor, peaks: Tensor) -> Tensor:
    """The angle at which cosines with the known peaks best match each cell, softened."""
    template = waves(peaks)[:, :2]
    plane = markers @ template @ torch.linalg.pinv(template.T @ template)
    # Whitening undoes the crowding of the known peaks on one side of the circle.
    variances, axes = torch.linalg.eigh(plane.T @ plane)
    plane = plane @ (axes / variances.clamp(min=1e-6).sqrt()) @ axes.T
    return soften(torch.atan2(plane[:, 1], plane[:, 0]))


def from_components(scores: Tensor) -> Tensor:
    """Starts x cells x grid: the angle in each of many planes of standardised components."""
    n = scores.shape[1]
    pairs = [*combinations(range(min(n, N_PAIRED)), 2), *((i - 1, i) for i in range(N_PAIRED, n))]
    first, second = (list(columns) for columns in zip(*pairs, strict=True))
    return soften(torch.atan2(scores[:, second], scores[:, first]).T)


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
    direction = torch.where((fitted * fitted.abs() / strongest).imag.sum() >= 0, 1.0, -1.0)
    return turned(curve, -direction * strongest.angle(), direction)
