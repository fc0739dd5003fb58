"""Small simulated objects for the tests of the cycle's tools. Each call returns a fresh copy."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import cellorbit as co

TISSUE = {"n_cells": 500, "resting": 0.5, "n_types": 2}


@cache
def _simulated(fit, options):
    adata = co.datasets.simulate_cycle(**{"n_cells": 240, "n_genes": 400, **dict(options)})
    if fit:
        co.tl.cyclum(adata, process=dict(options).get("process", "cell_cycle"))
    return adata


def counts(**options):
    return _simulated(False, tuple(options.items())).copy()


def fitted(**options):
    return _simulated(True, tuple(options.items())).copy()


def array(matrix):
    matrix = matrix.compute() if hasattr(matrix, "compute") else matrix
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def logs(adata, size=None):
    """What the tools make of counts, computed without them."""
    values = array(adata.X).astype(float)
    totals = values.sum(axis=1, keepdims=True)
    return np.log1p(values / totals * (size or np.median(totals)))


def with_matrix(adata, values):
    return ad.AnnData(values, adata.obs.copy(), adata.var.copy())


def angles(adata, key="cyclum"):
    return np.asarray(adata.obs[f"{key}_pseudotime"], dtype=float)


def degrees_apart(a, b):
    return np.degrees(np.abs(np.angle(np.exp(1j * (np.asarray(a) - np.asarray(b))))))


def error(adata):
    """Mean degrees from the truth among truly cycling cells, with no turn or flip allowed."""
    return degrees_apart(angles(adata), adata.obs["true_phase"])[adata.obs["true_cycling"]].mean()


def turned_error(adata):
    """Mean degrees from the truth after the best turn and flip."""
    truth = adata.obs["true_phase"].to_numpy()
    gaps = [np.exp(1j * (sign * angles(adata) - truth)) for sign in (1, -1)]
    return min(np.degrees(np.abs(np.angle(gap / gap.mean()))).mean() for gap in gaps)


def thinned(adata, share, seed=0):
    """Each count kept with a probability that may differ between cells."""
    kept = np.broadcast_to(share, adata.n_obs)[:, None]
    values = np.random.default_rng(seed).binomial(array(adata.X).astype(int), kept)
    return with_matrix(adata, sparse.csr_matrix(values, dtype=np.float32))


def assert_same_angles(a, b, degrees=0.1):
    assert degrees_apart(angles(a), angles(b)).max() < degrees


def assert_untouched(adata, before):
    pd.testing.assert_frame_equal(adata.obs, before.obs)
    pd.testing.assert_frame_equal(adata.var, before.var)
    np.testing.assert_array_equal(array(adata.X), array(before.X))
    for part in ("uns", "obsm", "layers"):
        assert set(getattr(adata, part)) == set(getattr(before, part))


def with_velocity(adata):
    """Add a state and its true derivative: round the cycle, and along a line in the last genes."""
    phase = adata.obs["true_phase"].to_numpy()[:, None] - adata.var["true_peak"].to_numpy()
    swing = 0.5 * adata.var["true_amplitude"].to_numpy()
    slope = (np.arange(adata.n_vars) >= adata.n_vars - 50) * 0.8
    level = 2 + np.nan_to_num(swing * np.cos(phase)) + adata.obs[["true_trend"]].to_numpy() * slope
    speed = slope - np.nan_to_num(swing * np.sin(phase))
    adata.layers["Ms"] = np.expm1(level).astype(np.float32)
    adata.layers["velocity"] = (speed * np.exp(level)).astype(np.float32)
    return adata
