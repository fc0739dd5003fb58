"""Distances and directions that several stages use."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls

#: Cells compared with the populations at a time.
BLOCK_CELLS = 16_384
TINY = 1e-12


def squared_distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Points x centers squared Euclidean distances."""
    squares = points @ (-2 * centers.T)
    squares += (points**2).sum(axis=1)[:, None]
    squares += (centers**2).sum(axis=1)
    return np.maximum(squares, 0, out=squares)


def nearest(points: np.ndarray, centers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest centre, and its squared distance from it."""
    index, distance = np.empty(len(points), np.intp), np.empty(len(points))
    for start in range(0, len(points), BLOCK_CELLS):
        rows = slice(start, start + BLOCK_CELLS)
        block = points[rows]
        squares = block @ (-2 * centers.T)
        squares += (centers**2).sum(axis=1)
        index[rows] = squares.argmin(axis=1)
        distance[rows] = ((block - centers[index[rows]]) ** 2).sum(axis=1)
    return index, distance


def unit(vectors: np.ndarray) -> np.ndarray:
    """The vectors at length 1; a zero vector stays zero."""
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > 0, length, 1)


def beyond_hull(point: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The vector to a point from the nearest weighted mean of the corners (corners, dimensions)."""
    offsets = (corners - point).T
    size = np.abs(offsets).max() + TINY
    # With a row of ones, non-negative least squares finds the convex weights up to their scale.
    system = np.vstack([offsets / size, np.ones(len(corners))])
    weights = nnls(system, np.eye(len(system))[-1], maxiter=50 * len(corners) + 100)[0]
    return -offsets @ weights / weights.sum()
