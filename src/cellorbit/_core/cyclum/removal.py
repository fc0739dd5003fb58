"""Take the cycle out of a matrix: the paper's subtraction, for the whole periodic signal.

What is subtracted from a cell is `design[cell] @ coefficients`. The coefficients are linear in the
data, `influence.T @ sketch`, so that expression, state and velocity all get the same treatment.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..blocks import Block, Rows, spread_out
from ..circular import harmonics
from ..lowrank import column_moments, largest, noise_edge, principal_axes, reciprocal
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
STRONG, STRONG_SHARE = 2.0, 0.01
#: An axis of which the phase explains more than this is the cycle too.
PHASE_SHARE = 0.25
#: Resting cells needed to tell their level, and the axes of cell type that it may depend on.
MIN_RESTING, N_LEVEL_AXES = 10, 3
N_ACTIVE = 100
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
    #: Terms x those genes: whether the term is taken from the gene.
    reach: np.ndarray | bool = True

    @classmethod
    def nothing(cls, sketch: np.ndarray, n_cells: int) -> Removal:
        """A removal that changes no value."""
        design = np.zeros((n_cells, 1), dtype=np.float32)
        return cls(sketch, design, design[sketch], np.empty(0, dtype=int))

    def coefficients(self, block: Block) -> np.ndarray:
        """Terms x corrected genes, from the sketch's rows of a matrix; 0 for a gene with NaN."""
        with np.errstate(invalid="ignore"):
            fitted = (block[:, self.genes].T @ self.influence).T
        return np.where(np.isfinite(fitted).all(axis=0) & self.reach, fitted, 0).astype(np.float32)


def draw_sketch(angle: np.ndarray, cycling: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Cycling cells from all round the circle, and the others, each up to a bound."""
    some = spread_out(np.flatnonzero(cycling), SKETCH_CELLS, totals, angle)
    return np.union1d(some, spread_out(np.flatnonzero(~cycling), SKETCH_CELLS, totals))


def plan_removal(
    rows: Rows,
    sketch: np.ndarray,
    block: Block,
    angle: np.ndarray,
    plane: np.ndarray,
    *,
    n_harmonics: int | None,
    cycling: np.ndarray,
    resting: np.ndarray,
    batch: np.ndarray,
    all_genes: bool,
    rng: np.random.Generator,
) -> Removal:
    """Choose the genes and the design, from log expression and the sketch's `block` of it.

    By default the design has as many harmonics as the cycling cells support, and each cell's own
    swing. They are moved to the level of `resting` cells of their type, if enough are marked.
    """
    n = n_harmonics or int(np.clip(cycling.sum() // CELLS_PER_HARMONIC, 1, MAX_HARMONICS))
    design = _among(cycling, harmonics(angle[cycling], n))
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

    # How far a cell swings, and in tissue whether it is on its way out of the cycle. Cell types
    # differ in these too, so they are taken from plainly rhythmic genes only.
    own = plane if n_harmonics is None and n > 1 else plane[:, :0]
    if in_tissue := rests.sum() >= MIN_RESTING:
        own = np.column_stack([own, _activity(rows, cells, block[rests], share * ~steady)])
    own = _among(
        cycling, residual(own[cycling] - own[cycling].mean(axis=0), orthonormal(design[cycling]))
    )
    reach = np.repeat([np.ones_like(steady), ~steady], [2 * n, own.shape[1]], axis=0)
    design = np.hstack([design, own])
    influence = np.zeros((len(sketch), design.shape[1]))
    influence[dividing] = _influence(design[sketch][dividing], covariates[dividing])

    if in_tissue:
        # How far dividing cells lie above resting ones may differ between cell types.
        axes = identity[cycling, : min(N_LEVEL_AXES, len(phase) // CELLS_PER_HARMONIC)]
        level, known = np.column_stack([cycling, _among(cycling, axes)]), dividing | rests
        others = np.hstack([covariates, design[sketch]])[known]
        offset = np.zeros((len(sketch), level.shape[1]))
        offset[known] = _influence(level[sketch][known], others)
        divides = level[sketch][known, :1]
        if cycle_shares(divides, covariates[known], np.ones_like(divides))[0][0] < OWN_TYPE:
            chosen |= _affected(block[known], divides, others)
        else:
            chosen &= ~steady
        design, influence = np.hstack([design, level]), np.hstack([influence, offset])
        reach = np.pad(reach, [(0, level.shape[1]), (0, 0)], constant_values=True)

    genes = np.flatnonzero(chosen | all_genes)
    return Removal(sketch, design.astype("f4"), influence.astype("f4"), genes, reach[:, genes])


def _among(cycling: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Terms of the cycling cells, centred, and 0 for all other cells."""
    design = np.zeros((len(cycling), terms.shape[1]))
    design[cycling] = terms - terms.mean(axis=0)
    return design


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
    effects = (Rows(block).cross(basis) - np.outer(mean, basis.sum(axis=0, dtype=float))) ** 2
    n_terms, total = cycle.shape[1], len(terms) * sd**2
    explained = effects[:, :n_terms].sum(axis=1) * (sd > 0)
    left = np.maximum(total - effects.sum(axis=1), 1e-6 * total)
    df = max(len(terms) - basis.shape[1], 1)
    share = (explained - left * n_terms / df) * reciprocal(explained + left)
    return share, f_test(explained, left, max(n_terms, 1), df), sd**2


def _activity(rows: Rows, dividing: Block, resting: Block, share: np.ndarray) -> np.ndarray:
    """All cells' mean of the most rhythmic genes among those that are lower at rest."""
    share = share * (column_moments(dividing)[0] > column_moments(resting)[0])
    genes = largest(share, int(np.clip((share > 0).sum(), 1, N_ACTIVE)))
    return rows.select(genes) @ np.full(len(genes), 1 / len(genes), dtype=np.float32)


def _identity(rows: Rows, block: Block, steady: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All cells' scores on the strong components of the variable genes that are not rhythmic."""
    mean, sd = column_moments(block)
    sd = sd * steady
    genes = largest(sd, min(int(np.count_nonzero(sd)), N_IDENTITY_GENES))
    if len(genes) < 2:
        return np.empty((rows.shape[0], 0))
    part, sd = block[:, genes], sd[genes, None]
    axes = principal_axes(part, N_IDENTITY_AXES, rng=rng, standardise=True)
    # When the cycle's genes rise, normalising lowers all others. That is no cell type.
    response = -np.expm1(-np.maximum(mean[genes, None], 0)) if mean.min() >= 0 else 1
    loadings = residual(axes.loadings * sd, orthonormal(response / sd)) / sd
    variance, turn = np.linalg.eigh(np.atleast_2d(np.cov(part @ loadings, rowvar=False)))
    least = max(STRONG * noise_edge(block.shape[0], len(genes)), STRONG_SHARE * len(genes))
    strong = (loadings @ turn[:, variance > least][:, ::-1]).astype(np.float32)
    return rows.select(genes).stack(replace(axes, loadings=strong).transform)
