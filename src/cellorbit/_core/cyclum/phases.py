"""Where the phases of the cell cycle lie on the circle."""

from __future__ import annotations

import numpy as np

from ..circular import TAU

#: For each stage: its phase, where it begins, and when the transcripts that are named after it
#: peak. Both are shares of the circle, on which 0 is division.
STAGES = {
    "G1": ("G1", 0.10, 0.25),
    "G1/S": ("G1", 0.42, 0.45),
    "S": ("S", 0.50, 0.52),
    "G2": ("G2M", 0.69, 0.78),
    "G2M": ("G2M", 0.82, 0.85),
    "M": ("G2M", 0.90, 0.91),
    "M/G1": ("G1", 0.00, 0.98),
}
PHASES = ("G1", "S", "G2M")
STAGE_STARTS = TAU * np.array([start for _, start, _ in STAGES.values()])
PHASE_STARTS = TAU * np.array(
    [min(s for p, s, _ in STAGES.values() if p == name) for name in PHASES]
)


def arc_of(angle: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Which of the arcs with these starts each angle is in; -1 for NaN."""
    order = np.argsort(starts)
    arc = order[np.searchsorted(starts[order], angle, side="right") - 1]
    return np.where(np.isfinite(angle), arc, -1)
