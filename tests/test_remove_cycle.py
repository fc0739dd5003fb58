from collections import Counter

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from cycle_data import TISSUE, angles, array, counts, fitted, logs, with_matrix, with_velocity
from scipy import sparse, stats
from sklearn.decomposition import PCA

import cellorbit as co
from cellorbit._core.blocks import Rows
from cellorbit._core.cyclum import removal, shrinkage


def removed(adata, **options):
    return array(co.tl.remove_cycle(adata, copy=True, **options).layers["cycle_removed"])


def swing(values, adata):
    """The mean amplitude of the rhythmic genes along the true phase."""
    cells, genes = adata.obs["true_cycling"].to_numpy(), adata.var["true_amplitude"].to_numpy() > 0
    values = array(values)[cells][:, genes]
    turns = np.exp(1j * adata.obs["true_phase"].to_numpy()[cells])
    return np.abs(turns @ (values - values.mean(axis=0))).mean() / cells.sum()


def test_the_papers_single_sinusoid_is_least_squares():
    adata = fitted()
    wave = np.c_[np.cos(angles(adata)), np.sin(angles(adata))]
    wave -= wave.mean(axis=0)
    expected = logs(adata) - wave @ np.linalg.lstsq(wave, logs(adata), rcond=None)[0]
    np.testing.assert_allclose(removed(adata, n_harmonics=1, genes="all"), expected, atol=1e-4)


def test_the_cycle_goes_and_gene_means_stay():
    adata = fitted()
    co.tl.remove_cycle(adata)
    layer, report = adata.layers["cycle_removed"], adata.uns["cycle_removed"]["report"]
    assert swing(layer, adata) < 0.05 * swing(logs(adata), adata)
    np.testing.assert_allclose(array(layer).mean(axis=0), logs(adata).mean(axis=0), atol=1e-4)
    assert (report["after"] < report["before"] / 4).all()
    assert "log1p" in adata.uns["cycle_removed"]["scale"]
    expected = PCA(1, svd_solver="full").fit_transform(array(layer))[:, 0]
    assert abs(np.corrcoef(adata.obsm["X_pca_cycle_removed"][:, 0], expected)[0, 1]) > 0.999


def test_a_sparse_matrix_gains_entries_in_corrected_genes_only():
    adata = fitted(n_genes=2000, depth=400, amplitude=2.0)
    co.tl.remove_cycle(adata)
    layer = adata.layers["cycle_removed"]
    other = ~adata.var_names.isin(adata.uns["cycle_removed"]["genes"].index)
    assert sparse.issparse(layer)
    assert other.mean() > 0.75
    np.testing.assert_allclose(array(layer)[:, other], logs(adata)[:, other], atol=1e-5)
    assert sc.pp.pca(with_matrix(adata, layer), n_comps=3, copy=True).obsm["X_pca"].shape[1] == 3


def test_in_tissue_dividing_cells_join_the_resting_ones_of_their_type():
    adata = fitted(**TISSUE)
    before, after = logs(adata), removed(adata)
    resting = adata.obs["cyclum_cycling"].to_numpy() <= 0.5
    first = (adata.obs["cell_type"] == "type 1").to_numpy()

    def gap(values, a, b):
        return np.linalg.norm(values[a].mean(axis=0) - values[b].mean(axis=0))

    np.testing.assert_allclose(after[resting], before[resting], atol=1e-5)
    for cells in (first, ~first):
        groups = (cells & resting, cells & ~resting)
        assert gap(after, *groups) < 0.25 * gap(before, *groups)
    assert gap(after, first & ~resting, ~first & ~resting) > 0.9 * gap(before, first, ~first)
    kept = removed(adata, keep_proliferation=True)
    assert gap(kept, resting, ~resting) == pytest.approx(gap(before, resting, ~resting), rel=1e-3)
    assert swing(kept, adata) < 0.1 * swing(before, adata)


def test_without_a_cycle_nothing_is_subtracted():
    adata = with_velocity(co.tl.cyclum(counts(amplitude=0.0), force=True, copy=True))
    co.tl.remove_cycle(adata)
    assert not adata.uns["cycle_removed"]["removed"]
    np.testing.assert_allclose(array(adata.layers["cycle_removed"]), logs(adata), atol=1e-5)
    np.testing.assert_array_equal(adata.layers["velocity_cycle_removed"], adata.layers["velocity"])
    assert np.abs(removed(adata, force=True, genes="all") - logs(adata)).max() > 0.1


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_state_and_velocity_lose_the_cycle_and_keep_the_lineage(convert):
    adata = with_velocity(fitted())
    old = np.log1p(adata.layers["Ms"]), adata.layers["velocity"] / (1 + adata.layers["Ms"])
    adata.layers["velocity"][:, 100] = np.nan
    adata.layers = {name: convert(adata.layers[name]) for name in ("Ms", "velocity")}
    co.tl.remove_cycle(adata)
    state, velocity = (array(adata.layers[f"{n}_cycle_removed"]) for n in ("Ms", "velocity"))
    for before, after in zip(old, (np.log1p(state), velocity / (1 + state)), strict=True):
        assert swing(after, adata) < 0.05 * swing(before, adata)
        np.testing.assert_allclose(after[:, -50:].mean(axis=0), before[:, -50:].mean(axis=0), 1e-3)
    np.testing.assert_allclose((velocity / (1 + state))[:, -50:], 0.8, atol=1e-3)
    assert np.isnan(velocity[:, 100]).all()
    assert not adata.var["velocity_cycle_removed_genes"].iloc[100]


def test_corrected_velocity_is_not_paired_with_an_uncorrected_state():
    adata = with_velocity(fitted())
    co.tl.remove_cycle(adata)
    with pytest.raises(ValueError, match="do not belong together"):
        co.tl.cpvgti(adata, vkey="velocity_cycle_removed", xkey="Ms")
    co.tl.remove_cycle(adata, vkey=None)
    assert "velocity_cycle_removed" not in adata.layers


def test_a_fit_stays_usable_after_normalising_and_selecting_genes():
    adata = fitted()
    adata.X = logs(adata)
    adata = adata[:, 20:300].copy()
    assert swing(removed(adata), adata) < 0.05 * swing(adata.X, adata)


def test_the_users_own_layer_is_not_overwritten():
    adata = fitted()
    adata.layers["counts"] = adata.X
    with pytest.raises(ValueError, match=r"already is adata\.layers\['counts'\]"):
        co.tl.remove_cycle(adata, key_added="counts")


def test_it_says_what_to_run_first():
    with pytest.raises(KeyError, match=r"Run `co\.tl\.cyclum` first"):
        co.tl.remove_cycle(counts())


@pytest.mark.parametrize("normalise", [False, True])
def test_selecting_genes_of_linear_input_does_not_change_its_logs(normalise):
    adata = fitted()
    expected = logs(adata)[:, :60]
    if normalise:
        sc.pp.normalize_total(adata)
    found = removed(adata[:, :60].copy())
    # Normalised values are brought to one total again, which is a small change.
    np.testing.assert_allclose(
        found.mean(axis=0), expected.mean(axis=0), atol=0.05 if normalise else 0.01
    )
    assert abs(np.corrcoef(found.mean(axis=1), adata.obs["cyclum_size"])[0, 1]) < 0.5


def with_true_cycle(adata):
    """A result that holds the simulation's own angles, so that only the removal is on trial."""
    co.tl.cyclum(adata, force=True)
    adata.obs["cyclum_pseudotime"] = adata.obs["true_phase"].fillna(1.0)
    adata.obs["cyclum_cycling"] = adata.obs["true_cycling"].astype(float)
    return adata


def tissue(rng, **sizes):
    """Logs of so many cells of each kind, such as `dividing_1=50`; and a mask for each kind."""
    adata = counts(n_cells=900, resting=0.5, n_types=2, rng=rng)
    state = np.where(adata.obs["true_cycling"], "dividing_", "resting_")
    adata.obs["kind"] = state + adata.obs["cell_type"].str[-1].astype(object)
    adata = with_matrix(adata, logs(adata))
    cells = [np.flatnonzero(adata.obs["kind"] == kind)[:n] for kind, n in sizes.items()]
    adata = adata[np.concatenate(cells)].copy()
    return adata, *((adata.obs["kind"] == kind).to_numpy() for kind in sizes)


@pytest.mark.parametrize(("rng", "n_resting"), [(0, 8), (1, 30), (2, 200)])
def test_dividing_cells_without_resting_kin_keep_their_means(rng, n_resting):
    adata, tumour, _ = tissue(rng, dividing_1=150, resting_2=n_resting)
    co.tl.remove_cycle(with_true_cycle(adata))
    after, record = adata.layers["cycle_removed"], adata.uns["cycle_removed"]
    assert np.abs((after - adata.X)[tumour].mean(axis=0)).max() < 0.05
    assert swing(after, adata) < 0.1 * swing(adata.X, adata)
    assert record["without_kin"] > 0.99
    kept = record["kept"]["after"] / record["kept"]["before"]
    assert kept["dividing_against_resting"] == pytest.approx(1, abs=0.02)
    assert kept["identity"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("rng", range(2))
def test_only_the_dividing_cells_with_kin_move_to_the_resting_level(rng):
    adata, tumour, dividing, resting = tissue(rng, dividing_1=120, dividing_2=120, resting_2=120)
    co.tl.remove_cycle(with_true_cycle(adata))
    after, record = adata.layers["cycle_removed"], adata.uns["cycle_removed"]
    rhythmic = adata.var["true_amplitude"] > 0
    old, new = ((m[dividing].mean(0) - m[resting].mean(0))[rhythmic] for m in (adata.X, after))
    assert np.linalg.norm(new) < 0.1 * np.linalg.norm(old)
    assert np.abs((after - adata.X)[tumour].mean(axis=0)).mean() < 0.02
    assert record["without_kin"] == pytest.approx(0.5, abs=0.05)
    shift = (after - adata.X)[~resting].mean(axis=0)[
        adata.var_names.get_indexer(record["genes"].index)
    ]
    np.testing.assert_allclose(record["genes"]["shift"], shift, atol=1e-4)


def test_a_few_markers_of_otherwise_equal_cells_are_neither_gained_nor_lost():
    adata, dividing, resting = tissue(0, dividing_1=150, resting_1=150)
    level = np.random.default_rng(0).normal(2, 0.3, adata.n_obs)
    adata.X[:, -1], adata.X[:, -2] = level * dividing, level * resting + 0.05 * level
    co.tl.remove_cycle(with_true_cycle(adata))
    assert adata.uns["cycle_removed"]["without_kin"] < 0.5
    assert np.abs((adata.layers["cycle_removed"] - adata.X)[dividing, -2:].mean(0)).max() < 0.1


def test_a_rhythm_of_one_type_is_not_subtracted_from_a_type_that_lacks_it():
    adata, first, second = tissue(0, dividing_1=150, dividing_2=150)
    noise = np.random.default_rng(0).normal(0, 0.2, (adata.n_obs, 2))
    wave = np.cos(adata.obs["true_phase"].to_numpy())
    adata.X[:, -1] = (2 + wave + noise[:, 0]) * first
    adata.X[:, -2] = 2 + wave * first + noise[:, 1]
    after = removed(with_true_cycle(adata))[:, -2:]
    assert not after[second, 1].any()
    assert after[first].std(axis=0).max() < 0.3
    assert after[second, 0].std() < 0.3


@pytest.mark.parametrize("rng", range(2))
def test_a_small_type_that_sits_in_one_phase_keeps_its_markers(rng):
    adata, many, _ = tissue(rng, dividing_1=200, resting_2=30)
    with_true_cycle(adata).obs["cyclum_cycling"] = 1.0
    # The small type is wrongly called cycling, and has its part of the circle to itself.
    adata = adata[~many | (adata.obs["true_phase"] > 2.5)].copy()
    many = adata.obs["true_cycling"].to_numpy()
    few = ~many
    steady = adata.var["true_amplitude"] == 0
    old, new = ((m[few].mean(0) - m[many].mean(0))[steady] for m in (adata.X, removed(adata)))
    assert new @ old / (old @ old) > 0.95


@pytest.mark.parametrize("trend", [0.15, 0.6])
def test_a_gradient_of_any_strength_is_kept(trend):
    adata = fitted(n_cells=400, trend=trend)
    position = adata.obs["true_trend"].to_numpy() - adata.obs["true_trend"].mean()
    steady = adata.var["true_amplitude"] == 0
    old, new = ((position @ m)[steady] for m in (logs(adata), removed(adata)))
    assert new @ old / (old @ old) > 0.9


def test_cells_outside_the_sketch_are_corrected_like_those_in_it(monkeypatch):
    adata, *_ = tissue(0, dividing_1=200, dividing_2=200, resting_2=200)
    expected = removed(with_true_cycle(adata))
    monkeypatch.setattr(removal, "SKETCH_CELLS", 180)
    co.tl.remove_cycle(adata)
    found = adata.layers["cycle_removed"]
    assert np.linalg.norm(found - expected) < 0.35 * np.linalg.norm(adata.X - expected)
    first = PCA(1, svd_solver="full").fit_transform(found)[:, 0]
    assert abs(np.corrcoef(adata.obsm["X_pca_cycle_removed"][:, 0], first)[0, 1]) > 0.99


def test_the_order_of_the_cells_does_not_matter():
    adata = fitted(**TISSUE)
    order = np.random.default_rng(0).permutation(adata.n_obs)
    np.testing.assert_allclose(removed(adata[order].copy()), removed(adata)[order], atol=1e-3)


def test_the_log_says_when_much_of_the_cycle_is_left(monkeypatch):
    adata, messages = fitted(), []
    monkeypatch.setattr("scanpy.logging.warning", messages.append)
    co.tl.remove_cycle(adata)
    assert not messages
    # The genes now go round twice in one turn of the angle, which a single sinusoid cannot follow.
    adata.obs["cyclum_pseudotime"] = angles(adata) / 2 + np.pi * (np.arange(adata.n_obs) % 2)
    co.tl.remove_cycle(adata, n_harmonics=1)
    assert "Much of the cycle is left" in messages[0]


@pytest.mark.parametrize("n_genes", [1, 2, 5])
def test_a_handful_of_genes_and_cells_can_be_corrected(n_genes):
    adata = fitted(**TISSUE)
    adata.X = logs(adata)
    assert np.isfinite(removed(adata[:40, :n_genes].copy())).all()


def test_shrinkage_is_the_posterior_mean_under_the_true_prior():
    rng = np.random.default_rng(0)
    z = rng.normal(size=20_000) * np.where(rng.random(20_000) < 0.2, 3.0, 1.0)
    null, real = 0.8 * stats.norm.pdf(z), 0.2 * stats.norm.pdf(z, scale=3)
    expected = real / (null + real) * 8 / 9
    found = shrinkage.kept_shares(z[None], np.ones(1))[0]
    assert np.abs((found - expected) * z).mean() < 0.12


def test_shrunk_coefficients_are_nearer_the_truth_than_least_squares():
    rng = np.random.default_rng(0)
    covariates = np.c_[np.ones(100), rng.normal(size=100)]
    terms = rng.normal(size=(100, 4)) + covariates[:, 1:]
    truth = rng.normal(size=(4, 1000)) * (np.arange(1000) < 100)
    values = terms @ truth + covariates @ rng.normal(size=(2, 1000)) + rng.normal(size=(100, 1000))
    sample = shrinkage.Sample(values.astype(np.float32))
    exact = np.linalg.lstsq(np.c_[terms, covariates], values, rcond=None)[0][:4]
    plain, shrunk = (shrinkage.regress(sample, terms, covariates, shrunk=s) for s in (False, True))
    np.testing.assert_allclose(plain, exact, atol=1e-4)
    assert np.linalg.norm(shrunk - truth) < 0.5 * np.linalg.norm(exact - truth)


def test_layers_on_disk_are_read_few_times(monkeypatch, tmp_path):
    with_velocity(fitted()).write_zarr(tmp_path / "cells.zarr")
    adata, passes, read = ad.experimental.read_lazy(tmp_path / "cells.zarr"), Counter(), Rows.map

    def counted(rows, *arguments):
        passes[getattr(rows.source, "name", None)] += 1
        return read(rows, *arguments)

    monkeypatch.setattr(Rows, "map", counted)
    co.tl.remove_cycle(adata)
    matrices = adata.X, adata.layers["Ms"], adata.layers["velocity"]
    assert [passes[matrix.name] for matrix in matrices] == [3, 1, 1]


def test_scvelo_draws_streams_from_the_corrected_layers():
    scv = pytest.importorskip("scvelo")
    adata = with_velocity(fitted())
    co.tl.remove_cycle(adata)
    sc.pp.neighbors(adata, use_rep="X_pca_cycle_removed", transformer="sklearn")
    adata.obsm["X_line"] = np.c_[adata.obs["true_trend"], np.cos(angles(adata))]
    vkey = "velocity_cycle_removed"
    scv.tl.velocity_graph(
        adata, vkey=vkey, xkey="Ms_cycle_removed", n_jobs=1, show_progress_bar=False
    )
    ax = scv.pl.velocity_embedding_stream(adata, basis="line", vkey=vkey, show=False)
    assert ax.patches
    # The simulated lineage runs along the first axis.
    assert (adata.obsm[f"{vkey}_line"][:, 0] > 0).mean() > 0.8
    plt.close(ax.figure)


def test_genes_with_vanishing_values_count_as_constant():
    """Cufflinks writes FPKM as small as 1e-45."""
    adata = fitted()
    adata.X = array(logs(adata)).astype(np.float32)
    adata.X[:, -20:] = 0
    clean = removed(adata.copy())
    adata.X[:, -20:] = 1e-44 * (2 + np.cos(angles(adata)[:, None] + np.arange(20)))
    np.testing.assert_allclose(removed(adata), clean, atol=1e-5)
