"""The whole fit: find the circle, add genes, train the network, place all cells."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..device import array, serial_torch, tensor
from . import starts
from .context import Context, find_context
from .dimensions import MAX_LINEAR, Dimensions, compare_with_pca
from .genes import GeneRegression, Rhythms, best_followers, gene_rhythms, held_out_sinusoids
from .model import Cells, Model, trust_in
from .network import fit_network
from .profile import Profile, choose_controls
from .ring import Ring, direction, mean_point, refine
from .search import search
from .sketch import Problem, Sketch, draw_sketch
from .verdict import Verdict, marker_verdict

#: EM steps. A few are best: many let the circle drift from the process to whatever else varies.
MARKER_STEPS, FINAL_STEPS = 3, 2
#: Cells, and genes, needed for each linear component.
PER_COMPONENT = 4


@dataclass(frozen=True)
class Fit:
    """A model, which reads the input's columns `genes`, and what it says of the input."""

    model: Model
    genes: np.ndarray
    verdict: Verdict
    dimensions: Dimensions
    cells: Cells
    rhythms: Rhythms


@serial_torch()
def fit_cyclum(
    problem: Problem, *, n_linear: int | None, rng: np.random.Generator, device: torch.device
) -> Fit:
    """Fit the model to a bounded sketch of the cells, and apply it to all of them."""
    sketch, rest, resting = draw_sketch(problem)
    markers, peaks = problem.markers, tensor(problem.peaks, device)
    regression = GeneRegression(sketch.block, sketch.batch, device)
    sd = regression.sd * (problem.weights > 0)
    weights = problem.weights * (sd > 0)
    n_tried = _linear_limit(n_linear, len(sketch.cells), int(np.count_nonzero(sd)))

    def em(values: Tensor, genes: np.ndarray, start: Tensor, n_iter: int) -> Ring:
        relative = tensor(problem.weights[genes] / problem.weights[genes].max(), device)
        n = min(n_tried, len(genes) - 1)
        return refine(values, start, n_iter=n_iter, n_linear=n, weights=relative)

    if len(markers):
        context = context_of(problem, sketch, (regression.mean, regression.sd), rng, device)
        values = tensor(sketch.features(markers, context)[1], device)
        posterior = em(values, markers, starts.from_markers(values, peaks), MARKER_STEPS).posterior
        verdict = judge(problem, sketch, rest, context)
    else:
        context = Context.empty()
        posterior, verdict = search(sketch, weights, rng, device)

    scores = context.scores(sketch.block)
    weights[markers] = 0
    # Even a circle that nothing follows needs some genes, to be reported when the user insists.
    at_least = PER_COMPONENT * max(n_tried, 2) - len(markers)
    sinusoid = array(mean_point(posterior))
    added = best_followers(regression.allowing_for(scores), sinusoid, weights, at_least)
    genes = np.r_[markers, added]
    features, standardised = sketch.features(genes, context)
    values = tensor(standardised, device)
    ring = em(values, genes, posterior, FINAL_STEPS)

    dimensions = compare_with_pca(values, ring)
    if n_linear is not None:
        dimensions = replace(dimensions, best=n_linear)
    blur = _decoder_variance(values, ring)
    if len(markers):
        curve = starts.orient_by_markers(ring.curve, peaks)
        blur += starts.origin_error(curve, peaks) ** 2
    else:
        curve = starts.orient_by_convention(ring.curve)
    ring = replace(ring, curve=curve, linear=ring.linear[: dimensions.best])
    span, network = fit_network(values, ring, rng)

    controls = choose_controls(regression.mean, regression.sd, genes)
    read, own = np.unique(np.r_[genes, context.genes, controls], return_inverse=True)
    own_genes, own_context, own_controls = np.split(
        own, np.cumsum([len(genes), len(context.genes)])
    )
    model = Model(
        features=replace(features, genes=own_genes, context=replace(context, genes=own_context)),
        noise=array(ring.noise[0]),
        centre=array(ring.centre[0]),
        span=span,
        network=network,
        peaks=problem.peaks,
        floor=problem.floor or 0.0,
        resting=resting,
        blur=blur**0.5,
        profile=Profile(regression.mean[read], regression.sd[read], own_controls, np.empty((0, 2))),
    )
    trust = trust_in(problem.detected)
    cells = model.predict(problem.rows.select(read), problem.batch, trust, device)
    model = replace(model, profile=model.profile.having_seen(cells.levels))
    held_out = held_out_sinusoids(values, ring)
    regression = regression.allowing_for(np.hstack([scores, cells.embedding[sketch.cells, 2:]]))
    rhythms = gene_rhythms(regression, cells.angle[sketch.cells], genes, held_out)
    return Fit(model, read, verdict, dimensions, cells, rhythms)


def _decoder_variance(values: Tensor, ring: Ring) -> float:
    """What the decoder's own error adds to the variance of an angle.

    That is how far a cell moves when it is left out of the fit, and how far EM bends the circle
    to spread a finite sample evenly round it, which is about 1/√cells.
    """
    moved = direction(mean_point(ring.locate(values))) - direction(mean_point(ring.posterior))
    return float(2 * (1 - moved.cos()).mean()) + 1 / len(values)


def _linear_limit(n_linear: int | None, n_cells: int, n_genes: int) -> int:
    """The number of linear components to fit, of which fewer may be kept."""
    if n_genes < PER_COMPONENT:
        raise ValueError(f"Only {n_genes} genes vary between cells; a circle needs more.")
    most = min(n_cells, n_genes) // PER_COMPONENT
    if n_linear is not None and n_linear > min(most, 5 * MAX_LINEAR):
        raise ValueError(f"`n_linear` can be at most {min(most, 5 * MAX_LINEAR)} for this data.")
    return min(MAX_LINEAR, most) if n_linear is None else n_linear


def context_of(
    problem: Problem,
    sketch: Sketch,
    moments: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
    device: torch.device,
) -> Context:
    """The axes of cell identity, given each gene's mean and standard deviation in the sketch."""
    mean, sd = moments[0], moments[1] * (problem.weights > 0)
    sd[problem.markers] = 0
    _, markers = sketch.features(problem.markers, Context.empty())
    return find_context(sketch.block, mean, sd, markers, problem.peaks, sketch.batch, rng, device)


def judge(problem: Problem, sketch: Sketch, rest: Sketch, context: Context) -> Verdict:
    """The markers' verdict on cycling and resting cells, allowing for depth and identity."""
    both = sketch.joined(rest, problem.markers)
    _, markers = both.features(np.arange(len(problem.markers)), Context.empty())
    scores = np.vstack([context.scores(sketch.block), context.scores(rest.block)])
    covariates = np.column_stack([np.log(problem.detected[both.cells]), scores])
    cycling = np.arange(len(both.cells)) < len(sketch.cells)
    return marker_verdict(markers, problem.peaks, covariates, cycling)
