"""The papers' measures of accuracy."""

from ._mixtures import stage_accuracy, subclone_separability
from ._order import kendall, spearman

__all__ = ["kendall", "spearman", "stage_accuracy", "subclone_separability"]
