"""What the fitted cells looked like, to tell whether new cells were measured in the same way."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..blocks import Block, dense
from ..lowrank import reciprocal

N_CONTROLS = 100
#: New cells are on another scale if most of them lie in this outer share of the fitted ones.
TAIL = 0.1
N_QUANTILES = 201


def choose_controls(mean: np.ndarray, sd: np.ndarray, rhythmic: np.ndarray) -> np.ndarray:
    """The most expressed genes, which show the data's scale; not `rhythmic` ones if possible."""
    order = np.lexsort([-mean, np.isin(np.arange(len(mean)), rhythmic)])
    return order[sd[order] > 0][: min(N_CONTROLS, max(np.count_nonzero(sd) // 4, 4))]


@dataclass(frozen=True)
class Profile:
    """The moments of the model's genes, and how the cells lay about those of its control genes."""

    mean: np.ndarray
    sd: np.ndarray
    controls: np.ndarray
    #: Evenly spaced quantiles of the `levels` of so many cells.
    quantiles: np.ndarray
    n_cells: int = 0

    def levels(self, block: Block) -> np.ndarray:
        """Cells x 2: the mean and the mean square of the standardised controls."""
        genes = self.controls
        values = (dense(block[:, genes]) - self.mean[genes]) * reciprocal(self.sd[genes])
        return np.column_stack([values.sum(axis=1), (values**2).sum(axis=1)]) / max(len(genes), 1)

    def having_seen(self, levels: np.ndarray) -> Profile:
        """With the quantiles of the fitted cells."""
        quantiles = np.quantile(levels, np.linspace(0, 1, N_QUANTILES), axis=0)
        return replace(self, quantiles=quantiles, n_cells=len(levels))

    def is_unlike(self, levels: np.ndarray) -> bool:
        """Whether new cells are on another scale.

        The tail narrows for few cells, so that no subset of the fitted cells lies mostly in it.
        """
        level, square = np.median(levels, axis=0)
        at = int(min(TAIL, (len(levels) - 1) / (2 * self.n_cells)) * (N_QUANTILES - 1))
        low, high = self.quantiles[at] - 1e-3, self.quantiles[-1 - at] + 1e-3
        return not (low[0] <= level <= high[0] and 0 < square <= high[1])
