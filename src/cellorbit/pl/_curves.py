"""Trends as curves and as heatmaps, along a cycle or a path."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from .. import _log
from .._adata.columns import listing
from .._core.lowrank import reciprocal
from ..get._paths import Names, Paths
from ._colors import Palette, color_map
from ._figure import LITERAL, SMALLEST_FONT, Panels, font_size, plain_chart, size_in_points
from ._legends import color_bar

if TYPE_CHECKING:
    from anndata import AnnData

#: A heatmap's row, in units of the font size of its name.
ROW = 1.15
#: Bands of more curves than this would hide the curves.
MAX_BANDS = 6
#: A path with less support than the first is marked wherever it is drawn. With less than the
#: second, it is drawn only if the user names it.
DOUBTFUL, UNSUPPORTED = 0.5, 0.1


def paths_to_draw(adata: AnnData, key: str, paths: Names | None) -> Paths:
    """The paths that the user named, or else all that have some support."""
    chosen = Paths.read(adata, key, paths)
    kept = ~(chosen.table["support"] < UNSUPPORTED).to_numpy(dtype=bool)
    if paths is not None or kept.all():
        return chosen
    _log.warning(
        f"These paths have next to no support, and are drawn only if you name them in `paths`: "
        f"{listing(chosen.table['label'][~kept])}."
    )
    return replace(chosen, ids=list(chosen.table.index[kept]), times=chosen.times[:, kept])


def path_names(paths: Paths) -> list[str]:
    """The paths' names, with their support if that is low."""
    return [
        f"{name}\n(support {support:.2f})" if support < DOUBTFUL else name
        for name, support in zip(paths.names, paths.table["support"], strict=True)
    ]


def strokes(colors: Any) -> list[Line2D]:
    """A line of each colour, for a legend."""
    return [Line2D([], [], color=color, lw=2) for color in colors]


def draw_curve(ax: Axes, x: np.ndarray, band: np.ndarray, color: Any, name: str, of: int) -> None:
    """One of so many trends; the rows of `band` are its mean, lower and upper limit."""
    if of <= MAX_BANDS:
        ax.fill_between(x, *band[1:], color=color, alpha=0.22, lw=0, zorder=2)
    ax.plot(x, band[0], color=color, lw=1.5 if of <= MAX_BANDS else 0.9, label=name, zorder=3)
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    plain_chart(ax)


def expression_label(means: Any) -> str:
    """A name for the axis. Values below zero are no longer plain logs of expression."""
    return "Expression" if (np.asarray(means) < 0).any() else "Log expression"


def heatmap_height(n_genes: int) -> float:
    """The height, in units of the font size, at which a heatmap can name every gene."""
    return 0.8 * ROW * min(n_genes, 100) + 6


def draw_heatmap(
    ax: Axes, curves: np.ndarray, genes: Sequence[str], period: float, palette: Palette
) -> tuple[AxesImage, list[str]]:
    """Trends (grid, genes), each scaled to [0, 1], as rows in the order of their peaks.

    Returns the image, and the genes in that order.
    """
    low, high = np.nanmin(curves, axis=0), np.nanmax(curves, axis=0)
    scaled = ((curves - low) * reciprocal(high - low)).T
    # Of genes that peak together, as many do at the end of a path, the first to rise comes first.
    centre = np.nansum(scaled * np.arange(len(curves)), axis=1) * reciprocal(np.nansum(scaled, 1))
    order = np.lexsort((centre, np.nanargmax(scaled, axis=1)))
    half = period / (len(curves) - 1) / 2
    image = ax.imshow(
        scaled[order],
        cmap=color_map(palette),
        vmin=0,
        vmax=1,
        aspect="auto",
        origin="upper",
        interpolation="nearest",
        extent=(-half, period + half, len(genes) - 0.5, -0.5),
    )
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return image, [genes[index] for index in order]


def finish_heatmaps(
    panels: Panels, heatmaps: Sequence[tuple[AxesImage, list[str]]], label: str
) -> None:
    """Add one colour bar, and name every row, or every few if their names would overlap."""
    last = len(panels.axes) if panels.figure is None else panels.n_columns
    color_bar(panels.axes[last - 1], heatmaps[0][0], label, ("min", "max"))
    panels.lay_out()
    for ax, (_, genes) in zip(panels.axes, heatmaps, strict=True):
        fitting = size_in_points(ax)[1] / len(genes) / ROW
        font = min(font_size("ytick.labelsize"), max(fitting, SMALLEST_FONT))
        step = int(np.ceil(font / fitting - 1e-9))
        ax.tick_params(axis="y", length=0, pad=2, labelsize=font)
        ax.set_yticks(range(0, len(genes), step), genes[::step], fontstyle="italic", **LITERAL)
