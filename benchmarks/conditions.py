"""Error rates, power and speed of the comparisons: `python benchmarks/conditions.py [part ...]`.

Real cells are dealt at random into three samples of vehicle and three of drug. An effect, or a
nuisance that is no effect, is then planted in those of the drug.
"""

import io
import sys
import time
from contextlib import nullcontext
from functools import cache
from unittest.mock import patch

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scanpy as sc
from _common import load, load_with_velocity, print_table
from scipy import sparse, stats

import cellorbit as co

DESIGN = {"sample_key": "sample", "reference": "vehicle"}
LATE = ["Pre-endocrine", "Alpha", "Beta", "Delta", "Epsilon"]
RUNS = 20


def deal(adata, rng):
    """Deal the cells into samples. Returns which got the drug."""
    sample = rng.integers(6, size=adata.n_obs)
    adata.obs["sample"], adata.obs["group"] = sample, np.where(sample < 3, "vehicle", "drug")
    return sample >= 3


def shallower(counts, share, rng):
    """Each cell's counts, kept with its probability."""
    counts = sparse.csr_matrix(counts, dtype=np.float32, copy=True)
    counts.data[:] = rng.binomial(
        counts.data.round().astype(int), share.repeat(np.diff(counts.indptr))
    )
    return counts


def thin(adata, hit, share, rng):
    """Keep only this share of the cells that are hit."""
    return adata[~np.asarray(hit) | (rng.random(adata.n_obs) < share)].copy()


@cache
def pancreas():
    """With paths, and raw counts in `X`."""
    adata = load_with_velocity("pancreas")
    co.tl.cpvgti(adata, groupby="clusters")
    adata.X = sparse.csr_matrix(load("pancreas")[:, adata.var_names].X, dtype=np.float32)
    adata.layers.clear()
    adata.obsp.clear()
    return adata


def study(seed, *, scatter=0.1, depth=1.0):
    """Log expression in which every sample has its own level of every gene."""
    adata, rng = pancreas().copy(), np.random.default_rng(seed)
    drug = deal(adata, rng)
    counts = shallower(adata.X, np.where(drug, depth, 1), rng).toarray()
    counts *= rng.lognormal(0, scatter, (6, adata.n_vars))[adata.obs["sample"]]
    totals = counts.sum(axis=1, keepdims=True)
    adata.X = np.log1p(counts / totals * np.median(totals))
    return adata, drug, rng


def compared(adata):
    co.tl.compare_paths(adata, "group", **DESIGN)
    names = "fates", "progression", "genes"
    return [co.get.path_comparison(adata, table=name).query("group == 'drug'") for name in names]


def t_tests(adata):
    """The p-values of two usual tests of each gene's log expression on each path."""
    by_cell, by_sample = [], []
    for _, times in adata.obsm["cpvgti_paths"].items():
        cells = adata[times.notna().to_numpy()]
        values, sample = np.asarray(cells.X), cells.obs["sample"].to_numpy()
        means = pd.DataFrame(values).groupby(sample).mean()
        by_cell.append(stats.ttest_ind(values[sample < 3], values[sample >= 3]).pvalue)
        by_sample.append(stats.ttest_ind(means[:3], means[3:]).pvalue)
    return np.concatenate(by_cell), np.concatenate(by_sample)


def null_paths():
    rows = []
    for name, options, late in [
        ("Random labels", {"scatter": 0}, 1),
        ("Samples vary by 10%", {}, 1),
        ("Samples vary by 30%", {"scatter": 0.3}, 1),
        ("10%, and half the depth", {"depth": 0.5}, 1),
        ("10%, and a fifth of the depth", {"depth": 0.2}, 1),
        ("10%, and late cells thinned to 20%", {}, 0.2),
    ]:
        runs = []
        for seed in range(RUNS):
            adata, drug, rng = study(seed, **options)
            adata = thin(adata, drug & adata.obs["clusters"].isin(LATE), late, rng)
            genes = compared(adata)[2]
            rates = [np.mean(p < 0.05) for p in (genes["pval"], *t_tests(adata))]
            runs.append([*rates, genes["qval"].min() < 0.05])
        *rates, discoveries = np.mean(runs, axis=0)
        rows.append([name, *rates, round(RUNS * discoveries)])
    columns = [
        "compare_paths",
        "t-test of cells",
        "t-test of samples",
        f"Runs of {RUNS} with q < 0.05",
    ]
    print_table(rows, ["Null genes at p < 0.05", *columns], digits=3)


def flat_priors():
    """Without any sharing of variances."""
    return patch("cellorbit._core.between_samples.ALIKE", 0), patch(
        "cellorbit._core.path_comparison.gene_prior", None
    )


def planted_paths(seed):
    adata, drug, rng = study(seed)
    types, (fates, progression, _) = adata.obs["clusters"], compared(adata)
    found = {
        "Nothing: any fate": fates["qval"].min() < 0.05,
        "Nothing: any progression": progression["qval"].min() < 0.05,
    }
    for fate in ("Alpha", "Beta", "Epsilon", "Delta"):
        table = compared(thin(adata, drug & (types == fate), 0.3, rng))[0]
        name = f"{fate} ({(types == fate).sum()} cells) thinned to 30%"
        found[name] = table["qval"][table["label"].str.endswith(fate)].min() < 0.05
    for share in (0.2, 0.5):
        table = compared(thin(adata, drug & types.isin(LATE), share, rng))[1]
        found[f"Late cells thinned to {share:.0%}"] = table["qval"].min() < 0.05
    for gene in ("Iapp", "Pdx1"):
        lowered = adata.copy()
        lowered.X[drug & (types == "Beta"), adata.var_names.get_loc(gene)] *= 0.7
        top = compared(lowered)[2].iloc[0]
        right = top["gene"] == gene and top["label"].endswith("Beta")
        found[f"{gene}'s logs x 0.7 in Beta, ranked first"] = right and top["qval"] < 0.05
    return found


def power_paths():
    columns = []
    for first, second in ((nullcontext(), nullcontext()), flat_priors()):
        with first, second:
            columns.append(pd.DataFrame(map(planted_paths, range(RUNS))).sum())
    rows = pd.concat(columns, axis=1).itertuples()
    print_table(rows, [f"Runs of {RUNS} with q < 0.05", "compare_paths", "With flat priors"])


def fitted_comparison(adata):
    co.tl.cyclum(adata)
    co.tl.compare_cycle(adata, "group", **DESIGN)
    shares = co.get.cycle_comparison(adata, table="shares").query("group == 'drug'")
    return shares.set_index("state").loc["G1", "change"], shares["qval"].min() < 0.05


def null_genes(adata):
    genes = co.get.cycle_comparison(adata)
    return [(genes[f"{name}_pval"].dropna() < 0.05).mean() for name in ("amplitude", "peak")]


def cycle():
    rows, rng = [], np.random.default_rng(0)
    for name in ("revelio_hela_intronic", "marrow", "pancreas_739", "intestine"):
        runs = []
        for adata in (load(name) for _ in range(10)):
            adata.X = shallower(adata.X, np.where(deal(adata, rng), 0.5, 1), rng)
            runs.append([*fitted_comparison(adata), *null_genes(adata)])
        change, found, *rates = np.nanmean(runs, axis=0)
        rows.append([name, change, round(10 * found), *rates])
    genes = ["Amplitudes at p < 0.05", "Peaks at p < 0.05"]
    print_table(rows, ["Half the depth", "G1 change", "Runs of 10 with q < 0.05", *genes], digits=3)

    rows = []
    for name in ("mahdessian_u2os_fucci_226", "leng_h1_fucci", "buettner_mesc_182", "mcdavid_pc3"):
        runs = []
        for adata in (load(name) for _ in range(10)):
            g1 = adata.obs["stage"].astype(str).str.contains("G1")
            adata.obs["g1"], drug = g1, deal(adata, rng)
            arrested = thin(adata, drug & ~g1, 0.1, rng)
            truth = arrested.obs.groupby("group")["g1"].mean()
            change, found = fitted_comparison(arrested)
            fitted_comparison(skewed := thin(adata, drug & ~g1, 0.4, rng))
            runs.append([change / (truth["drug"] - truth["vehicle"]), found, *null_genes(skewed)])
        recovered, found, *rates = np.nanmean(runs, axis=0)
        rows.append([name, recovered, round(10 * found), *rates])
    print_table(rows, ["G1 arrest", "Share recovered", "Runs of 10 with q < 0.05", *genes])


def seconds(task):
    """The median CPU time of three runs; a plot's includes drawing it."""
    times = []
    for _ in range(3):
        start = time.process_time()
        if (ax := task()) is not None:
            ax.figure.savefig(io.BytesIO())
            plt.close(ax.figure)
        times.append(time.process_time() - start)
    return float(np.median(times))


def speed():
    small, rng = pancreas(), np.random.default_rng(0)
    cells = rng.integers(small.n_obs, size=100_000)
    adata = sc.AnnData(sparse.csr_matrix(load("pancreas").X, dtype=np.float32)[cells])
    adata.obs, adata.uns = small.obs.iloc[cells].set_axis(adata.obs_names), small.uns
    for name, values in small.obsm.items():
        is_table = isinstance(values, pd.DataFrame)
        adata.obsm[name] = (
            values.iloc[cells].set_axis(adata.obs_names) if is_table else values[cells]
        )
    deal(adata, rng)
    gene = {"color": "7", "basis": "pca", "show": False}
    tasks = {
        "tl.rank_path_genes": lambda: co.tl.rank_path_genes(adata),
        "tl.compare_paths": lambda: co.tl.compare_paths(adata, "group", **DESIGN),
        "sc.pl.embedding of a gene": lambda: sc.pl.embedding(adata, **gene),
        "pl.cpvgti of a gene": lambda: co.pl.cpvgti(adata, **gene),
        "pl.gene_trends of a gene": lambda: co.pl.gene_trends(adata, genes="7", show=False),
    }
    rows = [[name, seconds(task)] for name, task in tasks.items()]
    print_table(rows, [f"{adata.n_obs:,} cells x {adata.n_vars:,} genes", "CPU seconds"])


if __name__ == "__main__":
    sc.settings.verbosity = 0
    parts = {part.__name__: part for part in (null_paths, power_paths, cycle, speed)}
    for name in sys.argv[1:] or parts:
        parts[name]()
