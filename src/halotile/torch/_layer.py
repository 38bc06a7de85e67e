"""A depthwise layer, and a converter for models."""

import warnings
from typing import Any, TypeVar

from torch import Tensor, nn

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.torch import _eager

Model = TypeVar("Model")


class DepthwiseConv1d(nn.Conv1d):  # type: ignore[misc]
    """``nn.Conv1d`` with ``groups=in_channels``: the same arguments, initial values and state dict.

    ``DepthwiseConv1d(channels, kernel_size)`` has as many outputs as inputs. ``padding`` may be "causal".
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
        padding = self.padding if isinstance(self.padding, str) else self.padding[0]
        options = self.stride[0], padding, self.dilation[0], None, "BDL"
        return _eager.depthwise((input, self.weight, self.bias), options, "DepthwiseConv1d")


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
