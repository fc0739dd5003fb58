"""The problem as it is posed, and the bounded set of cells that the fit looks at."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..blocks import Block, spread_out
from ..counts import Counts
from ..device import array, dense_tensor, indices, tensor
from ..memory import require_memory
from .markers import MarkerModel, WeightedCounts
from .mixture_fit import fit_markers, refine_markers
from .prior import Prior

MIN_CELLS = 12
SKETCH_CELLS = 6000
#: If a smaller share of the sketch cycles, the cycling cells are sought among all cells.
RARE = 0.2
#: A cell that shows fewer than this share of the genes that a typical one does is not fitted to.
THIN = 0.25


@dataclass(frozen=True)
class Sketch:
    """Some cells, in memory. `block` is (cells, genes) counts, and the rest is by cell."""

    cells: np.ndarray
    block: Block
    size: np.ndarray
    detected: np.ndarray
    batch: np.ndarray
    cycling: np.ndarray

    def take(self, mask: np.ndarray) -> Sketch:
        """The cells that a mask marks."""
        return self if mask.all() else Sketch(*(part[mask] for part in vars(self).values()))

    def tensors(self, genes: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """The counts of these genes, the cells' sizes and their batches, on the device."""
        counts = dense_tensor(self.block[:, genes], device)
        return counts, tensor(self.size, device), indices(self.batch, device)

    def with_fewer_resting(self) -> Sketch:
        """With resting cells enough to show that state, but not to drown the cycling ones."""
        most = max(int(self.cycling.sum()) // 2, 200)
        kept = self.cycling.copy()
        kept[spread_out(np.flatnonzero(~kept), most, np.rint(self.size), self.detected)] = True
        return self.take(kept)


@dataclass(frozen=True)
class Problem:
    """Counts, and what is known about them."""

    counts: Counts
    #: (cells,): each cell's batch, from 0.
    batch: np.ndarray
    #: (genes,): each gene's weight in the loss; 0 keeps it out of the fit.
    weights: np.ndarray
    #: `None` for an ab initio fit.
    prior: Prior | None

    @property
    def n_batches(self) -> int:
        """How many batches there are."""
        return int(self.batch.max()) + 1

    def relative_weights(self, genes: np.ndarray, device: torch.device) -> Tensor:
        """The weights of these genes, of which the largest is 1."""
        return tensor(self.weights[genes] / self.weights[genes].max(), device)

    def choose(self, wanted: np.ndarray, most: int) -> np.ndarray:
        """At most so many of the cells that a mask marks, from all batches and depths."""
        keys = (np.rint(self.counts.size), self.counts.detected, self.batch)
        return spread_out(np.flatnonzero(wanted), most, *keys)

    def read(self, cells: np.ndarray) -> Sketch:
        """These cells, all taken to be cycling."""
        rows, detected = self.counts.rows, self.counts.detected[cells]
        require_memory(
            16 * (2 * detected.sum() if rows.is_sparse else len(cells) * rows.shape[1]),
            "The fit",
            "Store X as a sparse matrix, or drop unexpressed genes.",
        )
        size, cycling = self.counts.size[cells], np.ones(len(cells), dtype=bool)
        return Sketch(cells, rows.take(cells), size, detected, self.batch[cells], cycling)


def draw_sketch(problem: Problem, device: torch.device) -> tuple[Sketch, MarkerModel | None]:
    """The cells to fit and, with markers, the mixture that says which of them cycle."""
    counts, prior = problem.counts, problem.prior
    sound = (counts.size > 0) & (
        counts.detected >= THIN * np.median(counts.detected[counts.size > 0])
    )
    if sound.sum() < MIN_CELLS:
        raise ValueError(
            f"A cycle needs at least {MIN_CELLS} cells with expression; there are {sound.sum()}."
        )
    sketch = problem.read(problem.choose(sound, SKETCH_CELLS))
    if prior is None:
        return sketch, None
    weights, cells = (
        problem.relative_weights(prior.genes, device),
        sketch.tensors(prior.genes, device),
    )
    mixture = fit_markers(*cells, problem.n_batches, prior, weights)
    cycling = array(mixture.cycling(*cells)) > 0.5

    if cycling.mean() < RARE and len(cycling) < sound.sum():
        rows = counts.rows.select(prior.genes)
        everyone = rows.stack(partial(_is_cycling, mixture, device), counts.size, problem.batch)
        groups = [sound & everyone, sound & ~everyone]
        chosen = [problem.choose(group, SKETCH_CELLS // 2) for group in groups]
        sketch = problem.read(np.union1d(*chosen))
        rests = (~everyone[sketch.cells]).astype(int)
        stands_for = np.sum(groups, axis=1)[rests] / np.bincount(rests)[rests]
        cells = sketch.tensors(prior.genes, device)
        sample = WeightedCounts.of(*cells, mixture.typical)
        mixture = refine_markers(mixture, sample, tensor(stands_for, device), prior, weights)
        cycling = array(mixture.cycling(*cells)) > 0.5
    return replace(sketch, cycling=cycling).with_fewer_resting(), mixture


def _is_cycling(
    mixture: MarkerModel, device: torch.device, block: Block, size: np.ndarray, batch: np.ndarray
) -> np.ndarray:
    cells = dense_tensor(block, device), tensor(size, device), indices(batch, device)
    return array(mixture.cycling(*cells)) > 0.5
