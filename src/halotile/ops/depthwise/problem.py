"""One depthwise convolution, checked and put in (batch, channel, position) form."""

from collections.abc import Sequence
from dataclasses import dataclass

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime.dispatch import check_destination, check_size
from halotile.runtime.dtypes import FLOATS
from halotile.runtime.view import Form, dense_strides

MAX_STEP = 2**40  # For stride, dilation and padding: far past any use, and safe in 64-bit index arithmetic.

Padding = int | tuple[int, int] | str
Options = tuple[int, Padding, int, str | None, str]  # stride, padding, dilation, activation, layout

BATCH, CHANNEL, POSITION = range(3)


@dataclass(frozen=True)
class Problem:
    """y[b, c, l] = bias[c] + sum over k of weight[c, k] * x[b, c // m, l * stride + k * dilation - left]."""

    x: Form  # (B, D, L)
    weight: Form  # (D * m, K)
    bias: Form | None  # (D * m,)
    y: Form  # (B, D * m, L')
    stride: int
    dilation: int
    left: int
    silu: bool
    ids: Form | None = None  # (B, L) int32 sequence ids, adjacent along L. Only with causal padding.

    @property
    def taps(self) -> int:
        return self.weight.shape[1]

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def multiplier(self) -> int:
        return self.y.shape[CHANNEL] // self.x.shape[CHANNEL]

    @property
    def channels_last(self) -> bool:
        """Whether the result's channels lie closer together than its positions."""
        _, channels, length = self.y.shape
        if channels == 1 or length == 1:
            return channels > 1
        return abs(self.y.strides[CHANNEL]) < abs(self.y.strides[POSITION])


def describe(options: Options, forms: Sequence[Form | None], out: Form | None) -> tuple[Problem, Form]:
    """The problem, and the form of its result in the caller's axes. Raises on any bad argument."""
    stride, padding, dilation, activation, layout = options
    x, weight, bias = forms
    assert x is not None
    assert weight is not None
    check_options(options)
    for name, form in (("x", x), ("weight", weight), ("bias", bias)):
        if form and form.dtype not in FLOATS:
            raise ArgumentTypeError(
                f"{name} has dtype {form.dtype}; convert it to float16, bfloat16, float32 or float64"
            )
    if len(x.shape) not in (2, 3):
        axes = ", ".join(layout)
        raise ArgumentValueError(
            f"x has shape {x.shape}; it must be ({axes}), or ({axes[3:]}) without a batch"
        )

    canonical_x = _canonical(x, layout)
    _, channels, length = canonical_x.shape
    weight = _filters(weight, channels, x.shape, layout)
    filters, taps = weight.shape
    if bias and bias.shape != (filters,):
        raise ArgumentValueError(f"bias has shape {bias.shape}; it must be ({filters},), one value a filter")

    dilation = dilation if taps > 1 else 1
    span = (taps - 1) * dilation + 1
    left, right = padding_sides(padding, span, stride)
    if length and length + left + right < span:
        raise ArgumentValueError(
            f"weight spans {span} positions (K={taps}, dilation={dilation}) but x has only "
            f"{length + left + right} with padding={padding!r}; add padding or shorten the filter"
        )
    out_length = max((length + left + right - span) // stride + 1, 0)
    shape = (*x.shape[:-2], *((filters, out_length) if layout == "BDL" else (out_length, filters)))
    result = Form(shape, dense_strides(shape, x.memory_order), x.dtype, x.device)
    check_size(result, f"check padding={padding!r}")
    if out:
        check_destination(out, result)
        result = out
    y = _canonical(result, layout)
    return Problem(canonical_x, weight, bias, y, stride, dilation, left, activation is not None), result


def _canonical(form: Form, layout: str) -> Form:
    shape, strides = (
        (form.shape, form.strides) if len(form.shape) == 3 else ((1, *form.shape), (0, *form.strides))
    )
    axes = (0, 1, 2) if layout == "BDL" else (0, 2, 1)
    return form._replace(shape=tuple(shape[a] for a in axes), strides=tuple(strides[a] for a in axes))


def _filters(weight: Form, channels: int, x_shape: tuple[int, ...], layout: str) -> Form:
    shape = weight.shape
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
    return weight._replace(shape=(shape[0], shape[-1]), strides=(weight.strides[0], weight.strides[-1]))


def padding_sides(padding: Padding, span: int, stride: int) -> tuple[int, int]:
    if isinstance(padding, str):
        named = {"valid": (0, 0), "causal": (span - 1, 0), "same": ((span - 1) // 2, span // 2)}
        if padding not in named:
            raise ArgumentValueError(
                f"padding={padding!r} must be 'same', 'valid', 'causal', an integer or (left, right)"
            )
        if padding == "same" and stride != 1:
            raise ArgumentValueError(
                f"padding='same' needs stride=1, not {stride}; give (left, right) instead"
            )
        left, right = named[padding]
    else:
        left, right = (padding, padding) if isinstance(padding, int) else padding
    if not (0 <= left <= MAX_STEP and 0 <= right <= MAX_STEP):
        raise ArgumentValueError(
            f"padding={padding!r} comes to ({left}, {right}); each side must be between 0 and 2**40"
        )
    return left, right


def check_options(options: Options) -> None:
    stride, _, dilation, activation, layout = options
    if layout not in ("BDL", "BLD"):
        raise ArgumentValueError(f"layout={layout!r} must be 'BDL' or 'BLD'")
    if activation not in (None, "silu", "swish"):
        raise ArgumentValueError(f"activation={activation!r} must be None, 'silu' or 'swish'")
    for name, value in (("stride", stride), ("dilation", dilation)):
        if not 1 <= value <= MAX_STEP:
            raise ArgumentValueError(f"{name}={value} must be between 1 and 2**40")
