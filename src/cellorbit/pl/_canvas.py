"""A panel that keeps its data, key and labels inside its own Axes, whatever size that is given.

Nothing sticks out, so the panel fits any grid and any layout engine. The size is final only when
the figure is drawn, so the arranging is done by an artist that is drawn before all others.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist, allow_rasterization
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.text import Annotation, Text
from matplotlib.ticker import MaxNLocator

from ._figure import INK, LITERAL, SMALLEST_FONT, shuffled, size_in_points, text_width
from ._legends import SLACK, Key, Room, font_steps

#: A key's font is made smaller until the data keeps this share of the size it could have alone.
KEEP = 0.72
#: It goes below the smallest font, by these factors, only if the data would keep less than `LEAST`.
LEAST, LAST_RESORT = 0.3, np.array([0.9, 0.8, 0.7, 0.6])
MARGIN = 0.04
#: Marks the label that names an embedding, which points at nothing.
CAPTION = "_caption"


class Canvas(Artist):
    """Arranges a map (equal scales, no frame) or, with `chart=True`, room above a chart's data."""

    def __init__(self, ax: Axes, points: np.ndarray, *, chart: bool = False) -> None:
        super().__init__()
        self.ax, self.chart = ax, chart
        low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
        self.middle = (low + high) / 2
        self.span = np.where(high > low, high - low, 1.0) * (1 + 2 * MARGIN)
        self.key: Key | None = None
        #: A key that another panel shows; this one leaves the same room, to have the same scale.
        self.matches: Key | None = None
        #: Points that labels should not cover.
        self.obstacles = np.empty((0, 2))
        self._labels: list[tuple[Annotation, tuple[float, float]]] = []
        self._sized: list[tuple[Text, float]] = []
        self._font = font_steps()[0]
        self._fonts = font_steps()
        self._arranged: tuple[Any, ...] | None = None
        if chart:
            # The limits move after the layout is made, and longer tick labels would be clipped.
            ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low[1], high[1])
            ax.set_yticks([y for y in ticks if abs(y - self.middle[1]) <= self.span[1] / 2])
        else:
            ax.set_axis_off()
        self.set(zorder=-np.inf, in_layout=False)
        ax.add_artist(self)

    def label(self, point: np.ndarray, text: str, **style: Any) -> None:
        """Name a point, beside it and clear of the other labels."""
        note = self.ax.annotate(
            text,
            (point[0], point[1]),
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            zorder=6,
            in_layout=False,
            bbox={"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.8},
            arrowprops={"arrowstyle": "-", "lw": 0.5, "color": INK, "shrinkA": 0, "shrinkB": 3},
            **LITERAL,
            **style,
        )
        self._labels.append((note, (SLACK * text_width(text) + 0.5, 1.5 + 1.2 * text.count("\n"))))

    def name_map(self, name: str, xy: np.ndarray) -> None:
        """Keep labels off these cells, and name their embedding in its emptiest corner."""
        self.obstacles = xy[shuffled(np.flatnonzero(np.isfinite(xy).all(axis=1)), 1000)]
        corners = self.middle + np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]]) * self.span / 2
        away = np.abs(self.obstacles[:, None] - corners) / self.span
        crowds = (away < [0.3, 0.15]).all(axis=2).sum(axis=0)
        if name:
            self.label(corners[crowds.argmin()], name, color="0.45", label=CAPTION)

    def text(self, point: Any, text: str, height: float, **style: Any) -> None:
        """Text on a point, with a font that is never higher than `height` in data units."""
        drawn = self.ax.text(point[0], point[1], text, ha="center", va="center", **LITERAL, **style)
        drawn.set_in_layout(False)
        self._sized.append((drawn, height))

    @allow_rasterization
    def draw(self, renderer: RendererBase) -> None:
        """Arrange the panel, before the rest of it is drawn."""
        self.arrange(renderer)

    def arrange(self, renderer: RendererBase | None = None) -> None:
        """Fit everything to the present size. Limits that the user has set are kept."""
        size, before = size_in_points(self.ax), self._arranged
        limits = self.ax.get_xlim(), self.ax.get_ylim()
        if before == (*size, limits):
            return
        room = self._room(size)
        free = self._free(size, room)
        corner = np.array([0, room.depth if room.side == "bottom" else 0])
        if before is None or before[-1] == limits:
            scale = free / self.span if self.chart else (free / self.span).min()
            spare = (free - scale * self.span)[int(room.side != "right")]
            room = replace(room, margin=max(spare / 2 - room.font / 2, 0))
            low = self.middle - (corner + free / 2) / scale
            high = low + size / scale
            if not self.chart:
                self.ax.set_xlim(low[0], high[0])
            self.ax.set_ylim(low[1], high[1])
            self._arranged = (*size, (self.ax.get_xlim(), self.ax.get_ylim()))
        if self.key is not None:
            self.key.place(room, size, renderer)
        for text, height in self._sized:
            text.set_fontsize(min(self._font, height * size[1] / np.ptp(self.ax.get_ylim())))
        if self._labels:
            free = self._free(size, replace(room, depth=room.depth + room.margin))
            self._place_labels(np.add(corner, [0, room.margin * (room.side == "bottom")]), free)

    @staticmethod
    def _free(size: np.ndarray, room: Room) -> np.ndarray:
        taken = [room.depth, 0] if room.side == "right" else [0, room.depth]
        return np.maximum(size - taken, 0.1 * size)

    def _room(self, size: np.ndarray) -> Room:
        """The strip for the key that leaves the data largest, at the largest font that allows."""
        key = self.key or self.matches
        if key is None:
            return Room("right", 0, self._font)
        span = size if self.chart else self.span

        def kept(room: Room) -> float:
            return (self._free(size, room) / span).min() / (size / span).min()

        best = Room("top" if self.chart else "right", 0.3 * size.min(), SMALLEST_FONT)
        for font in (*self._fonts, *(self._fonts[-1] * LAST_RESORT)):
            rooms = [room for room in key.options(size, font) if (room.side == "top") == self.chart]
            # One column at the right is the easiest to read, so it wins a near tie.
            best = max(
                rooms,
                key=lambda room: kept(room) + 0.05 * (room.side == "right") - 1e-4 * room.depth,
                default=best,
            )
            if rooms and kept(best) >= (KEEP if font > self._fonts[-1] else LEAST):
                break
        return best

    def _place_labels(self, corner: np.ndarray, free: np.ndarray) -> None:
        def in_points(data: Any) -> np.ndarray:
            return (self.ax.transData.transform(data) - self.ax.bbox.p0) * 72 / self.ax.figure.dpi

        sizes = np.array([size for _, size in self._labels])
        font = np.sqrt(0.12 * free.prod() / sizes.prod(axis=1).sum())
        font = max(min(font, self._font, 0.6 * free[0] / sizes[:, 0].max()), self._fonts[-1])
        anchors = in_points([note.xy for note, _ in self._labels])
        halves = font / 2 * sizes
        obstacles = np.vstack([in_points(self.obstacles), np.repeat(anchors, 10, axis=0)])
        centres, unclear = _spread(anchors - corner, halves, obstacles - corner, free, font)
        for (note, _), offset, needs_line in zip(
            self._labels, centres + corner - anchors, unclear, strict=True
        ):
            note.set_fontsize(font)
            note.xyann = tuple(offset)
            needs_line &= note.get_label() != CAPTION
            note.arrow_patch.set_visible(bool(needs_line))  # type: ignore[union-attr]


def _spread(
    anchors: np.ndarray, halves: np.ndarray, obstacles: np.ndarray, free: np.ndarray, font: float
) -> tuple[np.ndarray, np.ndarray]:
    """Centres for boxes, each at the best place left, and which need a line to their anchor."""
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    outward = np.column_stack([np.cos(turns), np.sin(turns)])
    distances = np.geomspace(0.6 * font, max(free.max(), font), 20)[:, None, None]
    obstacles = obstacles[:: len(obstacles) // 1500 + 1]
    centres, unclear = np.zeros_like(anchors), np.zeros(len(anchors), dtype=bool)
    for index, (anchor, half) in enumerate(zip(anchors, halves, strict=True)):
        to_edge = outward / np.abs(outward).max(axis=1, keepdims=True) * half
        places = (anchor + to_edge + distances * outward).reshape(-1, 2)
        places = places.clip(half, np.maximum(free - half, half))
        gaps = np.linalg.norm(np.maximum(np.abs(places[:, None] - anchors) - half, 0), axis=2)
        gap = gaps[:, index]
        rivals = (gaps < gap[:, None] + 0.5 * font).sum(axis=1) > 1
        reach = half + 0.3 * font
        across, up = (np.abs(places[:, [i]] - obstacles[:, i]) < reach[i] for i in (0, 1))
        covered = np.count_nonzero(across & up, axis=1)
        clashes = (np.abs(places[:, None] - centres[:index]) < half + halves[:index]).all(axis=2)
        # Of equal places, the one that is further from the middle of the panel covers fewer cells.
        inward = -0.3 * np.linalg.norm((places - free / 2) / free, axis=1)
        cost = 1e4 * clashes.sum(axis=1) + 2 * np.sqrt(covered) + 4 * rivals + gap / font + inward
        best = np.argmin(cost)
        centres[index], unclear[index] = places[best], rivals[best] or gap[best] > 1.1 * font
    return centres, unclear
