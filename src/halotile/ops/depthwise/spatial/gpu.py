"""The candidates for each primitive on images and volumes, on a GPU."""

from halotile.ops.depthwise.problem import sliced
from halotile.ops.depthwise.spatial import gpu_general
from halotile.ops.depthwise.spatial.boxes import convolve, gradient, sweep
from halotile.ops.depthwise.spatial.problem import POSITIONS, Problem, dense_like, is_channels_last
from halotile.runtime.plans import Plan, Pointer
from halotile.runtime.view import Form


def add_convolve(plan: Plan, p: Problem, outer: tuple[Form, Pointer] | None = None) -> None:
    """With ``outer``, y is that gradient taken back through the activation."""
    arrays = convolve.Arrays(p.at.x, p.at.y, outer)
    fits = not outer or sweep.has_narrow_steps(outer[0])
    boxes = convolve.candidate(plan, p, sweep.convolving(p), arrays) if fits else None
    plan.choose([boxes, gpu_general.convolve(plan, p, outer)])


def add_transpose(plan: Plan, p: Problem) -> None:
    if not p.x.size:
        return
    arrays = convolve.Arrays(p.at.y, p.at.x)
    boxes = convolve.candidate(plan, _with_filters_reversed(p), sweep.transposing(p), arrays)
    if boxes and (edges := list(gpu_general.edges(p))):
        # The box kernel knows no boundary but zeros, so the samples that the padding repeats are done again.
        mending = gpu_general.transpose(plan, p, edges)
        boxes = boxes.followed_by(mending.add, mending.microseconds)
    plan.choose([boxes, gpu_general.transpose(plan, p)])


def add_filter_gradient(plan: Plan, p: Problem) -> None:
    if p.filters:
        plan.choose([gradient.candidate(plan, p), gpu_general.filter_gradient(plan, p)])


def add_backward(plan: Plan, p: Problem, solved: Problem) -> None:
    """``p`` holds the inputs, and the output's gradient as y. ``solved`` has the gradients in their places."""
    if p.activation and p.y.size:
        form = dense_like(p.y, p.y.dtype, is_channels_last(p.x))
        inner = p.with_arrays(y=(form, plan.room_for(form)))
        add_convolve(plan, inner, (p.y, p.at.y))
        p = inner
    to_inputs, to_filters = p.gradient_problems(solved)
    add_transpose(plan, to_inputs)
    add_filter_gradient(plan, to_filters)


def _with_filters_reversed(p: Problem) -> Problem:
    weight, at = p.weight, p.at.weight
    for axis in POSITIONS:
        weight, at = sliced(weight, at, axis, range(weight.shape[axis])[::-1])
    return p.with_arrays(weight=(weight, at))
