"""Counts of molecules, recovered from values that were normalised, logged or scaled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .blocks import Block, Rows, dense, entries, per_entry, with_entries
from .lowrank import reciprocal

#: Undoing a scaling leaves a zero this far from zero at most.
ROUNDING = 1e-4
LOW_VALUE = 1.0
#: Values are whole numbers of molecules if this share of the small ones is this near to one.
WHOLE_SHARE, WHOLE_TOLERANCE = 0.9, 0.03
SMALL_SHARE = 0.1


@dataclass(frozen=True)
class Transform:
    """What was done to linear expression: first `log1p`, then each gene's scaling."""

    #: The base of the logarithm; `None` if there is none.
    base: float | None = None
    #: (genes,) each: the stored value is `(x - mean) / sd`, cut at `ceiling`.
    sd: np.ndarray | None = None
    mean: np.ndarray | None = None
    ceiling: float = np.inf
    #: Whether the logarithm is a plain one, so that a negative value is a small one and no zero.
    signed: bool = False

    def undo(self, block: Block, columns: Any = slice(None)) -> Block:
        """The linear values of a block that holds these columns."""
        if self.mean is not None or self.signed:
            block = dense(block)
        values = entries(block)
        if self.sd is not None:
            genes = block.indices if sparse.issparse(block) else slice(None)
            values = values * self.sd[columns][genes]
            if self.mean is not None:
                values += self.mean[columns]
                values[np.abs(values) < ROUNDING] = 0
        if self.base is not None:
            values = np.expm1(values * np.float32(np.log(self.base))) + np.float32(self.signed)
        return with_entries(block, np.maximum(values, 0))

    def _exact(self, block: Block) -> Block:
        """The linear values, with 0 for those that the scaling has cut."""
        linear = self.undo(block)
        if np.isinf(self.ceiling):
            return linear
        uncut = entries(block if self.mean is None else dense(block)) < self.ceiling
        return with_entries(linear, entries(linear) * uncut)

    def gives_whole_numbers(self, block: Block) -> bool:
        """Whether, within each cell, the linear values are multiples of the smallest one."""
        with np.errstate(over="ignore", invalid="ignore"):
            linear = dense(self._exact(block))
            zero, unit = _zero_and_unit(linear)
            molecules = (linear - zero[:, None]) * reciprocal(unit)[:, None]
        small = molecules[(molecules > 1 + WHOLE_TOLERANCE) & (molecules < 10)]
        whole = np.abs(small - np.rint(small)) < WHOLE_TOLERANCE
        # Values that were rounded to two decimals are multiples too, but few of them are small.
        common = len(small) > SMALL_SHARE * np.count_nonzero(molecules > 1 + WHOLE_TOLERANCE)
        return bool(common and whole.mean() > WHOLE_SHARE)

    def measure(self, block: Block, *, whole: bool) -> np.ndarray:
        """(cells, 4): the value of no molecule, that of one more, the total, and the genes seen.

        Unless the values are `whole` numbers of molecules, as TPM is not, one molecule is taken to
        be a low value of the cell: a standard deviation below the mean of its logarithms.
        """
        linear, ones = self.undo(block), np.ones(block.shape[1], dtype=np.float32)
        zero = np.zeros(block.shape[0], dtype=np.float32)
        if whole:
            zero, unit = _zero_and_unit(linear if np.isinf(self.ceiling) else self._exact(block))
        seen = entries(linear) > per_entry(linear, zero)
        detected = with_entries(linear, seen.astype(np.float32)) @ ones
        if not whole:
            logs = np.log(np.where(seen, entries(linear), 1), dtype=float)
            mean, square = (with_entries(linear, logs**k) @ ones / detected.clip(1) for k in (1, 2))
            unit = np.exp(mean - LOW_VALUE * np.sqrt(np.maximum(square - mean**2, 0)))
        return np.column_stack([zero, unit, linear @ ones - zero * len(ones), detected])


def _zero_and_unit(linear: Block) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's value for no molecule, which a pseudocount raises, and its step to the next."""
    if sparse.issparse(linear):
        values = np.append(np.where(linear.data > 0, linear.data, np.inf), np.float32(np.inf))
        smallest = np.minimum.reduceat(values, linear.indptr[:-1])
        seen = (np.diff(linear.indptr) > 0) & np.isfinite(smallest)
        return np.zeros_like(smallest), np.where(seen, smallest, 0)
    lowest = linear.min(axis=1)
    # The lowest value of a panel without zeros belongs to one gene, and is a real count.
    zero = lowest * (np.count_nonzero(linear == lowest[:, None], axis=1) > 1)
    smallest = linear.min(axis=1, where=linear > zero[:, None], initial=np.inf)
    return zero, np.where(np.isfinite(smallest), smallest - zero, 0)


@dataclass(frozen=True)
class _Molecules(Rows):
    """Rows that are read as molecules. `factors` is (cells, 2): each cell's zero and unit."""

    transform: Transform = Transform()
    whole: bool = False

    @property
    def _preparation(self) -> Callable[[Any, np.ndarray | None], Block]:
        columns = slice(None) if self.columns is None else self.columns
        read = super()._preparation
        return partial(_molecules, read, self.transform, columns, self.whole)


def _molecules(
    read: Callable[..., Block],
    transform: Transform,
    columns: Any,
    whole: bool,
    raw: Any,
    cells: Any,
) -> Block:
    linear = transform.undo(read(raw, None), columns)
    zero, per_unit = cells[:, 0], reciprocal(cells[:, 1]).astype(np.float32)
    values = (entries(linear) - per_entry(linear, zero)) * per_entry(linear, per_unit)
    if whole:
        # A value that the scaling has cut is still at least one molecule.
        values = np.maximum(np.rint(values), values > WHOLE_TOLERANCE)
    return with_entries(linear, np.maximum(values, 0))


@dataclass(frozen=True)
class Counts:
    """Molecules of each gene in each cell."""

    rows: Rows
    #: (cells,): the cell's depth, in molecules of all genes. 0 for an empty cell.
    size: np.ndarray
    #: (cells,): how many genes the cell shows.
    detected: np.ndarray

    @classmethod
    def undoing(
        cls, rows: Rows, transform: Transform, measures: np.ndarray, *, whole: bool
    ) -> Counts:
        """The counts behind transformed rows, given `Transform.measure` of all of them."""
        _, unit, total, detected = measures.T.astype(float)
        seen = (unit > 0) & (detected > 0)
        if whole and np.ptp(np.quantile(np.log(unit[seen]), [0.1, 0.9])) > WHOLE_TOLERANCE:
            # The normalisation knew the depth, perhaps from genes that have since been dropped.
            total = np.median(total[seen])
        fields: dict[str, Any] = {**vars(rows), "factors": measures[:, :2].astype(np.float32)}
        molecules = _Molecules(**fields, transform=transform, whole=whole)
        return cls(molecules, total * reciprocal(unit) * seen, detected)

    def select(self, genes: np.ndarray) -> Counts:
        """These genes; the depths stay those of all."""
        return replace(self, rows=self.rows.select(genes))


def log_normalised(counts: Block, size: np.ndarray) -> Block:
    """`log1p` of (cells, genes) counts, with each cell brought to the median size."""
    scaled = entries(counts) * per_entry(counts, (np.median(size) / size).astype(np.float32))
    return with_entries(counts, np.log1p(scaled, out=scaled))
