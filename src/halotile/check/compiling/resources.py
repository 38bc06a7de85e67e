"""What a kernel takes of an SM, as the optimising compiler reports it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from halotile.check.compiling import pasted
from halotile.check.compiling.source import Defines, Options, PathLike, source_of
from halotile.check.limits import DEFAULT_TIMEOUT, Limits
from halotile.errors import ArgumentValueError
from halotile.runtime.gpus import MAX_THREADS_PER_BLOCK, Gpu


class Resources(NamedTuple):
    registers: int
    shared: int  # Static bytes.
    most_threads: int  # By its launch bounds.


def of_kernel(
    file: Path, name: str, gpu: Gpu, include_dirs: Iterable[PathLike] = (), defines: Defines = ()
) -> Resources:
    limits, options = Limits(DEFAULT_TIMEOUT, None, progress=False), Options.of(include_dirs, defines)
    compiled = pasted.compile_kernel(
        source_of(file, ""), name, gpu, options._replace(is_optimised=True), limits
    )
    found = re.search(
        rf"entry function '{re.escape(compiled.entry)}'.*?Used (\d+) registers([^\n]*)",
        compiled.log,
        re.DOTALL,
    )
    if not found:
        raise ArgumentValueError(f"--kernel {name} is not a __global__ function of {file}")
    shared = re.search(r"(\d+) bytes smem", found[2])
    bound = re.search(rf"\.entry {re.escape(compiled.entry)}\([^{{]*\.maxntid (\d+)", compiled.ptx)
    return Resources(
        int(found[1]), int(shared[1]) if shared else 0, int(bound[1]) if bound else MAX_THREADS_PER_BLOCK
    )
