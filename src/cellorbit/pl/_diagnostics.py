"""How well the cycle fits, and how well it was removed."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._adata.keys import RemovalKeys
from .._adata.results import read_result
from ._coloring import angle_by_default, read_colorings
from ._colors import COLORS, Palette
from ._embedding import add_key, cells_per_panel, draw_cells, read_embedding
from ._figure import INK, AxesLike, File, Panels, documented, plain_chart, set_title
from ._legends import RIGHT, legend_above, read_legend_loc, swatch

if TYPE_CHECKING:
    from anndata import AnnData

#: The principal components whose share of cycle is drawn.
N_COMPONENTS = 10
GREY = "0.6"


@documented
def cycle_dimensions(
    adata: AnnData,
    *,
    key: str = "cyclum",
    ax: Axes | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes:
    """The loss of Cyclum beside that of a PCA with as many dimensions.

    Cyclum has one circular dimension, and the rest are linear. Where its loss is lower, a circle
    describes the data better than one more straight axis. This is drawn even if no cycle was found.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cyclum`.
    key
        The `key_added` of the result.
    {ax}
    {show}
    {save}

    Returns
    -------
    The Axes.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(400, n_genes=400, n_types=2)
    >>> co.tl.cyclum(adata)
    >>> ax = co.pl.cycle_dimensions(adata)
    """
    table = read_result(adata, key, "cyclum").get("dimensions")
    if table is None:
        raise ValueError(
            f"adata.uns[{key!r}] has no losses. If it was projected, plot the reference."
        )
    panels = Panels.make(ax, save)
    (ax,) = panels.axes
    size, chosen = table["n_linear"].to_numpy() + 1, table["chosen"].to_numpy(dtype=bool)
    loss = table["cyclum_loss"].to_numpy()
    handles = [
        *ax.plot(size, loss, "o-", color=COLORS[0], ms=4, lw=1.3, label="Cyclum", zorder=3),
        *ax.plot(size, table["pca_loss"], "s-", color=GREY, ms=4, lw=1.3, label="PCA"),
        *ax.plot(size[chosen], loss[chosen], "o", mfc="none", mec=INK, ms=9, label="chosen"),
    ]
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    plain_chart(ax)
    panels.label("Dimensions", "Reconstruction loss")
    legend_above(ax, handles, [str(line.get_label()) for line in handles])
    return cast(Axes, panels.finish(show))


@documented
def remove_cycle(
    adata: AnnData,
    *,
    color: str | None = None,
    palette: Palette = None,
    size: float | None = None,
    legend_loc: str | None = RIGHT,
    key: str = "cycle_removed",
    ax: AxesLike | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> list[Axes]:
    """The first two principal components before and after, and how much of each is cycle.

    Shares are of the variance among cycling cells: in the titles, that of all genes together, and
    in the bars, that of each component. The components are computed anew after the removal.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.remove_cycle`.
    color
        A column of `obs`, or a gene; by default the angle, with resting cells in grey.
    {palette}
    {size}
    {legend_loc}
    key
        The `key_added` of the removal.
    {ax}
    {show}
    {save}

    Returns
    -------
    The three Axes.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(400, n_genes=400, n_types=2)
    >>> co.tl.cyclum(adata)
    >>> co.tl.remove_cycle(adata)
    >>> before, after, bars = co.pl.remove_cycle(adata, color="cell_type")
    """
    record = read_result(adata, key, "remove_cycle")
    loc = read_legend_loc(legend_loc, on_map=True)
    angle = angle_by_default(adata, record["params"]["key"], palette)
    (coloring,) = read_colorings(adata, [color], palette, angle)
    keys = RemovalKeys(key)
    maps = {"before": read_embedding(adata, keys.before), "after": read_embedding(adata, keys.pca)}

    panels, drawn = Panels.make(ax, save, 3, shape=(19, 16)), []
    for panel, (when, (xy, _)) in zip(panels.axes, maps.items(), strict=False):
        drawn.append(draw_cells(panel, xy, coloring, size, most=cells_per_panel(adata.n_obs, 2)))
        share = record["report"].loc["expression", when]
        set_title(panel, f"PC1 and PC2 {when}\nCycle in all genes: {share:.1%}")
    add_key(drawn[1], maps["after"].xy, coloring, loc)

    bars, table = panels.axes[2], record["components"].iloc[:N_COMPONENTS]
    at = np.arange(1, len(table) + 1)
    for when, shift, own in (("before", -0.2, GREY), ("after", 0.2, COLORS[0])):
        bars.bar(at + shift, 100 * table[when], 0.4, color=own, lw=0, label=when)
    bars.set(xlabel="Principal component", ylabel="Cycle (% of variance)", xlim=(0.4, at[-1] + 0.6))
    bars.set_xticks(at[:: 1 + (len(at) > 6)])
    plain_chart(bars)
    legend_above(bars, [swatch(GREY), swatch(COLORS[0])], ["before", "after"])
    panels.grow()
    panels.lay_out()
    drawn[1].place()
    return cast(list[Axes], panels.finish(show))
