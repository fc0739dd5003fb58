"""Where cells lie, round the cycle or along a path."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from ._figure import INK, LITERAL, wrapped

#: The kernel's width is this share of the axis, over the fifth root of the number of cells.
BANDWIDTH = 0.12
#: Fewer cells than this have no density: each would draw a peak of its own.
MIN_CELLS = 10


def smoothed(counts: np.ndarray, n_cells: float, *, periodic: bool) -> np.ndarray:
    """(rows, bins) counts, smoothed with the kernel for so many cells. Sums stay as they are."""
    width = BANDWIDTH * counts.shape[-1] / max(n_cells, 1) ** 0.2
    return gaussian_filter1d(counts.astype(float), width, mode="wrap" if periodic else "reflect")


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Make the panel a list of named rows, each one unit high, with the first at the top."""
    ax.set_yticks(range(len(names)), [wrapped(name) for name in names], **LITERAL)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.grid(False)


def note_row(ax: Axes, y: float, text: str, **style: Any) -> None:
    """Small text to the right of the panel, at this height."""
    ax.annotate(
        text,
        (1, y),
        (4, 0),
        xycoords=ax.get_yaxis_transform(),
        textcoords="offset points",
        annotation_clip=False,
        **LITERAL,
        va="center",
        fontsize="small",
        color=INK,
    ).set(**style)
