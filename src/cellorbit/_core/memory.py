"""Refuse a job that cannot fit, before it starts."""

from __future__ import annotations

import psutil


def require_memory(n_bytes: float, what: str, way_out: str) -> None:
    """Raise `MemoryError` if `n_bytes` is more than the machine has free."""
    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise MemoryError(
            f"{what} needs about {n_bytes / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. {way_out}"
        )
