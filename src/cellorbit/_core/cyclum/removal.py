"""Estimate the cycle in a matrix: the paper's sinusoid, extended to the whole periodic signal.

A dividing cell loses each gene's curve round the cycle, at the cell's own place on it, and the
difference between its group of dividing cells and their resting kin. All is estimated from a sketch
of the cells. Expression decides the terms and the genes; state and velocity then get coefficients
of their own for the same terms.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..blocks import Block, Rows, spread_out
from ..circular import harmonics
from ..lowrank import reciprocal
from ..regression import indicators, orthonormal, residual
from .identity import RHYTHMIC_SHARE, Groups, Identity, find_identity, find_kin
from .shrinkage import Sample, fitted_shares, regress, shrink
from .subtraction import Correction, Design

MIN_CELLS = 12
MAX_HARMONICS = 4
#: Dividing cells needed for each harmonic.
CELLS_PER_HARMONIC = 20
#: The most dividing cells, and the most other cells, that the estimates use.
SKETCH_CELLS = 5000
#: A cell's own place is its score on so many of the main directions of the genes' curves.
N_OWN_TERMS = 3
#: How much a gene's amplitude may differ between groups of cells, as a prior's standard deviation.
GROUP_AMPLITUDE_SD = 0.5
#: A gene that is detected in fewer of a group's cells is not corrected in that group.
MIN_DETECTED = 3
#: Dividing and resting cells of one kind differ in a gene by up to about so many standard
#: deviations. A larger difference marks a kind of cell, unless it is a rhythmic gene that is off.
PLAUSIBLE_SD = 1.0
#: A correction with less than this share of the gene's variance is not worth filling zeros in.
NEGLIGIBLE_SHARE = 0.005


@dataclass(frozen=True)
class Cycling:
    """What removal needs to know of all cells; each field is (cells,)."""

    angle: np.ndarray
    dividing: np.ndarray
    #: The cells whose level the dividing ones may move to.
    resting: np.ndarray
    #: Codes from 0.
    batch: np.ndarray

    def __getitem__(self, cells: np.ndarray) -> Cycling:
        return Cycling(
            self.angle[cells], self.dividing[cells], self.resting[cells], self.batch[cells]
        )

    def draw_sketch(self, totals: np.ndarray) -> np.ndarray:
        """Dividing cells from all round the circle, and the others, each up to a bound."""
        some = spread_out(np.flatnonzero(self.dividing), SKETCH_CELLS, totals, self.angle)
        return np.union1d(some, spread_out(np.flatnonzero(~self.dividing), SKETCH_CELLS, totals))


@dataclass(frozen=True)
class Terms:
    """How any dividing cell's terms follow from its angle, its batch and its scores."""

    #: (2 x harmonics,) the harmonics' means among dividing cells.
    centre: np.ndarray
    identity: Identity
    groups: Groups
    #: (genes, identity axes + own terms): a cell's scores are its log expression times these.
    loadings: np.ndarray
    #: (harmonic terms + strong axes + batches, own terms): regression of the own scores on these.
    expected: np.ndarray
    #: (sketch's dividing cells, identity axes), and those cells' kin weights.
    landmarks: np.ndarray
    kin: np.ndarray

    def design(self, cells: Cycling, scores: np.ndarray) -> Design:
        """The harmonics, the own terms and the kin weight of cells with these scores."""
        from sklearn.metrics import pairwise_distances_argmin

        some = cells[cells.dividing]
        place, own = np.split(scores[cells.dividing], [self.landmarks.shape[1]], axis=1)
        waves = harmonics(some.angle, len(self.centre) // 2) - self.centre
        kinds = place[:, : self.identity.n_strong]
        slopes, offsets = np.split(self.expected, [waves.shape[1] + kinds.shape[1]])
        own = own - np.hstack([waves, kinds]) @ slopes - offsets[some.batch]
        kin = np.full(len(own), self.kin[0])
        if np.ptp(self.kin) > 1e-4:
            kin = self.kin[pairwise_distances_argmin(place, self.landmarks)]

        terms = np.zeros((len(scores), waves.shape[1] + own.shape[1] + 1), dtype=np.float32)
        membership = np.zeros((len(scores), len(self.groups.centres)), dtype=np.float32)
        terms[cells.dividing] = np.column_stack([waves, own, kin])
        membership[cells.dividing] = self.groups.membership(kinds)
        return Design(terms, membership)


@dataclass(frozen=True)
class Estimator:
    """Estimates the terms' coefficients from the sketch's rows of any matrix."""

    design: Design
    #: (sketch, batches + strong axes)
    covariates: np.ndarray
    #: (sketch, groups): the weights of each group's dividing cells that have kin, and of those kin.
    with_kin: np.ndarray
    matches: np.ndarray
    shrunk: bool

    def coefficients(self, sketch: Sample, dividing: Sample) -> np.ndarray:
        """(groups, terms, genes). The last term is the difference from the resting kin."""
        curves = self._curves(dividing)
        return np.concatenate([curves, self._differences(sketch, curves)[:, None]], axis=1)

    def _curves(self, dividing: Sample) -> np.ndarray:
        """(groups, terms - 1, genes): one curve for each gene, at each group's own amplitude."""
        cells = self.design[self.design.moved]
        terms, covariates = cells.terms[:, :-1].astype(float), self.covariates[self.design.moved]
        shared = regress(dividing, terms, covariates, shrunk=self.shrunk)
        if cells.membership.shape[1] == 1:
            return shared[None]
        # Least squares for the amplitude, drawn towards 1. Where a gene is silent it comes out 0.
        priors = dividing.variances(cells.membership) / GROUP_AMPLITUDE_SD**2 + 1e-12
        curves = []
        for root, prior in zip(np.sqrt(cells.membership.T)[:, :, None], priors, strict=True):
            free = residual(terms * root, orthonormal(covariates * root))
            seen = (dividing.sums(free * root) * shared).sum(axis=0)
            expected = (free.T @ free @ shared * shared).sum(axis=0)
            curves.append(shared * np.maximum((seen + prior) / (expected + prior), 0))
        return np.stack(curves)

    def _differences(self, sketch: Sample, curves: np.ndarray) -> np.ndarray:
        """(groups, genes): how far dividing cells, without their curves, lie above resting kin."""
        if not self.matches.any():
            return np.zeros_like(curves[:, 0])
        contrasts = (self.with_kin - self.matches) * reciprocal(self.matches.sum(axis=0))
        # What the matched cells still differ by in batch or identity is not proliferation.
        contrasts = residual(contrasts, orthonormal(self.covariates))
        on_curves = Design(self.design.terms[:, :-1], self.design.membership).matrix
        found = sketch.sums(contrasts) - contrasts.T @ on_curves @ np.concatenate(curves)
        if not self.shrunk:
            return found
        variance = np.mean(
            np.split(sketch.variances(np.c_[self.with_kin, self.matches]), 2), axis=0
        )
        errors = np.sqrt(variance * (contrasts**2).sum(axis=0)[:, None])
        return np.concatenate(
            [shrink(row[None], error, np.ones(1)) for row, error in zip(found, errors, strict=True)]
        )


@dataclass(frozen=True)
class Removal:
    """How to take the cycle out of expression, and out of any other matrix of the same cells."""

    terms: Terms
    estimator: Estimator
    #: The cycle in expression.
    cycle: Correction
    #: (groups, terms, corrected genes): the share of each estimate that is plausible.
    allowed: np.ndarray

    def cycle_in(self, block: Block) -> Correction:
        """The cycle in another matrix, from the sketch's rows of it, (sketch, genes)."""
        genes = self.cycle.genes
        if len(genes) == 0:
            return self.cycle
        sketch = Sample(block[:, genes])
        found = self.estimator.coefficients(sketch, sketch.cells(self.estimator.design.moved))
        return Correction(genes, np.concatenate(found * self.allowed).astype(np.float32))


def plan_removal(
    sketch: Sample,
    dividing: Sample,
    cells: Cycling,
    *,
    n_batches: int,
    n_harmonics: int | None,
    all_genes: bool,
    rng: np.random.Generator,
) -> Removal:
    """Estimate the cycle from the log expression of a sketch of `cells`, and of its dividing ones.

    By default there are as many harmonics as the dividing cells support, and each cell's own
    terms. With `all_genes`, nothing is shrunk and no gene is left out.
    """
    n_dividing = int(cells.dividing.sum())
    n = n_harmonics or int(np.clip(n_dividing // CELLS_PER_HARMONIC, 1, MAX_HARMONICS))
    waves = harmonics(cells.angle[cells.dividing], n)
    waves -= (centre := waves.mean(axis=0))

    identity = find_identity(sketch, cells.dividing, waves, rng)
    place = Rows(sketch.block) @ identity.loadings
    kinds = place[:, : identity.n_strong]
    covariates = np.hstack([kinds, indicators(cells.batch, n_batches).T.toarray()]).astype(float)
    curves = regress(dividing, waves, covariates[cells.dividing])
    rhythm = fitted_shares(dividing, waves, curves)

    n_own = N_OWN_TERMS if n_harmonics is None and n > 1 else 0
    own_loadings = _own_loadings(dividing, waves, curves, rhythm)[:, :n_own]
    own = sketch.block @ own_loadings
    known = np.hstack([waves, covariates[cells.dividing]])
    expected = np.linalg.lstsq(known, own[cells.dividing], rcond=None)[0]

    groups = Groups.of(kinds[cells.dividing])
    landmarks, membership = place[cells.dividing], groups.membership(kinds[cells.dividing])
    matches = np.zeros((len(place), membership.shape[1]))
    kin, matches[cells.resting] = find_kin(
        landmarks, place[cells.resting], membership, identity.total_variance
    )
    loadings = np.hstack([identity.loadings, own_loadings])
    terms = Terms(centre, identity, groups, loadings, expected, landmarks, kin)
    design = terms.design(cells, np.hstack([place, own]))
    with_kin = design.membership * design.terms[:, -1:]
    estimator = Estimator(design, covariates, with_kin, matches, shrunk=not all_genes)

    found = estimator.coefficients(sketch, dividing)
    allowed = np.ones(found.shape, dtype=np.float32)
    if kin.any():
        allowed[:, -1] = _plausible(found[:, -1], sketch.variances(with_kin), rhythm)
    if not all_genes:
        detected = sum(Rows(dividing.block).map(_count_detected, membership))
        allowed *= np.asarray(detected)[:, None] >= MIN_DETECTED
    coefficients = np.concatenate(found * allowed).astype(np.float32)
    shares = fitted_shares(dividing, design[cells.dividing].matrix, coefficients)
    genes = np.flatnonzero((shares > NEGLIGIBLE_SHARE) | all_genes)
    return Removal(terms, estimator, Correction(genes, coefficients[:, genes]), allowed[..., genes])


def _own_loadings(
    dividing: Sample, waves: np.ndarray, curves: np.ndarray, rhythm: np.ndarray
) -> np.ndarray:
    """(genes, directions): the directions in which the rhythmic genes move most round the cycle.

    Scores on them say what the angle does not: how far the cell swings, and its angle's error.
    """
    weights = reciprocal(dividing.moments[1]) * rhythm / (rhythm + RHYTHMIC_SHARE)
    moves = np.linalg.qr(waves, mode="r") @ curves * weights
    sizes, directions = np.linalg.svd(moves, full_matrices=False)[1:]
    return (directions[sizes > 1e-4 * sizes[0]] * weights).T.astype(np.float32)


def _plausible(difference: np.ndarray, variance: np.ndarray, rhythm: np.ndarray) -> np.ndarray:
    """(groups, genes): near 1 for a difference that proliferation can explain, else near 0."""
    limit = PLAUSIBLE_SD * np.sqrt(variance) * (1 + (difference > 0) * rhythm / RHYTHMIC_SHARE)
    return limit**4 * reciprocal(limit**4 + difference**4)


def _count_detected(block: Block, membership: np.ndarray) -> np.ndarray:
    return membership.T @ (block != 0)
