"""Compare a cycle between conditions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _log
from .._adata.columns import listing, obs_column
from .._adata.cyclum import read_angles, require_angles
from .._adata.experiment import N_BINS, Experiment
from .._adata.keys import CyclumKeys
from .._adata.matrices import reread_expression
from .._adata.results import check_key, store
from .._core.between_samples import compare_means, histograms, sample_means
from .._core.circular import TAU, wrap
from .._core.cyclum.comparison import (
    MIN_CELLS,
    Sinusoids,
    arc_probabilities,
    compare_rhythms,
    fit_samples,
)
from .._core.regression import indicators

if TYPE_CHECKING:
    from anndata import AnnData


def compare_cycle(
    adata: AnnData,
    groupby: str,
    *,
    sample_key: str | None = None,
    reference: str | None = None,
    pair_key: str | None = None,
    key: str = "cyclum",
    layer: str | None = None,
    key_added: str = "compare_cycle",
    copy: bool = False,
) -> AnnData | None:
    """Test whether conditions differ in their cells' phases, or in their genes' rhythms.

    Fit :func:`cyclum` on all conditions together first. Samples are the replicates. Read the result
    with :func:`cellorbit.get.cycle_comparison`; :func:`cellorbit.pl.compare_cycle` draws it.

    Parameters
    ----------
    adata
        An object with a result of :func:`cyclum` or :func:`project_cycle`.
    groupby
        Column of `obs` that names the conditions.
    sample_key
        Column of `obs` that names the biological replicates. Cells of one sample are not
        independent, so without it the differences are reported but not tested. For bulk data, name
        a column that differs in every row.
    reference
        The condition that the others are compared with; by default the first category.
    pair_key
        Column of `obs` that names what samples of different conditions share, such as a donor, a
        litter or a batch. Conditions are then compared within it.
    key
        The prefix of the Cyclum result.
    layer
        Expression to compare; by default the one that the cycle was fitted on.
    key_added
        Where in `uns` to store the result.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    The copy if `copy`, else `None`. Writes `uns[key_added]`, with `params`, `warnings` (what was
    logged) and the tables that :func:`cellorbit.get.cycle_comparison` describes.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(900, n_genes=400)
    >>> adata.obs["dish"] = np.arange(900) % 6
    >>> adata.obs["drug"] = np.where(adata.obs["dish"] < 3, "DMSO", "palbociclib")
    >>> arrested = (adata.obs["drug"] == "DMSO") | (adata.obs["stage"] == "G1")
    >>> adata = adata[arrested].copy()
    >>> co.tl.cyclum(adata)
    >>> co.tl.compare_cycle(adata, "drug", sample_key="dish")
    >>> shares = co.get.cycle_comparison(adata, table="shares")
    >>> "G1" in shares.query("change > 0.3 and qval < 0.05")["state"].tolist()
    True
    """
    check_key(adata, key_added, "compare_cycle")
    record, angle, cycling = read_angles(adata, key)
    require_angles(record, angle)
    start = _log.info("comparing the cycle")
    experiment = Experiment.read(adata, groupby, sample_key, reference, pair_key)
    design, n_samples = experiment.design, len(experiment.samples)
    placed = design.group[experiment.sample[np.isfinite(angle)]]
    if len(absent := experiment.groups.delete(np.unique(placed))):
        raise ValueError(f"No cell of {listing(absent)} has an angle. Drop those cells.")

    expression = reread_expression(adata, record["params"], layer)
    sample, scaled = np.where(cycling, experiment.sample, -1), expression.survey.floor.min() < 0
    fits = fit_samples(expression.rows, angle, sample, n_samples, scaled=scaled)
    uns = _compare_genes(adata, fits, experiment)
    keys = CyclumKeys(key)
    sd, chance = (
        obs_column(adata, name, allow_missing=True).to_numpy(dtype=float)
        for name in (keys.sd, keys.cycling)
    )
    if "phases" in record:
        uns |= _compare_shares(angle, sd, chance, record["phases"], experiment)
    counts = histograms(angle / TAU, chance, experiment.sample, n_samples, N_BINS)
    n_placed = np.bincount(experiment.sample[np.isfinite(angle)], minlength=n_samples)

    messages = experiment.cautions()
    if left_out := n_samples - len(fits.samples):
        groups = experiment.groups[np.unique(np.delete(design.group, fits.samples))]
        messages.append(
            f"{left_out} of {n_samples} samples lack {MIN_CELLS} cycling cells from all round the "
            f"cycle, and are left out of the genes' comparison. They are in {listing(groups)}. "
            f"A group needs two samples that have them for a test."
        )
    uns |= {
        "params": {"key": key} | experiment.params | expression.params,
        "design": experiment.samples.assign(n_cells=n_placed),
        "histograms": counts.astype(np.float32),
        "warnings": messages,
    }
    result = store(adata, key_added, "compare_cycle", uns, sources={key: record["id"]}, copy=copy)
    for message in messages:
        _log.warning(message)
    _log.info(f"    finished: added uns[{key_added!r}]", since=start)
    return result


def _compare_genes(adata: AnnData, fits: Sinusoids, experiment: Experiment) -> dict[str, Any]:
    """The table of genes, and (samples, genes) amplitudes and peaks, if two groups have them."""
    design = experiment.design.only(fits.samples)
    groups = np.intersect1d(design.others, design.group)
    if design.reference not in design.group or not len(groups):
        return {}
    tables = [
        pd.DataFrame(
            {"group": experiment.groups[group], "gene": adata.var_names}
            | compare_rhythms(fits, design, group, bulk=experiment.bulk)
        )
        for group in groups
    ]
    amplitudes, peaks = np.full((2, len(experiment.samples), adata.n_vars), np.nan, np.float32)
    amplitudes[fits.samples], peaks[fits.samples] = np.abs(fits.values), wrap(np.angle(fits.values))
    return {"genes": pd.concat(tables, ignore_index=True), "amplitudes": amplitudes, "peaks": peaks}


def _compare_shares(
    angle: np.ndarray,
    sd: np.ndarray,
    cycling: np.ndarray,
    phases: pd.DataFrame,
    experiment: Experiment,
) -> dict[str, Any]:
    """The shares of the cell cycle's states, by group and by sample; `cycling` is a probability."""
    arcs = arc_probabilities(np.nan_to_num(angle), np.nan_to_num(sd), phases["start"].to_numpy())
    own = dict(zip(phases.index, cycling * arcs.T, strict=True))
    states = {"cycling": cycling} | own | {"G0": 1 - cycling, "cycling G1": own["G1"]}
    states["G1"] = states["G0"] + states["cycling G1"]
    values = np.column_stack(list(states.values()))
    known = np.broadcast_to(np.isfinite(angle)[:, None], values.shape).astype(float)
    sample, n_samples = experiment.sample, len(experiment.samples)
    share, noise = sample_means(values, known, sample, n_samples)
    n_cells = (indicators(sample, n_samples) @ known).astype(int)
    # One more cell could have been in any state, however alike the others are.
    noise += 1 / np.maximum(n_cells, 1) ** 2 / n_samples
    names = pd.DataFrame({"state": list(states)})
    shares = experiment.by_group(names, n_cells, compare_means(share, noise, experiment.design))
    return {
        "shares": shares.rename(columns={"mean": "share"}),
        "samples": experiment.by_sample(names, {"n_cells": n_cells, "share": share}),
    }
