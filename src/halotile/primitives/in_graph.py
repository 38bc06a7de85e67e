"""Public functions that ``torch.compile`` keeps in its graph, though Dynamo could not follow their Python."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def kept_in_graph(function: Function) -> Function:
    """For a function whose first argument is an array, and that writes no argument but ``output``."""
    name, parameters = (
        f"{function.__module__}.{function.__name__}",
        tuple(inspect.signature(function).parameters),
    )
    FUNCTIONS[name] = function

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        torch: Any = sys.modules.get("torch")
        if not (hasattr(torch, "compiler") and torch.compiler.is_dynamo_compiling()):
            return function(*args, **kwargs)
        given = {**dict(zip(parameters, args, strict=False)), **kwargs}
        first = given.get(parameters[0])
        is_pure = not isinstance(given.get("output"), torch.Tensor | np.ndarray)
        if not (
            isinstance(first, torch.Tensor) and is_pure and all(_fits(torch, *pair) for pair in given.items())
        ):
            return torch.compiler.disable(function)(*args, **kwargs)
        import halotile.primitives.torch_compiling as compiling  # Dynamo runs it as it traces.

        return compiling.function_in_graph(name, *args, **kwargs)

    return cast(Function, call)


def _fits(torch: Any, name: str, value: Any) -> bool:
    """Whether a graph can hold it. An option in a tensor has no value while the graph is made."""
    if isinstance(value, tuple | list):
        return all(_fits(torch, "", own) for own in value)
    if isinstance(value, torch.Tensor):
        return name in ("input", "weights", "in1", "in2")
    return value is None or isinstance(value, int | float | complex | str | torch.dtype)
