"""The float64 reference for correlation, and a check of one call against it."""

import numpy as np

import halotile as ht
from support import arrays
from support.backends import root_of


def wide(array):
    return array.astype(complex if array.dtype.kind == "c" else float)


def full(a, b):
    """Every lag, from 1 - len(b) on, by a direct sum. Padding meets no tap."""
    with np.errstate(all="ignore"):
        return np.correlate(wide(a), wide(b), "full")


def at_lags(values, taps, lo, hi):
    index = np.arange(lo, hi + 1) + taps - 1
    return np.where((index >= 0) & (index < len(values)), values[index.clip(0, len(values) - 1)], 0)


def window_peaks(a, taps):
    from scipy.ndimage import maximum_filter1d

    sizes = np.pad(np.nan_to_num(abs(wide(a)), nan=0, posinf=0), taps - 1)
    return maximum_filter1d(sizes, taps, origin=-(taps // 2))[: len(a) + taps - 1]


def allowed_error(a, b, dtype):
    """The documented bound, for each lag: the window's own peak, or the signal's for long filters."""
    if len(b) > len(a):
        return allowed_error(b, a, dtype)[::-1]
    peaks = window_peaks(a, len(b))
    peaks = peaks if len(b) <= 4096 else np.full_like(peaks, peaks.max())
    unit = 2.0**-46 if dtype in (np.float64, np.complex128) else 2.0**-17
    return unit * peaks * np.linalg.norm(np.nan_to_num(abs(wide(b)), nan=0, posinf=0))


def run(backend, function, a, b, shape, dtype, /, placement=None, **options):
    """Into a poisoned `out`, with nothing written beside it."""
    target = arrays.poisoned(shape, dtype, **(placement or {}))
    inputs, result = (backend.put(a), backend.put(b)), backend.put(target)
    backend.call(function, *inputs, out=result, **options)
    root_of(target)[0][...] = backend.get_root(result)
    actual = target.copy()
    target[...] = np.nan
    assert np.isnan(root_of(target)[0]).all(), "wrote outside the result"
    return actual


def check(backend, a, b, lags=None, placement=None, **options):
    lo, hi = lags or (1 - len(b), len(a) - 1)
    dtype = np.result_type(a, b)
    actual = run(
        backend, ht.signal.correlate, a, b, (hi - lo + 1,), dtype, placement, lags=(lo, hi), **options
    )
    expected, bound = (at_lags(values, len(b), lo, hi) for values in (full(a, b), allowed_error(a, b, dtype)))
    if dtype.kind == "c":
        assert (np.isfinite(actual) == np.isfinite(expected)).all()
        assert (abs(actual - expected) <= bound)[np.isfinite(expected)].all()
    else:
        with np.errstate(invalid="ignore"):
            arrays.assert_within(
                actual, expected, bound + (dtype.itemsize == 2) * arrays.ulp(expected, dtype)
            )
    return actual


def noise(length, dtype=np.float32, seed=0, **placement):
    rng = np.random.default_rng([seed, length])
    array = arrays.random(rng, (length,), dtype, **placement)
    if array.dtype.kind == "c":
        array.imag = rng.standard_normal(length)
    return array
