"""`tl.cpvgti` beside CellPath and CellRank, and under scvelo's other velocity models.

Run `python benchmarks/lineages_peers.py [TABLE ...]` in an environment of its own, with `cellpath`,
`cellrank`, `numpy<2.4` and `pandas<3`. The peers are told the true number of lineages.
"""

import contextlib
import io
import sys
import time

import networkx as nx
import numpy as np
import scanpy as sc
import scvelo as scv
from _common import load_with_velocity, print_table
from lineages import (
    CONVERGING,
    TREES,
    fit,
    has_pancreas_ends,
    order_scores,
    paths,
    share,
    true_lineages,
)


def run_cellorbit(adata, n_lineages):
    return fit(adata, 0).obsm["cpvgti_paths"]


def run_cellpath(adata, n_lineages):
    import cellpath

    # CellPath calls this by its old name.
    nx.from_numpy_matrix = nx.convert_matrix.from_numpy_matrix = nx.from_numpy_array
    model = cellpath.CellPath(adata, preprocess=True)
    model.all_in_one(flavor="k-means", num_trajs=n_lineages)
    return model.pseudo_order


def run_cellrank(adata, n_lineages):
    """Velocity pseudotime, for the cells with at least half an even share of each fate."""
    import cellrank

    # CellRank 2.0 calls this with keyword names that NumPy has dropped.
    check = np.testing.assert_array_equal
    np.testing.assert_array_equal = lambda x, y, **options: check(x, y, **options)
    try:
        scv.tl.velocity_graph(adata, show_progress_bar=False)
        scv.tl.velocity_pseudotime(adata)
        moves = cellrank.kernels.VelocityKernel(adata)
        moves.compute_transition_matrix(show_progress_bar=False)
        near = cellrank.kernels.ConnectivityKernel(adata).compute_transition_matrix()
        model = cellrank.estimators.GPCCA(0.8 * moves + 0.2 * near)
        model.compute_schur(n_components=10, method="brandts")
        model.compute_macrostates(n_states=n_lineages).set_terminal_states()
        model.compute_fate_probabilities(use_petsc=False, solver="direct", show_progress_bar=False)
    finally:
        np.testing.assert_array_equal = check
    fates = np.asarray(model.fate_probabilities)
    pseudotime = adata.obs["velocity_pseudotime"].to_numpy()[:, None]
    return np.where(fates >= 0.5 / fates.shape[1], pseudotime, np.nan)


def quietly(method, adata, n_lineages):
    with contextlib.redirect_stdout(io.StringIO()):
        return method(adata, n_lineages)


def accuracy():
    methods = {"cellorbit": run_cellorbit, "CellPath": run_cellpath, "CellRank": run_cellrank}
    rows = []
    for group, names in {"dyngen trees": TREES, "dyngen converging": CONVERGING}.items():
        for label, method in methods.items():
            scores = []
            for name in names:
                adata = load_with_velocity(name)
                try:
                    times = quietly(method, adata.copy(), len(true_lineages(adata)))
                except (ValueError, RuntimeError, IndexError) as error:
                    print(f"{label} failed on {name}: {error}", file=sys.stderr)
                else:
                    scores.append(order_scores(adata, times))
            means = np.mean(scores, axis=0) if scores else [""] * 3
            rows.append([group, label, f"{len(scores)}/{len(names)}", *means])
    print_table(rows, ["Data", "Method", "Finished", "lineage_score", "path_kendall", "Covered"])


def speed():
    def seconds(method, adata):
        adata, start = adata.copy(), time.process_time()
        quietly(method, adata, None)
        return time.process_time() - start

    once = load_with_velocity("pancreas")
    thrice = sc.concat([once] * 3, merge="same", index_unique="-")
    # Exact copies would be easier to cluster than new cells.
    thrice.layers["Ms"] *= np.random.default_rng(0).lognormal(0, 0.05, thrice.shape).astype("f4")
    rows = []
    # The first runs compile; by the second size that is done.
    for adata, repeats in ((once, 3), (thrice, 1)):
        ours, theirs = (
            min(seconds(method, adata) for _ in range(repeats))
            for method in (run_cellorbit, run_cellpath)
        )
        rows.append([adata.n_obs, ours, theirs, f"{theirs / ours:.1f}x"])
    print_table(rows, ["Cells", "cellorbit, CPU s", "CellPath, CPU s", "Ratio"])


def velocity_models():
    rows = []
    for mode in ("stochastic", "dynamical"):
        adata = load_with_velocity("pancreas")
        del adata.var["velocity_genes"]
        if mode == "dynamical":
            scv.tl.recover_dynamics(adata, show_progress_bar=False)
        scv.tl.velocity(adata, mode=mode)
        runs = [fit(adata, seed) for seed in range(5)]
        support = np.mean([paths(run)["support"].mean() for run in runs])
        rows.append([mode, share([has_pancreas_ends(run) for run in runs]), support])
    print_table(rows, ["Velocity of pancreas", "Four ends", "Mean support"])


TABLES = {table.__name__: table for table in (accuracy, speed, velocity_models)}

if __name__ == "__main__":
    sc.settings.verbosity = 0
    for table in sys.argv[1:] or TABLES:
        TABLES[table]()
