"""The shape of a tile of outputs, and the layout of its buffer, by a model of their cost."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.common.window import Window
from halotile.ops.filters.cpu_methods import Method, Order
from halotile.ops.filters.problem import Filter, Problem
from halotile.runtime import jit
from halotile.runtime.view import Form

ROWS, VECTORS = 5, 2  # Of sums in registers: enough to hide a multiply-add's latency, with 16 registers.
SLIDE = 3  # So many rows of taps share each load. With more, the samples would not fit beside the sums.
TAP_AXES = 3  # Of one call of the program.
LINE_BYTES = 64
LONGEST_TILE = 3e7  # Nanoseconds, for a task too. The main thread hears Ctrl-C between two tasks.
WAKING_NANOSECONDS = 6e4  # What it costs to hand work to other threads.

# Nanoseconds, measured with AVX2. A term's are for a vector.
_TERM, _SLIDING_TERM, _INT64_TERM = 0.25, 0.16, 1.0
_PASS_TERMS, _BOX_PASS_TERMS = 4, 6  # A pass over a tile takes as long as so many more terms.
_MOST_RUNS = 12
_CORES = 16  # A tile's shape can change how sums round, so it must not depend on the threads at hand.
_BYTE_IN_CACHE, _BYTE_IN_MEMORY = 0.015, 0.04
_STRIDED_ELEMENT, _RUN_IN_MEMORY, _TILE = 0.5, 60, 1000
_L2_BYTES, _L3_BYTES = 384 << 10, 3 << 20  # A thread's buffers that stay in each, on most CPUs.


class Tiling(NamedTuple):
    order: tuple[int, ...]  # The buffer's axes, slowest first.
    shape: tuple[int, ...]  # A tile's outputs.
    nanoseconds: float  # For all the tiles, on one thread.
    wall: float  # And on many cores.


def lanes_of(dtype: str) -> int:
    return jit.vector_bytes() // np.dtype(dtype).itemsize


def tile_count(p: Problem, shape: Sequence[int]) -> int:
    return math.prod(map(ceil_div, p.y.shape, shape))


def cuttable_axes(p: Problem) -> list[int]:
    """In place, no tile may need another's samples."""
    return [axis for axis, window in enumerate(windows_of(p)) if not window or p.x_at != p.y_at]


@functools.lru_cache(maxsize=4096)
def box_lengths(taps: int) -> tuple[int, ...]:
    """The boxes that add up to this one with least work, shortest first. Each is a few of the one before."""
    ways = [(*box_lengths(taps // runs), taps) for runs in range(3, min(taps // 3, _MOST_RUNS) + 1)]
    return min([(taps,), *ways], key=_box_terms)


def _box_terms(lengths: Sequence[int]) -> int:
    return lengths[0] + sum(
        _BOX_PASS_TERMS + sum(divmod(taps, run)) for run, taps in itertools.pairwise(lengths)
    )


def windows_of(p: Problem) -> list[Window | None]:
    """Each axis's, whichever filter has it."""
    return [next(filter(None, own), None) for own in zip(*(own.windows for own in p.filters), strict=True)]


def has_own_filters(p: Problem, axis: int) -> bool:
    """Whether each position along a batch axis has."""
    return p.y.shape[axis] > 1 and any(own.h.step(axis) and not own.windows[axis] for own in p.filters)


@functools.lru_cache(maxsize=256)
def best_tiling(p: Problem, method: Method) -> Tiling:
    # The lanes of a vector share their taps.
    slow = [axis for axis in p.y.memory_order if p.y.shape[axis] == 1 or has_own_filters(p, axis)]
    shared = [axis for axis in p.y.memory_order if axis not in slow]
    orders = [(*slow, *shared)]
    if shared and p.y.shape[shared[-1]] < 2 * VECTORS * lanes_of(method.dtype.name):
        longest = max(reversed(shared), key=lambda axis: p.y.shape[axis])
        orders.append((*(axis for axis in orders[0] if axis != longest), longest))
    return min((_Model(p, method, order).best() for order in dict.fromkeys(orders)), key=lambda t: t.wall)


class _Model:
    def __init__(self, p: Problem, method: Method, order: tuple[int, ...]) -> None:
        self.p, self.method, self.order, self.windows = p, method, order, windows_of(p)
        self.halos = [window.taps - 1 if window else 0 for window in self.windows]
        self.lanes = lanes_of(method.dtype.name)
        pairs = zip(p.filters, method.orders, strict=True)
        boxes = max(len(box_lengths(own.taps)) if order is Order.BOX else 1 for own, order in pairs)
        self.buffers = min(boxes, 3) + (len(p.filters) > 1 or p.y.dtype is not method.dtype)
        # Together, the threads' buffers should be no larger than the result.
        self.most_room = min(max(p.y.size * p.y.dtype.size / _CORES, _L2_BYTES), _L3_BYTES)
        self.x_order, self.y_order = p.x.memory_order, p.y.memory_order

    def best(self) -> Tiling:
        """Halves the tile again and again, each time along the axis where that costs least."""
        met, cuttable = [self._tiling(self.p.y.shape)], cuttable_axes(self.p)
        while self._may_gain(last := met[-1]):
            axes = [axis for axis in self.order if last.shape[axis] > 1 and axis in cuttable]
            if not axes:
                break
            met.append(
                min((self._tiling(self._halved(last.shape, axis)) for axis in axes), key=lambda t: t.wall)
            )
        brief = [t for t in met if t.nanoseconds <= LONGEST_TILE * tile_count(self.p, t.shape)]
        return min(brief or met[-1:], key=lambda t: t.wall)

    def _may_gain(self, t: Tiling) -> bool:
        each, outputs = t.nanoseconds / tile_count(self.p, t.shape), math.prod(t.shape)
        if outputs <= ROWS * VECTORS * self.lanes:
            return False
        return each > WAKING_NANOSECONDS or outputs * self.method.dtype.size > _L2_BYTES / 8

    def _halved(self, shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
        """Into whole tiles of registers, where it can be."""
        half, is_fast = ceil_div(shape[axis], 2), axis == self._columns(shape)[0]
        whole = round_up(half, VECTORS * self.lanes if is_fast else ROWS)
        return (*shape[:axis], whole if whole < shape[axis] else half, *shape[axis + 1 :])

    def _columns(self, shape: Sequence[int]) -> tuple[int, int]:
        """Short batch axes join the axis before them in a row: that axis, and the row's length."""
        length = 1
        for axis in reversed(self.order):
            length *= shape[axis]
            if self.windows[axis] or shape[axis] < self.p.y.shape[axis] or length >= 8 * self.lanes:
                break
        return axis, length

    def _tiling(self, shape: tuple[int, ...]) -> Tiling:
        p, size = self.p, self.method.dtype.size
        staged = [extent + halo for extent, halo in zip(shape, self.halos, strict=True)]
        extents = [min(own, p.x.shape[axis]) if self.halos[axis] else own for axis, own in enumerate(staged)]
        room = math.prod(staged) * size * self.buffers
        each = _TILE + self._transfer(p.x, self.x_order, extents) + self._transfer(p.y, self.y_order, shape)
        moved = math.prod(staged)
        for own, order in zip(p.filters, self.method.orders, strict=True):
            for axis in own.axes:
                extents[axis] = shape[axis]
            fast, columns = self._columns(extents)
            rows = math.prod(extents) // max(columns, 1)
            if rows >= ROWS or columns < ROWS * VECTORS * self.lanes:  # Or else they are folded into rows.
                rows = round_up(rows, ROWS)
            vectors = rows * round_up(columns, VECTORS * self.lanes) / self.lanes
            each += vectors * self._vector_nanoseconds(own, order, fast, shape)
            moved += math.prod(extents)
        each += moved * size * _BYTE_IN_CACHE * (1 if room <= _L2_BYTES else 2)
        total = each * tile_count(self.p, shape)
        wall = min(total, WAKING_NANOSECONDS + each * ceil_div(tile_count(self.p, shape), _CORES))
        return Tiling(self.order, shape, total, wall * math.sqrt(max(room / self.most_room, 1)))

    def _vector_nanoseconds(self, own: Filter, order: Order, fast: int, shape: Sequence[int]) -> float:
        """For one vector of a filter's outputs."""
        terms: float = own.taps
        if order is Order.BOX:  # The shorter boxes cover some of the halo too.
            lengths = box_lengths(own.taps)
            terms = _box_terms(lengths) * (1 + (own.taps / shape[own.axes[0]] if len(lengths) > 1 else 0) / 2)
        slides = order is Order.ANY and any(
            self.halos[axis] >= SLIDE - 1 and axis != fast for axis in own.axes
        )
        term = _INT64_TERM if not self.method.dtype.is_inexact else _SLIDING_TERM if slides else _TERM
        return terms * term + _PASS_TERMS * _TERM

    def _transfer(self, form: Form, order: list[int], extents: Sequence[int]) -> float:
        """Between a buffer and that part of an array."""
        run, elements = 1, math.prod(extents)
        for axis in reversed(order):
            run *= max(extents[axis], 1) if form.step(axis) else 1
            if extents[axis] < form.shape[axis]:
                break
        strided = 0 if form.step(self.order[-1]) == 1 else _STRIDED_ELEMENT
        return elements * (form.dtype.size * _BYTE_IN_MEMORY + strided + _RUN_IN_MEMORY / run)
