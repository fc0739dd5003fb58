"""The command line, what importing costs, and which way imports run."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from cycle_data import array, counts

import cellorbit as co
from cellorbit.__main__ import main

SOURCE = Path(co.__file__).parent
FORBIDDEN = {
    "_core": (
        "anndata",
        "scanpy",
        "scvelo",
        "pandas",
        "matplotlib",
        ".tl",
        ".pl",
        ".get",
        "._adata",
    ),
    "_core/cyclum": ("._core.cpvgti",),
    "_core/cpvgti": ("._core.cyclum",),
    "_adata": (".tl", ".pl", ".get"),
    "get": (".tl", ".pl"),
    "tl": (".pl", ".get"),
    "pl": (".tl",),
}


def imports(path):
    package = ".".join(path.relative_to(SOURCE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".removeprefix("cellorbit") for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_run_one_way(folder):
    names = {name for path in (SOURCE / folder).rglob("*.py") for name in imports(path)}
    assert names
    assert not [name for name in names if name.startswith(FORBIDDEN[folder])]


def test_importing_loads_neither_torch_nor_scvelo():
    code = "import sys, cellorbit; print({'torch', 'scvelo', 'scanpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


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
