"""What Dynamo puts in its graph for a call. The later stages trace through it."""

from typing import Any

import torch

from halotile.primitives.in_graph import FUNCTIONS
from halotile.primitives.primitive import BY_NAME


def _settled(value: Any) -> Any:
    """An option that has become a symbol is compiled in, as a filter's length is."""
    if isinstance(value, tuple | list):
        return tuple(map(_settled, value))
    if isinstance(value, torch.SymFloat):
        return float(value)
    return int(value) if isinstance(value, torch.SymInt) else value


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_in_graph(name: str, options: tuple[Any, ...], caller: str, autocast: bool, *tensors: Any) -> Any:
    primitive = BY_NAME[name]
    return tuple(primitive.call(primitive.plain_options(*_settled(options)), tensors, None, caller, autocast))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def function_in_graph(name: str, *args: Any, **kwargs: Any) -> Any:
    return FUNCTIONS[name](*_settled(args), **{key: _settled(value) for key, value in kwargs.items()})
