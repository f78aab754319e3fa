"""Sharing a kernel's jobs among the cores.

numba's own thread pools are unsafe either after a fork or under several callers, so this uses Python's.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.kernels.compiler import dense, inline
from anetools.emulator.kernels.memory import fetch_add

THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

QUEUE = dense("int64", 1)
"""The type of a queue: the next job, the number of jobs, and how many to claim at once."""

_NANOSECONDS_PER_THREAD = 50_000  # less work does not repay waking a thread
_NANOSECONDS_PER_CLAIM = 20_000


@cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS - 1, thread_name_prefix="anetools")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)


def share(work: Callable[[Array], Any], jobs: int, nanoseconds: float) -> list[Any]:
    """Call `work(queue)` on as many threads as the estimated time repays, and gather the results."""
    batch = max(1, int(jobs * _NANOSECONDS_PER_CLAIM / (nanoseconds + 1)))
    queue = np.array([0, jobs, batch], np.int64)
    threads = min(THREADS, jobs, int(nanoseconds / _NANOSECONDS_PER_THREAD))
    helpers = []
    with suppress(RuntimeError):  # no thread can start, as at shutdown: the caller does all the jobs
        for _ in range(threads - 1):
            helpers.append(_helpers().submit(work, queue))
    try:
        own = work(queue)
    finally:
        helped = [helper.result() for helper in helpers if not helper.cancel()]
    return [own, *helped]


@inline
def batches(queue: Array) -> range:
    """As many turns as one thread would need to claim every job."""
    return range(0, queue[1], queue[2])


@inline
def claim(queue: Array) -> range:
    """The calling thread's next jobs; empty when none is left."""
    first = fetch_add(queue, 0, queue[2])
    return range(first, min(first + queue[2], queue[1]))
