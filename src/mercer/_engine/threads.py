"""The thread pool, and how many of its threads a call may use."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Shared:
    """What all threads of one process share."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(max(_CORES - 1, 1), "mercer")
        self.lock = threading.Lock()
        self.blas_holders = 0
        self.blas_threads: list[int] = []  # As they were before the first holder came.


_shared = _Shared()
_local = threading.local()


def _start_afresh() -> None:
    """A forked child has none of its parent's threads, and its locks may be taken for ever."""
    global _shared
    if _shared.blas_holders:
        _set_blas(_shared.blas_threads)
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


@functools.cache
def _libraries(api: str) -> list[Any]:
    return ThreadpoolController().select(user_api=api).lib_controllers


def _set_blas(counts: Sequence[int]) -> None:
    for library, count in zip(_libraries("blas"), counts, strict=True):
        library.set_num_threads(count)


def allowance() -> int:
    """All cores, less any limit from `limited`, threadpoolctl, or joblib's environment."""
    if limit := getattr(_local, "limit", None):
        return limit
    with _shared.lock:
        held = _shared.blas_holders
        blas = _shared.blas_threads if held else [lib.num_threads for lib in _libraries("blas")]
    return min([_CORES, *blas, *(lib.num_threads for lib in _libraries("openmp"))])


@contextlib.contextmanager
def limited(n_jobs: int | None) -> Iterator[None]:
    """Cap this thread's allowance. As in joblib, -1 is every core and -2 all but one."""
    before = getattr(_local, "limit", None)
    if n_jobs:
        _local.limit = max(1, min(allowance(), n_jobs if n_jobs > 0 else _CORES + 1 + n_jobs))
    try:
        yield
    finally:
        _local.limit = before


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread: its idle threads spin, and its sums depend on their number."""
    shared = _shared
    with shared.lock:
        if not shared.blas_holders:
            shared.blas_threads = [library.num_threads for library in _libraries("blas")]
            _set_blas([1] * len(shared.blas_threads))
        shared.blas_holders += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.blas_holders -= 1
            if not shared.blas_holders:
                _set_blas(shared.blas_threads)


class _Abandoned(BaseException):
    """Unwinds a helper whose fellow worker has failed or been interrupted."""


def checkpoint() -> None:
    """Called between blocks of work, so that Ctrl-C stops helper threads too."""
    if getattr(_local, "failures", None):
        raise _Abandoned


def together(work: Callable[[], None], most: int) -> None:
    """Run `work` on up to `most` threads, this one included. Calls nested in it run inline.

    `work` must take its tasks from a shared queue, since any one thread may end up doing them all.
    """
    count = min(most, allowance()) if most > 1 else 1
    if count == 1:
        return work()
    failures: list[BaseException] = []

    def guarded() -> None:
        _local.failures = failures
        try:
            with limited(1):
                work()
        except BaseException as error:
            failures.append(error)
        finally:
            _local.failures = None

    helpers = [_shared.pool.submit(guarded) for _ in range(count - 1)]
    guarded()
    try:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except KeyboardInterrupt as error:
        failures.insert(0, error)
    if failures:
        raise failures[0]


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]`, spread over the allowed threads."""
    results: list[Any] = [None] * len(items)
    tickets = itertools.count()

    def work() -> None:
        while (index := next(tickets)) < len(items):
            checkpoint()
            results[index] = function(items[index])

    together(work, len(items))
    return results
