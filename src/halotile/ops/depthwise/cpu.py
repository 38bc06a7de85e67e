"""Depthwise convolution in NumPy, in blocks that stay in cache, on all threads."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Problem
from halotile.runtime.device import Runner
from halotile.runtime.dtypes import FLOAT64, decode, encode
from halotile.runtime.threads import parallel_for
from halotile.runtime.view import ArrayView, Form

_BLOCK_ELEMENTS = 1 << 16  # Inputs, products and sums of this size fit in an L2 cache together.
_BLOCK_CHANNELS = 256  # Where channels are innermost: leaves enough positions to outweigh the halo.

Array = NDArray[Any]


def prepare(problem: Problem) -> Runner:
    return functools.partial(_run, problem, _block_shape(problem))


def _block_shape(problem: Problem) -> tuple[int, int, int]:
    batch, channels, length = problem.y.shape
    room = max(_BLOCK_ELEMENTS // problem.stride, 1)
    if problem.channels_last:
        channels = min(channels, _BLOCK_CHANNELS)
        length = min(length, max(room // channels, 1))
    else:
        length = min(length, room)
        channels = min(channels, room // length)
    return min(batch, max(room // (channels * length), 1)), channels, length


def _run(problem: Problem, block: tuple[int, int, int], pointers: Sequence[int], stream: int) -> None:
    forms = (problem.x, problem.weight, problem.bias, problem.y)
    x, weight, bias, y = map(_as_array, pointers, forms)
    counts = [ceil_div(extent, size) for extent, size in zip(problem.y.shape, block, strict=True)]

    def convolve_block(index: int) -> None:
        corner = np.unravel_index(index, counts)
        where = tuple(
            slice(int(i) * size, min((int(i) + 1) * size, extent))
            for i, size, extent in zip(corner, block, problem.y.shape, strict=True)
        )
        with np.errstate(all="ignore"):
            y[where] = encode(_outputs(problem, x, weight, bias, where), problem.y.dtype)

    parallel_for(math.prod(counts), convolve_block)


def _as_array(pointer: int, form: Form | None) -> Any:
    return ArrayView(pointer, form).numpy() if form else None


def _outputs(
    problem: Problem, x: Array, weight: Array, bias: Array | None, where: tuple[slice, ...]
) -> Array:
    batch, channels, length = (part.stop - part.start for part in where)
    sums = _zeros(problem, batch, channels, length)
    products = np.empty_like(sums)
    if bias is not None and problem.bias:
        sums[...] = decode(bias[where[CHANNEL], None], problem.bias.dtype)

    # Taps are taken in groups, so that a long or dilated filter stages no more than a few blocks of input.
    reach = (length - 1) * problem.stride + 1
    group = max(_BLOCK_ELEMENTS // (batch * channels * problem.dilation), 1)
    for first_tap in range(0, problem.taps, group):
        taps = decode(weight[where[CHANNEL], first_tap : first_tap + group], problem.weight.dtype)
        taps = np.ascontiguousarray(taps.T, sums.dtype)[:, :, None]
        start = where[POSITION].start * problem.stride + first_tap * problem.dilation - problem.left
        staged = _stage(problem, x, where, start, reach + (len(taps) - 1) * problem.dilation)
        for k, tap in enumerate(taps):
            offset = k * problem.dilation
            sums += np.multiply(staged[:, :, offset : offset + reach : problem.stride], tap, out=products)

    if problem.silu:
        np.exp(np.negative(sums, out=products), out=products)
        products += 1
        sums /= products
    return sums


def _stage(problem: Problem, x: Array, where: tuple[slice, ...], start: int, count: int) -> Array:
    """Positions from ``start`` on, in the type of the sums: a row for each filter, zeros for padding."""
    filters = where[CHANNEL]
    staged = _zeros(problem, where[BATCH].stop - where[BATCH].start, filters.stop - filters.start, count)
    low, high = max(start, 0), min(start + count, x.shape[POSITION])
    if low < high:
        rows = (
            filters
            if problem.multiplier == 1
            else np.arange(filters.start, filters.stop) // problem.multiplier
        )
        staged[:, :, low - start : high - start] = decode(x[where[BATCH], rows, low:high], problem.x.dtype)
    return staged


def _zeros(problem: Problem, batch: int, channels: int, length: int) -> Array:
    dtype = np.float64 if problem.x.dtype is FLOAT64 else np.float32
    if problem.channels_last:
        return np.zeros((batch, length, channels), dtype).transpose(0, 2, 1)
    return np.zeros((batch, channels, length), dtype)
