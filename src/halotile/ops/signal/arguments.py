"""The host's side of kernels/correlation.cuh and kernels/shape.cuh."""

import ctypes
from dataclasses import dataclass
from typing import NamedTuple

from halotile.ops.signal.problem import Problem
from halotile.runtime import dtypes
from halotile.runtime.device import Launch
from halotile.runtime.gpus import Gpu
from halotile.runtime.plans import SCRATCH, Plan, Pointer
from halotile.runtime.sources import KernelSource, packaged_kernels
from halotile.runtime.structs import Struct

FOLDER = "ops/signal/kernels"
_BATCH_AXIS = Struct(f"{FOLDER}/correlation.cuh", "BatchAxis")
_LAGS = Struct(f"{FOLDER}/correlation.cuh", "Lags", BatchAxis=_BATCH_AXIS)
SAMPLE_AXIS = Struct(f"{FOLDER}/shape.cuh", "SampleAxis")


class SampleAxis(NamedTuple):
    """An axis with taps. ``first`` is the lag of the first of the ``count`` outputs."""

    length: int
    taps: int
    first: int
    count: int  # type: ignore[assignment]
    x_step: int
    h_step: int
    y_step: int

    @property
    def has_unreached_outputs(self) -> bool:
        return self.first <= -self.taps or self.first + self.count > self.length


def shape_struct(axes: tuple[SampleAxis, ...]) -> ctypes.Structure:
    shape = Struct(f"{FOLDER}/shape.cuh", "Shape", SampleAxis=SAMPLE_AXIS, RANK=len(axes))
    return shape(axis=tuple(SAMPLE_AXIS(**axis._asdict()) for axis in axes))


class Exactness(NamedTuple):
    """For integers whose range decides which kernels run. The members are those of ``Lags``."""

    limit: float = 0
    range_at: int = 0
    passes: int = 1
    this_pass: int = 0


@dataclass(frozen=True)
class Job:
    """A problem, where its arrays are, and the plan that is being made for it."""

    problem: Problem
    gpu: Gpu
    plan: Plan
    pointers: tuple[Pointer, Pointer, Pointer]  # x, h and y.
    exactness: Exactness = Exactness()  # noqa: RUF009
    # With several axes of taps: those, fastest first. The problem then has the products of their lengths.
    sample_axes: tuple[SampleAxis, ...] = ()

    @property
    def shape(self) -> tuple[SampleAxis, ...]:
        p = self.problem
        own = SampleAxis(p.x.length, p.h.length, p.first, p.y.length, p.x.step, p.h.step, p.y.step)
        return self.sample_axes or (own,)

    def kernels(self, file: str, *templates: tuple[object, ...]) -> list[KernelSource]:
        """Each is given by its name and the arguments that follow its types. They compile together."""
        p = self.problem
        total = "unsigned long long" if p.sum is dtypes.INT64 else p.sum.cuda  # Signed sums may not wrap.
        unit = str(p.x.step == p.y.step == 1).lower()
        types = f"halotile::Types<{p.x.dtype.cuda}, {p.h.dtype.cuda}, {p.y.dtype.cuda}, {total}, {unit}>"
        instances = [(name, types, *arguments) for name, *arguments in templates]
        return packaged_kernels(f"{FOLDER}/{file}.cuh", *instances)

    def launch(
        self,
        kernel: KernelSource,
        grid: tuple[int, int, int],
        threads: int,
        *constants: ctypes.Structure | int,
        rows: range | None = None,
        shared: int = 0,
    ) -> None:
        p, exact = self.problem, self.exactness
        rows = rows or range(p.rows)
        lags = _LAGS(
            length=p.x.length, taps=p.h.length, first=p.first, count=p.y.length,
            x_start=p.x.start, x_step=p.x.step, x_conjugated=p.x.conjugated,
            h_start=p.h.start, h_step=p.h.step, h_conjugated=p.h.conjugated,
            y_start=p.y.start, y_step=p.y.step,
            first_row=rows.start, rows=len(rows), rows_per_filter=p.rows // p.filters,
            exact_limit=exact.limit, range_at=exact.range_at, passes=exact.passes, this_pass=exact.this_pass,
            axes=len(p.axes), axis=tuple(_BATCH_AXIS(**axis._asdict()) for axis in reversed(p.axes)),
        )  # fmt: skip
        typed = (ctypes.c_int64(value) if isinstance(value, int) else value for value in constants)
        launch = Launch(kernel, grid, (threads, 1, 1), 4, (lags, *typed), shared)
        self.plan.add(launch, *self.pointers, SCRATCH)

    @property
    def scratch_budget(self) -> int:
        p = self.problem
        if self.sample_axes:
            # The full result of two volumes has four times their elements. In less room it takes much longer.
            growth = max(p.y.length / (p.x.length + p.h.length) / 2, 1)
            return max(int(4 * min(growth, 2) * p.input_bytes) - self.plan.scratch, 4_000_000)
        is_small = p.rows == 1 and p.h.length < 2048
        return max(0 if is_small else 4 * p.input_bytes, 1_000_000) - self.plan.scratch
