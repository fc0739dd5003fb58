"""The models of format 1, which are rings on standardised log expression, applied to new cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from ..blocks import Block, Rows, dense
from ..device import array, serial_torch, tensor
from ..lowrank import reciprocal
from .grid import direction, mean_point
from .model import Positions
from .ring import Ring


@dataclass(frozen=True)
class Format1Model:
    """The stored `weights`. The decoder alone gives the angles, to within a degree."""

    weights: Mapping[str, Any]

    @property
    def curve(self) -> np.ndarray:
        """(4, features), in units of the noise."""
        return self.weights["network"]["curve"] @ self.weights["span"].T

    @serial_torch()
    def predict(
        self, logs: Rows, present: np.ndarray, batch: np.ndarray, empty: np.ndarray, g1_end: float
    ) -> tuple[Positions, bool]:
        """Place the cells of a matrix of the genes `present`; say if they are on another scale."""
        (*found, levels), _ = logs.scan(partial(self._place, present), batch)
        error = self.weights["blur"]
        positions = Positions.of(*found, model_error_sd=error, empty=empty, g1_end=g1_end)
        profile, (level, square) = self.weights["profile"], np.median(levels[~empty], axis=0)
        # The tail narrows for few cells, so that no subset of the fitted cells lies mostly in it.
        tail = min(0.1, (len(levels) - 1) / (2 * profile["n_cells"]))
        at = int(tail * (len(profile["quantiles"]) - 1))
        low, high = profile["quantiles"][at] - 1e-3, profile["quantiles"][-1 - at] + 1e-3
        return positions, not (low[0] <= level <= high[0] and 0 < square <= high[1])

    def _place(
        self, present: np.ndarray, block: Block, batch: np.ndarray
    ) -> tuple[list[np.ndarray], tuple[()]]:
        w, cpu = self.weights, torch.device("cpu")
        features, profile = w["features"], w["profile"]
        genes, context = features["genes"], features["context"]
        logs = np.tile(profile["mean"], (block.shape[0], 1))
        logs[:, present] = dense(block)
        scores = logs[:, context["genes"].astype(int)] @ context["loadings"]
        centred, n = np.hstack([logs[:, genes], scores]) - features["mean"][batch], len(genes)
        values = centred[:, :n] * features["scale"][batch] - centred[:, n:] @ features["slopes"]

        kept = present[genes]
        parts = (w["noise"], w["centre"][None], self.curve, w["network"]["linear"] @ w["span"].T)
        ring = Ring(*(tensor(part[..., kept], cpu) for part in parts))
        x, gain = tensor(values[:, kept], cpu) / ring.noise - ring.centre, torch.ones(len(logs), 1)
        mean = mean_point(ring.log_likelihood(x, gain).softmax(dim=1))
        amplitude, linear = ring.coordinates(x, gain, direction(mean))

        cycling = np.ones(len(logs))
        if (resting := w.get("resting")) is not None:
            markers = genes[: len(w["peaks"])]
            seen, typical = markers[present[markers]], profile["mean"] - w["floor"]
            level = logs[:, seen].mean(axis=1) - w["floor"]
            root = np.sqrt(np.maximum(level * typical[markers].mean() / typical[seen].mean(), 0))
            # Two Gaussians, of which the wider must not win again in the far tail of the other.
            means, sds = resting["means"], resting["sds"]
            root = np.maximum(root, means[0]) if sds[1] > sds[0] else np.minimum(root, means[1])
            joint = np.log(resting["weights"] / sds) - ((root[:, None] - means) / sds) ** 2 / 2
            cycling = expit(joint[:, 1] - joint[:, 0])

        controls = profile["controls"][present[profile["controls"]]]
        z = (logs - profile["mean"])[:, controls] * reciprocal(profile["sd"][controls])
        levels = np.c_[z.sum(axis=1), (z**2).sum(axis=1)] / max(len(controls), 1)
        coordinates = array(torch.cat([amplitude[:, None], linear], dim=1))
        return [array(direction(mean)), array(mean), cycling, coordinates, levels], ()
