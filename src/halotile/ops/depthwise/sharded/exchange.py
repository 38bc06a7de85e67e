"""Fetching runs of positions from the ranks that hold them. Gradients go back the same way.

No rank asks for anything: each works out from the shapes what the others want of it.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from halotile.ops.depthwise.serving.standard import gated
from halotile.ops.depthwise.sharded.lines import Line, overlap

_OPENED: weakref.WeakSet[Any] = weakref.WeakSet()  # Process groups.


class Fetched(NamedTuple):
    runs: list[list[Tensor]]  # For each run that this rank wanted: its pieces, in order. At least one.
    shard: Tensor  # Use these two in place of those given, so that their gradients take in the halo's.
    gate: Tensor | None


def fetch(
    line: Line, shard: Tensor, length: int, wanted: Sequence[Sequence[range]], gate: Tensor | None = None
) -> Fetched:
    """``wanted`` has every rank's runs, as positions in the whole ``length``.

    With a gate, what is sent is its product with the shard. The runs must then be of other ranks' positions.
    """
    held, place, axis = line.chunks(length), line.place, line.axis
    own = held[place]

    def parts(owner: int, taker: int) -> list[range]:
        return [overlap(run, held[owner]) for run in wanted[taker]]

    def locally(part: range) -> range:
        return range(part.start - own.start, part.stop - own.start)

    others = [n for n in range(len(held)) if n != place]
    lent = [locally(part) for n in others for part in parts(place, n) if part]
    shard, outgoing = _Lend.apply(shard, axis, lent)
    if gate is not None:
        gate, factors = _Lend.apply(gate, axis, lent)
        outgoing = gated(outgoing, factors)
    incoming = outgoing  # It is empty, if no rank wants anything of another.
    if any(run and overlap(run, held[n]) != run for n, runs in enumerate(wanted) for run in runs):
        ranks = line.ranks
        sent = [sum(map(len, parts(place, n))) for n in others]
        received = [sum(map(len, parts(n, place))) for n in others]
        incoming = _Swap.apply(outgoing, _Route(line.group, [ranks[n] for n in others], sent, received))

    # Each run starts with an empty piece. That gives every rank the same backward pass: one that only sends
    # still comes to take its gradients back, and a shard that no window meets gets zeros.
    runs, taken = [[incoming[:0].movedim(0, axis)] for _ in wanted[place]], 0
    for owner in range(len(held)):
        for pieces, part in zip(runs, parts(owner, place), strict=True):
            if part and owner == place:
                pieces.append(shard if part == own else shard.narrow(axis, part.start - own.start, len(part)))
            elif part:
                pieces.append(incoming[taken : taken + len(part)].movedim(0, axis))
                taken += len(part)
    return Fetched(runs, shard, gate)


class _Route(NamedTuple):
    group: Any
    peers: list[int]
    sent: list[int]  # Positions, for each peer.
    received: list[int]


class _Swap(torch.autograd.Function):  # type: ignore[misc]
    """At most one message to each peer and one from it. Positions are the first axis."""

    @staticmethod
    def forward(ctx: Any, outgoing: Tensor, route: _Route) -> Tensor:
        ctx.route = route
        incoming = outgoing.new_empty(sum(route.received), *outgoing.shape[1:])
        sides = (dist.irecv, incoming, route.received), (dist.isend, outgoing.contiguous(), route.sent)
        messages = [
            dist.P2POp(operation, message, peer, route.group)
            for operation, whole, sizes in sides
            for peer, message in zip(route.peers, whole.split(sizes), strict=True)
            if message.numel()
        ]
        _open(route.group, outgoing.device)
        # As one batch, since NCCL's sends wait for their receives, and a ring of single ones would hang.
        for request in dist.batch_isend_irecv(messages) if messages else ():
            request.wait()
        return incoming

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        route = ctx.route
        return _Swap.apply(gradient, route._replace(sent=route.received, received=route.sent)), None


def _open(group: Any, device: torch.device) -> None:
    """NCCL needs every rank in a group's first call, and one with an empty shard may have no message."""
    if device.type != "cpu" and group not in _OPENED:
        dist.all_reduce(torch.zeros(1, device=device), group=group)
        _OPENED.add(group)


class _Lend(torch.autograd.Function):  # type: ignore[misc]
    """The shard itself, and a copy of some parts with positions first.

    Plain slices would each cost the backward pass a tensor of zeros as large as the shard, and a sum.
    """

    @staticmethod
    def forward(ctx: Any, shard: Tensor, axis: int, parts: Sequence[range]) -> Any:
        ctx.axis, ctx.parts = axis, parts
        rows = shard.movedim(axis, 0)
        return shard.view_as(shard), torch.cat([rows[:0], *(rows[part.start : part.stop] for part in parts)])

    @staticmethod
    def backward(ctx: Any, dshard: Tensor, dparts: Tensor) -> Any:
        # The convolution made dshard for this function alone, unless a graph of the gradients holds it.
        dshard, taken = dshard.clone() if torch.is_grad_enabled() else dshard, 0
        for part in ctx.parts or [range(0)]:  # Even with none, a graph of the gradients must reach the swap.
            dpart = dparts[taken : taken + len(part)].movedim(0, ctx.axis)
            dshard.narrow(ctx.axis, part.start, len(part)).add_(dpart)
            taken += len(part)
        return dshard, None, None
