"""Running one of torch's convolutions on halotile, or else leaving it to torch."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError, ArgumentValueError, UnavailableError
from halotile.ops.depthwise import sides_of, single, spatial
from halotile.ops.depthwise.options import LAYOUTS, Options
from halotile.primitives import torch_bridge
from halotile.primitives.calls import COUNTS
from halotile.primitives.primitive import Primitive, Values
from halotile.runtime.frameworks.torch import PLAIN_TYPES


def options_for(
    rank: int, stride: Any, padding: Any, dilation: Any, padding_mode: str = "zeros", output_padding: Any = 0
) -> Options:
    """From torch's arguments."""
    if rank > 1:
        layout = LAYOUTS[rank][0]
        return spatial.options_of(rank, layout, stride, padding, dilation, padding_mode, None, output_padding)
    return Options(
        stride=single("stride", stride),
        padding=sides_of(padding),
        dilation=single("dilation", dilation),
        padding_mode=padding_mode,
        output_padding=single("output_padding", output_padding),
    )


def attempt(primitive: Primitive[Options], options: Options, tensors: Values, caller: str) -> Tensor | None:
    """None where the call is torch's: if it is bad, torch then says so in its own words."""
    try:
        return primitive.call(options, tensors, None, caller, True)[0]
    except (ArgumentTypeError, ArgumentValueError):  # Such as complex numbers, or another kind of device.
        return None
    except UnavailableError as error:
        _warn_once(str(error))
        return None


def is_for_halotile(x: Any, weight: Any) -> bool:
    """False for exporters, and for proxies and subclasses, which may have a convolution of their own."""
    if type(x) in PLAIN_TYPES and type(weight) in PLAIN_TYPES:
        is_usable = x.is_cuda or x.is_cpu or x.is_meta
        return is_usable and x.is_floating_point() and not (x.is_nested or torch_bridge.is_being_exported())
    is_known = type(weight) in PLAIN_TYPES or torch_bridge.is_distributed(weight)
    return torch_bridge.is_distributed(x) and is_known and not torch_bridge.is_being_exported()


def by_torch(convolve: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Tensor:
    if not torch.compiler.is_compiling():  # There, a count would be a side effect to trace.
        COUNTS[torch_bridge.FALLBACK] += 1
    return convolve(*arguments, **keywords)


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"halotile leaves convolutions to torch, because {reason}", stacklevel=2)
