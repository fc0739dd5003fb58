"""The sinusoidal autoencoder, on the few dimensions that its decoder spans."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ..device import array, tensor
from .ring import STIFFNESS, Ring, direction, discount, log_likelihood, make_grid, mean_point, waves

HIDDEN = (32, 24)
N_STEPS = 60
N_TRAINING_CELLS = 4000
#: Adam's step for the encoder, and for the rest, which starts at its closed-form optimum.
ENCODER_RATE, DECODER_RATE = 3e-3, 1e-3
#: The paper's α and β: L2 penalties on the encoder's and the decoder's weights.
ALPHA, BETA = 1e-4, 1e-4
#: Angles on which a cell's posterior is evaluated.
N_FINE = 96


@dataclass(frozen=True)
class Placement:
    """Where some cells lie."""

    angle: Tensor
    #: Circular standard deviation of the angle.
    sd: Tensor
    #: The cell's own amplitude; the ring is at 1.
    radius: Tensor
    linear: Tensor


class Autoencoder(nn.Module):
    """A tanh encoder to one angle, a linear bypass, and a linear decoder on cosines and sines.

    Inputs are centred on the ring and in units of the noise. The encoder ends in a point of the
    plane, whose direction is the angle: a single output would have to jump somewhere on the ring.
    """

    def __init__(self, weights: Mapping[str, np.ndarray], device: torch.device) -> None:
        super().__init__()
        self.weights = nn.ParameterDict(
            {name: nn.Parameter(tensor(value, device)) for name, value in weights.items()}
        )

    def export(self) -> dict[str, np.ndarray]:
        """The weights, as arrays from which the same network can be made."""
        return {name: array(value).copy() for name, value in self.weights.items()}

    def hidden(self, x: Tensor) -> Tensor:
        """The encoder's last hidden layer."""
        w = self.weights
        return torch.tanh(torch.tanh(x @ w["w1"] + w["b1"]) @ w["w2"] + w["b2"])

    def encode(self, x: Tensor) -> Tensor:
        """The circular coordinate of each cell."""
        return direction(self.hidden(x) @ self.weights["w3"])

    def forward(self, x: Tensor) -> Tensor:
        """The mean reconstruction error, with the priors of amplitude and linear components."""
        w = self.weights
        circular = waves(self.encode(x)) @ w["curve"]
        with torch.no_grad():
            radius = self._radius(x, circular, STIFFNESS)
        rest = x - radius * circular
        linear = rest @ w["bypass"]
        error = rest - linear @ w["linear"]
        priors = linear.square().sum() + STIFFNESS * (radius - 1).square().sum()
        return (error.square().sum() + priors) / len(x)

    def _radius(self, x: Tensor, circular: Tensor, stiffness: float) -> Tensor:
        discounted = discount(circular, self.weights["linear"])
        along = (x * discounted).sum(dim=1, keepdim=True) + stiffness
        return along.clamp(min=0) / ((circular * discounted).sum(dim=1, keepdim=True) + stiffness)

    @torch.no_grad()
    def place(self, x: Tensor, trust: Tensor) -> Placement:
        """The encoder's angles, refined against the decoder.

        The refined angle is the mean of the decoder's posterior on the encoder's side of the
        circle; `trust` scales each cell's log likelihood for its standard deviation.
        """
        w = self.weights
        first = self.encode(x)
        grid = make_grid(x.device, N_FINE)
        discounted = discount(w["curve"], w["linear"])
        likelihood = log_likelihood(x @ discounted.T, w["curve"] @ discounted.T, waves(grid))
        near = likelihood.softmax(dim=1) * (1 + (grid - first[:, None]).cos() + 1e-3)
        angle = direction(mean_point(near))

        posterior = (likelihood * trust[:, None]).softmax(dim=1)
        length = (mean_point(posterior) * waves(angle)[:, :2]).sum(dim=1)
        # The grid's own step is the least that can be claimed.
        variance = -2 * length.clamp(1e-6, 1).log() + (grid[1] - grid[0]) ** 2 / 12
        circular = waves(angle) @ w["curve"]
        radius = self._radius(x, circular, 1e-3)
        linear = (x - radius * circular) @ w["bypass"]
        return Placement(angle, variance.sqrt(), radius[:, 0], linear)


def start_network(
    x: Tensor, curve: Tensor, linear: Tensor, rng: np.random.Generator
) -> Autoencoder:
    """A network with this decoder, and an encoder that already all but inverts it."""
    discounted = discount(curve, linear)
    evidence = x @ discounted.T
    # The first layer looks along the decoder's curve at evenly spread angles, past the nuisance.
    views = discounted.T @ waves(make_grid(x.device, HIDDEN[0])).T
    weights = {
        "w1": array(views / (2 * (x @ views).square().mean().sqrt().clamp(min=1e-6))),
        "b1": np.full(HIDDEN[0], -0.5),
        "w2": rng.normal(size=HIDDEN) / np.sqrt(HIDDEN[0]),
        "b2": rng.normal(size=HIDDEN[1]) / 4,
        "w3": np.zeros((HIDDEN[1], 2)),
        "curve": array(curve),
        "linear": array(linear),
        "bypass": array(discount(linear, linear).T),
    }
    network = Autoencoder(weights, x.device)
    with torch.no_grad():
        basis = waves(make_grid(x.device))
        target = mean_point(log_likelihood(evidence, curve @ discounted.T, basis).softmax(dim=1))
        hidden = network.hidden(x)
        ridge = 1e-3 * len(x) * torch.eye(HIDDEN[1], device=x.device)
        network.weights["w3"].copy_(
            torch.linalg.solve(hidden.T @ hidden + ridge, hidden.T @ target)
        )
    return network


def train(network: Autoencoder, x: Tensor) -> None:
    """Minimise the paper's loss, squared error with L2 penalties, by full-batch Adam."""
    x = x[:: -(-len(x) // N_TRAINING_CELLS)]
    names = {name for name in network.weights if name[-1].isdigit()}
    encoder = [value for name, value in network.weights.items() if name in names]
    decoder = [value for name, value in network.weights.items() if name not in names]
    groups = [_Adam(encoder, ENCODER_RATE, ALPHA), _Adam(decoder, DECODER_RATE, BETA)]
    with torch.enable_grad():
        for step in range(N_STEPS):
            network.zero_grad()
            network(x).backward()
            for group in groups:
                group.step(1 - step / N_STEPS)


class _Adam:
    """Torch's functional Adam. Its optimiser class imports the compiler, which takes seconds."""

    def __init__(self, weights: list[Tensor], rate: float, penalty: float) -> None:
        self.weights, self.rate, self.penalty = weights, rate, penalty
        self.moments = [[torch.zeros_like(weight) for weight in weights] for _ in range(2)]
        self.steps = [torch.zeros((), device="cpu") for _ in weights]

    @torch.no_grad()
    def step(self, pace: float) -> None:
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        first, second = self.moments
        adam(
            self.weights,
            gradients,
            first,
            second,
            [],
            self.steps,
            foreach=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.rate * pace,
            weight_decay=2 * self.penalty,
            eps=1e-3,
            maximize=False,
        )


def fit_network(
    values: Tensor, ring: Ring, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Reduce the genes to the span of the ring's decoder, which loses nothing, and train there.

    Returns an orthonormal basis of that span, and the network's weights.
    """
    span, triangle = torch.linalg.qr(torch.cat([ring.curve, ring.linear]).T)
    span = span * torch.where(triangle.diagonal() < 0, -1.0, 1.0)
    reduced = (values / ring.noise - ring.centre) @ span
    network = start_network(reduced, ring.curve @ span, ring.linear @ span, rng)
    train(network, reduced)
    return array(span), network.export()
