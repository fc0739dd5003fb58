"""`tl.cpvgti` on draws that no default was chosen on: `python benchmarks/lineages_stress.py`.

Name tables as arguments to run only those. Every draw has a seed of 1000 or more: use lower ones
while you change the method.
"""

import sys

import numpy as np
import pandas as pd
import scanpy as sc
from _common import add_velocity, load, print_table
from anndata import AnnData
from lineages import (
    CONVERGING,
    LOOPS,
    TREES,
    counts,
    fit,
    has_pancreas_ends,
    is_exact,
    loop_scores,
    order_scores,
    paths,
    share,
)
from scipy import sparse
from scipy.special import expit

import cellorbit as co

FIRST_SEED = 1000
#: The true number of loops and of open paths.
SIMULATED = {
    "line": (0, 1),
    "bifurcation": (0, 2),
    "trifurcation": (0, 3),
    "tree": (0, 4),
    "converging": (0, 2),
    "disconnected": (0, 3),
    "cycle_tree": (1, 2),
    "loop": (1, 0),
}
CONDITIONS = {
    "2,000 cells": {"n_cells": 2000},
    "400 cells": {"n_cells": 400},
    "1,000 noisy cells": {"n_cells": 1000, "noise": 0.8, "depth": 800},
}


def random_tree(n_ends, rng):
    """Edges as (from, to, length), parents first; a fork has two branches, or at times three."""
    edges, leaves = [("0", "1", rng.uniform(0.5, 1.3))], ["1"]
    while len(leaves) < n_ends:
        parent = leaves.pop(rng.integers(len(leaves)))
        for _ in range(min(rng.choice([2, 3], p=[0.8, 0.2]), n_ends - len(leaves))):
            leaves.append(str(len(edges) + 1))
            edges.append((parent, leaves[-1], rng.uniform(0.5, 1.3)))
    return edges


def random_walks(n_ends, *, loop, rng, density=200, n_genes=300, n_factors=12):
    """Counts from a second model: transcription follows hidden factors that walk along a tree.

    Unlike in `simulate_trajectory`, branches wander, and some barely leave their sisters.
    """
    effects = rng.normal(0, 0.7, (n_factors, n_genes)) * (rng.random((n_factors, n_genes)) < 0.3)
    level = rng.lognormal(1, 1, n_genes)
    splice, decay = -np.expm1(-rng.uniform([[15], [4]], [[40], [15]], (2, n_genes)) / density)

    def follow(factors, start):
        course = [start]
        for rate in 2 * level * expit(factors @ effects):
            u, s = course[-1]
            course.append((u + splice * (rate - u), s + decay * (u - s)))
        return np.array(course[1:])

    origin, edges = rng.normal(size=n_factors), random_tree(n_ends, rng)
    turn = np.linspace(0, 2 * np.pi, round(1.6 * density))
    lap = origin + loop * np.c_[np.cos(turn) - 1, np.sin(turn)] @ rng.normal(size=(2, n_factors))
    settled = follow(lap, follow(lap, (level, level))[-1])
    reached = {"0": (origin, settled[-1], 0.0)}
    pieces = [("0->0", settled, 0.0, 0.0)] if loop else []
    for source, target, length in edges:
        factors, start, depth = reached[source]
        steps = rng.normal(size=(round(length * density), n_factors)) / np.sqrt(density)
        walk = factors + 1.2 * (steps + rng.normal(size=n_factors) / density).cumsum(axis=0)
        course = follow(walk, start)
        reached[target] = (walk[-1], course[-1], depth + length)
        pieces.append((f"{source}->{target}", course, depth, length))

    tables = []
    for edge, course, depth, length in pieces:
        progress = np.linspace(0, 1, len(course))
        truth = {"true_progress": progress, "true_geodesic": depth + length * progress}
        tables.append(pd.DataFrame({"true_edge": edge, **truth}))
    u, s = np.concatenate([piece[1] for piece in pieces]).transpose(1, 0, 2)
    scale = rng.lognormal(0, 0.3, (len(s), 1)) * rng.gamma(8, 1 / 8, s.shape)
    spliced, unspliced = (rng.poisson(scale * mean).astype("f4") for mean in (s, 0.3 * u))
    network = pd.DataFrame([("0", "0", 1.6)] * loop + edges, columns=["from", "to", "length"])
    return AnnData(
        spliced.copy(),
        obs=pd.concat(tables, ignore_index=True).rename(index=str),
        layers={"spliced": spliced, "unspliced": unspliced},
        uns={"milestone_network": network},
    )


def fewer_cells(adata, rng):
    return adata[rng.random(adata.n_obs) < 0.6].copy()


def fewer_genes(adata, rng):
    return adata[:, rng.random(adata.n_vars) < 0.5].copy()


def fewer_counts(adata, rng):
    for name in ("spliced", "unspliced"):
        layer = sparse.csr_matrix(adata.layers[name], dtype="f4", copy=True)
        layer.data = rng.binomial(layer.data.astype(int), 0.25).astype("f4")
        layer.eliminate_zeros()
        adata.layers[name] = layer
    adata.X = adata.layers["spliced"].copy()
    return adata


def shuffled_unspliced(adata, rng):
    adata.layers["unspliced"] = adata.layers["unspliced"][rng.permutation(adata.n_obs)]
    return adata


def changed_runs(names, change, n_draws):
    """Fits of each data set, changed before the velocity recipe."""
    return [
        fit(add_velocity(change(load(name), np.random.default_rng(seed))), seed)
        for name in names
        for seed in range(FIRST_SEED, FIRST_SEED + n_draws)
    ]


def mean_score(runs):
    return f"{np.mean([order_scores(run, run.obsm['cpvgti_paths'])[0] for run in runs]):.2f}"


def mean_angle(runs):
    return f"{np.nanmean([loop_scores(run)[0] for run in runs]):.0f}°"


def with_loop(runs):
    return share([counts(run)[0] > 0 for run in runs])


def simulations():
    rows = []
    for shape, expected in SIMULATED.items():
        row = [shape]
        for offset, settings in enumerate(CONDITIONS.values()):
            seeds = FIRST_SEED + 10 * offset + np.arange(5)
            draws = (co.datasets.simulate_trajectory(shape=shape, rng=s, **settings) for s in seeds)
            runs = [fit(add_velocity(draw), 0) for draw in draws]
            score = mean_angle(runs) if expected[0] else mean_score(runs)
            row.append(f"{share([counts(run) == expected for run in runs])}, {score}")
        rows.append(row)
    print_table(rows, ["Shape", *CONDITIONS])


def walks():
    rows = []
    for n_ends in range(1, 6):
        row = [n_ends]
        for loop in (False, True):
            seeds = FIRST_SEED + 100 * n_ends + 10 * loop + np.arange(8)
            draws = (random_walks(n_ends, loop=loop, rng=np.random.default_rng(s)) for s in seeds)
            runs = [fit(add_velocity(draw), 0) for draw in draws]
            exact = share([counts(run) == (loop, n_ends) for run in runs])
            row += [f"{exact}, {mean_angle(runs) if loop else mean_score(runs)}", with_loop(runs)]
        rows.append(row)
    print_table(rows, ["Ends", "Tree", "False loop", "Loop and tree", "Loop found"])


def degraded():
    changes = {"60% of cells": fewer_cells, "25% of counts": fewer_counts}
    changes["50% of genes"] = fewer_genes
    rows, acyclic = [], []
    for label, names in {"dyngen trees": TREES, "dyngen converging": CONVERGING}.items():
        groups = [changed_runs(names, change, 2) for change in changes.values()]
        rows.append([label, *(f"{share([*map(is_exact, g)])}, {mean_score(g)}" for g in groups)])
        acyclic.append(groups)
    rows.append(
        ["false loops in those", *(with_loop(a + b) for a, b in zip(*acyclic, strict=True))]
    )
    for name, expected in LOOPS.items():
        groups = (changed_runs([name], change, 2) for change in changes.values())
        rows.append([name, *(share([counts(run) == expected for run in g]) for g in groups)])
    groups = (changed_runs(["pancreas"], change, 2) for change in changes.values())
    rows.append(["pancreas", *(share([*map(has_pancreas_ends, g)]) for g in groups)])
    print_table(rows, ["Data", *changes])


def no_signal():
    rows = []
    for label, names in {"dyngen trees": TREES, "pancreas": ["pancreas"]}.items():
        runs = changed_runs(names, shuffled_unspliced, 2)
        support = np.array([paths(run)["support"].to_numpy().max(initial=0) for run in runs])
        rows.append([label, support.mean(), share(support >= 0.5), with_loop(runs)])
    print_table(rows, ["Unspliced shuffled in", "Best support", "At least 0.5", "False loop"])


TABLES = {table.__name__: table for table in (simulations, walks, degraded, no_signal)}

if __name__ == "__main__":
    sc.settings.verbosity = 0
    for table in sys.argv[1:] or TABLES:
        TABLES[table]()
