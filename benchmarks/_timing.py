"""Wall-clock measurements under a common thread limit."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

PATIENCE_SECONDS = 3.0


def limit_threads(threads: int) -> None:
    """Limit torch and every BLAS and OpenMP library that is already loaded."""
    torch.set_num_threads(threads)
    threadpool_limits(threads)


def seconds(function: Callable[..., Any], *args: Any) -> float:
    """Time one call."""
    start = perf_counter()
    function(*args)
    return perf_counter() - start


def best_seconds(function: Callable[..., Any], *args: Any, repeats: int = 3) -> float:
    """Time the fastest of a few calls; a slow call is not repeated."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < PATIENCE_SECONDS:
        times.append(seconds(function, *args))
    return min(times)


def one_row_ms(function: Callable[..., Any], X: np.ndarray) -> float:
    """Time a call on a single row, in milliseconds."""
    return 1e3 * best_seconds(function, X[:1], repeats=50)
