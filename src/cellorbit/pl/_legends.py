"""Legends and colour bars: matplotlib's own, with the users' names as typed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from .._adata.columns import require_key
from ._figure import LITERAL, Panels, font_size, size_in_points, wrapped

RIGHT, BOTTOM, ON_DATA = "right margin", "bottom margin", "on data"
#: How matplotlib puts a legend beside an Axes, and beside all Axes of a figure.
BY_AXES: dict[str, dict[str, Any]] = {
    RIGHT: {"loc": "center left", "bbox_to_anchor": (1, 0.5)},
    BOTTOM: {"loc": "upper center", "bbox_to_anchor": (0.5, 0)},
}
BY_FIGURE = {RIGHT: "outside right center", BOTTOM: "outside lower center"}


def read_legend_loc(legend_loc: str | None, *, on_map: bool = False) -> str | None:
    """The place that the user asked for, or `None` for no legend."""
    if legend_loc is None or legend_loc == "none":
        return None
    require_key(
        legend_loc, [*BY_AXES, *[ON_DATA] * on_map, *Legend.codes], "the places for a legend"
    )
    return legend_loc


def swatch(color: Any) -> Line2D:
    """A dot for a legend."""
    size = 0.7 * font_size("legend.fontsize")
    return Line2D([], [], linestyle="none", marker="o", color=color, markeredgewidth=0, ms=size)


def _legend(
    parent: Any, handles: Sequence[Artist], names: Sequence[str], side: str, room: Any, **place: Any
) -> Legend:
    """A legend in as few columns as fit the height of `room`, or as many as fit its width."""
    names = [wrapped(name) for name in names]
    lines = "\n".join(names).split("\n")
    width, height = room / font_size("legend.fontsize")
    if side == RIGHT:
        n_columns = 1 + 1.3 * len(lines) // height
    else:
        n_columns = width // (2.1 + 0.57 * max(map(len, lines))) if side == BOTTOM else 1
    # Names are set afterwards, as matplotlib leaves out those that start with an underscore.
    legend = parent.legend(
        handles,
        ["-"] * len(names),
        ncols=max(int(n_columns), 1),
        frameon=False,
        handlelength=1,
        handletextpad=0.4,
        columnspacing=0.9,
        labelspacing=0.25,
        borderaxespad=0.2,
        borderpad=0.2,
        numpoints=1,
        **place,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
    return legend


def add_legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], loc: str) -> Legend:
    """A legend in or beside a panel."""
    place = BY_AXES.get(loc, {"loc": loc})
    return _legend(ax, handles, names, loc, size_in_points(ax), **place)


def legend_above(ax: Axes, handles: Sequence[Artist], names: Sequence[str]) -> None:
    """A legend inside a chart, in room that is made for it above the data."""
    legend = _legend(ax, handles, names, BOTTOM, size_in_points(ax), loc="upper center")
    legend.set_in_layout(False)
    share = min(1.1 * legend.get_window_extent().height / ax.bbox.height, 0.6)
    low, high = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(low, low + (high - low) / (1 - share))


def shared_legend(
    panels: Panels, handles: Sequence[Artist], names: Sequence[str], loc: str | None
) -> None:
    """One legend for several charts: at a margin of our own figure, or else in the first."""
    figure = panels.figure
    if loc is None:
        return
    if loc not in BY_FIGURE:
        add_legend(panels.axes[0], handles, names, loc)
    elif figure is None:
        panels.lay_out()
        legend_above(panels.axes[0], handles, names)
    else:
        size = figure.get_size_inches()
        legend = _legend(figure, handles, names, loc, 72 * size, loc=BY_FIGURE[loc])
        extent = np.divide(legend.get_window_extent().size, figure.dpi)
        figure.set_size_inches(size + extent * ([1, 0] if loc == RIGHT else [0, 1]))


def right_inset(ax: Axes, gap: float, width: float, height: float, **options: Any) -> Any:
    """A small Axes beside the middle of a panel's right edge. The lengths are in points."""
    anchor = ax.figure.dpi_scale_trans + ScaledTranslation(1, 0.5, ax.transAxes)  # type: ignore[arg-type]
    return ax.inset_axes(
        (gap / 72, -height / 144, width / 72, height / 72), transform=anchor, **options
    )


def color_bar(ax: Axes, scale: ScalarMappable, label: str, ends: Sequence[str] = ()) -> Colorbar:
    """A slim colour bar at the right of a panel; `ends` name its two ends instead of numbers."""
    font = min(font_size("ytick.labelsize"), font_size("legend.fontsize"))
    height = size_in_points(ax)[1]
    inset = right_inset(ax, 0.6 * font, 0.7 * font, min(max(0.35 * height, 5 * font), 0.8 * height))
    bar = ax.figure.colorbar(scale, cax=inset, ticks=MaxNLocator(3, steps=[1, 2, 5, 10]))
    if ends:
        bar.set_ticks(scale.get_clim(), labels=ends)
    bar.set_label(label, fontsize=font, labelpad=0.3 * font, **LITERAL)
    bar.outline.set_visible(False)
    inset.tick_params(labelsize=font, length=0, pad=0.3 * font)
    inset.grid(False)
    return bar
