"""Section 2.2: state and velocity in one low-dimensional space, and a bounded sketch of it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ..blocks import Block, Rows, dense, entries, with_entries
from ..lowrank import PrincipalAxes, column_moments, principal_axes
from .cells import Cells
from .geometry import BLOCK_CELLS, nearest

MIN_CELLS = 30
N_DIMENSIONS = 20
SIGNATURE_DIMENSIONS = 5
#: The axes are fitted on at most this many cells, and on fewer if there are very many genes.
AXES_CELLS = 10_000
AXES_ENTRIES = 60_000_000
SKETCH_CELLS = 6000
SKETCH_ANCHORS = 128
#: An unsmoothed state is averaged over as many neighbours as scvelo's, or this share of the cells.
POOL_CELLS = 30
POOL_SHARE = 0.05


def embed(
    state: Rows,
    velocity: Rows,
    *,
    genes: np.ndarray,
    factors: np.ndarray,
    order: np.ndarray,
    rng: np.random.Generator,
) -> Cells:
    """Principal components of `log1p(factors * state)`, and the velocity of `genes` in them.

    The axes are fitted on the first cells of `order`, a shuffle that does not depend on how the
    object is sorted. Reads the state twice and the velocity once.
    """
    n_cells, n_genes = state.shape
    logged = state.logged(factors)
    size = min(n_cells, AXES_CELLS, max(AXES_ENTRIES // n_genes, 1000))
    sample = logged.take(np.sort(order[:size]))
    axes = _axes(sample[_observed(sample)], rng)
    project = partial(_project, axes=axes, genes=np.flatnonzero(genes))
    return Cells(*logged.scan(project, velocity.select(genes))[0])


def _observed(block: Block) -> np.ndarray:
    return block @ np.ones(block.shape[1], dtype=np.float32) > 0


def _axes(sample: Block, rng: np.random.Generator) -> PrincipalAxes:
    if sample.shape[0] < MIN_CELLS:
        raise ValueError(
            f"Too few cells: paths need at least {MIN_CELLS}, and {sample.shape[0]} have a state "
            f"that is not all zeros."
        )
    mean, sd = column_moments(sample)
    if not sd.any():
        raise ValueError("All cells have the same state, so there is no trajectory.")
    # The randomised solver draws a number for each gene: give it the genes in an order of ours.
    genes = np.lexsort((mean.astype(np.float32), sd.astype(np.float32)))
    axes = principal_axes(sample[:, genes], N_DIMENSIONS, rng=rng)
    back = np.argsort(genes)
    return PrincipalAxes(axes.mean[back], axes.loadings[back], axes.variance, axes.total_variance)


def _project(
    logged: Block, velocity: Block, *, axes: PrincipalAxes, genes: np.ndarray
) -> tuple[tuple[np.ndarray, ...], tuple[()]]:
    # d/dt log(1 + x) = v / (1 + x). It is a direction, so it is not centred.
    moving = logged[:, genes]
    slope = 1 + dense(with_entries(moving, np.expm1(-entries(moving))))
    arrows = (dense(velocity) * slope) @ axes.loadings[genes]
    typical_slope = np.exp(-axes.mean[genes, None])
    signature = velocity @ (typical_slope * axes.loadings[genes, :SIGNATURE_DIMENSIONS])
    return (axes.transform(logged), arrows, signature, _observed(logged)), ()


def sketch(cells: Cells, rng: np.random.Generator) -> np.ndarray:
    """At most about `SKETCH_CELLS` cells that cover the space evenly, so that rare states stay.

    They come sorted along the first axis, which makes all later draws independent of the order of
    the rows. Each named root and end gets cells in the sketch, however few it has.
    """
    order = np.argsort(cells.state[:, 0], kind="stable")
    order = order[cells.observed[order]]
    n_cells = len(order)
    if n_cells <= SKETCH_CELLS:
        return order
    state = cells.state[order]
    anchors = state[rng.choice(n_cells, SKETCH_ANCHORS, replace=False)]
    # A second set of anchors goes where the first, which follows the density, left cells far away.
    remote = nearest(state, anchors)[1].astype(float) ** 2 + 1e-12
    far = rng.choice(n_cells, SKETCH_ANCHORS, replace=False, p=remote / remote.sum())
    region = nearest(state, np.vstack([anchors, state[far]]))[0]
    for mask in (*cells.roots, *cells.ends):
        if mask.sum() < n_cells / SKETCH_ANCHORS:
            region[mask[order]] = region.max() + 1
    # Regions take turns to give a cell, so a small one gives all that it has.
    grouped = np.lexsort((rng.random(n_cells), region))
    turn = np.arange(n_cells) - np.searchsorted(region[grouped], region[grouped])
    return order[np.sort(grouped[np.argsort(turn, kind="stable")[:SKETCH_CELLS]])]


def pooled(cells: Cells, reference: np.ndarray) -> Cells:
    """The cells, each moved to the mean of its nearest among the `reference` rows.

    In a state that is not already such a mean, count noise is as wide as the gaps and branches.
    """
    known = cells.state[reference].astype(float)
    size = min(POOL_CELLS, int(np.ceil(POOL_SHARE * len(known))))
    index = NearestNeighbors(n_neighbors=size, algorithm="brute").fit(known)
    state = np.empty_like(cells.state)
    for start in range(0, len(state), BLOCK_CELLS):
        rows = slice(start, start + BLOCK_CELLS)
        near = index.kneighbors_graph(cells.state[rows].astype(float))
        state[rows] = near @ known / size
    return replace(cells, state=state)
