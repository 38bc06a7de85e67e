"""Waiting for native code that can't be interrupted, such as NVRTC, without going deaf to Ctrl-C."""

import atexit
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from halotile.check.limits import Limits

_THREAD_NAME = "halotile-compile"
_POLL_SECONDS = 0.05

Result = TypeVar("Result")


def run(work: Callable[[], Result], limits: Limits) -> Result:
    """Do ``work`` on a thread. After Ctrl-C or a passed limit, it is left to finish unheeded."""
    outcome: Future[Result] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, name=_THREAD_NAME, daemon=True).start()
    while not wait([outcome], _POLL_SECONDS).done:
        limits.enforce("while compiling")
    return outcome.result()


@atexit.register
def _finish_abandoned_work() -> None:
    """A normal exit takes NVRTC apart, which would crash a compile. Dying of Ctrl-C skips that step."""
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for thread in threading.enumerate():
            if thread.name == _THREAD_NAME:
                thread.join()
