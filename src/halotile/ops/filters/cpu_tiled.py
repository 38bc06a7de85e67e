"""One or more filters in one pass over the arrays, a tile at a time, by compiled programs on all threads."""

import ctypes
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from halotile.ops.filters import cpu_complex, cpu_numpy
from halotile.ops.filters.cpu_methods import Array, Method, method_for, usual_method
from halotile.ops.filters.cpu_tiles import (
    LINE_BYTES,
    LONGEST_TILE,
    TAP_AXES,
    WAKING_NANOSECONDS,
    Tiling,
    best_tiling,
    tile_count,
    windows_of,
)
from halotile.ops.filters.problem import Filter, Problem
from halotile.runtime import dtypes, shelter, threads
from halotile.runtime.device import Runner
from halotile.runtime.view import ArrayView, Form

if TYPE_CHECKING:
    from halotile.ops.filters.cpu_scripts import Tiles

_TASKS_PER_THREAD = 4
_MOST_TAPS = 1 << 16  # For few outputs. With more, a tile's buffer would be a copy of most of x.
_MOST_REMEMBERED_BYTES = 4096


class Tiled:
    def __init__(self, given: Problem, real: Problem) -> None:
        self.given, self._p = given, _without_idle_windows(real)
        self._tiles: dict[Method, Tiles] = {}
        self._has_zeros = any(window and window.boundary == "zeros" for window in windows_of(self._p))
        is_known = all(own.values is not None for own in given.filters)
        self._known = self._prepared(0) if is_known else None
        self._latest: tuple[bytes, tuple[Method, Array] | None] = b"", None
        self._is_able = self._known is not None or not is_known

    @classmethod
    def of(cls, p: Problem) -> "Tiled | None":
        """None if the programs can't take the problem."""
        real = cpu_complex.as_real(p) if p.sum.is_complex else p
        if not real or real.y.dtype.is_complex or not p.x.size:
            return None
        for own in p.filters:
            is_gradient = own.taps > max(_MOST_TAPS, math.prod([p.y.shape[axis] for axis in own.axes]))
            has_many_axes = sum(bool(window and window.taps > 1) for window in own.windows) > TAP_AXES
            divides_integers = own.divisor != 1 and not p.sum.is_inexact
            if (
                not own.axes
                or not own.taps
                or is_gradient
                or divides_integers
                or (p.truncates and has_many_axes)
            ):
                return None
        tiled = cls(p, real)
        return tiled if tiled._is_able else None

    @property
    def runner(self) -> Runner:
        """Its addresses are x's, y's and the taps'."""
        is_brief = self.tiling.nanoseconds <= LONGEST_TILE * tile_count(self._p, self.tiling.shape)
        return self._run if is_brief else threads.stoppable(self._run)

    @functools.cached_property
    def tiling(self) -> Tiling:
        return best_tiling(self._p, self._known[0] if self._known else usual_method(self._p))

    def _prepared(self, address: int) -> tuple[Method, Array] | None:
        """With all the taps in one array. None if one that is not finite might meet "zeros"."""
        taps = [self._read(own, address) for own in self.given.filters]
        method = method_for(self._p, taps)
        with np.errstate(all="ignore"):
            packed = np.concatenate(taps, axis=None, dtype=method.dtype.storage, casting="unsafe")
        return None if self._has_zeros and not np.isfinite(packed).all() else (method, packed)

    def _remembered(self, address: int) -> tuple[Method, Array] | None:
        """Looking at a few taps takes longer than filtering a small image, and they seldom change."""
        low, high = self._reach
        if high - low > _MOST_REMEMBERED_BYTES:
            return self._prepared(address)
        latest, stored = self._latest, ctypes.string_at(address + low, high - low)
        if stored != latest[0]:
            self._latest = latest = stored, self._prepared(address)
        return latest[1]

    @functools.cached_property
    def _reach(self) -> tuple[int, int]:
        return ArrayView(0, self.given.filter.h).byte_range

    def _read(self, own: Filter, address: int) -> Array:
        taps = own.values
        if taps is None:
            taps = dtypes.decode(ArrayView(address, _distinct(own)).numpy(), own.h.dtype)
        return cpu_complex.real_taps(self.given, taps) if self.given.sum.is_complex else taps

    def _run(self, addresses: Sequence[int], stream: int) -> None:
        if not (prepared := self._known or self._remembered(addresses[2])):
            return cpu_numpy.run(self.given, addresses, stream)
        method, taps = prepared
        if method not in self._tiles:
            self._tiles[method] = shelter.load("halotile.ops.filters.cpu_scripts").tiles_for(self._p, method)
        tiles = self._tiles[method]
        if tiles.nanoseconds < 2 * WAKING_NANOSECONDS:
            return _run_task(tiles, taps, addresses, [], 1, 0)
        wanted = min(threads.get_num_threads() * _TASKS_PER_THREAD, tiles.nanoseconds / WAKING_NANOSECONDS)
        tasks = min(int(max(wanted, tiles.nanoseconds / LONGEST_TILE)), len(tiles.batch))
        return threads.parallel_for(tasks, functools.partial(_run_task, tiles, taps, addresses, [], tasks))


def _run_task(
    tiles: "Tiles", taps: Array, addresses: Sequence[int], rooms: list[Array], tasks: int, index: int
) -> None:
    """``rooms`` are the buffers that no task is using."""
    try:
        room = rooms.pop()
    except IndexError:
        room = np.zeros(tiles.room + LINE_BYTES, np.uint8)  # Unused lanes are slow if they hold subnormals.
    aligned = (room.ctypes.data + LINE_BYTES - 1) & -LINE_BYTES
    first, stop = (len(tiles.batch) * n // tasks for n in (index, index + 1))
    tiles.batch.run(first, stop, (*addresses[:2], taps.ctypes.data, tiles.constants.ctypes.data, aligned))
    rooms.append(room)


def _distinct(own: Filter) -> Form:
    """Its taps, with a filter that a batch shares just once."""
    axes = zip(own.h.shape, own.h.strides, own.windows, strict=True)
    return own.h._replace(shape=tuple(extent if window or stride else 1 for extent, stride, window in axes))


def _without_idle_windows(p: Problem) -> Problem:
    """An axis with one tap and no shift is a batch axis, which can join its neighbours."""
    if len(p.filters) > 1:
        return p
    windows = tuple(
        None if window and window.taps == 1 and not window.left and outputs <= length else window
        for window, length, outputs in zip(p.filter.windows, p.x.shape, p.y.shape, strict=True)
    )
    return p.with_filters(replace(p.filter, windows=windows)) if any(windows) else p
