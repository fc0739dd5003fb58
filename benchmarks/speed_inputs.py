"""The inputs of `speed.py`, with all the results that its jobs read."""

import anndata as ad
import dask.array as da
import numpy as np
import scanpy as sc
from _common import add_velocity, load
from scipy import sparse

import cellorbit as co

BASE_CELLS = 10_000


def make(name, folder):
    """The path of an input, which is made unless it is there."""
    sc.settings.verbosity = 0
    folder.mkdir(exist_ok=True)
    if name.endswith(" x 2,000"):
        n_cells = int(name.split()[0].replace(",", ""))
        path = folder / f"{n_cells}.zarr"
        if not path.exists():
            _store(n_cells // BASE_CELLS).write_zarr(path)
        return path
    path = folder / f"{name}.h5ad"
    if not path.exists():
        _in_memory(name).write_h5ad(path)
    return path


def _in_memory(name):
    if " cells" in name:
        adata = _tissue(int(name.split()[0]))
    elif name == "12,280 x 33,694":
        # At this depth 8% of the entries are not zero.
        adata = co.datasets.simulate_cycle(12_280, n_genes=33_694, n_types=3, depth=3050)
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
    else:
        adata = load(name)
    draw = np.random.default_rng(0)
    sample = draw.integers(6, size=adata.n_obs)
    adata.obs["sample"], adata.obs["condition"] = sample, sample % 2
    adata.obs[["S", "G2M"]] = draw.normal(size=(adata.n_obs, 2))
    co.tl.cyclum(adata)
    if "velocity" in adata.layers:
        co.tl.compare_cycle(adata, "condition", sample_key="sample")
        co.tl.remove_cycle(adata)
        co.tl.cpvgti(adata, vkey="velocity_cycle_removed", groupby="clusters")
        co.tl.rank_path_genes(adata)
        co.tl.compare_paths(adata, "condition", sample_key="sample")
        adata.obsm["X_umap"] = adata.obsm["X_pca_cycle_removed"][:, :2]
    if name.endswith(" of counts"):
        adata.X = adata.X.expm1().ceil()
    return adata


def _base(n_cells, n_genes):
    return add_velocity(co.datasets.simulate_trajectory(n_cells, n_genes=n_genes, depth=1500))


def _jittered(values, seed):
    """Another draw of the same cells: scvelo itself is too slow for these sizes."""
    values = values.copy()
    entries = values.data if sparse.issparse(values) else values
    entries *= 0.8 + 0.4 * np.random.default_rng(seed).random(entries.shape, dtype=np.float32)
    return values


def _repeated(base, n_copies, stack):
    obs = base.obs[["clusters"]].iloc[np.tile(np.arange(base.n_obs), n_copies)]
    obs.index = np.arange(len(obs)).astype(str).astype(object)
    layers = {name: stack(base.layers[name].astype(np.float32)) for name in ("Ms", "velocity")}
    return ad.AnnData(stack(sparse.csr_matrix(base.X)), obs, base.var, layers=layers)


def _tissue(n_cells):
    base = _base(min(n_cells, BASE_CELLS), 1000)
    n_copies = n_cells // base.n_obs

    def stack(values):
        copies = [_jittered(values, seed) for seed in range(n_copies)]
        return sparse.vstack(copies) if sparse.issparse(values) else np.vstack(copies)

    return _repeated(base, n_copies, stack)


def _store(n_copies):
    from dask import delayed

    def stack(values):
        held = delayed(values, traverse=False)
        copies = (delayed(_jittered)(held, seed) for seed in range(n_copies))
        return da.concatenate([da.from_delayed(c, values.shape, meta=values[:0]) for c in copies])

    return _repeated(_base(BASE_CELLS, 2000), n_copies, stack)
