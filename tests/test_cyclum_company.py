"""A cell's phase is its own: it does not depend on its company, its depth or its preprocessing."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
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
    thinned,
    turned_error,
    with_matrix,
)

import cellorbit as co

LINE = {"n_cells": 900, "n_genes": 1000}
seeds = pytest.mark.parametrize("seed", range(2))


def fit(adata, **options):
    return co.tl.cyclum(adata, copy=True, **options)


def right(adata):
    return (adata.obs["cyclum_phase"].astype(str) == adata.obs["stage"].astype(str)).to_numpy()


def cycling(adata):
    return adata.obs["cyclum_cycling"].to_numpy() > 0.5


@seeds
@pytest.mark.parametrize("stage", ["G1", "G2M"])
def test_an_arrest_is_not_spread_round_the_circle(stage, seed):
    adata = counts(**LINE, rng=seed)
    adata = adata[(adata.obs["stage"] == stage) | (np.arange(adata.n_obs) % 8 == 0)]
    assert right(fit(adata)).mean() > 0.8


@seeds
@pytest.mark.parametrize("stage", ["G1", "S"])
def test_one_phase_alone_gets_that_phase_or_none(stage, seed):
    adata = counts(**LINE, rng=seed)
    adata = fit(adata[adata.obs["stage"] == stage])
    if adata.uns["cyclum"]["has_cycle"]:
        assert right(adata).mean() > 0.7
    else:
        assert adata.obs["cyclum_phase"].isna().all()
        assert "one phase" in adata.uns["cyclum"]["reason"]


@seeds
@pytest.mark.parametrize("effect", [0, 0.3])
def test_an_arrested_batch_stays_arrested(effect, seed):
    adata, rng = counts(**LINE, rng=seed), np.random.default_rng(seed)
    drug = (adata.obs["stage"] == "G1").to_numpy() & (rng.random(adata.n_obs) < 0.6)
    values = array(adata.X)
    values[drug] = np.floor(values[drug] * rng.lognormal(0, effect, adata.n_vars) + 0.5)
    adata = with_matrix(adata, values)
    adata.obs["drug"] = drug
    assert right(fit(adata, batch_key="drug"))[drug].mean() > 0.8


def test_a_batch_of_resting_cells_rests():
    adata = counts(**TISSUE)
    assert (
        cycling(fit(adata, batch_key="true_cycling")) == adata.obs["true_cycling"]
    ).mean() > 0.98


def test_a_batch_with_a_weaker_rhythm_still_goes_all_round():
    parts = [counts(n_cells=300, process="circadian", amplitude=size) for size in (1.2, 0.4)]
    adata = fit(
        ad.concat(parts, label="tissue", index_unique="-"), process="circadian", batch_key="tissue"
    )
    assert error(adata[adata.obs["tissue"] == "1"]) < 30


@seeds
@pytest.mark.parametrize(("n_cells", "share"), [(600, 0.03), (3000, 0.99)])
def test_few_resting_cells_and_few_cycling_cells_are_found(n_cells, share, seed):
    adata = fitted(n_cells=n_cells, n_genes=600, resting=share, rng=seed)
    truth = adata.obs["true_cycling"].to_numpy()
    assert cycling(adata)[truth].mean() > 0.9
    assert cycling(adata)[~truth].mean() < 0.1


@seeds
def test_depth_widens_the_intervals_and_moves_no_share(seed):
    deep = fitted(**LINE, resting=0.5, rng=seed)
    shallow = np.arange(deep.n_obs) % 2 == 0
    adata = fit(thinned(counts(**LINE, resting=0.5, rng=seed), np.where(shallow, 0.1, 1), seed))
    assert abs(cycling(adata)[shallow].mean() - cycling(deep)[shallow].mean()) < 0.03
    g1 = [(a.obs["cyclum_phase"] == "G1")[shallow].mean() for a in (adata, deep)]
    assert abs(g1[0] - g1[1]) < 0.04
    cells = adata.obs[shallow & adata.obs["true_cycling"]]
    gap = np.radians(degrees_apart(cells["cyclum_pseudotime"], cells["true_phase"]))
    assert 0.82 < (gap < 1.645 * cells["cyclum_sd"]).mean() < 0.99
    assert cells["cyclum_sd"].median() > 1.5 * deep.obs["cyclum_sd"][cells.index].median()


def preprocessed(total=1e4, base=None, normalise=True, **scale):
    adata = counts(**TISSUE)
    if normalise:
        sc.pp.normalize_total(adata, target_sum=total)
    sc.pp.log1p(adata, base=base)
    if scale:
        sc.pp.scale(adata, **scale)
    return adata


def with_pseudocount(total):
    values = array(counts(**TISSUE).X)
    return with_matrix(counts(**TISSUE), np.log2((values + 0.5) / values.sum(1)[:, None] * total))


UNDONE = {
    "cpm": lambda: with_matrix(counts(**TISSUE), np.expm1(logs(counts(**TISSUE), 1e6))),
    "fractions": lambda: with_matrix(counts(**TISSUE), np.expm1(logs(counts(**TISSUE), 1))),
    "log_cpm": lambda: preprocessed(1e6),
    "log10": lambda: preprocessed(base=10),
    "log_alone": lambda: preprocessed(normalise=False),
    "scaled": lambda: preprocessed(max_value=10),
    "scaled_sparse": lambda: preprocessed(zero_center=False),
    "pseudocount": lambda: with_pseudocount(1e6),
    "negative_logs": lambda: with_pseudocount(1e3),
}


@pytest.mark.parametrize("make", UNDONE.values(), ids=UNDONE)
def test_preprocessing_is_undone(make):
    adata, expected = fit(make()), fitted(**TISSUE)
    assert_same_angles(adata, expected, 1)
    np.testing.assert_allclose(
        adata.obs["cyclum_cycling"], expected.obs["cyclum_cycling"], atol=0.02
    )


def test_scaling_is_undone_in_a_subset_and_in_every_container(contain):
    cells = np.arange(500) % 5 > 0
    adata = contain(preprocessed(max_value=10)[cells].copy())
    co.tl.cyclum(adata)
    assert_same_angles(adata, fit(counts(**TISSUE)[cells]), 1)


def test_logs_keep_their_depth_when_genes_are_dropped():
    adata = counts(**TISSUE)
    adata.obs["total"] = np.ravel(adata.X.sum(axis=1))
    expected = fit(adata[:, :150], size_factors="total")
    assert degrees_apart(angles(fit(preprocessed()[:, :150])), angles(expected)).mean() < 1


def test_values_that_never_were_whole_numbers_fit_alike_on_any_scale():
    adata = counts(**TISSUE)
    adata = with_matrix(adata, array(adata.X) / np.random.default_rng(0).uniform(0.5, 5, 400))
    tpm = fit(with_matrix(adata, np.expm1(logs(adata, 1e6))))
    assert error(tpm) < 15
    assert (cycling(tpm) == adata.obs["true_cycling"]).mean() > 0.98
    assert_same_angles(fit(with_matrix(adata, logs(adata, 1e4) / np.log(2))), tpm, 1)


@pytest.mark.parametrize(("kept", "advice"), [("layer", 'layer="counts"'), ("raw", "adata.raw")])
def test_centred_genes_are_refused_with_the_way_out(kept, advice):
    adata = preprocessed()
    if kept == "raw":
        adata.raw = adata
    else:
        adata.layers["counts"] = counts(**TISSUE).X
    sc.pp.regress_out(adata, "true_trend")
    sc.pp.scale(adata, max_value=10)
    before = adata.copy()
    with pytest.raises(ValueError, match=f"were centred.*{advice}"):
        co.tl.cyclum(adata)
    assert_untouched(adata, before)


@pytest.mark.parametrize("process", ["circadian", None])
def test_a_rhythm_without_rest_is_found_in_centred_genes(process):
    adata = counts(n_cells=500, process=process, amplitude=1.5)
    assert turned_error(fit(with_matrix(adata, sc.pp.scale(logs(adata))), process=process)) < 15


def test_stage_names_of_known_markers_keep_the_direction():
    adata = counts(**LINE)
    peaks = adata.var["true_peak"][:50]
    markers = dict(zip(peaks.index, np.where((peaks > 2) & (peaks < 4.3), "S", "G2M"), strict=True))
    assert error(fit(adata, markers=markers)) < 12


def test_pools_of_cells_get_no_phase():
    adata = counts(n_cells=1500, n_genes=8000, resting=0.8)
    members = np.random.default_rng(0).integers(adata.n_obs, size=(15, 300))
    spots = fit(ad.AnnData(sum(adata.X[rows] for rows in members), var=adata.var))
    assert spots.obs["cyclum_phase"].isna().all()
    assert "pools of cells" in spots.uns["cyclum"]["reason"]


def test_a_handful_of_cycling_cells_gives_no_gene_a_rhythm():
    adata = counts(**LINE, resting=0.5)
    truth = adata.obs["true_cycling"].to_numpy()
    adata = fit(adata[~truth | (truth.cumsum() <= 10)], force=True)
    assert (cycling(adata) == adata.obs["true_cycling"]).mean() > 0.99
    assert error(adata) < 40
    assert adata.var["cyclum_qval"].isna().all()
    with pytest.raises(ValueError, match="Too few cells are cycling"):
        co.get.cycle_genes(adata)


@seeds
def test_ab_initio_goes_once_round_an_unevenly_filled_loop(seed):
    rng = np.random.default_rng(seed)
    phase = np.r_[rng.vonmises(0, 3, 900), rng.uniform(-np.pi, np.pi, 600)]
    # Each gene is on for a short while, so the loop bends through many dimensions.
    rate = 0.1 + 4 * np.exp(4 * (np.cos(phase[:, None] - rng.uniform(0, 2 * np.pi, 300)) - 1))
    adata = fit(ad.AnnData(rng.poisson(rate).astype("f4"), {"true_phase": phase}), process=None)
    assert adata.uns["cyclum"]["has_cycle"]
    assert turned_error(adata) < 20


@seeds
def test_ab_initio_does_not_follow_the_lineage_of_cells_that_keep_cycling(seed):
    adata = co.datasets.simulate_trajectory(1000, shape="line", keep_cycling=True, rng=seed)
    assert turned_error(fit(adata, process=None)) < 20
