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
from .matrices import read_matrix

if TYPE_CHECKING:
    from anndata import AnnData

#: Relative changes below this, such as from saving in half precision, are not changes.
TOLERANCE = 2e-3


def take_checksum(adata: AnnData, layers: Sequence[str], genes: np.ndarray) -> np.ndarray:
    """Cells x (1 + layers): the code of one of the `genes` (a mask), then the values in it."""
    codes = _gene_codes(adata)
    positions = np.resize(np.flatnonzero(genes), adata.n_obs)
    columns = [_values(adata, layer, positions) for layer in layers]
    return np.column_stack([codes[positions], *columns]).astype(np.float32)


def changed_layer(adata: AnnData, layers: Sequence[str], checksum: np.ndarray) -> str | None:
    """The first of the layers that is still there and differs from its checksum."""
    codes = _gene_codes(adata)
    named = np.flatnonzero(codes >= 0)
    # Genes that are gone get the last position, and are not compared.
    matches = pd.Index(codes[named]).get_indexer(checksum[:, 0].astype(int))
    positions, compared = np.append(named, 0)[matches], matches >= 0
    for layer, before in zip(layers, checksum[:, 1:].T, strict=True):
        if layer in adata.layers:
            same = np.isclose(_values(adata, layer, positions), before, rtol=TOLERANCE, atol=1e-7)
            if not same[compared].all():
                return layer
    return None


def _gene_codes(adata: AnnData) -> np.ndarray:
    """A number for each gene's name, exact in single precision; -1 where genes share one."""
    codes = pd.Index([crc32(str(name).encode()) % 2**24 for name in adata.var_names])
    return np.where(codes.duplicated(keep=False), -1, codes)


def _values(adata: AnnData, layer: str, positions: np.ndarray) -> np.ndarray:
    return read_matrix(adata, layer).finite().stack(_one_in_each_row, positions)


def _one_in_each_row(block: Block, positions: np.ndarray) -> np.ndarray:
    return np.asarray(block[np.arange(len(positions)), positions]).ravel()
