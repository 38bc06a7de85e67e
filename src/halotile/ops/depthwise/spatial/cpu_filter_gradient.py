"""The filter gradient of images or volumes as a te program for the CPU.

The outputs are cut into shares by the shape alone, so the number of threads changes no bit. A share's total
is a sum of short runs, in float32 or wider. The shares are then added in float64.

The totals of a filter are in *lines*, which run along the sliding axis. One more line holds the bias's.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile import te
from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.cpu_filter_gradient import rows_together
from halotile.ops.depthwise.problem import sliced
from halotile.ops.depthwise.spatial.cpu_stages import Padding, Samples, positions
from halotile.ops.depthwise.spatial.cpu_tiles import MOST_UNROLLED_TAPS, Layout, Tiling
from halotile.ops.depthwise.spatial.problem import BATCH, PLANE, Problem
from halotile.runtime.dtypes import encode
from halotile.runtime.plans import HostWork, Plan, Pointer
from halotile.runtime.view import CPU, ArrayView, Form, Spec
from halotile.te.executable import Executable
from halotile.te.lowering import lower_program

_OUTPUTS_PER_TAP = 64  # In a share, so that the totals take far less memory than y.
_LEAST_SHARE = 4096  # Outputs. Each share ends by adding up its vectors' lanes.
_BIAS_SUMS = 4  # They take turns, since a single running sum would wait for each addition.


def _lines(t: Tiling) -> int:
    return t.axes[0].taps * t.axes[t.across].taps


def _least_share(t: Tiling) -> int:
    return max(_OUTPUTS_PER_TAP * math.prod(axis.taps for axis in t.axes), _LEAST_SHARE)


def _chunks_per_share(t: Tiling) -> list[int]:
    """Along each axis. A share spans several along the columns only if there is just one row."""
    planes, rows, _ = t.axes
    count = ceil_div(_least_share(t), math.prod(axis.chunk for axis in t.axes))
    return [1, 1, count] if rows.chunk == 1 else [1 if planes.is_absent else count, count, 1]


def _share_sides(t: Tiling) -> list[int]:
    return [axis.chunk * count for axis, count in zip(t.axes, _chunks_per_share(t), strict=True)]


def _images_together(t: Tiling, y: Form) -> int:
    """In one share."""
    outputs = math.prod(map(min, y.shape[PLANE:], _share_sides(t)))
    return rows_together(y.shape[BATCH], ceil_div(_least_share(t), outputs))


def totals_of(t: Tiling, y: Form, filters: int) -> Form:
    """Shares along the batch and each axis; vectors of channels; lines; taps; lanes."""
    shares = (
        ceil_div(y.shape[BATCH], _images_together(t, y)),
        *map(ceil_div, y.shape[PLANE:], _share_sides(t)),
    )
    each = _lines(t) + 1, t.axes[t.sliding].taps, t.channels_held
    return Spec((*shares, ceil_div(filters, t.channels_held), *each), t.wide).dense(CPU)


def add_filter_gradient(plan: Plan, t: Tiling, p: Problem) -> None:
    totals, batch, together = totals_of(t, p.y, p.filters), p.y.shape[BATCH], _images_together(t, p.y)
    at, whole = plan.room_for(totals), batch // together
    _add_shares(plan, t, p, range(whole * together), *sliced(totals, at, 0, range(whole)))
    if rest := range(whole * together, batch):
        _add_shares(plan, t, p, rest, *sliced(totals, at, 0, range(whole, whole + 1)))
    run = functools.partial(_add_up_shares, t, totals, p)
    plan.add(HostWork("NumPy: add up the shares", run), at, p.at.weight, p.at.bias)


def _add_shares(plan: Plan, t: Tiling, p: Problem, images: range, totals: Form, at: Pointer) -> None:
    """Those of the batch, in as many equal parts as ``totals`` has."""
    parts = totals.shape[0]
    together = len(images) // parts

    def in_parts(whole: Form, whole_at: Pointer) -> tuple[Form, Pointer]:
        form, at = sliced(whole, whole_at, BATCH, images)
        strides = together * form.strides[BATCH], *form.strides
        return form._replace(shape=(parts, together, *form.shape[1:]), strides=strides), at

    (x, x_at), (y, y_at) = in_parts(t.x.view(p.x), p.at.x), in_parts(t.y.view(p.y), p.at.y)
    _program(t).add_to(plan, [x, y, totals], Padding.of(p.windows).scalars, [x_at, y_at, at])


def _add_up_shares(t: Tiling, totals: Form, p: Problem, addresses: Sequence[int], stream: int) -> None:
    totals_at, weight_at, bias_at = addresses
    with np.errstate(all="ignore"):
        sums = ArrayView(totals_at, totals).numpy().sum(axis=(0, 1, 2, 3), dtype=np.float64)
        sums = sums.transpose(0, 3, 1, 2).reshape(-1, *sums.shape[1:3])[: p.filters]
        taps = sums[:, :-1].reshape(*p.weight.shape[:PLANE], t.axes[0].taps, t.axes[t.across].taps, -1)
        taps = taps if t.channels_last else taps.swapaxes(-1, -2)
        taps = taps[tuple(map(slice, p.weight.shape))]
        ArrayView(weight_at, p.weight).numpy()[...] = encode(taps, p.weight.dtype)
        if p.bias:
            ArrayView(bias_at, p.bias).numpy()[...] = encode(sums[:, -1, 0], p.bias.dtype)


def _for_y(t: Tiling) -> Tiling:
    """y is staged like the input of a filter of one tap, and so has zeros after its ends."""
    axes = [axis._replace(taps=1, stride=1, dilation=1, boundary="zeros", block=1) for axis in t.axes]
    return t._replace(x=t.y, axes=tuple(axes), copies=1)


class _Term(NamedTuple):
    """The output that a term of a run stands for."""

    batch: list[te.Expr]
    channel: te.Expr
    steps: list[te.Expr]
    exists: list[te.Expr]


class _Tensors(NamedTuple):
    x: Samples
    y: Samples
    runs: te.Tensor  # The sums over one chunk, as vectors. With channels first, over one vector's columns.
    bias_runs: te.Tensor
    shares: te.Tensor  # The sums of a share's runs, as vectors.
    totals: te.Tensor


@functools.cache
def _program(t: Tiling) -> Executable:
    padding = Padding.variables()
    own = _define(t, padding)
    arguments = [own.x.array, own.y.array, own.totals, *padding.scalars]
    return Executable(lower_program(_schedule(t, own), arguments, "llvm", "filter_gradient"))


def _run_sides(t: Tiling) -> list[int]:
    return [axis.chunk for axis in t.axes[:-1]] + [t.axes[-1].chunk if t.channels_last else t.lanes]


def _define(t: Tiling, padding: Padding) -> _Tensors:
    """The batch has two axes: the parts that are summed apart, and each part's images."""
    batch, outputs = [te.var("parts"), te.var("images")], positions(t, "outputs")
    groups = t.fixed_groups or te.var("groups")
    x = Samples(t, "x", batch, groups, positions(t, "length"), padding.lefts(t), outputs)
    y = Samples(_for_y(t), "y", batch, groups * t.copies, outputs, [0, 0, 0], outputs)
    vectors, lines, taps = x.channels // t.channels_held, _lines(t), t.axes[t.sliding].taps
    segments = [(size + side - 1) // side for size, side in zip(outputs, _share_sides(t), strict=True)]
    runs_per_share = [side // own for side, own in zip(_share_sides(t), _run_sides(t), strict=True)]
    all_runs = (count * own for count, own in zip(segments, runs_per_share, strict=True))
    runs, bias_runs = _define_runs(t, x, y, outputs, (*batch, *all_runs, vectors))

    def share(part: te.Expr, *index: te.Expr) -> te.Expr:
        *segment, vector, line, k, lane = index
        b = te.reduce_axis((0, batch[1]), "b")
        nths = [te.reduce_axis((0, count), f"run{n}") for n, count in enumerate(runs_per_share)]
        run = [own * count + nth for own, count, nth in zip(segment, runs_per_share, nths, strict=True)]
        of_bias = sum(bias_runs(part, b, *run, vector, way, lane) for way in range(_BIAS_SUMS))
        value = te.if_then_else(line < lines, runs(part, b, *run, vector, line, k, lane), of_bias)
        if not t.channels_last:  # A lane past the end of the rows may have met a NaN.
            value = te.if_then_else(run[-1] * t.lanes + lane < outputs[-1], value, 0)
        exists = (own * side < size for own, side, size in zip(run, _run_sides(t), outputs, strict=True))
        return te.sum(value, [b, *nths], te.all(*exists))

    def total(*index: te.Expr) -> te.Expr:
        column = te.reduce_axis((0, t.lanes // t.channels_held), "column")
        return te.sum(shares(*index[:-1], index[-1] + column), column)

    each_total = batch[0], *segments, vectors, lines + 1, taps
    shares = te.compute((*each_total, t.lanes), share, "shares")
    return _Tensors(
        x, y, runs, bias_runs, shares, te.compute((*each_total, t.channels_held), total, "totals")
    )


def _define_runs(
    t: Tiling, x: Samples, y: Samples, outputs: Sequence[Any], each_run: tuple[Any, ...]
) -> tuple[te.Tensor, te.Tensor]:
    """Those of the taps and of the bias. A run is named by an image, a place on each axis, and a vector."""
    sides, across = _run_sides(t), t.axes[t.across]

    def axes_of_sum(counts: Sequence[int]) -> list[te.IterVar]:
        return [te.reduce_axis((0, count), f"step{n}") for n, count in enumerate(counts)]

    def term(run: Sequence[te.Expr], within: Sequence[te.Expr], lane: te.Expr) -> _Term:
        part, b, *place, vector = run
        steps = [nth * side + own for nth, side, own in zip(place, sides, [*within, 0], strict=False)]
        # Leaving a term out is not the same as a y of zero, if its sample is NaN.
        exists = [step < size for step, size in zip(steps, outputs, strict=True)]
        if t.channels_last:
            return _Term([part, b], vector * t.lanes + lane, steps, exists)
        return _Term([part, b], vector, [*steps[:-1], steps[-1] + lane], exists)

    def of_taps(*index: te.Expr) -> te.Expr:
        (*run, line, k, lane), summed = index, axes_of_sum(sides[: t.sliding + 1])
        batch, c, steps, exists = term(run, summed, lane)
        ks = [line // across.taps, k, k]
        ks[t.across] = line % across.taps
        offsets = [own * axis.dilation for own, axis in zip(ks, t.axes, strict=True)]
        are_met = (own for number in range(3) for own in x.are_met(number, steps[number], ks[number]))
        product = x.at(batch, 0, c, steps, offsets) * y.at(batch, 0, c, steps, [0, 0, 0])
        return te.sum(product, summed, te.all(*exists, *are_met))

    def of_bias(*index: te.Expr) -> te.Expr:
        *run, way, lane = index
        *slower, turn = axes_of_sum([*sides[: t.sliding], ceil_div(sides[t.sliding], _BIAS_SUMS)])
        step = turn * _BIAS_SUMS + way
        batch, c, steps, exists = term(run, [*slower, step], lane)
        value = y.at(batch, 0, c, steps, [0, 0, 0])
        return te.sum(value, [*slower, turn], te.all(step < sides[t.sliding], *exists))

    return (
        te.compute((*each_run, _lines(t), t.axes[t.sliding].taps, t.lanes), of_taps, "runs"),
        te.compute((*each_run, _BIAS_SUMS, t.lanes), of_bias, "bias_runs"),
    )


def _schedule(t: Tiling, own: _Tensors) -> te.Schedule:
    s = te.create_schedule(own.totals.op)
    totals, (*outer, vector, _, _, lane) = s[own.totals], own.totals.op.axis
    chunk, vector = totals.split(vector, t.channels // t.channels_held)
    for loop in (*outer, chunk):
        totals.parallel(loop)
    totals.reorder(*own.totals.op.reduce_axis, lane)
    totals.unroll(own.totals.op.reduce_axis[0])
    totals.vectorize(lane)

    shares, (*outer, vector, line, k, lane) = s[own.shares], own.shares.op.axis
    shares.compute_at(totals, chunk)
    *slower, columns = own.shares.op.reduce_axis
    chunk, run = shares.split(columns, 1 if t.channels_last else t.axes[-1].chunk // t.lanes)
    inner = (run, vector) if t.has_small_maps else (vector, run)
    shares.reorder(*outer, *slower, chunk, *inner, line, k, lane)
    if t.axes[t.sliding].taps <= MOST_UNROLLED_TAPS:
        shares.unroll(k)
    if _lines(t) * t.axes[t.sliding].taps <= MOST_UNROLLED_TAPS:
        shares.unroll(line)
    shares.vectorize(lane)
    own.x.copy_at(s, shares, chunk)
    # A short filter reads each y just once, so rows that need no work are read in place.
    if t.y == Layout(t.wide, channels_last=False) and t.axes[t.across].block == _lines(t) > 1:
        s[own.y.staged].compute_inline()
    else:
        own.y.copy_at(s, shares, chunk)
    for tensor in (own.runs, own.bias_runs):
        s[tensor].compute_at(shares, inner[-1])
        s[tensor].vectorize(tensor.op.axis[-1])
    _schedule_runs(t, s[own.runs])
    s[own.bias_runs].reorder(*own.bias_runs.op.reduce_axis, *own.bias_runs.op.axis[-2:])
    s[own.bias_runs].unroll(own.bias_runs.op.axis[-2])
    return s


def _schedule_runs(t: Tiling, stage: te.Stage) -> None:
    (*outer, line, k, lane), (*slower, step) = stage.op.axis, stage.op.reduce_axis
    sliding, across = t.axes[t.sliding], t.axes[t.across]
    plane, line = stage.split(line, across.taps)
    line_block, block, line, k = stage.tile(line, k, across.block, sliding.block)
    tile, step = stage.split(step, sliding.held)
    stage.reorder(*outer, plane, line_block, block, *slower, tile, step, line, k, lane)
    for loop in (step, line, k):
        stage.unroll(loop)
