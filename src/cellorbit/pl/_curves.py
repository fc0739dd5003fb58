"""Trends as curves and as heatmaps, along a cycle or a path."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.image import AxesImage
from matplotlib.ticker import Formatter, Locator, MaxNLocator

from .._core.lowrank import reciprocal
from .._core.trends import Trend
from ..get._paths import Paths
from ._canvas import Canvas
from ._colors import Palette, color_map
from ._figure import LITERAL, SMALLEST_FONT, Panels, font_size, plain_chart, size_in_points
from ._legends import Entries, outside

#: A heatmap's row, in units of the font size of its name.
ROW = 1.15
#: Bands of more curves than this would hide the curves.
MAX_BANDS = 10
#: A path with less support than this is marked wherever it is drawn.
DOUBTFUL = 0.5


def path_names(paths: Paths) -> list[str]:
    """The paths' names, with their support if that is low."""
    return [
        f"{name}\n(support {support:.2f})" if support < DOUBTFUL else name
        for name, support in zip(paths.names, paths.table["support"], strict=True)
    ]


def n_to_show(qval: np.ndarray, least: int) -> int:
    """How many genes have a trend. Scaled to its own range, noise would look like one too."""
    return max(int((qval < 0.05).sum()), least)


def spread_by_peak(peaks: np.ndarray, n: int, n_sectors: int) -> np.ndarray:
    """Which `n` of some genes, best first, to show: in turn the best left in each stretch of time.

    `peaks` are in [0, 1]. The very best genes tend to peak together, and would show one thing.
    """
    sector = np.minimum(peaks * n_sectors, n_sectors - 1).astype(int)
    turn = [(sector[:index] == own).sum() for index, own in enumerate(sector)]
    return np.argsort(turn, kind="stable")[:n]


def draw_curve(ax: Axes, x: np.ndarray, band: np.ndarray, color: Any, name: str, of: int) -> None:
    """One of so many trends; the rows of `band` are its mean, lower and upper limit."""
    if of <= MAX_BANDS:
        ax.fill_between(x, *band[1:], color=color, alpha=0.22, lw=0, zorder=2)
    ax.plot(x, band[0], color=color, lw=1.5 if of <= MAX_BANDS else 0.9, label=name, zorder=3)
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    plain_chart(ax)


def expression_label(trends: Iterable[Trend]) -> str:
    """A name for the axis. Values below zero are no longer plain logs of expression."""
    negative = any((trend.mean < 0).any() for trend in trends)
    return "Expression" if negative else "Log expression"


def add_legend(panels: Panels, legend: Entries | None) -> None:
    """A legend for charts: under our own figure, or above the data in the user's first Axes."""
    if legend is not None and outside(panels, legend) is not None:
        legend_above(legend)


def legend_above(legend: Entries) -> None:
    """Make room for a legend inside its chart, above the data."""
    canvas = Canvas(legend.ax, legend.ax.dataLim.get_points(), chart=True)
    canvas.key = legend
    canvas.arrange()


class _RowsThatFit(Locator):
    """A tick for every row of a heatmap, or for every few if their names would overlap."""

    def __init__(self, ax: Axes, n_rows: int, font: float) -> None:
        self.ax, self.n_rows, self.font = ax, n_rows, font

    def __call__(self) -> Sequence[float]:
        step = np.ceil(self.n_rows * self.font / max(size_in_points(self.ax)[1], 1))
        return range(0, self.n_rows, int(step))


class _Names(Formatter):
    """The name of each row."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.names[int(np.clip(round(x), 0, len(self.names) - 1))]


def heatmap_height(n_genes: int) -> float:
    """The height, in units of the font size, at which a heatmap can name every gene."""
    return 0.8 * ROW * min(n_genes, 100) + 6


def draw_heatmap(
    ax: Axes, curves: np.ndarray, genes: Sequence[str], period: float, palette: Palette
) -> AxesImage:
    """Trends (grid x genes), each scaled to [0, 1], as rows in the order of their peaks."""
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
    fitting = size_in_points(ax)[1] / len(genes) / ROW
    font = min(font_size("ytick.labelsize"), max(fitting, SMALLEST_FONT))
    ax.tick_params(axis="y", length=0, pad=2, labelsize=font)
    # Every tick is made now: those that matplotlib adds later would parse `$` as mathematics.
    ax.set_yticks(range(len(genes)), genes, fontstyle="italic", **LITERAL)
    ax.yaxis.set_major_locator(_RowsThatFit(ax, len(genes), 1.05 * font))
    ax.yaxis.set_major_formatter(_Names([genes[index] for index in order]))
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return image


def add_scale(
    panels: Panels, scale: ScalarMappable, label: str, ends: Sequence[str] = ("min", "max")
) -> None:
    """One colour bar from 0 to 1: beside our own figure, or beside the user's last Axes."""
    last = panels.axes[-1]
    n_rows = 1 if panels.figure is None else -(-len(panels.axes) // panels.n_columns)
    beside = last if panels.figure is None else panels.axes
    bar = last.figure.colorbar(
        scale, ax=beside, shrink=0.45 / n_rows**0.5, aspect=12, fraction=0.06, pad=0.03
    )
    font = min(font_size("ytick.labelsize"), font_size("legend.fontsize"))
    bar.set_ticks([0, 1], labels=ends, fontsize=font)
    bar.set_label(label, labelpad=0.2 * font, fontsize=font, **LITERAL)
    bar.ax.tick_params(length=0, pad=2)
    bar.outline.set_visible(False)
