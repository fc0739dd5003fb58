"""Genes round the cycle."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from .. import _log, get
from .._adata.columns import listing
from .._adata.genes import require_genes
from .._adata.keys import CyclumKeys
from .._core.blocks import Rows, dense
from .._core.circular import TAU
from .._core.trends import GRID, Trend, bin_rows, score_genes, smooth
from ..get._paths import Names, as_list, log_expression, read_genes
from ._colors import MAX_ENTRIES, Groups, Palette, read_groups
from ._curves import (
    add_legend,
    add_scale,
    draw_curve,
    draw_heatmap,
    expression_label,
    heatmap_height,
    n_to_show,
    spread_by_peak,
)
from ._cycle import Cycle
from ._figure import INK, AxesLike, Panels, dots, set_title, shuffled

if TYPE_CHECKING:
    from anndata import AnnData

#: The cells drawn behind a curve, or that its gene is chosen on; the curve itself is fitted to all.
MAX_DOTS = 5000
#: As flexible as three harmonics.
MAX_DF = 7


def cycle_genes(
    adata: AnnData,
    *,
    genes: Names | None = None,
    color: str | None = None,
    palette: Palette = None,
    key: str = "cyclum",
    ax: AxesLike | None = None,
    show: bool | None = None,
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
    palette
        Colours for the groups (a list or a mapping), or a colour map or its name.
    key
        The `key_added` of the result.
    ax
        An Axes for each gene; by default a new figure.
    show
        Whether to show the figure; by default as `scanpy.settings.autoshow`, unless `ax` is given.

    Returns
    -------
    The Axes of one gene, or a list of them.
    """
    cycle = Cycle.read(adata, key)
    expression = log_expression(adata, cycle.record["params"])
    if genes is None:
        n_genes = 4 if ax is None else np.size(ax)  # type: ignore[arg-type]
        genes = _top_genes(adata, key, cycle, expression, n_genes, n_genes)
    genes = as_list(genes)
    values = read_genes(adata, expression, genes)
    if color is None:
        groups = Groups(np.zeros(adata.n_obs, dtype=int), ["all"], np.array([[0.3, 0.5, 0.7, 1]]))
    else:
        groups = read_groups(adata, color, palette)
        if len(groups.names) > MAX_ENTRIES:
            raise ValueError(
                f"adata.obs[{color!r}] has {len(groups.names)} different values, too many for a "
                f"curve each. Cut it into groups first."
            )
    trends = _trends(Rows(values), cycle, groups.codes)
    if short := [name for code, name in enumerate(groups.names) if code not in trends]:
        _log.warning(f"These groups have too few cycling cells for a curve: {listing(short)}.")
    groups = groups.only(list(trends))
    cells = shuffled(np.flatnonzero(np.isfinite(cycle.angle) & groups.known), MAX_DOTS)
    x, shown = cycle.angle[cells] * cycle.period / TAU, dense(values[cells])

    panels = Panels.make(ax, len(genes))
    for index, (panel, gene) in enumerate(zip(panels.axes, genes, strict=True)):
        xy = np.column_stack([x, shown[:, index]])
        dots(panel, xy, color=groups.rgba(cells), alpha=0.45)
        for trend, name, own in zip(trends.values(), groups.names, groups.colors, strict=True):
            band = trend.band(index)
            draw_curve(panel, GRID * cycle.period, band, own if color else INK, name, len(trends))
        for _, start, _ in cycle.phases[1:]:
            panel.axvline(start, color="0.85", lw=0.6, zorder=0)
        cycle.mark_axis(panel)
        set_title(panel, gene, fontstyle="italic")
    cycle.caution(panels.axes[0])
    panels.label(cycle.label, expression_label(trends.values()))
    add_legend(panels, groups.key(panels.axes[0]) if color else None)
    return panels.finish(show)


def cycle_heatmap(
    adata: AnnData,
    *,
    genes: Names | None = None,
    n_genes: int = 24,
    palette: Palette = None,
    key: str = "cyclum",
    ax: Axes | None = None,
    show: bool | None = None,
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
    ax
        Where to draw; by default a new figure.
    show
        Whether to show the figure; by default as `scanpy.settings.autoshow`, unless `ax` is given.

    Returns
    -------
    The Axes.
    """
    cycle = Cycle.read(adata, key)
    expression = log_expression(adata, cycle.record["params"])
    genes = as_list(_top_genes(adata, key, cycle, expression, n_genes) if genes is None else genes)
    values = Rows(read_genes(adata, expression, genes))
    (trend,) = _trends(values, cycle, np.zeros(adata.n_obs, dtype=int)).values()

    panels = Panels.make(ax, min_height=heatmap_height(len(genes)))
    image = draw_heatmap(panels.axes[0], trend.mean, genes, cycle.period, palette)
    cycle.mark_axis(panels.axes[0])
    cycle.caution(panels.axes[0])
    panels.label(cycle.label)
    add_scale(panels, image, "Expression")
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


def _top_genes(
    adata: AnnData, key: str, cycle: Cycle, expression: Rows, n: int, least: int = 1
) -> list[str]:
    """Rhythmic genes with peaks all round the cycle, in the order of those."""
    if n < 1:
        raise ValueError(f"`n_genes` must be at least 1, not {n}.")
    cells = np.sort(shuffled(np.flatnonzero(np.isfinite(cycle.angle)), MAX_DOTS))
    sample = Rows(expression.take(cells))
    if CyclumKeys(key).peak in cycle.record["slots"].get("var", []):
        table = get.cycle_genes(adata, key=key).dropna(subset="peak")
    else:
        # A projected cycle has no scores of its own.
        scores = score_genes(sample, cycle.angle[cells, None] / TAU, [True])
        columns = {"r2": scores.r2, "qval": scores.qval, "peak": TAU * scores.peak}
        table = pd.DataFrame({name: own[0] for name, own in columns.items()}, adata.var_names)
        table = table.fillna({"peak": 0}).sort_values("qval", kind="stable")
    table = table.iloc[: min(n_to_show(table["qval"].to_numpy(), least), 2 * n + 150)]
    # By `r2` alone, housekeeping genes that barely move, but have little noise, would come first.
    values = sample.source[:, require_genes(adata, list(table.index))]
    strength = table["r2"].to_numpy() * dense(values).std(axis=0)
    table = table.iloc[np.argsort(-strength, kind="stable")[: 2 * n + 30]]
    chosen = table.iloc[spread_by_peak(table["peak"].to_numpy() / TAU, n, 8)]
    return list(chosen.sort_values("peak").index)
