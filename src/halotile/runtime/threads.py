"""The CPU threads that operations share, and how their work stops.

Ctrl-C can come between any two steps of the main thread, again and again. So that thread takes no lock that
others need, and safety does not depend on its cleaning up: every worker holds the call's arrays itself.
"""

import contextlib
import contextvars
import ctypes
import math
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence

from halotile.errors import ArgumentValueError
from halotile.runtime import cores, shelter
from halotile.runtime.device import Runner
from halotile.runtime.integers import integer

# The arrays of the call in progress. Workers copy the caller's context, and so keep them alive.
_HELD: contextvars.ContextVar[object] = contextvars.ContextVar("held", default=None)
_NEVER = ctypes.c_bool(False)
_STOP = contextvars.ContextVar("stop", default=_NEVER)
_GRACE_SECONDS = 0.25  # For workers to stop. One that takes longer is inside SciPy, on memory of its own.

_limit: int | None = None


def set_num_threads(count: int | None) -> None:
    """Use at most ``count`` CPU threads for each call. ``None`` goes back to one for each usable core."""
    global _limit
    if count is not None:
        count = integer("count", count, "an integer, or None for all cores")
        if count < 1:
            raise ArgumentValueError(f"count={count} must be at least 1, or None for all cores")
    _limit = count


def get_num_threads() -> int:
    """The CPU threads that a call may use: the limit set, within the process's affinity and CPU quota."""
    return min(cores.usable(), _limit or sys.maxsize)


class _StoppedError(Exception):
    """Unwinds a task whose call has failed or was interrupted."""


def stop_flag() -> int:
    """The address of a byte that turns 1 when native code should return."""
    return ctypes.addressof(_STOP.get())


def stop_if_asked() -> None:
    """For a task to call in long loops, and between a long step and its next write to the result."""
    if _STOP.get():
        raise _StoppedError


class _Pool:
    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._threads = 0

    def is_ready(self) -> bool:
        """Starts any threads that are missing. False if there are none, which happens only at exit."""
        while self._threads < get_num_threads() and shelter.start_thread(self._serve):
            self._threads += 1
        return self._threads > 0 and not sys.is_finalizing()

    def replace(self, threads: int) -> None:
        """So many are still busy with a call that was interrupted, and later calls must not wait for them."""
        self._threads -= threads

    def submit(self, work: Callable[[], None]) -> None:
        self._work.put(work)

    def _serve(self) -> None:
        while True:
            self._work.get()()


_POOL = _Pool()
# A child inherits the pool but none of its threads.
os.register_at_fork(after_in_child=_POOL.__init__)  # type: ignore[misc]


class _Job:
    """Tasks that any thread may take from. A job that a task starts stops with that task's own."""

    def __init__(self, count: int, task: Callable[[int], None]) -> None:
        self._indices = iter(range(count))
        self._stop = ctypes.c_bool(False) if _STOP.get() is _NEVER else _STOP.get()
        context = contextvars.copy_context()
        context.run(_STOP.set, self._stop)
        self._assignment: tuple[contextvars.Context, Callable[[int], None]] | None = context, task
        self._helping: list[threading.Lock] = []  # A helper holds its lock while it works.
        self._finished: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._errors: list[BaseException] = []

    def run(self, helpers: int, takes_part: bool) -> None:
        try:
            for _ in range(helpers):
                _POOL.submit(self._help)
            if takes_part:
                self._work()
            else:
                shelter.next_from(self._finished)
            self._wait_for_helpers(math.inf)
        except BaseException:
            self._stop.value = True
            self._wait_through_interrupts()
            raise
        finally:
            self._assignment = None  # Or a helper that is still in the queue would keep the arrays alive.
        if self._stop:
            raise self._errors[0] if self._errors else _StoppedError

    def _work(self) -> None:
        if not (assignment := self._assignment):
            return
        context, task = assignment
        with contextlib.suppress(_StoppedError):
            for index in self._indices:
                if self._stop:
                    return
                context.copy().run(task, index)

    def _help(self) -> None:
        lock = threading.Lock()
        with lock:
            self._helping.append(lock)
            try:
                self._work()
            except BaseException as error:
                self._errors.append(error)
                self._stop.value = True
        self._finished.put(None)

    def _wait_for_helpers(self, deadline: float) -> None:
        """One that starts later finds no task left."""
        while any(lock.locked() for lock in self._helping) and time.monotonic() < deadline:
            with contextlib.suppress(queue.Empty):
                self._finished.get(timeout=0.02)

    def _wait_through_interrupts(self) -> None:
        """So that nothing is still writing when the caller gets its exception."""
        deadline = time.monotonic() + _GRACE_SECONDS if shelter.can_be_interrupted() else math.inf
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                self._wait_for_helpers(deadline)
                return _POOL.replace(sum(lock.locked() for lock in self._helping))


def is_inside_a_call() -> bool:
    return _HELD.get() is not None


def run_holding(arrays: object, run: Runner, pointers: Sequence[int]) -> None:
    """Run on the CPU. The arrays stay alive for as long as any thread works on them."""
    context = contextvars.copy_context()
    context.run(_HELD.set, arrays)
    context.run(run, pointers, 0)


def parallel_for(count: int, task: Callable[[int], None]) -> None:
    """Run ``task(i)`` for each i below ``count``, on several threads. The task should release the GIL."""
    helpers = min(count, get_num_threads()) - 1 if count > 1 else 0
    if helpers and _POOL.is_ready():
        return _Job(count, task).run(helpers, takes_part=True)
    for index in range(count):
        task(index)
        stop_if_asked()
    return None


def stoppable(run: Runner) -> Runner:
    """For a runner with long native steps. A worker runs it, so that the main thread can hear Ctrl-C."""

    def run_in_worker(pointers: Sequence[int], stream: int) -> None:
        if shelter.can_be_interrupted() and _POOL.is_ready():
            _Job(1, lambda _: run(pointers, stream)).run(helpers=1, takes_part=False)
        else:
            run(pointers, stream)

    return run_in_worker
