"""Tools: fit, remove and compare cycles, and find lineages."""

from ._compare_cycle import compare_cycle
from ._compare_paths import compare_paths
from ._cpvgti import cpvgti
from ._cyclum import cyclum
from ._project_cycle import project_cycle
from ._rank_path_genes import rank_path_genes
from ._remove_cycle import remove_cycle

__all__ = [
    "compare_cycle",
    "compare_paths",
    "cpvgti",
    "cyclum",
    "project_cycle",
    "rank_path_genes",
    "remove_cycle",
]
