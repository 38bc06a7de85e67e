"""Time, memory, output and progress while the machine runs."""

import contextlib
import copy
import math
import numbers
import os
import time
from collections.abc import Iterator
from pathlib import Path

from halotile.errors import ArgumentTypeError, ArgumentValueError, UnjudgedError
from halotile.runtime.progress import Progress

DEFAULT_TIMEOUT = 120.0
DEFAULT_MEMORY = 8 << 30
MAX_PRINTED = 64 << 20


def _positive(name: str, value: object, unit: str) -> float:
    if value is None:
        return math.inf
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise ArgumentTypeError(f"{name}={value!r} must be a number of {unit}, or None for no limit")
    if not float(value) > 0:
        raise ArgumentValueError(f"{name}={value!r} must be a positive number of {unit}")
    return float(value)


def resident_bytes(process: int | str = "self") -> int:
    try:
        return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


class HostPrintedTooMuchError(UnjudgedError):
    """The program's host code passed the limit on output."""


def check_printed(size: int, who: str, error: type[UnjudgedError] = UnjudgedError) -> None:
    if size > MAX_PRINTED:
        raise error(f"{who} printed over {MAX_PRINTED >> 20} MB; look for an endless loop, or print less")


class Limits(Progress):
    """They count from the moment that this is made."""

    def __init__(self, timeout: float | None, memory: int | None, progress: bool) -> None:
        self._timeout = _positive("timeout", timeout, "seconds")
        self._memory = _positive("memory_limit", memory, "bytes")
        self._baseline = resident_bytes()
        self._spent_aside = 0.0
        super().__init__(progress)

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """For work that must not use up the check's time. All such work has that much time of its own."""
        spent = time.monotonic() - self._started
        self._started = time.monotonic() - self._spent_aside
        try:
            yield
        finally:
            self._spent_aside = time.monotonic() - self._started
            self._started = time.monotonic() - spent

    @property
    def seconds_left(self) -> float:
        return self._timeout - (time.monotonic() - self._started)

    def at_most(self, seconds: float) -> "Limits":
        """For a part of the check, which may take only so long from now."""
        brief = copy.copy(self)
        brief._timeout = min(self._timeout, time.monotonic() - self._started + seconds)
        return brief

    def time_is_up(self, doing: str) -> UnjudgedError:
        return UnjudgedError(
            f"timed out after {self._timeout:g} s {doing}; "
            "look for an endless loop, check a part (--blocks, --kernel) or a smaller case, "
            "or raise the timeout"
        )

    def enforce(self, doing: str, more_bytes: int = 0) -> None:
        if self.seconds_left < 0:
            raise self.time_is_up(doing)
        if resident_bytes() - self._baseline + more_bytes > self._memory:
            raise UnjudgedError(
                f"passed the memory limit of {self._memory / 2**30:.3g} GiB {doing}; "
                "check a smaller case, or raise the limit"
            )
