"""What every plot must do."""

import io
import pickle
import subprocess
import sys

import anndata as ad
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cpvgti_data import simulated
from test_pl_support import (
    ONE_COLUMN,
    PLOTS,
    assert_legible,
    figure_of,
    made,
    many_groups,
    notes,
)

import cellorbit as co


@pytest.fixture
def adata():
    yield made()
    plt.close("all")


@pytest.mark.parametrize("name", PLOTS)
def test_defaults_are_legible_and_change_nothing(adata, name):
    before = pickle.dumps(adata.uns), adata.obs.copy(), list(adata.obsm), dict(mpl.rcParams)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    figure = figure_of(getattr(co.pl, name)(adata))
    assert assert_legible(figure)
    svg = io.StringIO()
    figure.savefig(svg, format="svg")
    assert "</text>" in svg.getvalue()
    assert (pickle.dumps(adata.uns), list(adata.obsm)) == (before[0], before[2])
    pd.testing.assert_frame_equal(adata.obs, before[1])
    assert dict(mpl.rcParams) | {"backend": 0} == before[3] | {"backend": 0}
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


@pytest.mark.parametrize("n_groups", [3, 30])
@pytest.mark.parametrize("name", ["cyclum", "cycle_genes", "remove_cycle", "cpvgti"])
def test_every_group_is_named_as_typed_at_one_column_width(adata, name, n_groups):
    names = many_groups(adata) if n_groups == 30 else adata.obs["group"].cat.categories
    with mpl.rc_context(ONE_COLUMN):
        figure = figure_of(getattr(co.pl, name)(adata, **PLOTS[name]))
        assert set(names) <= set(assert_legible(figure))
        svg = io.StringIO()
        figure.savefig(svg, format="svg")
    assert f">{names[0]}</text>" in svg.getvalue()


@pytest.mark.parametrize("name", [name for name in PLOTS if name != "remove_cycle"])
def test_a_panel_stays_in_its_slot_of_the_users_grid(adata, name):
    with mpl.rc_context(ONE_COLUMN):
        figure, axes = plt.subplots(1, 2, figsize=(6.8, 3), layout="constrained")
        assert getattr(co.pl, name)(adata, ax=axes[0], **PLOTS[name]) is axes[0]
        getattr(co.pl, name)(adata, ax=axes[1], **PLOTS[name])
        assert_legible(figure)
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("loc", ["right margin", "bottom margin"])
@pytest.mark.parametrize("plot", [co.pl.cyclum, co.pl.cpvgti, co.pl.population_graph])
def test_a_legend_in_a_margin_covers_no_cell_and_scales_stay_equal(adata, plot, loc):
    ax = plot(adata, color="group", legend_loc=loc)
    assert_legible(ax.figure)
    legend = ax.get_legend().get_window_extent()
    assert legend.x0 >= ax.bbox.x1 if loc == "right margin" else legend.y1 <= ax.bbox.y0
    cells = ax.transData.transform(ax.collections[0].get_offsets())
    assert ax.bbox.count_contains(cells) == len(cells)
    across, up = np.diff(ax.transData.transform([[0, 0], [1, 1]]), axis=0)[0]
    assert across == pytest.approx(up, rel=0.02)


def test_groups_can_be_named_on_the_data_or_not_at_all(adata):
    adata.obs["side"] = np.where(adata.obsm["X_umap"][:, 0] < -0.3, "ring side", "fork")
    ax = co.pl.cpvgti(adata, color="side", legend_loc="on data")
    assert {"ring side", "fork"} <= set(assert_legible(ax.figure))
    np.testing.assert_allclose(notes(ax)["ring side"].xy, [-1, 0], atol=0.1)
    assert ax.get_legend() is None
    assert "fork" not in assert_legible(co.pl.cpvgti(adata, color="side", legend_loc=None).figure)


@pytest.mark.parametrize("plot", [co.pl.cyclum, co.pl.cpvgti, co.pl.population_graph])
def test_a_list_of_colours_gets_a_panel_each_at_the_given_size(adata, plot):
    names = ["group", "late", "cyclum_pseudotime"]
    axes = plot(adata, color=names, size=7)
    assert [ax.get_title() for ax in axes] == names
    assert all(ax.collections[0].get_sizes().tolist() == [7] for ax in axes)
    assert_legible(axes[0].figure)


@pytest.mark.parametrize("name", PLOTS)
def test_save_writes_exactly_where_it_is_told(adata, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    getattr(co.pl, name)(adata, **PLOTS[name], save="my $fig.1.svg")
    assert [path.name for path in tmp_path.iterdir()] == ["my $fig.1.svg"]
    assert "</text>" in (tmp_path / "my $fig.1.svg").read_text(encoding="utf-8")


def test_save_adds_no_suffix_and_takes_the_users_whole_figure(adata, tmp_path):
    ax = plt.figure().subfigures(1, 2)[0].subplots()
    co.pl.cyclum(adata, ax=ax, save=tmp_path / "ring")
    assert (tmp_path / "ring").read_bytes().startswith(b"\x89PNG")


def test_thirty_long_names_still_fit_one_column(adata):
    names = [f"CD{i}-positive, alpha-beta memory T cell of lung" for i in range(30)]
    adata.obs["group"] = pd.Categorical.from_codes(np.arange(adata.n_obs) % 30, names)
    with mpl.rc_context(ONE_COLUMN):
        texts = assert_legible(co.pl.cpvgti(adata, color="group").figure)
    assert set(names) <= {text.replace("\n", " ") for text in texts}


def test_pdf_has_real_fonts_and_an_image_for_many_cells(adata):
    pdf = io.BytesIO()
    co.pl.cpvgti(adata).figure.savefig(pdf, format="pdf")
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Subtype /Image" in pdf.getvalue()


def test_scanpys_figure_settings_are_respected(adata):
    import scanpy as sc

    adata.obsm["flat"] = adata.obsm["X_umap"] * [1, 0.1]
    with mpl.rc_context():
        sc.set_figure_params(figsize=(5, 4), fontsize=12, color_map="magma", dpi=50)
        ax = co.pl.cycle_heatmap(adata, n_genes=8)
        assert_legible(co.pl.cyclum(adata, basis="umap").figure)
        assert_legible(figure_of(co.pl.cpvgti(adata, basis="flat", per_path="fate")))
    assert tuple(ax.figure.get_size_inches()) == (5, 4)
    assert (ax.images[0].cmap.name, ax.xaxis.label.get_fontsize()) == ("magma", 12)


def contents(adata, name, arguments=None):
    arguments = PLOTS[name] if arguments is None else arguments
    figure = figure_of(getattr(co.pl, name)(adata, **arguments))
    parts = [line.get_xydata() for ax in figure.axes for line in ax.lines]
    parts += [dots.get_offsets() for ax in figure.axes for dots in ax.collections]
    parts += [image.get_array() for ax in figure.axes for image in ax.images]
    plt.close(figure)
    return np.concatenate([np.ma.filled(part, np.nan).ravel() for part in parts])


def test_a_reloaded_object_gives_the_same_plots(adata, reload):
    adata.uns["group_colors"] = ["red", "green", "blue"]
    co.tl.rank_path_genes(adata)
    loaded = reload(adata)
    for name in PLOTS:
        np.testing.assert_array_equal(contents(loaded, name), contents(adata, name))


def test_a_lazy_object_gives_the_same_plots(adata, tmp_path):
    adata.uns["group_colors"] = {"e": "red", "c_d": np.array([0.0, 0.5, 0.0])}
    co.tl.rank_path_genes(adata)
    adata.write_zarr(tmp_path / "lazy.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "lazy.zarr")
    for name in PLOTS:
        np.testing.assert_array_equal(contents(lazy, name), contents(adata, name))


def test_a_subset_that_empties_a_path_is_drawn_without_it(adata):
    co.tl.rank_path_genes(adata)
    view = adata[adata.obs["cpvgti_path"] != "path_2", adata.var_names != "up"]
    for name in PLOTS:
        assert np.isfinite(contents(view, name)).any()
    assert "ring" not in assert_legible(co.pl.cpvgti(view).figure)
    assert not {"ring", "up"} & set(assert_legible(figure_of(co.pl.gene_trends(view))))
    assert view.is_view


@pytest.fixture(scope="module")
def analysed():
    adata = simulated("cycle_tree", 900)
    adata.obs["clusters"] = adata.obs["clusters"].cat.rename_categories(lambda name: f"{name}/$é")
    adata.obs["half"] = np.where(np.arange(adata.n_obs) % 2, "a", "b")
    co.tl.cyclum(adata)
    co.tl.compare_cycle(adata, "half")
    co.tl.remove_cycle(adata)
    co.tl.cpvgti(adata, groupby="clusters")
    co.tl.rank_path_genes(adata)
    return adata


def test_the_tools_own_results_survive_a_file_and_a_subset(analysed, reload):
    loaded = reload(analysed.copy())
    subset = loaded[::-2, 5:]
    for name in PLOTS:
        np.testing.assert_array_equal(contents(loaded, name, {}), contents(analysed, name, {}))
        assert assert_legible(figure_of(getattr(co.pl, name)(subset)))
        plt.close("all")
    gene = subset.var_names[0]
    for get in (co.get.cycle_genes, co.get.cycle_comparison, co.get.path_genes):
        pd.testing.assert_frame_equal(*(get(part).astype(str) for part in (loaded, analysed)))
        assert set(get(subset).reset_index()["gene"]) == set(subset.var_names)
    trends = [co.get.gene_trends(part, genes=gene)["mean"] for part in (analysed, subset)]
    assert trends[0].corr(trends[1]) > 0.9
    assert co.get.population_graph(subset).edges == co.get.population_graph(analysed).edges


def test_importing_does_not_load_pyplot_scvelo_or_torch():
    code = "import sys, cellorbit; print({'matplotlib.pyplot', 'scvelo', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"color": "grop"}, "Did you mean 'group'"),
        ({"basis": "umpa"}, "Did you mean 'umap'"),
        ({"paths": "rnig"}, "Did you mean 'ring'"),
        ({"per_path": "fates"}, "Did you mean 'fate'"),
        ({"per_path": "fate", "paths": "ring"}, "Loops have no fate"),
        ({"color": "angle", "palette": ["red"]}, "must be a colour map"),
        ({"legend_loc": "on dta"}, "Did you mean 'on data'"),
        ({"save": True}, "path of a file"),
        ({"save": ".pdf"}, "path of a file"),
        ({"save": "figure.docx"}, "path of a file"),
        ({"save": "absent/figure.pdf"}, "no folder 'absent'"),
        ({"ax": []}, "`ax` has 0 Axes"),
    ],
)
def test_mistakes_are_named_before_a_figure_is_opened(adata, arguments, message):
    plt.close("all")
    with pytest.raises((KeyError, ValueError, FileNotFoundError), match=message):
        co.pl.cpvgti(adata, **arguments)
    assert not plt.get_fignums()
