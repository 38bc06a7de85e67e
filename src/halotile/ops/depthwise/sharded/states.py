"""The final states of a causal convolution of a DTensor."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial
from torch.nn import functional

from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.serving.standard import gated
from halotile.ops.depthwise.sharded.lines import overlap
from halotile.ops.depthwise.sharded.placing import division_of

_CHANNELS_ADJACENT = 0, 2, 1


def final_states(
    x: Any, gate: Tensor | None, earlier: Tensor | None, count: int, dtype: torch.dtype, out: Any
) -> Any:
    """For x as (B, D, L): the last ``count`` of [earlier or zeros, gate * x], in ``out`` if there is one.

    Each rank puts in those that it holds, and the ranks along the sequence add theirs up.
    """
    named = {"x": x, "input_gate": gate, "states": earlier}
    given = {name: tensor for name, tensor in named.items() if tensor is not None}
    division, length = division_of(Options(), x.device_mesh, given), x.shape[2]
    shards = {name: division.shard_of(name, tensor) for name, tensor in given.items()}
    line, first = division.line(-1), length - count
    own = line.chunks(length)[line.place] if line else range(length)
    held = overlap(own, range(first, length))
    tail = slice(held.start - own.start, None)
    tokens = gated(shards["x"][..., tail], None if gate is None else shards["input_gate"][..., tail])
    before = held.start - first if held else 0
    part = functional.pad(tokens.to(dtype), (before, count - before - len(held)))
    if earlier is not None:  # The first rank puts in what is left of them.
        kept = shards["states"][..., count if line and line.place else length :]
        part = part + functional.pad(kept.to(dtype), (0, count - kept.shape[2]))
    shape = *x.shape[:2], count
    last = division.whole(part, division.placements("states", 3, Partial()), shape, _CHANNELS_ADJACENT)
    last = last.redistribute(placements=division.placements("states", 3))
    return last if out is None else out.copy_(last if isinstance(out, DTensor) else last.full_tensor())
