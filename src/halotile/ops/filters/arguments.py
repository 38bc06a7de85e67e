"""ndimage's arguments, checked. They arrive as plain values, with tuples for sequences."""

import functools
import numbers
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.common.window import Window
from halotile.ops.filters.options import HostTaps
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE
from halotile.runtime.integers import integer

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_TAPS = 2**22  # Of a filter that the host makes, along one axis.
_BOUNDARIES = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "circular"),
    "nearest": "replicate",
    "mirror": "reflect",
}
_HUGE = 1e150  # Its square is still a float.
_PLAIN = frozenset((type(None), bool, int, float, complex, str, HostTaps))


class FilterValueError(ArgumentValueError, RuntimeError):
    """Where SciPy raises a RuntimeError, so that code written for it catches ours."""


class FilterAxisError(ArgumentValueError, np.exceptions.AxisError):
    """Where SciPy raises NumPy's AxisError."""


def remembered(function: Function) -> Function:
    """It gets its arguments as plain values, and runs only for new ones."""
    cached = functools.lru_cache(maxsize=256, typed=True)(function)

    @functools.wraps(function)
    def look_up(*given: Any) -> Any:
        if _PLAIN.issuperset(map(type, given)):
            return cached(*given)
        return cached(*[own if type(own) in _PLAIN else plain(own) for own in given])

    return cast(Function, look_up)


def plain(value: Any) -> Any:
    """Arrays and other sequences become tuples, since they may change after the call."""
    if isinstance(value, tuple | list):
        return tuple([own if type(own) in _PLAIN else plain(own) for own in value])
    if hasattr(value, "tolist"):
        FRAMEWORK_OF_TYPE[type(value)].refuse_if_recorded(value, "option")
        try:
            listed = value.tolist()
        except TypeError as error:
            raise ArgumentTypeError(
                f"an option such as sigma is {value}; it must be static, not traced"
            ) from error
        return plain(listed) if isinstance(listed, list) else listed
    return plain(list(value)) if isinstance(value, Iterable) and not isinstance(value, str) else value


def real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name}={value!r} must be a real number")
    if not -_HUGE < cast(float, value) < _HUGE:
        raise ArgumentValueError(f"{name}={value} must be finite, and under 1e150")
    return float(value)


def fill_value(name: str, value: Any) -> complex:
    """A float, unless it has an imaginary part."""
    if not isinstance(value, numbers.Complex):
        raise ArgumentTypeError(f"{name}={value!r} must be a number")
    if isinstance(value, int) and value.bit_length() > 1023:
        raise ArgumentValueError(f"{name} is too large for a float")
    return complex(value) if value.imag else float(value.real)


def axis_of(axis: Any, rank: int) -> int:
    """Counted from the end."""
    if not -rank <= integer("axis", axis) < rank:
        raise FilterAxisError(f"axis={axis} is out of range for {rank} axes")
    return int(axis % rank - rank)


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(-rank, 0))
    found = tuple(axis_of(axis, rank) for axis in (axes if isinstance(axes, tuple) else (axes,)))
    if len(set(found)) != len(found):
        raise ArgumentValueError(f"axes={axes} names an axis twice; the axes must be unique")
    return found


def for_each_axis(name: str, value: Any, axes: tuple[int, ...]) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * len(axes)
    if len(value) != len(axes):
        raise FilterValueError(f"{name}={value} must be one value, or one for each of {len(axes)} axes")
    return value


def check_taps(taps: int, cause: str) -> None:
    if taps > MAX_TAPS:
        raise ArgumentValueError(f"{cause} makes a filter of more than {MAX_TAPS:,} taps; use a smaller one")


def window_of(taps: int, mode: Any, origin: Any = 0, flips: bool = False) -> Window:
    """One that keeps the length. A positive origin moves the taps to earlier samples."""
    if not isinstance(mode, str) or mode not in _BOUNDARIES:
        raise FilterValueError(f"mode={mode!r} must be one of {', '.join(map(repr, _BOUNDARIES))}")
    left = taps // 2 + integer("origin", origin)
    if not 0 <= left < taps:
        raise ArgumentValueError(
            f"origin={origin} lies outside {taps} taps; it must be from {-(taps // 2)} to {(taps - 1) // 2}"
        )
    right = taps - 1 - left
    return Window(
        taps, left=right if flips else left, right=left if flips else right, boundary=_BOUNDARIES[mode]
    )
