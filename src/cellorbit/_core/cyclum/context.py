"""Axes of cell identity, which must not pull the circle."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ..blocks import Block, Rows
from ..circular import harmonics
from ..device import place
from ..lowrank import largest, noise_edge, principal_axes, reciprocal
from ..regression import between_genes, orthonormal, residual, within_groups

#: Cell types are sought in the most variable genes, and clones in the most expressed.
N_TYPE_GENES, N_CLONE_GENES = 2000, 1000
MAX_AXES = 15
#: An axis of type has this many times the variance of the largest that noise gives,
STRONG = 3.0
#: and the markers' mean squared loading on it is at most this many times that of other genes.
ENRICHED = 1.3
#: Their peaks explain less than this share of their loadings (a cell type), or less than this
#: once the mean loading of other genes is taken off (cell quality, which moves all genes alike).
TYPE_SHARE, QUALITY_SHARE = 0.3, 0.1
#: An axis parts two groups if their difference is this share of its variance, plus so many over
#: the number of cells. Cutting a Gaussian in two gives 0.64, and a ring without noise 0.81.
TWO_GROUPS, BY_CHANCE = 0.8, 4
#: A small group, which may be a mere tail, needs up to this much more.
UNEVEN = 0.1
#: They are no phases if this share of the markers' ring, in both directions, lies within them,
RING_KEPT = 0.6
#: and the markers' contrasts of early with late, and other axes, explain under these shares of it.
BY_PHASE, BY_OTHERS = 0.25, 0.125
N_STEPS = 15


@dataclass(frozen=True)
class Context:
    """Axes of cell identity: scores are `block[:, genes] @ loadings`, up to a constant."""

    genes: np.ndarray
    loadings: np.ndarray

    @classmethod
    def empty(cls) -> Context:
        """No axes."""
        return cls(np.empty(0, dtype=int), np.empty((0, 0), dtype=np.float32))

    def scores(self, block: Block) -> np.ndarray:
        """Each cell's position on the axes."""
        if len(self.genes) == 0:
            return np.empty((block.shape[0], 0), dtype=np.float32)
        # A few axes over all genes cost less than cutting the genes out of the block.
        loadings = np.zeros((block.shape[1], self.loadings.shape[1]), dtype=np.float32)
        np.add.at(loadings, self.genes, self.loadings)
        return Rows(block) @ loadings


@dataclass(frozen=True)
class _Components:
    """White principal components within batches, as far as they stand above noise."""

    genes: np.ndarray
    loadings: np.ndarray
    scores: np.ndarray
    #: Their variance, in standardised genes.
    variance: np.ndarray
    #: The mean correlation of the genes with each.
    shared: np.ndarray

    @classmethod
    def of(
        cls,
        block: Block,
        genes: np.ndarray,
        sd: np.ndarray,
        batch: np.ndarray,
        rng: np.random.Generator,
        device: torch.device,
    ) -> _Components:
        n_cells, part = block.shape[0], block[:, genes]
        n_axes = min(MAX_AXES, n_cells // 10, len(genes) // 10)
        on_device = partial(place, device=device)
        axes = principal_axes(part, n_axes, rng=rng, standardise=True, place=on_device)
        scores = within_groups(axes.transform(part), batch)
        variance, turn = np.linalg.eigh(scores.T @ scores / n_cells)
        real = variance > noise_edge(n_cells, len(genes))
        turn = turn[:, real] / np.sqrt(variance[real])
        shared = (part @ reciprocal(sd[genes])) @ scores @ turn / (n_cells * len(genes))
        return cls(genes, axes.loadings @ turn, scores @ turn, variance[real], shared)


def find_context(
    block: Block,
    mean: np.ndarray,
    sd: np.ndarray,
    markers: np.ndarray,
    peaks: np.ndarray,
    batch: np.ndarray,
    rng: np.random.Generator,
    device: torch.device,
) -> Context:
    """Directions among the other genes that are plainly not the cycle.

    `markers` holds the standardised markers. A gene whose `sd` is given as 0 is not used.
    """
    (usable,) = np.nonzero(sd)
    if len(usable) < 10:
        return Context.empty()
    variable, expressed = (
        _Components.of(block, usable[largest(key[usable], n)], sd, batch, rng, device)
        for n, key in ((N_TYPE_GENES, sd), (N_CLONE_GENES, mean))
    )
    plane = orthonormal(harmonics(peaks, 1))
    types = _is_type(variable, markers, plane)
    clones = _clones(expressed.scores, variable.scores[:, types], markers, plane)
    genes = np.union1d(variable.genes, expressed.genes)
    loadings = np.zeros((len(genes), types.sum() + clones.shape[1]), dtype=np.float32)
    loadings[np.isin(genes, variable.genes), : types.sum()] = variable.loadings[:, types]
    loadings[np.isin(genes, expressed.genes), types.sum() :] = expressed.loadings @ clones
    used = np.abs(loadings).sum(axis=1) > 0
    return Context(genes[used], loadings[used])


def _is_type(axes: _Components, markers: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Which components are strong, and are cell type or quality.

    Leading components often are the cycle, and show it: the markers load on them more than other
    genes do, or as their known peaks predict.
    """
    n_cells, n_genes = len(markers), len(axes.genes)
    correlation = markers.T @ axes.scores / n_cells
    squares = (correlation**2).sum(axis=0)
    is_type = ((plane.T @ correlation) ** 2).sum(axis=0) < TYPE_SHARE * squares
    beyond_others = plane.T @ (correlation - axes.shared)
    is_quality = (beyond_others**2).sum(axis=0) < QUALITY_SHARE * squares
    ordinary = squares / len(plane) < ENRICHED * axes.variance / n_genes
    return (
        (is_type | is_quality) & ordinary & (axes.variance > STRONG * noise_edge(n_cells, n_genes))
    )


def _clones(
    scores: np.ndarray, known: np.ndarray, markers: np.ndarray, plane: np.ndarray
) -> np.ndarray:
    """Directions in white scores that part two groups of cells, each of which has the whole cycle.

    Clones that differ about as much as phases do share their principal components with the cycle,
    and may differ in the markers too. What gives them away is the gap between them.
    """
    if scores.shape[1] == 0:
        return np.empty((0, 0))
    axes, gaps = _two_means(scores)

    def ring(values: np.ndarray) -> np.ndarray:
        covariance = between_genes(values * reciprocal(values.std(axis=0)))
        return np.linalg.eigvalsh(plane.T @ covariance @ plane)

    contrasts = orthonormal((markers - markers.mean(axis=1, keepdims=True)) @ plane)
    found = []
    n_split = np.count_nonzero(gaps > TWO_GROUPS + BY_CHANCE / len(scores))
    for at in np.argsort(-gaps, kind="stable")[:n_split]:
        axis = orthonormal(scores @ axes[:, [at]])
        if (
            ((orthonormal(known).T @ axis) ** 2).sum() < BY_OTHERS
            and ((contrasts.T @ axis) ** 2).sum() < BY_PHASE
            and (ring(residual(markers, axis)) > RING_KEPT * ring(markers)).all()
        ):
            found.append(at)
            known = np.hstack([known, axis])
    return axes[:, found]


def _two_means(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From a cut through each white component: the axis between two means, and its share."""
    above = scores > 0
    for _ in range(N_STEPS):
        share = np.clip(above.mean(axis=0), 1e-6, 1 - 1e-6)
        # The means of centred scores are `axes / share` and `-axes / (1 - share)`.
        axes = scores.T @ above / len(scores)
        squares = (axes**2).sum(axis=0)
        above = scores @ axes > squares * (1 / share - 1 / (1 - share)) / 2
    gaps = squares / (share * (1 - share)) - UNEVEN * (2 * share - 1) ** 2
    return axes * reciprocal(np.sqrt(squares)), gaps
