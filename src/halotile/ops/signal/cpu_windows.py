"""Pearson's coefficient of single windows, each at its own scale: right at any amplitude, in K steps."""

import functools
import operator

import numpy as np

from halotile.ops.signal.cpu_copies import adjacent
from halotile.ops.signal.cpu_sums import Array
from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.native.memory import Lanes
from halotile.runtime.native.values import DOUBLE, Value

LANES = 8  # Neighbouring windows go together.
_HUGE = 2.0**1000  # Samples that differ by more are shrunk first, so that no difference overflows.


def nanoseconds(taps: int, parts: int) -> float:
    """For each window."""
    return parts * (2 + 0.45 * taps)


def fill(found: Array, wanted: Array, samples: Array, filters: Array) -> None:
    """Works out the wanted windows of finite samples, and some beside them. The filters are standardised."""
    parts = samples.itemsize // 8
    arguments = {"wanted": adjacent(wanted, "bool")}
    for name, array in (("samples", samples), ("filters", filters), ("found", found)):
        planes = (array.real, array.imag) if parts == 2 else (array,)
        arguments |= {f"{name}{n}": adjacent(plane, "float64") for n, plane in enumerate(planes)}
    _kernel(found.ndim - 1, parts)(**arguments)
    if parts == 2:
        found.real, found.imag = arguments["found0"], arguments["found1"]
    elif arguments["found0"] is not found:
        np.copyto(found, arguments["found0"])


@functools.cache
def _kernel(rank: int, parts: int) -> Kernel:
    code = Code()
    wanted = code.array("wanted", "bool", rank + 1)
    samples, filters, found = (
        [code.array(f"{name}{n}", "float64", rank + 1) for n in range(parts)]
        for name in ("samples", "filters", "found")
    )
    taps, zero = filters[0].shape[1:], code.constant(DOUBLE.times(LANES), 0)
    share = 1 / functools.reduce(Value.__mul__, taps).to(DOUBLE)

    def coefficients(line: list[Value], lanes: Lanes) -> list[Value]:
        windows = [plane.part(line, plane.shape).row(0) for plane in samples]
        pivots = [window.origin[lanes] for window in windows]
        peak = code.variable(zero)
        for tap in code.box(taps):
            for window, pivot in zip(windows, pivots, strict=True):
                peak.now = abs(window.moved(tap)[lanes] - pivot).at_least(peak.now)
        shrink = code.constant(zero.type, 0.25).where(peak.now > _HUGE, 1)
        factor = 1 / peak.now.power_of_two()

        def scaled(tap: list[Value]) -> list[Value]:
            pairs = zip(windows, pivots, strict=True)
            return [(window.moved(tap)[lanes] * shrink - pivot * shrink) * factor for window, pivot in pairs]

        totals, sums = ([code.variable(zero) for _ in range(parts)] for _ in range(2))
        for tap in code.box(taps):
            for total, value in zip(totals, scaled(tap), strict=True):
                total.now += value
        means, squares = [total.now * share for total in totals], code.variable(zero)
        for tap in code.box(taps):
            for m, (value, mean) in enumerate(zip(scaled(tap), means, strict=True)):
                centred = value - mean
                squares.now += centred * centred
                for n, plane in enumerate(filters):
                    own = plane.moved([line[0], *tap])[0]
                    sums[(m + n) % parts].now += centred * (-own if m and n else own)
        magnitude = functools.reduce(Value.__add__, (own.now * own.now for own in sums))
        norm = magnitude.at_least(squares.now).sqrt()  # Rounding must not take a coefficient beyond 1.
        return [(own.now / norm).where(squares.now > 0, 0) for own in sums]

    for line in code.box(wanted.shape[:-1]):
        for lanes in code.vectors(wanted.shape[-1], LANES):
            with code.when(wanted.moved(line)[lanes].folded(operator.or_).differs(0)):
                for plane, value in zip(found, coefficients(line, lanes), strict=True):
                    plane.moved(line)[lanes] = value.at_least(-1).at_most(1).where(value.equals(value), value)
                code.finish_if_asked()
    return code.compile()
