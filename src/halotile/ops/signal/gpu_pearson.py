"""The launches of ``normalize=True``, round those of the sums. See kernels/pearson.cuh."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import replace

from halotile.ops.common.indexing import ceil_div, int64_fields
from halotile.ops.signal.arguments import Job
from halotile.ops.signal.problem import Operand
from halotile.plan import grids
from halotile.runtime import dtypes
from halotile.runtime.gpus import WARP
from halotile.runtime.view import dense_strides

_THREADS, _RUN = 256, 16
_KERNELS = (
    "measure_signal", "measure_filter", "centre_filter", "measure_groups", "divide_by_norms", "redo_doubtful",
)  # fmt: skip


class _Table(ctypes.Structure):
    _fields_ = (
        *int64_fields("chunk x_chunks h_chunks filters group groups"),
        *int64_fields(
            "x_moments_at h_moments_at chunk_loudness_at group_loudness_at centred_at sums_at doubts_at"
        ),
    )


def add_steps(job: Job, add_sums: Callable[[Job], int]) -> None:
    """``add_sums`` gives the outputs whose errors follow one loudest sample, or 0 if each has its own."""
    p, steps = job.problem, job.steps
    taps, count, moments_bytes = p.h.length, p.y.length, 2 * p.sum.size + 16
    chunk = max(math.isqrt(taps), 512)  # Balances a window's loose samples against its chunks.
    x_chunks = ceil_div(p.x.length, chunk) if taps >= chunk else 0
    table = _Table(chunk=chunk, x_chunks=x_chunks, h_chunks=ceil_div(taps, chunk), filters=p.filters)
    runs = p.rows * ceil_div(count, min(taps, _RUN))
    table.x_moments_at = steps.reserve(p.rows * x_chunks * moments_bytes)
    table.chunk_loudness_at = steps.reserve(p.rows * x_chunks * 4)
    table.h_moments_at = steps.reserve(p.filters * table.h_chunks * moments_bytes)
    table.centred_at = steps.reserve(p.filters * taps * p.sum.size)
    table.doubts_at = steps.reserve(runs)
    kernels = dict(zip(_KERNELS, job.kernels("pearson", *((name,) for name in _KERNELS)), strict=True))

    def launch(name: str, threads: int) -> None:
        if threads:
            job.launch(
                kernels[name], grids.covering(threads, _THREADS), _THREADS, _Table.from_buffer_copy(table)
            )

    launch("measure_signal", p.rows * x_chunks * WARP)
    launch("measure_filter", p.filters * table.h_chunks * WARP)
    launch("centre_filter", p.filters * table.h_chunks * WARP)
    table.group = add_sums(_with_centred_filters(job, table))
    table.groups = ceil_div(count, table.group) if table.group else 0
    table.group_loudness_at = steps.reserve(p.rows * table.groups * 4)
    launch("measure_groups", p.rows * table.groups * WARP)
    launch("divide_by_norms", runs)
    launch("redo_doubtful", grids.striding(job.gpu, runs * WARP, _THREADS)[0] * _THREADS)


def _with_centred_filters(job: Job, table: _Table) -> Job:
    p, scratch = job.problem, job.steps.scratch
    taps, count = p.h.length, p.y.length
    of_filters = dense_strides([*(axis.extent if axis.h else 1 for axis in p.axes), taps])
    axes = [axis._replace(h=axis.h and stride) for axis, stride in zip(p.axes, of_filters, strict=False)]
    y, y_pointer = p.y, job.pointers[2]
    if p.y.dtype.is_half:
        table.sums_at = job.steps.reserve(p.rows * count * 4)
        y, y_pointer = Operand(dtypes.FLOAT32, count, 1), scratch.moved(table.sums_at)
        of_rows = dense_strides([*(axis.extent for axis in axes), count])
        axes = [axis._replace(y=stride) for axis, stride in zip(axes, of_rows, strict=False)]
    centred = replace(p, h=Operand(p.sum, taps, 1), y=y, axes=tuple(axes))
    return replace(
        job, problem=centred, pointers=(job.pointers[0], scratch.moved(table.centred_at), y_pointer)
    )
