"""A `tl.cyclum` result as the plots need it, and the ways to mark its angle."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.patches import Circle
from matplotlib.ticker import FixedLocator

from .._adata.columns import obs_column
from .._adata.cyclum import require_angles
from .._adata.keys import CyclumKeys
from .._adata.results import read_result
from .._core.circular import TAU
from ._colors import Palette, Values, color_map
from ._figure import FAINT, INK, LITERAL, set_title, text_width
from ._legends import SLACK, Inset, Key, Room

if TYPE_CHECKING:
    from anndata import AnnData

#: Round the circle, lightness rises through blues and falls through oranges, which is the
#: contrast that colour-blind readers keep. None is near the grey of resting cells.
CYCLIC = ("#3B2A75", "#2F6DB5", "#3FB0C0", "#9FD6A0", "#EBCB52", "#E58238", "#A63A55", "#3B2A75")


def on_dial(angle: Any, radius: Any) -> np.ndarray:
    """Points on a clock face: 0 is at the top, and time runs clockwise."""
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=-1)


@dataclass(frozen=True)
class Cycle:
    """The cells' angles, NaN for those that rest or have none, and how to name an angle."""

    record: Mapping[str, Any]
    angle: np.ndarray
    resting: np.ndarray

    @classmethod
    def read(cls, adata: AnnData, key: str) -> Cycle:
        """The result under this key; an error if it has no angles to draw."""
        record, keys = read_result(adata, key, "cyclum"), CyclumKeys(key)
        angle = obs_column(adata, keys.pseudotime, allow_missing=True).to_numpy(dtype=float)
        require_angles(record, angle)
        cycling = obs_column(adata, keys.cycling, allow_missing=True).to_numpy(dtype=float)
        resting = np.isfinite(angle) & (cycling < 0.5)
        if not record["has_cycle"] and not (cycling >= 0.5).any():
            # A forced circle calls no cell cycling, but its angles are what the user asked for.
            resting[:] = False
        return cls(record, np.where(resting, np.nan, angle), resting)

    @property
    def phases(self) -> list[tuple[str, float, float]]:
        """Each phase's name, start and end; none unless this is a cell cycle."""
        table = self.record.get("phases")
        rows = [] if table is None else table[["start", "end"]].itertuples()
        return [(name, start, end + TAU * (end < start)) for name, start, end in rows]

    @property
    def in_hours(self) -> bool:
        """Whether the angle is a time of day."""
        return self.record["params"].get("process") == "circadian"

    @property
    def period(self) -> float:
        """One turn, in the units that are shown."""
        return 24.0 if self.in_hours else TAU

    @property
    def label(self) -> str:
        """A name for an axis of angles."""
        if self.in_hours:
            return "Circadian time (h)"
        return "Cell-cycle position" if self.phases else "Angle (radians)"

    @property
    def marks(self) -> list[tuple[str, float]]:
        """Names to put round a dial, with their angles."""
        if self.phases:
            return [(name, (start + end) / 2) for name, start, end in self.phases]
        names = ("0 h", "6 h", "12 h", "18 h") if self.in_hours else ("0", "π/2", "π", "3π/2")
        return [(name, quarter * TAU / 4) for quarter, name in enumerate(names)]

    def caution(self, ax: Axes) -> None:
        """Say in the title that a circle was forced, if it was."""
        if not self.record["has_cycle"]:
            warning = f"No evidence of a cycle (p = {self.record['pvalue']:.2g})"
            set_title(ax, f"{ax.get_title()}\n{warning}".strip())

    def mark_axis(self, ax: Axes) -> None:
        """Make x one turn: in hours, or in radians that are named by phase if there are phases."""
        if self.phases:
            ax.set_xticks([at for _, at in self.marks], [name for name, _ in self.marks])
            edges = [start for _, start, _ in self.phases] + [TAU]
            ax.xaxis.set_minor_locator(FixedLocator(edges))
            ax.tick_params(axis="x", which="major", length=0, pad=4)
            ax.tick_params(axis="x", which="minor", length=6, width=0.8)
        elif self.in_hours:
            ax.set_xticks(np.arange(0, 25, 6))
        else:
            ax.set_xticks([0, np.pi, TAU], ["0", "π", "2π"])
        ax.set_xlim(0, self.period)

    def coloring(self, palette: Palette = None) -> Angles:
        """The cells' angles on a cyclic colour map."""
        colors = color_map(palette or LinearSegmentedColormap.from_list("cycle", CYCLIC))
        return Angles(self.angle, self.label, ScalarMappable(Normalize(0, TAU), colors), self)


@dataclass(frozen=True)
class Angles(Values):
    """Angles as colours."""

    cycle: Cycle

    def key(self, ax: Axes) -> Key:
        """A colour wheel."""
        return Wheel(ax, self)


class Wheel:
    """The key to a cyclic colour map, with the grey of resting cells under it."""

    #: In units of the font size.
    RADIUS = 1.7

    def __init__(self, parent: Axes, angles: Angles) -> None:
        self.inset = Inset(parent)
        ax, cycle, radius = self.inset.ax, angles.cycle, self.RADIUS
        edges = np.linspace(0, TAU, 121)
        x, y = on_dial(edges, radius * np.array([[0.55], [1]])).transpose(2, 0, 1)
        middles = (edges[None, 1:] + edges[None, :-1]) / 2
        ax.grid(False)
        ax.pcolormesh(x, y, middles, cmap=angles.scale.cmap, vmin=0, vmax=TAU, rasterized=True)
        for _, start, _ in cycle.phases:
            ax.plot(*on_dial(start, radius * np.array([0.5, 1.05])).T, color="white", lw=1)
        corners = [[-radius, -radius], [radius, radius]]
        for name, angle in cycle.marks:
            half, outward = np.array([SLACK * text_width(name) / 2, 0.6]), on_dial(angle, 1)
            at = outward * (radius + 0.2 + np.abs(outward) @ half)
            ax.text(at[0], at[1], name, ha="center", va="center", color=INK, **LITERAL)
            corners += [at - half, at + half]
        if cycle.resting.any():
            y, left = np.min(corners, axis=0)[1] - 1, -(SLACK * text_width("resting") + 1) / 2
            ax.add_patch(Circle((left + 0.35, y), 0.35, color=FAINT, lw=0))
            ax.text(left + 1, y, "resting", va="center", color=INK)
            corners += [[left, y - 0.7], [-left, y]]
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        ax.set_axis_off()
        self.extent = high - low

    def options(self, size: np.ndarray, font: float) -> list[Room]:
        """The right side or the bottom."""
        width, height = font * (self.extent + 0.3)
        return [Room("right", width, font), Room("bottom", height, font)]

    def place(self, room: Room, size: np.ndarray, renderer: RendererBase | None) -> None:
        """Go to the middle of the strip."""
        extent = room.font * self.extent
        left, bottom = (size - extent) / 2
        frame = room.frame(size)
        corner = (frame.x1 - extent[0], bottom) if room.side == "right" else (left, frame.y0)
        self.inset.move((*corner, *extent), size)
        for text in self.inset.ax.texts:
            text.set_fontsize(room.font)
