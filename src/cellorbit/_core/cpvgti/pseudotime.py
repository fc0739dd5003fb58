"""Eq. 30 to 33: each cell's time on each path, and one pseudotime for all of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from scipy.stats import rankdata

from ..circular import TAU, wrap
from .geometry import BLOCK_CELLS, TINY, squared_distances, unit
from .graph import Graph
from .paths import Path, on_same_loops

#: The width of the blend between populations, as a share of the step from one to the next.
BLEND = 1.0


@dataclass(frozen=True)
class Curve:
    """The curve Π of eq. 30, known at the populations of a path."""

    knots: np.ndarray
    tangents: np.ndarray
    #: The distance along the curve of each knot, and of the whole curve.
    times: np.ndarray
    length: float
    width: float
    closed: bool

    @classmethod
    def through(cls, knots: np.ndarray, velocity: np.ndarray, *, closed: bool) -> Curve:
        """The curve through these centres. `velocity` is the tangent if there is only one."""
        if len(knots) == 1:
            return cls(knots, unit(velocity), np.zeros(1), 0.0, 1.0, closed)
        padded = np.pad(knots, ((1, 1), (0, 0)), mode="wrap" if closed else "edge")
        tangents = unit(padded[2:] - padded[:-2])
        steps = padded[2:] - knots
        # Only the part of a step along the curve counts: a route zigzags through thick data.
        advance = (steps * unit(tangents + np.roll(tangents, -1, axis=0))).sum(axis=1)
        times = np.r_[0, np.maximum(advance, 0).cumsum()]
        width = BLEND * np.linalg.norm(steps, axis=1).mean()
        return cls(knots, tangents, times[:-1], float(times[-1]), float(width), closed)

    def locate(self, state: np.ndarray) -> np.ndarray:
        """Eq. 32 and 33 at each knot, blended by nearness so that time has no jumps."""
        local = self.times + state @ self.tangents.T - (self.knots * self.tangents).sum(axis=1)
        weights = softmax(-squared_distances(state, self.knots) / (2 * self.width**2), axis=1)
        if not self.closed:
            return (weights * local).sum(axis=1)
        turn = local * (TAU / self.length)
        sin, cos = ((weights * wave(turn)).sum(axis=1) for wave in (np.sin, np.cos))
        return wrap(np.arctan2(sin, cos)) * (self.length / TAU)


def order_cells(
    state: np.ndarray, member: np.ndarray, graph: Graph, velocities: np.ndarray, paths: list[Path]
) -> tuple[np.ndarray, np.ndarray]:
    """For the cells of one connected part: time on each path (NaN off it), and pseudotime.

    `state` is (cells, dimensions), and `member` (cells, paths) says which paths a cell is on.
    """
    curves = [
        Curve.through(graph.centers[p.route], velocities[p.route], closed=p.loop) for p in paths
    ]
    times = np.full(member.shape, np.nan)
    for column, curve in enumerate(curves):
        cells = np.flatnonzero(member[:, column])
        for start in range(0, len(cells), BLOCK_CELLS):
            rows = cells[start : start + BLOCK_CELLS]
            times[rows, column] = curve.locate(state[rows].astype(float))

    for column, curve in enumerate(curves):
        if curve.closed:
            # Cells pile up where they move slowly, so their rank is a better clock than distance.
            on = np.isfinite(times[:, column])
            times[on, column] = (
                (rankdata(times[on, column]) - 0.5) / max(on.sum(), 1) * curve.length
            )
    pseudotime = _rescaled(_overall(times, paths, curves))
    for column, curve in enumerate(curves):
        time = times[:, column]
        times[:, column] = time / curve.length if curve.closed else _rescaled(time)
    return times, pseudotime


def _rescaled(time: np.ndarray) -> np.ndarray:
    known = time[np.isfinite(time)]
    return (time - known.min()) / (np.ptp(known) + TINY) if len(known) else time


def _overall(times: np.ndarray, paths: list[Path], curves: list[Curve]) -> np.ndarray:
    """One clock for all paths, which agree where they meet. It stands still on a feeding loop."""
    clock: dict[int, float] = {}
    rings = [path.route for path in paths if path.loop]
    ring_nodes = {int(node) for ring in rings for node in ring}
    shifted = np.full_like(times, np.nan)
    for column in [i for i, path in enumerate(paths) if not path.loop]:
        route, own = paths[column].route.tolist(), curves[column].times
        offset = next((clock[n] - t for n, t in zip(route, own, strict=True) if n in clock), 0.0)
        clock = dict(zip(route, own + offset, strict=True)) | clock
        earliest = 0 if route[0] in ring_nodes else -np.inf
        shifted[:, column] = np.maximum(times[:, column], earliest) + offset

    on_lineage = np.isfinite(shifted).any(axis=1)
    passed = {int(node) for path in paths if not path.loop for node in path.route[:-1]}
    for column in [i for i, path in enumerate(paths) if path.loop]:
        feeds = passed.intersection(on_same_loops(int(paths[column].route[0]), rings))
        met = [clock[node] for node in paths[column].route.tolist() if node in clock]
        cells = np.isfinite(times[:, column]) & ~on_lineage
        shifted[cells, column] = min(met, default=0.0) + (0 if feeds else times[cells, column])
    return np.nanmean(shifted, axis=1)
