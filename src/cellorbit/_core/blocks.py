"""One reader for dense, sparse, backed and Dask matrices: blocks of rows.

An algorithm is a function of one block. `Rows` runs it over the whole matrix, here or, for a Dask
array, on whatever scheduler the user has set up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from importlib.util import find_spec
from itertools import pairwise
from operator import iadd
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from .memory import require_memory
from .threads import threaded

#: Some rows in float32: a NumPy array or a `csr_matrix`. It may share memory with the user's data.
Block: TypeAlias = Any

#: Stored entries in a block. Small enough that a few copies of one do not show in peak memory.
BLOCK_ENTRIES = 4_000_000
MAX_BLOCK_ROWS = 8192
#: Dask blocks submitted at a time, which bounds the partial results waiting to be added up.
DASK_BATCH = 64


def dense(block: Block) -> np.ndarray:
    """The block as a NumPy array."""
    return block.toarray() if sparse.issparse(block) else block


def entries(block: Block) -> np.ndarray:
    """The stored values of a block: all of a dense one, the non-zeros of a sparse one."""
    return block.data if sparse.issparse(block) else block


def with_entries(block: Block, values: np.ndarray) -> Block:
    """A block of the same pattern that holds `values` in place of its `entries`."""
    if sparse.issparse(block):
        return _csr(values, block.indices, block.indptr, block.shape[1])
    return values


def _csr(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_genes: int) -> Block:
    """A matrix over these very arrays; SciPy's constructor would copy a slice of a larger one."""
    block = sparse.csr_matrix((len(indptr) - 1, n_genes), dtype=data.dtype)
    block.data, block.indices, block.indptr = data, indices, indptr
    return block


def per_entry(block: Block, per_row: np.ndarray) -> np.ndarray:
    """One value a row, spread so that it broadcasts against the block's `entries`."""
    return np.repeat(per_row, np.diff(block.indptr)) if sparse.issparse(block) else per_row[:, None]


def concatenate(blocks: Sequence[Block]) -> Block:
    """Blocks, one under the other."""
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def _without(block: Block, unwanted: np.ndarray) -> Block:
    """The block with zeros in place of the `entries` that the mask names."""
    if not unwanted.any():
        return block
    if not sparse.issparse(block):
        return np.where(unwanted, np.float32(0), block)
    kept = np.flatnonzero(~unwanted)
    starts = np.searchsorted(kept, block.indptr).astype(block.indptr.dtype)
    return _csr(block.data[kept], block.indices[kept], starts, block.shape[1])


def _prepare(
    raw: Any,
    factors: np.ndarray | None,
    *,
    columns: np.ndarray | None,
    blank: np.ndarray | None,
    only_finite: bool,
    log: bool,
) -> Block:
    if sparse.issparse(raw):
        block = (raw if columns is None else raw[:, columns]).tocsr()
        block = with_entries(block, block.data.astype(np.float32, copy=False))
    else:
        block = np.asarray(raw)
        block = np.asarray(block if columns is None else block.take(columns, 1), dtype=np.float32)
    if blank is not None:
        blank = blank if columns is None else blank[columns]
        block = _without(block, blank[block.indices] if sparse.issparse(block) else blank)
    if only_finite:
        block = _without(block, ~np.isfinite(entries(block)))
    if factors is None:
        return block
    scaled = entries(block) * per_entry(block, factors)
    return with_entries(block, np.log1p(scaled, out=scaled) if log else scaled)


def _keep(block: Block, mask: np.ndarray) -> Block:
    return block[mask]


@dataclass(frozen=True)
class SideJob:
    """More work on each block, done during a pass for something else, so that it is read once."""

    #: It gets a block, then the same rows of each of the `aligned` arrays.
    func: Callable[..., Any]
    aligned: tuple[np.ndarray, ...] = ()
    #: What it returned for each block, in order.
    results: list[Any] = field(default_factory=list)


def _both(func: Callable[..., Any], other: Callable[..., Any], block: Block, *aligned: Any) -> Any:
    return func(block), other(block, *aligned)


@dataclass(frozen=True)
class Rows:
    """A cells x genes matrix, read a block of rows at a time.

    The functions given to `map`, `stack`, `scan` and `rewrite` get a block, then the same rows of
    each `aligned` argument (a per-cell array, or another `Rows`). They must not write to the
    block, and on a Dask cluster they are pickled, so bind only small arrays to them.
    """

    #: NumPy, CSR, an on-disk dataset that can be sliced by rows, or a Dask array.
    source: Any
    #: The columns to read, in this order; `None` for all.
    columns: np.ndarray | None = None
    #: If given, row `i` is read as `factors[i] * row`, or as the `log1p` of that.
    factors: np.ndarray | None = None
    log: bool = False
    #: Wraps the iteration over blocks, to show progress.
    track: Callable[[Sequence[Any]], Iterable[Any]] = iter
    #: A mask of the source's columns that are read as zero, whatever they hold.
    blank: np.ndarray | None = None
    #: Whether NaN and infinity are read as zero.
    only_finite: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """Cells, and the columns that are read."""
        n_cells, n_genes = self.source.shape
        return n_cells, n_genes if self.columns is None else len(self.columns)

    @property
    def is_dask(self) -> bool:
        """Whether the source is a Dask array."""
        return hasattr(self.source, "__dask_graph__")

    @property
    def in_memory(self) -> bool:
        """Whether the source is a NumPy or SciPy matrix."""
        return isinstance(self.source, np.ndarray) or sparse.issparse(self.source)

    @property
    def is_sparse(self) -> bool:
        """Whether blocks are sparse."""
        if self.in_memory:
            return sparse.issparse(self.source)
        return sparse.issparse(self.source._meta if self.is_dask else self.source[:1])

    @property
    def stays_lazy(self) -> bool:
        """Whether `rewrite` returns a Dask array."""
        return not self.in_memory and find_spec("dask") is not None

    def select(self, columns: np.ndarray) -> Rows:
        """These columns (positions or a mask) of the current ones."""
        current = np.arange(self.shape[1]) if self.columns is None else self.columns
        chosen = current[columns]
        everything = np.array_equal(chosen, np.arange(self.source.shape[1]))
        return replace(self, columns=None if everything else chosen)

    def logged(self, factors: np.ndarray | None = None) -> Rows:
        """The `log1p` of the rows, each first multiplied by its factor."""
        factors = np.ones(self.shape[0]) if factors is None else factors
        return replace(self, factors=factors.astype(np.float32), log=True)

    def scaled(self, factors: np.ndarray) -> Rows:
        """The rows, each multiplied by its factor."""
        return replace(self, factors=factors.astype(np.float32), log=False)

    def blanked(self, columns: np.ndarray | None) -> Rows:
        """The rows with zeros in this mask of the source's columns; `None` reads all again."""
        return replace(self, blank=columns if columns is not None and columns.any() else None)

    def finite(self) -> Rows:
        """The rows with zeros in place of NaN and infinity."""
        return replace(self, only_finite=True)

    def map(self, func: Callable[..., Any], *aligned: Any) -> Iterator[Any]:
        """The function's result for each block, in order."""
        bounds, parts = self._bounds(), (self, *aligned)
        if any(isinstance(part, Rows) and part.is_dask for part in parts):
            import dask

            tasks = self._tasks(func, aligned, bounds)
            for start in self.track(range(0, len(tasks), DASK_BATCH)):
                yield from dask.compute(*tasks[start : start + DASK_BATCH])
            return

        def run(at: tuple[int, int]) -> Any:
            return func(*(p._read(*at) if isinstance(p, Rows) else p[slice(*at)] for p in parts))

        yield from (threaded if len(bounds) > 1 else map)(run, self.track(bounds))

    def map_beside(self, func: Callable[[Block], Any], job: SideJob | None) -> Iterator[Any]:
        """As `map`, with the job done on the way."""
        if job is None:
            yield from self.map(func)
            return
        for result, other in self.map(partial(_both, func, job.func), *job.aligned):
            job.results.append(other)
            yield result

    def part(self, start: int, stop: int) -> Rows:
        """A stretch of the rows, of which nothing else is read."""
        return replace(self, source=self.source[start:stop], factors=self._factors(start, stop))

    def stack(self, func: Callable[..., Block], *aligned: Any) -> Block:
        """The function's per-cell result for all cells."""
        return concatenate(list(self.map(func, *aligned)))

    def scan(
        self,
        func: Callable[..., tuple[Sequence[Block], Sequence[Any]]],
        *aligned: Any,
        job: SideJob | None = None,
    ) -> tuple[list[Block], list[Any]]:
        """One pass for a function that returns `(per-cell arrays, totals)`: stack, and add up."""
        parts, totals = [], None
        for per_cell, sums in self.map_beside(func, job) if job else self.map(func, *aligned):
            parts.append(per_cell)
            if totals is None:
                totals = [np.array(value, dtype=np.float64) for value in sums]
            else:
                for total, value in zip(totals, sums, strict=True):
                    total += value
        return [concatenate(part) for part in zip(*parts, strict=True)], totals or []

    def take(self, cells: np.ndarray) -> Block:
        """The rows at these increasing positions, in memory."""
        if self.in_memory:
            everyone = len(cells) == self.shape[0]
            factors = None if self.factors is None else self.factors[cells]
            return self._preparation(self.source if everyone else self.source[cells], factors)
        mask = np.zeros(self.shape[0], dtype=bool)
        mask[cells] = True
        return self.stack(_keep, mask)

    def rewrite(self, func: Callable[..., Block], *aligned: Any, n_bytes: float) -> Any:
        """A matrix like this one, from the function's blocks; lazy unless this one is in memory.

        `n_bytes` is the caller's estimate of its size in memory.
        """
        if not self.stays_lazy:
            require_memory(
                2 * n_bytes,
                "The new layer",
                "Install `cellorbit[dask]` and open the file with "
                "`anndata.experimental.read_lazy`, so that the layer stays lazy.",
            )
            return self.stack(func, *aligned)
        import dask.array as da

        bounds = self._bounds()
        empty = np.zeros((0, 0), dtype=np.float32)
        meta = sparse.csr_matrix(empty) if self.is_sparse else empty
        tasks = self._tasks(func, aligned, bounds)
        return da.concatenate(
            [
                da.from_delayed(task, (stop - start, self.shape[1]), dtype=np.float32, meta=meta)
                for task, (start, stop) in zip(tasks, bounds, strict=True)
            ]
        )

    def __matmul__(self, factor: np.ndarray) -> np.ndarray:
        return self.stack(lambda block: block @ factor)

    def cross(self, factor: np.ndarray) -> np.ndarray:
        """The transposed matrix times a cells x columns factor."""
        return reduce(iadd, self.map(lambda block, part: dense(block.T @ part), factor))

    def _bounds(self) -> list[tuple[int, int]]:
        n_cells, n_genes = self.source.shape
        if self.is_dask and len(self.source.chunks[0]) > 1:
            edges = np.cumsum([0, *self.source.chunks[0]]).tolist()
        else:
            # The same bounds however full a sparse matrix is: a tenth is typical of counts.
            width = n_genes // 8 if self.is_sparse else n_genes
            step = int(np.clip(BLOCK_ENTRIES // max(width, 1), 1, MAX_BLOCK_ROWS))
            edges = [0, *range(step, n_cells, step), n_cells]
        return list(pairwise(edges))

    def _read(self, start: int, stop: int) -> Block:
        if sparse.issparse(source := self.source):
            starts = source.indptr[start : stop + 1]
            stored = slice(starts[0], starts[-1])
            raw = _csr(
                source.data[stored], source.indices[stored], starts - starts[0], source.shape[1]
            )
        else:
            raw = source[start:stop]
        return self._preparation(raw, self._factors(start, stop))

    @property
    def _preparation(self) -> Callable[[Any, np.ndarray | None], Block]:
        """What makes a block of some stored rows and their factors. It does not hold the source."""
        return partial(
            _prepare,
            columns=self.columns,
            blank=self.blank,
            only_finite=self.only_finite,
            log=self.log,
        )

    def _factors(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.factors is None else self.factors[start:stop]

    def _tasks(
        self, func: Callable[..., Any], aligned: Sequence[Any], bounds: list[tuple[int, int]]
    ) -> list[Any]:
        from dask import delayed

        arguments = [
            part._delayed(bounds) if isinstance(part, Rows) else [part[a:b] for a, b in bounds]
            for part in (self, *aligned)
        ]
        task = delayed(func, pure=False)
        return [task(*block_arguments) for block_arguments in zip(*arguments, strict=True)]

    def _delayed(self, bounds: list[tuple[int, int]]) -> list[Any]:
        from dask import delayed

        if not self.is_dask:
            return [delayed(partial(self._read, a, b), pure=False)() for a, b in bounds]
        chunks = self.source.rechunk((tuple(b - a for a, b in bounds), -1)).to_delayed()[:, 0]
        prepare = delayed(self._preparation, pure=False)
        return [
            prepare(chunk, self._factors(*at)) for chunk, at in zip(chunks, bounds, strict=True)
        ]


def spread_out(cells: np.ndarray, most: int, *keys: np.ndarray) -> np.ndarray:
    """At most so many of the cells, evenly spaced in the order of the keys (last key first).

    Unlike a random draw, this takes the same cells however the input is ordered.
    """
    if len(cells) <= most:
        return cells
    order = cells[np.lexsort([key[cells] for key in keys])]
    return np.sort(order[np.linspace(0, len(cells) - 1, most).round().astype(int)])
