"""The number of linear components, chosen against PCA."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..device import array
from .ring import Ring, direction, leading_axes, mean_point, waves

MAX_LINEAR = 10


@dataclass(frozen=True)
class Dimensions:
    """Mean squared errors with 0, 1, 2, ... linear components; the PCA has one more in each."""

    cyclum_loss: np.ndarray
    pca_loss: np.ndarray
    best: int


def compare_with_pca(values: Tensor, ring: Ring) -> Dimensions:
    """The paper's comparison, on the genes of the fit.

    The paper takes the number at which the circle gains most over a PCA of the same dimension.
    Any further component that stands above a PCA of noise is kept too, as it would bend the angle.
    """
    n = len(ring.linear)
    circular = (
        ring.centre + waves(direction(mean_point(ring.posterior))) @ ring.curve
    ) * ring.noise
    losses = []
    for rest, n_axes in ((values - circular, n), (values, n + 1)):
        gains = np.r_[0, array(leading_axes(rest, n_axes)[0]).cumsum()] / values.shape[1]
        losses.append(float(rest.square().mean()) - gains)
    cyclum, pca = losses[0], losses[1][1:]
    above_noise = int((ring.strength > 1).sum())
    gain = pca - cyclum
    return Dimensions(cyclum, pca, max(above_noise, int(gain.argmax()) if gain.max() > 0 else 0))
