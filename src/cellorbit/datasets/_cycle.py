"""Counts from cells on a cycle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from .._adata.cyclum import known_peaks
from .._core.circular import TAU, wrap
from .._core.cyclum.phases import PHASE_STARTS, PHASES, arc_of

if TYPE_CHECKING:
    from anndata import AnnData

#: Gamma shape of the noise on top of Poisson sampling.
NOISE_SHAPE = 8.0
BLOCK_CELLS = 2000


def simulate_cycle(
    n_cells: int = 600,
    *,
    n_genes: int = 1000,
    process: Literal["cell_cycle", "circadian"] | None = "cell_cycle",
    amplitude: float = 1.0,
    resting: float = 0.0,
    n_types: int = 1,
    trend: float = 0.0,
    depth: float = 5000,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate counts of cells spread evenly round a cycle.

    A tenth of the genes are rhythmic. Half of those (at least 20, if the process has as many) carry
    the names of its markers and peak near their known times. Counts are negative binomial.

    Parameters
    ----------
    n_cells
        Number of cells.
    n_genes
        Number of genes, at least 100.
    process
        Whose markers to include; `None` for none.
    amplitude
        Typical swing of a rhythmic gene, in natural logs. 0 gives no cycle.
    resting
        Share of cells that are out of the cycle, with all rhythmic genes turned down.
    n_types
        Number of cell types, each with its own levels of a fifth of the genes.
    trend
        Typical swing of a third of the genes along a line that has nothing to do with the cycle.
    depth
        Median number of counts in a cell.
    rng
        Seed or generator.

    Returns
    -------
    Raw counts in a sparse `X`. The truth is in `obs`: `true_phase` (radians; NaN at rest),
    `true_cycling`, `true_trend`, `cell_type` and, for the cell cycle, `stage`; and in `var`:
    `true_amplitude` and `true_peak`.
    """
    from anndata import AnnData

    if n_cells < 1 or n_genes < 100 or n_types < 1 or not 0 <= resting <= 1 or depth <= 0:
        raise ValueError(
            "Need n_cells >= 1, n_genes >= 100, n_types >= 1, 0 <= resting <= 1 and depth > 0."
        )
    draw = np.random.default_rng(rng)
    known = known_peaks(process, None)
    known = known.iloc[np.sort(draw.permutation(len(known))[: max(n_genes // 20, 20)])]
    rhythmic = np.arange(n_genes) < max(n_genes // 10, len(known))
    peak = draw.uniform(0, TAU, n_genes)
    peak[: len(known)] = wrap(known.to_numpy() + draw.normal(0, 0.2, len(known)))
    swing = rhythmic * amplitude * draw.uniform(0.5, 1.5, n_genes)
    baseline = draw.normal(0, 1, n_genes)
    types = draw.normal(0, 1, (n_types, n_genes)) * (draw.random((n_types, n_genes)) < 0.2)
    slope = trend * draw.normal(0, 1, n_genes) * (draw.random(n_genes) < 1 / 3)

    phase = draw.uniform(0, TAU, n_cells)
    cycling = draw.random(n_cells) >= resting
    cell_type = draw.integers(n_types, size=n_cells)
    position = draw.uniform(-1, 1, n_cells)
    sizes = depth * draw.lognormal(0, 0.3, n_cells)

    blocks = []
    for start in range(0, n_cells, BLOCK_CELLS):
        cells = slice(start, start + BLOCK_CELLS)
        log_rate = baseline + types[cell_type[cells]] + position[cells, None] * slope
        wave = swing[rhythmic] * np.cos(phase[cells, None] - peak[rhythmic])
        log_rate[:, rhythmic] += np.where(cycling[cells, None], wave, -swing[rhythmic] - 1.5)
        rate = np.exp(log_rate)
        rate *= sizes[cells, None] / rate.sum(axis=1, keepdims=True)
        counts = draw.poisson(rate * draw.gamma(NOISE_SHAPE, 1 / NOISE_SHAPE, rate.shape))
        blocks.append(sparse.csr_matrix(counts.astype(np.float32)))

    obs = pd.DataFrame(
        {
            "true_phase": np.where(cycling, phase, np.nan),
            "true_cycling": cycling,
            "true_trend": position,
            "cell_type": pd.Categorical([f"type {i + 1}" for i in cell_type]),
        },
        index=[f"cell_{i}" for i in range(n_cells)],
    )
    if process == "cell_cycle":
        stage = arc_of(phase, PHASE_STARTS)
        obs["stage"] = pd.Categorical.from_codes(stage * cycling, PHASES)
    var = pd.DataFrame(
        {"true_amplitude": swing, "true_peak": np.where(swing > 0, peak, np.nan)},
        index=[*known.index, *(f"gene_{i}" for i in range(len(known), n_genes))],
    )
    return AnnData(sparse.vstack(blocks, "csr"), obs=obs, var=var)
