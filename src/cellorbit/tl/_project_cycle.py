"""Apply a fitted cycle to new cells."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from .. import _log
from .._adata.columns import if_present, listing
from .._adata.cyclum import MIN_MARKERS, cell_slots, read_batches
from .._adata.genes import find_genes
from .._adata.keys import CyclumKeys
from .._adata.matrices import Scale, Survey, read_expression
from .._adata.results import check_key, read_record, store
from .._core.threads import serial_blas

if TYPE_CHECKING:
    from anndata import AnnData

    from .._core.cyclum.model import Model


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
    """Place new cells on the cycle that was fitted to a reference, without fitting again.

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
        With `False`, genes are standardised as in the reference, and each cell is placed by itself:
        right for cells of the same experiment, even if all are in one phase. With `True` they are
        standardised among the new cells, which must then come from all round the cycle: right for
        another experiment or normalisation. By default that is done, and logged, for batches that
        the reference lacks, or if the steady genes are at other levels than there.
    layer
        Layer to read; by default the reference's if `adata` has it, else `X`.
    input_scale
        Whether the input is `"linear"` or `"log"`. Linear input is brought to the reference's size.
    size_factors
        Column of `obs` to normalise linear input by; by default the reference's, if `adata` has it.
    key_added
        Prefix of the slots written.
    device
        As in :func:`cyclum`.
    rng
        Seed or generator, for finding the cell types of a large new batch.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    `None`, or the copy, with the `obs` and `obsm` slots of :func:`cyclum`, and its `uns` entry less
    the model. `has_cycle` and `pvalue` are the reference's, except that a new batch must show the
    cycle itself.
    """
    from .._core.cyclum import projection
    from .._core.cyclum.model import Model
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
    where = resolve_device(device, adata.n_obs)
    batch_key = batch_key or if_present(fitted.get("batch_key"), adata.obs.columns)
    batches = read_batches(adata, batch_key)

    start = _log.info("projecting on the cycle")
    expression = read_expression(
        adata,
        layer=layer or if_present(fitted.get("layer"), adata.layers),
        input_scale=input_scale,
        size_factors=size_factors or if_present(fitted.get("size_factors"), adata.obs.columns),
        target_size=fitted.get("target_size"),
    )
    rows, survey = expression.rows, expression.survey
    model = Model.from_dict(record["model"]["weights"])
    columns = _match_genes(adata, record["model"]["genes"], model, survey)
    known = pd.Index(record["model"]["batches"]).get_indexer(batches.categories)[batches.codes]

    reason = "`new_batch=True` was given" if new_batch is True else None
    if new_batch == "auto" and (known < 0).any():
        reason = "the reference was fitted on other batches"
    if reason is None:
        cells = projection.place_as_fitted(model, rows, columns, known, survey.detected, where)
        if new_batch == "auto" and model.profile.is_unlike(cells.levels):
            reason = "steady genes are at other levels than in the reference"
    verdict = None
    if reason is not None and adata.n_obs < projection.MIN_OWN_CELLS:
        raise ValueError(
            f"These cells are a new batch ({reason}), and {adata.n_obs} are too few to standardise "
            f"by themselves: {projection.MIN_OWN_CELLS} are needed. Normalise them as the "
            f"reference was, or pass `new_batch=False` if they already are."
        )
    if reason is not None:
        markers = columns[model.features.genes[: len(model.peaks)]]
        markers, peaks = markers[markers >= 0], model.peaks[markers >= 0]
        floor = expression.resting_floor(markers, fitted["process"])
        batch, weights = batches.codes.astype(int), np.ones(adata.n_vars)
        problem = Problem(rows, survey.detected, batch, weights, markers, peaks, floor)
        cells, verdict = projection.place_as_new_batch(
            model, problem, columns, np.random.default_rng(rng), where
        )

    params = {
        **expression.params,
        "totals_key": None if expression.totals is None else keys.size,
        "process": fitted["process"],
        "reference": record["id"],
        "n_missing_genes": int((columns < 0).sum()),
        "new_batch": reason is not None,
        "batch_key": batch_key,
        "force": fitted["force"],
        "device": str(where),
        "rng": rng,
    }
    uns = {name: record.get(name) for name in ("has_cycle", "pvalue", "dimensions", "phases")}
    if verdict is not None and record["has_cycle"]:
        uns |= {"has_cycle": verdict.has_cycle, "pvalue": verdict.pvalue}
    report = bool(uns["has_cycle"] or fitted["force"])
    result = store(
        adata,
        key_added,
        "cyclum",
        {"params": params, **uns},
        var=dict.fromkeys([keys.amplitude, keys.peak, keys.r2, keys.qval]),
        **cell_slots(key_added, cells, expression.totals, process=fitted["process"], report=report),
        fit_id=record["id"],
        copy=copy,
    )
    if verdict is not None and not report:
        _log.warning(
            f"These cells are a new batch ({reason}) and show no cycle of their own: "
            f"{verdict.lack}. No angle is reported. If they were measured and normalised as the "
            f"reference was, pass `new_batch=False`."
        )
    elif reason is not None and new_batch == "auto":
        _log.warning(
            f"These cells were standardised as a new batch, as {reason}. That is right only if "
            f"they come from all round the cycle; see `new_batch`."
        )
    _log.info(f"    finished: added {keys.pseudotime!r} and more (obs)", since=start)
    return result


def _match_genes(adata: AnnData, names: np.ndarray, model: Model, survey: Survey) -> np.ndarray:
    """The position of each of the model's genes, or -1; an error if too many are absent."""
    from .._core.cyclum.projection import LEAST_SIGNAL, signal_share

    columns = find_genes(adata, names.tolist(), rank=survey.gene_totals)
    features = columns[model.features.genes]
    n_markers = int((features[: len(model.peaks)] >= 0).sum())
    share = signal_share(model, columns)
    if share < LEAST_SIGNAL or n_markers < min(MIN_MARKERS, len(model.peaks)):
        raise ValueError(
            f"Only {(features >= 0).sum()} of the model's {len(features)} genes are present, with "
            f"{n_markers} of its {len(model.peaks)} markers and {share:.0%} of its signal. It "
            f"lacks {listing(names[model.features.genes[features < 0], 0], 3)}; this object's "
            f"genes are named like {listing(adata.var_names[:3])}. Project before selecting genes."
        )
    return columns
