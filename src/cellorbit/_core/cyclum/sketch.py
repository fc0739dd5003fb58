"""The problem as it is posed, and the bounded set of cells that the fit looks at."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..blocks import Block, Rows, concatenate, spread_out
from ..memory import require_memory
from .context import Context
from .features import Features
from .model import trust_in
from .resting import RestingState, find_resting, marker_level

MIN_CELLS = 12
SKETCH_CELLS = 6000


@dataclass(frozen=True)
class Problem:
    """Log expression, and what is known about it."""

    rows: Rows
    #: Number of genes seen in each cell.
    detected: np.ndarray
    #: Each cell's batch, from 0.
    batch: np.ndarray
    #: Each gene's weight in the loss; 0 keeps it out of the fit.
    weights: np.ndarray
    #: Positions and peak angles of the markers; empty for an ab initio fit.
    markers: np.ndarray
    peaks: np.ndarray
    #: The markers' mean level when off, if cells can rest with all of them off.
    floor: float | None = None


@dataclass(frozen=True)
class Sketch:
    """Some cells, in memory."""

    cells: np.ndarray
    block: Block
    batch: np.ndarray
    n_batches: int

    def features(self, genes: np.ndarray, context: Context) -> tuple[Features, np.ndarray]:
        """A standardisation of these genes, and its result."""
        return Features.fit(self.block, genes, context, self.batch, self.n_batches)

    def joined(self, other: Sketch, genes: np.ndarray) -> Sketch:
        """These cells and then the other's, with some of the genes."""
        block = concatenate([self.block[:, genes], other.block[:, genes]])
        cells, batch = np.r_[self.cells, other.cells], np.r_[self.batch, other.batch]
        return Sketch(cells, block, batch, self.n_batches)


def draw_sketch(problem: Problem) -> tuple[Sketch, Sketch, RestingState | None]:
    """Cycling cells to fit, some resting cells, and the resting state if there is one.

    Resting cells are found among all cells first, so that rare cycling cells all get in.
    """
    sound = trust_in(problem.detected) == 1
    if sound.sum() < MIN_CELLS:
        raise ValueError(
            f"A cycle needs at least {MIN_CELLS} cells with expression; there are {sound.sum()}."
        )
    level, resting, cycling = problem.detected, None, sound
    if problem.floor is not None:
        markers = problem.rows.select(problem.markers)
        level = markers.stack(partial(marker_level, floor=problem.floor))
        resting = find_resting(level[sound])
    if resting is not None:
        cycling = sound & (resting.log_odds(level) > 0)
        if cycling.sum() < MIN_CELLS:
            # Too few to fit alone: they go in with the rest, and the verdict decides.
            cycling = sound
    keys = (problem.detected, level, problem.batch)
    cells = spread_out(np.flatnonzero(cycling), SKETCH_CELLS, *keys)
    others = spread_out(np.flatnonzero(sound & ~cycling), len(cells) // 2, *keys)

    both = np.union1d(cells, others)
    width = 2 * problem.detected[both].mean() if problem.rows.is_sparse else problem.rows.shape[1]
    require_memory(
        12 * len(both) * width, "The fit", "Store X as a sparse matrix, or drop unexpressed genes."
    )
    block, rests = problem.rows.take(both), np.isin(both, others)
    n_batches = problem.batch.max() + 1
    return (
        Sketch(cells, block[~rests] if rests.any() else block, problem.batch[cells], n_batches),
        Sketch(others, block[rests], problem.batch[others], n_batches),
        resting,
    )
