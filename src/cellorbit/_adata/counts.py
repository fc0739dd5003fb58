"""Work out how an object's expression was preprocessed, and read it as counts."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from .._core.blocks import Block, Rows, dense, spread_out
from .._core.counts import Counts, Transform
from .columns import frame, obs_column
from .matrices import EQUAL_TOTALS, Expression, read_gene_matrix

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
    adata: AnnData, expression: Expression, size_factors: str | None, *, need_zero: bool
) -> Counts:
    """The counts behind `expression`, with its normalisation, logarithm and scaling undone.

    With `need_zero`, input that no longer shows where a gene is off raises `ValueError`.
    """
    rows, survey = read_gene_matrix(adata, expression.params["layer"]), expression.survey
    if survey.integer and expression.params["input_scale"] == "linear":
        counts = Counts(rows, survey.cell_totals, survey.detected)
    else:
        probe = _probe(rows, survey.detected)
        exact = next(
            (t for t in _candidates(adata, expression) if t.gives_whole_numbers(probe)), None
        )
        transform = exact or _likeliest(adata, expression, probe, need_zero=need_zero)
        counts = Counts.undoing(rows, transform, whole=exact is not None)
        if exact is None and size_factors is not None:
            return _with_size_factors(adata, counts, size_factors, counts.rows.factors[:, 1])  # type: ignore[index]
    return counts if size_factors is None else _with_size_factors(adata, counts, size_factors, 1.0)


def _with_size_factors(
    adata: AnnData, counts: Counts, key: str, unit: np.ndarray | float
) -> Counts:
    seen = counts.size > 0
    size = obs_column(adata, key).to_numpy(dtype=float) / np.where(seen, unit, 1) * seen
    if not (np.isfinite(size[seen]) & (size[seen] > 0)).all():
        raise ValueError(f"Size factors in adata.obs[{key!r}] must be positive.")
    # Factors near 1, as scran's are, become depths; totals over more genes already are.
    return replace(counts, size=size * max(np.median(counts.size[seen] / size[seen]), 1))


def _probe(rows: Rows, detected: np.ndarray) -> Block:
    """Some cells that are not empty; from disk, the first ones, which spares a pass."""
    cells = np.flatnonzero(detected)
    if rows.in_memory:
        return rows.take(spread_out(cells, N_PROBES, detected))
    return replace(rows, source=rows.source[: cells[:N_PROBES][-1] + 1]).take(cells[:N_PROBES])


def _scaling(adata: AnnData, expression: Expression) -> Transform | None:
    """The scaling that `sc.pp.scale` recorded, if it did."""
    centred = expression.survey.floor.min() < 0
    names = ["std", "mean"] if centred else ["std"]
    if not set(names) <= set(adata.var.columns):
        return None
    columns = frame(adata.var[names])
    if not all(dtype.kind == "f" for dtype in columns.dtypes) or columns.isna().any(axis=None):
        return None
    sd, mean = (columns[name].to_numpy(dtype=np.float32) for name in (names[0], names[-1]))
    return Transform(sd=sd, mean=mean if centred else None, ceiling=expression.survey.largest)


def _candidates(adata: AnnData, expression: Expression) -> list[Transform]:
    stated = expression.params.get("stated_scale")
    bases = [None] * (stated != "log") + [*BASES] * (stated != "linear")
    scaling = _scaling(adata, expression)
    # A plain logarithm of CPM with a pseudocount is negative in deep cells.
    plain = Transform(signed=bool(expression.survey.floor.min() < 0))
    return [replace(t, base=base) for t in (plain, scaling) if t is not None for base in bases]


def _likeliest(
    adata: AnnData, expression: Expression, probe: Block, *, need_zero: bool
) -> Transform:
    """The transform of values that never were whole numbers, such as TPM or corrected counts."""
    values, scaling = dense(probe), _scaling(adata, expression)
    negative = expression.survey.floor.min() < 0
    top = values[:, np.argsort(-values.mean(axis=0))[:100]]
    if scaling is not None and negative:
        scaled = (values * scaling.sd + scaling.mean).min() > -0.01
    else:
        scaled = scaling is not None and abs(np.median(top.std(axis=0)) - 1) < 0.15
    transform = scaling if scaling is not None and scaled else Transform()
    if negative and not scaled:
        if need_zero and values.sum() < CENTRED * np.abs(values).sum():
            raise ValueError(_centred_message(adata))
        transform = Transform(signed=not need_zero)
    if expression.params["input_scale"] == "linear" and not scaled:
        return transform

    largest = transform.undo(values).max()
    base = adata.uns.get("log1p", {}).get("base") or (np.e if largest < LARGEST_NATURAL_LOG else 2)
    for other in BASES:
        totals = replace(transform, base=other).undo(values).sum(axis=1, dtype=float)
        if np.isfinite(totals).all() and totals.std() < EQUAL_TOTALS * totals.mean():
            base = other
    return replace(transform, base=float(base))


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
