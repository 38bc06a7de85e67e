"""All primitives for JAX, through two of JAX's own kind: one applies a primitive, and one its derivative.

The second is linear in the tangents, and its transpose is the primitive's ``vjp``. So ``grad`` takes the same
fused kernels as torch's backward pass does.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from halotile.errors import ArgumentValueError
from halotile.primitives import jax_lowering
from halotile.primitives.calls import Request
from halotile.runtime.device import EMULATOR
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE
from halotile.runtime.frameworks.base import dtype_of
from halotile.runtime.frameworks.jax import check_array, check_result_type
from halotile.runtime.view import Spec

Mask = tuple[bool, ...]  # Which entries of a list are present. JAX is given only those.


class _Arrays:
    zeros_like = staticmethod(jnp.zeros_like)
    broadcast = staticmethod(jnp.broadcast_to)
    moveaxis = staticmethod(jnp.moveaxis)
    stack = staticmethod(jnp.stack)
    flip = staticmethod(jnp.flip)

    def spec(self, array: Any) -> Spec:
        kind = array if isinstance(array, jax.core.ShapedArray) else jax.typeof(array)
        return Spec(tuple(kind.shape), dtype_of(kind.dtype, "an array"), kind.weak_type)

    def cast(self, array: Any, dtype: DType) -> Any:
        return array.astype(dtype.name)

    def places_in_split(self, parts: Sequence[Any], cotangent: Any) -> None:
        """JAX has no views."""


_ARRAYS = _Arrays()


def _present(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if value is not None]


def _mask(values: Sequence[Any]) -> Mask:
    return tuple(value is not None for value in values)


def _spread(values: Sequence[Any], mask: Mask) -> list[Any]:
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in mask]


def _specs(arrays: Sequence[Any], mask: Mask) -> list[Any]:
    return _spread([_ARRAYS.spec(array) for array in arrays], mask)


def _result_specs(arrays: Sequence[Any], request: Request, mask: Mask) -> Sequence[Spec | None]:
    return request.primitive.shapes(request.options, _specs(arrays, mask))


def route(request: Request, arrays: Sequence[Any], out: Any) -> Sequence[Any]:
    primitive, named = request.primitive, list(zip(request.primitive.inputs, arrays, strict=True))
    owners = [
        FRAMEWORK_OF_TYPE[type(a)] for name, a in named if a is not None or name not in primitive.optional
    ]
    is_traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
    can_be_lowered = (
        out is None and primitive.name and all(owner.name in ("JAX", "NumPy") for owner in owners)
    )
    if not can_be_lowered or not (is_traced or (owners[0].name == "JAX" and not EMULATOR.get())):
        return request.run(arrays, out)
    given = _vary_alike(
        [_as_jax(name, a) for name, a in named if a is not None or name not in primitive.optional]
    )
    results = _result_specs(given, request, _mask(arrays))
    for spec in filter(None, results):
        check_result_type(spec.dtype)
    own = Request(primitive, request.options)
    return _spread(_APPLY.bind(*given, request=own, mask=_mask(arrays)), _mask(results))


def _as_jax(name: str, array: Any) -> Any:
    owner = FRAMEWORK_OF_TYPE[type(array)]
    if owner.name == "JAX":
        check_array(array, name)
        return array
    return jnp.asarray(owner.view(array, name).owner)


def _vary_alike(arrays: list[Any]) -> list[Any]:
    """Inside shard_map, a weight that all devices share is marked as varying, to sum its gradient."""
    varying = [_varying_axes(jax.typeof(array)) for array in arrays]
    every = frozenset().union(*varying)
    return [
        a if own == every else jax.lax.pcast(a, tuple(every - own), to="varying")
        for a, own in zip(arrays, varying, strict=True)
    ]


def _varying_axes(kind: Any) -> frozenset[Any]:
    return frozenset(
        kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else getattr(kind, "vma", ())
    )


def _result_types(*kinds: Any, request: Request, mask: Mask, **rest: Any) -> list[Any]:
    first = kinds[0]
    return [
        first.update(
            shape=spec.shape, dtype=jnp.dtype(spec.dtype.name), weak_type=spec.is_weak,
            sharding=first.sharding.update(spec=jax.P(*[None] * len(spec.shape))),
        )
        for spec in filter(None, _result_specs(kinds[: sum(mask)], request, mask))
    ]  # fmt: skip


def _define(name: str, evaluate: Callable[..., Any]) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(_result_types)
    primitive.def_impl(evaluate)
    return primitive


def _jvp_through(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """JAX's own derivative of a function that is made of primitives, with zeros left out."""
    moving = [n for n, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]

    def of_moving(*values: Any) -> Any:
        replaced = dict(zip(moving, values, strict=True))
        return list(function(*(replaced.get(n, primal) for n, primal in enumerate(primals))))

    return jax.jvp(of_moving, [primals[n] for n in moving], [tangents[n] for n in moving])


# Applying a primitive.


@functools.lru_cache(maxsize=1024)
def _compiled(request: Request, mask: Mask) -> Any:
    return jax.jit(functools.partial(_APPLY.bind, request=request, mask=mask))


def _apply_now(*arrays: Any, request: Request, mask: Mask) -> Any:
    with jax.disable_jit(False):
        return _compiled(request, mask)(*arrays)


def _lower(platform: str, context: Any, *operands: Any, request: Request, mask: Mask) -> Any:
    specs = _specs(context.avals_in, mask)
    call = lambda *arrays: jax_lowering.custom_call(platform, request, specs, arrays, context.avals_out)  # noqa: E731
    return mlir.lower_fun(call, multiple_results=True)(context, *operands)


def _apply_jvp(primals: Sequence[Any], tangents: Sequence[Any], *, request: Request, mask: Mask) -> Any:
    primitive = request.primitive
    if not primitive.is_differentiable(request.options):
        raise ArgumentValueError(
            f"{primitive.name} has no gradient with these options; use jax.lax.stop_gradient"
        )
    if primitive.is_fused:
        return _jvp_through(
            lambda *own: _present(primitive.composed(_ARRAYS, request.options, _spread(own, mask), "")),
            primals,
            tangents,
        )
    results = _APPLY.bind(*primals, request=request, mask=mask)
    moving = [
        None if tangent is None or type(tangent) is ad.Zero or name in primitive.templates else tangent
        for name, tangent in zip(primitive.inputs, _spread(tangents, mask), strict=True)
    ]
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if not any(_mask(moving)):
        return results, zeros
    found = _TANGENT.bind(*primals, *_present(moving), request=request, mask=mask, moving=_mask(moving))
    return results, [
        own if jnp.issubdtype(own.dtype, jnp.inexact) else zero
        for own, zero in zip(found, zeros, strict=True)
    ]


def _apply_batched(arrays: Sequence[Any], axes: Sequence[int | None], *, request: Request, mask: Mask) -> Any:
    inputs = [
        array if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(arrays, axes, strict=True)
    ]
    count = next(array.shape[0] for array, axis in zip(inputs, axes, strict=True) if axis is not None)
    mapped = [axis is not None for axis in _spread(axes, mask)]
    results = _present(
        request.primitive.batch(_ARRAYS, request.options, _spread(inputs, mask), mapped, count, "")
    )
    return results, [0] * len(results)


def _apply_transposed(cotangents: Sequence[Any], *arrays: Any, request: Request, mask: Mask) -> Any:
    """For jax.linear_transpose, whose caller promises that the call is linear in the inputs that are open."""
    wanted = [ad.is_undefined_primal(array) for array in arrays]
    primals = [
        ad.zeros_like_aval(array.aval) if flag else array for array, flag in zip(arrays, wanted, strict=True)
    ]
    gradients = _gradients(request, primals, mask, cotangents, [bool(flag) for flag in _spread(wanted, mask)])
    return [gradient for gradient, flag in zip(gradients, mask, strict=True) if flag]


# Applying its derivative: the operands are the inputs, and then the tangents of those that are moving.


def _tangents(*operands: Any, request: Request, mask: Mask, moving: Mask) -> list[Any]:
    primals, given = operands[: sum(mask)], operands[sum(mask) :]
    found = request.primitive.jvp(_ARRAYS, request.options, _spread(primals, mask), _spread(given, moving))
    kinds = _result_types(*map(jax.typeof, primals), request=request, mask=mask)
    present = [own for own, spec in zip(found, _result_specs(primals, request, mask), strict=True) if spec]
    return [
        ad.zeros_like_aval(kind) if own is None else own for own, kind in zip(present, kinds, strict=True)
    ]


def _tangents_jvp(primals: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    return _jvp_through(functools.partial(_tangents, **parameters), primals, tangents)


def _tangents_batched(arrays: Sequence[Any], axes: Sequence[int | None], **parameters: Any) -> Any:
    results = jax.vmap(functools.partial(_tangents, **parameters), tuple(axes))(*arrays)
    return results, [0] * len(results)


def _tangents_transposed(
    cotangents: Sequence[Any], *operands: Any, request: Request, mask: Mask, moving: Mask
) -> Any:
    primals, given = operands[: sum(mask)], _spread(operands[sum(mask) :], moving)
    gradients = _gradients(request, primals, mask, cotangents, list(map(ad.is_undefined_primal, given)))
    return [None] * len(primals) + [
        gradient for gradient, flag in zip(gradients, moving, strict=True) if flag
    ]


def _gradients(
    request: Request, primals: Sequence[Any], mask: Mask, cotangents: Sequence[Any], wanted: Sequence[bool]
) -> list[Any]:
    """JAX's gradients are the conjugates of torch's, which the rules follow."""
    given = [
        None if type(own) is ad.Zero or not jnp.issubdtype(own.dtype, jnp.inexact) else jnp.conj(own)
        for own in cotangents
    ]
    if not any(_mask(given)):
        return [None] * len(mask)
    inputs, results = (
        _spread(list(map(jnp.asarray, primals)), mask),
        _mask(_result_specs(primals, request, mask)),
    )
    found = request.primitive.vjp(_ARRAYS, request.options, inputs, _spread(given, results), wanted)
    return [
        _sharded_like(jnp.conj(own), given) if flag and own is not None else None
        for own, given, flag in zip(found, inputs, wanted, strict=True)
    ]


def _sharded_like(array: Any, other: Any) -> Any:
    """Results are replicated, and with explicit sharding a gradient must be laid out as its input is."""
    wanted = jax.typeof(other).sharding
    return jax.sharding.reshard(array, wanted) if any(wanted.spec) else array


_APPLY, _TANGENT = _define("halotile", _apply_now), _define("halotile_tangent", _tangents)
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_APPLY, functools.partial(_lower, _platform), platform=_platform)
mlir.register_lowering(_TANGENT, mlir.lower_fun(_tangents, multiple_results=True))
ad.primitive_jvps[_APPLY], ad.primitive_jvps[_TANGENT] = _apply_jvp, _tangents_jvp
ad.primitive_transposes[_APPLY], ad.primitive_transposes[_TANGENT] = _apply_transposed, _tangents_transposed
batching.primitive_batchers[_APPLY], batching.primitive_batchers[_TANGENT] = _apply_batched, _tangents_batched
