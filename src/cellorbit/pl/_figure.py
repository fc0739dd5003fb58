"""Figures, panels and text."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

#: One Axes, or one for each panel.
AxesLike: TypeAlias = Axes | Sequence[Axes] | np.ndarray

#: Properties of a text that print it as typed, `$` and `_` included.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: In points: the least that journals accept.
SMALLEST_FONT = 5.0
INK = "#262626"
FAINT = "#D9D9D9"
#: More dots than this are drawn as an image in vector formats.
RASTERISE_ABOVE = 1000
#: Not a seed that people use: jitter drawn from the same stream as simulated data has its pattern.
SEED = 0x5EED_D075


class TextFigure(Figure):
    """A figure whose text stays editable in PDF, PostScript and SVG.

    Matplotlib reads these settings only while it saves, so they cannot be given to a plot.
    """

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save as any figure does."""
        with mpl.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42, "ps.fonttype": 42}):
            super().savefig(*args, **kwargs)


@dataclass(frozen=True)
class Panels:
    """The Axes of one plot: the user's, or those of a new figure."""

    axes: list[Axes]
    #: The figure, if it is ours to arrange.
    figure: Figure | None
    n_columns: int

    @classmethod
    def make(
        cls,
        ax: AxesLike | None,
        n_panels: int = 1,
        *,
        shape: tuple[float, float] = (15, 12),
        min_height: float = 0,
    ) -> Panels:
        """Use `ax`, or else open a figure.

        One panel has the default figure size; each of several has half its width, or `shape` if
        that is more. `shape` and `min_height` are in units of the font size.
        """
        if ax is not None:
            axes = list(np.ravel(np.asarray(ax, dtype=object)))
            if len(axes) != n_panels:
                raise ValueError(
                    f"This plot has {n_panels} panels, but `ax` has {len(axes)} Axes. Give one "
                    f"for each panel, or ask for fewer genes or paths."
                )
            return cls(axes, None, 1)
        import matplotlib.pyplot as plt

        em = font_size() / 72
        width, height = mpl.rcParams["figure.figsize"]
        if n_panels > 1:
            width = max(width / 2, shape[0] * em)
            height = width * shape[1] / shape[0]
        n_columns = n_panels if n_panels <= 3 else int(np.ceil(np.sqrt(n_panels)))
        n_rows = -(-n_panels // n_columns)
        size = n_columns * width, n_rows * max(height, min_height * em)
        figure = plt.figure(FigureClass=TextFigure, figsize=size, layout="constrained")
        grid = figure.add_gridspec(n_rows, n_columns)
        return cls([figure.add_subplot(grid[i]) for i in range(n_panels)], figure, n_columns)

    def label(self, x: str, y: str | None = None) -> None:
        """Label the axes: in our own grid, only those at its edges."""
        for index, ax in enumerate(self.axes):
            if self.figure is None or index + self.n_columns >= len(self.axes):
                ax.set_xlabel(x, **LITERAL)
            if y is not None and index % self.n_columns == 0:
                ax.set_ylabel(y, **LITERAL)

    def finish(self, show: bool | None) -> Axes | list[Axes]:
        """Show the figure if that is wanted; the Axes, or a list of several."""
        if show is None:
            import scanpy as sc

            show = self.figure is not None and sc.settings.autoshow
        if show:
            import matplotlib.pyplot as plt

            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*non-interactive")
                plt.show()
        return self.axes[0] if len(self.axes) == 1 else self.axes


def font_size(setting: str = "font.size") -> float:
    """One of matplotlib's font sizes, in points."""
    return FontProperties(size=mpl.rcParams[setting]).get_size_in_points()  # type: ignore[index]


def text_width(text: str) -> float:
    """The width of some text, in units of its font size."""
    font = FontProperties(size=100)
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 100


def size_in_points(ax: Axes) -> np.ndarray:
    """The width and height that the Axes has now."""
    return np.asarray(ax.bbox.size) * 72 / ax.figure.dpi


def set_title(ax: Axes, title: str, **style: Any) -> None:
    """A title as typed, made smaller if it is wider than the panel."""
    fitting = 0.9 * size_in_points(ax)[0] / max(text_width(title), 1)
    size = max(min(font_size("axes.titlesize"), fitting), SMALLEST_FONT)
    ax.set_title(title, fontsize=size, **LITERAL, **style)


def plain_chart(ax: Axes) -> None:
    """Two spines and no grid."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)


def shuffled(cells: np.ndarray, most: int | None = None) -> np.ndarray:
    """The cells in a fixed random order, so that no group hides another; at most so many."""
    return np.random.default_rng(SEED).permutation(cells)[:most]


def dots(ax: Axes, xy: np.ndarray, *, crowd: float | None = None, **style: Any) -> None:
    """Cells as dots, the smaller the more there are (or the larger `crowd` is)."""
    area = 0.12 * size_in_points(ax).min() ** 2 / max(crowd or len(xy), 1)
    ax.scatter(
        xy[:, 0],
        xy[:, 1],
        s=np.clip(area**0.8 * 1.6, 0.3, font_size() ** 2 / 7),
        linewidths=0,
        rasterized=len(xy) > RASTERISE_ABOVE,
        **style,
    )
