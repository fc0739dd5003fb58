"""The shared mathematics, against NumPy, SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from cellorbit._core import blocks, circular, lowrank, regression
from cellorbit._core.blocks import Rows
from cellorbit._core.memory import require_memory

SEEDS = range(4)


def low_rank(seed, shape=(90, 60)):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(shape[0], 3)) * [8, 4, 2] @ rng.normal(size=(3, shape[1]))
    return np.maximum(signal + rng.normal(size=shape), 0).astype(np.float32)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("seed", SEEDS)
def test_rows_are_the_same_however_they_are_cut_into_blocks(convert, seed, monkeypatch):
    rng, values = np.random.default_rng(seed), low_rank(seed)
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", int(rng.integers(1, 40)))
    columns, factors = rng.permutation(60)[:20], rng.uniform(0.5, 2, 90)
    rows = Rows(convert(values)).logged(factors).select(columns).select(np.arange(20) % 2 == 0)
    expected = np.log1p(values * factors[:, None])[:, columns[::2]]
    (stacked,), (total,) = rows.scan(lambda block, w: ([block], [w @ block]), factors)
    np.testing.assert_allclose(blocks.dense(stacked), expected, rtol=1e-5)
    np.testing.assert_allclose(total, factors @ expected, rtol=1e-5)
    np.testing.assert_allclose(blocks.dense(rows.take(np.array([3, 70]))), expected[[3, 70]], 1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sketch_takes_the_same_cells_in_any_order(seed):
    rng = np.random.default_rng(seed)
    key, order = rng.random(100), rng.permutation(100)
    chosen = blocks.spread_out(np.arange(100), 10, key)
    assert len(chosen) == 10
    assert set(order[blocks.spread_out(np.arange(100), 10, key[order])]) == set(chosen)


@pytest.mark.parametrize("exact_size", [0, 800])
@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize("shape", [(90, 60), (40, 120)])
def test_principal_axes_match_scikit_learn(exact_size, standardise, shape, monkeypatch):
    monkeypatch.setattr(lowrank, "EXACT_SIZE", exact_size)
    values = low_rank(0, shape)
    values[:, 5] = 7.3
    block, rng = sparse.csr_matrix(values), np.random.default_rng(0)
    axes = lowrank.principal_axes(block, 3, rng=rng, standardise=standardise)
    expected = PCA(3).fit_transform(scale(values.astype(float), with_std=standardise))
    np.testing.assert_allclose(np.abs(axes.transform(block)), np.abs(expected), atol=0.02)
    np.testing.assert_allclose(axes.variance, expected.var(axis=0), rtol=1e-3)


def test_the_noise_edge_is_the_top_variance_of_noise():
    noise = np.random.default_rng(0).normal(size=(400, 900))
    top = PCA(1, svd_solver="full").fit(noise).explained_variance_[0]
    assert top == pytest.approx(lowrank.noise_edge(400, 900), rel=0.03)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_f_test_of_one_term_is_the_t_test_of_a_slope(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 30))
    left = regression.residual(y, regression.orthonormal(np.c_[np.ones(30), x]))
    explained = np.array([30 * y.var() - left @ left])
    p = regression.f_test(explained, np.array([left @ left]), 1, 28)
    assert p[0] == pytest.approx(stats.linregress(x, y).pvalue)


def test_a_missing_p_value_does_not_count_as_a_test():
    np.testing.assert_allclose(
        regression.q_values(np.array([0.01, np.nan, 0.5])), [0.02, np.nan, 0.5]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_amplitude_and_peak_give_the_sinusoid_back(seed):
    rng = np.random.default_rng(seed)
    coefficients, angle = rng.normal(size=2), rng.uniform(-20, 20, 50)
    amplitude, peak = circular.polar(*coefficients)
    wave = circular.harmonics(angle, 1) @ coefficients
    np.testing.assert_allclose(wave, amplitude * np.cos(circular.difference(angle, peak)))
    assert circular.wrap(np.r_[angle, -1e-20]).max() < circular.TAU


def test_a_job_beyond_memory_is_refused_with_its_size_and_the_way_out():
    with pytest.raises(MemoryError, match=r"about 1000000\.0 GB.*Use less"):
        require_memory(1e15, "This", "Use less.")
