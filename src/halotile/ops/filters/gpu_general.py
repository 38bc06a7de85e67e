"""The launches of kernels/general.cuh, which take any filter."""

import ctypes
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from halotile.ops.common.indexing import DIVISOR_LIMIT, DIVISORS, ceil_div, divisor
from halotile.ops.filters.gpu_arguments import FOLDER, Job
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import NULL, SCRATCH, Candidate, Plan
from halotile.runtime.sources import KernelSource, packaged_kernels
from halotile.runtime.structs import Struct

_FILE = f"{FOLDER}/general.cuh"
_SPREADING = Struct(_FILE, "Spreading")
_THREADS, _PIECE_TAPS, _LEAST_PIECES = 128, 2048, 2
_LAUNCH_MICROSECONDS, _BYTES_A_MICROSECOND = 2.5, 2.5e6
_THREADS_AN_SM = 1024  # That fill it.
_INSTRUCTIONS_A_MICROSECOND = 1.5e5  # On one SM, counted for each thread.
_PER_OUTPUT, _PER_LINE, _PER_PIECE, _PER_TERM = 80, 50, 120, 10


def candidates(plan: Plan, job: Job) -> list[Candidate]:
    windows = job.tap_order or (0,)
    if not job.is_ordered:  # The order is free, so the longest line of taps goes innermost.
        windows = tuple(sorted(windows, key=lambda a: (min(job.axes[a].taps, WARP), -abs(job.axes[a].x))))
    line = job.axes[windows[-1]].taps
    each = _PER_OUTPUT + job.taps * (_PER_LINE / line + _PER_TERM + job.product_cost)
    found = [
        Candidate("filter_general", _time(plan, job, job.outputs, each), partial(_add, plan, job, windows))
    ]
    if job.taps >= WARP and not job.is_ordered:
        found.append(_spread(plan, job, windows))
    return found


def _time(plan: Plan, job: Job, threads: int, instructions: float) -> float:
    """A GPU that is not full takes as long as a half-full one."""
    assert plan.gpu
    an_sm = max(threads / plan.gpu.sms, _THREADS_AN_SM / 2)
    return _LAUNCH_MICROSECONDS + max(
        an_sm * instructions / _INSTRUCTIONS_A_MICROSECOND, job.least_bytes / _BYTES_A_MICROSECOND
    )


def _add(plan: Plan, job: Job, windows: Sequence[int]) -> None:
    (kernel,), numbering = _kernels(job, windows, "filter_general")
    pointers, filtering = job.arguments(plan, job.problem.filter.values)
    grid = grids.covering(job.outputs, _THREADS)
    plan.add(Launch(kernel, grid, (_THREADS, 1, 1), len(pointers), (filtering, numbering)), *pointers)


def _spread(plan: Plan, job: Job, windows: Sequence[int]) -> Candidate:
    assert plan.gpu
    line = job.axes[windows[-1]].taps
    line_pieces = ceil_div(line, _PIECE_TAPS)
    pieces = job.taps // line * line_pieces
    filling = ceil_div(2 * plan.gpu.sms * _THREADS_AN_SM // WARP, job.outputs)
    parts = max(min(filling, pieces // _LEAST_PIECES), 1)
    spreading = _SPREADING(parts=parts, pieces=pieces, piece_taps=_PIECE_TAPS, line_pieces=line_pieces)

    def add() -> None:
        (main, adding), numbering = _kernels(job, windows, "filter_spread", "add_spread_parts")
        pointers, filtering = job.arguments(plan, job.problem.filter.values)
        size = parts * job.outputs * job.problem.sum.size
        pointers = SCRATCH.moved(plan.reserve(size)) if parts > 1 else NULL, *pointers
        for kernel, warps in ((main, parts * job.outputs), (adding, job.outputs if parts > 1 else 0)):
            grid, constants = grids.covering(warps * WARP, _THREADS), (filtering, numbering, spreading)
            plan.add(Launch(kernel, grid, (_THREADS, 1, 1), len(pointers), constants), *pointers)

    a_piece = _PER_PIECE + math.ceil(line / line_pieces / WARP) * (_PER_TERM + job.product_cost)
    time = _time(plan, job, parts * job.outputs * WARP, _PER_OUTPUT + pieces / parts * a_piece)
    return Candidate("filter_spread", time + _LAUNCH_MICROSECONDS * (parts > 1), add)


def _kernels(job: Job, windows: Sequence[int], *names: str) -> tuple[list[KernelSource], Any]:
    """With their Numbering."""
    bits = 32 if job.outputs < DIVISOR_LIMIT - _THREADS else 64
    index, index_type = ("unsigned", ctypes.c_uint32) if bits == 32 else ("size_t", ctypes.c_uint64)
    numbering = Struct(_FILE, "Numbering", outputs=DIVISORS[bits], Index=index_type, AXES=len(job.axes))(
        outputs=tuple(divisor(axis.outputs, bits) for axis in job.axes),
        count=job.outputs,
        windows=tuple(windows),
    )
    instances = [(name, job.types, len(windows), index, _THREADS) for name in names]
    return packaged_kernels(_FILE, *instances), numbering
