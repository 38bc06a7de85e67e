"""A gated or speculative decoding step in torch's own operators, as in ops/depthwise/standard.py."""

import torch
from torch import Tensor

from halotile.ops.depthwise import standard
from halotile.ops.depthwise.options import Options


def full_update(
    options: Options, x: Tensor, weight: Tensor, bias: Tensor | None, counts: Tensor | None,
    indices: Tensor | None, state: Tensor, accepted: Tensor | None, input_gate: Tensor | None,
    output_gate: Tensor | None, residual: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    # The wider type keeps the result from being rounded before its gate.
    wide = torch.promote_types(x.dtype, torch.float32)
    inputs = gated(x, input_gate).to(wide)
    if accepted is None:
        (y,) = standard.update(options, inputs, weight, bias, counts, indices, state)
    else:
        tokens = inputs if x.ndim == 3 else inputs[..., None]
        y = _speculate(options, tokens, weight, bias, indices, state, accepted).reshape(x.shape)
    y = y if output_gate is None else y * output_gate.to(wide)
    return [(y if residual is None else y + residual.to(wide)).to(x.dtype)]


def gated(x: Tensor, gate: Tensor | None) -> Tensor:
    if gate is None:
        return x
    # torch rounds a product of one type just so, with no wider copies.
    wide = x.dtype if gate.dtype == x.dtype else torch.promote_types(x.dtype, torch.float32)
    return (x.to(wide) * gate.to(wide)).to(x.dtype)


def write_live(pool: Tensor, slots: Tensor, is_live: Tensor, states: Tensor) -> None:
    """Into the first entries of the live sequences' slots, with no shape that depends on a value.

    The others write the first live one's state again, or else leave a slot as it is.
    """
    if pool.shape[0] and slots.shape[0]:
        own = torch.where(is_live, torch.arange(slots.shape[0], device=slots.device), is_live.int().argmax())
        slots, entries = slots.long().clamp(0, pool.shape[0] - 1)[own], states.shape[2]
        kept = pool[slots, :, :entries]
        pool[slots, :, :entries] = torch.where(is_live[own, None, None], states[own].to(pool.dtype), kept)


def read_slots(pool: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    """Each slot's state, and whether the pool has that slot. If not, the state means nothing."""
    is_live = (slots >= 0) & (slots < pool.shape[0])
    if not pool.shape[0]:
        return pool.new_zeros(slots.shape[0], *pool.shape[1:]), is_live
    return pool[slots.long().clamp(0, pool.shape[0] - 1)], is_live


def _speculate(
    options: Options, x: Tensor, weight: Tensor, bias: Tensor | None, indices: Tensor | None, state: Tensor,
    accepted: Tensor,
) -> Tensor:  # fmt: skip
    reach = options.window(int(weight.shape[1])).left
    slots = torch.arange(x.shape[0], device=x.device) if indices is None else indices
    own, is_live = read_slots(state, slots)
    fitting = accepted.long().clamp(1, state.shape[2] - reach + 1)
    is_live = is_live & (fitting == accepted)
    entries = fitting[:, None, None] - 1 + torch.arange(reach, device=x.device)
    joined = torch.cat([own.gather(2, entries.expand(-1, x.shape[1], -1)), x], 2)
    (y,) = standard.convolve(options, joined, weight, bias)
    write_live(state, slots, is_live, joined[..., 1:])
    return torch.where(is_live[:, None, None], y[..., reach:], 0)
