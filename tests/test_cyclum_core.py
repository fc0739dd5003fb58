"""Cyclum's mathematics, against slow and direct calculations."""

import numpy as np
import pytest
import torch
from scipy import integrate, linalg, sparse, stats

from cellorbit._core.blocks import Rows
from cellorbit._core.circular import TAU, harmonics
from cellorbit._core.counts import Counts, Transform
from cellorbit._core.cyclum import markers, network, ring
from cellorbit._core.cyclum.genes import GeneRegression
from cellorbit._core.cyclum.grid import N_ANGLES
from cellorbit._core.cyclum.mixture_fit import _ProfilePrior
from cellorbit._core.cyclum.prior import Prior
from cellorbit._core.cyclum.residuals import Standardisation
from cellorbit._core.cyclum.shrinkage import Sample
from cellorbit._core.cyclum.sketch import Sketch
from cellorbit._core.cyclum.verdict import loop_share, marker_verdict
from cellorbit._core.device import array, indices, tensor

CPU = torch.device("cpu")
WAVES = harmonics(np.arange(N_ANGLES) * TAU / N_ANGLES, 2)
seeds = pytest.mark.parametrize("seed", range(3))


def tensors(*parts):
    return [tensor(part, CPU) for part in parts]


@seeds
def test_the_rings_posterior_integrates_the_amplitude_and_the_linear_components_out(seed):
    rng = np.random.default_rng(seed)
    curve, linear, gain = rng.normal(size=(4, 8)) / 2, rng.normal(size=(2, 8)), rng.uniform(0.5, 2)
    x = gain * WAVES[7] @ curve + rng.normal(size=8)
    noise = stats.multivariate_normal(cov=np.eye(8) + linear.T @ linear)
    radius = np.linspace(-2, 4, 601)
    prior = stats.norm.pdf(radius, 1, ring.AMPLITUDE_PRIOR_PRECISION**-0.5)
    expected = [
        integrate.trapezoid(noise.pdf(x - np.outer(radius, point)) * prior, radius)
        for point in gain * WAVES @ curve
    ]
    model = ring.Ring(*tensors(np.ones(8), np.zeros((1, 8)), curve, linear))
    found = model.log_likelihood(*tensors([x], [[gain]])).softmax(dim=1)
    np.testing.assert_allclose(array(found)[0], expected / np.sum(expected), atol=1e-3)


@seeds
def test_the_mixture_is_poisson_with_a_gamma_level(seed, monkeypatch):
    monkeypatch.setattr(markers, "OVERDISPERSION", 0)
    monkeypatch.setattr(markers, "LINEAR_COUNTS", 1e6)
    rng = np.random.default_rng(seed)
    profile, offsets = rng.normal(0, 0.5, (6, 6)) - [7, 0, 0, 0, 0, 1], rng.normal(0, 0.3, (2, 6))
    y, size, amplitude = rng.poisson(1.0, 6), 1500.0, np.array([1, 0.6])
    logs = np.vstack([amplitude[1] * WAVES @ profile[:, 1:5].T, profile[:, 5]])
    level, expected = np.linspace(1e-4, 12, 6000), []
    for state, mean in enumerate(size * np.exp(logs + profile[:, 0] + offsets[1])):
        shape = (markers.CYCLING_LEVEL_SD if state < N_ANGLES else markers.RESTING_LEVEL_SD) ** -2
        density = stats.poisson.pmf(y, np.outer(level, mean)).prod(axis=1)
        expected.append(
            integrate.trapezoid(density * stats.gamma.pdf(level * shape, shape) * shape, level)
        )
    model = markers.MarkerModel(
        *tensors(profile, offsets, 0 * offsets, amplitude, np.ones(6), 0, 0)
    )
    found = model.log_likelihood(*tensors([y], [size]), indices([1], CPU)).softmax(dim=1)
    np.testing.assert_allclose(array(found)[0], expected / np.sum(expected), atol=1e-4)


@seeds
def test_the_profiles_step_is_that_of_the_whole_gaussian_model(seed):
    rng = np.random.default_rng(seed)
    prior = Prior.of(np.arange(5), rng.uniform(0, TAU, 5), rng.normal(size=(5, 6)), can_rest=True)
    root, observed = rng.normal(size=(5, 6, 6)), rng.normal(size=(5, 6))
    information, known = root @ root.swapaxes(1, 2), _ProfilePrior(prior, CPU)
    found, _ = known.solve(*tensors(observed, 0 * observed, information))
    loadings, whole = array(known.loadings).reshape(30, -1), linalg.block_diag(*information)
    precision = np.linalg.inv(np.diag(prior.sd.ravel() ** 2) + loadings @ loadings.T)
    target = whole @ observed.ravel() + precision @ prior.profile.ravel()
    np.testing.assert_allclose(
        array(found).ravel(), np.linalg.solve(whole + precision, target), atol=2e-3
    )


def test_residuals_do_not_depend_on_depth():
    rng = np.random.default_rng(0)
    size = np.repeat([500.0, 5000.0], 3000)
    y = rng.poisson(np.outer(size, rng.lognormal(-8, 1, 60)) * rng.gamma(5, 0.2, (6000, 60)))
    cells = (*tensors(y, size), indices(np.zeros(6000), CPU))
    found = Standardisation.fit(*cells, tensor([1, 1], CPU))(*cells)
    shallow, deep = np.split(array(found.values), 2)
    assert abs(shallow.mean() - deep.mean()) < 0.1
    assert 0.75 < shallow.std() / deep.std() < 1.3
    assert found.gain[0] < found.gain[-1] / 2


@seeds
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_counts_come_back_exactly(convert, seed):
    rng = np.random.default_rng(seed)
    y = (
        rng.poisson(np.outer(rng.uniform(0.3, 3, 40), rng.lognormal(0, 1.5, 200)))
        * (np.arange(40) > 0)[:, None]
    )
    base, sd = rng.choice([2, np.e, 10]), rng.uniform(0.2, 2, 200).astype("f4")
    values = np.log1p(y / y.sum(axis=1, keepdims=True).clip(1) * 10 ** rng.uniform(2, 6))
    stored, transform = convert((values / np.log(base) / sd).astype("f4")), Transform(base, sd)
    assert transform.gives_whole_numbers(stored)
    assert not Transform(base * 1.5, sd).gives_whole_numbers(stored)
    found = Counts.undoing(
        Rows(stored), transform, transform.measure(stored, whole=True), whole=True
    )
    genes = rng.permutation(200)[:50]
    np.testing.assert_array_equal(
        sparse.csr_matrix(found.select(genes).rows.take(np.arange(40))).toarray(), y[:, genes]
    )
    np.testing.assert_allclose(found.size, y.sum(axis=1), rtol=1e-3)


def test_training_on_the_reconstruction_corrects_a_poor_start():
    rng = np.random.default_rng(0)
    angle, axes = rng.uniform(0, TAU, 400), np.eye(5)
    curve, linear = axes[:4] * [[8], [8], [1], [1]], axes[4:] * 3
    x = harmonics(angle, 2) @ curve + rng.normal(size=(400, 5)) * [1, 1, 1, 1, 3]
    start = angle + 0.5 * np.sin(3 * angle) + 0.1 * x[:, 4]
    decoder = ring.Ring(*tensors(np.ones(5), np.zeros((1, 5)), curve, linear))
    encoder, _ = network.train(*tensors(x, start), decoder, rng)
    assert np.cos(start - angle).mean() < 0.92
    assert np.cos(array(encoder(tensor(x, CPU))) - angle).mean() > 0.985


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_gene_regression_is_least_squares_with_batches_and_covariates(convert):
    rng = np.random.default_rng(0)
    values = rng.poisson(2, (80, 6)).astype(np.float32)
    batch, covariates = rng.integers(3, size=80), rng.normal(size=(80, 2))
    sinusoid = harmonics(rng.uniform(0, TAU, 80), 1)
    found, _ = (
        GeneRegression(Sample(convert(values)), batch, CPU).allowing_for(covariates).fit(sinusoid)
    )
    expected = np.linalg.lstsq(np.c_[sinusoid, covariates, np.eye(3)[batch]], values, rcond=None)[0]
    np.testing.assert_allclose(found, expected[:2].T, atol=1e-4)


def test_the_marker_test_keeps_its_level_when_genes_vary_together_in_no_order():
    rng, p = np.random.default_rng(0), []
    for _ in range(40):
        values = rng.normal(size=(100, 3)) @ rng.normal(size=(3, 30)) + rng.normal(size=(100, 30))
        y, size = rng.poisson(np.exp(3 + values / 3)).astype("f4"), np.full(100, 1e4)
        cells = Sketch(np.arange(100), y, size, size, np.zeros(100, int), np.ones(100, bool))
        prior = Prior.of(np.arange(30), rng.uniform(0, TAU, 30), None, can_rest=False)
        p.append(marker_verdict(cells, prior, prior.profile, [0, 0]).pvalue)
    assert np.sum(np.array(p) <= 0.01) <= 2
    assert np.median(p) > 0.25


def test_only_a_closed_chain_of_neighbours_is_a_loop():
    angle, cells = np.arange(40) * TAU / 40, np.arange(40)
    pairs = np.stack([cells, np.roll(cells, -1)])
    assert loop_share(angle, pairs) == pytest.approx(1, abs=1e-3)
    assert loop_share(angle, pairs[:, 1:]) == 0
