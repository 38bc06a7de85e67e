"""A convolution of images or volumes, plain or transposed, as a te program for the CPU."""

import functools
from typing import NamedTuple

from halotile import te
from halotile.ops.common.activations import ACTIVATIONS, Activation
from halotile.ops.depthwise.spatial.cpu_filters import Filters, packed_shape
from halotile.ops.depthwise.spatial.cpu_stages import Padding, Samples, positions
from halotile.ops.depthwise.spatial.cpu_tiles import Axis, Layout, Tiling
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.elementwise.derivatives import slope
from halotile.runtime.plans import Plan, Pointer
from halotile.runtime.view import Form
from halotile.te.executable import Executable
from halotile.te.lowering import lower_program

_BRIEF_ACTIVATIONS = None, ACTIVATIONS["relu"], ACTIVATIONS["relu6"]


class _Kind(NamedTuple):
    tiling: Tiling
    activation: Activation | None
    dy: Layout | None


def add_convolve(
    plan: Plan, t: Tiling, p: Problem, filters: Filters, dy: tuple[Form, Pointer] | None = None
) -> None:
    """With ``dy``, y becomes that times the activation's slope.

    A transpose comes with x and y swapped, and with the windows of its phases.
    """
    kind = _Kind(t, p.activation, t.layout_like_y(dy[0]) if dy else None)
    arrays = [(t.x.view(p.x), p.at.x), filters.taps, filters.bias]
    arrays += [(kind.dy.view(dy[0]), dy[1])] if dy and kind.dy else []
    forms, pointers = zip(*arrays, (t.y.view(p.y), p.at.y), strict=True)
    scalars = [*Padding.of(p.windows).scalars, _distance_to_next_chunk(t, p.x)]
    _program(kind).add_to(plan, forms, scalars, pointers)


def _distance_to_next_chunk(t: Tiling, x: Form) -> int:
    """In steps along x's fastest axis."""
    spans = (axis.chunk * axis.stride for axis in t.axes)
    chunk, form = t.x.shape(1, max(t.channels * t.summed // t.copies, 1), *spans), t.x.view(x)
    for size, extent, stride in reversed(list(zip(chunk, form.shape, form.strides, strict=True))):
        if extent > size and form.strides[-1]:
            return max(size * stride // form.strides[-1], 0)
    return 0


class _Tensors(NamedTuple):
    samples: Samples
    taps: te.Tensor
    bias: te.Tensor
    dy: te.Tensor | None
    sums: te.Tensor
    y: te.Tensor


@functools.cache
def _program(kind: _Kind) -> Executable:
    padding, ahead = Padding.variables(), te.var("ahead")
    own = _define(kind, padding)
    arrays = [tensor for tensor in (own.samples.array, own.taps, own.bias, own.dy, own.y) if tensor]
    arguments = [*arrays, *padding.scalars, ahead]
    return Executable(lower_program(_schedule(kind, own, ahead), arguments, "llvm", "depthwise_conv"))


def _define(kind: _Kind, padding: Padding) -> _Tensors:
    """Along each axis, output ``step * phases + phase`` is at that step of that phase of an upsampling."""
    t, batch, outputs = kind.tiling, te.var("batch"), positions(kind.tiling, "outputs")
    groups = t.fixed_groups or te.var("groups")
    samples = Samples(t, "x", [batch], groups, positions(t, "length"), padding.lefts(t), outputs)
    taps = te.placeholder(packed_shape(t, samples.channels), t.wide, "taps")
    bias = te.placeholder((samples.channels,), t.wide, "bias")
    shape = batch, groups * t.copies, *outputs
    dy = te.placeholder(kind.dy.shape(*shape), kind.dy.dtype, "dy") if kind.dy else None

    def total(*index: te.Expr) -> te.Expr:
        phases, (b, c, *steps) = index[:3], t.y.named(*index[3:])
        part = te.reduce_axis((0, t.summed), "part")
        ks = [te.reduce_axis((0, axis.taps), f"k{number}") for number, axis in enumerate(t.axes)]
        offsets, counts = [], []
        for number, (axis, phase, step, k) in enumerate(zip(t.axes, phases, steps, ks, strict=True)):
            shift = axis.upsampling.shift(phase) if axis.upsampling else 0
            offsets.append(k * axis.dilation + shift)
            counts += samples.are_met(number, step, k, shift)
            if axis.upsampling:  # Leaving a term out is not the same as a tap of zero, if its sample is NaN.
                counts.append(axis.upsampling.exists(phase, k))
        each_axis = (own for pair in zip(phases, ks, strict=True) for own in pair)
        tap = taps(c // t.channels_held, part, *each_axis, c % t.channels_held)
        return te.sum(
            samples.at([b], part, c, steps, offsets) * tap, [part, *ks], te.all(*counts) if counts else None
        )

    phases = [axis.phases for axis in t.axes]
    steps = map(Axis.steps, t.axes, outputs)
    sums = te.compute((*phases, *t.y.arranged(batch, samples.channels, *steps)), total, "sums")

    def result(*index: te.Expr) -> te.Expr:
        b, c, *places = t.y.named(*index)
        if t.y.interleaved > 1:
            c, places[-1] = places[-1] % t.y.interleaved, places[-1] // t.y.interleaved
        own_phases = (at % count for at, count in zip(places, phases, strict=True))
        own_steps = (at // count for at, count in zip(places, phases, strict=True))
        z = sums(*own_phases, *t.y.arranged(b, c, *own_steps)) + bias[c]
        value: te.Expr = kind.activation(z) if kind.activation else z
        if dy and kind.dy:
            value = dy(*kind.dy.element(b, c, *places)).astype(t.wide) * slope(value, z)
        return value.astype(t.y.dtype)

    return _Tensors(samples, taps, bias, dy, sums, te.compute(t.y.shape(*shape), result, "y"))


def _schedule(kind: _Kind, own: _Tensors, ahead: te.Expr) -> te.Schedule:
    t, s = kind.tiling, te.create_schedule(own.y.op)
    stage, (b, c, *places) = s[own.y], t.y.named(*own.y.op.axis)
    # Along a vector, the phases and the interleaved channels are mixed. Elsewhere, each phase has its turn.
    mixed = 1 if t.channels_last else t.axes[-1].phases * t.y.interleaved
    # A long activation is a chain of steps, so two vectors take them side by side.
    is_brief = kind.activation in _BRIEF_ACTIVATIONS
    in_a_chunk = t.channels if t.channels_last else t.axes[-1].chunk
    vectors = 1 if is_brief or mixed > 1 or in_a_chunk % (2 * t.lanes) else 2
    sides = [t.channels_held * t.abreast, *(axis.held for axis in t.axes)]  # Of a tile.
    fastest = 0 if t.channels_last else -1
    sides[fastest] = max(sides[fastest], vectors * t.lanes)

    # Each axis has three loops: over chunks, over a chunk's tiles, and within a tile.
    c_chunk, c = stage.split(c, t.channels)
    loops, phases = [(c_chunk, *stage.split(c, sides[0]))], []
    for at, axis, side, width in zip(places, t.axes, sides[1:], (1, 1, mixed), strict=True):
        step, phase = stage.split(at, axis.phases if width == 1 else 1)
        chunk, step = stage.split(step, axis.chunk * width)
        loops.append((chunk, *stage.split(step, side * width)))
        phases.append(phase)
    chunks, tiles, held = (t.y.arranged(b, *level)[1:] for level in zip(*loops, strict=True))
    if t.has_small_maps:
        tiles = *tiles[1:], tiles[0]
    stage.reorder(b, *chunks, *tiles[:-1], *phases, tiles[-1], *held)
    for loop in (b, *chunks):
        stage.parallel(loop)

    group, fast = stage.split(held[-1], t.lanes * vectors * mixed)
    vector, lane = stage.split(fast, t.lanes * vectors)
    stage.vectorize(lane)
    # More copies of a long activation, or of the mixing, would only slow the compile.
    for loop in (*held[:-1], group) if is_brief and mixed == 1 else (vector,):
        stage.unroll(loop)
    _fetch_next_chunk(kind, own, ahead, stage, lane)

    s[own.sums].compute_at(stage, tiles[-1])
    _schedule_sums(t, s[own.sums])
    own.samples.copy_at(s, stage, chunks[-1])
    return s


def _fetch_next_chunk(kind: _Kind, own: _Tensors, ahead: te.Expr, stage: te.Stage, loop: te.IterVar) -> None:
    """What an output's like in the next chunk needs, so that memory works while the sums are made."""
    t, (b, c, *places) = kind.tiling, kind.tiling.y.named(*own.y.op.axis)
    # A stride or a gather would take several requests, which cost more than they save.
    if all(axis.stride == 1 for axis in t.axes) and t.y.interleaved == 1 and not t.x.is_gathered:
        steps = (at // axis.phases for at, axis in zip(places, t.axes, strict=True))
        *slow, fast = t.x.element(b, c * t.summed // t.copies, *steps)
        stage.fetch_ahead(own.samples.array(*slow, fast + ahead), loop)
    # With channels first, the CPU follows the results by itself.
    for array, layout in ((own.y, t.y), (own.dy, kind.dy)):
        if array and layout and layout.channels_last and not layout.is_gathered:
            stage.fetch_ahead(array(b, *places, c + t.channels), loop)


def _schedule_sums(t: Tiling, stage: te.Stage) -> None:
    phases, (b, c, *steps) = stage.op.axis[:3], t.y.named(*stage.op.axis[3:])
    (part, *ks), axis = stage.op.reduce_axis, t.axes[t.sliding]
    slide = steps.pop(t.sliding)
    block, k = stage.split(ks.pop(t.sliding), axis.block)
    k, k_set = stage.split(k, axis.stride)  # Taps that lie a stride apart share their samples.
    tile, c = stage.split(c, t.abreast * t.channels_held)
    if t.channels_last:
        vector, lane = stage.split(c, t.lanes)
        unrolled = [vector, k_set, k, slide]
    else:
        steps[-1], column = stage.split(steps[-1], t.axes[-1].held)
        vector, lane = stage.split(column, t.lanes)
        unrolled = [c, k_set, k, slide, vector]
    stage.reorder(*phases, b, tile, *steps, part, *ks, block, *unrolled, lane)
    for loop in unrolled:
        stage.unroll(loop)
    stage.vectorize(lane)
