"""Place cells on a cycle."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from .. import _log
from .._adata.columns import per_gene, var_flags
from .._adata.counts import read_counts
from .._adata.cyclum import (
    cell_slots,
    known_peaks,
    lost_markers,
    measured_everywhere,
    phase_table,
    read_batches,
    read_prior,
)
from .._adata.genes import gene_names, require_genes
from .._adata.keys import CyclumKeys
from .._adata.matrices import Scale
from .._adata.results import check_key, store
from .._core.threads import serial_blas

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy.typing import ArrayLike

    from .._core.cyclum.fit import Fit


@serial_blas()
def cyclum(
    adata: AnnData,
    *,
    process: Literal["cell_cycle", "circadian"] | None = "cell_cycle",
    markers: Mapping[str, float | str] | None = None,
    gene_weights: str | Mapping[str, float] | ArrayLike | None = None,
    n_linear: int | Literal["auto"] = "auto",
    batch_key: str | None = None,
    layer: str | None = None,
    mask_var: str | ArrayLike | None = None,
    input_scale: Scale = "auto",
    size_factors: str | None = None,
    force: bool = False,
    key_added: str = "cyclum",
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> AnnData | None:
    """Place cells on a cycle, and tell resting cells from dividing ones (Liang et al. 2020).

    Run it before selecting variable genes, while the markers are still there. A cell's phase does
    not depend on which phases the other cells are in. :doc:`/cyclum` explains the method.

    Parameters
    ----------
    adata
        Counts, or normalised, logged or scaled expression, of human or mouse unless `markers` is
        given. What was done to the counts is undone inside; the object's matrix is never changed.
    process
        Whose built-in markers choose and orient the circle. `None` is the paper's autoencoder,
        or, with `markers`, any other rhythm.
    markers
        Your own markers instead: each gene's peak, in radians or, for the cell cycle, as one of
        the stages `"G1"`, `"G1/S"`, `"S"`, `"G2"`, `"G2M"`, `"M"` and `"M/G1"`. At least 8.
    gene_weights
        Each gene's weight in the loss: a column of `var`, an array, or a mapping in which genes
        that are left out have weight 1.
    n_linear
        Number of linear components beside the circle; by default chosen against PCA.
    batch_key
        Column of `obs` whose groups have their own level of each gene, and their own shares of
        the phases. With markers, an arrested or resting sample may be a batch.
    layer
        Layer to read instead of `X`.
    mask_var
        Genes that the fit may use, as a boolean column of `var` or array. All genes get an
        amplitude and a peak either way.
    input_scale
        Whether the input is `"linear"` (counts, TPM) or `"log"` (to any base, or scaled).
    size_factors
        Column of `obs` with each cell's depth, instead of its total. Give it for a gene panel.
    force
        Report the best circle even if the data shows no cycle.
    key_added
        Prefix of the slots written.
    device
        `"cpu"`, `"cuda"` or `"cuda:N"`. `"auto"` is the CPU: see :doc:`/large_data`.
    rng
        Seed or generator, for a fit without markers. One with markers draws no random number.
    copy
        Return a changed copy, and leave `adata` as it is.

    Returns
    -------
    `None`, or the copy, with these slots. Without a cycle (and without `force`), angles, phases
    and the genes' values are missing, and no cell is cycling.

    `obs["cyclum_pseudotime"]`
        Radians in [0, 2π). For the cell cycle 0 is division; for the clock it is ZT0.
    `obs["cyclum_sd"]`
        Circular standard deviation of that angle.
    `obs["cyclum_phase"]`
        `G1`, `S` or `G2M`, for the cell cycle only. Resting cells are `G1`.
    `obs["cyclum_stage"]`
        `G0` for a resting cell, else `G1`, `G1/S`, `S`, `G2`, `G2M`, `M` or `M/G1`, in that order.
    `obs["cyclum_cycling"]`
        Probability that the cell is not resting; above 0.5 it is called cycling.
    `obs["cyclum_size"]`
        For linear input, the totals that it was normalised by, for use after selecting genes.
    `obsm["X_cyclum"]`
        The cycle's plane, then the linear components.
    `var["cyclum_amplitude"]`, `var["cyclum_peak"]`, `var["cyclum_r2"]`, `var["cyclum_qval"]`
        Each gene's sinusoid among the cycling cells: its amplitude in standard deviations, its
        peak in radians, the share of variance that it explains, and its false discovery rate.
        Missing if fewer than 20 cells cycle.
    `uns["cyclum"]`
        `params`, `has_cycle`, `pvalue`, the `reason` if there is no cycle, the tables `dimensions`
        and `phases`, and the `model`.

    Examples
    --------
    >>> adata = co.datasets.simulate_cycle(400, n_genes=400, resting=0.5)
    >>> co.tl.cyclum(adata)
    >>> resting = adata.obs["cyclum_stage"] == "G0"
    >>> bool((resting != adata.obs["true_cycling"]).mean() > 0.95)
    True
    """
    from .._core.cyclum.fit import fit_cyclum
    from .._core.cyclum.sketch import Problem
    from .._core.device import resolve_device

    keys = CyclumKeys(key_added)
    check_key(adata, key_added, "cyclum")
    if n_linear != "auto" and not (isinstance(n_linear, Integral) and int(n_linear) >= 0):
        raise ValueError(f"`n_linear` is 'auto' or a whole number from 0, not {n_linear!r}.")
    where = resolve_device(device)
    known_peaks(process, markers)
    weights = _weights(adata, gene_weights, mask_var)
    batches = read_batches(adata, batch_key)

    start = _log.info("fitting Cyclum")
    expression, counts = read_counts(
        adata,
        need_zero=process == "cell_cycle",
        layer=layer,
        input_scale=input_scale,
        size_factors=size_factors,
    )
    survey = expression.survey
    if len(batches.categories) > 1:
        weights = weights * measured_everywhere(counts.rows, batches)
    prior = read_prior(
        adata, process, markers, (weights > 0) & survey.expressed, survey.gene_totals
    )
    fit = fit_cyclum(
        Problem(counts, batches.codes.astype(int), weights, prior),
        n_linear=None if n_linear == "auto" else int(n_linear),
        rng=np.random.default_rng(rng),
        device=where,
    )

    name = process or ("none" if markers is None else "custom")
    params = {
        **expression.params,
        "totals_key": None if expression.totals is None else keys.size,
        "process": name,
        "n_markers": fit.model.n_markers,
        "n_linear": n_linear,
        "batch_key": batch_key,
        "force": force,
        "device": str(where),
        "rng": rng,
    }
    report = fit.verdict.has_cycle or force
    record, rhythms = _record(adata, fit, name, batches), fit.rhythms if report else None
    result = store(
        adata,
        key_added,
        "cyclum",
        {"params": params, **record},
        var={
            getattr(keys, column): getattr(rhythms, column, np.full(adata.n_vars, np.nan))
            for column in ("amplitude", "peak", "r2", "qval")
        },
        **cell_slots(
            key_added, fit.positions, expression.totals, phases=record["phases"], report=report
        ),
        copy=copy,
    )
    if not fit.verdict.has_cycle:
        advice = lost_markers(adata, process, markers, fit.model.n_markers)
        outcome = "The best circle is reported as asked." if force else "No angle is reported."
        _log.warning(
            f"No cycle found (p = {fit.verdict.pvalue:.2g}): {fit.verdict.lack}. {outcome} "
            + (advice or ("" if force else "`force=True` gives the best circle anyway."))
        )
    elif rhythms is None:
        _log.warning(
            f"Only {(fit.positions.cycling > 0.5).sum()} cells are cycling, which is too few to "
            f"tell the genes' rhythms. Those are left missing."
        )
    _log.info(
        f"    finished: added {keys.pseudotime!r}, {keys.sd!r} and {keys.cycling!r} (obs), "
        f"{keys.amplitude!r}, {keys.peak!r} and {keys.qval!r} (var), {keys.embedding!r} (obsm)",
        since=start,
    )
    return result


def _weights(adata: AnnData, gene_weights: Any, mask_var: Any) -> np.ndarray:
    weights = np.ones(adata.n_vars)
    if isinstance(gene_weights, Mapping):
        weights[require_genes(adata, list(gene_weights))] = list(gene_weights.values())
    elif gene_weights is not None:
        weights = per_gene(adata, gene_weights, "gene_weights").astype(float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("`gene_weights` must be finite and not negative.")
    if isinstance(mask_var, str):
        mask_var = var_flags(adata, mask_var)
    if mask_var is not None:
        mask = per_gene(adata, mask_var, "mask_var")
        if not np.isin(mask, (False, True)).all():
            raise ValueError("`mask_var` must be boolean.")
        weights = weights * mask.astype(bool)
    return weights


def _record(adata: AnnData, fit: Fit, process: str, batches: pd.Categorical) -> dict[str, Any]:
    counts = np.arange(len(fit.dimensions.pca_loss))
    dimensions = {
        "n_linear": counts,
        "cyclum_loss": fit.dimensions.cyclum_loss,
        "pca_loss": fit.dimensions.pca_loss,
        "chosen": counts == fit.dimensions.best,
    }
    names = np.column_stack(gene_names(adata))
    return {
        "has_cycle": fit.verdict.has_cycle,
        "pvalue": fit.verdict.pvalue,
        "dimensions": pd.DataFrame(dimensions, index=counts.astype(str)),
        "reason": fit.verdict.lack or None,
        "phases": phase_table(process),
        "model": {
            "weights": fit.model.to_dict(),
            "genes": names[fit.genes],
            "controls": vars(fit.controls),
            "control_genes": names[fit.control_genes],
            "n_genes": adata.n_vars,
            "batches": batches.categories,
        },
    }
