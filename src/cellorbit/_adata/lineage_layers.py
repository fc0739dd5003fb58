"""The matrices that `tl.cpvgti` reads, with or without a velocity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._core.blocks import dense
from .._core.cpvgti.space import Layers
from .columns import frame, require_key, suggestion, var_flags
from .keys import RemovalKeys
from .matrices import read_expression, read_gene_matrix
from .velocity import (
    DYNAMO_STATES,
    ESTIMATE,
    MOMENTS,
    STATES,
    default_velocity,
    find_velocity,
    survey_state,
    velocity_genes,
)

if TYPE_CHECKING:
    from anndata import AnnData


@dataclass(frozen=True)
class LineageInput:
    """The matrices, and the names of the layers that they came from."""

    layers: Layers
    vkey: str | None
    #: `None` for `X`.
    xkey: str | None
    #: The key of the `remove_cycle` result that made the velocity, if one did.
    removal_key: str | None = None


def read_lineage_input(
    adata: AnnData, vkey: str | None, xkey: str | None, use_rep: str | None
) -> LineageInput:
    """The velocity `vkey` and its state, or with `vkey=None` the expression in `xkey` or `X`."""
    embedding = None if use_rep is None else _embedding(adata, use_rep)
    if vkey is None:
        smoothed = xkey in MOMENTS
        rows = read_expression(adata, layer=xkey, input_scale="linear" if smoothed else "auto").rows
        chosen = (
            "highly_variable" in adata.var.columns and var_flags(adata, "highly_variable").any()
        )
        if chosen:
            rows = rows.select(var_flags(adata, "highly_variable"))
        layers = Layers(rows, smoothed, embedding=embedding, choose_genes=not chosen)
        return LineageInput(layers, None, xkey)

    if vkey not in adata.layers and not (vkey == "velocity" and default_velocity(adata)):
        raise KeyError(
            f"There is no velocity in adata.layers[{vkey!r}]. To do without one, pass `vkey=None` "
            f"with `root` or `time_key`. To estimate one, run `scv.pp.moments(adata)` and "
            f"{ESTIMATE}. Layers: {suggestion(vkey, adata.layers)}"
        )
    pair = find_velocity(adata, vkey, xkey)
    # Moments are normalised already, and are checked as they are projected, which saves a pass.
    factors, smoothed = (None, True) if pair.smoothed else survey_state(adata, pair)
    moving = velocity_genes(adata, pair.vkey)
    kept = np.ones(adata.n_vars, dtype=bool)
    if pair.removal_key is not None:
        # Cells that have just left the cycle are not corrected, and in its genes they form a spur.
        kept = moving | ~var_flags(adata, RemovalKeys(pair.removal_key).cyclic)
    unsmoothed = [name for name in DYNAMO_STATES.get(pair.vkey, STATES) if name not in MOMENTS]
    own = next((name for name in unsmoothed if name in adata.layers and smoothed), None)
    layers = Layers(
        read_gene_matrix(adata, pair.xkey).select(kept).logged(factors),
        smoothed=smoothed,
        counts=None if own is None else read_gene_matrix(adata, own).finite().select(kept),
        velocity=read_gene_matrix(adata, pair.vkey).finite().select(kept),
        velocity_genes=(moving if moving.any() else kept)[kept],
        embedding=embedding,
    )
    return LineageInput(layers, pair.vkey, pair.xkey, pair.removal_key)


def _embedding(adata: AnnData, use_rep: str) -> np.ndarray:
    require_key(use_rep, adata.obsm, "adata.obsm")
    stored = adata.obsm[use_rep]
    stored = frame(stored).to_numpy() if hasattr(stored, "columns") else stored
    stored = dense(stored.compute() if hasattr(stored, "compute") else stored)
    try:
        values = np.asarray(stored, dtype=np.float32)
    except (TypeError, ValueError):
        raise ValueError(f"adata.obsm[{use_rep!r}] must hold numbers.") from None
    if values.ndim != 2 or values.shape[1] < 2:
        raise ValueError(f"adata.obsm[{use_rep!r}] must have two columns or more.")
    if n_bad := (~np.isfinite(values)).any(axis=1).sum():
        raise ValueError(
            f"adata.obsm[{use_rep!r}] is NaN or infinite for {n_bad} cells. Drop those cells."
        )
    return values
