"""A window's sums over a box of any rank, as calls of a program that has three axes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from halotile.ops.common.indexing import round_up
from halotile.ops.filters import cpu_programs
from halotile.ops.filters.cpu_methods import SIGNS, Order
from halotile.ops.filters.cpu_tiles import ROWS, SLIDE, TAP_AXES, VECTORS, lanes_of
from halotile.runtime.scripts import Call, Piece
from halotile.runtime.view import merge_axes

TAPS_PER_SUM = 256  # Longer sums go in blocks, so that their error grows slowly.
_SLIDING_GAIN, _LEAST_FOLDING_GAIN = 1.6, 1.2


class Axis(NamedTuple):
    """Of outputs or of taps: an extent, and its stride in each array."""

    extent: int
    x: int = 0
    h: int = 0
    y: int = 0


_ABSENT = Axis(1)


class Sums(NamedTuple):
    """The arrays are positioned at the first output and the first tap. x is in a buffer."""

    x: Piece
    h: Piece
    y: Piece
    outputs: Sequence[Axis]  # Slowest first.
    taps: Sequence[Axis]
    adds: bool = False  # To what y holds.
    divisor: Piece | None = None
    signs: Piece | None = None  # For pairs: 0, and then the filter's symmetry.
    runs: Axis = Axis(0)  # For a box: sums that it takes besides the samples under its taps.
    to_runs: int = 0  # How far they are from x.

    def moved(self, axes: Sequence[Axis], at: Sequence[int]) -> "Sums":
        if not any(at):
            return self
        x, h, y = (sum(n * axis[k] for n, axis in zip(at, axes, strict=True)) for k in (1, 2, 3))
        return self._replace(x=self.x.moved(x), h=self.h.moved(h), y=self.y.moved(y))


class Summer:
    """Makes the calls, and notes how far they read."""

    def __init__(self, dtype: str, keeps_order: bool, finishes: bool) -> None:
        """It ``finishes`` if any sum may have an addend or a divisor. Then one variant serves them all."""
        self._dtype, self._keeps_order, self._finishes = dtype, keeps_order, finishes
        self._width = VECTORS * lanes_of(dtype)
        self.reach = 0  # One past the last element of the buffers.

    def calls(self, s: Sums, order: Order) -> Iterator[Call]:
        outputs = [Axis(*axis) for axis in merge_axes(s.outputs)]
        columns = outputs.pop() if outputs and outputs[-1][1:] == (1, 0, 1) else _ABSENT
        taps = [axis for axis in s.taps if axis.extent != 1]
        s = s._replace(taps=taps if self._keeps_order else sorted(taps, key=lambda axis: -axis.x))

        def worth(rows: Axis) -> float:
            """The share of its tiles that is used, and more if it can slide."""
            slides = order is Order.ANY and _sliding_axis(s.taps, rows) is not None
            return rows.extent / round_up(rows.extent, ROWS) * (_SLIDING_GAIN if slides else 1)

        rows = max((axis for axis in reversed(outputs) if not axis.h), key=worth, default=_ABSENT)
        # A long row can be folded into rows of one tile.
        folded = Axis(columns.extent // self._width, self._width, 0, self._width)
        if folded.extent >= ROWS and worth(folded) > _LEAST_FOLDING_GAIN * worth(rows):
            yield from self._in_planes(s, order, outputs, folded, self._width)
            s, columns = s.moved([folded], [folded.extent]), Axis(columns.extent % self._width)
        if columns.extent:
            others = [axis for axis in outputs if axis is not rows]
            yield from self._in_planes(s, order, others, rows, columns.extent)

    def _in_planes(
        self, s: Sums, order: Order, others: list[Axis], rows: Axis, columns: int
    ) -> Iterator[Call]:
        *looped, planes = sorted(others) or [_ABSENT]
        for at in itertools.product(*(range(axis.extent) for axis in looped)):
            for block in self._blocks(s.moved(looped, at), order, rows):
                yield self._call(block, order, planes, rows, columns)

    def _blocks(self, s: Sums, order: Order, rows: Axis) -> list[Sums]:
        """With few enough taps, on few enough axes. Each adds to the one before, and the last one divides."""
        if (
            self._keeps_order
            or order is Order.BOX
            or (math.prod(axis.extent for axis in s.taps) <= TAPS_PER_SUM and len(s.taps) <= TAP_AXES)
        ):
            return [s]
        sliding = _sliding_axis(s.taps, rows) if order is Order.ANY else None
        most, steps = TAPS_PER_SUM, list[int]()
        for axis in reversed(s.taps):
            unit = SLIDE * rows.x // axis.x if axis is sliding else 1
            steps.insert(0, axis.extent if axis.extent <= most else max(most // unit, 1) * unit)
            most = most // steps[0] if len(steps) < TAP_AXES else 0
        blocks: list[Sums] = []
        for at in itertools.product(
            *(range(0, axis.extent, step) for axis, step in zip(s.taps, steps, strict=True))
        ):
            taps = [
                axis._replace(extent=min(step, axis.extent - first))
                for axis, step, first in zip(s.taps, steps, at, strict=True)
            ]
            taps = [axis for axis in taps if axis.extent > 1]
            blocks.append(s.moved(s.taps, at)._replace(taps=taps, adds=s.adds or bool(blocks), divisor=None))
        return [*blocks[:-1], blocks[-1]._replace(divisor=s.divisor)]

    def _call(self, s: Sums, order: Order, planes: Axis, rows: Axis, columns: int) -> Call:
        y = s.y.viewed((planes.extent, rows.extent, columns), (planes.y, rows.y, 1))
        held = Axis(round_up(rows.extent, ROWS), rows.x), Axis(round_up(columns, self._width), 1)
        tile = s.x.offset + sum((axis.extent - 1) * axis.x for axis in (planes, *held))
        window = max(
            sum((axis.extent - 1) * axis.x for axis in s.taps), s.to_runs + (s.runs.extent - 1) * s.runs.x
        )
        self.reach = max(self.reach, tile + window + 1)

        def samples(x: Piece, taps: Sequence[Axis]) -> Piece:
            axes = planes, *taps, *held
            return x.viewed([axis.extent for axis in axes], [axis.x for axis in axes])

        def terms(s: Sums, taps: Sequence[Axis], down: Axis = _ABSENT) -> list[Piece]:
            # The outermost loop ends an empty sum soonest.
            is_empty = not all(axis.extent for axis in taps)
            taps = [Axis(0)] * TAP_AXES if is_empty else [*[_ABSENT] * (TAP_AXES - len(taps)), *taps]
            axes = planes, *taps, down
            h = s.h.viewed([axis.extent for axis in axes], [axis.h for axis in axes])
            return [samples(s.x, taps), h]

        scalars = []
        if s.signs:
            (axis,) = s.taps or [_ABSENT]
            pairs = axis.extent // 2 if SIGNS[order] else axis.extent - 1
            arrays, scalars = [samples(s.x, [axis]), s.h, s.signs], [pairs, axis.extent - pairs - 1]
        elif order is Order.BOX:
            (axis,) = s.taps or [_ABSENT]
            arrays, scalars = [samples(s.x, [axis, Axis(2, s.to_runs), s.runs])], [axis.extent, s.runs.extent]
        elif order is not Order.ANY:
            arrays = terms(s, s.taps)
        elif (along := _sliding_axis(s.taps, rows)) is None:
            arrays = [*terms(s, s.taps), *terms(s, [Axis(0)])]
        else:  # As many taps as can slide do so, and those that are left over go singly.
            apart, others = rows.x // along.x, [axis for axis in s.taps if axis is not along]
            groups, rest = divmod(along.extent, unit := SLIDE * apart)
            slid = [Axis(groups, unit * along.x, unit * along.h), *others, along._replace(extent=apart)]
            arrays = terms(s.moved([along], [groups * unit]), [along._replace(extent=rest), *others])
            arrays += terms(s, [axis for axis in slid if axis.extent > 1], Axis(SLIDE, h=apart * along.h))
        finishes = self._finishes or order is Order.BOX
        if finishes:
            arrays.append(s.divisor or s.h)
            scalars.append(s.divisor is not None)
        if finishes and order is not Order.BOX:
            # y is its own addend: each element is read just once, to make the value that replaces it.
            arrays.append(y)
            scalars.append(s.adds)
        return cpu_programs.window_sums(self._dtype, order, finishes).call([*arrays, y], scalars)


def _sliding_axis(taps: Sequence[Axis], rows: Axis) -> Axis | None:
    """One along which enough taps lie a row apart. If others lie between those, they need an axis too."""
    for axis in taps:
        apart, rest = divmod(rows.x, axis.x)
        if apart and not rest and axis.extent >= SLIDE * apart and (apart == 1 or len(taps) < TAP_AXES):
            return axis
    return None
