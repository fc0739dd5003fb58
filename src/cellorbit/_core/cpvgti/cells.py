"""The input of the fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Cells:
    """What is known of each cell."""

    state: np.ndarray
    velocity: np.ndarray
    #: A projection of the velocity that is the same for all cells. `velocity` has been divided by
    #: the cell's own state, and so depends on the state even after a shuffle; this does not.
    signature: np.ndarray
    #: False for a cell whose state is all zeros, which cannot be placed.
    observed: np.ndarray
    #: A mask of the cells of each named root, and of each named end.
    roots: tuple[np.ndarray, ...] = ()
    ends: tuple[np.ndarray, ...] = ()
    #: The rank of the sampling time.
    time: np.ndarray | None = None
    #: `exp(iθ)` on a fitted cell cycle; 0 for a cell that is not on it.
    phase: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Cells:
        """These cells, in double precision."""
        return Cells(
            self.state[rows].astype(float),
            self.velocity[rows].astype(float),
            self.signature[rows].astype(float),
            self.observed[rows],
            tuple(mask[rows] for mask in self.roots),
            tuple(mask[rows] for mask in self.ends),
            None if self.time is None else self.time[rows],
            None if self.phase is None else self.phase[rows],
        )
