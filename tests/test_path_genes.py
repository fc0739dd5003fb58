import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cpvgti_data import fitted
from scipy import stats

import cellorbit as co
from cellorbit._adata.results import store
from cellorbit._core import trends
from cellorbit._core.blocks import Rows
from cellorbit._core.trends import GRID, N_STEPS, bin_rows, smooth, trend_pvalues


def binned(values, time, loop=False):
    return bin_rows(Rows(values.reshape(len(time), -1)), time[:, None], [loop])[0]


def bump(time, at, width=0.15):
    return np.exp(-(((time - at) / width) ** 2))


@pytest.mark.parametrize("loop", [False, True])
def test_the_trend_is_penalised_least_squares_at_the_best_gcv(loop):
    rng = np.random.default_rng(0)
    time = rng.integers(0, N_STEPS + 1, 300) / N_STEPS
    values = (np.sin(2 * np.pi * time) + rng.normal(0, 0.5, 300)).astype(np.float32)
    n_nodes = N_STEPS + (not loop)
    design = np.eye(n_nodes)[np.rint(time * N_STEPS).astype(int) % n_nodes]
    nodes = np.eye(n_nodes)[np.arange(n_nodes + 2 * loop) % n_nodes]
    bend = np.diff(nodes, 2, axis=0)
    fits = []
    for penalty in 300 * np.logspace(-5, 4, 37):
        solve = np.linalg.solve(design.T @ design + penalty * bend.T @ bend, design.T)
        df, rss = np.trace(solve @ design), ((values - design @ solve @ values) ** 2).sum()
        if df <= trends.MAX_DF:
            fits.append((rss / (300 - trends.DF_COST * df) ** 2, rss, solve @ values))
    _, rss, curve = min(fits, key=lambda fit: fit[0])

    trend = smooth(binned(values, time, loop))
    np.testing.assert_allclose(trend.mean[:n_nodes, 0], curve, atol=1e-5)
    np.testing.assert_allclose(trend.r2, 1 - rss / (300 * values.var()), atol=1e-5)
    assert (trend.mean[0] == trend.mean[-1]) == loop


@pytest.mark.parametrize("n_cells", [60, 1000])
@pytest.mark.parametrize("loop", [False, True])
def test_bands_cover_the_truth_when_noise_grows_with_expression(loop, n_cells):
    def truth(time):
        return 0.5 + 5 * bump(time, 0.5, 0.2)

    rng = np.random.default_rng(1)
    time = rng.random(n_cells)
    trend = smooth(binned(rng.poisson(truth(time)[:, None], (n_cells, 400)), time, loop))
    known = np.isfinite(trend.mean[:, 0])
    covered = (trend.lower <= truth(GRID)[:, None]) & (truth(GRID)[:, None] <= trend.upper)
    assert 0.92 < covered[known].mean() < 0.99
    width = (trend.upper - trend.mean).mean(axis=1)
    assert width[30] > 1.2 * width[10]


@pytest.mark.parametrize("seed", range(6))
def test_the_test_is_the_larger_of_the_plain_and_wooldridges_score_test(seed):
    rng = np.random.default_rng(seed)
    # With five distinct times the four shapes span every contrast, whatever their form.
    step = rng.integers(0, 5, 200)
    values = rng.poisson(2 + 0.2 * step).astype(float)
    contrasts = np.eye(5)[step][:, 1:]
    products = (contrasts - contrasts.mean(axis=0)) * (values - values.mean())[:, None]
    robust = 200 - np.linalg.lstsq(products, np.ones(200), rcond=None)[1][0]
    plain = 200 - np.linalg.lstsq(np.eye(5)[step], values, rcond=None)[1][0] / values.var()
    statistic = min(robust, plain)
    assert trend_pvalues(binned(values, step / 4))[0] == pytest.approx(stats.chi2.sf(statistic, 4))


@pytest.mark.parametrize("rate", [0.01, 0.2, 5])
@pytest.mark.parametrize("loop", [False, True])
def test_flat_genes_are_not_called_even_if_rare_and_cells_are_uneven(loop, rate):
    rng = np.random.default_rng(3)
    pvalues = trend_pvalues(binned(rng.poisson(rate, (400, 3000)), rng.beta(1, 3, 400), loop))
    assert (pvalues < 0.05).mean() < 0.075
    assert (pvalues < 0.001).mean() < 0.004
    assert (stats.false_discovery_control(pvalues) < 0.05).sum() <= 1


@pytest.mark.parametrize("loop", [False, True])
def test_no_trend_is_invented_where_there_are_no_cells(loop):
    rng = np.random.default_rng(4)
    time = np.r_[rng.uniform(0.1, 0.3, 200), rng.uniform(0.8, 0.9, 200)]
    known = np.isfinite(smooth(binned(time, time, loop)).mean[:, 0])
    assert known[[7, 17, 50]].all()
    assert not known[19:48].any()
    # Only on a loop is the short stretch round 0 a gap between cells.
    assert known[[0, 4, 57, 60]].tolist() == [loop] * 4


@pytest.fixture
def forked():
    """A trunk that forks into two paths, and a loop apart from them."""
    rng = np.random.default_rng(0)
    time, part = rng.random(900), np.arange(900) % 3
    trunk = (part < 2) & (time < 0.5)
    on = np.column_stack([trunk | (part == 0), trunk | (part == 1), part == 2])
    late = np.clip(2 * time - 1, 0, 1)
    means = {
        "left": 3 * late * (part == 0),
        "right": 3 * late * (part == 1),
        "both": 4 * late * (part < 2),
        "trunk": 6 * bump(time, 0.25) * (part < 2),
        "round": (1.5 + 1.5 * np.cos(2 * np.pi * (time - 0.9))) * (part == 2),
        **{f"flat{i}": np.ones(900) for i in range(20)},
    }
    values = np.column_stack(list(means.values()))
    values = np.abs(values + rng.normal(0, 0.3, values.shape) * (values > 0))
    adata = ad.AnnData(np.c_[values, np.zeros(900)], var=pd.DataFrame(index=[*means, "off"]))
    adata.layers["velocity"] = np.tile(100 * (time[:, None] - 0.5), adata.n_vars)
    adata.layers["velocity"][:, 1] = np.nan
    add_paths(adata, np.where(on, time[:, None], np.nan))
    return adata


def add_paths(adata, times, labels=("L/$", "R", "Loop")):
    ids = ["path_0", "path_1", "path_2"]
    table = pd.DataFrame({"label": labels, "loop": [False, False, True]}, index=ids)
    obsm = {"cpvgti_paths": pd.DataFrame(times, index=adata.obs_names, columns=ids)}
    obs = {"cpvgti_pseudotime": np.fmax.reduce(times, axis=1)}
    store(adata, "cpvgti", "cpvgti", {"params": {}, "paths": table}, obs=obs, obsm=obsm)


def test_each_path_is_led_by_its_own_marker_and_only_that_is_specific(forked):
    co.tl.rank_path_genes(forked)
    table = co.get.path_genes(forked)
    best = co.get.path_genes(forked, n_genes=1)
    assert best["gene"].tolist() == ["left", "right", "round"]
    assert best["label"].tolist() == ["L/$", "R", "Loop"]
    assert table.loc[table["specificity"] > 0, "gene"].tolist() == best["gene"].tolist()
    np.testing.assert_allclose(best["peak"], [1, 1, 0.9], atol=0.04)
    np.testing.assert_allclose(best["amplitude"], 3, atol=0.35)


def test_genes_that_change_are_called_and_ranked(forked):
    co.tl.rank_path_genes(forked)
    table = co.get.path_genes(forked, paths="R", by="r2").set_index("gene")
    assert set(table.index[:3]) == set(table.index[table["qval"] < 0.01])
    assert set(table.index[:3]) == {"right", "both", "trunk"}
    assert table.loc["off", ["r2", "amplitude", "pval"]].tolist() == [0, 0, 1]


def test_a_lone_path_is_ranked_by_change(forked):
    times = forked.obsm["cpvgti_paths"].to_numpy(copy=True)
    times[:, 1:] = np.nan
    add_paths(forked, times)
    co.tl.rank_path_genes(forked)
    table = co.get.path_genes(forked)
    assert set(table["path"]) == {"path_0"}
    assert table["specificity"].isna().all()
    assert set(table["gene"][:3]) == {"left", "both", "trunk"}


def test_every_container_gives_the_same(forked, contain, monkeypatch):
    expected = co.tl.rank_path_genes(forked, copy=True)
    assert "rank_path_genes" not in forked.uns
    curves = co.get.gene_trends(forked, genes=["round", "left"])
    monkeypatch.setattr("cellorbit._core.blocks.MAX_BLOCK_ROWS", 250)
    adata = contain(forked)
    co.tl.rank_path_genes(adata)
    pd.testing.assert_frame_equal(co.get.path_genes(adata), co.get.path_genes(expected))
    pd.testing.assert_frame_equal(co.get.gene_trends(adata, genes=["round", "left"]), curves)


def test_the_ranking_survives_saving_and_subsetting(forked, reload):
    co.tl.rank_path_genes(forked)
    loaded = reload(forked)
    pd.testing.assert_frame_equal(co.get.path_genes(loaded), co.get.path_genes(forked))
    assert set(co.get.path_genes(loaded[::2, ["both", "right"]])["gene"]) == {"both", "right"}


def test_a_ranking_of_replaced_paths_is_refused(forked):
    co.tl.rank_path_genes(forked)
    add_paths(forked, forked.obsm["cpvgti_paths"].to_numpy(), labels=("a", "b", "c"))
    with pytest.raises(ValueError, match="since been replaced"):
        co.get.path_genes(forked)


def test_a_layer_is_taken_as_it_is(forked):
    table = co.get.gene_trends(forked, genes="left", paths="path_1", layer="velocity")
    np.testing.assert_allclose(table["mean"], 100 * (table["pseudotime"] - 0.5), atol=0.5)
    with pytest.raises(ValueError, match="NaN or infinite for 'right'"):
        co.get.gene_trends(forked, genes=["left", "right"], layer="velocity")


def test_of_two_genes_with_one_name_the_expressed_one_is_read(forked):
    expected = co.get.gene_trends(forked, genes="left")
    forked.var_names = [*forked.var_names[:-1], "left"]
    for adata in (forked, forked[:, np.arange(forked.n_vars)[::-1]]):
        pd.testing.assert_frame_equal(co.get.gene_trends(adata, genes="left"), expected)


def test_misspelt_names_get_a_suggestion(forked):
    with pytest.raises(KeyError, match="Did you mean 'Loop'"):
        co.get.gene_trends(forked, genes="left", paths="loop")
    with pytest.raises(KeyError, match="Did you mean 'left'"):
        co.get.gene_trends(forked, genes="leftt")
    with pytest.raises(KeyError, match=r"Run `co.tl.rank_path_genes`"):
        co.get.path_genes(forked)


def test_a_top_list_is_not_padded(forked):
    co.tl.rank_path_genes(forked)
    assert co.get.path_genes(forked, n_genes=10)["gene"].tolist() == ["left", "right", "round"]
    changing = co.get.path_genes(forked, paths="R", by="r2", n_genes=10)
    assert {"right", "both", "trunk"} <= set(changing["gene"])
    assert (changing["qval"] < 0.05).all()
    with pytest.raises(ValueError, match="no drivers"):
        co.get.path_genes(forked, by="fate")


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_flat_genes_stay_flat_when_depth_changes_along_the_paths(seed, logged):
    adata, rng = fitted(n_cells=1000), np.random.default_rng(seed)
    depth = np.exp(2 * adata.obs["true_geodesic"] * (adata.obs["clusters"] != "Glia") / 2.2)
    flat = rng.poisson(np.outer(depth, rng.lognormal(-1, 1, 1500))).astype("f4")
    if logged:
        flat = np.log1p(1e4 * flat / flat.sum(axis=1, keepdims=True))
    null = ad.AnnData(flat, adata.obs, obsm=dict(adata.obsm), uns={"cpvgti": adata.uns["cpvgti"]})
    co.tl.rank_path_genes(null)
    called = (co.get.path_genes(null)[["pval", "fate_pval"]] < 0.05).mean()
    assert called.between(0.01, 0.075).all()


def test_drivers_are_the_genes_that_correlate_with_the_fate():
    adata = fitted(n_cells=1000)
    adata.X = np.log1p(1e4 * adata.X / adata.X.sum(axis=1, keepdims=True))
    co.tl.rank_path_genes(adata)
    table = co.get.path_genes(adata, paths="Glia", by="fate").set_index("gene")
    expected = adata.to_df().corrwith(co.get.fates(adata)["Progenitor → Glia"])
    np.testing.assert_allclose(table["fate_corr"], expected[table.index], atol=0.005)
    assert table["fate_corr"].is_monotonic_decreasing
    top = co.get.path_genes(adata, paths="Glia", by="fate", n_genes=1000)
    assert 10 < len(top) < adata.n_vars / 2
    assert set(adata.var["true_role"][top["gene"][:10]]) == {"lineage"}
