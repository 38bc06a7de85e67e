"""Choosing among the correlation kernels, by their estimated times."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from halotile.ops.filters.problem import Problem as FilterProblem
from halotile.ops.signal import gpu_direct, gpu_fft, gpu_pearson
from halotile.ops.signal.arguments import Job
from halotile.ops.signal.problem import Problem, exact_limit
from halotile.plan import grids
from halotile.runtime import dtypes
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import Candidate, Plan, Pointer

_THREADS = 256


def add_steps(plan: Plan, p: Problem, as_filter: FilterProblem) -> None:
    assert plan.gpu
    job = Job(p, plan.gpu, plan, (Pointer(p.is_swapped), Pointer(not p.is_swapped), Pointer(2)))
    if p.normalize:
        gpu_pearson.add_steps(job, _add_sums)
    else:
        _add_sums(job, gpu_direct.tile_candidates(plan, p, as_filter))


def _add_sums(job: Job, others: Sequence[Candidate] = ()) -> int:
    """Returns how many outputs share the error of one loud sample, or 0 if each has only its own window's."""
    p, candidates, unguarded = job.problem, [*others], {}
    directs = gpu_direct.candidates(job)
    if p.method != "fft":
        candidates += [
            Candidate(way.kernel, way.microseconds, functools.partial(way.add_to, job)) for way in directs
        ]
    if p.method != "direct":
        in_floats = replace(job, problem=replace(p, sum=dtypes.FLOAT64)) if p.sum is dtypes.INT64 else job
        for way in gpu_fft.candidates(in_floats):
            add = (
                functools.partial(way.add_to, job)
                if in_floats is job
                else functools.partial(_add_exact, job, in_floats, way, min(directs))
            )
            candidates.append(Candidate(way.name, way.microseconds, add))
            unguarded[way.name] = way.unguarded_outputs(p)
    return unguarded.get(job.plan.choose(candidates).name, 0)


def _add_exact(
    job: Job, in_floats: Job, fft: gpu_fft.Fused | gpu_fft.Long, direct: gpu_direct.Direct
) -> None:
    """For integers. Their range, which only the GPU learns, rules one of the two out."""
    p = job.problem
    job.plan.reserve(16)
    clear, measure = in_floats.kernels("range", ("clear_range",), ("measure_range",))
    in_floats.launch(clear, (1, 1, 1), WARP)
    in_floats.launch(measure, grids.striding(job.gpu, p.rows * p.x.length, _THREADS), _THREADS)
    limit = exact_limit(fft.size, p.h.length) / math.sqrt(fft.partitions)
    fft.add_to(replace(in_floats, exact_limit=limit))
    direct.add_to(replace(job, exact_limit=limit))
