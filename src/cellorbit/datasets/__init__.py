"""Simulated data with known truth."""

from ._cycle import simulate_cycle
from ._trajectory import simulate_trajectory
from ._tumor import virtual_tumor

__all__ = ["simulate_cycle", "simulate_trajectory", "virtual_tumor"]
