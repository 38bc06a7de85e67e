"""Overlap-save through SciPy's FFT, with the guards of kernels/fused.cuh and kernels/marks.cuh."""

import math
from typing import Any

import numpy as np

from halotile.ops.signal import cpu_direct
from halotile.ops.signal.cpu_rows import Array
from halotile.ops.signal.problem import MAX_GUARDED_TAPS
from halotile.runtime import shelter
from halotile.runtime.threads import stop_if_asked

_LOUD, _LOUD_TAP, _MAX_INFINITIES = 1 / 16, 1 / 1024, 256


def best_size(taps: int, outputs: int) -> int:
    fft = shelter.load("scipy.fft")
    whole = int(fft.next_fast_len(max(taps + outputs - 1, 2), real=True))
    sizes = [1 << bits for bits in range(max(taps.bit_length(), 9), 63) if 1 << bits < whole]
    return min((*sizes, whole), key=lambda size: (-(-outputs // (size - taps + 1)) + 0.5) * nanoseconds(size))


def nanoseconds(size: int) -> float:
    """For one segment. Past 2^14 points, scipy.fft's work space leaves the inner caches."""
    return size * (3 + 0.45 * math.log2(size) * (1 if size <= 2**14 else 2.7))


def _windows(array: Array, length: int, step: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(array, length, axis=-1)[..., ::step, :]


class Filter:
    """One filter, or one for each row of a block."""

    def __init__(self, values: Array, size: int) -> None:
        fft, fftpack = shelter.load("scipy.fft"), shelter.load("scipy.fftpack")
        # Only fftpack's real transform works in place. With several temporaries, malloc hands their pages
        # back after each block, and faulting them in again takes longer than the transforms.
        is_complex = values.dtype.kind == "c"
        self._forward, self._inverse = (fft.fft, fft.ifft) if is_complex else (fftpack.rfft, fftpack.irfft)
        self._given, self._size, self._taps = values, size, values.shape[1]
        self._is_finite = bool(np.isfinite(values).all())
        self._values = values if self._is_finite else np.where(np.isfinite(values), values, 0)
        self._spectrum = (fft.fft if is_complex else fft.rfft)(self._values.conj(), size).conj()[:, None]
        self._total = self._values.sum(axis=1, dtype=complex if is_complex else float).astype(values.dtype)

    def apply(self, samples: Array, present: range, is_exact: bool, target: Array | None) -> Any:
        """The sums, which may be made in ``target``."""
        taps, step = self._taps, self._size - self._taps + 1
        outputs = samples.shape[1] - taps + 1
        spare = -outputs % step
        padded = np.pad(samples, [(0, 0), (0, spare)], mode="edge") if spare else samples
        segments = _windows(padded, self._size, step)
        if is_exact:
            return self._convolve(segments.copy(), slice(None)).reshape(len(samples), -1)[:, :outputs]

        # Every window holds one of these runs whole.
        peaks = np.maximum.reduceat(abs(segments), np.arange(0, self._size, (taps + 1) // 2), axis=-1)
        peak = peaks.max(axis=-1)
        is_ordinary = (peak > 1e-15) & (peak < 1e15)
        if taps <= MAX_GUARDED_TAPS:
            is_ordinary &= peaks[..., : self._size // ((taps + 1) // 2)].min(axis=-1) >= peak * _LOUD
        room = None if spare or target is None else target.reshape(len(samples), -1, step)
        sums = self._about_mean(segments, slice(None), room)
        if not is_ordinary.all():
            where = np.nonzero(~is_ordinary)
            sums[where] = self._in_rounds(segments[where], where[0] % len(self._spectrum))
        sums = sums.reshape(len(samples), -1)[:, :outputs]
        if len(present) < samples.shape[1]:
            self._redo_faint_edges(sums, samples, present)
        if not (self._is_finite and np.isfinite(peak).all()):
            for row, own in enumerate(np.broadcast_to(self._given, (len(samples), taps))):
                _add_non_finite_terms(sums[row], samples[row], own, present)
        return sums

    def _convolve(self, segments: Array, filters: Any) -> Any:
        """Overwrites the segments."""
        stop_if_asked()
        spectrum, own = self._forward(segments, overwrite_x=True), self._spectrum[filters]
        stop_if_asked()
        if segments.dtype.kind == "c":
            spectrum *= own
        else:
            # The first bin is real, and so is the last of an even size. Between them lie complex pairs.
            pairs = (self._size - 1) // 2
            between = spectrum[..., 1 : 1 + 2 * pairs].view(own.dtype)
            between *= own[..., 1 : 1 + pairs]
            spectrum[..., :1] *= own[..., :1].real
            spectrum[..., 1 + 2 * pairs :] *= own[..., 1 + pairs :].real
        sums = self._inverse(spectrum, overwrite_x=True)
        stop_if_asked()  # The caller may have left during a long transform.
        return sums[..., : self._size - self._taps + 1]

    def _about_mean(self, segments: Array, filters: Any, out: Array | None = None) -> Any:
        mean = segments.mean(axis=-1, keepdims=True)
        centred = self._convolve(np.subtract(segments, mean, order="C"), filters)
        return np.add(centred, mean * self._total[filters, None, None], out=out)

    def _in_rounds(self, segments: Array, filters: Array) -> Array:
        """Each round serves the windows that hold one of the loudest samples, then drops those samples."""
        segments = np.where(np.isfinite(segments), segments, 0)
        sums = np.zeros((len(segments), self._size - self._taps + 1), segments.dtype)
        pending = np.ones(sums.shape, bool)
        while (live := np.flatnonzero(pending.any(axis=1) & segments.any(axis=1))).size:
            loudness = np.maximum(abs(segments[live].real), abs(segments[live].imag))
            peak = loudness.max(axis=1, keepdims=True)
            loud = loudness >= peak * (_LOUD if self._taps <= MAX_GUARDED_TAPS else 0)
            seen = np.pad(np.cumsum(loud, axis=1, dtype=np.int32), [(0, 0), (1, 0)])
            due = pending[live] & (seen[:, self._taps :] > seen[:, : -self._taps])
            scale = np.ldexp(np.ones_like(peak), np.clip(np.frexp(peak)[1], -100, 100))
            found = self._about_mean((segments[live] / scale)[:, None], filters[live])[:, 0] * scale
            sums[live] = np.where(due, found, sums[live])
            pending[live] &= ~due
            segments[live] = np.where(loud, 0, segments[live])
        return sums

    def _redo_faint_edges(self, sums: Array, samples: Array, present: range) -> None:
        """Near an end of the signal, a window may miss the filter's loud taps, or all of them."""
        taps, outputs = self._taps, sums.shape[1]
        first, last = 0, taps - 1
        if taps <= MAX_GUARDED_TAPS:
            loud = abs(self._values) >= abs(self._values).max(axis=1, keepdims=True) * _LOUD_TAP
            first, last = int(loud.argmax(axis=1).max()), taps - 1 - int(loud[:, ::-1].argmax(axis=1).max())
        for low, high in ((0, present.start - last), (present.stop - first, outputs)):
            low, high = max(low, 0), min(high, outputs)
            if low < high:
                moved = range(present.start - low, present.stop - low)
                sums[:, low:high] = cpu_direct.sums(samples[:, low : high + taps - 1], self._given, moved)


def _add_non_finite_terms(sums: Array, samples: Array, taps: Array, present: range) -> None:
    outputs = np.arange(len(sums))
    low, high = np.maximum(present.start - outputs, 0), np.minimum(present.stop - outputs, len(taps))
    for operand, shift in ((samples, outputs), (taps, np.zeros_like(outputs))):
        marked = np.flatnonzero(~np.isfinite(operand))
        at, end = np.searchsorted(marked, low + shift), np.searchsorted(marked, high + shift)
        sums[end - at > _MAX_INFINITIES] = np.nan
        j = np.flatnonzero(at < end)
        while (j := j[(at[j] < end[j]) & ~np.isnan(sums[j])]).size:
            stop_if_asked()
            n = marked[at[j]] - shift[j]
            sums[j] += samples[j + n] * taps[n]
            at[j] += 1
