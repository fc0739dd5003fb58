"""The populations, their velocities and their edges."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba

from .._adata.columns import obs_column
from .._adata.keys import CpvgtiKeys
from .._core.lowrank import reciprocal
from ..get._paths import Names, Paths
from ._coloring import color_names, read_colorings, trajectory_names
from ._colors import Coloring, Groups, Palette, Values
from ._curves import UNSUPPORTED
from ._embedding import add_key, draw_cells, draw_maps, map_shape, name_embedding, read_embedding
from ._figure import FAINT, INK, AxesLike, File, Panels, documented, size_in_points
from ._labels import Labels
from ._legends import RIGHT, read_legend_loc

if TYPE_CHECKING:
    from anndata import AnnData

#: The populations from which the embedding's local slope is estimated.
N_NEIGHBORS = 12
RIDGE = 0.05
#: The most cells that are drawn, in grey, behind the graph.
BACKGROUND = 20_000


@documented
def population_graph(
    adata: AnnData,
    *,
    color: Names | None = None,
    basis: str | None = None,
    palette: Palette = None,
    size: float | None = None,
    legend_loc: str | None = RIGHT,
    key: str = "cpvgti",
    ax: AxesLike | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes | list[Axes]:
    """The populations over an embedding, with their velocities and the edges between them.

    A population lies at the median of its cells, with an area that grows with their number. Its
    arrow points along its velocity, and is longer if that is faster. An edge is the wider the more
    probable the step, and darker if a path takes it.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    color
        A column of `obs` or a gene, or a list of them for a panel each. A population shows its
        commonest group, the median of a column or the mean of a gene. By default the `groupby` of
        the fit, or else the pseudotime.
    {basis}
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
    >>> ax = co.pl.population_graph(adata)
    """
    paths, keys = Paths.read(adata, key), CpvgtiKeys(key)
    record = paths.record
    embedding, ids = read_embedding(adata, basis), record["populations"].index
    xy = embedding.xy
    member = ids.get_indexer(obs_column(adata, keys.population, allow_missing=True))
    # Populations that a subset has emptied are NaN, which matplotlib leaves out.
    nodes = pd.DataFrame(xy).groupby(member).median().reindex(range(len(ids))).to_numpy()
    names, loc = color_names(color), read_legend_loc(legend_loc, on_map=True)
    by_cell = read_colorings(adata, names, palette, trajectory_names(adata, key, paths, palette))
    colorings = [
        _by_population(own, member, len(ids), is_gene=name not in {None, *adata.obs.columns})
        for name, own in zip(names, by_cell, strict=True)
    ]

    def draw(panel: Axes, coloring: Coloring) -> Labels:
        labels = draw_cells(panel, xy, None, size, most=BACKGROUND)
        _draw_graph(panel, record, nodes, member, coloring)
        name_embedding(labels, embedding.name)
        add_key(labels, nodes, coloring, loc)
        return labels

    panels = Panels.make(ax, save, len(names), shape=map_shape(xy, 24))
    draw_maps(panels, names, colorings, draw)
    return panels.finish(show)


def _draw_graph(
    ax: Axes, record: Mapping[str, Any], nodes: np.ndarray, member: np.ndarray, coloring: Coloring
) -> None:
    """Edges, routes, populations at their (populations, 2) `nodes`, and velocities."""
    ids, present = record["populations"].index, np.isfinite(nodes).all(axis=1)
    unit = size_in_points(ax).min() / 200

    edges = record["edges"]
    ends = np.column_stack([ids.get_indexer(edges[end]) for end in ("source", "target")])
    drawn = present[ends].all(axis=1)
    widths = unit * (0.15 + 1.2 * edges["probability"].to_numpy()[drawn])
    ax.add_collection(LineCollection(nodes[ends[drawn]], lw=widths, color="0.62", label="_edges"))
    for path, route in record["routes"].sort_values("step").groupby("path", observed=True):
        if record["paths"].loc[path, "support"] < UNSUPPORTED:
            continue
        stops = ids.get_indexer(route["population"])
        stops = np.append(stops, stops[0]) if record["paths"].loc[path, "loop"] else stops
        ax.plot(*nodes[stops].T, color="0.4", lw=1.1 * unit, label=f"_route {path}")

    sizes = np.bincount(member[member >= 0], minlength=len(ids))[present]
    area = unit**2 * min(60, 2000 / len(sizes)) * np.sqrt(sizes / sizes.mean())
    colors = coloring.rgba(np.flatnonzero(present))
    colors[~coloring.known[present]] = to_rgba(FAINT)
    x, y = nodes[present].T
    ax.scatter(x, y, s=area, color=colors, ec="white", lw=0.4, zorder=4, label="_populations")
    moves = _embed(record["centers"][present], record["velocities"][present], nodes[present])
    speed = np.linalg.norm(moves, axis=1, keepdims=True)
    if not speed.any():
        return
    # Speeds differ a hundredfold, and an arrow must stick out from under its dot to be seen.
    moves *= reciprocal(speed) * (0.55 + 0.6 * speed / speed.max())
    moves *= max(ax.dataLim.size) * min(0.08, 0.45 / np.sqrt(len(sizes)))
    arrow = {
        "units": "inches",
        "width": 0.8 * unit / 72,
        "headwidth": 4,
        "color": INK,
        "label": "_velocities",
    }
    ax.quiver(x, y, *moves.T, angles="xy", scale_units="xy", scale=1, zorder=3, **arrow)
    ax.update_datalim(nodes[present] + moves)


def _by_population(coloring: Coloring, member: np.ndarray, n: int, *, is_gene: bool) -> Coloring:
    """Each population's commonest group, or its typical value."""
    cells = coloring.known & (member >= 0)
    if isinstance(coloring, Values):
        values = pd.Series(coloring.values[cells]).groupby(member[cells])
        # The mean of times on both sides of a loop's zero would be half a turn off.
        typical = values.mean() if is_gene else values.quantile(0.5, interpolation="lower")
        return replace(coloring, values=typical.reindex(range(n)).to_numpy())
    counts = np.zeros((n, len(coloring.names)))
    np.add.at(counts, (member[cells], coloring.codes[cells]), 1)
    codes = np.where(counts.any(axis=1), counts.argmax(axis=1), -1)
    return Groups(codes, coloring.names, coloring.colors).present()


def _embed(centers: np.ndarray, velocities: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Velocities on the embedding, by its local slope: a ridge regression over near populations."""
    moves = np.zeros_like(nodes)
    for index, (center, velocity) in enumerate(zip(centers, velocities, strict=True)):
        near = np.argsort(np.linalg.norm(centers - center, axis=1))[: N_NEIGHBORS + 1]
        steps = centers[near] - centers[near].mean(axis=0)
        gram = steps @ steps.T
        gram += (RIDGE * np.trace(gram) / len(near) or 1) * np.eye(len(near))
        moves[index] = np.linalg.solve(gram, steps @ velocity) @ nodes[near]
    return moves
