"""The interface between an operation's kernels and whatever runs them."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from halotile.runtime.gpus import Gpu
from halotile.runtime.sources import KernelSource
from halotile.runtime.view import Form

# Runs planned work on a stream, given the address of each array that it was planned for (0 for one left out).
Runner = Callable[[Sequence[int], int], None]


class Buffer(NamedTuple):
    """What one of a kernel's pointers points at. A GPU needs only the count; a checker needs the rest."""

    name: str
    form: Form | None
    is_result: bool = False


@dataclass(frozen=True)
class Launch:
    """All of a launch but its addresses. The kernel takes a pointer for each buffer, then the constants."""

    kernel: KernelSource
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    buffers: tuple[Buffer, ...]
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
