"""A `tl.cyclum` result as the plots need it, and the ways to mark its angle."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import FixedLocator

from .._adata.columns import obs_column
from .._adata.cyclum import require_angles
from .._adata.keys import CyclumKeys
from .._adata.results import read_result
from .._core.circular import TAU
from ._colors import Palette, Values, color_map
from ._figure import INK, font_size, set_title
from ._legends import right_inset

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

    def mark_axis(self, ax: Axes, *, lines: bool = False) -> None:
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
        for _, start, _ in self.phases[1:] if lines else []:
            ax.axvline(start, color="0.85", lw=0.6, zorder=0)
        ax.set_xlim(0, self.period)

    def coloring(self, palette: Palette = None) -> Angles:
        """The cells' angles on a cyclic colour map."""
        colors = color_map(palette or LinearSegmentedColormap.from_list("cycle", CYCLIC))
        return Angles(self.angle, self.label, ScalarMappable(Normalize(0, TAU), colors), self)


@dataclass(frozen=True)
class Angles(Values):
    """Angles as colours."""

    cycle: Cycle

    def key(self, ax: Axes, loc: str) -> None:
        """Add a colour wheel, which is always at the right."""
        font = min(font_size(), font_size("legend.fontsize"))
        wheel = right_inset(ax, 1.8 * font, 3.6 * font, 3.6 * font, projection="polar")
        wheel.set(theta_zero_location="N", theta_direction=-1, ylim=(0, 1), yticks=[])
        wheel.grid(False)
        edges = np.linspace(0, TAU, 121)
        middles = (edges[None, 1:] + edges[None, :-1]) / 2
        colors = {"cmap": self.scale.cmap, "norm": self.scale.norm}
        wheel.pcolormesh(edges, [0.55, 1], middles, rasterized=True, **colors)
        wheel.vlines([start for _, start, _ in self.cycle.phases], 0.5, 1, color="white", lw=1)
        names, angles = zip(*self.cycle.marks, strict=True)
        wheel.set_xticks(np.mod(angles, TAU), names, color=INK, fontsize=font)
        wheel.tick_params(pad=font - 9)
        wheel.spines[:].set_visible(False)
        if self.cycle.resting.any():
            wheel.set_xlabel("grey: resting", color="0.45", fontsize=font)
