"""Write a tool's results in one step, in a form that files can hold, and read them back."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .columns import frame, suggestion
from .migrations import FORMAT_VERSION, migrate

if TYPE_CHECKING:
    from anndata import AnnData


def _plain(value: Any) -> Any:
    """A value as both h5ad and zarr store it and give it back. `None` is left out of mappings."""
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, pd.DataFrame):
        return _plain_frame(value)
    if isinstance(value, np.random.Generator | np.random.SeedSequence | np.random.BitGenerator):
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


def _loaded(value: Any) -> Any:
    """A stored value in memory: under `read_lazy`, arrays and tables in `uns` are lazy."""
    if isinstance(value, Mapping) and not hasattr(value, "to_memory"):
        return {name: _loaded(item) for name, item in value.items()}
    if hasattr(value, "to_memory"):
        return value.to_memory()
    value = value.compute() if hasattr(value, "compute") else value
    is_scalar = isinstance(value, np.generic | np.ndarray) and value.ndim == 0
    return value.item() if is_scalar else value


def _digest(value: Any) -> bytes:
    """Bytes that differ when the value does."""
    if isinstance(value, Mapping):
        parts = (str(name).encode() + _digest(item) for name, item in sorted(value.items()))
        return blake2b(b"".join(parts)).digest()
    if isinstance(value, pd.DataFrame | pd.Series):
        value = pd.util.hash_pandas_object(value, index=False).to_numpy()
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.dtype.kind != "O" else repr(value.tolist()).encode()
    return repr(value).encode()


def check_key(adata: AnnData, key: str, tool: str) -> None:
    """Refuse a `key_added` under which something other than this tool's result is stored."""
    if key in adata.uns and _tool_of(adata.uns[key]) != tool:
        raise ValueError(
            f"adata.uns[{key!r}] holds something that is not a result of `tl.{tool}`. "
            f"Choose another `key_added`."
        )


def _tool_of(record: Any) -> str | None:
    return _loaded(record.get("tool")) if isinstance(record, Mapping) else None


def store(
    adata: AnnData,
    key: str,
    tool: str,
    uns: Mapping[str, Any],
    *,
    obs: Mapping[str, Any] | None = None,
    var: Mapping[str, Any] | None = None,
    obsm: Mapping[str, Any] | None = None,
    layers: Mapping[str, Any] | None = None,
    sources: Mapping[str, str] | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Replace a tool's result whole; if anything interrupts, leave the object as it was.

    `uns` goes to `adata.uns[key]`. Columns are arrays or `Categorical`s in the order of the cells
    or genes. A slot given as `None` is removed, so name every slot that the tool can write.
    `sources` maps the key of each earlier result that this one was computed from to its `id`.
    Returns the copy if `copy`, else `None`.
    """
    check_key(adata, key, tool)
    slots = {"obs": obs or {}, "var": var or {}, "obsm": obsm or {}, "layers": layers or {}}
    written = {
        part: [name for name, value in values.items() if value is not None]
        for part, values in slots.items()
    }
    # `concat` drops `uns` and keeps the columns. One column alone is someone else's.
    taken = [name for name in written["obs"] if name in adata.obs.columns]
    if key not in adata.uns and len(taken) == 1:
        raise ValueError(f"There already is adata.obs[{taken[0]!r}]. Choose another `key_added`.")
    record = _plain({**uns, "sources": sources or {}})
    columns = {name: pd.Series(slots["obs"][name]) for name in written["obs"]}
    record |= {
        "tool": tool,
        "format_version": FORMAT_VERSION,
        "id": blake2b(_digest({"uns": record, "obs": columns}), digest_size=8).hexdigest(),
        "slots": _plain({part: names for part, names in written.items() if names}),
    }

    if adata.isbacked and (copy or adata.is_view):
        raise ValueError(
            "A backed object cannot be copied, nor a view of one changed. Use `copy=False` on "
            "the whole object, or call `.to_memory()` first."
        )
    if copy:
        adata = adata.copy()
    elif adata.is_view:
        adata._init_as_actual(adata.copy())

    # Colours of the old categories would be matched to the new ones by position.
    stale = {
        f"{name}_colors": None
        for name, value in slots["obs"].items()
        if f"{name}_colors" in adata.uns and _categories(adata.obs.get(name)) != _categories(value)
    }
    changes = {"obsm": slots["obsm"], "layers": slots["layers"], "uns": {**stale, key: record}}
    tables = {part: getattr(adata, part) for part in ("obs", "var") if slots[part]}
    before = {
        part: {name: getattr(adata, part).get(name) for name in values}
        for part, values in changes.items()
    }
    try:
        for part, table in tables.items():
            setattr(adata, part, _updated(frame(table).copy(deep=False), slots[part]))
        for part, values in changes.items():
            _updated(getattr(adata, part), values)
    except BaseException:
        for part, table in tables.items():
            setattr(adata, part, table)
        for part, values in before.items():
            _updated(getattr(adata, part), values)
        raise
    return adata if copy else None


def _categories(column: Any) -> list[str]:
    return list(getattr(getattr(column, "dtype", None), "categories", []))


def _updated(container: Any, values: Mapping[str, Any]) -> Any:
    for name, value in values.items():
        if value is not None:
            container[name] = value
        elif name in container:
            del container[name]
    return container


def read_record(adata: AnnData, key: str, tool: str) -> dict[str, Any]:
    """A tool's entry in `uns`, in memory and in the current format."""
    if _tool_of(adata.uns.get(key)) != tool:
        others = [name for name, record in adata.uns.items() if _tool_of(record) == tool]
        hint = f" {suggestion(key, others)}" if others else ""
        raise KeyError(f"There is no result in adata.uns[{key!r}]. Run `co.tl.{tool}` first.{hint}")
    record = _loaded(adata.uns[key])
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"adata.uns[{key!r}] was written by a newer cellorbit (format "
            f"{record['format_version']}; this one reads up to {FORMAT_VERSION}). Please upgrade."
        )
    return migrate(record, tool)


def read_result(adata: AnnData, key: str, tool: str) -> dict[str, Any]:
    """A tool's record, if its slots are all there and what it was computed from is current."""
    record = read_record(adata, key, tool)
    for part, names in record.get("slots", {}).items():
        container = getattr(adata, part)
        present = container.columns if part in {"obs", "var"} else container
        for name in names:
            if name not in present:
                raise KeyError(f"adata.{part}[{name!r}] is gone. Run `co.tl.{tool}` again.")
    if (replaced := _replaced_source(adata, record)) is not None:
        raise ValueError(
            f"adata.uns[{key!r}] was computed from an earlier {replaced!r} result, which has since "
            f"been replaced. Run `co.tl.{tool}` again, after any step between the two."
        )
    return record


def _replaced_source(adata: AnnData, record: Mapping[str, Any]) -> str | None:
    for key, identity in record.get("sources", {}).items():
        source = adata.uns.get(key)
        if _tool_of(source) is None:
            continue
        if _loaded(source["id"]) != _loaded(identity):
            return key
        if (replaced := _replaced_source(adata, source)) is not None:
            return replaced
    return None
