"""How much of the cycle a matrix shows, before and after its removal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..blocks import Block
from ..circular import harmonics
from .removal import MAX_HARMONICS, cycle_shares

N_COMPONENTS = 10
N_NEIGHBOURS = 15


@dataclass(frozen=True)
class Judge:
    """Measures of the cycle among the cycling cells of a sketch; all 0 if there are none."""

    angle: np.ndarray
    cycling: np.ndarray

    def shares(self, block: Block) -> tuple[np.ndarray, float]:
        """The share of variance that is periodic beyond chance: by column, and in all."""
        angle = self.angle[self.cycling]
        if len(angle) == 0:
            return np.zeros(block.shape[1]), 0.0
        # More harmonics than are removed, or the answer afterwards would be 0 by construction.
        terms = harmonics(angle, int(np.clip(len(angle) // 10, 1, 2 * MAX_HARMONICS)))
        share, _, variance = cycle_shares(self._cells(block), terms, np.ones((len(angle), 1)))
        return np.maximum(share, 0), max(float(share @ variance / (variance.sum() or 1)), 0.0)

    def neighbours(self, scores: np.ndarray) -> float:
        """How far a cell's neighbours share its angle: 0 is chance, 1 is exactly."""
        from sklearn.neighbors import kneighbors_graph

        points = np.exp(1j * self.angle[self.cycling])
        if len(points) < 3 or scores.shape[1] == 0:
            return 0.0
        k = min(N_NEIGHBOURS, len(points) // 3)
        near = kneighbors_graph(self._cells(scores), k) @ points / k
        chance = abs(points.mean()) ** 2
        return max(float(((near * points.conj()).real.mean() - chance) / (1 - chance + 1e-12)), 0.0)

    def _cells(self, block: Block) -> Block:
        return block if self.cycling.all() else block[self.cycling]
