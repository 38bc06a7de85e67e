"""A stride and a dilation as phases, each of which is a convolution with neither.

With a period that both divide, outputs that lie a period apart meet samples a period apart through taps a
period apart. Neighbouring phases of one size go together, along an axis of their own.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from halotile.ops.common.placed import Placed
from halotile.ops.common.window import Window
from halotile.ops.depthwise.long.sums import ALONG, length

PHASE = -2  # The axis for phases, on which the arrays come with one element.


class Plain(NamedTuple):
    """y[j] = the sum over k of h[k] * x[j + k - left]. The other axes broadcast."""

    x: Placed
    h: Placed
    y: Placed
    left: int


class _Phase(NamedTuple):
    """Its elements of x, h and y."""

    parts: tuple[range, range, range]
    left: int

    @property
    def size(self) -> tuple[int, ...]:
        return *map(len, self.parts), self.left


def phases(x: Placed, h: Placed, y: Placed, window: Window) -> Iterator[Plain]:
    """Together they hold each product once."""
    period = math.lcm(window.stride, window.dilation)
    output_step, tap_step = period // window.stride, period // window.dilation

    def phase(output: int, tap: int) -> _Phase:
        periods, sample = divmod(output * window.stride + tap * window.dilation - window.left, period)
        of_y, of_h = range(output, length(y), output_step), range(tap, length(h), tap_step)
        return _Phase((range(sample, length(x), period), of_h, of_y), -periods)

    outputs, taps = range(min(output_step, length(y))), range(min(tap_step, length(h)))
    if len(outputs) >= len(taps):
        lines = ((phase(output, tap) for output in outputs) for tap in taps)
    else:
        lines = ((phase(output, tap) for tap in taps) for output in outputs)
    for line in lines:
        for _, group in itertools.groupby(line, lambda own: own.size):
            alike = list(group)
            if all(alike[0].parts):
                of_x, of_h, of_y = zip(*(own.parts for own in alike), strict=True)
                yield Plain(_view(x, of_x), _view(h, of_h), _view(y, of_y), alike[0].left)


def _view(array: Placed, parts: Sequence[range]) -> Placed:
    """The parts start at even distances. If they are all the same, the view has just the one."""
    first, apart = parts[0], parts[1].start - parts[0].start if len(parts) > 1 else 0
    form, at = array.along(ALONG, first.start, len(first), first.step if len(first) > 1 else 1)
    shape, strides = list(form.shape), list(form.strides)
    shape[PHASE], strides[PHASE] = len(parts) if apart else 1, apart * array.form.strides[ALONG]
    return Placed(form._replace(shape=tuple(shape), strides=tuple(strides)), at)
