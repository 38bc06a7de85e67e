"""The depthwise primitives on the CPU: a te program where one is worth its compile, or else NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from halotile.ops.depthwise import cpu_terms
from halotile.ops.depthwise.problem import POSITION, Places, Problem, dense_like, is_channels_last
from halotile.ops.elementwise.primitive import add_copy
from halotile.runtime import shelter, threads
from halotile.runtime.device import Runner
from halotile.runtime.plans import NULL, HostWork, Plan, Pointer
from halotile.runtime.view import ArrayView, Form

_PRODUCTS_WORTH_A_COMPILE, _MOSTLY_PADDING = 1 << 18, 64
_MAX_UPSAMPLING, _MAX_GRADIENT_TAPS = 64, 1 << 14  # A program's buffers grow with these.
_LEAST_ROOM = 1 << 16  # Bytes of scratch memory. Smaller turns would cost more than they do.


def _part(name: str) -> Any:
    """These bring the schedule compiler, which takes a moment to load."""
    return shelter.load(f"halotile.ops.depthwise.cpu_{name}")


def add_convolve(plan: Plan, p: Problem) -> None:
    length, outputs = p.x.shape[POSITION], p.y.shape[POSITION]
    if p.ids or _is_small(p):
        _add_terms(plan, cpu_terms.convolve, p)
        return
    if p.window.boundary != "zeros":
        add_program(plan, p)
        return
    own = (p.window.outputs_inside if p.states else p.window.outputs_touching)(length, outputs)
    if middle := own and p.only_outputs(own).without_negative_padding().with_arrays(states=(None, NULL)):
        if suits_a_program(middle):
            add_program(plan, middle)
        else:
            _add_terms(plan, cpu_terms.convolve, middle)
    for margin in filter(None, (range(own.start), range(own.stop, outputs))):
        if p.states:
            _add_terms(plan, cpu_terms.convolve, p.only_outputs(margin))
        else:
            _add_constant(plan, p.only_outputs(margin))


def add_program(plan: Plan, p: Problem) -> None:
    """For a problem that suits one. It may have gates."""
    _part("convolve").add_convolve(plan, p)


def _add_constant(plan: Plan, p: Problem) -> None:
    """Outputs whose windows lie wholly in the padding are all alike, so one is worked out and copied."""
    one = dense_like(p.y._replace(shape=(1, p.y.shape[1], 1)), p.y.dtype, channels_last=True)
    at, nothing = (
        plan.room_for(one),
        p.x._replace(shape=(1, p.x.shape[1], 0)),
    )
    _add_terms(plan, cpu_terms.convolve, p.with_arrays(x=(nothing, p.at.x), y=(one, at)))
    add_copy(plan, one, at, p.y, p.at.y)


def add_transpose(plan: Plan, p: Problem, room: int | None = None) -> None:
    """``room`` is the bytes of scratch memory that it may take."""
    is_mostly_padding = _MOSTLY_PADDING * p.stride * p.y.shape[POSITION] < p.x.shape[POSITION]
    if not suits_a_program(p) or is_mostly_padding or p.stride > _MAX_UPSAMPLING:
        _add_terms(plan, cpu_terms.transpose, p)
    elif p.window.boundary == "zeros":
        _part("convolve").add_transpose(plan, p)
    else:
        _part("folding").add_transpose(plan, p, room or _room(p, parts=2))


def add_filter_gradient(plan: Plan, p: Problem, room: int | None = None) -> None:
    if suits_a_program(p) and p.taps <= _MAX_GRADIENT_TAPS:
        _part("filter_gradient").add_filter_gradient(plan, p, room or _room(p, parts=2))
    else:
        _add_terms(plan, cpu_terms.filter_gradient, p)


def add_backward(plan: Plan, p: Problem, solved: Problem) -> None:
    """As on a GPU, ``p`` holds the inputs and the output's gradient, and ``solved`` the other gradients."""
    linear, room = replace(p, activation=None), None
    channels_last = is_channels_last(p.x)
    # One blocked copy costs less than two programs that gather.
    is_turned = p.channels_last != channels_last and all(p.y.strides[1:]) and suits_a_program(p)
    if p.y.size and (p.activation or is_turned):
        # This takes one output's memory. The two steps after it share a tenth.
        form, room = dense_like(p.y, p.y.dtype, channels_last), _room(p, parts=21)
        at = plan.room_for(form)
        if p.activation:
            _add_times_slope(plan, p.with_arrays(y=(form, at)), p.y, p.at.y)
        else:
            add_copy(plan, p.y, p.at.y, form, at)
        linear = linear.with_arrays(y=(form, at))
    to_inputs, to_filters = linear.gradient_problems(solved)
    add_transpose(plan, to_inputs, room)
    add_filter_gradient(plan, to_filters, room)


def _add_times_slope(plan: Plan, p: Problem, dy: Form, dy_at: Pointer) -> None:
    """y becomes dy times the activation's slope."""
    if suits_a_program(p):
        _part("convolve").add_convolve(plan, p, (dy, dy_at))
        return

    def run(addresses: Sequence[int], stream: int) -> None:
        cpu_terms.convolve(p, Places(*addresses[:-1]), ArrayView(addresses[-1], dy))

    plan.add(HostWork("NumPy: times the slope", _stoppable(p, run)), *p.at, dy_at)


def _room(p: Problem, parts: int) -> int:
    return max(p.y.size * p.y.dtype.size // parts, _LEAST_ROOM)


def _is_small(p: Problem) -> bool:
    return p.y.size * p.taps < _PRODUCTS_WORTH_A_COMPILE


def suits_a_program(p: Problem) -> bool:
    """A program would multiply every zero, where a short input has only a few products."""
    is_mostly_padding = _MOSTLY_PADDING * p.x.shape[POSITION] < p.y.shape[POSITION]
    return not (p.ids or p.states or _is_small(p) or is_mostly_padding)


def _stoppable(p: Problem, run: Runner) -> Runner:
    return run if _is_small(p) else threads.stoppable(run)


def _add_terms(plan: Plan, work: Callable[[Problem, Places], None], p: Problem) -> None:
    def run(addresses: Sequence[int], stream: int) -> None:
        work(p, Places(*addresses))

    plan.add(HostWork(f"NumPy: {work.__name__}", _stoppable(p, run)), *p.at)
