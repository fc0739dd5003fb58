"""Is there a cycle? Tests whose null keeps whatever else the data holds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats
from scipy.sparse.linalg import spsolve

from ..blocks import dense, spread_out
from ..circular import TAU, difference, harmonics
from ..counts import log_normalised
from ..lowrank import largest, reciprocal
from ..regression import between_genes, orthonormal, residual, within_groups
from .prior import Prior
from .sketch import Sketch

SIGNIFICANCE = 0.01
#: Where no ring is significant, one with this p-value still beats a circle that is none.
SUGGESTIVE = 0.1
N_DRAWS = 1999
#: Standardised values are cut here, so that two or three odd cells do not make a cycle.
WINSOR = 2.5
#: Least variance that the markers must share, in units of one marker's variance.
FAINTEST = 0.4
#: A trend is open if the variance across it is surely under this share of that along it.
OPEN = 0.06
#: The least amplitude, relative to the prior's. The reference's centre is no surer than this, so a
#: smaller ring may as well be the scatter of cells in one phase.
LEAST_AMPLITUDE = 1 / 6
#: The standard errors by which the circle must miss the reference's centre, to be refused.
OFF_CENTRE = 2.0
ONE_PHASE = ", as in cells of one phase, which `tl.project_cycle` can place on a fit of all phases"
#: Pooling cells dilutes the markers, flattens their swing, and averages out the overdispersion of
#: all genes. The product of the three is 0.1 or more in single cells, and near 0.01 in pools of 15.
POOLED = 0.025

#: In units of the ring's radius: where the hole ends, and how far the ring reaches each way.
HOLE, HALF_WIDTH = 0.5, 0.3
#: The ring must be this many times as dense as the hole.
CONTRAST = 1.5
N_NEIGHBOURS = 15
#: Neighbours further apart than this on the ring are no evidence that it is closed.
LONGEST_STEP = TAU / 6
#: A loop through a smaller share of the cells is a detail of a tree that was bent round the circle.
LEAST_SHARE = 1 / 3


@dataclass(frozen=True)
class Verdict:
    """A p-value, and what the data lacks if it is not small."""

    pvalue: float
    lack: str

    @property
    def has_cycle(self) -> bool:
        """Whether the test is passed."""
        return self.pvalue <= SIGNIFICANCE


def marker_verdict(
    sketch: Sketch, prior: Prior, profile: np.ndarray, shared: np.ndarray
) -> Verdict:
    """Whether the markers of some cells vary together as their peaks predict, and round a loop.

    The test permutes the peaks, which keeps every correlation in the data. What passes it and still
    cannot give a phase gets a p-value of 1. `profile` and `shared` are the fitted
    `MarkerModel`'s.
    """
    level, amplitude = shared[0], 1 + shared[1]
    if prior.can_rest and np.exp(level) * abs(amplitude) * _overdispersion(sketch) < POOLED:
        return Verdict(
            1.0,
            "the rows look like pools of cells, such as spots or bulk samples, and a pool has no "
            "phase: they differ less than single cells do, and their markers are diluted",
        )
    logs = dense(log_normalised(sketch.block[:, prior.genes], sketch.size))
    markers, detected, cycling = within_groups(logs, sketch.batch), sketch.detected, sketch.cycling
    clipped = np.clip(markers * reciprocal(markers.std(axis=0)), -WINSOR, WINSOR)
    values, peaks = _without(clipped, np.log(detected)), prior.peaks
    pvalue = _order_test(values, peaks)
    if pvalue > SIGNIFICANCE:
        return Verdict(pvalue, "the markers do not vary together as their peak times predict")
    # In tissue the loop may close through the resting cells, or be dwarfed by them.
    views = [values]
    if 10 < cycling.sum() < len(cycling):
        views.append(_without(clipped[cycling], np.log(detected[cycling])))
    spreads = [_spread(view, peaks) for view in views]
    if amplitude < LEAST_AMPLITUDE or all(along < FAINTEST for along, _ in spreads):
        return Verdict(1.0, f"the markers swing too little for a whole cycle{ONE_PHASE}")
    if _misses_centre(profile, prior, amplitude):
        return Verdict(1.0, f"the markers' circle is small and far to one side{ONE_PHASE}")
    if all(across < OPEN * along for along, across in spreads):
        return Verdict(1.0, f"the markers follow one open trend, and no loop{ONE_PHASE}")
    return Verdict(pvalue, "")


def _misses_centre(profile: np.ndarray, prior: Prior, amplitude: float) -> bool:
    """Whether the reference's centre surely lies outside the fitted circle.

    Cells of one phase have their genes' means displaced along the genes' curves at that phase.
    """
    design = np.column_stack([np.ones(len(profile)), prior.profile[:, :3]])
    design[:, 1] -= design[:, 1].mean()
    weights, offsets = np.linalg.pinv(design)[2:], profile[:, 0] - prior.profile[:, 0]
    centre, scatter = weights @ offsets, residual(offsets, orthonormal(design)).std(ddof=4)
    distance = np.linalg.norm(centre)
    error = scatter * np.linalg.norm(centre @ weights) / max(distance, 1e-9)
    # With few markers, or a platform unlike the reference's, its centre says nothing.
    return bool(error < amplitude < distance - OFF_CENTRE * error)


def _overdispersion(sketch: Sketch) -> float:
    """The mean squared coefficient of variation of the most expressed genes, beyond Poisson's."""
    block, size = sketch.block, sketch.size
    share = np.ones(block.shape[0], dtype=np.float32) @ block / size.sum()
    # Rare genes show too little of it, so 50 to 1,000 are taken, as the depth allows.
    n_genes = np.clip(np.count_nonzero(share * np.median(size) > 0.2), 50, 1000)
    genes = largest(share, int(min(np.count_nonzero(share), n_genes)))
    some = spread_out(np.arange(len(size)), 1000, np.rint(size), sketch.detected)
    values, expected = dense(block[some][:, genes]), np.outer(size[some], share[genes])
    excess = ((values - expected) ** 2 - values).sum(axis=0) / (expected**2).sum(axis=0)
    return max(float(excess.clip(-1, 1).mean()), 0.01)


def _without(values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    return residual(values, orthonormal(np.column_stack([np.ones(len(values)), covariates])))


def _order_test(values: np.ndarray, peaks: np.ndarray) -> float:
    """Permutation p-value of the sum over gene pairs of correlation x cos(difference in peaks)."""
    # A cell's mean over the markers says nothing about their order.
    contrasts = values - values.mean(axis=1, keepdims=True)
    correlation = between_genes(contrasts * reciprocal(contrasts.std(axis=0)))
    # The same draws every time: a verdict must not turn on the seed.
    drawn = np.random.default_rng(0).permuted(np.tile(peaks, (N_DRAWS, 1)), axis=1)
    angles = np.vstack([peaks, drawn])
    waves = np.stack([np.cos(angles), np.sin(angles)])
    scores = ((waves @ correlation) * waves).sum(axis=(0, 2))
    return float(np.mean(scores >= scores[0] - 1e-9))


def _spread(values: np.ndarray, peaks: np.ndarray) -> tuple[float, float]:
    """Shared variance along the main direction of the peaks' plane, and at most how much across it.

    The latter is what a smooth function of the former leaves, so that a bent line is still a line.
    """
    values = values * reciprocal(values.std(axis=0))
    plane = orthonormal(harmonics(peaks, 1))
    variances, directions = np.linalg.eigh(plane.T @ between_genes(values) @ plane)
    across, along = (plane @ directions).T
    left = between_genes(_without(values, np.vander(values @ along, 4)))
    terms = left * np.outer(across, across)
    standard_error = np.sqrt(2 * (terms**2).sum())
    return variances[1], terms.sum() + 2 * standard_error


def neighbour_pairs(scores: np.ndarray) -> np.ndarray:
    """Two rows of cells that are among each other's nearest neighbours."""
    from sklearn.neighbors import kneighbors_graph

    graph = kneighbors_graph(scores, min(N_NEIGHBOURS, len(scores) // 4))
    return np.stack(sparse.triu(graph.multiply(graph.T)).nonzero())


def shape_verdict(plane: np.ndarray, linked: np.ndarray, pairs: np.ndarray) -> Verdict:
    """Whether cells form a closed ring round a hole, where the fitted ring has radius 1.

    Under the null, which covers any cloud with one mode, some quarter of the ring is hardly denser
    than its centre: a binomial test. Arcs, helices, trees and clusters can pass that, so
    neighbouring cells, in all dimensions, must also link up all the way round. The `pairs` of
    neighbours count the `linked` cells only.
    """
    radius, angle = np.hypot(*plane.T), np.arctan2(plane[:, 1], plane[:, 0])
    on_ring = np.abs(radius - 1) < HALF_WIDTH
    centres = np.arange(16) * TAU / 16
    fewest = (np.abs(difference(angle[on_ring, None], centres)) < TAU / 8).sum(axis=0).min()
    area = CONTRAST * HALF_WIDTH
    pvalue = stats.binom.sf(fewest - 1, fewest + (radius < HOLE).sum(), area / (area + HOLE**2))
    links = pairs[:, (radius[linked] > HOLE)[pairs].all(axis=0)]
    if pvalue <= SUGGESTIVE and loop_share(angle[linked], links) < LEAST_SHARE:
        return Verdict(1.0, "neighbouring cells do not link up into a closed loop")
    return Verdict(float(pvalue), "the cells fill the best circle instead of lying round it")


def loop_share(angle: np.ndarray, pairs: np.ndarray) -> float:
    """The share of cells that lie on walks along the pairs that go once round the circle.

    Take the pairs for resistors, driven by their steps in angle. If no walk goes round, a potential
    cancels every step and no current flows; otherwise take the participation ratio of the
    currents through the cells.
    """
    first, second = pairs[:, np.abs(difference(*angle[pairs])) < LONGEST_STEP]
    steps = difference(angle[second], angle[first])
    nodes = sparse.identity(len(angle), format="csr")
    incidence = nodes[second] - nodes[first]
    potential = spsolve((incidence.T @ incidence + 1e-9 * nodes).tocsc(), incidence.T @ steps)
    current = steps - incidence @ potential
    through = abs(incidence.T) @ np.abs(current)
    return float(through.mean() ** 2 / (through**2).mean()) if through.max() > 1e-4 else 0.0
