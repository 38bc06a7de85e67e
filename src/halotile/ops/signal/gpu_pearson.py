"""The launches of ``normalize=True``, round those of the sums. See kernels/pearson.cuh."""

import math
from collections.abc import Callable
from dataclasses import replace

from halotile.ops.common.indexing import ceil_div
from halotile.ops.signal.arguments import FOLDER, Job
from halotile.ops.signal.problem import Operand
from halotile.plan import grids
from halotile.runtime import dtypes
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import SCRATCH
from halotile.runtime.sources import asserting
from halotile.runtime.structs import Struct
from halotile.runtime.view import dense_strides

_THREADS, _RUN = 256, 16
_KERNELS = (
    "measure_signal", "measure_filter", "centre_filter", "measure_groups", "divide_by_norms", "redo_doubtful",
)  # fmt: skip


_TABLE = Struct(f"{FOLDER}/pearson.cuh", "Table")


def add_steps(job: Job, add_sums: Callable[[Job], int]) -> None:
    """``add_sums`` gives the outputs whose errors follow one loudest sample, or 0 if each has its own."""
    p, plan = job.problem, job.plan
    taps, count, moments_bytes = p.h.length, p.y.length, 2 * p.sum.size + 16
    chunk = max(math.isqrt(taps), 512)  # Balances a window's loose samples against its chunks.
    x_chunks, h_chunks = ceil_div(p.x.length, chunk) if taps >= chunk else 0, ceil_div(taps, chunk)
    runs = p.rows * ceil_div(count, min(taps, _RUN))
    table = {
        "chunk": chunk,
        "x_chunks": x_chunks,
        "h_chunks": h_chunks,
        "filters": p.filters,
        "x_moments_at": plan.reserve(p.rows * x_chunks * moments_bytes),
        "chunk_loudness_at": plan.reserve(p.rows * x_chunks * 4),
        "h_moments_at": plan.reserve(p.filters * h_chunks * moments_bytes),
        "centred_at": plan.reserve(p.filters * taps * p.sum.size),
        "sums_at": plan.reserve(p.rows * count * 4 if p.y.dtype.is_half else 0),
        "doubts_at": plan.reserve(runs),
        # These are known once the sums are planned.
        "group": 0,
        "groups": 0,
        "group_loudness_at": 0,
    }
    sizes = {f"sizeof(halotile::Moments<{p.sum.cuda}>)": moments_bytes, "halotile::RUN": _RUN}
    kernels = dict(zip(_KERNELS, job.kernels("pearson", *((name,) for name in _KERNELS)), strict=True))

    def launch(name: str, threads: int) -> None:
        job.launch(
            asserting(kernels[name], sizes), grids.covering(threads, _THREADS), _THREADS, _TABLE(**table)
        )

    launch("measure_signal", p.rows * x_chunks * WARP)
    launch("measure_filter", p.filters * h_chunks * WARP)
    launch("centre_filter", p.filters * h_chunks * WARP)
    if group := add_sums(_with_centred_filters(job, table["centred_at"], table["sums_at"])):
        groups = ceil_div(count, group)
        table |= {"group": group, "groups": groups, "group_loudness_at": plan.reserve(p.rows * groups * 4)}
        launch("measure_groups", p.rows * groups * WARP)
    launch("divide_by_norms", runs)
    launch("redo_doubtful", grids.striding(job.gpu, runs * WARP, _THREADS)[0] * _THREADS)


def _with_centred_filters(job: Job, centred_at: int, sums_at: int) -> Job:
    p = job.problem
    taps, count = p.h.length, p.y.length
    of_filters = dense_strides([*(axis.extent if axis.h else 1 for axis in p.axes), taps])
    axes = [axis._replace(h=axis.h and stride) for axis, stride in zip(p.axes, of_filters, strict=False)]
    y, y_pointer = p.y, job.pointers[2]
    if p.y.dtype.is_half:
        y, y_pointer = Operand(dtypes.FLOAT32, count, 1), SCRATCH.moved(sums_at)
        of_rows = dense_strides([*(axis.extent for axis in axes), count])
        axes = [axis._replace(y=stride) for axis, stride in zip(axes, of_rows, strict=False)]
    centred = replace(p, h=Operand(p.sum, taps, 1), y=y, axes=tuple(axes))
    return replace(job, problem=centred, pointers=(job.pointers[0], SCRATCH.moved(centred_at), y_pointer))
