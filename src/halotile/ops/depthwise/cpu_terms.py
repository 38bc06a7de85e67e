"""Any depthwise problem in NumPy, a tap at a time: for small ones, and for those that no te program takes.

A term says which samples one tap meets, and for which outputs. Each of the three primitives is a short loop
over the same terms. Arrays here are (batch, position, channel), so an index names whole rows of channels.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.activations import Activation
from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Places, Problem
from halotile.runtime import shelter, threads
from halotile.runtime.dtypes import decode, encode
from halotile.runtime.view import ArrayView, Form

Array = NDArray[Any]
_BLOCK_ELEMENTS, _LEAST_CHANNELS_TOGETHER = 1 << 17, 64
_OUTPUTS_PER_SUM = 2048  # Sums go in runs, so that their error grows slowly.


class _Term(NamedTuple):
    tap: int
    source: str  # "x" or "states".
    samples: tuple[Any, Any]  # Slices, or arrays of indices that may repeat.
    outputs: tuple[Any, Any]
    counts: Array | None = None  # With ids, the pairs that do.

    def masked(self, values: Array) -> Any:
        return values if self.counts is None else np.where(self.counts, values, 0)


class _Block:
    """Some rows and channels of a problem."""

    def __init__(self, p: Problem, at: Places, rows: slice, channels: slice) -> None:
        self.p, self._at, self.dtype = p, at, p.sum_type.storage
        self.filters = slice(channels.start * p.multiplier, channels.stop * p.multiplier)
        self._parts = {
            "x": (rows, channels),
            "y": (rows, self.filters),
            "states": (slice(None) if p.starts else rows, channels),
        }
        self._ids = ArrayView(at.ids, p.ids).numpy()[rows] if p.ids else None

    def stored(self, name: str) -> Array:
        return self.part_of(name, ArrayView(getattr(self._at, name), getattr(self.p, name)))

    def part_of(self, name: str, view: ArrayView) -> Array:
        """This block's, of an array that is shaped like that member."""
        whole = view.numpy()
        return (
            whole[self._parts[name]].swapaxes(CHANNEL, POSITION)
            if name in self._parts
            else whole[self.filters]
        )

    def read(self, name: str, where: Any = ...) -> Array:
        return decode(self.stored(name)[where], getattr(self.p, name).dtype).astype(self.dtype, copy=False)

    def write(self, name: str, values: Array) -> None:
        threads.stop_if_asked()
        self.stored(name)[...] = encode(values, getattr(self.p, name).dtype)

    def zeros(self, name: str) -> Array:
        return np.zeros_like(self.stored(name), self.dtype)

    def samples(self, term: _Term) -> Array:
        """For each filter."""
        values = self.read(term.source, term.samples)
        return values.repeat(self.p.multiplier, axis=-1) if self.p.multiplier > 1 else values

    def only_tokens(self, values: Array) -> Any:
        return (
            values if self._ids is None else np.where(self._ids[:, : values.shape[1], None] >= 0, values, 0)
        )

    def terms(self) -> Iterator[_Term]:
        p, (length, outputs) = self.p, (self.p.x.shape[POSITION], self.p.y.shape[POSITION])
        heads = self._heads() if p.states else None
        for tap in self._taps(length, outputs):
            threads.stop_if_asked()
            own, first = p.window.outputs_with_tap_inside(tap, length, outputs), tap * p.dilation - p.left
            if own:
                start = own.start * p.stride + first
                met = slice(None), slice(start, start + (len(own) - 1) * p.stride + 1, p.stride)
                reached = slice(None), slice(own.start, own.stop)
                ids = self._ids
                counts = (
                    None if ids is None else ((ids[met] == ids[reached]) & (ids[reached] >= 0))[..., None]
                )
                yield _Term(tap, "x", met, reached, counts)
            if p.window.boundary != "zeros":
                others = np.r_[: own.start, own.stop : outputs]
                repeated = _repeated_positions(p.window.boundary, others * p.stride + first, length)
                yield _Term(tap, "x", (slice(None), repeated), (slice(None), others))
            if heads is not None:
                state, row, output, place = heads[:, heads[3] + tap * p.dilation < p.left]
                yield _Term(tap, "states", (state, place + tap * p.dilation), (row, output))

    def _taps(self, length: int, outputs: int) -> range:
        """Those that can meet more than zeros."""
        p = self.p
        if p.states or p.window.boundary != "zeros":
            return range(p.taps)
        first = max(ceil_div(p.left - (outputs - 1) * p.stride, p.dilation), 0)
        return range(first, min(ceil_div(length + p.left, p.dilation), p.taps) if length else 0)

    def _heads(self) -> Array:
        """For each output that reaches a state: the state, its row and position, and its sequence's step."""
        p, ids, outputs = self.p, self._ids, self.p.y.shape[POSITION]
        if p.starts and p.states and ids is not None:
            starts = ArrayView(self._at.starts, p.starts).numpy().clip(0, outputs)
            (output,) = np.nonzero((ids[0] >= 0) & (ids[0] < p.states.shape[BATCH]))
            state = ids[0, output]
            found = np.stack([state, np.zeros_like(output), output, output - starts[state]])
            return found[:, (found[3] >= 0) & (found[3] < p.left)]
        is_head = np.ones((len(self.stored("y")), min(p.left, outputs)), bool)
        if ids is not None:
            is_head = (ids[:, : p.left] == ids[:, :1]) & (ids[:, :1] >= 0)
        row, output = np.nonzero(is_head)
        return np.stack([row, row, output, output])


def _repeated_positions(boundary: str, at: Array, length: int) -> Array:
    if boundary == "reflect":
        return np.where(at < 0, -at, 2 * (length - 1) - at)
    return at % length if boundary == "circular" else at.clip(0, length - 1)


def _blocks(p: Problem) -> list[tuple[slice, slice]]:
    batch, channels, length = p.x.shape
    each = max(length, p.y.shape[POSITION] * p.multiplier, 1)
    together = min(max(_BLOCK_ELEMENTS // each, _LEAST_CHANNELS_TOGETHER if p.channels_last else 1), channels)
    rows = max(_BLOCK_ELEMENTS // (each * together), 1)
    starts = itertools.product(range(0, batch, rows), range(0, channels, together))
    return [(slice(row, row + rows), slice(channel, channel + together)) for row, channel in starts]


def _on_blocks(p: Problem, at: Places, work: Any) -> None:
    blocks = _blocks(p)

    def run(index: int) -> None:
        with np.errstate(all="ignore"):
            work(_Block(p, at, *blocks[index]), index)

    threads.parallel_for(len(blocks), run)


def convolve(p: Problem, at: Places, dy: ArrayView | None = None) -> None:
    """With ``dy``, y becomes that times the activation's slope."""

    def work(block: _Block, index: int) -> None:
        sums, weight = block.zeros("y"), block.read("weight")
        for term in block.terms():
            sums[term.outputs] += term.masked(block.samples(term) * weight[:, term.tap])
        if not (np.isfinite(weight).all() or p.ids or p.states or p.window.boundary != "zeros"):
            _multiply_padding(p, weight, sums)
        if p.bias:
            sums += block.read("bias")
        if p.activation:
            sums = activated(p.activation, sums, as_slope=bool(dy))
        if dy:
            sums = sums * decode(block.part_of("y", dy), dy.form.dtype)
        block.write("y", block.only_tokens(sums))

    _on_blocks(p, at, work)


def activated(activation: Activation, sums: Array, as_slope: bool) -> Any:
    function = _slope_of(activation) if as_slope else activation
    return shelter.load("halotile.ops.elementwise.tracing").apply_in_numpy(function, sums)


@functools.cache
def _slope_of(activation: Activation) -> Callable[[Any], Any]:
    return lambda z: shelter.load("halotile.ops.elementwise.derivatives").slope(activation(z), z)


def _multiply_padding(p: Problem, weight: Array, sums: Array) -> None:
    """Padding counts as zeros, so it makes a NaN of an infinite weight."""
    for tap in np.flatnonzero(~np.isfinite(weight).all(axis=0)).tolist():
        own = p.window.outputs_with_tap_inside(tap, p.x.shape[POSITION], sums.shape[1])
        sums[:, : own.start] += 0 * weight[:, tap]
        sums[:, own.stop :] += 0 * weight[:, tap]


def transpose(p: Problem, at: Places) -> None:
    def work(block: _Block, index: int) -> None:
        totals = {name: block.zeros(name) for name in ("x", "states") if getattr(p, name)}
        y, weight = block.read("y"), block.read("weight")
        for term in block.terms():
            carried = term.masked(y[term.outputs] * weight[:, term.tap])
            if p.multiplier > 1:
                carried = sum(carried[..., own :: p.multiplier] for own in range(p.multiplier))
            if isinstance(term.samples[1], slice):
                totals[term.source][term.samples] += carried
            else:
                np.add.at(totals[term.source], term.samples, carried)
        if p.bias:
            totals["x"] += block.read("bias")
        for name, values in totals.items():
            block.write(name, values)

    _on_blocks(p, at, work)


def filter_gradient(p: Problem, at: Places) -> None:
    parts: dict[int, tuple[slice, Array]] = {}

    def work(block: _Block, index: int) -> None:
        y = block.only_tokens(block.read("y"))
        sums = np.zeros((y.shape[-1], p.taps + 1))  # The last is the bias's.
        for term in block.terms():
            sums[:, term.tap] += _dot(term.masked(y[term.outputs]), term.masked(block.samples(term)))
        sums[:, -1] = _dot(y, np.broadcast_to(np.ones(1, y.dtype), y.shape))
        parts[index] = block.filters, sums

    _on_blocks(p, at, work)
    totals = np.zeros((p.weight.shape[0], p.taps + 1))
    for _, (filters, sums) in sorted(parts.items()):
        totals[filters] += sums
    results: list[tuple[Form | None, int, Array]] = [
        (p.weight, at.weight, totals[:, :-1]),
        (p.bias, at.bias, totals[:, -1]),
    ]
    for form, address, values in results:
        if form:
            with np.errstate(all="ignore"):
                ArrayView(address, form).numpy()[...] = encode(values, form.dtype)


def _dot(a: Array, b: Array) -> Any:
    """For each channel, in float64 from run to run."""
    a, b = (array if array.ndim == 3 else array[:, None] for array in (a, b))
    runs = (slice(start, start + _OUTPUTS_PER_SUM) for start in range(0, a.shape[1], _OUTPUTS_PER_SUM))
    return sum(np.einsum("blc,blc->bc", a[:, run], b[:, run]).sum(axis=0, dtype=np.float64) for run in runs)
