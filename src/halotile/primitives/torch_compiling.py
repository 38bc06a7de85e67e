"""The one function that Dynamo puts in its graph for a call. The later stages trace through it."""

from typing import Any

import torch

from halotile.primitives.primitive import BY_NAME


def _settled(value: Any) -> Any:
    """An option that has become a symbol is compiled in, as a filter's length is."""
    if isinstance(value, tuple):
        return tuple(map(_settled, value))
    return int(value) if isinstance(value, torch.SymInt) else value


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_in_graph(name: str, options: tuple[Any, ...], caller: str, autocast: bool, *tensors: Any) -> Any:
    primitive = BY_NAME[name]
    return tuple(primitive.call(primitive.plain_options(*_settled(options)), tensors, None, caller, autocast))
