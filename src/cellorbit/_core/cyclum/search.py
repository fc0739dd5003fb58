"""The ab initio search for a plane of the leading components that holds a ring."""

from __future__ import annotations

from functools import partial
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from ..blocks import Block, spread_out
from ..circular import harmonics
from ..device import array, indices, inverse, place, tensor
from ..lowrank import principal_axes, reciprocal
from ..regression import within_groups
from .grid import direction, make_grid, von_mises, waves
from .ring import LEAST_NOISE
from .verdict import SIGNIFICANCE, SUGGESTIVE, Verdict, neighbour_pairs, shape_verdict

N_COMPONENTS = 20
N_CELLS = 1500
#: Every pair of this many leading components is a start, as are later neighbours.
N_PAIRED = 8
N_STEPS = 20
N_ANGLES = 24
#: The concentration of the von Mises distribution that softens a starting angle.
START_CONCENTRATION = 4.0


def search(
    logs: Block,
    batch: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[Tensor, Verdict]:
    """The cells' angles on the best circle in (cells, genes) logs, and the verdict on it.

    Of the circles that are rings, the best is the one whose angle explains the white components
    best. A loop bends through many planes, in some of which it winds twice or mixes with a lineage;
    only the angle that goes round once explains them all. If there is no ring, the best circle is
    the one with the least squared error, as in the paper.
    """
    axes = principal_axes(
        logs,
        min(N_COMPONENTS, len(batch) // 5),
        rng=rng,
        standardise=True,
        weights=np.sqrt(weights),
        place=partial(place, device=device),
    )
    scores = axes.transform(logs)
    if scores.shape[1] < 2:
        raise ValueError("The cells vary along one line only, so there is no circle to fit.")
    scores = within_groups(scores, batch)
    scores = scores @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1]
    white = scores * reciprocal(scores.std(axis=0))
    some = spread_out(np.arange(len(scores)), N_CELLS, np.abs(scores[:, 0]))
    centres, views, left_out = map(array, _planes(tensor(white[some], device)))
    planes = white @ views.swapaxes(1, 2) - centres
    planes[:, some] = left_out

    pairs = neighbour_pairs(scores[some])
    verdicts = [shape_verdict(plane, some, pairs) for plane in planes]
    pvalues = np.array([verdict.pvalue for verdict in verdicts])
    # Bonferroni, for having tried so many planes.
    adjusted = np.minimum(pvalues * len(pvalues), 1)
    rings = adjusted <= SIGNIFICANCE if adjusted.min() <= SIGNIFICANCE else pvalues <= SUGGESTIVE
    effects = np.array([_effects(plane[some], white[some]) for plane in planes])
    if rings.any():
        left = (1 + LEAST_NOISE) * np.eye(white.shape[1]) - effects.swapaxes(1, 2) @ effects
        best = int(np.where(rings, np.linalg.slogdet(left)[1], np.inf).argmin())
    else:
        best = int(((effects**2).sum(axis=1) @ scores.var(axis=0)).argmax())
    verdict = Verdict(float(adjusted[best]), verdicts[best].lack)
    return direction(tensor(planes[best], device)), verdict


def _effects(plane: np.ndarray, white: np.ndarray) -> np.ndarray:
    """(6, components): their correlations with three orthonormal harmonics of the cells' angle."""
    terms = harmonics(np.arctan2(plane[:, 1], plane[:, 0]), 3)
    white = (white - white.mean(axis=0)) * reciprocal(white.std(axis=0))
    return np.linalg.qr(terms - terms.mean(axis=0))[0].T @ white / np.sqrt(len(white))


def _planes(white: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Planes of (cells, components) white scores that may hold a ring, scaled to a radius of 1.

    They are the pairs of components as they are, and then what EM makes of each. Returns their
    (planes, 1, 2) centres, the (planes, 2, components) maps to them, and the cells in them.
    """
    n, device = white.shape[1], white.device
    pairs = [*combinations(range(min(n, N_PAIRED)), 2), *((i - 1, i) for i in range(N_PAIRED, n))]
    views = torch.eye(n, device=device)[indices(pairs, device)]
    # Where cells crowd on one side of a ring, their mean is there too, but not their range.
    low, high = (white @ views.mT).quantile(tensor([0.03, 0.97], device), dim=1, keepdim=True)
    views, centres = views * 2 / (high - low).mT, (high + low) / (high - low)
    plain = white @ views.mT - centres
    fitted_views, fitted = _fit_ellipses(white, direction(white @ views.mT))
    parts = ((centres, 0 * centres), (views, fitted_views), (plain, fitted))
    return tuple(torch.cat(part) for part in parts)  # type: ignore[return-value]


def _fit_ellipses(white: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """EM for an ellipse plus Gaussian noise of any covariance, from (starts, cells) angles.

    The data is white, so a trend counts for nothing however strong it is; only a ring is likelier
    than a Gaussian. Returns for each start the map from cells to its plane, and the cells there,
    each as if left out of the fit.
    """
    basis = waves(make_grid(white.device, N_ANGLES))[:, :2]
    posterior, eye = (
        von_mises(start, START_CONCENTRATION, N_ANGLES),
        torch.eye(white.shape[1], device=white.device),
    )
    for _ in range(N_STEPS):
        expected = posterior @ basis
        moments = (basis.T * posterior.sum(dim=1, keepdim=True)) @ basis
        influence = expected @ inverse(moments + eye[:2, :2])
        curves = influence.mT @ white
        precision = inverse((1 + LEAST_NOISE) * eye - curves.mT @ moments @ curves / len(white))
        seen = curves @ precision
        lengths = ((basis @ curves @ seen.mT) * basis).sum(dim=-1)[:, None]
        posterior = (white @ seen.mT @ basis.T - lengths / 2).softmax(dim=-1)

    residuals = white - expected @ curves
    own = ((residuals @ precision) * residuals).sum(dim=-1, keepdim=True)
    to_plane = torch.linalg.pinv(curves @ seen.mT)
    return to_plane @ seen, (white @ seen.mT - influence * own) @ to_plane
