"""A line on standard error for work that takes a while."""

import math
import sys
import time

_QUIET_SECONDS = 2.0


class Progress:
    def __init__(self, is_wanted: bool) -> None:
        self._started = time.monotonic()
        self._next_line = _QUIET_SECONDS if is_wanted else math.inf
        self._line_is_open = False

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
