"""Paths over an embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import FancyArrowPatch

from .._adata.columns import frame, obs_column, require_key
from .._adata.keys import CpvgtiKeys
from .._core.blocks import Rows
from .._core.trends import GRID, MIN_CELLS, bin_rows, smooth
from ..get._paths import Names, Paths
from ._canvas import Canvas
from ._coloring import trajectory_coloring
from ._colors import Coloring, Groups, Palette, Values, path_colors
from ._curves import DOUBTFUL, add_scale, path_names
from ._embedding import Embedding, cells_per_panel, draw_map, read_embedding
from ._figure import FAINT, INK, AxesLike, Panels, set_title, size_in_points

if TYPE_CHECKING:
    from anndata import AnnData

#: Marks closer than this share of the embedding's size are drawn once.
SAME_PLACE = 0.06
#: A loop is smoothed only once, and a stiffer curve would cut its corners.
LOOP_DF = 16
#: From grey, so that a rare fate stands out.
FATES = LinearSegmentedColormap.from_list("fate", [FAINT, "#F0B45A", "#D55E00", "#8A1538"])


def cpvgti(
    adata: AnnData,
    *,
    color: str | None = None,
    basis: str | None = None,
    paths: Names | None = None,
    per_path: Literal["pseudotime", "fate"] | None = None,
    palette: Palette = None,
    key: str = "cpvgti",
    ax: AxesLike | None = None,
    show: bool | None = None,
) -> Axes | list[Axes]:
    """Smooth, named paths over an embedding; or one panel a path.

    A path is the smoothed position of its cells against their pseudotime. It runs from an open
    circle, at its root, to a filled one; a loop is closed. A path whose `support` is below 0.5 is
    dashed, and its name says so.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    color
        A column of `obs`, or a gene. By default the `groupby` of the fit, or else the pseudotime.
    basis
        The embedding. By default the first there is of UMAP, t-SNE, a force-directed layout, PHATE,
        PCA and a diffusion map; if there is none, a PCA is made for the plot.
    paths
        Paths, by ID, by label or by the cell type that they end in; by default all.
    per_path
        Draw one panel a path, coloured by the `"pseudotime"` along it or by the probability of its
        `"fate"`. Loops have no fate.
    palette
        Colours for the groups (a list or a mapping), or a colour map or its name.
    key
        The `key_added` of the result.
    ax
        Where to draw, with `per_path` an Axes for each path; by default a new figure.
    show
        Whether to show the figure; by default as `scanpy.settings.autoshow`, unless `ax` is given.

    Returns
    -------
    The Axes, or a list of them if there are several panels.
    """
    keys, chosen = CpvgtiKeys(key), Paths.read(adata, key, paths)
    embedding = read_embedding(adata, basis)
    curves = _curves(embedding.xy, Paths.read(adata, key))
    if per_path is not None:
        if color is not None:
            raise ValueError("`per_path` sets the colour, so leave `color` out.")
        return _per_path(adata, key, chosen, embedding, curves, per_path, palette, ax).finish(show)

    coloring: Coloring
    if by_path := color == keys.path:
        own = obs_column(adata, keys.path, allow_missing=True)
        colors = path_colors(adata, chosen, keys.path, palette)
        coloring = Groups(pd.Index(chosen.ids).get_indexer(own), chosen.names, colors)
    else:
        coloring = trajectory_coloring(adata, chosen.record, key, color, palette)

    panels = Panels.make(ax)
    canvas = draw_map(panels.axes[0], embedding, coloring, alpha=0.7)
    _draw_paths(canvas, chosen, {path: curves[path] for path in chosen.ids}, named=True)
    # Paths are named where they end, so their colours need no legend.
    canvas.key = None if by_path else coloring.key(canvas.ax)
    canvas.arrange()
    return panels.finish(show)


def _per_path(
    adata: AnnData,
    key: str,
    chosen: Paths,
    embedding: Embedding,
    curves: dict[str, np.ndarray],
    what: str,
    palette: Palette,
    ax: AxesLike | None,
) -> Panels:
    require_key(what, ["pseudotime", "fate"], "the choices for `per_path`")
    values, label = chosen.times, "Pseudotime"
    if what == "fate":
        if all(chosen.loops):
            raise ValueError("Loops have no fate. Use `per_path='pseudotime'`.")
        chosen = Paths.read(adata, key, list(chosen.table.index[~np.array(chosen.loops)]))
        fates = frame(adata.obsm[CpvgtiKeys(key).fates])
        values, label = fates[chosen.ids].to_numpy(dtype=float), "Fate probability"
        palette = palette or FATES
    colorings = [Values.of(column, label, palette, (0, 1)) for column in values.T]

    xy = embedding.xy
    width, height = np.nanmax(xy, axis=0) - np.nanmin(xy, axis=0)
    shape = 15, 2 + 13 * float(np.clip(height / (width or 1), 0.65, 1.2))
    panels, bar = Panels.make(ax, len(chosen.ids), shape=shape), None
    if panels.figure is None:
        bar = colorings[0].key(panels.axes[-1])
    else:
        add_scale(panels, colorings[0].scale, label, ("0", "1"))
    most = cells_per_panel(len(xy), len(chosen.ids))
    for panel, path, name, coloring in zip(
        panels.axes, chosen.ids, path_names(chosen), colorings, strict=True
    ):
        canvas = draw_map(panel, embedding, coloring, most=most)
        embedding = embedding._replace(name="")
        _draw_paths(canvas, chosen, {path: curves[path]}, named=False)
        set_title(panel, name)
        canvas.key, canvas.matches = (bar if panel is panels.axes[-1] else None), bar
        canvas.arrange()
    return panels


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
    canvas: Canvas, paths: Paths, curves: dict[str, np.ndarray], *, named: bool
) -> None:
    ax, near = canvas.ax, SAME_PLACE * canvas.span.max()
    width = float(np.clip(size_in_points(ax).min() / 170, 0.8, 1.8)) * (
        1 if len(curves) < 12 else 0.7
    )
    mark: dict[str, Any] = {
        "marker": "o",
        "ms": 3.6 * width,
        "mew": 0.8 * width,
        "ls": "none",
        "zorder": 5,
    }
    lines = (name.replace("→ ", "→\n") for name in path_names(paths))
    names = dict(zip(paths.ids, lines, strict=True))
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
        canvas.obstacles = np.vstack([canvas.obstacles, points])
        if named:
            outermost = points[np.abs(points[:, 1] - canvas.middle[1]).argmax()]
            canvas.label(outermost if loop else points[-1], names[path], color=INK)
    for root, origin in zip(roots, origins, strict=True) if named else []:
        canvas.label(root, origin, color="0.35", fontstyle="italic")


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
