"""Child processes that never outlive the check."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from halotile.check.limits import Limits


@contextlib.contextmanager
def child(command: Sequence[str | os.PathLike[str]], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """A process whose whole group is killed on the way out, however that comes.

    It gets a session of its own, since a mere group would be stopped on reading from the terminal.
    """
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def run(
    command: Sequence[str | os.PathLike[str]], limits: Limits, doing: str, **options: Any
) -> tuple[int, str]:
    """The exit code, and all that was printed."""
    with child(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    ) as process:
        try:
            output, _ = process.communicate(timeout=min(max(limits.seconds_left, 0), 1e6))
        except subprocess.TimeoutExpired:
            raise limits.time_is_up(doing) from None
    return process.returncode, output.decode(errors="replace")
