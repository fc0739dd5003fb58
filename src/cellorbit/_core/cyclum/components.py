"""Principal components of log expression, before and after the cycle is taken out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..blocks import Rows
from ..lowrank import principal_axes
from .removal import Cycling, Removal
from .shrinkage import Sample
from .subtraction import Corrected, Design

N_BEFORE, N_AFTER = 10, 50


@dataclass(frozen=True)
class Projected:
    """What one pass over all cells gives."""

    #: (cells, components)
    before: np.ndarray
    after: np.ndarray
    design: Design


def project_cells(
    rows: Rows,
    cells: Cycling,
    plan: Removal | None,
    sketches: tuple[Sample, Sample],
    variable: np.ndarray,
    rng: np.random.Generator,
) -> Projected:
    """Every cell's components and its row of the design.

    The axes come from the sketch, before and after correction, in the genes that `variable` marks.
    The sketch over-represents rare dividing cells, which does a PCA no harm.
    """
    before, after = sketches
    products: Rows | Corrected = Rows(before.block)
    if plan is not None:
        products = Corrected(Rows(before.block), plan.estimator.design, plan.cycle)
    old = principal_axes(
        before.block, N_BEFORE, rng=rng, weights=variable, n_iter=2, moments=before.moments
    )
    new = principal_axes(
        after.block,
        N_AFTER,
        rng=rng,
        weights=variable,
        n_iter=3,
        place=lambda _: products,
        moments=after.moments,
    )
    loadings = [old.loadings, new.loadings, *([] if plan is None else [plan.terms.loadings])]
    ends = np.cumsum([len(old.variance), len(new.variance)])
    first, second, scores = np.split(rows @ np.hstack(loadings), ends, axis=1)
    first, second = first - old.mean @ old.loadings, second - new.mean @ new.loadings
    if plan is None:
        return Projected(first, second, Design.nothing(len(first)))
    design = plan.terms.design(cells, scores)
    second -= design.times(plan.cycle.coefficients @ new.loadings[plan.cycle.genes])
    return Projected(first, second, design)
