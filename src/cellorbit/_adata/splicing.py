"""A velocity from spliced and unspliced counts, for the command line."""

from __future__ import annotations

import warnings
from typing import Any

import anndata as ad
import numpy as np
from scipy import sparse

from .._core.blocks import dense
from .._core.memory import require_memory
from .ownership import is_present

#: The layers that add up to the spliced counts, and the unspliced layer: velocyto's, kb-python's.
#: kb-python calls a read that lies within one exon "ambiguous", which velocyto counts as spliced.
COUNTS = ((("spliced",), "unspliced"), (("mature", "ambiguous"), "nascent"))


def _count_layers(adata: ad.AnnData) -> tuple[list[str], str] | None:
    for spliced, unspliced in COUNTS:
        if spliced[0] in adata.layers and unspliced in adata.layers:
            return [name for name in spliced if name in adata.layers], unspliced
    return None


def has_splicing(adata: ad.AnnData) -> bool:
    """Whether the object has spliced and unspliced counts."""
    return _count_layers(adata) is not None


def add_velocity(adata: ad.AnnData) -> str:
    """Add scvelo's deterministic velocity, with what scvelo needs to draw it; return its layer.

    Nothing that the object has is replaced, and no gene is dropped.
    """
    has_moments = "Ms" in adata.layers and "Mu" in adata.layers
    # scvelo cannot draw a sparse velocity, so it is dense, as is its copy without the cycle.
    require_memory(
        12 * adata.n_obs * adata.n_vars,
        "The velocity",
        "Select variable genes and run scvelo yourself, then pass that file.",
    )
    work = _estimate(adata, has_moments=has_moments)
    kept = work.var_names.astype(int).to_numpy()

    places = [("var", "velocity_genes"), ("uns", "velocity_params")]
    places += [] if has_moments else [("layers", "Ms"), ("layers", "Mu")]
    suffix = "_cellorbit" if any(is_present(adata, place) for place in places) else ""
    vkey = f"velocity{suffix}"
    adata.layers[vkey] = _widened(work.layers["velocity"], kept, adata.n_vars).toarray()
    usable = np.zeros(adata.n_vars, dtype=bool)
    usable[kept] = work.var.get("velocity_genes", True)
    adata.var[f"{vkey}_genes"] = usable
    adata.uns[f"{vkey}_params"] = {"mode": work.uns["velocity_params"]["mode"]}
    if not has_moments:
        for name in ("Ms", "Mu"):
            adata.layers[name + suffix] = _widened(work.layers[name], kept, adata.n_vars)
        adata.obsm.setdefault("X_pca", work.obsm["X_pca"])
        if "neighbors" not in adata.uns and not work.obsp.keys() & adata.obsp.keys():
            adata.uns["neighbors"] = work.uns["neighbors"]
            adata.obsp.update(work.obsp)
    return vkey


def _widened(matrix: Any, columns: np.ndarray, n_genes: int) -> Any:
    """A sparse matrix of all genes, with these columns filled in."""
    part = sparse.csr_matrix(matrix, dtype=np.float32)
    return sparse.csr_matrix(
        (part.data, columns[part.indices], part.indptr), (part.shape[0], n_genes)
    )


def _estimate(adata: ad.AnnData, *, has_moments: bool) -> ad.AnnData:
    """Run scvelo on a copy, as it rescales counts and drops genes. Genes are named by position."""
    names = _count_layers(adata)
    assert names is not None
    with warnings.catch_warnings():
        import scanpy as sc
        import scvelo as scv

        counts = {
            "spliced": sum(sparse.csr_matrix(adata.layers[name], dtype="f4") for name in names[0]),
            "unspliced": sparse.csr_matrix(adata.layers[names[1]], dtype="f4", copy=True),
        }
        work = ad.AnnData(sparse.csr_matrix(counts["spliced"], copy=True), layers=counts)
        if has_moments:
            work.layers.update({name: dense(adata.layers[name]) for name in ("Ms", "Mu")})
        scv.settings.verbosity = 0
        scv.pp.filter_and_normalize(work, min_shared_counts=20)
        if min(work.shape) < 3:
            raise ValueError("Too few genes have both spliced and unspliced counts for a velocity.")
        if not has_moments:
            sc.pp.log1p(work)
            sc.pp.pca(work, n_comps=min(30, min(work.shape) - 1))
            # The approximate search, scanpy's default for many cells, fails on some versions.
            sc.pp.neighbors(work, n_neighbors=30, transformer="sklearn")
            scv.pp.moments(work, n_pcs=None, n_neighbors=None)
        scv.tl.velocity(work, mode="deterministic")
    return work
