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

from .._core.blocks import Block
from .matrices import read_gene_matrix, read_matrix

if TYPE_CHECKING:
    from anndata import AnnData

#: Relative changes below this, such as from saving in half precision, are not changes.
TOLERANCE = 2e-3


def take_checksum(
    adata: AnnData, layers: Sequence[str], genes: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, list[Block]]:
    """The checksum, and from the same pass each layer's rows for some `cells`, with 0 for NaN.

    The checksum is cells x (1 + 2 layers): the code of one of the `genes` (a mask), then each
    layer's code and value. All is kept with the cells, so that it also outlasts a `concat`.
    """
    positions = np.resize(np.flatnonzero(genes), adata.n_obs)
    wanted = np.isin(np.arange(adata.n_obs), cells)
    columns, blocks = [_gene_codes(adata)[positions]], []
    for layer in layers:
        rows = read_gene_matrix(adata, layer).finite()
        (values, block), _ = rows.scan(_values_and_rows, positions, wanted)
        columns += [np.full(adata.n_obs, _code(layer)), values]
        blocks.append(block)
    return np.column_stack(columns).astype(np.float32), blocks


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
            same = np.isclose(now, before, rtol=TOLERANCE, atol=1e-7)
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
    return read_matrix(adata, layer).finite().stack(_one_in_each_row, positions)


def _one_in_each_row(block: Block, positions: np.ndarray) -> np.ndarray:
    return np.asarray(block[np.arange(len(positions)), positions]).ravel()


def _values_and_rows(
    block: Block, positions: np.ndarray, wanted: np.ndarray
) -> tuple[list[Block], tuple[()]]:
    return [_one_in_each_row(block, positions), block[wanted]], ()
