"""The accuracy of `tl.cpvgti` on published data sets, as in docs/benchmarks/lineages.md."""

import lineages as bench
import numpy as np
import pytest

import cellorbit as co


def runs(adata, n_seeds=3, **arguments):
    return [bench.fit(adata, seed, **arguments) for seed in range(n_seeds)]


def median_scores(fits):
    return np.median([bench.order_scores(f, f.obsm["cpvgti_paths"]) for f in fits], axis=0)


def test_dyngen_trees(real):
    groups = [runs(real.load_with_velocity(name)) for name in bench.TREES]
    score, kendall, covered = np.mean([median_scores(fits) for fits in groups], axis=0)
    assert score >= 0.89
    assert kendall >= 0.91
    assert covered > 0.99
    fits = [fit for group in groups for fit in group]
    assert np.mean([bench.is_exact(fit) for fit in fits]) >= 0.9
    assert np.mean([bench.paths(fit)["support"].mean() for fit in fits]) > 0.8


@pytest.mark.parametrize("name", bench.CONVERGING)
def test_dyngen_converging(real, name):
    assert median_scores(runs(real.load_with_velocity(name)))[0] >= 0.7


@pytest.mark.parametrize(
    ("name", "most_error", "least_f1"),
    [
        ("dyngen_cycle", 15, 0.85),
        ("dyngen_cycle_b", 15, 0.85),
        # Its labels count the stem as loop, and put most of the ring's cells on 40% of the circle.
        ("dyngen_bifurcating_loop", 32, 0.65),
        ("dyngen_bifurcating_loop_b", 25, 0.8),
        ("velosim_cycletree", 15, 0.85),
    ],
)
def test_one_loop(real, name, most_error, least_f1):
    fits = runs(real.load_with_velocity(name))
    assert {bench.counts(fit) for fit in fits} == {bench.LOOPS[name]}
    error, f1, _ = np.median([bench.loop_scores(fit) for fit in fits], axis=0)
    assert error <= most_error
    assert f1 >= least_f1


def test_two_loops_have_no_invented_end(real):
    fits = runs(real.load_with_velocity("dyngen_bifurcating_cycle"))
    assert {bench.counts(fit) for fit in fits} == {(2, 0)}


def test_pancreas_has_four_ends_marked_by_their_hormones(real):
    fits = runs(real.load_with_velocity("pancreas"), 5)
    assert sum(map(bench.has_pancreas_ends, fits)) >= 4
    ranks = bench.hormone_ranks(fits[0])
    assert ranks.keys() == bench.HORMONES.keys()
    assert max(ranks.values()) <= 20


@pytest.mark.parametrize("name", ["dyngen_bifurcating_b", "dyngen_converging_b", "pancreas"])
@pytest.mark.parametrize("layer", ["velocity", "unspliced"])
def test_shuffling_a_layer_takes_the_support_away(real, name, layer):
    adata = real.load_with_velocity(name) if layer == "velocity" else real.load(name)
    adata.layers[layer] = adata.layers[layer][np.random.default_rng(0).permutation(adata.n_obs)]
    found = bench.paths(bench.fit(adata if layer == "velocity" else real.add_velocity(adata), 0))
    assert found["support"].mean() < 0.5
    assert not found["loop"].any()


def test_ductal_loop_is_found_with_a_cycle_fit_and_gone_after_removal(real):
    adata = real.load_with_velocity("pancreas_739")
    co.tl.cyclum(adata)
    assert sum("Ductal loop" in set(bench.paths(fit)["label"]) for fit in runs(adata, 5)) >= 3
    co.tl.remove_cycle(adata)
    co.tl.cpvgti(adata, vkey="velocity_cycle_removed")
    assert bench.counts(adata)[0] == 0
    time = adata.obs.groupby("clusters", observed=True)["cpvgti_pseudotime"].median()
    assert time[["Ductal", "Ngn3 high EP", "Pre-endocrine", "Beta"]].is_monotonic_increasing


def test_dentate_gyrus_keeps_glia_apart_from_neurons(real):
    for fit in runs(real.load("dentategyrus_200")):
        found, types = bench.paths(fit), fit.obs["clusters"]
        assert found["label"].str.startswith("Neuroblast → Granule").any()
        assert fit.obs["cpvgti_pseudotime"][types.isin(["Astrocytes", "OL"])].isna().all()
