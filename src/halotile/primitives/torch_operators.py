"""Each primitive as a torch operator, for compilers, dispatch modes, meta tensors and the profiler.

Exported and traced models never hold these, so their schemas may change.
"""

import functools
import itertools
import threading
from collections.abc import Sequence
from typing import Any

import torch

from halotile.errors import ArgumentValueError
from halotile.primitives import torch_autograd
from halotile.primitives.calls import Request
from halotile.primitives.primitive import Primitive
from halotile.runtime.frameworks.torch import TORCH_DTYPES
from halotile.runtime.view import CPU, Form

LIBRARY = torch.library.Library("halotile", "FRAGMENT")
_DEFINING = threading.Lock()
# An operator gets its options as text.
_TEXTS: dict[Any, str] = {}
_OPTIONS: dict[str, Any] = {}
_SERIALS = itertools.count()


def arguments(request: Request, tensors: Sequence[Any]) -> tuple[Any, ...]:
    options = request.options
    text = _TEXTS.setdefault(
        options, repr(options) if request.primitive.plain_options else f"#{next(_SERIALS)}"
    )
    _OPTIONS[text] = options
    return *tensors, text, request.caller


def call(request: Request, tensors: Sequence[Any]) -> list[Any]:
    """An operator can't return None, so a result that is left out comes back with no elements."""
    specs = request.primitive.shapes(request.options, torch_autograd.specs_of(request, tensors))
    results = operator_of(request.primitive)(*arguments(request, tensors))
    results = results if len(specs) > 1 else [results]
    return [result if spec else None for result, spec in zip(results, specs, strict=True)]


def operator_of(primitive: Primitive[Any]) -> Any:
    with _DEFINING:
        return _defined(primitive)


@functools.cache
def _defined(primitive: Primitive[Any]) -> Any:
    def request_of(text: str, caller: str) -> Request:
        return Request(primitive, _OPTIONS[text], caller)

    def run(*given: Any) -> Any:
        return _packed(request_of(*given[-2:]).run_recorded(given[:-2]), given[0])

    def run_fake(*given: Any) -> Any:
        return _packed(_empty_results(request_of(*given[-2:]), given[:-2]), given[0])

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        request, tensors = request_of(*inputs[-2:]), inputs[:-2]
        torch_autograd.save(ctx, request, tensors, torch_autograd.not_kept(request, tensors))

    def differentiate(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        request = ctx.request
        specs = primitive.shapes(request.options, torch_autograd.specs_of(request, ctx.saved_tensors))
        present = [cotangent if spec else None for cotangent, spec in zip(cotangents, specs, strict=True)]
        return *torch_autograd.gradients(ctx, present, ctx.needs_input_grad[:-2]), None, None

    name = f"halotile::{primitive.name}"
    LIBRARY.define(primitive.name + _schema(primitive), tags=[torch.Tag.needs_fixed_stride_order])
    LIBRARY.impl(primitive.name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(name, run_fake, lib=LIBRARY)
    if not primitive.updated:
        torch.library.register_autograd(name, differentiate, setup_context=save, lib=LIBRARY)
    return getattr(torch.ops.halotile, primitive.name).default


def _schema(primitive: Primitive[Any]) -> str:
    inputs = []
    for name in primitive.inputs:
        kind = "Tensor(a!)" if name in primitive.updated else "Tensor"
        inputs.append(f"{kind}{'?' if name in primitive.optional else ''} {name.replace(' ', '_')}")
    results = ["Tensor"] * len(primitive.results)
    return f"({', '.join(inputs)}, str options, str caller) -> ({', '.join(results)})"


def _packed(results: Sequence[Any], like: Any) -> Any:
    tensors = tuple(like.new_empty(0) if result is None else result for result in results)
    return tensors if len(tensors) > 1 else tensors[0]


def _empty_results(request: Request, tensors: Sequence[Any]) -> list[Any]:
    """With the shapes and the strides that the real ones would have."""
    primitive, device = request.primitive, tensors[0].device
    for name, tensor in zip(primitive.inputs, tensors, strict=True):
        if tensor is not None and tensor.device != device:
            raise ArgumentValueError(
                f"{name} is on {tensor.device} but {primitive.inputs[0]} is on {device}; "
                "move them to one device"
            )
    specs = torch_autograd.specs_of(request, tensors)
    forms = [
        spec and Form(spec.shape, t.stride(), spec.dtype, CPU) for spec, t in zip(specs, tensors, strict=True)
    ]
    results = primitive.shapes(request.options, specs)
    return [
        spec
        and torch.empty_permuted(
            spec.shape, list(order or range(len(spec.shape))), dtype=TORCH_DTYPES[spec.dtype], device=device
        )
        for spec, order in zip(results, primitive.orders(request.options, forms, results), strict=True)
    ]
