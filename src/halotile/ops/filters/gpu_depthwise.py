"""A filter as a depthwise convolution. Those kernels suit a filter for each channel, and 16-bit floats."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from halotile.ops.common.placed import Placed
from halotile.ops.common.window import Window
from halotile.ops.depthwise import gpu as of_signals
from halotile.ops.depthwise import problem as signals
from halotile.ops.depthwise.spatial import gpu as of_volumes
from halotile.ops.depthwise.spatial import problem as volumes
from halotile.ops.filters import gpu_general, gpu_tiles
from halotile.ops.filters.gpu_arguments import Axis, Job, job_of
from halotile.ops.filters.problem import Problem
from halotile.runtime import dtypes
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.view import Form


def candidates(plan: Plan, job: Job) -> list[Candidate]:
    """They multiply their taps by a padding of zeros. So the outputs that meet any are worked out again."""
    found = _padding_with_zeros(plan, job) if _is_plain(job.problem) else []
    for edge in _edges(job.problem) if found else ():
        own = job_of(edge)
        able = [*gpu_tiles.candidates(plan, own), *gpu_general.candidates(plan, own)]
        mending = min(able, key=lambda candidate: candidate.microseconds)
        found = [candidate.followed_by(mending.add, mending.microseconds) for candidate in found]
    return found


def _is_plain(p: Problem) -> bool:
    if len(p.filters) > 1 or p.filter.values is not None or p.filter.divisor != 1 or p.skips_zero_taps:
        return False
    total = dtypes.FLOAT32 if p.y.dtype.is_half else p.y.dtype
    has_floats = p.y.dtype in dtypes.FLOATS and p.filter.h.dtype in dtypes.FLOATS
    return has_floats and p.x.dtype is p.y.dtype and p.sum is total


def _padding_with_zeros(plan: Plan, job: Job) -> list[Candidate]:
    p, sliding = job.problem, [axis for axis in reversed(job.axes) if not axis.is_batch]
    # The channels are the axis whose filters differ, or else the fastest batch axis.
    others = sorted((axis for axis in job.axes if axis.is_batch), key=lambda axis: not axis.filter)
    channels, images, *more = *others, *[Axis()] * (2 - len(others))
    windows = tuple(
        Window(axis.taps, left=axis.left, right=axis.outputs + axis.taps - 1 - axis.left - axis.length)
        for axis in sliding
    )
    if more or images.filter or not 0 < len(sliding) <= 3 or any(min(w.left, w.right) < 0 for w in windows):
        return []
    spare = 3 - len(sliding) if len(sliding) > 1 else 0  # An image is a volume of one plane.
    positions = [*[Axis()] * spare, *sliding]
    x = _form(p.x, [(axis.length, axis.x) for axis in (images, channels, *positions)])
    y = _form(p.y, [(axis.outputs, axis.y) for axis in (images, channels, *positions)])
    filters, taps = (channels.outputs, channels.filter), [(axis.taps, axis.h) for axis in positions]
    if len(sliding) == 1:
        weight, at = (
            _form(p.filter.h, [filters, *taps]),
            signals.Places(x=p.x_at, weight=p.filter.at, y=p.y_at),
        )
        return of_signals.tuned_candidates(plan, signals.Problem(x, weight, None, y, windows[0], at))
    weight, places = (
        _form(p.filter.h, [filters, (1, 0), *taps]),
        volumes.Places(p.x_at, p.filter.at, y=p.y_at),
    )
    layer = volumes.Problem(x, weight, None, y, (*[Window(taps=1)] * spare, *windows), places)
    return of_volumes.tuned_candidates(plan, layer)


def _form(like: Form, axes: Sequence[tuple[int, int]]) -> Form:
    shape, strides = zip(*axes, strict=True)
    return like._replace(shape=shape, strides=strides)


def _edges(p: Problem) -> Iterator[Problem]:
    """They share out the outputs whose windows meet padding."""
    for axis, window in enumerate(p.filter.windows):
        if not window:
            continue
        outputs = p.y.shape[axis]
        inside = window.outputs_inside(p.x.shape[axis], outputs)
        yield from (
            _only(p, axis, part) for part in (range(inside.start), range(inside.stop, outputs)) if part
        )
        if not inside:
            return
        p = _only(p, axis, inside)


def _only(p: Problem, axis: int, outputs: range) -> Problem:
    windows, y = list(p.filter.windows), Placed(p.y, p.y_at).along(axis, outputs.start, len(outputs))
    window, dropped = windows[axis], p.y.shape[axis] - outputs.stop
    assert window
    windows[axis] = window._replace(left=window.left - outputs.start, right=window.right - dropped)
    return replace(p, y=y.form, y_at=y.at, filters=(replace(p.filter, windows=tuple(windows)),))
