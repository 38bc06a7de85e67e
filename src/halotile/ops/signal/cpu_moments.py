"""The spread of every window: its sum of squares about its own mean, in a few steps each whatever its size.

It goes axis by axis, joining the means and spreads of the axes before. Along an axis, a run of windows has
some elements in common. Sums are taken about their mean, and outwards from them. So a window's sums hold
nothing from outside it, and little cancels. A spread is 0 if and only if the window is flat.
"""

import functools
import math

import numpy as np

from halotile.ops.signal.cpu_sums import Array, Extents
from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.native.memory import Grid, Lanes
from halotile.runtime.native.values import DOUBLE, Value

FAINT = 2.0**-800  # A spread under this may have lost terms to underflow.
_LEAST_SQUARE = 2.0**-1000
# With one element in common, up to a factor of the taps may cancel. Beyond so many, runs share half a window.
_MOST_TAPS_ABOUT_ONE = 4096
_LANES = 8


def spreads(samples: Array, taps: Extents) -> Array:
    """For each window that lies within real samples. Where one overflows, it is infinite or NaN."""
    means = found = np.ascontiguousarray(samples, np.float64)
    weight = 1
    for axis, extent in enumerate(taps, 1):
        before, length, after = means.shape[:axis], means.shape[axis], means.shape[axis + 1 :]
        outputs, is_last = length - extent + 1, axis == len(taps)
        grouped = (math.prod(before), -1, math.prod(after))
        new_means, new_spreads = np.empty((2, *before, outputs, *after))
        _kernel(is_first=axis == 1, lanes=0 if is_last else _LANES)(
            means=means.reshape(grouped),
            spreads=found.reshape(grouped),
            new_means=new_means.reshape(grouped),
            new_spreads=new_spreads.reshape(grouped),
            weight=weight,
            run=extent if extent <= _MOST_TAPS_ABOUT_ONE else extent // 2,
        )
        means, found, weight = new_means, new_spreads, weight * extent
    return found


@functools.cache
def _kernel(is_first: bool, lanes: int) -> Kernel:
    """Along the middle of three axes. An element stands for ``weight`` samples, or at first for one."""
    code = Code()
    arrays = [code.array(name, "float64", 3) for name in ("means", "spreads", "new_means", "new_spreads")]
    weight, run = code.integer("weight").to(DOUBLE), code.integer("run")
    groups, outputs, width = arrays[-1].shape
    taps = arrays[0].shape[1] - outputs + 1
    for group, start in code.box([groups, outputs], [1, run]):
        own = [array.part([group, start], array.shape).row(0) for array in arrays]
        for columns in code.vectors(width, lanes) if lanes else [Lanes(0, 0)]:
            _one_run(code, own, columns, (outputs - start).at_most(run), taps, None if is_first else weight)
        code.finish_if_asked()
    return code.compile()


def _one_run(
    code: Code, arrays: list[Grid], columns: Lanes, count: Value, taps: Value, weight: Value | None
) -> None:
    means, spreads, new_means, new_spreads = arrays
    zero = code.constant(DOUBLE.times(columns.width), 0)
    total, squares = code.variable(zero), code.variable(zero)
    anchor = means.moved([count - 1])[columns]
    for at in code.range(count, taps):
        total.now += means.moved([at])[columns] - anchor
    pivot = anchor + total.now * (1 / (taps - count + 1).to(DOUBLE))

    def take(at: Value) -> None:
        difference = means.moved([at])[columns] - pivot
        square = abs(difference).at_most(_LEAST_SQUARE).at_least(difference * difference)
        total.now += difference
        squares.now += square if weight is None else square * weight + spreads.moved([at])[columns]

    # What each window has before the common elements waits in its place in the result.
    total.now = zero
    new_means.moved([count - 1])[columns] = new_spreads.moved([count - 1])[columns] = zero
    for back in code.range(2, count + 1):
        window = count - back
        take(window)
        new_means.moved([window])[columns], new_spreads.moved([window])[columns] = total.now, squares.now
    total.now = squares.now = zero
    for at in code.range(count - 1, taps - 1):
        take(at)
    share = 1 / taps.to(DOUBLE)
    for window in code.range(0, count):
        take(window + taps - 1)
        mean, spread = new_means.moved([window]), new_spreads.moved([window])
        own_total, own_squares = mean[columns] + total.now, spread[columns] + squares.now
        shift = own_total * share
        excess = shift * own_total if weight is None else shift * own_total * weight
        mean[columns], spread[columns] = (
            pivot + shift,
            own_squares.where(own_squares < FAINT, own_squares - excess),
        )
