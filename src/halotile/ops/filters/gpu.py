"""Filters on a GPU: the passes that a problem takes, and the candidates for each."""

from dataclasses import replace

from halotile.ops.filters import gpu_general
from halotile.ops.filters.gpu_arguments import job_of
from halotile.ops.filters.problem import Filter, Problem
from halotile.runtime.plans import Candidate, Plan


def add_steps(plan: Plan, p: Problem) -> None:
    for one in _passes(plan, p, [(own,) for own in p.filters]):
        plan.choose(candidates(plan, one))


def candidates(plan: Plan, p: Problem) -> list[Candidate]:
    """For one filter."""
    return gpu_general.candidates(plan, job_of(p))


def _passes(plan: Plan, p: Problem, groups: list[tuple[Filter, ...]]) -> list[Problem]:
    """They write y and one spare array by turns, and end in y."""
    targets = [(p.y, p.y_at)]
    if len(groups) > 1:
        spare = p.y.spec.dense(p.y.device, p.y.memory_order)
        targets.append((spare, plan.room_for(spare)))
    passes, (x, x_at) = [], (p.x, p.x_at)
    for number, filters in enumerate(groups):
        y, y_at = targets[(len(groups) - 1 - number) % 2]
        passes.append(replace(p, x=x, x_at=x_at, y=y, y_at=y_at, filters=filters))
        x, x_at = y, y_at
    return passes
