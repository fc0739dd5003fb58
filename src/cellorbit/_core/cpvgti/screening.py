"""Cells that must not link populations: doublets, and strays.

Averaging over neighbours turns both into what looks like a thread of cells in transit, so they are
recognised by each cell's own counts.
"""

from __future__ import annotations

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ..blocks import Block, entries, per_entry, with_entries
from ..lowrank import PrincipalAxes
from ..trends import unlogged
from .geometry import TINY

N_NEIGHBOURS = 30
MOST_SIMULATED = 2000
#: A cell is a likely doublet if real cells are less than this share of its neighbours, when the
#: simulated doublets weigh as much in all as the real cells.
REAL_SHARE = 0.22
#: A doublet of two cells that are nearer than this, in units of a cell's noise, looks like a cell.
UNLIKE = 2.5
#: The least that either cell gives to a simulated doublet.
LEAST_PART = 0.15
#: A stray's own counts lie this many times farther from its state than a typical cell's do.
STRAY_DISTANCE = 3.0


def doublets(
    counts: Block,
    axes: PrincipalAxes,
    state: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Which cells lie where mixtures of two cells fall, and few real cells do, as in Scrublet.

    `counts`: (cells, genes), log expression. `state`: (cells, dimensions), in units of the noise
    of one cell. `weights`: how many cells each stands for.
    """
    n_cells = counts.shape[0]
    n_simulated = min(n_cells, MOST_SIMULATED)
    linear = unlogged(counts)
    pairs = rng.choice(n_cells, (2, n_simulated), p=weights / weights.sum())
    pairs = pairs[:, np.linalg.norm(state[pairs[0]] - state[pairs[1]], axis=1) > UNLIKE]
    part = np.asarray(rng.random(pairs.shape[1], dtype=np.float32))
    part = LEAST_PART + (1 - 2 * LEAST_PART) * part
    parents = linear[pairs[0]], linear[pairs[1]]
    first, second = (
        with_entries(parent, entries(parent) * per_entry(parent, share))
        for parent, share in zip(parents, (part, 1 - part), strict=True)
    )
    mixed = first + second
    real = axes.transform(counts)
    simulated = axes.transform(with_entries(mixed, np.log1p(np.maximum(entries(mixed), -0.999))))
    # A mean of two cells is less noisy than one cell, and would be the nearest neighbour of many.
    # It gets back what it lost, twice over, as the state has kept a part of each cell's noise.
    design = np.c_[np.ones(n_cells), state]
    noise = real - design @ np.linalg.lstsq(design, real, rcond=None)[0]
    lost = np.sqrt(4 * part * (1 - part))[:, None]
    simulated += lost * noise[rng.integers(n_cells, size=len(part))]
    index = NearestNeighbors(n_neighbors=min(N_NEIGHBOURS + 1, n_cells), algorithm="brute")
    near = index.fit(np.vstack([real, simulated], dtype=real.dtype)).kneighbors(
        real, return_distance=False
    )[:, 1:]
    mass = np.r_[weights / weights.mean(), np.full(len(simulated), n_cells / n_simulated)][near]
    return (mass * (near < n_cells)).sum(axis=1) < REAL_SHARE * mass.sum(axis=1)


def strays(own: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, float]:
    """Which cells were averaged with neighbours unlike them, and how far off a typical cell is.

    Both arrays are (cells, dimensions): each cell's own counts, and its smoothed state. A type
    with fewer cells than the average was taken over is drawn toward other types, and draws them.
    """
    own, state = own - own.mean(axis=0), state - state.mean(axis=0)
    # The logs of single counts spread less than the logs of their means.
    slope = (own * state).sum() / ((state**2).sum() + TINY)
    distance = np.linalg.norm(own - slope * state, axis=1)
    noise = float(np.median(distance))
    return distance > STRAY_DISTANCE * noise + 1e-3 * own.std(), noise
