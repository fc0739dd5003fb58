"""The whole fit: find the circle, add the genes that follow it, and place all cells."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..blocks import Rows
from ..circular import harmonics
from ..counts import log_normalised
from ..device import array, serial_torch
from . import network
from .controls import Controls
from .dimensions import MAX_LINEAR, Dimensions, compare_with_pca
from .genes import N_FOLDS, GeneRegression, Rhythms, best_followers, gene_rhythms
from .grid import direction, mean_point, von_mises
from .identity import find_identity
from .model import Model, Positions
from .residuals import Residuals, Standardisation
from .ring import Ring, combine, fit_ring
from .search import START_CONCENTRATION, search
from .shrinkage import Sample
from .sketch import MIN_CELLS, Problem, draw_sketch
from .verdict import Verdict, marker_verdict

#: Cells, and genes, needed for each linear component.
PER_COMPONENT = 4


@dataclass(frozen=True)
class Fit:
    """A model, which reads the input's columns `genes`, and what it says of the input."""

    model: Model
    genes: np.ndarray
    verdict: Verdict
    dimensions: Dimensions
    positions: Positions
    #: `None` where too few cells cycle to tell.
    rhythms: Rhythms | None
    controls: Controls
    control_genes: np.ndarray


@serial_torch()
def fit_cyclum(
    problem: Problem, *, n_linear: int | None, rng: np.random.Generator, device: torch.device
) -> Fit:
    """Fit the model to a bounded sketch of the cells, and apply it to all of them."""
    with_resting, mixture = draw_sketch(problem, device)
    few = with_resting.cycling.sum() < MIN_CELLS
    sketch = with_resting.take(with_resting.cycling | few)
    logs = log_normalised(sketch.block, sketch.size)
    sample = Sample(logs)
    regression = GeneRegression(sample, sketch.batch, device)
    weights = problem.weights * (regression.sd > 0)
    n_tried = _linear_limit(n_linear, len(sketch.cells), int(np.count_nonzero(weights)))

    # The first circle, as each cell's log likelihood and log prior on the grid of angles.
    if mixture is None or problem.prior is None:
        markers, (angle, verdict) = (
            np.empty(0, dtype=int),
            search(logs, sketch.batch, weights, rng, device),
        )
        first = von_mises(angle, START_CONCENTRATION).log()
        log_density, amplitude = 0 * first, first.new_ones(problem.n_batches + 1)
    else:
        markers, amplitude = problem.prior.genes, mixture.amplitude
        fitted = array(mixture.profile), array(mixture.shared)
        verdict = marker_verdict(with_resting, problem.prior, *fitted)
        counts, size, batch = sketch.tensors(markers, device)
        first = mixture.log_likelihood(counts, size, batch)[:, :-1]
        log_density = mixture.density.log()[batch, :-1]

    weights[markers] = 0
    # Even a circle that nothing follows needs some genes, to be reported when the user insists.
    at_least = PER_COMPONENT * max(n_tried, 2) - len(markers)
    sinusoid = array(mean_point((first + log_density).softmax(dim=1)))
    identity = _identity(sample, sinusoid)
    followers = best_followers(regression.allowing_for(identity), sinusoid, weights, at_least)
    genes = np.r_[markers, followers]

    counts, size, batch = sketch.tensors(genes, device)
    standardisation = Standardisation.fit(counts, size, batch, amplitude)
    residuals = standardisation(counts, size, batch)
    ring, posterior = fit_ring(
        residuals,
        torch.nn.functional.one_hot(batch, problem.n_batches).float(),
        first,
        log_density,
        n_linear=min(n_tried, len(genes) - 1),
        weights=problem.relative_weights(genes, device),
    )
    centred, angle = ring.centred(residuals, batch), direction(mean_point(posterior))
    dimensions = compare_with_pca(centred, residuals.gain, angle, ring)
    if n_linear is not None:
        dimensions = replace(dimensions, best=n_linear)
    ring = ring.with_components(dimensions.best)
    seen = combine(ring.log_likelihood(centred, residuals.gain), first, log_density)
    model_error_sd, encoder = _model_error(mean_point(seen), mean_point(posterior)), None
    if mixture is None:
        angle, ring = _oriented(angle, ring)
        encoder, ring = network.train(centred / residuals.gain, angle, ring, rng)
    elif few:
        # A ring of resting cells says nothing of the angle, which is left to the markers.
        ring, model_error_sd = replace(ring, curve=0 * ring.curve), 0.0
    model = Model(standardisation, ring, model_error_sd, mixture, encoder)
    positions = model.predict(problem.counts.select(genes), problem.batch)

    held_out = _held_out_sinusoids(ring, centred, residuals)
    regression = regression.allowing_for(np.c_[identity, positions.embedding[sketch.cells, 2:]])
    rhythms = (
        None if few else gene_rhythms(regression, positions.angle[sketch.cells], genes, held_out)
    )
    controls = Controls.fit(with_resting.block, with_resting.size)
    return Fit(model, genes, verdict, dimensions, positions, rhythms, *controls)


def _identity(sample: Sample, sinusoid: np.ndarray) -> np.ndarray:
    """(cells, axes): cell types and lineages. A trace of them in the angle is no gene's rhythm."""
    terms = harmonics(np.arctan2(sinusoid[:, 1], sinusoid[:, 0]), 2)
    everyone, rng = np.ones(len(terms), dtype=bool), np.random.default_rng(0)
    found = find_identity(sample, everyone, terms - terms.mean(axis=0), rng)
    return Rows(sample.block) @ found.loadings[:, : found.n_strong]


def _model_error(seen: Tensor, left_out: Tensor) -> float:
    """What a cell's circular sd gains when the ring has not seen it, and the turn of the whole.

    Both arguments are the (cells, 2) expected cos θ and sin θ.
    """
    length = seen.norm(dim=1)
    kept = ((seen * left_out).sum(dim=1) / length.clamp(min=1e-6)).sum() / length.sum()
    return float(-2 * kept.clamp(0.01, 1).log() + 1 / len(seen)) ** 0.5


def _oriented(angle: Tensor, ring: Ring) -> tuple[Tensor, Ring]:
    """Put the strongest gene's peak at 0, and most other peaks in the half turn after it."""
    first, second = (torch.complex(*pair) for pair in ring.curve.split(2))
    strongest = first[first.abs().argmax()]
    turn = strongest.conj() / strongest.abs()
    first, second = first * turn, second * turn**2
    sense = torch.where((first * first.abs()).imag.sum() >= 0, 1.0, -1.0)
    curve = torch.stack([first.real, sense * first.imag, second.real, sense * second.imag])
    return sense * (angle + turn.angle()), replace(ring, curve=curve)


def _held_out_sinusoids(ring: Ring, centred: Tensor, cells: Residuals) -> list[np.ndarray]:
    """For each fold of the ring's genes, the cells' expected cos θ and sin θ from the others."""
    genes = torch.arange(centred.shape[1], device=centred.device)
    others = (genes[genes % N_FOLDS != fold] for fold in range(N_FOLDS))
    likelihoods = (ring.take(kept).log_likelihood(centred[:, kept], cells.gain) for kept in others)
    return [array(mean_point(likelihood.softmax(dim=1))) for likelihood in likelihoods]


def _linear_limit(n_linear: int | None, n_cells: int, n_genes: int) -> int:
    """The number of linear components to fit, of which fewer may be kept."""
    if n_genes < PER_COMPONENT:
        raise ValueError(f"Only {n_genes} genes vary between cells; a circle needs more.")
    most = min(n_cells, n_genes) // PER_COMPONENT
    if n_linear is not None and n_linear > min(most, 5 * MAX_LINEAR):
        raise ValueError(f"`n_linear` can be at most {min(most, 5 * MAX_LINEAR)} for this data.")
    return min(MAX_LINEAR, most) if n_linear is None else n_linear
