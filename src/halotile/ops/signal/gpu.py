"""Choosing among the correlation kernels, by their estimated times."""

import ctypes
import math
from dataclasses import replace

from halotile.ops.common.indexing import ceil_div, int64_fields
from halotile.ops.signal import gpu_direct, gpu_fft
from halotile.ops.signal.arguments import Job
from halotile.ops.signal.problem import Operand, Problem, exact_limit
from halotile.plan import grids
from halotile.runtime import dtypes
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.steps import Pointer, Steps
from halotile.runtime.view import dense_strides

_THREADS = 256
_PEARSON_RUN = 16


class _Table(ctypes.Structure):
    _fields_ = int64_fields("chunk x_chunks h_chunks filters table_at centred_at sums_at")


def choose_steps(p: Problem, gpu: Gpu) -> Steps:
    steps = Steps(arrays=3)
    job = Job(p, gpu, steps, (Pointer(p.is_swapped), Pointer(not p.is_swapped), Pointer(2)))
    if p.normalize:
        _pearson(job)
    else:
        _sums(job)
    return steps


def _sums(job: Job) -> None:
    p = job.problem
    direct = gpu_direct.quickest(job)
    if p.method == "direct":
        return direct.add_to(job)
    in_floats = replace(job, problem=replace(p, sum=dtypes.FLOAT64)) if p.sum is dtypes.INT64 else job
    fft = gpu_fft.quickest(in_floats)
    if p.method == "auto" and direct.microseconds <= fft.microseconds:
        return direct.add_to(job)
    if in_floats is job:
        return fft.add_to(job)

    job.steps.reserve(16)
    clear, measure = in_floats.kernels("range", ("clear_range",), ("measure_range",))
    in_floats.launch(clear, (1, 1, 1), WARP)
    in_floats.launch(measure, grids.striding(job.gpu, p.rows * p.x.length, _THREADS), _THREADS)
    limit = exact_limit(fft.size, p.h.length) / math.sqrt(fft.partitions)
    fft.add_to(replace(in_floats, exact_limit=limit))
    return direct.add_to(replace(job, exact_limit=limit))


def _pearson(job: Job) -> None:
    p, steps = job.problem, job.steps
    taps, count = p.h.length, p.y.length
    chunk = max(math.isqrt(taps), 512)  # Balances a window's loose samples against its chunks.
    table = _Table(chunk, p.x.length // chunk * (taps >= chunk), taps // chunk, p.filters)
    entries = p.rows * table.x_chunks + p.filters * table.h_chunks
    table.table_at = steps.reserve(entries * 3 * p.sum.size)
    table.centred_at = steps.reserve(p.filters * taps * p.sum.size)

    of_filters = dense_strides([*(axis.extent if axis.h else 1 for axis in p.axes), taps])
    axes = [axis._replace(h=axis.h and stride) for axis, stride in zip(p.axes, of_filters, strict=False)]
    y, y_pointer = p.y, job.pointers[2]
    if p.y.dtype.size == 2:
        table.sums_at = steps.reserve(p.rows * count * 4)
        y, y_pointer = Operand(dtypes.FLOAT32, count, 1), steps.scratch.moved(table.sums_at)
        of_rows = dense_strides([*(axis.extent for axis in axes), count])
        axes = [axis._replace(y=stride) for axis, stride in zip(axes, of_rows, strict=False)]

    tabulate, centre, divide = job.kernels("pearson", ("tabulate",), ("centre_filter",), ("divide_by_norms",))
    if entries:
        job.launch(tabulate, grids.covering(entries, _THREADS // WARP), _THREADS, table)
    job.launch(centre, grids.covering(p.filters * ceil_div(taps, _PEARSON_RUN), _THREADS), _THREADS, table)
    centred = replace(p, h=Operand(p.sum, taps, 1), y=y, axes=tuple(axes))
    pointers = job.pointers[0], steps.scratch.moved(table.centred_at), y_pointer
    _sums(replace(job, problem=centred, pointers=pointers))
    runs = p.rows * ceil_div(count, min(taps, _PEARSON_RUN))
    job.launch(divide, grids.covering(runs, _THREADS), _THREADS, table)
