"""CUDA against the CPU. This file and `benchmarks/gpu.py` need neither anndata nor scanpy."""

import numpy as np
import pytest
import torch
from gpu import fit, make_problem
from scipy import sparse

from cellorbit._core.device import DeviceBlock, resolve_device

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_products_on_a_device_are_scipys(name, convert):
    rng = np.random.default_rng(0)
    values = rng.poisson(0.5, (30, 20)).astype(np.float32)
    block, left, right = (
        DeviceBlock.of(convert(values), torch.device(name)),
        rng.random((30, 3)),
        rng.random((20, 3)),
    )
    np.testing.assert_allclose(block @ right, values @ right, rtol=1e-5)
    np.testing.assert_array_equal(block.matrix.to_dense().cpu(), values)
    np.testing.assert_allclose(block.cross(left), values.T @ left, rtol=1e-5)


@needs_cuda
@pytest.mark.parametrize("n_markers", [0, 60])
def test_cuda_gives_the_angles_of_the_cpu(n_markers):
    problem, _ = make_problem(2000, 1000, n_markers)
    cpu, cuda = (fit(problem, name) for name in ("cpu", "cuda"))
    assert cuda.verdict.has_cycle
    assert np.cos(cpu.positions.angle - cuda.positions.angle).min() > np.cos(np.radians(1))
    np.testing.assert_allclose(cuda.rhythms.amplitude, cpu.rhythms.amplitude, atol=0.01)


@pytest.mark.parametrize("n_markers", [0, 60])
def test_no_tensor_is_made_on_the_default_device(n_markers):
    problem, truth = make_problem(600, 300, n_markers)
    # Tensors that forget their device land on "meta", and cannot be mixed with the others.
    with torch.device("meta"):
        angle = fit(problem, "cpu").positions.angle
    assert max(abs(np.exp(1j * (sign * angle - truth)).mean()) for sign in (1, -1)) > 0.9


def test_auto_does_not_take_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert resolve_device("auto").type == "cpu"
