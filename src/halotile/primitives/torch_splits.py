"""Saves the copy that joins the gradients of ``chunk`` or ``split``, where they already lie side by side.

The gradient of a split is a concatenation. Just before that runs, and so after every hook on the parts and
every sum into them, a hook wraps the first gradient in a tensor that answers ``cat`` itself: with a view if
the gradients are neighbouring slices of one array, and otherwise with torch's own copy.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from halotile.runtime.frameworks import torch_private
from halotile.runtime.frameworks.torch import has_memory

_SPLITS = ("SplitBackward0", "SplitWithSizesBackward0")
LEAST_BYTES = 2**26  # For fewer, the copy is too quick to be worth the hook's host time.


def places_in_split(parts: Sequence[Tensor], cotangent: Tensor) -> tuple[int, ...] | None:
    """For a backward pass: which result of one split each part is. That split is then given the hook."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or torch_private.is_intercepted():
        return None
    if type(parts[0]) is not Tensor or parts[0].nbytes * len(parts) < LEAST_BYTES:
        return None
    node, places = parts[0].grad_fn, tuple(part.output_nr for part in parts)
    if node is None or node.name() not in _SPLITS or any(part.grad_fn is not node for part in parts):
        return None
    if sorted(places) != list(range(len(parts))) or not (has_memory(parts[0]) and has_memory(cotangent)):
        return None
    if __name__ not in node.metadata:
        node.metadata[__name__] = node.register_prehook(_wrap_first)
    return places


def _wrap_first(gradients: Sequence[Any]) -> tuple[Any, ...] | None:
    if torch.is_grad_enabled() or not all(type(own) is Tensor for own in gradients):
        return None
    whole = gradients[0]._base
    if whole is None or any(own._base is not whole for own in gradients) or not has_memory(gradients[0]):
        return None
    if whole.dtype is not gradients[0].dtype:  # Such as the real parts of a complex array.
        return None
    return _FirstPart(gradients[0]), *gradients[1:]


class _FirstPart(Tensor):  # type: ignore[misc]
    """To every operator but ``cat``, it is the tensor that it holds."""

    held: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held: Tensor) -> Any:
        wrapper = Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), dtype=held.dtype, device=held.device
        )
        wrapper.held = held
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator is torch.ops.aten.cat.default and type(args[0][0]) is cls:
            (first, *others), *axis = args
            if _are_slices([first.held, *others], *axis):
                return first.held._base.detach()  # Nothing else holds this one, so a leaf need not copy it.
        args, kwargs = tree_map_only(cls, lambda wrapper: wrapper.held, (args, kwargs or {}))
        return operator(*args, **kwargs)


def _are_slices(parts: Sequence[Tensor], axis: int = 0) -> bool:
    """Whether these views of one array are, in order, its equal slices."""
    whole, shape = parts[0]._base, list(parts[0].shape)
    strides, each = whole.stride(), shape[axis]
    shape[axis] *= len(parts)
    return list(whole.shape) == shape and all(
        (part.shape, part.stride(), part.storage_offset())
        == (parts[0].shape, strides, whole.storage_offset() + n * each * strides[axis])
        for n, part in enumerate(parts)
    )
