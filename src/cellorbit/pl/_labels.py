"""Names beside points of a map. Matplotlib has nothing that keeps those apart."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from ._figure import INK, LITERAL, font_size, wrapped

#: The gaps to try between a point and its name, in units of the font size. Past the first, a line
#: joins the two.
GAPS = (0.4, 1.2, 2.2, 3.5, 5)
DIRECTIONS = [np.array(way) for way in product((0, 1, -1), repeat=2) if any(way)]


@dataclass
class Labels:
    """The names on one map, to be placed once it has its size."""

    ax: Axes
    #: (points, 2) cells and lines that names should not cover, if they can help it.
    obstacles: np.ndarray
    notes: list[Annotation] = field(default_factory=list)

    def add(self, point: np.ndarray, text: str, *, centred: bool = False, **style: Any) -> None:
        """Name a point; a `centred` name goes on the point itself if there is room."""
        note = self.ax.annotate(
            wrapped(text),
            (point[0], point[1]),
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=min(font_size(), font_size("legend.fontsize")),
            zorder=6,
            in_layout=False,
            label="_centred" if centred else "_beside",
            bbox={"boxstyle": "round,pad=0.12", "fc": "white", "ec": "none", "alpha": 0.75},
            arrowprops={"arrowstyle": "-", "lw": 0.5, "color": INK, "shrinkA": 0, "shrinkB": 2},
            **LITERAL,
            color=INK,
        )
        note.set(**style)
        self.notes.append(note)

    def place(self) -> None:
        """Give each name in turn the nearest free place in the panel that covers few cells."""
        if not self.notes:
            return
        to_pixels, dpi = self.ax.transData.transform, self.ax.figure.dpi
        anchors, obstacles = to_pixels([note.xy for note in self.notes]), to_pixels(self.obstacles)
        taken = [text.get_window_extent() for text in self.ax.texts if text not in self.notes]
        for note, anchor in zip(self.notes, anchors, strict=True):
            em, centred = float(note.get_fontsize()) * dpi / 72, note.get_label() == "_centred"
            half = np.divide(Text.get_window_extent(note).size, 2) + 0.2 * em
            options = [(0.0, anchor)] * centred + [
                (gap, anchor + way * (half + gap * em / np.hypot(*way)))
                for gap, way in product(GAPS, DIRECTIONS)
            ]
            boxes = [Bbox([centre - half, centre + half]) for _, centre in options]
            # A name that is nearer to another point would be read as that one's.
            others = anchors[(anchors != anchor).any(axis=1)]
            costs = [
                1000 * box.count_overlaps(taken)
                + 100 * (2 - self.ax.bbox.count_contains(box.get_points()))
                + 20 * box.padded(0.4 * em).count_contains(others)
                + 8 * (_distances(box, others) < _distances(box, anchor[None])).any()
                + (0 if centred else np.sqrt(box.count_contains(obstacles)))
                + 2 * gap
                for (gap, _), box in zip(options, boxes, strict=True)
            ]
            gap, centre = options[best := int(np.argmin(costs))]
            note.xyann = tuple((centre - anchor) * 72 / dpi)
            note.arrow_patch.set_visible(gap > GAPS[0])  # type: ignore[union-attr]
            taken.append(boxes[best])


def _distances(box: Bbox, points: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points - points.clip(*box.get_points()), axis=1)
