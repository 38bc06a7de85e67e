"""The float64 reference for depthwise_conv1d, and a check of one call against it."""

import numpy as np

import halotile as ht
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import CONVOLVE
from support import arrays
from support.backends import root_of
from support.plans import dense, plan_for

ROWS, CHANNELS_LAST = (0, 1, 2), (0, 2, 1)  # Memory orders of a (B, D, L) array.


def reference(x, weight, bias=None, stride=1, padding=0, dilation=1, activation=None):
    """The result for x as (B, D, L), and the sum of the terms' magnitudes."""
    weight = weight.astype(np.float64).reshape(weight.shape[0], weight.shape[-1])
    filters, taps = weight.shape
    reach = (taps - 1) * dilation
    named = {"valid": (0, 0), "causal": (reach, 0), "same": (reach // 2, reach - reach // 2)}
    sides = named[padding] if isinstance(padding, str) else np.broadcast_to(padding, 2)
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), sides]).repeat(filters // x.shape[1], axis=1)
    starts = np.arange(0, x.shape[2] - reach, stride)
    total = np.zeros((len(x), filters, len(starts)))
    if bias is not None:
        total += bias.astype(np.float64)[:, None]
    magnitude = np.abs(total)
    with np.errstate(all="ignore"):
        for k in range(taps):
            term = x[:, :, starts + k * dilation] * weight[:, k, None]
            total += term
            magnitude += np.abs(term)
        return (total / (1 + np.exp(-total)) if activation else total), magnitude


def bound(expected, magnitude, dtype, taps, activation=None):
    """The documented error. SiLU's slope is under 1.1, and evaluating it adds a few roundings."""
    unit = 2.0**-52 if np.dtype(dtype) == np.float64 else 2.0**-23
    with np.errstate(invalid="ignore"):
        sums = (taps + 1) * unit * magnitude
        return arrays.ulp(expected, dtype) + (
            1.1 * sums + 4 * unit * np.abs(expected) if activation else sums
        )


def assert_matches(actual, x, weight, bias=None, **options):
    expected, magnitude = reference(x, weight, bias, **options)
    assert actual.dtype == x.dtype
    arrays.assert_within(
        actual, expected, bound(expected, magnitude, x.dtype, weight.shape[-1], options.get("activation"))
    )


def check(backend, x, weight, bias=None, out=None, **options):
    """Runs x, given as (B, D, L), into a poisoned `out`; placed like x unless a placement is given."""
    expected, magnitude = reference(x, weight, bias, **options)
    if out is None:
        out = {"order": CHANNELS_LAST if abs(x.strides[1]) < abs(x.strides[2]) else ROWS}
    target = arrays.poisoned(expected.shape, x.dtype, **out)
    inputs = [None if array is None else backend.put(array) for array in (x, weight, bias)]
    result = backend.put(target)
    assert backend.call(ht.depthwise_conv1d, *inputs, out=result, **options) is result

    root_of(target)[0][...] = backend.get_root(result)
    actual = target.copy()
    allowed = bound(expected, magnitude, x.dtype, weight.shape[-1], options.get("activation"))
    arrays.assert_within(actual, expected, allowed)
    target[...] = np.nan
    assert np.isnan(root_of(target)[0]).all(), "wrote outside the result"
    return actual


def operands(shape, taps, dtype, weight_dtype=None, multiplier=1, seed=0, **placement):
    """Random x, weight and bias."""
    rng = np.random.default_rng(seed)
    filters, weight_dtype = shape[1] * multiplier, weight_dtype or dtype
    weight = arrays.random(rng, (filters, 1, taps), weight_dtype)
    return arrays.random(rng, shape, dtype, **placement), weight, arrays.random(rng, (filters,), weight_dtype)


def launch_for(
    gpu, shape, taps, dtype, layout, weight_dtype=None, stride=1, padding=0, dilation=1, activation=None
):
    """The launch that contiguous arrays would get, with x's shape given as (B, D, L)."""
    batch, channels, length = shape
    x = dense(shape if layout == "BDL" else (batch, length, channels), dtype)
    filters = (dense(own, weight_dtype or dtype) for own in ((channels, taps), (channels,)))
    (step,) = plan_for(
        gpu, CONVOLVE, Options(stride, padding, dilation, activation, layout), x, *filters
    ).steps
    return step.work
