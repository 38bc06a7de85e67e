"""Choosing among the correlation kernels, by their estimated times."""

import math
from dataclasses import replace

from halotile.ops.signal import gpu_direct, gpu_fft, gpu_pearson
from halotile.ops.signal.arguments import Job
from halotile.ops.signal.problem import Problem, exact_limit
from halotile.plan import grids
from halotile.runtime import dtypes
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.steps import Pointer, Steps

_THREADS = 256


def choose_steps(p: Problem, gpu: Gpu) -> Steps:
    steps = Steps(arrays=3)
    job = Job(p, gpu, steps, (Pointer(p.is_swapped), Pointer(not p.is_swapped), Pointer(2)))
    if p.normalize:
        gpu_pearson.add_steps(job, _add_sums)
    else:
        _add_sums(job)
    return steps


def _add_sums(job: Job) -> int:
    """Returns how many outputs share the error of one loud sample, or 0 if each has only its own window's."""
    p = job.problem
    direct = gpu_direct.quickest(job)
    in_floats = replace(job, problem=replace(p, sum=dtypes.FLOAT64)) if p.sum is dtypes.INT64 else job
    fft = None if p.method == "direct" else gpu_fft.quickest(in_floats)
    if fft is None or (p.method == "auto" and direct.microseconds <= fft.microseconds):
        direct.add_to(job)
        return 0
    if in_floats is job:
        fft.add_to(job)
        return fft.unguarded_outputs(p)

    job.steps.reserve(16)
    clear, measure = in_floats.kernels("range", ("clear_range",), ("measure_range",))
    in_floats.launch(clear, (1, 1, 1), WARP)
    in_floats.launch(measure, grids.striding(job.gpu, p.rows * p.x.length, _THREADS), _THREADS)
    limit = exact_limit(fft.size, p.h.length) / math.sqrt(fft.partitions)
    fft.add_to(replace(in_floats, exact_limit=limit))
    direct.add_to(replace(job, exact_limit=limit))
    return 0
