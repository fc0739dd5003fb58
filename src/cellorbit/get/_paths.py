"""Genes along the paths of `tl.cpvgti`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .._adata.columns import frame, listing, require_key
from .._adata.gene_values import log_expression, read_genes, read_values  # noqa: F401
from .._adata.keys import CpvgtiKeys
from .._adata.results import read_result
from .._core.blocks import Rows, entries
from .._core.trends import GRID, Trend, bin_rows, smooth

if TYPE_CHECKING:
    from anndata import AnnData

#: One name, or several.
Names = str | Sequence[str]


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


def fit_trends(adata: AnnData, source: Rows, genes: Sequence[str], paths: Paths) -> list[Trend]:
    """The trends of some named genes on each path."""
    values = read_genes(adata, source, genes)
    if not np.isfinite(entries(values)).all():
        bad = np.array(genes)[~np.isfinite(np.ones(adata.n_obs) @ values)]
        raise ValueError(f"The layer is NaN or infinite for {listing(bad)}. Choose other genes.")
    return [smooth(bins) for bins in bin_rows(Rows(values), paths.times, paths.loops)]


def best_first(
    scores: pd.DataFrame, paths: Sequence[str], by: str = "specificity", most: int | None = None
) -> pd.DataFrame:
    """The rows of each of these paths in turn, sorted."""
    scores = scores.sort_values(list(dict.fromkeys([by, "r2"])), ascending=False, kind="stable")
    parts = [scores[scores["path"] == path].iloc[:most] for path in paths]
    return pd.concat(parts, ignore_index=True)


def path_genes(
    adata: AnnData,
    *,
    paths: Names | None = None,
    by: Literal["specificity", "r2"] = "specificity",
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
        that change most clearly along it. Where there is only one path, both mean `"r2"`.
    n_genes
        How many genes to keep for each path; by default all that are still in the object.
    key
        The `key_added` of the ranking.

    Returns
    -------
    A row for each path and gene, with `path`, its `label`, `gene`, and the scores that
    :func:`cellorbit.tl.rank_path_genes` describes.
    """
    require_key(by, ["specificity", "r2"], "the choices for `by`")
    if n_genes is not None and n_genes < 1:
        raise ValueError(f"`n_genes` must be at least 1, not {n_genes}.")
    record = read_result(adata, key, "rank_path_genes")
    known = read_result(adata, record["params"]["key"], "cpvgti")
    table = record["table"].astype({"path": str, "gene": str})
    table = table[table["gene"].isin(adata.var_names)]
    table = best_first(table, choose_paths(known, paths), by, n_genes)
    table.insert(1, "label", known["paths"]["label"].loc[table["path"]].to_numpy())
    return table


def gene_trends(
    adata: AnnData,
    *,
    genes: Names,
    paths: Names | None = None,
    layer: str | None = None,
    key: str = "cpvgti",
) -> pd.DataFrame:
    """Smooth trends of some genes along the paths, with 95% confidence bands.

    The trend on a loop is periodic. The bands are pointwise and take the cells to be independent,
    so they are too narrow for a layer that was averaged over neighbours, such as `Ms` or velocity.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cpvgti`.
    genes
        Names of genes.
    paths
        Paths, by ID, by label or by the cell type that they end in; by default all.
    layer
        A layer, such as `"velocity"`, whose values are taken as they are. By default `X`, which is
        normalised and logged if it is linear.
    key
        The `key_added` of the paths.

    Returns
    -------
    A row for each `path` (with its `label`), `gene` and `pseudotime` on an even grid, with the
    trend's `mean` and its band from `lower` to `upper`. They are NaN where the path has no cells.
    """
    genes, chosen = as_list(genes), Paths.read(adata, key, paths)
    trends = fit_trends(adata, read_values(adata, layer), genes, chosen)
    parts = [
        pd.DataFrame(
            {
                "path": path,
                "label": label,
                "gene": np.repeat(genes, len(GRID)),
                "pseudotime": np.tile(GRID, len(genes)),
                **{name: getattr(trend, name).T.ravel() for name in ("mean", "lower", "upper")},
            }
        )
        for (path, label), trend in zip(chosen.table["label"].items(), trends, strict=True)
    ]
    return pd.concat(parts, ignore_index=True)
