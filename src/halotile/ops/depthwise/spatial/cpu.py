"""The 2-D and 3-D depthwise primitives on the CPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from halotile.ops.depthwise.spatial import cpu_terms
from halotile.ops.depthwise.spatial.problem import Places, Problem, dense_like, is_channels_last
from halotile.runtime import threads
from halotile.runtime.device import Runner
from halotile.runtime.plans import HostWork, Plan, Pointer
from halotile.runtime.view import ArrayView, Form

_PRODUCTS_WORTH_A_COMPILE = 1 << 18


def add_convolve(plan: Plan, p: Problem) -> None:
    _add_terms(plan, cpu_terms.convolve, p)


def add_transpose(plan: Plan, p: Problem) -> None:
    _add_terms(plan, cpu_terms.transpose, p)


def add_filter_gradient(plan: Plan, p: Problem) -> None:
    _add_terms(plan, cpu_terms.filter_gradient, p)


def add_backward(plan: Plan, p: Problem, solved: Problem) -> None:
    """``p`` holds the inputs and the output's gradient, and ``solved`` the other gradients."""
    linear = replace(p, activation=None)
    if p.y.size and p.activation:
        form = dense_like(p.y, p.y.dtype, is_channels_last(p.x))
        at = plan.room_for(form)
        _add_times_slope(plan, p.with_arrays(y=(form, at)), p.y, p.at.y)
        linear = linear.with_arrays(y=(form, at))
    to_inputs, to_filters = linear.gradient_problems(solved)
    add_transpose(plan, to_inputs)
    add_filter_gradient(plan, to_filters)


def _add_times_slope(plan: Plan, p: Problem, dy: Form, dy_at: Pointer) -> None:
    """y becomes dy times the activation's slope."""

    def run(addresses: Sequence[int], stream: int) -> None:
        cpu_terms.convolve(p, Places(*addresses[:-1]), ArrayView(addresses[-1], dy))

    plan.add(HostWork("NumPy: times the slope", _stoppable(p, run)), *p.at, dy_at)


def _is_small(p: Problem) -> bool:
    return max(p.y.size * p.taps, p.x.size) < _PRODUCTS_WORTH_A_COMPILE


def _stoppable(p: Problem, run: Runner) -> Runner:
    return run if _is_small(p) else threads.stoppable(run)


def _add_terms(plan: Plan, work: Callable[[Problem, Places], None], p: Problem) -> None:
    def run(addresses: Sequence[int], stream: int) -> None:
        work(p, Places(*addresses))

    plan.add(HostWork(f"NumPy: {work.__name__}", _stoppable(p, run)), *p.at)
