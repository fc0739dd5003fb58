"""Values in `uns`: as files can hold them, back in memory, and as a digest."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

_RANDOM = (
    np.random.Generator | np.random.SeedSequence | np.random.BitGenerator | np.random.RandomState
)


def plain(value: Any) -> Any:
    """A value as both h5ad and zarr store it and give it back. `None` is left out of mappings."""
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, pd.DataFrame):
        return _plain_frame(value)
    if isinstance(value, _RANDOM):
        return type(value).__name__
    if isinstance(value, list | tuple | pd.Index | pd.Series | np.ndarray):
        array = np.asarray(value)
        return array.astype(str).astype(object) if array.dtype.kind in "OUT" else array
    return value.item() if isinstance(value, np.generic) else value


def _plain_frame(table: pd.DataFrame) -> pd.DataFrame:
    # Which of pandas' string types can be written depends on the versions; objects always can.
    text = [name for name, dtype in table.dtypes.items() if isinstance(dtype, pd.StringDtype)]
    table = table.astype(dict.fromkeys(text, object))
    if isinstance(table.index.dtype, pd.StringDtype):
        table.index = table.index.astype(object)
    return table


def loaded(value: Any) -> Any:
    """A stored value in memory: under `read_lazy`, arrays and tables in `uns` are lazy."""
    if isinstance(value, Mapping) and not hasattr(value, "to_memory"):
        return {name: loaded(item) for name, item in value.items()}
    if isinstance(value, pd.DataFrame):
        return value
    if hasattr(value, "to_memory"):
        return value.to_memory()
    value = value.compute() if hasattr(value, "compute") else value
    is_scalar = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
    return value.item() if is_scalar else value


def digest(value: Any) -> bytes:
    """Bytes that differ when the value does."""
    if isinstance(value, Mapping):
        parts = (str(name).encode() + digest(item) for name, item in sorted(value.items()))
        return blake2b(b"".join(parts)).digest()
    if isinstance(value, pd.DataFrame | pd.Series):
        value = pd.util.hash_pandas_object(value, index=False).to_numpy()
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.dtype.kind != "O" else repr(value.tolist()).encode()
    return repr(value).encode()
