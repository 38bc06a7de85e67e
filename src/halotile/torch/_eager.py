"""Plain convolutions and decoding steps, where a call that looks like an earlier one skips checks and views.

Small layers wait for Python and not for the GPU, above all in autograd's own thread.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.depthwise import OPERATION
from halotile.ops.depthwise.gpu_backward import BACKWARD
from halotile.ops.depthwise.problem import Options, check_options, padding_sides
from halotile.ops.depthwise.streaming import UPDATE
from halotile.runtime.dispatch import Shortcut, remember, signature
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE
from halotile.torch import _library, _passes
from halotile.torch._counting import COUNTS
from halotile.torch._layout import from_canonical, to_canonical

_TORCH = FRAMEWORK_OF_TYPE[Tensor]
# By the signature of a call's inputs: the strides of its first result, and its launches.
_BACKWARDS: dict[Hashable, tuple[Sequence[int], Shortcut]] = {}
_UPDATES: dict[Hashable, tuple[Sequence[int], Shortcut]] = {}


def depthwise(arrays: Sequence[Any], options: Options, caller: str = "depthwise_conv1d") -> Tensor:
    """``ht.depthwise_conv1d`` with gradients, autocast and tracing."""
    check_options(options)
    x, weight, bias = arrays
    if not (
        isinstance(x, Tensor) and isinstance(weight, Tensor) and (bias is None or isinstance(bias, Tensor))
    ):
        raise ArgumentTypeError(
            "for gradients, autocast or torch.compile, x, weight and bias must all be tensors"
        )
    if x.ndim not in (2, 3) or weight.ndim not in (2, 3):
        raise ArgumentValueError(
            f"x has shape {tuple(x.shape)} and weight {tuple(weight.shape)}; each needs 2 or 3 axes"
        )
    device = "cuda" if x.is_cuda else "cpu"
    if not x.is_meta and torch.is_autocast_enabled(device):
        kind = torch.get_autocast_dtype(device)
        x, weight, bias = (
            t.to(kind) if t is not None and t.is_floating_point() and t.dtype is not torch.float64 else t
            for t in arrays
        )
    return convolve(x, weight, bias, options, caller)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, options: Options, caller: str) -> Tensor:
    """With no ids or states, and in the caller's own axes."""
    if _library.needs_operator() or x.is_meta:
        own = to_canonical(x, options[4])
        y = _library.convolve(own, weight, bias, None, None, None, *_settings(weight, options), caller)
        return from_canonical(y, options[4], x.ndim)
    COUNTS[caller] += 1
    if torch.is_grad_enabled() and (
        x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad)
    ):
        return _Convolution.apply(x, weight, bias, options)
    return OPERATION.call((x, weight, bias), options, None, is_recorded=False)


def _settings(weight: Tensor, options: Options) -> tuple[int, int, int, int, bool]:
    stride, padding, dilation, activation, _ = options
    left, right = padding_sides(padding, (weight.shape[-1] - 1) * dilation + 1, stride)
    return stride, left, right, dilation, activation is not None


class _Convolution(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        ctx.options = options
        return OPERATION.call((x, weight, bias), options, None, is_recorded=False)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias), options = ctx.saved_tensors, ctx.options
        key, pointers = signature(_TORCH, (x, weight, bias, None, dy), options)
        if pointers and (known := _BACKWARDS.get(key)):
            COUNTS["backward"] += 1
            dx, dweight = x.new_empty_strided(x.shape, known[0]), weight.new_empty(weight.shape)
            dbias = None if bias is None else bias.new_empty(bias.shape)
            pointers += dx.data_ptr(), dweight.data_ptr(), 0 if dbias is None else dbias.data_ptr()
            known[1].start(_TORCH, (x,), pointers)
            return dx, dweight, dbias, None

        own, given, settings = (
            to_canonical(x, options[4]),
            to_canonical(dy, options[4]),
            _settings(weight, options),
        )
        own_dx, dweight, dbias, _ = _library.backward(given, own, weight, bias, None, None, None, *settings)
        dx, dbias = from_canonical(own_dx, options[4], x.ndim), None if bias is None else dbias
        arrays = own, weight, bias, None, given, own_dx, dweight, dbias
        if pointers and (shortcut := BACKWARD.shortcut(arrays, _passes.options_of(*settings))):
            remember(_BACKWARDS, key, (dx.stride(), shortcut))
        return dx, dweight, dbias, None


def repeat_update(inputs: Sequence[Any], options: Options) -> Tensor | None:
    """Takes UPDATE's inputs. None unless ``learn_update`` has seen their like."""
    key, pointers = signature(_TORCH, inputs, options)
    if not (pointers and (known := _UPDATES.get(key))):
        return None
    y = inputs[0].new_empty_strided(inputs[0].shape, known[0])
    if not known[1].takes(_TORCH, (*inputs, y), [*pointers, y.data_ptr()]):
        return None
    COUNTS["causal_conv1d_update"] += 1
    return y


def learn_update(inputs: Sequence[Any], options: Options, tokens: Tensor, y: Tensor) -> None:
    """``tokens`` is the first input as (B, D, T), and ``y`` the result of that shape."""
    key, pointers = signature(_TORCH, inputs, options)
    if pointers and (shortcut := UPDATE.shortcut((tokens, *inputs[1:], y), options)):
        remember(_UPDATES, key, (y.stride()[: inputs[0].ndim], shortcut))
