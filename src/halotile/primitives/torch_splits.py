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
LEAST_BYTES = 2**25  # A GPU copies fewer in the time that the hook takes the host.


def places_in_split(parts: Sequence[Tensor], cotangent: Tensor) -> tuple[int, ...] | None:
    """For a backward pass: which result of one split each part is. That split is then given the hook."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or torch_private.is_intercepted():
        return None
    node, places = parts[0].grad_fn, tuple(part.output_nr for part in parts)
    if node is None or node.name() not in _SPLITS or any(part.grad_fn is not node for part in parts):
        return None
    if sorted(places) != list(range(len(parts))) or not all(map(has_memory, (*parts, cotangent))):
        return None
    if sum(part.nbytes for part in parts) < LEAST_BYTES:
        return None
    if __name__ not in node.metadata:
        node.metadata[__name__] = node.register_prehook(_wrap_first)
    return places


def _wrap_first(gradients: Sequence[Any]) -> tuple[Any, ...] | None:
    if torch.is_grad_enabled() or not all(type(own) is Tensor and has_memory(own) for own in gradients):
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
        args, kwargs = tree_map_only(cls, lambda wrapper: wrapper.held, (args, kwargs or {}))
        whole = _view_of_all(*args, **kwargs) if operator is torch.ops.aten.cat.default else None
        return operator(*args, **kwargs) if whole is None else whole


def _view_of_all(parts: Sequence[Tensor], dim: int = 0) -> Tensor | None:
    """None unless they are, in order, the equal slices of a gapless array."""
    first, shape = parts[0], list(parts[0].shape)
    shape[dim] *= len(parts)
    if first.untyped_storage().nbytes() != first.nbytes * len(parts) or first.storage_offset():
        return None
    spans = ((extent - 1) * stride for extent, stride in zip(shape, first.stride(), strict=True))
    if sum(spans) + 1 != first.numel() * len(parts):
        return None
    whole = first.as_strided(shape, first.stride())
    pairs = zip(whole.chunk(len(parts), dim), parts, strict=True)
    return whole if all(own.is_set_to(part) for own, part in pairs) else None
