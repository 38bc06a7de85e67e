"""The host's side of kernels/filter.cuh."""

import ctypes
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.boundary import EVERY_BOUNDARY
from halotile.ops.common.constants import add_constants
from halotile.ops.filters.gpu_whole_sums import UINT32, in_any_order
from halotile.ops.filters.problem import Problem
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import NULL, Plan, Pointer
from halotile.runtime.structs import Struct

FOLDER = "ops/filters/kernels"
_AXIS = Struct(f"{FOLDER}/filter.cuh", "FilterAxis")
_HOST_TAP_BYTES = 1152
_REAL = {dtypes.COMPLEX64: dtypes.FLOAT32, dtypes.COMPLEX128: dtypes.FLOAT64}
# The instructions of a multiply-add, against float32's.
_PRODUCT_COST = {dtypes.FLOAT32: 1, dtypes.FLOAT64: 2, UINT32: 2, dtypes.INT64: 8}


class Axis(NamedTuple):
    """FilterAxis. The defaults make an axis of one element."""

    length: int = 1
    outputs: int = 1
    taps: int = 1
    left: int = 0
    x: int = 0
    y: int = 0
    h: int = 0
    filter: int = 0
    boundary: str = "zeros"

    @property
    def is_batch(self) -> bool:
        return self.taps == 1 and not self.is_padded and not self.left

    @property
    def is_padded(self) -> bool:
        return self.left > 0 or self.outputs + self.taps - 1 - self.left > self.length

    def continues(self, faster: "Axis") -> bool:
        """Whether two batch axes are as good as one."""
        steps = [(self.x, faster.x), (self.y, faster.y), (self.filter, faster.filter)]
        return self.is_batch and faster.is_batch and all(own == faster.outputs * its for own, its in steps)


@dataclass(frozen=True)
class Job:
    """A problem that one launch can take: it has one filter, or two that are applied together."""

    problem: Problem
    axes: tuple[Axis, ...]  # By y's memory order, fastest first.
    tap_order: tuple[int, ...]  # The axes that are not batch axes, in the caller's order.
    is_ordered: bool  # Whether the terms must come in SciPy's order.

    @cached_property
    def outputs(self) -> int:
        return self.problem.y.size

    @cached_property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def products(self) -> int:
        """For each output."""
        return self.taps if len(self.problem.filters) == 1 else sum(own.taps for own in self.problem.filters)

    @property
    def drops_padding(self) -> bool:
        return any(axis.is_padded and axis.boundary == "zeros" for axis in self.axes)

    @cached_property
    def tap_type(self) -> DType:
        p = self.problem
        return p.sum if any(own.h.dtype.is_complex for own in p.filters) else _REAL.get(p.sum, p.sum)

    @cached_property
    def product_cost(self) -> int:
        p = self.problem
        parts = (1 + p.sum.is_complex) * (1 + self.tap_type.is_complex)
        return parts * _PRODUCT_COST[_REAL.get(p.sum, p.sum)] * (1 + self.is_ordered)

    @cached_property
    def least_bytes(self) -> int:
        p = self.problem
        samples = math.prod(min(axis.length, axis.outputs + axis.taps) for axis in self.axes if axis.x)
        return samples * p.x.dtype.size + p.y.size * p.y.dtype.size

    @property
    def types(self) -> str:
        p = self.problem
        h = p.filters[0].h.dtype if p.filters[0].values is None else self.tap_type
        total = "unsigned long long" if p.sum is dtypes.INT64 else p.sum.cuda  # Signed sums may not wrap.
        return (
            f"halotile::FilterTypes<{p.x.dtype.cuda}, {h.cuda}, {p.y.dtype.cuda}, {total}, {len(self.axes)}>"
        )

    def arguments(self, plan: Plan, values: NDArray[Any] | None) -> tuple[tuple[Pointer, ...], Any]:
        """Those of HT_FILTER_PARAMETERS. ``values`` are the taps, if the host has them."""
        p = self.problem
        h_at, inline = p.filters[0].at, b""
        if values is not None:
            with np.errstate(over="ignore"):
                taps = (values if p.sum.is_inexact else values.astype(np.int64)).astype(self.tap_type.storage)
            # The struct is aligned to 8 bytes.
            fits = taps.nbytes <= _HOST_TAP_BYTES and taps.itemsize <= 8
            h_at, inline = (NULL, taps.tobytes()) if fits else (add_constants(plan, taps), b"")
        axes = [axis._asdict() | {"boundary": EVERY_BOUNDARY.index(axis.boundary)} for axis in self.axes]
        divisor = math.prod(own.divisor for own in p.filters)
        filtering = Struct(f"{FOLDER}/filter.cuh", "Filtering", FilterAxis=_AXIS, AXES=len(axes))(
            host_taps=_words(inline, _HOST_TAP_BYTES),
            fill=_words(self._fill().tobytes(), 16),
            divisor=divisor,
            reciprocal=1 / divisor,
            conjugates_taps=p.conjugates_h != p.conjugates_x,
            conjugates_result=p.conjugates_x,
            skips_zero_taps=p.skips_zero_taps,
            pairs_taps=p.pairs_taps and self.is_ordered and len(self.tap_order) <= 1,
            axis=tuple(_AXIS(**axis) for axis in axes),
        )
        return (p.x_at, h_at, p.y_at), filtering

    def _fill(self) -> NDArray[Any]:
        p = self.problem
        fill = p.fill if any(axis.boundary == "constant" for axis in self.axes) else 0
        if not p.sum.is_inexact:
            return np.array(int(fill.real) % 2**64, np.uint64)
        fill = fill.conjugate() if p.conjugates_x else fill
        with np.errstate(over="ignore"):
            return np.array(fill if p.sum.is_complex else fill.real).astype(p.sum.storage)


def job_of(given: Problem) -> Job:
    whole = in_any_order(given)
    p = whole or given
    axes: list[Axis] = []
    numbers = {}
    # Axes whose step says nothing go last, so that the first is the one to give to neighbouring threads.
    for number in sorted(range(len(p.y.shape)), key=lambda n: abs(p.y.step(n)) or math.inf):
        axis = _axis(p, number)
        if axes and axis.continues(axes[-1]):
            extent = axes[-1].outputs * axis.outputs
            axes[-1] = axes[-1]._replace(length=extent, outputs=extent)
        elif not (axis.is_batch and axis.outputs == 1):
            numbers[number] = len(axes)
            axes.append(axis)
    order = tuple(numbers[number] for number in sorted(numbers) if not axes[numbers[number]].is_batch)
    return Job(p, tuple(axes) or (Axis(),), order, is_ordered=p.truncates and not whole)


def _axis(p: Problem, number: int) -> Axis:
    outputs = p.y.shape[number]
    batch = Axis(outputs, outputs, x=p.x.step(number), y=p.y.step(number))
    for own in p.filters:
        if window := own.windows[number]:
            return batch._replace(
                length=p.x.shape[number],
                taps=window.taps,
                left=window.left,
                h=own.h.step(number),
                boundary=window.boundary,
            )
    return batch._replace(filter=p.filters[0].h.step(number))


def _words(data: bytes, size: int) -> Any:
    return (ctypes.c_uint64 * (size // 8)).from_buffer_copy(data.ljust(size, b"\0"))
