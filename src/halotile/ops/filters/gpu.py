"""Filters on a GPU: the passes that a problem takes, and the candidates for each."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np

from halotile.ops.filters import gpu_general, gpu_tiles
from halotile.ops.filters.gpu_arguments import Job, job_of
from halotile.ops.filters.problem import Filter, Problem
from halotile.runtime import shelter
from halotile.runtime.plans import PREFERRED, Candidate, Plan

_TAPS_OF_A_COPY = 8  # With no more, multiply-adds keep up with memory.

Groups = list[tuple[Filter, ...]]  # The filters of each pass.


def add_steps(plan: Plan, p: Problem) -> None:
    groupings: dict[str, Groups] = {"an axis a pass": [(own,) for own in p.filters]}
    if len(p.filters) == 1 or not _commute(p):
        _add_passes(plan, p, groupings["an axis a pass"])
        return
    # Only the fastest axis that has taps can be a tile's columns. Its partner is the next.
    slowest_first = sorted(p.filters, key=lambda own: p.y.memory_order.index(own.axes[0]))
    groupings["two axes in one pass"] = [*((own,) for own in slowest_first[:-2]), tuple(slowest_first[-2:])]
    plan.choose(_way(plan, p, name, groups) for name, groups in groupings.items())


def candidates(plan: Plan, p: Problem) -> list[Candidate]:
    """For one pass."""
    job = job_of(p)
    general = gpu_general.candidates(plan, job) if len(p.filters) == 1 else []
    return [*_tuned_candidates(plan, job), *general]


def _tuned_candidates(plan: Plan, job: Job) -> list[Candidate]:
    """Depthwise convolution's kernels compile their taps in, so they are tried only where they gain."""
    found, p = gpu_tiles.candidates(plan, job), job.problem
    has_channel_filters = job.axes[0].filter != 0
    may_use_tensor_cores = p.x.dtype.is_half and job.taps > _TAPS_OF_A_COPY
    if has_channel_filters or may_use_tensor_cores or PREFERRED.get():
        found += shelter.load("halotile.ops.filters.gpu_depthwise").candidates(plan, job)
    return found


def _commute(p: Problem) -> bool:
    """Whether the filters give the same in any order, but for rounding."""
    boundaries = {window.boundary for own in p.filters for window in own.windows if window}
    if p.truncates or p.skips_zero_taps or "zeros" in boundaries:
        return False
    # The fill value must come through each filter as it went in.
    gains = [own.values.sum() / own.divisor for own in p.filters if own.values is not None]
    return "constant" not in boundaries or p.fill == 0 or bool(np.allclose(gains, 1, rtol=0, atol=1e-14))


def _way(plan: Plan, p: Problem, name: str, groups: Groups) -> Candidate | None:
    sources = itertools.chain([p.x], itertools.repeat(p.y))
    passes = [candidates(plan, replace(p, x=x, filters=own)) for x, own in zip(sources, groups, strict=False)]
    if not all(passes):
        return None
    time = sum(min(candidate.microseconds for candidate in found) for found in passes)
    return Candidate(name, time, partial(_add_passes, plan, p, groups))


def _add_passes(plan: Plan, p: Problem, groups: Groups) -> None:
    """They write y and one spare array by turns, and end in y."""
    targets = [(p.y, p.y_at)]
    if len(groups) > 1:
        spare = p.y.spec.dense(p.y.device, p.y.memory_order)
        targets.append((spare, plan.room_for(spare)))
    x, x_at = p.x, p.x_at
    for number, filters in enumerate(groups):
        y, y_at = targets[(len(groups) - 1 - number) % 2]
        plan.choose(candidates(plan, replace(p, x=x, x_at=x_at, y=y, y_at=y_at, filters=filters)))
        x, x_at = y, y_at
