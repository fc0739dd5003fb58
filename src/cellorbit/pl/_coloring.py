"""What the name given as `color` stands for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pandas as pd

from .._adata.columns import obs_column, suggestion
from .._adata.gene_values import log_expression, read_genes
from .._adata.genes import find_genes
from .._adata.keys import CpvgtiKeys, CyclumKeys
from .._core.blocks import dense
from ..get._paths import Names, Paths, as_list
from ._colors import Coloring, Groups, Palette, Values, path_colors, read_groups
from ._cycle import Cycle

if TYPE_CHECKING:
    from anndata import AnnData

#: A plot's own colours for some names, and for none; `None` for any other name.
Special: TypeAlias = Callable[[str | None], Coloring | None]


def color_names(color: Names | None) -> list[str | None]:
    """One name for each panel."""
    return [None] if color is None else [*as_list(color)]


def read_colorings(
    adata: AnnData, names: Sequence[str | None], palette: Palette, special: Special
) -> list[Coloring]:
    """Each name as a column of `obs` or a gene's log expression, unless `special` knows better."""
    found = {name: special(name) for name in names}
    for name in names:
        if found[name] is None and name in adata.obs.columns:
            found[name] = _read_column(adata, str(name), palette)
    if genes := [str(name) for name in names if found[name] is None]:
        for gene in genes:
            if find_genes(adata, [[gene]])[0] < 0:
                hint = suggestion(gene, [*adata.obs.columns, *adata.var_names])
                raise KeyError(f"{gene!r} is neither a column of adata.obs nor a gene. {hint}")
        values = dense(read_genes(adata, log_expression(adata), genes))
        found |= {
            gene: Values.of(own, gene, palette) for gene, own in zip(genes, values.T, strict=True)
        }
    return [coloring for coloring in found.values() if coloring is not None]


def _read_column(adata: AnnData, name: str, palette: Palette) -> Coloring:
    """Groups or numbers. A cycle's angle gets cyclic colours."""
    key = name.rpartition("_")[0]
    if key in adata.uns and name == CyclumKeys(key).pseudotime:
        record = adata.uns[key]
        if isinstance(record, Mapping) and "has_cycle" in record:
            return Cycle.read(adata, key).coloring(palette)
    column = obs_column(adata, name, allow_missing=True)
    if pd.api.types.is_bool_dtype(column) or not pd.api.types.is_numeric_dtype(column):
        return read_groups(adata, name, palette)
    return Values.of(column.to_numpy(dtype=float, na_value=np.nan), name, palette)


def angle_by_default(adata: AnnData, key: str, palette: Palette) -> Special:
    """No name stands for the angle of this `tl.cyclum` result."""
    return lambda name: Cycle.read(adata, key).coloring(palette) if name is None else None


def trajectory_names(adata: AnnData, key: str, paths: Paths, palette: Palette) -> Special:
    """The columns of a `tl.cpvgti` result. No name stands for its `groupby`, or its pseudotime."""
    groupby, keys = paths.record["params"].get("groupby"), CpvgtiKeys(key)

    def special(name: str | None) -> Coloring | None:
        if name is None and groupby in adata.obs.columns:
            return read_groups(adata, groupby, palette)
        if name in {None, keys.pseudotime}:
            time = obs_column(adata, keys.pseudotime, allow_missing=True).to_numpy(dtype=float)
            return Values.of(time, "Pseudotime", palette, (0, 1))
        if name in {keys.path, keys.lineage} and paths.ids:
            own = pd.Index(paths.ids).get_indexer(obs_column(adata, keys.path, allow_missing=True))
            return Groups(own, paths.names, path_colors(adata, paths, key, palette))
        return None

    return special
