"""Cycles and lineages in single-cell data: Cyclum and CPvGTI for AnnData."""

from importlib.metadata import version

from . import datasets, get, metrics, pl, tl

__all__ = ["__version__", "datasets", "get", "metrics", "pl", "tl"]
__version__ = version("cellorbit")
