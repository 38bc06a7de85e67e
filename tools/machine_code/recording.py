"""The process for one commit. It reads a request on standard input, and writes down every launch.

These are the only internal names that it uses. Every commit to be compared must have them, as they are used
here: EMULATOR and the methods of Recorder; a launch's kernel, grid, block and shared; a kernel's entry;
find_gpu; and compile_cached.
"""

import contextlib
import json
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import halotile
from halotile.runtime import nvrtc
from halotile.runtime.device import EMULATOR
from halotile.runtime.gpus import find_gpu
from machine_code import calls, cubin
from machine_code.records import Launched, Outcome, Problem


class _Memory:
    def __init__(self, size: int) -> None:
        self._tensor = calls.untouched([max(size, 1)], "uint8")
        self.pointer: int = self._tensor.data_ptr()


class Recorder:
    """A device that runs nothing."""

    def __init__(self, gpu: str) -> None:
        self.gpu = find_gpu(gpu)
        self.launches: list[Any] = []

    def allocate(self, size: int) -> _Memory:
        return _Memory(size)

    def synchronize(self, stream: int) -> None:
        """There is nothing to wait for."""

    def watch(self, inputs: object, results: object, scratch: object) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def compile(self, launch: Any) -> Callable[[Sequence[int], int], None]:
        # A plan may compile a kernel that it never runs, or run one several times.
        return lambda pointers, stream: self.launches.append(launch)


def _described(launch: Any, arch: str) -> Launched:
    symbol, binary = nvrtc.compile_cached(launch.kernel, arch)
    return Launched(
        entry=launch.kernel.entry,
        grid=list(launch.grid),
        block=list(launch.block),
        dynamic_shared=launch.shared,
        **cubin.read(binary, symbol)._asdict(),
    )


def record(problem: Problem, gpu: str) -> Outcome:
    recorder = Recorder(gpu)
    token = EMULATOR.set(recorder)
    try:
        calls.CALLS[problem.call](**problem.arguments)
        launches = [_described(launch, recorder.gpu.arch) for launch in recorder.launches]
    except Exception as error:  # An older commit may lack one operation. The others are still compared.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Outcome([], f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}")
    finally:
        EMULATOR.reset(token)
    # Two commits that both went round the recorder must not count as the same.
    return Outcome(launches, None if launches else "no kernel was launched")


def main() -> None:
    request = json.load(sys.stdin)
    if not Path(halotile.__file__).is_relative_to(request["source"]):
        sys.exit(f"halotile came from {halotile.__file__}, and not from {request['source']}")
    problems = [Problem(*fields) for fields in request["problems"]]
    outcomes = {problem.name: record(problem, request["gpu"]) for problem in problems}
    Path(request["answer"]).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
