"""The forms in which users hold their data, through each of the cycle's tools."""

import random
import warnings

import anndata as ad
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import torch
from cycle_data import (
    TISSUE,
    angles,
    array,
    assert_same_angles,
    assert_untouched,
    counts,
    degrees_apart,
    error,
    fitted,
    logs,
    with_matrix,
    with_velocity,
)
from scipy import sparse

import cellorbit as co
from cellorbit._adata import markers, results

TOOLS = {
    "cyclum": lambda adata, **options: co.tl.cyclum(adata, **options),
    "project": lambda adata, **options: co.tl.project_cycle(adata, fitted(**TISSUE), **options),
    "remove": lambda adata, **options: co.tl.remove_cycle(adata, **options),
    "compare": lambda adata, **options: co.tl.compare_cycle(adata, "cell_type", **options),
}
every_tool = pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)


def run_all(adata):
    co.tl.cyclum(adata)
    co.tl.project_cycle(adata, adata, key_added="again")
    co.tl.remove_cycle(adata)
    co.tl.compare_cycle(adata, "cell_type")
    return adata


@pytest.fixture(scope="module")
def clean():
    return run_all(with_velocity(counts(**TISSUE)))


def assert_same_results(adata, clean):
    assert_same_angles(adata, clean)
    assert degrees_apart(angles(adata, "again"), angles(clean)).max() < 0.1
    for name in ("cycle_removed", "Ms_cycle_removed", "velocity_cycle_removed"):
        found, expected = array(adata.layers[name]), array(clean.layers[name])
        np.testing.assert_allclose(found, expected, rtol=0.01, atol=0.02)
    found, expected = (co.get.cycle_comparison(a).set_index("gene") for a in (adata, clean))
    np.testing.assert_allclose(found["amplitude"][expected.index], expected["amplitude"], atol=1e-3)


def test_every_container_gives_the_same_results(contain, clean, monkeypatch):
    monkeypatch.setattr("cellorbit._core.blocks.MAX_BLOCK_ROWS", 130)
    adata = run_all(contain(with_velocity(counts(**TISSUE))))
    assert_same_results(adata, clean)
    np.testing.assert_allclose(
        co.get.cycle_genes(adata)["r2"], co.get.cycle_genes(clean)["r2"], atol=1e-3
    )


def test_a_dask_cluster_gives_the_same_results_and_lazy_layers(clean, tmp_path):
    import dask.array as da
    from dask.distributed import Client, LocalCluster

    with_velocity(counts(**TISSUE)).write_zarr(tmp_path / "cells.zarr")
    adata = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    adata.X = adata.X.rechunk((100, -1))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        run_all(adata)
        co.tl.cpvgti(adata, vkey="velocity_cycle_removed")
        executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert isinstance(adata.layers["velocity_cycle_removed"], da.Array)
        assert_same_results(adata, clean)
    assert len(executed) == 2
    assert min(executed.values()) > 0
    expected = co.tl.cpvgti(clean, vkey="velocity_cycle_removed", copy=True)
    np.testing.assert_allclose(angles(adata, "cpvgti"), angles(expected, "cpvgti"), atol=0.05)


def renamed(adata, column, *, version=False):
    """With the markers under their first name in a column of the marker table."""
    names = markers._table()[column].str.split().str[0].dropna() + (".12" if version else "")
    adata.var_names = [names.get(name, name) for name in adata.var_names]
    return adata


def in_column(adata):
    adata.var["feature_name"] = pd.Categorical(adata.var_names.str.capitalize())
    adata.var_names = [str(i) for i in range(adata.n_vars)]
    return adata


def with_stale_raw(adata):
    adata.raw = counts(**TISSUE, rng=1)
    return adata


def with_duplicate_names(adata):
    adata.obs_names = ["cell"] * adata.n_obs
    adata.var_names = [*adata.var_names[:-2], "x", "x"]
    return adata


def with_constant_genes(adata):
    values = np.c_[logs(adata), np.zeros(adata.n_obs), np.full(adata.n_obs, 2.2)]
    var = pd.DataFrame(index=[*adata.var_names, adata.var_names[0], "flat"])
    return sc.AnnData(values, adata.obs, var)


FORMS = {
    "integers": lambda a: with_matrix(a, array(a.X).astype(np.uint16)),
    "normalised": lambda a: with_matrix(a, np.expm1(logs(a))),
    "log": lambda a: with_matrix(a, logs(a)),
    "log2": lambda a: with_matrix(a, logs(a) / np.log(2)),
    "log10": lambda a: with_matrix(a, logs(a) / np.log(10)),
    "mouse_ensembl": lambda a: renamed(a, "mouse_ensembl"),
    "versioned_ensembl": lambda a: renamed(a, "human_ensembl", version=True),
    "old_symbols": lambda a: renamed(a, "aliases"),
    "symbols_in_a_column": in_column,
    "stale_raw": with_stale_raw,
    "duplicate_names": with_duplicate_names,
    "constant_genes": with_constant_genes,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_angles_and_saves(form, clean, reload):
    adata = form(counts(**TISSUE))
    before = array(adata.X).copy()
    adata = reload(run_all(adata))
    assert_same_angles(adata, clean, 3)
    assert degrees_apart(angles(adata, "again"), angles(adata)).max() < 0.1
    assert adata.uns["cycle_removed"]["report"].loc["neighbours", "after"] < 0.3
    np.testing.assert_array_equal(array(adata.X), before)


@pytest.mark.parametrize("seed", range(2))
def test_the_order_of_cells_and_genes_does_not_matter(seed, clean):
    cells, genes = map(np.random.default_rng(seed).permutation, clean.shape)
    adata = run_all(with_velocity(counts(**TISSUE))[cells][:, genes].copy())
    assert_same_results(adata[clean.obs_names][:, clean.var_names], clean)


@pytest.mark.parametrize("scale", [r"normalised to 1e\+06", "scaled"])
def test_tpm_and_scaled_data_work_and_the_scale_is_stated(scale):
    adata = with_matrix(counts(**TISSUE), np.expm1(logs(counts(**TISSUE), 1e6)))
    if scale == "scaled":
        sc.pp.log1p(adata)
        sc.pp.scale(adata)
    run_all(adata)
    assert error(adata) < 15
    assert ((adata.obs["cyclum_cycling"] > 0.5) == adata.obs["true_cycling"]).mean() > 0.95
    assert pd.Series([adata.uns["cycle_removed"]["scale"]]).str.contains(scale).all()


def test_a_layer_is_read_by_all_later_steps(clean):
    adata = with_velocity(counts(**TISSUE))
    adata.layers["counts"], adata.X = adata.X, np.full(adata.shape, np.nan)
    co.tl.cyclum(adata, layer="counts")
    co.tl.project_cycle(adata, adata, key_added="again")
    TOOLS["remove"](adata), TOOLS["compare"](adata)
    assert_same_results(adata, clean)


def test_empty_and_nearly_empty_cells_get_no_confident_call(clean):
    adata = with_matrix(clean, array(clean.X))[:, :].copy()
    adata.X[:3] = 0
    adata.X[2, 0] = 1
    run_all(adata)
    assert np.isnan(angles(adata)[:2]).all()
    assert adata.obs["cyclum_phase"][:2].isna().all()
    assert (adata.obs["cyclum_sd"][:3] > 0.8).all()
    assert (adata.obs["cyclum_cycling"][:2] == 0.5).all()
    # Its one molecule is of a marker that dividing cells have 14 times as much of.
    assert 0.5 < adata.obs["cyclum_cycling"].iloc[2] < 0.995
    assert degrees_apart(angles(adata), angles(clean))[3:].mean() < 1
    assert not adata.layers["cycle_removed"][:2].any()


@every_tool
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite_are_named(tool, value):
    adata = fitted(**TISSUE)
    adata.X = array(adata.X)
    adata.X[7, 333] = value
    before = adata.copy()
    with pytest.raises(ValueError, match="NaN or infinite values in 1 genes: 'gene_333'"):
        tool(adata)
    assert_untouched(adata, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_key": "celltype"}, "Did you mean 'cell_type'"),
        ({"batch_key": "true_phase"}, r"has \d+ missing values"),
        ({"layer": "counts"}, "'counts' is not in adata.layers"),
        ({"size_factors": "true_trend"}, "must be positive"),
        ({"gene_weights": {"gen_100": 2}}, "Did you mean 'gene_100"),
        ({"gene_weights": -np.ones(400)}, "not negative"),
        ({"mask_var": np.ones(3, bool)}, "one value for each of the 400"),
        ({"process": "cellcycle"}, "Did you mean 'cell_cycle'"),
        ({"markers": {"TOP2A": 18}}, "multiply by 2π/24"),
        ({"markers": {f"gene_{i}": "S" for i in range(100, 120)}}, "same or at opposite"),
        ({"n_linear": -1}, "whole number"),
        ({"input_scale": "raw"}, "'linear' or 'log'"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"key_added": "G2/M"}, "without '/'"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    adata = counts(**TISSUE)
    with pytest.raises((KeyError, ValueError), match=message):
        co.tl.cyclum(adata, **options)
    assert_untouched(adata, counts(**TISSUE))


@pytest.mark.parametrize(
    ("n_cells", "message"), [(0, "empty"), (1, "at least 12"), (11, "at least 12")]
)
def test_too_few_cells(n_cells, message):
    with pytest.raises(ValueError, match=message):
        co.tl.cyclum(counts()[:n_cells].copy())


@every_tool
def test_an_interrupt_while_writing_leaves_the_object_as_it_was(tool, monkeypatch):
    adata, update, calls = fitted(**TISSUE), results._updated, []

    def interrupted(container, values):
        updated = update(container, values)
        calls.append(container)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return updated

    monkeypatch.setattr(results, "_updated", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tool(adata, key_added="other")
    assert_untouched(adata, fitted(**TISSUE))


@every_tool
def test_a_copy_is_the_same_every_time_and_nothing_else_changes(tool):
    def state():
        seeds = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
        return seeds, dict(mpl.rcParams), list(warnings.filters), torch.get_num_threads()

    adata = fitted(**TISSUE)
    first, before = tool(adata, key_added="other", copy=True), state()
    second = tool(adata, key_added="other", copy=True)
    assert state() == before
    assert first.uns["other"]["id"] == second.uns["other"]["id"]
    assert_untouched(adata, fitted(**TISSUE))


def test_a_new_fit_replaces_the_old_one_whole_and_outdates_what_came_of_it(clean):
    adata = clean.copy()
    co.tl.cyclum(adata, process=None, force=True)
    assert "cyclum_phase" not in adata.obs
    assert "again_phase" in adata.obs
    with pytest.raises(ValueError, match="since been replaced"):
        co.get.cycle_comparison(adata)
    with pytest.raises(ValueError, match="since been replaced"):
        co.tl.cpvgti(adata, vkey="velocity_cycle_removed")


def test_a_newer_format_is_refused():
    adata = fitted()
    adata.uns["cyclum"]["format_version"] += 1
    with pytest.raises(ValueError, match="newer cellorbit"):
        co.get.cycle_genes(adata)


def test_a_job_beyond_memory_is_refused_before_anything_is_written(monkeypatch):
    adata = fitted()
    monkeypatch.setattr("psutil.virtual_memory", lambda: pd.Series({"available": 1000}))
    for tool in ("cyclum", "remove"):
        with pytest.raises(MemoryError, match="needs about"):
            TOOLS[tool](adata)
    assert_untouched(adata, fitted())


@every_tool
def test_the_users_sparse_arrays_are_not_reordered(tool, monkeypatch):
    monkeypatch.setattr("cellorbit._core.blocks.MAX_BLOCK_ROWS", 130)
    adata = fitted(**TISSUE)
    flipped = adata.X.log1p()[:, ::-1].sorted_indices()
    adata.X = type(flipped)((flipped.data, 399 - flipped.indices, flipped.indptr), flipped.shape)
    assert not adata.X.has_sorted_indices
    adata.X.data.flags.writeable = adata.X.indices.flags.writeable = False
    tool(adata)
    assert not adata.X.has_sorted_indices


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_backed_object_saves_with_its_lazy_layer(convert, in_place, clean, tmp_path):
    with_matrix(counts(**TISSUE), convert(array(clean.X))).write_h5ad(tmp_path / "old.h5ad")
    adata = run_all(ad.read_h5ad(tmp_path / "old.h5ad", backed="r+" if in_place else "r"))
    path = tmp_path / ("old.h5ad" if in_place else "new.h5ad")
    adata.write_h5ad(path)
    layer = array(adata.layers["cycle_removed"])
    adata.file.close()
    for found in (layer, array(ad.read_h5ad(path).layers["cycle_removed"])):
        np.testing.assert_allclose(found, array(clean.layers["cycle_removed"]), atol=0.02)


def test_counts_that_are_logged_after_the_fit_are_not_logged_again(clean):
    adata = co.tl.cyclum(counts(**TISSUE), input_scale="linear", copy=True)
    adata.X = logs(adata)
    co.tl.remove_cycle(adata)
    expected = array(clean.layers["cycle_removed"])
    np.testing.assert_allclose(adata.layers["cycle_removed"], expected, atol=0.02)


def test_results_survive_a_concat_that_keeps_uns(clean):
    adata = ad.concat([clean[:200], clean[200:]], merge="same", uns_merge="same")
    assert list(co.get.cycle_genes(adata).index) == list(co.get.cycle_genes(clean).index)
    assert_same_angles(co.tl.project_cycle(counts(**TISSUE), adata, copy=True), clean)
    co.tl.remove_cycle(adata)


def test_genes_that_an_outer_join_filled_in_are_not_used():
    whole = with_matrix(counts(**TISSUE), logs(counts(**TISSUE)))
    whole.X[250:, np.arange(400) % 3 == 0] = 0
    whole.obs["part"] = np.arange(500) >= 250
    joined = co.tl.cyclum(whole, batch_key="part", copy=True)
    assert_same_angles(
        joined, co.tl.cyclum(whole[:, np.arange(400) % 3 > 0], batch_key="part", copy=True), 1
    )


def test_the_users_own_column_and_colours_are_kept():
    adata = fitted()
    adata.uns["cyclum_phase_colors"] = ["red", "green", "blue"]
    co.tl.cyclum(adata)
    assert adata.uns["cyclum_phase_colors"] == ["red", "green", "blue"]
    adata.obs["dpt_pseudotime"] = 1.0
    with pytest.raises(ValueError, match=r"already is adata\.obs\['dpt_pseudotime'\]"):
        co.tl.cyclum(adata, key_added="dpt")
