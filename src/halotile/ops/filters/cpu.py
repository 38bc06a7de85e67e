"""Filters on the CPU."""

import functools
from dataclasses import replace

from halotile.ops.filters import cpu_numpy
from halotile.ops.filters.problem import Problem
from halotile.runtime.plans import HostWork, Plan
from halotile.runtime.view import CPU


def nanoseconds(p: Problem) -> float:
    """An estimate, for one thread."""
    return cpu_numpy.nanoseconds(p)


def add_steps(plan: Plan, p: Problem) -> None:
    if not p.y.size:
        return
    # The filters write y and one spare array in turn, and the last of them writes y.
    targets = [(p.y, p.y_at)]
    if len(p.filters) > 1:
        spare = p.y.spec.dense(CPU, p.y.memory_order)
        targets.append((spare, plan.room_for(spare)))
    x, x_at = p.x, p.x_at
    for index, own in enumerate(p.filters):
        y, y_at = targets[(len(p.filters) - 1 - index) % 2]
        step = replace(p, x=x, y=y, filters=(own,), conjugates_x=p.conjugates_x and not index)
        plan.add(HostWork("filter in NumPy", functools.partial(cpu_numpy.run, step)), x_at, y_at, own.at)
        x, x_at = y, y_at
