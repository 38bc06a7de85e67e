"""Images and volumes on the CPU: a te program where one is worth its compile, or else NumPy."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.cpu_pieces import ranges
from halotile.ops.depthwise.cpu_upsampling import Upsampling
from halotile.ops.depthwise.spatial import cpu_filters, cpu_terms, cpu_tiles
from halotile.ops.depthwise.spatial.cpu_pieces import groups_of, in_memory_order, in_turns, only_groups
from halotile.ops.depthwise.spatial.cpu_tiles import Tiling
from halotile.ops.depthwise.spatial.problem import (
    CHANNEL,
    PLANE,
    Places,
    Problem,
    dense_like,
    is_channels_last,
)
from halotile.runtime import shelter, threads
from halotile.runtime.device import Runner
from halotile.runtime.plans import HostWork, Plan, Pointer
from halotile.runtime.view import ArrayView, Form

_PRODUCTS_WORTH_A_COMPILE = 1 << 18
_MOST_WASTE = 64  # A program that does so many times the needed work is no quicker than NumPy.
_MAX_UPSAMPLING, _MAX_STAGED_BYTES = 64, 1 << 26  # A program's code and buffers grow with these.
_LEAST_ROOM = 1 << 16  # Bytes of scratch memory. Smaller turns would cost more than they do.


def _part(name: str) -> Any:
    """These bring the schedule compiler, which takes a moment to load."""
    return shelter.load(f"halotile.ops.depthwise.spatial.cpu_{name}")


def add_convolve(plan: Plan, p: Problem) -> None:
    if not _add_program(plan, p, _room(p.y, parts=1)):
        _add_terms(plan, cpu_terms.convolve, p)


def _add_times_slope(plan: Plan, p: Problem, dy: Form, dy_at: Pointer, room: int) -> None:
    """y becomes dy times the activation's slope."""

    def run(addresses: Sequence[int], stream: int) -> None:
        cpu_terms.convolve(p, Places(*addresses[:-1]), ArrayView(addresses[-1], dy))

    if not _add_program(plan, p, room, p.with_arrays(y=(dy, dy_at))):
        plan.add(HostWork("NumPy: times the slope", _stoppable(p, run)), *p.at, dy_at)


def _add_program(plan: Plan, p: Problem, room: int, with_dy: Problem | None = None) -> bool:
    """For a convolution. False if no program suits it."""
    leader, p = p.y, in_memory_order(p, p.y)
    if _is_small(p) or not _suits(t := cpu_tiles.convolving(p.x, p.y, p.windows), p, p.x, p.y):
        return False

    def add(groups: range) -> None:
        part, dy = only_groups(p, groups), None
        if with_dy:
            other = only_groups(in_memory_order(with_dy, leader), groups)
            dy = other.y, other.at.y
        own = cpu_tiles.convolving(part.x, part.y, p.windows)
        filters = cpu_filters.add_packing(plan, own, part, is_transposed=False)
        _part("convolve").add_convolve(plan, own, part, filters, dy)
        cpu_filters.add_padding_products(plan, part, filters)

    in_turns(plan, ranges(groups_of(p), room // cpu_filters.bytes_per_group(t)), add)
    return True


def add_transpose(plan: Plan, p: Problem, room: int | None = None) -> None:
    """``room`` is the bytes of scratch memory that it may take."""
    p, room = in_memory_order(p, p.x), room or _room(p.y, parts=1)
    if p.boundary == "zeros":
        _add_plain_transpose(plan, p, room)
    elif _suits_a_transposing_program(p) and not _is_mostly_padding(p):
        for_filters = room // 4
        _part("folding").add_transpose(
            plan, p, room - for_filters, lambda plain: _add_plain_transpose(plan, plain, for_filters)
        )
    else:
        _add_terms(plan, cpu_terms.transpose, p)


def _add_plain_transpose(plan: Plan, p: Problem, room: int) -> None:
    """For zeros as the boundary."""
    if not _suits_a_transposing_program(p):
        _add_terms(plan, cpu_terms.transpose, p)
        return

    def add(groups: range) -> None:
        part = only_groups(p, groups)
        swapped, t = _as_convolution(part)
        _part("convolve").add_convolve(
            plan, t, swapped, cpu_filters.add_packing(plan, t, part, is_transposed=True)
        )

    in_turns(plan, ranges(groups_of(p), room // cpu_filters.bytes_per_group(_as_convolution(p)[1])), add)


def _as_convolution(p: Problem) -> tuple[Problem, Tiling]:
    """A transpose is a convolution from y to x for each phase of its strides."""
    phases = [Upsampling.of(window) for window in p.windows]
    windows = tuple(own.window(window.left) for own, window in zip(phases, p.windows, strict=True))
    swapped = replace(p, windows=windows).with_arrays(x=(p.y, p.at.y), y=(p.x, p.at.x))
    return swapped, cpu_tiles.convolving(
        p.y, p.x, windows, [own if own.stride > 1 else None for own in phases]
    )


def _suits_a_transposing_program(p: Problem) -> bool:
    if _is_small(p) or max(window.stride for window in p.windows) > _MAX_UPSAMPLING:
        return False
    return _suits(_as_convolution(p)[1], p, p.y, p.x)


def _is_mostly_padding(p: Problem) -> bool:
    """Folding works out the gradient of all of it, even where a dilation leaves only zeros."""
    lengths = p.x.shape[PLANE:]
    padded = math.prod(own.left + length + own.right for own, length in zip(p.windows, lengths, strict=True))
    return padded > _MOST_WASTE * max(math.prod(lengths), math.prod(p.y.shape[PLANE:]))


def add_filter_gradient(plan: Plan, p: Problem, room: int | None = None) -> None:
    p, room = in_memory_order(p, p.x), room or _room(p.y, parts=1)
    is_fanned_out = p.x.shape[CHANNEL] > p.y.shape[CHANNEL]
    if (
        _is_small(p)
        or is_fanned_out
        or not _suits(t := cpu_tiles.for_filter_gradient(p.x, p.y, p.windows), p, p.x, p.y)
    ):
        _add_terms(plan, cpu_terms.filter_gradient, p)
        return

    def add(groups: range) -> None:
        part = only_groups(p, groups)
        _part("filter_gradient").add_filter_gradient(
            plan, cpu_tiles.for_filter_gradient(part.x, part.y, p.windows), part
        )

    all_bytes = _part("filter_gradient").totals_of(t, p.y, p.filters).size * t.wide.size
    in_turns(plan, ranges(groups_of(p), groups_of(p) * room // all_bytes), add)


def add_backward(plan: Plan, p: Problem, solved: Problem) -> None:
    """``p`` holds the inputs and the output's gradient, and ``solved`` the other gradients."""
    linear, room, steps = replace(p, activation=None), _room(p.y, parts=1), []
    if p.y.size and p.activation:
        # This takes one output's memory, which leaves a tenth for each step.
        form, room = dense_like(p.y, p.y.dtype, is_channels_last(p.x)), _room(p.y, parts=11)
        at = plan.room_for(form)
        steps.append(functools.partial(_add_times_slope, plan, p.with_arrays(y=(form, at)), p.y, p.at.y))
        linear = linear.with_arrays(y=(form, at))
    to_inputs, to_filters = linear.gradient_problems(solved)
    steps += [
        functools.partial(add_transpose, plan, to_inputs),
        functools.partial(add_filter_gradient, plan, to_filters),
    ]
    in_turns(plan, steps, lambda add: add(room))


def _room(y: Form, parts: int) -> int:
    return max(y.size * y.dtype.size // parts, _LEAST_ROOM)


def _is_small(p: Problem) -> bool:
    return not (p.x.size and p.y.size) or p.y.size * p.taps < _PRODUCTS_WORTH_A_COMPILE


def _suits(t: Tiling, p: Problem, source: Form, result: Form) -> bool:
    """A program stages whole boxes and multiplies whole tiles, however few samples the windows meet."""
    needed, products, staged = 1, 1, 1
    for number, (axis, window) in enumerate(zip(t.axes, p.windows, strict=True), PLANE):
        length, outputs = p.x.shape[number], p.y.shape[number]
        terms = outputs * window.taps
        if window.boundary == "zeros":
            terms = sum(
                len(window.outputs_with_tap_inside(tap, length, outputs)) for tap in range(window.taps)
            )
        steps = axis.steps(result.shape[number])
        reach = axis.reach(min(steps, axis.chunk))
        needed *= terms
        products *= terms if axis.is_bare else steps * axis.phases * axis.taps
        staged *= ceil_div(steps, axis.chunk) * (min(reach, source.shape[number]) if axis.is_bare else reach)
    is_in_proportion = products + staged <= _MOST_WASTE * (needed + math.prod(result.shape[PLANE:]))
    return is_in_proportion and t.staged_bytes <= _MAX_STAGED_BYTES


def _stoppable(p: Problem, run: Runner) -> Runner:
    is_brief = max(p.y.size * p.taps, p.x.size) < _PRODUCTS_WORTH_A_COMPILE
    return run if is_brief else threads.stoppable(run)


def _add_terms(plan: Plan, work: Callable[[Problem, Places], None], p: Problem) -> None:
    def run(addresses: Sequence[int], stream: int) -> None:
        work(p, Places(*addresses))

    plan.add(HostWork(f"NumPy: {work.__name__}", _stoppable(p, run)), *p.at)
