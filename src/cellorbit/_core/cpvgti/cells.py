"""The input of the fit: all cells, and the sketch of them that the models are fitted on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Cells:
    """The state of every cell, and what the user knows of it."""

    #: (cells, dimensions).
    state: np.ndarray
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
            self.observed[rows],
            tuple(mask[rows] for mask in self.roots),
            tuple(mask[rows] for mask in self.ends),
            None if self.time is None else self.time[rows],
            None if self.phase is None else self.phase[rows],
        )


@dataclass(frozen=True)
class Motion:
    """The RNA velocity of some cells, in the state's space and gene by gene."""

    #: (cells, dimensions).
    velocity: np.ndarray
    #: (cells, genes): the rate of change of the log expression of each velocity gene.
    gene_velocity: np.ndarray
    #: (cells, components) and (genes, components). Their product is the genes' log expression,
    #: less its mean and most of its noise.
    scores: np.ndarray
    loadings: np.ndarray
    #: (cells, a few): the stored velocity under one projection for all cells. The others were
    #: divided by the cell's own expression, and so depend on it even after a shuffle.
    signature: np.ndarray

    def take(self, rows: np.ndarray) -> Motion:
        """That of these cells."""
        names = ("velocity", "gene_velocity", "scores", "signature")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})


@dataclass(frozen=True)
class Sketch:
    """A bounded number of cells, with what is too large to hold for all of them."""

    cells: Cells
    #: True for a likely doublet or stray cell.
    suspect: np.ndarray
    #: `None` without a velocity.
    motion: Motion | None

    def take(self, rows: np.ndarray) -> Sketch:
        """These cells of the sketch."""
        motion = None if self.motion is None else self.motion.take(rows)
        return Sketch(self.cells.take(rows), self.suspect[rows], motion)
