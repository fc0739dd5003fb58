"""`get.path_comparison`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .._adata.columns import require_key
from .._adata.experiment import long_table
from .._adata.genes import require_genes
from .._adata.results import read_result
from ._paths import Names, as_list

if TYPE_CHECKING:
    from anndata import AnnData

#: Why a result can lack each table.
ABSENT = {
    "genes": "The expression was scaled. Compare again with a `layer` of counts or logs.",
    "fates": "No path branches, so cells have no fates to choose between.",
    "progression": "All paths are loops, which have no start or end. See `tl.compare_cycle`.",
    "samples": "All paths are loops, so only genes were compared. Name some with `genes`.",
}


def path_comparison(
    adata: AnnData,
    *,
    table: Literal["genes", "fates", "progression", "samples"] = "genes",
    genes: Names | None = None,
    key: str = "compare_paths",
) -> pd.DataFrame:
    """Differences along the lineages between conditions.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.compare_paths`.
    table
        Which of the tables below.
    genes
        Only these genes; with `table="samples"`, each sample's level of them.
    key
        The `key_added` of the comparison.

    Returns
    -------
    A long table by `group` and `path`, with the path's `label`. An effect is the group's difference
    from the reference, with its 95% interval from `lower` to `upper`, its `pval`, and the
    Benjamini-Hochberg `qval`. Those four are NaN without replicates.

    `"fates"`
        The samples' mean `share` of committed cells that go to this end, its `sem`, and its
        `change`. `n_cells` counts the cells committed to any end, in `n_samples`. Paths that
        converge on one end share the row of the first.
    `"progression"`
        The samples' mean `pseudotime` on the path, its `sem`, and its `change`: negative for a
        stall. `n_cells` counts the cells on the path, in `n_samples`.
    `"genes"`
        For each `gene`, best first: the stretch of pseudotime from `start` to `end` where it
        differs most clearly, its `mean` normalised expression there, and its `log2_fold_change`.
        The p-value allows for the choice of the stretch. Genes that too few cells express are
        left out.
    `"samples"`
        For each `sample` (with its `pair`, if any): `n_cells` on the path and their mean
        `pseudotime`, and `n_committed` and their `share`. With `genes`: its `level` of the gene,
        relative to all cells, in the stretch that was reported for the group `compared`.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="line")
    >>> adata.obs["mouse"] = np.arange(600) % 6
    >>> adata.obs["diet"] = np.where(adata.obs["mouse"] < 3, "chow", "fat")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> co.tl.compare_paths(adata, "diet", sample_key="mouse")
    >>> co.get.path_comparison(adata, table="progression")[["group", "n_samples"]]
      group  n_samples
    0  chow          3
    1   fat          3
    """
    require_key(table, ABSENT, "the choices for `table`")
    record = read_result(adata, key, "compare_paths")
    if genes is not None and table not in {"genes", "samples"}:
        raise ValueError(f"The table {table!r} has no genes, so leave `genes` out.")
    stored = table if genes is None else "genes"
    if stored not in record:
        raise ValueError(f"There is no table of {stored}. {ABSENT[stored]}")
    if stored != "genes":
        return record[table].reset_index(drop=True)
    rows = gene_rows(adata, record, genes)
    if table == "samples":
        names = rows[["group", "path", "label", "gene", "start", "end"]]
        levels = {"level": record["levels"][rows.index].T}
        return long_table(record["design"], names.rename(columns={"group": "compared"}), levels)
    return by_evidence(rows, rows["pval"], rows["log2_fold_change"])


def gene_rows(adata: AnnData, record: Mapping[str, Any], genes: Names | None) -> pd.DataFrame:
    """A comparison's rows for some genes, or for all still in the object; indexed by position."""
    table, names = record["genes"].reset_index(drop=True), adata.var_names
    names = names if genes is None else names[require_genes(adata, as_list(genes))]
    return table[table["gene"].isin(names)]


def by_evidence(rows: pd.DataFrame, pval: pd.Series, effect: pd.Series) -> pd.DataFrame:
    """Each group's rows in turn, by p-value and then by the size of the effect."""
    order = np.lexsort((-effect.abs(), pval, pd.factorize(rows["group"])[0]))
    return rows.iloc[order].reset_index(drop=True)
