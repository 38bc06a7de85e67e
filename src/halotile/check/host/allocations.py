"""Device, managed, pinned and registered memory."""

import enum
import re
from collections.abc import Iterable

from halotile.check.catalog import Label
from halotile.check.host.channel import SharedMemory
from halotile.check.host.context import CallFailedError, Code, Context
from halotile.check.memory import Buffer
from halotile.check.reporting.unwritten import Part


class Storage(enum.IntEnum):
    DEVICE, MANAGED, PINNED, REGISTERED = range(4)


_RELEASED_BY = ("cudaFree", "cudaFree", "cudaFreeHost", "cudaHostUnregister")
_MEMORY_TYPES = (2, 3, 1, 1)  # cudaMemoryType.
_ALLOCATED_NAME = re.compile(
    r"(?:alloc\w*|Register)\s*\(\s*(?:\([^()]*\)|\w+<[^<>]*>\s*\()?[\s&(]*([\w.]+)|(\w+)\s*=\s*(?:torch|at)::",
    re.IGNORECASE,
)


class Allocations:
    def __init__(self, context: Context) -> None:
        self._context, self._memory = context, context.memory
        self._storage: dict[Buffer, Storage] = {}
        self._shared: dict[Buffer, SharedMemory] = {}
        self._used = 0
        self.pitches: dict[Buffer, tuple[int, int]] = {}  # The width of a row, and the pitch.
        self.registered: dict[Buffer, bool] = {}  # Whether the program has asked for its device pointer.

    def _label(self) -> Label:
        named, where = _ALLOCATED_NAME.search(self._context.source), self._context.where
        return Label(
            (named[1] or named[2]) if named else f"the buffer of line {where.line}", "global", origin=where
        )

    def allocate(self, storage: int, size: int, width: int, pitch: int) -> int:
        context, gpu = self._context, self._context.machine.gpu
        context.check_size(size)
        if size > gpu.memory - self._used:
            context.refusal = (
                f"line {context.where.line} asked for {size:,} bytes, more than the {gpu.name} has left"
            )
            raise CallFailedError(Code.MEMORY_ALLOCATION)
        if not size:
            return 0
        if storage == Storage.DEVICE:
            buffer = self._memory.allocate(size, self._label(), written=False)
        else:
            buffer = self.shared_with_host(size, self._label())
        self._storage[buffer] = Storage(storage)
        self._used += size
        if pitch:
            self.pitches[buffer] = width, pitch
        return buffer.address

    def shared_with_host(self, size: int, label: Label) -> Buffer:
        """The host's own writes can't be seen, so all of it counts as written."""
        shared = self._context.channel.share(size)
        if not shared.there:
            raise CallFailedError(Code.MEMORY_ALLOCATION)
        buffer = self._memory.allocate(
            size,
            label,
            written=True,
            borrowed=shared.here.ctypes.data,
            host_address=shared.there,
        )
        self._shared[buffer] = shared
        return buffer

    def hand_to_host(self, buffers: Iterable[Buffer]) -> None:
        """After a launch. The host may now read its shared memory, and write it, unseen."""
        for buffer in self._shared.keys() & buffers:
            if buffer.was_written and buffer.defined is not None:
                self._context.session.inspect(Part(buffer, 0, buffer.size), self._context.where)
                buffer.defined[:] = 255

    def register(self, address: int, size: int) -> None:
        """The machine gets a mirror, which is brought up to date around the launches that can reach it."""
        if not size or self.holder(address):
            raise CallFailedError(Code.INVALID_VALUE)
        self._context.check_size(size)
        buffer = self._memory.allocate(size, self._label(), written=True, tracked=False, host_address=address)
        self._storage[buffer], self.registered[buffer] = Storage.REGISTERED, False

    def map(self, address: int) -> int:
        buffer = self._memory.find(address)
        if buffer is None or self._storage.get(buffer) not in (Storage.PINNED, Storage.REGISTERED):
            raise CallFailedError(Code.INVALID_VALUE)
        if buffer in self.registered:
            self.registered[buffer] = True
        return address

    def free(self, storage: int, address: int) -> None:
        if not address:
            return
        buffer, call = self._memory.find(address), _RELEASED_BY[storage]
        if buffer is None:
            problem = "host memory, or a pointer that was never allocated"
        elif buffer.is_freed:
            problem = f"{buffer.label.name}, which is already freed"
        elif address != buffer.address:
            problem = f"a pointer {address - buffer.address:,} bytes into {buffer.label.name}"
        elif buffer not in self._storage:
            problem = f"{buffer.label.name}, which this program did not allocate"
        elif _RELEASED_BY[self._storage[buffer]] != call:
            problem = f"{buffer.label.name}, which needs {_RELEASED_BY[self._storage[buffer]]}"
        else:
            self._release(buffer)
            return
        raise self._context.fault("invalid-pointer", f"{call} is given {problem}")

    def _release(self, buffer: Buffer) -> None:
        is_registered = self._storage.pop(buffer) == Storage.REGISTERED
        self._used -= 0 if is_registered else buffer.size
        self.registered.pop(buffer, None)
        self._memory.free(buffer, forget=is_registered)
        if shared := self._shared.pop(buffer, None):
            self._context.channel.release(shared)

    def reset(self) -> None:
        for buffer in list(self._storage):
            self._release(buffer)
        self._context.sticky = None

    def memory_left(self) -> tuple[int, int]:
        total = self._context.machine.gpu.memory
        return total - self._used, total

    def holder(self, address: int) -> Buffer | None:
        """The buffer to copy through. Registered memory is copied like any of the host's."""
        buffer = self._memory.find(address)
        return None if buffer in self.registered else buffer

    def is_on_host_too(self, buffer: Buffer) -> bool:
        return buffer in self._shared

    def pointer_type(self, address: int) -> int:
        buffer = self._memory.find(address)
        return 0 if buffer is None or buffer.is_freed else _MEMORY_TYPES[self._storage.get(buffer, 0)]
