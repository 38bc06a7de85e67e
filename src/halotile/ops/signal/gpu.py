"""Choosing among the correlation kernels, by their estimated times."""

import functools
from collections.abc import Sequence

from halotile.ops.filters.problem import Problem as FilterProblem
from halotile.ops.signal import gpu_direct, gpu_exact, gpu_fft, gpu_pearson
from halotile.ops.signal.arguments import Job
from halotile.ops.signal.problem import Problem
from halotile.runtime.plans import Candidate, Plan, Pointer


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
        direct = min(directs)
        for way in gpu_fft.candidates(gpu_exact.in_floats(job)):
            candidates.append(gpu_exact.candidate(job, way, (direct.microseconds, direct.add_to)))
            unguarded[way.name] = way.unguarded_outputs(p)
    return unguarded.get(job.plan.choose(candidates).name, 0)
