"""How many cores this process can keep busy."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable() -> int:
    """Within the process's affinity and its CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, quota() or allowed)


@functools.cache
def quota(groups: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")) -> int | None:
    """The cores' worth of time that a container is allowed, rounded up. None if there is no limit."""
    shares = []
    for folder in _own_groups(groups, mount):
        # Version 2 of cgroups has both numbers in one file, and version 1 has a file for each.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No limit reads as "max", or as -1.
                allowed, period = map(int, b" ".join((folder / name).read_bytes() for name in names).split())
                if allowed > 0:
                    shares.append(math.ceil(allowed / period))
    return min(shares, default=None)


def _own_groups(groups: Path, mount: Path) -> Iterator[Path]:
    """The folders of this process's CPU group and of all above it, since each may set a limit."""
    with contextlib.suppress(OSError):
        for line in os.fsdecode(groups.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (mount / controllers / group for group in (own, *own.parents))
