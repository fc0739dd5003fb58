import numpy as np
import pytest
import torch
from cycle_data import (
    TISSUE,
    angles,
    array,
    assert_same_angles,
    counts,
    degrees_apart,
    error,
    fitted,
    logs,
    turned_error,
    with_matrix,
)

import cellorbit as co


def test_the_angle_has_the_true_origin_and_direction():
    adata = fitted()
    assert adata.uns["cyclum"]["has_cycle"]
    assert error(adata) < 12
    assert ((angles(adata) >= 0) & (angles(adata) < 2 * np.pi)).all()
    assert (adata.obs["cyclum_phase"] == adata.obs["stage"]).mean() > 0.85
    assert (adata.obs["cyclum_cycling"] == 1).all()
    x, y = adata.obsm["X_cyclum"][:, :2].T
    assert degrees_apart(np.arctan2(y, x), angles(adata)).max() < 0.01


def test_the_clock_has_hours_and_no_phases():
    adata = fitted(process="circadian")
    assert error(adata) < 15
    assert "cyclum_phase" not in adata.obs


def test_resting_cells_are_told_apart_and_do_not_pull_the_circle():
    adata = fitted(**TISSUE)
    called = adata.obs["cyclum_cycling"] > 0.5
    assert (called == adata.obs["true_cycling"]).mean() > 0.98
    assert (adata.obs["cyclum_phase"][~called] == "G1").all()
    assert error(adata) < 12


def test_a_cells_angle_hardly_depends_on_the_other_cells():
    whole = fitted(**TISSUE)
    whole = whole[whole.obs["true_cycling"] & (whole.obs["cell_type"] == "type 1")]
    alone = co.tl.cyclum(whole, copy=True)
    assert degrees_apart(angles(alone), angles(whole)).mean() < 10


def test_a_clone_that_differs_in_the_markers_does_not_pull_the_circle():
    weak = counts(n_genes=1000, amplitude=0.5)
    tumour = co.datasets.virtual_tumor(weak, n_genes=150, n_cycle_genes=25)
    assert error(co.tl.cyclum(tumour, copy=True)) < error(co.tl.cyclum(weak, copy=True)) + 2


def test_batch_key_takes_out_a_shift_along_the_cycle_itself():
    adata = counts()
    adata.obs["batch"] = np.arange(adata.n_obs) % 2
    shift = np.nan_to_num(adata.var["true_amplitude"] * np.cos(adata.var["true_peak"]))
    adata = with_matrix(adata, logs(adata) + np.outer(adata.obs["batch"], shift) + 2)
    assert error(co.tl.cyclum(adata, batch_key="batch", copy=True)) < 12
    assert error(co.tl.cyclum(adata, force=True, copy=True)) > 15


def test_ab_initio_finds_a_cycle_under_a_stronger_trend():
    adata = fitted(n_cells=600, n_genes=600, process=None, trend=1.5)
    assert adata.uns["cyclum"]["has_cycle"]
    assert turned_error(adata) < 15
    assert adata.obsm["X_cyclum"].shape[1] > 2


@pytest.mark.parametrize("process", ["cell_cycle", None])
@pytest.mark.parametrize("kind", ["flat", "shuffled", "line", "tree"])
def test_without_a_cycle_there_is_no_angle(kind, process):
    adata = counts(amplitude=0.0, trend=1.0, n_types=3)
    if kind == "shuffled":
        adata = with_matrix(adata, np.random.default_rng(0).permuted(array(counts().X), axis=0))
    elif kind != "flat":
        adata = co.datasets.simulate_trajectory(500, shape=kind)
    co.tl.cyclum(adata, process=process)
    assert not adata.uns["cyclum"]["has_cycle"]
    assert np.isnan(angles(adata)).all()
    assert (adata.obs["cyclum_cycling"] == 0).all()
    with pytest.raises(ValueError, match="force=True"):
        co.get.cycle_genes(adata)


def test_force_reports_the_best_circle_but_not_a_cycle():
    adata = co.tl.cyclum(counts(amplitude=0.0), force=True, copy=True)
    assert np.isfinite(angles(adata)).all()
    assert not adata.uns["cyclum"]["has_cycle"]


@pytest.mark.parametrize("trend", [0.0, 1.0])
def test_intervals_and_the_gene_test_are_calibrated(trend):
    covered, false = [], []
    for seed in range(4):
        adata = fitted(n_cells=400, n_genes=1000, trend=trend, rng=seed)
        gap = np.radians(degrees_apart(angles(adata), adata.obs["true_phase"]))
        covered.extend(gap < 1.645 * adata.obs["cyclum_sd"])
        false.extend(adata.var["true_amplitude"][adata.var["cyclum_qval"] < 0.05] == 0)
    assert 0.85 < np.mean(covered) < 0.98
    assert len(false) > 350
    assert np.mean(false) < 0.06


def test_the_gene_table_puts_rhythmic_genes_first_with_their_peaks():
    adata = fitted()
    top = co.get.cycle_genes(adata).head(25)
    assert degrees_apart(top["peak"], adata.var["true_peak"][top.index]).max() < 25
    assert list(top["phase"] == "G2M") == list(
        top["peak"] >= adata.uns["cyclum"]["phases"].loc["G2M", "start"]
    )
    wave = np.c_[np.ones(adata.n_obs), np.cos(angles(adata)), np.sin(angles(adata))]
    gene = logs(adata)[:, adata.var_names.get_loc(top.index[0])]
    expected = np.hypot(*np.linalg.lstsq(wave, gene / gene.std(), rcond=None)[0][1:])
    assert top["amplitude"].iloc[0] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("by_stage", [False, True])
def test_the_users_own_markers(by_stage):
    adata = counts()
    adata.var_names = [f"worm-{i}" for i in range(adata.n_vars)]
    markers = adata.var["true_peak"].dropna()
    if by_stage:
        names = np.array(["M/G1", "G1", "S", "G2/M"])
        markers = dict(
            zip(markers.index, names[np.digitize(markers, [0.7, 2.5, 4.2])], strict=True)
        )
    with pytest.raises(ValueError, match=r"Only 0 of the \d+ marker genes.*markers="):
        co.tl.cyclum(adata)
    assert error(co.tl.cyclum(adata, markers=markers, copy=True)) < 15


def test_a_gene_of_no_weight_has_no_say():
    adata = with_matrix(counts(), array(counts().X))
    adata.obs["depth"] = adata.X.sum(axis=1) * 2
    keep = np.arange(adata.n_vars) % 3 > 0
    other = adata.copy()
    other.X[:, ~keep] = other.X[::-1, ~keep]
    co.tl.cyclum(adata, gene_weights=keep.astype(float), size_factors="depth")
    co.tl.cyclum(other, mask_var=keep, size_factors="depth")
    assert degrees_apart(angles(adata), angles(other)).mean() < 0.5
    assert np.isfinite(adata.var["cyclum_amplitude"]).all()


@pytest.mark.parametrize("n_linear", [0, 3])
def test_the_number_of_linear_components(n_linear):
    adata = co.tl.cyclum(counts(), n_linear=n_linear, copy=True)
    table = adata.uns["cyclum"]["dimensions"]
    assert adata.obsm["X_cyclum"].shape[1] == 2 + n_linear
    assert list(table["n_linear"][table["chosen"]]) == [n_linear]
    assert table["cyclum_loss"].iloc[0] < table["pca_loss"].iloc[0]


def test_the_seed_hardly_matters():
    assert_same_angles(co.tl.cyclum(counts(), rng=7, copy=True), fitted(), 3)


def test_rare_cycling_cells_all_get_into_a_bounded_sketch(monkeypatch):
    monkeypatch.setattr("cellorbit._core.cyclum.sketch.SKETCH_CELLS", 200)
    adata = co.tl.cyclum(counts(n_cells=4000, resting=0.98), copy=True)
    assert adata.uns["cyclum"]["has_cycle"]
    assert error(adata) < 15


def test_stages_lie_within_phases_and_resting_cells_are_g0():
    obs = fitted(**TISSUE).obs
    stage = obs["cyclum_stage"]
    assert stage.cat.ordered
    assert list(stage.cat.categories) == ["G0", "G1", "G1/S", "S", "G2", "G2M", "M", "M/G1"]
    assert ((stage == "G0") == (obs["cyclum_cycling"] <= 0.5)).all()
    phases = obs.groupby("cyclum_stage", observed=False)["cyclum_phase"].agg(set)
    assert ["".join(phase) for phase in phases] == ["G1"] * 3 + ["S"] + ["G2M"] * 3 + ["G1"]
    assert "cyclum_stage" not in fitted(process="circadian").obs


def test_markers_lost_to_gene_selection_are_named_as_the_cause():
    adata = counts()
    adata.raw = adata
    with pytest.raises(ValueError, match=r"lost when genes were selected: 3 are left.*has 20"):
        co.tl.cyclum(adata[:, 17:].copy())
    own = dict.fromkeys(["TOP2A", *(f"absent-{i}" for i in range(9))], "G2M") | {"gene_50": "S"}
    with pytest.raises(ValueError, match=r"Only [12] of your 11 markers"):
        co.tl.cyclum(counts(), markers=own)


def test_torch_settings_neither_matter_nor_change():
    torch.set_default_dtype(torch.float64)
    try:
        assert_same_angles(co.tl.cyclum(counts(), copy=True), fitted())
        assert turned_error(co.tl.cyclum(counts(amplitude=2.0), process=None, copy=True)) < 15
        assert torch.get_default_dtype() == torch.float64
        assert torch.is_grad_enabled()
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("process", ["cell_cycle", None])
def test_more_iterations_do_not_ruin_a_fit(process, monkeypatch):
    options = {"n_cells": 500, "n_genes": 600, "process": process, "trend": 1.0}
    usual = fitted(**options)
    for module, n_steps in (("mixture_fit", 150), ("ring", 60)):
        monkeypatch.setattr(f"cellorbit._core.cyclum.{module}.N_STEPS", n_steps)
    monkeypatch.setattr("cellorbit._core.cyclum.network.TOLERANCE", -1)
    monkeypatch.setattr("cellorbit._core.cyclum.network.MOST_STEPS", 600)
    longer = co.tl.cyclum(counts(**options), process=process, copy=True)
    assert turned_error(longer) < turned_error(usual) + 2
