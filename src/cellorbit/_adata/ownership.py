"""The one rule for slots: a tool replaces what its own earlier result owns, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .keys import Keys, Place, keys_of
from .values import loaded

if TYPE_CHECKING:
    from anndata import AnnData


def tool_of(record: Any) -> str | None:
    """The tool that wrote an entry of `uns`, if one of ours did."""
    ours = isinstance(record, Mapping) and ("format_version" in record or "slots" in record)
    return loaded(record.get("tool")) if ours else None


def is_present(adata: AnnData, place: Place) -> bool:
    """Whether the object has this slot."""
    part, name = place
    container = getattr(adata, part)
    return name in (container.columns if part in {"obs", "var"} else container)


def written_places(record: Mapping[str, Any]) -> list[Place]:
    """The slots that a record lists as its own."""
    slots = loaded(record.get("slots", {}))
    return [(part, str(name)) for part, names in slots.items() for name in names]


def fit_number(identity: str) -> float:
    """A result's ID as a number that `concat` keeps exact, also where it fills in NaN."""
    return float(int(identity[:12], 16))


def is_mixed(adata: AnnData, key: str) -> bool:
    """Whether `uns[key]` does not describe all the cells, as after a `concat` of several fits."""
    record = adata.uns[key]
    # Merging `uns` by "same" or "unique" drops whatever differs between the fits.
    if "id" not in record:
        return True
    numbers = adata.obsm.get(Keys(key).fit_id)
    if numbers is None or "fit_id" not in record:
        return False
    # Some programs save `obsm` in single precision.
    own = np.float32(fit_number(loaded(record["fit_id"])))
    return bool((np.asarray(numbers, dtype=np.float32) != own).any())


def recognised_places(adata: AnnData, keys: Keys) -> set[Place]:
    """The slots that can be told to be the tool's without its record."""
    whole = [group for group in keys.signatures if all(is_present(adata, at) for at in group)]
    return set().union(*whole)


def owned_places(adata: AnnData, key: str, tool: str) -> set[Place]:
    """The slots that belong to an earlier result of this tool under this key."""
    keys = keys_of(tool, key)
    owned = recognised_places(adata, keys)
    if key in adata.uns and not is_mixed(adata, key):
        owned |= {*written_places(adata.uns[key]), ("obsm", keys.fit_id)}
    elif key in adata.uns or any(part != "var" for part, _ in owned):
        # The list of slots was lost in a `concat`, or is that of one fit among several.
        owned |= keys.places
    # scvelo keeps a velocity's settings beside it, and writes there itself.
    return owned | {("uns", f"{name}_params") for part, name in owned if part == "layers"}


def check_places(adata: AnnData, key: str, tool: str, more: Iterable[Place] = ()) -> None:
    """Raise `ValueError` if one of the tool's slots, or of `more`, holds something else."""
    places = keys_of(tool, key).places | set(more)
    if key in adata.uns and tool_of(adata.uns[key]) != tool:
        raise ValueError(
            f"adata.uns[{key!r}] holds something that is not a result of `tl.{tool}`. "
            f"Choose another `key_added`."
        )
    taken = sorted(at for at in places - owned_places(adata, key, tool) if is_present(adata, at))
    if taken:
        names = " and ".join(f"adata.{part}[{name!r}]" for part, name in taken)
        raise ValueError(
            f"There already is {names}, which `tl.{tool}` did not write and will not replace. "
            f"Choose another `key_added`, or rename what is there."
        )
