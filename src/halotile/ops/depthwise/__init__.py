"""Depthwise 1-D convolution, and its transpose."""

from collections.abc import Sequence
from typing import Any, Literal

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.common.window import Padding
from halotile.ops.depthwise.gated.primitives import GATED_CONVOLVE
from halotile.ops.depthwise.options import LAYOUTS, Options, check_layout
from halotile.ops.depthwise.primitives import CONVOLVE, TRANSPOSE
from halotile.runtime.integers import integer

_NAME_OR_NONE = (str, type(None))
_LAYOUTS = LAYOUTS[1]
_METHODS = ("direct", "fft", "auto")


def depthwise_conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int = 1,
    padding: int | Sequence[int] | Literal["same", "valid", "causal"] = 0,
    dilation: int = 1,
    padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
    activation: Literal["silu", "swish", "gelu", "relu", "relu6"] | None = None,
    layout: Literal["BDL", "BLD"] = "BDL",
    method: Literal["direct", "fft", "auto"] = "direct",
    input_gate: Any = None,
    output_gate: Any = None,
    residual: Any = None,
    out: Any = None,
) -> Any:
    """Filter each channel of ``x`` with its own taps, like ``torch.nn.functional.conv1d(groups=D)``.

    With gates, it is ``output_gate * activation(conv(input_gate * x) + bias) + residual``.

    Args:
        x: A NumPy, torch, CuPy, JAX or DLPack array of floats, with any strides. The batch axis is optional.
        weight: ``(D, K)``, or ``(D * m, 1, K)`` for ``m`` filters a channel, in either layout.
        bias: One value for each filter.
        stride: The distance between windows.
        padding: Positions on both sides, ``(left, right)``, ``"same"``, ``"valid"`` or ``"causal"``.
        dilation: The distance between taps.
        padding_mode: What the padding holds, as in ``torch.nn.Conv1d``.
        activation: Applied before the result is rounded. ``"swish"`` is another name for ``"silu"``.
        layout: Names the axes of ``x`` and of the result: batch, channels (D) and length.
        method: ``"direct"`` sums the products. ``"fft"`` is for long filters, and ``"auto"`` takes whichever
            should be quicker. An FFT's rounding errors follow the whole row, later tokens included.
        input_gate: Multiplies ``x``, and has its shape. The product is rounded to the dtype of ``x``.
        output_gate: Multiplies what the activation gives, and has the result's shape.
        residual: Is added last, and has the result's shape. These three may have any strides.
        out: Where to write: an array of the result's shape and dtype that overlaps no input.

    Returns:
        ``out``, or a new array with the framework, device, dtype and memory order of ``x``. In torch and JAX
        it has gradients of any order, and compiles.
    """
    # Plans are found by equality, and 1.0 == 1, so other types are converted or refused first.
    if type(stride) is not int or type(dilation) is not int:
        stride, dilation = single("stride", stride), single("dilation", dilation)
    if not (type(layout) is str and type(padding_mode) is str and type(activation) in _NAME_OR_NONE):
        check_names(layout=layout, padding_mode=padding_mode, activation=activation)
    if layout not in _LAYOUTS:
        check_layout(layout, 1)
    sides = padding if type(padding) is int or type(padding) is str else sides_of(padding)
    if type(method) is not str or method not in _METHODS:
        raise ArgumentValueError(f"method={method!r} must be 'direct', 'fft' or 'auto'")
    options = Options(stride, sides, dilation, activation, layout, padding_mode, 0, method)
    if input_gate is None and output_gate is None and residual is None:
        return CONVOLVE.call(options, (x, weight, bias, None, None, None), out, "depthwise_conv1d", True)[0]
    arrays = x, weight, bias, None, None, None, input_gate, output_gate, residual
    return GATED_CONVOLVE.call(options, arrays, out, "depthwise_conv1d", True)[0]


def depthwise_conv_transpose1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int = 0,
    dilation: int = 1,
    layout: Literal["BDL", "BLD"] = "BDL",
    out: Any = None,
) -> Any:
    """Spread each sample of ``x`` over its channel's taps, like ``conv_transpose1d(groups=D)`` in torch.

    Args:
        x: As for ``depthwise_conv1d``.
        weight: ``(D, K)``, or ``(D, m, K)`` for ``m`` results a channel.
        bias: One value for each channel of the result.
        stride: The distance between the results of neighbouring samples.
        padding: Positions cropped from both ends of the result, or ``(left, right)``.
        output_padding: Positions added at its end: fewer than the stride or the dilation.
        dilation: The distance between taps.
        layout: Names the axes of ``x`` and of the result.
        out: Where to write.

    Returns:
        ``out``, or a new array like ``x``, of length
        ``(L - 1) * stride + (K - 1) * dilation + 1 - left - right + output_padding``.
    """
    check_names(layout=layout)
    check_layout(layout, 1)
    options = Options(
        stride=single("stride", stride),
        padding=sides_of(padding),
        dilation=single("dilation", dilation),
        layout=layout,
        output_padding=single("output_padding", output_padding),
    )
    arrays = x, None, weight, bias, None, None, None
    return TRANSPOSE.call(options, arrays, out, "depthwise_conv_transpose1d", True)[0]


def single(name: str, value: Any, expected: str = "an integer") -> int:
    # torch's modules keep their options as tuples of one.
    return integer(name, value[0] if isinstance(value, tuple | list) and len(value) == 1 else value, expected)


def sides_of(padding: Any) -> Padding:
    if isinstance(padding, str):
        return padding
    if isinstance(padding, tuple | list) and len(padding) == 2:
        return single("padding[0]", padding[0]), single("padding[1]", padding[1])
    return single("padding", padding, "an integer, (left, right), 'same', 'valid' or 'causal'")


def check_names(**options: object) -> None:
    for name, value in options.items():
        if not (isinstance(value, str) or (value is None and name == "activation")):
            raise ArgumentTypeError(f"{name}={value!r} must be a string")
