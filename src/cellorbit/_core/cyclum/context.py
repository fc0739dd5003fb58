"""Axes of cell identity, which must not pull the circle."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ..blocks import Block
from ..circular import harmonics
from ..device import place
from ..lowrank import column_moments, noise_edge, principal_axes, reciprocal
from ..regression import between_genes, group_means, orthonormal, residual

N_CONTEXT_GENES = 2000
MAX_CONTEXT = 15
#: A context axis has this many times the variance of the largest that noise gives,
STRONG = 3.0
#: and the markers' mean squared loading on it is at most this many times that of other genes.
ENRICHED = 1.3
#: Their peaks explain less than this share of their loadings (a cell type), or less than this
#: once the mean loading of other genes is taken off (cell quality, which moves all genes alike).
TYPE_SHARE, QUALITY_SHARE = 0.3, 0.1
#: Kurtosis less squared skewness is 1 for two points, 1.5 for a noiseless ring and 3 for a Gaussian.
#: Below this, an axis splits the cells in two.
TWO_GROUPS = 1.7
#: The groups are no phases if this share of the markers' ring, in both directions, is within them.
RING_KEPT = 0.7
N_ICA_STEPS = 40


@dataclass(frozen=True)
class Context:
    """Axes of cell identity: scores are `block[:, genes] @ loadings`, up to a constant."""

    genes: np.ndarray
    loadings: np.ndarray

    @classmethod
    def empty(cls) -> Context:
        """No axes."""
        return cls(np.empty(0, dtype=int), np.empty((0, 0), dtype=np.float32))

    def scores(self, block: Block) -> np.ndarray:
        """Each cell's position on the axes."""
        return block[:, self.genes] @ self.loadings


def find_context(
    block: Block,
    candidates: np.ndarray,
    markers: np.ndarray,
    peaks: np.ndarray,
    batch: np.ndarray,
    rng: np.random.Generator,
    device: torch.device,
) -> Context:
    """The strong principal components of other genes that are plainly not the cycle.

    `markers` holds the standardised markers. Leading components often are the cycle, and show it:
    the markers load on them more than other genes do, or as their known peaks predict.
    """
    n_cells = block.shape[0]
    n_axes = min(MAX_CONTEXT, n_cells // 10, len(candidates) // 10)
    if n_axes == 0:
        return Context.empty()
    others = block[:, candidates]
    axes = principal_axes(
        others, n_axes, rng=rng, standardise=True, place=partial(place, device=device)
    )
    # Turn the axes to be principal within batches.
    scores = axes.transform(others)
    scores = scores - group_means(scores, batch, batch.max() + 1)[batch]
    variance, turn = np.linalg.eigh(scores.T @ scores / n_cells)
    strength = variance / noise_edge(n_cells, len(candidates))
    variance, turn = variance[strength > 1], turn[:, strength > 1] / np.sqrt(variance[strength > 1])

    scores = scores @ turn
    correlation = markers.T @ scores / n_cells
    squares = (correlation**2).sum(axis=0)
    shared = (others @ reciprocal(column_moments(others)[1])) @ scores / (n_cells * len(candidates))
    plane = orthonormal(harmonics(peaks, 1))
    is_type = ((plane.T @ correlation) ** 2).sum(axis=0) < TYPE_SHARE * squares
    is_quality = ((plane.T @ (correlation - shared)) ** 2).sum(axis=0) < QUALITY_SHARE * squares
    apart = (is_type | is_quality) & (squares / len(peaks) < ENRICHED * variance / len(candidates))
    apart &= strength[strength > 1] > STRONG
    splits = _splits(scores, markers, plane)
    chosen = np.hstack([turn[:, apart], turn[:, ~apart] @ splits[~apart]])
    # A split that lies within the axes already chosen adds nothing but its error.
    chosen = chosen[:, np.r_[apart[apart], (splits[~apart] ** 2).sum(axis=0) > 0.5]]
    if chosen.size == 0:
        return Context.empty()
    return Context(candidates, (axes.loadings @ chosen).astype(np.float32))


def _splits(scores: np.ndarray, markers: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Directions in white scores that part two groups of cells, each with the whole cycle.

    Clones that differ about as much as phases do share their principal components with the cycle.
    Independent components (the kurtosis iteration of FastICA) take the two apart.
    """
    turn = np.eye(scores.shape[1])
    for _ in range(N_ICA_STEPS if len(turn) else 0):
        turned = scores @ turn
        left, _, right = np.linalg.svd(
            scores.T @ (turned * turned * turned) / len(scores) - 3 * turn
        )
        turn = left @ right
    turned = scores @ turn
    turn = turn[:, (turned**4).mean(axis=0) - (turned**3).mean(axis=0) ** 2 < TWO_GROUPS]

    def ring(values: np.ndarray) -> np.ndarray:
        return np.linalg.eigvalsh(
            plane.T @ between_genes(values * reciprocal(values.std(axis=0))) @ plane
        )

    kept = [
        (
            ring(residual(markers, orthonormal(scores @ axis[:, None]))) > RING_KEPT * ring(markers)
        ).all()
        for axis in turn.T
    ]
    return turn[:, np.array(kept, dtype=bool)]
