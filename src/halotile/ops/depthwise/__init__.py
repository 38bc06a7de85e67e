"""Depthwise 1-D convolution."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from halotile.errors import ArgumentTypeError
from halotile.ops.depthwise import cpu_margins, cpu_small, gpu
from halotile.ops.depthwise.problem import Options, Padding, Problem, describe
from halotile.runtime import shelter
from halotile.runtime.device import Device, Runner
from halotile.runtime.dispatch import Operation, Plan, do_nothing
from halotile.runtime.view import Form


def depthwise_conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int = 1,
    padding: int | Sequence[int] | Literal["same", "valid", "causal"] = 0,
    dilation: int = 1,
    activation: Literal["silu", "swish"] | None = None,
    layout: Literal["BDL", "BLD"] = "BDL",
    out: Any = None,
) -> Any:
    """Filter each channel of ``x`` with its own taps, like ``torch.nn.functional.conv1d(groups=D)``.

    Args:
        x: A NumPy, torch, CuPy, JAX or DLPack array of floats, with any strides. The batch axis is optional.
        weight: ``(D, K)``, or ``(D * m, 1, K)`` for ``m`` filters a channel, in either layout.
        bias: One value for each filter.
        stride: The distance between windows.
        padding: Zeros on both sides, ``(left, right)``, ``"same"``, ``"valid"`` or ``"causal"``.
        dilation: The distance between taps.
        activation: ``"silu"`` (also called ``"swish"``) applies it before the result is rounded.
        layout: Names the axes of ``x`` and of the result: batch, channels (D) and length.
        out: Where to write: an array of the result's shape and dtype that overlaps no input.

    Returns:
        ``out``, or a new array with the framework, device, dtype and memory order of ``x``. On torch tensors
        it has gradients, follows autocast and compiles.
    """
    # Plans are found by equality, and 1.0 == 1, so other types are converted or refused first.
    if type(stride) is not int or type(dilation) is not int:
        stride, dilation = _integer("stride", stride), _integer("dilation", dilation)
    if type(layout) is not str or not (activation is None or type(activation) is str):
        _check_names(activation, layout)
    sides = padding if type(padding) is int or type(padding) is str else _sides(padding)
    return OPERATION.call((x, weight, bias), (stride, sides, dilation, activation, layout), out)


def _integer(name: str, value: Any, expected: str = "an integer") -> int:
    # torch's modules keep their options as tuples of one.
    single = value[0] if isinstance(value, tuple | list) and len(value) == 1 else value
    try:
        if not isinstance(single, bool):
            return operator.index(single)
    except TypeError:
        pass
    raise ArgumentTypeError(f"{name}={value!r} must be {expected}")


def _sides(padding: Any) -> Padding:
    if isinstance(padding, str):
        return padding
    if isinstance(padding, tuple | list) and len(padding) == 2:
        return _integer("padding[0]", padding[0]), _integer("padding[1]", padding[1])
    return _integer("padding", padding, "an integer, (left, right), 'same', 'valid' or 'causal'")


def _check_names(activation: object, layout: object) -> None:
    if not isinstance(layout, str):
        raise ArgumentTypeError(f"layout={layout!r} must be the string 'BDL' or 'BLD'")
    if not isinstance(activation, str | None):
        raise ArgumentTypeError(f"activation={activation!r} must be None or the string 'silu'")


def _plan(options: Options, forms: Sequence[Form | None], out: Form | None, device: Device | None) -> Plan:
    problem, result = describe(options, forms, out)
    if result.size == 0:
        return Plan(result, do_nothing)
    if device:
        return Plan(result, device.compile(gpu.choose_launch(problem, device.gpu)))
    return Plan(result, cpu_margins.prepare(problem, _prepare_on_cpu))


def _prepare_on_cpu(problem: Problem) -> Runner:
    if cpu_small.suits(problem):
        return cpu_small.prepare(problem)
    # It brings the schedule compiler, which takes a moment to load.
    return shelter.load("halotile.ops.depthwise.cpu").prepare(problem)  # type: ignore[no-any-return]


def _recorded(arrays: Sequence[Any], options: Options) -> Any:
    import halotile.torch._eager as eager

    return eager.depthwise(arrays, options)


OPERATION = Operation(("x", "weight", "bias"), _plan, optional=("bias",), recorded=_recorded)
