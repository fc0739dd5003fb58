"""Find genes by symbol or Ensembl ID, whatever the case or the ID's version."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .columns import frame, suggestion
from .markers import synonyms

if TYPE_CHECKING:
    from anndata import AnnData

#: A text column of `var` names the genes if at least this share of its values are distinct.
DISTINCT = 0.5


def _fold(name: object) -> str:
    text = str(name).strip().upper()
    return text.partition(".")[0] if text.startswith("ENS") else text


def gene_names(adata: AnnData) -> list[np.ndarray]:
    """Every way that the object names its genes: `var_names`, then columns of IDs or symbols."""
    names = [np.asarray(adata.var_names, dtype=object)]
    for _, column in frame(adata.var).items():
        is_text = pd.api.types.infer_dtype(column, skipna=True) in {"string", "categorical"}
        if is_text and column.nunique() > DISTINCT * adata.n_vars:
            names.append(column.astype(object).where(column.notna(), "").to_numpy())
    return names


def find_genes(
    adata: AnnData, wanted: Iterable[Sequence[str]], *, rank: np.ndarray | None = None
) -> np.ndarray:
    """The position of each wanted gene, given by one or more names; -1 where it is absent.

    An exact match in `var_names` comes first. Where several columns answer to one name, the one
    with the highest `rank` is taken, so that their order does not matter. No column is taken twice.
    """
    order = np.arange(adata.n_vars)[::-1] if rank is None else np.argsort(rank, kind="stable")
    namings = gene_names(adata)
    positions = order.tolist()
    exact = dict(zip(namings[0][order], positions, strict=True))
    folded: dict[str, int] = {}
    for names in reversed(namings):
        folded.update(zip(map(_fold, names[order]), positions, strict=True))
    folded.pop("", None)

    known, found, taken = synonyms(), [], set()
    for own in wanted:
        keys = [_fold(name) for name in own]
        keys += [other for key in keys for other in known.get(key, ())]
        hits = [exact.get(own[0]), *(folded.get(key) for key in keys)]
        found.append(next((hit for hit in hits if hit is not None and hit not in taken), -1))
        taken.add(found[-1])
    return np.array(found, dtype=int)


def require_genes(adata: AnnData, genes: Sequence[str]) -> np.ndarray:
    """The positions of genes that the user named; `KeyError` with near matches if one is absent."""
    distinct = list(dict.fromkeys(genes))
    found = dict(zip(distinct, find_genes(adata, [[gene] for gene in distinct]), strict=True))
    for gene, position in found.items():
        if position < 0:
            raise KeyError(f"There is no gene {gene!r}. {suggestion(gene, adata.var_names)}")
    return np.array([found[gene] for gene in genes], dtype=int)
