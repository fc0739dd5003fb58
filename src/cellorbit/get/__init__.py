"""Stored results as tables and graphs."""

from ._cycle import cycle_comparison, cycle_genes
from ._paths import gene_trends, path_genes
from ._population_graph import population_graph

__all__ = ["cycle_comparison", "cycle_genes", "gene_trends", "path_genes", "population_graph"]
