"""Genes that change along each path, or set it apart from the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from .. import _log
from .._adata.columns import frame, listing
from .._adata.keys import CpvgtiKeys
from .._adata.matrices import Scale, read_expression
from .._adata.results import check_key, read_result, store
from .._core.trends import score_genes

if TYPE_CHECKING:
    from anndata import AnnData


def rank_path_genes(
    adata: AnnData,
    *,
    key: str = "cpvgti",
    layer: str | None = None,
    input_scale: Scale = "auto",
    key_added: str = "rank_path_genes",
    copy: bool = False,
) -> AnnData | None:
    """Score every gene for how it changes along each path, and for how it sets the path apart.

    A smoothing spline, periodic on a loop, is fitted to the log expression of each gene against
    the pseudotime of each path. Read the result with :func:`cellorbit.get.path_genes`.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    key
        The `key_added` of that result.
    layer
        The layer that holds the expression; by default `X`.
    input_scale
        Whether the expression is `"linear"`, and is to be normalised and logged, or `"log"`.
    key_added
        Where in `uns` to store the result.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    The copy if `copy`, else `None`. Writes `uns[key_added]`, with `params` and `table`, which has
    a row for each `path` and `gene`, and these columns:

    `specificity`
        How much higher the gene gets on this path than anywhere on any other, in log expression:
        the top of its lower band here, less the top of its upper bands there. Positive for a
        marker of the path; NaN if there is no other path.
    `amplitude`, `peak`
        The range of the trend, and the pseudotime at which it is highest.
    `r2`
        The share of the gene's variance on the path that the trend explains.
    `pval`, `qval`
        A test of a flat trend, and its Benjamini-Hochberg adjustment within the path. The
        pseudotime was inferred from these same cells and genes, so they are optimistic.
    """
    check_key(adata, key_added, "rank_path_genes")
    record = read_result(adata, key, "cpvgti")
    start = _log.info("ranking genes along paths")
    paths = record["paths"]
    times = frame(adata.obsm[CpvgtiKeys(key).paths])[list(paths.index)].to_numpy(dtype=float)
    expression = read_expression(adata, layer=layer, input_scale=input_scale)
    scores = score_genes(expression.rows, times, paths["loop"].tolist())

    if not scores.fitted.any():
        raise ValueError("No path has cells enough for a trend. Use the object that was fitted.")
    if not scores.fitted.all():
        short = listing(paths.index[~scores.fitted])
        _log.warning(f"These paths have too few cells for a trend, and are left out: {short}.")
    table = pd.DataFrame(scores.columns(paths.index, adata.var_names))
    result = store(
        adata,
        key_added,
        "rank_path_genes",
        {"params": {"key": key, **expression.params}, "table": table},
        sources={key: record["id"]},
        copy=copy,
    )
    _log.info(f"    finished: added uns[{key_added!r}]", since=start)
    return result
