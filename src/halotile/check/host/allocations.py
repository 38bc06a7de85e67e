"""Device, managed, pinned and registered memory, and that of pools and graphs."""

import enum
import mmap
import re
from dataclasses import dataclass

from halotile.check.catalog import Label
from halotile.check.host.channel import SharedMemory
from halotile.check.host.context import CallFailedError, Code, Context
from halotile.check.host.hazards import ALLOCATION, RELEASE
from halotile.check.host.host_writes import LARGEST_TRACKED
from halotile.check.host.watch import CAN_WATCH, Watch
from halotile.check.memory import Buffer
from halotile.check.reporting.unwritten import Part


class Storage(enum.IntEnum):
    DEVICE, MANAGED, PINNED, REGISTERED, POOLED, GRAPH = range(6)


_RELEASED_BY = {Storage.PINNED: "cudaFreeHost", Storage.REGISTERED: "cudaHostUnregister"}
_MEMORY_TYPES = {Storage.PINNED: 1, Storage.REGISTERED: 1, Storage.MANAGED: 3}  # cudaMemoryType.
_DEVICE_TYPE = 2
_ALLOCATED_NAME = re.compile(
    r"(?:alloc\w*|Register)\s*\(\s*(?:\([^()]*\)|\w+<[^<>]*>\s*\()?[\s&(]*([\w.]+)|(\w+)\s*=\s*(?:torch|at)::",
    re.IGNORECASE,
)


@dataclass
class _Pool:
    used: int = 0
    peak: int = 0


class Allocations:
    REQUESTS = (
        "allocate allocate_in_stream allocate_in_graph register map free free_in_stream "
        "memory_left pool_use pointer_type"
    )

    def __init__(self, context: Context, watch: Watch) -> None:
        self._context, self._memory, self._watch = context, context.memory, watch
        self._storage: dict[Buffer, Storage] = {}
        self._shared: dict[Buffer, SharedMemory] = {}
        self._used = 0
        self._pools: dict[int, _Pool] = {}  # By handle. Graphs share 0.
        self._pool_of: dict[Buffer, _Pool] = {}
        self.pitches: dict[Buffer, tuple[int, int]] = {}  # The width of a row, and the pitch.
        self.registered: dict[Buffer, bool] = {}  # Whether the program has asked for its device pointer.
        self.dormant: set[Buffer] = set()  # A graph's, before its node has run or after it is freed.

    def _label(self) -> Label:
        named, where = _ALLOCATED_NAME.search(self._context.source), self._context.where
        return Label(
            (named[1] or named[2]) if named else f"the buffer of line {where.line}", "global", origin=where
        )

    def allocate(self, storage: int, size: int, width: int = 0, pitch: int = 0) -> int:
        context, gpu = self._context, self._context.machine.gpu
        context.check_size(size)
        if size > gpu.memory - self._used:
            context.refusal = (
                f"line {context.where.line} asked for {size:,} bytes, more than the {gpu.name} has left"
            )
            raise CallFailedError(Code.MEMORY_ALLOCATION)
        if not size:
            return 0
        if storage in (Storage.MANAGED, Storage.PINNED):
            buffer = self.shared_with_host(size, self._label(), CAN_WATCH and size <= LARGEST_TRACKED)
        else:
            buffer = self._memory.allocate(
                size, self._label(), written=False, followed=context.session.sees_every_use
            )
        self._storage[buffer] = Storage(storage)
        if storage == Storage.GRAPH:
            self.dormant.add(buffer)
        else:
            self._used += size
        if pitch:
            self.pitches[buffer] = width, pitch
        return buffer.address

    def shared_with_host(self, size: int, label: Label, starts_unwritten: bool = False) -> Buffer:
        shared = self._context.channel.share(size)
        if not shared.there:
            raise CallFailedError(Code.MEMORY_ALLOCATION)
        buffer = self._memory.allocate(
            size,
            label,
            written=not starts_unwritten,
            borrowed=shared.here.ctypes.data,
            host_address=shared.there,
        )
        self._shared[buffer] = shared
        self._watch.writes.track(buffer, starts_unwritten)
        self._watch.add(buffer, size + mmap.PAGESIZE - 1)
        return buffer

    def allocate_in_stream(self, size: int, pool: int, stream: int) -> int:
        address = self.allocate(Storage.POOLED, size)
        if buffer := self._memory.find(address):
            self._take_from(pool, buffer, stream)
        return address

    def allocate_in_graph(self, address: int, frees_first: int, stream: int) -> None:
        buffer = self._memory.find(address)
        if buffer is None or buffer.is_freed:
            return
        if buffer not in self.dormant:
            if not frees_first:
                cause = f"the graph allocates {buffer.label.name} again, and it has not been freed"
                hint = (
                    "free it after each launch, or instantiate with cudaGraphInstantiateFlagAutoFreeOnLaunch"
                )
                raise self._context.fault("api-error", cause, hint=hint)
            self.free_in_stream(address, stream)
        self.dormant.remove(buffer)
        self._used += buffer.size
        self._take_from(0, buffer, stream)

    def _take_from(self, handle: int, buffer: Buffer, stream: int) -> None:
        pool = self._pool_of[buffer] = self._pools.setdefault(handle, _Pool())
        pool.used += buffer.size
        pool.peak = max(pool.peak, pool.used)
        self._context.operate(ALLOCATION, stream, writes=[Part(buffer, 0, buffer.size)])

    def register(self, address: int, size: int) -> None:
        """The machine gets a mirror, which is brought up to date around the launches that can reach it."""
        context, holder = self._context, self.holder(address)
        if not size or not address or (holder and not holder.is_freed):
            raise CallFailedError(Code.INVALID_VALUE)
        context.check_size(size)
        for other in self.registered:
            if other.address < address + size and address < other.address + other.size:
                is_expected = "cudaErrorHostMemoryAlreadyRegistered" in context.program_text
                raise context.fault(
                    "api-error",
                    f"this range overlaps {other.label.name}, which is already registered",
                    Code.ALREADY_REGISTERED,
                    severity="warning" if is_expected else "error",
                    hint="register each byte once, or call cudaHostUnregister first",
                    other=context.machine.wording.place("it is registered", other.label.origin),
                )
        buffer = self._memory.allocate(size, self._label(), written=True, tracked=False, host_address=address)
        self._storage[buffer], self.registered[buffer] = Storage.REGISTERED, False
        found = context.channel.locate(address)
        self._watch.add(buffer, found.room if (found.block, found.size) == (address, size) else size)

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
        call = _RELEASED_BY.get(Storage(storage), "cudaFree")
        buffer = self._to_free(address, call, call)
        if buffer in self._pool_of:  # Only for these does the call not wait for the device.
            whole, hazards = Part(buffer, 0, buffer.size), self._context.hazards
            hint = "for memory from cudaMallocAsync, cudaFree does not wait; use cudaFreeAsync in that stream"
            for clash in hazards.clashes(hazards.unordered(buffer, {}), whole, writes=True):
                if clash.access.work.name != ALLOCATION:
                    hazards.report(
                        buffer, clash, self._context.where, f"this frees {buffer.label.name}", hint
                    )
        else:
            self._context.order.finish_all()
        self._release(buffer)

    def free_in_stream(self, address: int, stream: int) -> None:
        if address:
            buffer = self._to_free(address, "cudaFreeAsync", "cudaFree")
            self._context.operate(RELEASE, stream, writes=[Part(buffer, 0, buffer.size)])
            self._release(buffer)

    def _to_free(self, address: int, call: str, family: str) -> Buffer:
        buffer = self._memory.find(address)
        if buffer is None:
            problem = "host memory, or a pointer that was never allocated"
        elif buffer.is_freed:
            problem = f"{buffer.label.name}, which is already freed"
        elif buffer in self.dormant:
            problem = f"{buffer.label.name}, which is already freed, or which its graph has yet to allocate"
        elif address != buffer.address:
            problem = f"a pointer {address - buffer.address:,} bytes into {buffer.label.name}"
        elif buffer not in self._storage:
            problem = f"{buffer.label.name}, which this program did not allocate"
        elif (needed := _RELEASED_BY.get(self._storage[buffer], "cudaFree")) != family:
            problem = f"{buffer.label.name}, which needs {needed}"
        else:
            return buffer
        code = Code.NOT_REGISTERED if call == "cudaHostUnregister" else Code.INVALID_VALUE
        raise self._context.fault("invalid-pointer", f"{call} is given {problem}", code)

    def _release(self, buffer: Buffer) -> None:
        storage = self._storage[buffer]
        self._used -= 0 if storage == Storage.REGISTERED else buffer.size
        self._context.hazards.forget(buffer)
        if pool := self._pool_of.pop(buffer, None):
            pool.used -= buffer.size
        if storage == Storage.GRAPH:  # It keeps its address for the graph's next launch.
            self.dormant.add(buffer)
            if buffer.defined is not None and buffer.defined.any():
                buffer.defined[:] = 0
            return
        del self._storage[buffer]
        self.registered.pop(buffer, None)
        self._watch.remove(buffer)
        self._memory.free(buffer, forget=storage == Storage.REGISTERED)
        if shared := self._shared.pop(buffer, None):
            self._context.channel.release(shared)

    def release_all(self) -> None:
        for buffer in [buffer for buffer in self._storage if buffer not in self.dormant]:
            self._release(buffer)

    def memory_left(self) -> tuple[int, int]:
        total = self._context.machine.gpu.memory
        return total - self._used, total

    def pool_use(self, handle: int) -> tuple[int, int]:
        pool = self._pools.get(handle, _Pool())
        return pool.used, pool.peak

    def holder(self, address: int) -> Buffer | None:
        """The buffer to copy through. Registered memory is copied like any of the host's."""
        buffer = self._memory.find(address)
        return None if buffer in self.registered else buffer

    def is_on_host_too(self, buffer: Buffer) -> bool:
        return buffer in self._shared

    def storage_of(self, buffer: Buffer) -> Storage:
        return self._storage.get(buffer, Storage.MANAGED if buffer in self._shared else Storage.DEVICE)

    def pointer_type(self, address: int) -> int:
        buffer = self._memory.find(address)
        if buffer is None or buffer.is_freed:
            return 0
        return _MEMORY_TYPES.get(self.storage_of(buffer), _DEVICE_TYPE)
