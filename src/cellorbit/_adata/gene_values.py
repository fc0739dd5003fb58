"""The expression of a few named genes, quickly: what plots and trends read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.blocks import Block, Rows, entries
from .genes import find_genes, require_genes
from .matrices import LARGEST_LOG, Survey, read_matrix, reread_expression

if TYPE_CHECKING:
    from anndata import AnnData

#: About so many cells show that a matrix is logged.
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
    rows = read_matrix(adata, params.get("layer"))
    if rows.in_memory and adata.n_obs > GLANCE and params.get("stated_scale") != "linear":
        # A survey of all cells takes longer than drawing them. If some look logged, only a large
        # value in another could change that.
        glance = Survey.of(Rows(rows.take(np.arange(0, adata.n_obs, adata.n_obs // GLANCE))))
        if glance.guess_scale() == "log" and entries(rows.source).max(initial=0) <= LARGEST_LOG:
            return rows
    return reread_expression(adata, params).rows


def read_values(adata: AnnData, layer: str | None) -> Rows:
    """Log expression, or a layer as it is."""
    return log_expression(adata) if layer is None else read_matrix(adata, layer)
