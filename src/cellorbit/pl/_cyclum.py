"""Cells on the ring, or their angles on an embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from scipy.ndimage import gaussian_filter1d

from .._adata.keys import CyclumKeys
from .._core.circular import TAU
from ._canvas import Canvas
from ._coloring import read_coloring
from ._colors import Coloring, Groups, Palette
from ._cycle import Angles, Cycle, on_dial
from ._embedding import draw_cells, draw_map, read_embedding
from ._figure import INK, SEED, Panels

if TYPE_CHECKING:
    from anndata import AnnData

#: Radii, from the middle out.
RESTING, NAMES, ARCS, CELLS, BASELINE, TALLEST = 0.2, 0.53, 0.73, (0.8, 0.97), 1.0, 1.45
#: The densities' kernel is this many degrees over the fifth root of the cells in an average group.
BANDWIDTH = 35


def cyclum(
    adata: AnnData,
    *,
    color: str | None = None,
    basis: str | None = None,
    palette: Palette = None,
    key: str = "cyclum",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes:
    """Cells on the ring, with the density of each group outside it; or their angles on a `basis`.

    The ring reads like a clock, from 0 at the top. Resting cells have no meaningful angle: they
    lie in the middle of the ring, and are grey on an embedding. The area under a group's density
    is the share of its cells that cycle. Coloured by phase, it is one density of all cycling cells.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cyclum` or :func:`cellorbit.tl.project_cycle`.
    color
        A column of `obs`, or a gene. By default the angle; on a cell cycle's ring, the phase.
    basis
        An embedding to draw on, such as `"umap"`, or `"auto"` for the best one there is.
    palette
        Colours for the groups (a list or a mapping), or a colour map or its name.
    key
        The `key_added` of the result.
    ax
        Where to draw; by default a new figure.
    show
        Whether to show the figure; by default as `scanpy.settings.autoshow`, unless `ax` is given.

    Returns
    -------
    The Axes.
    """
    cycle, phase = Cycle.read(adata, key), CyclumKeys(key).phase
    if color is None and basis is None and phase in adata.obs.columns:
        color = phase
    coloring = cycle.coloring(palette) if color is None else read_coloring(adata, color, palette)
    embedding = None if basis is None else read_embedding(adata, basis)

    panels = Panels.make(ax)
    (ax,) = panels.axes
    if embedding is None:
        canvas = _draw_ring(ax, cycle, coloring, by_phase=color == phase)
    else:
        canvas = draw_map(ax, embedding, coloring)
    # The ring is its own colour wheel.
    if embedding is not None or not isinstance(coloring, Angles):
        canvas.key = coloring.key(ax)
    cycle.caution(ax)
    canvas.arrange()
    return cast(Axes, panels.finish(show))


def _draw_ring(ax: Axes, cycle: Cycle, coloring: Coloring, *, by_phase: bool) -> Canvas:
    # Cells are spread over the width of the ring, and over the disc, only so that they show.
    depth, turn = np.random.default_rng(SEED).random((2, len(cycle.angle)))
    xy = on_dial(cycle.angle, CELLS[0] + depth * np.ptp(CELLS))
    middle = on_dial(TAU * turn, RESTING * np.sqrt(depth))
    xy[cycle.resting] = middle[cycle.resting]
    draw_cells(ax, xy, coloring, crowd=1.5)

    everyone = Groups(np.zeros(len(xy), dtype=int), [""], np.array([[0.45, 0.45, 0.45, 1]]))
    groups = coloring if isinstance(coloring, Groups) else everyone
    angles = np.radians(np.arange(361) + 0.5)
    heights = _densities(cycle.angle, everyone if by_phase else groups)
    if by_phase:
        # Phases are stretches of one density. Apart, they would spill over each other's arcs, and
        # G1's would be flattened by the resting cells that it includes.
        arcs = {
            name: (angles[:-1] - start) % TAU < end - start for name, start, end in cycle.phases
        }
        heights = heights * np.array([arcs.get(name, angles[:-1] < 0) for name in groups.names])
    baseline = on_dial(angles, BASELINE)
    outlines = [baseline]
    for height, name, color in zip(heights, groups.names, groups.colors, strict=True):
        radius = BASELINE + (TALLEST - BASELINE) * height[np.arange(361) % 360]
        outlines.append(on_dial(angles, radius))
        shade = min(0.25, 0.6 / len(groups.names))
        ax.fill(*np.vstack([outlines[-1], baseline[::-1]]).T, color=color, alpha=shade, lw=0)
        # Where a group has no cells, its line would only paint over the others'.
        line = np.where((radius > BASELINE + 0.004)[:, None], outlines[-1], np.nan)
        ax.plot(*line.T, color=color, lw=1.1, label=f"_density {name}")
    ax.plot(*baseline.T, color="0.6", lw=0.6)

    canvas = Canvas(ax, np.vstack(outlines))
    for _, start, end in cycle.phases or [("", 0, TAU)]:
        _draw_arc(ax, start, end)
    for name, angle in cycle.marks:
        canvas.text(on_dial(angle, NAMES - 0.04 * (not cycle.phases)), name, 0.13, color=INK)
        if not cycle.phases:
            ax.plot(*on_dial(angle, ARCS - np.array([0, 0.05])).T, color=INK, lw=0.8)
    if cycle.resting.any():
        share = cycle.resting.mean()
        percent = "<1" if share < 0.005 else ">99" if 0.995 < share < 1 else f"{100 * share:.0f}"
        canvas.text((0, -RESTING - 0.07), f"{percent}% resting", 0.09, color=INK)
    return canvas


def _densities(angle: np.ndarray, groups: Groups) -> np.ndarray:
    """Groups x degrees, relative to the highest."""
    cells = np.isfinite(angle) & groups.known
    counts = np.zeros((len(groups.names), 360))
    np.add.at(counts, (groups.codes[cells], np.degrees(angle[cells]).astype(int) % 360), 1)
    sizes = np.bincount(groups.codes[groups.known], minlength=len(counts))
    width = BANDWIDTH / max(cells.sum() / max(counts.any(axis=1).sum(), 1), 1) ** 0.2
    density = gaussian_filter1d(counts / sizes[:, None], width, mode="wrap")
    return density / (density.max(initial=0) or 1)


def _draw_arc(ax: Axes, start: float, end: float) -> None:
    """An arrow along the dial, in data units so that it scales with the panel."""
    gap, head = np.minimum([0.03, 0.12], [(end - start) / 6, (end - start) / 2])
    shaft = np.linspace(start + gap, end - gap - head, 90)
    angles = np.r_[shaft, shaft[-1], end - gap, shaft[-1], shaft[::-1]]
    widths = np.r_[np.full(90, 0.008), 0.04, 0, -0.04, np.full(90, -0.008)]
    ax.add_patch(Polygon(on_dial(angles, ARCS + widths), color=INK, lw=0, label="_arc"))
