"""Time and peak memory of every function and plot, beside its peer.

    python benchmarks/speed.py [small] [large] [scaling] [counts] [disk] [million] [--folder DIR]

Each job is the median of three runs in a process of its own, after a warm-up that pays for imports
and compilation. Memory is that process's peak, with the libraries and the input. Inputs
are made once in the folder; `million` needs 20 GB there, and runs only when it is named.
"""

import argparse
import gc
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

PLOTS = (
    *("cyclum", "cycle_genes", "cycle_heatmap", "cycle_dimensions", "remove_cycle"),
    *("cpvgti", "population_graph", "gene_trends", "path_heatmap"),
    *("compare_cycle", "compare_paths"),
)
TABLES = (
    *("fates", "path_comparison", "cycle_genes", "cycle_comparison"),
    *("path_genes", "population_graph"),
)
#: Each job is one or more statements on `a`, the object.
CYCLE = [
    "co.tl.cyclum(a)",
    "co.tl.cyclum(a, process=None, key_added='own')",
    "sc.pp.pca(a, n_comps=50)",
    "a.X @ np.ones((a.n_vars, 64), 'f4')",
    "co.tl.project_cycle(a, a, key_added='new')",
    "co.tl.compare_cycle(a, 'condition', sample_key='sample')",
    "co.tl.remove_cycle(a)",
    "sc.pp.regress_out(a, ['S', 'G2M']); sc.pp.pca(a, n_comps=50)",
]
#: These change nothing in the object, and so share a process.
READERS = [
    *(f"co.get.{name}(a)" for name in TABLES),
    "co.get.gene_trends(a, genes=list(a.var_names[:10]))",
    "sc.pl.embedding(a, 'umap', color='clusters', show=False)",
    *(f"co.pl.{name}(a, show=False)" for name in PLOTS),
]
EVERYTHING = [
    *(job for job in CYCLE if job.startswith("co.")),
    "co.tl.cpvgti(a, vkey='velocity_cycle_removed')",
    "co.tl.cpvgti(a, vkey=None, groupby='clusters', root='Progenitor', key_added='own')",
    "co.tl.rank_path_genes(a)",
    "co.tl.compare_paths(a, 'condition', sample_key='sample')",
    "; ".join(READERS),
]
COUNTS = [
    "sc.pl.embedding(a, 'umap', color='clusters', show=False)",
    *(f"co.pl.{name}(a, show=False)" for name in ("cycle_genes", "cycle_heatmap", "gene_trends")),
]
READ = "read(a.X); read(a.layers['Ms']); read(a.layers['velocity'])"
LAZY = "co.tl.cyclum(a); co.tl.remove_cycle(a); co.tl.cpvgti(a, vkey='velocity_cycle_removed')"


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def make(name, folder):
    import speed_inputs

    warnings.simplefilter("ignore")
    return speed_inputs.make(name, folder)


def measure(job, path, warm_up):
    """Seconds for each statement of the job, and the peak in GB."""
    import anndata as ad
    import dask
    import matplotlib as mpl
    import numpy as np
    import scanpy as sc

    import cellorbit as co

    mpl.use("Agg")
    import matplotlib.pyplot as plt

    warnings.simplefilter("ignore")
    sc.settings.verbosity = 0

    def read(matrix):
        """Read every stored chunk, and do nothing with it."""
        if hasattr(matrix, "to_delayed"):
            dask.compute(*map(dask.delayed(np.shape), matrix.to_delayed().flat))

    runs = []
    for source in (warm_up, path, path, path):
        open_file = ad.experimental.read_lazy if source.suffix == ".zarr" else ad.read_h5ad
        names = {"co": co, "np": np, "sc": sc, "read": read}
        names["a"] = open_file(source)
        runs.append([])
        for statement in job.split("; "):
            start = time.perf_counter()
            exec(statement, names)
            for number in plt.get_fignums():
                plt.figure(number).canvas.draw()
            runs[-1].append(time.perf_counter() - start)
            plt.close("all")
        names.clear()
        gc.collect()
    return np.median(runs[1:], axis=0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def table(jobs, inputs, folder):
    warm_up, *paths = (apart(make, name, folder) for name in ("2000 cells", *inputs))
    print(f"| Job | {' | '.join(inputs)} |\n|{'---|' * (len(inputs) + 1)}")
    for job in jobs:
        results = [apart(measure, job, path, warm_up) for path in paths]
        for place, statement in enumerate(job.split("; ")):
            cells = (f"{seconds[place]:.3g} s, {peak:.1f} GB" for seconds, peak in results)
            print(f"| `{statement}` | {' | '.join(cells)} |", flush=True)
    print()


PARTS = {
    "small": (CYCLE, ["mcdavid_pc3"]),
    "large": (CYCLE, ["12,280 x 33,694"]),
    "scaling": (EVERYTHING, ["10000 cells", "100000 cells"]),
    "counts": (COUNTS, ["100000 cells of counts"]),
    "disk": ([READ, LAZY], ["160,000 x 2,000"]),
    "million": ([LAZY], ["1,000,000 x 2,000"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*PARTS][:-1])
    parser.add_argument("--folder", type=Path, help="where to keep the inputs")
    parser.add_argument("--only", default="", help="run the jobs that contain this text")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for jobs, inputs in map(PARTS.get, options.parts):
            chosen = [job for job in jobs if options.only in job]
            table(chosen, inputs, options.folder or Path(scratch))
