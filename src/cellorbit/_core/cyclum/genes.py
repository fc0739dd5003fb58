"""Each gene's amplitude and peak, and a test that is not fooled by the fit's own genes."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass

import numpy as np
import torch

from ..blocks import Block, dense, entries, with_entries
from ..circular import harmonics, polar
from ..device import place
from ..lowrank import reciprocal
from ..regression import f_test, indicators, orthonormal, q_values, residual, within_groups
from .shrinkage import Sample

#: The most genes that join the markers in the fit, and the false discovery rate at which they do.
N_ADDED, ADDED_FDR = 300, 0.05
N_FOLDS = 5
#: Genes get a rhythm only from at least so many cycling cells.
MIN_CELLS = 20
#: Genes of like expression whose median rhythm is taken for the effect of normalisation.
CONTROL_GENES = 100
#: Inflates the noise, for the error of that median and for counts' heavy tails.
MARGIN = 1.1


@dataclass(frozen=True)
class Rhythms:
    """For each gene: the paper's A (in standard deviations) and φ, and how well they fit."""

    amplitude: np.ndarray
    peak: np.ndarray
    #: Share of the variance that batches and covariates leave which the sinusoid explains.
    r2: np.ndarray
    qval: np.ndarray


class GeneRegression:
    """All genes of a block against a sinusoid, with batches and covariates allowed for."""

    def __init__(self, sample: Sample, batch: np.ndarray, device: torch.device) -> None:
        block = sample.block
        self.block, self.device = block, device
        self.batch = np.unique(batch, return_inverse=True)[1]
        self.mean, self.sd = sample.moments
        counts = np.bincount(self.batch)
        self.nuisance = np.empty((len(batch), 0))
        self.df = max(len(batch) - len(counts) - 2, 1)
        #: Each gene's sum of squares, after batches and covariates.
        self.squares = len(batch) * self.sd**2
        if len(counts) > 1:
            means = dense(indicators(self.batch, len(counts)) @ block) / counts[:, None]
            self._explain(counts @ (means - self.mean) ** 2)

    def allowing_for(self, covariates: np.ndarray) -> GeneRegression:
        """A regression like this one, which has no covariates yet, with these."""
        other = copy(self)
        other.nuisance = orthonormal(within_groups(covariates, self.batch))
        other.df = max(self.df - other.nuisance.shape[1], 1)
        other._explain((self._cross(self.block, other.nuisance) ** 2).sum(axis=1))
        return other

    def _explain(self, squares: np.ndarray) -> None:
        left = self.squares - squares
        self.squares = np.where(left > 1e-5 * len(self.batch) * self.sd**2, left, 0.0)

    def _cross(self, block: Block, columns: np.ndarray) -> np.ndarray:
        if columns.shape[1] == 0:
            return np.zeros((block.shape[1], 0))
        return place(block, self.device).cross(columns.astype(np.float32)).astype(float)

    def _design(self, sinusoid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An orthonormal basis for what is new in the sinusoid, and the way back to it."""
        basis, sizes, turn = np.linalg.svd(
            residual(within_groups(sinusoid, self.batch), self.nuisance), False
        )
        return basis, turn * reciprocal(np.where(sizes > 1e-6, sizes, 0))[:, None]

    def fit(self, sinusoid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Genes x 2 coefficients on the sinusoid's columns, and the sums of squares explained."""
        basis, back = self._design(sinusoid)
        effects = self._cross(self.block, basis) * (self.squares > 0)[:, None]
        return effects @ back, np.minimum((effects**2).sum(axis=1), self.squares)

    def test(self, sinusoid: np.ndarray, genes: np.ndarray | None = None) -> np.ndarray:
        """F-test p-values of these genes, by default all."""
        block = self.block if genes is None else self.block[:, genes]
        which = slice(None) if genes is None else genes
        basis, _ = self._design(sinusoid)
        effects = self._cross(block, basis)
        explained = (effects**2).sum(axis=1)
        left = self.squares[which] - explained
        if genes is None:
            explained = np.minimum(explained, ((effects - self._common(effects)) ** 2).sum(axis=1))
        # A gene seen in few cells, which happen to lie at a rare angle, would look significant.
        leverage = (basis**2).sum(axis=1) * len(basis) / 2
        squared = with_entries(block, entries(block) ** 2)
        weighted, plain = self._cross(squared, np.column_stack([leverage, np.ones(len(basis))])).T
        inflation = MARGIN * np.maximum(weighted * reciprocal(plain), 1)
        left = np.maximum(left, 1e-6 * self.squares[which])
        return f_test(explained / inflation, left, 2, self.df)

    def _common(self, effects: np.ndarray) -> np.ndarray:
        """What genes of each mean level share: when some rise, normalising lowers the rest."""
        order = np.argsort(self.mean, kind="stable")
        order = order[self.squares[order] > 0]
        if len(order) < 5 * CONTROL_GENES:
            return np.zeros(2)
        bins = np.array_split(order, len(order) // CONTROL_GENES)
        levels = [np.median(self.mean[genes]) for genes in bins]
        medians = np.array([np.median(effects[genes], axis=0) for genes in bins])
        return np.column_stack([np.interp(self.mean, levels, column) for column in medians.T])


def best_followers(
    regression: GeneRegression, sinusoid: np.ndarray, weights: np.ndarray, at_least: int
) -> np.ndarray:
    """Of the genes with a weight, those that follow the sinusoid significantly, best first."""
    genes = np.flatnonzero(weights)
    explained, squares = regression.fit(sinusoid)[1][genes], regression.squares[genes]
    order = np.argsort(-weights[genes] * explained * reciprocal(squares), kind="stable")
    follows = q_values(f_test(explained, squares - explained, 2, regression.df))[order] < ADDED_FDR
    follows[: max(at_least, 0)] = True
    return genes[order][follows][:N_ADDED]


def gene_rhythms(
    regression: GeneRegression, angle: np.ndarray, fitted: np.ndarray, held_out: list[np.ndarray]
) -> Rhythms | None:
    """Regress every gene on the angle. A gene of the fit is tested on an angle made without it."""
    if len(angle) < MIN_CELLS:
        return None
    sinusoid = harmonics(angle, 1)
    coefficients, explained = regression.fit(sinusoid)
    amplitude, peak = polar(*coefficients.T)
    p = regression.test(sinusoid)
    for fold, without in enumerate(held_out):
        if len(genes := fitted[fold::N_FOLDS]):
            p[genes] = np.maximum(p[genes], regression.test(without, genes))
    varies = regression.squares > 0
    return Rhythms(
        amplitude * reciprocal(regression.sd),
        np.where(varies, peak, np.nan),
        explained * reciprocal(regression.squares),
        np.nan_to_num(q_values(np.where(varies, p, np.nan)), nan=1.0),
    )
