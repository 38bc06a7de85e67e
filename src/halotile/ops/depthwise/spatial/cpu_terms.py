"""Any problem in NumPy, a tap at a time: for small ones, and for those that no te program takes.

A term says which box of samples one tap meets, and for which box of outputs. Each of the three primitives is
a short loop over the same terms. Arrays here are (batch, group, member, plane, row, column). A group is a
channel of the narrower of x and y, so that one's single member broadcasts over the other's.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile.ops.common.indexing import ceil_div
from halotile.ops.common.window import Window
from halotile.ops.depthwise.cpu_terms import Array, activated
from halotile.ops.depthwise.spatial.cpu_pieces import groups_of
from halotile.ops.depthwise.spatial.problem import BATCH, CHANNEL, PLANE, Places, Problem, is_channels_last
from halotile.runtime import threads
from halotile.runtime.dtypes import decode, encode
from halotile.runtime.view import ArrayView

_BLOCK_ELEMENTS, _LEAST_GROUPS_TOGETHER = 1 << 17, 16
_MEMBER = 2  # The axis.
_ALL_BUT_FILTERS = (0, 3, 4, 5)


class _Stretch(NamedTuple):
    """Outputs along one axis, and what one tap meets for them: a sample each, or one for all."""

    tap: int
    outputs: slice
    samples: slice


class _Term(NamedTuple):
    """Indices of the weight, of y and of x."""

    tap: tuple[Any, ...]
    outputs: tuple[Any, ...]
    samples: tuple[Any, ...]


def _stretches(window: Window, length: int, outputs: int) -> Iterator[_Stretch]:
    taps = range(window.taps)
    if window.boundary == "zeros":  # Only some can meet more than padding.
        first_tap = max(ceil_div(window.left - (outputs - 1) * window.stride, window.dilation), 0)
        taps = taps[first_tap : ceil_div(length + window.left, window.dilation)]
    for tap in taps:
        inside = window.outputs_with_tap_inside(tap, length, outputs)
        margins = () if window.boundary == "zeros" else (range(inside.start), range(inside.stop, outputs))
        for own in filter(None, (inside, *margins)):
            first, last = (
                repeated(window.boundary, at * window.stride + tap * window.dilation - window.left, length)
                for at in (own[0], own[-1])
            )
            step = window.stride if first <= last else -window.stride
            stop = last + step if last + step >= 0 else None
            yield _Stretch(tap, slice(own.start, own.stop), slice(first, stop, step))


def repeated(boundary: str, at: int, length: int) -> int:
    """The sample that a position holds."""
    if 0 <= at < length or boundary == "circular":
        return at % length
    if boundary == "reflect":
        return -at if at < 0 else 2 * (length - 1) - at
    return 0 if at < 0 else length - 1


def _terms(p: Problem) -> Iterator[_Term]:
    for stretches in itertools.product(*map(_stretches, p.windows, p.x.shape[PLANE:], p.y.shape[PLANE:])):
        threads.stop_if_asked()
        taps, outputs, samples = zip(*stretches, strict=True)
        yield _Term(_index_of(taps), (..., *outputs), (..., *samples))


def _index_of(taps: Sequence[int]) -> tuple[Any, ...]:
    """It keeps the weight's axes, so that the tap broadcasts over positions."""
    return (..., *(slice(tap, tap + 1) for tap in taps))


class _Block:
    """Some of a problem's batch, and some of its groups."""

    def __init__(self, p: Problem, at: Places, batch: slice, groups: slice) -> None:
        self._p, self._at, self._batch, self._groups = p, at, batch, groups
        self.dtype = p.sum_type.storage

    def part_of(self, view: ArrayView) -> Array:
        """This block's, of an array that is shaped like x, y, the weight or the bias."""
        whole, groups = view.numpy(), groups_of(self._p)
        if whole.ndim == 1:
            return whole.reshape(groups, len(whole) // groups, 1, 1, 1)[self._groups]
        if view.form is self._p.weight:
            return whole.reshape(groups, self._p.filters // groups, *whole.shape[PLANE:])[self._groups]
        shape = len(whole), groups, whole.shape[CHANNEL] // groups, *whole.shape[PLANE:]
        return whole.reshape(shape)[self._batch, self._groups]

    def _stored(self, name: str) -> Array:
        return self.part_of(ArrayView(getattr(self._at, name), getattr(self._p, name)))

    def read(self, name: str) -> Array:
        return decode(self._stored(name), getattr(self._p, name).dtype).astype(self.dtype, copy=False)

    def write(self, name: str, values: Array) -> None:
        threads.stop_if_asked()
        self._stored(name)[...] = encode(values, getattr(self._p, name).dtype)

    def zeros(self, name: str) -> Array:
        return np.zeros_like(self._stored(name), self.dtype)


def _cuts(p: Problem) -> tuple[list[slice], list[slice]]:
    """Of the batch, and of the groups."""
    batch, groups = p.x.shape[BATCH], groups_of(p)
    each = max(max(math.prod(form.shape[CHANNEL:]) for form in (p.x, p.y)) // max(groups, 1), 1)
    least = _LEAST_GROUPS_TOGETHER if is_channels_last(p.x) and each < _BLOCK_ELEMENTS else 1
    together = max(min(max(_BLOCK_ELEMENTS // each, least), groups), 1)
    rows = max(_BLOCK_ELEMENTS // (each * together), 1)
    return (
        [slice(start, start + rows) for start in range(0, batch, rows)],
        [slice(start, start + together) for start in range(0, groups, together)],
    )


def _on_threads(items: list[Any], work: Callable[[Any], None]) -> None:
    def run(index: int) -> None:
        with np.errstate(all="ignore"):
            work(items[index])

    threads.parallel_for(len(items), run)


def _blocks(p: Problem, at: Places) -> list[_Block]:
    return [_Block(p, at, *cut) for cut in itertools.product(*_cuts(p))]


def convolve(p: Problem, at: Places, dy: ArrayView | None = None) -> None:
    """With ``dy``, y becomes that times the activation's slope."""

    def work(block: _Block) -> None:
        sums, x, weight = block.zeros("y"), block.read("x"), block.read("weight")
        for term in _terms(p):
            sums[term.outputs] += x[term.samples] * weight[term.tap]
        if p.boundary == "zeros" and not np.isfinite(weight).all():
            _multiply_padding(p, weight, sums)
        if p.bias:
            sums += block.read("bias")
        if p.activation:
            sums = activated(p.activation, sums, as_slope=bool(dy))
        block.write("y", sums * decode(block.part_of(dy), dy.form.dtype) if dy else sums)

    _on_threads(_blocks(p, at), work)


def _multiply_padding(p: Problem, weight: Array, sums: Array) -> None:
    """Padding counts as zeros, so it makes a NaN of an infinite weight."""
    for taps in np.argwhere(~np.isfinite(weight).all(axis=(0, 1))).tolist():
        product = 0 * weight[_index_of(taps)]
        for axis, window, tap in zip((-3, -2, -1), p.windows, taps, strict=True):
            own = window.outputs_with_tap_inside(tap, p.x.shape[axis], p.y.shape[axis])
            before, _, after = np.split(sums, [own.start, own.stop], axis)
            before += product
            after += product


def spoil_padded_outputs(p: Problem, at: Places) -> None:
    """For a y that was computed without the terms in the padding. Every activation keeps a NaN."""

    def work(block: _Block) -> None:
        y = block.read("y")
        _multiply_padding(p, block.read("weight"), y)
        block.write("y", y)

    if p.boundary == "zeros":
        _on_threads(_blocks(p, at), work)


def transpose(p: Problem, at: Places) -> None:
    def work(block: _Block) -> None:
        totals, y, weight = block.zeros("x"), block.read("y"), block.read("weight")
        for term in _terms(p):
            carried, target = y[term.outputs] * weight[term.tap], totals[term.samples]
            # Several filters may read one channel, and several outputs one replicated sample.
            shared = tuple(
                axis for axis in range(_MEMBER, y.ndim) if carried.shape[axis] != target.shape[axis]
            )
            target += carried.sum(shared, np.float64, keepdims=True) if shared else carried
        if p.bias:
            totals += block.read("bias")
        block.write("x", totals)

    _on_threads(_blocks(p, at), work)


def filter_gradient(p: Problem, at: Places) -> None:
    of_batch, of_groups = _cuts(p)

    def work(groups: slice) -> None:
        results = _Block(p, at, slice(0), groups)
        of_taps = results.zeros("weight").astype(np.float64)
        of_bias = np.zeros(of_taps.shape[:_MEMBER])
        for batch in of_batch:
            block = _Block(p, at, batch, groups)
            x, y = block.read("x"), block.read("y")
            for term in _terms(p):
                products = x[term.samples] * y[term.outputs]
                of_taps[term.tap] += products.sum(_ALL_BUT_FILTERS, np.float64, keepdims=True)[0]
            of_bias += y.sum(_ALL_BUT_FILTERS, np.float64)
        results.write("weight", of_taps)
        if p.bias:
            results.write("bias", of_bias[..., None, None, None])

    _on_threads(of_groups, work)
