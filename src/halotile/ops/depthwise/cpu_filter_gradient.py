"""The filter gradient as a te program for the CPU.

The outputs are cut into shares by the shape alone, so the number of threads changes no bit. A share's total
is a sum of short runs, in float32 or wider. The shares are then added in float64.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile import te
from halotile.ops.common.indexing import ceil_div, evenly
from halotile.ops.depthwise.cpu_pieces import only_channels, ranges
from halotile.ops.depthwise.cpu_stages import (
    compute,
    copy_at,
    fetch_samples,
    further,
    rounded_up,
    sample,
)
from halotile.ops.depthwise.cpu_tiles import Tile, Tiling, distance_to_next_chunk, tiling_of
from halotile.ops.depthwise.problem import BATCH, CHANNEL, Problem, is_channels_last, sliced
from halotile.runtime.dtypes import DType, encode
from halotile.runtime.plans import SCRATCH, HostWork, Plan, Pointer
from halotile.runtime.view import CPU, ArrayView, Form, Spec
from halotile.te.executable import Executable
from halotile.te.lowering import lower_program

_MAX_TAPS_HELD = 10  # The sums in registers at once.
_OUTPUTS_PER_TAP = 64  # In a share, so that the totals take far less memory than y.
_LEAST_ROW_SHARE = 4096  # Outputs. In rows, each share ends by adding up its vectors' lanes.


class _Kind(NamedTuple):
    tiling: Tiling
    y: DType

    @property
    def taps_held(self) -> int:
        return evenly(self.tiling.taps, _MAX_TAPS_HELD)

    @property
    def all_taps(self) -> int:
        """In whole blocks. The bias's sum comes after them."""
        return ceil_div(self.tiling.taps, self.taps_held) * self.taps_held

    @property
    def along(self) -> int:
        """The positions in a vector."""
        return 1 if self.tiling.channels_last else self.tiling.lanes

    @property
    def chunks_per_share(self) -> int:
        t = self.tiling
        least = max(_OUTPUTS_PER_TAP * (t.taps + 1), 0 if t.channels_last else _LEAST_ROW_SHARE)
        return ceil_div(least, t.chunk.positions * t.phases)

    @property
    def share(self) -> int:
        """Its outputs, for each filter: a segment of a long row, or a group of short ones."""
        return self.chunks_per_share * self.tiling.chunk.positions * self.tiling.phases


class _Scalars(NamedTuple):
    """Numbers at the call, and variables in the program."""

    left: Any
    x_ahead: Any  # From an element to its like in the next chunk.
    y_ahead: Any


def add_filter_gradient(plan: Plan, p: Problem, room: int) -> None:
    """It takes the channels in turns, if their totals need more than ``room`` bytes of scratch memory."""
    kind = _Kind(tiling_of(p, is_channels_last(p.x)), p.y.dtype)
    t, (batch, _, outputs) = kind.tiling, p.y.shape
    together = rows_together(batch, ceil_div(kind.share, outputs))
    counts = ceil_div(batch, together), ceil_div(outputs, kind.share)

    def totals_for(channels: range) -> Form:
        return Spec(t.arranged(*counts, len(channels) * p.multiplier, kind.all_taps + 1), t.wide).dense(CPU)

    turns = ranges(p.x.shape[CHANNEL], room // (totals_for(range(1)).size * t.wide.size))
    at = SCRATCH.moved(plan.reserve(totals_for(turns[0]).size * t.wide.size))
    for channels in turns:
        own, totals = only_channels(p, channels), totals_for(channels)
        whole = batch // together
        _add_groups(plan, kind, own, range(whole * together), *sliced(totals, at, 0, range(whole)))
        if rest := range(whole * together, batch):
            _add_groups(plan, kind, own, rest, *sliced(totals, at, 0, range(whole, whole + 1)))
        run = functools.partial(_add_up_shares, t, totals, own)
        plan.add(HostWork("NumPy: add up the shares", run), at, own.at.weight, own.at.bias)


def rows_together(batch: int, wanted: int) -> int:
    """A count that leaves few rows over, since those take a step of their own."""
    return min(range(min(wanted, batch), min(2 * wanted, batch) + 1), key=lambda count: batch % count)


def _add_groups(plan: Plan, kind: _Kind, p: Problem, rows: range, totals: Form, at: Pointer) -> None:
    """Those rows of the batch, in as many equal groups as ``totals`` has."""
    t, groups = kind.tiling, totals.shape[0]
    together, steps = len(rows) // groups, t.chunk.positions * t.phases

    def grouped(whole: Form, whole_at: Pointer) -> tuple[Form, Pointer]:
        form, at = sliced(t.arranged_form(whole), whole_at, BATCH, rows)
        strides = together * form.strides[BATCH], *form.strides
        return form._replace(shape=(groups, together, *form.shape[1:]), strides=strides), at

    x_chunk = Tile(t.chunk.channels // t.multiplier, steps * t.stride)
    scalars = _Scalars(
        left=p.left,
        x_ahead=distance_to_next_chunk(t, p.x, x_chunk, together),
        y_ahead=distance_to_next_chunk(t, p.y, Tile(t.chunk.channels, steps), together),
    )
    (x, x_at), (y, y_at) = grouped(p.x, p.at.x), grouped(p.y, p.at.y)
    _program(kind).add_to(plan, [x, y, totals], scalars, [x_at, y_at, at])


def _add_up_shares(t: Tiling, totals: Form, p: Problem, addresses: Sequence[int], stream: int) -> None:
    totals_at, weight_at, bias_at = addresses
    with np.errstate(all="ignore"):
        sums = ArrayView(totals_at, totals).numpy().sum(axis=(0, 1), dtype=np.float64)
        sums = sums.T if t.channels_last else sums
        ArrayView(weight_at, p.weight).numpy()[...] = encode(sums[:, : p.taps], p.weight.dtype)
        if p.bias:
            ArrayView(bias_at, p.bias).numpy()[...] = encode(sums[:, -1], p.bias.dtype)


class _Tensors(NamedTuple):
    x: te.Tensor
    y: te.Tensor
    padded_x: te.Tensor
    padded_y: te.Tensor
    runs: te.Tensor  # The sums over one chunk, as vectors.
    bias_runs: te.Tensor
    shares: te.Tensor  # The sums of a share's runs, as vectors.
    totals: te.Tensor


@functools.cache
def _program(kind: _Kind) -> Executable:
    scalars = _Scalars(*map(te.var, _Scalars._fields))
    own = _define(kind, scalars.left)
    arguments = [own.x, own.y, own.totals, *scalars]
    return Executable(lower_program(_schedule(kind, own, scalars), arguments, "llvm", "filter_gradient"))


def _swapped(t: Tiling, *index: Any) -> tuple[Any, ...]:
    """Between (..., channel, tap, lane) and the order in memory, either way.

    A vector's lanes are positions in a row. With channels last they are channels, and there is one position.
    """
    *outer, c, k, lane = index
    return (*outer, lane, k, c) if t.channels_last else index


def _define(kind: _Kind, left: te.Expr) -> _Tensors:
    t = kind.tiling
    groups, rows, channels, length, outputs = map(te.var, ("groups", "rows", "channels", "length", "outputs"))
    filters, segments = channels * t.multiplier, (outputs + kind.share - 1) // kind.share
    x = te.placeholder(t.arranged(groups, rows, channels, length), t.x, "x")
    y = te.placeholder(t.arranged(groups, rows, filters, outputs), kind.y, "y")

    # The stages between are padded to whole vectors and whole blocks of taps.
    all_filters = rounded_up(filters, t.held.channels)
    steps = rounded_up(outputs, kind.along * t.phases) // t.phases
    samples = t._replace(taps=kind.all_taps).reach(steps)
    for_y = t._replace(boundary="zeros", multiplier=1)
    padded_x = compute(
        t,
        (groups, rows, t.phases, all_filters, samples),
        lambda g, b, phase, c, i: sample(t, x, (g, b), c, i * t.phases + phase * t.stride - left),
        "padded_x",
    )
    padded_y = compute(
        t,
        (groups, rows, t.phases, all_filters, steps),
        lambda g, b, phase, c, step: sample(for_y, y, (g, b), c, step * t.phases + phase),
        "padded_y",
    )

    def vectors(outer: tuple[Any, ...], taps: int, element: Callable[..., te.Expr], name: str) -> te.Tensor:
        shape = _swapped(t, *outer, all_filters, taps, kind.along)
        return te.compute(shape, lambda *index: element(*_swapped(t, *index)), name)

    def run(of_bias: bool, g: Any, b: Any, chunk: Any, phase: Any, c: Any, k: Any, lane: Any) -> te.Expr:
        vector = te.reduce_axis((0, t.chunk.positions // kind.along), "vector")
        step = chunk * t.chunk.positions + vector * kind.along + lane
        term = padded_y[t.arranged(g, b, phase, c, step)]
        if not of_bias:
            term *= padded_x[t.arranged(g, b, phase, c, step * t.stride + k * t.tap_step)]
        # Leaving a term out is not the same as a y of zero, if its sample is NaN.
        return te.sum(term, vector, where=step * t.phases + phase < outputs)

    each_run = groups, rows, segments * kind.chunks_per_share, t.phases
    runs = vectors(each_run, kind.all_taps, functools.partial(run, False), "runs")
    bias_runs = vectors(each_run, 1, functools.partial(run, True), "bias_runs")

    def share(g: te.Expr, segment: te.Expr, c: te.Expr, k: te.Expr, lane: te.Expr) -> te.Expr:
        b, phase = te.reduce_axis((0, rows), "b"), te.reduce_axis((0, t.phases), "phase")
        nth = te.reduce_axis((0, kind.chunks_per_share), "nth")
        chunk = segment * kind.chunks_per_share + nth
        of_tap = runs[_swapped(t, g, b, chunk, phase, c, k, lane)]
        of_bias = bias_runs[_swapped(t, g, b, chunk, phase, c, 0, lane)]
        has_outputs = chunk * t.chunk.positions * t.phases + phase < outputs
        return te.sum(te.if_then_else(k < kind.all_taps, of_tap, of_bias), [b, nth, phase], where=has_outputs)

    shares = vectors((groups, segments), kind.all_taps + 1, share, "shares")
    lane = te.reduce_axis((0, kind.along), "lane")
    totals = compute(
        t,
        (groups, segments, filters, kind.all_taps + 1),
        lambda g, segment, c, k: te.sum(shares[_swapped(t, g, segment, c, k, lane)], lane),
        "totals",
    )
    return _Tensors(x, y, padded_x, padded_y, runs, bias_runs, shares, totals)


def _schedule(kind: _Kind, own: _Tensors, scalars: _Scalars) -> te.Schedule:
    t, s = kind.tiling, te.create_schedule(own.totals.op)
    totals, (g, segment, c, k) = s[own.totals], t.arranged(*own.totals.op.axis)
    c_chunk, c = totals.split(c, t.chunk.channels)
    totals.reorder(g, segment, c_chunk, *t.arranged(c, k))
    for loop in (g, segment, c_chunk):
        totals.parallel(loop)
    if t.channels_last:
        c, lane = totals.split(c, t.lanes)
        totals.reorder(c, *own.totals.op.reduce_axis, lane)
        totals.vectorize(lane)
    else:
        totals.unroll(own.totals.op.reduce_axis[0])

    shares, (*outer, slow, k, fast) = s[own.shares], own.shares.op.axis
    shares.compute_at(totals, c_chunk)
    column, lane = shares.split(fast, t.lanes)
    shares.reorder(*outer, *own.shares.op.reduce_axis, slow, column, k, lane)
    shares.vectorize(lane)

    # Staging y pays only if several blocks of taps read it.
    is_y_staged = t.is_staged and t.channels_last and kind.all_taps > 2 * kind.taps_held
    for tensor, is_staged in ((own.padded_x, t.is_staged), (own.padded_y, is_y_staged)):
        if is_staged:
            copy_at(t, s, tensor, own.shares, own.shares.op.reduce_axis[-1])
        else:
            s[tensor].compute_inline()

    for tensor in (own.runs, own.bias_runs):
        s[tensor].compute_at(shares, column)
        step = _schedule_runs(kind, s[tensor])
        # Each block of taps would ask again, so with several the bias's sum does it.
        if tensor is (own.runs if kind.all_taps == kind.taps_held else own.bias_runs):
            _fetch_next_chunk(kind, own, scalars, s[tensor], step)
    return s


def _schedule_runs(kind: _Kind, stage: te.Stage) -> te.IterVar:
    """Returns the loop that steps from one vector of outputs to the next."""
    t, (*outer, k, lane) = kind.tiling, stage.op.axis
    block, k = stage.split(k, kind.taps_held)
    # With channels last, a sample that one step has loaded stays in a register for the next.
    steps, step = stage.split(stage.op.reduce_axis[0], t.held.positions if t.channels_last else 2)
    stage.reorder(*outer, block, steps, step, k, lane)
    stage.unroll(step)
    stage.unroll(k)
    stage.vectorize(lane)
    return step


def _fetch_next_chunk(
    kind: _Kind, own: _Tensors, scalars: _Scalars, stage: te.Stage, loop: te.IterVar
) -> None:
    t = kind.tiling
    g, b, chunk, phase, c, _, _ = _swapped(t, *stage.op.axis)
    at = (chunk * t.chunk.positions + stage.op.reduce_axis[0] * kind.along) * t.phases + phase
    stage.fetch_ahead(further(t, own.y, (g, b, c, at), scalars.y_ahead), loop)
    fetch_samples(t, stage, own.x, (g, b, c // t.multiplier, at), scalars.x_ahead, loop)
