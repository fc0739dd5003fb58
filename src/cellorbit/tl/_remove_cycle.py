"""Subtract a fitted cycle from expression, state and velocity."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .. import _log
from .._adata.checksum import take_checksum
from .._adata.columns import if_present, var_flags
from .._adata.cyclum import read_angles, read_batches
from .._adata.keys import CyclumKeys, RemovalKeys
from .._adata.matrices import Expression, reread_expression
from .._adata.results import check_key, store
from .._adata.velocity import (
    Velocity,
    borrow_velocity,
    default_velocity,
    read_velocity,
    velocity_settings,
)
from .._core.blocks import Block, Rows
from .._core.cyclum import removal, report, subtraction
from .._core.lowrank import principal_axes
from .._core.threads import serial_blas

if TYPE_CHECKING:
    from anndata import AnnData

N_COMPONENTS = 50
#: What is left of a gene of which the cycle was this share is no guide to lineages.
CYCLIC_SHARE = 0.3


@serial_blas()
def remove_cycle(
    adata: AnnData,
    *,
    key: str = "cyclum",
    n_harmonics: int | Literal["auto"] = "auto",
    genes: Literal["rhythmic", "all"] = "rhythmic",
    keep_proliferation: bool = False,
    layer: str | None = None,
    vkey: str | None = "auto",
    xkey: str | None = None,
    force: bool = False,
    key_added: str = "cycle_removed",
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> AnnData | None:
    """Subtract the cycle that :func:`cyclum` found, from expression and from velocity.

    Where all cells cycle, gene means are kept. In tissue, resting cells stay as they are and
    dividing cells move to the resting level of their own type. See :doc:`/remove_cycle`.

    Parameters
    ----------
    adata
        An object with a result of :func:`cyclum` or :func:`project_cycle`. Its genes may have been
        selected, normalised or logged since.
    key
        That result's prefix.
    n_harmonics
        Harmonics of the angle to subtract; 1 is the paper's single sinusoid. By default up to four,
        and each cell's own amplitude.
    genes
        Correct the `"rhythmic"` genes, or `"all"`, which fills a sparse matrix in.
    keep_proliferation
        Remove only the phase, and keep the difference between dividing and resting cells.
    layer
        Expression to correct; by default the one that the cycle was fitted on.
    vkey
        Velocity to correct. By default scvelo's or dynamo's, if there is one; `None` for none.
    xkey
        The state that goes with the velocity; by default `"Ms"`, or dynamo's.
    force
        Subtract a circle that was reported with `force=True` although there is no cycle.
    key_added
        Name of the layer, and suffix of the other slots.
    rng
        Seed or generator, for the PCA of large data.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    `None`, or the copy, with these slots. Layers of backed or Dask input are lazy. Without a cycle
    they hold the uncorrected values.

    `layers["cycle_removed"]`
        Log expression without the cycle, not centred. Sparse if the input is.
    `obsm["X_pca_cycle_removed"]`
        Its PCA, on `var["highly_variable"]` if that is there.
    `obsm["X_before_cycle_removed"]`
        The first two components before the correction.
    `layers["Ms_cycle_removed"]`, `layers["velocity_cycle_removed"]`
        With a velocity: state and velocity without the cycle, in scvelo's units. Give scvelo and
        CellRank both, as `xkey` and `vkey`, or they pair this velocity with `"Ms"`.
    `var["cycle_removed_cyclic"]`
        Genes of which the cycle was over 30% of the variance. :func:`cpvgti` leaves them out.
    `var["velocity_cycle_removed_genes"]`
        With a velocity: its velocity genes less those, under the name that scvelo looks for.
    `uns["cycle_removed"]`
        `params`; `scale`, which says what the layer's values are; and the cycle's signal before and
        after, in all (`report`), by principal component (`components`) and by gene (`genes`).
    """
    keys = RemovalKeys(key_added)
    check_key(adata, key_added, "remove_cycle")
    if n_harmonics != "auto" and not (isinstance(n_harmonics, Integral) and 0 < n_harmonics <= 12):
        raise ValueError(f"`n_harmonics` is 'auto' or from 1 to 12, not {n_harmonics!r}.")
    if genes not in {"rhythmic", "all"}:
        raise ValueError(f"`genes` is 'rhythmic' or 'all', not {genes!r}.")
    record, angle, cycling = read_angles(adata, key)
    if vkey == "auto":
        vkey = default_velocity(adata) or (None if xkey is None else "velocity")

    start = _log.info("removing the cycle")
    velocity = None if vkey is None else read_velocity(adata, vkey, xkey)
    expression = reread_expression(adata, record["params"], layer)
    if {expression.params["layer"], vkey} & {keys.layer, keys.velocity}:
        raise ValueError("The result would overwrite its own input. Choose another `key_added`.")
    reason = _why_not(record, cycling, force=force)
    cycling &= reason is None

    draw = np.random.default_rng(rng)
    sketch = removal.draw_sketch(angle, cycling, expression.survey.cell_totals)
    before = expression.rows.take(sketch)
    if reason is None:
        batch_key = if_present(record["params"].get("batch_key"), adata.obs.columns)
        plan = removal.plan_removal(
            expression.rows,
            sketch,
            before,
            angle,
            np.asarray(adata.obsm[CyclumKeys(key).embedding])[:, :2],
            n_harmonics=None if n_harmonics == "auto" else int(n_harmonics),
            cycling=cycling,
            resting=~cycling & np.isfinite(angle) & (not keep_proliferation),
            batch=read_batches(adata, batch_key).codes,
            all_genes=genes == "all",
            rng=draw,
        )
    else:
        plan = removal.Removal.nothing(sketch, adata.n_obs)

    judge = report.Judge(angle[sketch], cycling[sketch])
    slots, tables = _correct_expression(adata, keys, expression, before, plan, judge, draw)
    slots["layers"] |= {keys.state: None, keys.velocity: None}
    slots["var"] |= {keys.velocity_genes: None}
    slots["obsm"] |= {keys.checksum: None}
    slots["layer_params"] = {keys.velocity: None}
    if velocity is not None:
        read = (velocity.vkey, velocity.xkey)
        slots["obsm"][keys.checksum] = take_checksum(adata, read, velocity.usable)
        slots["layer_params"][keys.velocity] = velocity_settings(adata, velocity.vkey)
        lineage_genes = velocity.usable & ~slots["var"][keys.cyclic]
        slots["var"][keys.velocity_genes] = (
            lineage_genes if lineage_genes.any() else velocity.usable
        )
        layers, shares = _correct_velocity(keys, velocity, plan, judge)
        slots["layers"] |= layers
        tables["report"] = pd.concat([tables["report"], shares])

    params = {
        **expression.params,
        "key": key,
        "n_harmonics": n_harmonics,
        "genes": genes,
        "keep_proliferation": keep_proliferation,
        "vkey": velocity and velocity.vkey,
        "xkey": velocity and velocity.xkey,
        "smoothed": velocity and velocity.smoothed,
        "rng": rng,
    }
    uns = {"params": params, "removed": reason is None, "scale": expression.scale, **tables}
    sources = {key: record["id"]}
    result = store(adata, key_added, "remove_cycle", uns, **slots, sources=sources, copy=copy)
    if reason is not None:
        _log.warning(f"Nothing was subtracted: {reason}")
    _log.info(
        f"    finished: corrected {len(plan.genes)} genes; added {keys.layer!r} (layers: "
        f"{expression.scale}) and {keys.pca!r} (obsm)",
        since=start,
    )
    return result


def _why_not(record: Mapping[str, Any], cycling: np.ndarray, *, force: bool) -> str | None:
    if not record["has_cycle"] and not (force and cycling.any()):
        return "`tl.cyclum` found no cycle. To subtract its best circle, pass force=True to both."
    if cycling.sum() < removal.MIN_CELLS:
        return f"only {cycling.sum()} cells are cycling, and {removal.MIN_CELLS} are needed."
    return None


def _table(before: Any, after: Any, index: Any) -> pd.DataFrame:
    return pd.DataFrame({"before": before, "after": after}, index=index, dtype=float)


def _size(rows: Rows, plan: removal.Removal, stored: float) -> float:
    """Bytes of a corrected copy of a matrix with so many non-zero entries."""
    if not rows.is_sparse:
        return 4.0 * rows.shape[0] * rows.shape[1]
    return 8.0 * (stored + len(plan.genes) * plan.design.any(axis=1).sum())


def _correct_expression(
    adata: AnnData,
    keys: RemovalKeys,
    expression: Expression,
    before: Block,
    plan: removal.Removal,
    judge: report.Judge,
    rng: np.random.Generator,
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    rows = expression.rows
    coefficients = plan.coefficients(before)
    subtract = partial(subtraction.subtract, genes=plan.genes, coefficients=coefficients)
    size = _size(rows, plan, expression.survey.detected.sum())
    corrected = rows.rewrite(subtract, plan.design, n_bytes=size)
    after = Rows(before).stack(subtract, plan.design[plan.sketch])

    variable = np.ones(adata.n_vars)
    if "highly_variable" in adata.var.columns and var_flags(adata, "highly_variable").any():
        variable = var_flags(adata, "highly_variable").astype(float)
    # The sketch over-represents rare cycling cells, which does a PCA no harm.
    old = principal_axes(before, report.N_COMPONENTS, rng=rng, weights=variable, n_iter=2)
    products = subtraction.Corrected(
        Rows(before), plan.design[plan.sketch], plan.genes, coefficients
    )
    new = principal_axes(
        after, N_COMPONENTS, rng=rng, weights=variable, n_iter=3, place=lambda _: products
    )
    scores = np.split(rows @ np.hstack([old.loadings, new.loadings]), [len(old.variance)], axis=1)
    cycle = plan.design @ (coefficients @ new.loadings[plan.genes])
    scores = [scores[0] - old.mean @ old.loadings, scores[1] - cycle - new.mean @ new.loadings]

    n = min(part.shape[1] for part in scores)
    leading = [part[plan.sketch, :n] for part in scores]
    (genes_before, all_before), (genes_after, all_after) = map(judge.shares, (before, after))
    near_before, near_after = map(judge.neighbours, leading)
    by_component = [judge.shares(part)[0] for part in leading]
    names = adata.var_names[plan.genes]
    tables = {
        "report": _table(
            [all_before, near_before], [all_after, near_after], ["expression", "neighbours"]
        ),
        "components": _table(by_component[0], by_component[1], np.arange(1, n + 1)),
        "genes": _table(genes_before[plan.genes], genes_after[plan.genes], names),
    }
    tables["genes"] = tables["genes"].sort_values("before", ascending=False).rename_axis(None)
    obsm = {keys.before: scores[0][:, :2], keys.pca: scores[1]}
    var = {keys.cyclic: genes_before > CYCLIC_SHARE}
    return {"layers": {keys.layer: corrected}, "obsm": obsm, "var": var}, tables


def _correct_velocity(
    keys: RemovalKeys, velocity: Velocity, plan: removal.Removal, judge: report.Judge
) -> tuple[dict[str, Any], pd.DataFrame]:
    state = velocity.state.scaled(velocity.factors)
    x, v = state.take(plan.sketch), velocity.velocity.take(plan.sketch)
    logs = subtraction.in_log_space(x, v)
    on_state = plan.coefficients(logs[0])
    on_velocity = plan.coefficients(borrow_velocity(*logs, velocity.has_velocity[plan.sketch]))
    new_state = partial(subtraction.subtract_from_state, genes=plan.genes, coefficients=on_state)
    new_velocity = partial(
        subtraction.subtract_from_velocity,
        genes=plan.genes,
        coefficients=on_velocity,
        state_coefficients=on_state,
    )
    size = _size(state, plan, state.shape[0] * x.size / x.shape[0])
    # What has no velocity stays as it is stored, be that zero or NaN.
    moving = plan.design * velocity.has_velocity[:, None]
    layers = {
        keys.state: state.rewrite(new_state, plan.design, n_bytes=size),
        keys.velocity: velocity.stored.rewrite(new_velocity, state, moving, n_bytes=size),
    }
    design = plan.design[plan.sketch]
    after = subtraction.in_log_space(new_state(x, design), new_velocity(v, x, moving[plan.sketch]))
    old, new = (
        [judge.shares(part)[1] for part in (s, w[:, velocity.usable])] for s, w in (logs, after)
    )
    return layers, _table(old, new, ["state", "velocity"])
