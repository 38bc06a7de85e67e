"""Test arrays that sit inside a poisoned buffer, so that a stray read or write shows."""

import ml_dtypes
import numpy as np

FLOATS = ["float16", "bfloat16", "float32", "float64"]


def poisoned(shape, dtype, order=None, offset=0, gaps=None, steps=None):
    """NaNs with the axes in `order`, slowest first, `offset` elements into their buffer.

    `gaps` adds unused elements to the end of each axis, and `steps` takes every n-th, backwards if negative.
    """
    order = list(order or range(len(shape)))
    gaps, steps = gaps or [0] * len(shape), steps or [1] * len(shape)
    outer = [shape[axis] * abs(steps[axis]) + gaps[axis] for axis in order]
    buffer = np.full(offset + int(np.prod(outer)), np.nan, dtype)
    whole = buffer[offset:].reshape(outer).transpose(np.argsort(order))
    return whole[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]


def random(rng, shape, dtype, **placement):
    array = poisoned(shape, dtype, **placement)
    array[...] = rng.standard_normal(shape)
    return array


def ulp(values, dtype):
    info = ml_dtypes.finfo(dtype)
    _, exponent = np.frexp(np.maximum(np.abs(values), float(info.smallest_normal)))
    return np.ldexp(float(info.eps), exponent - 1)


def assert_within(actual, expected, bound):
    """Every element is within its bound. Where `expected` is not finite, `actual` must be the same."""
    assert actual.shape == expected.shape
    with np.errstate(invalid="ignore"):
        actual = actual.astype(np.float64)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        good = np.where(np.isfinite(expected), np.abs(actual - expected) <= bound, same)
    if not good.all():
        wrong = np.argwhere(~good)
        first = tuple(wrong[0].tolist())
        where = f"{len(wrong)} of {good.size} wrong, from {first} to {tuple(wrong[-1].tolist())}"
        raise AssertionError(f"{where}: {actual[first]} for {expected[first]}")
