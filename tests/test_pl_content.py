"""What each plot draws."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba_array
from test_pl_support import (
    LABELS,
    ONE_COLUMN,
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
    assert {"resting", f"{resting.mean():.0%}"} <= set(places)
    for arc, end in zip(labelled(ax, "_arc"), [2.5, 4.5, TAU], strict=True):
        outline = arc.get_xy()[:-1]
        assert clock(outline[len(outline) // 2]) == pytest.approx(end, abs=0.05)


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


def test_on_an_embedding_the_wheel_is_the_key_to_the_cells_colours(adata):
    ax = co.pl.cyclum(adata, basis="umap")
    xy, resting = adata.obsm["X_umap"], adata.obs["resting"].to_numpy()
    np.testing.assert_allclose(by_x(points(ax, "_other cells")), by_x(xy[resting]))
    colors = labelled(ax, "_cells")[0].get_facecolors()[np.argsort(points(ax, "_cells")[:, 0])]
    angles = adata.obs["angle"].to_numpy()[~resting][np.argsort(xy[~resting, 0])]
    (wheel,) = ax.child_axes[0].collections
    np.testing.assert_allclose(colors, wheel.to_rgba(angles))
    np.testing.assert_allclose(wheel.to_rgba(0), wheel.to_rgba(TAU))
    starts = clock(wheel.get_coordinates()[1, 1:-1].data)
    np.testing.assert_allclose(starts, wheel.get_array().ravel()[1:], atol=0.03)
    assert set(assert_legible(ax.figure)) == {"G1", "S", "G2M", "resting"}


def test_stored_colours_follow_their_groups_and_a_palette_wins(adata):
    def legend(**arguments):
        handles = co.pl.cyclum(adata, color="group", **arguments).get_legend().legend_handles
        return to_rgba_array([handle.get_color() for handle in handles]).tolist()

    adata.uns["group_colors"] = ["red", "green", "blue"]
    adata.obs.loc[adata.obs["group"] == "c_d", "group"] = np.nan
    assert legend() == to_rgba_array(["red", "blue"]).tolist()
    assert legend(palette={"e": "black"}) == to_rgba_array(["red", "black"]).tolist()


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


def test_removal_shows_before_then_after(adata):
    before, after, bars = co.pl.remove_cycle(adata, color="group")
    for ax, factor, share in ((before, 2, "25.0%"), (after, -1, "1.0%")):
        np.testing.assert_allclose(by_x(points(ax, "_cells")), by_x(factor * adata.obsm["X_umap"]))
        assert share in ax.get_title()
    assert [bar.get_height() for bar in bars.patches] == [90, 50, 10, 2, 1, 3]


def test_paths_run_from_one_root_to_named_ends_and_the_loop_is_closed(adata):
    ax = co.pl.cpvgti(adata)
    np.testing.assert_allclose(points(ax, "_root"), [[0, 0]], atol=0.06)
    names = {text.get_text(): text.xy for text in ax.texts}
    for path, label, side in (("path_0", LABELS[0], 1), ("path_1", LABELS[1], -1)):
        x, y = points(ax, path).T
        np.testing.assert_allclose(y, side * np.clip(x - 1, 0, None), atol=0.1)
        np.testing.assert_allclose(points(ax, f"_end {path}"), [[2, side]], atol=0.06)
        np.testing.assert_allclose(names[label], [2, side], atol=0.06)
    ring = points(ax, "path_2")
    np.testing.assert_array_equal(ring[0], ring[-1])
    np.testing.assert_allclose(np.hypot(ring[:, 0] + 1, ring[:, 1]), 0.5, atol=0.03)
    assert not labelled(ax, "_end path_2")
    assert [labelled(ax, f"path_{i}")[0].is_dashed() for i in range(3)] == [False, True, False]


def test_cell_types_name_choose_and_colour_the_paths(adata):
    record = adata.uns["cpvgti"]
    record["params"]["groupby"] = "group"
    record["paths"] = record["paths"].assign(start="_a $b$", end=["e", "c_d", "e"])
    adata.uns["group_colors"] = ["red", "green", "blue"]
    assert [text.get_text() for text in co.pl.cpvgti(adata).texts] == ["e", "c_d", "ring", "_a $b$"]
    (line,) = co.pl.gene_trends(adata, genes="up", paths="e").lines
    assert (line.get_label(), tuple(line.get_color())) == ("e", (0, 0, 1, 1))


def test_cells_coloured_by_path_match_the_trends(adata):
    ax = co.pl.cpvgti(adata, color="cpvgti_path")
    on_ring = labelled(ax, "_cells")[0].get_facecolors()[points(ax, "_cells")[:, 0] < -0.3, :3]
    (line,) = co.pl.gene_trends(adata, genes="up", paths="ring").lines
    assert (on_ring == line.get_color()[:3]).all()


def test_a_name_is_nearest_to_its_own_end_or_has_a_line_to_it(adata):
    adata.obsm["X_umap"][:, 1] *= 0.02
    ax = co.pl.cpvgti(adata)
    ax.figure.canvas.draw()
    ends = ax.transData.transform([note.xy for note in ax.texts])
    for own, note in enumerate(ax.texts):
        box = note.get_bbox_patch().get_window_extent()
        gaps = np.linalg.norm(ends - ends.clip(box.p0, box.p1), axis=1)
        assert note.arrow_patch.get_visible() or (gaps < gaps[own] + 2).sum() == 1


def test_arrows_point_forward(adata):
    arrows = np.array([arrow._posA_posB for arrow in co.pl.cpvgti(adata).patches])
    on_ring = arrows[:, 0, 0] < -0.3
    assert on_ring.sum() == 3 < (~on_ring).sum()
    assert (np.diff(arrows[~on_ring, :, 0]) > 0).all()
    assert (np.diff(clock((arrows[on_ring] + [1, 0]).reshape(-1, 2)))[::2] > 0).all()


def test_thirty_paths_with_ends_close_together_are_all_named(adata):
    ids, own = [f"path_{i}" for i in range(30)], np.arange(N) % 30
    time = adata.obs["cpvgti_pseudotime"].to_numpy()
    adata.obsm["X_umap"] = time[:, None] * np.c_[np.sin(own / 12), np.cos(own / 12)]
    times = np.where(np.eye(30, dtype=bool)[own], time[:, None], np.nan)
    adata.obsm["cpvgti_paths"] = pd.DataFrame(times, index=adata.obs_names, columns=ids)
    labels = [f"Cell type {i}" for i in range(30)]
    adata.uns["cpvgti"]["paths"] = pd.DataFrame({"label": labels, "loop": False, "support": 1}, ids)
    with mpl.rc_context(ONE_COLUMN):
        for axes in (co.pl.cpvgti(adata), co.pl.gene_trends(adata, genes="first")):
            assert set(labels) <= set(assert_legible(axes.figure))


@pytest.mark.parametrize(("what", "slot"), [("pseudotime", "paths"), ("fate", "fates")])
def test_a_panel_a_path_is_coloured_by_that_path(adata, what, slot):
    axes = co.pl.cpvgti(adata, per_path=what, palette="gray")
    table = adata.obsm[f"cpvgti_{slot}"]
    assert [ax.get_title() for ax in axes] == LABELS[: table.shape[1]]
    for ax, path in zip(axes, table, strict=True):
        shades = labelled(ax, "_cells")[0].get_facecolors()[
            np.argsort(points(ax, "_cells")[:, 0]), 0
        ]
        expected = table[path].iloc[np.argsort(adata.obsm["X_umap"][:, 0])].dropna()
        np.testing.assert_allclose(shades, expected, atol=0.01)
    assert_legible(axes[0].figure)


def test_the_best_embedding_is_chosen_and_a_pca_is_the_last_resort(adata):
    xy = adata.obsm.pop("X_umap")
    del adata.obsm["X_pca_cycle_removed"]
    centred = adata.X - adata.X.mean(axis=0)
    drawn = points(co.pl.cpvgti(adata), "_cells")
    np.testing.assert_allclose(
        np.linalg.norm(drawn, axis=0), np.linalg.svd(centred, compute_uv=False)[:2], rtol=1e-3
    )
    adata.obsm["X_pca"], adata.obsm["X_tsne"] = 2 * xy, 3 * xy
    np.testing.assert_allclose(by_x(points(co.pl.cpvgti(adata), "_cells")), by_x(3 * xy))


def test_the_graph_has_populations_at_their_cells_and_velocities_on_the_embedding(adata):
    ax = co.pl.population_graph(adata)
    member = adata.obs["cpvgti_population"].astype(int).to_numpy()
    medians = pd.DataFrame(adata.obsm["X_umap"]).groupby(member).median()
    np.testing.assert_allclose(points(ax, "_populations"), medians)
    (edges,) = labelled(ax, "_edges")
    np.testing.assert_allclose(edges.get_segments(), [medians.loc[[1, 2]], medians.loc[[1, 6]]])
    assert edges.get_linewidths()[0] > 2 * edges.get_linewidths()[1]
    np.testing.assert_allclose(points(ax, "_route path_2"), medians.loc[[8, 9, 10, 11, 8]])
    (arrows,) = labelled(ax, "_velocities")
    assert (20 * np.abs(arrows.V) < arrows.U).all()


@pytest.mark.parametrize("ranked", [False, True])
def test_trends_show_each_paths_marker_with_or_without_a_stored_ranking(adata, ranked):
    if ranked:
        co.tl.rank_path_genes(adata)
    axes = co.pl.gene_trends(adata, palette={"ring": "red"})
    assert [ax.get_title() for ax in axes[:3]] == ["up", "down", "round"]
    table = co.get.gene_trends(adata, genes="round", paths="ring")
    np.testing.assert_allclose(points(axes[2], "ring"), table[["pseudotime", "mean"]])
    band = axes[2].collections[2].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([band.min(), band.max()], [table.lower.min(), table.upper.max()])
    assert tuple(labelled(axes[2], "ring")[0].get_color()) == (1, 0, 0, 1)


def test_velocity_trends_skip_genes_that_have_none(adata):
    axes = co.pl.gene_trends(adata, layer="velocity")
    assert "up" not in [ax.get_title() for ax in axes]
    x, y = points(axes[0], LABELS[0]).T
    np.testing.assert_allclose(y, x - 0.5, atol=0.01)
    assert axes[0].get_ylabel() == "velocity"


def test_a_paths_heatmap_runs_from_its_early_genes_to_its_marker(adata):
    ax = co.pl.path_heatmap(adata, paths=LABELS[1], n_genes=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["first", "down"]
    assert ax.images[0].get_array().argmax(axis=1).tolist() == [0, 60]
