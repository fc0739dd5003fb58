"""Section 2.2: state and velocity in one low-dimensional space, and a bounded sketch of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.cluster import kmeans_plusplus
from sklearn.neighbors import NearestNeighbors

from ..blocks import Block, Rows, dense, entries, per_entry, with_entries
from ..lowrank import PrincipalAxes, column_moments, largest, principal_axes
from .cells import Cells, Motion, Sketch
from .geometry import BLOCK_CELLS, TINY, nearest
from .screening import doublets, strays

MIN_CELLS = 30
N_DIMENSIONS = 20
SIGNATURE_DIMENSIONS = 5
#: The axes are fitted on at most this many cells, and on fewer if there are very many genes.
AXES_CELLS = 10_000
AXES_ENTRIES = 60_000_000
SKETCH_CELLS = 6000
SKETCH_REGIONS = 256
#: Without a velocity, so many genes are used. Over all genes, sequencing depth looks like a branch.
VARIABLE_GENES = 1000
#: A mean log expression below which a gene's dispersion is mostly noise.
LOW_EXPRESSION = 0.05
#: Of more velocity genes than this, those that weigh most in the axes are used.
VELOCITY_GENES = 2000
#: An unsmoothed state is averaged over as many neighbours as scvelo's, or this share of the cells.
POOL_CELLS = 30
POOL_SHARE = 0.05


@dataclass(frozen=True)
class Layers:
    """The matrices that are read. All are (cells, genes), for the same genes."""

    #: Log expression: of scvelo's moments, or of each cell's own counts.
    state: Rows
    #: Whether `state` is already a mean over neighbours.
    smoothed: bool
    #: If it is, each cell's own counts in linear units, where the object has them.
    counts: Rows | None = None
    #: The derivative of the linear state, with 0 for NaN, and a mask of the genes to use it of.
    velocity: Rows | None = None
    velocity_genes: np.ndarray | None = None
    #: (cells, dimensions): coordinates to use in place of the state's principal components.
    embedding: np.ndarray | None = None
    #: Whether to use only the most variable genes, because nobody has chosen any yet.
    choose_genes: bool = False


def embed(
    layers: Layers,
    order: np.ndarray,
    *,
    roots: tuple[np.ndarray, ...] = (),
    ends: tuple[np.ndarray, ...] = (),
    time: np.ndarray | None = None,
    phase: np.ndarray | None = None,
) -> tuple[Cells, Sketch]:
    """Place all cells in one space, and read a sketch of them in full.

    `order` is a shuffle of the cells that does not depend on how the object is sorted. The other
    arguments are those of `Cells`. Nothing here depends on the user's seed.
    """
    rng = np.random.default_rng(0)
    n_cells, n_genes = layers.state.shape
    first = np.sort(order[: min(n_cells, AXES_CELLS, max(AXES_ENTRIES // n_genes, 1000))])
    with np.errstate(invalid="ignore", divide="ignore"):
        sample = _checked(layers.state.take(first), layers.smoothed)
    if layers.choose_genes and n_genes > VARIABLE_GENES:
        genes = _variable_genes(sample)
        layers, sample = replace(layers, state=layers.state.select(genes)), sample[:, genes]
    axes = _axes(sample if (seen := _observed(sample)).all() else sample[seen], rng)
    scores, observed = layers.state.scan(partial(_project, axes=axes, smoothed=layers.smoothed))[0]
    state = scores
    if layers.embedding is not None:
        state = _axes(layers.embedding[first[observed[first]]], rng).transform(layers.embedding)

    rows, weights = sketch(state, observed, (*roots, *ends), rng)
    if layers.counts is not None:
        counts = _logged(_take(layers.counts, rows))
    else:
        counts = sample[rows] if len(first) == n_cells else _take(layers.state, rows)
    if layers.embedding is None and layers.smoothed:
        own = axes.transform(counts)
    else:
        own, state = state[rows], pooled(state, rows)
    suspect, noise = strays(own, state[rows])
    if layers.counts is not None or not layers.smoothed:
        suspect |= doublets(counts, axes, state[rows] / (noise + TINY), weights, rng)
    cells = Cells(state, observed, roots, ends, time, phase)
    motion = _motion(layers, rows, axes, scores[rows], own)
    return cells, Sketch(cells.take(rows), suspect, motion)


def _observed(block: Block) -> np.ndarray:
    return abs(block) @ np.ones(block.shape[1], dtype=np.float32) > 0


def _variable_genes(sample: Block) -> np.ndarray:
    """The genes whose log expression varies most for its mean; for scaled values, just most."""
    mean, sd = column_moments(sample)
    return largest(sd**2 / (np.maximum(mean, 0) + LOW_EXPRESSION), VARIABLE_GENES)


def _axes(sample: Block, rng: np.random.Generator) -> PrincipalAxes:
    if sample.shape[0] < MIN_CELLS:
        raise ValueError(
            f"Too few cells: paths need at least {MIN_CELLS}, and {sample.shape[0]} have a state "
            f"that is not all zeros."
        )
    mean, sd = column_moments(sample)
    if not sd.any():
        raise ValueError("All cells have the same state, so there is no trajectory.")
    # The randomised solver draws a number for each gene. Sorting the genes by their values makes
    # its result independent of their order in the object.
    genes = np.lexsort((mean.astype(np.float32), sd.astype(np.float32)))
    axes = principal_axes(sample[:, genes], N_DIMENSIONS, rng=rng)
    back = np.argsort(genes)
    return PrincipalAxes(axes.mean[back], axes.loadings[back], axes.variance, axes.total_variance)


def _checked(block: Block, smoothed: bool) -> Block:
    """A block of the state, unless it is smoothed and is not the log of any expression."""
    values = entries(block)
    if smoothed and not (values.min(initial=0) >= 0 and values.max(initial=0) < np.inf):
        raise ValueError(
            "The state has negative, NaN or infinite values. It must be in the linear units of the "
            "velocity, like scvelo's 'Ms': name another layer with `xkey`, or drop those genes."
        )
    return block


def _project(
    block: Block, *, axes: PrincipalAxes, smoothed: bool
) -> tuple[tuple[np.ndarray, ...], tuple[()]]:
    return (axes.transform(_checked(block, smoothed)), _observed(block)), ()


def _take(matrix: Rows, rows: np.ndarray) -> Block:
    """The rows at these positions, in this order."""
    ascending = np.sort(rows)
    return matrix.take(ascending)[np.searchsorted(ascending, rows)]


def _logged(counts: Block) -> Block:
    """The log expression of linear values, which are brought to one total if they are raw."""
    values = np.maximum(entries(counts), 0)
    if (values == np.rint(values)).all():
        totals = np.maximum(with_entries(counts, values) @ np.ones(counts.shape[1], np.float32), 1)
        values *= per_entry(counts, np.median(totals) / totals)
    return with_entries(counts, np.log1p(values))


def _motion(
    layers: Layers, rows: np.ndarray, axes: PrincipalAxes, scores: np.ndarray, own: np.ndarray
) -> Motion | None:
    """The velocity of the sketch. `scores` and `own` are its components and its coordinates."""
    if layers.velocity is None or layers.velocity_genes is None:
        return None
    genes = np.flatnonzero(layers.velocity_genes)
    genes = genes[largest(axes.loadings[genes] ** 2 @ axes.variance, VELOCITY_GENES)]
    loadings = axes.loadings[genes]
    linear = dense(_take(layers.velocity.select(genes), rows))
    if not linear.any():
        raise ValueError(
            "The velocity is zero or NaN for every velocity gene, so it gives no direction. Check "
            "the unspliced counts and estimate it again, or pass `vkey=None` with a `root`."
        )
    # d/dt log(1 + x) = v / (1 + x). The components give x, without another read of the state.
    gene_velocity = linear * np.exp(-np.maximum(axes.mean[genes] + scores @ loadings.T, 0))
    # A velocity is a direction, so it is not centred.
    velocity = (gene_velocity @ loadings).astype(float)
    if layers.embedding is not None:
        # The linear map that best predicts the embedding from the components carries it there.
        velocity = velocity @ np.linalg.lstsq(scores - scores.mean(axis=0), own, rcond=None)[0]
    signature = linear @ (np.exp(-axes.mean[genes, None]) * loadings[:, :SIGNATURE_DIMENSIONS])
    return Motion(velocity, gene_velocity, scores, loadings, signature.astype(float))


def sketch(
    state: np.ndarray, observed: np.ndarray, named: tuple[np.ndarray, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `SKETCH_CELLS` cells that cover the space evenly, and how many each stands for.

    An even sample of the cells would lose a rare fate in a large atlas. Each mask in `named` gets
    cells in the sketch, however few it has. The cells come sorted along the first axis, which
    makes all later draws independent of the order of the rows.
    """
    order = np.argsort(state[:, 0], kind="stable")
    order = order[observed[order]]
    n_cells = len(order)
    if n_cells <= SKETCH_CELLS:
        return order, np.ones(n_cells)
    state = state[order]
    # k-means++ favours cells that are far from the others, so a rare state gets its own region.
    candidates = state[:: -(-n_cells // (10 * SKETCH_CELLS))]
    anchors = kmeans_plusplus(candidates, SKETCH_REGIONS, n_local_trials=1, random_state=0)[0]
    region = nearest(state, anchors)[0]
    for mask in named:
        if mask.sum() < n_cells / SKETCH_REGIONS:
            region[mask[order]] = region.max() + 1
    # Regions take turns to give a cell, so a small one gives all that it has.
    grouped = np.lexsort((rng.random(n_cells), region))
    turn = np.arange(n_cells) - np.searchsorted(region[grouped], region[grouped])
    chosen = np.sort(grouped[np.argsort(turn, kind="stable")[:SKETCH_CELLS]])
    taken = region[chosen]
    return order[chosen], np.bincount(region)[taken] / (np.bincount(taken)[taken] + TINY)


def pooled(state: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Each cell's state as the mean of its nearest neighbours among the `reference` rows.

    In a state that is not already such a mean, count noise is as wide as the gaps and branches.
    """
    known = state[reference].astype(float)
    size = min(POOL_CELLS, int(np.ceil(POOL_SHARE * len(known))))
    index = NearestNeighbors(n_neighbors=size, algorithm="brute").fit(known)
    result = np.empty_like(state)
    for start in range(0, len(state), BLOCK_CELLS):
        rows = slice(start, start + BLOCK_CELLS)
        result[rows] = index.kneighbors_graph(state[rows].astype(float)) @ known / size
    return result
