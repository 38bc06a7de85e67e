"""Where to cut a signal into tiles, so that a loud sample harms no window that lacks it.

An FFT's error follows the peak of its tile. So a tile takes only a stretch of outputs whose windows all come
near that peak: a full step of steady noise, less of a fade, and just its own windows of a spike. A stretch
too short to pay for a transform is summed directly.

Outputs go in cells, and samples in runs of the same length. The runs that all of a cell's windows hold give a
floor under their peaks, and those that any of them touches give a ceiling.
"""

import math
from collections.abc import Iterator, Sequence

from halotile.ops.signal.cpu_sliding import write_sums
from halotile.ops.signal.cpu_transform import lanes_of
from halotile.runtime.native.code import Code
from halotile.runtime.native.memory import Grid, Line
from halotile.runtime.native.values import INTEGER, TYPES, Value

UNEVEN = 2  # A kernel's status: its stretches were too short, so it gave up.
MIN_TAPS = 32  # For windows to hold a few runs.
SPARE_RUNS = 3  # In the array of peaks, beyond those that the windows cover whole.
_LOUD_TAP = 1 / 1024
_PRODUCTS_PER_SAMPLE = 28  # Of a direct sum, in the time that a sample takes through an FFT.
# A kernel that may give up does so once it has spent more than float64 would: so many samples through an FFT
# for each output, and so many tiles besides.
_WIDENING, _SPARE_TILES = 4, 1


def largest_tile(taps: int) -> int:
    """A fade cuts a stretch short whatever the tile's size, so larger ones gain little and risk much."""
    return max(4 * taps, 2048)


def run_length(taps: int) -> int:
    """Longer runs take less work, but leave more outputs to direct sums beside a jump."""
    return max(min(taps // 4, 32), taps // 64) // 8 * 8


def loud_taps(code: Code, taps: Grid, scale: Value) -> tuple[Value, Value]:
    """The first and the last that are not far below the filter's scale."""
    first, last = code.variable(code.constant(INTEGER, 0)), code.variable(taps.shape[0] - 1)
    for end, step in ((first, 1), (last, -1)):
        with code.as_long_as(
            lambda end=end: (first.now < last.now) & (abs(taps.origin[end.now]) < scale * _LOUD_TAP)  # type: ignore[misc]
        ):
            end.now += step
    return first.now, last.now


class Guard:
    def __init__(self, code: Code, dtype: str, first: Value, step: Value, size: Value) -> None:
        self._code, self._first, self._step, self._size = code, first, step, size
        self._element, self._lanes = TYPES[dtype], lanes_of(dtype)
        self._peaks, self._run = code.array("peaks", dtype, 1).origin, code.integer("run")
        self._ratio = code.integer("ratio").to(self._element)  # The most that a peak may be above a window's.
        self._may_give_up = code.integer("may_give_up").differs(0)
        self._credit = code.variable(size * _SPARE_TILES)  # In samples through an FFT.

    def stretches(
        self, samples: Grid, taps: Grid, loud: Sequence[Value], sums: Grid
    ) -> Iterator[tuple[Value, Value]]:
        """The start and the count of each that is left for a tile. It makes the other sums itself."""
        code, outputs, length = self._code, sums.shape[0], taps.shape[0]
        self._find_peaks(samples, outputs + length)
        # Near an end of the signal, a window may miss the filter's loud taps, and so be faint too.
        low, high = -self._first - loud[1], (samples.shape[0] - self._first - loud[0]).at_most(outputs)
        position = code.variable(code.constant(INTEGER, 0))
        with code.as_long_as(lambda: position.now < outputs):
            start = position.now
            limit = (start + self._step).at_most(high).where(start >= low, start)
            stop, has_faded = self._end_of_stretch(start, limit, length)
            is_worth_a_tile = (stop - start) * length >= self._size * _PRODUCTS_PER_SAMPLE
            is_worth_a_tile |= (stop - start).equals(self._step)
            with code.when(is_worth_a_tile):
                yield start, stop - start
            stop = stop.where(stop > start, ((start // self._run + 1) * self._run).at_most(outputs))
            with code.when(is_worth_a_tile.equals(0)):
                write_sums(code, samples, taps, [self._first + start], sums.part([start], [stop - start]))
            cost = self._size.where(is_worth_a_tile, (stop - start) * length // _PRODUCTS_PER_SAMPLE)
            # More bits would be of no help beside silence.
            self._credit.now += (stop - start) * _WIDENING - cost.where(has_faded, 0)
            with code.when(self._may_give_up & (self._credit.now < 0)):
                code.finish(UNEVEN)
            position.now = stop

    def _find_peaks(self, samples: Grid, reach: Value) -> None:
        for index in self._code.range(0, reach // self._run + SPARE_RUNS):
            start = self._first + index * self._run
            low, high = start.at_least(0), (start + self._run).at_most(samples.shape[0])
            self._peaks[index] = self._peak(samples.origin + low, high - low)

    def _peak(self, line: Line, count: Value) -> Value:
        peaks = self._code.variable(self._code.constant(self._element.times(self._lanes), 0))
        for lanes in self._code.vectors(count, self._lanes):
            peaks.now = abs(line[lanes]).at_least(peaks.now)
        return peaks.now.folded(Value.at_least)

    def _end_of_stretch(self, start: Value, limit: Value, taps: Value) -> tuple[Value, Value]:
        """It is ``start`` if not even the first cell is even enough. And whether a faint cell ended it."""
        code, peaks, held = self._code, self._peaks, taps // self._run
        cell, stop, limits = code.variable(start // self._run), code.variable(start), code.variable(limit)
        floors, ceilings = (code.variable(code.constant(self._element, own)) for own in (math.inf, 0))
        with code.as_long_as(lambda: stop.now < limits.now):
            own = peaks + cell.now
            floor = self._peak(own + 1, held - 1)
            ceiling = floor.at_least(own[0]).at_least(own[held]).at_least(own[held + 1])
            floors.now, ceilings.now = floor.at_most(floors.now), ceiling.at_least(ceilings.now)
            is_even = ceilings.now * (1 / self._ratio) <= floors.now
            is_even &= (floors.now > 0) | ceilings.now.equals(0)  # The product may have underflowed.
            cell.now += 1
            stop.now = (cell.now * self._run).at_most(limit).where(is_even, stop.now)
            limits.now = limit.where(is_even, start)
        return stop.now, (stop.now < limit) & (floors.now > 0)
