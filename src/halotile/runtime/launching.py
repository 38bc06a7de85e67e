"""Launches with everything packed ahead but the addresses. This is the hot path of every GPU call."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from halotile.runtime.device import Launch
from halotile.runtime.plans import NULL, Pointer


class _Config(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class Loaded(NamedTuple):
    function: int  # The driver's handle.
    launch: Launch
    pointers: tuple[Pointer, ...]


class _Tables(NamedTuple):
    """What the driver reads for one call."""

    addresses: Any
    launches: list[tuple[_Config, Callable[[], int]]]


@functools.cache
def _launch_kernel() -> Any:
    """With no declared argument types, ctypes converts nothing, and takes half the time of the bindings."""
    return ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx


class Launcher:
    def __init__(
        self,
        kernels: Sequence[Loaded],
        arrays: int,
        in_context: Callable[[], AbstractContextManager[None]],
        check: Callable[[int], None],
    ) -> None:
        """``run`` takes the addresses of so many arrays."""
        self._kernels, self._arrays, self._in_context, self._check = kernels, arrays, in_context, check
        self._inner = list(dict.fromkeys(p for kernel in kernels for p in kernel.pointers if p.offset))
        self._pack = struct.Struct(f"{arrays + len(self._inner)}Q").pack_into
        # The driver reads the arguments with the GIL released, so each call in flight needs its own tables.
        self._idle: list[_Tables] = []

    def run(self, addresses: Sequence[int], stream: int) -> None:
        try:
            tables = self._idle.pop()
        except IndexError:
            tables = self._new_tables()
        if self._inner:
            addresses = [*addresses, *[addresses[array] + offset for array, offset in self._inner]]
        self._pack(tables[0], 0, *addresses)
        for config, start in tables[1]:
            config.stream = stream
            if start():  # The driver refuses it in a thread that has another context, or none.
                with self._in_context():
                    self._check(start())
        self._idle.append(tables)

    def _new_tables(self) -> _Tables:
        """The addresses are those of the arrays, those inside them, and a null."""
        addresses = (ctypes.c_uint64 * (self._arrays + len(self._inner) + 1))()

        def place(pointer: Pointer) -> int:
            if pointer == NULL:
                word = len(addresses) - 1
            elif pointer.offset:
                word = self._arrays + self._inner.index(pointer)
            else:
                word = pointer.array
            return ctypes.addressof(addresses) + 8 * word

        launches: list[tuple[_Config, Callable[[], int]]] = []
        for function, launch, pointers in self._kernels:
            places = [*map(place, pointers), *map(ctypes.addressof, launch.constants)]
            config, arguments = (
                _Config(launch.grid, launch.block, launch.shared),
                (ctypes.c_void_p * len(places)),
            )
            handles = ctypes.byref(config), ctypes.c_void_p(function), arguments(*places), None
            launches.append((config, functools.partial(_launch_kernel(), *handles)))
        return _Tables(addresses, launches)
