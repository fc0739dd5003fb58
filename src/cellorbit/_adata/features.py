"""Tell genes from the antibodies, guides, tags and peaks that share a matrix with them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .columns import frame

if TYPE_CHECKING:
    from anndata import AnnData

TYPE_COLUMNS = ("feature_types", "feature_type")
#: What Cell Ranger and others call expression, in lower case.
EXPRESSION_TYPES = ("gene expression", "gex", "rna")


def other_features(adata: AnnData) -> np.ndarray:
    """Which features are of another type than expression; none, unless some are expression."""
    for name in TYPE_COLUMNS:
        if name in adata.var.columns:
            types = frame(adata.var[[name]])[name].astype("string").str.lower()
            if (genes := types.isin(EXPRESSION_TYPES)).any():
                return (types.notna() & ~genes).to_numpy(dtype=bool)
    return np.zeros(adata.n_vars, dtype=bool)
