"""`tl.cpvgti` on what real tissue brings: dirt, unrelated types, batches and no velocity."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from cpvgti_data import add_velocity, fitted, lineages, simulated
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph
from test_cpvgti import FORK, check_contract, result, warned

import cellorbit as co

seeds = pytest.mark.parametrize("seed", range(2))


def counts(seed=0, shape="bifurcation", n_cells=900):
    return co.datasets.simulate_trajectory(n_cells, shape=shape, rng=seed)


def supported(adata):
    return list(result(adata)["paths"].query("support >= 0.5 and not loop")["label"])


def unplaced(adata):
    return adata.obs["cpvgti_pseudotime"].isna().to_numpy()


def fit(adata, velocity, **options):
    if velocity:
        co.tl.cpvgti(add_velocity(adata), groupby="clusters", **options)
    else:
        co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor", **options)
    check_contract(adata)


@seeds
@pytest.mark.parametrize("velocity", [True, False])
@pytest.mark.parametrize("n_strangers", [12, 80])
def test_strays_and_an_isolated_type_are_on_no_lineage(n_strangers, velocity, seed):
    adata, rng = counts(seed), np.random.default_rng(seed)
    mature = np.argsort(-adata.obs["true_geodesic"].to_numpy())[:n_strangers]
    strangers = adata[mature, rng.permutation(adata.n_vars)].copy()
    strangers.var_names, strangers.obs["clusters"] = adata.var_names, "Stranger"
    adata = ad.concat([adata, strangers], index_unique="-")
    fit(adata, velocity)
    assert lineages(adata) == FORK
    assert len(supported(adata)) == 2
    assert unplaced(adata)[-n_strangers:].all()
    assert unplaced(adata)[:-n_strangers].mean() < 0.03
    assert co.get.fates(adata)[-n_strangers:].isna().all(axis=None)
    assert warned(adata, f"{unplaced(adata).sum()} cells are on no lineage")
    assert warned(adata, "most of 'Stranger'")


@seeds
@pytest.mark.parametrize("velocity", [True, False])
def test_doublets_make_no_lineage_and_get_no_pseudotime(velocity, seed):
    adata, rng = counts(seed, n_cells=1500), np.random.default_rng(seed)
    paired, partner = rng.random(adata.n_obs) < 0.06, rng.permutation(adata.n_obs)
    for layer in ("spliced", "unspliced"):
        adata.layers[layer] += paired[:, None] * adata.layers[layer][partner]
    adata.X = adata.layers["spliced"].copy()
    fit(adata, velocity)
    assert lineages(adata) == FORK
    types = adata.obs["clusters"].to_numpy()
    unlike = paired & (types != types[partner]) & (types != "Precursor")
    assert unplaced(adata)[unlike & (types[partner] != "Precursor")].mean() > 0.6
    assert unplaced(adata)[~paired].mean() < 0.02


@pytest.mark.parametrize("depth", [1, 20])
def test_cells_in_transit_along_a_straight_line_are_no_doublets(depth):
    rng = np.random.default_rng(depth)
    time, (first, last) = rng.random(1000), depth * rng.lognormal(0, 1, (2, 300))
    adata = ad.AnnData(rng.poisson(np.outer(1 - time, first) + np.outer(time, last)).astype("f4"))
    co.tl.cpvgti(adata, vkey=None, root=str(time.argmin()))
    assert unplaced(adata).mean() < 0.02
    assert co.metrics.kendall(adata.obs["cpvgti_pseudotime"], time) > 0.85


@seeds
@pytest.mark.parametrize("velocity", [True, False])
def test_one_cell_type_has_no_path(velocity, seed, reload):
    adata, rng = counts(seed, n_cells=500), np.random.default_rng(seed)
    for layer in ("spliced", "unspliced"):
        adata.layers[layer] = rng.poisson(adata.layers[layer].mean(axis=0), adata.shape) * 1.0
    adata.X, adata.obs["clusters"] = adata.layers["spliced"], "Progenitor"
    fit(adata, velocity)
    assert unplaced(adata).all()
    assert not result(adata)["has_direction"]
    assert warned(adata, "There is no path")
    loaded = reload(adata)
    assert supported(loaded) == []
    assert co.get.fates(loaded).shape == (500, 0)
    with pytest.raises(ValueError, match="has no path"):
        co.tl.rank_path_genes(loaded)


@seeds
@pytest.mark.parametrize("kind", ["random signs", "smoothed noise"])
def test_a_velocity_that_is_smooth_but_means_nothing_supports_no_path(kind, seed):
    adata, rng = simulated(n_genes=400), np.random.default_rng(seed)
    adata.layers["velocity"] *= rng.choice([-1, 1], adata.n_vars)
    if kind == "smoothed noise":
        neighbours = kneighbors_graph(np.log1p(adata.layers["Ms"]), 30)
        adata.layers["velocity"] = neighbours @ rng.normal(size=adata.shape)
    co.tl.cpvgti(adata)
    assert supported(adata) == []
    assert not result(adata)["has_direction"]
    assert result(adata)["velocity_pvalue"] > 0.01


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_pure_loop_has_no_exit(seed):
    adata = add_velocity(counts(seed, "loop", 600))
    co.tl.cpvgti(adata)
    assert list(result(adata)["paths"]["loop"]) == [True]


@seeds
def test_the_roots_fates_follow_the_cells_that_reach_each_end(seed):
    adata, rng = simulated(n_cells=1500, rng=seed), np.random.default_rng(seed)
    glia = (adata.obs["true_edge"] == "Precursor->Glia").to_numpy()
    shares = []
    for kept in (1, 0.3):
        some = co.tl.cpvgti(adata[~glia | (rng.random(1500) < kept)], groupby="clusters", copy=True)
        types = some.obs["clusters"]
        shares.append(co.get.fates(some)["Progenitor → Glia"][types == "Progenitor"].mean())
        expected = (types == "Glia").sum() / types.isin(["Glia", "Neuron"]).sum()
        assert shares[-1] == pytest.approx(expected, abs=0.1)
    assert shares[1] < 0.6 * shares[0]


def test_paths_are_numbered_alike_under_every_seed():
    adata, orders = simulated("tree", 1000), set()
    for seed in range(3):
        co.tl.cpvgti(adata, rng=seed)
        table = pd.crosstab(adata.obs["cpvgti_path"], adata.obs["clusters"])
        orders.add(tuple(table[["Astrocyte", "Excitatory", "Inhibitory"]].idxmax()))
    assert len(orders) == 1
    assert result(fitted("tree", 1000, 400))["paths"]["label"].is_monotonic_increasing


@seeds
def test_an_integrated_embedding_hides_a_batch_effect_and_carries_the_velocity(seed):
    adata, rng = counts(seed), np.random.default_rng(seed)
    second = rng.random((adata.n_obs, 1)) < 0.5
    scale = np.where(second, rng.lognormal(0, 1, adata.n_vars), 1)
    for layer in ("spliced", "unspliced"):
        adata.layers[layer] = np.floor(adata.layers[layer] * scale + rng.random(adata.shape))
    logged = pd.DataFrame(np.log1p(add_velocity(adata).layers["Ms"]))
    centred = logged - logged.groupby(second[:, 0]).transform("mean")
    adata.obsm["X_integrated"] = PCA(10, random_state=0).fit_transform(centred)
    co.tl.cpvgti(adata, groupby="clusters")
    assert lineages(adata) != FORK
    co.tl.cpvgti(adata, groupby="clusters", use_rep="X_integrated")
    assert lineages(adata) == FORK
    assert len(supported(adata)) == 2
    assert result(adata)["paths"]["velocity_agreement"].min() > 0.4


@pytest.mark.parametrize("form", ["counts", "sparse logs", "scaled", "times"])
def test_paths_without_a_velocity(form):
    adata, options = counts(), {"root": "Progenitor"}
    logged = np.log1p(1e4 * adata.X / adata.X.sum(axis=1, keepdims=True))
    if form == "sparse logs":
        adata.X = sparse.csr_matrix(logged)
    elif form == "scaled":
        adata.X = (logged - logged.mean(axis=0)) / logged.std(axis=0)
    elif form == "times":
        noise = np.random.default_rng(0).normal(0, 0.3, adata.n_obs)
        adata.obs["day"], options = (
            (adata.obs["true_geodesic"] + noise).round(),
            {"time_key": "day"},
        )
    co.tl.cpvgti(adata, vkey=None, groupby="clusters", **options)
    assert lineages(adata) == FORK
    assert len(supported(adata)) == 2
    assert not len(result(adata)["warnings"])
    assert co.metrics.kendall(adata.obs["cpvgti_pseudotime"], adata.obs["true_geodesic"]) > 0.85
    assert result(adata)["paths"]["velocity_agreement"].isna().all()


def test_a_few_cells_at_the_tips_do_not_outvote_the_sampling_times():
    adata = counts()
    depth = adata.obs["true_geodesic"].rank(pct=True)
    day = (4 * depth).astype(int).clip(upper=3)
    adata.obs["day"] = day.mask(depth < 0.06, 3).mask(depth > 0.97, 0)
    co.tl.cpvgti(adata, vkey=None, groupby="clusters", time_key="day")
    assert {"Progenitor", "Precursor"} & set(result(adata)["paths"]["start"])
    assert any("hardly rises with" in message for message in result(adata)["warnings"])


def test_without_a_velocity_a_part_without_a_root_has_no_path():
    adata = counts(shape="disconnected")
    fit(adata, False)
    assert lineages(adata) == FORK
    assert unplaced(adata)[adata.obs["true_edge"] == "Monocyte->Macrophage"].all()


def test_ends_named_by_one_cell_have_support():
    adata = simulated(n_cells=2600, n_genes=400)
    last = adata.obs.groupby("clusters", observed=True)["true_geodesic"].idxmax()
    co.tl.cpvgti(adata, groupby="clusters", terminals=last["Glia"])
    assert lineages(adata) == FORK[:1]
    assert result(adata)["paths"]["support"].min() > 0.9


def test_a_cell_without_a_velocity_is_placed():
    adata = simulated()
    adata.layers["velocity"][7] = np.nan
    co.tl.cpvgti(adata, groupby="clusters")
    assert lineages(adata) == FORK
    np.testing.assert_allclose(
        adata.obs["cpvgti_pseudotime"], fitted().obs["cpvgti_pseudotime"], atol=0.1
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"vkey": None}, ValueError, "`root`.*`time_key`"),
        ({"use_rep": "X_scvi"}, KeyError, "Did you mean 'X_scVI'"),
        ({"use_rep": "X_scVI"}, ValueError, "NaN or infinite for 1 cells"),
    ],
)
def test_bad_arguments(arguments, error, message):
    adata = simulated()
    adata.obsm["X_scVI"] = np.where(np.arange(600)[:, None] == 3, np.nan, adata.X[:, :5])
    with pytest.raises(error, match=message):
        co.tl.cpvgti(adata, **arguments)
    assert "cpvgti" not in adata.uns
