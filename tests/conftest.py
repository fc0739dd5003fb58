import os

import anndata as ad
import matplotlib as mpl
import numpy as np
import pytest
from scipy import sparse

mpl.use("Agg")


@pytest.fixture(scope="session")
def real():
    """The benchmarks' helpers (`load`, `load_with_velocity`), if the data is there."""
    if "CELLORBIT_DATA" not in os.environ:
        pytest.skip("CELLORBIT_DATA does not name a folder of real data")
    import _common

    return _common


def _array(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def _convert(adata, convert):
    adata = adata.copy()
    adata.X = convert(_array(adata.X))
    for name in [name for name in adata.layers if name is not None]:
        adata.layers[name] = convert(_array(adata.layers[name]))
    return adata


def _backed(adata, convert, folder):
    _convert(adata, convert).write_h5ad(folder / "backed.h5ad")
    return ad.read_h5ad(folder / "backed.h5ad", backed="r")


def _lazy(adata, convert, folder):
    _convert(adata, convert).write_zarr(folder / "lazy.zarr")
    return ad.experimental.read_lazy(folder / "lazy.zarr")


def _dask(values):
    import dask.array as da

    return da.from_array(values, chunks=(-(-len(values) // 3), -(-values.shape[1] // 2)))


CONTAINERS = {
    "dense64": lambda adata, _: _convert(adata, lambda values: values.astype(np.float64)),
    "csr": lambda adata, _: _convert(adata, sparse.csr_matrix),
    "csc_array": lambda adata, _: _convert(adata, sparse.csc_array),
    "view": lambda adata, _: _convert(adata, sparse.csr_array)[np.arange(adata.n_obs)],
    "backed_dense": lambda adata, folder: _backed(adata, np.asarray, folder),
    "backed_csr": lambda adata, folder: _backed(adata, sparse.csr_matrix, folder),
    "backed_csc": lambda adata, folder: _backed(adata, sparse.csc_matrix, folder),
    "dask_dense": lambda adata, _: _convert(adata, _dask),
    "lazy_csr": lambda adata, folder: _lazy(adata, sparse.csr_matrix, folder),
    "lazy_csc": lambda adata, folder: _lazy(adata, sparse.csc_matrix, folder),
}


@pytest.fixture(params=CONTAINERS)
def contain(request, tmp_path):
    """A function that gives a copy of an AnnData with its matrices in each container in turn."""
    return lambda adata: CONTAINERS[request.param](adata, tmp_path)


@pytest.fixture(params=["h5ad", "zarr"])
def reload(request, tmp_path):
    """A function that saves an AnnData and reads it back, in each file format in turn."""

    def save_and_read(adata):
        path = tmp_path / f"saved.{request.param}"
        getattr(adata, f"write_{request.param}")(path)
        return getattr(ad, f"read_{request.param}")(path)

    return save_and_read
