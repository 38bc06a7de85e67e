"""causal-conv1d's functions, and packed sequences."""

from typing import Any, Literal

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.common.activations import ACTIVATIONS
from halotile.ops.depthwise.decoding import UPDATE
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import CONVOLVE
from halotile.primitives.torch_bridge import is_being_exported
from halotile.runtime.frameworks.torch import check_storage, has_memory
from halotile.torch._released import NoGradient

_INDEX_TYPES = (torch.int32, torch.int64)
_PLAIN = Options(padding="causal")


def _fits(actual: tuple[Any, ...], shape: tuple[Any, ...]) -> bool:
    for size, wanted in zip(actual, shape, strict=False):
        if type(wanted) is not str and size != wanted:
            return False
    return len(actual) == len(shape)


def check(name: str, given: Any, x: Any, shape: tuple[Any, ...], is_index: bool = False) -> None:
    """A size that is a name may be anything."""
    if not isinstance(given, Tensor):
        raise ArgumentTypeError(f"{name} is a {type(given).__name__}; pass a tensor")
    if given.dtype not in _INDEX_TYPES if is_index else not given.is_floating_point():
        raise ArgumentTypeError(
            f"{name} has dtype {given.dtype}; convert it to {'int32' if is_index else 'a float type'}"
        )
    if not _fits(given.shape, shape):
        raise ArgumentValueError(
            f"{name} has shape {tuple(given.shape)}; it must be ({', '.join(map(str, shape))})"
        )
    if given.device != x.device:
        raise ArgumentValueError(
            f"{name} is on {given.device} but x is on {x.device}; move them to one device"
        )


def _check_is_not_freed(name: str, given: Tensor) -> None:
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
    check("seq_idx", seq_idx, x, (x.shape[0], x.shape[2]), is_index=True)
    if seq_idx.dtype is torch.int32:
        return seq_idx
    _check_is_not_freed("seq_idx", seq_idx)
    # Kernels read 32 bits. An id's rank within its row fits those, and is equal where the id is.
    seq_idx = seq_idx.contiguous()
    ranks = torch.searchsorted(seq_idx.sort().values, seq_idx, out_int32=True)
    return ranks.masked_fill(seq_idx < 0, -1)


def _state_type(x: Tensor, earlier: Tensor | None) -> torch.dtype:
    """A final state may hold some of the earlier one, whose values can lie beyond the range of x."""
    is_wider = earlier is not None and torch.finfo(earlier.dtype).tiny < torch.finfo(x.dtype).tiny
    return earlier.dtype if earlier is not None and is_wider else x.dtype


def causal_conv1d_fn(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None, return_final_states: bool = False,
    final_states_out: Tensor | None = None, activation: str | None = None, *, dilation: int = 1,
) -> Any:  # fmt: skip
    """A causal depthwise convolution whose last tap meets the current token.

    Args:
        x: (B, D, L), with any strides. The result keeps its memory order.
        weight: (D, K).
        bias: (D,).
        seq_idx: (B, L). A tap counts only where its token has the current one's id. A negative id gives 0.
        initial_states: (B, D, R), oldest first, where R = (K - 1) * dilation. They have the first token's id.
        return_final_states: Also return the last R of [initial states or zeros, x].
        final_states_out: Where to write those.
        activation: As for ``ht.depthwise_conv1d``.
        dilation: The distance between taps.
    """
    options = causal_options(activation, dilation)
    has_states = initial_states is not None or final_states_out is not None or return_final_states
    has_plain_ids = seq_idx is None or (isinstance(seq_idx, Tensor) and seq_idx.dtype is torch.int32)
    are_tensors = isinstance(x, Tensor) and isinstance(weight, Tensor)
    # The primitive's own checks cover these calls, and a repeated one skips them.
    if not has_states and has_plain_ids and are_tensors and x.ndim == 3 and weight.ndim == 2:
        return CONVOLVE.call(options, (x, weight, bias, seq_idx, None, None), None, "causal_conv1d_fn")[0]
    reach = checked_reach(x, weight, bias, activation, dilation)
    for name, states in (("initial_states", initial_states), ("final_states_out", final_states_out)):
        if states is not None:
            check(name, states, x, (*x.shape[:2], reach))
    if final_states_out is initial_states and initial_states is not None and torch.is_grad_enabled():
        initial_states = initial_states.clone()  # The backward pass needs them as they are now.
    inputs = x, weight, bias, checked_ids(seq_idx, x), initial_states, None
    (y,) = CONVOLVE.call(options, inputs, None, "causal_conv1d_fn")
    if not return_final_states:
        return y
    dtype = _state_type(x, initial_states)
    if x.shape[2] < reach:
        x = torch.cat([x.new_zeros(*x.shape[:2], reach) if initial_states is None else initial_states, x], 2)
    last = x[..., x.shape[2] - reach :]
    if final_states_out is None:
        return y, last.mT.to(dtype, copy=True, memory_format=torch.contiguous_format).mT
    _check_is_not_freed("final_states_out", final_states_out)
    return y, final_states_out.copy_(last)


def causal_conv1d_update(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None,
    cache_seqlens: Tensor | None = None, conv_state_indices: Tensor | None = None, *, dilation: int = 1,
) -> Tensor:  # fmt: skip
    """Filter new tokens against a state, and move the state on in place. For inference: there is no gradient.

    Args:
        x: (B, D) or (B, D, T).
        conv_state: (B, D, S) with S >= (K - 1) * dilation. It becomes the last S of [state, x].
        weight: (D, K).
        bias: (D,).
        activation: As for ``ht.depthwise_conv1d``.
        cache_seqlens: (B,). Makes the state a ring, where token i goes to (n + i) mod S. It is not advanced.
        conv_state_indices: (B,) rows of a pool of states. One outside it gives zeros, and writes nothing.
        dilation: The distance between taps.
    """
    if not isinstance(x, Tensor):
        raise ArgumentTypeError(f"x is a {type(x).__name__}; pass a tensor")
    options = causal_options(activation, dilation)
    inputs = x, weight, bias, cache_seqlens, conv_state_indices, conv_state
    wanting = []
    if torch.is_grad_enabled():
        for tensor in (x, weight, bias, conv_state):
            if tensor is not None and getattr(tensor, "requires_grad", False):
                wanting.append(tensor)
    if not wanting:
        return UPDATE.call(options, inputs, None, "causal_conv1d_update")[0]
    with torch.no_grad():
        (y,) = UPDATE.call(options, inputs, None, "causal_conv1d_update")
    return y if is_being_exported() else NoGradient.apply(y, *wanting)


def last_tokens(x: Tensor, cu_seqlens: Tensor, count: int, earlier: Tensor | None = None) -> Tensor:
    """For x as (D, T): the last ``count`` of [earlier or zeros, sequence], as (sequences, D, count)."""
    ends = cu_seqlens.long().clamp(0, x.shape[1])[:, None]
    at = ends[1:] - count + torch.arange(count, device=x.device)
    own = x.T[at.clamp(min=0)] if x.shape[1] else x.new_zeros(*at.shape, x.shape[0])
    before: Any = 0
    if earlier is not None:
        slots = (at - ends[:-1] + count).clamp(0, max(count - 1, 0))
        before = earlier.transpose(1, 2).gather(1, slots[..., None].expand_as(own))
    return torch.where((at >= ends[:-1])[..., None], own, before).to(_state_type(x, earlier)).transpose(1, 2)


def _can_look_at(tensor: Tensor) -> bool:
    return bool(tensor.is_cpu and not torch.compiler.is_compiling() and has_memory(tensor))


def packed_causal_conv1d(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, cu_seqlens: Tensor | None = None,
    initial_states: Tensor | None = None, return_final_states: bool = False, activation: str | None = None,
    *, dilation: int = 1, layout: Literal["BDL", "BLD"] = "BDL",
) -> Any:  # fmt: skip
    """``causal_conv1d_fn`` over sequences that lie end to end, each with its own states.

    Args:
        x: (D, T) or (1, D, T); with ``layout="BLD"``, (T, D) or (1, T, D).
        weight: (D, K).
        bias: (D,).
        cu_seqlens: (S + 1,), rising: where each sequence starts, then where the last ends. Sequences may be
            empty. Tokens of no sequence give 0. On a GPU its values are not checked, since that would wait.
        initial_states: (S, D, (K - 1) * dilation), oldest first.
        return_final_states: Also return each sequence's final state, of that shape.
        activation: As for ``ht.depthwise_conv1d``.
        dilation: The distance between taps.
        layout: Names the axes of x and of the result.
    """
    if (
        layout not in ("BDL", "BLD")
        or not isinstance(x, Tensor)
        or x.shape[:-2] not in ((), (1,))
        or x.ndim < 2
    ):
        raise ArgumentValueError("x must be a tensor of (D, T) or (1, D, T), or of (T, D) with layout='BLD'")
    batched = x if x.ndim == 3 else x[None]
    own = batched if layout == "BDL" else batched.transpose(1, 2)
    reach, length = checked_reach(own, weight, bias, activation, dilation), own.shape[2]
    check("cu_seqlens", cu_seqlens, x, ("S + 1",), is_index=True)
    assert cu_seqlens is not None
    _check_is_not_freed("cu_seqlens", cu_seqlens)
    starts, count = cu_seqlens.contiguous(), cu_seqlens.shape[0] - 1
    if count < 0 or (
        _can_look_at(starts) and (starts[0] < 0 or starts[-1] > length or (starts[1:] < starts[:-1]).any())
    ):
        raise ArgumentValueError(f"cu_seqlens must rise from 0 or more to at most the {length} tokens of x")
    if initial_states is not None:
        check("initial_states", initial_states, x, (count, own.shape[1], reach))
    tokens = torch.arange(length, dtype=starts.dtype, device=x.device)
    # Tokens before the first sequence and after the last both come to -1.
    ids = torch.searchsorted(starts, tokens, right=True, out_int32=True) % (count + 1) - 1
    owners = None if initial_states is None else starts.long()
    inputs = batched, weight, bias, ids[None], initial_states, owners
    (y,) = CONVOLVE.call(causal_options(activation, dilation, layout), inputs, None, "packed_causal_conv1d")
    y = y if x.ndim == 3 else y[0]
    return (y, last_tokens(own[0], starts, reach, initial_states)) if return_final_states else y
