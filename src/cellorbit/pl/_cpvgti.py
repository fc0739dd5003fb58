"""Paths over an embedding."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from .._adata.columns import frame, require_key
from .._adata.keys import CpvgtiKeys
from .._adata.path_cells import from_each_population
from .._core.blocks import Rows
from .._core.trends import GRID, MIN_CELLS, bin_rows, smooth
from ..get._paths import Names, Paths
from ..get._trends import require_paths
from ._coloring import color_names, read_colorings, trajectory_names
from ._colors import Coloring, Palette, Values
from ._curves import DOUBTFUL, path_names, paths_to_draw
from ._embedding import (
    add_key,
    cells_per_panel,
    draw_cells,
    draw_maps,
    line_width,
    map_shape,
    name_embedding,
    read_embedding,
)
from ._figure import FAINT, INK, AxesLike, File, Panels, documented, set_title
from ._labels import Labels
from ._legends import BOTTOM, RIGHT, add_legend, read_legend_loc

if TYPE_CHECKING:
    from anndata import AnnData

#: Marks closer than this share of the embedding's size are drawn once.
SAME_PLACE = 0.06
#: More paths than this are numbered on the map, and named in a legend.
MAX_NAMED = 8
#: The lines are drawn through about this many cells at most.
CURVE_CELLS = 20_000
#: A loop is smoothed only once, and a stiffer curve would cut its corners.
LOOP_DF = 16
#: From grey, so that a rare fate stands out.
FATES = LinearSegmentedColormap.from_list("fate", [FAINT, "#F0B45A", "#D55E00", "#8A1538"])


@documented
def cpvgti(
    adata: AnnData,
    *,
    color: Names | None = None,
    basis: str | None = None,
    paths: Names | None = None,
    per_path: Literal["pseudotime", "fate"] | None = None,
    palette: Palette = None,
    size: float | None = None,
    legend_loc: str | None = RIGHT,
    key: str = "cpvgti",
    ax: AxesLike | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes | list[Axes]:
    """Smooth, named paths over an embedding; or one panel a path.

    A path is the smoothed position of its cells against their pseudotime. It runs from an open
    circle, at its root, to a filled one; a loop is closed. A path whose `support` is below 0.5 is
    dashed, and its name says so. More than eight paths are numbered, and named in a legend.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    color
        A column of `obs` or a gene, or a list of them for a panel each. By default the `groupby` of
        the fit, or else the pseudotime.
    {basis}
    {paths}
    per_path
        Draw one panel a path, coloured by the `"pseudotime"` along it or by the probability of its
        `"fate"`. Loops have no fate.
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
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="bifurcation")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> ax = co.pl.cpvgti(adata, legend_loc="on data")
    >>> axes = co.pl.cpvgti(adata, per_path="fate")
    """
    chosen = paths_to_draw(adata, key, paths)
    embedding, loc = read_embedding(adata, basis), read_legend_loc(legend_loc, on_map=True)
    xy = embedding.xy
    every, cells = Paths.read(adata, key), from_each_population(adata, key, CURVE_CELLS)
    curves = _curves(xy[cells], replace(every, times=every.times[cells])) if chosen.ids else {}
    if per_path is not None:
        if color is not None:
            raise ValueError("`per_path` sets the colour, so leave `color` out.")
        chosen, values = _per_path(adata, key, require_paths(chosen), per_path, palette)
        width, height = map_shape(xy, 15)
        panels = Panels.make(ax, save, len(values), shape=(width, height + 2))
        most = cells_per_panel(len(xy), len(values))
        for panel, path, name, own in zip(
            panels.axes, chosen.ids, path_names(chosen), values, strict=True
        ):
            labels = draw_cells(panel, xy, own, size, most=most)
            _draw_paths(labels, chosen, {path: curves[path]}, {})
            set_title(panel, name)
            if panel is panels.axes[0]:
                name_embedding(labels, embedding.name)
        if loc is not None:
            values[0].key(panels.axes[-1 if panels.figure is None else panels.n_columns - 1], loc)
        return panels.finish(show)

    def draw(panel: Axes, coloring: Coloring) -> Labels:
        labels = draw_cells(panel, xy, coloring, size, alpha=0.7)
        name_embedding(labels, embedding.name)
        tags = _name_paths(panel, chosen, RIGHT if loc == BOTTOM else BOTTOM)
        _draw_paths(labels, chosen, {path: curves[path] for path in chosen.ids}, tags)
        add_key(labels, xy, coloring, loc)
        if not chosen.ids:
            set_title(panel, f"{panel.get_title()}\nNo supported path".strip())
        return labels

    names = color_names(color)
    colorings = read_colorings(adata, names, palette, trajectory_names(adata, key, chosen, palette))
    panels = Panels.make(ax, save, len(names), shape=map_shape(xy, 24))
    draw_maps(panels, names, colorings, draw)
    return panels.finish(show)


def _per_path(
    adata: AnnData, key: str, chosen: Paths, what: str, palette: Palette
) -> tuple[Paths, list[Values]]:
    """The paths that get a panel, and the colours of the cells in each."""
    require_key(what, ["pseudotime", "fate"], "the choices for `per_path`")
    values, label = chosen.times, "Pseudotime"
    if what == "fate":
        if all(chosen.loops):
            raise ValueError("Loops have no fate. Use `per_path='pseudotime'`.")
        chosen = Paths.read(adata, key, list(chosen.table.index[~np.array(chosen.loops)]))
        fates = frame(adata.obsm[CpvgtiKeys(key).fates])
        values, label = fates[chosen.ids].to_numpy(dtype=float), "Fate probability"
        palette = palette or FATES
    return chosen, [Values.of(column, label, palette, (0, 1)) for column in values.T]


def _name_paths(ax: Axes, paths: Paths, loc: str) -> dict[str, str]:
    """What to write at each path's end: its name or, if there are many, its number in a legend."""
    names = path_names(paths)
    tags = [name.replace("→ ", "→\n") for name in names]
    if len(names) > MAX_NAMED:
        tags = [str(number + 1) for number in range(len(names))]
        entries = [f"{tag}  {name}" for tag, name in zip(tags, names, strict=True)]
        legend = add_legend(ax, [Line2D([], [], linestyle="none")] * len(names), entries, loc)
        # The legend of the cells' colours comes next, and would replace this one.
        ax.add_artist(legend).set_clip_on(False)
        ax.legend_ = None
    return dict(zip(paths.ids, tags, strict=True))


def _curves(xy: np.ndarray, paths: Paths) -> dict[str, np.ndarray]:
    """Each path's points on the embedding, NaN where it has no cells."""
    times = np.where(np.isfinite(xy).all(axis=1, keepdims=True), paths.times, np.nan)
    # Centred, as trends are summed in single precision.
    origin = np.nanmean(xy, axis=0)
    xy = xy - origin

    def through(points: np.ndarray, max_df: float, ends: tuple[int, ...]) -> list[np.ndarray]:
        binned = bin_rows(Rows(np.nan_to_num(points)), times, paths.loops)
        return [
            smooth(bins, LOOP_DF).mean
            if bins.loop
            else _reach(smooth(bins, max_df).mean, xy, time, ends)
            for bins, time in zip(binned, times.T, strict=True)
        ]

    # Paths that share a trunk would each wander through it in their own way. So every cell is
    # moved to the mean of its places on all of its open paths, and those are smoothed again.
    first = through(xy, 9, (0, -1))
    total, count = np.zeros_like(xy), np.zeros((len(xy), 1))
    for curve, time, loop in zip(first, times.T, paths.loops, strict=True):
        known, cells = np.isfinite(curve[:, 0]), np.isfinite(time)
        if known.any() and not loop:
            places = [np.interp(time[cells], GRID[known], column) for column in curve[known].T]
            total[cells] += np.column_stack(places)
            count[cells] += 1
    second = through(total / np.maximum(count, 1), 14, (-1,))
    return {
        path: origin + (first if loop else second)[index]
        for index, (path, loop) in enumerate(zip(paths.ids, paths.loops, strict=True))
    }


def _reach(
    curve: np.ndarray, xy: np.ndarray, time: np.ndarray, ends: tuple[int, ...]
) -> np.ndarray:
    """Bend a curve's start (0) or end (-1) to its cells: smoothing can stop short or run past."""
    known, cells = np.isfinite(curve[:, 0]), np.flatnonzero(np.isfinite(time))
    cells, n = cells[np.argsort(time[cells])], max(MIN_CELLS, len(cells) // 100)
    for end in ends if known.any() else ():
        pull = np.clip(1 - np.abs(GRID - GRID[known][end]) / 0.2, 0, 1) ** 2
        target = np.median(xy[cells[-n:] if end else cells[:n]], axis=0)
        curve = curve + np.outer(pull, target - curve[known][end])
    return curve


def _draw_paths(
    labels: Labels, paths: Paths, curves: dict[str, np.ndarray], tags: dict[str, str]
) -> None:
    """Lines with arrows, roots and ends. With `tags` for the ends, the roots are named too."""
    ax = labels.ax
    near, middle = SAME_PLACE * max(ax.dataLim.size), ax.dataLim.intervaly.mean()
    width = line_width(ax) * (1 if len(curves) <= MAX_NAMED else 0.7)
    mark: dict[str, Any] = {
        "marker": "o",
        "ms": 3.6 * width,
        "mew": 0.8 * width,
        "ls": "none",
        "zorder": 5,
    }
    roots: list[np.ndarray] = []
    arrows: list[np.ndarray] = []
    origins, typed = [], "groupby" in paths.record["params"]
    for path, curve in curves.items():
        loop, support = paths.table.loc[path, ["loop", "support"]]
        points = curve[np.isfinite(curve[:, 0])]
        if len(points) < 2:
            continue
        dashes = (0, (2.5, 1.5)) if support < DOUBTFUL else "-"
        line = _rounded(_rounded(curve)).T
        ax.plot(*line, color="white", lw=2.2 * width, alpha=0.8, zorder=2)
        ax.plot(*line, color=INK, lw=width, ls=dashes, zorder=3, label=path)
        for tail, tip in _arrows(curve, (0.15, 0.5, 0.85) if loop else (0.25, 0.6, 0.9)):
            if _is_new(tip, arrows, 0.7 * near):
                head = f"-|>,head_length={4.5 * width},head_width={2 * width}"
                arrow = FancyArrowPatch(
                    tail, tip, arrowstyle=head, color=INK, lw=0, shrinkA=0, shrinkB=0, zorder=4
                )
                ax.add_patch(arrow)
        # After a subset, a path may lack the cells of its root or of its end.
        if not loop and np.isfinite(curve[:3]).any() and _is_new(points[0], roots, near):
            ax.plot(*points[0], mfc="white", mec=INK, label="_root", **mark)
            origins.append(paths.table.loc[path, "start"] if typed else "root")
        if not loop and np.isfinite(curve[-3:]).any():
            ax.plot(*points[-1], color=INK, label=f"_end {path}", **mark)
        labels.obstacles = np.vstack([labels.obstacles, points])
        if tags:
            outermost = points[np.abs(points[:, 1] - middle).argmax()]
            labels.add(outermost if loop else points[-1], tags[path])
    for root, origin in zip(roots, origins, strict=True) if tags else []:
        labels.add(root, origin, color="0.35", fontstyle="italic")
    if tags:
        # Room for the names of ends that lie at the edge.
        ax.margins(0.08)


def _rounded(curve: np.ndarray) -> np.ndarray:
    """The line with its corners cut (Chaikin), as a path can cover much ground in one step."""
    step = np.diff(curve, axis=0) / 4
    inner = np.stack([curve[:-1] + step, curve[1:] - step], axis=1).reshape(-1, 2)
    return np.vstack([curve[0], inner, curve[-1]])


def _is_new(point: np.ndarray, drawn: list[np.ndarray], near: float) -> bool:
    """Whether a mark is clear of those drawn; if so, it is added to them."""
    if any(np.linalg.norm(point - other) < near for other in drawn):
        return False
    drawn.append(point)
    return True


def _arrows(curve: np.ndarray, shares: tuple[float, ...]) -> list[np.ndarray]:
    """Short steps along a curve, at these shares of its length."""
    steps = np.nan_to_num(np.linalg.norm(np.diff(curve, axis=0), axis=1))
    ends = np.searchsorted(np.cumsum(steps), np.multiply(shares, steps.sum()))
    return [curve[end : end + 2] for end in ends if steps[end] > 0]
