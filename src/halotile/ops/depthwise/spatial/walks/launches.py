"""The launches of the walk kernels. Where there are filters, the problem has them in the sweep's order."""

from collections.abc import Sequence

from halotile.ops.depthwise.spatial.parts import (
    Gradient,
    add_gradient,
    adding_microseconds,
    conv_type,
    most_parts,
)
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER, Arrays, Sweep, filters_of, own_sources
from halotile.ops.depthwise.spatial.walks import costs
from halotile.ops.depthwise.spatial.walks.routes import (
    BOTH,
    CONVOLVING,
    CORRELATING,
    Job,
    Route,
    pixels,
    routes,
)
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import MAX_GRID
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.view import Form

_TAPS_AT_ONCE = 10


def convolve(plan: Plan, p: Problem, sweep: Sweep | None, arrays: Arrays) -> Candidate | None:
    if not (found := _best(plan, sweep, CONVOLVING, [arrays.outer[0]] if arrays.outer else [], MAX_GRID[0])):
        return None
    time, parts, route = found
    return Candidate("walk_convolve", time, lambda: add_convolve(plan, p, route, parts, arrays))


def gradient(plan: Plan, p: Problem, sweep: Sweep | None) -> Candidate | None:
    if not (found := _best(plan, sweep, CORRELATING, [], most_parts(plan, p))):
        return None
    time, parts, route = found
    time += adding_microseconds(p, parts)
    return Candidate("walk_gradient", time, lambda: add_filter_gradient(plan, p, route, parts))


def backward(plan: Plan, to_inputs: Problem, to_filters: Problem, sweep: Sweep | None) -> Candidate | None:
    """The sweep is the transpose's."""
    allowed = most_parts(plan, to_filters)
    if not (own_sources(sweep, to_inputs) and (found := _best(plan, sweep, BOTH, [to_filters.x], allowed))):
        return None
    time, parts, route = found
    time += adding_microseconds(to_filters, parts)
    return Candidate("walk_backward", time, lambda: add_backward(plan, to_inputs, to_filters, route, parts))


def add_convolve(plan: Plan, p: Problem, route: Route, parts: int, arrays: Arrays) -> None:
    sweep, gait = route.sweep, route.gait
    settings = conv_type(p), _shape(route), gait.together, gait.ahead, gait.skips, bool(arrays.outer)
    forms = sweep.source, sweep.result, arrays.outer[0] if arrays.outer else sweep.result
    launch = Launch(
        kernel=packaged_kernel(f"{FOLDER}/walk_convolve.cuh", "walk_convolve", *settings, gait.registers),
        grid=grids.covering(route.groups * parts),
        block=(route.threads, 1, 1),
        pointers=5,
        constants=(route.struct(parts), *(pixels(sweep, form) for form in forms), filters_of(p)),
        shared=_shared_bytes(route),
    )
    plan.add(launch, *arrays.pointers(p))


def add_filter_gradient(plan: Plan, p: Problem, route: Route, parts: int) -> None:
    add_gradient(plan, p, _gradient("walk_gradient", route, parts, (), (p.x, p.y)), p.at.x, p.at.y)


def add_backward(plan: Plan, to_inputs: Problem, to_filters: Problem, route: Route, parts: int) -> None:
    own, forms = own_sources(route.sweep, to_inputs), (to_inputs.y, to_inputs.x, to_filters.x)
    kernel = _gradient("walk_backward", route, parts, (own,), forms)
    kernel = kernel._replace(constants=(*kernel.constants, filters_of(to_inputs)))
    at = to_inputs.at
    add_gradient(plan, to_filters, kernel, to_filters.at.x, at.y, at.weight, at.x)


def _best(
    plan: Plan, sweep: Sweep | None, job: Job, others: Sequence[Form], allowed: int
) -> tuple[float, int, Route] | None:
    """The time, the parts and the route. ``others`` are arrays that lie like the result."""
    assert plan.gpu
    found = [(*costs.best_launch(route, plan.gpu, allowed), route) for route in routes(sweep, others, job)]
    return min(found, key=lambda own: own[0], default=None)


def _gradient(
    name: str, route: Route, parts: int, own: tuple[object, ...], forms: Sequence[Form]
) -> Gradient:
    gait = route.gait
    return Gradient(
        file="walk_gradient",
        template=(name, _shape(route), *own, gait.together, gait.ahead, gait.skips, gait.registers),
        blocks=route.groups * parts,
        threads=route.threads,
        parts=parts,
        constants=(route.struct(parts), *(pixels(route.sweep, form) for form in forms)),
        shared=_shared_bytes(route),
        sizes={"halotile::TAPS_AT_ONCE": _TAPS_AT_ONCE},
    )


def _shape(route: Route) -> str:
    return route.sweep.cuda(route.sweep.rows.upsampling, route.gait.width)


def _shared_bytes(route: Route) -> int:
    """To read the filters through, and later to add up the sums in."""
    filters, sums = route.lanes * (route.sweep.taps | 1), _TAPS_AT_ONCE * route.threads
    held = max(filters * route.job.filters, sums * route.job.correlates)
    return held * route.gait.together * route.sweep.sum_words * 4
