"""Whether the genes agree on a direction.

Cells are no replicates of a velocity: it is averaged over neighbours, so even noise looks smooth.
But each gene's velocity is estimated on its own, so genes are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from .cells import Motion
from .geometry import TINY
from .populations import Populations

#: Roots and routes are chosen to suit the velocity, so genes with random signs reach this score.
CHANCE_SCORE = 3.0
#: The score at which a direction is as likely to be real as not. It is well above chance, since the
#: genes' velocities share the biases of the model that estimated them.
WHOLE_SCORE = 5.3
#: The same for the weakest half of a path, which must not borrow from the other.
HALF_SCORE = 1.0
#: Belief rises over about this range of either score.
SCORE_SD = 0.5
#: This cap keeps a handful of genes that agree by chance from seeming certain.
MOST_UNANIMITY = 0.5


@dataclass(frozen=True)
class GeneField:
    """The log expression of the velocity genes, and its velocity. Both (populations, genes)."""

    expression: np.ndarray
    velocity: np.ndarray

    @classmethod
    def of(cls, motion: Motion, populations: Populations) -> GeneField:
        """The populations' means."""
        expression = populations.mean(motion.scores) @ motion.loadings.T
        return cls(expression, populations.mean(motion.gene_velocity))

    def take(self, nodes: np.ndarray) -> GeneField:
        """That of these populations."""
        return GeneField(self.expression[nodes], self.velocity[nodes])

    def votes(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """(steps, genes): a gene's change over a step times its velocity; > 0 if they agree."""
        change = self.expression[target] - self.expression[source]
        return change * (self.velocity[source] + self.velocity[target])


@dataclass(frozen=True)
class Agreement:
    """How well the genes agree that cells move along a path, in standard errors."""

    whole: float
    #: On the worst stretch that is half as long as the path.
    weakest_half: float

    @classmethod
    def along(
        cls, genes: GeneField, distance: np.ndarray, steps: tuple[np.ndarray, np.ndarray]
    ) -> Agreement:
        """For the steps (source, target) of a path, which is a loop if it ends where it began."""
        if not len(steps[0]):
            return cls(0.0, 0.0)
        votes, lengths = genes.votes(*steps), distance[steps]
        middle = (lengths.cumsum() - lengths / 2) / (lengths.sum() + TINY)
        starts = middle if steps[0][0] == steps[1][-1] else np.linspace(0, 0.5, 5)
        halves = np.mod(middle - starts[:, None], 1) <= 0.5
        weakest = consensus(halves[halves.any(axis=1)] @ votes).min()
        return cls(float(consensus(votes.sum(axis=0))), float(weakest))

    @property
    def belief(self) -> float:
        """From 0 to 1: whether the direction is real, and holds all the way."""
        margins = self.whole - WHOLE_SCORE, self.weakest_half - HALF_SCORE
        return float(ndtr(np.divide(margins, SCORE_SD)).prod())


def consensus(votes: np.ndarray) -> np.ndarray:
    """The sum of the genes' votes (the last axis), in standard errors.

    It is about standard normal if each gene's sign is random. Square roots keep a few strong genes
    from outvoting the rest. As in a t-test, the error is that around the mean vote, so that a few
    dozen genes that all agree count for more than hundreds that are divided.
    """
    roots = np.sqrt(np.abs(votes))
    total = (np.sign(votes) * roots).sum(axis=-1)
    unanimity = np.minimum((total / (roots.sum(axis=-1) + TINY)) ** 2, MOST_UNANIMITY)
    return total / (np.sqrt((roots**2).sum(axis=-1) * (1 - unanimity)) + TINY)


def direction_pvalue(scores: np.ndarray, n_populations: int) -> float:
    """A test that no path's consensus is more than random signs would give.

    The paths were chosen with the velocity in view, so Bonferroni's correction is for all pairs of
    populations that could have been their ends.
    """
    n_pairs = n_populations * (n_populations - 1)
    return float(min(1.0, n_pairs * ndtr(-np.abs(scores).max(initial=0))))
