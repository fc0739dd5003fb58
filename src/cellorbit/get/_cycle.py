"""Genes on the cycle of `tl.cyclum`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import pandas as pd

from .._adata.columns import frame, require_key
from .._adata.cyclum import read_angles, require_angles
from .._adata.experiment import long_table
from .._adata.keys import CyclumKeys
from .._adata.results import read_result
from ._path_comparison import by_evidence, gene_rows
from ._paths import Names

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

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(400, n_genes=400)
    >>> co.tl.cyclum(adata)
    >>> top = co.get.cycle_genes(adata).index[:10]
    >>> bool((adata.var.loc[top, "true_amplitude"] > 0).all())
    True
    """
    record, angle, _ = read_angles(adata, key)
    require_angles(record, angle)
    if "model" not in record:
        raise ValueError("A projected cycle has no gene table. Read that of the reference.")
    keys, var = CyclumKeys(key), frame(adata.var)
    if var[keys.qval].isna().all():
        raise ValueError("Too few cells are cycling to tell the genes' rhythms.")
    table = pd.DataFrame(
        {name: var[getattr(keys, name)].to_numpy() for name in ("amplitude", "peak", "r2", "qval")},
        index=pd.Index(adata.var_names, name="gene"),
    )
    if (phases := record.get("phases")) is not None:
        edges = [*phases["start"], phases["end"].iloc[-1]]
        table["phase"] = pd.cut(table["peak"].to_numpy(), edges, labels=phases.index, right=False)
    return table.sort_values(["qval", "r2"], ascending=[True, False], kind="stable")


def cycle_comparison(
    adata: AnnData,
    *,
    table: Literal["genes", "shares", "samples"] = "genes",
    genes: Names | None = None,
    key: str = "compare_cycle",
) -> pd.DataFrame:
    """Differences in the cycle between conditions.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cellorbit.tl.compare_cycle`.
    table
        Which of the tables below.
    genes
        Only these genes; with `table="samples"`, each sample's rhythm of them.
    key
        The `key_added` of the comparison.

    Returns
    -------
    A long table by `group`. An effect is the group's difference from the reference, with its 95%
    interval from `lower` to `upper`, its `pval`, and the Benjamini-Hochberg `qval`. Those four are
    NaN without replicates.

    `"shares"`
        For the cell cycle, by `state`: `n_samples`, `n_cells`, the samples' mean `share` with its
        `sem`, and its `change`. The states are `cycling`; scanpy's `G1`, `S` and `G2M`, which add
        up to 1; and the two parts of that G1, `G0` and `cycling G1`. Each cell counts with its
        probabilities, so the shares differ a little from counts of `obs["cyclum_phase"]`.
    `"genes"`
        For each `gene`, best first, among cycling cells: `amplitude`, `reference_amplitude` and
        `amplitude_change` in log expression; `peak`, `reference_peak` and `peak_shift` in radians,
        positive for later. The tests' columns start with `amplitude_` and `peak_`. Amplitudes are
        tested if the gene is rhythmic on average, and peaks if it is in each group.
    `"samples"`
        For each `sample` (with its `pair`, if any): `n_cells`, and the `share` of each `state`.
        With `genes`: its `amplitude` and `peak` for each `gene`.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(600, n_genes=400)
    >>> adata.obs["dish"] = np.arange(600) % 6
    >>> adata.obs["drug"] = np.where(adata.obs["dish"] < 3, "DMSO", "mock")
    >>> co.tl.cyclum(adata)
    >>> co.tl.compare_cycle(adata, "drug", sample_key="dish")
    >>> co.get.cycle_comparison(adata, table="samples").columns.tolist()
    ['sample', 'group', 'state', 'n_cells', 'share']
    """
    require_key(table, ["genes", "shares", "samples"], "the choices for `table`")
    record = read_result(adata, key, "compare_cycle")
    if genes is not None and table == "shares":
        raise ValueError("The table 'shares' has no genes, so leave `genes` out.")
    if table == "samples" and "design" not in record:
        raise ValueError(
            f"adata.uns[{key!r}] is from a release that did not store the samples' values. Run "
            f"`co.tl.compare_cycle` again."
        )
    if table != "genes" and genes is None:
        if "shares" not in record:
            raise ValueError("Only the cell cycle has resting cells and phases to take shares of.")
        return record[table].reset_index(drop=True)
    if "genes" not in record:
        raise ValueError(
            f"No genes were compared: that needs cycling cells from all round the cycle in the "
            f"reference ({record['params']['reference']!r}) and in another group. Choose another "
            f"`reference`, or read `table='shares'`."
        )
    rows = gene_rows(adata, record, genes)
    if table == "samples":
        # The first group's rows are the genes in the order of the arrays' columns.
        rows = rows[rows.index < record["peaks"].shape[1]]
        values = {name: record[f"{name}s"][:, rows.index] for name in ("amplitude", "peak")}
        return long_table(record["design"], rows[["gene"]], values)
    pval = rows[["amplitude_pval", "peak_pval"]].min(axis=1)
    return by_evidence(rows, pval, rows["amplitude_change"])
