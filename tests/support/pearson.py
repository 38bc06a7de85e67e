"""Pearson's coefficient in two passes over each window, and a check of one call against it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import halotile as ht
from support import signal


def standardised(rows):
    """In long doubles, whose exponents have room for the square of any float64."""
    rows = rows.astype(np.clongdouble if rows.dtype.kind == "c" else np.longdouble)
    rows = rows - rows[..., :1]
    rows -= rows.mean(axis=-1, keepdims=True)
    norms = np.sqrt((rows * rows.conj()).real.sum(axis=-1, keepdims=True))
    return rows / np.where(norms == 0, np.inf, norms)


def coefficients(x, h, mode, axes):
    """x is the longer on each of the axes, and has h's rank. The other axes broadcast."""
    taps, padding = [h.shape[axis] for axis in axes], [(0, 0)] * x.ndim
    for axis, k in zip(axes, taps, strict=True):
        padding[axis] = {"valid": (0, 0), "same": (k // 2, (k - 1) // 2), "full": (k - 1, k - 1)}[mode]

    def windows(array):
        views = sliding_window_view(array, taps, axes)
        return standardised(views.reshape(*views.shape[: x.ndim], -1))

    with np.errstate(invalid="ignore"):
        return (windows(np.pad(x, padding)) * windows(h).conj()).sum(axis=-1)


def assert_right(found, expected):
    assert (np.isnan(found) == np.isnan(expected)).all()
    bound = np.where(expected == 0, 1e-15, 1e-7 + np.finfo(found.dtype).eps)
    assert (abs(found - expected) <= bound)[~np.isnan(expected)].all()
    assert not (abs(found.real) > 1).any()


def check(device, x, h, mode="valid", axes=None, dtype=None, placement=None, **options):
    axes, dtype = tuple(axes or range(x.ndim)), np.dtype(dtype or x.dtype)
    expected = coefficients(x, h, mode, axes)
    options |= {"mode": mode, "axes": axes, "normalize": True, "dtype": dtype}
    found = signal.run(device, ht.signal.correlate, x, h, expected.shape, dtype, placement, **options)
    assert_right(found, expected)
    return found
