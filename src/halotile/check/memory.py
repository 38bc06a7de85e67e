"""Global memory, from the host's side."""

import bisect
import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.check.catalog import Catalog, Label
from halotile.check.machine import native
from halotile.check.machine.encoding import number
from halotile.check.ptx import addresses
from halotile.errors import UnjudgedError


def bytes_at(address: int, size: int) -> NDArray[np.uint8]:
    return np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address or 1)), np.uint8)


class Buffer:
    """One allocation. Its arrays are views, valid until it is freed."""

    def __init__(
        self, machine: int, slot: int, label: Label, label_number: int, starts_written: bool
    ) -> None:
        self._machine, self.slot, self.label, self.label_number = machine, slot, label, label_number
        self.starts_written = starts_written
        self.is_freed = False
        self.hint = ""  # What was wrong with the last launch that was given this buffer.
        self.is_filled_by_children = False  # Then it was kernels that chose how much of it to use.
        info = self._info()
        self.address: int = info.address
        self.size: int = info.size
        self.is_shared = addresses.is_host_address(self.address)  # The program can change it unseen.
        self.version = 0  # Rises whenever anything may have changed it.
        self._data = bytes_at(info.data, self.size)
        self._defined = bytes_at(info.defined, self.size) if info.defined else None
        # For each word, the read that left it without a value.
        self.origins = (
            bytes_at(info.origins, 4 * (self.size // 4 + 1)).view(np.uint32) if info.origins else None
        )

    @property
    def data(self) -> NDArray[np.uint8]:
        self.version += 1
        return self._data

    @property
    def defined(self) -> NDArray[np.uint8] | None:
        """A bit for each bit that holds a value."""
        self.version += 1
        return self._defined

    def _info(self) -> Any:
        info = native.ObjectInfo()
        native.library().object_describe(self._machine, self.slot, info)
        return info

    def has_flag(self, name: str) -> bool:
        return bool(self._info().flags & number(f"ObjectFlag.{name}"))

    @property
    def was_written(self) -> bool:
        return self.has_flag("WAS_WRITTEN")

    @property
    def was_touched(self) -> bool:
        return self.was_written or self.has_flag("WAS_READ")

    def forget_values(self) -> None:
        self.version += 1
        native.library().object_forget_values(self._machine, self.slot)

    def find_access(self, serials: range, offset: int, size: int, writes_only: bool) -> Any:
        """An observation of one access to these bytes by blocks with these serials, or None."""
        seen = native.Observation()
        found = native.library().object_find_access(
            self._machine, self.slot, serials.start, serials.stop, offset, size, writes_only, seen
        )
        return seen if found else None

    def release(self) -> None:
        self.is_freed, self._data, self._defined, self.origins = True, np.empty(0, np.uint8), None, None
        native.library().object_free(self._machine, self.slot)

    def write_counts(self, step: int) -> NDArray[np.uint8]:
        """For every ``step``-th byte: 0, 1, or 2 for more than once."""
        info, count = self._info(), self.size // step
        counts = np.zeros(count, np.uint8)
        if info.write_count:
            grain = 1 << info.grain_shift
            per_grain = bytes_at(info.write_count, self.size // grain + 1)
            common = int(np.gcd(grain, step))
            counts[:] = np.repeat(per_grain, grain // common)[:: step // common][:count]
        if self.defined is not None and not self.starts_written:
            np.maximum(counts, self.defined[::step][:count] != 0, out=counts)
        return counts


class Memory:
    def __init__(self, machine: int, catalog: Catalog) -> None:
        self._machine, self._catalog = machine, catalog
        self.by_slot: dict[int, Buffer] = {}
        self._by_host_address: list[Buffer] = []

    def allocate(
        self,
        size: int,
        label: Label,
        *,
        written: bool,
        writable: bool = True,
        tracked: bool = True,
        followed: bool = False,
        borrowed: int = 0,
        host_address: int = 0,
        phase: int = 0,
    ) -> Buffer:
        """``borrowed`` is storage to use in place. ``host_address`` is where the program sees it."""
        flags = number("ObjectFlag.WRITABLE") * writable | number("ObjectFlag.TRACKED") * tracked
        flags |= number("ObjectFlag.FOLLOWED") * followed
        label_number = self._catalog.add_label(label)
        slot = native.library().object_create(
            self._machine, size, borrowed, label_number, flags, host_address, phase
        )
        if slot < 0:
            raise UnjudgedError(
                f"this machine has no room for a buffer of {size:,} bytes; check a smaller case"
            )
        buffer = self.by_slot[slot] = Buffer(self._machine, slot, label, label_number, written)
        if written and buffer.defined is not None:
            buffer.defined[:] = 255
        if host_address:
            others = [b for b in self._by_host_address if not host_address <= b.address < host_address + size]
            self._by_host_address = sorted([*others, buffer], key=lambda b: b.address)
        return buffer

    def free(self, buffer: Buffer, forget: bool = False) -> None:
        """Unless it is forgotten, a stale pointer still finds it."""
        buffer.release()
        if forget:
            del self.by_slot[buffer.slot], self._catalog.labels[buffer.label_number]
            self._by_host_address = [other for other in self._by_host_address if other is not buffer]

    def find(self, address: int) -> Buffer | None:
        """The buffer that a pointer was derived from, even if it has left its bounds."""
        if not addresses.is_host_address(address):
            return self.by_slot.get(addresses.global_slot(address))  # type: ignore[arg-type]
        index = bisect.bisect(self._by_host_address, address, key=lambda buffer: buffer.address)
        before = self._by_host_address[index - 1] if index else None
        return before if before and address < before.address + before.size else None
