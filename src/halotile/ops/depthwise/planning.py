"""From each depthwise primitive's arrays to its problems, and to the back end that plans them."""

from collections.abc import Sequence

from halotile.ops.depthwise import cpu, gpu, gpu_backward, gpu_general
from halotile.ops.depthwise.options import Located, Options, canonical, problem_of
from halotile.ops.depthwise.problem import CHANNEL, Problem, dense_like, sliced
from halotile.ops.elementwise.primitive import add_copy
from halotile.primitives.primitive import Forms
from halotile.runtime.plans import NULL, Plan, Pointer

_GRADIENTS = {"dx": "x", "dweight": "weight", "dbias": "bias", "dstates": "states"}


def located(names: Sequence[str], forms: Forms) -> dict[str, Located]:
    """The inputs, then the results. A result that has the name of its template takes that one's place."""
    return {name: (form, Pointer(n)) for n, (name, form) in enumerate(zip(names, forms, strict=True))}


def convolve(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    (gpu if plan.gpu else cpu).add_convolve(plan, problem_for(plan, options, arrays))


def transpose(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    add = gpu_general.add_transpose if plan.gpu else cpu.add_transpose
    whole, (weight, weight_at) = problem_for(plan, options, arrays), arrays["weight"]
    assert weight
    spread = weight.shape[1] if len(weight.shape) == 3 else 1
    if plan.gpu and spread > 1 and weight.step(0, spread * weight.strides[1]) == spread * weight.strides[1]:
        listed = weight._replace(shape=(weight.shape[0] * spread, whole.taps), strides=weight.strides[1:])
        if candidates := gpu_general.tiled_transposes(plan, whole.with_arrays(weight=(listed, weight_at))):
            plan.choose(candidates)
            return
    # Each of a channel's filters is a problem of its own, which fills every spread-th channel.
    for own in range(spread):
        part, channels = whole, range(own, whole.x.shape[CHANNEL], spread)
        if spread > 1:
            one_filter, at = sliced(weight, weight_at, 1, range(own, own + 1))
            filters = whole.weight._replace(misalignment=one_filter.misalignment)
            bias = sliced(whole.bias, whole.at.bias, 0, channels) if whole.bias else (None, NULL)
            part = whole.with_arrays(
                x=sliced(whole.x, whole.at.x, CHANNEL, channels), weight=(filters, at), bias=bias
            )
        add(plan, part)


def filter_gradient(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    (gpu_general if plan.gpu else cpu).add_filter_gradient(plan, problem_for(plan, options, arrays))


def backward(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    (gpu_backward if plan.gpu else cpu).add_backward(plan, *backward_problems(plan, options, arrays))


def backward_problems(plan: Plan, options: Options, arrays: dict[str, Located]) -> tuple[Problem, Problem]:
    """One holds the inputs, and the other the gradients in their places."""
    gradients = {own: arrays.pop(name) for name, own in _GRADIENTS.items()}
    given = problem_for(plan, options, arrays)
    if plan.gpu and given.y.size:
        dx = gradients["x"][0]
        assert dx
        given = _with_y_in_order(plan, given, canonical(dx, options.layout).strides[CHANNEL] == 1)
    return given, problem_of(options, arrays | gradients)


def problem_for(plan: Plan, options: Options, arrays: dict[str, Located]) -> Problem:
    p = problem_of(options, arrays)
    for name in ("ids", "starts"):
        form = getattr(p, name)
        if plan.gpu and form and form.step(-1, 1) != 1:  # Kernels read them in wide accesses.
            gapless = form.spec.dense(form.device)
            at = plan.room_for(form)
            add_copy(plan, form, getattr(p.at, name), gapless, at)
            p = p.with_arrays(**{name: (gapless, at)})
    return p


def _with_y_in_order(plan: Plan, p: Problem, channels_last: bool) -> Problem:
    """For a broadcast or transposed gradient, one coalesced copy costs less than strided kernels."""
    is_broadcast = any(
        extent > 1 and not stride for extent, stride in zip(p.y.shape, p.y.strides, strict=True)
    )
    if (p.y.strides[CHANNEL] == 1) == channels_last and not is_broadcast:
        return p
    form = dense_like(p.y, p.y.dtype, channels_last)
    at = plan.room_for(form)
    add_copy(plan, p.y, p.at.y, form, at)
    return p.with_arrays(y=(form, at))
