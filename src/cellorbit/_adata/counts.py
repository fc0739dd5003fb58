"""Work out how an object's expression was preprocessed, and read it as counts."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._core.blocks import Rows, SideJob, dense, spread_out
from .._core.counts import Counts, Transform
from .._core.lowrank import largest
from .columns import frame, obs_column
from .matrices import EQUAL_TOTALS, Expression, Scale, Survey, read_expression, read_gene_matrix
from .values import loaded

if TYPE_CHECKING:
    from anndata import AnnData

#: So many cells show how a matrix was preprocessed.
N_PROBES = 64
BASES = (np.e, 2.0, 10.0)
#: A natural log of expression is never this large, so larger values are to base 2.
LARGEST_NATURAL_LOG = 16.0
#: Genes were centred if their values add up to less than this share of their absolute values.
CENTRED = 0.3


def read_counts(
    adata: AnnData,
    *,
    need_zero: bool,
    layer: str | None,
    input_scale: Scale,
    size_factors: str | None,
    target_size: float | None = None,
) -> tuple[Expression, Counts]:
    """`read_expression`, and the counts behind it: normalisation, logarithm and scaling undone.

    A few cells show what was done, and one pass measures all. With `need_zero`, input that no
    longer shows where a gene is off raises `ValueError`.
    """
    rows = read_gene_matrix(adata, layer)
    probe, transform, whole, job = _probe(rows), Transform(), True, None
    if (
        not np.array_equal(probe, np.rint(probe))
        or input_scale == "log"
        or probe.min(initial=0) < 0
    ):
        transform, whole = _find_transform(adata, probe, input_scale, need_zero=need_zero)
        if transform.mean is not None and rows.blank is not None:
            transform = replace(transform, mean=transform.mean * ~rows.blank)
        job = SideJob(partial(transform.measure, whole=whole))
    with np.errstate(invalid="ignore", over="ignore"):
        expression = read_expression(
            adata,
            layer=layer,
            input_scale=input_scale,
            size_factors=size_factors,
            target_size=target_size,
            job=job,
        )
    counts = Counts(rows, expression.survey.cell_totals, expression.survey.detected)
    unit: np.ndarray | float = 1.0
    if job is not None:
        measures = np.concatenate(job.results)
        counts, unit = (
            Counts.undoing(rows, transform, measures, whole=whole),
            1.0 if whole else measures[:, 1],
        )
    if size_factors is not None:
        counts = _with_size_factors(adata, counts, size_factors, unit)
    return expression, counts


def _with_size_factors(
    adata: AnnData, counts: Counts, key: str, unit: np.ndarray | float
) -> Counts:
    seen = counts.size > 0
    size = obs_column(adata, key).to_numpy(dtype=float) / np.where(seen, unit, 1) * seen
    if not (np.isfinite(size[seen]) & (size[seen] > 0)).all():
        raise ValueError(f"Size factors in adata.obs[{key!r}] must be positive.")
    # Factors near 1, as scran's are, become depths; totals over more genes already are.
    return replace(counts, size=size * max(np.median(counts.size[seen] / size[seen]), 1))


def _probe(rows: Rows) -> np.ndarray:
    """(cells, genes): some cells with finite values. From disk they are the first ones."""
    if 0 in rows.shape:
        return np.zeros(rows.shape)
    rows = rows if rows.in_memory else rows.part(0, min(rows.shape[0], 4 * N_PROBES))
    cells = np.arange(rows.shape[0])
    values = dense(rows.take(spread_out(cells, N_PROBES, cells)))
    return values[np.isfinite(values).all(axis=1) & values.any(axis=1)]


def _scaling(adata: AnnData, probe: np.ndarray) -> Transform | None:
    """The scaling that `sc.pp.scale` recorded, if it did."""
    centred = probe.min() < 0
    names = ["std", "mean"] if centred else ["std"]
    if not set(names) <= set(adata.var.columns):
        return None
    columns = frame(adata.var[names])
    if not all(dtype.kind == "f" for dtype in columns.dtypes) or columns.isna().any(axis=None):
        return None
    sd, mean = (columns[name].to_numpy(dtype=np.float32) for name in (names[0], names[-1]))
    return Transform(sd=sd, mean=mean if centred else None, ceiling=float(probe.max()))


def _find_transform(
    adata: AnnData, probe: np.ndarray, stated: Scale, *, need_zero: bool
) -> tuple[Transform, bool]:
    """What was done to the cells of the probe, and whether undoing it gives whole numbers."""
    if not len(probe):
        return Transform(), False
    scaling, negative = _scaling(adata, probe), bool(probe.min() < 0)
    # A plain logarithm of CPM with a pseudocount is negative in deep cells.
    for transform in filter(None, (Transform(signed=negative), scaling)):
        for base in [None] * (stated != "log") + [*BASES] * (stated != "linear"):
            if replace(transform, base=base).gives_whole_numbers(probe):
                return replace(transform, base=base), True

    # What is left never was whole numbers, as TPM or corrected counts are not.
    transform = Transform(signed=negative and not need_zero)
    if scaling is not None and _is_scaled(probe, scaling):
        transform = scaling
    elif negative and need_zero and probe.sum() < CENTRED * np.abs(probe).sum():
        raise ValueError(_centred_message(adata))
    values = transform.undo(probe) if transform is scaling else probe
    if (Survey.of(Rows(values)).guess_scale() if stated == "auto" else stated) == "linear":
        return transform, False
    base = loaded(adata.uns.get("log1p", {})).get("base")
    base = base or (np.e if values.max() < LARGEST_NATURAL_LOG else 2)
    for other in BASES:
        with np.errstate(invalid="ignore", over="ignore"):
            totals = replace(transform, base=other).undo(probe).sum(axis=1, dtype=float)
            base = other if len(probe) > 1 and totals.std() < EQUAL_TOTALS * totals.mean() else base
    return replace(transform, base=float(base)), False


def _is_scaled(probe: np.ndarray, scaling: Transform) -> bool:
    """Whether the statistics in `var` belong to these values, and not to another layer."""
    if scaling.mean is not None:
        return bool((probe * scaling.sd + scaling.mean).min() > -0.01)
    most_expressed = probe[:, largest(probe.mean(axis=0), 100)]
    return bool(abs(np.median(most_expressed.std(axis=0)) - 1) < 0.15)


def _centred_message(adata: AnnData) -> str:
    if "counts" in adata.layers:
        advice = 'Pass `layer="counts"`.'
    elif adata.raw is not None:
        advice = "Run this on `adata.raw.to_adata()`, if that holds counts or their logs."
    else:
        advice = "Run this before that step, or name a layer of counts or their logs with `layer`."
    return (
        "The genes were centred, as by `sc.pp.regress_out`, or scaled without the statistics that "
        "`sc.pp.scale` keeps in `var`. That hides where a gene is off, so resting cells cannot be "
        f"told from dividing ones. {advice}"
    )
