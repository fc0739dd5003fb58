"""Compare a cycle between conditions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .. import _log
from .._adata.columns import listing, obs_column, obs_groups, require_key
from .._adata.cyclum import PHASES, read_angles, require_angles
from .._adata.keys import CyclumKeys
from .._adata.matrices import reread_expression
from .._adata.results import check_key, store
from .._core.cyclum.comparison import MIN_CELLS, compare_rhythms, compare_shares, fit_samples
from .._core.regression import group_means

if TYPE_CHECKING:
    from anndata import AnnData


def compare_cycle(
    adata: AnnData,
    groupby: str,
    *,
    sample_key: str | None = None,
    reference: str | None = None,
    key: str = "cyclum",
    layer: str | None = None,
    key_added: str = "compare_cycle",
    copy: bool = False,
) -> AnnData | None:
    """Compare each gene's rhythm, and the share of cycling cells, between conditions.

    Fit :func:`cyclum` on all conditions together first. Read the result with
    :func:`cellorbit.get.cycle_comparison`.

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
    `None`, or the copy, with `params` and two long tables in `uns["compare_cycle"]`.

    `genes`
        For each `group` but the reference and each `gene`, among cycling cells: `amplitude`,
        `reference_amplitude` and `amplitude_change` in log expression; `peak`, `reference_peak` and
        `peak_shift` in radians, positive for later; and `amplitude_pval`, `amplitude_qval`,
        `peak_pval` and `peak_qval`. Amplitudes are tested if the gene is rhythmic in either group,
        and peaks compared if it is in both; the rest is NaN.
    `shares`
        For the cell cycle, by `group` and `state` (`cycling` or a phase): `n_samples`, `n_cells`,
        the samples' mean `share` with its `sem`, its `change`, `pval` and `qval`.
    """
    check_key(adata, key_added, "compare_cycle")
    record, angle, cycling = read_angles(adata, key)
    require_angles(record, angle)
    groups = obs_groups(adata, groupby)
    names = groups.categories
    if len(names) < 2:
        raise ValueError(f"adata.obs[{groupby!r}] has one group only, so nothing can be compared.")
    reference = names[0] if reference is None else str(reference)
    require_key(reference, names, f"adata.obs[{groupby!r}]")
    samples = groups if sample_key is None else obs_groups(adata, sample_key)
    bulk = sample_key is not None and len(samples.categories) == adata.n_obs
    # A donor that appears in several conditions is one sample of each.
    pairs = groups.codes.astype(int) * adata.n_obs + (0 if bulk else samples.codes.astype(int))
    known = np.isfinite(angle)
    units, sample = np.unique(pairs[known], return_inverse=True)
    group = units // adata.n_obs
    if len(absent := names.delete(group)):
        raise ValueError(f"No cell of {listing(absent)} has an angle. Drop those cells.")

    start = _log.info("comparing the cycle")
    expression = reread_expression(adata, record["params"], layer)
    codes = np.full(adata.n_obs, -1)
    codes[known] = sample
    fits = fit_samples(expression.rows, angle, np.where(cycling, codes, -1), len(units))
    fitted, own = np.unique(group[fits.samples], return_inverse=True)
    replicates = "rows" if bulk else "samples" if len(own) > len(fitted) else None
    genes = None
    if reference in names[fitted] and len(fitted) > 1:
        at = names[fitted].get_loc(reference)
        columns = compare_rhythms(fits, own, at, replicates=replicates)
        genes = _long(columns, names[fitted], "gene", adata.var_names)
        genes = genes[genes["group"] != reference].reset_index(drop=True)

    shares = None
    if "phases" in record:
        phase = obs_column(adata, CyclumKeys(key).phase, allow_missing=True).astype(object)
        states = {"cycling": cycling} | {name: (phase == name).to_numpy() for name in PHASES}
        shares = _shares(pd.DataFrame(states)[known], sample, group, names, reference)

    params = {"key": key, "groupby": groupby, "sample_key": sample_key, "reference": reference}
    uns = {"params": params | expression.params, "genes": genes, "shares": shares}
    result = store(adata, key_added, "compare_cycle", uns, sources={key: record["id"]}, copy=copy)
    if left_out := len(units) - len(fits.samples):
        _log.warning(
            f"{left_out} of {len(units)} samples lack {MIN_CELLS} cycling cells from all round the "
            f"cycle, and are left out of the genes' comparison. They are in "
            f"{listing(names[np.unique(np.delete(group, fits.samples))])}."
        )
    if genes is not None and replicates is None:
        _log.warning(
            "Without replicates the differences are not tested: cells of one sample are not "
            "independent. Name the samples with `sample_key`."
        )
    _log.info(f"    finished: added uns[{key_added!r}]", since=start)
    return result


def _long(
    columns: dict[str, np.ndarray], groups: pd.Index, name: str, items: pd.Index
) -> pd.DataFrame:
    labels = {"group": np.repeat(groups, len(items)), name: np.tile(items, len(groups))}
    return pd.DataFrame(labels | {column: values.ravel() for column, values in columns.items()})


def _shares(
    states: pd.DataFrame, sample: np.ndarray, group: np.ndarray, names: pd.Index, reference: str
) -> pd.DataFrame:
    n_cells = np.bincount(sample)
    shares = group_means(states.to_numpy(dtype=float), sample, len(group))
    counts = {"n_samples": np.bincount(group), "n_cells": np.bincount(group[sample])}
    columns = {name: np.repeat(values, states.shape[1]) for name, values in counts.items()}
    at = names.get_loc(reference)
    columns |= compare_shares(shares, n_cells, group, at, test=len(group) > len(names))
    return _long(columns, names, "state", states.columns)
