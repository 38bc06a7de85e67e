"""The stages that the CPU's te programs share.

A program copies a chunk of its input into a small buffer, widened and padded. So its inner loops have no
guards, and are the same for every type, stride in memory and padding mode.
"""

from collections.abc import Callable
from typing import Any

from halotile import te
from halotile.ops.depthwise.cpu_tiles import Tiling

_COPIES_UNROLLED, _MAX_FETCHES = 4, 2


def rounded_up(size: Any, step: int) -> Any:
    return (size + step - 1) // step * step


def compute(tiling: Tiling, shape: tuple[Any, ...], element: Callable[..., Any], name: str) -> te.Tensor:
    """The shape and the element's indices end in (channel, position), whatever the order in memory."""
    return te.compute(tiling.arranged(*shape), lambda *index: element(*tiling.arranged(*index)), name)


def sample(
    tiling: Tiling,
    x: te.Tensor,
    outer: tuple[te.Expr, ...],
    c: te.Expr,
    at: te.Expr,
    gate: te.Tensor | None = None,
) -> te.Expr:
    """What filter c finds at any position, widened. Beyond the padding and the last filter it is zero."""
    *_, channels, length = tiling.arranged(*x.shape)

    def if_inside(position: te.Expr, otherwise: Any) -> te.Expr:
        is_inside = te.all(c < channels * tiling.multiplier, position >= 0, position < length)
        index = tiling.arranged(*outer, c // tiling.multiplier, position)
        value = x[index].astype(tiling.wide)
        if gate:
            value = (value * gate[index].astype(tiling.wide)).astype(tiling.x).astype(tiling.wide)
        return te.if_then_else(is_inside, value, otherwise)

    if tiling.boundary == "zeros":
        return if_inside(at, 0)
    return if_inside(at, if_inside(repeated_position(tiling.boundary, at, length), 0))


def repeated_position(boundary: str, at: te.Expr, length: te.Expr) -> te.Expr:
    if boundary == "replicate":
        return te.max(te.min(at, length - 1), 0)
    if boundary == "reflect":
        return te.if_then_else(at < 0, -at, 2 * (length - 1) - at)
    return te.if_then_else(at < 0, at + length, at - length)


def further(tiling: Tiling, array: te.Tensor, index: tuple[Any, ...], distance: te.Expr) -> te.Expr:
    """The element so far along in memory from one at (..., channel, position)."""
    *slow, fast = tiling.arranged(*index)
    return array(*slow, fast + distance)


def fetch_samples(
    tiling: Tiling, stage: te.Stage, x: te.Tensor, index: tuple[Any, ...], distance: te.Expr, loop: te.IterVar
) -> None:
    """Asks for the samples that lie so far on from those of the vector of outputs at that index."""
    *outer, at = index
    # The next chunk's first samples are this one's halo. In a row, those are a small part.
    at = at * tiling.stride + (tiling.reach(1) // 2 * tiling.phases if tiling.channels_last else 0)
    for step in range(min(tiling.stride, _MAX_FETCHES)):
        position = at + step * (1 if tiling.channels_last else tiling.lanes)
        stage.fetch_ahead(further(tiling, x, (*outer, position), distance), loop)


def copy_at(tiling: Tiling, s: te.Schedule, tensor: te.Tensor, reader: te.Tensor, loop: te.IterVar) -> None:
    """Fills a chunk of the tensor in that loop of its reader, a vector at a time."""
    stage, (*_, slow, fast) = s[tensor], tensor.op.axis
    stage.compute_at(s[reader], loop)
    # An odd number of vectors keeps rows aligned, and spreads a column over all of the cache's sets.
    stage.storage_align(slow, 2 * tiling.lanes, tiling.lanes)
    vectors, lane = stage.split(fast, tiling.lanes)
    stage.vectorize(lane)
    if tiling.has_short_rows:  # Down a column, the same lanes are padding.
        stage.reorder(vectors, slow)
    if tiling.boundary == "zeros":
        stage.unroll(stage.split(slow if tiling.has_short_rows else vectors, _COPIES_UNROLLED)[1])
