"""`get.fates`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from .._adata.columns import frame
from .._adata.keys import CpvgtiKeys
from .._adata.results import read_result

if TYPE_CHECKING:
    from anndata import AnnData


def fates(adata: AnnData, *, key: str = "cpvgti") -> pd.DataFrame:
    """Each cell's probability of following each lineage, under the lineages' labels.

    Parameters
    ----------
    adata
        An object with a result of :func:`cellorbit.tl.cpvgti`.
    key
        That result's `key_added`.

    Returns
    -------
    Cells x lineages. A row sums to 1, or is NaN for a cell that is on no lineage. Loops have no
    end, and so no column.

    Examples
    --------
    >>> adata = co.datasets.simulate_trajectory(600, n_genes=160, shape="bifurcation")
    >>> co.tl.cpvgti(adata, vkey=None, groupby="clusters", root="Progenitor")
    >>> list(co.get.fates(adata))
    ['Progenitor → Glia', 'Progenitor → Neuron']
    """
    paths = read_result(adata, key, "cpvgti")["paths"]
    labels = paths["label"][~paths["loop"].astype(bool)]
    if labels.empty:
        return pd.DataFrame(index=adata.obs_names)
    table = frame(adata.obsm[CpvgtiKeys(key).fates])
    return pd.DataFrame(table[list(labels.index)].to_numpy(), adata.obs_names, list(labels))
