"""Cells on the ring, or their angles on an embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from .._adata.keys import CyclumKeys
from .._core.between_samples import histograms
from .._core.blocks import spread_out
from .._core.circular import TAU
from ..get._paths import Names
from ._coloring import angle_by_default, color_names, read_colorings
from ._colors import MAX_ENTRIES, Coloring, Groups, Palette
from ._cycle import Angles, Cycle, on_dial
from ._densities import MIN_CELLS, name_rows, note_row, smoothed
from ._embedding import add_key, draw_cells, draw_maps, name_embedding, read_embedding
from ._figure import (
    INK,
    LITERAL,
    SEED,
    AxesLike,
    File,
    Panels,
    documented,
    font_size,
    size_in_points,
)
from ._labels import Labels
from ._legends import ON_DATA, RIGHT, read_legend_loc

if TYPE_CHECKING:
    from anndata import AnnData

#: Radii, from the middle out.
RESTING, NAMES, ARCS, CELLS, BASELINE, TALLEST = 0.2, 0.53, 0.73, (0.8, 0.97), 1.0, 1.45
#: More groups than this cannot be told apart on the ring, and get a row each.
MAX_ON_RING = 8
#: The middle of each degree.
DEGREES = np.radians(np.arange(360) + 0.5)


@documented
def cyclum(
    adata: AnnData,
    *,
    color: Names | None = None,
    basis: str | None = None,
    palette: Palette = None,
    size: float | None = None,
    legend_loc: str | None = RIGHT,
    key: str = "cyclum",
    ax: AxesLike | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes | list[Axes]:
    """Cells on the ring, with the density of each group outside it; or their angles on a `basis`.

    The ring reads like a clock, from 0 at the top. Resting cells have no meaningful angle: they
    lie in the middle of the ring, and are grey on an embedding. The area under a group's density
    is the share of its cells that cycle, and a group needs ten cycling cells to have one. For more
    than eight groups the ring is unrolled: each group gets a row, with that share beside it.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cyclum` or :func:`cellorbit.tl.project_cycle`.
    color
        A column of `obs` or a gene, or a list of them for a panel each. By default the angle; on a
        cell cycle's ring, the phase.
    basis
        An embedding to draw on, such as `"umap"`, or `"auto"` for the best one there is.
    {palette}
    {size}
    {legend_loc}
    key
        The `key_added` of the result.
    {ax}
    {show}
    {save}

    Returns
    -------
    The Axes, or a list of them if there are several panels.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(400, n_genes=400)
    >>> co.tl.cyclum(adata)
    >>> axes = co.pl.cyclum(adata, color=["stage", "cyclum_sd"], save="ring.pdf")
    """
    cycle, keys = Cycle.read(adata, key), CyclumKeys(key)
    loc = read_legend_loc(legend_loc, on_map=True)
    if color is None and basis is None and keys.phase in adata.obs.columns:
        color = keys.phase
    names = color_names(color)
    colorings = read_colorings(adata, names, palette, angle_by_default(adata, key, palette))
    embedding = None if basis is None else read_embedding(adata, basis)
    arcs = [colorings[names.index(name)] for name in (keys.phase, keys.stage) if name in names]

    def n_rows(coloring: Coloring) -> int:
        n_groups = len(coloring.names) if isinstance(coloring, Groups) and embedding is None else 0
        return n_groups if MAX_ON_RING < n_groups <= MAX_ENTRIES else 0

    def draw(panel: Axes, coloring: Coloring) -> Labels | None:
        cycle.caution(panel)
        if isinstance(coloring, Groups) and n_rows(coloring):
            _draw_rows(panel, cycle, coloring)
            return None
        if embedding is not None:
            labels = draw_cells(panel, embedding.xy, coloring, size)
            name_embedding(labels, embedding.name)
            add_key(labels, embedding.xy, coloring, loc)
            return labels
        _draw_ring(panel, cycle, coloring, size, by_phase=any(coloring is own for own in arcs))
        # The ring is its own colour wheel, and its groups have no one place to be named at.
        if loc is not None and not isinstance(coloring, Angles):
            coloring.key(panel, RIGHT if loc == ON_DATA else loc)
        return None

    height = 1.5 * max(map(n_rows, colorings))
    panels = Panels.make(ax, save, len(names), shape=(22, 22), min_height=height)
    draw_maps(panels, names, colorings, draw)
    return panels.finish(show)


def _draw_ring(
    ax: Axes, cycle: Cycle, coloring: Coloring, size: float | None, *, by_phase: bool
) -> None:
    # Cells are spread over the width of the ring, and over the disc, only so that they show.
    depth, turn = np.random.default_rng(SEED).random((2, len(cycle.angle)))
    xy = on_dial(cycle.angle, CELLS[0] + depth * np.ptp(CELLS))
    middle = on_dial(TAU * turn, RESTING * np.sqrt(depth))
    xy[cycle.resting] = middle[cycle.resting]
    draw_cells(ax, xy, coloring, size, crowd=max(1.5 * np.isfinite(cycle.angle).mean(), 0.3))

    everyone = Groups(np.zeros(len(xy), dtype=int), [""], np.array([[0.45, 0.45, 0.45, 1]]))
    few = isinstance(coloring, Groups) and len(coloring.names) <= MAX_ON_RING
    groups = coloring if isinstance(coloring, Groups) and few else everyone
    heights = _densities(cycle.angle, everyone if by_phase else groups)
    if by_phase:
        # Phases are stretches of one density. Apart, they would spill over each other's arcs, and
        # G1's would be flattened by the resting cells that it includes.
        cells = spread_out(np.flatnonzero(np.isfinite(cycle.angle)), 2000, cycle.angle)
        nearness = np.cos(DEGREES[:, None] - cycle.angle[cells])
        nearest = groups.codes[cells[nearness.argmax(axis=1)]] if len(cells) else -1
        heights = heights * (nearest == np.arange(len(groups.names))[:, None])
    closed = np.arange(361) % 360
    baseline = on_dial(DEGREES[closed], BASELINE)
    for height, name, color in zip(heights, groups.names, groups.colors, strict=True):
        outline = on_dial(DEGREES, BASELINE + (TALLEST - BASELINE) * height)[closed]
        # Fills that overlap would mix into colours that are in no legend.
        if by_phase or len(groups.names) == 1:
            ax.fill(*np.vstack([outline, baseline[::-1]]).T, color=color, alpha=0.3, lw=0)
        # Where a group has no cells, its line would only paint over the others'.
        line = np.where((height[closed] > 0.01)[:, None], outline, np.nan)
        ax.plot(*line.T, color=color, lw=1.4, label=f"_density {name}")
    ax.plot(*baseline.T, color="0.6", lw=0.6)
    ax.update_datalim(on_dial(DEGREES, (BASELINE + TALLEST) / 2))
    ax.margins(0.01)

    font = min(font_size(), size_in_points(ax).min() / 22)
    style: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "color": INK,
        "fontsize": font,
    } | LITERAL
    for _, start, end in cycle.phases or [("", 0, TAU)]:
        _draw_arc(ax, start, end)
    for name, angle in cycle.marks:
        x, y = on_dial(angle, NAMES - 0.04 * (not cycle.phases))
        ax.text(x, y, name, **style)
        if not cycle.phases:
            ax.plot(*on_dial(angle, ARCS - np.array([0, 0.05])).T, color=INK, lw=0.8)
    if cycle.resting.any():
        text = f"{_percent(cycle.resting.mean())} resting"
        ax.text(0, -RESTING - 0.08, text, **style).set_fontsize(0.75 * font)


def _draw_rows(ax: Axes, cycle: Cycle, groups: Groups) -> None:
    """The ring unrolled: each group's density at its own scale, beside its cycling share."""
    x = DEGREES * cycle.period / TAU
    n_cycling, sizes = _counts(cycle.angle, groups).sum(axis=1), np.bincount(groups.codes + 1)[1:]
    for row, height in enumerate(_densities(cycle.angle, groups)):
        color, base, height = groups.colors[row], row + 0.45, height / (height.max() or 1)
        ax.axhline(base, color="0.8", lw=0.5, zorder=0)
        ax.fill_between(
            x, base, base - 0.85 * height, color=color, lw=0, label=f"_density {groups.names[row]}"
        )
        if n_cycling[row] < MIN_CELLS:
            own = cycle.angle[groups.codes == row] * cycle.period / TAU
            ax.vlines(own[np.isfinite(own)], base - 0.25, base, color=color, lw=0.8)
        note_row(ax, row, f"{_percent(n_cycling[row] / sizes[row])} of {sizes[row]:,}")
    name_rows(ax, groups.names)
    note_row(ax, -0.5, "Cycling", va="bottom")
    cycle.mark_axis(ax, lines=True)
    ax.set_xlabel(cycle.label)


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 < share < 1 else f"{share:.0%}"


def _counts(angle: np.ndarray, groups: Groups) -> np.ndarray:
    """(groups, degrees) numbers of cycling cells."""
    position = np.where(groups.known, angle / TAU, np.nan)
    return histograms(
        position, np.ones(len(angle)), groups.codes.astype(int), len(groups.names), 360
    )


def _densities(angle: np.ndarray, groups: Groups) -> np.ndarray:
    """(groups, degrees) shares of each group's cells, relative to the highest."""
    density = np.zeros((len(groups.names), 360))
    for row, counts in enumerate(_counts(angle, groups)):
        if counts.sum() >= MIN_CELLS:
            density[row] = (
                smoothed(counts, counts.sum(), periodic=True) / (groups.codes == row).sum()
            )
    return density / (density.max(initial=0) or 1)


def _draw_arc(ax: Axes, start: float, end: float) -> None:
    """An arrow along the dial, in data units so that it scales with the panel."""
    gap, head = np.minimum([0.03, 0.12], [(end - start) / 6, (end - start) / 2])
    shaft = np.linspace(start + gap, end - gap - head, 90)
    angles = np.r_[shaft, shaft[-1], end - gap, shaft[-1], shaft[::-1]]
    widths = np.r_[np.full(90, 0.008), 0.04, 0, -0.04, np.full(90, -0.008)]
    ax.add_patch(Polygon(on_dial(angles, ARCS + widths), color=INK, lw=0, label="_arc"))
