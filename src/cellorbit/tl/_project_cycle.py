"""Apply a fitted cycle to new cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .. import _log
from .._adata.columns import if_present, listing
from .._adata.counts import read_counts
from .._adata.cyclum import MIN_MARKERS, cell_slots, phase_table, read_batches, reference_profiles
from .._adata.genes import find_genes
from .._adata.keys import CyclumKeys
from .._adata.matrices import Expression, Scale
from .._adata.results import check_key, read_record, store
from .._core.counts import Counts
from .._core.cyclum.controls import MIN_OWN_CELLS, Controls
from .._core.cyclum.prior import Prior
from .._core.threads import serial_blas

if TYPE_CHECKING:
    import torch
    from anndata import AnnData

    from .._core.cyclum.model import Positions

#: The least share of the ring's signal that the genes present must carry.
LEAST_SIGNAL = 0.25


@serial_blas()
def project_cycle(
    adata: AnnData,
    reference: AnnData,
    *,
    key: str = "cyclum",
    batch_key: str | None = None,
    new_batch: bool | Literal["auto"] = "auto",
    layer: str | None = None,
    input_scale: Scale = "auto",
    size_factors: str | None = None,
    key_added: str = "cyclum",
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> AnnData | None:
    """Place new cells on the cycle that was fitted to a reference.

    Genes are matched by name or ID, and the fitted cells get their fitted angles.

    Parameters
    ----------
    adata
        The new cells.
    reference
        An object with a result of :func:`cyclum`. Only its `uns` is read, so it may be backed, or
        have lost cells and genes since.
    key
        That result's prefix.
    batch_key
        Column of `adata.obs` that names batches; by default the reference's, if `adata` has it.
    new_batch
        With `False`, each cell is placed by itself, with the stored model: right for cells of the
        same experiment, however they were normalised and even if all are in one phase. With `True`
        the new cells are fitted with the reference as the prior: right for another experiment or
        platform. By default that is done for batches that the reference lacks, or if the most
        expressed genes are at other levels than there.
    layer
        Layer to read; by default the reference's if `adata` has it, else `X`.
    input_scale
        Whether the input is `"linear"` or `"log"`.
    size_factors
        Column of `obs` with each cell's depth; by default the reference's, if `adata` has it.
    key_added
        Prefix of the slots written.
    device
        As in :func:`cyclum`.
    rng
        Seed or generator, as in :func:`cyclum`.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    `None`, or the copy, with the `obs` and `obsm` slots of :func:`cyclum`, and its `uns` entry less
    the model. `has_cycle` and `pvalue` are the reference's, except that a new batch must show the
    cycle itself.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(500, n_genes=400)
    >>> reference = co.tl.cyclum(adata[:400], copy=True)
    >>> new = adata[400:][adata.obs["stage"][400:] == "G1"].copy()
    >>> co.tl.project_cycle(new, reference)
    >>> new.obs["cyclum_phase"].mode()[0]
    'G1'
    """
    from .._core.cyclum.fit import fit_cyclum
    from .._core.cyclum.sketch import Problem
    from .._core.device import resolve_device

    keys = CyclumKeys(key_added)
    check_key(adata, key_added, "cyclum")
    if adata is reference and key == key_added and not copy:
        raise ValueError("That would replace the model by its own projection. Set `key_added`.")
    if new_batch not in (True, False, "auto"):
        raise ValueError(f"`new_batch` is True, False or 'auto', not {new_batch!r}.")
    record = read_record(reference, key, "cyclum")
    fitted = record["params"]
    if "model" not in record:
        raise ValueError("The reference is itself a projection. Pass the object that was fitted.")
    if not (record["has_cycle"] or fitted["force"]):
        raise ValueError(f"The reference has no cycle (p = {record['pvalue']:.2g}) to project on.")
    where = resolve_device(device)
    batch_key = batch_key or if_present(fitted.get("batch_key"), adata.obs.columns)
    batches = read_batches(adata, batch_key)

    start = _log.info("projecting on the cycle")
    is_format_1 = "ring" not in record["model"]["weights"]
    read = partial(
        read_counts,
        adata,
        layer=layer or if_present(fitted.get("layer"), adata.layers),
        input_scale=input_scale,
        size_factors=size_factors or if_present(fitted.get("size_factors"), adata.obs.columns),
        target_size=fitted.get("target_size"),
    )
    # A model of format 1 takes the logs as they are, centred or not.
    can_rest = fitted["process"] == "cell_cycle"
    expression, counts = read(need_zero=can_rest and not is_format_1)
    known = pd.Index(record["model"]["batches"]).get_indexer(batches.categories)[batches.codes]
    if is_format_1:
        found = _apply_format_1(adata, record, expression, known)
    else:
        found = _apply(adata, record, expression.survey.gene_totals, counts, known, where)

    reason = "`new_batch=True` was given" if new_batch is True else None
    if new_batch == "auto" and (known < 0).any():
        reason = "the reference was fitted on other batches"
    elif new_batch == "auto" and found.is_unlike:
        reason = "steady genes are at other levels than in the reference"
    cells, verdict, phases = found.positions, None, record.get("phases")
    if reason is not None:
        if adata.n_obs < MIN_OWN_CELLS:
            raise ValueError(
                f"These cells are a new batch ({reason}), and {adata.n_obs} are too few to learn "
                f"its offsets from: {MIN_OWN_CELLS} are needed. If they were measured as the "
                f"reference was, pass `new_batch=False`."
            )
        prior = found.prior.take(expression.survey.expressed[found.prior.genes])
        counts = read(need_zero=True)[1] if can_rest and is_format_1 else counts
        problem = Problem(counts, batches.codes.astype(int), np.ones(adata.n_vars), prior)
        fit = fit_cyclum(problem, n_linear=None, rng=np.random.default_rng(rng), device=where)
        cells, verdict, phases = fit.positions, fit.verdict, phase_table(fitted["process"])

    params = {
        **expression.params,
        "totals_key": None if expression.totals is None else keys.size,
        "process": fitted["process"],
        "reference": record["id"],
        "n_missing_genes": found.n_missing,
        "new_batch": reason is not None,
        "batch_key": batch_key,
        "force": fitted["force"],
        "device": str(where),
        "rng": rng,
    }
    uns = {name: record.get(name) for name in ("has_cycle", "pvalue", "reason", "dimensions")}
    uns["phases"] = phases
    if verdict is not None and record["has_cycle"]:
        uns |= {
            "has_cycle": verdict.has_cycle,
            "pvalue": verdict.pvalue,
            "reason": verdict.lack or None,
        }
    report = bool(uns["has_cycle"] or fitted["force"])
    result = store(
        adata,
        key_added,
        "cyclum",
        {"params": params, **uns},
        var=dict.fromkeys([keys.amplitude, keys.peak, keys.r2, keys.qval]),
        **cell_slots(key_added, cells, expression.totals, phases=phases, report=report),
        fit_id=record["id"],
        copy=copy,
    )
    if verdict is not None and not report:
        _log.warning(
            f"These cells are a new batch ({reason}) and show no cycle of their own: "
            f"{verdict.lack}. No angle is reported. If they were measured as the "
            f"reference was, pass `new_batch=False`."
        )
    elif reason is not None:
        _log.info(f"    fitted as a new batch, with the reference as the prior, as {reason}")
    _log.info(f"    finished: added {keys.pseudotime!r} and more (obs)", since=start)
    return result


@dataclass(frozen=True)
class _Projection:
    """The cells as the stored model places them, and the prior to fit them with if they differ."""

    positions: Positions
    is_unlike: bool
    prior: Prior
    n_missing: int


def _apply(
    adata: AnnData,
    record: Mapping[str, Any],
    rank: np.ndarray,
    counts: Counts,
    batch: np.ndarray,
    device: torch.device,
) -> _Projection:
    from .._core.cyclum.model import Model

    stored = record["model"]
    model, weights = Model.from_dict(stored["weights"], device), stored["weights"]
    columns = find_genes(adata, stored["genes"].tolist(), rank=rank)
    _require_signal(adata, stored["genes"], columns, weights["ring"]["curve"], model.n_markers)

    controls = find_genes(adata, stored["control_genes"].tolist(), rank=rank)
    present, unlike = controls >= 0, True
    if present.any():
        totals = counts.rows.select(controls[present]).cross(np.ones((adata.n_obs, 1), "f4"))[:, 0]
        ratio, unlike = Controls(**stored["controls"]).compare(totals, counts.size, present)
        if adata.n_vars != stored["n_genes"]:
            # The depths were taken over other genes than the reference's.
            counts = replace(counts, size=counts.size * ratio)
    positions = model.take(columns >= 0).predict(counts.select(columns[columns >= 0]), batch)

    can_rest = record["params"]["process"] == "cell_cycle"
    if "markers" in weights:
        prior = Prior.of_profiles(columns, weights["markers"]["profile"], can_rest=can_rest)
    else:
        prior = Prior.of_curve(columns, weights["ring"]["curve"])
    return _Projection(positions, unlike, prior.take(prior.genes >= 0), int((columns < 0).sum()))


def _apply_format_1(
    adata: AnnData,
    record: Mapping[str, Any],
    expression: Expression,
    batch: np.ndarray,
) -> _Projection:
    from .._core.cyclum.format_1 import Format1Model

    model, names = Format1Model(record["model"]["weights"]), record["model"]["genes"]
    columns = find_genes(adata, names.tolist(), rank=expression.survey.gene_totals)
    features, peaks = model.weights["features"]["genes"], model.weights["peaks"]
    _require_signal(adata, names[features], columns[features], model.curve, len(peaks))
    can_rest, present = "phases" in record, columns >= 0
    g1_end = record["phases"]["end"].iloc[0] if can_rest else 0.0
    logs, empty = expression.rows.select(columns[present]), expression.survey.detected == 0
    positions, unlike = model.predict(logs, present, batch, empty, g1_end)

    markers = features[: len(peaks)]
    profiles = reference_profiles(names[markers, 0], peaks) if can_rest else None
    prior = Prior.of(columns[markers], peaks, profiles, can_rest=can_rest)
    if not len(peaks):
        prior = Prior.of_curve(columns[features], model.curve)
    return _Projection(positions, unlike, prior.take(prior.genes >= 0), int((~present).sum()))


def _require_signal(
    adata: AnnData, names: np.ndarray, columns: np.ndarray, curve: np.ndarray, n_markers: int
) -> None:
    """Raise `ValueError` if too many of the ring's genes are absent. Markers come first."""
    present, signal = columns >= 0, (curve**2).sum(axis=0)
    share, n_found = signal[present].sum() / signal.sum(), present[:n_markers].sum()
    if share < LEAST_SIGNAL or n_found < min(MIN_MARKERS, n_markers):
        raise ValueError(
            f"Only {present.sum()} of the model's {len(present)} genes are present, with "
            f"{n_found} of its {n_markers} markers and {share:.0%} of its signal. It lacks "
            f"{listing(names[~present, 0], 3)}; this object's genes are named like "
            f"{listing(adata.var_names[:3])}. Project before selecting genes."
        )
