"""A correlation's arrays, cut into blocks for the CPU's threads."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from halotile.ops.common.placed import Placed
from halotile.ops.filters.problem import Problem
from halotile.ops.signal.cpu_sums import (
    Array,
    Box,
    Method,
    Shape,
    boxes,
    extents_of,
    grown,
    moved,
    reached,
    spans_of,
    touching,
)
from halotile.runtime import dtypes, pages, threads
from halotile.runtime.dtypes import DType
from halotile.runtime.view import Form, merge_axes

# Samples a block: enough to outweigh its Python, which holds the GIL, and few enough for an outer cache.
_LEAST_SAMPLES, _MOST_SAMPLES, _BLOCKS = 1 << 16, 1 << 18, 16
_BLOCK_NANOSECONDS = 5e5, 5e6  # Quicker blocks may be larger than that, and slower ones are smaller.
# Rows that share their samples, or lines of the cache, go together as far as memory allows.
_SHARING_ROWS, _MOST_SHARED_SAMPLES = 32, 1 << 20
_COPY_NANOSECONDS = 0.8  # For each element.
_PASSES_FOR_PARTS = 4  # To split integers or complex numbers, and to add up their sums.
_LEAST_ROOM = 1 << 23


class Operand:
    def __init__(self, form: Form, is_conjugated: bool = False) -> None:
        self.form, self.is_conjugated = form, is_conjugated
        self._low, high = (end * form.dtype.size for end in form.reach)
        self._memory, self._storage = ctypes.c_char * (high - self._low), form.dtype.storage
        self._strides = tuple(stride * form.dtype.size for stride in form.strides)

    def at(self, address: int) -> Array:
        """As stored. This is several times quicker than an ``ArrayView``, which tiny calls notice."""
        memory: Any = self._memory.from_address(address + self._low)
        return np.ndarray(self.form.shape, self._storage, memory, -self._low, self._strides)

    def values(self, stored: Array) -> Array:
        values = dtypes.decode(stored, self.form.dtype)
        return values.conj() if self.is_conjugated else values

    def largest(self, address: int) -> int:
        """The greatest magnitude of integers."""
        distinct = self.at(address)[tuple(slice(None if stride else 1) for stride in self._strides)]
        return max(-int(distinct.min()), int(distinct.max()))


class Blocks:
    """The axes are arranged as: further batch axes, the rows, and those that slide, slowest first.

    Outputs that meet no sample are left out. So are such taps, unless ``keeps_taps``.
    """

    def __init__(self, p: Problem, keeps_taps: bool) -> None:
        x, h, y = Placed(p.x, p.x_at), Placed(p.filter.h, p.filter.at), Placed(p.y, p.y_at)
        sliding = sorted(p.filter.axes, key=lambda axis: -abs(p.x.strides[axis]))
        lengths, taps, outputs = ([own.form.shape[axis] for axis in sliding] for own in (x, h, y))
        first = tuple(-window.left for axis in sliding if (window := p.filter.windows[axis]))
        met = touching(lengths, taps, first, outputs)
        first = moved(first, met)
        used = (
            tuple(slice(0, own) for own in taps)
            if keeps_taps
            else touching(lengths, extents_of(met), first, taps)
        )
        for axis, own_outputs, own_taps in zip(sliding, met, used, strict=True):
            y = y.along(axis, own_outputs.start, *extents_of((own_outputs,)))
            h = h.along(axis, own_taps.start, *extents_of((own_taps,)))

        others = (axis for axis in p.y.memory_order if axis not in sliding)
        batch = merge_axes((p.y.shape[axis], *(own.form.step(axis) for own in (x, h, y))) for axis in others)
        batch = sorted(batch, key=lambda axis: axis[0]) or [(1, 0, 0, 0)]

        def arranged(form: Form, column: int) -> Form:
            shape = (*(axis[0] for axis in batch), *(form.shape[axis] for axis in sliding))
            strides = (*(axis[column] for axis in batch), *(form.strides[axis] for axis in sliding))
            return form._replace(shape=shape, strides=strides)

        self.x = Operand(arranged(x.form, 1), p.conjugates_x)
        self.h = Operand(arranged(h.form, 2), p.conjugates_h)
        self.y, self.pointers = Operand(arranged(y.form, 3)), (x.at, h.at, y.at)
        signals, filters, rows = (
            math.prod(axis[0] for axis in batch if axis[column]) for column in (1, 2, 3)
        )
        self.shape = Shape(
            rows, filters, tuple(lengths), extents_of(used), moved(first, used), extents_of(met)
        )
        # The bytes that the work may take. Two equal volumes need two tiles as large as their result.
        samples = signals * math.prod(lengths) + filters * math.prod(taps)
        self.room = max(
            p.sum.size * max(4 * samples, math.ceil(2.3 * math.prod(extents_of(met)))), _LEAST_ROOM
        )
        self._batch_rank = len(batch)

    def copying_nanoseconds(self, total: DType) -> float:
        """For the samples and sums that the kernels can't take as they are."""
        copies = sum(own.dtype is not total or own.step(-1, 1) != 1 for own in (self.x.form, self.y.form))
        copies += 0 if total in dtypes.FLOATS else _PASSES_FOR_PARTS
        return self.y.form.size * copies * _COPY_NANOSECONDS

    def run(self, method: Method, addresses: Sequence[int]) -> None:
        x, h, y = (own.at(address) for own, address in zip((self.x, self.h, self.y), addresses, strict=True))
        shape, rank = self.shape, self._batch_rank
        blocks = self._cut(method)
        shared = (
            method.prepare(self.h.values(_distinct(h[(0,) * (rank - 1)]))) if shape.filters == 1 else None
        )

        def run_block(block: Box) -> None:
            rows, box = (*(part.start for part in block[: rank - 1]), block[rank - 1]), block[rank:]
            samples, first = reached(_distinct(x[rows]), moved(shape.first, box), extents_of(box), shape.taps)
            make_sums, target = shared or method.prepare(self.h.values(_distinct(h[rows]))), y[rows + box]
            sums = np.empty(target.shape, np.float32) if self.y.form.dtype is dtypes.BFLOAT16 else target
            make_sums(self.x.values(samples), first, sums)
            if sums is not target:
                target[...] = dtypes.encode(sums, dtypes.BFLOAT16)

        # Where tiles are large, there is room for only so many threads. Each then takes several blocks.
        most = max(self.room // max(method.thread_bytes, 1) - 1, 1)
        tasks = len(blocks) if most >= threads.get_num_threads() else min(most, len(blocks))

        def run_task(task: int) -> None:
            for block in blocks[task::tasks]:
                threads.stop_if_asked()
                run_block(block)

        pages.keep_freed_blocks()
        threads.parallel_for(tasks, run_task)

    def _cut(self, method: Method) -> list[Box]:
        form, rows = self.y.form, self._batch_rank - 1
        shortest, longest = (math.ceil(form.size * own / method.nanoseconds) for own in _BLOCK_NANOSECONDS)
        most = max(_MOST_SAMPLES, shortest)
        size = min(max(form.size // _BLOCKS, _LEAST_SAMPLES), most, longest)
        height = 1
        if any(abs(own.strides[rows]) < abs(own.strides[-1]) for own in (self.x.form, form)):
            least = math.prod(spans_of(method.steps, self.shape.taps))
            height = max(min(_SHARING_ROWS, form.shape[rows], _MOST_SHARED_SAMPLES // least), 1)
        extents = grown(method.steps, self.shape.outputs, size / height)
        fit = min(size // math.prod(extents), most // math.prod(spans_of(extents, self.shape.taps)))
        return list(boxes(form.shape, (*[1] * rows, max(height, fit), *extents)))


def _distinct(rows: Array) -> Array:
    return rows if rows.strides[0] else rows[:1]


def clear(y: Operand, addresses: Sequence[int], stream: int) -> None:
    array = y.at(addresses[0]).transpose(y.form.memory_order)
    parts = list(boxes(array.shape, grown([1] * array.ndim, array.shape, _BLOCKS * _MOST_SAMPLES)))
    threads.parallel_for(len(parts), lambda index: array[parts[index]].fill(0))
