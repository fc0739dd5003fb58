"""A fitted Cyclum model, and its application to any cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..blocks import Block
from ..circular import TAU, wrap
from ..counts import Counts
from ..device import array, dense_tensor, indices, serial_torch, tensor
from .grid import N_ANGLES, direction, mean_point, waves
from .markers import MarkerModel
from .network import Encoder
from .phases import PHASE_STARTS
from .residuals import Standardisation
from .ring import Ring, combine

PARTS = {
    "standardisation": Standardisation,
    "ring": Ring,
    "markers": MarkerModel,
    "encoder": Encoder,
}


@dataclass(frozen=True)
class Positions:
    """Where the cells lie. An empty cell has a NaN angle."""

    #: (cells,) each: the angle, its circular standard deviation, and the probability of cycling.
    angle: np.ndarray
    sd: np.ndarray
    cycling: np.ndarray
    #: (cells, 2 + components): the cycle's plane, then the linear components.
    embedding: np.ndarray

    @classmethod
    def of(
        cls,
        angle: np.ndarray,
        mean: np.ndarray,
        cycling: np.ndarray,
        coordinates: np.ndarray,
        *,
        model_error_sd: float,
        empty: np.ndarray,
        g1_end: float = PHASE_STARTS[1],
    ) -> Positions:
        """From what the ring says of each cell, should it be cycling.

        `mean` is the (cells, 2) expected cos θ and sin θ. `coordinates` holds the cell's
        amplitude, then its linear components. A resting cell has no place on the ring, and is
        taken to be anywhere in G1.
        """
        cycling = np.where(empty, 0.5, cycling.astype(float))
        angle = np.where(cycling > 0.5, wrap(angle.astype(float)), g1_end / 2)
        at_rest = np.exp(0.5j * g1_end) * np.sinc(g1_end / TAU)
        point = cycling * (mean @ [1, 1j]) + (1 - cycling) * at_rest
        length = (point * np.exp(-1j * angle)).real.clip(1e-6, 1)
        # The grid's own step is the least that can be claimed.
        variance = -2 * np.log(length) + model_error_sd**2 + (TAU / N_ANGLES) ** 2 / 12
        plane = (coordinates[:, 0] * cycling)[:, None] * np.c_[np.cos(angle), np.sin(angle)]
        embedding = np.hstack([plane, coordinates[:, 1:]], dtype=np.float32)
        angle[empty], variance[empty], embedding[empty] = np.nan, np.inf, 0
        return cls(angle, np.minimum(np.sqrt(variance), np.pi), cycling, embedding)


@dataclass(frozen=True)
class Model:
    """All that is needed to place a cell from its counts of the model's genes, markers first."""

    standardisation: Standardisation
    ring: Ring
    #: What the error of the fit itself adds to that from the cell's noise.
    model_error_sd: float
    #: With markers, the angle is the mean of the posterior. Without, it is the encoder's output.
    markers: MarkerModel | None = None
    encoder: Encoder | None = None

    def to_dict(self) -> dict[str, Any]:
        """Nested dictionaries of arrays and numbers."""
        parts = {name: vars(part) for name in PARTS if (part := getattr(self, name)) is not None}
        stored = {name: {k: array(v) for k, v in part.items()} for name, part in parts.items()}
        return {**stored, "model_error_sd": self.model_error_sd}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], device: torch.device) -> Model:
        """The inverse of `to_dict`."""
        parts = {
            name: kind(**{k: tensor(v, device) for k, v in stored[name].items()})
            for name, kind in PARTS.items()
            if name in stored
        }
        return cls(model_error_sd=stored["model_error_sd"], **parts)

    @property
    def n_markers(self) -> int:
        """How many of the genes are markers."""
        return 0 if self.markers is None else len(self.markers.profile)

    def take(self, present: np.ndarray) -> Model:
        """The model of the genes that this mask marks."""
        genes = indices(np.flatnonzero(present), self.ring.noise.device)
        scales = Standardisation(
            *(part[..., genes] for part in vars(self.standardisation).values())
        )
        markers = self.markers and self.markers.take(genes[genes < self.n_markers])
        encoder = self.encoder and self.encoder.take(genes)
        ring = self.ring.take(genes)
        return replace(self, standardisation=scales, ring=ring, markers=markers, encoder=encoder)

    @serial_torch()
    def predict(self, counts: Counts, batch: np.ndarray) -> Positions:
        """Place every cell by itself, in one pass. A `batch` of -1 is an unknown one."""
        empty = counts.size == 0
        place = partial(_place, self.to_dict(), self.ring.noise.device)
        found, _ = counts.rows.scan(place, np.where(empty, 1, counts.size), batch)
        return Positions.of(*found, model_error_sd=self.model_error_sd, empty=empty)

    def place(self, counts: Tensor, size: Tensor, batch: Tensor) -> list[Tensor]:
        """The arguments of `Positions.of`, from (cells, genes) counts."""
        cells = self.standardisation(counts, size, batch)
        centred = self.ring.centred(cells, batch)
        likelihood = self.ring.log_likelihood(centred, cells.gain)
        if self.markers is not None:
            markers = self.markers.log_likelihood(counts[:, : self.n_markers], size, batch)
            log_density = self.markers.density.log()[batch]
            cycling = 1 - (markers + log_density).softmax(dim=1)[:, -1]
            mean = mean_point(combine(likelihood, markers[:, :-1], log_density[:, :-1]))
            angle = direction(mean)
        else:
            assert self.encoder is not None
            angle, cycling = self.encoder(centred / cells.gain), torch.ones_like(size)
            mean = mean_point(likelihood.softmax(dim=1))
            mean = waves(angle)[:, :2] * mean.norm(dim=1, keepdim=True)
        amplitude, linear = self.ring.coordinates(centred, cells.gain, angle)
        return [angle, mean, cycling, torch.cat([amplitude[:, None], linear], dim=1)]


def _place(
    stored: Mapping[str, Any],
    device: torch.device,
    block: Block,
    size: np.ndarray,
    batch: np.ndarray,
) -> tuple[list[np.ndarray], tuple[()]]:
    """A block's work, all on the device. The model comes as arrays, which a cluster can be sent."""
    cells = dense_tensor(block, device), tensor(size, device), indices(batch, device)
    return [array(part) for part in Model.from_dict(stored, device).place(*cells)], ()
