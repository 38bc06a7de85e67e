"""Where one rate is 1, resampling is a depthwise convolution or its transpose, with one filter for all."""

import numpy as np

from halotile.ops.common.window import Window
from halotile.ops.depthwise import gpu, gpu_general
from halotile.ops.depthwise import problem as depthwise
from halotile.ops.resample import gpu_general as one_by_one
from halotile.ops.resample.problem import Problem
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.view import Form


def candidates(plan: Plan, p: Problem) -> list[Candidate]:
    found = _padding_with_zeros(plan, p)
    # They multiply their zeros, so the edges are also wrong if a tap is not finite.
    is_finite = p.values is not None and np.isfinite(p.values).all()
    inside = p.rates.outputs_inside(p.signals.length, p.signals.outputs)
    if (p.mode == "zeros" and is_finite) or len(inside) == p.signals.outputs:
        return found
    mending = min(one_by_one.candidates(plan, p, inside), key=lambda candidate: candidate.microseconds)
    return [candidate.followed_by(mending.add, mending.microseconds) for candidate in found]


def _padding_with_zeros(plan: Plan, p: Problem) -> list[Candidate]:
    (x, y, background, inner), (up, down, offset, taps) = p.signals, p.rates
    is_plain = x.dtype is y.dtype is p.h.dtype and not (y.dtype.is_complex or background) and p.gain == 1
    if not is_plain or min(up, down) > 1 or len(y.shape) - inner > 2 or inner > 1 or not x.size:
        return []
    if not 0 <= offset < taps:
        return []
    x, y = (_as_layer(form, inner) for form in (x, y))
    if up > 1:
        window = Window(
            taps, up, left=offset, right=max((x.shape[2] - 1) * up + taps - offset - y.shape[2], 0)
        )
        at = depthwise.Places(x=p.at.y, weight=p.at.h, y=p.at.x)
        return gpu_general.tiled_transposes(plan, depthwise.Problem(y, _filters(p, y), None, x, window, at))
    p, window = p.with_taps(range(taps)[::-1]), Window(taps, down, left=taps - 1 - offset)
    window = window._replace(right=max(window.length_for(y.shape[2]) - x.shape[2], 0))
    at = depthwise.Places(x=p.at.x, weight=p.at.h, y=p.at.y)
    layer = depthwise.Problem(x, _filters(p, y), None, y, window, at)
    return gpu.tuned_candidates(plan, layer)


def _as_layer(form: Form, inner: int) -> Form:
    """(batch, channel, position). The signals are channels if they lie between the samples."""
    axes = list(zip(form.shape, form.strides, strict=True))
    axes[-1:-1] = [] if inner else [(1, 0)]
    shape, strides = zip(*[(1, 0)] * (3 - len(axes)), *axes, strict=True)
    return form._replace(shape=shape, strides=strides)


def _filters(p: Problem, layer: Form) -> Form:
    return p.h._replace(shape=(layer.shape[depthwise.CHANNEL], p.rates.taps), strides=(0, *p.h.strides))
