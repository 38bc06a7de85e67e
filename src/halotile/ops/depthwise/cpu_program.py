"""A convolution that pads with zeros, as a te program for the CPU.

Sizes are given at the call, so new ones need no compile.
"""

import functools
from typing import Any, NamedTuple

from halotile import te
from halotile.ops.common.activations import Activation
from halotile.ops.depthwise.problem import Problem
from halotile.runtime import jit
from halotile.runtime.dtypes import FLOAT32, FLOAT64, DType
from halotile.runtime.plans import Plan
from halotile.te.executable import Executable
from halotile.te.lowering import lower_program

_MAX_STAGED_SPAN = {
    False: 4096,
    True: 256,
}  # By whether channels are last. A wider halo would swamp its tile.
_SUMS_IN_REGISTERS = 8  # Vectors: enough to hide the latency of a multiply-add.


class _Kind(NamedTuple):
    x: DType
    weight: DType
    bias: DType | None
    y: DType
    taps: int
    stride: int
    dilation: int
    multiplier: int
    activation: Activation | None
    channels_last: bool


def add_convolve(plan: Plan, p: Problem) -> None:
    types = p.x.dtype, p.weight.dtype, p.bias.dtype if p.bias else None, p.y.dtype
    kind = _Kind(*types, p.taps, p.stride, p.dilation, p.multiplier, p.activation, p.channels_last)
    order = (0, 2, 1) if p.channels_last else (0, 1, 2)
    x, y = (
        f._replace(shape=tuple(f.shape[a] for a in order), strides=tuple(f.strides[a] for a in order))
        for f in (p.x, p.y)
    )
    arrays = [(x, p.at.x), (p.weight, p.at.weight), *([(p.bias, p.at.bias)] if p.bias else []), (y, p.at.y)]
    _program(kind).add_to(plan, [form for form, _ in arrays], [p.left], [at for _, at in arrays])


@functools.cache
def _program(kind: _Kind) -> Executable:
    wide = FLOAT64 if kind.x is FLOAT64 else FLOAT32
    lanes, span = jit.vector_bytes() // wide.size, (kind.taps - 1) * kind.dilation + 1
    # Channels by positions: what a thread holds in registers, and what it stages at once.
    if kind.channels_last and span < 8:
        held, staged = (2 * lanes, _SUMS_IN_REGISTERS // 2), (1024, 8)  # Long runs, for the prefetcher.
    elif kind.channels_last:
        held, staged = (lanes, _SUMS_IN_REGISTERS), (64, 64 if span < 64 else 256)
    else:
        held, staged = (1, _SUMS_IN_REGISTERS * lanes), (1, 2048)

    def arranged(b: Any, c: Any, at: Any) -> tuple[Any, ...]:
        """Between (batch, channel, position) and the order in memory, either way."""
        return (b, at, c) if kind.channels_last else (b, c, at)

    def compute(shape: tuple[Any, ...], element: Any, name: str) -> te.Tensor:
        return te.compute(arranged(*shape), lambda b, i, j: element(*arranged(b, i, j)), name=name)

    batch, channels, length, outputs, left = map(te.var, ("batch", "channels", "length", "outputs", "left"))
    filters = channels * kind.multiplier
    x = te.placeholder(arranged(batch, channels, length), kind.x, "x")
    weight = te.placeholder((filters, kind.taps), kind.weight, "weight")
    bias = te.placeholder((filters,), kind.bias, "bias") if kind.bias else None

    # The stages between are padded to whole tiles, so that the inner loop has no guard.
    all_filters, all_outputs = (
        (size + tile - 1) // tile * tile for size, tile in zip((filters, outputs), held, strict=True)
    )

    def sample(b: te.Expr, c: te.Expr, at: te.Expr) -> te.Expr:
        inside = te.all(c < filters, at >= left, at < length + left)
        return te.if_then_else(inside, x[arranged(b, c // kind.multiplier, at - left)].astype(wide), 0)

    padded = compute((batch, all_filters, (all_outputs - 1) * kind.stride + span), sample, "padded")
    taps = te.compute(
        (kind.taps, all_filters),
        lambda k, c: te.if_then_else(c < filters, weight[c, k].astype(wide), 0),
        "taps",
    )
    k = te.reduce_axis((0, kind.taps), "k")
    sums = compute(
        (batch, all_filters, all_outputs),
        lambda b, c, at: te.sum(
            padded[arranged(b, c, at * kind.stride + k * kind.dilation)] * taps[k, c], axis=k
        ),
        "sums",
    )

    def result(b: te.Expr, c: te.Expr, at: te.Expr) -> te.Expr:
        total = sums[arranged(b, c, at)] + bias[c].astype(wide) if bias else sums[arranged(b, c, at)]
        return (kind.activation(total) if kind.activation else total).astype(kind.y)  # type: ignore[no-any-return]

    y = compute((batch, filters, outputs), result, "y")

    s = te.create_schedule(y.op)
    b, slow, fast = y.op.axis
    chunk_slow, chunk_fast, slow, fast = s[y].tile(slow, fast, *arranged(0, *staged)[1:])
    _, tile, *inner = s[y].tile(slow, fast, *arranged(0, *held)[1:])
    for loop in (b, chunk_slow, chunk_fast):
        s[y].parallel(loop)
    s[sums].compute_at(s[y], tile)
    s[sums].reorder(k, *sums.op.axis)
    if kind.taps <= (32 if kind.channels_last else 4):
        s[sums].unroll(k)
    for stage, (slow, fast) in ((y, inner), (sums, sums.op.axis[1:])):
        vectors, lane = s[stage].split(fast, lanes)
        s[stage].unroll(slow)
        s[stage].unroll(vectors)
        s[stage].vectorize(lane)
    if span * kind.stride <= _MAX_STAGED_SPAN[kind.channels_last]:
        s[padded].compute_at(s[y], chunk_fast)
        s[padded].vectorize(s[padded].split(padded.op.axis[2], lanes)[1])
    else:
        s[padded].compute_inline()
    if not kind.channels_last:
        s[taps].compute_at(s[y], chunk_slow)
    arguments = [tensor for tensor in (x, weight, bias, y) if tensor]
    return Executable(lower_program(s, [*arguments, left], "llvm", "depthwise_conv1d"))
