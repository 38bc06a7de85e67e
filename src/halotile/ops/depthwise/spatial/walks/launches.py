"""The launches of walk_convolve and walk_gradient."""

from halotile.ops.depthwise import gpu_parts
from halotile.ops.depthwise.arguments import geometry
from halotile.ops.depthwise.spatial.parts import conv_type, flattened, gradient_kernels, most_parts
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER, Arrays, Sweep, filters_of
from halotile.ops.depthwise.spatial.walks import costs
from halotile.ops.depthwise.spatial.walks.routes import Route, pixels, routes
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.plans import SCRATCH, Candidate, Plan
from halotile.runtime.sources import asserting, packaged_kernel

_TAPS_AT_ONCE = 10


def convolve(plan: Plan, p: Problem, sweep: Sweep | None, arrays: Arrays) -> Candidate | None:
    """The problem gives the filters, in the order in which the sweep meets their taps."""
    gpu = plan.gpu
    assert gpu
    if not sweep:
        return None
    forms = [sweep.source, sweep.result, *([arrays.outer[0]] if arrays.outer else [])]
    found = [(costs.best_launch(own, gpu, 2**20, False), own) for own in routes(sweep, forms, False)]
    if not found:
        return None
    (time, parts), route = min(found, key=lambda pair: pair[0])
    return Candidate("walk_convolve", time, lambda: add_convolve(plan, p, route, parts, arrays))


def add_convolve(plan: Plan, p: Problem, route: Route, parts: int, arrays: Arrays) -> None:
    sweep, gait = route.sweep, route.gait
    kernel = packaged_kernel(
        f"{FOLDER}/walk_convolve.cuh", "walk_convolve", conv_type(p), _shape(route), gait.together, gait.ahead,
        gait.skips, bool(arrays.outer), gait.registers,
    )  # fmt: skip
    forms = sweep.source, sweep.result, arrays.outer[0] if arrays.outer else sweep.result
    launch = Launch(
        kernel=kernel,
        grid=grids.covering(route.groups * parts),
        block=(route.threads, 1, 1),
        pointers=5,
        constants=(route.struct(parts), *(pixels(sweep, form) for form in forms), filters_of(p)),
        shared=route.lanes * gait.together * (sweep.taps | 1) * p.sum_type.size,
    )
    plan.add(launch, *arrays.pointers(p))


def gradient(plan: Plan, p: Problem, sweep: Sweep | None) -> Candidate | None:
    gpu, allowed = plan.gpu, most_parts(plan, p)
    assert gpu
    if not sweep:
        return None
    found = [(costs.best_launch(own, gpu, allowed, True), own) for own in routes(sweep, [p.x, p.y], True)]
    if not found:
        return None
    (time, parts), route = min(found, key=lambda pair: pair[0])
    time += gpu_parts.microseconds(flattened(p), parts)
    return Candidate("walk_gradient", time, lambda: add_gradient(plan, p, route, parts))


def add_gradient(plan: Plan, p: Problem, route: Route, parts: int) -> None:
    sweep, gait, flat = route.sweep, route.gait, flattened(p)
    settings = _shape(route), gait.together, gait.ahead, gait.skips, gait.registers
    main, adding = (
        asserting(kernel, {"halotile::TAPS_AT_ONCE": _TAPS_AT_ONCE})
        for kernel in gradient_kernels("walk_gradient", p, "walk_gradient", *settings)
    )
    summing = geometry(flat), gpu_parts.reserve(plan, flat, parts)
    launch = Launch(
        kernel=main,
        grid=grids.covering(route.groups * parts),
        block=(route.threads, 1, 1),
        pointers=3,
        constants=(*summing, route.struct(parts), pixels(sweep, p.x), pixels(sweep, p.y)),
        shared=_TAPS_AT_ONCE * route.threads * gait.together * p.sum_type.size,
    )
    plan.add(launch, p.at.x, p.at.y, SCRATCH)
    gpu_parts.add_up(plan, adding, flat, summing, parts)


def _shape(route: Route) -> str:
    return route.sweep.cuda(route.sweep.rows.upsampling, route.gait.width)
