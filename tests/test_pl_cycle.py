"""What the plots of the cycle draw."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cpvgti_data import fitted as with_paths
from cycle_data import fitted
from matplotlib.colors import to_rgba_array
from test_pl_support import (
    PEAKS,
    TAU,
    N,
    add_cycle,
    assert_legible,
    by_x,
    clock,
    figure_of,
    labelled,
    made,
    points,
)

import cellorbit as co
from cellorbit._adata.gene_values import log_expression
from cellorbit._adata.matrices import reread_expression


@pytest.fixture
def adata():
    yield made()
    plt.close("all")


def test_the_ring_has_cells_at_their_angles_and_resting_ones_in_the_middle(adata):
    ax = co.pl.cyclum(adata, color="group", palette=["red", "green", "blue"])
    xy, colors = points(ax, "_cells"), labelled(ax, "_cells")[0].get_facecolors()
    ring, resting = np.hypot(*xy.T) > 0.5, adata.obs["resting"]
    np.testing.assert_allclose(np.sort(clock(xy[ring])), np.sort(adata.obs["angle"][~resting]))
    thirds = (clock(xy[ring]) * 3 / TAU).astype(int)
    np.testing.assert_array_equal(colors[ring], to_rgba_array(["red", "green", "blue"])[thirds])
    places = {text.get_text(): text.get_position() for text in ax.texts}
    assert clock(places["S"]) == pytest.approx(3.5)
    assert f"{resting.mean():.0%} resting" in places
    for arc, end in zip(labelled(ax, "_arc"), [2.5, 4.5, TAU], strict=True):
        outline = arc.get_xy()[:-1]
        assert clock(outline[len(outline) // 2]) == pytest.approx(end, abs=0.05)


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_a_dots_depth_has_nothing_to_do_with_simulated_angles(adata, seed):
    adata.obs["angle"], adata.obs["resting"] = TAU * np.random.default_rng(seed).random(N), False
    add_cycle(adata)
    xy = points(co.pl.cyclum(adata), "_cells")
    assert abs(np.corrcoef(clock(xy), np.hypot(*xy.T))[0, 1]) < 0.15


def test_a_density_lies_over_its_cells_with_the_area_of_their_cycling_share(adata):
    last = adata.obs["group"] == "e"
    adata.obs["resting"] = last & (np.arange(N) % 4 > 0)
    add_cycle(adata)
    ax = co.pl.cyclum(adata, color="group")
    areas = []
    for name, middle in (("c_d", np.pi), ("e", 5 * TAU / 6)):
        line = points(ax, f"_density {name}")
        height = np.nan_to_num(np.hypot(*line.T) - 1)
        assert clock(height @ np.nan_to_num(line)) == pytest.approx(middle, abs=0.1)
        areas.append(height.sum())
    assert areas[1] / areas[0] == pytest.approx(1 - adata.obs["resting"][last].mean(), abs=0.02)


def test_phases_are_stretches_of_one_density_however_many_cells_rest(adata):
    stage = np.digitize(adata.obs["angle"], [2.5, 4.5]) * ~adata.obs["resting"]
    adata.obs["cyclum_phase"] = pd.Categorical.from_codes(stage, ["G1", "S", "G2M"])
    ax = co.pl.cyclum(adata)
    lines = [points(ax, f"_density {name}")[:-1] for name in ("G1", "S", "G2M")]
    areas = np.array([np.nansum(np.hypot(*line.T) - 1) for line in lines])
    shares = np.bincount(stage[~adata.obs["resting"]]) / (~adata.obs["resting"]).sum()
    np.testing.assert_allclose(areas / areas.sum(), shares, atol=0.01)
    np.testing.assert_allclose(np.nanquantile(clock(lines[1]), [0, 1]), [2.5, 4.5], atol=0.04)


@pytest.mark.parametrize("plot", [co.pl.cpvgti, co.pl.population_graph])
def test_an_angle_has_its_wheel_in_other_plots_too(adata, plot):
    assert {"S", "grey: resting"} <= set(
        assert_legible(plot(adata, color="cyclum_pseudotime").figure)
    )


def test_on_an_embedding_the_wheel_is_the_key_to_the_cells_colours(adata):
    ax = co.pl.cyclum(adata, basis="umap")
    xy, resting = adata.obsm["X_umap"], adata.obs["resting"].to_numpy()
    np.testing.assert_allclose(by_x(points(ax, "_other cells")), by_x(xy[resting]))
    colors = labelled(ax, "_cells")[0].get_facecolors()[np.argsort(points(ax, "_cells")[:, 0])]
    angles = adata.obs["angle"].to_numpy()[~resting][np.argsort(xy[~resting, 0])]
    wheel = ax.child_axes[0].collections[0]
    np.testing.assert_allclose(colors, wheel.to_rgba(angles))
    np.testing.assert_allclose(wheel.to_rgba(0), wheel.to_rgba(TAU))
    ax.figure.canvas.draw()
    to_page = ax.child_axes[0].transData.transform
    starts = clock(to_page(wheel.get_coordinates()[1, 1:-1].data) - to_page([0, 0]))
    np.testing.assert_allclose(starts, wheel.get_array().ravel()[1:], atol=0.03)
    assert set(assert_legible(ax.figure)) == {"G1", "S", "G2M", "grey: resting", "UMAP"}


def test_stored_colours_follow_their_groups_and_a_palette_wins(adata):
    def legend(**arguments):
        handles = co.pl.cyclum(adata, color="group", **arguments).get_legend().legend_handles
        return to_rgba_array([handle.get_color() for handle in handles]).tolist()

    adata.uns["group_colors"] = ["red", "green", "blue"]
    adata.obs.loc[adata.obs["group"] == "c_d", "group"] = np.nan
    assert legend() == to_rgba_array(["red", "blue"]).tolist()
    assert legend(palette={"e": "black"}) == to_rgba_array(["red", "black"]).tolist()
    adata.uns["group_colors"] = {"e": (0, 1, 1), "gone": "red"}
    assert legend()[1] == [0, 1, 1, 1] != legend()[0]


def test_groups_have_no_fills_to_mix_and_a_few_cells_have_no_density(adata):
    lone = np.flatnonzero(~adata.obs["resting"])[0]
    adata.obs["group"] = adata.obs["group"].cat.add_categories("lone")
    adata.obs.loc[adata.obs_names[lone], "group"] = "lone"
    ax = co.pl.cyclum(adata, color="group")
    assert {patch.get_label() for patch in ax.patches} == {"_arc"}
    assert np.isnan(points(ax, "_density lone")).all()
    assert np.nanmax(np.hypot(*points(ax, "_density e").T)) > 1.4


def test_many_groups_get_a_row_each(adata):
    sector = (adata.obs["angle"] * 19 / TAU).astype(int)
    adata.obs["group"] = pd.Categorical.from_codes(sector, [f"type {i}" for i in range(19)])
    ax = co.pl.cyclum(adata, color="group")
    texts = assert_legible(ax.figure)
    assert [label.get_text() for label in ax.get_yticklabels()] == [f"type {i}" for i in range(19)]
    for row in (1, 9, 17):
        x, y = labelled(ax, f"_density type {row}")[0].get_paths()[0].vertices.T
        assert x[y.argmin()] == pytest.approx((row + 0.5) * TAU / 19, abs=0.1)
        assert np.abs(y - row).max() < 0.5
        own = adata.obs["resting"][sector == row]
        assert f"{1 - own.mean():.0%} of {len(own)}" in texts


@pytest.mark.parametrize("plot", [co.pl.cyclum, co.pl.cycle_genes, co.pl.cycle_heatmap])
def test_without_a_cycle_only_a_forced_fit_is_drawn(adata, plot):
    add_cycle(adata, has_cycle=False, angle=False)
    with pytest.raises(ValueError, match="force=True"):
        plot(adata)
    assert len(points(co.pl.cycle_dimensions(adata), "Cyclum")) == 3
    add_cycle(adata, has_cycle=False)
    assert any("No evidence" in text for text in assert_legible(figure_of(plot(adata))))


@pytest.mark.parametrize(("process", "period"), [("cell_cycle", TAU), ("circadian", 24)])
def test_gene_curves_follow_the_cycling_cells(adata, process, period):
    add_cycle(adata, process)
    axes = co.pl.cycle_genes(adata)
    assert [ax.get_title() for ax in axes] == sorted(PEAKS, key=PEAKS.get)
    for ax in axes:
        x, y = points(ax, "all").T
        truth = 2 + 1.5 * np.cos(x * TAU / period - PEAKS[ax.get_title()])
        np.testing.assert_allclose(y, truth, atol=0.08)
        assert ax.get_xlim() == (x[0], x[-1]) == (0, period)
        assert len(ax.collections[0].get_offsets()) == (~adata.obs["resting"]).sum()


@pytest.mark.parametrize("plot", [co.pl.cycle_genes, co.pl.gene_trends])
def test_scaled_values_are_not_called_logs(adata, plot):
    assert plot(adata, genes="late").get_ylabel() == "Log expression"
    adata.X -= 3
    assert plot(adata, genes="late").get_ylabel() == "Expression"


def test_a_gene_that_swings_comes_before_a_quiet_one_that_barely_moves(adata):
    adata.X[:, -1] = 5 + 0.05 * np.cos(adata.obs["angle"] - PEAKS["late"])
    assert {ax.get_title() for ax in co.pl.cycle_genes(adata)} == set(PEAKS)


def test_each_condition_has_its_own_curve(adata):
    adata.obs["dose"] = np.where(np.arange(N) % 2, "high", "low")
    adata.X[1::2, 1] += 2
    ax = co.pl.cycle_genes(adata, genes="late", color="dose")
    np.testing.assert_allclose(points(ax, "high")[:, 1] - points(ax, "low")[:, 1], 2, atol=0.1)


def test_heatmap_rows_are_named_rightly_and_sorted_by_peak(adata):
    ax = co.pl.cycle_heatmap(adata, genes=list(PEAKS))
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == sorted(PEAKS, key=PEAKS.get)
    peaks = ax.images[0].get_array().argmax(axis=1) * TAU / 60
    np.testing.assert_allclose(peaks, sorted(PEAKS.values()), atol=0.15)
    assert not any(label.get_parse_math() for label in ax.get_yticklabels())


def test_heatmaps_are_not_filled_up_with_noise(adata):
    names = [label.get_text() for label in co.pl.cycle_heatmap(adata).get_yticklabels()]
    assert set(PEAKS) <= set(names)
    assert len(names) <= 6
    assert len(co.pl.path_heatmap(adata, paths="ring").get_yticklabels()) <= 4


def test_a_short_heatmap_names_fewer_rows(adata):
    figure, ax = plt.subplots(figsize=(3.4, 1.5), layout="constrained")
    co.pl.cycle_heatmap(adata, genes=adata.var_names, ax=ax)
    assert 5 < len(set(assert_legible(figure)) & set(adata.var_names)) < adata.n_vars


def test_losses_are_drawn_against_all_dimensions(adata):
    ax = co.pl.cycle_dimensions(adata)
    assert points(ax, "Cyclum").tolist() == [[1, 0.8], [2, 0.6], [3, 0.55]]
    assert points(ax, "PCA").tolist() == [[1, 0.9], [2, 0.7], [3, 0.56]]
    assert points(ax, "chosen").tolist() == [[2, 0.6]]


def test_room_for_a_legend_does_not_push_the_axis_label_off_the_page(adata):
    table = adata.uns["cyclum"]["dimensions"]
    for top in np.arange(0.75, 0.81, 0.005):
        table["cyclum_loss"], table["pca_loss"] = [top, 0.6, 0.552], [0.74, 0.7, 0.56]
        assert_legible(co.pl.cycle_dimensions(adata).figure)


def test_removal_shows_before_then_after(adata):
    before, after, bars = co.pl.remove_cycle(adata, color="group")
    for ax, factor, share in ((before, 2, "25.0%"), (after, -1, "1.0%")):
        np.testing.assert_allclose(by_x(points(ax, "_cells")), by_x(factor * adata.obsm["X_umap"]))
        assert share in ax.get_title()
    assert [bar.get_height() for bar in bars.patches] == [90, 50, 10, 2, 1, 3]


@pytest.mark.parametrize("n_genes", [400, 100])
def test_the_quick_reading_of_counts_gives_the_tools_own_values(n_genes):
    adata = fitted(n_cells=1500)[:, :n_genes]
    params = adata.uns["cyclum"]["params"]
    quick, full = log_expression(adata, params), reread_expression(adata, params).rows
    np.testing.assert_allclose(quick.factors, full.factors, rtol=1e-5)


def test_a_concat_that_dropped_the_result_is_named():
    for adata, plot in ((fitted(), co.pl.cyclum), (with_paths(), co.pl.cpvgti)):
        with pytest.raises(KeyError, match="concat"):
            plot(ad.concat([adata[:100], adata[100:]]))
