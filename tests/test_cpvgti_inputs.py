"""`tl.cpvgti` on the objects that users have, and on those that it must refuse."""

import anndata as ad
import numpy as np
import pytest
from cpvgti_data import add_velocity, fitted, lineages, simulated
from scipy import sparse

import cellorbit as co


def assert_same(adata, expected, key="cpvgti"):
    assert lineages(adata, key) == lineages(expected)
    ours = adata.obsm[f"{key}_paths"].loc[expected.obs_names]
    np.testing.assert_allclose(ours, expected.obsm["cpvgti_paths"], atol=1e-3)


def test_every_container_gives_the_same_paths(contain):
    adata = contain(simulated())
    co.tl.cpvgti(adata, groupby="clusters")
    assert_same(adata, fitted())


@pytest.mark.parametrize("n_genes", [160, 900], ids=["exact axes", "randomised axes"])
def test_order_of_cells_and_genes_does_not_matter(n_genes):
    adata = add_velocity(co.datasets.simulate_trajectory(850, n_genes=n_genes, shape="bifurcation"))
    rng = np.random.default_rng(0)
    other = adata[rng.permutation(adata.n_obs), rng.permutation(n_genes)].copy()
    for each in (adata, other):
        co.tl.cpvgti(each, groupby="clusters")
    assert_same(other, adata)


def test_other_names_sparse_velocity_and_nan_columns():
    adata = simulated()
    velocity = adata.layers.pop("velocity")
    adata.layers["state"], adata.layers["arrows"] = adata.layers.pop("Ms"), velocity
    co.tl.cpvgti(adata, vkey="arrows", xkey="state", groupby="clusters")
    assert_same(adata, fitted())

    adata.layers["arrows"] = np.where(np.arange(adata.n_vars) % 2, velocity, np.nan)
    co.tl.cpvgti(adata, vkey="arrows", xkey="state", groupby="clusters")
    adata.layers["arrows"] = sparse.csr_matrix(np.nan_to_num(adata.layers["arrows"]))
    co.tl.cpvgti(adata, vkey="arrows", xkey="state", groupby="clusters", key_added="sparse")
    assert lineages(adata) == lineages(fitted())
    assert_same(adata, adata, "sparse")


def test_only_velocity_genes_count():
    adata = simulated()
    adata.var["velocity_genes"] = np.arange(adata.n_vars) % 2 == 0
    adata.layers["velocity"][:, 1::2] *= -50
    co.tl.cpvgti(adata, groupby="clusters")
    assert lineages(adata) == lineages(fitted())


def test_raw_counts_stand_in_for_moments():
    adata = simulated()
    del adata.layers["Ms"]
    co.tl.cpvgti(adata, groupby="clusters")
    assert adata.uns["cpvgti"]["params"]["xkey"] == "spliced"
    assert lineages(adata) == lineages(fitted())


def test_empty_cells_are_not_placed_and_change_nothing():
    clean = simulated()
    empty = clean[:20].copy()
    empty.obs_names = "empty_" + empty.obs_names
    empty.layers["Ms"][:] = empty.layers["velocity"][:] = 0
    adata = ad.concat([clean, empty])
    co.tl.cpvgti(adata, groupby="clusters")
    assert_same(adata, fitted())
    assert adata.obs.filter(like="cpvgti")[-20:].isna().all(axis=None)
    assert adata.obsm["cpvgti_fates"][-20:].isna().all(axis=None)
    assert any("20 cells" in message for message in adata.uns["cpvgti"]["warnings"])


def test_duplicate_cell_names_and_missing_groups():
    adata = simulated()
    adata.obs_names = ["cell"] * adata.n_obs
    adata.obs["clusters"] = adata.obs["clusters"].cat.remove_categories("Precursor")
    co.tl.cpvgti(adata, groupby="clusters")
    assert lineages(adata) == lineages(fitted())


def test_groupby_only_names_and_rng_repeats():
    adata, state = simulated(), np.random.get_state()[1].copy()  # noqa: NPY002
    adata.obsm["X_pca"] = np.ones((adata.n_obs, 2))
    again = co.tl.cpvgti(adata, rng=np.random.default_rng(0), copy=True)
    times, named = (np.sort(each.obsm["cpvgti_paths"], axis=1) for each in (again, fitted()))
    np.testing.assert_array_equal(times, named)
    assert "cpvgti" not in adata.uns
    assert (again.obsm["X_pca"] == 1).all()
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    other = co.tl.cpvgti(adata, rng=1, copy=True)
    assert not other.obsm["cpvgti_paths"].equals(again.obsm["cpvgti_paths"])


def test_a_new_result_replaces_the_old_one_whole():
    adata, loop = fitted(), simulated("loop")
    for layer in ("Ms", "velocity"):
        adata.layers[layer] = loop.layers[layer]
    co.tl.cpvgti(adata)
    assert "cpvgti_fates" not in adata.obsm
    assert list(adata.obs["cpvgti_path"].cat.categories) == ["path_0"]


@pytest.mark.parametrize("shape", ["cycle_tree", "disconnected"])
def test_result_survives_saving_and_subsetting(reload, shape):
    adata = simulated(shape, 1000)
    adata.obs["clusters"] = adata.obs["clusters"].cat.rename_categories({"Neuron": "G2/M $é"})
    co.tl.cpvgti(adata, groupby="clusters", root="Progenitor", terminals=["G2/M $é", "Glia"])
    loaded = reload(adata)[::3, :10]
    for name in ("paths", "routes", "populations", "edges"):
        assert loaded.uns["cpvgti"][name].to_dict() == adata.uns["cpvgti"][name].to_dict()
    np.testing.assert_array_equal(loaded.obsm["cpvgti_paths"], adata.obsm["cpvgti_paths"][::3])
    before, after = (co.get.population_graph(each) for each in (adata, loaded))
    assert list(after.edges(data=True)) == list(before.edges(data=True))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"vkey": "velocty"}, KeyError, "`vkey=None`.*deterministic.*mean 'velocity'"),
        ({"groupby": "cluster"}, KeyError, "Did you mean 'clusters'"),
        ({"groupby": "clusters", "root": "Progenitr"}, KeyError, "Did you mean 'Progenitor'"),
        ({"terminals": ["Glia"]}, KeyError, "pass its column as `groupby`"),
        ({"groupby": "clusters", "root": "Glia", "terminals": "Glia"}, ValueError, "both a root"),
        ({"time_key": "clusters"}, ValueError, "numbers or ordered categories"),
        ({"time_key": "true_phase"}, ValueError, "missing values"),
        ({"n_populations": 151}, ValueError, "from 2 to 150"),
        ({"n_populations": "many"}, ValueError, "n_populations"),
        ({"n_neighbors": 0}, ValueError, "n_neighbors"),
        ({"scaling": 0}, ValueError, "scaling"),
        ({"distance_weight": np.nan}, ValueError, "distance_weight"),
        ({"cycle_key": "mine"}, KeyError, "Run `co.tl.cyclum` first"),
        ({"key_added": "milestone_network"}, ValueError, "another `key_added`"),
    ],
)
def test_bad_arguments(arguments, error, message):
    adata = simulated()
    with pytest.raises(error, match=message):
        co.tl.cpvgti(adata, **arguments)
    assert list(adata.uns) == ["milestone_network"]
    assert not len(adata.obsm)
    assert not len(adata.obs.filter(like="cpvgti").columns)


@pytest.mark.parametrize(
    ("layer", "value", "message"),
    [
        ("velocity", 0, "zero or NaN"),
        ("Ms", np.nan, "NaN or infinite"),
        ("Ms", 1.5, "same state"),
        ("Ms", 0, "Too few cells"),
    ],
)
def test_bad_layers(layer, value, message):
    adata = simulated()
    adata.layers[layer][:] = value
    with pytest.raises(ValueError, match=message):
        co.tl.cpvgti(adata)


def test_too_few_cells_and_no_result():
    with pytest.raises(ValueError, match="Too few cells"):
        co.tl.cpvgti(simulated()[:29].copy())
    with pytest.raises(KeyError, match=r"Run `co\.tl\.cpvgti` first"):
        co.get.population_graph(simulated())
