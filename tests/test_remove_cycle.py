import numpy as np
import pytest
import scanpy as sc
from cycle_data import TISSUE, angles, array, counts, fitted, logs, with_matrix, with_velocity
from scipy import sparse
from sklearn.decomposition import PCA

import cellorbit as co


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
