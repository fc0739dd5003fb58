"""`tl.cpvgti` on real tissue and its dirt: `python benchmarks/lineages_tissue.py [TABLE ...]`."""

import sys
from functools import cache

import anndata as ad
import numpy as np
import scanpy as sc
import scvelo as scv
from _common import add_velocity, load, load_with_velocity, print_table
from lineages import HORMONES, TREES, order_scores, share
from scipy import sparse
from scipy.stats import kendalltau

import cellorbit as co

FATES = sorted(HORMONES)
DRIVERS = {"Alpha": "Arx", "Beta": "Pdx1", "Delta": "Hhex", "Epsilon": "Ghrl"}
#: No default was chosen on the draws from this seed on.
FIRST_SEED = 1000


def supported(adata, **options):
    """The open paths of a new fit that a user would believe."""
    co.tl.cpvgti(adata, **options)
    return adata.uns["cpvgti"]["paths"].query("support >= 0.5 and not loop")


def has_four_ends(adata, **options):
    return sorted(supported(adata, groupby="clusters", **options)["end"]) == FATES


def changed(adata, change):
    for layer in ("spliced", "unspliced"):
        adata.layers[layer] = sparse.csr_matrix(change(adata.layers[layer].toarray()), dtype="f4")
    adata.X = adata.layers["spliced"].copy()
    return adata


@cache
def with_strays(seed):
    """The pancreas and 12 of its cells with their genes permuted."""
    rng, adata = np.random.default_rng(seed), load("pancreas")
    strays = adata[rng.choice(adata.n_obs, 12, replace=False), rng.permutation(adata.n_vars)].copy()
    strays.var_names, strays.obs["clusters"] = adata.var_names, "Stray"
    return add_velocity(ad.concat([adata, strays], index_unique="-"))


@cache
def with_doublets(seed):
    """The pancreas, in which 5% of the cells have another's counts added."""
    rng, adata = np.random.default_rng(seed), load("pancreas")
    paired, partner = rng.random((adata.n_obs, 1)) < 0.05, rng.permutation(adata.n_obs)
    return add_velocity(changed(adata, lambda counts: counts + paired * counts[partner]))


def with_batches(seed):
    """The pancreas, half of whose cells have each gene scaled, and a ComBat embedding of it."""
    rng, adata = np.random.default_rng(seed), load("pancreas")
    second = rng.random((adata.n_obs, 1)) < 0.5
    scale = np.where(second, rng.lognormal(0, 0.5, adata.n_vars), 1)
    add_velocity(changed(adata, lambda counts: np.floor(counts * scale + rng.random(counts.shape))))
    adata.obs["batch"] = np.where(second[:, 0], "b", "a")
    adata.obsm["X_integrated"] = sc.pp.pca(sc.pp.combat(adata, "batch", inplace=False), n_comps=30)
    return adata


def with_integrated_moments(adata):
    """The moments and the velocity again, over neighbours in the integrated embedding."""
    sc.pp.neighbors(adata, n_neighbors=30, use_rep="X_integrated", transformer="sklearn")
    scv.pp.moments(adata, n_pcs=None, n_neighbors=None)
    scv.tl.velocity(adata, mode="deterministic")
    return adata


@cache
def on_variable_genes(name):
    """With a velocity on the 2,000 most variable of the genes that have counts enough."""
    adata = load(name)
    scv.pp.filter_and_normalize(adata, min_shared_counts=20)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    sc.pp.pca(adata, n_comps=30)
    sc.pp.neighbors(adata, n_neighbors=30, transformer="sklearn")
    scv.pp.moments(adata, n_pcs=None, n_neighbors=None)
    scv.tl.velocity(adata, mode="deterministic")
    return adata


@cache
def on_sparse_genes(name):
    """With variable genes chosen before those without counts are dropped, which leaves few."""
    adata = load(name)
    logged = sc.pp.log1p(sc.pp.normalize_total(adata, copy=True), copy=True)
    chosen = sc.pp.highly_variable_genes(logged, n_top_genes=3000, inplace=False)
    return add_velocity(adata[:, chosen["highly_variable"].to_numpy()].copy())


def germ_line_runs(seeds, prepare=on_variable_genes):
    """For each seed: whether Sertoli cells are on a lineage, and whether the true one is found."""
    adata, runs = prepare("testis_nanopore"), []
    for seed in seeds:
        paths = supported(adata, groupby="marker_type", rng=seed)
        placed = adata.obs["cpvgti_pseudotime"][adata.obs["marker_type"] == "sertoli"].notna()
        true = "pachytene → elongating_spermatid" in set(paths["label"])
        runs.append((placed.mean() > 0.5, true))
    return np.transpose(runs)


def random_signs(n_draws):
    """For each draw of a sign for every gene's velocity, whether any path is supported."""
    adata, rng = load_with_velocity("pancreas"), np.random.default_rng(FIRST_SEED)
    true, found = adata.layers["velocity"], []
    for _ in range(n_draws):
        adata.layers["velocity"] = true * rng.choice([-1, 1], adata.n_vars)
        found.append(len(supported(adata)) > 0)
    return found


def fate_runs(seeds):
    """Seeds x types: the share of a type with itself as top fate, and the Ductal cells' fates."""
    adata, own, trunk = load_with_velocity("pancreas"), [], []
    types = adata.obs["clusters"].to_numpy()
    for seed in seeds:
        co.tl.cpvgti(adata, groupby="clusters", rng=seed)
        table = adata.obsm["cpvgti_fates"].T.groupby(adata.uns["cpvgti"]["paths"]["end"]).sum().T
        own.append([(table.idxmax(axis=1)[types == kind] == kind).mean() for kind in FATES])
        trunk.append(table[types == "Ductal"].mean().reindex(FATES).fillna(0))
    return np.array(own), np.array(trunk)


def from_a_root(name, seed=0):
    """The `lineage_score` of a simulated tree from its counts and its first cell alone."""
    adata = load(name)
    co.tl.cpvgti(adata, vkey=None, root=adata.obs["true_geodesic"].idxmin(), rng=seed)
    return order_scores(adata, adata.obsm["cpvgti_paths"])[0]


def dirt():
    seeds = range(FIRST_SEED, FIRST_SEED + 5)
    batches = [with_batches(seed) for seed in seeds]
    runs = {
        "12 stray cells": [has_four_ends(with_strays(seed)) for seed in seeds],
        "5% doublets": [has_four_ends(with_doublets(seed)) for seed in seeds],
        "Two batches, uncorrected": [has_four_ends(adata) for adata in batches],
        "Two batches, `use_rep`": [has_four_ends(a, use_rep="X_integrated") for a in batches],
        "Two batches, integrated moments": [
            has_four_ends(with_integrated_moments(adata)) for adata in batches
        ],
    }
    print_table([[name, share(run)] for name, run in runs.items()], ["Pancreas with", "Four ends"])


def support():
    sertoli, germ_line = germ_line_runs(range(5))
    counts = load("pancreas")
    types = counts.obs["clusters"]
    late = add_velocity(counts[types.isin([*FATES, "Pre-endocrine"])].copy())
    neurons = on_variable_genes("neurogenesis")
    loops = (
        co.datasets.simulate_trajectory(1000, shape="loop", noise=noise, rng=FIRST_SEED + seed)
        for noise in (0.3, 0.8)
        for seed in range(5)
    )
    runs = {
        "Testis: Sertoli cells on a lineage": sertoli,
        "Testis: pachytene to elongating spermatid": germ_line,
        "The same, on 589 genes": germ_line_runs(range(5), on_sparse_genes)[1],
        "Pancreas, a random sign for each gene: any path": random_signs(10),
        "Endocrine cells alone: a path out of a fate": [
            supported(late, groupby="clusters", rng=s)["start"].isin(FATES).any() for s in range(5)
        ],
        "Alpha, Beta or Ductal cells alone: any path": [
            len(supported(add_velocity(counts[types == kind].copy()))) > 0
            for kind in ("Alpha", "Beta", "Ductal")
        ],
        "Neurogenesis: just the path to neurons": [
            supported(neurons, groupby="clusters", rng=s)["end"].tolist() == ["neurons"]
            for s in range(5)
        ],
        "Simulated pure loops: any exit": [len(supported(add_velocity(a))) > 0 for a in loops],
    }
    print_table([[name, share(run)] for name, run in runs.items()], ["Supported", "Runs"])


def fates():
    own, trunk = fate_runs(range(5))
    counts = load("pancreas")
    sizes = counts.obs["clusters"].value_counts()[FATES]
    adata = co.tl.cpvgti(load_with_velocity("pancreas"), groupby="clusters", copy=True)
    co.tl.rank_path_genes(adata)
    ranks = [
        f"{gene}: {list(co.get.path_genes(adata, paths=end, by='fate')['gene']).index(gene) + 1}"
        for end, gene in DRIVERS.items()
    ]
    rows = [
        ["Cells whose top fate is their type", *own.mean(axis=0)],
        ["The type's share of the four", *(sizes / sizes.sum())],
        ["Fates of Ductal cells", *trunk.mean(axis=0)],
        ["Their range over seeds", *np.ptp(trunk, axis=0)],
        ["Rank of a known driver", *ranks],
    ]
    print_table(rows, ["", *FATES])

    depth = counts.obs["total_spliced_all_genes"].to_numpy(float)
    rates = np.asarray(counts.X.sum(axis=0)).ravel() / depth.sum()
    flat = np.random.default_rng(FIRST_SEED).poisson(np.outer(depth, rates)).astype("f4")
    null = ad.AnnData(flat, adata.obs, obsm=dict(adata.obsm), uns={"cpvgti": adata.uns["cpvgti"]})
    co.tl.rank_path_genes(null)
    called = (co.get.path_genes(null)[["pval", "fate_pval"]] < 0.05).mean()
    print_table([["Flat genes at p < 0.05", *called]], ["", "Trend", "Driver"], digits=3)


def without_velocity():
    gut, marrow, orders, ends = load("intestine"), load("marrow"), [], []
    gut.obs["zone"] = gut.obs["zone"].astype(str)
    for seed in range(5):
        n_paths = len(supported(gut, vkey=None, groupby="zone", root="0", rng=seed))
        time, zone = gut.obs["cpvgti_pseudotime"], gut.obs["zone"].astype(int)
        orders.append((n_paths == 1, kendalltau(time, zone, nan_policy="omit").statistic))
        paths = supported(marrow, vkey=None, groupby="clusters", root="7MEP", rng=seed)
        ends.append([paths["end"].str.contains(kind).any() for kind in ("Ery", "Neu", "Mo", "Lym")])
    one_path, kendall = zip(*orders, strict=True)
    rows = [
        ["8 dyngen trees: `lineage_score`", np.mean([from_a_root(name) for name in TREES])],
        ["Intestine: one path", share(one_path)],
        ["Intestine: Kendall's τ with the zone", np.mean(kendall)],
        ["Marrow: Ery; Neu; Mo; the unrelated Lymph", "; ".join(map(share, np.transpose(ends)))],
    ]
    print_table(rows, ["From a root alone", "Result"])


TABLES = {table.__name__: table for table in (dirt, support, fates, without_velocity)}

if __name__ == "__main__":
    sc.settings.verbosity = scv.settings.verbosity = 0
    for table in sys.argv[1:] or TABLES:
        TABLES[table]()
