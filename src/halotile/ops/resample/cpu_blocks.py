"""A batch of signals on the CPU, a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.indexing import ceil_div
from halotile.ops.resample.extension import shares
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


class Block:
    """Some of the signals. Its arrays have two batch axes, and then time."""

    def __init__(self, p: Problem, addresses: Sequence[int], rows: tuple[Any, ...]) -> None:
        (x, y, background, _), self.p, self.dtype = p.signals, p, p.sum.storage
        self.x, self.y = array_at(addresses[0], x)[rows], array_at(addresses[3], y)[rows]
        self.background = background and decode(array_at(addresses[2], background)[rows], background.dtype)

    def samples(self, start: int, stop: int) -> Array:
        """At any positions, widened and less the background. It may be a view, so it must not be written."""
        length = self.p.signals.length
        low, high = (min(max(end, start), stop) for end in (0, length))
        if (low, high) == (start, stop):
            return self._widened(self.x[..., start:stop])
        found = np.zeros_like(self.x, self.dtype, shape=(*self.x.shape[:2], stop - start))
        if low < high:
            found[..., low - start : high - start] = self._widened(self.x[..., low:high])
        if self.p.mode != "zeros":
            outside = np.r_[start:low, high:stop]
            found[..., outside - start] = self._outside(outside)
        return found

    def _widened(self, stored: Array) -> Array:
        values = decode(stored, self.p.signals.x.dtype).astype(self.dtype, copy=False)
        return values if self.background is None else values - self.background.astype(self.dtype)

    def _outside(self, at: Array) -> Any:
        values: Any = self.p.fill if self.p.sum.is_complex else self.p.fill.real
        for positions, weights in shares(at, self.p.signals.length, self.p.mode):
            values = values + np.where(weights, self._widened(self.x[..., positions]) * weights, 0)
        return values

    def write(self, outputs: slice, sums: Array) -> None:
        threads.stop_if_asked()
        sums = sums if self.background is None else sums + self.background.astype(self.dtype)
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
