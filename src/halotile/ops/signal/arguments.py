"""The host's side of kernels/correlation.cuh."""

import ctypes
from dataclasses import dataclass

from halotile.ops.common.indexing import int64_fields
from halotile.ops.signal.problem import MAX_BATCH_AXES, Problem
from halotile.runtime import dtypes
from halotile.runtime.device import Launch
from halotile.runtime.gpus import Gpu
from halotile.runtime.sources import KernelSource, packaged_kernels
from halotile.runtime.steps import Pointer, Steps


class Lags(ctypes.Structure):
    _fields_ = (
        *int64_fields("length taps first count x_start x_step x_conjugated h_start h_step h_conjugated"),
        *int64_fields("y_start y_step first_row rows rows_per_filter"),
        ("exact_limit", ctypes.c_double),
        ("axes", ctypes.c_int64),
        ("axis", ctypes.c_int64 * 4 * MAX_BATCH_AXES),
    )


@dataclass(frozen=True)
class Job:
    """A problem, where its arrays are, and the steps that are being planned for it."""

    problem: Problem
    gpu: Gpu
    steps: Steps
    pointers: tuple[Pointer, Pointer, Pointer]  # x, h and y.
    exact_limit: float = 0

    def kernels(self, file: str, *templates: tuple[object, ...]) -> list[KernelSource]:
        """Each is given by its name and the arguments that follow its types. They compile together."""
        p = self.problem
        total = "unsigned long long" if p.sum is dtypes.INT64 else p.sum.cuda  # Signed sums may not wrap.
        unit = str(p.x.step == p.y.step == 1).lower()
        types = f"halotile::Types<{p.x.dtype.cuda}, {p.h.dtype.cuda}, {p.y.dtype.cuda}, {total}, {unit}>"
        instances = [(name, types, *arguments) for name, *arguments in templates]
        return packaged_kernels(f"ops/signal/kernels/{file}.cuh", *instances)

    def launch(
        self,
        kernel: KernelSource,
        grid: tuple[int, int, int],
        threads: int,
        *constants: ctypes.Structure | int,
        rows: range | None = None,
        shared: int = 0,
    ) -> None:
        p = self.problem
        rows = rows or range(p.rows)
        lags = Lags(p.x.length, p.h.length, p.first, p.y.length, p.x.start, p.x.step, p.x.conjugated)
        lags.h_start, lags.h_step, lags.h_conjugated = p.h.start, p.h.step, p.h.conjugated
        lags.y_start, lags.y_step, lags.exact_limit = p.y.start, p.y.step, self.exact_limit
        lags.first_row, lags.rows, lags.rows_per_filter = rows.start, len(rows), p.rows // p.filters
        lags.axes, lags.axis[: len(p.axes)] = len(p.axes), [tuple(axis) for axis in reversed(p.axes)]
        typed = (ctypes.c_int64(value) if isinstance(value, int) else value for value in constants)
        launch = Launch(kernel, grid, (threads, 1, 1), 4, (lags, *typed), shared)
        self.steps.add(launch, *self.pointers, self.steps.scratch)

    @property
    def scratch_budget(self) -> int:
        p = self.problem
        is_small = p.rows == 1 and p.h.length < 2048
        return max(0 if is_small else 4 * p.input_bytes, 1_000_000) - self.steps.reserved
