"""The check of a layer's result and gradients, element by element, against torch in float64."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from halotile.bench.census.contenders import Operands, activated
from halotile.bench.census.exact_sums import Convolution
from halotile.bench.census.layer import Layer
from halotile.bench.model import WrongResultError

# The last name takes all the axes that are left.
_AXES = {
    "y": ("item", "channel", "position"),
    "dx": ("item", "channel", "position"),
    "dweight": ("channel", "", "tap"),
    "dbias": ("channel",),
}
_KINKS = {"relu": (0,), "relu6": (0, 6)}
_OWN_ERROR = 1e-11  # Of the float64 values, where an FFT made them.
_UNIT = 2.0**-23  # Of float32, in which sums are made.
_CHUNK_ELEMENTS = 2**25  # About twenty float64 arrays of this size are alive at once.

# A filter's gradient sums millions of terms, so a bound for the worst case would pass any value. The terms
# have random signs, and these two bounds rely on that.
_LONG_SUM_UNITS = 64  # Times the sum of the terms' magnitudes.
_DEVIATIONS = 8  # Times the root of the sum of the squares of the terms' own errors.


class _Exact(NamedTuple):
    value: Any
    slack: Any  # The error that is allowed before the last rounding.


def check(layer: Layer, given: Operands, found: Sequence[Any]) -> None:
    """``found`` is y, or y and its gradients as ``contenders.training`` gives them."""
    for name, actual, like in zip(_AXES, found, (given.dy, given.x, given.weight, given.bias), strict=False):
        if (actual.shape, actual.dtype) != (like.shape, like.dtype):
            raise WrongResultError(f"{name} is {actual.dtype} {tuple(actual.shape)}")

    for channels in _chunks(layer):
        filters = slice(channels.start * layer.multiplier, channels.stop * layer.multiplier)
        x, dy = layer.to_channels_first(given.x)[:, channels], layer.to_channels_first(given.dy)[:, filters]
        bias = given.weight.new_zeros(layer.filters) if given.bias is None else given.bias
        expected = _exact(layer, Operands(x, given.weight[filters], bias[filters], dy))
        for name, whole, exact in zip(_AXES, found, expected, strict=False):
            own = channels if name == "dx" else filters
            actual = layer.to_channels_first(whole)[:, own] if name in ("y", "dx") else whole[own]
            _compare(name, actual, exact, own.start)


def _chunks(layer: Layer) -> Iterator[slice]:
    """Channels are independent, so a range of them is a layer of its own."""
    elements = max(math.prod(layer.shape) * layer.multiplier, math.prod(layer.output_shape))
    # To torch, one channel is no longer depthwise, and it would leave its quick kernels.
    count = min(-(-elements // _CHUNK_ELEMENTS), max(layer.channels // 2, 1))
    return (slice(n * layer.channels // count, (n + 1) * layer.channels // count) for n in range(count))


def _compare(name: str, actual: Any, exact: _Exact, first_channel: int) -> None:
    allowed = _last_place(exact.value, actual.dtype) + exact.slack + _OWN_ERROR
    is_right = (actual.double() - exact.value).abs() <= allowed  # False for NaN.
    if is_right.all():
        return
    wrong = (~is_right).nonzero()
    at = tuple(wrong[0].tolist())
    indices: dict[str, Any] = dict(zip(_AXES[name], at, strict=False))
    indices["channel"] += first_channel
    if len(at) > len(indices):
        indices[_AXES[name][-1]] = at[len(indices) - 1 :]
    place = ", ".join(f"{axis} {index}" for axis, index in indices.items() if axis)
    raise WrongResultError(
        f"{name} is wrong in {len(wrong):,} or more places; at {place} it is {actual[at].item():.8g}, "
        f"not within {allowed[at].item():.2g} of {exact.value[at].item():.8g}"
    )


def _last_place(value: Any, dtype: Any) -> Any:
    import torch

    limits = torch.finfo(dtype)
    return limits.eps * (value.abs() + limits.tiny)


def _exact(layer: Layer, given: Operands) -> Iterator[_Exact]:
    """y, dx, dweight and dbias, each worked out when it is asked for. x and dy have channels first."""
    import torch

    x, weight, bias, dy = (tensor.contiguous().double() for tensor in given)
    bias, all_but_channels = bias.reshape(-1, *[1] * layer.rank), (0, *range(2, x.ndim))
    values, magnitudes = Convolution(layer, x, weight), Convolution(layer, x.abs(), weight.abs())
    sums, magnitude = values.y + bias, magnitudes.y + bias.abs()
    sums_error = (layer.filter_size + 1) * _UNIT * magnitude

    if layer.activation:
        # Each slope is under 1.13 and changes at a rate under 1. Evaluating either adds a few roundings.
        y = activated(layer, sums.requires_grad_())
        yield _Exact(y.detach(), 1.13 * sums_error + 4 * _UNIT * magnitude)
        (dsums,), sums = torch.autograd.grad(y, sums, dy), sums.detach()
        slope_error = sums_error + 8 * _UNIT * (1 + magnitude)
        for kink in _KINKS.get(layer.activation, ()):  # A sum this close may fall on either side.
            slope_error = slope_error.masked_fill((sums - kink).abs() <= sums_error, 1)
        dsums_error = dy.abs() * slope_error + _last_place(dsums, given.dy.dtype)
        squares = dsums_error.square()
        dweight_error = _DEVIATIONS * Convolution(layer, x.square(), weight).dweight(squares).abs().sqrt()
        dbias_error = _DEVIATIONS * squares.sum(all_but_channels).sqrt()
    else:
        yield _Exact(sums, sums_error)
        dsums, dsums_error, dweight_error, dbias_error = dy, 0, 0, 0

    terms, sizes = layer.filter_size * layer.multiplier, dsums.abs()
    long_sum = _LONG_SUM_UNITS * _UNIT
    yield _Exact(values.dx(dsums), magnitudes.dx((terms + 1) * _UNIT * sizes + dsums_error))
    yield _Exact(values.dweight(dsums), long_sum * magnitudes.dweight(sizes) + dweight_error)
    yield _Exact(dsums.sum(all_but_channels), long_sum * sizes.sum(all_but_channels) + dbias_error)
