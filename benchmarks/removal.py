"""How well `tl.remove_cycle` works, beside no correction and scanpy's `regress_out`."""

import anndata as ad
import numpy as np
import scanpy as sc
from _common import SORTED, add_velocity, gene_list, load, print_table, scoring
from cycle import array, for_peers, scanpy_scores
from lineages import true_lineages
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import cellorbit as co

SEEDS = range(5)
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
            [name, *(scoring().neighbour_agreement(m, adata.obs["stage"]) for m in matrices)]
        )
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])

    adata = load("pancreas_739")
    ours = [removed(adata, n_harmonics=n) for n in (1, "auto")]
    matrices = [for_peers(adata)[0].X, regressed(adata), *(a.layers["cycle_removed"] for a in ours)]
    types, cycling = adata.obs["clusters"], ours[1].obs["cyclum_cycling"] > 0.5
    ductal = (types == "Ductal").to_numpy()
    agreement = scoring().neighbour_agreement
    rows.append(["pancreas_739, cell type", *(agreement(m, types) for m in matrices)])
    rows.append(
        ["Its Ductal cells, cycling", *(agreement(m[ductal], cycling[ductal]) for m in matrices)]
    )
    print_table(rows, ["Set", "Uncorrected", "`regress_out`", "One harmonic", "Default"], 3)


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
                ours = array(removed(adata).layers["cycle_removed"])
                matrices = [logs, regressed(adata), without_component(logs), ours]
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

    def measures(adata):
        time = adata.obs["cpvgti_pseudotime"]
        order = time.groupby(adata.obs["clusters"], observed=True).median()[ORDER]
        gap = abs(time[ductal][high].median() - time[ductal][~high].median())
        return gap, adata.uns["cpvgti"]["paths"]["loop"].sum(), order.is_monotonic_increasing

    runs = np.array([list(map(measures, both_ways(source.copy(), seed))) for seed in SEEDS])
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
                scoring().lineage_score(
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
    for part in (sorted_sets, tumours, pancreas, cycling_trees):
        part()
