"""Subtract a fitted cycle from expression, state and velocity."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .. import _log
from .._adata.checksum import Checksum
from .._adata.columns import if_present, var_flags
from .._adata.cyclum import read_angles, read_batches
from .._adata.keys import RemovalKeys
from .._adata.matrices import Expression, reread_expression
from .._adata.results import check_key, store
from .._adata.velocity import (
    Velocity,
    borrow_velocity,
    default_velocity,
    find_velocity,
    read_velocity,
    velocity_genes,
    velocity_settings,
)
from .._core.blocks import Block, Rows
from .._core.cyclum import report, subtraction
from .._core.cyclum.components import project_cells
from .._core.cyclum.removal import MIN_CELLS, Cycling, Removal, plan_removal
from .._core.cyclum.shrinkage import Sample
from .._core.cyclum.subtraction import Correction, Design
from .._core.threads import serial_blas

if TYPE_CHECKING:
    from anndata import AnnData

#: What is left of a gene of which the cycle was this share is no guide to lineages.
CYCLIC_SHARE = 0.3
#: Much of the cycle is left if a measure keeps this share of its value, and stays above its bound.
MUCH_LEFT, NOTICEABLE = 0.5, {"expression": 0.01, "neighbours": 0.1}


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

    Dividing cells lose their phase. Where resting cells of their own kind are there, they also move
    to the level of those. Resting cells stay as they are. See :doc:`/remove_cycle`.

    Parameters
    ----------
    adata
        An object with a result of :func:`cyclum` or :func:`project_cycle`. Its genes may have been
        selected, normalised or logged since.
    key
        That result's prefix.
    n_harmonics
        Harmonics of the angle to subtract; 1 is the paper's single sinusoid. By default up to four,
        and each cell's own place beside the curve.
    genes
        Correct the `"rhythmic"` genes, each as far as the evidence goes; or `"all"`, without
        shrinkage, which fills a sparse matrix in.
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
        after, in all (`report`), by principal component (`components`) and by gene (`genes`). If
        the cycle was `removed`, also the other variation before and after (`kept`), and the share
        of dividing cells that have no resting cells of their kind (`without_kin`).

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(400, n_genes=400, resting=0.5, n_types=2)
    >>> co.tl.cyclum(adata)
    >>> co.tl.remove_cycle(adata)
    >>> result = adata.uns["cycle_removed"]
    >>> before, after = result["report"].loc["expression"]
    >>> bool(after < before / 10)  # The cycle is gone,
    True
    >>> before, after = result["kept"].loc["identity"]
    >>> bool(after > 0.95 * before)  # and the two types are as far apart as they were.
    True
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
    pair = None if vkey is None else find_velocity(adata, vkey, xkey)
    expression = reread_expression(adata, record["params"], layer)
    if {expression.params["layer"], vkey} & {keys.layer, keys.velocity}:
        raise ValueError("The result would overwrite its own input. Choose another `key_added`.")
    reason = _why_not(record, cycling, force=force)
    cycling &= reason is None

    batches = read_batches(adata, if_present(record["params"].get("batch_key"), adata.obs.columns))
    resting = ~cycling & np.isfinite(angle) & (not keep_proliferation)
    cells = Cycling(angle, cycling, resting, batches.codes)
    positions = cells.draw_sketch(expression.survey.cell_totals)
    velocity = None
    if pair is not None:
        checksum = Checksum(
            adata, (pair.vkey, pair.xkey), velocity_genes(adata, pair.vkey), positions
        )
        velocity = read_velocity(adata, pair.vkey, pair.xkey, checksum.jobs)
    sample = Sample(expression.rows.take(positions))
    sketch = _Sketch(positions, cells[positions], sample, sample.cells(cycling[positions]))
    draw, plan = np.random.default_rng(rng), None
    if reason is None:
        plan = plan_removal(
            sketch.sample,
            sketch.dividing,
            sketch.cells,
            n_batches=len(batches.categories),
            n_harmonics=None if n_harmonics == "auto" else int(n_harmonics),
            all_genes=genes == "all",
            rng=draw,
        )

    slots, tables, design = _correct_expression(adata, keys, expression, cells, sketch, plan, draw)
    slots["layers"] |= {keys.state: None, keys.velocity: None}
    slots["var"] |= {keys.velocity_genes: None}
    slots["obsm"] |= {keys.checksum: None}
    slots["layer_params"] = {keys.velocity: None}
    if velocity is not None:
        slots["obsm"][keys.checksum] = checksum.table
        slots["layer_params"][keys.velocity] = velocity_settings(adata, velocity.vkey)
        lineage_genes = velocity.usable & ~slots["var"][keys.cyclic]
        slots["var"][keys.velocity_genes] = (
            lineage_genes if lineage_genes.any() else velocity.usable
        )
        layers, shares = _correct_velocity(keys, velocity, checksum.rows, sketch, plan, design)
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
    if reason is None:
        _say_what_is_left(tables["report"], tables["without_kin"] * resting.any())
    else:
        _log.warning(f"Nothing was subtracted: {reason}")
    _log.info(
        f"    finished: corrected {len(tables['genes'])} genes; added {keys.layer!r} (layers: "
        f"{expression.scale}) and {keys.pca!r} (obsm)",
        since=start,
    )
    return result


def _why_not(record: Mapping[str, Any], cycling: np.ndarray, *, force: bool) -> str | None:
    if not record["has_cycle"] and not (force and cycling.any()):
        return "`tl.cyclum` found no cycle. To subtract its best circle, pass force=True to both."
    if cycling.sum() < MIN_CELLS:
        return f"only {cycling.sum()} cells are cycling, and {MIN_CELLS} are needed."
    return None


def _say_what_is_left(table: pd.DataFrame, without_kin: float) -> None:
    if without_kin > 0.05:
        _log.info(
            f"    {without_kin:.0%} of dividing cells have no resting cells of their kind, so they "
            f"lose their phase but keep the genes of proliferation on"
        )
    for measure, bound in NOTICEABLE.items():
        before, after = table.loc[measure]
        if after > max(MUCH_LEFT * before, bound):
            _log.warning(
                f"Much of the cycle is left: the report's {measure!r} went from {before:.2g} to "
                f"{after:.2g}. Kinds of cell that differ in phase keep that difference. Look at "
                f"`co.pl.remove_cycle`, and check the fit with `co.pl.cyclum`."
            )
            return


@dataclass(frozen=True)
class _Sketch:
    """The cells that all estimates use, and their log expression."""

    positions: np.ndarray
    cells: Cycling
    sample: Sample
    dividing: Sample

    def periodic(self, block: Block) -> tuple[np.ndarray, float]:
        """The periodic shares of the dividing cells' rows of another matrix."""
        return report.periodic_shares(Sample(block[self.cells.dividing]), self.angle)

    @property
    def angle(self) -> np.ndarray:
        """The dividing cells' angles."""
        return self.cells.angle[self.cells.dividing]


def _table(before: Any, after: Any, index: Any = None) -> pd.DataFrame:
    return pd.DataFrame({"before": before, "after": after}, index=index, dtype=float)


def _size(rows: Rows, design: Design, cycle: Correction, stored: float) -> float:
    """Bytes of a corrected copy of a matrix with so many non-zero entries."""
    if not rows.is_sparse:
        return 4.0 * rows.shape[0] * rows.shape[1]
    return 8.0 * (stored + len(cycle.genes) * design.moved.sum())


def _correct_expression(
    adata: AnnData,
    keys: RemovalKeys,
    expression: Expression,
    cells: Cycling,
    sketch: _Sketch,
    plan: Removal | None,
    rng: np.random.Generator,
) -> tuple[dict[str, Any], dict[str, Any], Design]:
    """The slots and tables of corrected expression, and all cells' design."""
    cycle = Correction.nothing() if plan is None else plan.cycle
    subtract = partial(subtraction.subtract, cycle=cycle)
    before = after = sketch.sample
    if plan is not None:
        after = Sample(Rows(before.block).stack(subtract, plan.estimator.design))
    variable = np.ones(adata.n_vars)
    if "highly_variable" in adata.var.columns and var_flags(adata, "highly_variable").any():
        variable = var_flags(adata, "highly_variable").astype(float)
    rows = expression.rows
    found = project_cells(rows, cells, plan, (before, after), variable, rng)

    n = min(found.before.shape[1], found.after.shape[1])
    leading = [part[sketch.positions, :n] for part in (found.before, found.after)]
    dividing = sketch.dividing, after.cells(sketch.cells.dividing)
    by_gene, in_all = zip(*(report.periodic_shares(d, sketch.angle) for d in dividing), strict=True)
    near = [report.shared_with_neighbours(x[sketch.cells.dividing], sketch.angle) for x in leading]
    by_component = [sketch.periodic(part)[0] for part in leading]
    genes = _table(by_gene[0][cycle.genes], by_gene[1][cycle.genes], adata.var_names[cycle.genes])
    tables: dict[str, Any] = {
        "report": _table([in_all[0], near[0]], [in_all[1], near[1]], ["expression", "neighbours"]),
        "components": _table(by_component[0], by_component[1], np.arange(1, n + 1)),
    }
    if plan is not None:
        genes["shift"] = (dividing[1].moments[0] - dividing[0].moments[0])[cycle.genes]
        old, new = (
            report.other_variation(whole, part, sketch.cells, plan.terms.identity, periodic)
            for whole, part, periodic in zip((before, after), dividing, in_all, strict=True)
        )
        tables |= {"kept": _table(old, new), "without_kin": float(1 - plan.terms.kin.mean())}
    tables["genes"] = genes.sort_values("before", ascending=False).rename_axis(None)
    del after, dividing  # As large as the layer's first cells; free them before it is made.

    size = _size(rows, found.design, cycle, expression.survey.detected.sum())
    slots = {
        "layers": {keys.layer: rows.rewrite(subtract, found.design, n_bytes=size)},
        "obsm": {keys.before: found.before[:, :2], keys.pca: found.after},
        "var": {keys.cyclic: by_gene[0] > CYCLIC_SHARE},
    }
    return slots, tables, found.design


def _correct_velocity(
    keys: RemovalKeys,
    velocity: Velocity,
    rows: list[Block],
    sketch: _Sketch,
    plan: Removal | None,
    design: Design,
) -> tuple[dict[str, Any], pd.DataFrame]:
    """The corrected layers and their lines of the report, from the sketch's `rows` of both."""
    at, state = sketch.positions, velocity.state.scaled(velocity.factors)
    v, x = rows[0], Rows(rows[1]).scaled(velocity.factors[at]).take(np.arange(len(at)))
    logs = subtraction.in_log_space(x, v)
    on_state = on_velocity = Correction.nothing()
    if plan is not None:
        on_state = plan.cycle_in(logs[0])
        on_velocity = plan.cycle_in(borrow_velocity(*logs, velocity.has_velocity[at]))
    new_state = partial(subtraction.subtract_from_state, cycle=on_state)
    new_velocity = partial(
        subtraction.subtract_from_velocity, cycle=on_velocity, state_cycle=on_state
    )
    # What has no velocity stays as it is stored, be that zero or NaN.
    moving = design.only(velocity.has_velocity)
    after = subtraction.in_log_space(new_state(x, design[at]), new_velocity(v, x, moving[at]))
    old, new = (
        [sketch.periodic(part)[1] for part in (s, w[:, velocity.usable])] for s, w in (logs, after)
    )
    size = _size(state, design, on_state, state.shape[0] * x.size / x.shape[0])
    layers = {
        keys.state: state.rewrite(new_state, design, n_bytes=size),
        keys.velocity: velocity.stored.rewrite(new_velocity, state, moving, n_bytes=size),
    }
    return layers, _table(old, new, ["state", "velocity"])
