"""Genes that change along each path, or set it apart from the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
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
    """Score every gene for how it changes along each path, sets it apart, and goes with its fate.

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
    `fate_corr`, `fate_pval`, `fate_qval`
        The gene's correlation with the probability of the path's fate, and its test. They are NaN
        for a loop, and for a lineage that is the only one open to its cells.

    Both tests are on normalised counts, whose mean does not depend on sequencing depth. Scaled
    values are tested as they are.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="bifurcation")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> co.tl.rank_path_genes(adata)
    >>> adata.uns["rank_path_genes"]["table"].shape
    (320, 11)
    """
    check_key(adata, key_added, "rank_path_genes")
    record = read_result(adata, key, "cpvgti")
    start = _log.info("ranking genes along paths")
    paths = record["paths"]
    if paths.empty:
        raise ValueError(
            f"adata.uns[{key!r}] has no path, so there are no genes to rank along one."
        )
    times = frame(adata.obsm[CpvgtiKeys(key).paths])[list(paths.index)].to_numpy(dtype=float)
    expression = read_expression(adata, layer=layer, input_scale=input_scale)
    scores = score_genes(
        expression.rows,
        times,
        paths["loop"].tolist(),
        fates=_fates(adata, key, paths.index, times),
        unlog=bool(expression.survey.floor.min() == 0),
    )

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


def _fates(adata: AnnData, key: str, ids: pd.Index, times: np.ndarray) -> np.ndarray | None:
    """Cells x paths: each fate's probability, among the cells of the paths that meet its own."""
    if (slot := CpvgtiKeys(key).fates) not in adata.obsm:
        return None
    fates = frame(adata.obsm[slot]).reindex(columns=ids).to_numpy(dtype=float)
    on_path = np.isfinite(times)
    return np.where(on_path @ (on_path.T @ on_path), fates, np.nan)
