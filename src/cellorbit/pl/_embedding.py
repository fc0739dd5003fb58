"""Cells on an embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from .._adata.columns import frame, suggestion
from .._core.lowrank import principal_axes
from ..get._paths import log_expression
from ._canvas import Canvas
from ._colors import Coloring
from ._figure import FAINT, dots, shuffled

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
            sample = rows.take(np.sort(shuffled(np.arange(adata.n_obs), PCA_CELLS)))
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
    *,
    most: int | None = None,
    crowd: float = 1,
    alpha: float = 1,
) -> None:
    """Coloured cells over those without a colour, in grey; at most so many, chosen at random."""
    cells = shuffled(np.flatnonzero(np.isfinite(xy).all(axis=1)), most)
    known = np.zeros(len(cells), dtype=bool) if coloring is None else coloring.known[cells]
    crowd *= len(cells)
    if not known.all():
        dots(ax, xy[cells[~known]], crowd=crowd, color=FAINT, label="_other cells")
    if coloring is not None and known.any():
        colors = coloring.rgba(cells[known])
        colors[:, 3] *= alpha
        dots(ax, xy[cells[known]], crowd=crowd, color=colors, label="_cells")


def draw_map(
    ax: Axes,
    embedding: Embedding,
    coloring: Coloring | None,
    *,
    most: int | None = None,
    alpha: float = 1,
) -> Canvas:
    """A frameless panel of cells, yet to be arranged."""
    xy, name = embedding
    draw_cells(ax, xy, coloring, most=most, alpha=alpha)
    canvas = Canvas(ax, xy)
    canvas.name_map(name, xy)
    return canvas


def cells_per_panel(n_cells: int, n_panels: int) -> int:
    """How many cells each of several small panels shows: more would only cover each other."""
    return max(n_cells // n_panels, 20_000)
