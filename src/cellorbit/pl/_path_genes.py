"""Genes along paths."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .. import get
from .._adata.keys import CpvgtiKeys
from .._adata.matrices import Survey, read_expression, read_matrix
from .._core.trends import GRID, score_genes
from ..get._paths import Names, Paths, as_list, best_first
from ._colors import Palette, path_colors
from ._curves import (
    add_legend,
    add_scale,
    draw_curve,
    draw_heatmap,
    heatmap_height,
    spread_by_peak,
)
from ._figure import AxesLike, Panels, set_title
from ._legends import Entries

if TYPE_CHECKING:
    from anndata import AnnData


def gene_trends(
    adata: AnnData,
    *,
    genes: Names | None = None,
    paths: Names | None = None,
    layer: str | None = None,
    palette: Palette = None,
    key: str = "cpvgti",
    ax: AxesLike | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """The curves of :func:`cellorbit.get.gene_trends`: a panel a gene, and a curve a path.

    Each path has its own pseudotime, so the curves of a shared trunk need not coincide. With more
    than ten paths the bands are left out.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    genes
        Names of genes. By default the best of each path in turn, as
        :func:`cellorbit.get.path_genes` ranks them: four to six, or as many as `ax` has Axes.
    paths
        IDs or labels of paths; by default all.
    layer
        A layer, such as `"velocity"`, to draw as it is; by default log expression.
    palette
        Colours for the paths (a list, or a mapping by ID or label), or a colour map or its name.
    key
        The `key_added` of the paths.
    ax
        An Axes for each gene; by default a new figure.
    show
        Whether to show the figure; by default as `scanpy.settings.autoshow`, unless `ax` is given.

    Returns
    -------
    The Axes of one gene, or a list of them.
    """
    chosen = Paths.read(adata, key, paths)
    if genes is None:
        n_genes = (4 if len(chosen.ids) <= 4 else 6) if ax is None else np.size(ax)  # type: ignore[arg-type]
        scores = _scores(adata, key, chosen, layer)
        turn = scores.groupby("path", sort=False).cumcount()
        genes = list(scores["gene"].iloc[np.argsort(turn, kind="stable")].unique()[:n_genes])
    genes = as_list(genes)
    trends = _trends(adata, key, chosen, genes, layer)
    colors = path_colors(adata, chosen, CpvgtiKeys(key).path, palette)
    drawn = [row for row in zip(chosen.ids, chosen.names, colors, strict=True) if row[0] in trends]

    panels = Panels.make(ax, len(genes))
    for index, (panel, gene) in enumerate(zip(panels.axes, genes, strict=True)):
        for path, name, color in drawn:
            draw_curve(panel, GRID, trends[path][index].T, color, name, len(drawn))
        if layer is not None and panel.dataLim.y0 < 0 < panel.dataLim.y1:
            panel.axhline(0, color="0.75", lw=0.6, zorder=0)
        _mark_axis(panel)
        set_title(panel, gene, fontstyle="italic")
    panels.label("Pseudotime", layer or "Log expression")
    lines = [Line2D([], [], color=color, lw=2) for _, _, color in drawn]
    add_legend(panels, Entries(panels.axes[0], [name for _, name, _ in drawn], lines))
    return panels.finish(show)


def path_heatmap(
    adata: AnnData,
    *,
    genes: Names | None = None,
    n_genes: int = 20,
    paths: Names | None = None,
    layer: str | None = None,
    palette: Palette = None,
    key: str = "cpvgti",
    ax: AxesLike | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """The trends of many genes, in the order of their peaks: a panel a path.

    Each row is scaled to its own range on its own path, so colours say when a gene is high, not how
    high it is.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    genes
        Names of genes. By default each path shows a few genes that set it apart, and those that
        change most clearly in each stretch of it.
    n_genes
        How many to choose for each path, if `genes` is not given.
    paths
        IDs or labels of paths; by default all.
    layer
        A layer, such as `"velocity"`, to draw as it is; by default log expression.
    palette
        A colour map or its name.
    key
        The `key_added` of the paths.
    ax
        An Axes for each path; by default a new figure.
    show
        Whether to show the figure; by default as `scanpy.settings.autoshow`, unless `ax` is given.

    Returns
    -------
    The Axes of one path, or a list of them.
    """
    chosen = Paths.read(adata, key, paths)
    if genes is not None:
        rows = dict.fromkeys(chosen.ids, as_list(genes))
    elif n_genes < 1:
        raise ValueError(f"`n_genes` must be at least 1, not {n_genes}.")
    else:
        scores = _scores(adata, key, chosen, layer).groupby("path", sort=False)
        rows = {path: _cascade(table, n_genes) for path, table in scores}
    every = pd.Index(as_list([gene for names in rows.values() for gene in names]))
    trends = _trends(adata, key, chosen, list(every), layer)
    names = dict(zip(chosen.ids, chosen.names, strict=True))
    drawn = [path for path in rows if path in trends]

    panels = Panels.make(ax, len(drawn), min_height=heatmap_height(max(map(len, rows.values()))))
    for panel, path in zip(panels.axes, drawn, strict=True):
        means = trends[path][every.get_indexer(rows[path]), :, 0]
        image = draw_heatmap(panel, means.T, rows[path], 1, palette)
        _mark_axis(panel)
        set_title(panel, names[path])
    panels.label("Pseudotime")
    add_scale(panels, image, layer or "Expression")
    return panels.finish(show)


def _mark_axis(ax: Axes) -> None:
    ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    ax.set_xlim(0, 1)


def _trends(
    adata: AnnData, key: str, chosen: Paths, genes: list[str], layer: str | None
) -> dict[str, np.ndarray]:
    """Genes x grid x (mean, lower, upper), for each path that has cells enough."""
    table = get.gene_trends(adata, genes=genes, paths=chosen.ids, layer=layer, key=key)
    bands = table[["mean", "lower", "upper"]].to_numpy().reshape(-1, len(genes), len(GRID), 3)
    trends = {
        path: band for path, band in zip(chosen.ids, bands, strict=True) if np.isfinite(band).any()
    }
    if not trends:
        raise ValueError("These paths have too few cells for a trend.")
    return trends


def _scores(adata: AnnData, key: str, chosen: Paths, layer: str | None) -> pd.DataFrame:
    """The genes of these paths, best first: as stored for this fit, or else scored now."""
    stored = adata.uns.get("rank_path_genes")
    source = stored.get("sources", {}).get(key) if isinstance(stored, Mapping) else None
    if source is not None and np.asarray(source).item() == chosen.record["id"]:
        table = get.path_genes(adata, paths=chosen.ids)
    else:
        every = Paths.read(adata, key)
        scores = score_genes(read_expression(adata).rows, every.times, every.loops)
        table = best_first(pd.DataFrame(scores.columns(every.ids, adata.var_names)), chosen.ids)
    if layer is not None:
        survey = Survey.of(read_matrix(adata, layer))
        usable = np.isfinite(survey.gene_totals) & (survey.gene_totals != 0)
        table = table[table["gene"].isin(adata.var_names[usable])]
    if table.empty:
        raise ValueError("These paths have too few cells, or no gene has values, for a trend.")
    return table


def _cascade(scores: pd.DataFrame, n: int) -> list[str]:
    """A path's own markers, then the clearest genes of each stretch of it."""
    scores = scores.drop_duplicates("gene")
    markers = scores[scores["specificity"] > 0].iloc[: n // 4]
    rest = scores.drop(markers.index).nlargest(8 * n, "r2")
    rest = rest.iloc[: max(n, (rest["qval"] < 0.05).sum())]
    chosen = spread_by_peak(rest["peak"].to_numpy(), n - len(markers), 8)
    return [*markers["gene"], *rest["gene"].iloc[chosen]]
