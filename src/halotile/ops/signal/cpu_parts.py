"""Sums that are put together from simpler ones: of a filter's pieces, of real parts, or of digits."""

import functools
import itertools
import math

import numpy as np

from halotile.ops.signal.cpu_copies import adjacent, copy
from halotile.ops.signal.cpu_sums import (
    Array,
    Extents,
    Method,
    Prepare,
    Sums,
    boxes,
    extents_of,
    moved,
    reached,
    touching,
)
from halotile.runtime import threads

_MOST_GROUPS = (
    16  # Of pieces, each a task. The number is fixed, so that the bits don't depend on the threads.
)
_TAPS_PER_GROUP, _TAPS_PER_PARTIAL_SUM = 1 << 16, 16
_BITS = 64


def in_pieces(method: Method, piece: Extents, dtype: str) -> Method:
    """A piece of the filter at a time: for few outputs, or for less memory. ``dtype`` is that of the sums."""
    return method._replace(
        prepare=lambda filters: functools.partial(_by_pieces, method.prepare, piece, dtype, filters)
    )


def _by_pieces(
    prepare: Prepare, piece: Extents, dtype: str, filters: Array, samples: Array, first: Extents, sums: Array
) -> None:
    pieces = list(boxes(filters.shape[1:], piece))
    most = min(filters.size // _TAPS_PER_GROUP, filters.size // (_TAPS_PER_PARTIAL_SUM * sums.size))
    groups = max(min(most, _MOST_GROUPS, len(pieces)), 1)
    # Many terms in float32 would add up their roundings.
    totals = np.zeros(
        (groups, *sums.shape), np.promote_types(dtype, int) if len(pieces) > _MOST_GROUPS else dtype
    )

    def add_group(group: int) -> None:
        for box in pieces[group::groups]:
            taps, lags = extents_of(box), moved(first, box)
            met = touching(samples.shape[1:], taps, lags, sums.shape[1:])
            if all(outputs := extents_of(met)):
                part = np.empty((len(sums), *outputs), dtype)
                prepare(filters[(slice(None), *box)])(
                    *reached(samples, moved(lags, met), outputs, taps), part
                )
                totals[group][(slice(None), *met)] += part

    threads.parallel_for(groups, add_group)
    copy(sums, totals.sum(axis=0) if groups > 1 else totals[0])


def of_complex(method: Method, dtype: str, are_complex: tuple[bool, bool]) -> Method:
    """From real sums of that type. The flags are for the samples and the filters."""

    def prepare(filters: Array) -> Sums:
        prepared = [method.prepare(part) for part in _real_parts(filters, dtype)]

        def make_sums(samples: Array, first: Extents, sums: Array) -> None:
            totals, part = np.zeros((2, *sums.shape), dtype), np.empty(sums.shape, dtype)
            for (m, x), (n, own) in itertools.product(
                enumerate(_real_parts(samples, dtype)), enumerate(prepared)
            ):
                own(x, first, part)
                total = totals[(m + n) % 2]
                (np.subtract if m and n else np.add)(total, part, out=total)
            copy(sums.real, totals[0])
            copy(sums.imag, totals[1])

        return make_sums

    return _repeated(method, prepare, 2 ** sum(are_complex))


def _real_parts(array: Array, dtype: str) -> list[Array]:
    return [adjacent(part, dtype) for part in (array.real, array.imag)[: 1 + np.iscomplexobj(array)]]


def of_integers(method: Method, limit: float, largest: tuple[int, int]) -> Method:
    """Exact, from float64 sums that round to the truth while max|x| max|h| is within the limit.

    Samples and taps, with those greatest magnitudes, are split into digits that are small enough.
    """
    room = math.floor(math.log2(limit))
    x_bits, h_bits = (min(max(own - 1, 1).bit_length(), _BITS) for own in largest)
    splits = [(range(0, x_bits, width), range(0, h_bits, room - width)) for width in range(1, room)]
    x_shifts, h_shifts = min(splits, key=lambda split: len(split[0]) * len(split[1]))

    def prepare(filters: Array) -> Sums:
        prepared = {shift: method.prepare(_digit(filters, shift, h_shifts)) for shift in h_shifts}

        def make_sums(samples: Array, first: Extents, sums: Array) -> None:
            total, part = np.zeros(sums.shape, np.int64), np.empty(sums.shape)
            for x_shift in x_shifts:
                digit = _digit(samples, x_shift, x_shifts)
                for shift in (
                    shift for shift in h_shifts if x_shift + shift < _BITS
                ):  # The others wrap away.
                    prepared[shift](digit, first, part)
                    total += np.rint(part, out=part).astype(np.int64) << (x_shift + shift)
            copy(sums, total)

        return make_sums

    return _repeated(method, prepare, len(x_shifts) * len(h_shifts))


def _digit(values: Array, shift: int, shifts: range) -> Array:
    """Only the highest has a sign."""
    if len(shifts) == 1:
        return adjacent(values, "float64")
    digit = values.astype(np.int64, order="C")
    digit >>= shift
    if shift != shifts[-1]:
        digit &= (1 << shifts.step) - 1
    return digit.astype(np.float64)


def _repeated(method: Method, prepare: Prepare, times: int) -> Method:
    # Splitting and adding take about half as long again.
    return Method(prepare, 1.5 * times * method.nanoseconds, method.steps, 2 * method.thread_bytes)
