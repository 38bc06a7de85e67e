"""Taking a model's depthwise layers, giving them back, and saying which are which."""

import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from torch import nn

from halotile.errors import ArgumentTypeError
from halotile.torch._layer import DepthwiseConv1d, TakenConvolution, hook_of

Model = TypeVar("Model")
Filter = Callable[[str, nn.Module], bool]

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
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
    """Make every depthwise ``nn.Conv1d`` run on halotile, in place, and return the model.

    Each layer stays the same object of the same class, so its parameters, its hooks and an optimiser's
    references all hold. ``survey`` tells which layers are taken, and why.

    Args:
        model: Any ``nn.Module``.
        only: Given a layer's name and the layer, it says whether to take it.
        contiguous: Copy each result to the memory order that ``nn.Conv1d`` gives, for code that calls
            ``view`` on it. By default it keeps its input's order.
    """
    if only is not None and not callable(only):
        raise ArgumentTypeError(f"only={only!r} must be a function of a name and a layer")
    layers = _layers(model)
    taken = [
        name for name, layer in layers.items() if not _obstacle(layer) and (only is None or only(name, layer))
    ]
    for name in taken:
        if not issubclass(type(layers[name]), DepthwiseConv1d):
            layers[name]._conv_forward = TakenConvolution(layers[name], contiguous)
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
    """Undo ``convert``, in place. A ``DepthwiseConv1d`` becomes an ``nn.Conv1d`` too, unless it is causal."""
    for layer in _layers(model).values():
        if hook_of(layer):
            del layer._conv_forward
        elif type(layer) is DepthwiseConv1d and layer.padding != "causal":
            layer.__class__ = nn.Conv1d
    return model


def survey(model: Any) -> Survey:
    """Which convolution layers ``convert`` takes, and why. After a run, also those that were never called."""
    rows = Survey()
    for name, layer in _layers(model).items():
        hook, obstacle = hook_of(layer), _obstacle(layer)
        if obstacle:
            reason = obstacle
        elif hook and hook.calls:
            reason = f"converted, and called {hook.calls:,} times"
        elif _may_be_bypassed(model, name):
            reason = f"depthwise, but the model reads its weights itself and may never call it; {_INSTEAD}"
        elif hook:
            reason = f"converted, but not called so far. If the model has run, {_INSTEAD}"
        else:
            reason = (
                "a DepthwiseConv1d"
                if isinstance(layer, DepthwiseConv1d)
                else "depthwise, and not converted yet"
            )
        rows.append(Row(name, not obstacle, reason, hook.calls if hook else None))
    return rows


def _layers(model: Any) -> dict[str, Any]:
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"model is a {type(model).__name__}; pass an nn.Module")
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, _CONVOLUTIONS)}


def _obstacle(layer: Any) -> str | None:
    """Why it can't be taken."""
    kind = type(layer)
    if issubclass(kind, DepthwiseConv1d):
        return None
    if not issubclass(kind, nn.Conv1d):
        return f"a {kind.__name__}, and only nn.Conv1d is taken"
    if layer.groups != layer.in_channels or layer.groups == 1:
        if not layer.in_channels:
            return "lazy; run it once first"
        return f"not depthwise: groups={layer.groups} for {layer.in_channels} input channels"
    if any(not parameter.is_floating_point() for parameter in layer.parameters(recurse=False)):
        return "its weights are not real floats"
    is_patched = "_conv_forward" in vars(layer) and not hook_of(layer)
    if is_patched or kind._conv_forward is not nn.Conv1d._conv_forward or not _reaches_conv_forward(kind):
        return f"{kind.__name__} convolves in its own way; if that is F.conv1d, use intercept()"
    return None


def _reaches_conv_forward(kind: type) -> bool:
    """Going by the names in a subclass's code: it calls that method, or a ``forward`` of a base class."""
    own_classes = [base for base in kind.__mro__ if base not in nn.Conv1d.__mro__]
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
    owner = model.get_submodule(name.rpartition(".")[0])
    return "causal_conv1d_fn" in getattr(sys.modules.get(type(owner).__module__), "__dict__", {})
