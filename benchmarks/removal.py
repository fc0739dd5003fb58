"""How well `tl.remove_cycle` works, beside no correction and scanpy's `regress_out`.

Arguments name the parts to run; by default all.
"""

import sys
from contextlib import ExitStack
from functools import cache
from unittest import mock

import anndata as ad
import measures
import numpy as np
import scanpy as sc
from _common import SORTED, add_velocity, gene_list, load, print_table
from cycle import array, for_peers, scanpy_scores
from lineages import true_lineages
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import cellorbit as co
from cellorbit._core.cyclum import identity, removal, shrinkage

SEEDS = range(5)
OTHER_TYPES = ["Beta", "Alpha", "Delta", "Epsilon", "Pre-endocrine", "Ngn3 high EP"]
ORDER = ["Ductal", "Ngn3 high EP", "Pre-endocrine", "Beta"]


def regressed(adata):
    scored = scanpy_scores(adata)
    sc.pp.regress_out(scored, ["S_score", "G2M_score"])
    return scored.X


def removed(adata, **options):
    adata = co.tl.cyclum(adata, copy=True)
    co.tl.remove_cycle(adata, **options)
    return adata


def sorted_sets():
    rows = []
    for name in SORTED:
        adata = load(name)
        ours = [removed(adata, n_harmonics=n).layers["cycle_removed"] for n in (1, "auto")]
        matrices = [for_peers(adata)[0].X, regressed(adata), *ours]
        rows.append(
            [name, *(measures.neighbour_agreement(m, adata.obs["stage"]) for m in matrices)]
        )
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])

    adata = load("pancreas_739")
    ours = [removed(adata, n_harmonics=n) for n in (1, "auto")]
    matrices = [for_peers(adata)[0].X, regressed(adata), *(a.layers["cycle_removed"] for a in ours)]
    names = ["pancreas_739, cell type", "Its Ductal cells, by markers", "The same, as called"]
    columns = [pancreas_agreements(matrix, ours[1]) for matrix in matrices]
    rows += [[name, *values] for name, values in zip(names, np.transpose(columns), strict=True)]
    print_table(rows, ["Set", "Uncorrected", "`regress_out`", "One harmonic", "Default"], 3)


def high_in_markers(counts):
    """The 15% of cells with the largest share of S and G2M markers."""
    markers = counts.var_names.isin(gene_list("tirosh2016_s_g2m")["mouse_symbol"])
    share = array(counts.X[:, markers]).sum(axis=1) / array(counts.X).sum(axis=1)
    return share > np.quantile(share, 0.85)


def pancreas_agreements(matrix, adata):
    """Of cell type, and of dividing against resting Ductal cells: by markers, then as called."""
    agreement, types = measures.neighbour_agreement, adata.obs["clusters"]
    ductal = (types == "Ductal").to_numpy()
    labels = high_in_markers(adata), adata.obs["cyclum_cycling"].to_numpy() > 0.5
    return [agreement(matrix, types), *(agreement(matrix[ductal], x[ductal]) for x in labels)]


@cache
def ducts_beside(kind, seed):
    """Fits of all Ductal cells beside another type, and of only the dividing ones beside a few."""
    counts, rng = load("pancreas_739"), np.random.default_rng(seed)
    logs, types = for_peers(counts)[0], counts.obs["clusters"].to_numpy()
    logs.obs = logs.obs.assign(dividing=high_in_markers(counts) & (types == "Ductal"))
    dividing, pool = np.flatnonzero(logs.obs["dividing"]), np.flatnonzero(types == kind)
    sizes = sorted({min(n, len(pool)) for n in (8, 20, 90)})
    subsets = [np.r_[dividing, rng.choice(pool, n, replace=False)] for n in sizes]
    subsets.append(np.r_[np.flatnonzero(types == "Ductal"), pool])
    return [co.tl.cyclum(logs[cells], copy=True) for cells in subsets]


def corrected(fitted):
    return array(co.tl.remove_cycle(fitted, copy=True).layers["cycle_removed"])


def worst_for_markers(fits):
    """The most that dividing cells gain of the other type's markers, and the least that is kept."""
    gained, kept = [], []
    for adata in fits:
        before, after = adata.X, corrected(adata)
        other = (adata.obs["clusters"] != "Ductal").to_numpy()
        markers = (before[other].mean(axis=0) > 1) & (before[~other].mean(axis=0) < 0.2)
        if markers.any():
            gained.append((after - before)[adata.obs["dividing"]][:, markers].mean(axis=0).max())
            old, new = (
                (m[other].mean(0) - m[~other].mean(0))[markers].sum() for m in (before, after)
            )
            kept.append(new / old)
    return float(max(gained)), float(min(kept))


def other_types():
    rows = [
        [kind, *worst_for_markers(fit for seed in SEEDS for fit in ducts_beside(kind, seed))]
        for kind in OTHER_TYPES
    ]
    print_table(rows, ["Beside", "Marker gained, worst", "Difference kept, worst"])


def ablation():
    def fit(adata):
        return co.tl.cyclum(adata, copy=True)

    def least_squares(effects, error, strength):
        return effects * (error > 0)

    def posterior_mean(effects, error, strength):
        z = effects / np.where(error > 0, error, np.nan)
        return effects * shrinkage.kept_shares(z, strength)

    without = {
        "Default": {},
        "Every resting cell is kin": {"NEAR": 1e6, "FAR": 2e6},
        "No bound on the difference": {"PLAUSIBLE_SD": 1e3},
        "Neither of those two": {"NEAR": 1e6, "FAR": 2e6, "PLAUSIBLE_SD": 1e3},
        "No strong axes of identity": {"STRONG": 1e9},
        "No first PCA": {"UNCLUMPED_SHARE": 9},
        "One group of dividing cells": {"MAX_GROUPS": 1},
        "No own place on the curve": {"N_OWN_TERMS": 0},
        "No shrinkage": {"shrink": least_squares},
        "The posterior mean, taken once": {"shrink": posterior_mean},
    }
    lines, pancreas = [fit(load(name)) for name in SORTED], fit(load("pancreas_739"))
    beside = [each for kind in OTHER_TYPES for each in ducts_beside(kind, 0)]
    rows = []
    for name, changes in without.items():
        with ExitStack() as patches:
            for module in (identity, removal, shrinkage):
                for constant in changes.keys() & vars(module).keys():
                    patches.enter_context(mock.patch.object(module, constant, changes[constant]))
            stage = [measures.neighbour_agreement(corrected(a), a.obs["stage"]) for a in lines]
            values = corrected(pancreas)
            agreements, filled = pancreas_agreements(values, pancreas)[:2], (values != 0).mean()
            rows.append([name, np.mean(stage), *agreements, *worst_for_markers(beside), filled])
    columns = [
        "Sorted stage",
        "Cell type",
        "Ductal, by markers",
        "Marker gained",
        "Difference kept",
    ]
    print_table(rows, ["", *columns, "Non-zero"], 3)


def without_component(values):
    """Less the first principal component."""
    pca = PCA(1, random_state=0).fit(values)
    return values - pca.transform(values) @ pca.components_


def tumours():
    cycle_genes, rows = list(gene_list("go0007049_human")["human_symbol"]), []
    settings = [
        # buettner is in log10, so that taking it for natural logs multiplies its genes by 4.9.
        ("buettner_mesc_182", 10, 2, ((1600, 600), (3000, 600))),
        ("buettner_mesc_182", np.e, 4.9, ((600, 120), (1000, 400))),
        ("leng_h1_fucci", None, 2, ((1000, 200), (1600, 600), (2400, 600))),
    ]
    for name, log_base, fold, sizes in settings:
        source = load(name)
        unperturbed = co.tl.cyclum(source, copy=True).obs[["cyclum_pseudotime", "cyclum_cycling"]]
        for n_genes, n_cycle in sizes:
            scores = []
            for seed in SEEDS:
                options = {
                    "n_genes": n_genes,
                    "n_cycle_genes": n_cycle,
                    "rng": seed,
                    "log_base": log_base,
                }
                adata = co.datasets.virtual_tumor(source, cycle_genes=cycle_genes, **options)
                logs = for_peers(adata)[0].X
                fitted = co.tl.cyclum(adata, copy=True)
                matrices = [logs, regressed(adata), without_component(logs), corrected(fitted)]
                fitted.obs[unperturbed.columns] = unperturbed
                matrices.append(corrected(fitted))
                clone = adata.obs["clone"]
                scores.append([co.metrics.subclone_separability(scale(m), clone) for m in matrices])
            rows.append([name, f"{fold}x", f"{n_genes} ({n_cycle})", *np.median(scores, axis=0)])
    columns = [
        "Set",
        "Fold",
        "Genes (of the cycle)",
        "Uncorrected",
        "`regress_out`",
        "First PC removed",
        "Default",
        "With unperturbed angles",
    ]
    print_table(rows, columns)


def both_ways(adata, seed, **options):
    """Paths without correction, then without the cycle."""
    co.tl.cyclum(adata, rng=seed, **options)
    if "velocity" not in adata.layers:
        add_velocity(adata)
    co.tl.remove_cycle(adata, rng=seed)
    keys = ("velocity", "velocity_cycle_removed")
    return [co.tl.cpvgti(adata, vkey=vkey, rng=seed, copy=True) for vkey in keys]


def pancreas():
    source = load("pancreas_739")
    logs, (s, g2m) = for_peers(source)
    ductal = (source.obs["clusters"] == "Ductal").to_numpy()
    level = logs[ductal, s + g2m].X.mean(axis=1)
    high = np.asarray(level > np.median(level))

    def summary(adata):
        time = adata.obs["cpvgti_pseudotime"]
        order = time.groupby(adata.obs["clusters"], observed=True).median()[ORDER]
        gap = abs(time[ductal][high].median() - time[ductal][~high].median())
        return gap, adata.uns["cpvgti"]["paths"]["loop"].sum(), order.is_monotonic_increasing

    runs = np.array([list(map(summary, both_ways(source.copy(), seed))) for seed in SEEDS])
    rows = [
        [name, np.median(gap), f"{int((loops > 0).sum())} of 5", f"{int(order.sum())} of 5"]
        for name, (gap, loops, order) in zip(
            ("Uncorrected", "Cycle-free"), runs.transpose(1, 2, 0), strict=True
        )
    ]
    print_table(rows, ["pancreas_739", "Gap in Ductal pseudotime", "A loop", "Ductal to Beta"], 3)


def cycling_dyngen(name, seed):
    """Each cell of a tree, with the genes of a random cell of a cycle as well."""
    tree, cycle = load(name), load("dyngen_cycle")
    cycle = cycle[np.random.default_rng(seed).permutation(cycle.n_obs)].copy()
    cycle.obs_names, cycle.var_names = tree.obs_names, "cycle_" + cycle.var_names
    both = ad.concat([tree, cycle], axis=1)
    both.obs, both.uns = tree.obs, tree.uns
    return both


def cycling_trees():
    def row(name, make, **options):
        scores = [
            [
                measures.lineage_score(
                    a.obsm["cpvgti_paths"], true_lineages(a), a.obs["true_geodesic"]
                )
                for a in both_ways(make(name, seed), seed, **options)
            ]
            for seed in SEEDS
        ]
        return [name, *np.median(scores, axis=0)]

    def simulated(shape, seed):
        return co.datasets.simulate_trajectory(shape=shape, keep_cycling=True, rng=seed)

    rows = [row(shape, simulated) for shape in ("line", "bifurcation", "trifurcation", "tree")]
    for shape in ("linear", "bifurcating", "trifurcating", "binary_tree"):
        rows.append(row(f"dyngen_{shape}", cycling_dyngen, process=None))
    print_table(rows, ["Tree whose cells cycle", "`lineage_score` uncorrected", "Cycle-free"])


if __name__ == "__main__":
    sc.settings.verbosity = 0
    parts = (sorted_sets, other_types, tumours, pancreas, cycling_trees, ablation)
    for part in parts:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
