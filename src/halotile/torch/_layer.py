"""The depthwise layers. Each is torch's layer with a mixin that serves every rank."""

import importlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from halotile.errors import ArgumentValueError
from halotile.torch import _running
from halotile.torch._hooks import hook_of
from halotile.torch._kinds import kind_of
from halotile.torch._standing_in import by_torch


class _CountsConvertedLayers(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        if super().__instancecheck__(instance):
            return True
        hook = hook_of(instance)
        return hook is not None and cls in LAYERS and cls.__name__ == hook.kind.name


class _Depthwise(nn.Module, metaclass=_CountsConvertedLayers):  # type: ignore[misc]
    def _sizes(
        self, in_channels: int, out_channels: int | None, kernel_size: Any, groups: int | None
    ) -> tuple[int, int, Any]:
        """The first arguments of torch's layer, from the long form or the short one."""
        if kernel_size is None:
            out_channels, kernel_size = None, out_channels
        if groups not in (None, in_channels) or kernel_size is None:
            raise ArgumentValueError(
                f"groups={groups} and kernel_size={kernel_size}: a depthwise layer needs "
                f"groups={in_channels} and a size; use nn.{kind_of(type(self)).layer.__name__} otherwise"
            )
        return in_channels, out_channels or in_channels, kernel_size


class _Convolution(_Depthwise):
    def __init__(
        self, in_channels: int, out_channels: int | None = None, kernel_size: Any = None, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int | None = None, bias: bool = True,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        sizes = self._sizes(in_channels, out_channels, kernel_size, groups)
        is_causal = isinstance(self, nn.Conv1d) and padding == "causal"
        settings = stride, 0 if is_causal else padding, dilation, in_channels, bias, padding_mode
        super().__init__(*sizes, *settings, device, dtype)
        if is_causal:
            self.padding: Any = padding

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._by_torch(input, self.weight, self.bias)
        return self._by_either(input)

    @torch.jit.unused  # type: ignore[untyped-decorator]
    def _by_either(self, x: Tensor) -> Tensor:
        kind, weight, bias = kind_of(type(self)), self.weight, self.bias
        y = _running.convolve(kind, self, x, weight, bias)
        return (
            by_torch(self._by_torch, x, weight, bias)
            if y is None
            else _running.in_order(kind, self, y, x, weight)
        )

    def _by_torch(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """TorchScript compiles this."""
        return self._conv_forward(x, weight, bias)


class _Transposition(_running.Transposing, _Depthwise):
    def __init__(
        self, in_channels: int, out_channels: int | None = None, kernel_size: Any = None, stride: Any = 1,
        padding: Any = 0, output_padding: Any = 0, groups: int | None = None, bias: bool = True,
        dilation: Any = 1, padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        sizes = self._sizes(in_channels, out_channels, kernel_size, groups)
        settings = stride, padding, output_padding, in_channels, bias, dilation, padding_mode
        super().__init__(*sizes, *settings, device, dtype)

    def _transpose(self, x: Tensor, output_size: list[int] | None) -> Tensor:
        return _running.transpose(kind_of(type(self)), self, x, output_size)


class DepthwiseConv1d(_Convolution, nn.Conv1d):  # type: ignore[misc]
    """``nn.Conv1d`` with ``groups=in_channels``: the same arguments, initial values and state dict.

    ``DepthwiseConv1d(channels, kernel_size)`` has as many outputs as inputs. ``padding`` may be "causal".
    The result keeps the input's memory order, where ``nn.Conv1d`` makes it contiguous. A layer that
    ``convert`` has taken is an instance too.
    """

    def _by_torch(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if isinstance(self.padding, str):  # noqa: SIM102 (TorchScript settles this test alone at compile time)
            if self.padding == "causal":
                reach = (self.kernel_size[0] - 1) * self.dilation[0]
                x = functional.pad(
                    x, [reach, 0], "constant" if self.padding_mode == "zeros" else self.padding_mode
                )
                return functional.conv1d(x, weight, bias, self.stride, [0], self.dilation, self.groups)
        return self._conv_forward(x, weight, bias)


class DepthwiseConv2d(_Convolution, nn.Conv2d):  # type: ignore[misc]
    """``nn.Conv2d`` with ``groups=in_channels``: the same arguments, state dict and memory format.

    ``DepthwiseConv2d(channels, kernel_size)`` has as many outputs as inputs. A layer that ``convert`` has
    taken is an instance too.
    """


class DepthwiseConv3d(_Convolution, nn.Conv3d):  # type: ignore[misc]
    """``nn.Conv3d`` with ``groups=in_channels``, as ``DepthwiseConv2d`` is for ``nn.Conv2d``."""


class DepthwiseConvTranspose1d(_Transposition, nn.ConvTranspose1d):  # type: ignore[misc]
    """``nn.ConvTranspose1d`` with ``groups=in_channels``, as ``DepthwiseConv2d`` is for ``nn.Conv2d``."""


class DepthwiseConvTranspose2d(_Transposition, nn.ConvTranspose2d):  # type: ignore[misc]
    """``nn.ConvTranspose2d`` with ``groups=in_channels``, as ``DepthwiseConv2d`` is for ``nn.Conv2d``."""


class DepthwiseConvTranspose3d(_Transposition, nn.ConvTranspose3d):  # type: ignore[misc]
    """``nn.ConvTranspose3d`` with ``groups=in_channels``, as ``DepthwiseConv2d`` is for ``nn.Conv2d``."""


LAYERS = (
    DepthwiseConv1d, DepthwiseConv2d, DepthwiseConv3d,
    DepthwiseConvTranspose1d, DepthwiseConvTranspose2d, DepthwiseConvTranspose3d,
)  # fmt: skip
_MOVED = {"convert": "halotile.torch", "TakenConvolution": "halotile.torch._hooks"}


def __getattr__(name: str) -> Any:
    """Older pickles look for these here."""
    if name in _MOVED:
        return getattr(importlib.import_module(_MOVED[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
