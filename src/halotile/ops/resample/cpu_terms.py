"""Any problem in NumPy, with exactly each output's own terms."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from halotile.ops.common.indexing import ceil_div
from halotile.ops.resample.extension import shares
from halotile.ops.resample.problem import Problem, Signals
from halotile.runtime import threads
from halotile.runtime.dtypes import decode
from halotile.runtime.plans import HostWork, Plan, Pointer
from halotile.runtime.view import ArrayView, Form

Array = NDArray[Any]
BLOCK_ELEMENTS = 1 << 18  # Enough to outweigh a block's Python, and few enough for the cache.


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
        self.y[..., outputs] = sums if self.background is None else sums + self.background.astype(self.dtype)


def taps_of(p: Problem, address: int) -> Array:
    return p.ready_taps(decode(ArrayView(address, p.h).numpy(), p.h.dtype) if p.values is None else p.values)


def exact_sums(p: Problem, taps: Array, samples: Array, first: int, rows: Any, outputs: Array) -> Array:
    """Of ``samples[rows]``, which start at position ``first``. The rows broadcast against the outputs."""
    rates, terms = p.rates, np.arange(p.rates.terms)
    at = rates.latest(outputs)[:, None] - terms
    tap = (outputs * rates.down + rates.offset)[:, None] - at * rates.up
    exists = tap < rates.taps
    if p.mode == "zeros":
        exists &= (at >= 0) & (at < p.signals.length)
    met = samples[(*rows, np.where(exists, at - first, 0))]
    return np.where(exists, met * taps[np.where(exists, tap, 0)], 0).sum(axis=-1)  # type: ignore[no-any-return]


def host_work(name: str, run: Callable[[Sequence[int]], None], products: int) -> HostWork:
    def quietly(addresses: Sequence[int], stream: int) -> None:
        with np.errstate(all="ignore"):
            run(addresses)

    return HostWork(name, quietly if products <= BLOCK_ELEMENTS else threads.stoppable(quietly))


def add_resample(plan: Plan, p: Problem) -> None:
    rates, outputs = p.rates, p.signals.outputs
    each = max(rates.terms, ceil_div(rates.down, rates.up))
    width = min(max(BLOCK_ELEMENTS // each, 1), outputs)
    boxes = list(row_blocks(p.signals.y.shape[:-1] or (1,), BLOCK_ELEMENTS // (each * width)))
    across = ceil_div(outputs, width)

    def run(addresses: Sequence[int]) -> None:
        taps = taps_of(p, addresses[1])

        def task(index: int) -> None:
            block, start = Block(p, addresses, boxes[index // across]), index % across * width
            own = np.arange(start, min(start + width, outputs))
            first = min(rates.earliest(start), rates.latest(start))
            samples = block.samples(first, rates.latest(int(own[-1])) + 1)
            block.write(slice(start, start + width), exact_sums(p, taps, samples, first, (...,), own))

        threads.parallel_for(len(boxes) * across, task)

    plan.add(host_work("NumPy: each output's terms", run, p.products), *p.at)


def add_tap_gradient(plan: Plan, p: Problem) -> None:
    rates, outputs, (period_outputs, period_samples) = p.rates, p.signals.outputs, p.rates.period
    # Each phase of a block is a step in Python, so a long period needs a large block.
    periods = max(16 * BLOCK_ELEMENTS // max(period_outputs * rates.terms, period_samples), 256)
    width = max(min(periods * period_outputs, outputs), 1)
    most = periods // ceil_div(width, period_outputs)
    boxes = list(row_blocks(p.signals.y.shape[:-1] or (1,), most)) if p.signals.y.size else []

    def add_block(block: Block, start: int, sums: Array) -> None:
        dy = block.y[..., start : start + width]
        first = rates.latest(start) - rates.terms + 1
        samples = block.samples(first, rates.latest(start + dy.shape[-1] - 1) + 1).conj()
        windows = sliding_window_view(samples, rates.terms, axis=-1)
        is_finite = p.mode != "zeros" or np.isfinite(dy).all()
        for phase in range(min(period_outputs, dy.shape[-1])):
            threads.stop_if_asked()
            slopes, at = dy[..., phase::period_outputs], rates.latest(start + phase) - rates.terms + 1
            met = windows[:, :, at - first :: period_samples][:, :, : slopes.shape[-1]]
            if is_finite:
                found = np.einsum("abn,abnt->t", slopes, met)
            else:  # The padding must not meet it.
                positions = (
                    at + np.arange(slopes.shape[-1])[:, None] * period_samples + np.arange(rates.terms)
                )
                is_inside = (positions >= 0) & (positions < p.signals.length)
                found = np.where(is_inside, slopes[..., None] * met, 0).sum(axis=(0, 1, 2))
            own = sums[((start + phase) * rates.down + rates.offset) % rates.up :: rates.up]
            own += found[::-1][: len(own)]

    def run(addresses: Sequence[int]) -> None:
        pieces = [(rows, start) for rows in boxes for start in range(0, outputs, width)]
        # A fixed number of parts, so that the bits don't depend on the threads.
        count = min(len(pieces), max(p.signals.y.size // (2 * rates.taps), 1), 32)
        parts = np.zeros((count, rates.taps), np.result_type(p.sum.storage, np.float64))

        def task(index: int) -> None:
            for rows, start in pieces[index::count]:
                add_block(Block(p, addresses, rows), start, parts[index])

        threads.parallel_for(count, task)
        total = parts.sum(axis=0) * p.gain
        ArrayView(addresses[1], p.h).numpy()[...] = total.conj() if p.conjugates else total

    plan.add(host_work("NumPy: the taps' gradient", run, p.products), *p.at)


def add_fold(plan: Plan, signals: Signals, left: int, mode: str) -> None:
    """From the call's first array to its second."""
    length = signals.outputs
    outside = np.r_[-left:0, length : signals.length - left]

    def run(addresses: Sequence[int]) -> None:
        x, y = array_at(addresses[0], signals.x), array_at(addresses[1], signals.y)
        y[...] = x[..., left : left + length]
        for positions, weights in shares(outside, length, mode):
            own = weights != 0
            np.add.at(y, (..., positions[own]), x[..., left + outside[own]] * weights[own])

    plan.add(host_work("NumPy: fold the margins", run, signals.x.size), Pointer(0), Pointer(1))
