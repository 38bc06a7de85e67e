"""Recognising a repeated call with torch.compile's guards, in a tenth of the time that Python needs."""

from collections.abc import Callable, Sequence
from typing import Any

from halotile.runtime.view import VECTOR_BYTES

Matcher = Callable[[Sequence[Any]], list[int] | None]


def bytes_reached(tensor: Any) -> int:
    """From the start of its storage to the end of its last element."""
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (tensor.storage_offset() + last + 1) * tensor.itemsize  # type: ignore[no-any-return]


def matcher(tensors: Sequence[Any], is_watched: Callable[[], bool]) -> Matcher | None:
    """None where this version of torch lacks the guards, which it keeps private."""
    import torch

    present = [tensor for tensor in tensors if tensor is not None]
    try:
        # They compare type, dtype, device, shape, strides, requires_grad and dispatch keys. The keys cover
        # autocast, inference mode, and lazily negated or conjugated views.
        guards = torch._C._dynamo.guards.TensorGuards
        check = guards(*present, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    except (AttributeError, TypeError):
        return None
    count, has_gradients = len(present), torch.is_grad_enabled
    had_gradients = has_gradients()
    phases = [None if tensor is None else tensor.data_ptr() % VECTOR_BYTES for tensor in tensors]
    extents = [(t.itemsize, bytes_reached(t) - t.storage_offset() * t.itemsize) for t in present]

    def match(given: Sequence[Any]) -> list[int] | None:
        present = given if count == len(given) else [tensor for tensor in given if tensor is not None]
        for tensor in present:
            if getattr(tensor, "is_nested", True):  # The guards would abort the process on one.
                return None
        if len(present) != count or not check(*present) or has_gradients() != had_gradients or is_watched():
            return None
        for tensor, (itemsize, extent) in zip(present, extents):  # noqa: B905
            if tensor.untyped_storage().nbytes() < tensor.storage_offset() * itemsize + extent:
                return None  # Its memory was freed.
        pointers = []
        for tensor, phase in zip(given, phases):  # noqa: B905 (the keyword costs as much as a check)
            pointer = 0 if tensor is None else tensor.data_ptr()
            if (pointer % VECTOR_BYTES if pointer else None) != phase:
                return None
            pointers.append(pointer)
        return pointers

    return match
