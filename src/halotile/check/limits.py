"""Time, memory and progress while the machine runs."""

import math
import numbers
import os
import sys
import time
from pathlib import Path

from halotile.errors import ArgumentTypeError, ArgumentValueError, UnjudgedError

DEFAULT_TIMEOUT = 120.0
DEFAULT_MEMORY = 8 << 30
_QUIET_SECONDS = 2.0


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


class Limits:
    """They count from the moment that this is made."""

    def __init__(self, timeout: float | None, memory: int | None, progress: bool) -> None:
        self._timeout = _positive("timeout", timeout, "seconds")
        self._memory = _positive("memory_limit", memory, "bytes")
        self._started, self._baseline = time.monotonic(), resident_bytes()
        self._next_line = _QUIET_SECONDS if progress else math.inf
        self._line_is_open = False

    @property
    def seconds_left(self) -> float:
        return self._timeout - (time.monotonic() - self._started)

    def time_is_up(self, doing: str) -> UnjudgedError:
        return UnjudgedError(
            f"timed out after {self._timeout:g} s {doing}; "
            "look for an endless loop, check a smaller case, or raise the timeout"
        )

    def enforce(self, doing: str, more_bytes: int = 0) -> None:
        if self.seconds_left < 0:
            raise self.time_is_up(doing)
        if resident_bytes() - self._baseline + more_bytes > self._memory:
            raise UnjudgedError(
                f"passed the memory limit of {self._memory / 2**30:.3g} GiB {doing}; "
                "check a smaller case, or raise the limit"
            )

    def show(self, status: str) -> None:
        """A terminal gets one line that updates. A log gets a line each time that the wait has doubled."""
        elapsed = time.monotonic() - self._started
        if elapsed < self._next_line or sys.stderr is None:
            return
        self._line_is_open = sys.stderr.isatty()
        self._next_line = elapsed + 0.2 if self._line_is_open else 2 * elapsed
        line = f"halotile: {status}, {elapsed:.0f} s"
        print(f"\r\033[K{line}" if self._line_is_open else f"{line}\n", end="", file=sys.stderr, flush=True)

    def clear_line(self) -> None:
        if self._line_is_open:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
        self._line_is_open = False
