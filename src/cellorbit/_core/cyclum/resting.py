"""Tell resting cells, whose markers are all off, from cells anywhere in the cycle."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ..blocks import Block

#: The low part is a resting state only if its mean level is under this share of the high part's.
#: The G1 cells of a pure line are also lower than the rest, but by less.
OFF = 0.4
#: Shares of cells in the high part to start EM from; dividing cells can be very rare.
STARTS = (0.8, 0.5, 0.2, 0.05, 0.01, 0.002)
N_BINS = 256
N_ITER = 100


def marker_level(block: Block, floor: float) -> np.ndarray:
    """Each cell's mean log expression of a block of markers, over the level that means "off"."""
    return block @ np.full(block.shape[1], 1 / block.shape[1], dtype=np.float32) - floor


@dataclass(frozen=True)
class RestingState:
    """Two Gaussians on the square root of the mean marker level: resting, then cycling."""

    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def log_odds(self, level: np.ndarray) -> np.ndarray:
        """Log odds that each cell is cycling; they never fall as the level rises."""
        # The wider Gaussian wins again in the far tail of the narrower one.
        low, high = self.means
        wide_high = self.sds[1] > self.sds[0]
        root = np.sqrt(np.maximum(level, 0))
        root = np.maximum(root, low) if wide_high else np.minimum(root, high)
        resting, cycling = _log_joint(root, self.weights, self.means, self.sds)
        return cycling - resting


def _log_joint(
    x: np.ndarray, weights: np.ndarray, means: np.ndarray, sds: np.ndarray
) -> np.ndarray:
    z = (x - means[..., None]) / sds[..., None]
    return np.log(weights / sds)[..., None] - z**2 / 2


def find_resting(level: np.ndarray) -> RestingState | None:
    """The resting state behind the cells' mean marker levels, or `None` if they show none.

    EM runs on a histogram, so that it costs the same for any number of cells.
    """
    root = np.sqrt(np.maximum(level, 0))
    if np.ptp(root) == 0:
        return None
    counts, edges = np.histogram(root, N_BINS)
    x = (edges[1:] + edges[:-1]) / 2
    high = x > np.quantile(root, 1 - np.array(STARTS))[:, None]
    shares = np.stack([~high, high], axis=1).astype(float)
    for _ in range(N_ITER):
        mass = shares * counts + 1e-9
        sizes = mass.sum(axis=-1)
        means = mass @ x / sizes
        # The floor keeps a part from collapsing on one cell, or on those with no marker at all.
        sds = np.sqrt(np.maximum(mass @ x**2 / sizes - means**2, root.var() / 25))
        weights = sizes / len(root)
        joint = _log_joint(x, weights, means, sds)
        evidence = logsumexp(joint, axis=1, keepdims=True)
        shares = np.exp(joint - evidence)

    # BIC: three more parameters than one Gaussian.
    gain = (
        evidence[:, 0] @ counts + len(root) * (np.log(root.std()) + 0.5) - 1.5 * np.log(len(root))
    )
    levels = means**2 + sds**2
    gain[levels[:, 0] >= OFF * levels[:, 1]] = -np.inf
    best = gain.argmax()
    return RestingState(weights[best], means[best], sds[best]) if gain[best] > 0 else None
