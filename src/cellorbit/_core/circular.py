"""Angles, in radians."""

from __future__ import annotations

import numpy as np

TAU = 2 * np.pi


def wrap(angle: np.ndarray) -> np.ndarray:
    """The same angles in [0, 2π)."""
    wrapped = np.mod(angle, TAU)
    # A tiny negative angle rounds up to 2π itself.
    return np.where(wrapped >= TAU, 0.0, wrapped)


def difference(a: np.ndarray | float, b: np.ndarray | float) -> np.ndarray:
    """The signed turn from `b` to `a`, in [-π, π)."""
    return np.mod(np.subtract(a, b) + np.pi, TAU) - np.pi


def harmonics(angle: np.ndarray, n: int) -> np.ndarray:
    """Columns cos θ, sin θ, cos 2θ, sin 2θ, ... up to the `n`-th harmonic."""
    turns = np.multiply.outer(angle, np.arange(1, n + 1))
    return np.stack([np.cos(turns), np.sin(turns)], axis=-1).reshape(*np.shape(angle), 2 * n)


def polar(cos: np.ndarray, sin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Amplitude `A` and peak `φ` such that `cos·cos θ + sin·sin θ = A cos(θ - φ)`."""
    return np.hypot(cos, sin), wrap(np.arctan2(sin, cos))
