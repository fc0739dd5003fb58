"""Time Cyclum's core on each device, transfer included: `python benchmarks/gpu.py [N_CELLS]`.

It needs only torch, SciPy, scikit-learn and psutil, and runs from a checkout.
"""

import sys
import time
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import numpy as np
import torch
from scipy import sparse

if find_spec("anndata") is None:
    # A package without its `__init__`, which imports anndata.
    sys.modules["cellorbit"] = module_from_spec(ModuleSpec("cellorbit", None, is_package=True))
    sys.modules["cellorbit"].__path__ = [str(Path(__file__).parents[1] / "src" / "cellorbit")]

from cellorbit._core.blocks import Rows
from cellorbit._core.counts import Counts
from cellorbit._core.cyclum.fit import fit_cyclum
from cellorbit._core.cyclum.prior import Prior
from cellorbit._core.cyclum.sketch import Problem

BLOCK_CELLS = 20_000


def make_problem(n_cells, n_genes, n_markers=100):
    """Sparse counts of which 150 genes are rhythmic, and the true angles."""
    rng, base = np.random.default_rng(0), min(n_cells, BLOCK_CELLS)
    angle, peaks = rng.uniform(0, 2 * np.pi, base), rng.uniform(0, 2 * np.pi, 150)
    rate = np.full((base, n_genes), 0.1)
    rate[:, :150] = np.exp(np.cos(angle[:, None] - peaks))
    block = sparse.csr_matrix(rng.poisson(rate), dtype=np.float32)
    cells = np.arange(n_cells) % base
    matrix, batch = block[cells], np.zeros(n_cells, dtype=int)
    markers = np.arange(n_markers)
    prior = Prior.of(markers, peaks[markers], None, can_rest=True) if n_markers else None
    counts = Counts(Rows(matrix), matrix @ np.ones(n_genes), np.diff(matrix.indptr))
    return Problem(counts, batch, np.ones(n_genes), prior), angle[cells]


def fit(problem, device):
    rng = np.random.default_rng(0)
    return fit_cyclum(problem, n_linear=None, rng=rng, device=torch.device(device))


def median_of_three(problem, device):
    """Seconds, and the angles."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        angle = fit(problem, device).positions.angle
        seconds.append(time.perf_counter() - start)
    return np.median(seconds), angle


if __name__ == "__main__":
    n_cells = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    for name, n_markers in (("with markers", 100), ("ab initio", 0)):
        problem, on_cpu = make_problem(n_cells, 2000, n_markers)[0], None
        for device in ["cpu", *["cuda"] * torch.cuda.is_available()]:
            fit(make_problem(1000, 2000, n_markers)[0], device)
            seconds, angle = median_of_three(problem, device)
            on_cpu = angle if on_cpu is None else on_cpu
            apart = np.degrees(np.abs(np.angle(np.exp(1j * (angle - on_cpu)))).max())
            print(f"{name}, {device}: {seconds:.1f} s, at most {apart:.1f} degrees from the CPU")
