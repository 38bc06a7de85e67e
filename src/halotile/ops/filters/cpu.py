"""Filters on the CPU: in compiled tiles, or in NumPy for tiny and odd problems.

A chain of filters is cut into passes. Each pass reads and writes the arrays once, and takes as many filters
through a tile as is worth their halos.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from halotile.ops.filters import cpu_numpy
from halotile.ops.filters.cpu_tiled import Tiled
from halotile.ops.filters.problem import Problem
from halotile.runtime import cores
from halotile.runtime.device import Runner
from halotile.runtime.plans import Candidate, HostWork, Plan
from halotile.runtime.view import CPU, Form

IN_TILES, IN_NUMPY = "filter in tiles", "filter in NumPy"
_PRODUCTS_WORTH_A_COMPILE = 1 << 10
_NANOSECONDS_WORTH_A_SEARCH = 1e6
_NEW_BYTE_NANOSECONDS = 0.15  # For the system to supply the pages of a spare array.


class _Pass(NamedTuple):
    filters: int  # How many it takes.
    nanoseconds: float  # On one thread.
    wall: float  # On all the cores.
    is_tiled: bool


def nanoseconds(p: Problem) -> float:
    """An estimate, for one thread."""
    if not p.y.size:
        return 0
    in_tiles = math.inf if _is_tiny(p) else sum(own.nanoseconds for own in _best_passes(p))
    return min(in_tiles, cpu_numpy.nanoseconds(p))


def add_steps(plan: Plan, p: Problem) -> None:
    if not p.y.size:
        return
    p = _in_best_order(p)
    in_numpy = [_in_numpy(p.with_filters(own)) for own in p.filters]
    best = [] if _is_tiny(p) else _best_passes(p)
    plan.choose(
        [
            Candidate(IN_NUMPY, _microseconds(in_numpy), lambda: _add_passes(plan, p, in_numpy)),
            Candidate(IN_TILES, _microseconds(best), lambda: _add_passes(plan, p, best or _best_passes(p))),
        ]
    )


def _microseconds(passes: list[_Pass]) -> float:
    return sum(own.wall for own in passes) / 1e3 if passes else math.inf


def _is_tiny(p: Problem) -> bool:
    return p.y.size * sum(own.taps for own in p.filters) < _PRODUCTS_WORTH_A_COMPILE


def _in_best_order(p: Problem) -> Problem:
    """The filter along the rows goes last, when no other has a halo left, if the order changes no value."""
    if len(p.filters) == 1 or p.fill or not p.y.dtype.is_inexact:
        return p
    order = p.y.memory_order
    return p.with_filters(*sorted(p.filters, key=lambda own: order.index(own.axes[0])))


def _spare(p: Problem) -> Form:
    return p.y.spec.dense(CPU, p.y.memory_order)


def _part(p: Problem, first: int, stop: int, x: Form, y: Form) -> Problem:
    return replace(p, x=x, y=y, filters=p.filters[first:stop], conjugates_x=p.conjugates_x and not first)


def _in_numpy(p: Problem) -> _Pass:
    alone = cpu_numpy.nanoseconds(p)
    return _Pass(1, alone, alone / min(cores.usable(), 2), is_tiled=False)  # The GIL allows little more.


def _best_passes(p: Problem) -> list[_Pass]:
    """NumPy takes only the filters that tiles can't."""
    count, spare = len(p.filters), _spare(p)
    supply = spare.size * spare.dtype.size * _NEW_BYTE_NANOSECONDS / cores.usable()

    @functools.cache
    def from_filter(first: int) -> list[_Pass]:
        ways = []
        for stop in range(count, first, -1):
            part = _part(p, first, stop, spare if first else p.x, p.y if stop == count else spare)
            if tiled := Tiled.of(part):
                own = _Pass(stop - first, tiled.tiling.nanoseconds, tiled.tiling.wall, is_tiled=True)
                if stop == count and own.nanoseconds < _NANOSECONDS_WORTH_A_SEARCH:
                    return [own]
                ways.append([own, *from_filter(stop)])
            elif stop == first + 1:
                ways.append([_in_numpy(part), *from_filter(stop)])
        return min(ways, key=lambda way: sum(own.wall + supply for own in way), default=[])

    return from_filter(0)


def _add_passes(plan: Plan, p: Problem, passes: list[_Pass]) -> None:
    """They write y and one spare array in turn, and the last of them writes y."""
    targets = [(p.y, p.y_at)]
    if len(passes) > 1:
        targets.append((_spare(p), plan.room_for(_spare(p))))
    x, x_at, first = p.x, p.x_at, 0
    for index, own in enumerate(passes):
        y, y_at = targets[(len(passes) - 1 - index) % 2]
        part = _part(p, first, first + own.filters, x, y)
        tiled = Tiled.of(part) if own.is_tiled else None
        run: Runner = tiled or functools.partial(cpu_numpy.run, part)
        plan.add(HostWork(IN_TILES if tiled else IN_NUMPY, run), x_at, y_at, part.filters[0].at)
        x, x_at, first = y, y_at, first + own.filters
