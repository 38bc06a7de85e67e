"""Work that must not be cut in half: imports, compilers and solvers.

Python raises KeyboardInterrupt only in the main thread, between any two steps. So that thread hands such work
to another and waits. Ctrl-C then ends the wait at once, and leaves no half-loaded module and no held lock.
"""

import _thread
import atexit
import concurrent.futures.thread  # noqa: F401 (see the fork hooks below)
import contextvars
import functools
import importlib
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_ALONE = threading.RLock()
# Hooks run latest first. Those of logging and concurrent.futures take locks that an import may need, so they
# are registered before this one, by the import above.
os.register_at_fork(before=_ALONE.acquire, after_in_parent=_ALONE.release, after_in_child=_ALONE.release)
_AT_WORK: set[object] = set()
os.register_at_fork(after_in_child=_AT_WORK.clear)


@atexit.register
def _finish_abandoned_work() -> None:
    """A normal exit takes the compilers apart, which would crash one at work. Dying of Ctrl-C skips that."""
    while _AT_WORK and not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        time.sleep(0.01)


def can_be_interrupted() -> bool:
    """Whether this is the main thread, and other threads can still run."""
    return threading.current_thread() is threading.main_thread() and not sys.is_finalizing()


def start_thread(function: Callable[[], object]) -> bool:
    """False where Python refuses, as it does at exit. Unlike ``Thread.start``, this is a single step."""
    try:
        _thread.start_new_thread(function, ())
    except RuntimeError:
        return False
    return True


def run(function: Callable[[], Result], while_waiting: Callable[[], None] | None = None) -> Result:
    """After Ctrl-C the function carries on unwatched, so it must write to nothing of the caller's.

    ``while_waiting`` is called now and then, and may end the wait in the same way, by raising.
    """
    outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    context = contextvars.copy_context()

    def work() -> None:
        _AT_WORK.add(work)
        try:
            outcome.put((context.run(function), None))
        except BaseException as error:
            outcome.put((None, error))
        _AT_WORK.discard(work)

    if not ((while_waiting or can_be_interrupted()) and start_thread(work)):
        return context.run(function)
    result, error = next_from(outcome, while_waiting)
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def next_from(
    messages: "queue.SimpleQueue[Result]", while_waiting: Callable[[], None] | None = None
) -> Result:
    """A signal that lands on another thread does not wake this one, so it looks up now and then."""
    while True:
        try:
            return messages.get(timeout=0.05)
        except queue.Empty:
            if while_waiting:
                while_waiting()


def run_alone(function: Callable[[], Result]) -> Result:
    """Like ``run``, for work that changes the process's own state. One runs at a time, and a fork waits."""

    def work() -> Result:
        with _ALONE:
            return function()

    return run(work)


@functools.cache
def load(module: str) -> Any:
    """Import a module on first use."""
    return run_alone(lambda: importlib.import_module(module))


def loaded(module: str, name: str) -> Any:
    """Something from a module that the user may have imported. None until an import has got as far as it."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)
