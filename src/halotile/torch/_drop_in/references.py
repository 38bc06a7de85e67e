"""causal-conv1d's reference functions. They use torch's operators alone, so they can judge the kernels."""

import itertools
from typing import Any

import torch
from torch import Tensor

from halotile.ops.depthwise import standard
from halotile.torch._causal_checks import causal_options


def causal_conv1d_ref(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, initial_states: Tensor | None = None,
    return_final_states: bool = False, final_states_out: Tensor | None = None, activation: str | None = None,
) -> Any:  # fmt: skip
    """``causal_conv1d_fn`` without ``seq_idx``."""
    (y,) = standard.convolve(causal_options(activation, 1), x, weight, bias, states=initial_states)
    if not return_final_states:
        return y
    if initial_states is None:
        initial_states = x.new_zeros(*x.shape[:2], weight.shape[1] - 1)
    last = torch.cat([initial_states, x], 2)[..., x.shape[2] :].to(x.dtype)
    return y, last if final_states_out is None else final_states_out.copy_(last)


def causal_conv1d_update_ref(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None,
    cache_seqlens: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """``causal_conv1d_update`` without ``conv_state_indices``."""
    return standard.update(causal_options(activation, 1), x, weight, bias, cache_seqlens, None, conv_state)[0]


def causal_conv1d_varlen_states_ref(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    """For x as (T, D): the last ``state_len`` of [zeros, sequence], as (sequences, D, state_len)."""
    states = x.new_zeros(len(cu_seqlens) - 1, state_len, x.shape[1])
    for index, (start, end) in enumerate(itertools.pairwise(cu_seqlens.tolist())):
        kept = min(end - start, state_len)
        states[index, state_len - kept :] = x[end - kept : end]
    return states.transpose(1, 2)
