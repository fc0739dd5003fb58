"""The whole fit: choose cells, find the circle, add genes, train the network, place all cells."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ..blocks import Block, Rows
from ..device import array, place, tensor
from ..lowrank import column_moments, principal_axes, reciprocal
from ..memory import require_memory
from ..regression import f_test, group_means, q_values
from . import starts
from .dimensions import MAX_LINEAR, Dimensions, compare_with_pca
from .features import N_CONTEXT_GENES, Context, Features, find_context
from .genes import GeneRegression, Rhythms, gene_rhythms, held_out_sinusoids
from .model import Cells, Model, marker_level, trust_in
from .network import start_network, train
from .resting import RestingState, find_resting
from .ring import Ring, discount, make_grid, refine, soften, waves
from .verdict import Verdict, marker_verdict, neighbour_pairs, shape_verdict

MIN_CELLS = 12
#: The most cycling cells that the fit looks at.
SKETCH_CELLS = 10_000
#: Without markers: the components and cells in which the circle is sought.
N_COMPONENTS, SEARCH_CELLS = 20, 2000
#: The most genes that join the markers, and the false discovery rate at which they do.
N_ADDED, ADDED_FDR = 300, 0.05
#: EM steps. A few are best: many let the circle drift from the process to whatever else varies.
MARKER_STEPS, SEARCH_STEPS, FINAL_STEPS = 3, 8, 2


@dataclass(frozen=True)
class Problem:
    """Log expression, and what is known about it."""

    rows: Rows
    #: Number of genes seen in each cell.
    detected: np.ndarray
    #: Each cell's batch, from 0.
    batch: np.ndarray
    #: Each gene's weight in the loss; 0 keeps it out of the fit.
    weights: np.ndarray
    #: Positions and peak angles of the markers; empty for an ab initio fit.
    markers: np.ndarray
    peaks: np.ndarray
    #: The markers' mean level when off, if cells can rest with all of them off.
    floor: float | None = None


@dataclass(frozen=True)
class Fit:
    """A model, which reads the input's columns `genes`, and what it says of the input."""

    model: Model
    genes: np.ndarray
    verdict: Verdict
    dimensions: Dimensions
    cells: Cells
    rhythms: Rhythms


@dataclass(frozen=True)
class _Sketch:
    """The cells that the fit looks at."""

    cells: np.ndarray
    block: Block
    batch: np.ndarray
    n_batches: int
    #: Log of the number of genes seen in each cell.
    depth: np.ndarray

    def features(self, genes: np.ndarray, context: Context) -> tuple[Features, np.ndarray]:
        features = Features.fit(self.block, genes, context, self.batch, self.n_batches)
        return features, features(self.block, self.batch)


def spread_out(cells: np.ndarray, most: int, *keys: np.ndarray) -> np.ndarray:
    """At most so many of the cells, evenly spaced in the order of the keys (last key first).

    Unlike a random draw, this takes the same cells however the input is ordered.
    """
    if len(cells) <= most:
        return cells
    order = cells[np.lexsort([key[cells] for key in keys])]
    return np.sort(order[np.linspace(0, len(cells) - 1, most).round().astype(int)])


def fit_cyclum(
    problem: Problem, *, n_linear: int | None, rng: np.random.Generator, device: torch.device
) -> Fit:
    """Fit the model to a bounded sketch of the cells, and apply it to all of them."""
    trust = trust_in(problem.detected)
    sketch, resting, resting_markers = _draw_sketch(problem, trust == 1)
    sd = column_moments(sketch.block)[1]
    usable = (problem.weights > 0) & (sd > 0)
    markers = problem.markers
    if usable.sum() < 4:
        raise ValueError(f"Only {usable.sum()} genes vary between cells; a circle needs more.")
    most_linear = min(len(sketch.cells) // 4, int(usable.sum()) // 4)
    if n_linear is not None and n_linear > most_linear:
        raise ValueError(f"This many cells and genes support at most n_linear={most_linear}.")

    def em(values: np.ndarray, genes: np.ndarray, start: Tensor, steps: int, k: int) -> Ring:
        weights = tensor(problem.weights[genes] / problem.weights[genes].max(), device)
        k = min(k, len(genes) - 1)
        return refine(tensor(values, device), start, n_iter=steps, n_linear=k, weights=weights)

    n_tried = min(MAX_LINEAR, most_linear) if n_linear is None else n_linear
    if len(markers):
        peaks = tensor(problem.peaks, device)
        context = _context(problem, sketch, np.where(usable, sd, 0), rng, device)
        _, values = sketch.features(markers, context)
        start = starts.from_markers(tensor(values, device), peaks)
        posterior = em(values, markers, start, MARKER_STEPS, n_tried).posterior
        verdict = _judge_markers(problem, sketch, resting_markers)
    else:
        context = Context.empty()
        posterior, verdict = _search(sketch, problem.weights * usable, rng, device)

    scores = context.scores(sketch.block)
    regression = GeneRegression(sketch.block, sketch.batch, scores, device)
    genes = _add_genes(regression, posterior, markers, problem.weights * usable, n_tried)
    features, values = sketch.features(genes, context)
    ring = em(values, genes, posterior, FINAL_STEPS, n_tried)
    dimensions = compare_with_pca(tensor(values, device), ring)
    if n_linear is not None:
        dimensions = replace(dimensions, best=len(ring.linear))

    if len(markers):
        curve = starts.orient_by_markers(ring.curve, peaks)
    else:
        curve = starts.orient_by_convention(ring.curve)
    ring = replace(ring, linear=ring.linear[: dimensions.best])
    reduction, centre, network = _train(tensor(values, device), replace(ring, curve=curve), rng)

    read, own = np.unique(np.r_[genes, context.genes], return_inverse=True)
    context = replace(context, genes=own[len(genes) :])
    features = replace(features, genes=own[: len(genes)], context=context)
    confidence = _confidence(tensor(values, device), ring)
    model = Model(
        features, reduction, centre, network, len(markers), problem.floor or 0.0, resting, confidence
    )
    cells = model.predict(problem.rows.select(read), problem.batch, trust, device)

    covariates = np.column_stack([scores, sketch.depth, cells.embedding[sketch.cells, 2:]])
    rhythms = gene_rhythms(
        regression,
        cells.angle[sketch.cells],
        genes,
        held_out_sinusoids(tensor(values, device), ring),
    )
    return Fit(model, read, verdict, dimensions, cells, rhythms)


def _draw_sketch(
    problem: Problem, sound: np.ndarray
) -> tuple[_Sketch, RestingState | None, tuple[np.ndarray, Block]]:
    """The cycling cells to fit, the resting state, and some resting cells with their markers."""
    if sound.sum() < MIN_CELLS:
        raise ValueError(
            f"A cycle needs at least {MIN_CELLS} cells with expression, but there are {sound.sum()}."
        )
    level, resting, cycling = problem.detected, None, sound
    if problem.floor is not None:
        markers = problem.rows.select(problem.markers)
        level = markers.stack(partial(marker_level, floor=problem.floor))
        resting = find_resting(level[sound])
    if resting is not None:
        cycling = sound & (resting.log_odds(level) > 0)
        if cycling.sum() < MIN_CELLS:
            # Too few to fit alone: they go in with the rest, and the verdict decides.
            cycling = sound
    keys = (level, problem.detected, problem.batch)
    cells = spread_out(np.flatnonzero(cycling), SKETCH_CELLS, *keys)
    others = spread_out(np.flatnonzero(sound & ~cycling), len(cells) // 2, *keys)

    both = np.union1d(cells, others)
    width = problem.detected[both].mean() * 2 if problem.rows.is_sparse else problem.rows.shape[1]
    require_memory(
        12 * len(both) * width, "The fit", "Store X as a sparse matrix, or drop unexpressed genes."
    )
    block = problem.rows.take(both)
    is_other = np.isin(both, others)
    resting_markers = (others, block[is_other][:, problem.markers])
    block = block[~is_other] if len(others) else block
    depth = np.log(problem.detected[cells])
    sketch = _Sketch(cells, block, problem.batch[cells], problem.batch.max() + 1, depth)
    return sketch, resting, resting_markers


def _context(
    problem: Problem, sketch: _Sketch, sd: np.ndarray, rng: np.random.Generator, device: torch.device
) -> Context:
    ranked = np.argsort(-sd, kind="stable")[: np.count_nonzero(sd)]
    candidates = np.sort(ranked[~np.isin(ranked, problem.markers)][:N_CONTEXT_GENES])
    _, markers = sketch.features(problem.markers, Context.empty())
    return find_context(sketch.block, candidates, markers, problem.peaks, sketch.batch, rng, device)


def _judge_markers(problem: Problem, sketch: _Sketch, resting: tuple[np.ndarray, Block]) -> Verdict:
    """The verdict, with some resting cells: in tissue the loop closes through them."""
    from ..blocks import concatenate

    cells = np.r_[sketch.cells, resting[0]]
    block = concatenate([sketch.block[:, problem.markers], resting[1]])
    batch, everything = problem.batch[cells], np.arange(len(problem.markers))
    features = Features.fit(block, everything, Context.empty(), batch, sketch.n_batches)
    return marker_verdict(features(block, batch), problem.peaks, np.log(problem.detected[cells]))


def _search(
    sketch: _Sketch, weights: np.ndarray, rng: np.random.Generator, device: torch.device
) -> tuple[Tensor, Verdict]:
    """Try many planes of the leading components; of the true rings, take the one that explains most."""
    axes = principal_axes(
        sketch.block,
        min(N_COMPONENTS, len(sketch.cells) // 5),
        rng=rng,
        standardise=True,
        weights=np.sqrt(weights),
        place=partial(place, device=device),
    )
    scores = axes.transform(sketch.block)
    if scores.shape[1] < 2:
        raise ValueError("The cells vary along one line only, so there is no circle to fit.")
    scores = scores - group_means(scores, sketch.batch, sketch.n_batches)[sketch.batch]
    some = spread_out(np.arange(len(scores)), SEARCH_CELLS, scores[:, 0])
    sd = scores.std(axis=0)
    values = tensor(scores * reciprocal(sd), device)
    few = values[torch.from_numpy(some).to(device)]
    n_linear = min(3, scores.shape[1] - 2)
    rings = refine(few, starts.from_components(few), n_iter=SEARCH_STEPS, n_linear=n_linear)

    planes = rings.evidence[..., :2] @ torch.linalg.pinv(rings.gram[..., :2, :2])
    pairs = neighbour_pairs(scores[some])
    verdicts = [shape_verdict(plane, pairs) for plane in array(planes)]
    explained = (array(rings.curve * rings.noise)[:, :2] ** 2).sum(axis=1) @ sd**2
    best = max(range(len(verdicts)), key=lambda i: (verdicts[i].has_cycle, explained[i]))

    from .ring import log_likelihood

    discounted = discount(rings.curve[best], rings.linear[best])
    evidence = (values / rings.noise[best] - rings.centre[best]) @ discounted.T
    posterior = log_likelihood(evidence, rings.gram[best], waves(make_grid(device))).softmax(dim=1)
    return posterior, verdicts[best]


def _add_genes(
    regression: GeneRegression,
    posterior: Tensor,
    markers: np.ndarray,
    weights: np.ndarray,
    n_linear: int,
) -> np.ndarray:
    """The markers, then the genes that follow the circle best."""
    sinusoid = array(posterior @ waves(make_grid(posterior.device))[:, :2])
    _, explained = regression.fit(sinusoid)
    others = np.setdiff1d(np.flatnonzero(weights), markers)
    explained, squares = explained[others], regression.squares[others]
    order = np.argsort(-weights[others] * explained * reciprocal(squares), kind="stable")
    follows = q_values(f_test(explained, squares - explained, 2, regression.df))[order] < ADDED_FDR
    # Even a circle that nothing follows needs some genes, to be reported when the user insists.
    follows[: max(4 * max(n_linear, 2) - len(markers), 0)] = True
    return np.r_[markers, others[order][follows][:N_ADDED]]


def _train(
    values: Tensor, ring: Ring, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Reduce the genes to the span of the decoder, which loses nothing, and train there."""
    span, triangle = torch.linalg.qr(torch.cat([ring.curve, ring.linear]).T)
    span = span * torch.where(triangle.diagonal() < 0, -1.0, 1.0)
    reduction, centre = span / ring.noise.T, ring.centre @ span
    reduced = values @ reduction - centre
    network = start_network(reduced, ring.curve @ span, ring.linear @ span, rng)
    train(network, reduced)
    return array(reduction), array(centre), network.export()


def _confidence(values: Tensor, ring: Ring) -> float:
    return 1.0
