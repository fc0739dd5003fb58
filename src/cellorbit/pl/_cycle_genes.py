"""Genes round the cycle."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes

from .. import _log
from .._adata.columns import listing
from .._adata.gene_values import log_expression, read_genes
from .._core.blocks import Rows, dense, spread_out
from .._core.circular import TAU
from .._core.trends import GRID, Trend, bin_rows, smooth
from ..get._paths import Names, as_list
from ..get._top_genes import rhythmic_genes
from ..get._trends import curve_groups
from ._colors import Groups, Palette, read_groups
from ._curves import draw_curve, draw_heatmap, expression_label, finish_heatmaps, heatmap_height
from ._cycle import Cycle
from ._figure import INK, AxesLike, File, Panels, documented, dots, mixed, set_title
from ._legends import BOTTOM, read_legend_loc, shared_legend

if TYPE_CHECKING:
    from anndata import AnnData

#: The cells drawn behind a curve; the curve itself is fitted to all.
MAX_DOTS = 5000
#: As flexible as three harmonics.
MAX_DF = 7


@documented
def cycle_genes(
    adata: AnnData,
    *,
    genes: Names | None = None,
    color: str | None = None,
    palette: Palette = None,
    size: float | None = None,
    legend_loc: str | None = BOTTOM,
    key: str = "cyclum",
    ax: AxesLike | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes | list[Axes]:
    """Log expression against the angle, with a periodic curve and its 95% band: a panel a gene.

    Resting cells are left out. At most 5,000 cells are drawn, but the curves are fitted to all.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cyclum` or :func:`cellorbit.tl.project_cycle`.
    genes
        Names of genes. By default four strongly rhythmic ones that peak at different times, or as
        many as `ax` has Axes.
    color
        A column of `obs`, such as a condition: each of its groups gets a curve of its own.
    {palette}
    {size}
    {legend_loc}
    key
        The `key_added` of the result.
    {ax}
    {show}
    {save}

    Returns
    -------
    The Axes of one gene, or a list of them.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(400, n_genes=400, n_types=2)
    >>> co.tl.cyclum(adata)
    >>> axes = co.pl.cycle_genes(adata, color="cell_type")
    """
    cycle, loc = Cycle.read(adata, key), read_legend_loc(legend_loc)
    expression = log_expression(adata, cycle.record["params"])
    if genes is None:
        n_genes = 4 if ax is None else np.size(ax)  # type: ignore[arg-type]
        genes = rhythmic_genes(adata, key, cycle.record, cycle.angle, expression, n_genes, n_genes)
    genes = as_list(genes)
    values = read_genes(adata, expression, genes)
    if color is None:
        groups = Groups(np.zeros(adata.n_obs, dtype=int), ["all"], np.array([[0.3, 0.5, 0.7, 1]]))
    else:
        curve_groups(adata, color)
        groups = read_groups(adata, color, palette)
    trends = _trends(Rows(values), cycle, groups.codes)
    if short := [name for code, name in enumerate(groups.names) if code not in trends]:
        _log.warning(f"These groups have too few cycling cells for a curve: {listing(short)}.")
    groups = groups.only(list(trends))
    cells = np.flatnonzero(np.isfinite(cycle.angle) & groups.known)
    cells = mixed(spread_out(cells, MAX_DOTS, cycle.angle))
    x, shown = cycle.angle[cells] * cycle.period / TAU, dense(values[cells])

    panels = Panels.make(ax, save, len(genes))
    for index, (panel, gene) in enumerate(zip(panels.axes, genes, strict=True)):
        xy = np.column_stack([x, shown[:, index]])
        dots(panel, xy, size, color=groups.rgba(cells), alpha=0.45)
        for trend, name, own in zip(trends.values(), groups.names, groups.colors, strict=True):
            band = trend.band(index)
            draw_curve(panel, GRID * cycle.period, band, own if color else INK, name, len(trends))
        cycle.mark_axis(panel, lines=True)
        set_title(panel, gene, fontstyle="italic")
    cycle.caution(panels.axes[0])
    panels.label(cycle.label, expression_label([trend.mean for trend in trends.values()]))
    shared_legend(panels, groups.swatches, groups.names, loc if color else None)
    return panels.finish(show)


@documented
def cycle_heatmap(
    adata: AnnData,
    *,
    genes: Names | None = None,
    n_genes: int = 24,
    palette: Palette = None,
    key: str = "cyclum",
    ax: Axes | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes:
    """The periodic curves of many genes, each scaled to its own range, in the order of their peaks.

    Resting cells are left out, and stretches of the cycle that have no cells stay blank.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cyclum` or :func:`cellorbit.tl.project_cycle`.
    genes
        Names of genes; by default strongly rhythmic ones from all round the cycle.
    n_genes
        The most to choose, if `genes` is not given.
    palette
        A colour map or its name.
    key
        The `key_added` of the result.
    {ax}
    {show}
    {save}

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(400, n_genes=400, n_types=2)
    >>> co.tl.cyclum(adata)
    >>> ax = co.pl.cycle_heatmap(adata, n_genes=12)
    """
    cycle = Cycle.read(adata, key)
    expression = log_expression(adata, cycle.record["params"])
    if genes is None:
        genes = rhythmic_genes(adata, key, cycle.record, cycle.angle, expression, n_genes)
    genes = as_list(genes)
    values = Rows(read_genes(adata, expression, genes))
    (trend,) = _trends(values, cycle, np.zeros(adata.n_obs, dtype=int)).values()

    panels = Panels.make(ax, save, min_height=heatmap_height(len(genes)))
    heatmap = draw_heatmap(panels.axes[0], trend.mean, genes, cycle.period, palette)
    cycle.mark_axis(panels.axes[0])
    cycle.caution(panels.axes[0])
    panels.label(cycle.label)
    finish_heatmaps(panels, [heatmap], "Expression")
    return cast(Axes, panels.finish(show))


def _trends(values: Rows, cycle: Cycle, codes: np.ndarray) -> Mapping[int, Trend]:
    """The trends of the groups that have cycling cells enough."""
    member = codes[:, None] == np.arange(codes.max() + 1)
    times = np.where(member, (cycle.angle / TAU).astype(np.float32)[:, None], np.float32("nan"))
    binned = bin_rows(values, times, [True] * member.shape[1])
    trends = {code: smooth(bins, MAX_DF) for code, bins in enumerate(binned) if bins.has_trend}
    if not trends:
        raise ValueError(
            f"There are too few cycling cells for a curve, in all ({np.isfinite(cycle.angle).sum()}"
            f") or in each group."
        )
    return trends
