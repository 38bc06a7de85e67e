"""The CPU threads that operations share."""

import contextlib
import functools
import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from halotile.errors import ArgumentTypeError, ArgumentValueError

_limit: int | None = None


def set_num_threads(count: int | None) -> None:
    """Use at most ``count`` CPU threads for each call. ``None`` goes back to one for each usable core."""
    global _limit
    if count is not None:
        try:
            count = operator.index(count)
        except TypeError:
            raise ArgumentTypeError(f"count={count!r} must be an integer, or None for all cores") from None
        if count < 1:
            raise ArgumentValueError(f"count={count} must be at least 1, or None for all cores")
    _limit = count


def get_num_threads() -> int:
    """The CPU threads that a call may use: the limit set, and no more than the process's affinity allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores if _limit is None else min(_limit, cores)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="halotile")


# A child inherits the pool but none of its threads.
os.register_at_fork(after_in_child=_pool.cache_clear)


def parallel_for(count: int, task: Callable[[int], None]) -> None:
    """Run ``task(i)`` for each i below ``count``, on several threads. The task should release the GIL."""
    indices = iter(range(count))
    stopped = False

    def work() -> None:
        nonlocal stopped
        try:
            for index in indices:
                if stopped:
                    return
                task(index)
        except BaseException:
            stopped = True
            raise

    helpers = []
    # The pool refuses work once the main thread has returned; this thread then does it all.
    with contextlib.suppress(RuntimeError):
        for _ in range(min(count, get_num_threads()) - 1):
            helpers.append(_pool().submit(work))
    try:
        work()
    finally:
        # Nothing may still be writing when the caller gets its array back, or an exception.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
