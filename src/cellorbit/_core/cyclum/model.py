"""A fitted Cyclum model, and its application to any cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from ..blocks import Block, Rows
from ..circular import TAU, wrap
from ..device import array, serial_torch, tensor
from .context import Context
from .features import Features
from .network import Autoencoder
from .profile import Profile
from .resting import RestingState, marker_level

#: Where G1, S and G2M begin, on the scale of the markers' peaks.
PHASE_STARTS = TAU * np.array([0.0, 0.42, 0.75])
#: A resting cell has no place on the ring. It gets the middle of G1, and the spread of that arc.
RESTING_ANGLE, RESTING_SD = PHASE_STARTS[1] / 2, PHASE_STARTS[1] / np.sqrt(12)
#: A cell that shows fewer than this share of the genes that a typical one does is trusted less.
THIN = 0.25


@dataclass(frozen=True)
class Cells:
    """The result for each cell. One with no information has a NaN angle."""

    angle: np.ndarray
    sd: np.ndarray
    cycling: np.ndarray
    #: The cycle's plane, then the linear components.
    embedding: np.ndarray
    #: `Profile.levels` of the cells that are not empty.
    levels: np.ndarray

    @property
    def phase(self) -> np.ndarray:
        """0, 1 and 2 for G1, S and G2M; -1 without an angle."""
        phase = np.searchsorted(PHASE_STARTS, self.angle, side="right") - 1
        return np.where(np.isfinite(self.angle), phase, -1)


def trust_in(detected: np.ndarray) -> np.ndarray:
    """From 0 for an empty cell to 1 for one that shows a fair number of genes."""
    return np.minimum(detected / (THIN * np.median(detected[detected > 0])), 1)


@dataclass(frozen=True)
class Model:
    """All that is needed to place a cell. Gene positions count the model's own genes only."""

    features: Features
    #: The network's input is `(features / noise - centre) @ span`.
    noise: np.ndarray
    centre: np.ndarray
    span: np.ndarray
    network: dict[str, np.ndarray]
    #: The known peaks of the first features, which are the markers.
    peaks: np.ndarray
    #: The markers' mean level when they are all off: 0 unless the genes were centred.
    floor: float
    resting: RestingState | None
    #: The model's own error in an angle, which adds to that from the cell's noise.
    blur: float
    profile: Profile
    #: The share of the ring's signal that the features carry; under 1 when some were dropped.
    information: float = 1.0

    def to_dict(self) -> dict[str, Any]:
        """Nested dictionaries of arrays and numbers."""
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Model:
        """The inverse of `to_dict`; a missing `resting` is `None`."""
        features = {**stored["features"], "context": Context(**stored["features"]["context"])}
        resting = stored.get("resting")
        parts = {
            "features": Features(**features),
            "resting": resting and RestingState(**resting),
            "profile": Profile(**stored["profile"]),
        }
        return cls(**{**stored, **parts})

    @serial_torch()
    def predict(
        self, rows: Rows, batch: np.ndarray, trust: np.ndarray, device: torch.device
    ) -> Cells:
        """Place every cell of a matrix of the model's genes, in one pass."""
        (angle, sd, radius, linear, level, levels), _ = rows.scan(
            partial(self._place, device=device), batch, trust
        )
        angle, cycling = wrap(angle.astype(float)), np.ones(len(angle))
        sd = np.minimum(np.hypot(sd, self.blur, dtype=float), np.pi)
        if self.resting is not None:
            cycling = expit(trust * self.resting.log_odds(level))
            rests = cycling <= 0.5
            angle[rests], sd[rests] = RESTING_ANGLE, np.maximum(RESTING_SD, sd * (trust < 1))[rests]
        plane = (radius * cycling)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
        embedding = np.hstack([plane, linear], dtype=np.float32)
        empty = trust == 0
        angle[empty], sd[empty], cycling[empty], embedding[empty] = np.nan, np.pi, 0.5, 0
        return Cells(angle, sd, cycling, embedding, levels[~empty])

    def _place(
        self, block: Block, batch: np.ndarray, trust: np.ndarray, device: torch.device
    ) -> tuple[list[np.ndarray], tuple[()]]:
        values = tensor(self.features(block, batch), device)
        reduction, centre = self.span / self.noise[:, None], self.centre @ self.span
        reduced = values @ tensor(reduction, device) - tensor(centre, device)
        network = Autoencoder(self.network, device)
        cells = network.place(reduced, tensor(self.information * trust**2, device))
        level = marker_level(block[:, self.features.genes[: max(len(self.peaks), 1)]], self.floor)
        placed = map(array, (cells.angle, cells.sd, cells.radius, cells.linear))
        return [*placed, level, self.profile.levels(block)], ()
