"""Sums of expression over many sets of cells, in one pass."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from .blocks import Block, Rows, dense, entries, with_entries
from .memory import require_memory


def sum_cells(
    rows: Rows, sets: Sequence[Block], powers: Sequence[int], log_base: float | None = None
) -> list[np.ndarray]:
    """For each sparse (cells, sets) matrix of memberships, (sets, genes) sums of a power.

    With a `log_base`, the rows are `log1p` values, and are made linear first.
    """
    shapes = [(own.shape[1], rows.shape[1]) for own in sets]
    require_memory(
        40 * sum(n_sets * n_genes for n_sets, n_genes in shapes),
        "The comparison of genes",
        "Select genes first.",
    )
    totals = [np.zeros(shape) for shape in shapes]
    for parts in rows.map(partial(_block_sums, powers=powers, log_base=log_base), *sets):
        for total, (used, sums) in zip(totals, parts, strict=True):
            total[used] += dense(sums)
    return totals


def _block_sums(
    block: Block, *sets: Block, powers: Sequence[int], log_base: float | None
) -> list[tuple[np.ndarray, Block]]:
    values = entries(block).astype(float)
    if log_base is not None:
        values = np.expm1(np.log(log_base) * values.clip(min=0))
    blocks = {1: with_entries(block, values), 2: with_entries(block, values**2)}
    # Cells tend to be stored sample by sample, so a block has only a few of the sets.
    used = [np.unique(own.indices) for own in sets]
    return [
        (kept, own.T.tocsr()[kept] @ blocks[power])
        for own, kept, power in zip(sets, used, powers, strict=True)
    ]
