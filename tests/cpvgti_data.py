"""Simulated objects with a velocity, quickly, and hand-made fields, for the CPvGTI tests."""

from functools import cache

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph

import cellorbit as co

N_DRAWN_GENES = 80


def add_velocity(adata):
    """scvelo's steady-state recipe in outline, without its slow first call."""
    spliced, unspliced = (
        counts * (np.median(counts.sum(axis=1)) / counts.sum(axis=1))[:, None]
        for counts in (adata.layers["spliced"], adata.layers["unspliced"])
    )
    scores = PCA(15, random_state=0).fit_transform(np.log1p(spliced))
    mean = kneighbors_graph(scores, 20, include_self=True) / 20
    ms, mu = mean @ spliced, mean @ unspliced
    high = ms >= np.quantile(ms, 0.95, axis=0)
    gamma = (high * ms * mu).sum(axis=0) / ((high * ms**2).sum(axis=0) + 1e-9)
    adata.layers["Ms"] = ms.astype(np.float32)
    adata.layers["velocity"] = (mu - gamma * ms).astype(np.float32)
    return adata


@cache
def _simulated(shape, n_cells, rng, n_genes):
    return add_velocity(
        co.datasets.simulate_trajectory(n_cells, n_genes=n_genes, shape=shape, rng=rng)
    )


def simulated(shape="bifurcation", n_cells=600, rng=0, n_genes=160):
    """With so few genes, they cannot agree enough for full support: that takes about 400."""
    return _simulated(shape, n_cells, rng, n_genes).copy()


@cache
def _fitted(shape, n_cells, n_genes):
    return co.tl.cpvgti(simulated(shape, n_cells, 0, n_genes), groupby="clusters", copy=True)


def fitted(shape="bifurcation", n_cells=600, n_genes=160):
    return _fitted(shape, n_cells, n_genes).copy()


def segment(start, end, n=150):
    """Points along a straight line, and their direction."""
    step = np.subtract(end, start)
    return start + np.linspace(0, 1, n)[:, None] * step, np.tile(step / np.hypot(*step), (n, 1))


def arc(center, first, last, n=300):
    """Points on a unit circle between two angles in turns, and their direction."""
    turn = np.exp(2j * np.pi * np.linspace(first, last, n))
    ahead = 1j * turn * np.sign(last - first)
    return center + np.c_[turn.real, turn.imag], np.c_[ahead.real, ahead.imag]


def drawn(*pieces, noise=0.03, seed=0):
    """An object whose log state is a plane figure, with the piece of each cell in `obs`."""
    rng = np.random.default_rng(seed)
    points, arrows = (np.vstack(part) for part in zip(*pieces, strict=True))
    plane = np.linalg.qr(rng.normal(size=(N_DRAWN_GENES, 2)))[0].T
    logged = points @ plane + noise * rng.normal(size=(len(points), N_DRAWN_GENES)) / 2
    state = np.expm1(logged - logged.min() + 0.1)
    velocity = (arrows @ plane + 0.1 * rng.normal(size=state.shape)) * (1 + state)
    piece = np.repeat(np.arange(len(pieces)), [len(part[0]) for part in pieces]).astype(str)
    obs = pd.DataFrame({"piece": piece}, index=[f"c{i}" for i in range(len(piece))])
    return AnnData(state, obs=obs, layers={"Ms": state, "velocity": velocity})


def lineages(adata, key="cpvgti"):
    """The (start, end) of each open path, sorted."""
    paths = adata.uns[key]["paths"].query("not loop")
    return sorted(zip(paths["start"], paths["end"], strict=True))


def column_to(adata, end):
    """The ID of the one open path with this end."""
    (path,) = adata.uns["cpvgti"]["paths"].query("not loop and end == @end").index
    return path
