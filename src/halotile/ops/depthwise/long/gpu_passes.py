"""Transforms in three passes: the launches of kernels/passes.cuh, and their times on an H100."""

import ctypes
from collections.abc import Iterator
from functools import partial

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.long.cuts import cuts
from halotile.ops.depthwise.long.gpu_job import ROUND_BYTES, Block, Job
from halotile.ops.depthwise.long.sums import FILTER, MEMBER, Sums
from halotile.runtime.plans import SCRATCH, Candidate, Plan, Pointer

_BITS = range(14, 24)
_LEAST_HEIGHT_BITS, _ROW_BITS = 4, 12
_TALL_BITS = 8  # From this height on, a strip takes a larger block, so that it is a sector wide.
# For a point in float32: a pass that reads or writes the scratch memory, and a transform of its row.
_PASS, _ROW_TRANSFORM, _LAUNCH = 2.75e-6, 0.85e-6, 3.5  # Microseconds.


def candidates(plan: Plan, sums: Sums, flag: Pointer) -> Iterator[Candidate]:
    for bits in _BITS:
        jobs = [Job(sums, cut) for cut in cuts(sums, 2 << bits)]
        # With both, each pair of a tile and a partition would take a matrix.
        able = [job for job in jobs if bits == _BITS[-1] or min(job.cut.tiles, job.cut.partitions) == 1]
        for is_stored in (True, False) if able else ():
            job = min(able, key=lambda own: _microseconds(own, True))
            name = f"convolve_rows {1 << bits}" + ("" if is_stored else " with its filter")
            yield Candidate(name, _microseconds(job, is_stored), partial(_add, plan, job, is_stored, flag))
        if jobs[0].cut.is_whole:
            return


def _most_rows(job: Job) -> int:
    return max(ROUND_BYTES // (job.cut.tiles * job.products * job.transform_bytes), 1)


def _microseconds(job: Job, is_stored: bool) -> float:
    of_a, of_b = job.tiles * job.products, job.spectra
    passes = 2 * (of_a + job.tiles) + of_b * (4 if is_stored else 2)
    transforms = of_a + job.tiles + (of_b if is_stored else of_a)
    rounds = ceil_div(job.sums.extents[FILTER] * job.sums.extents[MEMBER], _most_rows(job))
    each = (passes * _PASS + transforms * _ROW_TRANSFORM) * job.sums.real.size / 4
    return each * job.points + rounds * (4 + is_stored) * _LAUNCH


def _add(plan: Plan, job: Job, is_stored: bool, flag: Pointer) -> None:
    bits, real = job.points.bit_length() - 1, job.sums.real
    row_bits = min(bits - _LEAST_HEIGHT_BITS, _ROW_BITS)
    height_bits = bits - row_bits
    columns = Block(13 if height_bits >= _TALL_BITS else 12, real.size)
    rows = Block(row_bits, real.size, not is_stored, job.products > 1)
    strip = f"halotile::Strip<{height_bits}, {row_bits}, {columns.bits - height_bits}>"
    strips, height = 1 << (bits - columns.bits), ctypes.c_int32(height_bits)

    rounds = list(job.rounds(_most_rows(job)))
    of_a = SCRATCH.moved(plan.reserve(rounds[0].tiles * job.products * job.transform_bytes))
    of_b = SCRATCH.moved(plan.reserve(rounds[0].spectra * job.transform_bytes))
    transformed = None
    for own in rounds:
        a, b, out, struct = own.a, own.b, own.out, own.struct()
        if own.sums.b != transformed:  # A filter's members may take several rounds.
            transformed = own.sums.b
            kernel = "split_columns", b.cuda_type, False, strip
            columns.launch(plan, "passes", kernel, own.spectra * strips, [*b.pointers, flag, of_b], struct)
            if is_stored:
                Block(row_bits, real.size).launch(
                    plan,
                    "passes",
                    ("row_spectra", real.cuda, row_bits),
                    own.spectra << height_bits,
                    [of_b],
                    height,
                )
        kernel = "split_columns", a.cuda_type, True, strip
        columns.launch(
            plan, "passes", kernel, own.tiles * own.products * strips, [*a.pointers, flag, of_a], struct
        )
        rows.launch(
            plan, "passes", ("convolve_rows", real.cuda, row_bits, is_stored, rows.keeps_sums),
            own.tiles << height_bits, [of_a, of_b], height, struct,
        )  # fmt: skip
        joining = "join_columns", real.cuda, out.cuda_type, strip
        columns.launch(plan, "passes", joining, own.tiles * strips, [of_a, *out.pointers], struct)
