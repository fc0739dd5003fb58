"""Write a tool's results in one step, in a form that files can hold, and read them back."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .columns import suggestion
from .keys import Keys, keys_of
from .migrations import FORMAT_VERSION, migrate
from .ownership import (
    check_places,
    fit_number,
    is_mixed,
    is_present,
    recognised_places,
    tool_of,
    written_places,
)
from .values import digest, loaded, plain

if TYPE_CHECKING:
    from anndata import AnnData


def check_key(adata: AnnData, key: str, tool: str) -> None:
    """Refuse, before any work, a `key_added` whose slots are not this tool's to replace."""
    check_places(adata, key, tool)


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
    layer_params: Mapping[str, Any] | None = None,
    sources: Mapping[str, str] | None = None,
    fit_id: Any = None,
    copy: bool = False,
) -> AnnData | None:
    """Replace a tool's result whole; if anything interrupts, leave the object as it was.

    `uns` goes to `adata.uns[key]`. Columns are arrays or `Categorical`s in the order of the cells
    or genes. A slot given as `None` is removed, so name every slot that the tool can write.
    `layer_params` maps a velocity layer to the settings that scvelo looks for in `uns`.
    `sources` maps the key of each earlier result that this one was computed from to its `id`.
    `fit_id` is the `id` of the fit whose model placed the cells, if that is not this result's own:
    results that share it may be concatenated.
    Returns the copy if `copy`, else `None`.
    """
    slots = {"obs": obs or {}, "var": var or {}, "obsm": obsm or {}, "layers": layers or {}}
    beside = {f"{name}_params": plain(value) for name, value in (layer_params or {}).items()}
    named = slots | {"uns": beside}
    check_places(adata, key, tool, ((part, name) for part in named for name in named[part]))
    written = {
        part: [name for name, value in values.items() if value is not None]
        for part, values in slots.items()
    }
    record = plain({**uns, "sources": sources or {}})
    columns = {name: pd.Series(slots["obs"][name]) for name in written["obs"]}
    record |= {
        "tool": tool,
        "format_version": FORMAT_VERSION,
        "id": blake2b(digest({"uns": record, "obs": columns}), digest_size=8).hexdigest(),
        "slots": plain({part: names for part, names in written.items() if names}),
    }
    if written["obs"] or written["obsm"] or written["layers"]:
        record["fit_id"] = fit_id or record["id"]
        numbers = np.full((adata.n_obs, 1), fit_number(record["fit_id"]))
        slots["obsm"] = {**slots["obsm"], Keys(key).fit_id: numbers}

    if adata.isbacked and (copy or adata.is_view):
        raise ValueError(
            "A backed object cannot be copied, nor a view of one changed. Use `copy=False` on "
            "the whole object, or call `.to_memory()` first."
        )
    if copy:
        adata = adata.copy()
    elif adata.is_view:
        adata._init_as_actual(adata.copy())

    entries = {**dict.fromkeys(_outdated_colors(adata, slots["obs"])), **beside, key: record}
    changes = {"obsm": slots["obsm"], "layers": slots["layers"], "uns": entries}
    tables = {part: getattr(adata, part) for part in ("obs", "var") if slots[part]}
    before = {
        part: {name: getattr(adata, part).get(name) for name in values}
        for part, values in changes.items()
    }
    try:
        for part, table in tables.items():
            # A lazy table stays lazy: that is all that stops anndata from writing over, and so
            # erasing, the store that the object reads from.
            setattr(adata, part, _updated(table.copy(deep=False), slots[part]))
        for part, values in changes.items():
            _updated(getattr(adata, part), values)
    except BaseException:
        for part, table in tables.items():
            setattr(adata, part, table)
        for part, values in before.items():
            _updated(getattr(adata, part), values)
        raise
    return adata if copy else None


def _outdated_colors(adata: AnnData, columns: Mapping[str, Any]) -> list[str]:
    """Lists of colours that would be matched, by position, to other categories than before."""
    return [
        f"{name}_colors"
        for name, value in columns.items()
        if name in adata.obs.columns
        and not isinstance(adata.uns.get(f"{name}_colors", {}), Mapping)
        and _categories(adata.obs[name]) != _categories(value)
    ]


def _categories(column: Any) -> list[str]:
    return list(getattr(getattr(column, "dtype", None), "categories", []))


def _updated(container: Any, values: Mapping[str, Any]) -> Any:
    for name, value in values.items():
        if value is not None:
            container[name] = value
        elif name in container:
            # A lazy table deletes through the xarray dataset that it wraps.
            del (container.ds if hasattr(type(container), "ds") else container)[name]
    return container


def read_record(adata: AnnData, key: str, tool: str) -> dict[str, Any]:
    """A tool's entry in `uns`, in memory and in the current format."""
    if tool_of(adata.uns.get(key)) != tool:
        raise KeyError(f"There is no result in adata.uns[{key!r}]. {_advice(adata, key, tool)}")
    _refuse_mixed(adata, key)
    record = loaded(adata.uns[key])
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"adata.uns[{key!r}] was written by a newer cellorbit (format "
            f"{record['format_version']}; this one reads up to {FORMAT_VERSION}). Please upgrade."
        )
    return migrate(record, tool)


def _advice(adata: AnnData, key: str, tool: str) -> str:
    if recognised_places(adata, keys_of(tool, key)):
        return (
            f"Its columns are still there, as after a `concat`, which drops `uns`. Results of "
            f"separate fits cannot be joined: run `co.tl.{tool}` again on this object."
        )
    others = [name for name, record in adata.uns.items() if tool_of(record) == tool]
    return f"Run `co.tl.{tool}` first." + (f" {suggestion(key, others)}" if others else "")


def _refuse_mixed(adata: AnnData, key: str) -> None:
    if is_mixed(adata, key):
        raise ValueError(
            f"adata.uns[{key!r}] is not the result of one fit to all these cells, as happens when "
            f"objects are joined by `concat`. Run `co.tl.{tool_of(adata.uns[key])}` again on this "
            f"object, and then the steps that follow it."
        )


def read_result(adata: AnnData, key: str, tool: str) -> dict[str, Any]:
    """A tool's record, if its slots are all there and what it was computed from is current."""
    record = read_record(adata, key, tool)
    for part, name in written_places(record):
        if not is_present(adata, (part, name)):
            raise KeyError(
                f"adata.{part}[{name!r}] is gone: it was deleted, or dropped by a `concat`. "
                f"Run `co.tl.{tool}` again."
            )
    if (replaced := _replaced_source(adata, record)) is not None:
        raise ValueError(
            f"adata.uns[{key!r}] was computed from an earlier {replaced!r} result, which has since "
            f"been replaced. Run `co.tl.{tool}` again, after any step between the two."
        )
    return record


def _replaced_source(adata: AnnData, record: Mapping[str, Any]) -> str | None:
    for key, identity in record.get("sources", {}).items():
        source = adata.uns.get(key)
        if tool_of(source) is None:
            continue
        _refuse_mixed(adata, key)
        if loaded(source["id"]) != loaded(identity):
            return key
        if (replaced := _replaced_source(adata, source)) is not None:
            return replaced
    return None
