"""Prefill as a convolution with sequence ids, and torch's operators for the states.

That takes more launches than ``PREFILL``, but it has gradients, and every tool of torch's can see into it.
"""

from typing import Any

import torch
from torch import Tensor

from halotile.ops.depthwise.gated.primitives import GATED_CONVOLVE
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.prefill import Arrays, PrefillOptions, final_state_type
from halotile.ops.depthwise.primitives import CONVOLVE
from halotile.ops.depthwise.serving.standard import gated, read_slots, write_live
from halotile.primitives.torch_bridge import is_distributed
from halotile.runtime.frameworks.torch import TORCH_DTYPES, dtype_of
from halotile.torch._causal_checks import causal_options, check_is_not_freed


def convolve(options: Options, operands: tuple[Any, ...], gates: tuple[Any, ...], caller: str) -> Tensor:
    if all(gate is None for gate in gates):
        return CONVOLVE.call(options, operands, None, caller)[0]
    return GATED_CONVOLVE.call(options, (*operands, *gates), None, caller)[0]


def rows(options: Options, given: Arrays, out: Tensor | None, caller: str) -> tuple[Tensor, Tensor]:
    """Each row is a sequence. Gives the result and the final states, which go to ``out`` if there is one."""
    x, earlier = given.x, given.initial_states
    if out is earlier and earlier is not None and torch.is_grad_enabled():
        earlier = earlier.clone()  # The backward pass needs them as they are now.
    y = convolve(options, (x, given.weight, given.bias, given.seq_idx, earlier, None), given.gates, caller)
    reach = (given.weight.shape[1] - 1) * options.dilation
    if is_distributed(x):
        from halotile.ops.depthwise.sharded.states import final_states  # It loads torch.distributed.

        return y, final_states(x, given.input_gate, earlier, reach, _state_type(x, earlier), out)
    first = 0 if x.shape[2] < reach else x.shape[2] - reach
    last = gated(x[..., first:], None if given.input_gate is None else given.input_gate[..., first:])
    if x.shape[2] < reach:
        before = x.new_zeros(*x.shape[:2], reach) if earlier is None else earlier
        last = torch.cat([before, last], 2)[..., x.shape[2] :]
    if out is None:
        return y, last.mT.to(_state_type(x, earlier), copy=True, memory_format=torch.contiguous_format).mT
    check_is_not_freed("final_states_out", out)
    return y, out.copy_(last)


def packed(options: PrefillOptions, given: Arrays, caller: str) -> tuple[Tensor, Tensor | None]:
    """Gives the result, and the final states if they are to be returned."""

    def batched(tensor: Any) -> Any:
        return tensor if tensor is None or tensor.ndim == 3 else tensor[None]

    def by_channel(tensor: Any) -> Any:
        return tensor if tensor is None else tensor[0] if options.layout == "BDL" else tensor[0].T

    x, gates = batched(given.x), tuple(map(batched, given.gates))
    own, gate = by_channel(x), by_channel(gates[0])
    starts, earlier, pool = given.cu_seqlens.contiguous(), given.initial_states, given.state_pool
    count, reach = starts.shape[0] - 1, (given.weight.shape[1] - 1) * options.dilation
    tokens = torch.arange(own.shape[1], dtype=starts.dtype, device=x.device)
    # Tokens before the first sequence and after the last both come to -1.
    ids = torch.searchsorted(starts, tokens, right=True, out_int32=True) % (count + 1) - 1
    if pool is not None:
        slots = torch.arange(count, device=x.device) if given.state_indices is None else given.state_indices
        held, is_live = read_slots(pool.detach()[..., :reach], slots)
        ids = torch.where(torch.cat([is_live.new_zeros(1), is_live])[ids + 1], ids, -1)
        if given.has_initial_state is not None:
            earlier = torch.where((is_live & given.has_initial_state.bool())[:, None, None], held, 0)
    operands = x, given.weight, given.bias, ids[None], earlier, None if earlier is None else starts.long()
    y = convolve(
        causal_options(options.activation, options.dilation, options.layout), operands, gates, caller
    )
    y = y if given.x.ndim == 3 else y[0]
    if pool is not None:
        with torch.no_grad():
            write_live(pool, slots, is_live, last_tokens(own, starts, reach, earlier, gate))
    if not options.returns_states:
        return y, None
    return y, last_tokens(own, starts, reach, earlier, gate).to(_state_type(x, earlier))


def last_tokens(
    x: Tensor, cu_seqlens: Tensor, count: int, earlier: Tensor | None = None, gate: Tensor | None = None
) -> Tensor:
    """For x as (D, T): the last ``count`` of [earlier or zeros, gated sequence], as (sequences, D, count)."""
    ends = cu_seqlens.long().clamp(0, x.shape[1])[:, None]
    at = ends[1:] - count + torch.arange(count, device=x.device)
    if x.shape[1]:
        inside = at.clamp(min=0)
        own = gated(x.T[inside], None if gate is None else gate.T[inside])
    else:
        own = x.new_zeros(*at.shape, x.shape[0])
    before: Any = 0
    if earlier is not None:
        slots = (at - ends[:-1] + count).clamp(0, max(count - 1, 0))
        before = earlier.transpose(1, 2).gather(1, slots[..., None].expand_as(own))
    return torch.where((at >= ends[:-1])[..., None], own, before).transpose(1, 2)


def _state_type(x: Tensor, earlier: Tensor | None) -> torch.dtype:
    own = final_state_type(dtype_of(x, "x"), None if earlier is None else dtype_of(earlier, "initial_states"))
    return TORCH_DTYPES[own]
