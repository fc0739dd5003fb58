"""The test between samples, against SciPy and against simulations."""

import numpy as np
import pytest
from scipy import stats

from cellorbit._core.between_samples import (
    Design,
    compare_composition,
    compare_means,
    compare_samples,
    gene_prior,
)


def design(group, pair=None):
    group = np.asarray(group)
    return Design(group, np.zeros_like(group) if pair is None else pair, group.max() + 1, 0)


@pytest.mark.parametrize("n", [2, 3, 30])
@pytest.mark.parametrize("paired", [False, True])
def test_without_noise_it_is_students_test(n, paired):
    values = np.random.default_rng(n).normal(size=(2 * n, 40)) * np.geomspace(0.01, 100, 40)
    layout = design(np.repeat([0, 1], n), np.tile(np.arange(n), 2) if paired else None)
    found = compare_samples(values, np.full(values.shape, 1e-12), layout)
    expected = (stats.ttest_rel if paired else stats.ttest_ind)(values[n:], values[:n])
    np.testing.assert_allclose(found.pval[1], expected.pvalue, rtol=0.01)
    high = expected.confidence_interval().high
    np.testing.assert_allclose(found.margin(1), high - found.effect[1], rtol=0.01)


def test_samples_that_agree_by_luck_cannot_beat_the_noise():
    values, noise = np.repeat([[0.0], [1.0]], 3, axis=0), np.ones((6, 1))
    found = compare_samples(values, noise, design([0, 0, 0, 1, 1, 1]))
    assert found.pval[1, 0] > 2 * stats.norm.sf(1 / np.sqrt(2 / 3))


@pytest.mark.parametrize("seed", range(3))
def test_shrinking_keeps_the_level_and_gains_power(seed):
    rng, layout = np.random.default_rng(seed), design([0, 0, 0, 1, 1, 1])
    noise = np.outer(rng.uniform(0.5, 2, 6), rng.lognormal(-5, 1, 6000))
    values = rng.normal(0, np.sqrt(noise + rng.lognormal(-4.5, 0.8, 6000)))
    values[3:, :100] += 0.9
    shrunk, alone = (
        compare_samples(values, noise, layout, prior=own) for own in (gene_prior, None)
    )
    assert 0.035 < (shrunk.pval[1, 100:] < 0.05).mean() < 0.065
    assert (shrunk.pval[1, 100:] < 0.001).mean() < 0.003
    assert (shrunk.pval[1, :100] < 1e-4).mean() > 0.3 + (alone.pval[1, :100] < 1e-4).mean()
    np.testing.assert_array_equal(
        np.abs(shrunk.effect[1]) > shrunk.margin(1), shrunk.pval[1] < 0.05
    )


def test_a_feature_that_varies_more_than_any_other_is_not_overruled():
    values = np.random.default_rng(0).normal(0, 0.01, (6, 2000))
    values[:, 0] = [0, 1, 0, 1, 0, 1]
    layout = design([0, 0, 0, 1, 1, 1])
    assert (
        compare_samples(values, np.full((6, 2000), 1e-4), layout, prior=gene_prior).pval[1, 0] > 0.3
    )


@pytest.mark.parametrize("scatter", [[0.3, 0.3], [0.3] * 4, [0, 0, 0, 0.6]])
def test_shares_that_inform_each_other_keep_the_level(scatter):
    rng, layout, p = np.random.default_rng(0), design([0, 0, 0, 1, 1, 1]), []
    for _ in range(300):
        sizes = 0.5 ** np.arange(len(scatter)) * rng.lognormal(0, scatter, (6, len(scatter)))
        p.append(compare_composition(rng.poisson(200 * sizes), layout)["pval"][1])
    assert (np.array(p) < 0.05).mean() < 0.075
    assert (np.array(p) < 0.05).mean(axis=0).max() < 0.12


def test_a_test_needs_two_samples_that_take_part_in_each_group():
    values = np.array([[0, 1, 2, 4, 9], [0, 1, 2, np.nan, 9], [np.nan, np.nan, 2, 4, 9]]).T
    found = compare_means(values, np.full((5, 3), 0.1), design([0, 0, 1, 1, 2]))
    assert np.isfinite(found["pval"]).tolist() == [[False] * 3, [True, False, False], [False] * 3]
    np.testing.assert_allclose(found["change"][1:], [[2.5, 1.5, np.nan], [8.5, 8.5, np.nan]])
    one_pair = design([0, 0, 1, 1, 0], np.array([0, 1, 0, 2, 1]))
    found = compare_means(values[:, :1], np.ones((5, 1)), one_pair)
    assert np.isnan(found["pval"]).all()
    assert found["change"][1, 0] == pytest.approx(2)
