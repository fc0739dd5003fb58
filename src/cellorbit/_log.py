"""Messages and progress bars, at scanpy's verbosity.

What users must know goes here and not through `warnings`: importing scvelo silences those.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

#: Seconds of work before a bar appears.
PATIENCE = 3.0


def info(message: str, *, since: datetime | None = None) -> datetime:
    """Log at scanpy's `info` level, with the time since an earlier call's return value."""
    import scanpy as sc

    return sc.logging.info(message, time=since)


def warning(message: str) -> None:
    """Log at scanpy's `warning` level, which is shown by default."""
    import scanpy as sc

    sc.logging.warning(message)


def progress(steps: Sequence[T], label: str = "cellorbit") -> Iterable[T]:
    """The steps, with a bar if they take long and scanpy is not set to errors only."""
    import scanpy as sc

    return tqdm(steps, desc=label, delay=PATIENCE, leave=False, disable=sc.settings.verbosity < 1)
