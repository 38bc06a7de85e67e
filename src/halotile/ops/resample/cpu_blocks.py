"""A batch of signals on the CPU, a block at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.indexing import ceil_div
from halotile.ops.resample.extension import WITHOUT_SAMPLES, Share, shares
from halotile.ops.resample.problem import Problem
from halotile.runtime import threads
from halotile.runtime.dtypes import decode
from halotile.runtime.plans import HostWork
from halotile.runtime.view import ArrayView, Form

Array = NDArray[Any]
BLOCK_ELEMENTS = 1 << 19  # Enough to outweigh a block's Python, and few enough for the cache.
_FEW_CHANNELS = 6


def array_at(address: int, form: Form) -> Array:
    """With at least one batch axis."""
    array = ArrayView(address, form).numpy()
    return array if array.ndim > 1 else array[None]


def row_blocks(shape: Sequence[int], most: int) -> Iterator[tuple[Any, ...]]:
    """Indices that cut a batch into boxes of at most so many signals. Each keeps the last two batch axes."""
    *outer, slow, fast = (1, *shape) if len(shape) == 1 else shape
    width = ceil_div(fast, ceil_div(fast, max(most, 1)))
    height = max(most // width, 1)
    for index in np.ndindex(*outer):
        for top in range(0, slow, height):
            rows = (slice(top, top + height),) if len(shape) > 1 else (None,)
            yield from ((*index, *rows, slice(left, left + width)) for left in range(0, fast, width))


def samples_of(p: Problem, x: Array, background: Array | None, reach: range) -> Array:
    """At any positions, widened and less the background. It may be a view, so it must not be written."""
    start, stop, length, dtype = reach.start, reach.stop, p.signals.length, p.sum.storage

    def widened(stored: Array) -> Array:
        values = decode(stored, p.signals.x.dtype).astype(dtype, copy=False)
        return values if background is None else values - background

    low, high = min(max(0, start), stop), min(max(length, start), stop)
    if (low, high) == (start, stop):
        return widened(x[..., start:stop])
    found = np.empty_like(x, dtype, shape=(*x.shape[:-1], len(reach)))
    if low < high:
        found[..., low - start : high - start] = widened(x[..., low:high])
    outside: Any = p.fill if p.sum.is_complex else p.fill.real
    if p.mode in WITHOUT_SAMPLES:
        found[..., : low - start] = found[..., high - start :] = outside
        return found
    places, own = _margins(range(start, low), range(high, stop), length, p.mode)
    for positions, weights in own:
        share = widened(x[..., positions]) * weights
        outside = share if len(own) == 1 else outside + np.where(weights, share, 0)
    found[..., places] = outside
    return found


@functools.lru_cache(maxsize=16)
def _margins(before: range, after: range, length: int, mode: str) -> tuple[Array, list[Share]]:
    """Their places, counted from the first, and what they are made of."""
    at = np.r_[before.start : before.stop, after.start : after.stop]
    return at - before.start, shares(at, length, mode)


class Block:
    """Some of the signals. Its arrays have two batch axes, and then time."""

    def __init__(self, p: Problem, addresses: Sequence[int], rows: tuple[Any, ...]) -> None:
        (x, y, background, _), self.p, self.dtype = p.signals, p, p.sum.storage
        self.x, self.y = array_at(addresses[0], x)[rows], array_at(addresses[3], y)[rows]
        self.background = None
        if background:
            self.background = decode(array_at(addresses[2], background)[rows], background.dtype).astype(
                self.dtype
            )

    def samples(self, reach: range) -> Array:
        return samples_of(self.p, self.x, self.background, reach)

    def write(self, outputs: slice, sums: Array) -> None:
        threads.stop_if_asked()
        sums = sums if self.background is None else sums + self.background
        # NumPy's inner loop would go across the channels, however few.
        for channel in range(sums.shape[1]) if sums.shape[1] <= _FEW_CHANNELS else [slice(None)]:
            self.y[:, channel, outputs] = sums[:, channel]


def taps_of(p: Problem, address: int) -> Array:
    return p.ready_taps(decode(ArrayView(address, p.h).numpy(), p.h.dtype) if p.values is None else p.values)


def host_work(name: str, run: Callable[[Sequence[int]], None], products: int) -> HostWork:
    def quietly(addresses: Sequence[int], stream: int) -> None:
        with np.errstate(all="ignore"):
            run(addresses)

    return HostWork(name, quietly if products <= BLOCK_ELEMENTS else threads.stoppable(quietly))
