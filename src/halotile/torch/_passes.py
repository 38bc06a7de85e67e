"""The forward, backward and decoding passes on (B, D, L) tensors, with no autograd.

CUDA tensors take the kernels, as do CPU tensors under ``emulate``. The rest is in _cpu.py.
"""

from typing import Any

import torch
from torch import Tensor

from halotile.ops.depthwise import OPERATION
from halotile.ops.depthwise.gpu_backward import BACKWARD
from halotile.ops.depthwise.problem import Options
from halotile.ops.depthwise.streaming import SEAMED, UPDATE
from halotile.runtime.device import EMULATOR
from halotile.torch import _cpu
from halotile.torch._counting import COUNTS
from halotile.torch._layout import like
from halotile.torch._states import Heads, Joined


def _has_kernels(x: Tensor) -> bool:
    return bool(x.is_cuda or EMULATOR.get())


def _gapless(indices: Tensor | None) -> Tensor | None:
    return indices if indices is None or indices.stride(-1) == 1 else indices.contiguous()


def options_of(stride: int, left: int, right: int, dilation: int, silu: bool) -> Options:
    return stride, (left, right), dilation, "silu" if silu else None, "BDL"


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None, states: Tensor | None,
    starts: Tensor | None, stride: int, left: int, right: int, dilation: int, silu: bool, caller: str,
) -> Tensor:  # fmt: skip
    """``ids`` and ``states`` need causal padding. With ``starts``, each id has its own state."""
    COUNTS[caller] += 1
    options = options_of(stride, left, right, dilation, silu)
    is_plain = (ids is None and states is None) or not x.numel()
    if not is_plain and _has_kernels(x):
        return SEAMED.call((x, weight, bias, _gapless(ids), states, _gapless(starts)), options, None)
    y = OPERATION.call((x, weight, bias), options, None, is_recorded=False)
    if is_plain:
        return y
    joined = Joined(x, ids, states, starts, left)
    return y.copy_(joined.outputs(_cpu.forward(joined.x, weight, bias, joined.ids, dilation, silu)))


def empty_gradients(x: Tensor, *others: Tensor | None) -> list[Tensor]:
    """What is left out gets a gradient with no elements."""
    return [like(x), *(x.new_empty(0) if t is None else t.new_empty(t.shape) for t in others)]


def backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None, states: Tensor | None,
    starts: Tensor | None, stride: int, left: int, right: int, dilation: int, silu: bool,
) -> list[Tensor]:  # fmt: skip
    """The gradients of x, the weight, the bias and the states."""
    COUNTS["backward"] += 1
    settings = stride, left, right, dilation, silu
    if states is None or not (x.numel() and states.numel()):
        nothing = x.new_empty(0) if states is None else states.new_zeros(states.shape)
        return [*_stateless_backward(dy, x, weight, bias, ids, *settings), nothing]
    # Float32 sums, so that what is added up below is rounded once.
    sums = [t if t is None or t.dtype is torch.float64 else t.float() for t in (weight, bias)]
    if 8 * states.numel() > x.numel():
        found = _joined_backward(dy, x, *sums, ids, states, starts, *settings)
    else:
        # Joining would copy all of x. So the states are left out, and then what they change is mended.
        found, heads = _stateless_backward(dy, x, *sums, ids, *settings), Heads(ids, starts, left)
        own = heads.of(dy), heads.of(x), *sums, heads.ids
        stateless, true = (
            _stateless_backward(*own, *settings),
            _joined_backward(*own, states, None, *settings),
        )
        heads.put_back(true[0], found[0])
        found = [found[0], *(found[n] + (true[n] - stateless[n]) for n in (1, 2)), true[3]]
    return [
        g.to((x if t is None else t).dtype) for g, t in zip(found, (x, weight, bias, states), strict=True)
    ]


def _joined_backward(*inputs: Any) -> list[Tensor]:
    """Takes the arguments of ``backward``."""
    dy, x, weight, bias, ids, states, starts, *settings = inputs
    joined = Joined(x, ids, states, starts, states.shape[2])
    both, *rest = _stateless_backward(joined.spread(dy), joined.x, weight, bias, joined.ids, *settings)
    return [
        like(x).copy_(joined.outputs(both)),
        *rest,
        states.new_empty(states.shape).copy_(joined.states(both)),
    ]


def _stateless_backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor | None, *settings: Any
) -> list[Tensor]:
    dx, dweight, dbias = gradients = empty_gradients(x, weight, bias)
    if not (_has_kernels(x) and x.numel() and dy.numel()):
        found = _cpu.backward(dy, x, weight, bias, ids, *settings)
        for target, values in zip(gradients[: 2 + (bias is not None)], found, strict=False):
            target.copy_(values.view(target.shape))
        return gradients
    if (dy.stride(1) == 1) != (dx.stride(1) == 1) or 0 in dy.stride():
        dy = like(x, *dy.shape).copy_(dy)  # One coalesced pass costs less than a strided kernel.
    arrays = x, weight, bias, _gapless(ids), dy, dx, dweight, None if bias is None else dbias
    BACKWARD.call(arrays, options_of(*settings))
    return gradients


def update(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, counts: Tensor | None,
    indices: Tensor | None, dilation: int, silu: bool,
) -> Tensor:  # fmt: skip
    COUNTS["causal_conv1d_update"] += 1
    y = like(x)
    if not y.numel():
        return y
    options = 1, "causal", dilation, "silu" if silu else None, "BDL"
    UPDATE.call((x, weight, bias, counts, indices, state, y), options)
    if not _has_kernels(x):
        y.copy_(_cpu.update(x, state, weight, bias, counts, indices, dilation, silu))
    return y
