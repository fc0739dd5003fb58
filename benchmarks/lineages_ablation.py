"""What each stage of `tl.cpvgti` is worth: `python benchmarks/lineages_ablation.py`."""

from contextlib import nullcontext
from unittest.mock import patch

import lineages_tissue as tissue
import numpy as np
import scanpy as sc
from _common import load_with_velocity, print_table
from lineages import CONVERGING, LOOPS, TREES, counts, fit, is_exact, order_scores, share
from sklearn.cluster import KMeans

from cellorbit._core.cpvgti import populations, velocity

SEEDS = range(2)


def k_means(state, n_populations, rng):
    """Clusters that are all the same sphere."""
    n_clusters = max(n_populations // populations.POPULATIONS_PER_CLUSTER, 1)
    model = KMeans(n_clusters, random_state=int(rng.integers(2**31))).fit(state)
    sphere = model.inertia_ / state.size * np.eye(state.shape[1])
    return populations.Mixture(model.labels_, np.tile(sphere, (n_clusters, 1, 1)), True)


def raw_means(centers, observed, counts, kernel):
    return observed, np.zeros(len(centers))


def no_variance(centers, observed, counts, kernel):
    return velocity.posterior(centers, observed, counts, kernel)[0], np.zeros(len(centers))


#: What is replaced in `cellorbit._core.cpvgti`, and by what.
CHANGES = {
    "Nothing": None,
    "k-means for the mixture": ("fit.cluster", k_means),
    "Raw means for the Gaussian process": ("structure.posterior", raw_means),
    "No posterior variance": ("structure.posterior", no_variance),
    "No screen for doublets": ("screening.REAL_SHARE", 0),
    "No screen for strays": ("screening.STRAY_DISTANCE", 1e9),
    "No gaps": ("graph.WIDEST_GAP", 1e9),
    "No test of the genes' agreement": ("genes.Agreement.belief", 1.0),
    "No test of a tip against the clusters' width": ("landscape.NOVELTY_WIDTHS", 0),
    "No balancing of the fates": ("fates.BALANCING_STEPS", 0),
}


def measure():
    trees = [fit(load_with_velocity(name), 0) for name in TREES + CONVERGING]
    exact = [*map(is_exact, trees)]
    exact += [counts(fit(load_with_velocity(name), 0)) == true for name, true in LOOPS.items()]
    sertoli, germ_line = tissue.germ_line_runs(SEEDS)
    own, trunk = tissue.fate_runs(range(3))
    return [
        share(exact),
        f"{np.mean([order_scores(run, run.obsm['cpvgti_paths'])[0] for run in trees]):.3f}",
        np.mean([tissue.from_a_root("dyngen_trifurcating", seed) for seed in SEEDS]),
        *(
            share([tissue.has_four_ends(spoil(tissue.FIRST_SEED + seed)) for seed in SEEDS])
            for spoil in (tissue.with_strays, tissue.with_doublets)
        ),
        share(germ_line & ~sertoli),
        share(tissue.random_signs(3)),
        own.mean(),
        np.ptp(trunk, axis=0).max(),
    ]


if __name__ == "__main__":
    sc.settings.verbosity = 0
    rows = []
    for name, change in CHANGES.items():
        with patch(f"cellorbit._core.cpvgti.{change[0]}", change[1]) if change else nullcontext():
            rows.append([name, *measure()])
    columns = ["Exact", "Trees", "No velocity", "Strays", "Doublets", "Testis", "Random signs"]
    print_table(rows, ["Taken out", *columns, "Own fate", "Fate range"])
