"""The forward, backward and decoding passes on (B, D, L) tensors, with no autograd.

CUDA tensors take the kernels, as do CPU tensors under ``emulate``. The rest is in _cpu.py.
"""

from typing import Any

import torch
from torch import Tensor

from halotile.ops.depthwise import OPERATION
from halotile.ops.depthwise.gpu_backward import BACKWARD
from halotile.ops.depthwise.problem import Options
from halotile.ops.depthwise.streaming import MEND_SEAMS, UPDATE
from halotile.runtime.device import EMULATOR
from halotile.runtime.dtypes import FLOAT32
from halotile.runtime.view import Form
from halotile.torch import _cpu
from halotile.torch._counting import COUNTS


def _has_kernels(x: Tensor) -> bool:
    return bool(x.is_cuda or EMULATOR.get())


def _order(x: Tensor) -> list[int]:
    return Form(tuple(x.shape), x.stride(), FLOAT32, 0).memory_order


def like(x: Tensor, *shape: Any) -> Tensor:
    """Gapless, in the memory order of x."""
    return torch.empty_permuted(shape or x.shape, _order(x), dtype=x.dtype, device=x.device)


def _options(stride: int, left: int, right: int, dilation: int, silu: bool) -> Options:
    return stride, (left, right), dilation, "silu" if silu else None, "BDL"


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None, states: Tensor | None,
    starts: Tensor | None, stride: int, left: int, right: int, dilation: int, silu: bool, caller: str,
) -> Tensor:  # fmt: skip
    """``ids`` and ``states`` need causal padding. With ``starts``, each id has its own state."""
    COUNTS[caller] += 1
    options = _options(stride, left, right, dilation, silu)
    y = OPERATION.call((x, weight, bias), options, None, is_recorded=False)
    if (ids is None and states is None) or not y.numel():
        return y
    if _has_kernels(x):
        MEND_SEAMS.call((x, weight, bias, ids, states, starts, y), options)
        return y
    joined = _Joined(x, ids, states, starts, left)
    return y.copy_(joined.outputs(_cpu.forward(joined.x, weight, bias, joined.ids, dilation, silu)))


class _Joined:
    """Each state put in front of its sequence, which leaves a causal convolution with ids and no states."""

    def __init__(
        self, x: Tensor, ids: Tensor | None, states: Tensor | None, starts: Tensor | None, reach: int
    ) -> None:
        self.x, self.ids = x, ids
        self._tokens: Any = slice(None)
        self._slots: Any = None
        if states is None:
            return
        wide = torch.promote_types(x.dtype, states.dtype)
        if starts is None or ids is None:
            self._tokens, self._slots = slice(reach, None), slice(reach)
            self.x = like(x, *x.shape[:2], reach + x.shape[2]).to(wide)
            self.x[..., self._slots] = states
            self.ids = None if ids is None else torch.cat([ids[:, :1].expand(-1, reach), ids], 1)
        else:
            count, length = len(states), x.shape[2]
            firsts, tokens = (
                starts[:-1].clamp(0, length).cummax(0).values,
                torch.arange(length, device=x.device),
            )
            own = torch.arange(count, device=x.device)[:, None]
            self._slots = firsts[:, None] + own * reach + torch.arange(reach, device=x.device)
            self._tokens = tokens + torch.searchsorted(firsts, tokens, right=True) * reach
            self.x = like(x, *x.shape[:2], length + count * reach).to(wide)
            self.x[0][:, self._slots] = states.transpose(0, 1).to(wide)
            self.ids = ids.new_empty(1, self.x.shape[2])
            self.ids[0, self._slots], self.ids[0, self._tokens] = own.to(ids.dtype), ids[0]
        self.x[..., self._tokens] = x.to(wide)

    def outputs(self, joined: Tensor) -> Tensor:
        return joined[..., self._tokens]

    def states(self, joined: Tensor) -> Tensor:
        return (
            joined[..., self._slots]
            if isinstance(self._slots, slice)
            else joined[0][:, self._slots].transpose(0, 1)
        )

    def spread(self, dy: Tensor) -> Tensor:
        joined = like(self.x).zero_()
        joined[..., self._tokens] = dy.to(joined.dtype)
        return joined


def empty_gradients(x: Tensor, weight: Tensor, bias: Tensor | None, states: Tensor | None) -> list[Tensor]:
    """What is left out gets a gradient with no elements."""
    return [like(x), *(x.new_empty(0) if t is None else t.new_empty(t.shape) for t in (weight, bias, states))]


def backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None, states: Tensor | None,
    starts: Tensor | None, stride: int, left: int, right: int, dilation: int, silu: bool,
) -> list[Tensor]:  # fmt: skip
    """The gradients of x, the weight, the bias and the states."""
    dx, dweight, dbias, dstates = gradients = empty_gradients(x, weight, bias, states)
    if states is not None and x.numel():
        joined = _Joined(x, ids, states, starts, left)
        own = backward(
            joined.spread(dy),
            joined.x,
            weight,
            bias,
            joined.ids,
            None,
            None,
            stride,
            left,
            right,
            dilation,
            silu,
        )
        return [
            dx.copy_(joined.outputs(own[0])),
            own[1],
            own[2].to(dbias.dtype),
            dstates.copy_(joined.states(own[0])),
        ]
    COUNTS["backward"] += 1
    if not (_has_kernels(x) and x.numel() and dy.numel()):
        found = _cpu.backward(dy, x, weight, bias, ids, stride, left, right, dilation, silu)
        for target, values in zip(gradients[: 2 + (bias is not None)], found, strict=False):
            target.copy_(values.view(target.shape))
        return [*gradients[:3], dstates.zero_()]
    if (dy.stride(1) == 1) != (dx.stride(1) == 1) or 0 in dy.stride():
        dy = like(x, *dy.shape).copy_(dy)  # One coalesced pass costs less than a strided kernel.
    arrays = x, weight, bias, ids, dy, dx, dweight, None if bias is None else dbias
    BACKWARD.call(arrays, _options(stride, left, right, dilation, silu))
    return gradients


def update(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, counts: Tensor | None,
    indices: Tensor | None, dilation: int, silu: bool,
) -> Tensor:  # fmt: skip
    COUNTS["causal_conv1d_update"] += 1
    y = like(x)
    if not y.numel():
        return y
    if not _has_kernels(x):
        return y.copy_(_cpu.update(x, state, weight, bias, counts, indices, dilation, silu))
    options = 1, "causal", dilation, "silu" if silu else None, "BDL"
    UPDATE.call((x, weight, bias, counts, indices, state, y), options)
    return y
