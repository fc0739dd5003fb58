"""The whole workflow in one command: `python -m cellorbit [FILE] [-o DIR]`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import anndata as ad
from matplotlib.figure import Figure

from . import datasets, pl, tl
from ._adata.columns import require_key
from ._adata.files import new_file, require_free, write
from ._adata.formats import read_file
from ._adata.results import read_result
from ._adata.splicing import add_velocity, has_splicing
from ._adata.velocity import default_velocity

#: Columns of `obs` that usually hold cell types, best first.
CELL_TYPES = ("cell_type", "celltype", "clusters", "leiden", "louvain")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the workflow, or exit with a message that says why it cannot be run."""
    parser = argparse.ArgumentParser(
        prog="python -m cellorbit",
        description="Find the cell cycle, remove it, and find the lineages. Writes a copy of the "
        "data with the results, and a figure.",
    )
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        help="an .h5ad, .zarr, .loom or 10x .h5 file; by default a simulation",
    )
    parser.add_argument("-o", "--out", type=Path, help="output folder; by default a new one here")
    parser.add_argument("--groupby", help="column of obs with the cell types, to name the paths")
    options = parser.parse_args(arguments)
    try:
        _run(options.file, options.out, options.groupby)
    except (KeyError, ValueError, OSError, MemoryError) as error:
        sys.exit(f"cellorbit: {_reason(error)}")


def _reason(error: Exception) -> str:
    return str(error.args[0] if isinstance(error, KeyError) else error)


def _run(file: Path | None, folder: Path | None, groupby: str | None) -> None:
    name = "simulated" if file is None else file.stem
    if folder is None:
        names = (f"cellorbit_{name}" + (f"_{n}" if n > 1 else "") for n in count(1))
        folder = next(path for path in map(Path, names) if not path.exists())
    result, picture = folder / f"{name}_cellorbit.h5ad", folder / f"{name}_cellorbit.png"
    require_free(result)
    require_free(picture)
    if folder.is_file():
        raise ValueError(f"{folder} is a file, but -o names a folder.")
    adata = datasets.simulate_trajectory() if file is None else read_file(file)
    if groupby is not None:
        require_key(groupby, adata.obs.columns, "adata.obs")
    complete = [column for column in CELL_TYPES if column in adata.obs]
    groupby = groupby or next((c for c in complete if adata.obs[c].notna().all()), None)

    has_cycle, has_paths = _analyse(adata, groupby)
    write(adata, result)
    with new_file(picture) as draft:
        _draw(adata, groupby, has_cycle, has_paths).savefig(draft, dpi=200)
    print(f"Wrote {result} and {picture}")


def _analyse(adata: ad.AnnData, groupby: str | None) -> tuple[bool, bool]:
    """Run each tool that the data allows; say whether there is a cycle, and whether paths."""
    has_paths = default_velocity(adata) is not None or has_splicing(adata)
    print(f"Fitting the cell cycle to {adata.n_obs} cells x {adata.n_vars} genes")
    try:
        tl.cyclum(adata)
    except ValueError as error:
        if not has_paths and "cyclum" not in adata.uns:
            raise
        print(f"Going on with{' the stored' if 'cyclum' in adata.uns else 'out a'} cycle: {error}")
    has_cycle = "cyclum" in adata.uns and read_result(adata, "cyclum", "cyclum")["has_cycle"]
    if has_cycle:
        print(f"{(adata.obs['cyclum_cycling'] > 0.5).mean():.0%} of the cells are cycling")
    try:
        if not has_paths:
            raise ValueError("There is no velocity, and there are no spliced counts.")
        _find_paths(adata, groupby, has_cycle)
    except (KeyError, ValueError, MemoryError) as error:
        if "cyclum" not in adata.uns:
            raise
        print(f"Going on without lineages: {_reason(error)}")
        if has_cycle:
            tl.remove_cycle(adata, vkey=None)
        return has_cycle, False
    return has_cycle, True


def _find_paths(adata: ad.AnnData, groupby: str | None, has_cycle: bool) -> None:
    if (vkey := default_velocity(adata)) is None:
        print("Estimating velocity with scvelo")
        vkey = add_velocity(adata)
    if has_cycle:
        tl.remove_cycle(adata, vkey=vkey)
    tl.cpvgti(adata, vkey="velocity_cycle_removed" if has_cycle else vkey, groupby=groupby)
    paths = read_result(adata, "cpvgti", "cpvgti")["paths"]
    print(paths[["label", "n_cells", "support"]].round(2).to_string())


def _draw(adata: ad.AnnData, groupby: str | None, has_cycle: bool, has_paths: bool) -> Figure:
    n_panels = max(has_cycle + has_paths, 1)
    figure = Figure(figsize=(5.5 * n_panels, 4.5), layout="constrained")
    axes = [part.subplots() for part in figure.subfigures(1, n_panels, squeeze=False).flat]
    if has_cycle:
        pl.cyclum(adata, color=groupby, ax=axes[0], show=False)
    if has_paths:
        pl.cpvgti(adata, ax=axes[-1], show=False)
    elif not has_cycle:
        pl.cycle_dimensions(adata, ax=axes[0], show=False)
    return figure


if __name__ == "__main__":
    main()
