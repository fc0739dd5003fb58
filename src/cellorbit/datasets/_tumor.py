"""The Cyclum paper's virtual tumour."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from .._adata.columns import frame
from .._adata.cyclum import known_peaks
from .._adata.genes import find_genes
from .._adata.matrices import read_matrix, survey_finite
from .._core.blocks import entries, with_entries
from ._cycle import simulate_cycle

if TYPE_CHECKING:
    from anndata import AnnData


def virtual_tumor(
    adata: AnnData | None = None,
    *,
    n_genes: int = 100,
    n_cycle_genes: int = 20,
    cycle_genes: Sequence[str] | None = None,
    log_base: float | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Make two subclones of one cycling population, by doubling some genes in half of its cells.

    The paper copies the cells to make its second clone. Here each cell goes to one clone only,
    since a cell's nearest neighbour would otherwise be its own copy in the other.

    Parameters
    ----------
    adata
        Cycling cells of one kind, with linear or log1p expression in `X`; by default
        :func:`simulate_cycle`. It is not changed.
    n_genes
        Number of genes to double, drawn from the expressed ones.
    n_cycle_genes
        How many of those are cell-cycle genes.
    cycle_genes
        The cell-cycle genes to draw from; by default the built-in markers.
    log_base
        The base of log input. By default the one that scanpy recorded, or else e.
    rng
        Seed or generator.

    Returns
    -------
    The cells on their original scale, with `obs["clone"]` and the boolean `var["doubled"]`.
    """
    from anndata import AnnData

    draw = np.random.default_rng(rng)
    adata = simulate_cycle(rng=draw) if adata is None else adata
    rows = read_matrix(adata)
    survey = survey_finite(adata, rows, None)
    if survey.floor.min() < 0:
        raise ValueError("Scaled expression cannot be doubled. Pass counts or their logs.")
    names = known_peaks("cell_cycle", None).index if cycle_genes is None else cycle_genes
    is_cycle = np.isin(np.arange(adata.n_vars), find_genes(adata, [[name] for name in names]))
    doubled = np.zeros(adata.n_vars, dtype=bool)
    for kind, pool, n in (
        ("cell-cycle", is_cycle, n_cycle_genes),
        ("other", ~is_cycle, n_genes - n_cycle_genes),
    ):
        genes = np.flatnonzero(pool & survey.expressed)
        if not 0 <= n <= len(genes):
            raise ValueError(f"Cannot double {n} of the {len(genes)} expressed {kind} genes.")
        doubled[draw.choice(genes, n, replace=False)] = True
    second = draw.permutation(adata.n_obs) < adata.n_obs // 2

    block = rows.take(np.arange(adata.n_obs))
    values = entries(block)
    if sparse.issparse(block):
        chosen = second[block.tocoo().row] & doubled[block.indices]
    else:
        chosen = np.outer(second, doubled)
    if survey.guess_scale() == "linear":
        twice = 2 * values
    else:
        unit = float(np.log(log_base or adata.uns.get("log1p", {}).get("base") or np.e))
        twice = np.log1p(2 * np.expm1(values * unit)) / unit
    clone = pd.Categorical.from_codes(second.astype(int), ["clone 1", "clone 2"])
    return AnnData(
        with_entries(block, np.where(chosen, twice, values)).copy(),
        obs=frame(adata.obs).assign(clone=clone),
        var=frame(adata.var).assign(doubled=doubled),
    )
