"""Keys to colours, which say how much room they need and can be moved into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import Any, Protocol

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox, TransformedBbox

from ._figure import LITERAL, SMALLEST_FONT, Panels, font_size, text_width

#: The spacing of a legend, in units of its font size.
HANDLE, HANDLE_PAD, COLUMN_PAD, ROW_PAD, ROW = 1.0, 0.4, 0.9, 0.25, 1.35
#: Text is measured without hinting, which widens it a little on a screen.
SLACK = 1.08
#: Longer names are broken over lines.
LONGEST_LINE = 28


@dataclass(frozen=True)
class Room:
    """A strip at the `"right"`, `"top"` or `"bottom"` of a panel; `depth` is in points."""

    side: str
    depth: float
    font: float
    n_columns: int = 1
    #: How far the strip is from the panel's edge, so as to be next to data that does not fill it.
    margin: float = 0

    def frame(self, size: np.ndarray) -> Bbox:
        """The panel without the margin, in points."""
        right, bottom = (self.margin, 0) if self.side == "right" else (0, self.margin)
        return Bbox([[0, bottom], [size[0] - right, size[1]]])


class Key(Protocol):
    """Something that takes a strip of a panel."""

    def options(self, size: np.ndarray, font: float) -> list[Room]:
        """The strips of a panel of this size that it would fit into at this font size."""

    def place(self, room: Room, size: np.ndarray, renderer: RendererBase | None) -> None:
        """Move into one of them; a renderer is given while the panel is being drawn."""


def font_steps() -> np.ndarray:
    """The font sizes to try for a key, largest first."""
    largest = min(font_size("legend.fontsize"), font_size())
    return np.unique(np.maximum(largest * 0.9 ** np.arange(16), min(SMALLEST_FONT, largest)))[::-1]


def swatch(color: Any) -> Line2D:
    """A dot for a legend."""
    return Line2D([], [], linestyle="none", marker="o", color=color, markeredgewidth=0)


class Entries:
    """A legend of named colours or lines."""

    def __init__(self, ax: Axes, names: Sequence[str], handles: Sequence[Artist]) -> None:
        self.ax, self.handles = ax, list(handles)
        self.names = [fill(name, LONGEST_LINE) for name in names]
        self.widths = SLACK * np.array([text_width(name) for name in self.names])
        self.heights = np.array([ROW + 1.5 * name.count("\n") for name in self.names])
        self.legend: Legend | None = None
        self.style: tuple[str, float, int] | None = None

    def extent(self, n_columns: int) -> np.ndarray:
        """Width and height in units of the font size, with columns filled as matplotlib does."""
        columns = np.array_split(np.arange(len(self.names)), n_columns)
        width = sum(self.widths[rows].max() + HANDLE + HANDLE_PAD for rows in columns)
        height = max(self.heights[rows].sum() for rows in columns)
        return np.array([width + COLUMN_PAD * (n_columns - 1), height])

    def options(self, size: np.ndarray, font: float) -> list[Room]:
        """Columns that are no taller than the panel, or rows that are no wider."""
        rooms = []
        for n_columns in range(1, min(len(self.names), 12) + 1):
            width, height = font * self.extent(n_columns)
            if height <= size[1]:
                rooms.append(Room("right", width + font / 2, font, n_columns))
            if width <= size[0]:
                rooms += [
                    Room(side, height + font / 2, font, n_columns) for side in ("bottom", "top")
                ]
        return rooms

    def place(self, room: Room, size: np.ndarray, renderer: RendererBase | None) -> None:
        """Make the legend anew if its shape has changed, unless the user has taken it over."""
        if self.ax.get_legend() is not self.legend:
            return
        style = room.side, room.font, room.n_columns
        renew = self.legend is None or style != self.style
        if renew:
            if self.legend is not None:
                # The Axes may be halfway through a list of artists that still holds this one.
                self.legend.set_visible(False)
            where = {"right": "center right", "bottom": "lower center", "top": "upper center"}
            self.legend, self.style = self._make(self.ax, where[room.side], room), style
        assert self.legend is not None
        self.legend.set(in_layout=False, bbox_to_anchor=Bbox(room.frame(size).get_points() / size))
        if renew and renderer is not None:
            self.legend.draw(renderer)

    def put_below(self, figure: Figure) -> None:
        """Add the legend under all panels, and make the figure that much taller."""
        size = 72 * figure.get_size_inches() * [0.96, 1]
        rooms = [room for font in font_steps() for room in self.options(size, font)]
        rooms = [room for room in rooms if room.side == "bottom"] or [Room("", 0, SMALLEST_FONT)]
        room = min(rooms, key=lambda room: (max(room.depth / size[1], 0.3), -room.font, room.depth))
        figure.set_figheight(figure.get_figheight() + room.depth / 72)
        self._make(figure, "outside lower center", room)

    def _make(self, parent: Any, where: str, room: Room) -> Legend:
        # Names are set afterwards, as matplotlib leaves out those that start with an underscore.
        legend = parent.legend(
            self.handles,
            ["-"] * len(self.names),
            loc=where,
            ncols=room.n_columns,
            fontsize=room.font,
            markerscale=0.7 * room.font / swatch("k").get_markersize(),
            frameon=False,
            handlelength=HANDLE,
            handletextpad=HANDLE_PAD,
            columnspacing=COLUMN_PAD,
            labelspacing=ROW_PAD,
            borderpad=0,
            borderaxespad=0.1,
            numpoints=1,
        )
        for text, name in zip(legend.get_texts(), self.names, strict=True):
            text.set(text=name, **LITERAL)
        return legend


def outside(panels: Panels, key: Key | None) -> Key | None:
    """Put a legend under the panels if the figure is ours; return a key that still needs room."""
    if isinstance(key, Entries) and panels.figure is not None:
        key.put_below(panels.figure)
        return None
    return key


class Inset:
    """A small Axes inside a panel, at a place that can be changed."""

    def __init__(self, parent: Axes) -> None:
        self.parent, self.box = parent, Bbox.unit()
        self.ax = parent.inset_axes((0, 0, 1, 1))
        self.ax.set_axes_locator(self._locate)
        self.ax.set_in_layout(False)

    def move(self, bounds: Sequence[float], size: np.ndarray) -> None:
        """Go to left, bottom, width and height, in points within a panel of this size."""
        self.box = Bbox.from_bounds(*np.divide(bounds, np.tile(size, 2)))

    def _locate(self, ax: Any, renderer: RendererBase) -> Bbox:
        to_figure = self.parent.transAxes - self.parent.figure.transSubfigure
        return TransformedBbox(self.box, to_figure).frozen()


class ColorBar:
    """A slim colour bar at the right of a panel."""

    def __init__(self, ax: Axes, scale: ScalarMappable, label: str) -> None:
        self.inset = Inset(ax)
        self.bar = ax.figure.colorbar(scale, cax=self.inset.ax)
        self.bar.outline.set_visible(False)
        low, high = scale.get_clim()
        steps = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = [tick for tick in steps if low <= tick <= high]
        ticks = ticks if len(ticks) > 1 else [low, high]
        labels = [f"{tick:.3g}".replace("-", "−") for tick in ticks]
        self.bar.set_ticks(ticks, labels=labels)
        self.bar.set_label(label, **LITERAL)
        self.bar.ax.grid(False)
        self.length = SLACK * text_width(label)
        self.width = 3.2 + SLACK * max(map(text_width, labels))

    def options(self, size: np.ndarray, font: float) -> list[Room]:
        """The right side, if the label is no longer than that."""
        return [Room("right", self.width * font, font)] if self.length * font <= size[1] else []

    def place(self, room: Room, size: np.ndarray, renderer: RendererBase | None) -> None:
        """Stand in the middle of the strip."""
        font = room.font
        length = min(max(0.4 * size[1], 5 * font), 0.8 * size[1])
        left = room.frame(size).x1 - room.depth + 0.5 * font
        self.inset.move((left, (size[1] - length) / 2, 0.6 * font, length), size)
        self.bar.ax.tick_params(labelsize=font, length=0.2 * font, pad=0.2 * font, width=0.5)
        self.bar.ax.yaxis.label.set_fontsize(font)
        self.bar.ax.yaxis.labelpad = 0.3 * font
