"""Outputs whose windows lie wholly in the padding. They are all alike, so one is worked out and copied."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise import cpu_small
from halotile.ops.depthwise.problem import POSITION, Problem
from halotile.runtime import threads
from halotile.runtime.device import Runner
from halotile.runtime.dispatch import do_nothing
from halotile.runtime.view import ArrayView, Form, dense_strides


def _bytes_to(form: Form, position: int) -> int:
    return position * form.strides[POSITION] * form.dtype.size


def prepare(p: Problem, prepare_inside: Callable[[Problem], Runner]) -> Runner:
    (batch, filters, outputs), length = p.y.shape, p.x.shape[POSITION]
    first = min(max(ceil_div(p.left - p.span + 1, p.stride), 0), outputs)
    end = min(ceil_div(p.left + length, p.stride), outputs) if length else first
    if end - first == outputs:
        return prepare_inside(p)
    skipped = max(first * p.stride - p.left, 0)  # A stride may step over the first samples.
    x = p.x._replace(shape=(*p.x.shape[:POSITION], length - skipped))
    y = p.y._replace(shape=(batch, filters, end - first))
    inside = replace(p, x=x, y=y, left=p.left + skipped - first * p.stride)
    run_inside = prepare_inside(inside) if end > first else do_nothing
    margin = p.y._replace(shape=(1, filters, 1), strides=dense_strides((1, filters, 1)))
    run_margin = cpu_small.prepare(replace(p, x=p.x._replace(shape=(1, p.x.shape[1], 0)), y=margin))

    def run(pointers: Sequence[int], stream: int) -> None:
        x_at, weight_at, bias_at, y_at = pointers
        run_inside([x_at + _bytes_to(x, skipped), weight_at, bias_at, y_at + _bytes_to(y, first)], stream)
        values, result = np.empty(margin.shape, p.y.dtype.storage), ArrayView(y_at, p.y).numpy()
        run_margin([x_at, weight_at, bias_at, values.ctypes.data], stream)
        result[..., :first] = result[..., end:] = values

    return threads.stoppable(run) if p.y.size > 1 << 24 else run
