"""The interface between an operation's kernels and whatever runs them."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from halotile.runtime.gpus import Gpu
from halotile.runtime.sources import KernelSource
from halotile.runtime.view import ArrayView

# Runs planned work on a stream, given the address of each array that it was planned for (0 for one left out).
Runner = Callable[[Sequence[int], int], None]


@dataclass(frozen=True)
class Launch:
    """All of a launch but its addresses. The kernel takes its pointers first, then the constants."""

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


class Emulator(Device, Protocol):
    """A device that works on host memory. Unlike a GPU, it has to be told where each array ends."""

    def watch(
        self,
        inputs: Mapping[str, ArrayView],
        results: Mapping[str, ArrayView],
        scratch: Mapping[str, ArrayView],
    ) -> AbstractContextManager[None]:
        """Surrounds the launches of one call. Results must be written in full."""


# While one is set, CPU arrays go to it.
EMULATOR: ContextVar[Emulator | None] = ContextVar("emulator", default=None)
