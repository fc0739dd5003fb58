"""Stored results as tables and graphs."""

from ._cycle import cycle_comparison, cycle_genes
from ._fates import fates
from ._path_comparison import path_comparison
from ._paths import path_genes
from ._population_graph import population_graph
from ._trends import gene_trends

__all__ = [
    "cycle_comparison",
    "cycle_genes",
    "fates",
    "gene_trends",
    "path_comparison",
    "path_genes",
    "population_graph",
]
