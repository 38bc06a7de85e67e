"""Filling the disk caches on all cores, so that a GPU does not wait for one compile after another.

NVRTC holds a lock for about a fifth of each compile, which limits threads. So the work goes to processes
that run this module. They are not multiprocessing's, which would run the caller's script again.
"""

import contextlib
import ctypes
import dataclasses
import functools
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from halotile.runtime import cores, nvrtc
from halotile.runtime.sources import KernelSource

Task = Callable[[], object]  # It must pickle.

_MOST_GPU_WORKERS = 8  # Each holds a context and a row's arrays on the GPU.


def compile_all(kernels: Iterable[KernelSource], arch: str) -> int:
    """Returns the number of units. One that does not compile is left to fail when it is launched."""
    units = dict.fromkeys(dataclasses.replace(k, entry=k.unit[0]) if k.unit else k for k in kernels)
    _run_all([functools.partial(nvrtc.compile_cached, unit, arch) for unit in units], cores.usable())
    return len(units)


def rehearse_all(rehearsals: Sequence[Task]) -> None:
    """For kernels that only a call on the GPU can name, such as a peer's."""
    _run_all(rehearsals, min(cores.usable(), _MOST_GPU_WORKERS))


def _run_all(tasks: Sequence[Task], most_workers: int) -> None:
    waiting, library = deque(tasks), nvrtc.compiler().library
    workers = min(most_workers, len(tasks))
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        try:
            for feeder in [pool.submit(_feed, waiting, library) for _ in range(workers)]:
                feeder.result()
        finally:
            waiting.clear()  # After Ctrl-C, start no more.


def _taken_from(waiting: deque[Task]) -> Iterator[Task]:
    with contextlib.suppress(IndexError):
        while True:
            yield waiting.popleft()


def _feed(waiting: deque[Task], library: str) -> None:
    """Start a worker, and hand it one task at a time for as long as it lives."""
    command = [sys.executable, "-W", "ignore", "-m", __name__, library]  # The caller will warn once.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with (
        contextlib.suppress(BrokenPipeError),
        subprocess.Popen(
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        ) as worker,
    ):
        assert worker.stdin
        assert worker.stdout
        for task in _taken_from(waiting):
            pickle.dump(task, worker.stdin)
            if not worker.stdout.readline():
                break


def _work(library: str) -> None:
    ctypes.CDLL(library)  # The cache is keyed by the compiler, and torch may have given the caller its own.
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            task = pickle.load(sys.stdin.buffer)
            # The row will meet the same error, and report it by name.
            with contextlib.suppress(Exception), contextlib.redirect_stdout(sys.stderr):
                task()
            print(flush=True)


if __name__ == "__main__":
    _work(*sys.argv[1:])
