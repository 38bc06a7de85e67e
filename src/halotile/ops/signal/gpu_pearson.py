"""The launches of ``normalize=True`` along one axis, round those of the sums."""

from collections.abc import Callable
from dataclasses import replace

from halotile.ops.signal.arguments import Job
from halotile.ops.signal.pearson import matching, norms, steps
from halotile.ops.signal.pearson.match import Array, Axis, Match, Peaks, match_of
from halotile.ops.signal.problem import Operand
from halotile.runtime.plans import Candidate, Plan

_BYTES_PER_MICROSECOND = 3e6
# The plain sums' estimates are for even data. Gaps and events slow their transforms, but not matching's.
_UNEVEN_DATA = 1.35


def add_steps(job: Job, add_sums: Callable[[Job], int]) -> None:
    """``add_sums`` gives the outputs whose errors follow one loudest sample, or 0 if each has its own."""
    p, m = job.problem, _match(job)
    centred = _with_centred_filters(job, m)

    def sum_and_divide() -> None:
        group = add_sums(centred)
        norms.add_division(m, steps.add_peaks_of_groups(m, group) if group else Peaks())

    # Both ways make the norms, but this one also reads and writes y once more.
    trial = Plan(job.gpu)
    add_sums(replace(centred, plan=trial))
    time = _UNEVEN_DATA * trial.choices[-1].estimates[trial.choices[-1].chosen]
    time += p.rows * p.y.length * (1 + bool(m.shared)) * m.kept.dtype.size / _BYTES_PER_MICROSECOND
    in_one_kernel = None if p.method == "direct" else matching.candidate(m)

    steps.add_centring(m)
    job.plan.choose([Candidate("sums, then norms", time, sum_and_divide), in_one_kernel])
    steps.add_redoing(m)


def _match(job: Job) -> Match:
    p = job.problem
    axes = [Axis(axis.extent, axis.x, axis.h, axis.y) for axis in p.axes]
    axes.append(Axis(p.y.length, p.x.step, p.h.step, p.y.step, p.h.length, p.x.length, p.first))
    x, h, y = (
        Array(at.moved(own.start * own.dtype.size), own.dtype, own.conjugated)
        for own, at in zip((p.x, p.h, p.y), job.pointers, strict=True)
    )
    return match_of(job.plan, axes, x, h, y, p.sum)


def _with_centred_filters(job: Job, m: Match) -> Job:
    p = job.problem
    axes = tuple(axis._replace(h=m.centred_steps[a], y=m.steps[a].sums) for a, axis in enumerate(p.axes))
    h, y = Operand(p.sum, p.h.length, 1), Operand(m.kept.dtype, p.y.length, m.steps[-1].sums)
    pointers = job.pointers[0], m.centred.at, m.kept.at
    return replace(job, problem=replace(p, h=h, y=y, axes=axes), pointers=pointers)
