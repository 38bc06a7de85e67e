"""The candidates for each primitive on images and volumes, on a GPU."""

from collections.abc import Callable
from dataclasses import replace

from halotile.ops.common.window import Window
from halotile.ops.depthwise.problem import sliced
from halotile.ops.depthwise.spatial import gpu_general
from halotile.ops.depthwise.spatial.boxes import convolve as box_convolve
from halotile.ops.depthwise.spatial.boxes import gradient as box_gradient
from halotile.ops.depthwise.spatial.problem import POSITIONS, ROW, Problem, dense_like, is_channels_last
from halotile.ops.depthwise.spatial.sweep import Arrays, Sweep, convolving, transposing
from halotile.ops.depthwise.spatial.walks import launches as walks
from halotile.runtime.plans import Candidate, Plan, Pointer
from halotile.runtime.view import Form

_MOST_LAUNCHES = 16


def add_convolve(plan: Plan, p: Problem, outer: tuple[Form, Pointer] | None = None) -> None:
    """With ``outer``, y is that gradient taken back through the activation."""
    plan.choose([*tuned_candidates(plan, p, outer), gpu_general.convolve(plan, p, outer)])


def tuned_candidates(plan: Plan, p: Problem, outer: tuple[Form, Pointer] | None = None) -> list[Candidate]:
    return _tuned(plan, p, convolving, Arrays(p.at.x, p.at.y, outer))


def add_transpose(plan: Plan, p: Problem) -> None:
    if p.x.size:
        plan.choose(_transposes(plan, p))


def add_filter_gradient(plan: Plan, p: Problem) -> None:
    if p.filters:
        plan.choose(_filter_gradients(plan, p))


def add_backward(plan: Plan, p: Problem, solved: Problem) -> None:
    """``p`` holds the inputs, and the output's gradient as y. ``solved`` holds the other gradients."""
    if p.activation and p.y.size:
        form = dense_like(p.y, p.y.dtype, is_channels_last(p.x))
        inner = p.with_arrays(y=(form, plan.room_for(form)))
        add_convolve(plan, inner, (p.y, p.at.y))
        p = inner
    to_inputs, to_filters = p.gradient_problems(solved)
    if not p.x.size:
        add_filter_gradient(plan, to_filters)
        return

    halves = _transposes(plan, to_inputs), _filter_gradients(plan, to_filters)
    time = sum(min(candidate.microseconds for candidate in half) for half in halves)
    apart = Candidate("apart", time, lambda: [plan.choose(half) for half in halves])
    turned = _with_filters_reversed(to_inputs)
    by_walks = walks.backward(plan, turned, to_filters, transposing(turned, False))
    plan.choose([apart, by_walks, box_gradient.backward(plan, turned, to_filters, transposing(turned, True))])


def _transposes(plan: Plan, p: Problem) -> list[Candidate]:
    tuned = _tuned_transposes(plan, p) or _by_row_phases(plan, p)
    if edges := list(gpu_general.edges(p)):
        # The tuned kernels don't fold the padding back, so the samples that it repeats are done again.
        mending = gpu_general.transpose(plan, p, edges)
        tuned = [candidate.followed_by(mending.add, mending.microseconds) for candidate in tuned]
    return [*tuned, gpu_general.transpose(plan, p)]


def _tuned_transposes(plan: Plan, p: Problem) -> list[Candidate]:
    return _tuned(plan, _with_filters_reversed(p), transposing, Arrays(p.at.y, p.at.x))


def _by_row_phases(plan: Plan, p: Problem) -> list[Candidate]:
    """An item has all the phases of a stride. Where those are too many, each row phase is a launch."""
    planes, rows, columns = p.windows
    if not 1 < rows.stride <= min(rows.taps, _MOST_LAUNCHES) or rows.dilation > 1:
        return []
    phases = []
    for first in range(min(rows.stride, p.x.shape[ROW])):
        left, first_tap = divmod(first + rows.left, rows.stride)
        taps = range(first_tap, rows.taps, rows.stride)
        phase = replace(p, windows=(planes, Window(len(taps), left=left), columns)).with_arrays(
            x=sliced(p.x, p.at.x, ROW, range(first, p.x.shape[ROW], rows.stride)),
            weight=sliced(p.weight, p.at.weight, ROW, taps),
        )
        if not (found := _tuned_transposes(plan, phase)):
            return []
        phases.append(min(found, key=lambda candidate: candidate.microseconds))
    time = sum(phase.microseconds for phase in phases)
    return [Candidate("row_phases", time, lambda: [phase.add() for phase in phases])]


def _filter_gradients(plan: Plan, p: Problem) -> list[Candidate]:
    tuned = walks.gradient(plan, p, convolving(p, False)), box_gradient.gradient(plan, p, convolving(p, True))
    return [*filter(None, tuned), gpu_general.filter_gradient(plan, p)]


def _tuned(
    plan: Plan, p: Problem, sweep_of: Callable[[Problem, bool], Sweep | None], arrays: Arrays
) -> list[Candidate]:
    by_walks = walks.convolve(plan, p, sweep_of(p, False), arrays)
    return [*filter(None, [by_walks]), *box_convolve.candidates(plan, p, sweep_of(p, True), arrays)]


def _with_filters_reversed(p: Problem) -> Problem:
    weight, at = p.weight, p.at.weight
    for axis in POSITIONS:
        weight, at = sliced(weight, at, axis, range(weight.shape[axis])[::-1])
    return p.with_arrays(weight=(weight, at))
