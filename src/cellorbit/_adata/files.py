"""Save an object to a new file, whole or not at all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from .columns import frame
from .matrices import stored_x
from .values import loaded

if TYPE_CHECKING:
    from os import PathLike

    from anndata import AnnData


def write(adata: AnnData, path: str | PathLike[str]) -> None:
    """Save an object with its results to a new `.h5ad` file or `.zarr` store.

    This is the way to save an object from :func:`anndata.experimental.read_lazy`, which anndata
    refuses to write. Lazy matrices are copied a block at a time, and only the tables and `uns` are
    held in memory. An error leaves no file behind, and the object is not changed.

    Parameters
    ----------
    adata
        An object in memory, backed or lazy.
    path
        Where to save it. Nothing may be there yet, so the object's own source is never replaced.

    Examples
    --------
    >>> import anndata as ad
    >>> co.datasets.simulate_cycle(240, n_genes=400).write_zarr("cells.zarr")
    >>> adata = ad.experimental.read_lazy("cells.zarr")
    >>> co.tl.cyclum(adata)
    >>> co.write(adata, "results.zarr")
    >>> "cyclum_phase" in ad.read_zarr("results.zarr").obs
    True
    """
    import anndata as ad

    path = Path(path)
    if path.suffix not in {".h5ad", ".zarr"}:
        raise ValueError(f"The name must end in .h5ad or .zarr, but is {path.name!r}.")
    # Files that were read with pandas 3 hold its strings, which anndata writes only when told to.
    with new_file(path) as draft, ad.settings.override(allow_write_nullable_strings=True):
        writable = _writable(adata)
        (writable.write_h5ad if path.suffix == ".h5ad" else writable.write_zarr)(draft)


def require_free(path: Path) -> None:
    """Raise `FileExistsError` if something is at the path."""
    if path.exists():
        raise FileExistsError(f"Saving would overwrite {path}. Move it, or save somewhere else.")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which is moved to `path` once it is complete."""
    require_free(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".cellorbit_", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        require_free(path)
        draft.rename(path)


def _writable(adata: AnnData) -> AnnData:
    """A new object over the same matrices, with its tables in memory."""
    import anndata as ad

    raw, obs, var = adata.raw, _table(adata.obs), _table(adata.var)
    return ad.AnnData(
        stored_x(adata),
        obs=obs,
        var=var,
        uns=loaded(adata.uns),
        obsm=_slots(adata.obsm, obs.index),
        varm=_slots(adata.varm, var.index),
        obsp=_slots(adata.obsp),
        varp=_slots(adata.varp),
        layers=_slots(adata.layers),
        raw=None if raw is None else {"X": raw.X, "var": _table(raw.var), "varm": _slots(raw.varm)},
    )


def _slots(container: Mapping[str | None, Any], index: pd.Index | None = None) -> dict[str, Any]:
    """Matrices as they are; tables under the real names, which a lazy object may not have read."""
    slots = {name: value for name, value in container.items() if name is not None}
    for name, value in slots.items():
        if hasattr(value, "columns"):
            slots[name] = _table(value) if index is None else _table(value).set_axis(index)
    return slots


def _table(table: Any) -> pd.DataFrame:
    """A copy that anndata can write, and may change as it does."""
    # SeuratDisk leaves the names in a column "_index", which is reserved in files.
    table = frame(table).rename(columns={"_index": "original_index"})
    # So is the index's name, if a column of that name holds other values.
    name = table.index.name
    if name in table.columns and list(table[name]) != list(table.index):
        table = table.rename_axis(None)
    return table
