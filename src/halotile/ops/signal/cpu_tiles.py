"""The kernels round the CPU's FFT, which cut real samples into tiles and put their sums in place.

A tile is brought to a peak near 1 and, where it holds no padding, to a mean of 0. So neither the range of a
float nor an offset costs any accuracy.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from halotile.ops.signal import cpu_guard, cpu_transform
from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.native.memory import Grid, Lanes
from halotile.runtime.native.values import DOUBLE, INTEGER, TYPES, Operand, Value

NOT_FINITE = 1  # A kernel's status. It has then left its work unfinished.


class Fact(NamedTuple):
    """The places of what a float64 array says about a filter, beside its spectrum."""

    scale: int = 0
    total: int = 1
    first_loud_tap: int = 2
    last_loud_tap: int = 3


FACT = Fact()


class _Writer:
    def __init__(self, dtype: str, rank: int) -> None:
        self.code = code = Code()
        self.dtype, self.element = dtype, TYPES[dtype]
        self.width = 2 * cpu_transform.lanes_of(dtype)  # Two registers hide some of an addition's latency.
        self.filters, self.spectrum = (
            code.array("filters", dtype, rank + 1),
            code.array("spectrum", dtype, rank),
        )
        self.facts = code.array("facts", "float64", 1).origin
        self._transform, self._stages = code.integer("transform"), code.integer("stages")
        self._size = _product(self.spectrum.shape)

    def transform_filter(self, row: Operand) -> None:
        code, taps = self.code, self.filters.row(row)
        scale = self._measure(taps)[0].power_of_two()
        # The gain undoes that of a transform and its inverse.
        gain = 2 / self._size.to(self.element)
        self._fill(self.spectrum, [0] * len(taps.shape), taps, 1 / scale, 0, gain)
        self._run_transform(self.spectrum, 0)
        total = code.variable(code.constant(DOUBLE.times(self.width), 0))
        for line in code.box(taps.shape[:-1]):
            for lanes in code.vectors(taps.shape[-1], self.width):
                total.now += (taps.moved(line)[lanes] * (1 / scale)).to(DOUBLE)
        self.facts[FACT.scale], self.facts[FACT.total] = scale.to(DOUBLE), total.now.total()
        if len(taps.shape) == 1:
            first, last = cpu_guard.loud_taps(code, taps, scale)
            self.facts[FACT.first_loud_tap], self.facts[FACT.last_loud_tap] = (
                first.to(DOUBLE),
                last.to(DOUBLE),
            )

    def correlate_tile(self, tile: Grid, samples: Grid, first: Sequence[Value], sums: Grid) -> None:
        """The first of the sums has its first tap on the sample at ``first``. Each meets some sample."""
        code, taps = self.code, self.filters.shape[1:]
        spans = [outputs + own - 1 for outputs, own in zip(sums.shape, taps, strict=True)]
        starts = [at.at_least(0) for at in first]
        stops = [
            (at + span).at_most(length) for at, span, length in zip(first, spans, samples.shape, strict=True)
        ]
        present = samples.part(starts, [stop - start for start, stop in zip(starts, stops, strict=True)])
        peak, mean = self._measure(present)
        scale = peak.power_of_two()
        mean = (mean * (1 / scale)).where(_product(present.shape).equals(_product(spans)), 0)
        self._fill(
            tile, [start - at for start, at in zip(starts, first, strict=True)], present, 1 / scale, mean, 1
        )
        with code.when(peak > 0):
            self._run_transform(tile, self.spectrum.origin.address)
        offset = (mean.to(DOUBLE) * self.facts[FACT.total]).to(self.element)
        filter_scale = self.facts[FACT.scale].to(self.element)
        for line in code.box(sums.shape[:-1]):
            for lanes in code.vectors(sums.shape[-1], self.width):
                sums.moved(line)[lanes] = (tile.moved(line)[lanes] + offset) * filter_scale * scale

    def _measure(self, source: Grid) -> tuple[Value, Value]:
        """The peak, and roughly the mean. Ends the kernel at a value that is not finite."""
        code = self.code
        peaks, halves = (
            code.variable(code.constant(self.element.times(2 * self.width), 0)) for _ in range(2)
        )
        weight = 0.5 / _product(source.shape).to(self.element)  # Half the mean can't overflow.
        for line in code.box(source.shape[:-1]):
            for lanes in code.vectors(source.shape[-1], 2 * self.width):
                values = source.moved(line)[lanes]
                peaks.now = abs(values).at_least(peaks.now)
                halves.now += values * weight
        peak, half = peaks.now.folded(Value.at_least), halves.now.total()
        with code.when(abs(half).at_most(math.inf).equals(math.inf)):
            code.finish(NOT_FINITE)
        return peak, (half * 2).at_least(-peak).at_most(peak)

    def _fill(
        self, tile: Grid, at: Sequence[Operand], source: Grid, factor: Value, mean: Operand, gain: Operand
    ) -> None:
        code, target = self.code, tile.part(at, source.shape)
        with code.when(_product(source.shape) < self._size):
            for start in code.range(0, self._size, self.width):
                tile.origin[Lanes(start, self.width)] = 0
        for line in code.box(source.shape[:-1]):
            for lanes in code.vectors(source.shape[-1], self.width):
                target.moved(line)[lanes] = (source.moved(line)[lanes] * factor - mean) * gain

    def _run_transform(self, tile: Grid, spectrum: Operand) -> None:
        self.code.call(
            cpu_transform.kernel(self.dtype), self._transform, tile=tile.origin.address, spectrum=spectrum,
            half=self._size // 2, stages=self._stages, start=0, block=0,
        )  # fmt: skip
        self.code.finish_if_asked()


def _product(extents: Sequence[Value]) -> Value:
    return functools.reduce(Value.__mul__, extents)


@functools.cache
def spectrum_kernel(dtype: str, rank: int) -> Kernel:
    """Makes the spectrum and the facts of the first of the filters."""
    writer = _Writer(dtype, rank)
    writer.transform_filter(0)
    return writer.code.compile()


@functools.cache
def sums_kernel(dtype: str, rank: int, is_guarded: bool) -> Kernel:
    """If there are several filters, it makes each one's spectrum in turn. A tile has up to ``steps`` sums."""
    writer = _Writer(dtype, rank)
    code, filters = writer.code, writer.filters
    all_samples, all_sums = code.array("samples", dtype, rank + 1), code.array("sums", dtype, rank + 1)
    tile, first, steps = (
        code.array("tile", dtype, rank),
        code.integers("first", rank),
        code.integers("steps", rank),
    )
    guard = cpu_guard.Guard(code, dtype, first[0], steps[0], tile.shape[0]) if is_guarded else None
    for row in code.range(0, all_sums.shape[0]):
        with code.when(filters.shape[0] > 1):
            writer.transform_filter(row)
        samples, sums = all_samples.row(row), all_sums.row(row)
        if guard:
            loud = [writer.facts[place].to(INTEGER) for place in (FACT.first_loud_tap, FACT.last_loud_tap)]
            for start, count in guard.stretches(samples, filters.row(row), loud, sums):
                writer.correlate_tile(tile, samples, [first[0] + start], sums.part([start], [count]))
            continue
        for starts in code.box(sums.shape, steps):
            counts = [
                (extent - at).at_most(step)
                for extent, at, step in zip(sums.shape, starts, steps, strict=True)
            ]
            lags = [lag + at for lag, at in zip(first, starts, strict=True)]
            writer.correlate_tile(tile, samples, lags, sums.part(starts, counts))
    return code.compile()
