"""Elementwise operations over any rank and any strides."""

import functools
import inspect
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halotile.errors import ArgumentTypeError, HalotileError
from halotile.ops.elementwise.captured import Captured
from halotile.runtime import shelter
from halotile.runtime.device import Device
from halotile.runtime.dispatch import Operation, Plan
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE
from halotile.runtime.promotion import Promotion
from halotile.runtime.steps import plan_on
from halotile.runtime.view import Form

_MAX_OPERANDS = 16
# For each operand: None for an array, or a number with its type and spelling, which tell 0.0 from 0 and -0.0.
Numbers = tuple[tuple[Any, type, str] | None, ...]
Options = tuple[Promotion, Numbers]


class _Elementwise:
    _captured: Captured | None = None  # From the first call on.

    def __init__(self, function: Callable[..., Any], names: Sequence[str] | None) -> None:
        self._function, self._names = function, names
        self._operations: dict[tuple[bool, ...], Operation[Options]] = {}
        self._traces: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_operations": {}, "_traces": {}, "_captured": None}

    def __call__(self, *operands: Any, out: Any = None) -> Any:
        is_array = tuple([not isinstance(given, numbers.Number | np.bool_) for given in operands])
        if operands and True not in is_array:
            return self(np.asarray(operands[0]), *operands[1:], out=out)
        if self._captured and not self._captured.are_unchanged():
            self._forget_if_changed()
        operation = self._operations.get(is_array) or self._new_operation(is_array)
        arrays = [given for given, flag in zip(operands, is_array, strict=True) if flag]
        given = tuple(
            [None if flag else (n, type(n), repr(n)) for n, flag in zip(operands, is_array, strict=True)]
        )
        return operation.call(arrays, (FRAMEWORK_OF_TYPE[type(arrays[0])].promotion(), given), out)

    def _forget_if_changed(self) -> None:
        """A result must not depend on what the function did at an earlier call."""
        trace, captured = shelter.load("halotile.ops.elementwise.tracing").trace, Captured(self._function)
        try:
            is_same = all(trace(self._function, *key) == old for key, old in list(self._traces.items()))
        except HalotileError:  # Perhaps only for the types of another call.
            is_same = False
        if not is_same:
            self._operations, self._traces = {}, {}
        self._captured = captured

    def _new_operation(self, is_array: tuple[bool, ...]) -> Operation[Options]:
        try:
            inspect.signature(self._function).bind(*is_array)
        except TypeError as error:
            raise ArgumentTypeError(f"the function can't take {len(is_array)} operands: {error}") from None
        except ValueError:
            pass  # A builtin with no signature.
        if not 1 <= len(is_array) <= _MAX_OPERANDS:
            raise ArgumentTypeError(
                f"an elementwise function takes 1 to {_MAX_OPERANDS} operands, not {len(is_array)}"
            )
        names = self._names or [f"operand {n}" for n in range(len(is_array))]
        arrays = [name for name, flag in zip(names, is_array, strict=True) if flag]
        self._captured = self._captured or Captured(self._function)
        planner = functools.partial(self._plan, names)
        return self._operations.setdefault(is_array, Operation(arrays, planner, in_place=True))

    def _plan(
        self,
        names: Sequence[str],
        options: Options,
        forms: Sequence[Form | None],
        out: Form | None,
        device: Device | None,
    ) -> Plan:
        # These bring the schedule compiler's expressions, which `import halotile` should not wait for.
        cpu, gpu, problem = (shelter.load(f"{__name__}.{name}") for name in ("cpu", "gpu", "problem"))
        arrays = iter(forms)
        operands = [next(arrays) if number is None else number[0] for number in options[1]]
        described, result = problem.describe(self._function, self._traces, options[0], names, operands, out)
        return plan_on(device, described, result, gpu.choose_steps, cpu.prepare)


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make one fused kernel of a function of numbers. The result is called like ``add``, with ``out=`` too.

    The function is traced with the expressions of ``halotile.te``: it may use operators and te's functions,
    and ``te.if_then_else`` in place of ``if``. A value that it takes from around it counts as it is at the
    time of each call.
    """
    if not callable(function):
        raise ArgumentTypeError(f"function={function!r} must be callable, such as lambda a, b: a * b + 1")
    return functools.wraps(function, updated=())(_Elementwise(function, None))


_ADD, _SUBTRACT, _MULTIPLY, _DIVIDE = (
    _Elementwise(function, ("a", "b"))
    for function in (operator.add, operator.sub, operator.mul, operator.truediv)
)


def add(a: Any, b: Any, *, out: Any = None) -> Any:
    """``a + b``, for arrays or Python numbers, with broadcasting and the first array's rules of promotion.

    ``out`` may be one of the inputs. Without it, the result has the memory order of the largest input.
    """
    return _ADD(a, b, out=out)


def subtract(a: Any, b: Any, *, out: Any = None) -> Any:
    """``a - b``, as in ``add``."""
    return _SUBTRACT(a, b, out=out)


def multiply(a: Any, b: Any, *, out: Any = None) -> Any:
    """``a * b``, as in ``add``."""
    return _MULTIPLY(a, b, out=out)


def divide(a: Any, b: Any, *, out: Any = None) -> Any:
    """``a / b``, as in ``add``. Integers give floats."""
    return _DIVIDE(a, b, out=out)
