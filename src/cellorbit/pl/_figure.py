"""Figures, panels and text."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import fill
from typing import Any, TypeAlias, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

#: One Axes, or one for each panel.
AxesLike: TypeAlias = Axes | Sequence[Axes] | np.ndarray
File: TypeAlias = str | os.PathLike[str]
Plot = TypeVar("Plot", bound=Callable[..., Any])

#: Properties of a text that print it as typed, `$` and `_` included.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: Settings under which text stays editable in PDF, PostScript and SVG.
EDITABLE: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "ps.fonttype": 42}
#: In points and in dots an inch: the least that journals accept.
SMALLEST_FONT, LOWEST_DPI = 5.0, 300
#: Longer names are broken over lines.
LONGEST_LINE = 28
INK = "#262626"
FAINT = "#D9D9D9"
#: More dots than this are drawn as an image in vector formats.
RASTERISE_ABOVE = 1000
#: Not a seed that people use: jitter drawn from the same stream as simulated data has its pattern.
SEED = 0x5EED_D075

#: The descriptions of the parameters that many plots have.
PARAMETERS = {
    "basis": "An embedding in `obsm`. By default the first there is of UMAP, t-SNE, a "
    "force-directed layout, PHATE, PCA and a diffusion map; or else a PCA made for the plot.",
    "paths": "Paths, by ID, by label or by the cell type that they end in. By default all but "
    "those whose `support` is below 0.1.",
    "palette": "Colours for the groups (a list or a mapping), or a colour map or its name.",
    "size": "The area of a cell's dot, in square points. By default less if there are many.",
    "legend_loc": '`"right margin"`, `"bottom margin"`, one of matplotlib\'s places such as '
    '`"upper left"`, `None` for no legend, or, for groups on a map, `"on data"`.',
    "ax": "Where to draw: an Axes, or one for each panel. By default a new figure.",
    "show": "Whether to show the figure. By default as `scanpy.settings.autoshow`, unless `ax` is "
    "given.",
    "save": "A file to write the figure to, under exactly this path. Its suffix sets the format.",
}


def documented(plot: Plot) -> Plot:
    """Fill each `{name}` in a plot's docstring with that shared parameter and its description."""
    indent = " " * 4
    for name, text in PARAMETERS.items():
        # Python 3.13 strips the indentation of docstrings, and earlier versions keep it.
        for margin in (indent, ""):
            described = fill(
                text, 88, initial_indent=margin + indent, subsequent_indent=margin + indent
            )
            plot.__doc__ = (plot.__doc__ or "").replace(
                f"\n{margin}{{{name}}}", f"\n{margin}{name}\n{described}"
            )
    return plot


class TextFigure(Figure):
    """A figure whose text stays editable in vector formats.

    Matplotlib reads those settings only while it saves, so they cannot be given to a plot.
    """

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save as any figure does."""
        with mpl.rc_context(EDITABLE):
            super().savefig(*args, **kwargs)


@dataclass(frozen=True)
class Panels:
    """The Axes of one plot: the user's, or those of a new figure."""

    axes: list[Axes]
    #: The figure, if it is ours to arrange.
    figure: Figure | None
    n_columns: int
    save: File | None

    @classmethod
    def make(
        cls,
        ax: AxesLike | None,
        save: File | None,
        n_panels: int = 1,
        *,
        shape: tuple[float, float] = (15, 12),
        min_height: float = 0,
        n_columns: int | None = None,
    ) -> Panels:
        """Use `ax`, or else open a figure.

        One panel has the default figure size; each of several has half its width, or `shape` if
        that is more. `shape` and `min_height` are in units of the font size.
        """
        if save is not None:
            _check_file(save)
        if ax is not None:
            axes = list(np.ravel(np.asarray(ax, dtype=object)))
            if len(axes) != n_panels:
                raise ValueError(
                    f"This plot has {n_panels} panels, but `ax` has {len(axes)} Axes. Give one "
                    f"for each panel, or ask for fewer colours, genes or paths."
                )
            return cls(axes, None, 1, save)
        import matplotlib.pyplot as plt

        em = font_size() / 72
        width, height = mpl.rcParams["figure.figsize"]
        if n_panels > 1:
            width = max(width / 2, shape[0] * em)
            height = width * shape[1] / shape[0]
        n_columns = n_columns or (n_panels if n_panels <= 3 else int(np.ceil(np.sqrt(n_panels))))
        n_rows = -(-n_panels // n_columns)
        size = n_columns * width, n_rows * max(height, min_height * em)
        figure = plt.figure(FigureClass=TextFigure, figsize=size, layout="constrained")
        grid = figure.add_gridspec(n_rows, n_columns, wspace=0.06)
        return cls([figure.add_subplot(grid[i]) for i in range(n_panels)], figure, n_columns, save)

    @property
    def root(self) -> Figure:
        """The whole figure, also if the Axes are in a subfigure."""
        return self.axes[0].figure.figure

    def label(self, x: str, y: str | None = None) -> None:
        """Label the axes: in our own grid, only those at its edges."""
        for index, ax in enumerate(self.axes):
            if self.figure is None or index + self.n_columns >= len(self.axes):
                ax.set_xlabel(x, **LITERAL)
            if y is not None and index % self.n_columns == 0:
                ax.set_ylabel(y, **LITERAL)

    def grow(self) -> None:
        """Enlarge our own figure by what sticks out of its panels, such as legends."""
        if self.figure is None:
            return
        extra = np.zeros((-(-len(self.axes) // self.n_columns), self.n_columns, 2))
        for index, ax in enumerate(self.axes):
            whole = ax.get_tightbbox() or ax.bbox
            extra[divmod(index, self.n_columns)] = np.subtract(whole.size, ax.bbox.size)
        pixels = np.array([extra[..., 0].max(axis=0).sum(), extra[..., 1].max(axis=1).sum()])
        self.figure.set_size_inches(self.figure.get_size_inches() + pixels / self.figure.dpi)

    def lay_out(self) -> None:
        """Give the Axes the sizes that they will be drawn at."""
        if (engine := self.root.get_layout_engine()) is not None:
            engine.execute(self.root)
        for ax in self.axes:
            ax.apply_aspect()

    def finish(self, show: bool | None) -> Axes | list[Axes]:
        """Save and show the figure, if that is wanted; the Axes, or a list of several."""
        if self.save is not None:
            dpi = mpl.rcParams["savefig.dpi"]
            dpi = max(self.root.dpi if dpi == "figure" else dpi, LOWEST_DPI)
            with mpl.rc_context(EDITABLE):
                self.root.savefig(
                    self.save, format=_format(self.save), dpi=dpi, bbox_inches="tight"
                )
        if show is None:
            import scanpy as sc

            show = self.figure is not None and sc.settings.autoshow
        if show:
            import matplotlib.pyplot as plt

            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*non-interactive")
                plt.show()
        return self.axes[0] if len(self.axes) == 1 else self.axes


def _format(file: File) -> str:
    return Path(file).suffix[1:].lower() or mpl.rcParams["savefig.format"]


def _check_file(file: File) -> None:
    formats = FigureCanvasBase.get_supported_filetypes()
    # To scanpy, `True` and a bare ".pdf" ask for a name and a folder of its own choice.
    is_path = isinstance(file, str | os.PathLike) and Path(file).name.lstrip(".") not in formats
    if not is_path or _format(file) not in formats:
        raise ValueError(f"`save` is the path of a file, such as 'figure.pdf', not {file!r}.")
    if not Path(file).parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(Path(file).parent)!r} to save into.")


def font_size(setting: str = "font.size") -> float:
    """One of matplotlib's font sizes, in points."""
    return FontProperties(size=mpl.rcParams[setting]).get_size_in_points()  # type: ignore[index]


def size_in_points(ax: Axes) -> np.ndarray:
    """The width and height that the Axes has now."""
    return np.asarray(ax.bbox.size) * 72 / ax.figure.dpi


def wrapped(name: str) -> str:
    """A name in lines that are short enough for a legend or a title."""
    return "\n".join(fill(line, LONGEST_LINE) for line in name.split("\n"))


def set_title(ax: Axes, title: str, **style: Any) -> None:
    """A title as typed, made smaller if it is wider than the panel."""
    text = ax.set_title(title, **LITERAL, **style)
    scale = min(ax.bbox.width / max(text.get_window_extent().width, 1), 1)
    text.set_fontsize(max(scale * font_size("axes.titlesize"), SMALLEST_FONT))


def plain_chart(ax: Axes) -> None:
    """Two spines and no grid."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)


def plain_map(ax: Axes) -> None:
    """Equal scales and no frame."""
    ax.set_axis_off()
    ax.set_aspect("equal", adjustable="datalim")


def mixed(cells: np.ndarray) -> np.ndarray:
    """The cells in a fixed random order, so that no group is drawn over another."""
    return np.random.default_rng(SEED).permutation(cells)


def dots(
    ax: Axes, xy: np.ndarray, size: float | None, *, crowd: float | None = None, **style: Any
) -> None:
    """Cells as dots: without a `size`, the smaller the more there are, or the larger `crowd` is."""
    area = 0.12 * size_in_points(ax).min() ** 2 / max(crowd or len(xy), 1)
    ax.scatter(
        xy[:, 0],
        xy[:, 1],
        s=np.clip(area**0.8 * 2, 0.3, font_size() ** 2 / 7) if size is None else size,
        linewidths=0,
        rasterized=len(xy) > RASTERISE_ABOVE,
        **style,
    )
