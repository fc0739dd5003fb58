"""Plots. None changes the object or matplotlib's settings."""

from ._comparisons import compare_cycle, compare_paths
from ._cpvgti import cpvgti
from ._cycle_genes import cycle_genes, cycle_heatmap
from ._cyclum import cyclum
from ._diagnostics import cycle_dimensions, remove_cycle
from ._path_genes import gene_trends, path_heatmap
from ._population_graph import population_graph

__all__ = [
    "compare_cycle",
    "compare_paths",
    "cpvgti",
    "cycle_dimensions",
    "cycle_genes",
    "cycle_heatmap",
    "cyclum",
    "gene_trends",
    "path_heatmap",
    "population_graph",
    "remove_cycle",
]
