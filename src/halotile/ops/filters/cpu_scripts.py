"""The steps of each tile: load its samples into a buffer, pad and filter them there, and store the result."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from halotile.ops.common.indexing import round_up
from halotile.ops.filters import cpu_programs
from halotile.ops.filters.cpu_edges import Edges, edges_of
from halotile.ops.filters.cpu_methods import SIGNS, Array, Method, Order
from halotile.ops.filters.cpu_sums import TAPS_PER_SUM, Axis, Summer, Sums
from halotile.ops.filters.cpu_tiles import (
    LINE_BYTES,
    TAP_AXES,
    best_tiling,
    box_lengths,
    has_own_filters,
    windows_of,
)
from halotile.ops.filters.problem import Problem
from halotile.runtime.dtypes import DType
from halotile.runtime.scripts import Batch, Call, Piece, Script
from halotile.runtime.view import dense_strides, merge_axes

_ADDRESSES = 5
X, Y, TAPS, CONSTANTS, ROOM = range(_ADDRESSES)  # Those that a run takes.
_LEAST_SPREAD_LINES = 4
_LEAST_ROW = 8  # Shorter rows are copied down their columns.


class Tiles(NamedTuple):
    batch: Batch
    constants: Array
    room: int  # Bytes for one thread's buffers.
    nanoseconds: float


@functools.lru_cache(maxsize=64)
def tiles_for(p: Problem, method: Method) -> Tiles:
    """They hold no taps, so a filter of the same size finds them again."""
    writer = _Writer(p, method)
    kinds: list[dict[Edges, int]] = []
    chosen, moves = np.zeros(1, np.intp), np.zeros((1, _ADDRESSES), np.int64)
    for axis in (order := writer.tiling.order):
        outputs, step, window = p.y.shape[axis], writer.tiling.shape[axis], writer.windows[axis]
        firsts, known = range(0, outputs, step), dict[Edges, int]()
        each = (edges_of(window, p.x.shape[axis], first, min(step, outputs - first)) for first in firsts)
        numbers = [known.setdefault(edges, len(known)) for edges in each]
        kinds.append(known)
        chosen = np.add.outer(chosen * len(known), numbers).reshape(-1)
        strides = [own.strides[axis] * own.dtype.size for own in (writer.x, writer.y)]
        strides += [writer.taps[0].strides[axis] * method.dtype.size * (not window), 0, 0]
        moves = (moves[:, None] + np.multiply.outer(firsts, strides)).reshape(-1, _ADDRESSES)
    scripts = [writer.script(dict(zip(order, edges, strict=True))) for edges in itertools.product(*kinds)]
    room = max(writer.summer.reach, writer.buffers * writer.buffer_size) * method.dtype.size
    constants = np.array(writer.constants).astype(method.dtype.storage)
    return Tiles(Batch(scripts, chosen, moves), constants, room, writer.tiling.nanoseconds)


class _Writer:
    def __init__(self, p: Problem, method: Method) -> None:
        self.p, self.method, self.windows = p, method, windows_of(p)
        self.tiling = best_tiling(p, method)
        self.x, self.y = (
            Piece(base, 0, form.shape, tuple(map(form.step, range(len(form.shape)))), form.dtype)
            for base, form in ((X, p.x), (Y, p.y))
        )
        self.taps = self._packed_taps()
        self.strides, self.buffer_size = self._layout()
        self._shift = 0  # Of the buffers, for the tile at hand.
        self.buffers = 0  # How many the scripts use.
        self.constants: list[float] = []
        finishes = any(
            own.divisor != 1
            or (not method.keeps_order and (own.taps > TAPS_PER_SUM or len(own.axes) > TAP_AXES))
            for own, order in zip(p.filters, method.orders, strict=True)
            if order is not Order.BOX
        )
        self.summer = Summer(method.dtype.name, method.keeps_order, finishes)
        self._calls: list[Call] = []
        # A long filter takes many calls, and most kinds of tile can share those.
        self._filterings: dict[tuple[int, Piece, Piece], Script] = {}

    def _packed_taps(self) -> list[Piece]:
        """Each filter's, in row-major order, one filter after another."""
        pieces, offset = [], 0
        for own in self.p.filters:
            shape = tuple(
                window.taps if window else self.p.y.shape[axis] if has_own_filters(self.p, axis) else 1
                for axis, window in enumerate(own.windows)
            )
            strides = tuple(
                stride * (extent > 1) for stride, extent in zip(dense_strides(shape), shape, strict=True)
            )
            pieces.append(Piece(TAPS, offset, shape, strides, self.method.dtype))
            offset += math.prod(shape)
        return pieces

    def _layout(self) -> tuple[tuple[int, ...], int]:
        """A buffer's strides and size. An odd number of cache lines spreads a column over all of the sets."""
        strides, step, line = [0] * len(self.windows), 1, LINE_BYTES // self.method.dtype.size
        for axis in reversed(self.tiling.order):
            window, strides[axis] = self.windows[axis], step
            step *= self.tiling.shape[axis] + (window.taps - 1 if window else 0)
            if step >= _LEAST_SPREAD_LINES * line and (window or not step % (2 * line)):
                step = round_up(step + line, 2 * line) - line
        return tuple(strides), round_up(step, line) + 3 * line  # With room for a shift.

    def _buffer(self, number: int, box: Sequence[range]) -> Piece:
        self.buffers = max(self.buffers, number + 1)
        offset = sum(part.start * stride for part, stride in zip(box, self.strides, strict=True))
        return Piece(
            ROOM,
            number * self.buffer_size + self._shift + offset,
            tuple(map(len, box)),
            self.strides,
            self.method.dtype,
        )

    def _constant(self, *values: float) -> Piece:
        """With no strides, so that it stands for the first of them everywhere."""
        self.constants += values
        return Piece(
            CONSTANTS, len(self.constants) - len(values), (), (0,) * len(self.strides), self.method.dtype
        )

    def script(self, edges: dict[int, Edges]) -> Script:
        p, axes, self._calls = self.p, range(len(edges)), []
        self._load([edges[axis] for axis in axes])
        box, held = [edges[axis].loaded for axis in axes], 0  # What is in a buffer, and in which.
        is_direct = (
            p.y.dtype is self.method.dtype and not p.truncates and p.y.step(self.tiling.order[-1], 1) == 1
        )
        for index, own in enumerate(p.filters):
            for axis in own.axes:
                self._pad(held, box, axis, edges[axis])
            for axis in own.axes:
                box[axis] = range(edges[axis].outputs)
            is_last = index == len(p.filters) - 1
            source = self._buffer(held, box)
            result = self.y.viewed(source.shape, self.y.strides)
            target = result if is_last and is_direct else self._buffer(1 - held, box)
            if (key := (index, source, target)) not in self._filterings:
                self._filterings[key] = Script(list(self._filter(*key)))
            self._calls.append(self._filterings[key].call(_ADDRESSES))
            if is_last and not is_direct:
                self._copy(target, result)
            elif not is_last and p.truncates:
                self._copy(target, source, through=p.y.dtype)
            else:
                held = 1 - held
        return Script(self._calls)

    def _load(self, edges: list[Edges]) -> None:
        # What is loaded starts on a cache line, if the first filter's taps would all find it there.
        first = sum(own.loaded.start * stride for own, stride in zip(edges, self.strides, strict=True))
        line = LINE_BYTES // self.method.dtype.size
        self._shift = (
            0 if any(self.strides[axis] % line for axis in self.p.filters[0].axes) else -first % line
        )
        for stretches in itertools.product(*(own.loads for own in edges)):
            source = self.x
            for axis, own in enumerate(stretches):
                source = source.part(axis, own.source, own.length, own.step)
            self._copy(source, self._buffer(0, [range(own.at, own.at + own.length) for own in stretches]))

    def _pad(self, held: int, box: list[range], axis: int, edges: Edges) -> None:
        """The box grows by the padding."""
        window = self.windows[axis]
        assert window
        box[axis] = range(edges.outputs + window.taps - 1)
        whole = self._buffer(held, box)
        for own in edges.repeats:
            self._copy(
                whole.part(axis, own.source, own.length, own.step), whole.part(axis, own.at, own.length)
            )
        for own in edges.fills:
            fill = self._constant(self.p.fill.real if window.boundary == "constant" else 0)
            self._copy(fill, whole.part(axis, own.at, own.length))

    def _filter(self, index: int, x: Piece, y: Piece) -> Iterator[Call]:
        own, order, h = self.p.filters[index], self.method.orders[index], self.taps[index]
        if not math.prod(y.shape):
            return
        taps = [Axis(h.shape[axis], x.strides[axis], h.strides[axis]) for axis in own.axes]
        divisor = self._constant(own.divisor) if own.divisor != 1 else None
        sums = Sums(x, h, y, self._outputs(own.axes, x, h, y), taps, divisor=divisor)
        if order in SIGNS:
            sums = sums._replace(signs=self._constant(0, SIGNS[order]))
        for part in self._box(sums, own.axes[0]) if order is Order.BOX else [sums]:
            yield from self.summer.calls(part, order)

    def _outputs(self, windowed: Sequence[int], x: Piece, h: Piece, y: Piece) -> list[Axis]:
        return [
            Axis(y.shape[axis], x.strides[axis], 0 if axis in windowed else h.strides[axis], y.strides[axis])
            for axis in self.tiling.order
        ]

    def _box(self, s: Sums, axis: int) -> Iterator[Sums]:
        """A box is some shorter boxes and a few samples, and each shorter box serves several.

        A running sum would take fewer terms still, but would carry a NaN, or a loud sample's error, along.
        """
        (taps,), outputs = s.taps, s.y.shape[axis]
        lengths, shorter = box_lengths(taps.extent), None
        for level, length in enumerate(lengths):
            own = s._replace(taps=[taps._replace(extent=length)])
            if length < taps.extent:
                spare = self._buffer(2 + level % 2, list(map(range, s.y.shape)))
                y = spare.part(axis, 0, outputs + taps.extent - length)
                own = own._replace(y=y, outputs=self._outputs([axis], s.x, s.h, y), divisor=None)
            if shorter:
                runs, rest = divmod(length, run := lengths[level - 1])
                own = own.moved([taps], [runs * run])._replace(taps=[taps._replace(extent=rest)])
                own = own._replace(runs=Axis(runs, run * taps.x), to_runs=shorter.offset - own.x.offset)
            shorter = own.y
            yield own

    def _copy(self, source: Piece, target: Piece, through: DType | None = None) -> None:
        if not math.prod(target.shape):
            return
        # In the order of x or y, if it is one of those, since the buffers are in the cache.
        far = source if source.base == X else target
        order = sorted(self.tiling.order, key=lambda axis: -abs(far.strides[axis] or math.inf))
        axes = merge_axes((target.shape[axis], source.strides[axis], target.strides[axis]) for axis in order)
        if axes and axes[-1][0] < _LEAST_ROW:
            axes.append(axes.pop(max(range(len(axes)), key=lambda n: (min(axes[n][0], 4 * _LEAST_ROW), n))))
        looped, inner = axes[:-3], [*[(1, 0, 0)] * (3 - len(axes)), *axes[-3:]]
        shape, source_strides, target_strides = zip(*inner, strict=True)
        types = source.dtype, through or source.dtype, target.dtype
        program = cpu_programs.copy(*(own.name for own in types), inner[-1][1:] == (1, 1))
        for at in itertools.product(*(range(axis[0]) for axis in looped)):
            read, written = (sum(n * axis[k] for n, axis in zip(at, looped, strict=True)) for k in (1, 2))
            pieces = source.viewed(shape, source_strides, read), target.viewed(shape, target_strides, written)
            self._calls.append(program.call(pieces))
