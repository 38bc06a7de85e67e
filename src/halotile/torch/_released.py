"""The operators that traced and exported models of version 0.1 call by name. Their schemas never change."""

from typing import Any

import torch
from torch import Tensor

from halotile.errors import ArgumentValueError
from halotile.ops.depthwise.decoding import UPDATE
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import BACKWARD, BACKWARD_CALLER, CONVOLVE
from halotile.primitives.torch_operators import LIBRARY

_INPUTS = "Tensor x, Tensor weight, Tensor? bias, Tensor? ids, Tensor? states, Tensor? starts"
_WINDOW = "SymInt stride, SymInt left, SymInt right, SymInt dilation, bool silu"


def _options(stride: int, left: int, right: int, dilation: int, silu: bool) -> Options:
    return Options(int(stride), (int(left), int(right)), int(dilation), "silu" if silu else None)


def _forward(*given: Any) -> Tensor:
    tensors, (*window, caller) = given[:6], given[6:]
    return CONVOLVE.call(_options(*window), tensors, None, caller)[0]


def _backward(*given: Any) -> list[Tensor]:
    """What is left out gets a gradient with no elements."""
    tensors, window = given[:7], given[7:]
    gradients = BACKWARD.call(_options(*window), tensors, None, BACKWARD_CALLER)
    return [tensors[1].new_empty(0) if gradient is None else gradient for gradient in gradients]


def _update(
    x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, counts: Tensor | None,
    indices: Tensor | None, dilation: int, silu: bool,
) -> Tensor:  # fmt: skip
    options = Options(1, "causal", int(dilation), "silu" if silu else None)
    with torch.no_grad():
        return UPDATE.call(options, (x, weight, bias, counts, indices, state), None, "causal_conv1d_update")[
            0
        ]


for schema, function in (
    (f"depthwise_conv1d({_INPUTS}, {_WINDOW}, str caller) -> Tensor", _forward),
    (f"depthwise_conv1d_backward(Tensor dy, {_INPUTS}, {_WINDOW}) -> Tensor[]", _backward),
    (
        "causal_conv1d_update(Tensor x, Tensor(a1!) state, Tensor weight, Tensor? bias, Tensor? counts, "
        "Tensor? indices, SymInt dilation, bool silu) -> Tensor",
        _update,
    ),
):
    # As compositions, they take gradients and shapes from the primitives.
    LIBRARY.impl(LIBRARY.define(schema), function, "CompositeImplicitAutograd")


def _no_gradient(dy: Tensor, of: Tensor) -> Tensor:
    raise ArgumentValueError(
        "causal_conv1d_update has no gradient; train with causal_conv1d_fn and initial_states"
    )


# An operator, so that a compiled backward raises when it runs and not when it is traced.
LIBRARY.impl(
    LIBRARY.define("no_gradient(Tensor dy, Tensor of) -> Tensor"), _no_gradient, "CompositeExplicitAutograd"
)
torch.library.register_fake("halotile::no_gradient", lambda dy, of: torch.empty_like(of), lib=LIBRARY)


class NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Decoding loops often leave gradients on, so the error waits until one is asked for."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, *inputs: Tensor) -> Tensor:
        ctx.kinds = [(tensor.shape, tensor.dtype) for tensor in inputs]
        return y.detach()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        refuse = torch.ops.halotile.no_gradient
        return None, *(refuse(dy, dy.new_empty(shape, dtype=dtype)) for shape, dtype in ctx.kinds)
