"""Genes along paths."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import get
from ..get._paths import Names, Paths, as_list
from ..get._top_genes import cascade_genes, marker_genes
from ..get._trends import is_column, require_paths
from ._colors import Palette, named_colors, path_colors
from ._curves import (
    draw_curve,
    draw_heatmap,
    expression_label,
    finish_heatmaps,
    heatmap_height,
    path_names,
    paths_to_draw,
    strokes,
)
from ._figure import LITERAL, AxesLike, File, Panels, documented, set_title, wrapped
from ._legends import BOTTOM, read_legend_loc, shared_legend

if TYPE_CHECKING:
    from anndata import AnnData


@documented
def gene_trends(
    adata: AnnData,
    *,
    genes: Names | None = None,
    paths: Names | None = None,
    groupby: str | None = None,
    layer: str | None = None,
    palette: Palette = None,
    legend_loc: str | None = BOTTOM,
    key: str = "cpvgti",
    ax: AxesLike | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes | list[Axes]:
    """The curves of :func:`cellorbit.get.gene_trends`: a panel a gene, and a curve a path.

    With `groupby`, there is a panel for each gene on each path, and a curve for each group. The
    lineages share one clock, so their trunk peaks in one place. More than six curves have no bands.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    genes
        Names of genes, or of numeric columns of `obs`: `"cyclum_cycling"` shows where cells leave
        the cycle. By default the genes that set each path apart, or failing those, that change most
        clearly along it: four to six, or as many as `ax` has room for.
    {paths}
    groupby
        A column of `obs`, such as a condition. The bands say how well its cells fix each curve; the
        test between samples is :func:`cellorbit.tl.compare_paths`.
    layer
        A layer, such as `"velocity"`, to draw as it is; by default log expression.
    {palette}
    {legend_loc}
    key
        The `key_added` of the paths.
    {ax}
    {show}
    {save}

    Returns
    -------
    The Axes, or a list of them; with `groupby`, each gene's paths in turn.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="bifurcation")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> adata.obs["sex"] = np.tile(["female", "male"], 300)
    >>> axes = co.pl.gene_trends(adata, genes="true_progress", groupby="sex")
    """
    chosen, loc = _read_paths(adata, key, paths), read_legend_loc(legend_loc)
    if genes is None:
        per_gene = len(chosen.ids) if groupby else 1
        n_genes = 4 if len(chosen.ids) <= 4 or groupby else 6
        n_genes = n_genes if ax is None else max(np.size(ax) // per_gene, 1)  # type: ignore[arg-type]
        genes = marker_genes(adata, key, chosen, layer, n_genes)
    genes = as_list(genes)
    table = _trends(adata, key, chosen, genes, layer, groupby)
    names = dict(zip(chosen.ids, path_names(chosen), strict=True))
    drawn = list(table["path"].unique())
    if groupby is None:
        colors = dict(zip(chosen.ids, path_colors(adata, chosen, key, palette), strict=True))
        curves = {path: (names[path], colors[path]) for path in drawn}
    else:
        groups = list(table["group"].unique())
        colors = dict(zip(groups, named_colors(adata, groupby, groups, palette), strict=True))
        curves = {group: (group, colors[group]) for group in groups}

    slots = [(gene, path) for gene in genes for path in (drawn if groupby else [None])]
    n_columns = len(drawn) if groupby and len(drawn) > 1 else None
    panels = Panels.make(ax, save, len(slots), n_columns=n_columns)
    unit = layer or expression_label(table.loc[table["gene"].isin(adata.var_names), "mean"])
    columns = [gene for gene in genes if is_column(adata, gene)]
    for index, (panel, (gene, path)) in enumerate(zip(panels.axes, slots, strict=True)):
        own = table[(table["gene"] == gene) & ((table["path"] == path) | (path is None))]
        for curve, rows in own.groupby("group" if groupby else "path", sort=False):
            name, color = curves[curve]
            band = rows[["mean", "lower", "upper"]].to_numpy().T
            draw_curve(panel, rows["pseudotime"].to_numpy(), band, color, name, len(curves))
        if layer is not None and panel.dataLim.y0 < 0 < panel.dataLim.y1:
            panel.axhline(0, color="0.75", lw=0.6, zorder=0)
        _mark_axis(panel, 0, 1)
        font = "normal" if gene in columns else "italic"
        if n_columns is None:
            set_title(panel, gene, fontstyle=font)
            if gene not in columns and (columns or index % panels.n_columns == 0):
                panel.set_ylabel(unit, **LITERAL)
            continue
        # A grid of genes by paths.
        if index % n_columns:
            panel.sharey(panels.axes[index - index % n_columns])
        if index % n_columns == 0 or panels.figure is None:
            panel.set_ylabel(gene if gene in columns else f"{gene}\n{unit}", **LITERAL)
        if index < n_columns or panels.figure is None:
            set_title(panel, wrapped(names[str(path)]))
    panels.label("Pseudotime")
    entries, shades = zip(*curves.values(), strict=True)
    shared_legend(panels, strokes(shades), entries, loc)
    return panels.finish(show)


@documented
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
    save: File | None = None,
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
    {paths}
    layer
        A layer, such as `"velocity"`, to draw as it is; by default log expression.
    palette
        A colour map or its name.
    key
        The `key_added` of the paths.
    {ax}
    {show}
    {save}

    Returns
    -------
    The Axes of one path, or a list of them.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="bifurcation")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> ax = co.pl.path_heatmap(adata, paths="Neuron", n_genes=12)
    """
    chosen = _read_paths(adata, key, paths)
    if genes is None:
        rows = cascade_genes(adata, key, chosen, layer, n_genes)
    else:
        rows = dict.fromkeys(chosen.ids, as_list(genes))
    every = as_list([gene for names in rows.values() for gene in names])
    table = _trends(adata, key, chosen, every, layer, None)
    names = dict(zip(chosen.ids, path_names(chosen), strict=True))
    drawn = [path for path in table["path"].unique() if path in rows]

    height = heatmap_height(max(map(len, rows.values())))
    panels, heatmaps = Panels.make(ax, save, len(drawn), shape=(18, 12), min_height=height), []
    for panel, path in zip(panels.axes, drawn, strict=True):
        means = table[table["path"] == path].pivot(
            index="pseudotime", columns="gene", values="mean"
        )
        heatmaps.append(draw_heatmap(panel, means[rows[path]].to_numpy(), rows[path], 1, palette))
        _mark_axis(panel, *means.dropna(how="all").index[[0, -1]])
        set_title(panel, names[path])
    panels.label("Pseudotime")
    finish_heatmaps(panels, heatmaps, layer or "Expression")
    return panels.finish(show)


def _read_paths(adata: AnnData, key: str, paths: Names | None) -> Paths:
    """The paths to draw. If none has any support, all are drawn, and marked as such."""
    chosen = paths_to_draw(adata, key, paths)
    return chosen if chosen.ids else require_paths(Paths.read(adata, key))


def _mark_axis(ax: Axes, start: float, end: float) -> None:
    ticks = [0, 0.5, 1] if end - start == 1 else [0, 0.25, 0.5, 0.75, 1]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.set_xlim(start, end)


def _trends(
    adata: AnnData, key: str, paths: Paths, genes: list[str], layer: str | None, groupby: str | None
) -> pd.DataFrame:
    """The table of `get.gene_trends`, without the paths that have too few cells for any."""
    table = get.gene_trends(
        adata, genes=genes, paths=paths.ids, groupby=groupby, layer=layer, key=key
    )
    table = table[table.groupby("path")["mean"].transform("count") > 0]
    if table.empty:
        raise ValueError("These paths have too few cells for a trend.")
    return table
