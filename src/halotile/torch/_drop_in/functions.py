"""The functions under causal-conv1d's autograd layer, which mamba_ssm calls from its own fused passes."""

import torch
from torch import Tensor

from halotile.ops.depthwise.primitives import BACKWARD, BACKWARD_CALLER
from halotile.torch import _causal, _causal_checks, _causal_composed


def causal_conv1d_fwd_function(
    x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, initial_states: Tensor | None,
    final_states_out: Tensor | None, silu_activation: bool,
) -> Tensor:  # fmt: skip
    wanted, activation = final_states_out is not None, "silu" if silu_activation else None
    with torch.no_grad():
        result = _causal.causal_conv1d_fn(
            x, weight, bias, seq_idx, initial_states, wanted, final_states_out, activation
        )
    return result[0] if wanted else result


def causal_conv1d_bwd_function(
    x: Tensor, weight: Tensor, bias: Tensor | None, dout: Tensor, seq_idx: Tensor | None,
    initial_states: Tensor | None, dfinal_states: Tensor | None, dx: Tensor | None,
    return_dinitial_states: bool, silu_activation: bool,
) -> tuple[Tensor | None, ...]:  # fmt: skip
    ids, reach = (
        _causal_checks.checked_ids(seq_idx, x),
        _causal_checks.checked_reach(x, weight, bias, None, 1),
    )
    _causal_checks.check("dout", dout, x, x.shape)
    with torch.no_grad():
        states = (
            x.new_zeros(*x.shape[:2], reach)
            if return_dinitial_states and initial_states is None
            else initial_states
        )
        own, dweight, dbias, dstates = BACKWARD.call(
            _causal_checks.causal_options("silu" if silu_activation else None, 1),
            (dout.to(x.dtype), x, weight, bias, ids, states, None),
            caller=BACKWARD_CALLER,
        )
        if dfinal_states is not None:
            kept = min(x.shape[2], reach)
            own[..., x.shape[2] - kept :] += dfinal_states[..., reach - kept :]
            if states is not None:
                dstates[..., kept:] += dfinal_states[..., : reach - kept]
        own = own if dx is None else dx.copy_(own)
    return own, dweight, dbias, dstates if return_dinitial_states else None


def causal_conv1d_update_function(
    x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor | None, silu_activation: bool,
    cache_seqlens: Tensor | None, conv_state_indices: Tensor | None,
) -> Tensor:  # fmt: skip
    activation = "silu" if silu_activation else None
    return _causal.causal_conv1d_update(
        x, conv_state, weight, bias, activation, cache_seqlens, conv_state_indices
    )


def causal_conv1d_varlen_states(x: Tensor, cu_seqlens: Tensor, state_len: int) -> Tensor:
    return _causal_composed.last_tokens(x.T, cu_seqlens, state_len)
