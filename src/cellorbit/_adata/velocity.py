"""A velocity and the state that it is the derivative of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.blocks import Block, Rows, SideJob, dense, entries, spread_out, with_entries
from .._core.lowrank import reciprocal
from .checksum import changed_layer
from .columns import listing, require_key, suggestion, var_flags
from .keys import RemovalKeys
from .matrices import Survey, read_gene_matrix, survey_finite
from .ownership import tool_of, written_places
from .results import read_result
from .values import loaded

if TYPE_CHECKING:
    from anndata import AnnData

#: Where scvelo and dynamo keep the velocity of mature or total RNA, best first.
VELOCITIES = ("velocity", "velocity_S", "velocity_T")
#: The states that go with a velocity, best first: means over neighbours, then each cell's counts.
STATES = ("Ms", "M_s", "X_spliced", "spliced", "mature")
#: The states of dynamo's velocities, which `var["use_for_transition"]` chooses the genes of.
DYNAMO_STATES = {
    "velocity_S": ("M_s", *STATES),
    "velocity_T": ("M_t", "X_total", "total"),
    "velocity_U": ("M_u", "X_unspliced", "unspliced"),
    "velocity_N": ("M_n", "X_new", "new"),
}
#: Layers that are means over neighbours by definition.
MOMENTS = ("Ms", "Mu", "M_s", "M_t", "M_u", "M_n")
#: A gene has no velocity if that is NaN in more than this share of the cells that have one.
MOST_MISSING = 0.01
#: Counts are told from means in so many cells, and the genes that hold this share of the total.
SAMPLE_CELLS, SAMPLE_TOTAL = 200, 0.9
#: A gap between two values is a whole number of steps if it is this near one, and no more than so
#: many. Longer gaps would be whole multiples of the rounding error.
STEP_TOLERANCE, MOST_STEPS = 0.02, 20
#: scvelo's default mode fails on current NumPy.
ESTIMATE = "`scv.tl.velocity(adata, mode='deterministic')`"


@dataclass(frozen=True)
class Velocity:
    """State and velocity of all genes, in linear units; in log1p space the velocity is v/(1+x)."""

    state: Rows
    #: With zeros in place of NaN.
    velocity: Rows
    #: Genes that have a velocity: not zero throughout, and hardly ever NaN.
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
    #: Cells whose velocity is not zero or NaN in every gene.
    has_velocity: np.ndarray
    #: The velocity with its NaN.
    stored: Rows


def default_velocity(adata: AnnData) -> str | None:
    """The layer that holds scvelo's or dynamo's velocity, if one does."""
    return next((name for name in VELOCITIES if name in adata.layers), None)


@dataclass(frozen=True)
class LayerPair:
    """The names of a velocity and of its state."""

    vkey: str
    xkey: str
    #: The key of the `remove_cycle` result that made them, if one did.
    removal_key: str | None
    #: Whether the state is a mean over neighbours; `None` if only its values can tell.
    smoothed: bool | None


def find_velocity(adata: AnnData, vkey: str, xkey: str | None = None) -> LayerPair:
    """A velocity layer, with `xkey` or else the state that belongs with it. Neither is read.

    `"velocity"` stands for dynamo's layer in an object that has only that.
    """
    vkey = (vkey == "velocity" and default_velocity(adata)) or vkey
    if vkey not in adata.layers:
        raise KeyError(
            f"There is no velocity in adata.layers[{vkey!r}]. Run `scv.pp.moments(adata)` and "
            f"{ESTIMATE} first (and `co.tl.remove_cycle` for a velocity without the cycle), or "
            f"name the layer with `vkey`. {suggestion(vkey, adata.layers)}"
        )
    removal_key = _removal_behind(adata, vkey, "velocity_")
    removal = None if removal_key is None else read_result(adata, removal_key, "remove_cycle")
    _refuse_outdated(adata, vkey)
    xkey = xkey or _default_state(adata, vkey)
    require_key(xkey, adata.layers, "adata.layers")
    if _removal_behind(adata, xkey, "Ms_") != removal_key:
        raise ValueError(
            f"The velocity {vkey!r} and the state {xkey!r} do not belong together: the cycle was "
            f"removed from only one of them. Leave `xkey` out."
        )
    if removal is not None:
        return LayerPair(vkey, xkey, removal_key, removal["params"].get("smoothed", True))
    return LayerPair(vkey, xkey, None, xkey in MOMENTS or None)


def survey_state(
    adata: AnnData, pair: LayerPair, job: SideJob | None = None
) -> tuple[np.ndarray, bool]:
    """Check the state in one pass. Returns `Velocity.factors` and `Velocity.smoothed`."""
    xkey, state = pair.xkey, read_gene_matrix(adata, pair.xkey)
    survey = survey_finite(adata, state, xkey, job)
    if survey.floor.min() < 0:
        raise ValueError(
            f"adata.layers[{xkey!r}] has negative values, but the state must be in the linear "
            f"units of the velocity, like scvelo's 'Ms'."
        )
    sizes = survey.cell_totals
    raw = survey.integer and sizes.any()
    factors = np.median(sizes[sizes > 0]) * reciprocal(sizes) if raw else np.ones(adata.n_obs)
    if pair.smoothed is None:
        return factors, not raw and not _is_scaled_counts(state, survey)
    return factors, pair.smoothed and not raw


def read_velocity(
    adata: AnnData,
    vkey: str,
    xkey: str | None = None,
    jobs: Sequence[SideJob | None] = (None, None),
) -> Velocity:
    """Find a velocity and its state, and check both in a pass each, beside one of the `jobs`."""
    pair = find_velocity(adata, vkey, xkey)
    factors, smoothed = survey_state(adata, pair, jobs[1])
    vkey, stored = pair.vkey, read_gene_matrix(adata, pair.vkey)
    (has_velocity,), (n_moving, n_missing, n_missing_anywhere) = stored.scan(
        _count_velocities, job=jobs[0]
    )
    finite = (n_moving > 0) & (n_missing <= MOST_MISSING * has_velocity.sum())
    if not finite.any():
        raise ValueError(
            f"adata.layers[{vkey!r}] is zero or NaN for every gene, so it gives no direction. "
            f"Check the unspliced counts and run {ESTIMATE} again."
        )
    usable = finite & velocity_genes(adata, vkey)
    return Velocity(
        state=read_gene_matrix(adata, pair.xkey),
        velocity=stored.finite() if n_missing_anywhere else stored,
        finite=finite,
        usable=usable if usable.any() else finite,
        factors=factors,
        vkey=vkey,
        xkey=pair.xkey,
        removal_key=pair.removal_key,
        smoothed=smoothed,
        has_velocity=has_velocity,
        stored=stored,
    )


def _count_velocities(block: Block) -> tuple[list[np.ndarray], list[Any]]:
    """Which cells have a velocity; by gene, how many of them move and how many are NaN; all NaN."""
    known = np.isfinite(entries(block))
    moving = with_entries(block, (known & (entries(block) != 0)).astype(np.float32))
    cells = moving @ np.ones(block.shape[1], dtype=np.float32) > 0
    weights = cells.astype(np.float32)
    missing = with_entries(block, (~known).astype(np.float32))
    return [cells], [weights @ moving, weights @ missing, np.count_nonzero(~known)]


def _is_scaled_counts(state: Rows, survey: Survey) -> bool:
    """Whether most of a cell's values, in order, are whole numbers of one step apart."""
    cells = spread_out(np.flatnonzero(survey.detected), SAMPLE_CELLS, survey.cell_totals)
    if not len(cells):
        return False
    order = np.argsort(-survey.gene_totals, kind="stable")
    totals = survey.gene_totals[order].cumsum()
    genes = np.sort(order[: np.searchsorted(totals, SAMPLE_TOTAL * totals[-1]) + 1])
    gaps = np.diff(np.sort(dense(state.select(genes).take(cells)), axis=1), axis=1)
    steps = gaps / gaps.min(axis=1, keepdims=True, where=gaps > 0, initial=np.inf)
    whole = (np.abs(steps - np.rint(steps)) < STEP_TOLERANCE) & (steps <= MOST_STEPS)
    return bool(2 * whole.sum() > whole.size)


def borrow_velocity(state: Block, velocity: Block, has_velocity: np.ndarray) -> Block:
    """The velocity, in which a cell without one has that of the nearest cell with one.

    For estimates over all cells, which zeros would bias. Both blocks are cells x genes.
    """
    if has_velocity.all() or not has_velocity.any():
        return velocity
    from sklearn.metrics import pairwise_distances_argmin

    donors = np.arange(len(has_velocity))
    nearest = pairwise_distances_argmin(state[~has_velocity], state[has_velocity])
    donors[~has_velocity] = np.flatnonzero(has_velocity)[nearest]
    return velocity[donors]


def velocity_settings(adata: AnnData, vkey: str) -> dict[str, Any] | None:
    """What scvelo must know of a velocity derived from this one: its graph depends on the mode."""
    mode = loaded(adata.uns.get(f"{vkey}_params", {})).get("mode")
    return None if mode is None else {"mode": mode}


def _removal_behind(adata: AnnData, layer: str, prefix: str) -> str | None:
    """The key of the `remove_cycle` result that wrote a layer of this kind, if one did."""
    key = layer.removeprefix(prefix)
    record = adata.uns.get(key)
    if key == layer or tool_of(record) != "remove_cycle":
        return None
    # A record that a `concat` has left without its list of layers is refused when it is read.
    return key if "id" not in record or ("layers", layer) in written_places(record) else None


def _refuse_outdated(adata: AnnData, vkey: str) -> None:
    """Refuse a corrected velocity if what it was corrected from has since been replaced."""
    keys = _removal_keys(vkey)
    if vkey == keys.velocity and keys.checksum in adata.obsm:
        changed = changed_layer(adata, np.asarray(adata.obsm[keys.checksum]))
        if changed is not None:
            raise ValueError(
                f"adata.layers[{changed!r}] has changed since the cycle was removed from it, so "
                f"{vkey!r} is out of date. Run `co.tl.remove_cycle` again."
            )


def _removal_keys(vkey: str) -> RemovalKeys:
    """The slots of the removal that would have written this velocity."""
    return RemovalKeys(vkey.removeprefix("velocity_") or vkey)


def _default_state(adata: AnnData, vkey: str) -> str:
    # A corrected pair still belongs together after `concat` has dropped `uns`.
    keys = _removal_keys(vkey)
    own, corrected = keys.state, keys.before in adata.obsm
    states = (own,) if corrected else DYNAMO_STATES.get(vkey, STATES)
    for name in (own, *states):
        if name in adata.layers:
            return name
    remedy = "co.tl.remove_cycle" if corrected else "scv.pp.moments"
    raise KeyError(
        f"None of the layers {listing(dict.fromkeys(states))} is there to go with the velocity "
        f"{vkey!r}. Run `{remedy}(adata)`, or name the state with `xkey`."
    )


def velocity_genes(adata: AnnData, vkey: str) -> np.ndarray:
    """The genes whose velocity scvelo or dynamo trusts; all if none is marked."""
    for column in (f"{vkey}_genes", *(["use_for_transition"] if vkey in DYNAMO_STATES else [])):
        if column in adata.var.columns:
            return var_flags(adata, column)
    return np.ones(adata.n_vars, dtype=bool)
