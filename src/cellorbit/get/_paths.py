"""Genes along the paths of `tl.cpvgti`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .._adata.columns import frame, require_key
from .._adata.keys import CpvgtiKeys
from .._adata.results import read_result

if TYPE_CHECKING:
    from anndata import AnnData

#: One name, or several.
Names = str | Sequence[str]
#: The column that each choice of `by` sorts the genes on.
SORTED_ON = {"specificity": "specificity", "r2": "r2", "fate": "fate_corr"}
#: The false discovery rate of a top list.
LEVEL = 0.05


def as_list(names: Names) -> list[str]:
    """One name or several as a list without repeats; an error if it is empty."""
    distinct = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if not distinct:
        raise ValueError("The list of names is empty.")
    return distinct


def path_aliases(record: Mapping[str, Any]) -> dict[str, list[str]]:
    """What each path answers to: its ID, its label, and the cell type that it ends in."""
    table, typed = record["paths"], "groupby" in record["params"]
    return {
        path: [path, row["label"], *([row["end"]] if typed and not row["loop"] else [])]
        for path, row in table.iterrows()
    }


def choose_paths(record: Mapping[str, Any], paths: Names | None) -> list[str]:
    """The IDs of the paths that the user named; by default all."""
    aliases = path_aliases(record)
    if paths is None:
        return list(aliases)
    chosen: list[str] = []
    for name in as_list(paths):
        require_key(name, [alias for own in aliases.values() for alias in own], "the paths")
        chosen += [path for path, own in aliases.items() if name in own]
    return list(dict.fromkeys(chosen))


@dataclass(frozen=True)
class Paths:
    """Some of the paths of a `tl.cpvgti` result."""

    record: Mapping[str, Any]
    ids: list[str]
    #: Cells x these paths.
    times: np.ndarray

    @classmethod
    def read(cls, adata: AnnData, key: str, paths: Names | None = None) -> Paths:
        """The named paths, or else all."""
        record = read_result(adata, key, "cpvgti")
        ids = choose_paths(record, paths)
        return cls(record, ids, frame(adata.obsm[CpvgtiKeys(key).paths])[ids].to_numpy(dtype=float))

    @property
    def table(self) -> pd.DataFrame:
        """Their rows in the table of paths."""
        return self.record["paths"].loc[self.ids]

    @property
    def loops(self) -> list[bool]:
        """Which of them are loops."""
        return self.table["loop"].tolist()

    @property
    def names(self) -> list[str]:
        """Short names: the cell types that they end in if those all differ, else their labels."""
        aliases = path_aliases(self.record)
        for which in (-1, 1):
            if len({own[which] for own in aliases.values()}) == len(aliases):
                return [aliases[path][which] for path in self.ids]
        return [f"{aliases[path][1]} ({path})" for path in self.ids]


def best_first(
    scores: pd.DataFrame, paths: Sequence[str], by: str = "specificity", most: int | None = None
) -> pd.DataFrame:
    """The rows of each path in turn, sorted; with `most`, the best that pass their test."""
    if most is not None:
        scores = scores[_passes(scores, by)]
    columns = list(dict.fromkeys([SORTED_ON[by], "r2"]))
    scores = scores.sort_values(columns, ascending=False, kind="stable")
    parts = [scores[scores["path"] == path].iloc[:most] for path in paths]
    return pd.concat(parts, ignore_index=True)


def _passes(scores: pd.DataFrame, by: str) -> pd.Series:
    """Which genes pass the test that belongs with an order."""
    if by == "fate":
        return (scores["fate_qval"] < LEVEL) & (scores["fate_corr"] > 0)
    changes = scores["qval"] < LEVEL
    if by == "r2":
        return changes
    return (scores["specificity"] > 0) | (scores["specificity"].isna() & changes)


def path_genes(
    adata: AnnData,
    *,
    paths: Names | None = None,
    by: Literal["specificity", "r2", "fate"] = "specificity",
    n_genes: int | None = None,
    key: str = "rank_path_genes",
) -> pd.DataFrame:
    """The genes of each path, best first.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.rank_path_genes`.
    paths
        Paths, by ID, by label or by the cell type that they end in; by default all.
    by
        `"specificity"` puts first the genes that set a path apart from the others, and `"r2"` those
        that change most clearly along it. Where there is only one path, both mean `"r2"`. `"fate"`
        puts first the drivers: the genes that go most with the probability of the path's fate.
    n_genes
        The most genes to keep for each path. Only genes that pass their test are kept, so there
        may be fewer: a `specificity` above 0, a `qval` below 0.05, or a positive `fate_corr` with a
        `fate_qval` below 0.05. By default, all genes that are still in the object are listed.
    key
        The `key_added` of the ranking.

    Returns
    -------
    A row for each path and gene, with `path`, its `label`, `gene`, and the scores that
    :func:`cellorbit.tl.rank_path_genes` describes.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="bifurcation")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> co.tl.rank_path_genes(adata)
    >>> drivers = co.get.path_genes(adata, paths="Neuron", by="fate", n_genes=5)
    >>> set(adata.var["true_role"][drivers["gene"]])
    {'lineage'}
    """
    require_key(by, SORTED_ON, "the choices for `by`")
    if n_genes is not None and n_genes < 1:
        raise ValueError(f"`n_genes` must be at least 1, not {n_genes}.")
    record = read_result(adata, key, "rank_path_genes")
    known = read_result(adata, record["params"]["key"], "cpvgti")
    table = record["table"].astype({"path": str, "gene": str})
    if by == "fate" and table["fate_corr"].isna().all():
        raise ValueError(
            f"adata.uns[{key!r}] has no drivers. They need two lineages with a shared trunk; use "
            f"`by='r2'` for one. If there are two, run `co.tl.rank_path_genes` again."
        )
    table = table[table["gene"].isin(adata.var_names)]
    table = best_first(table, choose_paths(known, paths), by, n_genes)
    table.insert(1, "label", known["paths"]["label"].loc[table["path"]].to_numpy())
    return table
