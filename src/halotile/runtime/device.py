"""The interface between an operation's kernels and whatever runs them."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from halotile.runtime.gpus import Gpu
from halotile.runtime.sources import KernelSource
from halotile.runtime.view import ArrayView

# Runs planned work on arrays of the planned forms, on a stream. None stands for a null pointer.
Runner = Callable[[Sequence[ArrayView | None], int], None]


@dataclass(frozen=True)
class Launch:
    """All of a launch but its addresses. The kernel takes ``pointers`` pointers, then ``constants``."""

    kernel: KernelSource
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    pointers: int
    constants: tuple["ctypes.Structure | ctypes._SimpleCData[Any]", ...] = ()
    shared: int = 0


class Allocation(Protocol):
    """Device memory, freed with the object."""

    @property
    def pointer(self) -> int: ...


class Device(Protocol):
    @property
    def gpu(self) -> Gpu: ...

    def allocate(self, size: int) -> Allocation: ...

    def compile(self, launch: Launch) -> Runner:
        """Compile the kernel, or find it compiled, and bind it to the launch."""

    def synchronize(self, stream: int) -> None: ...
