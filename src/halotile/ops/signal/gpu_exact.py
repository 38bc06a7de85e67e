"""Exact sums of integers through float64 FFTs. See kernels/digits.cuh and correlation.cuh."""

import functools
from collections.abc import Callable
from dataclasses import replace

from halotile.ops.signal.arguments import Exactness, Job, shape_struct
from halotile.ops.signal.gpu_direct import LAUNCH_MICROSECONDS
from halotile.ops.signal.transforms import STRIDING_THREADS, Way
from halotile.plan import grids
from halotile.runtime import dtypes
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import Candidate

_MOST_PASSES = 4
_ELEMENTS_MEASURED_PER_MICROSECOND, _PRODUCTS_PER_MICROSECOND = 2.5e5, 1.5e6
_COST_OF_A_SKIPPED_PASS = 0.1


def in_floats(job: Job) -> Job:
    """What the FFT is planned for."""
    p = job.problem
    return replace(job, problem=replace(p, sum=dtypes.FLOAT64)) if p.sum is dtypes.INT64 else job


def candidate(job: Job, fft: Way, direct: tuple[float, Callable[[Job], None]] | None = None) -> Candidate:
    """``direct`` has the time of a direct sum, and adds it. It runs if no split of the samples is exact."""
    p = job.problem
    if p.sum is not dtypes.INT64:
        return Candidate(fft.name, fft.microseconds, functools.partial(fft.add_to, job))
    limit = fft.exact_limit
    needed = _passes_needed(_largest(p.x.dtype), _largest(p.h.dtype), limit)
    if needed == 1:
        return Candidate(fft.name, fft.microseconds, functools.partial(fft.add_to, in_floats(job)))
    plainly = p.rows * p.y.length * p.h.length / _PRODUCTS_PER_MICROSECOND, _add_plain_sums
    direct_time, add_direct = direct or plainly
    # Passes that are ruled out take some time too, so they are only launched where they could save much.
    passes = min(needed, _MOST_PASSES) if direct_time > 2 * _MOST_PASSES * fft.microseconds else 1

    def add() -> None:
        exactness = Exactness(limit, job.plan.reserve(16), passes)
        _add_measuring(replace(in_floats(job), exactness=exactness))
        start = job.plan.scratch
        for this_pass in range(passes):
            job.plan.scratch = start  # They take turns with the same memory.
            fft.add_to(replace(in_floats(job), exactness=exactness._replace(this_pass=this_pass)))
        if needed > passes:
            add_direct(replace(job, exactness=exactness))

    time = fft.microseconds * (1 + _COST_OF_A_SKIPPED_PASS * (passes - 1))
    time += p.rows * p.x.length / _ELEMENTS_MEASURED_PER_MICROSECOND + 3 * LAUNCH_MICROSECONDS
    # Wide types mostly hold small values, but 16 bits are often all in use.
    x, h = (min(_largest(own.dtype), 1 << 15) for own in (p.x, p.h))
    time += direct_time if _passes_needed(x, h, limit) > _MOST_PASSES else 0
    return Candidate(fft.name, time, add)


def _largest(dtype: dtypes.DType) -> int:
    if dtype is dtypes.BOOL:
        return 1
    bits = 8 * dtype.size
    return (1 << bits) - 1 if dtype.name.startswith("u") else 1 << bits - 1


def _passes_needed(x: int, h: int, limit: float) -> int:
    """As ``Range::passes_needed``."""
    x_digit, h_digit = (1 << largest.bit_length() // 2 for largest in (x, h))
    products = {1: x * h, 2: x_digit * h, 4: x_digit * h_digit}
    return next((passes for passes, product in products.items() if product <= limit), _MOST_PASSES + 1)


def _add_measuring(job: Job) -> None:
    p, rank, shape = job.problem, len(job.shape), shape_struct(job.shape)
    clear, measure = job.kernels("range", ("clear_range", rank), ("measure_range", rank))
    job.launch(clear, (1, 1, 1), WARP, shape)
    job.launch(
        measure, grids.striding(job.gpu, p.rows * p.x.length, STRIDING_THREADS), STRIDING_THREADS, shape
    )


def _add_plain_sums(job: Job) -> None:
    p = job.problem
    (kernel,) = job.kernels("range", ("sum_integers", len(job.shape)))
    lanes = WARP if job.shape[0].taps >= 4 * WARP else 1
    grid = grids.striding(job.gpu, p.rows * p.y.length * lanes, STRIDING_THREADS)
    job.launch(kernel, grid, STRIDING_THREADS, shape_struct(job.shape), lanes)
