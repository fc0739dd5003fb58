"""Cyclum's mathematics, against slow and direct calculations."""

import numpy as np
import pytest
import torch
from scipy import integrate, sparse, stats
from sklearn.mixture import GaussianMixture

from cellorbit._core.circular import TAU, harmonics
from cellorbit._core.cyclum import network, ring
from cellorbit._core.cyclum.genes import GeneRegression
from cellorbit._core.cyclum.resting import find_resting
from cellorbit._core.cyclum.verdict import loop_share, marker_verdict
from cellorbit._core.device import array, tensor

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(3))
def test_the_posterior_is_that_of_a_ring_of_gaussians(seed):
    rng = np.random.default_rng(seed)
    curve, linear = rng.normal(size=(4, 8)) / 2, rng.normal(size=(2, 8))
    x = harmonics(np.array(1.0), 2) @ curve + rng.normal(size=8)
    noise = stats.multivariate_normal(cov=np.eye(8) + linear.T @ linear)
    radius = np.linspace(-2, 4, 601)
    prior = stats.norm.pdf(radius, 1, ring.STIFFNESS**-0.5)
    expected = [
        integrate.trapezoid(noise.pdf(x - np.outer(radius, point)) * prior, radius)
        for point in harmonics(np.arange(ring.N_GRID) * TAU / ring.N_GRID, 2) @ curve
    ]
    parts = (np.ones((1, 8)), np.zeros((1, 8)), curve, linear, [], [])
    found = ring.Ring(*(tensor(part, CPU) for part in parts)).locate(tensor([x], CPU))
    np.testing.assert_allclose(array(found)[0], expected / np.sum(expected), atol=1e-4)


def test_turning_a_curve_moves_its_angle_and_not_its_points():
    curve, angle = np.random.default_rng(0).normal(size=(4, 5)), np.linspace(0, 6, 7)
    turned = ring.turned(tensor(curve, CPU), torch.tensor(0.7), torch.tensor(-1.0))
    expected = harmonics(angle, 2) @ curve
    np.testing.assert_allclose(harmonics(0.7 - angle, 2) @ array(turned), expected, atol=1e-4)


def test_training_lowers_the_loss_and_the_encoder_gives_the_angle():
    rng = np.random.default_rng(0)
    angle, axes = rng.uniform(0, TAU, 300), np.eye(5)
    curve, linear = axes[:4] * [[8], [8], [1], [1]], axes[4:] * 3
    x = tensor(harmonics(angle, 2) @ curve + rng.normal(size=(300, 5)) * [1, 1, 1, 1, 3], CPU)
    model = network.start_network(x, tensor(curve, CPU), tensor(linear, CPU), rng)
    before = model(x).item()
    network.train(model, x)
    assert model(x).item() < before
    assert np.cos(array(model.encode(x)) - angle).mean() > 0.98


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_gene_regression_is_least_squares_with_batches_and_covariates(convert):
    rng = np.random.default_rng(0)
    values = rng.poisson(2, (80, 6)).astype(np.float32)
    batch, covariates = rng.integers(3, size=80), rng.normal(size=(80, 2))
    sinusoid = harmonics(rng.uniform(0, TAU, 80), 1)
    found, _ = GeneRegression(convert(values), batch, CPU).allowing_for(covariates).fit(sinusoid)
    expected = np.linalg.lstsq(np.c_[sinusoid, covariates, np.eye(3)[batch]], values, rcond=None)[0]
    np.testing.assert_allclose(found, expected[:2].T, atol=1e-4)


def test_the_resting_state_is_scikit_learns_mixture():
    rng = np.random.default_rng(0)
    root = np.r_[rng.normal(0.4, 0.08, 700), rng.normal(1.0, 0.15, 300)]
    expected = GaussianMixture(2, means_init=[[0.4], [1]], tol=1e-8, random_state=0)
    expected.fit(root[:, None])
    found = find_resting(root**2)
    np.testing.assert_allclose(found.means, expected.means_[:, 0], atol=0.01)
    np.testing.assert_allclose(found.weights, expected.weights_, atol=0.01)
    assert (np.diff(found.log_odds(np.linspace(0, 9, 200))) >= 0).all()


def test_a_low_part_whose_markers_are_not_off_is_no_resting_state():
    rng = np.random.default_rng(0)
    assert find_resting(np.r_[rng.normal(1, 0.05, 300), rng.normal(1.6, 0.05, 300)]) is None


def test_the_marker_test_keeps_its_level_when_genes_vary_together_in_no_order():
    rng, p = np.random.default_rng(0), []
    for _ in range(40):
        values = rng.normal(size=(100, 3)) @ rng.normal(size=(3, 30)) + rng.normal(size=(100, 30))
        markers, peaks = stats.zscore(values), rng.uniform(0, TAU, 30)
        p.append(marker_verdict(markers, peaks, np.empty((100, 0)), np.ones(100, bool)).pvalue)
    assert np.sum(np.array(p) <= 0.01) <= 2
    assert np.median(p) > 0.25


def test_only_a_closed_chain_of_neighbours_is_a_loop():
    angle, cells = np.arange(40) * TAU / 40, np.arange(40)
    pairs = np.stack([cells, np.roll(cells, -1)])
    assert loop_share(angle, pairs) == pytest.approx(1, abs=1e-3)
    assert loop_share(angle, pairs[:, 1:]) == 0
