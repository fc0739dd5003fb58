"""How well `tl.cyclum` orders cells, beside scanpy's scores and a PCA of the markers."""

import anndata as ad
import measures
import numpy as np
import reference
import scanpy as sc
from _common import SORTED, gene_list, load, print_table
from lineages import true_phase
from scipy import sparse, stats
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import cellorbit as co

SEEDS = range(5)
U2OS = "mahdessian_u2os_fucci_226"
ENDOCRINE = ["Alpha", "Beta", "Delta", "Epsilon", "Pre-endocrine"]


def fit(adata, **options):
    return co.tl.cyclum(adata, copy=True, **options)


def angle(adata):
    return adata.obs["cyclum_pseudotime"].to_numpy()


def array(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.array(matrix)


def for_peers(adata, size_factors=None):
    """Log expression under upper-case names, and the S and G2M markers among those."""
    adata = ad.AnnData(array(adata.X).astype(float), adata.obs, adata.var[[]])
    adata.var_names = adata.var_names.str.upper()
    adata.var_names_make_unique()
    if adata.X.max() > 30:
        sizes = adata.X.sum(axis=1) if size_factors is None else adata.obs[size_factors].to_numpy()
        adata.X = np.log1p(adata.X * (np.median(sizes) / sizes)[:, None])
    markers = gene_list("tirosh2016_s_g2m")
    markers = markers[markers["human_symbol"].isin(adata.var_names)]
    return adata, [list(markers["human_symbol"][markers["phase"] == p]) for p in ("S", "G2M")]


def scanpy_scores(adata, size_factors=None):
    """A log copy with scanpy's `S_score`, `G2M_score` and `phase`."""
    adata, (s, g2m) = for_peers(adata, size_factors)
    sc.tl.score_genes_cell_cycle(adata, s_genes=s, g2m_genes=g2m)
    return adata


def peer_angles(adata, size_factors=None):
    scores = scale(scanpy_scores(adata, size_factors).obs[["S_score", "G2M_score"]])
    logged, (s, g2m) = for_peers(adata, size_factors)
    plane = PCA(2).fit_transform(scale(logged[:, s + g2m].X))
    return [np.arctan2(*points.T) for points in (scores, plane)]


def accuracy(adata, fitted):
    return measures.arc_accuracy(angle(fitted), adata.obs["stage"])


def sorted_sets():
    rows = []
    for name in (*SORTED, U2OS):
        adata = load(name)
        stage = adata.obs["stage"].astype(str)
        fitted = fit(adata)
        peers = [measures.arc_accuracy(peer, stage) for peer in peer_angles(adata)]
        mixture = co.metrics.stage_accuracy(angle(fitted), stage)
        phase = (fitted.obs["cyclum_phase"].astype(str) == stage).mean()
        theirs = (scanpy_scores(adata).obs["phase"].astype(str) == stage).mean()
        rows.append([name, accuracy(adata, fitted), *peers, mixture, phase, theirs])
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0)])
    columns = ["Set", "`arc_accuracy`", "scanpy's scores", "Marker PCA"]
    print_table(rows, [*columns, "`stage_accuracy`", "Phase is right", "scanpy's phase"], 3)


def median_over_seeds(measure, adata, **options):
    # With markers, the fit draws no random number.
    seeds = SEEDS if options.get("process", "") is None else [0]
    return np.median([measure(fit(adata, rng=seed, **options)) for seed in seeds], axis=0)


def other_truths():
    error, rows = measures.circular_error, []
    adata, sizes = load("hsiao_ipsc_fucci_101"), "total_molecules"
    truth = adata.obs["true_phase"].to_numpy()
    ours = median_over_seeds(lambda f: error(angle(f), truth), adata, size_factors=sizes)
    rows.append(["hsiao, degrees", ours, *(error(p, truth) for p in peer_angles(adata, sizes))])

    adata = load(U2OS)
    truth = adata.obs["true_phase"].to_numpy()
    rows.append(
        ["U2OS, degrees", *(error(a, truth) for a in (angle(fit(adata)), *peer_angles(adata)))]
    )

    both = ad.concat([load(name) for name in SORTED[:2]], label="line", index_unique="-")
    peers = [measures.arc_accuracy(peer, both.obs["stage"]) for peer in peer_angles(both)]
    for batch_key in (None, "line"):
        ours = median_over_seeds(lambda f: accuracy(f, f), both, batch_key=batch_key)
        rows.append([f"h9 and pc3, `batch_key={batch_key!r}`", ours, *peers])

    def hours(fitted):
        truth = fitted.obs["zt"].to_numpy() * np.pi / 12
        unturned = np.abs(np.angle(np.exp(1j * (angle(fitted) - truth)))).mean() * 12 / np.pi
        return error(angle(fitted), truth, allow_flip=False) / 15, unturned

    for name, batch_key in (("liver", None), ("12tissues", "tissue")):
        adata = load(f"circadian_wang_{name}_bulk")
        turned, unturned = median_over_seeds(hours, adata, process="circadian", batch_key=batch_key)
        rows += [[f"{name}, hours", turned, "", ""], [f"{name}, no rotation", unturned, "", ""]]

    line = co.datasets.simulate_cycle(process=None, trend=1.5)
    ours = median_over_seeds(lambda f: error(angle(f), f.obs["true_phase"]), line, process=None)
    rows.append(["Ab initio, simulated cycle under a stronger trend, degrees", ours, "", ""])
    for name in ("dyngen_cycle", "dyngen_cycle_b"):
        adata = load(name)
        truth = true_phase(adata)
        ours = median_over_seeds(lambda f, t=truth: error(angle(f), t), adata, process=None)
        rows.append([f"Ab initio, {name}, degrees", ours, "", ""])
    print_table(rows, ["Measure", "cellorbit", "scanpy's scores", "Marker PCA"], 3)


def tissue_and_verdicts():
    pancreas = load("pancreas_739")
    with reference.left_out("pancreas_739"):
        fitted, theirs = fit(pancreas), scanpy_scores(pancreas).obs["phase"] != "G1"
    dividing = (fitted.obs["cyclum_cycling"] > 0.5) | (fitted.obs["cyclum_phase"] != "G1")
    types = pancreas.obs["clusters"]
    groups = {"Ductal": types == "Ductal", "Endocrine": types.isin(ENDOCRINE)}
    rows = [[name, dividing[cells].mean(), theirs[cells].mean()] for name, cells in groups.items()]
    print_table(rows, ["pancreas_739", "Called cycling, S or G2M", "scanpy: S or G2M"])

    real = (*SORTED, "tricycle_neurosphere", "revelio_hela_intronic", "mixology_celseq2_3lines")
    sets = {name: load(name) for name in real}
    yes = []
    for name, adata in sets.items():
        with reference.left_out(name):
            fitted = fit(adata, size_factors=reference.SIZE_FACTORS.get(name))
        yes.append(fitted.uns["cyclum"]["has_cycle"])
    rows = [["Real cycling cells, with markers", f"{sum(yes)} of {len(yes)}"]]
    shuffle, simulate = np.random.default_rng(0).permuted, co.datasets.simulate_trajectory
    shapes = [simulate(shape=shape, rng=seed) for shape in ("line", "tree") for seed in SEEDS]
    nulls = {
        "Endocrine cells alone": [pancreas[groups["Endocrine"]].copy()],
        "The real sets, each gene shuffled": [
            ad.AnnData(shuffle(array(a.X), axis=0), var=a.var) for a in sets.values()
        ],
        "Simulated lines and trees": shapes,
    }
    for name, objects in nulls.items():
        for label, process in (("with markers", "cell_cycle"), ("ab initio", None)):
            yes = [fit(a, process=process).uns["cyclum"]["has_cycle"] for a in objects]
            rows.append([f"{name}, {label}", f"{sum(yes)} of {len(yes)}"])
    print_table(rows, ["Data", "`has_cycle`"])


def calibration():
    settings = {
        "Default": {},
        "Shallow": {"depth": 1000},
        "Weak cycle": {"amplitude": 0.5},
        "100 cells": {"n_cells": 100},
        "Tissue": {"n_cells": 1500, "resting": 0.6, "n_types": 3},
        "Trend": {"trend": 1.0},
        "Strong trend": {"trend": 2.0},
    }
    rows = []
    for name, options in settings.items():
        results = []
        for seed in SEEDS:
            adata = fit(co.datasets.simulate_cycle(rng=100 + seed, **options))
            obs = adata.obs[adata.obs["true_cycling"]]
            gap = np.abs(np.angle(np.exp(1j * (obs["cyclum_pseudotime"] - obs["true_phase"]))))
            called = adata.var[adata.var["cyclum_qval"] < 0.05]
            false = (called["true_amplitude"] == 0).mean()
            results.append([np.degrees(gap.mean()), (gap < 1.645 * obs["cyclum_sd"]).mean(), false])
        rows.append([name, *np.median(results, axis=0)])
    print_table(
        rows, ["Simulation", "Error, degrees", "90% intervals cover", "False at q < 0.05"], 3
    )


def robustness():
    rows = []
    for name in SORTED:
        adata, row = load(name), [name]
        for n_cells, share in ((100, 1), (35, 1), (adata.n_obs, 0.5), (adata.n_obs, 0.25)):
            fits = []
            for draw in map(np.random.default_rng, range(10)):
                part = adata[draw.permutation(adata.n_obs)[:n_cells]]
                fits.append(fit(part[:, draw.random(adata.n_vars) < share].copy(), force=True))
            found = sum(f.uns["cyclum"]["has_cycle"] for f in fits)
            row.append(f"{np.median([accuracy(f, f) for f in fits]):.2f} ({found})")
        rows.append(row)
    print_table(rows, ["Set", "100 cells", "35 cells", "Half the genes", "A quarter"])


def enrichment():
    annotated, rows = set(gene_list("go0007049_human")["human_symbol"]), []
    for name in ("buettner_mesc_182", "leng_h1_fucci", "revelio_hela_intronic", "pancreas_739"):
        with reference.left_out(name):
            genes = co.get.cycle_genes(fit(load(name))).dropna(subset="peak")
        known = genes.index.str.upper().isin(annotated)
        p = stats.hypergeom.sf(known[:100].sum() - 1, len(known), known.sum(), 100)
        rows.append([name, known[:100].mean(), known.mean(), f"{p:.0e}"])
    print_table(rows, ["Set", "Top 100 genes in GO:0007049", "All genes", "p"])


if __name__ == "__main__":
    sc.settings.verbosity = 0
    for part in (
        sorted_sets,
        other_truths,
        tissue_and_verdicts,
        calibration,
        robustness,
        enrichment,
    ):
        part()
