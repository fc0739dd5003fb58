import anndata as ad
import numpy as np
import pytest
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
    turned_error,
    with_matrix,
)

import cellorbit as co


def project(adata, reference, **options):
    return co.tl.project_cycle(adata, reference, copy=True, **options)


def is_new_batch(adata):
    return adata.uns["cyclum"]["params"]["new_batch"]


def test_the_fitted_cells_get_their_fitted_results_from_a_saved_model(reload):
    reference = fitted(**TISSUE)
    saved = reload(reference[:5, :5].copy())
    order = np.random.default_rng(0).permutation(reference.n_vars)
    adata = counts(**TISSUE)[:, order].copy()
    adata.var_names = adata.var_names.str.lower()
    co.tl.project_cycle(adata, saved)
    assert_same_angles(adata, reference, 0.01)
    for column in ("cyclum_sd", "cyclum_cycling"):
        np.testing.assert_allclose(adata.obs[column], reference.obs[column], atol=1e-4)
    np.testing.assert_allclose(adata.obsm["X_cyclum"], reference.obsm["X_cyclum"], atol=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_any_subset_of_the_fitted_cells_keeps_its_angles(seed):
    reference, rng = fitted(**TISSUE), np.random.default_rng(seed)
    key = [angles(reference), np.ravel(reference.X.sum(axis=1)), rng.random(500)][seed % 3]
    part = reference[np.argsort(key)[: rng.choice([1, 5, 60])]]
    assert_same_angles(project(part, reference), part, 0.01)


def test_without_markers_the_trained_network_is_what_gives_the_angles(monkeypatch):
    options = {"n_cells": 500, "process": None, "amplitude": 1.5}
    reference = fitted(**options)
    assert turned_error(project(counts(**options), reference)) < 12
    weights = reference.uns["cyclum"]["model"]["weights"]["encoder"]
    weights["w1"] = np.random.default_rng(0).permuted(weights["w1"], axis=0)
    assert turned_error(project(counts(**options), reference)) > 30
    monkeypatch.setattr("cellorbit._core.cyclum.network.MOST_STEPS", 0)
    assert turned_error(co.tl.cyclum(counts(**options), process=None, copy=True)) > 20


def test_held_out_cells_of_one_phase_stay_in_it():
    adata = counts(n_cells=500)
    reference = co.tl.cyclum(adata[:250], copy=True)
    found = project(adata[250:][adata.obs["stage"][250:] == "S"], reference)
    assert not is_new_batch(found)
    assert error(found) < 12
    assert "cyclum_peak" not in found.var


def test_absent_genes_cost_precision_and_not_accuracy():
    reference = fitted(**TISSUE)
    adata = with_matrix(counts(**TISSUE), logs(reference))[:, np.arange(400) % 3 > 0]
    found, cycling = project(adata, reference), reference.obs["true_cycling"]
    assert not is_new_batch(found)
    assert error(found) < error(reference) + 4
    assert ((found.obs["cyclum_cycling"] > 0.5) == cycling).mean() > 0.97
    assert found.obs["cyclum_sd"][cycling].mean() > reference.obs["cyclum_sd"][cycling].mean()


@pytest.mark.parametrize(("size", "base"), [(20_000, np.e), (None, 2), (1500, np.e)])
def test_another_normalisation_changes_nothing(size, base):
    adata = with_matrix(counts(**TISSUE), logs(counts(**TISSUE), size) / np.log(base))
    assert_same_angles(project(adata[:10], fitted(**TISSUE)), fitted(**TISSUE)[:10])


@pytest.mark.parametrize("process", ["cell_cycle", None])
def test_another_platform_is_a_new_batch_on_the_references_circle(process):
    options = {"n_cells": 500, "process": process, "amplitude": 1.5}
    adata, reference, rng = counts(**options), fitted(**options), np.random.default_rng(0)
    adata.X = rng.poisson(array(adata.X) * rng.lognormal(0, 1, adata.n_vars)).astype("f4")
    found = project(adata, reference)
    assert is_new_batch(found)
    assert degrees_apart(angles(found), angles(reference)).mean() < 15
    with pytest.raises(ValueError, match="too few to learn"):
        project(adata[:10], reference)


def test_a_new_batch_without_a_cycle_gets_no_angles():
    found = project(counts(amplitude=0.0), fitted(), new_batch=True)
    assert not found.uns["cyclum"]["has_cycle"]
    assert np.isnan(angles(found)).all()


def test_known_batches_keep_their_standardisation():
    reference = counts()
    reference.obs["run"] = np.where(np.arange(240) % 2, "a", "b")
    co.tl.cyclum(reference, batch_key="run")
    part = reference[reference.obs["run"] == "b"].copy()
    assert_same_angles(project(part, reference), part, 0.01)
    part.obs["run"] = "c"
    assert is_new_batch(project(part, reference))


def test_a_projection_can_be_removed_and_drawn(reload):
    adata = reload(project(counts(), fitted()))
    co.tl.remove_cycle(adata)
    assert adata.uns["cycle_removed"]["report"].loc["neighbours", "after"] < 0.3
    assert adata.var["true_amplitude"][co.pl.cycle_genes(adata, show=False)[0].get_title()] > 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (counts, "Run `co.tl.cyclum` first"),
        (lambda: fitted(amplitude=0.0), "has no cycle"),
        (lambda: project(counts(), fitted()), "itself a projection"),
        (lambda: fitted(process="circadian"), r"Only \d+ of the model's"),
    ],
)
def test_a_reference_that_cannot_be_used(make, message):
    adata = counts()
    adata = ad.AnnData(adata.X[:, :20], var=adata.var[:20])
    before = adata.copy()
    with pytest.raises((KeyError, ValueError), match=message):
        co.tl.project_cycle(adata, make())
    assert_untouched(adata, before)
