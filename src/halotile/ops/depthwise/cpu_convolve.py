"""A convolution, plain or transposed, as a te program for the CPU."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

from halotile import te
from halotile.ops.common.activations import Activation
from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.cpu_stages import (
    compute,
    copy_at,
    fetch_samples,
    further,
    rounded_up,
    sample,
)
from halotile.ops.depthwise.cpu_tiles import Tile, Tiling, distance_to_next_chunk, tiling_of
from halotile.ops.depthwise.cpu_upsampling import Upsampling
from halotile.ops.depthwise.problem import BATCH, NO_GATES, Gates, Problem
from halotile.ops.elementwise.derivatives import slope
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import Plan, Pointer
from halotile.runtime.view import Form
from halotile.te.executable import Executable
from halotile.te.lowering import lower_program

_TAPS_IN_A_BLOCK = range(6, 12)  # They are unrolled.


class _Kind(NamedTuple):
    tiling: Tiling
    weight: DType
    bias: DType | None
    y: DType
    activation: Activation | None
    dy: DType | None = None
    transposed: Upsampling | None = None
    summed: int = 1  # The neighbouring channels of x that add up to one of y.
    gates: Gates = NO_GATES  # Their types.

    @property
    def upsampling(self) -> int:
        return self.transposed.stride if self.transposed else 1


class _Scalars(NamedTuple):
    """Numbers at the call, and variables in the program. None may be negative."""

    left: Any
    skipped: Any  # Negative padding.
    x_ahead: Any  # From an element to its like in the next chunk.
    y_ahead: Any
    gate_ahead: Any


def add_convolve(plan: Plan, p: Problem, dy: tuple[Form, Pointer] | None = None) -> None:
    """With ``dy``, y becomes that times the activation's slope."""
    _add(plan, _kind_of(p, tiling_of(p, p.channels_last))._replace(dy=dy[0].dtype if dy else None), p, dy)


def add_transpose(plan: Plan, p: Problem) -> None:
    """For zeros as the boundary."""
    transposed = Upsampling.of(p.window)
    swapped = replace(p, window=transposed.window(p.left)).with_arrays(x=(p.y, p.at.y), y=(p.x, p.at.x))
    kind = _kind_of(swapped, tiling_of(swapped, swapped.channels_last, p.multiplier, transposed))
    _add(plan, kind._replace(transposed=transposed, summed=p.multiplier), swapped, None)


def _kind_of(p: Problem, tiling: Tiling) -> _Kind:
    gates = Gates(*(gate and gate.form.dtype for gate in p.gates))
    return _Kind(
        tiling, p.weight.dtype, p.bias.dtype if p.bias else None, p.y.dtype, p.activation, gates=gates
    )


def _add(plan: Plan, kind: _Kind, p: Problem, dy: tuple[Form, Pointer] | None) -> None:
    t, rows = kind.tiling, p.x.shape[BATCH]
    channels, steps = t.chunk.channels, t.chunk.positions * t.phases
    x_chunk = Tile(channels * kind.summed // t.multiplier, steps * t.stride)
    y_chunk, late_gate = Tile(channels, steps * kind.upsampling), p.gates.output_gate or p.gates.residual
    scalars = _Scalars(
        left=max(p.left, 0),
        skipped=max(-p.left, 0),
        x_ahead=distance_to_next_chunk(t, p.x, x_chunk, rows),
        y_ahead=distance_to_next_chunk(t, p.y, y_chunk, rows),
        gate_ahead=distance_to_next_chunk(t, late_gate.form, y_chunk, rows) if late_gate else 0,
    )
    arrays = [(t.arranged_form(p.x), p.at.x), (p.weight, p.at.weight)]
    arrays += [(p.bias, p.at.bias)] if p.bias else []
    arrays += [(t.arranged_form(dy[0]), dy[1])] if dy else []
    arrays += [(t.arranged_form(gate.form), gate.at) for gate in p.gates if gate]
    forms, pointers = zip(*arrays, (t.arranged_form(p.y), p.at.y), strict=True)
    _program(kind).add_to(plan, forms, scalars, pointers)


class _Tensors(NamedTuple):
    x: te.Tensor
    weight: te.Tensor
    bias: te.Tensor | None
    dy: te.Tensor | None
    gates: Gates
    y: te.Tensor
    padded: te.Tensor
    taps: te.Tensor
    sums: te.Tensor


@functools.cache
def _program(kind: _Kind) -> Executable:
    scalars = _Scalars(*map(te.var, _Scalars._fields))
    own = _define(kind, scalars.left - scalars.skipped)
    arrays = [tensor for tensor in (own.x, own.weight, own.bias, own.dy, *own.gates, own.y) if tensor]
    name = "depthwise_conv_transpose1d" if kind.transposed else "depthwise_conv1d"
    return Executable(lower_program(_schedule(kind, own, scalars), [*arrays, *scalars], "llvm", name))


def _define(kind: _Kind, left: te.Expr) -> _Tensors:
    """Output ``step * phases + phase`` is at that step of that phase, of a dilation or of an upsampling."""
    t, transposed, summed = kind.tiling, kind.transposed, kind.summed
    batch, channels, length, outputs = map(te.var, ("batch", "channels", "length", "outputs"))
    results, phases = channels * t.multiplier, t.phases * kind.upsampling
    x = te.placeholder(t.arranged(batch, channels * summed, length), t.x, "x")
    weight = te.placeholder((results * summed, (transposed or t).taps), kind.weight, "weight")
    bias = te.placeholder((results,), kind.bias, "bias") if kind.bias else None
    dy = te.placeholder(t.arranged(batch, results, outputs), kind.dy, "dy") if kind.dy else None
    shapes = x.shape, *[t.arranged(batch, results, outputs)] * 2
    described = zip(shapes, kind.gates, Gates._fields, strict=True)
    gates = Gates(*(dtype and te.placeholder(shape, dtype, name) for shape, dtype, name in described))

    # The stages between are padded to whole tiles.
    all_results = rounded_up(results, t.held.channels)
    steps = rounded_up(outputs, t.held.positions * phases) // phases
    samples = t.reach(steps) + (transposed.most_shift if transposed else 0)

    def padded_sample(b: te.Expr, phase: te.Expr, part: te.Expr, c: te.Expr, i: te.Expr) -> te.Expr:
        return sample(t, x, (b,), c * summed + part, i * t.phases + phase * t.stride - left, gates.input_gate)

    def tap(phase: te.Expr, part: te.Expr, c: te.Expr, k: te.Expr) -> te.Expr:
        exists = c < results
        if transposed:
            exists, k = exists & transposed.exists(phase, k), transposed.tap(phase, k)
        return te.if_then_else(exists, weight[c * summed + part, k].astype(t.wide), 0)

    padded = compute(t, (batch, t.phases, summed, all_results, samples), padded_sample, "padded")
    taps = compute(t, (kind.upsampling, summed, all_results, t.taps), tap, "taps")

    def total(b: te.Expr, phase: te.Expr, c: te.Expr, step: te.Expr) -> te.Expr:
        part, k = te.reduce_axis((0, summed), "part"), te.reduce_axis((0, t.taps), "k")
        i = step * t.stride + k * t.tap_step
        if not transposed or kind.upsampling == 1:
            return te.sum(
                padded[t.arranged(b, phase, part, c, i)] * taps[t.arranged(0, part, c, k)], [part, k]
            )
        value = padded[t.arranged(b, 0, part, c, i + transposed.shift(phase))]
        # Leaving a term out is not the same as a tap of zero, if its sample is NaN.
        return te.sum(value * taps[t.arranged(phase, part, c, k)], [part, k], transposed.exists(phase, k))

    sums = compute(t, (batch, phases, all_results, steps), total, "sums")

    def result(b: te.Expr, c: te.Expr, at: te.Expr) -> te.Expr:
        z = sums[t.arranged(b, at % phases, c, at // phases)]
        z = z + bias[c].astype(t.wide) if bias else z
        value: te.Expr = kind.activation(z) if kind.activation else z
        if dy:
            value = dy[t.arranged(b, c, at)].astype(t.wide) * slope(value, z)
        if gates.output_gate:
            value = value * gates.output_gate[t.arranged(b, c, at)].astype(t.wide)
        if gates.residual:
            value = value + gates.residual[t.arranged(b, c, at)].astype(t.wide)
        return value.astype(kind.y)

    y = compute(t, (batch, results, outputs), result, "y")
    return _Tensors(x, weight, bias, dy, gates, y, padded, taps, sums)


def _schedule(kind: _Kind, own: _Tensors, scalars: _Scalars) -> te.Schedule:
    t, s = kind.tiling, te.create_schedule(own.y.op)
    stage, (b, c, at) = s[own.y], t.arranged(*own.y.op.axis)
    # In a row, a vector of outputs holds all phases of an upsampling. With channels last, each has its turn.
    mixed = 1 if t.channels_last else kind.upsampling
    step, phase = stage.split(at, t.phases * kind.upsampling // mixed)
    c_chunk, step_chunk, c, step = stage.tile(c, step, t.chunk.channels, t.chunk.positions * mixed)
    # An activation is a long chain of steps, so two vectors take them side by side.
    abreast = 2 if kind.activation and (t.channels_last or t.held.positions > t.lanes) else 1
    tile_channels = t.held.channels * (abreast if t.channels_last else 1)
    c_tile, step_tile, c, step = stage.tile(c, step, tile_channels, t.held.positions * mixed)
    tiles, (slow, fast) = t.arranged(c_tile, step_tile), t.arranged(c, step)
    stage.reorder(c_chunk, b, step_chunk, phase, *tiles, slow, fast)
    for loop in (c_chunk, b, step_chunk):
        stage.parallel(loop)
    group, fast = stage.split(fast, t.lanes * abreast * mixed)
    vector, lane = stage.split(fast, t.lanes * abreast)
    stage.vectorize(lane)
    # More copies of an activation, or of the mixing, would only slow the compile.
    for loop in (vector,) if kind.activation or mixed > 1 else (slow, group):
        stage.unroll(loop)

    s[own.sums].compute_at(stage, tiles[-1])
    block = _schedule_sums(t, s[own.sums])
    if t.channels_last and t.taps > _taps_in_a_block(t):
        _fetch_between_taps(kind, own, scalars, s[own.sums], block)
    else:
        b, slow, fast = own.y.op.axis
        for first_lane in range(0, abreast * t.lanes, t.lanes):
            _fetch_next_chunk(kind, own, scalars, stage, t.arranged(b, slow, fast + first_lane), lane)
    copy_at(t, s, own.taps, own.y, c_chunk)
    if t.is_staged:
        copy_at(t, s, own.padded, own.y, phase if t.phases > 1 else step_chunk)
    else:
        s[own.padded].compute_inline()
    return s


def _taps_in_a_block(t: Tiling) -> int:
    """A size that leaves few over, since those go one at a time."""
    if not t.channels_last or t.taps <= _TAPS_IN_A_BLOCK[-1]:
        return t.taps
    return min(reversed(_TAPS_IN_A_BLOCK), key=lambda size: t.taps % size)


def _schedule_sums(t: Tiling, stage: te.Stage) -> te.IterVar:
    """Returns the loop over blocks of taps."""
    (*outer, slow, fast), (part, k) = stage.op.axis, stage.op.reduce_axis
    block, k = stage.split(k, _taps_in_a_block(t))
    vector, lane = stage.split(fast, t.lanes)
    if t.channels_last:  # A sample that one tap has loaded stays in a register for the next.
        stage.reorder(*outer, vector, part, block, k, slow, lane)
    else:
        stage.reorder(*outer, part, block, k, slow, vector, lane)
        stage.unroll(vector)
    if t.channels_last or t.taps <= 4:
        stage.unroll(k)
    stage.unroll(slow)
    stage.vectorize(lane)
    return block


def _fetch_between_taps(
    kind: _Kind, own: _Tensors, scalars: _Scalars, sums: te.Stage, block: te.IterVar
) -> None:
    """Each block of taps asks for a few of the tile's positions. All at once would stall."""
    t, (b, phase, step, c), (_, k) = kind.tiling, sums.op.axis, sums.op.reduce_axis
    size = _taps_in_a_block(t)
    each = ceil_div(t.held.positions, ceil_div(t.taps, size))
    for n in range(each):
        at = (step + k // size * each + n) * t.phases * kind.upsampling + phase
        _fetch_next_chunk(kind, own, scalars, sums, (b, c, at), block)


def _fetch_next_chunk(
    kind: _Kind, own: _Tensors, scalars: _Scalars, stage: te.Stage, output: tuple[Any, ...], loop: te.IterVar
) -> None:
    """What an output's like in the next chunk needs, so that memory works while the sums are made."""
    t, (b, c, at) = kind.tiling, output
    index = b, c * kind.summed // t.multiplier, at // kind.upsampling
    for array in filter(None, (own.x, own.gates.input_gate)):
        fetch_samples(t, stage, array, index, scalars.x_ahead, loop)
    for array in filter(None, (own.dy, own.y)):
        stage.fetch_ahead(further(t, array, output, scalars.y_ahead), loop)
    for array in filter(None, (own.gates.output_gate, own.gates.residual)):
        stage.fetch_ahead(further(t, array, output, scalars.gate_ahead), loop)
