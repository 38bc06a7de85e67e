"""The depthwise primitives on the CPU: a te program where one is worth its compile, or else NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from halotile.ops.depthwise import cpu_terms
from halotile.ops.depthwise.problem import POSITION, Places, Problem, dense_like
from halotile.ops.elementwise.primitive import add_copy, add_times_slope
from halotile.runtime import shelter, threads
from halotile.runtime.plans import NULL, SCRATCH, HostWork, Plan

_PRODUCTS_WORTH_A_COMPILE, _MOSTLY_PADDING = 1 << 18, 64


def add_convolve(plan: Plan, p: Problem) -> None:
    length, outputs = p.x.shape[POSITION], p.y.shape[POSITION]
    inside, touching = p.window.outputs_inside(length, outputs), p.window.outputs_touching(length, outputs)
    has_plain_padding = p.window.boundary == "zeros" and not p.states
    if p.ids or _is_small(p):
        _add_terms(plan, cpu_terms.convolve, p)
        return
    own = touching if has_plain_padding else inside
    if middle := own and p.only_outputs(own).without_negative_padding():
        # The program would multiply every zero, where a short input has only a few products.
        if _is_small(middle) or _MOSTLY_PADDING * length < len(own):
            _add_terms(plan, cpu_terms.convolve, middle.with_arrays(states=(None, NULL)))
        else:
            # It brings the schedule compiler, which takes a moment to load.
            shelter.load("halotile.ops.depthwise.cpu_program").add_convolve(plan, middle)
    for margin in filter(None, (range(own.start), range(own.stop, outputs))):
        if has_plain_padding:
            _add_constant(plan, p.only_outputs(margin))
        else:
            _add_terms(plan, cpu_terms.convolve, p.only_outputs(margin))


def _add_constant(plan: Plan, p: Problem) -> None:
    """Outputs whose windows lie wholly in the padding are all alike, so one is worked out and copied."""
    one = dense_like(p.y._replace(shape=(1, p.y.shape[1], 1)), p.y.dtype, channels_last=True)
    at, nothing = (
        SCRATCH.moved(plan.reserve(one.size * one.dtype.size)),
        p.x._replace(shape=(1, p.x.shape[1], 0)),
    )
    _add_terms(plan, cpu_terms.convolve, p.with_arrays(x=(nothing, p.at.x), y=(one, at)))
    add_copy(plan, one, at, p.y, p.at.y)


def add_transpose(plan: Plan, p: Problem) -> None:
    forward = p.as_convolution()
    if forward and p.window.boundary == "zeros" and not p.states and not _is_small(p):
        add_convolve(plan, forward)
    else:
        _add_terms(plan, cpu_terms.transpose, p)


def add_filter_gradient(plan: Plan, p: Problem) -> None:
    _add_terms(plan, cpu_terms.filter_gradient, p)


def add_backward(plan: Plan, p: Problem, solved: Problem) -> None:
    """As on a GPU, ``p`` holds the inputs and the output's gradient, and ``solved`` the other gradients."""
    linear = replace(p, activation=None)
    if p.activation and p.y.size:
        inner = (
            dense_like(p.y, p.sum_type, p.channels_last),
            SCRATCH.moved(plan.reserve(p.y.size * p.sum_type.size)),
        )
        linear = linear.with_arrays(y=inner)
        add_convolve(plan, linear)
        add_times_slope(plan, p.activation, *inner, p.y, p.at.y)
    to_inputs, to_filters = linear.gradient_problems(solved)
    add_transpose(plan, to_inputs)
    add_filter_gradient(plan, to_filters)


def _is_small(p: Problem) -> bool:
    return p.y.size * p.taps < _PRODUCTS_WORTH_A_COMPILE


def _add_terms(plan: Plan, work: Callable[[Problem, Places], None], p: Problem) -> None:
    def run(addresses: Sequence[int], stream: int) -> None:
        work(p, Places(*addresses))

    plan.add(HostWork(f"NumPy: {work.__name__}", run if _is_small(p) else threads.stoppable(run)), *p.at)
