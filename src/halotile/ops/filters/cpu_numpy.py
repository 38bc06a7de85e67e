"""One filter in NumPy, a box of outputs and a box of taps at a time. It takes any problem."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from halotile.ops.common.boundary import extended_positions
from halotile.ops.common.window import Window
from halotile.ops.filters.cpu_methods import Array, symmetry
from halotile.ops.filters.problem import Problem
from halotile.runtime import dtypes, threads
from halotile.runtime.dtypes import DType
from halotile.runtime.view import ArrayView

Box = tuple[range, ...]

_BOX_ELEMENTS = 1 << 16  # Enough to outweigh a NumPy call's Python, and few enough for the cache.
_MOST_NARROW_TAPS = 256  # Longer sums are made in 64 bits, so that their error stays small.
_ONE_TAP = Window(1)  # A batch axis's.
_BLOCK, _CALL, _DOT_BYTE, _TERM_BYTE = 1e5, 1e4, 0.06, 0.15  # Nanoseconds.


def nanoseconds(p: Problem) -> float:
    total = 0.0
    for own in p.filters:
        outputs = math.prod(p.y.shape[axis] for axis in own.axes)
        terms = math.prod(
            min(window.taps, length) if window.boundary == "zeros" else window.taps
            for window, length in zip(own.windows, p.x.shape, strict=True)
            if window
        )
        is_dot = own.taps > outputs and not p.truncates
        calls = (outputs if is_dot else own.taps) * (
            1 + p.y.size / outputs * max(own.taps, outputs) / _BOX_ELEMENTS
        )
        total += (
            _BLOCK + _CALL * calls + p.y.size * terms * p.sum.size * (_DOT_BYTE if is_dot else _TERM_BYTE)
        )
    return total


def run(p: Problem, addresses: Sequence[int], stream: int) -> None:
    """The addresses are x's, y's and the taps'."""
    own = p.filter
    x, y = ArrayView(addresses[0], p.x).numpy(), ArrayView(addresses[1], p.y).numpy()
    h = ArrayView(addresses[2], own.h).numpy() if own.values is None else own.values
    windows = [window or _ONE_TAP for window in own.windows]
    total_type = p.sum.storage
    if p.sum.is_inexact and own.taps > _MOST_NARROW_TAPS:
        total_type = np.promote_types(total_type, np.float64)
    outputs = list(_boxes(y.shape, _BOX_ELEMENTS))
    batch = math.prod(len(part) for part, window in zip(outputs[0], own.windows, strict=True) if not window)
    most_taps = own.taps if p.truncates else max(_BOX_ELEMENTS // batch, _MOST_NARROW_TAPS)

    def run_box(index: int) -> None:
        box = outputs[index]
        total = np.zeros([len(part) for part in box], total_type)
        with np.errstate(all="ignore"):
            for taps in _boxes([window.taps for window in windows], most_taps):
                _Block(p, x, h, box, taps, total_type).add_to(total)
            threads.stop_if_asked()
            y[_slices(box)] = _cast(total if own.divisor == 1 else total / own.divisor, p.y.dtype)

    threads.parallel_for(len(outputs), run_box)


def _boxes(shape: Sequence[int], most: int) -> Iterator[Box]:
    """In row-major order, and cut so that their elements are in that order too."""
    parts = []
    for extent in reversed(shape):
        step = max(min(extent, most), 1)
        parts.append([range(first, min(first + step, extent)) for first in range(0, extent, step)])
        most //= max(extent, 1)
    return itertools.product(*reversed(parts))


def _slices(box: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(part.start, part.stop) for part in box)


def _cast(values: Array, dtype: DType) -> Array:
    """What to assign to an array of that type. To an integer, a float truncates and then wraps."""
    if dtype.is_inexact or values.dtype.kind != "f":
        return dtypes.encode(values, dtype)
    whole = values.astype(np.int64)
    if dtype.name == "uint64":
        return np.where(values >= 2.0**63, values.astype(np.uint64), whole.view(np.uint64))
    return whole.astype(np.uint8) if dtype is dtypes.BOOL else whole


class _Block:
    """The terms that a box of taps adds to a box of outputs. Tap k of output i lies on ``samples[i + k]``."""

    def __init__(self, p: Problem, x: Array, h: Array, outputs: Box, taps: Box, dtype: np.dtype[Any]) -> None:
        self.p, own = p, p.filter
        reached, held = [], []
        self.present: list[range] = []  # The positions that make terms: all but the boundary "zeros".
        for axis, window in enumerate(own.windows):
            first = outputs[axis].start + taps[axis].start - (window or _ONE_TAP).left
            count = len(outputs[axis]) + len(taps[axis]) - 1
            is_bare = window and window.boundary == "zeros"
            self.present.append(
                range(max(-first, 0), min(x.shape[axis] - first, count)) if is_bare else range(count)
            )
            reached.append(range(first, first + count) if window or x.shape[axis] > 1 else range(1))
            held.append(taps[axis] if window else outputs[axis] if own.h.step(axis) else range(1))
        self.axes = own.axes
        self.samples = self._gather(x, reached, dtype) if all(self.present) else None
        self.taps = dtypes.decode(h[_slices(held)], own.h.dtype).astype(dtype)
        if p.conjugates_h:
            self.taps = self.taps.conj()

    def _gather(self, x: Array, reached: list[range], dtype: np.dtype[Any]) -> Array:
        outside = {}
        for axis, window in enumerate(self.p.filter.windows):
            part = reached[axis]
            if window and (part.start < 0 or part.stop > x.shape[axis]):
                outside[axis] = extended_positions(
                    np.arange(part.start, part.stop), x.shape[axis], window.boundary
                )
        if not x.size:
            return np.full([len(part) for part in reached], self._fill(dtype), dtype)
        index: list[Any] = list(_slices(reached))
        if len(outside) == 1:
            ((axis, positions),) = outside.items()
            index[axis] = positions
        elif outside:
            index = list(np.ix_(*(outside.get(axis, part) for axis, part in enumerate(reached))))
        samples = dtypes.decode(x[tuple(index)], self.p.x.dtype).astype(dtype, order="C", copy=False)
        if self.p.conjugates_x:
            samples = samples.conj()
        for axis, positions in outside.items():
            is_bare = len(self.present[axis]) < len(positions)
            samples[(slice(None),) * axis + (positions < 0,)] = 0 if is_bare else self._fill(dtype)
        return samples

    def _fill(self, dtype: np.dtype[Any]) -> complex:
        return self.p.fill if dtype.kind == "c" else self.p.fill.real

    def add_to(self, total: Array) -> None:
        if self.samples is None:
            return
        extents = [self.taps.shape[axis] for axis in self.axes]
        if self.p.truncates or math.prod(extents) <= math.prod(total.shape[axis] for axis in self.axes):
            self._tap_by_tap(self.samples, total, extents)
        else:
            self._output_by_output(self.samples, total)

    def _meeting(
        self, at: Sequence[int], shape: Sequence[int]
    ) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """For one tap, the outputs with a term, and their samples. Or the same with the two roles swapped."""
        others, samples = [slice(None)] * len(shape), [slice(None)] * len(shape)
        for axis, offset in zip(self.axes, at, strict=True):
            low = max(self.present[axis].start - offset, 0)
            high = max(min(self.present[axis].stop - offset, shape[axis]), low)
            others[axis], samples[axis] = slice(low, high), slice(low + offset, high + offset)
        return tuple(others), tuple(samples)

    def _one(self, at: Sequence[int]) -> tuple[slice, ...]:
        index = [slice(None)] * self.taps.ndim
        for axis, offset in zip(self.axes, at, strict=True):
            index[axis] = slice(offset, offset + 1)
        return tuple(index)

    def _products(self, samples: Array, taps: Array) -> Array:
        products: Array = samples * taps
        return np.where(taps == 0, 0, products) if self.p.skips_zero_taps and not taps.all() else products

    def _tap_by_tap(self, samples: Array, total: Array, extents: list[int]) -> None:
        places = list(np.ndindex(*extents))
        terms = [(tap, 0) for tap in range(len(places))]  # With the sign of the opposite sample, if it joins.
        if self.p.truncates and self.p.pairs_taps and self.taps.size == len(places):
            sign = symmetry(self.taps.reshape(-1))
            first = len(places) // 2 if sign else len(places) - 1
            terms = [(first, 0), *((tap, sign) for tap in range(first))]
            self.present = [
                range(extent) for extent in samples.shape
            ]  # A pair may have one side in the padding.
        for tap, sign in terms:
            threads.stop_if_asked()
            outputs, met = self._meeting(places[tap], total.shape)
            values = samples[met]
            if sign:
                values = values + sign * samples[self._meeting(places[-1 - tap], total.shape)[1]]
            total[outputs] += self._products(values, self.taps[self._one(places[tap])])

    def _output_by_output(self, samples: Array, total: Array) -> None:
        longest = max(reversed(self.axes), key=lambda axis: self.taps.shape[axis])
        skips = self.p.skips_zero_taps and not self.taps.all()
        conjugated = self.taps.conj()  # vecdot undoes that.
        for place in np.ndindex(*(total.shape[axis] for axis in self.axes)):
            threads.stop_if_asked()
            taps, met = self._meeting(place, self.taps.shape)
            if skips:
                products = self._products(samples[met], self.taps[taps])
            else:
                products = np.vecdot(conjugated[taps], samples[met], axis=longest, keepdims=True)  # type: ignore[call-overload]
            total[self._one(place)] += products.sum(axis=tuple(self.axes), keepdims=True)
