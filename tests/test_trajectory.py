"""The trajectory simulator, and the measures of order."""

from itertools import combinations

import numpy as np
import pytest

import cellorbit as co
from cellorbit._adata.markers import marker_table
from cellorbit._core.circular import difference


@pytest.fixture(scope="module")
def adata():
    return co.datasets.simulate_trajectory(3000)


def test_counts_and_truth(adata):
    spliced = adata.layers["spliced"]
    assert spliced.shape == (3000, 400)
    assert (spliced == adata.X).all()
    assert (spliced == np.rint(spliced)).all()
    assert spliced.sum(axis=1).mean() == pytest.approx(4000, rel=0.2)
    obs = adata.obs
    assert (obs["true_cycling"] == (obs["true_edge"] == "Progenitor->Progenitor")).all()
    assert (obs["true_phase"].notna() == obs["true_cycling"]).all()
    farthest = obs.groupby("true_edge", observed=True)["true_geodesic"].max()
    np.testing.assert_allclose(farthest, [0, 1, 2.2, 2], atol=0.02)


def test_markers_peak_when_the_table_says_and_are_off_in_resting_cells(adata):
    peaks = marker_table("cell_cycle")["peak"]
    markers = adata[:, adata.var_names.isin(peaks.index)]
    cycling = markers[markers.obs["true_cycling"]]
    wave = np.exp(1j * cycling.obs["true_phase"].to_numpy())
    found = np.angle((wave - wave.mean()) @ np.asarray(cycling.X))
    assert markers.n_vars == 60
    assert np.abs(difference(found, peaks[markers.var_names].to_numpy())).max() < 0.25
    assert markers[markers.obs["clusters"] == "Neuron"].X.mean() < 0.1 * cycling.X.mean()


def test_unspliced_counts_lead_spliced_ones():
    line = co.datasets.simulate_trajectory(4000, shape="line", noise=0, depth=40_000)
    order = np.argsort(line.obs["true_geodesic"].to_numpy())
    constant = (line.var["true_role"] == "constant").to_numpy()
    unspliced, spliced = (
        (counts / counts[:, constant].sum(axis=1, keepdims=True)).reshape(40, 100, -1).mean(axis=1)
        for counts in (line.layers["unspliced"][order], line.layers["spliced"][order])
    )
    change = np.gradient(spliced, axis=0)
    assert np.corrcoef(change.ravel(), (unspliced - spliced).ravel())[0, 1] > 0.85


def test_keep_cycling_gives_every_cell_an_independent_phase():
    obs = co.datasets.simulate_trajectory(2000, n_genes=40, shape="tree", keep_cycling=True).obs
    assert obs["true_cycling"].all()
    assert abs(obs["true_phase"].corr(obs["true_progress"])) < 0.08


def test_noise_is_the_extra_coefficient_of_variation():
    noisy = co.datasets.simulate_trajectory(2000, shape="line", noise=0.6, depth=400_000)
    counts = np.asarray(noisy[:, noisy.var["true_role"] == "constant"].X)
    shares = counts / counts.sum(axis=1, keepdims=True)
    assert np.median(shares.std(axis=0) / shares.mean(axis=0)) == pytest.approx(0.6, abs=0.03)


def test_seed_repeats():
    first, again, other = (co.datasets.simulate_trajectory(50, rng=seed).X for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    "arguments", [{"shape": "star"}, {"n_genes": 39}, {"n_cells": 0}, {"noise": -1}, {"depth": 0}]
)
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        co.datasets.simulate_trajectory(**arguments)


def test_order_measures_follow_their_definitions_and_keep_the_sign():
    time, truth = np.random.default_rng(0).integers(8, size=(2, 30)).astype(float)
    time -= truth
    signs = np.sign(
        [(time[i] - time[j], truth[i] - truth[j]) for i, j in combinations(range(30), 2)]
    )
    tau = signs.prod(axis=1).sum() / np.sqrt(np.abs(signs).sum(axis=0).prod())
    ranks = [np.sign(np.subtract.outer(values, values)).sum(axis=1) for values in (time, truth)]
    time, truth = np.r_[time, np.nan, 3], np.r_[truth, 1, np.nan]
    assert co.metrics.kendall(time, truth) == pytest.approx(tau)
    assert co.metrics.spearman(time, truth) == pytest.approx(np.corrcoef(ranks)[0, 1])
    assert tau < 0


@pytest.mark.parametrize("measure", [co.metrics.kendall, co.metrics.spearman])
def test_order_measures_on_unusable_input(measure):
    assert np.isnan(measure([1, 1, 1], [1, 2, 3]))
    with pytest.raises(ValueError, match="one value for each cell"):
        measure([1, 2], [1, 2, 3])
    with pytest.raises(ValueError, match="Fewer than two"):
        measure([1, np.nan], [1, 2])
