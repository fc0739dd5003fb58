"""The number of linear components, chosen against PCA."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..device import array
from .grid import waves
from .ring import Ring, leading_axes

MAX_LINEAR = 10


@dataclass(frozen=True)
class Dimensions:
    """Mean squared errors with 0, 1, 2, ... linear components; the PCA has one more in each."""

    cyclum_loss: np.ndarray
    pca_loss: np.ndarray
    best: int


def compare_with_pca(centred: Tensor, gain: Tensor, angle: Tensor, ring: Ring) -> Dimensions:
    """The paper's comparison, on the (cells, genes) values of the fit.

    The paper takes the number at which the circle gains most over a PCA of the same dimension.
    Any further component that stands above a PCA of noise is kept too, as it would bend the angle.
    """
    n, losses = len(ring.linear), []
    for rest, n_axes in ((centred - gain * waves(angle) @ ring.curve, n), (centred, n + 1)):
        rest = (rest - rest.mean(dim=0)) * ring.noise
        gains = np.r_[0, array(leading_axes(rest, n_axes)[0]).cumsum()] / rest.shape[1]
        losses.append(float(rest.square().mean()) - gains)
    cyclum, pca = losses[0], losses[1][1:]
    above_noise = int((ring.linear.norm(dim=1) > 0.11).sum())
    gain_over_pca = pca - cyclum
    best = int(gain_over_pca.argmax()) if gain_over_pca.max() > 0 else 0
    return Dimensions(cyclum, pca, max(above_noise, best))
