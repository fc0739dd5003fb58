"""The expression of a few named genes, quickly: what plots and trends read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.blocks import Block, Rows, entries, spread_out
from .._core.lowrank import reciprocal
from .columns import if_present, obs_column
from .genes import find_genes, require_genes
from .matrices import LARGEST_LOG, Survey, read_gene_matrix, read_matrix, reread_expression

if TYPE_CHECKING:
    from anndata import AnnData

#: About so many cells show whether a matrix holds logs or counts.
GLANCE = 500


def read_genes(adata: AnnData, rows: Rows, genes: Sequence[str]) -> Block:
    """Some named genes, in memory. Of columns that share a name, the most expressed is read."""
    positions = require_genes(adata, genes)
    if adata.var_names[adata.var_names.duplicated()].isin(adata.var_names[positions]).any():
        totals = np.nan_to_num(Survey.of(rows).gene_totals)
        best = find_genes(adata, [[gene] for gene in genes], rank=totals)
        positions = np.where(best < 0, positions, best)
    # An antibody that is asked for by name is shown, though it is no part of any fit.
    return rows.blanked(None).select(positions).take(np.arange(adata.n_obs))


def log_expression(adata: AnnData, params: Mapping[str, Any] | None = None) -> Rows:
    """Log expression, from `X` or from where the fit with these `params` read it."""
    params = params or {}
    rows, cells = read_gene_matrix(adata, params.get("layer")), np.arange(adata.n_obs)
    guessed = params.get("stated_scale") is None and params.get("size_factors") is None
    if rows.in_memory and adata.n_obs > GLANCE and guessed:
        # A survey of all cells takes longer than drawing them.
        glance = Survey.of(Rows(rows.take(spread_out(cells, GLANCE, cells))))
        # If some cells look logged, only a large value in another could change that.
        if glance.guess_scale() == "log" and entries(rows.source).max(initial=0) <= LARGEST_LOG:
            return rows
        # If some hold counts, only the totals are needed.
        if glance.integer and glance.largest > 0 and glance.floor.min() == 0:
            sizes = (rows @ np.ones(adata.n_vars, dtype=np.float32)).astype(float)
            if np.isfinite(sizes).all():
                earlier = _earlier_totals(adata, params)
                sizes = earlier if replace(glance, cell_totals=sizes).follows(earlier) else sizes
                return rows.logged(np.median(sizes[sizes > 0]) * reciprocal(sizes))
    return reread_expression(adata, params).rows


def _earlier_totals(adata: AnnData, params: Mapping[str, Any]) -> np.ndarray | None:
    """The cells' totals when the fit was made, before genes were dropped."""
    column = if_present(params.get("totals_key"), adata.obs.columns)
    return None if column is None else obs_column(adata, column, allow_missing=True).to_numpy(float)


def read_values(adata: AnnData, layer: str | None) -> Rows:
    """Log expression, or a layer as it is."""
    return log_expression(adata) if layer is None else read_matrix(adata, layer)
