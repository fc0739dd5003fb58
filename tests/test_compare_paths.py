"""`tl.compare_paths` finds what was planted, and nothing else."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from cpvgti_data import fitted
from cycle_data import array, logs

import cellorbit as co

TABLES = ("fates", "progression", "genes")


def study(seed=0, shape="bifurcation", n_cells=2400):
    adata, rng = fitted(shape, n_cells), np.random.default_rng(seed)
    adata.layers.clear()
    adata.X = array(fitted(shape, n_cells).X)
    adata.obs["sample"] = rng.integers(6, size=n_cells)
    adata.obs["arm"] = np.where(adata.obs["sample"] < 3, "ctrl", "drug 5 µM/$")
    return adata, (adata.obs["sample"] >= 3).to_numpy(), rng


def compare(adata, tables=TABLES, **options):
    co.tl.compare_paths(adata, "arm", **{"sample_key": "sample"} | options)
    return [co.get.path_comparison(adata, table=name).query("group != 'ctrl'") for name in tables]


def of(table, end):
    return table[table["label"].str.endswith(end)].iloc[0]


def on_edge(adata, end):
    return adata.obs["true_edge"].str.endswith(end).to_numpy(dtype=bool)


@pytest.mark.parametrize("nuisance", ["none", "samples", "depth", "stall"])
def test_null_genes_stay_null(nuisance):
    p = []
    for adata, drug, rng in map(study, range(3)):
        if nuisance == "depth":
            adata.X = rng.binomial(adata.X.astype(int), np.where(drug, 0.1, 1)[:, None])
        adata.X = logs(adata)
        if nuisance == "samples":
            own = rng.lognormal(0, 0.2, (6, adata.n_vars))[adata.obs["sample"]]
            adata.X = np.log1p(np.expm1(adata.X) * own)
        if nuisance == "stall":
            late = rng.random(adata.n_obs) < adata.obs["cpvgti_pseudotime"].to_numpy()
            adata = adata[~(drug & late)].copy()
        p.extend(compare(adata)[2]["pval"])
    assert 0.005 < np.mean(np.array(p) < 0.05) < 0.07


def test_a_rare_gene_is_not_called_lost_where_a_shallow_group_has_no_count_of_it():
    adata, drug, rng = study()
    adata.X[:, :80] = rng.poisson(0.1, (adata.n_obs, 80))
    adata.X = rng.binomial(adata.X.astype(int), np.where(drug, 0.1, 1)[:, None])
    genes = compare(adata)[2]
    assert (genes["pval"][genes["gene"].isin(adata.var_names[:80])] < 0.05).mean() < 0.1


@pytest.mark.parametrize("seed", range(2))
def test_a_thinned_fate_is_found_at_its_size(seed):
    adata, drug, rng = study(seed)
    kept = ~(drug & on_edge(adata, "Glia")) | (rng.random(adata.n_obs) < 0.3)
    adata, drug = adata[kept].copy(), drug[kept]
    glia, neuron = on_edge(adata, "Glia"), on_edge(adata, "Neuron")
    truth = glia[drug & (glia | neuron)].mean() - glia[~drug & (glia | neuron)].mean()
    row = of(compare(adata)[0], "Glia")
    assert row["qval"] < 0.05
    assert row["change"] == pytest.approx(truth, abs=0.05)
    assert row["lower"] < row["change"] < row["upper"] < 0
    each = co.get.path_comparison(adata, table="samples")
    np.testing.assert_allclose(each.groupby("sample")["share"].sum(), 1)
    means = each[each["path"] == row["path"]].groupby("group")["share"].mean()
    assert means.diff().iloc[-1] == pytest.approx(row["change"])


def test_more_progenitors_are_a_stall_and_no_change_of_fate():
    adata, drug, rng = study()
    kept = ~drug | on_edge(adata, "Precursor") | (rng.random(adata.n_obs) < 0.3)
    fates, progression, _ = compare(adata[kept].copy())
    assert (progression["upper"] < 0).all()
    assert (progression["qval"] < 0.05).all()
    assert (fates["change"].abs() < 0.12).all()


@pytest.mark.parametrize("seed", range(2))
def test_a_gene_lowered_late_in_one_lineage_is_placed_there(seed):
    adata, drug, rng = study(seed)
    late = on_edge(adata, "Neuron") & (adata.obs["true_progress"] > 0.3).to_numpy()
    gene = np.argsort(adata.X[late].mean(axis=0))[-10]
    adata.X[drug & late, gene] = rng.binomial(adata.X[drug & late, gene].astype(int), 0.5)
    genes = compare(adata)[2]
    top = genes.iloc[0]
    assert (top["gene"], top["label"]) == (adata.var_names[gene], "Progenitor → Neuron")
    assert top["qval"] < 0.001
    assert top["end"] > top["start"] > 0.4
    assert top["lower"] < -1 < top["upper"] < 0
    assert top["log2_fold_change"] == pytest.approx(-1, abs=0.3)
    assert (genes["qval"] < 0.01).sum() == 1
    each = co.get.path_comparison(adata, table="samples", genes=top["gene"])
    means = each[each["path"] == top["path"]].groupby("group")["level"].mean()
    assert np.log2(means).diff().iloc[-1] == pytest.approx(top["log2_fold_change"], abs=0.05)


def test_one_abundant_gene_does_not_move_the_others():
    adata, drug, _ = study()
    adata.X[:, 0] = adata.X.sum(axis=1) // np.where(drug, 1, 10)
    genes = compare(adata)[2]
    assert set(genes.query("qval < 0.001")["gene"]) == {adata.var_names[0]}


def test_pairs_reveal_what_donors_hide():
    adata, drug, rng = study()
    adata.obs["donor"] = adata.obs["sample"] % 3
    factors = rng.lognormal(0, 0.8, (3, adata.n_vars))[adata.obs["donor"]]
    gene = np.argmax(np.median(adata.X, axis=0))
    factors[:, gene] = (1 + adata.obs["donor"] / 2) * np.where(drug, 1.5, 1)
    adata.X = np.log1p(np.expm1(logs(adata)) * factors)
    unpaired, paired = (
        compare(adata, **options)[2].query(f"gene == '{adata.var_names[gene]}'")["pval"].min()
        for options in ({}, {"pair_key": "donor"})
    )
    assert paired < 0.05 < unpaired


@pytest.mark.parametrize(
    ("n_samples", "key", "reason"), [(4, "sample", "two samples"), (6, None, "`sample_key`")]
)
def test_without_replicates_there_are_effects_but_no_test(n_samples, key, reason):
    adata = study()[0]
    adata = adata[adata.obs["sample"] < n_samples].copy()
    for table in compare(adata, sample_key=key):
        assert table[["pval", "qval", "lower", "upper"]].isna().all(axis=None)
        assert np.isfinite(table.filter(like="change")).all(axis=None)
    assert reason in adata.uns["compare_paths"]["warnings"][0]


def test_a_third_group_and_a_group_that_lacks_a_branch():
    adata = study()[0]
    adata.obs["arm"] = np.array(["ctrl", "ko", "mock"])[adata.obs["sample"] // 2]
    adata = adata[~((adata.obs["arm"] == "ko") & on_edge(adata, "Glia"))].copy()
    fates, _, genes = compare(adata)
    assert set(fates.query("qval < 0.05")["group"]) == {"ko"}
    assert set(genes["group"]) == {"ko", "mock"}
    assert (genes["pval"] < 0.05).mean() < 0.07


@pytest.mark.parametrize("shape", ["line", "converging", "loop"])
def test_paths_that_do_not_branch_have_no_fates(shape):
    adata = study(shape=shape, n_cells=600)[0]
    assert len(compare(adata, ["genes"])[0]) > 50
    with pytest.raises(ValueError, match="No path branches"):
        co.get.path_comparison(adata, table="fates")


def test_counts_and_their_logs_agree_and_scaled_values_are_refused():
    adata = study(n_cells=600)[0]
    expected = compare(adata)[2].set_index(["path", "gene"])["pval"].sort_index()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata, base=2)
    found = compare(adata)[2].set_index(["path", "gene"])["pval"].sort_index()
    np.testing.assert_allclose(found, expected, atol=0.01)
    sc.pp.scale(adata)
    compare(adata, TABLES[:2])
    with pytest.raises(ValueError, match="was scaled"):
        co.get.path_comparison(adata)


def test_every_container_gives_the_same_table(contain):
    adata = study(n_cells=600)[0]
    found, expected = (
        compare(own)[2].sort_values(["path", "gene"])["pval"] for own in (contain(adata), adata)
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_tables_survive_saving_and_follow_the_genes(reload):
    adata = study(n_cells=600)[0]
    compare(adata)
    loaded, gene = reload(adata)[:50, 80:], adata.var_names[-1]
    for options in [{"table": name} for name in ("fates", "progression", "samples")] + [
        {"table": name, "genes": gene} for name in ("genes", "samples")
    ]:
        tables = (co.get.path_comparison(own, **options).astype(str) for own in (loaded, adata))
        pd.testing.assert_frame_equal(*tables)
    assert set(co.get.path_comparison(loaded)["gene"]) <= set(loaded.var_names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_key": "cell"}, "cells are no replicates"),
        ({"pair_key": "clusters"}, "A sample must lie in one pair"),
        ({"pair_key": "sample"}, "links 'drug"),
        ({"reference": "ctl"}, "Did you mean 'ctrl'"),
    ],
)
def test_a_wrong_design_is_named(options, message):
    adata = study(n_cells=600)[0]
    adata.obs["cell"] = adata.obs_names
    with pytest.raises((KeyError, ValueError), match=message):
        compare(adata, **options)
    assert "compare_paths" not in adata.uns
