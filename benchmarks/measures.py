"""The measures of accuracy. They take arrays, so that every method is scored in the same way."""

import networkx as nx
import numpy as np
import pandas as pd
from scipy import optimize, sparse, stats
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale


def arc_accuracy(angle, stage):
    """The share of cells in their sorted stage, under the best cut of the circle in three."""
    angle = np.round(np.asarray(angle, dtype=float) % (2 * np.pi), 6)
    if np.isnan(angle).any():
        raise ValueError("Every cell needs an angle.")
    # One row for each distinct angle, so that no cut can part cells that are tied.
    table = pd.crosstab(angle, np.asarray(stage, dtype=str))
    table = table.reindex(columns=["G1", "S", "G2M"], fill_value=0).to_numpy()
    n, best = len(table), 0
    for ring in (table, table[::-1]):
        # For every first row at once: the most cells right so far, given the arc that we are in.
        score = np.zeros((n, 3), dtype=int)
        for step in range(n):
            score = np.maximum.accumulate(score, axis=1) + np.roll(ring, -step, axis=0)
        best = max(best, score.max())
    return best / len(angle)


def circular_error(angle, truth, *, allow_flip=True):
    """The mean distance in degrees, once the mean turn between the two has been taken out."""
    angle, truth = np.asarray(angle, dtype=float), np.asarray(truth, dtype=float)
    turns = [angle - truth, -angle - truth][: 1 + allow_flip]
    left = (np.angle(np.exp(1j * (turn - stats.circmean(turn)))) for turn in turns)
    return min(np.degrees(np.abs(turn).mean()) for turn in left)


def neighbour_agreement(matrix, labels):
    """How far a cell's 15 neighbours in 10 components share its label: 0 is chance, 1 is always."""
    genes = scale(np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=float))
    graph = kneighbors_graph(PCA(10, random_state=0).fit_transform(genes), 15)
    members = pd.get_dummies(np.asarray(labels)).to_numpy(dtype=float)
    seen, chance = (graph @ members * members).sum() / graph.nnz, (members.mean(axis=0) ** 2).sum()
    return (seen - chance) / (1 - chance)


def true_lineages(network, edge):
    """For each route from a root to a leaf of a milestone network, the mask of its cells."""
    graph, edge = (
        nx.from_pandas_edgelist(network, "from", "to", create_using=nx.DiGraph),
        pd.Series(edge),
    )
    roots, leaves = (
        [n for n, d in degree if not d] for degree in (graph.in_degree, graph.out_degree)
    )
    routes = [route for root in roots for route in nx.all_simple_edge_paths(graph, root, leaves)]
    return [edge.astype(str).isin(map("->".join, route)).to_numpy() for route in routes]


def lineage_score(times, lineages, truth):
    """F1 of membership times Kendall's tau, over paths and lineages that are matched one to one.

    `times` is (cells, paths), NaN off a path. An unmatched path or lineage scores 0.
    """
    times, truth = np.asarray(times, dtype=float), np.asarray(truth)

    def match(time, lineage):
        shared = lineage & ~np.isnan(time)
        if shared.sum() < 3:
            return 0.0
        f1 = shared.sum() / np.mean([lineage.sum(), (~np.isnan(time)).sum()])
        return f1 * np.nan_to_num(stats.kendalltau(time[shared], truth[shared])[0])

    table = np.array([[match(time, lineage) for time in times.T] for lineage in lineages])
    rows, columns = optimize.linear_sum_assignment(-table)
    return table[rows, columns].sum() / max(table.shape)


def path_kendall(times, truth):
    """The mean of Kendall's tau over the paths, each on only the cells that it holds."""
    table = pd.DataFrame(np.asarray(times, dtype=float))
    return table.corrwith(pd.Series(np.asarray(truth, dtype=float)), method="kendall").mean()
