"""Genes along paths."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .. import get
from .._adata.columns import obs_column
from .._adata.keys import CpvgtiKeys
from .._adata.matrices import Survey
from .._adata.velocity import velocity_genes
from .._core.blocks import Rows
from .._core.trends import GRID, Trend, score_genes
from ..get._paths import Names, Paths, as_list, best_first, fit_trends, log_expression, read_values
from ._colors import Palette, path_colors
from ._curves import (
    add_legend,
    add_scale,
    draw_curve,
    draw_heatmap,
    expression_label,
    heatmap_height,
    n_to_show,
    path_names,
    spread_by_peak,
)
from ._figure import AxesLike, Panels, set_title, shuffled
from ._legends import Entries

if TYPE_CHECKING:
    from anndata import AnnData

#: Without a stored ranking, genes are chosen on about this many cells. Their curves come from all.
SCORED = 5000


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
        Names of genes. By default those that set each path apart, or failing those, that change
        most clearly along it: four to six, or as many as `ax` has Axes.
    paths
        Paths, by ID, by label or by the cell type that they end in; by default all.
    layer
        A layer, such as `"velocity"`, to draw as it is; by default log expression.
    palette
        Colours for the paths (a list, or a mapping by name), or a colour map or its name.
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
    chosen, source = Paths.read(adata, key, paths), read_values(adata, layer)
    if genes is None:
        n_genes = (4 if len(chosen.ids) <= 4 else 6) if ax is None else np.size(ax)  # type: ignore[arg-type]
        scores = _scores(adata, source, layer, key, chosen).groupby("path", sort=False)
        turns = zip_longest(*(_cascade(table, n_genes, n_genes) for _, table in scores))
        genes = as_list([gene for turn in turns for gene in turn if gene is not None])[:n_genes]
    genes = as_list(genes)
    trends = _trends(adata, source, genes, chosen)
    colors = path_colors(adata, chosen, CpvgtiKeys(key).path, palette)
    rows = zip(chosen.ids, path_names(chosen), colors, strict=True)
    drawn = [row for row in rows if row[0] in trends]

    panels = Panels.make(ax, len(genes))
    for index, (panel, gene) in enumerate(zip(panels.axes, genes, strict=True)):
        for path, name, color in drawn:
            draw_curve(panel, GRID, trends[path].band(index), color, name, len(drawn))
        if layer is not None and panel.dataLim.y0 < 0 < panel.dataLim.y1:
            panel.axhline(0, color="0.75", lw=0.6, zorder=0)
        _mark_axis(panel)
        set_title(panel, gene, fontstyle="italic")
    panels.label("Pseudotime", layer or expression_label(trends.values()))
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
        The most to choose for each path, if `genes` is not given.
    paths
        Paths, by ID, by label or by the cell type that they end in; by default all.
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
    chosen, source = Paths.read(adata, key, paths), read_values(adata, layer)
    if genes is not None:
        rows = dict.fromkeys(chosen.ids, as_list(genes))
    elif n_genes < 1:
        raise ValueError(f"`n_genes` must be at least 1, not {n_genes}.")
    else:
        scores = _scores(adata, source, layer, key, chosen).groupby("path", sort=False)
        rows = {path: _cascade(table, n_genes, n_genes // 4) for path, table in scores}
    every = pd.Index(as_list([gene for names in rows.values() for gene in names]))
    trends = _trends(adata, source, list(every), chosen)
    names = dict(zip(chosen.ids, path_names(chosen), strict=True))
    drawn = [path for path in rows if path in trends]

    panels = Panels.make(ax, len(drawn), min_height=heatmap_height(max(map(len, rows.values()))))
    for panel, path in zip(panels.axes, drawn, strict=True):
        means = trends[path].mean[:, every.get_indexer(rows[path])]
        image = draw_heatmap(panel, means, rows[path], 1, palette)
        _mark_axis(panel)
        set_title(panel, names[path])
    panels.label("Pseudotime")
    add_scale(panels, image, layer or "Expression")
    return panels.finish(show)


def _mark_axis(ax: Axes) -> None:
    ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    ax.set_xlim(0, 1)


def _trends(adata: AnnData, source: Rows, genes: list[str], chosen: Paths) -> dict[str, Trend]:
    """The trends of the paths that have cells enough."""
    fitted = zip(chosen.ids, fit_trends(adata, source, genes, chosen), strict=True)
    trends = {path: trend for path, trend in fitted if np.isfinite(trend.r2).all()}
    if not trends:
        raise ValueError("These paths have too few cells for a trend.")
    return trends


def _scores(
    adata: AnnData, source: Rows, layer: str | None, key: str, chosen: Paths
) -> pd.DataFrame:
    """The genes of these paths, best first: as stored for this fit, or else scored now."""
    stored = adata.uns.get("rank_path_genes")
    fit = stored.get("sources", {}).get(key) if isinstance(stored, Mapping) else None
    if fit is not None and np.asarray(fit).item() == chosen.record["id"]:
        table = get.path_genes(adata, paths=chosen.ids)
    else:
        rows = source if layer is None else log_expression(adata)
        every, cells = Paths.read(adata, key), _sample(adata, key)
        scores = score_genes(Rows(rows.take(cells)), every.times[cells], every.loops)
        table = best_first(pd.DataFrame(scores.columns(every.ids, adata.var_names)), chosen.ids)
    if layer is not None:
        survey = Survey.of(source)
        usable = np.isfinite(survey.gene_totals) & survey.expressed
        usable &= velocity_genes(adata, layer)
        table = table[table["gene"].isin(adata.var_names[usable])]
    if table.empty:
        raise ValueError("These paths have too few cells, or no gene has values, for a trend.")
    return table


def _sample(adata: AnnData, key: str) -> np.ndarray:
    """Cells from each population in turn, so that a rare end keeps its own."""
    cells = shuffled(np.arange(adata.n_obs))
    population = obs_column(adata, CpvgtiKeys(key).population, allow_missing=True)
    turn = pd.Series(cells).groupby(pd.factorize(population)[0][cells]).cumcount()
    return np.sort(cells[np.argsort(turn.to_numpy(), kind="stable")[:SCORED]])


def _cascade(scores: pd.DataFrame, n: int, n_markers: int) -> list[str]:
    """Up to so many of a path's own markers, then the clearest genes of each stretch of it."""
    scores = scores.drop_duplicates("gene")
    markers = scores[scores["specificity"] > 0].iloc[:n_markers]
    rest = scores.drop(markers.index).nlargest(8 * n, "r2")
    # Noise is let in only to fill a panel a gene, where it shows for what it is.
    rest = rest.iloc[: n_to_show(rest["qval"].to_numpy(), n if n_markers == n else 1)]
    chosen = spread_by_peak(rest["peak"].to_numpy(), n - len(markers), 8)
    return [*markers["gene"], *rest["gene"].iloc[chosen]]
