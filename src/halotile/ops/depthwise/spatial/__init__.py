"""Depthwise convolution of images and volumes, and its transpose."""

from collections.abc import Sequence
from typing import Any, Literal

from halotile.errors import ArgumentValueError
from halotile.ops.common.window import Padding
from halotile.ops.depthwise import check_names, sides_of
from halotile.ops.depthwise.options import Options, check_layout
from halotile.ops.depthwise.primitives import CONVOLVE, TRANSPOSE
from halotile.runtime.integers import integer

Steps = int | Sequence[int]
Sides = int | Sequence[int | Sequence[int]]
PaddingMode = Literal["zeros", "reflect", "replicate", "circular"]
ActivationName = Literal["silu", "swish", "gelu", "relu", "relu6"]


def depthwise_conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Steps = 1,
    padding: Sides | Literal["same", "valid"] = 0,
    dilation: Steps = 1,
    padding_mode: PaddingMode = "zeros",
    activation: ActivationName | None = None,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    out: Any = None,
) -> Any:
    """Filter each channel of ``x`` with its own taps, like ``torch.nn.functional.conv2d(groups=C)``.

    Args:
        x: A NumPy, torch, CuPy, JAX or DLPack array of floats, with any strides. The batch axis is optional.
        weight: ``(C, KH, KW)``, or ``(C * m, 1, KH, KW)`` for ``m`` filters a channel, in either layout.
        bias: One value for each filter.
        stride: The distance between windows: one integer, or one for each axis.
        padding: ``"same"``, ``"valid"``, an integer, or an entry for each axis: an integer or
            ``(before, after)``.
        dilation: The distance between taps: one integer, or one for each axis.
        padding_mode: What the padding holds, as in ``torch.nn.Conv2d``.
        activation: Applied before the result is rounded.
        layout: Names the axes of ``x`` and of the result. A torch tensor in ``channels_last`` format is still
            ``"NCHW"``: the memory order is read from the strides.
        out: Where to write: an array of the result's shape and dtype that overlaps no input.

    Returns:
        ``out``, or a new array with the framework, device, dtype and memory order of ``x``. In torch and JAX
        it has gradients of any order, and compiles.
    """
    options = options_of(2, layout, stride, padding, dilation, padding_mode, activation)
    return CONVOLVE.call(options, (x, weight, bias, None, None, None), out, "depthwise_conv2d", True)[0]


def depthwise_conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Steps = 1,
    padding: Sides | Literal["same", "valid"] = 0,
    dilation: Steps = 1,
    padding_mode: PaddingMode = "zeros",
    activation: ActivationName | None = None,
    layout: Literal["NCDHW", "NDHWC"] = "NCDHW",
    out: Any = None,
) -> Any:
    """``depthwise_conv2d`` with one more axis. ``weight`` is ``(C, KD, KH, KW)`` or ``(C * m, 1, ...)``."""
    options = options_of(3, layout, stride, padding, dilation, padding_mode, activation)
    return CONVOLVE.call(options, (x, weight, bias, None, None, None), out, "depthwise_conv3d", True)[0]


def depthwise_conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Steps = 1,
    padding: Sides = 0,
    output_padding: Steps = 0,
    dilation: Steps = 1,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    out: Any = None,
) -> Any:
    """Spread each sample of ``x`` over its channel's taps, like ``conv_transpose2d(groups=C)`` in torch.

    Args:
        x: As for ``depthwise_conv2d``.
        weight: ``(C, KH, KW)``, or ``(C, m, KH, KW)`` for ``m`` results a channel.
        bias: One value for each channel of the result.
        stride: The distance between the results of neighbouring samples.
        padding: Positions cropped from the result: an integer, or for each axis an integer or
            ``(before, after)``.
        output_padding: Positions added at the end of each axis: fewer than its stride or its dilation.
        dilation: The distance between taps.
        layout: Names the axes of ``x`` and of the result.
        out: Where to write.

    Returns:
        ``out``, or a new array like ``x``. An axis of length L becomes
        ``(L - 1) * stride + (K - 1) * dilation + 1 - before - after + output_padding``.
    """
    options = options_of(2, layout, stride, padding, dilation, output_padding=output_padding)
    arrays = x, None, weight, bias, None, None, None
    return TRANSPOSE.call(options, arrays, out, "depthwise_conv_transpose2d", True)[0]


def depthwise_conv_transpose3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Steps = 1,
    padding: Sides = 0,
    output_padding: Steps = 0,
    dilation: Steps = 1,
    layout: Literal["NCDHW", "NDHWC"] = "NCDHW",
    out: Any = None,
) -> Any:
    """``depthwise_conv_transpose2d`` with one more axis."""
    options = options_of(3, layout, stride, padding, dilation, output_padding=output_padding)
    arrays = x, None, weight, bias, None, None, None
    return TRANSPOSE.call(options, arrays, out, "depthwise_conv_transpose3d", True)[0]


def options_of(
    rank: int,
    layout: str,
    stride: Any,
    padding: Any,
    dilation: Any,
    padding_mode: str = "zeros",
    activation: str | None = None,
    output_padding: Any = 0,
) -> Options:
    """Plans are found by equality, and 1.0 == 1, so every number is converted or refused."""
    check_names(layout=layout, padding_mode=padding_mode, activation=activation)
    check_layout(layout, rank)
    return Options(
        stride=_steps("stride", stride, rank),
        padding=_padding(padding, rank),
        dilation=_steps("dilation", dilation, rank),
        activation=activation,
        layout=layout,
        padding_mode=padding_mode,
        output_padding=_steps("output_padding", output_padding, rank),
    )


def _steps(name: str, value: Any, rank: int) -> int | tuple[int, ...]:
    if type(value) is int:
        return value
    if not isinstance(value, tuple | list):
        return integer(name, value, f"an integer, or {rank} of them")
    return tuple([own if type(own) is int else integer(name, own) for own in _entries(name, value, rank)])


def _padding(value: Any, rank: int) -> Padding | tuple[Padding, ...]:
    if type(value) is int or isinstance(value, str):
        return value
    if not isinstance(value, tuple | list):
        return integer("padding", value, "an integer, an entry for each axis, 'same' or 'valid'")
    return tuple([own if type(own) is int else sides_of(own) for own in _entries("padding", value, rank)])


def _entries(name: str, values: Sequence[Any], rank: int) -> Sequence[Any]:
    """As in torch, a single entry serves every axis."""
    if len(values) == 1:
        return [values[0]] * rank
    if len(values) != rank:
        raise ArgumentValueError(f"{name}={values!r} must have one entry for each of the {rank} axes")
    return values
