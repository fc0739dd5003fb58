"""Where torch runs, and matrix products there."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .blocks import Block, Rows, dense


def resolve_device(device: str | torch.device) -> torch.device:
    """The device to run on. "auto" is the CPU, as no GPU has yet been measured to be faster."""
    if device == "auto":
        return torch.device("cpu")
    kind, _, index = str(device).partition(":")
    if kind not in {"cpu", "cuda"} or not (index or "0").isdigit():
        raise ValueError(f"`device` is 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if kind == "cuda" and int(index or 0) >= (found := torch.cuda.device_count()):
        raise ValueError(
            f"There is no device {str(device)!r}: this PyTorch ({torch.__version__}) sees {found} "
            f"CUDA devices. Use device='cpu', or install a CUDA build on a machine with a GPU."
        )
    return torch.device(device)


@contextmanager
def serial_torch() -> Iterator[None]:
    """Single precision, no gradients and one CPU thread, whatever the user has set.

    The steps are tiny, and on a busy machine threads stall them.
    """
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float32)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)


def tensor(values: Any, device: torch.device) -> torch.Tensor:
    """A float32 copy on the device."""
    return torch.from_numpy(np.array(values, dtype=np.float32, order="C")).to(device)


def array(values: torch.Tensor) -> np.ndarray:
    """A tensor on the host."""
    return values.detach().cpu().numpy()


def indices(values: Any, device: torch.device) -> torch.Tensor:
    """Positions, on the device."""
    return torch.from_numpy(np.array(values, dtype=np.int64)).to(device)


def inverse(matrices: torch.Tensor) -> torch.Tensor:
    """The inverse of each matrix. `torch.linalg.inv` would wait for a GPU, to report errors."""
    return torch.linalg.inv_ex(matrices).inverse


def dense_tensor(block: Block, device: torch.device) -> torch.Tensor:
    """A block as a dense tensor. A sparse one travels to a GPU as it is, and is filled in there."""
    if device.type == "cpu":
        return tensor(dense(block), device)
    return DeviceBlock.of(block, device).matrix.to_dense()


@dataclass(frozen=True)
class DeviceBlock:
    """A block that stays on a device. Only the thin factors and results travel."""

    matrix: torch.Tensor

    @classmethod
    def of(cls, block: Block, device: torch.device) -> DeviceBlock:
        """Move a block to the device; a sparse one stays sparse."""
        if not sparse.issparse(block):
            return cls(tensor(block, device))
        starts, columns, values = map(torch.tensor, (block.indptr, block.indices, block.data))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            matrix = torch.sparse_csr_tensor(
                starts, columns, values, block.shape, check_invariants=False
            )
        return cls(matrix.to(device))

    def __matmul__(self, factor: np.ndarray) -> np.ndarray:
        return array(self.matrix @ tensor(factor, self.matrix.device))

    def cross(self, factor: np.ndarray) -> np.ndarray:
        """The transposed block times a cells x columns factor."""
        return array(self.matrix.t() @ tensor(factor, self.matrix.device))


def place(block: Block, device: torch.device) -> Rows | DeviceBlock:
    """The block, ready for `@` and `cross` on the device.

    On a CPU those are SciPy's products: torch's transposed sparse one is some ten times slower.
    """
    return Rows(block) if device.type == "cpu" else DeviceBlock.of(block, device)
