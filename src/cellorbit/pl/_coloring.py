"""What the name given as `color` stands for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._adata.columns import obs_column, suggestion
from .._adata.gene_values import log_expression, read_genes
from .._adata.genes import find_genes
from .._adata.keys import CpvgtiKeys, CyclumKeys
from .._core.blocks import dense
from ..get._paths import Names, as_list
from ._colors import Coloring, Palette, Values, read_groups
from ._cycle import Cycle

if TYPE_CHECKING:
    from anndata import AnnData


def color_names(color: Names | None) -> list[str | None]:
    """One name for each panel."""
    return [None] if color is None else [*as_list(color)]


def read_coloring(adata: AnnData, color: str, palette: Palette) -> Coloring:
    """A column of `obs`, or the log expression of a gene. A cycle's angle gets cyclic colours."""
    key = color.rpartition("_")[0]
    if key in adata.uns and color in adata.obs.columns and color == CyclumKeys(key).pseudotime:
        record = adata.uns[key]
        if isinstance(record, Mapping) and "has_cycle" in record:
            return Cycle.read(adata, key).coloring(palette)
    if color in adata.obs.columns:
        column = obs_column(adata, color, allow_missing=True)
        if pd.api.types.is_bool_dtype(column) or not pd.api.types.is_numeric_dtype(column):
            return read_groups(adata, color, palette)
        return Values.of(column.to_numpy(dtype=float, na_value=np.nan), color, palette)
    if find_genes(adata, [[color]])[0] < 0:
        hint = suggestion(color, [*adata.obs.columns, *adata.var_names])
        raise KeyError(f"{color!r} is neither a column of adata.obs nor a gene. {hint}")
    values = dense(read_genes(adata, log_expression(adata), [color]))[:, 0]
    return Values.of(values, color, palette)


def trajectory_coloring(
    adata: AnnData, record: Mapping[str, Any], key: str, color: str | None, palette: Palette
) -> Coloring:
    """`color`, or else the `groupby` of a `tl.cpvgti` result, or else its pseudotime."""
    groupby, pseudotime = record["params"].get("groupby"), CpvgtiKeys(key).pseudotime
    if color is None and groupby in adata.obs.columns:
        return read_groups(adata, groupby, palette)
    if color is not None and color != pseudotime:
        return read_coloring(adata, color, palette)
    time = obs_column(adata, pseudotime, allow_missing=True).to_numpy(dtype=float)
    return Values.of(time, "Pseudotime", palette, (0, 1))
