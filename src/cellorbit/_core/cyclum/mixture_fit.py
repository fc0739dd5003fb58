"""EM for the markers' mixture, with the reference as the prior of the genes' profiles.

The prior fixes the origin, direction and centre of the circle. So the share of the cells in each
state is free to be learned, and an arrested sample stays in its phase.
"""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ..device import inverse, tensor
from .grid import N_ANGLES, make_grid, von_mises, waves
from .markers import LEAST_DISPERSION, MarkerModel, WeightedCounts
from .prior import Prior

#: However many cells there are, they count as no more than this against the prior. What the model
#: leaves out does not average away, and would otherwise bend the circle.
MOST_CELLS = 30.0
#: The prior standard deviations of what all genes share: their level, their amplitude, the circle's
#: centre (twice), their level at rest, and how far their profiles are plain cosines.
SHARED_SD = (2.0, 0.3, 0.3, 0.3, 0.1, 0.3)
#: The concentration of the kernel that smooths the cells' density round the circle.
DENSITY_CONCENTRATION = 3.0
#: As if by so many more cells, that density is shrunk to an even one, and a batch's to that of all.
PRIOR_CELLS = 5.0
#: The prior standard deviation of the log level of all markers in a batch.
BATCH_LEVEL_SD = 0.3
START_STEPS, N_STEPS = 10, 25


def fit_markers(
    counts: Tensor, size: Tensor, batch: Tensor, n_batches: int, prior: Prior, weights: Tensor
) -> MarkerModel:
    """Run EM on (cells, markers) counts, from the best of a few starts. `weights` are at most 1."""
    shares, members = counts / size[:, None], torch.ones_like(size)[:, None]
    totals, members = (_by_batch(x, batch, n_batches + 1) for x in (shares, members))
    typical = (totals + 0.1 * shares.mean(dim=0)) / (members + 0.1)
    cells, known = (
        WeightedCounts.of(counts, size, batch, typical),
        _ProfilePrior(prior, size.device),
    )

    def run(model: MarkerModel, n_steps: int, weights: Tensor | None) -> MarkerModel:
        for _ in range(n_steps):
            model = _step(model, cells, known, weights)
        return model

    def log_posterior(model: MarkerModel, worth: Tensor) -> float:
        joint = model.evaluate(cells)[0] + model.density.log()[batch]
        fit = joint.logsumexp(dim=1).double() @ worth.double()
        spread, level = torch.var_mean(model.offsets[:-1], dim=1)
        batches = (spread.mean() + 0.01).log() * len(weights) * (n_batches - 1)
        batches += (level / BATCH_LEVEL_SD).square().sum()
        return float(fit + known.log_density(model) - batches / 2)

    models = [run(m, START_STEPS, weights) for m in _starts(cells, known, typical, prior.can_rest)]
    # Quasi-likelihoods can be compared only at the same dispersions.
    least = min((model.dispersion for model in models), key=lambda d: float(d.log().sum()))
    models = [run(replace(model, dispersion=least), 2, None) for model in models]
    # Cycling cells are discounted by their own number, or a few would count for nothing.
    cycling = models[-1].cycling(counts, size, batch)
    worth = cycling * _discount(cycling.sum() / n_batches)
    worth += (1 - cycling) * _discount(members.sum() / n_batches)
    best = max(models, key=lambda model: log_posterior(model, worth))
    return run(best, N_STEPS, weights)


def refine_markers(
    model: MarkerModel, cells: WeightedCounts, stands_for: Tensor, prior: Prior, weights: Tensor
) -> MarkerModel:
    """Go on with EM on other cells, each of which `stands_for` so many in the states' shares."""
    known = _ProfilePrior(prior, weights.device)
    for _ in range(START_STEPS):
        model = _step(model, cells, known, weights, stands_for[:, None])
    return model


class _ProfilePrior:
    """A profile is the prior's, plus `loadings @ shared`, plus a deviation of the gene's own."""

    def __init__(self, prior: Prior, device: torch.device) -> None:
        self.mean = tensor(prior.profile, device)
        self.precision = tensor(prior.sd**-2, device).diag_embed()
        self.shared_sd = tensor(SHARED_SD, device)
        curve, rest = self.mean * tensor([0, 1, 1, 1, 1, 0], device), self.mean[:, 5]
        cosine = waves(tensor(prior.peaks, device))[:, :2] * curve[:, 1:3].norm(dim=1).mean()
        loadings = torch.zeros((len(curve), 6, len(SHARED_SD)), device=device)
        loadings[:, :, 1], loadings[:, :, 5] = curve, -curve
        loadings[:, 0, 0] = loadings[:, 5, 4] = 1
        loadings[:, 0, 2:4] = curve[:, 1:3] - curve[:, 1:3].mean(dim=0)
        loadings[:, 1:3, 5] += cosine
        loadings[:, 5, 5] = rest.mean() - rest
        self.loadings = loadings * self.shared_sd

    def solve(
        self, profile: Tensor, gradient: Tensor, information: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A Newton step on all profiles and what they share, which a Schur complement separates.

        `gradient` is (markers, 6), and `information` (markers, 6, 6).
        """
        target = gradient[..., None] + information @ (profile - self.mean)[..., None]
        covariance, pull = inverse(information + self.precision), self.precision @ self.loadings
        left = (self.loadings.mT @ pull - pull.mT @ covariance @ pull).sum(dim=0)
        eye = torch.eye(len(left), device=left.device)
        shared = inverse(eye + left) @ (pull.mT @ covariance @ target).sum(dim=0)
        solution = self.mean + (covariance @ (target + pull @ shared))[..., 0]
        return solution, shared[:, 0] * self.shared_sd

    def log_density(self, model: MarkerModel) -> Tensor:
        """Of the model's profiles, up to a constant."""
        shared = model.shared / self.shared_sd
        own = (model.profile - self.mean - self.loadings @ shared)[..., None]
        return -((own.mT @ self.precision @ own).sum() + shared @ shared) / 2


def _starts(
    cells: WeightedCounts, prior: _ProfilePrior, typical: Tensor, can_rest: bool
) -> list[MarkerModel]:
    """Cells that mostly cycle, or mostly rest; batches that differ in phase, or only seem to."""
    device, n_rows = typical.device, len(typical)
    seen, depth = (_by_batch(x, cells.batch, n_rows) for x in (cells.counts, cells.depth))
    rate = (seen.sum(dim=0) + 0.1) / depth.sum(dim=0)
    centred = ((seen + 1) / (depth * rate + 1)).log()
    # Least squares on the markers' curves and resting levels finds what the phase can explain.
    span = prior.mean[:, 1:] - prior.mean[:, 1:].mean(dim=0)
    slopes = centred @ span @ inverse(span.T @ span + torch.eye(5, device=device))
    apart = centred - slopes @ prior.mean[:, 1:].T
    ones, starts = torch.ones_like(typical), []
    for resting in (0.02, 0.85) if can_rest else (0.0,):
        density = _even(tensor(resting, device)).expand(n_rows, -1)
        model = MarkerModel(
            prior.mean, 0 * ones, typical, ones[:, 0], 2 * ones[0], density, 0 * prior.shared_sd
        )
        profile = prior.mean.clone()
        profile[:, 0] += (rate / (density[0] @ model.log_shares[0].exp())).log()
        if resting > 0.5:
            # A batch's lower level may then be its larger share of resting cells.
            apart = apart - apart.mean(dim=1, keepdim=True)
        for offsets in (apart, centred) if n_rows > 2 else (model.offsets,):
            starts.append(replace(model, profile=profile, offsets=offsets))
    return starts


def _step(
    model: MarkerModel,
    cells: WeightedCounts,
    prior: _ProfilePrior,
    weights: Tensor | None,
    stands_for: Tensor | float = 1.0,
) -> MarkerModel:
    """An E step and an M step. Without the genes' `weights`, the dispersions stay as they are."""
    log_likelihood, level = model.evaluate(cells)
    posterior = (log_likelihood + model.density.log()[cells.batch]).softmax(dim=1)
    occupancy = _by_batch(posterior, cells.batch, len(model.density))
    shares, mass = model.log_shares.exp(), posterior * level
    # The counts by batch, state and marker, as seen and as expected; and as expected by cell.
    seen, expected, fitted = 0 * shares, 0 * shares, torch.empty_like(cells.counts)
    for batch, rows in cells.members.items():
        seen[batch] = posterior[rows].T @ cells.counts[rows]
        expected[batch] = mass[rows].T @ cells.depth[rows] * shares[batch]
        fitted[rows] = mass[rows] @ shares[batch] * cells.depth[rows]
    dispersion = model.dispersion if weights is None else _dispersion(cells, fitted) / weights

    ring, rest = occupancy.sum(dim=0).split([N_ANGLES, 1])
    worth = _discount(torch.cat([ring.sum().expand(N_ANGLES), rest]))[:, None] / dispersion
    states = model.states.flatten(0, 1)
    gradient = ((seen - expected) * worth).flatten(0, 1).T @ states
    products = (states[:, :, None] * states[:, None]).flatten(1)
    information = ((expected * worth).flatten(0, 1).T @ products).unflatten(1, (6, 6))
    # The cells' mean level belongs to the genes. Left to EM, it would move there very slowly.
    profile = model.profile.clone()
    profile[:, 0] += (mass.sum() / len(mass)).log()
    solution, shared = prior.solve(profile, gradient, information)
    longest = ((solution - profile) @ states.T).abs().amax(dim=1, keepdim=True)
    profile += (solution - profile) / longest.clamp(min=1)

    if len(occupancy) > 2:
        worth = _discount(occupancy.sum(dim=1))[:, None, None] / dispersion
        model = _batch_step(model, seen * worth, expected * worth)
    occupancy = _by_batch(posterior * stands_for, cells.batch, len(occupancy))
    density = _density(occupancy, model.density[-1, -1] > 0)
    return replace(model, profile=profile, dispersion=dispersion, density=density, shared=shared)


def _dispersion(cells: WeightedCounts, fitted: Tensor) -> Tensor:
    """Pearson's estimate, in which a molecule where next to none is expected counts for less."""
    variance = fitted + 0.05 * cells.weight
    squares = ((cells.counts - fitted).square() / variance).sum(dim=0)
    least = LEAST_DISPERSION * cells.weight.mean(dim=0)
    return (squares / (fitted / variance).sum(dim=0)).maximum(least)


def _batch_step(model: MarkerModel, seen: Tensor, expected: Tensor) -> MarkerModel:
    """New offsets and amplitudes, from (batches, states, markers) counts."""
    ours, precision = seen.sum(dim=1), expected.sum(dim=1)
    overall = (ours.sum(dim=0) + 0.1) / (precision.sum(dim=0) + 0.1)
    offsets = model.offsets + ((ours + 0.1) / (precision * overall + 0.1)).log()
    # Beside a level for all genes, they are shrunk as far as batches differ by only their noise.
    total = precision.sum(dim=1, keepdim=True) + BATCH_LEVEL_SD**-2
    level = (precision * offsets).sum(dim=1, keepdim=True) / total
    offsets = offsets - level
    variance = ((precision * offsets.square() - 1) / (precision + 1))[:-1].sum()
    gain = precision * (variance / (precision / (precision + 1)).sum()).clamp(min=1e-4)

    curve = model.states[-1, :, 1:5] @ model.profile[:, 1:5].T
    curve = curve - (expected * curve).sum(dim=1, keepdim=True) / (precision[:, None] + 1e-9)
    information = (expected * curve.square()).sum(dim=(1, 2))
    target = information * (model.amplitude - 1) + ((seen - expected) * curve).sum(dim=(1, 2))
    excess = target / (information + SHARED_SD[1] ** -2)
    excess[:-1] -= excess[:-1].mean()
    amplitude = (1 + excess).clamp(min=0.1)
    return replace(model, offsets=level + offsets * gain / (gain + 1), amplitude=amplitude)


def _density(occupancy: Tensor, can_rest: Tensor) -> Tensor:
    """(batches, states) shares of cells: smooth round the circle, and shrunk to all batches'."""
    kernel = von_mises(make_grid(occupancy.device), DENSITY_CONCENTRATION)
    ring, rest = occupancy.split([N_ANGLES, 1], dim=1)
    smooth = torch.cat([ring @ kernel, rest], dim=1)
    pooled = smooth.sum(dim=0) + PRIOR_CELLS * _even(0.1 * can_rest)
    smooth = smooth + PRIOR_CELLS * pooled / pooled.sum()
    return smooth / smooth.sum(dim=1, keepdim=True)


def _even(resting: Tensor) -> Tensor:
    return torch.cat([((1 - resting) / N_ANGLES).expand(N_ANGLES), resting[None]])


def _discount(n_cells: Tensor) -> Tensor:
    return MOST_CELLS / (MOST_CELLS + n_cells)


def _by_batch(values: Tensor, batch: Tensor, n_rows: int) -> Tensor:
    return values.new_zeros((n_rows, values.shape[1])).index_add_(0, batch, values)
