"""Threads for serial kernels: a shared pool, and a task board that kernels use without the GIL.

The calling thread always works too, and waits only for tasks that a helper has begun. A helper
that a busy machine keeps off its core therefore slows nobody down.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from numbers import Integral
from typing import TypeVar

import joblib
import numpy as np

from .compiler import subroutine
from .intrinsics import atomic_add, atomic_load, atomic_replace, yield_core

T = TypeVar("T")
_usable_cores: Callable[[], int] = cache(joblib.cpu_count)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, _usable_cores() - 1), thread_name_prefix="fgboost")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def offer(work: Callable[..., object], *arguments: object) -> Future:
    """Ask a helper to join in. Once the main thread has ended, Python lets none do so."""
    try:
        return _pool().submit(work, *arguments)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
        return Future()  # never begun, so the caller does it all


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: -1 is every usable core, and None as many as the host allows."""
    cores = _usable_cores()
    if n_jobs is None:  # joblib gives its workers their share of the cores in this variable
        cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        n_jobs = (cap.isdecimal() and int(cap)) or cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return min(n_jobs, cores) if n_jobs > 0 else max(1, cores + 1 + n_jobs)


def for_each(work: Callable[[T], object], items: Sequence[T], n_threads: int) -> None:
    """Call `work` on every item, on up to `n_threads` threads."""
    remaining = list(reversed(items))

    def drain() -> None:
        while True:
            try:
                item = remaining.pop()
            except IndexError:
                return
            work(item)

    helpers = [offer(drain) for _ in range(min(n_threads, len(items)) - 1)]
    try:
        drain()
    finally:
        remaining.clear()  # so that Ctrl-C stops the helpers too
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def row_blocks(n_rows: int, cost_per_row: int) -> list[slice]:
    """Cut rows into blocks that are worth a thread's while, yet end soon after Ctrl-C."""
    size = max(512, 2**20 // max(1, cost_per_row) // 512 * 512)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


# The board's counters only ever grow, and each has its own cache line.
JOB, POSTED, CLAIMED, FINISHED = 0, 8, 16, 24


def new_board() -> np.ndarray:
    return np.zeros(32, np.int64)


@subroutine
def post(board: np.ndarray, n_tasks: int) -> None:
    atomic_add(board, POSTED, n_tasks)


@subroutine
def claim(board: np.ndarray, job: int) -> int:
    """Take the next task of `job`, and return its ticket; -1 if there is none."""
    ticket = atomic_load(board, CLAIMED)
    while ticket < atomic_load(board, POSTED) and atomic_load(board, JOB) == job:
        if atomic_replace(board, CLAIMED, ticket, ticket + 1):
            return ticket
        ticket = atomic_load(board, CLAIMED)
    return -1


@subroutine
def wait_for_tasks(board: np.ndarray) -> None:
    while atomic_load(board, FINISHED) < board[POSTED]:
        yield_core()
