"""The transpose for padding that repeats samples: the padding's gradient is added to theirs."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from halotile import te
from halotile.ops.common.window import Window
from halotile.ops.depthwise import cpu_convolve
from halotile.ops.depthwise.cpu_pieces import only_channels, only_rows, permuted, ranges
from halotile.ops.depthwise.problem import (
    POSITION,
    Problem,
    dense_like,
    is_channels_last,
    sliced,
)
from halotile.runtime import jit
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import SCRATCH, HostWork, Plan, Pointer
from halotile.runtime.view import ArrayView, Form
from halotile.te.executable import Executable
from halotile.te.lowering import lower_program


def add_transpose(plan: Plan, p: Problem, room: int) -> None:
    """Rows get their gradient with the padding's, unrounded, in turns of at most ``room`` bytes."""
    (batch, channels, length), window = p.x.shape, p.window
    padded_length = window.left + length + window.right
    row_bytes = padded_length * p.sum_type.size
    some_channels, some_rows = (
        ranges(channels, room // row_bytes),
        ranges(batch, room // (row_bytes * channels)),
    )
    at = SCRATCH.moved(plan.reserve(len(some_rows[0]) * len(some_channels[0]) * row_bytes))
    unpadded = replace(p, window=Window(p.taps, p.stride, p.dilation))
    for rows in some_rows:
        for own in some_channels:
            part = only_channels(only_rows(unpadded, rows), own)
            shape = len(rows), len(own), padded_length
            padded = dense_like(part.x._replace(shape=shape), p.sum_type, is_channels_last(p.x))
            cpu_convolve.add_transpose(plan, part.with_arrays(x=(padded, at)))
            plan.add(HostWork("NumPy: fold the padding", functools.partial(_fold, window, padded)), at)
            inside = sliced(padded, at, POSITION, range(window.left, window.left + length))
            add_rounding(plan, *inside, part.x, part.at.x)


def _fold(window: Window, form: Form, addresses: Sequence[int], stream: int) -> None:
    left, right = window.left, window.right
    length = form.shape[POSITION] - left - right
    before, inside, after = np.split(ArrayView(addresses[0], form).numpy(), [left, left + length], POSITION)
    with np.errstate(all="ignore"):
        if window.boundary == "reflect":
            inside[..., 1 : left + 1] += before[..., ::-1]
            inside[..., length - 1 - right : length - 1] += after[..., ::-1]
        elif window.boundary == "circular":
            inside[..., length - left :] += before
            inside[..., :right] += after
        else:
            inside[..., 0] += before.sum(POSITION, np.float64)
            inside[..., -1] += after.sum(POSITION, np.float64)


def add_rounding(plan: Plan, source: Form, source_at: Pointer, target: Form, target_at: Pointer) -> None:
    """A copy that may narrow the type, at any rank."""
    forms = [permuted(form, source.memory_order) for form in (source, target)]
    _rounding(source.dtype, target.dtype, len(source.shape)).add_to(plan, forms, (), [source_at, target_at])


@functools.cache
def _rounding(wide: DType, narrow: DType, rank: int) -> Executable:
    source = te.placeholder([te.var(f"size{axis}") for axis in range(rank)], wide, "source")
    target = te.compute(source.shape, lambda *index: source(*index).astype(narrow), "target")
    s, (*slow, fast) = te.create_schedule(target.op), target.op.axis
    for loop in slow:
        s[target].parallel(loop)
    s[target].vectorize(s[target].split(fast, jit.vector_bytes() // wide.size)[1])
    return Executable(lower_program(s, [source, target], "llvm", "round"))
