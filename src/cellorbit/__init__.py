"""Cycles and lineages in single-cell data: Cyclum and CPvGTI for AnnData."""

from importlib.metadata import version

from . import datasets, get, metrics, pl, tl
from ._adata.files import write

__all__ = ["__version__", "datasets", "get", "metrics", "pl", "tl", "write"]
__version__ = version("cellorbit")
