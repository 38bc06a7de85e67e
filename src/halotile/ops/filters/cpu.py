"""Filters on the CPU: in compiled tiles, or in NumPy for tiny and odd problems.

A tile's samples are copied into a buffer that stays in the cache, and padded and filtered there. A chain of
filters is cut into passes over the arrays, and each takes as many filters as are worth their halos.

    cpu_tiled     one pass, on all threads
    cpu_methods   the type and the order of the sums, which the taps decide
    cpu_tiles     a tile's shape, by a model of its cost
    cpu_scripts   a tile's steps, with cpu_edges for its padding and cpu_sums for its windows
    cpu_programs  the te programs that those steps call
"""

import functools
import math
from dataclasses import replace

from halotile.ops.filters import cpu_numpy
from halotile.ops.filters.cpu_tiled import Tiled
from halotile.ops.filters.problem import Problem
from halotile.runtime.plans import Candidate, HostWork, Plan
from halotile.runtime.view import CPU

IN_TILES, IN_NUMPY = "filter in tiles", "filter in NumPy"
_PRODUCTS_WORTH_A_COMPILE = 1 << 10
_NANOSECONDS_WORTH_A_SEARCH = 1e6
_NUMPY_THREADS = 2  # The GIL lets few more be of use.


def nanoseconds(p: Problem) -> float:
    """An estimate, for one thread."""
    if not p.y.size:
        return 0
    passes = [] if _is_tiny(p) else _best_passes(p)
    return min(sum(own.tiling.nanoseconds for own in passes) or math.inf, cpu_numpy.nanoseconds(p))


def add_steps(plan: Plan, p: Problem) -> None:
    if not p.y.size:
        return
    p = _in_best_order(p)
    in_numpy = cpu_numpy.nanoseconds(p) / _NUMPY_THREADS
    passes = [] if _is_tiny(p) else _best_passes(p)
    plan.choose(
        [
            Candidate(IN_NUMPY, in_numpy / 1e3, lambda: _add_in_numpy(plan, p)),
            Candidate(
                IN_TILES, _wall(passes) / 1e3, lambda: _add_in_tiles(plan, p, passes or _best_passes(p))
            ),
        ]
    )


def _is_tiny(p: Problem) -> bool:
    return p.y.size * sum(own.taps for own in p.filters) < _PRODUCTS_WORTH_A_COMPILE


def _in_best_order(p: Problem) -> Problem:
    """The filter along the rows goes last, when no other has a halo left, if the order changes no value."""
    if len(p.filters) == 1 or p.fill or not p.y.dtype.is_inexact:
        return p
    order = p.y.memory_order
    return p.with_filters(*sorted(p.filters, key=lambda own: order.index(own.axes[0])))


def _wall(passes: list[Tiled]) -> float:
    return sum(own.tiling.wall for own in passes) or math.inf


def _best_passes(p: Problem) -> list[Tiled]:
    """There are none if tiles can't take the problem. Those after the first work on y in place."""
    count, in_place = len(p.filters), replace(p, x=p.y, x_at=p.y_at, conjugates_x=False)

    @functools.cache
    def from_filter(first: int) -> list[Tiled]:
        ways = []
        for stop in range(count, first, -1):
            tiled = Tiled.of((in_place if first else p).with_filters(*p.filters[first:stop]))
            if tiled and stop == count:
                ways.append([tiled])
                if tiled.tiling.nanoseconds < _NANOSECONDS_WORTH_A_SEARCH:
                    break
            elif tiled and (rest := from_filter(stop)):
                ways.append([tiled, *rest])
        return min(ways, key=_wall, default=[])

    return from_filter(0)


def _add_in_tiles(plan: Plan, p: Problem, passes: list[Tiled]) -> None:
    if not passes:
        _add_in_numpy(plan, p)
    for own in passes:
        plan.add(HostWork(IN_TILES, own.runner), own.given.x_at, p.y_at, own.given.filters[0].at)


def _add_in_numpy(plan: Plan, p: Problem) -> None:
    """The filters write y and one spare array in turn, and the last of them writes y."""
    targets = [(p.y, p.y_at)]
    if len(p.filters) > 1:
        spare = p.y.spec.dense(CPU, p.y.memory_order)
        targets.append((spare, plan.room_for(spare)))
    x, x_at = p.x, p.x_at
    for index, own in enumerate(p.filters):
        y, y_at = targets[(len(p.filters) - 1 - index) % 2]
        step = replace(p, x=x, y=y, filters=(own,), conjugates_x=p.conjugates_x and not index)
        plan.add(HostWork(IN_NUMPY, functools.partial(cpu_numpy.run, step)), x_at, y_at, own.at)
        x, x_at = y, y_at
