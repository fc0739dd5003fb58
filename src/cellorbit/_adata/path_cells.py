"""The cells of a `tl.cpvgti` result: their times on one clock, and a sample of them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._core.blocks import spread_out
from .columns import frame, obs_column
from .keys import CpvgtiKeys

if TYPE_CHECKING:
    from anndata import AnnData


def clock_times(adata: AnnData, key: str, paths: pd.DataFrame) -> np.ndarray:
    """(cells, paths) times for these rows of the table of paths; NaN off a path.

    On open paths it is the cell's one pseudotime, so that a cell of a shared trunk has the same
    time on each, and a short lineage ends before 1. A loop has its own time, once round.
    """
    keys = CpvgtiKeys(key)
    own = frame(adata.obsm[keys.paths])[list(paths.index)].to_numpy(dtype=float)
    shared = obs_column(adata, keys.pseudotime, allow_missing=True).to_numpy(dtype=float)
    return np.where(np.isnan(own) | paths["loop"].to_numpy(dtype=bool), own, shared[:, None])


def from_each_population(adata: AnnData, key: str, most: int) -> np.ndarray:
    """About so many cells at most: as many from each population, so that a rare end is kept."""
    keys, cells = CpvgtiKeys(key), np.arange(adata.n_obs)
    population = pd.factorize(obs_column(adata, keys.population, allow_missing=True))[0]
    time = obs_column(adata, keys.pseudotime, allow_missing=True).to_numpy(dtype=float)
    each = most if adata.n_obs <= most else -(-most // max(population.max() + 1, 1))
    parts = [spread_out(cells[population == own], each, time) for own in np.unique(population)]
    return np.sort(np.concatenate(parts))
