"""A velocity and the state that it is the derivative of."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._core.blocks import Rows
from .._core.lowrank import reciprocal
from .columns import frame, suggestion
from .keys import RemovalKeys
from .matrices import Survey, read_matrix, survey_finite
from .results import read_result

if TYPE_CHECKING:
    from anndata import AnnData

#: The states that go with a velocity, best first: scvelo's, dynamo's, then unsmoothed counts.
STATES = ("Ms", "M_s", "spliced")


@dataclass(frozen=True)
class Velocity:
    """State and velocity of all genes, in linear units; in log1p space the velocity is v/(1+x)."""

    state: Rows
    velocity: Rows
    #: Genes whose velocity is finite and not zero throughout.
    finite: np.ndarray
    #: Those of them that are velocity genes, where the object marks some.
    usable: np.ndarray
    #: What brings unnormalised counts in `state` to one cell size; else all ones.
    factors: np.ndarray
    vkey: str
    xkey: str
    #: The key of the `remove_cycle` result that made this velocity, if one did.
    removal_key: str | None
    #: Whether the state is a mean over neighbours, like scvelo's `Ms`, and not each cell's counts.
    smoothed: bool


def read_velocity(adata: AnnData, vkey: str, xkey: str | None = None) -> Velocity:
    """Read and check a velocity layer, with `xkey` or else the state that belongs with it."""
    if vkey not in adata.layers:
        raise KeyError(
            f"There is no velocity in adata.layers[{vkey!r}]. Run `scv.pp.moments(adata)` and "
            f"`scv.tl.velocity(adata)` first (and `co.tl.remove_cycle` for a velocity without "
            f"the cycle), or name the layer with `vkey`. {suggestion(vkey, adata.layers)}"
        )
    removal_key = _removal_behind(adata, vkey, "velocity_", "velocity")
    xkey = xkey or _default_state(adata, vkey, removal_key)
    state, velocity = read_matrix(adata, xkey), read_matrix(adata, vkey)
    if _removal_behind(adata, xkey, "Ms_", "state") != removal_key:
        raise ValueError(
            f"The velocity {vkey!r} and the state {xkey!r} do not belong together: the cycle was "
            f"removed from only one of them. Leave `xkey` out."
        )

    survey = survey_finite(adata, state, xkey)
    if survey.floor.min() < 0:
        raise ValueError(
            f"adata.layers[{xkey!r}] has negative values, but the state must be in the linear "
            f"units of the velocity, like scvelo's 'Ms'."
        )
    sizes = survey.cell_totals
    raw = survey.integer and sizes.any()
    factors = np.median(sizes[sizes > 0]) * reciprocal(sizes) if raw else np.ones(adata.n_obs)

    moves = Survey.of(velocity)
    finite = np.isfinite(moves.gene_totals) & moves.expressed
    if not finite.any():
        raise ValueError(
            f"adata.layers[{vkey!r}] is zero or NaN for every gene, so it gives no direction. "
            f"Check the unspliced counts and run `scv.tl.velocity` again."
        )
    usable = finite & velocity_genes(adata, vkey)
    usable = usable if usable.any() else finite
    origin = xkey if removal_key is None else adata.uns[removal_key]["params"].get("xkey")
    smoothed = not raw and origin != "spliced"
    return Velocity(state, velocity, finite, usable, factors, vkey, xkey, removal_key, smoothed)


def lineage_genes(adata: AnnData, velocity: Velocity) -> np.ndarray:
    """All genes but those that were mostly a removed cycle.

    Cells that have just left the cycle are not corrected, and in such genes they form a spur.
    """
    if velocity.removal_key is None:
        return np.ones(adata.n_vars, dtype=bool)
    cyclic = frame(adata.var)[RemovalKeys(velocity.removal_key).cyclic].to_numpy(dtype=bool)
    return ~cyclic | velocity.usable


def _removal_behind(adata: AnnData, layer: str, prefix: str, slot: str) -> str | None:
    """The key of the `remove_cycle` result that wrote a layer; an error if it is out of date."""
    key = layer.removeprefix(prefix)
    record = adata.uns.get(key)
    if not isinstance(record, dict) or "slots" not in record:
        return None
    if getattr(RemovalKeys(key), slot) != layer:
        return None
    read_result(adata, key, "remove_cycle")
    return key


def _default_state(adata: AnnData, vkey: str, removal_key: str | None) -> str:
    own = RemovalKeys(vkey.removeprefix("velocity_") or vkey).state
    if removal_key is not None:
        return own
    # A corrected pair still belongs together after `concat` has dropped `uns`.
    for name in (own, *STATES):
        if name in adata.layers:
            return name
    raise KeyError(
        f"None of the layers {', '.join(STATES)} is there to go with the velocity {vkey!r}. "
        f"Run `scv.pp.moments(adata)`, or name the state with `xkey`."
    )


def velocity_genes(adata: AnnData, vkey: str) -> np.ndarray:
    """The genes whose velocity scvelo trusts; all if it marks none."""
    column = f"{vkey}_genes"
    if column not in adata.var.columns:
        return np.ones(adata.n_vars, dtype=bool)
    return frame(adata.var)[column].fillna(False).to_numpy(dtype=bool)
