"""The options of the depthwise primitives, their checks, and the way from a caller's arrays to a Problem."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.common.activations import activation_named
from halotile.ops.common.window import Padding, Window, check_length, window_of
from halotile.ops.depthwise.problem import Places, Problem
from halotile.primitives.binding import check_size
from halotile.runtime.dtypes import FLOATS
from halotile.runtime.plans import NULL, Pointer
from halotile.runtime.view import Form, Spec

Located = tuple[Form | None, Pointer]


# For each rank: channels first, then channels last.
LAYOUTS = {1: ("BDL", "BLD"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
_TAP_NAMES = {1: "K", 2: "KH, KW", 3: "KD, KH, KW"}
_CHANNELS_FIRST = frozenset(first for first, _ in LAYOUTS.values())


class Options(NamedTuple):
    """The layout gives the rank. Past one axis, a tuple has an entry for each."""

    stride: int | tuple[int, ...] = 1
    padding: Padding | tuple[Padding, ...] = 0
    dilation: int | tuple[int, ...] = 1
    activation: str | None = None
    layout: str = "BDL"
    padding_mode: str = "zeros"
    output_padding: int | tuple[int, ...] = 0  # For a transposed convolution with no template.
    method: str = "direct"  # At rank 1, with no ids or states, also "fft" or "auto".
    residual_is_x: bool = False  # For the gated primitives: dx then takes in the gradient of the residual.

    @property
    def rank(self) -> int:
        return len(self.layout) - 2

    @property
    def is_channels_first(self) -> bool:
        return self.layout in _CHANNELS_FIRST

    @property
    def channel_axis(self) -> int:
        return -1 - self.rank if self.is_channels_first else -1

    @property
    def position_axes(self) -> range:
        return range(-self.rank, 0) if self.is_channels_first else range(-self.rank - 1, -1)

    def each_axis(self, value: Any) -> tuple[Any, ...]:
        return value if self.rank > 1 and isinstance(value, tuple) else (value,) * self.rank

    def windows(self, weight_shape: Sequence[int]) -> tuple[Window, ...]:
        settings = map(self.each_axis, (self.stride, self.dilation, self.padding))
        return tuple(
            window_of(taps, stride, dilation, padding, self.padding_mode)
            for taps, stride, dilation, padding in zip(weight_shape[-self.rank :], *settings, strict=True)
        )

    def window(self, taps: int) -> Window:
        """For one axis."""
        return self.windows((taps,))[0]

    def lengths(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.position_axes)

    def spread(self, weight_shape: Sequence[int]) -> int:
        """A transposed convolution's results for each channel."""
        return weight_shape[1] if len(weight_shape) == self.rank + 2 else 1

    def shaped(self, like: Spec, channels: int, lengths: Sequence[int]) -> Spec:
        """With the batch and the type of another array."""
        own = (channels, *lengths) if self.is_channels_first else (*lengths, channels)
        return Spec((*like.shape[: -1 - self.rank], *own), like.dtype)


def convolved(options: Options, x: Spec, weight: Spec, bias: Spec | None) -> Spec:
    """The result of a convolution. Raises on any bad argument."""
    _check_common(options, x, weight, bias)
    _check_filters(options, weight.shape, x.shape)
    _check_bias(bias, weight.shape[0])
    outputs = []
    for axis, window in zip(options.position_axes, options.windows(weight.shape), strict=True):
        length = x.shape[axis]
        check_length(window, length)
        if length and length + window.left + window.right < window.span:
            along = f" along {options.layout[axis]}" if options.rank > 1 else ""
            raise ArgumentValueError(
                f"weight spans {window.span} positions{along} (K={window.taps}, dilation={window.dilation}) "
                f"but x has only {length + window.left + window.right} with padding={options.padding!r}; "
                "add padding or shorten the filter"
            )
        outputs.append(window.outputs(length))
    result = options.shaped(x, weight.shape[0], outputs)
    check_size(result, "check padding")
    return result


def transposed(options: Options, x: Spec, weight: Spec, bias: Spec | None) -> Spec:
    """The result of a transposed convolution, whose weight is (D, taps...) or (D, m, taps...)."""
    _check_common(options, x, weight, bias)
    channels, rank = x.shape[options.channel_axis], options.rank
    if (
        len(weight.shape) - rank not in (1, 2)
        or weight.shape[0] != channels
        or any(taps == 0 for taps in weight.shape[-rank:])
    ):
        letter, taps = options.layout[options.channel_axis], _TAP_NAMES[rank]
        raise ArgumentValueError(
            f"weight has shape {weight.shape} but x has {letter}={channels} (shape {x.shape}, layout "
            f"{options.layout!r}): it must be ({letter}, {taps}) or ({letter}, m, {taps}), "
            "with at least one tap"
        )
    results = channels * options.spread(weight.shape)
    _check_bias(bias, results)
    extras, strides, dilations = map(
        options.each_axis, (options.output_padding, options.stride, options.dilation)
    )
    if not all(0 <= extra < max(steps) for extra, *steps in zip(extras, strides, dilations, strict=True)):
        raise ArgumentValueError(
            f"output_padding={options.output_padding} must be at least 0, "
            "and less than the stride or the dilation"
        )
    longer = []
    windows = options.windows(weight.shape)
    for window, length, extra in zip(windows, options.lengths(x.shape), extras, strict=True):
        longer.append(window.length_for(length) + extra if length else 0)
        if length and longer[-1] < 1:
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


def check_layout(layout: str, rank: int) -> None:
    if layout not in LAYOUTS[rank]:
        first, last = LAYOUTS[rank]
        raise ArgumentValueError(f"layout={layout!r} must be {first!r} or {last!r}")


def _check_common(options: Options, x: Spec, weight: Spec, bias: Spec | None) -> None:
    activation_named(options.activation)
    for name, given in (("x", x), ("weight", weight), ("bias", bias)):
        check_float(name, given)
    if len(x.shape) - options.rank not in (1, 2):
        axes = ", ".join(options.layout)
        raise ArgumentValueError(
            f"x has shape {x.shape}; it must be ({axes}), or ({axes[3:]}) without a batch"
        )


def _check_bias(bias: Spec | None, filters: int) -> None:
    if bias and bias.shape != (filters,):
        raise ArgumentValueError(f"bias has shape {bias.shape}; it must be ({filters},), one value a filter")


def _check_filters(options: Options, shape: tuple[int, ...], x_shape: tuple[int, ...]) -> None:
    channels, others = x_shape[options.channel_axis], len(shape) - options.rank
    if others == 1:
        fits = shape[0] == channels
    else:
        fits = others == 2 and shape[1] == 1 and (shape[0] % channels if channels else shape[0]) == 0
    if not fits:
        raise ArgumentValueError(
            f"weight has shape {shape} but x has {options.layout[options.channel_axis]}={channels} "
            f"(shape {x_shape}, layout {options.layout!r}): {_advice_on_filters(options, shape, x_shape)}"
        )
    if any(taps == 0 for taps in shape[-options.rank :]):
        raise ArgumentValueError(f"weight has shape {shape}; a filter needs at least one tap")


def _advice_on_filters(options: Options, shape: tuple[int, ...], x_shape: tuple[int, ...]) -> str:
    channels, letter = x_shape[options.channel_axis], options.layout[options.channel_axis]
    taps, others = _TAP_NAMES[options.rank], len(shape) - options.rank
    if len(shape) == 2 and options.rank == 1 and shape[1] == channels:
        advice = "that is (K, D), so pass weight.T"
        if channels and shape[0] % channels == 0:
            advice += " (or, if it is (D * m, K), weight[:, None])"
        return advice
    advice = f"it must be ({letter}, {taps}) or ({letter} * m, 1, {taps})"
    other = options._replace(layout=LAYOUTS[options.rank][options.is_channels_first])
    if others in (1, 2) and shape[0] == x_shape[other.channel_axis]:
        advice += f", or layout must be {other.layout!r}"
    return advice
