"""What ``convert`` sets on a layer. Pickled models name these classes.

The layer keeps its own class, since quantisation, fusion and adapters all go by that.
"""

import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from halotile.ops.depthwise.primitives import CONVOLVE
from halotile.torch import _running
from halotile.torch._kinds import kind_of
from halotile.torch._standing_in import by_torch

_SETTINGS = (
    "in_channels", "groups", "kernel_size", "stride", "padding", "output_padding", "dilation", "padding_mode",
    "_reversed_padding_repeated_twice",
)  # fmt: skip


class Hook:
    """It knows its layer, and counts its calls."""

    remembered: tuple[str, ...] = _SETTINGS  # Of the layer, for a shallow copy that outlives it.

    def __init__(self, layer: nn.Module, is_contiguous: bool = False) -> None:
        self.__setstate__(
            {
                "layer": layer,
                "layer_class": kind_of(type(layer)).layer,
                "is_contiguous": is_contiguous,
                "first_settings": {name: getattr(layer, name) for name in self.remembered},
            }
        )

    def __getstate__(self) -> dict[str, Any]:
        return {
            "layer": self._layer(),
            "layer_class": self.kind.layer,
            "is_contiguous": self.is_contiguous,
            "first_settings": vars(self._first_settings),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.kind = kind_of(state.get("layer_class", nn.Conv1d))
        self._first_settings = SimpleNamespace(**state["first_settings"])
        # A strong reference would make a cycle, which holds the weights until the next collection.
        self._layer: Callable[[], Any] = type(None) if state["layer"] is None else weakref.ref(state["layer"])
        self.is_contiguous, self.calls = state["is_contiguous"], 0

    def methods(self) -> dict[str, Any]:
        """What to set on the layer, by name."""
        raise NotImplementedError


class TakenConvolution(Hook):
    _settings: Any = None  # The layer's at the last call that halotile took, and their options. Not pickled.
    _options: Any = None

    def methods(self) -> dict[str, Any]:
        return {"_conv_forward": self}

    def __call__(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        layer, kind = self._layer(), self.kind
        if layer is None:
            layer = self._first_settings
        if torch.compiler.is_compiling():
            y = _running.convolve(kind, layer, input, weight, bias)
        else:
            y = self._eagerly(layer, input, weight, bias)
        if y is None:
            return by_torch(kind.layer._conv_forward, layer, input, weight, bias)
        return _running.in_order(kind, layer, y, input, weight, self.is_contiguous)

    def _eagerly(self, layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
        """A repeat has passed the other tests before."""
        self.calls += 1
        kind = self.kind
        settings = layer.stride, layer.padding, layer.dilation, layer.padding_mode, layer.groups
        if settings == self._settings:
            arrays = x, weight, bias, None, None, None
            results = CONVOLVE.repeat(self._options, arrays, None, kind.name, True)
            if results and x.shape[-1 - kind.rank] == layer.groups:  # Or else it was like another layer's.
                return results[0]
        y = _running.convolve(kind, layer, x, weight, bias)
        if y is not None:
            self._options, self._settings = _running.options_of(kind, layer), settings
        return y


class TakenTransposition(Hook, _running.Transposing):
    """torch's transposed layers have no method that is handed the weight, so this replaces ``forward``."""

    remembered = (*_SETTINGS, "_parameters")  # A shallow copy shares that dictionary.

    def methods(self) -> dict[str, Any]:
        return {"forward": self.forward, "_replicate_for_data_parallel": self._replicate}

    def _transpose(self, x: Tensor, output_size: list[int] | None) -> Tensor:
        if not torch.compiler.is_compiling():
            self.calls += 1
        return _running.transpose(self.kind, self._layer_or_stand_in(), x, output_size)

    def _replicate(self) -> nn.Module:
        """DataParallel's replica gets other weights, so it can't share this hook."""
        layer = self._layer_or_stand_in()
        replica = type(layer)._replicate_for_data_parallel(layer)
        take(replica)
        return replica

    def _layer_or_stand_in(self) -> Any:
        layer = self._layer()
        if layer is None:
            layer = self.kind.layer.__new__(self.kind.layer)
            nn.Module.__init__(layer)
            vars(layer).update(vars(self._first_settings))
        return layer


def take(layer: nn.Module, is_contiguous: bool = False) -> None:
    hook_class = TakenTransposition if kind_of(type(layer)).is_transposed else TakenConvolution
    vars(layer).update(hook_class(layer, is_contiguous).methods())


def give_back(layer: nn.Module) -> None:
    if hook := hook_of(layer):
        for name in hook.methods():
            del vars(layer)[name]


def hook_of(layer: Any) -> Hook | None:
    own = getattr(layer, "__dict__", {})
    hook = own.get("_conv_forward") or getattr(own.get("forward"), "__self__", None)
    return hook if isinstance(hook, Hook) else None
