"""What is known of the markers before any cell is seen."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import numpy as np

from ..circular import harmonics, polar
from ..lowrank import largest

#: A marker's profile, in natural logs of its share of a cell's counts: its mean round the cycle,
#: two harmonics of the angle, and how far a resting cell lies from that mean.
PROFILE = ("mean", "cos1", "sin1", "cos2", "sin2", "rest")
#: How far a gene's profile in one data set lies from the reference, and from one that is only
#: guessed from a peak time.
REFERENCE_SD = (0.8, 0.1, 0.1, 0.05, 0.05, 0.4)
GUESS_SD = (3.0, 0.2, 0.2, 0.1, 0.1, 1.0)
#: That guess: a cosine of this amplitude around a typical share, and lower by so much at rest.
GUESS_MEAN, GUESS_AMPLITUDE, GUESS_REST = -9.0, 0.8, -2.0
N_STAND_INS = 100


@dataclass(frozen=True)
class Prior:
    """Gaussian priors on the profiles of some markers."""

    #: (markers,): their positions among the genes.
    genes: np.ndarray
    #: (markers, 6) each, in the order of `PROFILE`.
    profile: np.ndarray
    sd: np.ndarray
    #: (markers,): their published peak times, in radians.
    peaks: np.ndarray
    #: Whether cells can rest outside the cycle.
    can_rest: bool

    @classmethod
    def of(
        cls, genes: np.ndarray, peaks: np.ndarray, reference: np.ndarray | None, *, can_rest: bool
    ) -> Prior:
        """From peak times, and (markers, 6) measured profiles that are NaN where there is none."""
        guess = np.tile([GUESS_MEAN, 0, 0, 0, 0, GUESS_REST], (len(genes), 1))
        guess[:, 1:3] = GUESS_AMPLITUDE * harmonics(peaks, 1)
        reference = np.full_like(guess, np.nan) if reference is None else reference
        known = np.isfinite(reference)
        sd = np.where(known, REFERENCE_SD, GUESS_SD)
        return cls(genes, np.where(known, reference, guess), sd, peaks, can_rest)

    @classmethod
    def of_profiles(cls, genes: np.ndarray, profiles: np.ndarray, *, can_rest: bool) -> Prior:
        """From the profiles that another fit gave the first of these genes."""
        peaks = polar(profiles[:, 1], profiles[:, 2])[1]
        return cls.of(genes[: len(peaks)], peaks, profiles, can_rest=can_rest)

    @classmethod
    def of_curve(cls, genes: np.ndarray, curve: np.ndarray) -> Prior:
        """From the (4, genes) curve of a fit without markers, whose strongest genes stand in."""
        amplitudes, peaks = polar(curve[0], curve[1])
        return cls.of(genes, peaks, None, can_rest=False).take(largest(amplitudes, N_STAND_INS))

    def take(self, markers: np.ndarray) -> Prior:
        """Some of the markers."""
        arrays = [field.name for field in fields(self) if field.name != "can_rest"]
        return replace(self, **{name: getattr(self, name)[markers] for name in arrays})
