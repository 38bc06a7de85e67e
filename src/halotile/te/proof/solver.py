"""isl, the library that decides questions about whole numbers.

islpy provides it. Its C functions are called directly, since islpy's own wrappers hold the GIL, and Ctrl-C
would have to wait for minutes behind a hard question.
"""

import contextvars
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from halotile.runtime import shelter

_MAX_OPERATIONS = 3_000_000  # isl's own count of its steps, for one set: usually some seconds.
_CONTINUE_ON_ERROR, _SET_DIMENSIONS = 1, 3  # ISL_ON_ERROR_CONTINUE and isl_dim_set.

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class GaveUpError(Exception):
    pass


@functools.cache
def _functions() -> dict[str, Callable[..., Any]]:
    library = ctypes.CDLL(shelter.load("islpy")._isl.__file__)
    handle, integer = ctypes.c_void_p, ctypes.c_int
    signatures: dict[str, tuple[Any, ...]] = {
        "ctx_alloc": (handle,),
        "ctx_free": (None, handle),
        "ctx_abort": (None, handle),
        "ctx_reset_operations": (None, handle),
        "ctx_set_max_operations": (None, handle, ctypes.c_ulong),
        "options_set_on_error": (integer, handle, integer),
        "set_read_from_str": (handle, handle, ctypes.c_char_p),
        "set_copy": (handle, handle),
        "set_free": (handle, handle),
        "set_is_empty": (integer, handle),
        "set_subtract": (handle, handle, handle),
        "set_lexmin": (handle, handle),
        "set_sample_point": (handle, handle),
        "point_free": (handle, handle),
        "point_get_coordinate_val": (handle, handle, integer, integer),
        "val_get_num_si": (ctypes.c_long, handle),
        "val_free": (handle, handle),
    }
    return {name: ctypes.CFUNCTYPE(*types)((f"isl_{name}", library)) for name, types in signatures.items()}


def _isl(name: str, *arguments: Any) -> Any:
    """Most functions use up the sets that they are given, and return None on failure or for a None."""
    return _functions()[name](*arguments)


class _Context:
    """isl's state. It is for one thread at a time, but any thread may abort it."""

    def __init__(self) -> None:
        self.handle = _isl("ctx_alloc")
        self._lock = threading.Lock()
        _isl("options_set_on_error", self.handle, _CONTINUE_ON_ERROR)
        _isl("ctx_set_max_operations", self.handle, _MAX_OPERATIONS)

    def abort(self) -> None:
        with self._lock:
            if self.handle:
                _isl("ctx_abort", self.handle)

    def free(self) -> None:
        with self._lock:
            self.handle, handle = None, self.handle
        _isl("ctx_free", handle)


_CURRENT: contextvars.ContextVar[_Context] = contextvars.ContextVar("isl")


def stoppable(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function that asks questions. After Ctrl-C, the one in progress and all later ones give up."""

    @functools.wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        context = _Context()

        def work() -> Result:
            _CURRENT.set(context)
            try:
                return function(*args, **kwargs)
            finally:
                context.free()

        try:
            return shelter.run(work)
        finally:
            context.abort()

    return run


def least_point(members: str, excused: str | None, coordinates: int) -> list[int] | None:
    """The first coordinates of a point in one set and not in the other. None if there is none."""
    found = _parse(members)
    try:
        if excused and not _is_empty(found):
            found = _isl("set_subtract", found, _parse(excused))
        if _is_empty(found):
            return None
        return _coordinates(found, coordinates) if coordinates else []
    finally:
        _isl("set_free", found)


def _parse(text: str) -> Any:
    _isl("ctx_reset_operations", _CURRENT.get().handle)
    return _isl("set_read_from_str", _CURRENT.get().handle, text.encode())


def _coordinates(members: Any, count: int) -> list[int]:
    point = _isl("set_sample_point", _isl("set_lexmin", _isl("set_copy", members)))
    _isl("ctx_reset_operations", _CURRENT.get().handle)
    point = point or _isl("set_sample_point", _isl("set_copy", members))  # The set may have no least.
    values = [_isl("point_get_coordinate_val", point, _SET_DIMENSIONS, n) for n in range(count)]
    numbers = [_isl("val_get_num_si", value) for value in values if value]
    for value in values:
        _isl("val_free", value)
    _isl("point_free", point)
    if len(numbers) < count:
        raise GaveUpError
    return numbers


def _is_empty(members: Any) -> bool:
    answer = _isl("set_is_empty", members)
    if answer < 0:
        raise GaveUpError
    return bool(answer)
