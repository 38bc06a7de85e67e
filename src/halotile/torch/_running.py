"""Running a convolution layer on halotile, from the settings that torch's layers keep."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import CONVOLVE, TRANSPOSE
from halotile.torch._kinds import Kind
from halotile.torch._memory_format import as_torch_gives_it
from halotile.torch._standing_in import attempt, by_torch, is_for_halotile, options_for

_POSITIONS = {1: "L", 2: "H, W", 3: "D, H, W"}


def convolve(kind: Kind, layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """None where the call is torch's. The result has the memory order of x."""
    if not is_for_halotile(x, weight):
        return None
    if x.ndim <= kind.rank or x.shape[-1 - kind.rank] != layer.groups:
        if layer.groups != layer.in_channels or weight.shape[1] != 1:  # It has been pruned or changed.
            return None
        raise ArgumentValueError(
            f"input has shape {tuple(x.shape)}; it must be (B, {layer.in_channels}, {_POSITIONS[kind.rank]})"
        )
    try:
        options = options_of(kind, layer)
    except (ArgumentTypeError, ArgumentValueError):
        return None
    return attempt(CONVOLVE, options, (x, weight, bias, None, None, None), kind.name)


def options_of(kind: Kind, layer: Any) -> Options:
    padding, mode = layer.padding, layer.padding_mode
    if mode != "zeros" and padding != "causal":
        flat = layer._reversed_padding_repeated_twice  # As F.pad takes them: the last axis comes first.
        pairs = [(flat[2 * axis], flat[2 * axis + 1]) for axis in reversed(range(kind.rank))]
        padding = pairs[0] if kind.rank == 1 else pairs
    return options_for(kind.rank, layer.stride, padding, layer.dilation, mode)


def in_order(
    kind: Kind, layer: Any, y: Tensor, x: Tensor, weight: Tensor, is_contiguous: bool = False
) -> Tensor:
    """A 1-D convolution keeps the order of x unless asked, since torch has no channels-last format for it."""
    if kind.rank == 1 and not is_contiguous and not torch.compiler.is_compiling():
        return y
    # torch's compiler has rules that are right only for the order that torch gives.
    return as_torch_gives_it(y, x, weight, layer.padding_mode)


def transpose(kind: Kind, layer: Any, x: Tensor, output_size: list[int] | None) -> Tensor:
    weight, bias = layer.weight, layer.bias  # Read once: a parametrisation computes them each time.
    stride, padding, dilation = layer.stride, layer.padding, layer.dilation
    extra = layer._output_padding(x, output_size, stride, padding, layer.kernel_size, kind.rank, dilation)
    if is_for_halotile(x, weight) and len(weight) == layer.groups:
        try:
            options = options_for(kind.rank, stride, padding, dilation, output_padding=extra)
        except (ArgumentTypeError, ArgumentValueError):
            pass
        else:
            y = attempt(TRANSPOSE, options, (x, None, weight, bias, None, None, None), kind.name)
            if y is not None:
                return as_torch_gives_it(y, x, weight)
    return by_torch(kind.function, x, weight, bias, stride, padding, extra, layer.groups, dilation)


class Transposing:
    """The ``forward`` of a transposed layer, for halotile's classes and for the hook on torch's."""

    def forward(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not torch.jit.is_scripting():
            return self._transpose(input, output_size)
        # TorchScript compiles this part, as a method of the layer even where it is the hook's.
        rank = len(self.kernel_size)
        extra = self._output_padding(
            input, output_size, self.stride, self.padding, self.kernel_size, rank, self.dilation
        )
        given = input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        if rank == 1:
            return functional.conv_transpose1d(*given)
        return functional.conv_transpose2d(*given) if rank == 2 else functional.conv_transpose3d(*given)
