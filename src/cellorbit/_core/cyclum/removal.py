"""Take the cycle out of a matrix: the paper's subtraction, for the whole periodic signal.

What is subtracted from a cell is `design[cell] @ coefficients`. The coefficients are linear in the
data, `influence.T @ sketch`, so that expression, state and velocity all get the same treatment.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..blocks import Block, Rows, dense, entries, spread_out, with_entries
from ..circular import harmonics
from ..lowrank import column_moments, noise_edge, principal_axes, reciprocal
from ..regression import f_test, orthonormal, q_values, residual

MIN_CELLS = 12
MAX_HARMONICS = 4
#: Cycling cells needed for each harmonic.
CELLS_PER_HARMONIC = 20
#: The most cycling cells, and the most resting cells, that the fit looks at.
SKETCH_CELLS = 5000
#: A gene is corrected if the cycle explains more than a trace of it at this false discovery rate.
#: The rate is liberal: many weakly rhythmic genes together still sort cells by phase, whereas
#: correcting a gene in vain does next to nothing.
FDR, LEAST_SHARE = 0.5, 0.005
#: Cell types are read from so many genes that are not rhythmic at this rate, or by this share.
N_IDENTITY_GENES, STEADY_FDR, STEADY_SHARE = 2000, 0.2, 0.02
N_IDENTITY_AXES = 10
#: An axis of cell type has this many times the variance of the largest that noise gives, and this
#: share of all variance. Weaker ones often are proliferation itself, and would shield it.
STRONG, STRONG_SHARE = 2.5, 0.01
#: An axis of which the phase explains more than this is the cycle too.
PHASE_SHARE = 0.25
#: Resting cells needed to tell their level, and the axes of cell type that it may depend on.
MIN_RESTING, N_LEVEL_AXES = 10, 3
#: If cell type explains this share of who divides, dividing cells have no resting kin to be
#: compared with, and only plainly rhythmic genes are moved: the rest is their identity.
OWN_TYPE = 0.6


@dataclass(frozen=True)
class Removal:
    """How to take the cycle out of any matrix of these cells."""

    #: The cells that coefficients are estimated from.
    sketch: np.ndarray
    #: Cells x terms, zero for resting cells.
    design: np.ndarray
    #: Sketch x terms.
    influence: np.ndarray
    #: The genes to correct.
    genes: np.ndarray

    @classmethod
    def nothing(cls, sketch: np.ndarray, n_cells: int) -> Removal:
        """A removal that changes no value."""
        design = np.zeros((n_cells, 1), dtype=np.float32)
        return cls(sketch, design, design[sketch], np.empty(0, dtype=int))

    def coefficients(self, block: Block) -> np.ndarray:
        """Terms x corrected genes, from the sketch's rows of a matrix; 0 for a gene with NaN."""
        with np.errstate(invalid="ignore"):
            fitted = (block[:, self.genes].T @ self.influence).T
        return np.where(np.isfinite(fitted).all(axis=0), fitted, 0).astype(np.float32)


def subtract(
    block: Block, design: np.ndarray, genes: np.ndarray, coefficients: np.ndarray
) -> Block:
    """A block without the cycle. A sparse one gains entries in cycling cells' `genes` only."""
    if not sparse.issparse(block):
        corrected = block.copy()
        corrected[:, genes] -= design @ coefficients
        return corrected
    moved = design.any(axis=1)
    values = (design[moved] @ coefficients).ravel(), np.tile(genes, moved.sum())
    return block - sparse.csr_matrix((*values, np.r_[0, moved.cumsum()] * len(genes)), block.shape)


def in_log_space(state: Block, velocity: Block) -> tuple[Block, Block]:
    """The log1p of a linear state, and its velocity there."""
    logged = with_entries(state, np.log1p(entries(state)))
    if not sparse.issparse(velocity):
        return logged, velocity / (1 + dense(state))
    level = np.asarray(state[velocity.tocoo().row, velocity.indices]).ravel()
    return logged, with_entries(velocity, velocity.data / (1 + level))


def subtract_from_state(
    state: Block, design: np.ndarray, genes: np.ndarray, coefficients: np.ndarray
) -> Block:
    """A linear state without the cycle, which is additive in its log1p."""
    before = dense(state[:, genes])
    return _with_genes(state, genes, before, _corrected_state(before, design, coefficients))


def subtract_from_velocity(
    velocity: Block,
    state: Block,
    design: np.ndarray,
    genes: np.ndarray,
    coefficients: np.ndarray,
    state_coefficients: np.ndarray,
) -> Block:
    """A velocity without the cycle, in units of the corrected state: d log1p(x) = dx / (1+x)."""
    before, level = dense(velocity[:, genes]), dense(state[:, genes])
    growth = 1 + _corrected_state(level, design, state_coefficients)
    after = (before / (1 + level) - design @ coefficients) * growth
    return _with_genes(
        velocity, genes, before, np.where(design.any(axis=1, keepdims=True), after, before)
    )


def _corrected_state(state: np.ndarray, design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    after = np.maximum(np.expm1(np.log1p(state) - design @ coefficients), 0)
    return np.where(design.any(axis=1, keepdims=True), after, state)


def _with_genes(block: Block, genes: np.ndarray, before: np.ndarray, after: np.ndarray) -> Block:
    if not sparse.issparse(block):
        block = block.copy()
        block[:, genes] = after
        return block
    change = sparse.csr_matrix(np.nan_to_num(after - before))
    return block + sparse.csr_matrix(
        (change.data, genes[change.indices], change.indptr), block.shape
    )


def phase_terms(angle: np.ndarray, plane: np.ndarray, n_harmonics: int | None) -> np.ndarray:
    """Centred periodic terms of the cycling cells.

    By default these are as many harmonics as the cells support, and the cycle's plane, which also
    tells how far each cell swings.
    """
    if n_harmonics is None:
        n = int(np.clip(len(angle) // CELLS_PER_HARMONIC, 1, MAX_HARMONICS))
        terms = np.hstack([harmonics(angle, n), plane]) if n > 1 else harmonics(angle, n)
    else:
        terms = harmonics(angle, n_harmonics)
    return terms - terms.mean(axis=0)


def draw_sketch(angle: np.ndarray, cycling: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Cycling cells from all round the circle, and the others, each up to a bound."""
    some = spread_out(np.flatnonzero(cycling), SKETCH_CELLS, totals, angle)
    return np.union1d(some, spread_out(np.flatnonzero(~cycling), SKETCH_CELLS, totals))


def plan_removal(
    rows: Rows,
    sketch: np.ndarray,
    block: Block,
    terms: np.ndarray,
    *,
    cycling: np.ndarray,
    resting: np.ndarray,
    batch: np.ndarray,
    all_genes: bool,
    rng: np.random.Generator,
) -> Removal:
    """Choose the genes and the design, from log expression and the sketch's `block` of it.

    `terms` has a row for each cycling cell. They are moved to the level of `resting` cells of their
    type, if enough are marked.
    """
    design = np.zeros((len(cycling), terms.shape[1]))
    design[cycling] = terms
    dividing, rests = cycling[sketch], resting[sketch]
    batches = np.equal.outer(batch[sketch], np.unique(batch[sketch]))
    phase, cells = design[sketch][dividing], block if dividing.all() else block[dividing]

    share, p, _ = cycle_shares(cells, phase, batches[dividing])
    steady = (q_values(p) > STEADY_FDR) | (share < STEADY_SHARE)
    identity = _identity(rows, block, steady, rng)
    by_phase = cycle_shares(identity[sketch], design[sketch], batches)[0]
    identity = identity[:, by_phase < PHASE_SHARE][:, : len(phase) // 10]
    covariates = np.hstack([batches, identity[sketch]])

    chosen = _affected(cells, phase, covariates[dividing])
    influence = np.zeros((len(sketch), phase.shape[1]))
    influence[dividing] = _influence(phase, covariates[dividing])
    if rests.sum() >= MIN_RESTING:
        # How far dividing cells lie above resting ones may differ between cell types.
        axes = identity[:, : min(N_LEVEL_AXES, len(phase) // CELLS_PER_HARMONIC)]
        level = np.column_stack([cycling, cycling[:, None] * (axes - axes[cycling].mean(axis=0))])
        known = dividing | rests
        others = np.hstack([covariates, design[sketch]])[known]
        offset = np.zeros((len(sketch), level.shape[1]))
        offset[known] = _influence(level[sketch][known], others)
        divides = level[sketch][known, :1]
        if cycle_shares(divides, covariates[known], np.ones_like(divides))[0][0] < OWN_TYPE:
            chosen |= _affected(block[known], divides, others)
        else:
            chosen &= ~steady
        design, influence = np.hstack([design, level]), np.hstack([influence, offset])

    genes = np.flatnonzero(chosen | all_genes)
    return Removal(sketch, design.astype(np.float32), influence.astype(np.float32), genes)


def _influence(terms: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Cells x terms: the weights that give least-squares coefficients, allowing for covariates."""
    return np.linalg.pinv(residual(terms, orthonormal(covariates.astype(float))), rcond=1e-6).T


def _affected(block: Block, terms: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    share, p, variance = cycle_shares(block, terms, covariates)
    return (q_values(np.where(variance > 0, p, np.nan)) < FDR) & (share > LEAST_SHARE)


def cycle_shares(
    block: Block, terms: np.ndarray, covariates: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each gene's share of variance that the terms explain beyond chance, p-value and variance.

    The covariates, which must span a constant, are allowed for first.
    """
    nuisance = orthonormal(covariates.astype(float))
    cycle = orthonormal(residual(terms, nuisance))
    mean, sd = column_moments(block)
    basis = np.hstack([cycle, nuisance]).astype(np.float32)
    effects = (block.T @ basis - np.outer(mean, basis.sum(axis=0, dtype=float))) ** 2
    n_terms, total = cycle.shape[1], len(terms) * sd**2
    explained = effects[:, :n_terms].sum(axis=1) * (sd > 0)
    left = np.maximum(total - effects.sum(axis=1), 1e-6 * total)
    df = max(len(terms) - basis.shape[1], 1)
    share = (explained - left * n_terms / df) * reciprocal(explained + left)
    return share, f_test(explained, left, max(n_terms, 1), df), sd**2


def _identity(rows: Rows, block: Block, steady: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All cells' scores on the strong components of the variable genes that are not rhythmic."""
    sd = column_moments(block)[1] * steady
    genes = np.sort(np.argsort(-sd, kind="stable")[: min(np.count_nonzero(sd), N_IDENTITY_GENES)])
    if len(genes) < 2:
        return np.empty((rows.shape[0], 0))
    axes = principal_axes(block[:, genes], N_IDENTITY_AXES, rng=rng, standardise=True)
    least = max(STRONG * noise_edge(block.shape[0], len(genes)), STRONG_SHARE * len(genes))
    strong = axes.variance > least
    return rows.select(genes).stack(axes.transform)[:, strong]
