"""The files that the command line reads."""

from __future__ import annotations

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd


def read_file(path: Path) -> ad.AnnData:
    """A `.zarr`, `.loom` or 10x `.h5` file, or else an `.h5ad` file, in memory."""
    readers = {".zarr": ad.read_zarr, ".loom": _read_loom, ".h5": _read_10x}
    suffix = path.suffix.lower()
    try:
        return readers.get(suffix, ad.read_h5ad)(path)
    # Each library has its own errors for a file of another kind, down to a bare `Exception`.
    except Exception as error:
        kind = {".zarr": "a .zarr store", ".loom": "a .loom file", ".h5": "a 10x .h5 file"}
        raise ValueError(
            f"Cannot read {path} as {kind.get(suffix, 'an .h5ad file')}: {error}"
        ) from error


def _read_10x(path: Path) -> ad.AnnData:
    import scanpy as sc

    # The readers moved to `scanpy.io` in 1.13.
    return getattr(sc, "io", sc).read_10x_h5(path, gex_only=False)


def _read_loom(path: Path) -> ad.AnnData:
    # anndata has had no reader of its own since 0.14.
    import loompy

    with loompy.connect(str(path), "r", validate=False) as loom:
        layers = {name: layer.sparse().T.tocsr() for name, layer in loom.layers.items()}
        obs, obsm = _annotations(dict(loom.ca.items()), ("CellID", "obs_names"), loom.shape[1])
        var, varm = _annotations(dict(loom.ra.items()), ("Gene", "var_names"), loom.shape[0])
    return ad.AnnData(layers.pop(""), obs, var, obsm=obsm, varm=varm, layers=layers)


def _annotations(
    attributes: dict[str, np.ndarray], names: tuple[str, ...], length: int
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """A loom file's attributes as a table, indexed by the first of `names`, and as matrices."""
    index = next((attributes.pop(name) for name in names if name in attributes), np.arange(length))
    columns = {name: values for name, values in attributes.items() if values.ndim == 1}
    matrices = {name: values for name, values in attributes.items() if values.ndim > 1}
    return pd.DataFrame(columns, index=index.astype(str)), matrices
