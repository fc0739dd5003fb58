"""Cells on an embedding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from .._adata.columns import frame, suggestion
from .._adata.gene_values import log_expression
from .._core.blocks import spread_out
from .._core.lowrank import principal_axes
from ._colors import Coloring, Groups
from ._figure import FAINT, LITERAL, Panels, dots, mixed, plain_map, set_title, size_in_points
from ._labels import Labels
from ._legends import ON_DATA

if TYPE_CHECKING:
    from anndata import AnnData

#: Embeddings by the start of their names, best first, with the names that a figure gives them.
BASES = {
    "X_umap": "UMAP",
    "X_tsne": "t-SNE",
    "X_draw_graph": "Force-directed",
    "X_phate": "PHATE",
    "X_pca": "PCA",
    "X_diffmap": "Diffusion map",
}
#: A PCA that is made only to draw on is fitted to this many cells.
PCA_CELLS = 2000
#: Names keep clear of this many of the cells.
OBSTACLES = 1000


class Embedding(NamedTuple):
    """Cells x 2, and what to call them."""

    xy: np.ndarray
    name: str


def read_embedding(adata: AnnData, basis: str | None) -> Embedding:
    """Two columns of `obsm`; without a `basis`, the best there is, or else a PCA made now."""
    names = sorted(adata.obsm)
    if basis in {None, "auto"}:
        found = [name for start in BASES for name in names if name.startswith(start)]
        # A PCA with a suffix has had something taken out, perhaps the very cycle to be drawn.
        found = [name for name in found if not name.startswith("X_pca_")]
        if not found:
            rows = log_expression(adata)
            cells = np.arange(adata.n_obs)
            sample = rows.take(spread_out(cells, PCA_CELLS, cells))
            axes = principal_axes(sample, 2, rng=np.random.default_rng(0))
            return Embedding(rows.stack(axes.transform), "PCA")
    else:
        found = [name for name in (basis, f"X_{basis}") if name in names]
        if not found:
            hint = suggestion(basis, [name.removeprefix("X_") for name in names])
            raise KeyError(f"There is no embedding {basis!r} in adata.obsm. {hint}")
    stored = adata.obsm[found[0]]
    # The first diffusion component is the steady state, which scanpy also skips.
    first = int(found[0] == "X_diffmap")
    if stored.shape[1] < first + 2:
        raise ValueError(f"adata.obsm[{found[0]!r}] has too few columns to draw on.")
    stored = frame(stored).to_numpy() if hasattr(stored, "columns") else stored
    xy = np.asarray(stored[:, first : first + 2], dtype=float)
    if not np.isfinite(xy).all(axis=1).any():
        raise ValueError(f"adata.obsm[{found[0]!r}] is NaN for every cell.")
    start = next((start for start in BASES if found[0].startswith(start)), "X_")
    rest = found[0].removeprefix(start).replace("_", " ").strip()
    return Embedding(xy, ", ".join(filter(None, [BASES.get(start), rest])))


def draw_cells(
    ax: Axes,
    xy: np.ndarray,
    coloring: Coloring | None,
    size: float | None,
    *,
    most: int | None = None,
    crowd: float = 1,
    alpha: float = 1,
) -> Labels:
    """At most so many coloured cells, over those without a colour in grey, on a frameless panel."""
    placed = np.flatnonzero(np.isfinite(xy).all(axis=1))
    cells = mixed(spread_out(placed, most or len(xy), xy[:, 0]))
    known = np.zeros(len(cells), dtype=bool) if coloring is None else coloring.known[cells]
    crowd *= len(cells)
    if not known.all():
        dots(ax, xy[cells[~known]], size, crowd=crowd, color=FAINT, label="_other cells")
    if coloring is not None and known.any():
        colors = coloring.rgba(cells[known])
        colors[:, 3] *= alpha
        dots(ax, xy[cells[known]], size, crowd=crowd, color=colors, label="_cells")
    plain_map(ax)
    return Labels(ax, xy[spread_out(placed, OBSTACLES, xy[:, 0])])


def name_embedding(labels: Labels, name: str) -> None:
    """Say which embedding this is, in its emptiest corner."""
    low, high = labels.obstacles.min(axis=0), labels.obstacles.max(axis=0)
    corners = np.array([[low[0], low[1]], [high[0], low[1]], [low[0], high[1]], high])
    near = (np.abs(labels.obstacles[:, None] - corners) <= (high - low) * [0.3, 0.15]).all(axis=2)
    corner = near.sum(axis=0).argmin()
    x, y = corners[corner]
    align: dict[str, Any] = {
        "ha": "right" if corner % 2 else "left",
        "va": "top" if corner > 1 else "bottom",
    }
    labels.ax.text(x, y, name, color="0.45", fontsize="small", **align, **LITERAL)


def add_key(labels: Labels, xy: np.ndarray, coloring: Coloring, loc: str | None) -> None:
    """A map's legend, colour bar or wheel; or each group's name at the median of its cells."""
    if loc == ON_DATA and isinstance(coloring, Groups):
        for code, name in enumerate(coloring.names):
            own = xy[(coloring.codes == code) & np.isfinite(xy).all(axis=1)]
            if len(own):
                labels.add(np.median(own, axis=0), name, centred=True)
    elif loc is not None:
        coloring.key(labels.ax, loc)


def draw_maps(
    panels: Panels,
    titles: Sequence[str | None],
    colorings: Sequence[Coloring],
    draw: Callable[[Axes, Coloring], Labels | None],
) -> None:
    """Draw a panel for each colouring, with titles if there are several, and place their labels."""
    drawn = []
    for ax, title, coloring in zip(panels.axes, titles, colorings, strict=True):
        if len(titles) > 1:
            set_title(ax, title or "")
        drawn.append(draw(ax, coloring))
    panels.grow()
    if unplaced := [labels for labels in drawn if labels is not None and labels.notes]:
        panels.lay_out()
        for labels in unplaced:
            labels.place()


def map_shape(xy: np.ndarray, width: float) -> tuple[float, float]:
    """A panel of this width, in units of the font size, that suits the shape of an embedding."""
    across, up = np.nanmax(xy, axis=0) - np.nanmin(xy, axis=0)
    return width, width * float(np.clip(up / (across or 1), 0.65, 1.2))


def line_width(ax: Axes) -> float:
    """A width, in points, for lines over a map of this size."""
    return float(np.clip(size_in_points(ax).min() / 170, 0.8, 1.8))


def cells_per_panel(n_cells: int, n_panels: int) -> int:
    """How many cells each of several small panels shows: more would only cover each other."""
    return max(n_cells // n_panels, 20_000)
