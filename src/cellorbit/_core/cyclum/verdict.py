"""Is there a cycle? Tests whose null keeps whatever else the data holds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from ..circular import TAU, difference, harmonics
from ..lowrank import reciprocal
from ..regression import orthonormal, residual

ALPHA = 0.01
N_DRAWS = 1999
#: Standardised values are cut here, so that two or three odd cells do not make a cycle.
WINSOR = 2.5

#: In units of the ring's radius: the hole, and the band that counts as the ring.
HOLE, INNER, OUTER = 0.4, 0.5, 1.5
N_NEIGHBOURS = 15
#: Neighbours further apart than this on the ring are no evidence that it is closed.
LONGEST_STEP = TAU / 6


@dataclass(frozen=True)
class Verdict:
    """A p-value, and what the data lacks if it is not small."""

    pvalue: float
    lack: str

    @property
    def has_cycle(self) -> bool:
        """Whether the test is passed."""
        return self.pvalue <= ALPHA


def marker_verdict(markers: np.ndarray, peaks: np.ndarray, covariates: np.ndarray) -> Verdict:
    """Do the standardised markers vary together as their peaks predict, in two dimensions?

    The first test permutes the peaks, which keeps every correlation in the data. A straight trend
    from early to late markers passes it, so the second takes out a smooth function of the leading
    component and asks, by flipping genes' signs, for covariance in the other direction of the
    peaks' plane. The p-value is the larger of the two.
    """
    # The same draws every time: a verdict must not turn on the seed.
    rng = np.random.default_rng(0)
    nuisance = orthonormal(np.column_stack([np.ones(len(markers)), covariates]))
    values = residual(np.clip(markers, -WINSOR, WINSOR), nuisance)
    template = harmonics(peaks, 1)

    orders = rng.permuted(np.tile(np.arange(len(peaks)), (N_DRAWS, 1)), axis=1)
    # Each cell's mean over the markers says nothing about their order.
    contrasts = values - values.mean(axis=1, keepdims=True)
    ordered = _p_value(contrasts, template.T, template[orders].transpose(0, 2, 1))

    leading = np.linalg.eigh(values.T @ values)[1][:, -1]
    trend = orthonormal(residual(np.vander(values @ leading, 4), nuisance))
    plane = orthonormal(template)
    cos, sin = plane.T @ leading
    across = (plane @ [-sin, cos])[None]
    flips = rng.choice([-1.0, 1.0], size=(N_DRAWS, 1, len(peaks)))
    round_ = _p_value(residual(values, trend), across, across * flips)

    if ordered >= round_:
        return Verdict(ordered, "the markers do not vary together as their peak times predict")
    return Verdict(round_, "the markers follow one open trend, not a loop")


def _p_value(values: np.ndarray, observed: np.ndarray, drawn: np.ndarray) -> float:
    """How often drawn gene weights collect as much correlation between genes as the observed."""
    values = values * reciprocal(np.linalg.norm(values, axis=0))
    correlation = values.T @ values
    np.fill_diagonal(correlation, 0)
    weights = np.concatenate([observed[None], drawn])
    flat = weights.reshape(-1, weights.shape[-1])
    scores = ((flat @ correlation) * flat).reshape(len(weights), -1).sum(axis=1)
    return float(np.mean(scores >= scores[0] - 1e-9))


def neighbour_pairs(scores: np.ndarray) -> np.ndarray:
    """Two rows of cells that are among each other's nearest neighbours."""
    from sklearn.neighbors import kneighbors_graph

    graph = kneighbors_graph(scores, min(N_NEIGHBOURS, len(scores) // 4))
    return np.stack(graph.multiply(graph.T).nonzero())


def shape_verdict(plane: np.ndarray, pairs: np.ndarray) -> Verdict:
    """Do the cells form a closed ring round a hole, in a plane where the fitted ring has radius 1?

    Under the null, which covers any cloud with one mode, some quarter of the ring is no denser
    than its centre: a binomial test. Arcs, helices, trees and clusters can pass that, so
    neighbouring cells, in all dimensions, must also link up all the way round.
    """
    radius, angle = np.hypot(*plane.T), np.arctan2(plane[:, 1], plane[:, 0])
    on_ring = (radius > INNER) & (radius < OUTER)
    if not _winds(angle, pairs[:, on_ring[pairs].all(axis=0)]):
        return Verdict(1.0, "neighbouring cells do not link up into a closed loop")
    centres = np.arange(16) * TAU / 16
    fewest = (np.abs(difference(angle[on_ring, None], centres)) < TAU / 8).sum(axis=0).min()
    area = (OUTER**2 - INNER**2) / 4
    pvalue = stats.binom.sf(fewest - 1, fewest + (radius < HOLE).sum(), area / (area + HOLE**2))
    return Verdict(float(pvalue), "the cells fill the best circle instead of lying round it")


def _winds(angle: np.ndarray, pairs: np.ndarray) -> bool:
    """Whether a walk along the pairs goes once round: it then joins two copies of the graph."""
    n = len(angle)
    first, second = pairs[:, np.abs(difference(*angle[pairs])) < LONGEST_STEP]
    crosses = np.abs(angle[first] - angle[second]) > np.pi
    ends = np.r_[first, first + n], np.r_[second + n * crosses, second + n * ~crosses]
    graph = sparse.csr_matrix((np.ones(len(ends[0])), ends), shape=(2 * n, 2 * n))
    parts = connected_components(graph, directed=False)[1]
    return bool((parts[:n] == parts[n:]).any())
