"""Sums by FFT on a GPU: putting them in the kernels' three axes, and the choice among the kernels."""

import ctypes

from halotile.ops.common.indexing import DIVISOR_LIMIT, ceil_div
from halotile.ops.depthwise.long import gpu_blocks, gpu_passes, steps
from halotile.ops.depthwise.long.cuts import Cut
from halotile.ops.depthwise.long.gpu_job import Job, launch, source
from halotile.ops.depthwise.long.sums import Finish, Sums, length
from halotile.plan import grids
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import SCRATCH, Plan, Pointer

_MARKING_THREADS, _LONGEST_RUN = 256, 1 << 30
_ANY_CUT = Cut(size=2, tile_outputs=1, partition_taps=1, lead=0, tiles=1, partitions=1)  # For marking.


def add_sums(plan: Plan, sums: Sums) -> None:
    """A block transforms one row, so rows that are interleaved, as with channels last, are copied."""
    if steps.is_scattered(sums.a, sums.a_gate):
        sums = sums._replace(a=steps.copied(plan, sums.a, gate=sums.a_gate), a_gate=None)
    if steps.is_scattered(sums.b):
        sums = sums._replace(b=steps.copied(plan, sums.b))
    if not steps.is_scattered(sums.out, sums.finish.gate, sums.finish.residual):
        _add_in_place(plan, sums)
        return
    later = Finish(gate=sums.finish.gate, residual=sums.finish.residual)
    total = steps.room(plan, sums.out, sums.real if any(later) else None)
    _add_in_place(plan, sums._replace(out=total, finish=sums.finish._replace(gate=None, residual=None)))
    steps.add_finish(plan, sums.out, total, later)


def _add_in_place(plan: Plan, sums: Sums) -> None:
    # The earlier the outputs lie in a transform, the fewer of its points have to be read and written.
    sums = sums.trimmed()
    mirrored = sums.mirrored()
    flag = SCRATCH.moved(plan.reserve(4))
    launch(plan, "nonfinite", ("lower_flag", "unsigned"), 1, 1, [flag])
    for part in (mirrored if mirrored.shift < sums.shift else sums).in_three_axes():
        plan.choose([*gpu_blocks.candidates(plan, part, flag), *gpu_passes.candidates(plan, part, flag)])
        _add_marks(plan, part, flag)


def _add_marks(plan: Plan, sums: Sums, flag: Pointer) -> None:
    """See kernels/nonfinite.cuh."""
    assert plan.gpu
    run = min(length(sums.a), length(sums.b), length(sums.out), _LONGEST_RUN)
    for job in Job(sums, _ANY_CUT).rounds(DIVISOR_LIMIT - 1):
        a, b, out = source(sums, job.sums.a, job.sums.a_gate), source(sums, job.sums.b), job.sums.out
        warps = job.tiles * ceil_div(length(out), run)
        blocks, _, _ = grids.striding(plan.gpu, warps * WARP, _MARKING_THREADS)
        kernel = "mark_windows", a.cuda_type, b.cuda_type, out.form.dtype.cuda
        pointers, constants = [*a.pointers, *b.pointers, out.at, flag], (ctypes.c_int32(run), job.struct())
        launch(plan, "nonfinite", kernel, blocks, _MARKING_THREADS, pointers, *constants)
