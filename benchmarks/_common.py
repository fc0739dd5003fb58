"""What the benchmarks, and the tests on real data, share.

`CELLORBIT_DATA` names a folder with `cycle/`, `tissue/` and `velocity/`; beside it lies `genes/`.
"""

import os
import warnings
from functools import cache
from pathlib import Path

import anndata as ad
import pandas as pd

SORTED = ("mcdavid_h9", "mcdavid_pc3", "buettner_mesc_182", "leng_h1_fucci")


def data_dir():
    if "CELLORBIT_DATA" not in os.environ:
        raise SystemExit("Set CELLORBIT_DATA to the folder of benchmark data.")
    return Path(os.environ["CELLORBIT_DATA"]).resolve()


def load(name):
    """A data set by its file's stem."""
    (path,) = data_dir().glob(f"*/{name}.h5ad")
    return ad.read_h5ad(path)


def gene_list(name):
    return pd.read_csv(data_dir().parent / "genes" / f"{name}.tsv", sep="\t")


def add_velocity(adata):
    """The velocity recipe that all figures use, in place."""
    with warnings.catch_warnings():
        import scanpy as sc
        import scvelo as scv

        scv.settings.verbosity = 0
        scv.pp.filter_and_normalize(adata, min_shared_counts=20)
        sc.pp.log1p(adata)
        sc.pp.pca(adata, n_comps=30)
        sc.pp.neighbors(
            adata, n_neighbors=30, transformer="sklearn" if adata.n_obs > 4000 else None
        )
        scv.pp.moments(adata, n_pcs=None, n_neighbors=None)
        scv.tl.velocity(adata, mode="deterministic")
    return adata


@cache
def _with_velocity(name):
    return add_velocity(load(name))


def load_with_velocity(name):
    """A fresh copy of a data set after the velocity recipe, which runs once a process."""
    return _with_velocity(name).copy()


def print_table(rows, columns, digits=2):
    """Print rows as a Markdown table."""
    print("| " + " | ".join(columns) + " |\n|" + "---|" * len(columns))
    for row in rows:
        cells = (f"{value:.{digits}f}" if isinstance(value, float) else str(value) for value in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
