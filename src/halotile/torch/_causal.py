"""causal-conv1d's functions, and packed sequences."""

from typing import Any, Literal

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime.frameworks.torch import check_storage
from halotile.torch import _eager, _library
from halotile.torch._layout import from_canonical, to_canonical

_INDEX_TYPES = (torch.int32, torch.int64)
_ACTIVATIONS = (None, "silu", "swish")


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
    if not torch.compiler.is_compiling() and type(given) in (Tensor, torch.nn.Parameter):
        check_storage(given, name)
    if given.device != x.device:
        raise ArgumentValueError(
            f"{name} is on {given.device} but x is on {x.device}; move them to one device"
        )


def checked_reach(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, dilation: int
) -> int:
    """The earlier tokens that a filter spans, once the common arguments are checked."""
    check("x", x, x, ("B", "D", "L"))
    check("weight", weight, x, (x.shape[1], "K"))
    if bias is not None:
        check("bias", bias, x, (x.shape[1],))
    if activation not in _ACTIVATIONS:
        raise ArgumentValueError(f"activation={activation!r} must be None, 'silu' or 'swish'")
    if not isinstance(dilation, int) or dilation < 1 or weight.shape[1] < 1:
        raise ArgumentValueError(
            f"dilation={dilation!r} and K={weight.shape[1]} must be integers of 1 or more"
        )
    return (weight.shape[1] - 1) * dilation  # type: ignore[no-any-return]


def checked_ids(seq_idx: Tensor | None, x: Tensor) -> Tensor | None:
    if seq_idx is None:
        return None
    check("seq_idx", seq_idx, x, (x.shape[0], x.shape[2]), is_index=True)
    if seq_idx.dtype is torch.int32:
        return seq_idx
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
        activation: None, "silu" or "swish".
        dilation: The distance between taps.
    """
    reach = checked_reach(x, weight, bias, activation, dilation)
    for name, states in (("initial_states", initial_states), ("final_states_out", final_states_out)):
        if states is not None:
            check(name, states, x, (*x.shape[:2], reach))
    seq_idx = checked_ids(seq_idx, x)
    if seq_idx is None and initial_states is None:
        y = _eager.convolve(x, weight, bias, (1, "causal", dilation, activation, "BDL"), "causal_conv1d_fn")
    else:
        settings = 1, reach, 0, dilation, activation is not None, "causal_conv1d_fn"
        y = _library.convolve(x, weight, bias, seq_idx, initial_states, None, *settings)
    if not return_final_states:
        return y
    dtype = _state_type(x, initial_states)
    if x.shape[2] < reach:
        x = torch.cat([x.new_zeros(*x.shape[:2], reach) if initial_states is None else initial_states, x], 2)
    last = x[..., x.shape[2] - reach :]
    if final_states_out is None:
        return y, last.mT.to(dtype, copy=True, memory_format=torch.contiguous_format).mT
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
        activation: None, "silu" or "swish".
        cache_seqlens: (B,). Makes the state a ring, where token i goes to (n + i) mod S. It is not advanced.
        conv_state_indices: (B,) rows of a pool of states. One outside it gives zeros, and writes nothing.
        dilation: The distance between taps.
    """
    arrays = x, weight, bias, cache_seqlens, conv_state_indices, conv_state
    options = 1, "causal", dilation, "silu" if activation else None, "BDL"
    can_repeat = type(dilation) is int and activation in _ACTIVATIONS and not torch.compiler.is_compiling()
    if can_repeat and (y := _eager.repeat_update(arrays, options)) is not None:
        return y
    tokens = x[..., None] if isinstance(x, Tensor) and x.ndim == 2 else x
    reach = checked_reach(tokens, weight, bias, activation, dilation)
    check(
        "conv_state", conv_state, x, (x.shape[0] if conv_state_indices is None else "rows", x.shape[1], "S")
    )
    if conv_state.shape[2] < reach:
        raise ArgumentValueError(f"conv_state holds {conv_state.shape[2]} tokens; the filter needs {reach}")
    for name, given in (("cache_seqlens", cache_seqlens), ("conv_state_indices", conv_state_indices)):
        if given is not None:
            check(name, given, x, (x.shape[0],), is_index=True)
    if (
        cache_seqlens is not None
        and conv_state_indices is not None
        and cache_seqlens.dtype != conv_state_indices.dtype
    ):
        cache_seqlens, conv_state_indices = cache_seqlens.long(), conv_state_indices.long()
    inputs = tokens, conv_state, weight, bias, cache_seqlens, conv_state_indices
    if torch.is_grad_enabled() and (wanting := [t for t in inputs[:4] if t is not None and t.requires_grad]):
        with torch.no_grad():
            y = _library.update(*inputs, dilation, activation is not None)
        y = _library.NoGradient.apply(y, *wanting)
    else:
        y = _library.update(*inputs, dilation, activation is not None)
        if can_repeat and x.is_cuda:
            _eager.learn_update(arrays, options, tokens, y)
    return y if x.ndim == 3 else y[..., 0]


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
    return bool(tensor.is_cpu and not torch.compiler.is_compiling())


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
        activation: None, "silu" or "swish".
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
    own = to_canonical(x, layout)
    reach, length = checked_reach(own, weight, bias, activation, dilation), own.shape[2]
    check("cu_seqlens", cu_seqlens, x, ("S + 1",), is_index=True)
    assert cu_seqlens is not None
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
    settings = 1, reach, 0, dilation, activation is not None, "packed_causal_conv1d"
    y = _library.convolve(own, weight, bias, ids[None], initial_states, owners, *settings)
    y = from_canonical(y, layout, x.ndim)
    return (y, last_tokens(own[0], starts, reach, initial_states)) if return_final_states else y
