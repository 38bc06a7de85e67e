"""Transforms that fit in a block: the launches of kernels/blocks.cuh, and their times on an H100."""

from collections.abc import Iterator
from functools import partial

from halotile.ops.common.indexing import DIVISOR_LIMIT, ceil_div
from halotile.ops.depthwise.long import steps
from halotile.ops.depthwise.long.cuts import cuts
from halotile.ops.depthwise.long.gpu_job import ROUND_BYTES, Block, Job
from halotile.ops.depthwise.long.sums import FILTER, MEMBER, TERM, Finish, Sums, length
from halotile.runtime.gpus import Gpu
from halotile.runtime.plans import NULL, SCRATCH, Candidate, Plan, Pointer

_BITS = range(9, 14)
_POINTS_PER_MICROSECOND = 5.3e5  # One way, in float32.
_COST_OF_THE_LARGEST, _COST_OF_HOLDING_TWO, _COST_OF_PARTITIONS = 1.35, 1.05, 1.4
_BYTES_PER_MICROSECOND = 6e6  # What moving them adds, since most of it overlaps with the transforms.
_TRANSFORM_ALONE, _LAUNCH = 1.2, 2.5  # Microseconds.
_LEAST_PER_SHARE = 4  # Products.


def candidates(plan: Plan, sums: Sums, flag: Pointer) -> Iterator[Candidate]:
    assert plan.gpu
    for bits in _BITS:
        jobs = [Job(sums, cut) for cut in cuts(sums, 2 << bits)]
        for is_stored in (True, False):
            able = [
                job
                for job in jobs
                if job.products < DIVISOR_LIMIT and _block(job, is_stored).per_sm(plan.gpu)
            ]
            timed = [(_microseconds(plan.gpu, job, is_stored), job) for job in able]
            if timed:
                time, job = min(timed, key=lambda pair: pair[0])
                name = f"convolve_segments {1 << bits}" + ("" if is_stored else " with its filter")
                yield Candidate(name, time, partial(_add, plan, job, is_stored, flag))
        if jobs[0].cut.is_whole:
            return


def _block(job: Job, is_stored: bool) -> Block:
    has_many = job.products > 1
    return Block(job.points.bit_length() - 1, job.sums.real.size, not is_stored, has_many)


def _shares(gpu: Gpu, job: Job, block: Block) -> int:
    """Tiles that are too few to fill the GPU divide their products among several blocks."""
    shares = max(min(gpu.sms * block.per_sm(gpu) // job.tiles, job.products // _LEAST_PER_SHARE), 1)
    return ceil_div(job.products, ceil_div(job.products, shares))


def _microseconds(gpu: Gpu, job: Job, is_stored: bool) -> float:
    sums, block = job.sums, _block(job, is_stored)
    shares, rows = _shares(gpu, job, block), sums.extents[FILTER] * sums.extents[MEMBER]
    for_a_product = 1 if is_stored else 2
    transforms = rows * sums.extents[TERM] * job.cut.products(sums) * for_a_product + job.tiles * shares
    moved = sum(array.form.size * array.form.dtype.size for array in (sums.a, sums.b, sums.out))
    if is_stored:
        transforms, moved = transforms + job.spectra, moved + 3 * job.spectra * job.transform_bytes
    weight = sums.real.size / 4 * (_COST_OF_THE_LARGEST if block.bits == _BITS[-1] else 1)
    weight *= _COST_OF_PARTITIONS if job.cut.partitions > 1 else 1
    busy = transforms * job.points * weight * (1 if is_stored else _COST_OF_HOLDING_TWO)
    longest = (ceil_div(job.products, shares) * for_a_product + 1) * weight * _TRANSFORM_ALONE
    launches = 1 + is_stored + (shares.bit_length() + 1 if shares > 1 else 0)
    return max(busy / _POINTS_PER_MICROSECOND + moved / _BYTES_PER_MICROSECOND, longest) + launches * _LAUNCH


def _add(plan: Plan, job: Job, is_stored: bool, flag: Pointer) -> None:
    assert plan.gpu
    block, whole = _block(job, is_stored), job.sums
    shares, share_step = _shares(plan.gpu, job, block), 0
    if shares > 1:
        parts = steps.room(plan, whole.out, whole.real, (*whole.extents[:TERM], shares, length(whole.out)))
        job = job._replace(sums=whole._replace(out=parts.along(TERM, 0, 1), finish=Finish()))
        share_step = parts.form.strides[TERM]

    rows = (DIVISOR_LIMIT - 1) // job.cut.tiles
    if is_stored:
        filters = max(ROUND_BYTES // (job.products * job.transform_bytes), 1)
        rows = min(rows, filters * whole.extents[MEMBER])
    rounds = list(job.rounds(max(rows, 1)))
    spectra = SCRATCH.moved(plan.reserve(rounds[0].spectra * job.transform_bytes)) if is_stored else NULL
    for own in rounds:
        a, b, out, struct = own.a, own.b, own.out, own.struct(shares, share_step)
        if is_stored:
            kernel = "filter_spectra", b.cuda_type, block.bits
            Block(block.bits, block.real_bytes).launch(
                plan, "blocks", kernel, own.spectra, [*b.pointers, flag, spectra], struct
            )
        types = a.cuda_type, b.cuda_type, out.cuda_type
        block.launch(
            plan, "blocks", ("convolve_segments", *types, block.bits, is_stored, block.keeps_sums),
            own.tiles * shares, [*a.pointers, *b.pointers, *out.pointers, flag, spectra], struct,
        )  # fmt: skip
    if shares > 1:
        steps.add_finish(plan, whole.out, steps.folded(plan, parts, TERM), whole.finish)
