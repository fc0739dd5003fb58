"""Compare lineages between conditions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _log
from .._adata.columns import frame, listing
from .._adata.experiment import N_BINS, Experiment
from .._adata.keys import CpvgtiKeys
from .._adata.matrices import Expression, Scale, read_expression
from .._adata.path_cells import clock_times
from .._adata.results import check_key, read_result, store
from .._core.between_samples import (
    compare_composition,
    compare_means,
    histograms,
    sample_means,
    shares_of,
)
from .._core.path_comparison import (
    ENDS,
    STARTS,
    compare_genes,
    forks,
    sum_paths,
)
from .._core.regression import indicators, q_values
from .._core.threads import serial_blas

if TYPE_CHECKING:
    from anndata import AnnData


@serial_blas()
def compare_paths(
    adata: AnnData,
    groupby: str,
    *,
    sample_key: str | None = None,
    reference: str | None = None,
    pair_key: str | None = None,
    key: str = "cpvgti",
    layer: str | None = None,
    input_scale: Scale = "auto",
    key_added: str = "compare_paths",
    copy: bool = False,
) -> AnnData | None:
    """Test whether conditions differ in their cells' fates, their progress, or their genes' curves.

    Fit :func:`cpvgti` on all conditions together first. Samples are the replicates. Read the result
    with :func:`cellorbit.get.path_comparison`, and draw it with :func:`cellorbit.pl.compare_paths`.

    Parameters
    ----------
    adata
        Cells x genes, after :func:`cpvgti`.
    groupby
        Column of `obs` that names the conditions.
    sample_key
        Column of `obs` that names the biological replicates. Cells of one sample are not
        independent, so without replicates the differences are reported but not tested.
    reference
        The condition that the others are compared with; by default the first category.
    pair_key
        Column of `obs` that names what samples of different conditions share, such as a donor, a
        litter or a batch. Conditions are then compared within it.
    key
        The `key_added` of the paths.
    layer
        The layer that holds counts or log-normalised expression; by default `X`.
    input_scale
        Whether the expression is `"linear"`, and is to be normalised, or `"log"`.
    key_added
        Where in `uns` to store the result.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    The copy if `copy`, else `None`. Writes `uns[key_added]`, with `params`, `warnings` (what was
    logged) and the tables that :func:`cellorbit.get.path_comparison` describes.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(1200, n_genes=160, shape="bifurcation")
    >>> adata.obs["mouse"] = np.arange(1200) % 6
    >>> adata.obs["genotype"] = np.where(adata.obs["mouse"] < 3, "control", "knockout")
    >>> lost = (adata.obs["genotype"] == "knockout") & (adata.obs["clusters"] == "Glia")
    >>> adata = adata[~lost].copy()
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> co.tl.compare_paths(adata, "genotype", sample_key="mouse")
    >>> fates = co.get.path_comparison(adata, table="fates")
    >>> fates.query("change < 0 and qval < 0.05")["label"].tolist()
    ['Progenitor → Glia']
    """
    check_key(adata, key_added, "compare_paths")
    record = read_result(adata, key, "cpvgti")
    start = _log.info("comparing paths")
    experiment = Experiment.read(adata, groupby, sample_key, reference, pair_key)
    if experiment.bulk:
        raise ValueError(
            f"adata.obs[{sample_key!r}] differs in every cell, and cells are no replicates. Name "
            f"the column of mice, donors or cultures."
        )
    times = clock_times(adata, key, record["paths"])
    occupied = np.isfinite(times).any(axis=0)
    paths, times = record["paths"][occupied], times[:, occupied]
    if paths.empty:
        raise ValueError("No cell is on a path, so there is nothing to compare.")
    placed = experiment.design.group[experiment.sample[np.isfinite(times).any(axis=1)]]
    if len(absent := experiment.groups.delete(np.unique(placed))):
        raise ValueError(
            f"No cell of {listing(absent)} is on a path. If the conditions lie apart, integrate "
            f"them and fit the paths with `use_rep`."
        )
    expression = read_expression(adata, layer=layer, input_scale=input_scale)

    uns = _compare_cells(adata, key, record, paths, times, experiment)
    messages = experiment.cautions()
    if _is_scaled(adata, expression):
        messages.append(
            "No genes were compared: the expression is scaled, and so has no fold changes. Name a "
            "`layer` with counts or log-normalised values."
        )
    else:
        base = adata.uns.get("log1p", {}).get("base") or np.e
        uns |= _compare_genes(adata, expression, float(base), paths, times, experiment)
    uns |= {"params": {"key": key} | experiment.params | expression.params, "warnings": messages}
    result = store(adata, key_added, "compare_paths", uns, sources={key: record["id"]}, copy=copy)
    for message in messages:
        _log.warning(message)
    _log.info(f"    finished: added uns[{key_added!r}]", since=start)
    return result


def _is_scaled(adata: AnnData, expression: Expression) -> bool:
    """Whether each gene was centred or divided by its standard deviation."""
    divided = "std" in adata.var.columns and expression.params["layer"] is None
    centred = (expression.survey.floor < 0).sum() > expression.survey.expressed.sum() / 2
    return expression.params["input_scale"] == "log" and bool(divided or centred)


def _compare_cells(
    adata: AnnData,
    key: str,
    record: Mapping[str, Any],
    paths: pd.DataFrame,
    times: np.ndarray,
    experiment: Experiment,
) -> dict[str, Any]:
    """The fates and the progression on the open paths, and each sample's values of both."""
    is_open = ~paths["loop"].to_numpy(dtype=bool)
    if not is_open.any():
        return {}
    ids, times = paths.index[is_open], times[:, is_open]
    names = pd.DataFrame({"path": ids, "label": paths["label"].to_numpy()[is_open]})
    sample, n_samples, on_path = experiment.sample, len(experiment.samples), np.isfinite(times)
    member = indicators(sample, n_samples).astype(int)

    last = record["routes"].sort_values("step").groupby("path", observed=True)["population"].last()
    n_committed, share = np.full((2, n_samples, len(ids)), np.nan)
    trees = []
    for ends, committed in forks(on_path, pd.factorize(last[ids])[0]):
        n_committed[:, ends] = own = member @ committed
        total = np.broadcast_to(own.sum(axis=1, keepdims=True), own.shape)
        share[:, ends] = shares_of(own, total)[0]
        columns = compare_composition(own, experiment.design)
        trees.append(experiment.by_group(names.iloc[ends], total, columns))
    fates = None
    if trees:
        fates = pd.concat(trees, ignore_index=True).rename(columns={"mean": "share"})
        fates["qval"] = q_values(fates["pval"].to_numpy())

    # A cell of a trunk counts for each lineage as far as it is likely to follow it.
    fate = frame(adata.obsm[CpvgtiKeys(key).fates])[list(ids)].to_numpy(dtype=float)
    weights = np.where(on_path, np.nan_to_num(fate), 0)
    time, noise = sample_means(times, weights, sample, n_samples)
    n_cells = member @ on_path
    progression = experiment.by_group(names, n_cells, compare_means(time, noise, experiment.design))
    values = {"n_cells": n_cells, "pseudotime": time, "n_committed": n_committed, "share": share}
    counts = [
        histograms(*path, sample, n_samples, N_BINS)
        for path in zip(times.T, weights.T, strict=True)
    ]
    return {
        "fates": fates,
        "progression": progression.rename(columns={"mean": "pseudotime"}),
        "samples": experiment.by_sample(names, values),
        "histograms": np.stack(counts, axis=1).reshape(-1, N_BINS).astype(np.float32),
    }


def _compare_genes(
    adata: AnnData,
    expression: Expression,
    log_base: float,
    paths: pd.DataFrame,
    times: np.ndarray,
    experiment: Experiment,
) -> dict[str, Any]:
    """The table of genes, and the samples' levels: a row for each of its rows."""
    design = experiment.design
    first, last = np.nanmin(times, axis=0), np.nanmax(times, axis=0)
    length = np.where(last > first, last - first, 1)
    sums = sum_paths(expression.rows, log_base, (times - first) / length, experiment.sample, design)
    tables, levels = [], []
    for index, (own, (path, label)) in enumerate(zip(sums, paths["label"].items(), strict=True)):
        groups = experiment.groups[design.others]
        for group, columns in zip(groups, compare_genes(own, design), strict=True):
            stretch, kept = columns.pop("stretch"), np.isfinite(columns["log2_fold_change"])
            levels.append(columns.pop("levels")[kept])
            table = {"group": group, "path": path, "label": label, "gene": adata.var_names}
            table["start"], table["end"] = (
                first[index] + length[index] * np.array([STARTS, ENDS])[:, stretch]
            )
            tables.append(pd.DataFrame(table | columns)[kept])
    genes = pd.concat(tables, ignore_index=True)
    genes["qval"] = genes.groupby("group")["pval"].transform(lambda p: q_values(p.to_numpy()))
    return {"genes": genes, "levels": np.concatenate(levels), "design": experiment.samples}
