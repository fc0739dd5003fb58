"""The cycle's simulators and metrics."""

import numpy as np
import pytest
from cycle_data import array, counts, degrees_apart, logs, with_matrix

import cellorbit as co


def test_simulated_genes_peak_where_the_truth_says():
    adata = counts(n_cells=1500)
    sinusoid = np.exp(1j * adata.obs["true_phase"].to_numpy()) @ (logs(adata) - logs(adata).mean(0))
    rhythmic = adata.var["true_amplitude"].to_numpy() > 0
    assert degrees_apart(np.angle(sinusoid), adata.var["true_peak"])[rhythmic].max() < 12
    assert np.abs(sinusoid[rhythmic]).min() > np.abs(sinusoid[~rhythmic]).max()


@pytest.mark.parametrize("log_base", [None, 2])
def test_a_virtual_tumour_doubles_some_genes_in_half_the_cells(log_base):
    source = linear = counts()
    if log_base:
        source = with_matrix(linear, np.log2(1 + array(linear.X)))
    tumour = co.datasets.virtual_tumor(source, n_genes=30, n_cycle_genes=10, log_base=log_base)
    second, doubled = tumour.obs["clone"] == "clone 2", tumour.var["doubled"]
    found = 2**tumour.X - 1 if log_base else array(tumour.X)
    np.testing.assert_allclose(found, array(linear.X) * (1 + np.outer(second, doubled)), rtol=1e-4)
    assert (second.sum(), doubled.sum(), doubled[:20].sum()) == (120, 30, 10)
    with pytest.raises(ValueError, match="Cannot double 21 of the 20"):
        co.datasets.virtual_tumor(source, n_cycle_genes=21)


@pytest.mark.parametrize("turn", [0, 1, 4])
def test_stage_accuracy_ignores_the_origin_and_counts_wrong_labels(turn):
    rng = np.random.default_rng(0)
    stage = np.arange(300) % 3
    angle = stage * 2.1 + rng.normal(0, 0.15, 300) + turn
    stage[:30] = (stage[:30] + 1) % 3
    assert co.metrics.stage_accuracy(angle, stage) == pytest.approx(0.9)
    assert co.metrics.stage_accuracy(rng.permutation(angle), stage) < 0.45


def test_separability_is_one_for_distinct_clones_and_chance_for_none():
    noise, clone = np.random.default_rng(0).normal(size=(120, 10)), np.arange(120) % 2
    assert co.metrics.subclone_separability(noise + 4 * clone[:, None], clone) == 1
    assert co.metrics.subclone_separability(noise[:, :2], clone) < 0.65
    with pytest.raises(ValueError, match="120 cells but 3 labels"):
        co.metrics.subclone_separability(noise, [0, 1, 1])
