"""The elementwise steps round a long filter's transforms, on any device."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from halotile.ops.common.activations import ACTIVATIONS
from halotile.ops.common.placed import Placed
from halotile.ops.depthwise.gated.products import ABSENT, add_product
from halotile.ops.depthwise.long.sums import ALONG, Finish
from halotile.ops.elementwise import primitive as elementwise
from halotile.ops.elementwise.derivatives import slope
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import Plan

_SCATTERED_BYTES = 16  # Between positions. From here on, a copy costs less than the sectors that are wasted.


def is_scattered(*arrays: Placed | None) -> bool:
    return any(abs(own.form.step(ALONG)) * own.form.dtype.size >= _SCATTERED_BYTES for own in arrays if own)


def room(plan: Plan, like: Placed, dtype: DType | None = None, shape: Sequence[int] | None = None) -> Placed:
    """Scratch memory for a gapless array whose positions are adjacent."""
    spec = like.form.spec._replace(shape=tuple(shape or like.form.shape), dtype=dtype or like.form.dtype)
    form = spec.dense(like.form.device)
    return Placed(form, plan.room_for(form))


def add_gated(plan: Plan, result: Placed, value: Placed, gate: Placed | None = None) -> None:
    add_product(plan, result, value, gate or ABSENT)


def add_onto(plan: Plan, total: Placed, term: Placed) -> None:
    add_product(plan, total, total, ABSENT, term)


def add_zeros(plan: Plan, result: Placed, any_input: Placed) -> None:
    """A formula needs an input, which this one ignores."""
    one = any_input._replace(form=any_input.form._replace(shape=(), strides=()))
    _add(plan, _zeros(result.form.dtype), [one], result)


def copied(plan: Plan, array: Placed, dtype: DType | None = None, gate: Placed | None = None) -> Placed:
    """To scratch memory, with its positions adjacent."""
    copy = room(plan, array, dtype)
    add_gated(plan, copy, array, gate)
    return copy


def folded(plan: Plan, array: Placed, axis: int) -> Placed:
    """The sums along an axis, made in place and in pairs."""
    count = array.form.shape[axis]
    while count > 1:
        pairs = count // 2
        count -= pairs
        add_onto(plan, array.along(axis, 0, pairs), array.along(axis, count, pairs))
    return array.along(axis, 0, 1)


def add_finish(plan: Plan, out: Placed, total: Placed, finish: Finish) -> None:
    given = {name: array for name, array in finish._asdict().items() if isinstance(array, Placed)}
    _add(plan, _finishing(tuple(given), finish.activation, out.form.dtype), [total, *given.values()], out)


def add_times_slope(plan: Plan, result: Placed, factor: Placed, activation: str, z: Placed) -> None:
    _add(plan, _times_slope(activation, result.form.dtype), [factor, z], result)


def _add(plan: Plan, recipe: elementwise.Options, inputs: list[Placed], result: Placed) -> None:
    elementwise.add_formula(plan, recipe, [*inputs, result], len(inputs))


def _recipe(function: Callable[..., Any], names: Sequence[str] = ()) -> elementwise.Options:
    return elementwise.Options(
        elementwise.Recipe(function, names or [*inspect.signature(function).parameters])
    )


@functools.cache
def _zeros(dtype: DType) -> elementwise.Options:
    return _recipe(lambda ignored: ((ignored < 0) & (ignored > 0)).astype(dtype))


@functools.cache
def _finishing(names: tuple[str, ...], activation: str | None, dtype: DType) -> elementwise.Options:
    def function(total: Any, *operands: Any) -> Any:
        given = {name: operand.astype(total.dtype) for name, operand in zip(names, operands, strict=True)}
        value = total + given["bias"] if "bias" in given else total
        value = ACTIVATIONS[activation](value) if activation else value
        value = value * given["gate"] if "gate" in given else value
        return (value + given["residual"] if "residual" in given else value).astype(dtype)

    return _recipe(function, ["total", *names])


@functools.cache
def _times_slope(activation: str, dtype: DType) -> elementwise.Options:
    return _recipe(lambda factor, z: (factor * slope(ACTIVATIONS[activation](z), z)).astype(dtype))
