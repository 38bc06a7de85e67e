"""Pearson's coefficient on the CPU, at any rank: sums with a standardised filter, over each window's norm.

The errors of both follow the block's peak, so a window whose norm is far below it is doubtful, and is worked
out again. Where such windows are many, they go in cells, which are small enough for all their windows to
share a sample. About that sample and at its own scale, a cell settles at least the windows that hold its
loudest, and the rest go round again. Where they are few, they go one by one.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from halotile.ops.signal import cpu_moments, cpu_windows
from halotile.ops.signal.cpu_copies import copy, padded
from halotile.ops.signal.cpu_sums import Array, Extents, Method, Shape, Sums, any_in_windows, spans_of
from halotile.runtime.threads import stop_if_asked

_TRUSTED = 2.0**-27  # The least norm, over the peak times the root of the taps.
_LEAST_ROOT = 32
_LARGEST = 2.0**400  # Of norms whose squares are safe in float64.
_SAMPLE_NANOSECONDS, _CELL_NANOSECONDS = 9, 30  # For each sample of a block, beside its sums; and of a cell.
_SAMPLES_AT_ONCE = 1 << 17

Choose = Callable[[Shape], Method]


def by_sums(shape: Shape, dtype: str, choose: Choose) -> Method:
    """``choose`` gives a way to make plain sums, in that type."""
    sums = choose(_within(shape.rows, shape.filters, shape.taps, shape.outputs))
    samples = shape.rows * math.prod(spans_of(shape.outputs, shape.taps))
    nanoseconds = sums.nanoseconds + 5e4 + samples * _SAMPLE_NANOSECONDS * _parts(dtype)
    prepare = functools.partial(_Filters, dtype, sums, choose)
    return Method(prepare, nanoseconds, sums.steps, 6 * sums.thread_bytes)


def by_windows(shape: Shape, dtype: str) -> Method:
    def prepare(given: Array) -> Sums:
        filters = _standardised(given, dtype)

        def make_coefficients(samples: Array, first: Extents, result: Array) -> None:
            own, found = (
                padded(samples, first, spans_of(result.shape[1:], shape.taps), dtype),
                np.empty(result.shape, dtype),
            )
            is_spoiled = _cleared(own, shape.taps)[1]
            cpu_windows.fill(found, np.ones(found.shape, bool), own, filters)
            np.copyto(found, np.nan, where=is_spoiled)
            copy(result, found)

        return make_coefficients

    vectors = shape.rows * math.prod(shape.outputs[:-1]) * -(-shape.outputs[-1] // cpu_windows.LANES)
    each = cpu_windows.LANES * (2 + cpu_windows.nanoseconds(math.prod(shape.taps), _parts(dtype)))
    return Method(prepare, 5e4 + vectors * each, (*(1 for _ in shape.taps[1:]), cpu_windows.LANES))


def _parts(dtype: Any) -> int:
    return int(np.dtype(dtype).itemsize) // 8


def _within(rows: int, filters: int, taps: Extents, outputs: Extents) -> Shape:
    return Shape(rows, filters, spans_of(outputs, taps), taps, (0,) * len(taps), outputs)


def _peaks(rows: Array) -> Array:
    """The greatest magnitude of a part in each gapless row, in a shape that broadcasts."""
    parts = rows.reshape(len(rows), -1).view(np.float64)
    return np.maximum(parts.max(axis=1), -parts.min(axis=1)).reshape(-1, *[1] * (rows.ndim - 1))  # type: ignore[no-any-return]


def _tame(rows: Array) -> None:
    """Scales each by a power of two, so that its peak is near 1."""
    rows *= np.ldexp(1.0, -np.frexp(_peaks(rows))[1].clip(-1000, 1000))


def _standardised(filters: Array, dtype: str) -> Array:
    """Each with a mean of 0 and a norm of 1, or all zeros if it is flat."""
    rows = filters.astype(dtype, order="C").reshape(len(filters), -1)
    _tame(rows)
    rows -= rows[:, :1].copy()
    for _ in range(2):  # The second pass takes out what the first mean's rounding left in every tap.
        rows -= rows.mean(axis=1, keepdims=True)
    _tame(rows)
    norms = np.sqrt(np.square(rows.view(np.float64)).sum(axis=1, keepdims=True))
    rows /= np.where(norms == 0, np.inf, norms)
    return rows.reshape(filters.shape)


def _cleared(samples: Array, taps: Extents) -> tuple[Array, Any]:
    """Puts zeros for what is not finite. Returns the peaks, and which windows held any such sample."""
    if np.isfinite(peaks := _peaks(samples)).all():
        return peaks, False
    marks = ~np.isfinite(samples)
    samples[marks] = 0
    return _peaks(samples), any_in_windows(marks, taps)


def _estimate(make_sums: Sums, samples: Array, peaks: Array, taps: Extents, found: Array) -> Array:
    """Fills ``found``, and returns which of it is doubtful."""
    make_sums(samples, (0,) * len(taps), found)
    norms = cpu_moments.spreads(samples.real, taps)
    if is_complex := np.iscomplexobj(samples):
        norms += cpu_moments.spreads(samples.imag, taps)
    is_flat = norms == 0
    np.sqrt(norms, out=norms)
    least = np.maximum(peaks * (_TRUSTED * max(math.prod(taps) ** 0.5, _LEAST_ROOT)), cpu_moments.FAINT**0.5)
    is_doubtful = ~((norms > least) & (norms < _LARGEST) | is_flat)
    # Rounding must not take a coefficient beyond 1.
    if is_complex:
        found /= np.maximum(norms, abs(found))
    else:
        np.clip(np.divide(found, norms, out=found), -1, 1, out=found)
    if is_flat.any():
        np.copyto(found, 0, where=is_flat)
    return is_doubtful  # type: ignore[no-any-return]


class _Filters:
    def __init__(self, dtype: str, sums: Method, choose: Choose, given: Array) -> None:
        self._dtype, self._choose, self._taps = dtype, choose, given.shape[1:]
        self._filters = _standardised(given, dtype)
        self._make_sums = sums.prepare(self._filters)

    def __call__(self, samples: Array, first: Extents, result: Array) -> None:
        samples = padded(samples, first, spans_of(result.shape[1:], self._taps), self._dtype)
        found = np.empty(result.shape, self._dtype)
        peaks, is_spoiled = _cleared(samples, self._taps)
        is_doubtful = _estimate(self._make_sums, samples, peaks, self._taps, found)
        if is_spoiled is not False:
            is_doubtful &= ~is_spoiled
        if is_doubtful.any():
            is_doubtful = self._redo_in_cells(found, is_doubtful, samples)
            cpu_windows.fill(found, is_doubtful, samples, self._filters)
        if is_spoiled is not False:
            np.copyto(found, np.nan, where=is_spoiled)
        copy(result, found)

    def _redo_in_cells(self, found: Array, is_doubtful: Array, samples: Array) -> Array:
        """Returns what is still doubtful."""
        taps, outputs, origin = self._taps, found.shape[1:], (0,) * len(self._taps)
        cell = tuple(map(min, taps, outputs))
        span, whole = (
            spans_of(cell, taps),
            tuple(-(-n // own) * own for n, own in zip(outputs, cell, strict=True)),
        )
        each_round = math.prod(span) * _CELL_NANOSECONDS + 500
        break_even = each_round / cpu_windows.nanoseconds(math.prod(taps), 1)
        if min(math.prod(cell), np.count_nonzero(is_doubtful)) <= break_even:
            return np.broadcast_to(is_doubtful, found.shape)

        all_found, all_doubts = (
            padded(np.broadcast_to(own, found.shape), origin, whole, own.dtype)
            for own in (found, is_doubtful)
        )
        samples = padded(samples, origin, spans_of(whole, taps), self._dtype)
        spans = _cells(np.broadcast_to(samples, (len(found), *samples.shape[1:])), span, cell)
        cells, doubts = _cells(all_found, cell, cell), _cells(all_doubts, cell, cell)
        within, together = tuple(range(-len(taps), 0)), max(_SAMPLES_AT_ONCE // math.prod(span), 1)
        rounds = 1
        # A cell goes on while its rounds have cost less than its doubtful windows would one by one.
        while len(busy := np.argwhere(np.count_nonzero(doubts, axis=within) > rounds * break_even)):
            for start in range(0, len(busy), together):
                stop_if_asked()
                index = tuple(busy[start : start + together].T)
                again, is_still_doubtful = self._at_own_scale(spans[index], doubts[index], index[0])
                cells[index] = np.where(doubts[index], again, cells[index])
                doubts[index] &= is_still_doubtful
            rounds += 1
        kept = (slice(None), *map(slice, outputs))
        found[...] = all_found[kept]
        return all_doubts[kept]

    def _at_own_scale(self, spans: Array, is_wanted: Array, rows: Array) -> tuple[Array, Array]:
        """The coefficients of cells, and which are doubtful. Only the wanted windows' samples count."""
        taps, cell = self._taps, is_wanted.shape[1:]
        around = padded(is_wanted, tuple(1 - own for own in taps), spans_of(spans.shape[1:], taps), bool)
        is_held = any_in_windows(around, taps)
        spans = np.ascontiguousarray(np.where(is_held, spans, 0))
        _tame(spans)
        spans -= spans[(slice(None), *(slice(own - 1, own) for own in cell))].copy()
        spans *= is_held
        _tame(spans)
        filters = self._filters[rows] if len(self._filters) > 1 else self._filters
        make_sums = self._choose(_within(len(spans), len(filters), taps, cell)).prepare(filters)
        found = np.empty(is_wanted.shape, self._dtype)
        return found, _estimate(make_sums, spans, _peaks(spans), taps, found)


def _cells(array: Array, extents: Extents, steps: Extents) -> Array:
    """A view with an axis of rows, then one for each axis of the cells' grid, and then a cell's own."""
    axes: Any = tuple(range(1, array.ndim))
    windows = sliding_window_view(array, extents, axes, writeable=extents == steps and array.flags.writeable)
    return windows[(slice(None), *(slice(None, None, step) for step in steps))]
