"""An elementwise call, traced, checked, and put on as few axes as it allows."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.elementwise import tracing
from halotile.ops.elementwise.tracing import Formula, Given, Trace
from halotile.runtime import dtypes
from halotile.runtime.dispatch import check_destination, check_size
from halotile.runtime.dtypes import DType
from halotile.runtime.promotion import Promotion
from halotile.runtime.view import Form, broadcast, dense_strides, merge_axes

Traces = dict[tuple[tuple[Given, ...], Promotion], Trace]


class Operand(NamedTuple):
    dtype: DType
    strides: tuple[int, ...]
    misalignment: int = 0
    number: NDArray[Any] | None = None  # In place of an array.


class Problem(NamedTuple):
    formula: Formula
    shape: tuple[int, ...]  # In the result's memory order, with at least one axis.
    inputs: tuple[Operand, ...]
    result: Operand


def describe(
    function: Callable[..., Any], traces: Traces, promotion: Promotion, names: Sequence[str],
    given: Sequence[Any], out: Form | None,
) -> tuple[Problem, Form]:  # fmt: skip
    arrays = {name: form for name, form in zip(names, given, strict=True) if isinstance(form, Form)}
    for name, operand in zip(names, given, strict=True):
        if (
            operand.dtype.is_complex
            if isinstance(operand, Form)
            else not isinstance(operand, numbers.Real | np.bool_)
        ):
            raise ArgumentTypeError(f"{name} is complex, or no plain number; pass floats or integers")
    try:
        shape = broadcast(form.shape for form in arrays.values())
    except ValueError:
        listed = " and ".join(f"{name} {form.shape}" for name, form in arrays.items())
        raise ArgumentValueError(f"the shapes of {listed} don't broadcast; match their last axes") from None

    key = tuple(_given(operand, promotion) for operand in given), promotion
    trace = traces.get(key) or traces.setdefault(key, tracing.trace(function, *key))
    values = _numbers(trace, names, given)

    largest = max(arrays.values(), key=lambda form: form.size)
    result = Form(shape, (), trace.formula.result.dtype, largest.device, is_weak=trace.is_weak)
    result = result._replace(strides=dense_strides(shape, _spread(largest, shape).memory_order))
    check_size(result, "check how the shapes broadcast")
    if out:
        # As in NumPy, a destination may be larger than the inputs.
        fits = len(out.shape) >= len(shape) and all(
            n in (1, m) for n, m in zip(shape[::-1], out.shape[::-1], strict=False)
        )
        check_destination(out, result._replace(shape=out.shape) if fits else result)
        result, shape = out, out.shape

    forms = [*arrays.values(), *(Form((), (), dtypes.named(value.dtype), 0) for value in values)]
    spread = [_spread(form, shape) for form in (*forms, result)]
    axes = merge_axes((shape[axis], *(form.strides[axis] for form in spread)) for axis in result.memory_order)
    extents, *strides = zip(*(axes or [(1, *[1] * len(spread))]), strict=True)
    operands = [
        Operand(f.dtype, s, f.misalignment, v)
        for f, s, v in zip(spread, strides, [*[None] * len(arrays), *values, None], strict=True)
    ]
    return Problem(trace.formula, extents, tuple(operands[:-1]), operands[-1]), result


def _spread(form: Form, shape: tuple[int, ...]) -> Form:
    own = [0 if extent == 1 else stride for extent, stride in zip(form.shape, form.strides, strict=True)]
    return form._replace(shape=shape, strides=(0,) * (len(shape) - len(own)) + tuple(own))


def _given(operand: Any, promotion: Promotion) -> Given:
    if not isinstance(operand, Form):
        return tracing.given_number(operand, promotion)
    return Given(operand.dtype, promotion.of_array(operand.dtype, len(operand.shape), operand.is_weak), True)


def _numbers(trace: Trace, names: Sequence[str], given: Sequence[Any]) -> list[NDArray[Any]]:
    """The formula's inputs that are not arrays."""
    operands, called = (dict(zip(trace.operands, values, strict=True)) for values in (given, names))
    for number, allowed, dtype in trace.limits:
        if (value := int(tracing.work_out(number, operands)[0])) not in allowed:
            name = f"{called[number]}={value}" if number in called else f"the number {value}"
            raise ArgumentValueError(f"{name} does not fit {dtype}; convert the array to a wider type")
    return [tracing.work_out(number, operands) for number in trace.numbers]


def turning_axis(p: Problem, least: int) -> tuple[int, list[int]]:
    """The fastest axis of the first input that has another than the result's, and all the inputs
    that share it.
    """

    def fastest(operand: Operand) -> int:
        moving = [axis for axis, stride in enumerate(operand.strides) if stride]
        return (
            min(moving, key=lambda axis: abs(operand.strides[axis]))
            if abs(operand.strides[-1]) >= least
            else -1
        )

    axes = [axis if axis != len(p.shape) - 1 else -1 for axis in map(fastest, p.inputs)]
    first = next((axis for axis in axes if axis >= 0), -1)
    return first, [n for n, axis in enumerate(axes) if axis == first >= 0]
