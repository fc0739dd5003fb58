"""Highly expressed genes, which tell whether new cells were measured as the fitted ones were."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..blocks import Block, dense
from ..lowrank import largest

N_CONTROLS = 100
#: Fewer cells than this cannot be fitted by themselves.
MIN_OWN_CELLS = 30


@dataclass(frozen=True)
class Controls:
    """Some genes' shares of the counts, and how far single fitted cells lie from those."""

    #: (controls,)
    share: np.ndarray
    #: The `distance` of a cell at the upper quartile, and of the farthest cell.
    usual: float
    farthest: float

    @classmethod
    def fit(cls, counts: Block, size: np.ndarray) -> tuple[Controls, np.ndarray]:
        """From (cells, genes) counts; also the positions of the genes chosen."""
        share = (1 / size).astype(np.float32) @ counts / len(size)
        genes = largest(share, min(N_CONTROLS, int(np.count_nonzero(share))))
        distances = _compare(dense(counts[:, genes]), np.outer(size, share[genes]))[1]
        return cls(share[genes], *np.quantile(distances, [0.75, 1]).tolist()), genes

    def compare(
        self, counts: np.ndarray, size: np.ndarray, present: np.ndarray
    ) -> tuple[float, bool]:
        """How much higher the new cells' shares are, and whether they are of another experiment.

        `counts` holds their totals of the controls that are `present`.
        """
        ratio, distance = _compare(counts, size.sum() * self.share[present])
        limit = self.usual if len(size) >= MIN_OWN_CELLS else self.farthest
        return float(ratio), bool(distance > limit)


def _compare(counts: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median ratio over the genes, and the median distance of the log ratios from that."""
    logs = np.log((counts + 0.5) / (expected + 0.5))
    middle = np.median(logs, axis=-1, keepdims=True)
    return np.exp(middle[..., 0]), np.median(np.abs(logs - middle), axis=-1)
