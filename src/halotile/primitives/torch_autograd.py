"""A primitive's derivative and batching rules, in the forms that torch's autograd asks for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halotile.primitives import torch_splits
from halotile.primitives.calls import Request
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks.torch import TORCH_DTYPES, dtype_of
from halotile.runtime.view import Spec


class _Arrays:
    zeros_like = staticmethod(torch.zeros_like)
    moveaxis = staticmethod(torch.movedim)
    stack = staticmethod(torch.stack)
    flip = staticmethod(torch.flip)
    places_in_split = staticmethod(torch_splits.places_in_split)

    def spec(self, array: Tensor, name: str = "a tensor") -> Spec:
        return Spec(tuple(array.shape), dtype_of(array, name))

    def cast(self, array: Tensor, dtype: DType) -> Tensor:
        return array.to(TORCH_DTYPES[dtype])

    def broadcast(self, array: Tensor, shape: Sequence[int]) -> Tensor:
        return array.expand(tuple(shape))


ARRAYS = _Arrays()


def specs_of(request: Request, tensors: Sequence[Any]) -> list[Spec | None]:
    named = zip(request.primitive.inputs, tensors, strict=True)
    return [None if tensor is None else ARRAYS.spec(tensor, name) for name, tensor in named]


def not_kept(request: Request, tensors: Sequence[Any]) -> list[int]:
    kept = request.primitive.kept(request.options, specs_of(request, tensors))
    return [n for n, is_kept in enumerate(kept) if not is_kept]


def save(ctx: Any, request: Request, tensors: Sequence[Any], dropped: Sequence[int]) -> None:
    ctx.request = request
    ctx.set_materialize_grads(False)
    if dropped:  # So that they can be freed, or changed in place.
        tensors = [t.new_empty(()).expand(t.shape) if n in dropped else t for n, t in enumerate(tensors)]
    ctx.save_for_backward(*tensors)


def gradients(ctx: Any, cotangents: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    primitive, options = ctx.request.primitive, ctx.request.options
    if primitive.templates:
        wanted = [
            flag and name not in primitive.templates
            for name, flag in zip(primitive.inputs, wanted, strict=True)
        ]
    if not any(wanted) or all(cotangent is None for cotangent in cotangents):
        return [None] * len(wanted)
    if primitive.is_fused:
        return _gradients_of_composition(ctx.request, ctx.saved_tensors, cotangents, wanted)
    found = primitive.vjp(ARRAYS, options, ctx.saved_tensors, cotangents, wanted)
    return [gradient if flag else None for gradient, flag in zip(found, wanted, strict=True)]


def _gradients_of_composition(
    request: Request, tensors: Sequence[Any], cotangents: Sequence[Any], wanted: Sequence[bool]
) -> list[Any]:
    with torch.enable_grad():
        # A view of each, since one tensor may be given twice.
        own = [
            tensor.view_as(tensor) if flag else tensor for tensor, flag in zip(tensors, wanted, strict=True)
        ]
        results = request.primitive.composed(ARRAYS, request.options, own, "")
    pairs = [
        (r, c)
        for r, c in zip(results, cotangents, strict=True)
        if c is not None and r is not None and r.requires_grad
    ]
    leaves = [tensor for tensor, flag in zip(own, wanted, strict=True) if flag]
    outputs, given = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    found = iter(
        torch.autograd.grad(outputs, leaves, given, create_graph=torch.is_grad_enabled(), allow_unused=True)
    )
    return [next(found) if flag else None for flag in wanted]


def tangents(request: Request, tensors: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    primitive = request.primitive
    given = [
        None if name in primitive.templates else t for name, t in zip(primitive.inputs, given, strict=True)
    ]
    has_any = any(tangent is not None for tangent in given)
    found = (
        primitive.jvp(ARRAYS, request.options, tensors, given) if has_any else [None] * len(primitive.results)
    )
    specs = primitive.shapes(request.options, specs_of(request, tensors))
    return [
        tensors[0].new_zeros(spec.shape, dtype=TORCH_DTYPES[spec.dtype])
        if tangent is None and spec and spec.dtype.is_inexact
        else tangent
        for tangent, spec in zip(found, specs, strict=True)
    ]
