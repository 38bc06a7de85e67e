"""The options of the depthwise primitives, their checks, and the way from a caller's arrays to a Problem."""

from collections.abc import Mapping
from typing import NamedTuple

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.common.activations import activation_named
from halotile.ops.common.window import Padding, Window, check_length, window_of
from halotile.ops.depthwise.problem import Places, Problem
from halotile.primitives.binding import check_size
from halotile.runtime.dtypes import FLOATS
from halotile.runtime.plans import NULL, Pointer
from halotile.runtime.view import Form, Spec

Located = tuple[Form | None, Pointer]


class Options(NamedTuple):
    stride: int = 1
    padding: Padding = 0
    dilation: int = 1
    activation: str | None = None
    layout: str = "BDL"
    padding_mode: str = "zeros"
    output_padding: int = 0  # For a transposed convolution with no template.

    @property
    def channel_axis(self) -> int:
        return -2 if self.layout == "BDL" else -1

    @property
    def position_axis(self) -> int:
        return -1 if self.layout == "BDL" else -2

    def window(self, taps: int) -> Window:
        return window_of(taps, self.stride, self.dilation, self.padding, self.padding_mode)

    def shaped(self, like: Spec, channels: int, length: int) -> Spec:
        """With the batch and the type of another array."""
        own = (channels, length) if self.layout == "BDL" else (length, channels)
        return Spec((*like.shape[:-2], *own), like.dtype)


def convolved(options: Options, x: Spec, weight: Spec, bias: Spec | None) -> Spec:
    """The result of a convolution. Raises on any bad argument."""
    _check_common(options, x, weight, bias)
    channels, length = x.shape[options.channel_axis], x.shape[options.position_axis]
    _check_filters(weight.shape, channels, x.shape, options.layout)
    _check_bias(bias, weight.shape[0])
    window = options.window(weight.shape[-1])
    check_length(window, length)
    if length and length + window.left + window.right < window.span:
        raise ArgumentValueError(
            f"weight spans {window.span} positions (K={window.taps}, dilation={window.dilation}) but x has "
            f"only {length + window.left + window.right} with padding={options.padding!r}; "
            "add padding or shorten the filter"
        )
    result = options.shaped(x, weight.shape[0], window.outputs(length))
    check_size(result, "check padding")
    return result


def transposed(options: Options, x: Spec, weight: Spec, bias: Spec | None) -> Spec:
    """The result of a transposed convolution, whose weight is (D, K) or (D, m, K)."""
    _check_common(options, x, weight, bias)
    channels, length = x.shape[options.channel_axis], x.shape[options.position_axis]
    if len(weight.shape) not in (2, 3) or weight.shape[0] != channels or weight.shape[-1] == 0:
        raise ArgumentValueError(
            f"weight has shape {weight.shape} but x has D={channels} (shape {x.shape}, layout "
            f"{options.layout!r}): it must be (D, K) or (D, m, K), with at least one tap"
        )
    results = channels * (weight.shape[1] if len(weight.shape) == 3 else 1)
    _check_bias(bias, results)
    if not 0 <= options.output_padding < max(options.stride, options.dilation):
        raise ArgumentValueError(
            f"output_padding={options.output_padding} must be at least 0, "
            "and less than the stride or the dilation"
        )
    window = options.window(weight.shape[-1])
    longer = window.length_for(length) + options.output_padding if length else 0
    if length and longer < 1:
        raise ArgumentValueError(f"padding={options.padding!r} crops the whole result away; use less")
    result = options.shaped(x, results, longer)
    check_size(result, "check stride and dilation")
    return result


def problem_of(options: Options, arrays: Mapping[str, Located]) -> Problem:
    """The arrays are in the caller's axes, and named as a Problem's members."""
    forms = {
        name: form if form and (form.size or name in "xy") else None for name, (form, _) in arrays.items()
    }
    (x, _), (weight, _), (y, _) = arrays["x"], arrays["weight"], arrays["y"]
    assert x and weight and y  # noqa: PT018
    filters = weight._replace(
        shape=(weight.shape[0], weight.shape[-1]), strides=(weight.strides[0], weight.strides[-1])
    )
    places = Places(**{name: at if forms[name] else NULL for name, (_, at) in arrays.items()})
    return Problem(
        canonical(x, options.layout), filters, forms.get("bias"), canonical(y, options.layout),
        options.window(weight.shape[-1]), places, activation_named(options.activation),
        forms.get("ids"), forms.get("states"), forms.get("starts"),
    )  # fmt: skip


def canonical(form: Form, layout: str) -> Form:
    """As (batch, channel, position)."""
    shape, strides = (
        (form.shape, form.strides) if len(form.shape) == 3 else ((1, *form.shape), (0, *form.strides))
    )
    axes = (0, 1, 2) if layout == "BDL" else (0, 2, 1)
    return form._replace(shape=tuple(shape[a] for a in axes), strides=tuple(strides[a] for a in axes))


def check_float(name: str, given: Spec | None) -> None:
    if given and given.dtype not in FLOATS:
        raise ArgumentTypeError(
            f"{name} has dtype {given.dtype}; convert it to float16, bfloat16, float32 or float64"
        )


def _check_common(options: Options, x: Spec, weight: Spec, bias: Spec | None) -> None:
    if options.layout not in ("BDL", "BLD"):
        raise ArgumentValueError(f"layout={options.layout!r} must be 'BDL' or 'BLD'")
    activation_named(options.activation)
    for name, given in (("x", x), ("weight", weight), ("bias", bias)):
        check_float(name, given)
    if len(x.shape) not in (2, 3):
        axes = ", ".join(options.layout)
        raise ArgumentValueError(
            f"x has shape {x.shape}; it must be ({axes}), or ({axes[3:]}) without a batch"
        )


def _check_bias(bias: Spec | None, filters: int) -> None:
    if bias and bias.shape != (filters,):
        raise ArgumentValueError(f"bias has shape {bias.shape}; it must be ({filters},), one value a filter")


def _check_filters(shape: tuple[int, ...], channels: int, x_shape: tuple[int, ...], layout: str) -> None:
    if len(shape) == 2:
        fits = shape[0] == channels
    else:
        fits = len(shape) == 3 and shape[1] == 1 and (shape[0] % channels if channels else shape[0]) == 0
    if not fits:
        fix = "it must be (D, K) or (D * m, 1, K)"
        if len(shape) == 2 and shape[1] == channels:
            fix = "that is (K, D), so pass weight.T"
            if channels and shape[0] % channels == 0:
                fix += " (or, if it is (D * m, K), weight[:, None])"
        elif len(shape) in (2, 3) and shape[0] == x_shape[-1 if layout == "BDL" else -2]:
            fix += f", or layout must be {'BLD' if layout == 'BDL' else 'BDL'!r}"
        raise ArgumentValueError(
            f"weight has shape {shape} but x has D={channels} (shape {x_shape}, layout {layout!r}): {fix}"
        )
    if shape[-1] == 0:
        raise ArgumentValueError(f"weight has shape {shape}; a filter needs at least one tap")
