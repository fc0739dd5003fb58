"""How much of the cycle a matrix shows, and how much else, before and after its removal."""

from __future__ import annotations

import numpy as np

from ..circular import harmonics
from .identity import Identity
from .removal import MAX_HARMONICS, Cycling
from .shrinkage import Sample, explained_shares

N_NEIGHBOURS = 15


def periodic_shares(dividing: Sample, angle: np.ndarray) -> tuple[np.ndarray, float]:
    """The share of the cells' variance that is periodic beyond chance: by column, and in all."""
    if len(angle) == 0:
        return np.zeros(dividing.block.shape[1]), 0.0
    # More harmonics than are removed, or the answer afterwards would be 0 by construction.
    terms = harmonics(angle, int(np.clip(len(angle) // 10, 1, 2 * MAX_HARMONICS)))
    share, variance = explained_shares(dividing, terms), dividing.variance
    return np.maximum(share, 0), max(float(share @ variance / (variance.sum() or 1)), 0.0)


def shared_with_neighbours(scores: np.ndarray, angle: np.ndarray) -> float:
    """How far neighbours in `scores`, (cells, axes), share an angle: 0 is chance, 1 is exactly."""
    from sklearn.neighbors import kneighbors_graph

    points = np.exp(1j * angle)
    if len(points) < 3 or scores.shape[1] == 0:
        return 0.0
    k = min(N_NEIGHBOURS, len(points) // 3)
    near = kneighbors_graph(scores, k) @ points / k
    chance = abs(points.mean()) ** 2
    return max(float(((near * points.conj()).real.mean() - chance) / (1 - chance + 1e-12)), 0.0)


def other_variation(
    sketch: Sample, dividing: Sample, cells: Cycling, identity: Identity, periodic: float
) -> dict[str, float]:
    """Variances of what is not the phase, given the share that is `periodic` in dividing cells.

    They are along the axes of identity, between dividing and other cells, and among the former.
    """
    kinds = sketch.block @ identity.loadings[:, : identity.n_strong or None]
    share = cells.dividing.mean()
    gap = ((dividing.moments[0] - sketch.moments[0]) ** 2).sum()
    return {
        "identity": float(kinds.var(axis=0).sum()),
        "dividing_against_resting": float(gap * share / (1 - share)) if share < 1 else 0.0,
        "not_periodic": float(dividing.variance.sum() * (1 - periodic)),
    }
