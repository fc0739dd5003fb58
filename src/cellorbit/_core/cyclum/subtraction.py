"""Subtract `design @ coefficients` from some genes of a block of expression, state or velocity.

Cells whose row of the design is zero stay exactly as they are, and a sparse block gains entries
only in the other cells' `genes`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..blocks import Block, Rows, dense, entries, with_entries


def subtract(
    block: Block, design: np.ndarray, genes: np.ndarray, coefficients: np.ndarray
) -> Block:
    """Log expression without the cycle."""
    moved = np.count_nonzero(design, axis=1) > 0
    return _plus(block, moved, genes, design[moved] @ -coefficients)


def subtract_from_state(
    state: Block, design: np.ndarray, genes: np.ndarray, coefficients: np.ndarray
) -> Block:
    """A linear state without the cycle, which is additive in its log1p."""
    moved = np.count_nonzero(design, axis=1) > 0
    before = _part(state, moved, genes)
    return _plus(state, moved, genes, _corrected(before, design[moved] @ coefficients) - before)


def subtract_from_velocity(
    velocity: Block,
    state: Block,
    design: np.ndarray,
    genes: np.ndarray,
    coefficients: np.ndarray,
    state_coefficients: np.ndarray,
) -> Block:
    """A velocity without the cycle, in units of the corrected state: d log1p(x) = dx / (1+x)."""
    moved = np.count_nonzero(design, axis=1) > 0
    before, level = _part(velocity, moved, genes), _part(state, moved, genes)
    after = before / (1 + level) - design[moved] @ coefficients
    after *= 1 + _corrected(level, design[moved] @ state_coefficients)
    return _plus(velocity, moved, genes, after - before)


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
    design: np.ndarray
    genes: np.ndarray
    coefficients: np.ndarray

    def __matmul__(self, factor: np.ndarray) -> np.ndarray:
        return self.rows @ factor - self.design @ (self.coefficients @ factor[self.genes])

    def cross(self, factor: np.ndarray) -> np.ndarray:
        """The transposed matrix times a cells x columns factor."""
        product = self.rows.cross(factor)
        product[self.genes] -= self.coefficients.T @ (self.design.T @ factor)
        return product
