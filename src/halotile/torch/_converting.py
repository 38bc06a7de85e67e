"""Taking a model's depthwise layers, giving them back, and saying which are which."""

import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from torch import nn

from halotile.errors import ArgumentTypeError
from halotile.torch._hooks import give_back, hook_of, take
from halotile.torch._kinds import KINDS, kind_of
from halotile.torch._layer import LAYERS

Model = TypeVar("Model")
Filter = Callable[[str, nn.Module], bool]

_CONVOLUTIONS = tuple(kind.layer for kind in KINDS)
_INSTEAD = "use install_as_causal_conv1d() or `halotile run` for causal_conv1d, or intercept() for F.conv1d"


class Row(NamedTuple):
    name: str
    taken: bool  # Whether it runs on halotile, or would after ``convert``.
    reason: str
    calls: int | None  # Since ``convert``, outside torch.compile. None for a layer that is not converted.


class Survey(list[Row]):
    """A row for each convolution layer."""

    def __str__(self) -> str:
        width = max((len(row.name) for row in self), default=0)
        lines = [f"{row.name:<{width}}  {'taken' if row.taken else 'left ':<5}  {row.reason}" for row in self]
        return "\n".join(
            [*lines, f"{sum(row.taken for row in self)} of {len(self)} convolution layers are taken."]
        )

    __repr__ = __str__


def convert(model: Model, *, only: Filter | None = None, contiguous: bool = False) -> Model:
    """Make every depthwise layer, transposed or not, run on halotile, in place, and return the model.

    Each layer stays the same object of the same class, so its parameters, its hooks and an optimiser's
    references all hold. ``survey`` tells which layers are taken, and why.

    Args:
        model: Any ``nn.Module``.
        only: Given a layer's name and the layer, it says whether to take it.
        contiguous: Copy the result of each ``nn.Conv1d`` to the memory order that torch gives, for code that
            calls ``view`` on it. By default it keeps its input's order. Other layers always give torch's.
    """
    if only is not None and not callable(only):
        raise ArgumentTypeError(f"only={only!r} must be a function of a name and a layer")
    layers = _layers(model)
    taken = [
        name for name, layer in layers.items() if not _obstacle(layer) and (only is None or only(name, layer))
    ]
    for name in taken:
        if not issubclass(type(layers[name]), LAYERS):
            take(layers[name], contiguous)
    if not taken:
        warnings.warn(
            "halotile.torch.convert took no layer, and changed nothing; survey(model) says why", stacklevel=2
        )
    if bypassed := [name for name in taken if _may_be_bypassed(model, name)]:
        warnings.warn(
            f"halotile.torch.convert took {bypassed[0]} and {len(bypassed) - 1} more layers that the model "
            f"may never call, since it reads their weights itself; {_INSTEAD}",
            stacklevel=2,
        )
    return model


def revert(model: Model) -> Model:
    """Undo ``convert``, in place. halotile's own layers become torch's too, unless they are causal."""
    for layer in _layers(model).values():
        give_back(layer)
        if type(layer) in LAYERS and layer.padding != "causal":
            layer.__class__ = kind_of(type(layer)).layer
    return model


def survey(model: Any) -> Survey:
    """Which convolution layers ``convert`` takes, and why. After a run, also those that were never called."""
    rows = Survey()
    for name, layer in _layers(model).items():
        kind, hook, obstacle = kind_of(type(layer)), hook_of(layer), _obstacle(layer)
        if obstacle:
            reason = obstacle
        elif hook and hook.calls:
            reason = f"converted, and called {hook.calls:,} times"
        elif _may_be_bypassed(model, name):
            reason = f"depthwise, but the model reads its weights itself and may never call it; {_INSTEAD}"
        elif hook:
            instead = (
                _INSTEAD if kind.layer is nn.Conv1d else f"use intercept() for F.{kind.function.__name__}"
            )
            reason = f"converted, but not called so far. If the model has run, {instead}"
        else:
            reason = f"a {kind.name}" if isinstance(layer, LAYERS) else "depthwise, and not converted yet"
        rows.append(Row(name, not obstacle, reason, hook.calls if hook else None))
    return rows


def _layers(model: Any) -> dict[str, Any]:
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; pass an nn.Module")
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, _CONVOLUTIONS)}


def _obstacle(layer: Any) -> str | None:
    """Why it can't be taken."""
    if issubclass(type(layer), LAYERS):
        return None
    if layer.groups != layer.in_channels or layer.groups == 1:
        if not layer.in_channels:
            return "lazy; run it once first"
        return f"not depthwise: groups={layer.groups} for {layer.in_channels} input channels"
    if any(not parameter.is_floating_point() for parameter in layer.parameters(recurse=False)):
        return "its weights are not real floats"
    if _has_its_own_way(layer):
        function = kind_of(type(layer)).function.__name__
        return f"{type(layer).__name__} convolves in its own way; if that is F.{function}, use intercept()"
    return None


def _has_its_own_way(layer: Any) -> bool:
    """Whether the method that a hook would replace is not torch's, or is not reached."""
    kind = kind_of(type(layer))
    method = "forward" if kind.is_transposed else "_conv_forward"
    is_patched = method in vars(layer) and not hook_of(layer)
    is_overridden = getattr(type(layer), method) is not getattr(kind.layer, method)
    return is_patched or is_overridden or not _reaches_conv_forward(type(layer), kind.layer)


def _reaches_conv_forward(subclass: type, plain: type) -> bool:
    """Going by the names in a subclass's code: it calls that method, or a ``forward`` of a base class."""
    own_classes = [base for base in subclass.__mro__ if base not in plain.__mro__]
    if not any("forward" in vars(base) for base in own_classes):
        return True
    members = (
        inspect.unwrap(member)
        for base in own_classes
        for member in vars(base).values()
        if inspect.isfunction(member)
    )
    return any({"forward", "_conv_forward"} & set(member.__code__.co_names) for member in members)


def _may_be_bypassed(model: Any, name: str) -> bool:
    """Whether the code of the layer's owner knows causal_conv1d, which takes a weight and not a layer."""
    if not isinstance(model.get_submodule(name), nn.Conv1d):
        return False
    owner = model.get_submodule(name.rpartition(".")[0])
    return "causal_conv1d_fn" in getattr(sys.modules.get(type(owner).__module__), "__dict__", {})
