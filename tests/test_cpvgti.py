"""What `tl.cpvgti` finds, on data whose answer is known."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cpvgti_data import add_velocity, arc, column_to, drawn, fitted, lineages, segment, simulated

import cellorbit as co
from cellorbit._core.cpvgti import fit, space

FORK = [("Progenitor", "Glia"), ("Progenitor", "Neuron")]
TREE_ENDS = ("Astrocyte", "Excitatory", "Inhibitory", "Oligodendrocyte")
SHAPES = {
    "line": (0, [("Progenitor", "Neuron")]),
    "bifurcation": (0, FORK),
    "tree": (0, [("Progenitor", end) for end in TREE_ENDS]),
    "converging": (0, [("Dorsal progenitor", "Neuron"), ("Ventral progenitor", "Neuron")]),
    "disconnected": (0, [("Monocyte", "Macrophage"), *FORK]),
    "loop": (1, []),
    "cycle_tree": (1, FORK),
}


def result(adata):
    return adata.uns["cpvgti"]


def warned(adata, text):
    return any(text in message for message in result(adata)["warnings"])


def check_contract(adata):
    """What holds for every result, whatever the data."""
    paths, times = result(adata)["paths"], adata.obsm["cpvgti_paths"]
    assert adata.obs["cpvgti_pseudotime"].dropna().between(0, 1).all()
    assert adata.obs["cpvgti_pseudotime"].isna().sum() == result(adata)["n_cells_off"]
    assert adata.obs["cpvgti_pseudotime"][times.notna().any(axis=1)].notna().all()
    assert list(times.columns) == list(paths.index) == [f"path_{i}" for i in range(len(paths))]
    assert ((times >= 0) & (times <= 1) | times.isna()).all(axis=None)
    assert list(times.count()) == list(paths["n_cells"])
    assert paths["support"].between(0, 1).all()
    assert paths["label"].is_unique
    codes = adata.obs["cpvgti_path"].cat.codes.to_numpy()
    assert (times.notna().any(axis=1) == (codes >= 0)).all()
    assert np.isfinite(times.to_numpy()[codes >= 0, codes[codes >= 0]]).all()
    assert (adata.obs["cpvgti_lineage"].cat.codes == codes).all()
    assert list(adata.obs["cpvgti_lineage"].cat.categories) == list(paths["label"])
    assert list(co.get.fates(adata)) == list(paths["label"][~paths["loop"]])
    assert ("cpvgti_fates" in adata.obsm) == (not paths["loop"].all())
    if "cpvgti_fates" in adata.obsm:
        fates = adata.obsm["cpvgti_fates"].dropna()
        assert list(fates.columns) == list(paths.index[~paths["loop"]])
        assert (fates >= 0).all(axis=None)
        np.testing.assert_allclose(fates.sum(axis=1), 1)
        best = adata.obs["cpvgti_path"][lambda path: path.isin(fates.columns)]
        assert (fates.idxmax(axis=1)[best.index] == best.astype(str)).all()
    graph = co.get.population_graph(adata)
    assert list(graph) == list(adata.obs["cpvgti_population"].cat.categories)
    assert sum(dict(graph.nodes(data="n_cells")).values()) == adata.n_obs
    for path, route in result(adata)["routes"].groupby("path"):
        assert nx.is_simple_path(graph, list(route["population"])), path


@pytest.mark.parametrize("shape", SHAPES)
def test_finds_the_structure_unaided(shape):
    adata = fitted(shape, 1000, 400)
    paths = result(adata)["paths"]
    assert (paths["loop"].sum(), lineages(adata)) == SHAPES[shape]
    assert paths["support"].min() > 0.7
    assert adata.obs["cpvgti_path"].notna().mean() > 0.98
    for path in paths.index[~paths["loop"]]:
        time = adata.obsm["cpvgti_paths"][path]
        assert co.metrics.kendall(time, adata.obs["true_geodesic"]) > 0.85
    check_contract(adata)


def test_trunk_is_shared_and_branches_are_not():
    adata = fitted()
    edge, late = adata.obs["true_edge"], adata.obs["true_progress"] > 0.4
    times, fates = adata.obsm["cpvgti_paths"], adata.obsm["cpvgti_fates"]
    trunk = (edge == "Progenitor->Precursor") & (adata.obs["true_progress"] < 0.8)
    assert times[trunk].notna().all(axis=None)
    assert fates[trunk].min(axis=None) > 0.1
    for end in ("Neuron", "Glia"):
        cells, path = (edge == f"Precursor->{end}") & late, column_to(adata, end)
        assert (times[cells].count(axis=1) == 1).all()
        assert (adata.obs["cpvgti_path"][cells] == path).all()
        assert fates.loc[cells, path].min() > 0.95


def test_converging_cells_belong_to_their_own_root():
    adata = fitted("converging", 1000, 400)
    for path, start in result(adata)["paths"]["start"].items():
        assert adata.obsm["cpvgti_fates"].loc[adata.obs["clusters"] == start, path].min() > 0.95
    assert co.metrics.kendall(adata.obs["cpvgti_pseudotime"], adata.obs["true_geodesic"]) > 0.85


def test_disconnected_parts_have_their_own_pseudotime():
    adata = fitted("disconnected", 1000, 400)
    apart = adata.obs["true_edge"] == "Monocyte->Macrophage"
    spans = adata.obs.groupby(apart)["cpvgti_pseudotime"].agg(["min", "max"])
    np.testing.assert_allclose(spans, [[0, 1], [0, 1]], atol=1e-6)
    fate = adata.obsm["cpvgti_fates"][column_to(adata, "Macrophage")]
    np.testing.assert_allclose(fate, apart.astype(float))
    assert warned(adata, "2 disconnected parts")


@pytest.mark.parametrize("sign", [1, -1])
def test_loop_goes_once_round_with_the_velocity(sign):
    adata = simulated("loop")
    adata.layers["velocity"] *= sign
    co.tl.cpvgti(adata)
    time = adata.obsm["cpvgti_paths"]["path_0"]
    gap = np.exp(1j * (2 * np.pi * time - sign * adata.obs["true_phase"]))
    assert abs(gap.mean()) > 0.95
    np.testing.assert_allclose(adata.obs["cpvgti_pseudotime"], time, atol=0.01)


def test_pseudotime_is_level_on_a_loop_that_feeds_lineages():
    adata = fitted("cycle_tree", 1000, 400)
    time, cycling = adata.obs["cpvgti_pseudotime"], adata.obs["true_cycling"]
    assert time[cycling].quantile(0.95) < 0.02
    assert co.metrics.kendall(time[~cycling], adata.obs["true_geodesic"][~cycling]) > 0.85
    assert ((adata.obs["cpvgti_path"] == "path_0") == cycling).mean() > 0.93


def test_lanes_that_part_and_meet_again_are_no_loop():
    adata = drawn(arc((0, 0), 0.5, 0), arc((0, 0), 0.5, 1), segment((1, 0), (3, 0)))
    co.tl.cpvgti(adata)
    assert not result(adata)["paths"]["loop"].any()


@pytest.mark.parametrize("seed", range(3))
def test_a_lineage_that_curls_back_is_no_loop(seed):
    stem, bend = segment((-1.5, -1), (0, -1)), arc((0, 0), -0.25, 0.25)
    adata = drawn(stem, bend, segment((0, 1), (-1.5, 1)), seed=seed)
    co.tl.cpvgti(adata, groupby="piece", n_neighbors=40)
    assert list(result(adata)["paths"]["label"]) == ["0 → 2"]


def test_a_lineage_can_end_in_a_loop():
    adata = drawn(segment((-4, 0), (-1, 0), 250), arc((0, 0), 0, 1))
    co.tl.cpvgti(adata, groupby="piece")
    assert list(result(adata)["paths"]["loop"]) == [True, False]
    time = adata.obs.groupby("piece", observed=True)["cpvgti_pseudotime"]
    assert time.quantile(0.95)["0"] < time.quantile(0.1)["1"]
    check_contract(adata)


def test_a_root_in_the_middle_feeds_both_sides():
    adata = drawn(segment((0, 0), (2, 1), 250), segment((0, 0), (-2, 1), 250))
    co.tl.cpvgti(adata, groupby="piece")
    assert sorted(end for _, end in lineages(adata)) == ["0", "1"]


@pytest.mark.parametrize("seed", range(3))
def test_a_short_branch_is_a_lineage_and_a_bulge_is_not(seed):
    for reach, ends in [(0.8, ["0", "1"]), (0.15, ["0"])]:
        spur = segment((1.5, 0), (1.5 + reach, reach), 120)
        adata = drawn(segment((0, 0), (5, 0), 700), spur, noise=0.015, seed=seed)
        co.tl.cpvgti(adata, groupby="piece")
        assert [end for _, end in lineages(adata)] == ends


def test_a_lineage_is_kept_whose_arrows_lean_backward():
    points, arrows = segment((1.5, 0), (1.5, 3), 300)
    adata = drawn(segment((0, 0), (5, 0), 500), (points, [1, 0] - 0.25 * arrows))
    co.tl.cpvgti(adata, groupby="piece")
    assert lineages(adata) == [("0", "0"), ("0", "1")]


def test_a_path_that_only_resamples_find_is_warned_of(monkeypatch):
    assert not warned(fitted("cycle_tree", 1000, 400), "of the resamples find")

    def without_the_first_two_paths(candidates, others):
        (part,) = candidates[0].parts
        rest = {"paths": part.paths[2:], "agreements": part.agreements[2:]}
        return replace(candidates[0], parts=[replace(part, **rest)])

    monkeypatch.setattr(fit, "most_typical", without_the_first_two_paths)
    adata = co.tl.cpvgti(simulated("cycle_tree", 1000, n_genes=400), copy=True)
    assert warned(adata, "100% of the resamples find a loop")
    assert warned(adata, "100% of the resamples find more lineages")


@pytest.mark.parametrize("seed", range(2))
def test_a_tree_whose_cells_keep_cycling_is_found_without_the_cycle(seed):
    adata = co.datasets.simulate_trajectory(shape="tree", keep_cycling=True, rng=seed)
    co.tl.cyclum(add_velocity(adata))
    co.tl.remove_cycle(adata)
    co.tl.cpvgti(adata, vkey="velocity_cycle_removed", groupby="clusters")
    assert (result(adata)["paths"]["loop"].sum(), lineages(adata)) == SHAPES["tree"]
    assert co.metrics.kendall(adata.obs["cpvgti_pseudotime"], adata.obs["true_geodesic"]) > 0.8


def test_a_rare_branch_survives_the_sketch(monkeypatch):
    adata = simulated("trifurcation", 4000)
    rare = (adata.obs["true_edge"] == "Precursor->Oligodendrocyte").to_numpy()
    adata = adata[~rare | (np.arange(adata.n_obs) % 20 == 0)].copy()
    monkeypatch.setattr(space, "SKETCH_CELLS", 800)
    co.tl.cpvgti(adata, groupby="clusters")
    assert [end for _, end in lineages(adata)] == ["Astrocyte", "Neuron", "Oligodendrocyte"]
    check_contract(adata)


@pytest.mark.parametrize("shape", ["line", "bifurcation", "loop"])
def test_shuffled_velocity_gives_no_confidence(shape):
    adata = simulated(shape)
    adata.layers["velocity"] = np.random.default_rng(0).permutation(adata.layers["velocity"])
    co.tl.cpvgti(adata)
    assert not result(adata)["has_direction"]
    assert not result(adata)["paths"]["loop"].any()
    assert (result(adata)["paths"]["support"] < 0.2).all()
    assert warned(adata, "says nothing about direction")


def test_velocity_that_only_points_inward_gives_no_confidence():
    adata = simulated()
    adata.layers["velocity"] = adata.layers["Ms"].mean(axis=0) - adata.layers["Ms"]
    co.tl.cpvgti(adata)
    assert (result(adata)["paths"]["support"] < 0.5).all()


def test_root_is_followed_against_the_velocity_and_the_conflict_reported():
    adata = simulated("line", n_genes=400)
    co.tl.cpvgti(adata, groupby="clusters", root="Neuron")
    assert lineages(adata) == [("Neuron", "Progenitor")]
    assert co.metrics.kendall(adata.obs["cpvgti_pseudotime"], adata.obs["true_geodesic"]) < -0.85
    assert warned(adata, "conflicts with")
    co.tl.cpvgti(adata, root=adata.obs["true_geodesic"].idxmin())
    assert co.metrics.kendall(adata.obs["cpvgti_pseudotime"], adata.obs["true_geodesic"]) > 0.85
    assert not len(result(adata)["warnings"])


def test_several_named_roots():
    adata = simulated()
    co.tl.cpvgti(adata, groupby="clusters", root=["Glia", "Progenitor"])
    assert lineages(adata) == [("Glia", "Neuron"), ("Progenitor", "Neuron")]
    check_contract(adata)


def test_terminals_leave_other_branches_off_the_paths():
    adata = simulated(n_genes=400)
    co.tl.cpvgti(adata, groupby="clusters", terminals=["Glia"])
    assert lineages(adata) == [("Progenitor", "Glia")]
    assert adata.obs["cpvgti_path"][adata.obs["clusters"] == "Neuron"].isna().all()
    check_contract(adata)
    co.tl.cpvgti(adata, groupby="clusters", terminals="Progenitor")
    assert {end for _, end in lineages(adata)} == {"Progenitor"}
    assert warned(adata, "conflicts with")


@pytest.mark.parametrize("velocity", ["reversed", "shuffled"])
def test_sampling_times_give_the_direction(velocity):
    adata, rng = simulated(n_genes=400), np.random.default_rng(0)
    arrows = adata.layers["velocity"]
    adata.layers["velocity"] = -arrows if velocity == "reversed" else rng.permutation(arrows)
    noisy = adata.obs["true_geodesic"] + rng.normal(0, 0.3, adata.n_obs)
    adata.obs["day"] = pd.qcut(noisy, 3, labels=["E9", "E10", "E11"])
    co.tl.cpvgti(adata, groupby="clusters", time_key="day")
    assert lineages(adata) == FORK
    assert warned(adata, "conflicts with" if velocity == "reversed" else "your arguments alone")


def test_uninformative_times_are_not_used():
    adata = simulated()
    adata.obs["day"] = np.random.default_rng(0).integers(3, size=adata.n_obs)
    co.tl.cpvgti(adata, groupby="clusters", time_key="day")
    assert warned(adata, "was not used")
    pd.testing.assert_frame_equal(adata.obsm["cpvgti_paths"], fitted().obsm["cpvgti_paths"])


@pytest.mark.parametrize("seed", range(2))
def test_the_papers_parameters_act(seed):
    def edges(**settings):
        adata = drawn(segment((0, 0), (2, 0), 600), noise=0.06, seed=seed)
        co.tl.cpvgti(adata, **settings)
        return result(adata)["edges"], np.asarray(result(adata)["centers"])

    assert len(edges(n_neighbors=2)[0]) < len(edges()[0])
    assert len(set(edges(n_populations=10)[0]["source"])) == 10
    table, centers = edges(scaling=2, distance_weight=0.5)
    source, target = (centers[table[end].astype(int)] for end in ("source", "target"))
    length = np.linalg.norm(target - source, axis=1)
    expected = 2 * (1 - table["cosine"] + 0.5 * length / length.max()) ** 2
    np.testing.assert_allclose(table["weight"], expected)


def test_population_graph_carries_the_result():
    adata = fitted("cycle_tree", 1000, 400)
    graph = co.get.population_graph(adata)
    loop = nx.DiGraph([(a, b) for a, b, paths in graph.edges(data="paths") if "path_0" in paths])
    assert len(nx.find_cycle(loop)) == len(loop) > 5
    assert all(graph[a][b]["weight"] < graph[b][a]["weight"] for a, b in loop.edges)
    leaving = sorted(total for _, total in graph.out_degree(weight="probability"))
    # The walk stops in the terminal states, and goes on from everywhere else.
    assert set(np.round(leaving, 9)) == {0, 1}
    stops = [node for node, total in graph.out_degree(weight="probability") if not total]
    assert {graph.nodes[node]["label"] for node in stops} == {"Glia", "Neuron"}


@pytest.mark.parametrize("seed", range(15))
def test_contract_holds_on_arbitrary_figures_and_arguments(seed):
    rng = np.random.default_rng(seed)
    pieces = [
        arc(rng.integers(-2, 3, 2), 0, rng.choice([-1, 0.6, 1]), rng.integers(30, 200))
        if rng.random() < 0.4
        else segment(rng.integers(-3, 4, 2), rng.uniform(-3, 3, 2), rng.integers(30, 120))
        for _ in range(rng.integers(1, 5))
    ]
    adata = drawn(*pieces, noise=rng.choice([0, 0.03, 0.3]), seed=seed)
    cells = rng.choice(adata.obs_names, 4, replace=False).tolist()
    co.tl.cpvgti(
        adata,
        root=cells[: rng.choice([0, 0, 1, 2])],
        terminals=cells[2 : 2 + rng.choice([0, 0, 1, 2])],
        n_populations=["auto", "auto", 2, 7][rng.integers(4)],
        n_neighbors=rng.choice([1, 15]),
        scaling=rng.choice([0.3, 3, 10]),
        distance_weight=rng.choice([0, 2, 50]),
    )
    check_contract(adata)
