"""Parts and views of a problem, for the CPU's steps."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from halotile.ops.depthwise.cpu_pieces import permuted
from halotile.ops.depthwise.problem import sliced
from halotile.ops.depthwise.spatial.problem import BATCH, CHANNEL, PLANE, POSITIONS, Problem
from halotile.runtime.plans import Plan
from halotile.runtime.view import Form

Item = TypeVar("Item")


def groups_of(p: Problem) -> int:
    """A group is a channel of the narrower of x and y, with its filters and its channels of the other."""
    of_x, of_y = p.x.shape[CHANNEL], p.y.shape[CHANNEL]
    return of_y if of_x > of_y > 0 else of_x


def only_groups(p: Problem, groups: range) -> Problem:
    arrays = {}
    for name, axis in (("x", CHANNEL), ("y", CHANNEL), ("weight", 0), ("bias", 0)):
        if form := getattr(p, name):
            each = form.shape[axis] // groups_of(p)
            arrays[name] = sliced(
                form, getattr(p.at, name), axis, range(groups.start * each, groups.stop * each)
            )
    return p.with_arrays(**arrays)


def only_images(p: Problem, images: range) -> Problem:
    return p.with_arrays(x=sliced(p.x, p.at.x, BATCH, images), y=sliced(p.y, p.at.y, BATCH, images))


def in_memory_order(p: Problem, leader: Form) -> Problem:
    """The same problem, with the axis along which ``leader`` is adjacent as its columns, and so on."""

    def slowness(axis: int) -> tuple[bool, int]:
        """An axis of one position comes first, and then one that is broadcast."""
        return p.x.shape[axis] == p.y.shape[axis] == 1, abs(leader.step(axis)) or 2**63

    order = sorted(POSITIONS, key=slowness, reverse=True)
    x, weight, y = (permuted(form, [BATCH, CHANNEL, *order]) for form in (p.x, p.weight, p.y))
    return replace(p, x=x, weight=weight, y=y, windows=tuple(p.windows[axis - PLANE] for axis in order))


def in_turns(plan: Plan, items: Iterable[Item], add: Callable[[Item], object]) -> None:
    """Adds each item's steps. They all use the same scratch memory, so none may leave anything there."""
    start = most = plan.scratch
    for item in items:
        plan.scratch = start
        add(item)
        most = max(most, plan.scratch)
    plan.scratch = most
