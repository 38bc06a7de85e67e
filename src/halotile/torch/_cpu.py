"""Sequence ids, gradients and decoding for CPU tensors, in torch's own operations, in float32 or wider."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad, silu

from halotile.ops.depthwise import OPERATION


def _wide(x: Tensor, *others: Tensor) -> list[Tensor]:
    return [
        tensor.to(torch.float64 if x.dtype is torch.float64 else torch.float32) for tensor in (x, *others)
    ]


def _taps(
    padded: Tensor, taps: int, ids: Tensor | None, stride: int, dilation: int
) -> Iterator[tuple[Tensor, Tensor | None]]:
    """For each tap: the inputs under it, as a view, and which of them count."""
    reach = (taps - 1) * dilation
    length, earlier = max(padded.shape[2] - reach, 0), None if ids is None else pad(ids, (reach, 0), value=-1)
    for start in range(0, reach + 1, dilation):
        counts = (
            None
            if ids is None or earlier is None
            else ((earlier[:, start : start + length] == ids) & (ids >= 0))[:, None]
        )
        yield padded[..., start : start + length : stride], counts


def _masked(values: Tensor, counts: Tensor | None) -> Tensor:
    return values if counts is None else values.where(counts, 0)


def _sums(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    ids: Tensor | None,
    stride: int,
    sides: tuple[int, int],
    dilation: int,
) -> Tensor:
    if ids is None:
        return OPERATION.call(
            (x, weight, bias), (stride, sides, dilation, None, "BDL"), None, is_recorded=False
        )
    total = torch.zeros_like(x) if bias is None else bias.to(x.dtype)[:, None].expand_as(x).clone()
    for k, (inputs, counts) in enumerate(_taps(pad(x, sides), weight.shape[-1], ids, stride, dilation)):
        total.addcmul_(_masked(inputs, counts), weight[:, k, None])
    return _masked(total, ids[:, None] >= 0)


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None, dilation: int, has_silu: bool
) -> Tensor:
    x, weight = _wide(x, weight)
    sums = _sums(x, weight, bias, ids, 1, ((weight.shape[-1] - 1) * dilation, 0), dilation)
    return silu(sums) if has_silu else sums


def backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None, stride: int, left: int,
    right: int, dilation: int, has_silu: bool,
) -> list[Tensor]:  # fmt: skip
    x, weight, dy = _wide(x, weight, dy)
    if has_silu:
        dy = torch.ops.aten.silu_backward(dy, _sums(x, weight, bias, ids, stride, (left, right), dilation))
    dy, taps = _masked(dy, None if ids is None else ids[:, None] >= 0), weight.shape[-1]
    padded, dweight = pad(x, (left, right)), torch.zeros_like(weight, memory_format=torch.contiguous_format)
    if not dy.numel():
        return [torch.zeros_like(x), dweight, dy.sum((0, 2))]
    if ids is None:
        settings = None, [stride], [0], [dilation], False, [0], x.shape[1], [True, True, False]
        dpadded, dweight, _ = torch.ops.aten.convolution_backward(
            dy, padded, weight.reshape(-1, 1, taps), *settings
        )
    else:
        dpadded = torch.zeros_like(padded)
        pairs = zip(
            *(_taps(tensor, taps, ids, stride, dilation) for tensor in (padded, dpadded)), strict=True
        )
        for k, ((inputs, counts), (target, _)) in enumerate(pairs):
            dweight[:, k] = _masked(inputs * dy, counts).sum((0, 2))
            target += _masked(dy * weight[:, k, None], counts)
    return [dpadded[..., left : left + x.shape[2]], dweight.contiguous(), dy.sum((0, 2))]


def update(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, counts: Tensor | None,
    indices: Tensor | None, dilation: int, has_silu: bool,
) -> Tensor:  # fmt: skip
    rows = torch.arange(len(x)) if indices is None else indices.long()
    live, (length, tokens) = (rows >= 0) & (rows < len(state)), (state.shape[2], x.shape[2])
    rows, channels = rows[live, None, None], torch.arange(x.shape[1])[:, None]
    # A ring's oldest entry is the one that the next token will take.
    head = 0 if counts is None else counts[live, None, None].long()
    slots = (head + torch.arange(length + tokens)) % max(length, 1)
    joined = torch.cat([state[rows, channels, slots[..., :length]].double(), x[live].double()], 2)
    y = torch.zeros_like(x)
    y[live] = forward(joined.to(_wide(x)[0].dtype), weight, bias, None, dilation, has_silu)[..., length:].to(
        x.dtype
    )
    state[rows, channels, slots[..., :length] if counts is None else slots[..., tokens:]] = joined[
        ..., tokens:
    ].to(state.dtype)
    return y
