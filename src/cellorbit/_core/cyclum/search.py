"""The ab initio search for a plane of the leading components that holds a ring."""

from __future__ import annotations

from functools import partial
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from ..blocks import spread_out
from ..device import array, place, tensor
from ..lowrank import principal_axes, reciprocal
from ..regression import within_groups
from .ring import NOISE_FLOOR, START_CONCENTRATION, direction, make_grid, soften, waves
from .sketch import Sketch
from .verdict import ALPHA, SUGGESTIVE, Verdict, neighbour_pairs, shape_verdict

N_COMPONENTS = 20
N_CELLS = 1500
#: Every pair of this many leading components is a start, as are later neighbours.
N_PAIRED = 8
N_STEPS = 20
N_ANGLES = 24


def search(
    sketch: Sketch, weights: np.ndarray, rng: np.random.Generator, device: torch.device
) -> tuple[Tensor, Verdict]:
    """The cells' posterior on the best circle, and the verdict on it.

    Of the circles that are rings, the best is the likeliest. If none is, it is the one with
    the least squared error, as in the paper.
    """
    axes = principal_axes(
        sketch.block,
        min(N_COMPONENTS, len(sketch.cells) // 5),
        rng=rng,
        standardise=True,
        weights=np.sqrt(weights),
        place=partial(place, device=device),
    )
    scores = axes.transform(sketch.block)
    if scores.shape[1] < 2:
        raise ValueError("The cells vary along one line only, so there is no circle to fit.")
    scores = within_groups(scores, sketch.batch)
    scores = scores @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1]
    sd = scores.std(axis=0)
    white = scores * reciprocal(sd)
    some = spread_out(np.arange(len(scores)), N_CELLS, np.abs(scores[:, 0]))
    curves, views, planes, gains = map(array, _fit_circles(tensor(white[some], device)))

    pairs = neighbour_pairs(scores[some])
    verdicts = [shape_verdict(plane, pairs) for plane in planes]
    pvalues = np.array([verdict.pvalue for verdict in verdicts])
    # Bonferroni, for having tried so many planes.
    adjusted = np.minimum(pvalues * len(pvalues), 1)
    rings = adjusted <= ALPHA if adjusted.min() <= ALPHA else pvalues <= SUGGESTIVE
    merit = np.where(rings, gains, -np.inf) if rings.any() else (curves**2).sum(axis=1) @ sd**2
    best = int(merit.argmax())
    verdict = Verdict(float(adjusted[best]), verdicts[best].lack)
    return soften(direction(tensor(white @ views[best].T, device))), verdict


def _fit_circles(white: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """EM for an ellipse plus Gaussian noise of any covariance, from many planes in one batch.

    The data is white, so a trend counts for nothing however strong it is; only a ring is likelier
    than a Gaussian. Returns for each start its curve, the map from cells to its plane, the cells
    there (each as if left out of the fit), and its log likelihood.
    """
    n_cells, n = white.shape
    pairs = [*combinations(range(min(n, N_PAIRED)), 2), *((i - 1, i) for i in range(N_PAIRED, n))]
    basis = waves(make_grid(white.device, N_ANGLES))[:, :2]
    planes = white[:, torch.tensor(pairs, device=white.device)].transpose(0, 1)
    posterior = (START_CONCENTRATION * waves(direction(planes))[..., :2] @ basis.T).softmax(dim=-1)
    eye = torch.eye(n, device=white.device)
    for _ in range(N_STEPS):
        expected = posterior @ basis
        moments = (basis.T * posterior.sum(dim=1, keepdim=True)) @ basis
        influence = expected @ torch.linalg.inv_ex(moments + eye[:2, :2]).inverse
        curves = influence.mT @ white
        noise = (1 + NOISE_FLOOR) * eye - curves.mT @ moments @ curves / n_cells
        precision = torch.linalg.inv_ex(noise).inverse
        discounted = curves @ precision
        gram = curves @ discounted.mT
        likelihood = white @ discounted.mT @ basis.T - ((basis @ gram) * basis).sum(-1)[:, None] / 2
        posterior = likelihood.softmax(dim=-1)

    quadratic = ((white @ precision) * white).sum(dim=-1).mean(dim=1)
    gains = likelihood.logsumexp(dim=-1).mean(dim=1) - (quadratic + noise.logdet()) / 2
    residuals = white - expected @ curves
    own = ((residuals @ precision) * residuals).sum(dim=-1, keepdim=True)
    to_plane = torch.linalg.pinv(gram)
    planes = (white @ discounted.mT - influence * own) @ to_plane
    return curves, to_plane @ discounted, planes, gains
