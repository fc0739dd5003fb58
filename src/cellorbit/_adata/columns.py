"""Columns and keys that the user names, with errors that suggest what was meant."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from anndata import AnnData


def listing(names: Iterable[Any], most: int = 5) -> str:
    """The first few names, quoted, for a message."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def suggestion(name: Any, options: Iterable[Any]) -> str:
    """A sentence that offers the near matches of `name`, or else the options."""
    folded = {str(option).lower(): option for option in options if option is not None}
    if close := get_close_matches(str(name).lower(), folded):
        return f"Did you mean {listing(folded[match] for match in close)}?"
    return f"There are: {listing(folded.values(), 8)}." if folded else "There are none."


def require_key(name: Any, options: Iterable[Any], where: str) -> None:
    """Raise `KeyError`, with near matches, unless `name` is one of the options."""
    options = list(options)
    if name not in options:
        raise KeyError(f"{name!r} is not in {where}. {suggestion(name, options)}")


def if_present(name: str | None, options: Any) -> str | None:
    """A name that an earlier step recorded, or `None` if it is not among the options now."""
    return name if name is not None and name in options else None


def frame(table: Any) -> pd.DataFrame:
    """A table such as `obs` as a DataFrame, also when the object was opened lazily."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def obs_column(adata: AnnData, name: str, *, allow_missing: bool = False) -> pd.Series:
    """A column of `obs`; missing values are an error unless allowed."""
    require_key(name, adata.obs.columns, "adata.obs")
    column = frame(adata.obs[[name]])[name]
    if not allow_missing and (n_missing := int(column.isna().sum())):
        raise ValueError(
            f"adata.obs[{name!r}] has {n_missing} missing values. Fill them in or drop the cells."
        )
    return column


def obs_groups(adata: AnnData, name: str, *, allow_missing: bool = False) -> pd.Categorical:
    """A column of `obs` as the categories that occur in it, with text for names."""
    groups = pd.Categorical(obs_column(adata, name, allow_missing=allow_missing))
    return groups.remove_unused_categories().rename_categories(str)


def var_flags(adata: AnnData, name: str) -> np.ndarray:
    """A boolean column of `var`. Where it is missing, as after an outer `concat`, it is false."""
    require_key(name, adata.var.columns, "adata.var")
    # A boolean column with gaps can only be saved as text or as numbers.
    column = frame(adata.var[[name]])[name].astype(object)
    true = column.isin([True, "True"])
    if not (true | column.isin([False, "False", "nan"]) | column.isna()).all():
        raise ValueError(f"adata.var[{name!r}] must be boolean.")
    return true.to_numpy(dtype=bool)


def per_gene(adata: AnnData, values: Any, argument: str) -> np.ndarray:
    """One value a gene, given as a column of `var`, a Series by gene name, or an array."""
    if isinstance(values, str):
        require_key(values, adata.var.columns, "adata.var")
        values = frame(adata.var)[values]
    elif isinstance(values, pd.Series) and not values.index.equals(adata.var_names):
        values = values.reindex(adata.var_names)
    if np.shape(values) != (adata.n_vars,) or pd.isna(values).any():
        raise ValueError(f"`{argument}` needs one value for each of the {adata.n_vars} genes.")
    return np.asarray(values)
