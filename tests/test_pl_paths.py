"""What the plots of paths draw."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from test_pl_support import (
    LABELS,
    ONE_COLUMN,
    N,
    assert_legible,
    by_x,
    clock,
    labelled,
    made,
    notes,
    points,
)

import cellorbit as co


@pytest.fixture
def adata():
    yield made()
    plt.close("all")


def test_paths_run_from_one_root_to_named_ends_and_the_loop_is_closed(adata):
    ax = co.pl.cpvgti(adata)
    np.testing.assert_allclose(points(ax, "_root"), [[0, 0]], atol=0.06)
    names, doubted = {name: note.xy for name, note in notes(ax).items()}, "G2/M é\n(support 0.20)"
    for path, label, side in (("path_0", LABELS[0], 1), ("path_1", doubted, -1)):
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
    names = [text.get_text() for text in co.pl.cpvgti(adata).texts]
    assert names == ["UMAP", "e", "c_d\n(support 0.20)", "ring", "_a $b$"]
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
    ends = ax.transData.transform([note.xy for note in notes(ax).values()])
    for own, note in enumerate(notes(ax).values()):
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
        assert set(labels) <= set(assert_legible(co.pl.gene_trends(adata, genes="first").figure))
        ax = co.pl.cpvgti(adata, color="group")
        texts = assert_legible(ax.figure)
    assert {f"{i + 1}  Cell type {i}" for i in range(30)} | {"c_d"} <= set(texts)
    np.testing.assert_array_equal(notes(ax)["30"].xy, points(ax, "_end path_29")[0])
    assert {note.get_fontsize() for note in notes(ax).values()} == {7}


def test_a_path_without_support_is_drawn_only_if_it_is_named(adata):
    adata.uns["cpvgti"]["paths"]["support"] = [0.9, 0.0, 0.9]
    assert not labelled(co.pl.cpvgti(adata), "path_1")
    assert not labelled(co.pl.population_graph(adata), "_route path_1")
    assert len(co.pl.gene_trends(adata, genes="up").lines) == 2
    assert labelled(co.pl.cpvgti(adata, paths="path_1"), "path_1")[0].is_dashed()
    adata.uns["cpvgti"]["paths"]["support"] = 0.0
    assert "No supported path" in assert_legible(co.pl.cpvgti(adata).figure)


def test_a_shared_trunk_peaks_in_one_place_however_long_the_paths(adata):
    time, own = adata.obs["cpvgti_pseudotime"], adata.obsm["cpvgti_paths"]
    own["path_1"] = (own["path_1"] / 0.6).where(time < 0.6)
    adata.obs["bump"] = np.exp(-(((time - 0.3) / 0.1) ** 2)).where(np.arange(N) % 7 > 0)
    ax = co.pl.gene_trends(adata, genes="bump", paths=["path_0", "path_1"])
    for line, end in zip(ax.lines, (1, 0.6), strict=True):
        x, y = line.get_xydata().T
        assert x[np.nanargmax(y)] == pytest.approx(0.3, abs=0.02)
        assert x[np.isfinite(y)][-1] == pytest.approx(end, abs=0.02)
        assert 0.9 < np.nanmax(y) <= 1
    assert (ax.get_title(), ax.get_ylabel()) == ("bump", "")
    with pytest.raises(ValueError, match="holds no numbers"):
        co.get.gene_trends(adata, genes="group")


def test_each_condition_has_its_own_trend_on_each_path(adata):
    adata.obs["dose"] = np.where(np.arange(N) % 2, "high", "low")
    adata.X[1::2, adata.var_names.get_loc("first")] += 2
    options = {"genes": ["first", "resting"], "paths": ["path_0", "ring"], "groupby": "dose"}
    axes = co.pl.gene_trends(adata, **options)
    assert_legible(axes[0].figure)
    assert [ax.get_title() for ax in axes] == [LABELS[0], "ring", "", ""]
    assert [ax.get_ylabel() for ax in axes[::2]] == ["first\nLog expression", "resting"]
    high, low = (points(axes[0], name)[1:-1, 1] for name in ("high", "low"))
    np.testing.assert_allclose(high - low, 2, atol=0.1)
    table = co.get.gene_trends(adata, **options)
    assert table.groupby(["path", "gene", "group"]).ngroups == 8
    assert table.query("gene == 'resting'")["mean"].mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(("what", "slot"), [("pseudotime", "paths"), ("fate", "fates")])
def test_a_panel_a_path_is_coloured_by_that_path(adata, what, slot):
    axes = co.pl.cpvgti(adata, per_path=what, palette="gray")
    table = adata.obsm[f"cpvgti_{slot}"]
    assert [ax.get_title() for ax in axes] == [LABELS[0], "G2/M é\n(support 0.20)", "ring"][
        : table.shape[1]
    ]
    for ax, path in zip(axes, table, strict=True):
        shades = labelled(ax, "_cells")[0].get_facecolors()[
            np.argsort(points(ax, "_cells")[:, 0]), 0
        ]
        expected = table[path].iloc[np.argsort(adata.obsm["X_umap"][:, 0])].dropna()
        np.testing.assert_allclose(shades, expected, atol=0.01)
    assert_legible(axes[0].figure)


def test_the_best_embedding_is_chosen_and_a_pca_is_the_last_resort(adata):
    xy = adata.obsm.pop("X_umap")
    centred = adata.X - adata.X.mean(axis=0)
    drawn = points(co.pl.cpvgti(adata), "_cells")
    np.testing.assert_allclose(
        np.linalg.norm(drawn, axis=0), np.linalg.svd(centred, compute_uv=False)[:2], rtol=1e-3
    )
    adata.obsm["X_pca"], adata.obsm["X_tsne"] = 2 * xy, 3 * xy
    np.testing.assert_allclose(by_x(points(co.pl.cpvgti(adata), "_cells")), by_x(3 * xy))
    for basis, name in ((None, "t-SNE"), ("pca_cycle_removed", "PCA, cycle removed")):
        assert name in assert_legible(co.pl.population_graph(adata, basis=basis).figure)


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


def test_a_population_astride_a_loops_zero_is_not_coloured_as_its_middle(adata):
    first = np.flatnonzero(adata.obs["cpvgti_population"] == "0")
    adata.obs.loc[adata.obs_names[first], "cpvgti_pseudotime"] = np.arange(len(first)) % 2
    (nodes,) = labelled(co.pl.population_graph(adata, palette="gray"), "_populations")
    assert nodes.get_facecolors()[0, 0] in (0, 1)


def test_a_path_without_markers_shows_genes_that_change_not_noise(adata):
    adata = adata[:, adata.var_names != "down"]
    axes = co.pl.gene_trends(adata, paths="path_1", ax=plt.subplots()[1])
    assert axes.get_title() == "first"


def test_default_genes_for_a_velocity_are_velocity_genes(adata):
    adata.var["velocity_genes"] = adata.var_names != "down"
    assert "down" not in [ax.get_title() for ax in co.pl.gene_trends(adata, layer="velocity")]


def test_a_rare_ends_marker_is_found_when_only_some_cells_are_scored(adata, monkeypatch):
    monkeypatch.setattr("cellorbit.get._top_genes.SCORED", 100)
    branch = adata.obs["cpvgti_population"].isin(["6", "7"]).to_numpy()
    rare = adata[~branch | (branch.cumsum() <= 16)]
    assert co.pl.gene_trends(rare, paths="path_1")[0].get_title() == "down"


def test_one_large_value_makes_a_matrix_linear_here_as_in_the_tools(adata):
    def drawn():
        (cells,) = labelled(co.pl.cpvgti(adata, color="first", palette="gray"), "_cells")
        return cells.get_facecolors()[np.argsort(cells.get_offsets()[:, 0]), 0]

    def scaled(values):
        return ((values - values.min()) / np.ptp(values))[np.argsort(adata.obsm["X_umap"][:, 0])]

    np.testing.assert_allclose(drawn(), scaled(adata.X[:, 7]), atol=0.01)
    adata.X[1, 0] = 100
    totals = adata.X.sum(axis=1)
    logs = np.log1p(adata.X[:, 7] / totals * np.median(totals))
    np.testing.assert_allclose(drawn(), scaled(logs), atol=0.01)


def test_a_fit_without_paths_draws_its_cells_and_says_why_there_are_no_trends():
    adata = co.datasets.simulate_cycle(400, n_genes=200, amplitude=0)
    adata.obs["half"] = np.arange(400) % 2
    co.tl.cpvgti(adata, vkey=None, root=adata.obs_names[0])
    assert "No supported path" in assert_legible(co.pl.cpvgti(adata).figure)
    assert len(points(co.pl.population_graph(adata), "_other cells")) == 400
    for plot in (co.pl.gene_trends, co.pl.path_heatmap):
        with pytest.raises(ValueError, match="found no path"):
            plot(adata)
    with pytest.raises(ValueError, match="No cell is on a path"):
        co.tl.compare_paths(adata, "half")
