"""`get.gene_trends`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._adata.columns import listing, obs_column, obs_groups
from .._adata.gene_values import read_genes, read_values
from .._adata.path_cells import clock_times
from .._core.blocks import Block, Rows, entries
from .._core.trends import GRID, bin_rows, smooth
from ._paths import Names, Paths, as_list

if TYPE_CHECKING:
    from anndata import AnnData

#: More groups than this are surely a mistake, such as a column of numbers or of barcodes.
MAX_GROUPS = 60


def gene_trends(
    adata: AnnData,
    *,
    genes: Names,
    paths: Names | None = None,
    groupby: str | None = None,
    layer: str | None = None,
    key: str = "cpvgti",
) -> pd.DataFrame:
    """Smooth trends of genes, or of any number in `obs`, along the paths, with 95% bands.

    All lineages are on one clock, `obs["cpvgti_pseudotime"]`, so a short one ends before 1. A loop
    has its own time, and a periodic trend.

    The bands are pointwise and take the cells to be independent. So they are too narrow for a layer
    that was averaged over neighbours, such as `Ms` or velocity, and they are no test between
    conditions: that is :func:`cellorbit.tl.compare_paths`.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    genes
        Names of genes, or of numeric columns of `obs`, such as `"cyclum_cycling"`.
    paths
        Paths, by ID, by label or by the cell type that they end in; by default all.
    groupby
        A column of `obs`, such as a condition: each of its groups gets a trend of its own.
    layer
        A layer, such as `"velocity"`, whose values are taken as they are. By default `X`, which is
        normalised and logged if it is linear.
    key
        The `key_added` of the paths.

    Returns
    -------
    A row for each `path` (with its `label`), `gene` and `pseudotime` on an even grid, and with
    `groupby` for each `group`. The trend is `mean`, and its band runs from `lower` to `upper`. They
    are NaN where the path has no cells.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="line")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> trend = co.get.gene_trends(adata, genes="true_geodesic")
    >>> bool(trend["mean"].corr(trend["pseudotime"]) > 0.9)
    True
    """
    names, chosen = as_list(genes), require_paths(Paths.read(adata, key, paths))
    times = clock_times(adata, key, chosen.table)
    if groupby is None:
        groups = pd.Categorical.from_codes(np.zeros(adata.n_obs, dtype=int), ["all"])
    else:
        groups = curve_groups(adata, groupby)
    parts = []
    for own, values, known in _read(adata, names, layer):
        limits = (values[known].min(), values[known].max()) if is_column(adata, own[0]) else None
        for code, group in enumerate(groups.categories):
            cells = np.flatnonzero(known & (groups.codes == code))
            binned = bin_rows(Rows(values[cells]), times[cells], chosen.loops)
            for (path, label), trend in zip(
                chosen.table["label"].items(), map(smooth, binned), strict=True
            ):
                band = np.array([trend.mean, trend.lower, trend.upper])
                band = band if limits is None else band.clip(*limits)
                columns = {"path": path, "label": label, "group": group}
                columns |= {
                    "gene": np.repeat(own, len(GRID)),
                    "pseudotime": np.tile(GRID, len(own)),
                }
                columns |= zip(
                    ("mean", "lower", "upper"), (part.T.ravel() for part in band), strict=True
                )
                parts.append(pd.DataFrame(columns))
    table = pd.concat(parts, ignore_index=True)
    order = np.lexsort((pd.Index(names).get_indexer(table["gene"]), pd.factorize(table["path"])[0]))
    return table.iloc[order].reset_index(drop=True).drop(columns=[] if groupby else "group")


def require_paths(paths: Paths) -> Paths:
    """The paths; `ValueError` if the fit found none."""
    if not paths.ids:
        raise ValueError("`tl.cpvgti` found no path in these cells, so there is nothing to follow.")
    return paths


def curve_groups(adata: AnnData, name: str) -> pd.Categorical:
    """A column of `obs` whose groups are few enough to have a curve each."""
    groups = obs_groups(adata, name, allow_missing=True)
    if not 0 < len(groups.categories) <= MAX_GROUPS:
        raise ValueError(
            f"adata.obs[{name!r}] has {len(groups.categories)} different values, and 1 to "
            f"{MAX_GROUPS} can have a curve each. Cut it into groups first."
        )
    return groups


def is_column(adata: AnnData, name: str) -> bool:
    """Whether a name given as a gene stands for a column of `obs`."""
    return name in adata.obs.columns and name not in adata.var_names


def _read(
    adata: AnnData, names: Sequence[str], layer: str | None
) -> Iterator[tuple[list[str], Block, np.ndarray]]:
    """The genes, then each column: names, (cells, names) values, and the cells that have any."""
    if genes := [name for name in names if not is_column(adata, name)]:
        values = read_genes(adata, read_values(adata, layer), genes)
        if not np.isfinite(entries(values)).all():
            bad = np.array(genes)[~np.isfinite(np.ones(adata.n_obs) @ values)]
            raise ValueError(
                f"The layer is NaN or infinite for {listing(bad)}. Choose other genes."
            )
        yield genes, values, np.ones(adata.n_obs, dtype=bool)
    for name in (name for name in names if name not in genes):
        column = obs_column(adata, name, allow_missing=True)
        if not pd.api.types.is_numeric_dtype(column) or column.isna().all():
            raise ValueError(
                f"adata.obs[{name!r}] holds no numbers, so it has no trend. For the share of one "
                f"group, add a column that is True for its cells."
            )
        values = column.to_numpy(dtype=np.float32, na_value=np.nan)
        yield [name], values[:, None], np.isfinite(values)
