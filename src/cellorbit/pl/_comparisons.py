"""The figures of `tl.compare_cycle` and `tl.compare_paths`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from .. import get
from .._adata.columns import require_key
from .._adata.results import read_result
from ..get._paths import Names, as_list
from ._colors import Palette, named_colors
from ._curves import path_names, paths_to_draw
from ._cycle import Cycle
from ._densities import MIN_CELLS, name_rows, note_row, smoothed
from ._figure import INK, AxesLike, File, Panels, documented, font_size, plain_chart
from ._legends import BOTTOM, read_legend_loc, shared_legend, swatch

if TYPE_CHECKING:
    from anndata import AnnData

#: The states that are drawn by default. They add up to all cells.
STATES = ("G0", "cycling G1", "S", "G2M")
#: Each group's share of a row's height, together.
BAND = 0.7


@dataclass(frozen=True)
class Conditions:
    """The groups of a comparison, with the reference first."""

    names: list[str]
    colors: np.ndarray

    @classmethod
    def of(
        cls, adata: AnnData, record: Mapping[str, Any], table: pd.DataFrame, palette: Palette
    ) -> Conditions:
        """The groups in a table of the record."""
        params, names = record["params"], list(table["group"].astype(str).unique())
        colors = named_colors(adata, params["groupby"], names, palette)
        order = np.argsort([name != params["reference"] for name in names], kind="stable")
        return cls([names[index] for index in order], colors[order])

    def add_legend(self, panels: Panels, samples: pd.DataFrame, loc: str | None) -> None:
        """Name each group with its number of samples."""
        n_samples = samples.groupby("group", observed=True)["sample"].nunique()
        names = [f"{name} (n = {n_samples[name]})" for name in self.names]
        shared_legend(panels, [swatch(color) for color in self.colors], names, loc)


@documented
def compare_cycle(
    adata: AnnData,
    *,
    states: Names = STATES,
    palette: Palette = None,
    legend_loc: str | None = BOTTOM,
    key: str = "compare_cycle",
    ax: AxesLike | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes | list[Axes]:
    """Each condition's cells round the cycle; and each sample's share of each state.

    In the first panel, a thin line is a sample and a thick one its group's mean. The area under a
    line is the share of cells that cycle. In the second, a dot is a sample and a bar its group's
    mean; beside it stand the change from the reference, in percentage points, and its q-value.
    Another rhythm than the cell cycle has only the first panel. `n` counts samples.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.compare_cycle`.
    states
        The rows of the second panel. There are also `"cycling"`, and scanpy's `"G1"`.
    {palette}
    {legend_loc}
    key
        The `key_added` of the comparison.
    {ax}
    {show}
    {save}

    Returns
    -------
    The two Axes, or the one.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(600, n_genes=400)
    >>> adata.obs["dish"] = np.arange(600) % 6
    >>> adata.obs["drug"] = np.where(adata.obs["dish"] < 3, "DMSO", "mock")
    >>> co.tl.cyclum(adata)
    >>> co.tl.compare_cycle(adata, "drug", sample_key="dish")
    >>> densities, shares = co.pl.compare_cycle(adata, states=["G1", "S", "G2M"])
    """
    record, loc = read_result(adata, key, "compare_cycle"), read_legend_loc(legend_loc)
    cycle, states = Cycle.read(adata, record["params"]["key"]), as_list(states)
    has_shares = "shares" in record or "design" not in record
    if has_shares:
        samples = get.cycle_comparison(adata, table="samples", key=key)
        for state in states:
            require_key(state, samples["state"].unique(), "the states")
    design = record["design"]
    groups = Conditions.of(adata, record, design, palette)

    height = 4 + len(states) * (0.6 + 1.2 * len(groups.names))
    panels = Panels.make(ax, save, 1 + has_shares, shape=(23, 16), min_height=height * has_shares)
    first, counts = panels.axes[0], record["histograms"]
    x = (np.arange(-1, counts.shape[1] + 1) + 0.5) / counts.shape[1]
    density = smoothed(counts, np.median(counts.sum(axis=1)), periodic=True)
    density = (
        density * counts.shape[1] / design[["n_cells"]].where(design[["n_cells"]] > 0).to_numpy()
    )
    density = np.pad(density, [(0, 0), (1, 1)], mode="wrap")
    for name, color in zip(groups.names, groups.colors, strict=True):
        own = density[(design["group"] == name).to_numpy()]
        first.plot(x * cycle.period, own.T, color=color, lw=0.5, alpha=0.6, label="_sample")
        first.plot(
            x * cycle.period, np.nanmean(own, axis=0), color=color, lw=1.8, label=name, zorder=3
        )
    cycle.mark_axis(first, lines=True)
    cycle.caution(first)
    first.set(xlabel=cycle.label, ylabel="Density of cells", ylim=(0, None))
    plain_chart(first)
    if has_shares:
        tests = get.cycle_comparison(adata, table="shares", key=key)
        _draw_shares(panels.axes[1], "state", states, states, tests, samples, groups)
        panels.axes[1].set_xlabel("Share of cells")
    panels.grow()
    groups.add_legend(panels, design, loc)
    return panels.finish(show)


@documented
def compare_paths(
    adata: AnnData,
    *,
    paths: Names | None = None,
    palette: Palette = None,
    legend_loc: str | None = BOTTOM,
    key: str = "compare_paths",
    ax: AxesLike | None = None,
    show: bool | None = None,
    save: File | None = None,
) -> Axes | list[Axes]:
    """Each condition's cells along each lineage; and each sample's share of each fate.

    In the first panel, the curves are each group's mean density of cells, and a dot is a sample's
    mean pseudotime. In the second, a dot is the share of a sample's committed cells that go to that
    end. Bars are the groups' means. Beside them stand the change from the reference, for shares in
    percentage points, and its q-value. Paths that do not branch have only the first panel. `n`
    counts samples. For genes, see :func:`gene_trends` with `groupby`.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.compare_paths`.
    {paths}
    {palette}
    {legend_loc}
    key
        The `key_added` of the comparison.
    {ax}
    {show}
    {save}

    Returns
    -------
    The two Axes, or the one.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(900, n_genes=160, shape="bifurcation")
    >>> adata.obs["mouse"] = np.arange(900) % 6
    >>> adata.obs["diet"] = np.where(adata.obs["mouse"] < 3, "chow", "fat")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> co.tl.compare_paths(adata, "diet", sample_key="mouse")
    >>> progression, fates = co.pl.compare_paths(adata)
    """
    record, loc = read_result(adata, key, "compare_paths"), read_legend_loc(legend_loc)
    progression = get.path_comparison(adata, table="progression", key=key)
    samples = get.path_comparison(adata, table="samples", key=key)
    chosen = paths_to_draw(adata, record["params"]["key"], paths)
    names = dict(zip(chosen.ids, path_names(chosen), strict=True))
    lineages = [path for path in names if path in set(progression["path"])]
    if not lineages:
        raise ValueError(
            "None of these paths is a lineage that was compared. Name some in `paths`."
        )
    fates = [path for path in names if "fates" in record and path in set(record["fates"]["path"])]
    groups = Conditions.of(adata, record, progression, palette)

    height = 3 + len(lineages) * (3.4 + 1.1 * len(groups.names))
    panels = Panels.make(ax, save, 1 + bool(fates), shape=(22, 12), min_height=height)
    first = panels.axes[0]
    # A row's densities stand above its dots.
    band = 1.1 * len(groups.names) / (3.4 + 1.1 * len(groups.names))
    for row, path in enumerate(lineages):
        own = (samples["path"] == path).to_numpy()
        _draw_ridge(
            first, record["histograms"][own], samples[own], groups, row + 0.44 - band, 0.86 - band
        )
    _draw_samples(
        first, "path", lineages, "pseudotime", progression, samples, groups, 0.46 - band / 2, band
    )
    name_rows(first, [names[path] for path in lineages])
    first.set(xlabel="Pseudotime", xlim=(0, 1))
    if fates:
        tests = get.path_comparison(adata, table="fates", key=key)
        _draw_shares(
            panels.axes[1], "path", fates, [names[path] for path in fates], tests, samples, groups
        )
        panels.axes[1].set_xlabel("Share of committed cells")
    panels.grow()
    groups.add_legend(panels, samples, loc)
    return panels.finish(show)


def _draw_ridge(
    ax: Axes,
    counts: np.ndarray,
    samples: pd.DataFrame,
    groups: Conditions,
    base: float,
    height: float,
) -> None:
    """Each group's mean density on one path, from (samples, bins) counts, above a baseline."""
    (occupied,) = np.nonzero(counts.sum(axis=0))
    enough = (samples["n_cells"].to_numpy() >= MIN_CELLS) & (counts.sum(axis=1) > 0)
    if not enough.any():
        return
    bins = np.arange(occupied[0], occupied[-1] + 1)
    x, counts = (bins + 0.5) / counts.shape[1], counts[enough][:, bins]
    density = smoothed(counts, samples["n_cells"].sum() / len(groups.names), periodic=False)
    density = pd.DataFrame(density / density.sum(axis=1, keepdims=True))
    means = density.groupby(samples["group"].astype(str).to_numpy()[enough]).mean()
    top = base - height * means.max().to_numpy() / means.to_numpy().max()
    ax.fill_between(x, base, top, color="0.94", lw=0)
    for name, color in zip(groups.names, groups.colors, strict=True):
        if name in means.index:
            y = base - height * means.loc[name].to_numpy() / means.to_numpy().max()
            ax.plot(x, y, color=color, lw=1.3, label=name)


def _draw_shares(
    ax: Axes,
    column: str,
    rows: Sequence[str],
    names: Sequence[str],
    tests: pd.DataFrame,
    samples: pd.DataFrame,
    groups: Conditions,
) -> None:
    _draw_samples(ax, column, rows, "share", tests, samples, groups, 0, BAND)
    name_rows(ax, names)
    ax.set_xlim(0, min(max(ax.get_xlim()[1], 0.01), 1))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=int(ax.get_xlim()[1] < 0.1)))
    ax.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])


def _draw_samples(
    ax: Axes,
    column: str,
    rows: Sequence[str],
    value: str,
    tests: pd.DataFrame,
    samples: pd.DataFrame,
    groups: Conditions,
    middle: float,
    band: float,
) -> None:
    """In a band of each row, a line of dots for each group, its mean, and its test at the right."""
    step = band / len(groups.names)
    for row in range(1, len(rows)):
        ax.axhline(row - 0.5, color="0.88", lw=0.6)
    tests = tests.astype({column: str, "group": str}).set_index([column, "group"])
    for row, feature in enumerate(rows):
        for place, (name, color) in enumerate(zip(groups.names, groups.colors, strict=True)):
            y, test = row + middle - band / 2 + (place + 0.5) * step, tests.loc[(feature, name)]
            x = samples.loc[(samples[column] == feature) & (samples["group"] == name), value]
            # Samples with equal values would hide each other.
            offsets = step * 0.5 * ((np.arange(len(x)) + 0.5) / len(x) - 0.5)
            style: dict[str, Any] = {"lw": 0.3, "ec": "white", "zorder": 3, "clip_on": False}
            ax.scatter(
                x, y + offsets, font_size() ** 2 / 4, [color], label=f"_{feature} {name}", **style
            )
            ax.vlines(test[value], y - 0.42 * step, y + 0.42 * step, color=INK, lw=0.9, zorder=4)
            if place and np.isfinite(test["change"]):
                change = (
                    f"{100 * test['change']:+.1f}" if value == "share" else f"{test['change']:+.2f}"
                )
                weight = "bold" if test["qval"] < 0.05 else "normal"
                note_row(
                    ax, y, f"{change.replace('-', '−')}, {_verdict(test['qval'])}", weight=weight
                )


def _verdict(qval: float) -> str:
    if np.isnan(qval):
        return "not tested"
    return "q < 0.001" if qval < 0.001 else f"q = {qval:.3f}" if qval < 0.1 else f"q = {qval:.2f}"
