"""Whether a cell keeps its place in other company, at other depths and on other scales, and why.

    python benchmarks/cycle_stress.py [situations] [ablation]

A data set that went into the reference is fitted with a reference that was built without it.
"""

import sys
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import anndata as ad
import measures
import numpy as np
import reference
import scanpy as sc
from _common import SORTED, gene_list, load, print_table
from cycle import ENDOCRINE, U2OS, angle, array, fit
from scipy import sparse, stats

import cellorbit as co
from cellorbit._core.cyclum import model, network, ring

STAGED = (U2OS, "leng_h1_fucci", "buettner_mesc_182", "mcdavid_pc3")
PHASES = ("G1", "S", "G2M")
LINES = "mixology_celseq2_3lines"
load = cache(load)


def phase(adata):
    return adata.obs["cyclum_phase"].astype(str).to_numpy()


def right(adata):
    return np.mean(phase(adata) == adata.obs["stage"].astype(str))


def cycling(adata):
    return adata.obs["cyclum_cycling"].to_numpy() > 0.5


def at_depth(adata, umis, seed):
    values = array(adata.X).astype(int)
    kept = np.random.default_rng(seed).binomial(values, umis / np.median(values.sum(axis=1)))
    return ad.AnnData(sparse.csr_matrix(kept, dtype=np.float32), adata.obs, adata.var)


def mostly_g1(seeds):
    scores = []
    for adata in map(load, STAGED):
        g1 = (adata.obs["stage"] == "G1").to_numpy()
        for rng in map(np.random.default_rng, seeds):
            others = rng.permutation(np.flatnonzero(~g1))[: round(g1.sum() * 15 / 85)]
            scores.append(right(fit(adata[np.union1d(np.flatnonzero(g1), others)])))
    return np.mean(scores)


def wrong_alone(sets):
    """With each phase fitted alone: the share of cells with a wrong one, and of fits with none."""
    found = [(phase(fit(adata[labels == p])), p) for adata, labels in sets for p in PHASES]
    wrong = [np.mean(np.isin(calls, PHASES) & (calls != p)) for calls, p in found]
    return np.mean(wrong), np.mean([not np.isin(calls, PHASES).any() for calls, _ in found])


def sorted_stages():
    return [(load(name), load(name).obs["stage"].to_numpy()) for name in STAGED]


def called_stages():
    return [(load(name), phase(fit(load(name)))) for name in ("revelio_hela_intronic", "marrow")]


def arrested_batch():
    scores = []
    for adata in map(load, STAGED):
        adata, draw = adata.copy(), np.random.default_rng(1).random(adata.n_obs)
        adata.obs["drug"] = (adata.obs["stage"] == "G1") & (draw < 0.6)
        scores.append(np.mean(phase(fit(adata, batch_key="drug"))[adata.obs["drug"]] == "G1"))
    return np.mean(scores)


def depth():
    pancreas, rows = load("pancreas_739"), []
    with reference.left_out("pancreas_739"):
        for umis in (None, 1000, 500, 250):
            calls = [
                cycling(fit(at_depth(pancreas, umis, s) if umis else pancreas)) for s in range(5)
            ]
            endocrine = np.mean(calls, axis=0)[pancreas.obs["clusters"].isin(ENDOCRINE)].mean()
            rows.append([umis or "All (4,600)", np.mean(calls), endocrine])
    print_table(rows, ["pancreas_739, UMIs", "Cycling", "Endocrine cells cycling"])
    with reference.left_out(LINES):
        deep = fit(load(LINES))
        rows = [["All (37,000)", np.mean(phase(deep) == "G1"), ""]]
        for umis in (2000, 1000, 500):
            fits = [fit(at_depth(load(LINES), umis, seed)) for seed in range(5)]
            covered = [
                np.cos(angle(f) - angle(deep))
                > np.cos(
                    np.minimum(1.645 * np.hypot(f.obs["cyclum_sd"], deep.obs["cyclum_sd"]), np.pi)
                )
                for f in fits
            ]
            rows.append([umis, np.mean([phase(f) == "G1" for f in fits]), np.mean(covered)])
    print_table(rows, ["Three cell lines, UMIs", "G1", "90% intervals cover the deep angle"])


def preprocessed():
    """The least share of phases that equal those from counts."""
    shares = []
    for name in ("pancreas_739", "revelio_hela_intronic", LINES):
        counts = ad.AnnData(load(name).X.astype(np.float32), var=load(name).var[[]])
        expected = phase(fit(counts))
        for total, scale in ((None, False), (1e6, False), (1e4, True)):
            adata = counts.copy()
            if total:
                sc.pp.normalize_total(adata, target_sum=total)
            sc.pp.log1p(adata)
            if scale:
                sc.pp.scale(adata, max_value=10)
            shares.append(np.mean(phase(fit(adata)) == expected))
    return min(shares)


def pools(name, size):
    adata = load(name)
    rows = np.random.default_rng(1).integers(adata.n_obs, size=(size, 600))
    return ad.AnnData(sum(adata.X[cells].astype(np.float32) for cells in rows), var=adata.var)


def parasite(seeds):
    adata = load("plasmodium_berghei")
    fits = [fit(adata, process=None, force=True, rng=seed) for seed in seeds]
    ranks = [
        stats.rankdata(a) * 2 * np.pi / len(a)
        for a in (adata.obs["authors_phase"], *map(angle, fits))
    ]
    errors = [measures.circular_error(found, ranks[0]) for found in ranks[1:]]
    return sum(f.uns["cyclum"]["has_cycle"] for f in fits), max(errors)


def situations():
    tirosh = gene_list("tirosh2016_s_g2m").set_index("human_symbol")["phase"].to_dict()
    tissues = ("pancreas_739", "neurogenesis", "intestine", "marrow")
    rows = [
        ["Phase right at 85% G1", mostly_g1(range(1, 6))],
        [
            "One sorted stage alone: wrong phase; no phase",
            "{:.2f}; {:.2f}".format(*wrong_alone(sorted_stages())),
        ],
        [
            "One called phase of HeLa or marrow alone: the same",
            "{:.2f}; {:.2f}".format(*wrong_alone(called_stages())),
        ],
        ["G1 in an arrested batch", arrested_batch()],
        ["Phases as from counts, worst of log alone, log CPM and scaled", preprocessed()],
        [
            "Tirosh list: phase right, worst set",
            min(right(fit(load(n), markers=tirosh)) for n in STAGED),
        ],
        *(
            [
                f"Pools of {size} cells get no phase, of 4 tissues",
                sum(np.isnan(angle(fit(pools(n, size)))).all() for n in tissues),
            ]
            for size in (15, 5)
        ),
        [
            "plasmodium_berghei ab initio: seeds with a cycle, of 3; worst degrees",
            "{}; {:.0f}".format(*parasite(range(3))),
        ],
    ]
    print_table(rows, ["Situation", "Measured"])
    depth()


def with_network(self, counts, size, batch, place=model.Model.place):
    """`Model.place`, with the angle from an autoencoder that is trained on the same genes."""
    found, cells = place(self, counts, size, batch), self.standardisation(counts, size, batch)
    centred, cycles = self.ring.centred(cells, batch) / cells.gain, found[2] > 0.5
    if cycles.sum() < 12:
        return found
    encoder, _ = network.train(
        centred[cycles], found[0][cycles], self.ring, np.random.default_rng(0)
    )
    return [encoder(centred), *found[1:]]


def own_pull_left_in(self, centred, gain, own_pull=0, plain=ring.Ring.log_likelihood):
    return plain(self, centred, gain)


ABLATIONS = {
    "Nothing": {},
    "The reference (cosines at the published peaks)": None,
    "The learned density": {"mixture_fit.DENSITY_CONCENTRATION": 0.0},
    "The bound on the cells' weight": {"mixture_fit.MOST_CELLS": 1e6},
    "The shared shift of the centre": {"mixture_fit.SHARED_SD": (2, 0.3, 1e-3, 1e-3, 0.1, 0.3)},
    "The shared blend with cosines": {"mixture_fit.SHARED_SD": (2, 0.3, 0.3, 0.3, 0.1, 1e-3)},
    "Compression of large counts": {"markers.LINEAR_COUNTS": 1e7},
    "The ring (the mixture alone)": {"ring.MARKER_WEIGHT": 1.0},
    "The ring's tie to the mixture": {"ring.MARKER_WEIGHT": 0.0},
    "Added genes": {"genes.N_ADDED": 0},
    "Linear components": {"fit.MAX_LINEAR": 0},
    "Each cell's own amplitude": {"ring.AMPLITUDE_PRIOR_PRECISION": 1e3},
    "Leaving each cell out": {"ring.Ring.log_likelihood": own_pull_left_in},
    "The posterior (the network instead)": {"model.Model.place": with_network},
    "Refusing a small swing": {"verdict.LEAST_AMPLITUDE": -9.0},
    "Refusing a faint signal": {"verdict.FAINTEST": -9.0},
    "Refusing an open trend": {"verdict.OPEN": -9.0},
    "Refusing a circle off centre": {"verdict.OFF_CENTRE": 1e9},
}


def ablation():
    pancreas, simulate = load("pancreas_739"), co.datasets.simulate_trajectory
    nulls = [simulate(600, shape=shape, rng=seed) for shape in ("line", "tree") for seed in (1, 2)]
    nulls += [pancreas[pancreas.obs["clusters"].isin(ENDOCRINE)]]
    shallow = co.datasets.simulate_cycle(depth=1000, rng=1)
    alone = sorted_stages() + called_stages()[:1]

    def row(name, changes):
        with ExitStack() as stack:
            if changes is None:
                stack.enter_context(reference.using(reference.build_start()))
            for target, value in (changes or {}).items():
                stack.enter_context(patch(f"cellorbit._core.cyclum.{target}", value))
            fits = [fit(load(name), force=True) for name in (U2OS, *SORTED)]
            return [
                name,
                np.mean([measures.arc_accuracy(angle(f), f.obs["stage"]) for f in fits]),
                np.mean([right(f) for f in fits]),
                mostly_g1([1]),
                wrong_alone(alone)[0],
                f"{measures.circular_error(angle(fit(shallow)), shallow.obs['true_phase']):.1f}",
                sum(fit(adata).uns["cyclum"]["has_cycle"] for adata in nulls),
            ]

    columns = ["Without", "`arc_accuracy`", "Phase right", "At 85% G1", "Wrong alone"]
    print_table(
        (row(*item) for item in ABLATIONS.items()),
        [*columns, "Simulated, degrees", "False cycles of 5"],
        3,
    )


if __name__ == "__main__":
    sc.settings.verbosity = 0
    for part in sys.argv[1:] or ["situations", "ablation"]:
        {"situations": situations, "ablation": ablation}[part]()
