"""Use the cores for blocks of rows, and not for small matrix products."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

from threadpoolctl import ThreadpoolController

#: Each thread holds a block and its temporaries, and memory is the bottleneck beyond this.
MAX_THREADS = 8


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own.

    return ThreadpoolController().select(user_api="blas")


@cache
def n_threads() -> int:
    """As many threads as NumPy had when first asked, which follows `OMP_NUM_THREADS`."""
    return min(MAX_THREADS, max((pool["num_threads"] for pool in _blas().info()), default=1))


@contextmanager
def serial_blas() -> Iterator[None]:
    """One thread for NumPy and SciPy, whose idle threads would spin against torch's and ours."""
    n_threads()
    with _blas().limit(limits=1):
        yield


def threaded(func: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """The function's results in order, with no more than one waiting for each thread."""
    items = iter(items)
    with ThreadPoolExecutor(n_threads()) as pool:
        waiting = [pool.submit(func, item) for item in islice(items, n_threads())]
        while waiting:
            result = waiting.pop(0).result()
            waiting += [pool.submit(func, item) for item in islice(items, 1)]
            yield result
