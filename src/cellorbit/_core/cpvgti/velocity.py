"""Section 2.4: the populations' velocities by Gaussian-process regression."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2

from .geometry import TINY, squared_distances, unit
from .populations import Populations

#: Length scales tried, as shares of the root mean square distance between populations.
LENGTH_SCALES = np.geomspace(0.04, 2.0, 12)
#: Values of σ² / σ²_RBF tried.
NOISE_RATIOS = np.geomspace(1e-3, 1e5, 65)


@dataclass(frozen=True)
class Kernel:
    """The hyperparameters ξ of eq. 24. `noise_sd` is that of one cell."""

    length_scale: float
    signal_sd: float
    noise_sd: float


def fit_kernel(centers: np.ndarray, observed: np.ndarray, counts: np.ndarray) -> Kernel:
    """The kernel of highest marginal likelihood, for mean velocities of `counts` cells each.

    For each length scale, one eigendecomposition gives the likelihood at every noise ratio, and
    σ_RBF has a closed form.
    """
    squares = squared_distances(centers, centers)
    # Scaling by √n turns noise of variance σ²/n into noise of one variance.
    root = np.sqrt(counts)[:, None]
    residuals = root * (observed - np.average(observed, axis=0, weights=counts))
    best, kernel = np.inf, Kernel(1.0, 0.0, 1.0)
    for length in LENGTH_SCALES * (np.sqrt(squares.mean()) + TINY):
        spectrum, basis = np.linalg.eigh(root * _correlation(squares, length) * root.T)
        variances = np.maximum(spectrum, 0) + NOISE_RATIOS[:, None]
        signal = (((basis.T @ residuals) ** 2).mean(axis=1) / variances).mean(axis=1) + TINY**3
        loss = np.log(signal) + np.log(variances).mean(axis=1)
        if loss[at := loss.argmin()] < best:
            best, signal_sd = loss[at], float(np.sqrt(signal[at]))
            kernel = Kernel(float(length), signal_sd, signal_sd * float(np.sqrt(NOISE_RATIOS[at])))
    return kernel


def posterior(
    centers: np.ndarray, observed: np.ndarray, counts: np.ndarray, kernel: Kernel
) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 22: the mean velocity at each centre, and the variance of each of its coordinates."""
    mean = np.average(observed, axis=0, weights=counts)
    prior = _correlation(squared_distances(centers, centers), kernel.length_scale)
    noise = np.diag((kernel.noise_sd / kernel.signal_sd) ** 2 / counts)
    gain = np.linalg.solve(prior + noise, prior).T
    variance = kernel.signal_sd**2 * np.maximum(1 - (gain * prior).sum(axis=1), 0)
    return mean + gain @ (observed - mean), variance


def expected_direction(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The posterior mean of the velocity's unit vector, to first order.

    It is short where the velocity is uncertain: in sparse populations, and in cells at rest.
    """
    squares = (mean**2).sum(axis=1) + mean.shape[1] * variance
    return mean / (np.sqrt(squares)[:, None] + TINY**3)


def _correlation(squares: np.ndarray, length_scale: float) -> np.ndarray:
    """Eq. 23, without σ²_RBF. The cap keeps denormal numbers out of the solvers."""
    return np.exp(-np.minimum(squares / (2 * length_scale**2), 60))


def field_pvalue(velocity: np.ndarray, populations: Populations) -> float:
    """Test that the direction of a cell's velocity is independent of its population.

    The statistic is Pillai's trace, which is χ² when velocities are shuffled between cells. It
    catches that, and a constant drift. Noise that was averaged over neighbours passes it.
    """
    directions = unit(velocity)
    basis, sizes, _ = np.linalg.svd(directions - directions.mean(axis=0), full_matrices=False)
    basis = basis[:, sizes > 1e-5 * np.sqrt(len(velocity))]
    freedom = (len(populations) - 1) * basis.shape[1]
    if freedom == 0:
        return 1.0
    trace = populations.counts @ (populations.mean(basis) ** 2).sum(axis=1)
    return float(chi2.sf((len(velocity) - 1) * trace, freedom))
