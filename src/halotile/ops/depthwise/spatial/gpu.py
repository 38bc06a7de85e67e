"""The candidates for each primitive on images and volumes, on a GPU."""

from collections.abc import Callable

from halotile.ops.depthwise.problem import sliced
from halotile.ops.depthwise.spatial import gpu_general, sweep
from halotile.ops.depthwise.spatial.boxes import convolve, gradient
from halotile.ops.depthwise.spatial.problem import POSITIONS, Problem, dense_like, is_channels_last
from halotile.ops.depthwise.spatial.walks import launches
from halotile.runtime.plans import Candidate, Plan, Pointer
from halotile.runtime.view import Form


def add_convolve(plan: Plan, p: Problem, outer: tuple[Form, Pointer] | None = None) -> None:
    """With ``outer``, y is that gradient taken back through the activation."""
    # The tuned kernels check the steps of x and y, but not those of a third array.
    is_vast = outer and (outer[0].reach[1] - outer[0].reach[0]) * p.y.dtype.size > sweep.MOST_STEP_BYTES
    arrays = sweep.Arrays(p.at.x, p.at.y, outer)
    tuned = (
        []
        if is_vast and outer and outer[0].strides != p.y.strides
        else _tuned(plan, p, sweep.convolving, arrays)
    )
    plan.choose([*tuned, gpu_general.convolve(plan, p, outer)])


def add_transpose(plan: Plan, p: Problem) -> None:
    if not p.x.size:
        return
    tuned = _tuned(plan, _with_filters_reversed(p), sweep.transposing, sweep.Arrays(p.at.y, p.at.x))
    if edges := list(gpu_general.edges(p)):
        # The tuned kernels don't fold the padding back, so the samples that it repeats are done again.
        mending = gpu_general.transpose(plan, p, edges)
        tuned = [candidate.followed_by(mending.add, mending.microseconds) for candidate in tuned]
    plan.choose([*tuned, gpu_general.transpose(plan, p)])


def add_filter_gradient(plan: Plan, p: Problem) -> None:
    if p.filters:
        walks = launches.gradient(plan, p, sweep.convolving(p, False))
        plan.choose([walks, gradient.candidate(plan, p), gpu_general.filter_gradient(plan, p)])


def add_backward(plan: Plan, p: Problem, solved: Problem) -> None:
    """``p`` holds the inputs, and the output's gradient as y. ``solved`` holds the other gradients."""
    if p.activation and p.y.size:
        form = dense_like(p.y, p.y.dtype, is_channels_last(p.x))
        inner = p.with_arrays(y=(form, plan.room_for(form)))
        add_convolve(plan, inner, (p.y, p.at.y))
        p = inner
    to_inputs, to_filters = p.gradient_problems(solved)
    add_transpose(plan, to_inputs)
    add_filter_gradient(plan, to_filters)


def _tuned(
    plan: Plan, p: Problem, sweep_of: Callable[[Problem, bool], sweep.Sweep | None], arrays: sweep.Arrays
) -> list[Candidate]:
    walks = launches.convolve(plan, p, sweep_of(p, False), arrays)
    return list(filter(None, [walks, convolve.candidate(plan, p, sweep_of(p, True), arrays)]))


def _with_filters_reversed(p: Problem) -> Problem:
    weight, at = p.weight, p.at.weight
    for axis in POSITIONS:
        weight, at = sliced(weight, at, axis, range(weight.shape[axis])[::-1])
    return p.with_arrays(weight=(weight, at))
