"""Genes on the cycle of `tl.cyclum`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import pandas as pd

from .._adata.columns import frame, require_key
from .._adata.cyclum import read_angles, require_angles
from .._adata.keys import CyclumKeys
from .._adata.results import read_result

if TYPE_CHECKING:
    from anndata import AnnData


def cycle_genes(adata: AnnData, *, key: str = "cyclum") -> pd.DataFrame:
    """Each gene's rhythm, clearest first.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.cyclum`.
    key
        That result's prefix.

    Returns
    -------
    A row for each gene, indexed by name: its `amplitude` in standard deviations, its `peak` in
    radians, the share `r2` of its variance that the sinusoid explains, and the false discovery rate
    `qval`. For the cell cycle, `phase` is the phase that the peak falls in.
    """
    record, angle, _ = read_angles(adata, key)
    require_angles(record, angle)
    if "model" not in record:
        raise ValueError("A projected cycle has no gene table. Read that of the reference.")
    keys, var = CyclumKeys(key), frame(adata.var)
    table = pd.DataFrame(
        {name: var[getattr(keys, name)].to_numpy() for name in ("amplitude", "peak", "r2", "qval")},
        index=pd.Index(adata.var_names, name="gene"),
    )
    if (phases := record.get("phases")) is not None:
        edges = [*phases["start"], phases["end"].iloc[-1]]
        table["phase"] = pd.cut(table["peak"].to_numpy(), edges, labels=phases.index, right=False)
    return table.sort_values(["qval", "r2"], ascending=[True, False], kind="stable")


def cycle_comparison(
    adata: AnnData, *, table: Literal["genes", "shares"] = "genes", key: str = "compare_cycle"
) -> pd.DataFrame:
    """Differences in the cycle between conditions.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.compare_cycle`.
    table
        `"genes"` for the differences in amplitude and peak, or `"shares"` for the share of cells
        that are cycling and that are in each phase.
    key
        The `key_added` of the comparison.

    Returns
    -------
    The table that :func:`cellorbit.tl.compare_cycle` describes. Genes are those still in the
    object, sorted within each group by their smaller p-value, then by their change in amplitude.
    """
    require_key(table, ["genes", "shares"], "the choices for `table`")
    record = read_result(adata, key, "compare_cycle")
    if table == "shares":
        if "shares" not in record:
            raise ValueError("Only the cell cycle has resting cells and phases to take shares of.")
        return record["shares"].reset_index(drop=True)
    if "genes" not in record:
        raise ValueError(
            f"No genes were compared: that needs cycling cells from all round the cycle in the "
            f"reference ({record['params']['reference']!r}) and in another group. Choose another "
            f"`reference`, or read `table='shares'`."
        )
    genes = record["genes"][record["genes"]["gene"].isin(adata.var_names)]
    order = pd.DataFrame(
        {
            "group": pd.factorize(genes["group"])[0],
            "p": genes[["amplitude_pval", "peak_pval"]].min(axis=1),
            "size": -genes["amplitude_change"].abs(),
        }
    )
    return genes.loc[order.sort_values(list(order)).index].reset_index(drop=True)
