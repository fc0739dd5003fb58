"""Notice that layers have changed, however cells and genes were selected or reordered since.

Each cell keeps the layers' values in one gene, and the cells take turns through the genes. So any
subset that is large enough to analyse still holds values to compare.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np
import pandas as pd

from .._core.blocks import Block, SideJob, concatenate, entries, with_entries
from .matrices import read_matrix

if TYPE_CHECKING:
    from anndata import AnnData

#: Relative changes below this, such as from saving in half precision, are not changes.
TOLERANCE = 2e-3
#: Of a large layer on disk, only so many stretches of so many cells are compared.
N_STRETCHES, STRETCH_CELLS = 4, 500


class Checksum:
    """The `jobs` that take the checksum of some layers, each during a pass over its layer.

    They also keep the rows of some `cells`. `genes` is a mask of those to take values of.
    """

    def __init__(
        self, adata: AnnData, layers: Sequence[str], genes: np.ndarray, cells: np.ndarray
    ) -> None:
        positions = np.resize(np.flatnonzero(genes | ~genes.any()), adata.n_obs)
        wanted = np.isin(np.arange(adata.n_obs), cells)
        self.layers, self.genes = layers, _gene_codes(adata)[positions]
        self.jobs = [SideJob(_values_and_rows, (positions, wanted)) for _ in layers]

    @property
    def table(self) -> np.ndarray:
        """Cells x (1 + 2 layers): the code of a gene, then each layer's code and value.

        All is kept with the cells, so that it also outlasts a `concat`.
        """
        columns = [self.genes]
        for layer, job in zip(self.layers, self.jobs, strict=True):
            values = np.concatenate([values for values, _ in job.results])
            columns += [np.full(len(values), _code(layer)), values]
        return np.column_stack(columns).astype(np.float32)

    @property
    def rows(self) -> list[Block]:
        """Each layer's rows of the cells, with 0 for NaN."""
        return [concatenate([rows for _, rows in job.results]) for job in self.jobs]


def changed_layer(adata: AnnData, checksum: np.ndarray) -> str | None:
    """The first layer that is still there and differs from its checksum."""
    codes = _gene_codes(adata)
    named = np.flatnonzero(codes >= 0)
    matches = pd.Index(codes[named], dtype=float).get_indexer(checksum[:, 0])
    # A cell whose gene is gone reads the first gene, and is not compared.
    positions = np.append(named, 0)[matches]
    layers = {_code(name): name for name in adata.layers if name is not None}
    for layer_codes, before in zip(checksum[:, 1::2].T, checksum[:, 2::2].T, strict=True):
        for code in layers.keys() & set(np.unique(layer_codes).tolist()):
            now = _values(adata, layers[code], positions)
            same = np.isclose(now, before, rtol=TOLERANCE, atol=1e-7) | np.isnan(now)
            if not same[(matches >= 0) & (layer_codes == code)].all():
                return layers[code]
    return None


def _code(name: str) -> int:
    """A number for a name, exact in single precision."""
    return crc32(str(name).encode()) % 2**24


def _gene_codes(adata: AnnData) -> np.ndarray:
    """Each gene's code; -1 where genes share one."""
    codes = pd.Index([_code(name) for name in adata.var_names])
    return np.where(codes.duplicated(keep=False), -1, codes)


def _values(adata: AnnData, layer: str, positions: np.ndarray) -> np.ndarray:
    """Each cell's value in its gene; NaN for cells that are not looked at."""
    rows = read_matrix(adata, layer)
    if rows.in_memory or adata.n_obs <= N_STRETCHES * STRETCH_CELLS:
        return rows.stack(_one_in_each_row, positions)
    values = np.full(adata.n_obs, np.nan)
    for start in np.linspace(0, adata.n_obs - STRETCH_CELLS, N_STRETCHES, dtype=int):
        cells = slice(start, start + STRETCH_CELLS)
        values[cells] = rows.part(cells.start, cells.stop).stack(_one_in_each_row, positions[cells])
    return values


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _one_in_each_row(block: Block, positions: np.ndarray) -> np.ndarray:
    return _finite(np.asarray(block[np.arange(len(positions)), positions]).ravel())


def _values_and_rows(block: Block, positions: np.ndarray, wanted: np.ndarray) -> list[Block]:
    rows = block[wanted]
    return [_one_in_each_row(block, positions), with_entries(rows, _finite(entries(rows)))]
