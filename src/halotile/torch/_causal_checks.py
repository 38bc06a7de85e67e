"""The checks of the causal functions' arguments."""

from typing import Any

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.common.activations import ACTIVATIONS
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.prefill import Arrays
from halotile.ops.depthwise.problem import Gates
from halotile.ops.depthwise.standard import narrow_ids
from halotile.primitives.torch_bridge import are_replicated, is_distributed
from halotile.runtime.frameworks.torch import check_storage, has_memory

_INDEX_TYPES = (torch.int32, torch.int64)
_FLAG_TYPES = (torch.bool, torch.uint8, *_INDEX_TYPES)
_PLAIN = Options(padding="causal")


def _fits(actual: tuple[Any, ...], shape: tuple[Any, ...]) -> bool:
    for size, wanted in zip(actual, shape, strict=False):
        if type(wanted) is not str and size != wanted:
            return False
    return len(actual) == len(shape)


def check(name: str, given: Any, x: Any, shape: tuple[Any, ...], types: tuple[Any, ...] = ()) -> None:
    """A size that is a name may be anything. With no types, any float will do."""
    if not isinstance(given, Tensor):
        raise ArgumentTypeError(f"{name} is a {type(given).__name__}; pass a tensor")
    if given.dtype not in types if types else not given.is_floating_point():
        wanted = str(types[0]).removeprefix("torch.") if types else "a float type"
        raise ArgumentTypeError(f"{name} has dtype {given.dtype}; convert it to {wanted}")
    if not _fits(given.shape, shape):
        raise ArgumentValueError(
            f"{name} has shape {tuple(given.shape)}; it must be ({', '.join(map(str, shape))})"
        )
    if given.device != x.device:
        raise ArgumentValueError(
            f"{name} is on {given.device} but x is on {x.device}; move them to one device"
        )


def check_is_not_freed(name: str, given: Tensor) -> None:
    """For a tensor that torch's own operators get first. They would crash."""
    if not torch.compiler.is_compiling() and not torch.jit.is_tracing() and has_memory(given):
        check_storage(given, name)


def checked_reach(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, dilation: int
) -> int:
    """The earlier tokens that a filter spans, once the common arguments are checked."""
    check("x", x, x, ("B", "D", "L"))
    check("weight", weight, x, (x.shape[1], "K"))
    if bias is not None:
        check("bias", bias, x, (x.shape[1],))
    if weight.shape[1] < 1:
        raise ArgumentValueError(f"weight has shape {tuple(weight.shape)}; K must be 1 or more")
    return (weight.shape[1] - 1) * causal_options(activation, dilation).dilation  # type: ignore[no-any-return]


def causal_options(activation: str | None, dilation: int, layout: str = "BDL") -> Options:
    if activation is None and type(dilation) is int and dilation == 1 and layout == "BDL":
        return _PLAIN
    if not (activation is None or (isinstance(activation, str) and activation in ACTIVATIONS)):
        raise ArgumentValueError(
            f"activation={activation!r} must be None, {', '.join(map(repr, ACTIVATIONS))}"
        )
    if not isinstance(dilation, int) or dilation < 1:
        raise ArgumentValueError(f"dilation={dilation!r} must be an integer of 1 or more")
    return Options(1, "causal", dilation, activation, layout)


def checked_ids(seq_idx: Tensor | None, x: Tensor) -> Tensor | None:
    if seq_idx is None:
        return None
    check("seq_idx", seq_idx, x, (x.shape[0], x.shape[2]), _INDEX_TYPES)
    if seq_idx.dtype is torch.int32:
        return seq_idx
    if are_replicated([seq_idx]):
        return seq_idx.from_local(narrow_ids(seq_idx.to_local()), seq_idx.device_mesh, seq_idx.placements)
    if is_distributed(seq_idx):
        return seq_idx  # Each rank narrows its own, once it has their halo.
    check_is_not_freed("seq_idx", seq_idx)
    return narrow_ids(seq_idx)


def check_gates(given: Arrays) -> None:
    for name in Gates._fields:
        if (gate := getattr(given, name)) is not None:
            check(name, gate, given.x, given.x.shape)


def check_packed(
    given: Arrays, activation: str | None, dilation: int, layout: str, returns_states: bool
) -> None:
    """All but the values of the indices."""
    x = given.x
    if (
        layout not in ("BDL", "BLD")
        or not isinstance(x, Tensor)
        or x.shape[:-2] not in ((), (1,))
        or x.ndim < 2
    ):
        raise ArgumentValueError("x must be a tensor of (D, T) or (1, D, T), or of (T, D) with layout='BLD'")
    batched = x if x.ndim == 3 else x[None]
    own = batched if layout == "BDL" else batched.transpose(1, 2)
    reach, channels = checked_reach(own, given.weight, given.bias, activation, dilation), own.shape[1]
    check_gates(given)
    check("cu_seqlens", given.cu_seqlens, x, ("S + 1",), _INDEX_TYPES)
    check_is_not_freed("cu_seqlens", given.cu_seqlens)
    if (count := given.cu_seqlens.shape[0] - 1) < 0:
        raise not_rising(own.shape[2])
    if given.initial_states is not None:
        check("initial_states", given.initial_states, x, (count, channels, reach))
    for name, types in (("state_indices", _INDEX_TYPES), ("has_initial_state", _FLAG_TYPES)):
        if (index := getattr(given, name)) is not None:
            check(name, index, x, (count,), types)
            check_is_not_freed(name, index)
            if given.state_pool is None:
                raise ArgumentValueError(f"{name} is for a pool of states; pass state_pool too")
    if (pool := given.state_pool) is None:
        return
    if given.initial_states is not None or returns_states:
        raise ArgumentValueError(
            "state_pool holds both kinds of state; leave out initial_states and return_final_states"
        )
    check("state_pool", pool, x, ("slots", channels, f"{reach} or more"))
    check_is_not_freed("state_pool", pool)
    if pool.shape[2] < reach:
        raise ArgumentValueError(f"state_pool holds {pool.shape[2]} tokens a slot; the filter needs {reach}")
    if given.state_indices is None and pool.shape[0] < count:
        raise ArgumentValueError(
            f"state_pool has {pool.shape[0]} slots for {count} sequences; pass more, or state_indices"
        )


def not_rising(length: int) -> ArgumentValueError:
    return ArgumentValueError(f"cu_seqlens must rise from 0 or more to at most the {length} tokens of x")
