"""A fitted model on new cells, which may lack some of its genes or be on another scale."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from ..blocks import Rows
from ..lowrank import column_moments, reciprocal
from .context import Context
from .features import Features
from .fit import context_of, judge
from .model import Cells, Model, trust_in
from .sketch import Problem, draw_sketch
from .verdict import Verdict

#: The least share of the ring's signal that the genes present must carry.
LEAST_SIGNAL = 0.25
#: Fewer cells than this cannot be standardised by themselves.
MIN_OWN_CELLS = 30


def signal_share(model: Model, columns: np.ndarray) -> float:
    """How much of the ring's signal is in the genes present.

    `columns` gives, here and below, each of the model's genes' position in the new matrix, or -1.
    """
    signal = ((model.span @ model.network["curve"].T) ** 2).sum(axis=1)
    return float(signal[columns[model.features.genes] >= 0].sum() / signal.sum())


def place_as_fitted(
    model: Model,
    rows: Rows,
    columns: np.ndarray,
    batch: np.ndarray,
    detected: np.ndarray,
    device: torch.device,
) -> Cells:
    """Place cells with the stored standardisation, so that each is placed by itself."""
    present = columns >= 0
    if not present.all():
        model = _standardising_without(model, present)
        model = _with_features(model, present[model.features.genes])
    # An absent gene has no weight by now, so any column can stand in for it.
    return model.predict(rows.select(np.maximum(columns, 0)), batch, trust_in(detected), device)


def place_as_new_batch(
    model: Model,
    problem: Problem,
    columns: np.ndarray,
    rng: np.random.Generator,
    device: torch.device,
) -> tuple[Cells, Verdict | None]:
    """Place cells after standardising them as a fit would. Markers, if any, give a verdict."""
    sketch, rest, resting = draw_sketch(problem)
    context, verdict = Context.empty(), None
    if len(problem.markers):
        context = context_of(problem, sketch, column_moments(sketch.block), rng, device)
        verdict = judge(problem, sketch, rest, context)
    genes = columns[model.features.genes]
    model = _with_features(model, genes >= 0)
    features, _ = sketch.features(genes[genes >= 0], context)
    profile = replace(model.profile, controls=np.empty(0, dtype=int))
    floor = problem.floor or 0.0
    model = replace(model, features=features, resting=resting, floor=floor, profile=profile)
    cells = model.predict(problem.rows, problem.batch, trust_in(problem.detected), device)
    return cells, verdict


def _with_features(model: Model, kept: np.ndarray) -> Model:
    """The model on some of its features, from which least squares gives the network's input."""
    if kept.all():
        return model
    span = model.span[kept]
    gram = span.T @ span
    # The ridge keeps a direction that no remaining gene shows at 0.
    recover = np.linalg.inv(gram + 0.01 * np.eye(len(gram)))
    old, columns = model.features, np.r_[kept, np.ones(len(model.features.slopes), dtype=bool)]
    features = Features(
        old.genes[kept], old.context, old.mean[:, columns], old.scale[:, kept], old.slopes[:, kept]
    )
    curve = model.network["curve"]
    return replace(
        model,
        features=features,
        span=span @ recover,
        noise=model.noise[kept],
        centre=model.centre[kept],
        peaks=model.peaks[kept[: len(model.peaks)]],
        information=model.information * np.sum(curve @ gram * curve) / np.sum(curve**2),
    )


def _standardising_without(model: Model, present: np.ndarray) -> Model:
    """The model with its context axes and its resting state rescaled to the genes present."""
    features, profile, resting = model.features, model.profile, model.resting
    genes, loadings = features.context.genes, features.context.loadings
    squares = (loadings * profile.sd[genes, None]) ** 2
    gain = squares.sum(axis=0) * reciprocal(squares[present[genes]].sum(axis=0))
    mean = features.mean.copy()
    lost = (profile.mean * ~present)[genes] @ loadings
    mean[:, len(features.genes) :] = (mean[:, len(features.genes) :] - lost) * gain
    context = Context(genes, (loadings * present[genes, None] * gain).astype(np.float32))
    if resting is not None:
        markers = features.genes[: len(model.peaks)]
        level = profile.mean[markers] - model.floor
        root = np.sqrt(level[present[markers]].mean() / level.mean())
        resting = replace(resting, means=resting.means * root, sds=resting.sds * root)
    features = replace(features, context=context, mean=mean)
    profile = replace(profile, controls=profile.controls[present[profile.controls]])
    return replace(model, features=features, resting=resting, profile=profile)
