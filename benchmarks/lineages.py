"""Accuracy of `tl.cpvgti` with default arguments: `python benchmarks/lineages.py [TABLE ...]`."""

import sys

import measures
import networkx as nx
import numpy as np
import scanpy as sc
from _common import load, load_with_velocity, print_table
from scipy.stats import rankdata

import cellorbit as co

SEEDS = range(3)
DRAWS = ("", "_b")
TREES = [
    f"dyngen_{shape}{draw}"
    for shape in ("linear", "bifurcating", "trifurcating", "binary_tree")
    for draw in DRAWS
]
CONVERGING = [f"dyngen_converging{draw}" for draw in DRAWS]
#: The true number of loops and of open paths.
LOOPS = {
    "dyngen_cycle": (1, 0),
    "dyngen_cycle_b": (1, 0),
    "dyngen_bifurcating_loop": (1, 1),
    "dyngen_bifurcating_loop_b": (1, 1),
    "velosim_cycletree": (1, 4),
    "dyngen_bifurcating_cycle": (2, 0),
}
HORMONES = {"Alpha": {"Gcg"}, "Beta": {"Ins1", "Ins2"}, "Delta": {"Sst"}, "Epsilon": {"Ghrl"}}


def fit(adata, seed, **arguments):
    groupby = "clusters" if "clusters" in adata.obs else None
    return co.tl.cpvgti(adata, groupby=groupby, rng=seed, copy=True, **arguments)


def paths(adata):
    return adata.uns["cpvgti"]["paths"]


def counts(adata):
    return int(paths(adata)["loop"].sum()), int((~paths(adata)["loop"]).sum())


def true_lineages(adata):
    return measures.true_lineages(adata.uns["milestone_network"], adata.obs["true_edge"])


def order_scores(adata, times):
    """`lineage_score`, `path_kendall` and the share of cells on a path."""
    times, truth = np.asarray(times, dtype=float), adata.obs["true_geodesic"]
    return (
        measures.lineage_score(times, true_lineages(adata), truth),
        measures.path_kendall(times, truth),
        float(np.isfinite(times).any(axis=1).mean()),
    )


def is_exact(adata):
    return counts(adata) == (0, len(true_lineages(adata)))


def true_phase(adata):
    """The angle round the one loop of the milestone network; NaN off it."""
    network = adata.uns["milestone_network"]
    graph = nx.from_pandas_edgelist(network, "from", "to", "length", create_using=nx.DiGraph)
    position, passed = np.full(adata.n_obs, np.nan), 0.0
    for source, target in nx.find_cycle(graph):
        cells = (adata.obs["true_edge"] == f"{source}->{target}").to_numpy()
        length = graph[source][target]["length"]
        position[cells] = passed + length * adata.obs["true_progress"].to_numpy()[cells]
        passed += length
    return 2 * np.pi * position / passed


def loop_scores(adata):
    """Angle error on the true loop cells found, F1 of membership, and that error's floor.

    The floor is the error of those same cells in their true order, evenly spaced.
    """
    if not counts(adata)[0]:
        return np.nan, 0.0, np.nan
    truth = true_phase(adata)
    angle = 2 * np.pi * adata.obsm["cpvgti_paths"][paths(adata)["loop"].idxmax()].to_numpy()
    both = np.isfinite(truth) & np.isfinite(angle)
    ideal = 2 * np.pi * rankdata(truth[both]) / both.sum()
    error, floor = (
        measures.circular_error(values, truth[both], allow_flip=False)
        for values in (angle[both], ideal)
    )
    return error, 2 * both.sum() / (np.isfinite(truth).sum() + np.isfinite(angle).sum()), floor


def has_pancreas_ends(adata):
    found = paths(adata).query("not loop")
    starts_right = found["start"].isin(["Ductal", "Ngn3 low EP"]).all()
    return bool(set(found["end"]) == set(HORMONES) and len(found) <= 5 and starts_right)


def hormone_ranks(adata):
    """For each end, the best place of its hormones among its path's genes, if there are any."""
    co.tl.rank_path_genes(adata)
    ranks = {}
    for path, end in paths(adata).query("not loop")["end"].items():
        genes = list(co.get.path_genes(adata, paths=path)["gene"])
        if present := HORMONES.get(end, set()) & set(genes):
            ranks[end] = 1 + min(map(genes.index, present))
    return ranks


def shuffled(adata, seed):
    adata = adata.copy()
    adata.layers["velocity"] = np.random.default_rng(seed).permutation(adata.layers["velocity"])
    return adata


def listed(adata):
    return ", ".join(f"{row.label} ({row.support:.2f})" for row in paths(adata).itertuples())


def share(flags):
    return f"{sum(flags)}/{len(flags)}"


def trees():
    rows = []
    for name in TREES + CONVERGING:
        adata = load_with_velocity(name)
        runs = [fit(adata, seed) for seed in SEEDS]
        scores = np.median([order_scores(run, run.obsm["cpvgti_paths"]) for run in runs], axis=0)
        support = [
            np.median([np.nan_to_num(paths(run)["support"].mean()) for run in group])
            for group in (runs, [fit(shuffled(adata, seed), seed) for seed in SEEDS])
        ]
        rows.append([name, share([is_exact(run) for run in runs]), *scores, *support])
    means = np.mean([row[2:] for row in rows[: len(TREES)]], axis=0)
    rows.insert(len(TREES), ["mean of those", "", *(f"{value:.3f}" for value in means)])
    columns = ["Exact paths", "lineage_score", "path_kendall", "Covered", "Support", "Shuffled"]
    print_table(rows, ["Data", *columns])


def loops():
    rows = []
    for name, expected in LOOPS.items():
        runs = [fit(load_with_velocity(name), seed) for seed in SEEDS]
        row = [name, "{} + {}".format(*expected), share([counts(run) == expected for run in runs])]
        error, f1, floor = np.median([loop_scores(run) for run in runs], axis=0)
        rows.append(
            row + ([f"{error:.0f}°", f"{floor:.0f}°", f1] if expected[0] == 1 else [""] * 3)
        )
    print_table(rows, ["Data", "Loops + open paths", "Exact", "Angle error", "Floor", "F1"])


def pancreas():
    with_cycle = load_with_velocity("pancreas_739")
    co.tl.cyclum(with_cycle)
    objects = {name: load_with_velocity(name) for name in ("pancreas", "pancreas_739")}
    rows = []
    for name, adata in {**objects, "pancreas_739, after tl.cyclum": with_cycle}.items():
        runs = [fit(adata, seed) for seed in range(5)]
        rows.append(
            [
                name,
                share([has_pancreas_ends(run) for run in runs]),
                share([counts(run)[0] > 0 for run in runs]),
                listed(runs[0]),
                ", ".join(f"{end} {rank}" for end, rank in hormone_ranks(runs[0]).items()),
            ]
        )
    print_table(rows, ["Data", "Four ends", "Loop", "Paths (support), seed 0", "Hormone's rank"])


def dentate_gyrus():
    """Its own velocity, with no `Ms`. Most of its cell types have eight cells or fewer."""
    rows = []
    for seed in SEEDS:
        run = fit(load("dentategyrus_200"), seed)
        rows.append([seed, run.uns["cpvgti"]["n_cells_off"], listed(run)])
    print_table(rows, ["Seed", "Cells on no lineage", "Paths (support)"])


TABLES = {table.__name__: table for table in (trees, loops, pancreas, dentate_gyrus)}

if __name__ == "__main__":
    sc.settings.verbosity = 0
    for table in sys.argv[1:] or TABLES:
        TABLES[table]()
