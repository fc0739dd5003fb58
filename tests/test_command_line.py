"""`python -m cellorbit` on the files that its users have."""

import subprocess
import sys
import warnings

import anndata as ad
import h5py
import loompy
import matplotlib.pyplot as plt
import numpy as np
import pytest
from cycle_data import array, counts
from scipy import sparse

import cellorbit as co
from cellorbit.__main__ import main
from cellorbit._adata.formats import read_file
from cellorbit._adata.splicing import add_velocity


def test_with_no_file_the_simulated_lineages_are_found(tmp_path):
    subprocess.run([sys.executable, "-m", "cellorbit"], cwd=tmp_path, check=True)
    (result,), (figure,) = tmp_path.glob("*/*.h5ad"), tmp_path.glob("*/*.png")
    adata = ad.read_h5ad(result)
    assert sorted(adata.uns["cpvgti"]["paths"]["label"]) == [
        "Progenitor → Glia",
        "Progenitor → Neuron",
    ]
    assert adata.uns["cycle_removed"]["removed"]
    assert figure.read_bytes().startswith(b"\x89PNG")
    np.testing.assert_array_equal(adata.X, co.datasets.simulate_trajectory().X)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save_and_run(adata, *arguments):
        adata.write_h5ad("my $cells.h5ad")
        main(["my $cells.h5ad", *arguments])
        return ad.read_h5ad(max(tmp_path.glob("*/my $cells_cellorbit.h5ad")))

    return save_and_run


@pytest.mark.parametrize("amplitude", [1.0, 0.0])
def test_without_spliced_counts_only_the_cycle_is_fitted(run, amplitude):
    adata = run(counts(amplitude=amplitude))
    assert adata.uns["cyclum"]["has_cycle"] == ("cycle_removed" in adata.uns) == bool(amplitude)
    assert "cpvgti" not in adata.uns
    assert "cyclum" not in ad.read_h5ad("my $cells.h5ad").uns


def test_each_run_gets_a_new_folder(run, tmp_path):
    run(counts()), run(counts())
    assert len(list(tmp_path.glob("*/*.png"))) == 2


def test_without_markers_the_paths_are_still_found_and_no_gene_is_lost(run):
    source = co.datasets.simulate_trajectory(500, shape="bifurcation")[:, 60:].copy()
    source.layers["unspliced"][:, :50] = 0
    adata = run(source, "-o", "out", "--groupby", "clusters")
    assert sorted(adata.uns["cpvgti"]["paths"]["end"]) == ["Glia", "Neuron"]
    np.testing.assert_array_equal(adata.layers["spliced"], source.layers["spliced"])
    smoothed = array(adata.layers["Ms"]).mean(axis=0)
    assert not smoothed[:50].any()
    assert np.corrcoef(smoothed[50:], source.X[:, 50:].mean(axis=0))[0, 1] > 0.99


def test_what_cannot_be_done_ends_with_a_message(run, tmp_path):
    with pytest.raises(SystemExit, match=r"Cannot read absent\.h5ad"):
        main(["absent.h5ad"])
    with pytest.raises(SystemExit, match="Only 0 of the"):
        run(counts(process=None))
    (tmp_path / "my $cells_cellorbit.h5ad").hardlink_to("my $cells.h5ad")
    with pytest.raises(SystemExit, match="would overwrite"):
        main(["my $cells.h5ad", "-o", "."])
    assert not any(path.is_dir() for path in tmp_path.iterdir())


def test_the_cycle_is_saved_when_the_paths_fail(run):
    source = counts()
    source.layers = {"spliced": source.X, "unspliced": 0 * source.X}
    assert {"cyclum", "cycle_removed"} <= set(run(source).uns)


def test_a_stored_fit_and_the_users_moments_are_used(run):
    source = co.tl.cyclum(co.datasets.simulate_trajectory(500), copy=True)[:, 60:].copy()
    source.layers.update(Ms=source.layers["spliced"] + 0.5, Mu=source.layers["unspliced"] + 0.5)
    adata = run(source)
    assert adata.uns["cpvgti"]["params"]["vkey"] == "velocity_cycle_removed"
    np.testing.assert_array_equal(adata.layers["Ms"], source.layers["Ms"])


def test_an_earlier_result_is_never_replaced(run, tmp_path):
    run(counts(), "-o", "out")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    with pytest.raises(SystemExit, match="would overwrite"):
        run(counts()[:200].copy(), "-o", "out")
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_a_write_that_fails_leaves_no_file(tmp_path, monkeypatch):
    def fill_the_disk(adata, path):
        path.write_bytes(b"half")
        raise OSError("No space left")

    counts().write_h5ad(tmp_path / "cells.h5ad")
    monkeypatch.setattr(ad.AnnData, "write_h5ad", fill_the_disk)
    with pytest.raises(SystemExit, match="No space left"):
        main([str(tmp_path / "cells.h5ad"), "-o", str(tmp_path / "out")])
    assert not list((tmp_path / "out").iterdir())


def write_seurat(adata, path):
    adata.raw = adata
    adata.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        del file["raw/var"]
        var = file.create_group("raw/var")
        var["_index"] = var["features"] = np.array(adata.var_names, dtype="S")
        var.attrs.update({"_index": "features", "column-order": ["_index"]})
        var.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.1.0"})
    assert "_index" in ad.read_h5ad(path).raw.var


def write_loom(adata, path):
    genes, cells = (np.array(names, dtype=str) for names in (adata.var_names, adata.obs_names))
    layers = {"": array(adata.X).T, "ambiguous": array(adata.X).T}
    loompy.create(str(path), layers, {"Gene": genes}, {"CellID": cells, "X_umap": layers[""][:2].T})
    loaded = read_file(path)
    np.testing.assert_array_equal(array(loaded.layers["ambiguous"]), array(adata.X))
    assert loaded.obsm["X_umap"].shape == (adata.n_obs, 2)


def write_10x(adata, path):
    matrix, names = sparse.csr_matrix(adata.X, dtype="i4"), np.array(adata.var_names, dtype="S")
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix")
        group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
        group.update(shape=adata.shape[::-1], barcodes=np.array(adata.obs_names, dtype="S"))
        types = [b"Gene Expression"] * (adata.n_vars - 1) + [b"Antibody Capture"]
        group.create_group("features").update(
            name=names, id=names, feature_type=types, genome=[b"GRCh38"] * adata.n_vars
        )


FORMATS = {
    "seurat.h5ad": write_seurat,
    "cells.loom": write_loom,
    "cells.h5": write_10x,
    "cells.zarr": lambda adata, path: adata.write_zarr(path),
}


@pytest.mark.filterwarnings("ignore::anndata.OldFormatWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_analysed_and_saved_whole(name, tmp_path):
    source = counts()
    FORMATS[name](source.copy(), tmp_path / name)
    main([str(tmp_path / name), "-o", str(tmp_path / "out")])
    adata = ad.read_h5ad(next((tmp_path / "out").glob("*.h5ad")))
    assert adata.uns["cyclum"]["has_cycle"]
    assert (list(adata.obs_names), list(adata.var_names)) == (
        list(source.obs_names),
        list(source.var_names),
    )
    np.testing.assert_array_equal(array(adata.X), array(source.X))


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_of_another_kind_is_named(name, tmp_path):
    (tmp_path / name).write_text("gene,cell")
    with pytest.raises(SystemExit, match=f"Cannot read .*{name} as"):
        main([str(tmp_path / name)])


def test_kb_pythons_layers_give_the_same_velocity_and_the_users_slots_stay():
    expected = co.datasets.simulate_trajectory(300, n_genes=160)
    adata = expected.copy()
    spliced = adata.layers.pop("spliced")
    adata.layers.update(mature=spliced // 3, ambiguous=spliced - spliced // 3, Ms=spliced + 0.5)
    adata.layers["nascent"] = adata.layers.pop("unspliced")
    adata.obsm["X_pca"] = np.ones((300, 2))
    found, velocity = (each.layers[add_velocity(each)] for each in (adata, expected))
    np.testing.assert_allclose(found, velocity, atol=1e-4)
    np.testing.assert_array_equal(adata.layers["Ms"], spliced + 0.5)
    assert (adata.obsm["X_pca"] == 1).all()


def test_scvelo_draws_streams_from_the_output(run):
    adata = run(co.datasets.simulate_trajectory(400, n_genes=160))
    with warnings.catch_warnings():
        import scvelo as scv
    for suffix in ("", "_cycle_removed"):
        vkey = f"velocity{suffix}"
        scv.tl.velocity_graph(adata, vkey=vkey, xkey=f"Ms{suffix}", show_progress_bar=False)
        ax = scv.pl.velocity_embedding_stream(adata, vkey=vkey, basis="pca", show=False)
        assert np.isfinite(adata.obsm[f"{vkey}_pca"]).all()
        assert ax.patches
        plt.close("all")
