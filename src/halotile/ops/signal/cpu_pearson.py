"""Pearson's coefficient on the CPU. As in kernels/pearson.cuh, a doubtful window is worked out again.

Here that goes through an FFT too. A run of doubtful windows is brought to its own scale, which settles
at least those that hold its loudest sample, and what is left goes round again.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from halotile.ops.signal.cpu_rows import Array
from halotile.runtime import shelter
from halotile.runtime.threads import stop_if_asked

_TRUSTED, _CANCELLED = 2.0**-22, 2.0**-10
_SMALLEST, _LARGEST = 2.0**-400, 2.0**400  # Norms whose squares are safe in float64.
_TERMS_WORTH_AN_FFT, _TERMS_AT_ONCE = 1 << 14, 1 << 18


def standardised(rows: Array) -> Any:
    """Each row with a mean of 0 and a norm of 1, or all zeros if it is flat."""
    shifted = _tamed(rows)
    shifted -= shifted[:, :1].copy()
    shifted -= shifted.mean(axis=1, keepdims=True)
    shifted = _tamed(shifted)
    norm = np.linalg.norm(shifted, axis=1, keepdims=True)
    return shifted / np.where(norm == 0, np.inf, norm)


def coefficients(sums: Array, samples: Array, filters: Array, errors_spread: bool) -> Any:
    """From the sums with standardised filters. With ``errors_spread``, any sample may have harmed any sum."""
    rows, outputs = sums.shape
    taps = filters.shape[1]
    # Each run of windows has a sample in common, and its moments are taken about that.
    run = min(taps, outputs)
    padded = np.pad(samples, [(0, 0), (0, -outputs % run)])
    spans = sliding_window_view(padded, run + taps - 1, axis=1)[:, ::run]
    pivots = spans[..., run - 1 : run]
    squares, norms = _moments(spans - pivots, run)
    noise = abs(pivots) * taps**0.5
    if errors_spread:
        noise = noise + abs(samples).max(axis=1, where=np.isfinite(samples), initial=0)[:, None, None]
    is_trusted = (norms > np.maximum(noise * _TRUSTED, _SMALLEST)) & (norms < _LARGEST)
    is_trusted &= norms**2 > squares * _CANCELLED
    norms, is_trusted = (array.reshape(rows, -1)[:, :outputs] for array in (norms, is_trusted))
    found = _quotient(sums, norms)
    if is_trusted.all():
        return found

    is_flat = _counts(samples[:, 1:] != samples[:, :-1], taps - 1) == 0
    is_finite = _counts(~np.isfinite(samples), taps) == 0
    found[is_flat], found[~is_finite] = 0, np.nan
    filters = np.broadcast_to(filters, (rows, taps))
    is_doubtful = ~is_trusted & ~is_flat & is_finite & np.isfinite(filters[:, :1])
    _redo(found, is_doubtful, samples, filters)
    return found


def _tamed(rows: Array) -> Any:
    """A copy with each row scaled by a power of two, so that its peak is near 1."""
    peaks = np.maximum(abs(rows.real), abs(rows.imag)).max(axis=-1, keepdims=True)
    return rows * np.ldexp(1.0, -np.frexp(peaks)[1].clip(-1000, 1000))


def _moments(shifted: Array, run: int) -> tuple[Any, Any]:
    """The sum of squares and the norm about the mean, for each window of spans that hold ``run`` of them.

    Sums go outwards from the common sample, so that a window's take in only its own samples.
    """

    def over_windows(terms: Array) -> Any:
        totals = np.cumsum(terms[..., run - 1 :], axis=-1)[..., -run:]
        totals[..., :-1] += np.cumsum(terms[..., : run - 1][..., ::-1], axis=-1)[..., ::-1]
        return totals

    squares, taps = over_windows(abs(shifted) ** 2), shifted.shape[-1] - run + 1
    return squares, np.sqrt(abs(squares - abs(over_windows(shifted)) ** 2 / taps))


def _quotient(sums: Array, norms: Array) -> Any:
    return sums / np.maximum(norms, abs(sums))


def _counts(marks: Array, length: int) -> Any:
    """The marks in each window of that length."""
    totals = np.pad(np.cumsum(marks, axis=1), [(0, 0), (1, 0)])
    return totals[:, length:] - totals[:, : totals.shape[1] - length]


def _redo(found: Array, is_doubtful: Array, samples: Array, filters: Array) -> None:
    """Clears ``is_doubtful`` as it goes."""
    taps = filters.shape[1]
    while long_runs := list(_long_runs(is_doubtful, taps)):
        for row, start, stop in long_runs:
            stop_if_asked()
            values, is_trusted = _by_fft(samples[row, start : stop + taps - 1], filters[row])
            found[row, start:stop], is_doubtful[row, start:stop] = values, ~is_trusted
    rows, starts = np.nonzero(is_doubtful)
    together = max(_TERMS_AT_ONCE // taps, 1)
    for first in range(0, len(rows), together):
        stop_if_asked()
        own = rows[first : first + together], starts[first : first + together]
        windows = standardised(sliding_window_view(samples, taps, axis=1)[own])
        found[own] = _quotient((windows * filters[own[0]]).sum(axis=1), np.ones(1))


def _long_runs(is_doubtful: Array, taps: int) -> Iterator[tuple[int, int, int]]:
    """A row, a start and a stop. They are cut so that a run's windows have half their samples in common."""
    least, most = max(_TERMS_WORTH_AN_FFT // taps, 2), taps // 2
    if most < least:
        return
    rows, edges = np.nonzero(np.diff(np.pad(is_doubtful, [(0, 0), (1, 1)]), axis=1))
    runs = np.stack([rows[::2], edges[::2], edges[1::2]], axis=1)
    for row, start, stop in runs[runs[:, 2] - runs[:, 1] >= least].tolist():
        yield from ((row, first, min(first + most, stop)) for first in range(start, stop, most))


def _by_fft(span: Array, taps: Array) -> tuple[Any, Any]:
    """The coefficients of the windows in a span, none of them flat, and which of those can be trusted."""
    fft, run = shelter.load("scipy.fft"), len(span) - len(taps) + 1
    shifted = _tamed(span)
    shifted -= shifted[run - 1]
    shifted -= shifted[run - 1 : len(taps)].mean()
    shifted = _tamed(shifted)
    is_real = span.dtype.kind != "c"
    forward, inverse = (fft.rfft, fft.irfft) if is_real else (fft.fft, fft.ifft)
    size = fft.next_fast_len(len(span), real=is_real)
    sums = inverse(forward(shifted, size) * forward(taps.conj(), size).conj(), size)[:run]
    norms = _moments(shifted, run)[1]
    return _quotient(sums, norms), norms > abs(shifted).max() * _TRUSTED
