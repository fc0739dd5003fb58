import numpy as np
import pandas as pd
import pytest
from cycle_data import TISSUE, angles, array, counts, fitted, logs, with_matrix
from scipy import stats

import cellorbit as co
from cellorbit._core.cyclum.comparison import arc_probabilities

QVALS = ["amplitude_qval", "peak_qval"]


def experiment(seed, scatter=0.15):
    """Three samples a condition, each with its own rhythms. The last 100 genes are all rhythmic.

    Treatment doubles the amplitude of the first five of those, and delays the next five.
    """
    rng, adata = np.random.default_rng(seed), counts(n_cells=720, rng=seed)
    sample = np.arange(720) % 6
    own = 1 + scatter * (rng.normal(size=(6, 100)) + 1j * rng.normal(size=(6, 100)))
    own[3:, :5] *= 2.5
    own[3:, 5:10] *= np.exp(1.5j)
    rhythm = own * np.exp(2j * np.pi * rng.random(100))
    values = logs(adata)
    wave = (rhythm[sample] * np.exp(-1j * adata.obs[["true_phase"]].to_numpy())).real
    values[:, -100:] = 5 + 0.5 * wave + rng.normal(0, 0.3, wave.shape)
    adata = with_matrix(adata, values)
    adata.obs["sample"], adata.obs["arm"] = sample, np.where(sample < 3, "ctrl", "drug 5 µM/$")
    co.tl.cyclum(adata, mask_var=np.arange(400) < 300)
    return adata


def compare(adata, groupby="arm", **options):
    co.tl.compare_cycle(adata, groupby, **options)
    return co.get.cycle_comparison(adata).set_index("gene")


def test_changes_in_amplitude_and_in_peak_are_told_apart():
    adata = experiment(0, scatter=0.05)
    table = compare(adata, sample_key="sample")
    larger, later = (table.loc[adata.var_names[300 + at : 305 + at]] for at in (0, 5))
    assert set(table.index[:10]) == {*larger.index, *later.index}
    np.testing.assert_allclose(larger["amplitude_change"], 0.75, atol=0.2)
    np.testing.assert_allclose(later["peak_shift"], 1.5, atol=0.3)
    assert (larger["amplitude_qval"] < 0.05).all()
    assert (later["peak_qval"] < 0.05).all()
    assert (larger["peak_qval"] > 0.05).all()
    assert (later["amplitude_qval"] > 0.05).all()


def test_samples_and_not_cells_are_the_replicates():
    p = []
    for adata in map(experiment, range(3)):
        table = compare(adata, sample_key="sample").loc[adata.var_names[310:]]
        p.extend(table[["amplitude_pval", "peak_pval"]].to_numpy().ravel())
    assert 0.02 < np.mean(np.array(p) < 0.05) < 0.08
    adata.obs["cell"] = adata.obs_names
    by_cell = compare(adata, sample_key="cell").loc[adata.var_names[310:]]
    assert (by_cell["amplitude_pval"] < 0.05).mean() > 0.3


def test_without_samples_there_are_least_squares_estimates_and_no_test():
    adata = experiment(0)
    table = compare(adata, reference="drug 5 µM/$")
    assert table[QVALS].isna().all(axis=None)
    assert set(table["group"]) == {"ctrl"}
    ctrl = (adata.obs["arm"] == "ctrl").to_numpy()[:, None]
    waves = np.column_stack([f(k * angles(adata)) for k in range(1, 5) for f in (np.cos, np.sin)])
    own = np.c_[waves[:, :2], np.ones(720)]
    cos, sin = np.linalg.lstsq(np.c_[own * ctrl, own * ~ctrl, waves[:, 2:]], adata.X[:, -1])[0][:2]
    row = table.loc[adata.var_names[-1]]
    assert row["amplitude"] * np.exp(1j * row["peak"]) == pytest.approx(cos + 1j * sin, abs=0.01)


def test_a_spiky_gene_keeps_its_rhythm_when_only_the_cells_spread_changes():
    rng, adata = np.random.default_rng(0), fitted(n_cells=1500)
    angle, sample = angles(adata), np.arange(1500) % 6
    spikes = 3 * np.exp(3 * (np.cos(angle[:, None] - rng.uniform(0, 2 * np.pi, 400)) - 1))
    adata.layers["spiky"] = 2 + spikes + rng.normal(0, 0.1 + 0.2 * spikes)
    adata.obs["sample"], adata.obs["arm"] = sample, sample // 3
    adata = adata[(sample < 3) | (angle < 2.5) | (rng.random(1500) < 0.2)].copy()
    p = compare(adata, sample_key="sample", layer="spiky")[["amplitude_pval", "peak_pval"]]
    assert p.notna().all(axis=None)
    assert ((p < 0.05).mean() < 0.09).all()


@pytest.mark.parametrize("seed", range(2))
def test_a_fifth_of_the_depth_changes_neither_phases_nor_amplitudes(seed):
    adata, sample = counts(n_cells=3600, n_genes=1000, rng=seed), np.arange(3600) % 6
    kept = np.where(sample < 3, 1, 0.2)[:, None]
    adata = with_matrix(
        adata, np.random.default_rng(seed).binomial(array(adata.X).astype(int), kept)
    )
    adata.obs["sample"], adata.obs["arm"] = sample, sample // 3
    co.tl.cyclum(adata)
    assert (compare(adata, sample_key="sample")["amplitude_pval"].dropna() < 0.05).mean() < 0.1
    assert co.get.cycle_comparison(adata, table="shares")["change"].abs().max() < 0.06


def test_arc_probabilities_are_those_of_a_wrapped_normal():
    rng, starts = np.random.default_rng(0), np.array([5.5, 1.0, 3.0])
    angle, sd = rng.uniform(0, 2 * np.pi, 20), rng.uniform(0.05, 2.5, 20)
    draws = rng.normal(angle, sd, (40_000, 20)) % (2 * np.pi)
    arc = np.digitize(draws, np.sort(starts)) % 3
    expected = np.column_stack([(arc == own).mean(axis=0) for own in range(3)])
    np.testing.assert_allclose(arc_probabilities(angle, sd, starts), expected, atol=0.012)


def test_a_rhythm_that_is_lost_or_reversed_is_found():
    adata = experiment(0, scatter=0.05)
    drug, (lost, turned) = (adata.obs["arm"] != "ctrl").to_numpy(), adata.var_names[-2:]
    adata.X[drug, -2] = np.random.default_rng(0).normal(5, 0.3, drug.sum())
    adata.X[drug, -1] = 10 - adata.X[drug, -1]
    table = compare(adata, sample_key="sample")
    assert table.loc[lost, "amplitude_upper"] < -0.3
    assert np.isnan(table.loc[lost, "peak_pval"])
    assert abs(table.loc[turned, "peak_shift"]) > 2.8
    assert table.loc[turned, "peak_qval"] < 0.01
    each = co.get.cycle_comparison(adata, table="samples", genes=lost)
    assert ((each["amplitude"] > 0.3) == (each["group"] == "ctrl")).all()


def test_one_sample_in_a_group_gives_no_p_value_and_a_reason():
    adata = experiment(0)
    adata = adata[adata.obs["sample"] < 4].copy()
    assert compare(adata, sample_key="sample")[QVALS].isna().all(axis=None)
    shares = co.get.cycle_comparison(adata, table="shares")
    assert shares["pval"].isna().all()
    assert shares["change"].notna().all()
    assert "two samples in each group" in adata.uns["compare_cycle"]["warnings"][0]


def test_pairs_take_out_what_donors_share():
    adata, rng = fitted(n_cells=3000, resting=0.5), np.random.default_rng(0)
    adata.obs["donor"], adata.obs["arm"] = np.divmod(np.arange(3000) % 10, 2)
    dropped = 0.2 * adata.obs["donor"] + 0.18 * adata.obs["arm"]
    adata = adata[~adata.obs["true_cycling"] | (rng.random(3000) > dropped)].copy()
    p = {}
    for option in ("sample_key", "pair_key"):
        co.tl.compare_cycle(adata, "arm", **{option: "donor"})
        shares = co.get.cycle_comparison(adata, table="shares").set_index(["group", "state"])
        p[option] = shares.loc[("1", "cycling"), "pval"]
    assert p["pair_key"] < 0.05 < p["sample_key"]


def test_shares_are_means_over_samples_with_a_t_test():
    adata = fitted(**TISSUE)
    chance = np.where(adata.obs[["true_cycling"]], [1, 3, 2, 9, 6, 14], [12, 6, 9, 2, 4, 1])
    rng = np.random.default_rng(0)
    adata.obs["sample"] = [rng.choice(6, p=row / row.sum()) for row in chance]
    adata.obs["arm"] = adata.obs["sample"] // 3
    co.tl.compare_cycle(adata, "arm", sample_key="sample")
    table = co.get.cycle_comparison(adata, table="shares")
    found = table[table["state"] == "cycling"]
    shares = adata.obs["cyclum_cycling"].astype(float).groupby(adata.obs["sample"]).mean()
    shares = shares.to_numpy().reshape(2, 3)
    np.testing.assert_allclose(found["share"], shares.mean(axis=1))
    np.testing.assert_allclose(found["sem"], stats.sem(shares, axis=1))
    np.testing.assert_allclose(found["pval"], [np.nan, stats.ttest_ind(*shares).pvalue], rtol=0.3)
    each = co.get.cycle_comparison(adata, table="samples").pivot(index="sample", columns="state")
    each = each["share"]
    np.testing.assert_allclose(each["cycling"], shares.ravel())
    np.testing.assert_allclose(each["G1"] + each["S"] + each["G2M"], 1)
    np.testing.assert_allclose(each["G0"] + each["cycling G1"], each["G1"])
    np.testing.assert_allclose(each["G0"] + each["cycling"], 1)


@pytest.mark.parametrize("column", ["true_cycling", "stage"])
def test_groups_that_do_not_go_round_the_cycle_have_shares_only(column, reload):
    adata = fitted(**TISSUE)
    co.tl.compare_cycle(adata, column)
    adata = reload(adata)
    assert co.get.cycle_comparison(adata, table="shares")["n_cells"].sum() == 6 * 500
    with pytest.raises(ValueError, match="No genes were compared"):
        co.get.cycle_comparison(adata)


def test_the_table_survives_saving_and_follows_the_genes(reload):
    adata = experiment(0)
    table = compare(adata, sample_key="sample")
    again = co.get.cycle_comparison(reload(adata)[:50, 200:]).set_index("gene")
    expected = table[table.index.isin(adata.var_names[200:])]
    pd.testing.assert_frame_equal(again, expected, check_dtype=False, check_index_type=False)


def test_bad_groups_are_named():
    adata = fitted(**TISSUE)
    adata.obs["one"] = "a"
    with pytest.raises(KeyError, match="Did you mean 'cell_type'"):
        co.tl.compare_cycle(adata, "celltype")
    with pytest.raises(KeyError, match="Did you mean 'type"):
        co.tl.compare_cycle(adata, "cell_type", reference="type1")
    with pytest.raises(ValueError, match="one group only"):
        co.tl.compare_cycle(adata, "one")
    assert "compare_cycle" not in adata.uns
