"""A depthwise layer, and the hook that makes an ordinary layer one."""

import sys
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from halotile.errors import ArgumentValueError
from halotile.ops.depthwise import single
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import CONVOLVE
from halotile.torch._standing_in import attempt, by_torch, is_for_halotile

_CALLER = "DepthwiseConv1d"
_SETTINGS = (
    "in_channels", "groups", "stride", "padding", "dilation", "padding_mode",
    "_reversed_padding_repeated_twice",
)  # fmt: skip


class TakenConvolution:
    """Set on a converted layer in the place of ``_conv_forward``. Pickled models name this class.

    The layer keeps its own class, since quantisation, fusion and adapters all go by that.
    """

    _settings: Any = None  # The layer's at the last call that halotile took, and their options. Not pickled.
    _options: Any = None

    def __init__(self, layer: nn.Conv1d, is_contiguous: bool) -> None:
        first_settings = {name: getattr(layer, name) for name in _SETTINGS}
        self.__setstate__({"layer": layer, "is_contiguous": is_contiguous, "first_settings": first_settings})

    def __getstate__(self) -> dict[str, Any]:
        first_settings = vars(self._stand_in)
        return {"layer": self._layer(), "is_contiguous": self.is_contiguous, "first_settings": first_settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # For a shallow copy that outlives the layer.
        self._stand_in = SimpleNamespace(**state["first_settings"])
        # A strong reference would make a cycle, which holds the weights until the next collection.
        self._layer: Callable[[], Any] = type(None) if state["layer"] is None else weakref.ref(state["layer"])
        self.is_contiguous, self.calls = state["is_contiguous"], 0

    def __call__(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        layer = self._layer()
        if layer is None:
            layer = self._stand_in
        if torch.compiler.is_compiling():
            y = _on_halotile(layer, input, weight, bias)
        else:
            y = self._eagerly(layer, input, weight, bias)
        if y is None:
            return by_torch(nn.Conv1d._conv_forward, layer, input, weight, bias)
        return y.contiguous() if self.is_contiguous else y

    def _eagerly(self, layer: nn.Conv1d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        """A repeat has passed the other tests before."""
        self.calls += 1
        settings = layer.stride, layer.padding, layer.dilation, layer.padding_mode, layer.groups
        if settings == self._settings:
            results = CONVOLVE.repeat(self._options, (x, weight, bias, None, None, None), None, _CALLER, True)
            if results and x.shape[-2] == layer.groups:  # Or else it was like another layer's call.
                return results[0]
        y = _on_halotile(layer, x, weight, bias)
        if y is not None:
            self._options, self._settings = _options_of(layer), settings
        return y


def hook_of(layer: Any) -> TakenConvolution | None:
    hook = getattr(layer, "__dict__", {}).get("_conv_forward")
    return hook if isinstance(hook, TakenConvolution) else None


def _on_halotile(layer: nn.Conv1d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    if not is_for_halotile(x, weight):
        return None
    if x.ndim < 2 or x.shape[-2] != layer.groups:
        if layer.groups != layer.in_channels or weight.shape[1] != 1:  # It has been pruned or changed.
            return None
        raise ArgumentValueError(f"input has shape {tuple(x.shape)}; it must be (B, {layer.in_channels}, L)")
    return attempt(CONVOLVE, _options_of(layer), (x, weight, bias, None, None, None), _CALLER)


def _options_of(layer: nn.Conv1d) -> Options:
    padding, mode = layer.padding, layer.padding_mode
    if mode != "zeros" and padding != "causal":
        padding = layer._reversed_padding_repeated_twice
    if type(padding) is not str:
        padding = (padding, padding) if type(padding) is int else (int(padding[0]), int(padding[-1]))
    return Options(
        single("stride", layer.stride), padding, single("dilation", layer.dilation), None, "BDL", mode
    )


class _CountsConvertedLayers(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return super().__instancecheck__(instance) or (
            cls is DepthwiseConv1d and hook_of(instance) is not None
        )


class DepthwiseConv1d(nn.Conv1d, metaclass=_CountsConvertedLayers):  # type: ignore[misc]
    """``nn.Conv1d`` with ``groups=in_channels``: the same arguments, initial values and state dict.

    ``DepthwiseConv1d(channels, kernel_size)`` has as many outputs as inputs. ``padding`` may be "causal".
    The result keeps the input's memory order, where ``nn.Conv1d`` makes it contiguous. A layer that
    ``convert`` has taken is an instance too.
    """

    def __init__(
        self, in_channels: int, out_channels: int | None = None, kernel_size: Any = None, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int | None = None, bias: bool = True,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        if kernel_size is None:
            out_channels, kernel_size = None, out_channels
        if groups not in (None, in_channels) or kernel_size is None:
            raise ArgumentValueError(
                f"groups={groups} and kernel_size={kernel_size}: a depthwise layer needs "
                f"groups={in_channels} and a size; use nn.Conv1d otherwise"
            )
        settings = stride, 0 if padding == "causal" else padding, dilation, in_channels, bias, padding_mode
        super().__init__(in_channels, out_channels or in_channels, kernel_size, *settings, device, dtype)
        if padding == "causal":
            self.padding: Any = padding

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._by_torch(input)
        return self._by_either(input)

    @torch.jit.unused  # type: ignore[untyped-decorator]
    def _by_either(self, x: Tensor) -> Tensor:
        y = _on_halotile(self, x, self.weight, self.bias)
        return by_torch(self._by_torch, x) if y is None else y

    def _by_torch(self, x: Tensor) -> Tensor:
        """TorchScript compiles this."""
        if isinstance(self.padding, str):  # noqa: SIM102 (TorchScript settles this test alone at compile time)
            if self.padding == "causal":
                reach = (self.kernel_size[0] - 1) * self.dilation[0]
                x = functional.pad(
                    x, [reach, 0], "constant" if self.padding_mode == "zeros" else self.padding_mode
                )
                return functional.conv1d(
                    x, self.weight, self.bias, self.stride, [0], self.dilation, self.groups
                )
        return self._conv_forward(x, self.weight, self.bias)


def __getattr__(name: str) -> Any:
    """A pickle of the function ``convert`` from version 0.1 looks for it here."""
    if name == "convert":
        return sys.modules["halotile.torch"].convert
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
