"""The whole fit: find the circle, add the genes that follow it, and place all cells."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..blocks import Block, Rows, spread_out
from ..counts import Counts, log_normalised
from ..device import array, dense_tensor, indices, serial_torch, tensor
from ..memory import require_memory
from . import network
from .controls import Controls
from .dimensions import MAX_LINEAR, Dimensions, compare_with_pca
from .genes import N_FOLDS, GeneRegression, Rhythms, best_followers, gene_rhythms
from .grid import direction, mean_point, von_mises
from .markers import MarkerModel, WeightedCounts
from .mixture_fit import fit_markers, refine_markers
from .model import Model, Positions
from .prior import Prior
from .residuals import Residuals, Standardisation
from .ring import Ring, combine, fit_ring
from .search import search
from .verdict import Verdict, marker_verdict

MIN_CELLS = 12
#: The most cells that each stage is fitted to.
SKETCH_CELLS = 6000
#: A cell that shows fewer than this share of the genes that a typical one does is not fitted to.
THIN = 0.25
#: Cells, and genes, needed for each linear component.
PER_COMPONENT = 4


@dataclass(frozen=True)
class Problem:
    """Counts, and what is known about them."""

    counts: Counts
    #: (cells,): each cell's batch, from 0.
    batch: np.ndarray
    #: (genes,): each gene's weight in the loss; 0 keeps it out of the fit.
    weights: np.ndarray
    #: `None` for an ab initio fit.
    prior: Prior | None

    @property
    def n_batches(self) -> int:
        """How many batches there are."""
        return int(self.batch.max()) + 1

    def tensors(self, block: Block, cells: np.ndarray, device: torch.device) -> list[Tensor]:
        """A block of these cells, with their sizes and batches, on the device."""
        size, batch = self.counts.size[cells], self.batch[cells]
        return [dense_tensor(block, device), tensor(size, device), indices(batch, device)]

    def relative_weights(self, genes: np.ndarray, device: torch.device) -> Tensor:
        """The weights of these genes, of which the largest is 1."""
        return tensor(self.weights[genes] / self.weights[genes].max(), device)

    def sketch(self, wanted: np.ndarray, most: int = 0) -> np.ndarray:
        """A bounded number of the cells that a mask marks, from all batches and depths."""
        keys = (self.counts.size.astype(np.float32), self.counts.detected, self.batch)
        return spread_out(np.flatnonzero(wanted), most or SKETCH_CELLS, *keys)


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
    counts, prior = problem.counts, problem.prior
    sound = counts.detected >= THIN * np.median(counts.detected[counts.size > 0])
    sound &= counts.size > 0
    if sound.sum() < MIN_CELLS:
        raise ValueError(
            f"A cycle needs at least {MIN_CELLS} cells with expression; there are {sound.sum()}."
        )
    mixture, markers, cycling = None, np.empty(0, dtype=int), sound
    if prior is not None:
        markers, (mixture, cycling) = prior.genes, _fit_mixture(problem, prior, sound, device)
    # A few cycling cells cannot refine the reference, but the ring needs some cells.
    few = cycling.sum() < MIN_CELLS
    cells = problem.sketch(sound if few else cycling)
    judged = np.union1d(cells, problem.sketch(sound & ~cycling, max(len(cells) // 2, 200)))
    width = 2 * counts.detected[judged].mean() if counts.rows.is_sparse else counts.rows.shape[1]
    require_memory(
        16 * len(judged) * width,
        "The fit",
        "Store X as a sparse matrix, or drop unexpressed genes.",
    )
    block = counts.rows.take(judged)
    controls = Controls.fit(block, counts.size[judged])
    if mixture is not None and prior is not None:
        sample = Counts(Rows(block), counts.size[judged], counts.detected[judged])
        fitted = array(mixture.profile), array(mixture.shared)
        verdict = marker_verdict(sample, problem.batch[judged], cycling[judged], prior, *fitted)
    block = block if len(cells) == len(judged) else block[np.isin(judged, cells)]
    logs = log_normalised(block, counts.size[cells])
    regression = GeneRegression(logs, problem.batch[cells], device)
    weights = problem.weights * (regression.sd > 0)
    n_tried = _linear_limit(n_linear, len(cells), int(np.count_nonzero(weights)))

    if mixture is None:
        angle, verdict = search(logs, problem.batch[cells], weights, rng, device)
        anchor = von_mises(angle, 4.0).log()
        log_density = 0 * anchor
    else:
        on_device = problem.tensors(block[:, markers], cells, device)
        anchor = mixture.log_likelihood(*on_device)[:, :-1]
        log_density = mixture.density.log()[on_device[2], :-1]

    weights[markers] = 0
    # Even a circle that nothing follows needs some genes, to be reported when the user insists.
    at_least = PER_COMPONENT * max(n_tried, 2) - len(markers)
    start = array(mean_point((anchor + log_density).softmax(dim=1)))
    genes = np.r_[markers, best_followers(regression, start, weights, at_least)]

    values, size, batch = problem.tensors(block[:, genes], cells, device)
    members = torch.nn.functional.one_hot(batch, problem.n_batches).float()
    amplitude = size.new_ones(problem.n_batches + 1) if mixture is None else mixture.amplitude
    standardisation = Standardisation.fit(values, size, batch, amplitude)
    residuals = standardisation(values, size, batch)
    ring, posterior = fit_ring(
        residuals,
        members,
        anchor,
        log_density,
        n_linear=min(n_tried, len(genes) - 1),
        weights=problem.relative_weights(genes, device),
    )
    centred, angle = ring.centred(residuals, batch), direction(mean_point(posterior))
    dimensions = compare_with_pca(centred, residuals.gain, angle, ring)
    if n_linear is not None:
        dimensions = replace(dimensions, best=n_linear)
    ring = ring.with_components(dimensions.best)

    seen = combine(ring.log_likelihood(centred, residuals.gain), anchor, log_density)
    model_error_sd = _model_error(mean_point(seen), mean_point(posterior))
    encoder = None
    if mixture is None:
        angle, ring = _oriented(angle, ring)
        some = slice(None, None, -(-len(cells) // network.N_TRAINING_CELLS))
        encoder, ring = network.train((centred / residuals.gain)[some], angle[some], ring, rng)
    model = Model(standardisation, ring, model_error_sd, mixture, encoder)
    positions = model.predict(counts.select(genes), problem.batch)

    held_out = _held_out_sinusoids(ring, centred, residuals)
    regression = regression.allowing_for(positions.embedding[cells, 2:])
    rhythms = None if few else gene_rhythms(regression, positions.angle[cells], genes, held_out)
    return Fit(model, genes, verdict, dimensions, positions, rhythms, *controls)


def _fit_mixture(
    problem: Problem, prior: Prior, sound: np.ndarray, device: torch.device
) -> tuple[MarkerModel, np.ndarray]:
    """The markers' mixture, and which of all the sound cells it calls cycling."""
    marker_counts = problem.counts.rows.select(prior.genes).take(np.arange(len(sound)))
    cells, weights = problem.sketch(sound), problem.relative_weights(prior.genes, device)
    counts, size, batch = problem.tensors(marker_counts[cells], cells, device)
    mixture = fit_markers(counts, size, batch, problem.n_batches, prior, weights)

    def resting(block: Block, cells: np.ndarray) -> np.ndarray:
        counts, size, batch = problem.tensors(block, cells, device)
        joint = mixture.log_likelihood(counts, size, batch) + mixture.density.log()[batch]
        return array(joint.softmax(dim=1)[:, -1])

    if not prior.can_rest:
        return mixture, sound
    cycling = sound & (Rows(marker_counts).stack(resting, np.arange(len(sound))) < 0.5)
    if len(cells) < sound.sum() and 0 < cycling.sum() < sound.sum() / 10:
        # The sketch holds few of the cycling cells, but now they can all be had.
        groups = [
            (mask, problem.sketch(mask, len(cells) // 2)) for mask in (cycling, sound & ~cycling)
        ]
        cells = np.concatenate([some for _, some in groups])
        stands_for = np.concatenate(
            [np.full(len(some), mask.sum() / len(some)) for mask, some in groups]
        )
        counts, size, batch = problem.tensors(marker_counts[cells], cells, device)
        sample = WeightedCounts.of(counts, size, batch, mixture.typical)
        mixture = refine_markers(mixture, sample, tensor(stands_for, device), prior, weights)
    return mixture, cycling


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
