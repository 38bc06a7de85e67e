"""The depthwise primitives in torch's own operators, for exporters and tools that know no others.

This is the only part of the operation that imports torch, and it loads only when such a tool asks.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from halotile.ops.common.window import Window
from halotile.ops.depthwise.options import Options

_ACTIVATIONS = {
    None: lambda z: z,
    "silu": functional.silu,
    "swish": functional.silu,
    "gelu": functional.gelu,
    "relu": functional.relu,
    "relu6": functional.relu6,
}
_CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}
_TRANSPOSITIONS = {
    1: functional.conv_transpose1d,
    2: functional.conv_transpose2d,
    3: functional.conv_transpose3d,
}


def convolve(
    options: Options, x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None = None,
    states: Tensor | None = None, starts: Tensor | None = None,
) -> list[Tensor]:  # fmt: skip
    dtype, windows = x.dtype, _windows(options, weight)
    x, weight, bias, states = _alike(_to_channels_first(options, x), weight, bias, states)
    weight = weight if weight.ndim == options.rank + 2 else weight[:, None]
    if ids is not None:
        sums = _by_taps(windows[0], x, weight, bias, ids, states, starts)
    else:
        x, padding = _padded(windows, x) if states is None else (torch.cat([states, x], -1), [0])
        strides, dilations = [window.stride for window in windows], [window.dilation for window in windows]
        groups = int(x.shape[-1 - options.rank])
        sums = _CONVOLUTIONS[options.rank](x, weight, bias, strides, padding, dilations, groups)
    return [_from_channels_first(options, _ACTIVATIONS[options.activation](sums).to(dtype))]


def gated_convolve(options: Options, x: Tensor, *others: Any) -> list[Tensor]:
    *operands, input_gate, output_gate, residual = others
    (y,) = convolve(options, x if input_gate is None else (input_gate * x).to(x.dtype), *operands)
    y = y if output_gate is None else output_gate * y
    return [(y if residual is None else y + residual).to(x.dtype)]


def transpose(
    options: Options, y: Tensor, like: None, weight: Tensor, bias: Tensor | None, *absent: None
) -> list[Any]:
    dtype, windows = y.dtype, _windows(options, weight)
    y, weight, bias = _alike(_to_channels_first(options, y), weight, bias)
    weight = weight if weight.ndim == options.rank + 2 else weight[:, None]
    cropped = [min(window.left, window.right) for window in windows]  # torch crops both ends alike.
    strides, extras, dilations = map(
        options.each_axis, (options.stride, options.output_padding, options.dilation)
    )
    groups = int(y.shape[-1 - options.rank])
    x = _TRANSPOSITIONS[options.rank](y, weight, bias, strides, cropped, extras, groups, dilations)
    if any(window.left != window.right for window in windows):
        kept = [
            slice(w.left - both, both - w.right or None) for w, both in zip(windows, cropped, strict=True)
        ]
        x = x[(..., *kept)]
    return [_from_channels_first(options, x.to(dtype)), None]


def update(
    options: Options, x: Tensor, weight: Tensor, bias: Tensor | None, counts: Tensor | None,
    indices: Tensor | None, state: Tensor,
) -> list[Tensor]:  # fmt: skip
    tokens, length = x if x.ndim == 3 else x[..., None], state.shape[2]
    own = state if indices is None else state[indices.clamp(0, len(state) - 1)]
    if counts is not None:  # A ring is turned, so that its oldest entry comes first.
        own = own.gather(2, _turned(counts, length, x.device).expand_as(own))
    joined = torch.cat([own, tokens], 2)
    (y,) = convolve(options, joined, weight, bias)
    y, new = y[..., length:].to(x.dtype), joined[..., tokens.shape[2] :].to(state.dtype)
    if counts is not None:
        new = new.gather(2, _turned(-counts - tokens.shape[2], length, x.device).expand_as(new))
    if indices is not None:
        is_taken = indices == torch.arange(len(state), device=x.device)[:, None]  # (rows, B)
        new = torch.where(is_taken.any(1)[:, None, None], new[is_taken.int().argmax(1)], state)
        y = torch.where(is_taken.any(0)[:, None, None], y, 0)
    state.copy_(new)
    return [y if x.ndim == 3 else y[..., 0]]


def narrow_ids(ids: Tensor) -> Tensor:
    """Kernels read 32 bits. An id's rank within its row fits those, and is equal where the id is."""
    if ids.dtype is torch.int32:
        return ids
    ids = ids.contiguous()
    return torch.searchsorted(ids.sort().values, ids, out_int32=True).masked_fill(ids < 0, -1)


def _turned(steps: Tensor, length: int, device: torch.device) -> Tensor:
    return (steps.long()[:, None, None] + torch.arange(length, device=device)) % length


def _windows(options: Options, weight: Tensor) -> Sequence[Window]:
    return options.windows([int(taps) for taps in weight.shape[-options.rank :]])


def _padded(windows: Sequence[Window], x: Tensor) -> tuple[Tensor, list[int]]:
    """With the padding that is left to torch's convolution, which takes only zeros, alike at both ends."""
    modes = {window.boundary for window in windows} - {"zeros"}
    if not modes and all(window.left == window.right for window in windows):
        return x, [window.left for window in windows]
    sides = [side for window in reversed(windows) for side in (window.left, window.right)]
    return functional.pad(x, sides, modes.pop() if modes else "constant"), [0] * len(windows)


def _to_channels_first(options: Options, tensor: Tensor) -> Tensor:
    return tensor if options.is_channels_first else _moved(tensor, -1, -1 - options.rank)


def _from_channels_first(options: Options, tensor: Tensor) -> Tensor:
    return tensor if options.is_channels_first else _moved(tensor, -1 - options.rank, -1)


def _moved(tensor: Tensor, source: int, destination: int) -> Tensor:
    """As a permutation, which every exporter knows."""
    axes = list(range(tensor.ndim))
    axes.insert(destination % tensor.ndim, axes.pop(source))
    return tensor.permute(axes)


def _alike(*tensors: Tensor | None) -> list[Any]:
    """torch's convolution takes one type. Where they differ, it is one that loses nothing that counts."""
    dtypes = [tensor.dtype for tensor in tensors if tensor is not None]
    if len(set(dtypes)) == 1:
        return list(tensors)
    wide = torch.promote_types(dtypes[0], torch.float32)
    return [tensor if tensor is None else tensor.to(wide) for tensor in tensors]


def _by_taps(
    window: Window, x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor, states: Tensor | None,
    starts: Tensor | None,
) -> Tensor:  # fmt: skip
    dtype, wide, length = x.dtype, torch.promote_types(x.dtype, torch.float32), x.shape[2]
    padded, earlier = (
        functional.pad(x.to(wide), (window.left, 0)),
        functional.pad(ids, (window.left, 0), value=-1),
    )
    if states is not None and window.left:
        # For each token: its state, whether it has one, and its place in its sequence.
        owner, places = torch.arange(len(x), device=x.device)[:, None], torch.arange(length, device=x.device)
        has_state = ids == ids[:, :1]
        if starts is not None:
            owner, has_state = ids.long().clamp(0, len(states) - 1), ids < len(states)
            places = places - starts[owner]
    sums = 0 if bias is None else bias.to(wide)[:, None]
    for tap in range(window.taps):
        first, outside = tap * window.dilation, torch.zeros((), dtype=wide, device=x.device)
        if states is not None and window.left:
            held = states[owner, :, (places + first).clamp(0, window.left - 1)].transpose(1, 2).to(wide)
            outside = torch.where((has_state & (places + first < window.left))[:, None], held, outside)
        own = slice(first, first + length)
        sums = sums + weight[:, :, tap].to(wide) * torch.where(
            (earlier[:, own] == ids)[:, None], padded[..., own], outside
        )
    return torch.where((ids >= 0)[:, None], sums, 0).to(dtype)
