"""The paper's sinusoidal autoencoder, which gives the angle where no marker is known."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..device import inverse, tensor
from .grid import direction, waves
from .ring import AMPLITUDE_PRIOR_PRECISION, Ring

HIDDEN = (30, 20)
#: The paper's α and β: L2 penalties on the encoder's and the decoder's weights.
ENCODER_PENALTY, DECODER_PENALTY = 1e-2, 1e-4
LEARNING_RATE = 0.02
#: Training has converged when so many steps lower the loss by less than this share.
PATIENCE, TOLERANCE = 25, 2e-3
MOST_STEPS = 2000
N_TRAINING_CELLS = 3000


@dataclass(frozen=True)
class Encoder:
    """Two tanh layers that end in a point of the plane, whose direction is the angle.

    The paper's single output would have to jump somewhere on the ring.
    """

    #: (genes, inputs): the few directions that the decoder spans. Nothing else bears on the loss.
    span: Tensor
    w1: Tensor
    b1: Tensor
    w2: Tensor
    b2: Tensor
    w3: Tensor

    def __call__(self, centred: Tensor) -> Tensor:
        """The angles of (cells, genes) values, as `Ring.centred` gives them."""
        return direction(self.point(centred @ self.span))

    def point(self, inputs: Tensor) -> Tensor:
        """(cells, 2), from (cells, inputs)."""
        return torch.tanh(torch.tanh(inputs @ self.w1 + self.b1) @ self.w2 + self.b2) @ self.w3

    def take(self, genes: Tensor) -> Encoder:
        """The encoder on some of the genes, from which least squares gives its inputs."""
        span = self.span[genes]
        ridge = 1e-3 * torch.eye(span.shape[1], device=span.device)
        return replace(self, span=span @ inverse(span.T @ span + ridge))


def random_encoder(span: Tensor, rng: np.random.Generator) -> Encoder:
    """An untrained encoder."""
    sizes = (span.shape[1], *HIDDEN, 2)
    w1, w2, w3 = (
        tensor(rng.normal(size=(a, b)) / np.sqrt(a), span.device) for a, b in pairwise(sizes)
    )
    return Encoder(span, w1, 0 * w1[0], w2, 0 * w2[0], w3)


def train(
    centred: Tensor, start: Tensor, ring: Ring, rng: np.random.Generator
) -> tuple[Encoder, Ring]:
    """Teach a new encoder the `start` angles, then train it with the decoder on the paper's loss.

    `centred` is (cells, genes). The loss is the squared error of the reconstruction, plus the
    priors of the cells' amplitudes and linear components, plus the L2 penalties.
    """
    span, triangle = torch.linalg.qr(torch.cat([ring.curve, ring.linear]).T)
    span = span * torch.where(triangle.diagonal() < 0, -1.0, 1.0)
    some = slice(None, None, -(-len(centred) // N_TRAINING_CELLS))
    x, scale = centred[some] @ span, ring.curve.norm()
    encoder = random_encoder(span, rng)
    weights = [encoder.w1, encoder.b1, encoder.w2, encoder.b2, encoder.w3]
    curve, linear = ring.curve @ span / scale, ring.linear @ span
    # The linear components' encoder follows from their decoder, which is already a PCA's.
    leftover = torch.eye(x.shape[1], device=x.device) - span.T @ ring.bypass @ linear
    inputs, target = x / scale, waves(start[some])[:, :2]

    def penalty() -> Tensor:
        return ENCODER_PENALTY * sum(w.square().sum() for w in weights[::2])  # type: ignore[return-value]

    def imitation() -> Tensor:
        return 100 * (encoder.point(inputs) - target).square().mean() + penalty()

    def reconstruction() -> Tensor:
        point = encoder.point(inputs)
        circular = scale * waves(direction(point)) @ curve
        seen = circular @ leftover
        along = (seen * x).sum(dim=1) + AMPLITUDE_PRIOR_PRECISION
        precision = (seen * circular).sum(dim=1) + AMPLITUDE_PRIOR_PRECISION
        error = (
            (x @ leftover * x).sum(dim=1) + AMPLITUDE_PRIOR_PRECISION - along.square() / precision
        )
        # The loss does not see the point's length, which the penalty would shrink to nothing.
        length = (point.norm(dim=1) - 1).square()
        return (error + length).mean() + penalty() + DECODER_PENALTY * curve.square().sum()

    _minimise(imitation, [{"params": weights}], LEARNING_RATE)
    groups: list[dict] = [{"params": weights}, {"params": [curve], "lr": LEARNING_RATE / 100}]
    _minimise(reconstruction, groups, LEARNING_RATE / 4)
    return replace(encoder, w1=encoder.w1 / scale), replace(ring, curve=scale * curve @ span.T)


def _minimise(loss: Callable[[], Tensor], groups: list[dict], rate: float) -> None:
    """Full-batch Adam, until the loss converges."""
    weights = [weight.requires_grad_() for group in groups for weight in group["params"]]
    optimiser, best = torch.optim.Adam(groups, lr=rate, foreach=True), np.inf
    with torch.enable_grad():
        for _ in range(MOST_STEPS // PATIENCE):
            for _ in range(PATIENCE):
                optimiser.zero_grad()
                (value := loss()).backward()
                optimiser.step()
            if value.item() > best * (1 - TOLERANCE):
                break
            best = value.item()
    for weight in weights:
        weight.requires_grad_(False)
