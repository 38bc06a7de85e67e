"""A depthwise layer, and a converter for models."""

import warnings
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.depthwise.problem import padding_sides
from halotile.torch import _eager

Model = TypeVar("Model")


class DepthwiseConv1d(nn.Conv1d):  # type: ignore[misc]
    """``nn.Conv1d`` with ``groups=in_channels``: the same arguments, initial values and state dict.

    ``DepthwiseConv1d(channels, kernel_size)`` has as many outputs as inputs. ``padding`` may be "causal".
    The result keeps the input's memory order, where ``nn.Conv1d`` makes it contiguous.
    """

    def __init__(
        self, in_channels: int, out_channels: int | None = None, kernel_size: Any = None, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int | None = None, bias: bool = True,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        if kernel_size is None:
            out_channels, kernel_size = None, out_channels
        if groups not in (None, in_channels) or padding_mode != "zeros" or kernel_size is None:
            raise ArgumentValueError(
                f"groups={groups}, padding_mode={padding_mode!r} and kernel_size={kernel_size}: "
                "a depthwise layer "
                f"needs groups={in_channels}, 'zeros' and a size; use nn.Conv1d otherwise"
            )
        settings = (
            stride,
            0 if padding == "causal" else padding,
            dilation,
            in_channels,
            bias,
            "zeros",
            device,
            dtype,
        )
        super().__init__(in_channels, out_channels or in_channels, kernel_size, *settings)
        if padding == "causal":
            self.padding: Any = padding

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._conv_forward(input, self.weight, self.bias)
        return self._convolve(input)

    @torch.jit.unused  # type: ignore[untyped-decorator]
    def _convolve(self, x: Tensor) -> Tensor:
        stride, dilation, padding = int(self.stride[0]), int(self.dilation[0]), self.padding
        if not isinstance(padding, str):
            padding = int(padding[0]), int(padding[-1])
        if not isinstance(x, Tensor) or torch._C._are_functorch_transforms_active():
            # torch.fx and torch.func can't see into our kernels, and a converted model must keep working.
            sides = padding_sides(padding, (self.kernel_size[0] - 1) * dilation + 1, stride)
            return functional.conv1d(
                functional.pad(x, sides), self.weight, self.bias, stride, 0, dilation, self.groups
            )
        if x.ndim < 2 or x.shape[-2] != self.in_channels:
            raise ArgumentValueError(
                f"input has shape {tuple(x.shape)}; it must be (B, {self.in_channels}, L)"
            )
        options = stride, padding, dilation, None, "BDL"
        return _eager.depthwise((x, self.weight, self.bias), options, "DepthwiseConv1d")


def _is_eligible(layer: Any) -> bool:
    """A subclass, a parametrisation or a patched ``forward`` could mean anything."""
    if type(layer) is not nn.Conv1d or "forward" in vars(layer) or layer.padding_mode != "zeros":
        return False
    weight = layer._parameters.get("weight")
    return type(weight) is nn.Parameter and weight.is_floating_point() and layer.groups == layer.in_channels


def convert(model: Model) -> Model:
    """Make every plain depthwise ``nn.Conv1d`` a ``DepthwiseConv1d``, in place, and return the model.

    Each layer stays the same object, so its parameters, its hooks and an optimiser's references all hold.
    """
    modules: Any = model
    if not isinstance(modules, nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; pass an nn.Module")
    layers = list(filter(_is_eligible, modules.modules()))
    for layer in layers:
        layer.__class__ = DepthwiseConv1d
    if not layers:
        warnings.warn(
            "halotile.torch.convert found no plain depthwise nn.Conv1d, and changed nothing", stacklevel=2
        )
    return model
