"""Subtract a fitted cycle from some genes of a block of expression, state or velocity.

Cells that belong to no group stay exactly as they are, and a sparse block gains entries only in
the other cells' corrected genes.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..blocks import Block, Rows, dense, entries, with_entries


@dataclass(frozen=True)
class Design:
    """What each cell's correction depends on."""

    #: (cells, terms)
    terms: np.ndarray
    #: (cells, groups); all 0 for a cell that is not corrected.
    membership: np.ndarray

    @classmethod
    def nothing(cls, n_cells: int) -> Design:
        """The design that corrects no cell."""
        return cls(*np.zeros((2, n_cells, 1), dtype=np.float32))

    def __getitem__(self, cells: slice | np.ndarray) -> Design:
        return Design(self.terms[cells], self.membership[cells])

    @property
    def moved(self) -> np.ndarray:
        """Which cells are corrected."""
        return np.asarray(self.membership.any(axis=1))

    @property
    def matrix(self) -> np.ndarray:
        """Each term once for each group: (cells, groups x terms)."""
        product = self.membership[:, :, None] * self.terms[:, None, :]
        return product.reshape(len(product), product.shape[1] * product.shape[2])

    def only(self, cells: np.ndarray) -> Design:
        """The design that leaves the cells outside this mask as they are."""
        return Design(self.terms, self.membership * cells[:, None])

    def times(self, factor: np.ndarray) -> np.ndarray:
        """`matrix @ factor`, without ever holding the whole matrix."""
        return Rows(self.terms).stack(
            lambda terms, membership: Design(terms, membership).matrix @ factor, self.membership
        )


@dataclass(frozen=True)
class Correction:
    """The cycle in one matrix: `design.matrix @ coefficients`, in these genes."""

    genes: np.ndarray
    #: (groups x terms, corrected genes)
    coefficients: np.ndarray

    @classmethod
    def nothing(cls) -> Correction:
        """The correction of no gene, for `Design.nothing`."""
        return cls(np.empty(0, dtype=int), np.empty((1, 0), dtype=np.float32))

    def of(self, design: Design) -> np.ndarray:
        """What to subtract: (moved cells, corrected genes)."""
        return design[design.moved].matrix @ self.coefficients


def subtract(block: Block, design: Design, cycle: Correction) -> Block:
    """Log expression without the cycle."""
    return _plus(block, design.moved, cycle.genes, -cycle.of(design))


def subtract_from_state(state: Block, design: Design, cycle: Correction) -> Block:
    """A linear state without the cycle, which is additive in its log1p."""
    before = _part(state, design.moved, cycle.genes)
    return _plus(state, design.moved, cycle.genes, _corrected(before, cycle.of(design)) - before)


def subtract_from_velocity(
    velocity: Block, state: Block, design: Design, cycle: Correction, state_cycle: Correction
) -> Block:
    """A velocity without the cycle, in units of the corrected state: d log1p(x) = dx / (1+x)."""
    before, level = (_part(block, design.moved, cycle.genes) for block in (velocity, state))
    after = before / (1 + level) - cycle.of(design)
    after *= 1 + _corrected(level, state_cycle.of(design))
    return _plus(velocity, design.moved, cycle.genes, after - before)


def in_log_space(state: Block, velocity: Block) -> tuple[Block, Block]:
    """The log1p of a linear state, and its velocity there."""
    logged = with_entries(state, np.log1p(entries(state)))
    if not sparse.issparse(velocity):
        return logged, velocity / (1 + dense(state))
    level = np.asarray(state[velocity.tocoo().row, velocity.indices]).ravel()
    return logged, with_entries(velocity, velocity.data / (1 + level))


def _corrected(state: np.ndarray, cycle: np.ndarray) -> np.ndarray:
    return np.maximum((1 + state) * np.exp(-cycle) - 1, 0)


def _part(block: Block, moved: np.ndarray, genes: np.ndarray) -> np.ndarray:
    rows = block if moved.all() else block[moved]
    return rows[:, genes].toarray() if sparse.issparse(rows) else rows.take(genes, axis=1)


def _plus(block: Block, moved: np.ndarray, genes: np.ndarray, change: np.ndarray) -> Block:
    starts = np.r_[0, moved.cumsum()] * len(genes)
    columns = np.tile(genes.astype(np.int32), len(change))
    full = sparse.csr_matrix((change.ravel(), columns, starts), block.shape)
    return block + (full if sparse.issparse(block) else full.toarray())


@dataclass(frozen=True)
class Corrected:
    """Products with corrected rows, at the cost of the uncorrected ones, which are sparser."""

    rows: Rows
    design: Design
    cycle: Correction

    def __matmul__(self, factor: np.ndarray) -> np.ndarray:
        on_terms = self.cycle.coefficients @ factor[self.cycle.genes]
        return self.rows @ factor - self.design.times(on_terms)

    def cross(self, factor: np.ndarray) -> np.ndarray:
        """The transposed matrix times a (cells, columns) factor."""
        product = self.rows.cross(factor)
        product[self.cycle.genes] -= self.cycle.coefficients.T @ (self.design.matrix.T @ factor)
        return product
