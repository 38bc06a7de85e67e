"""The gates as elementwise steps of a plan. Each multiplies in the type of the sums, and rounds once."""

import functools
from typing import Any

from halotile.ops.common.placed import Placed
from halotile.ops.depthwise.options import Located
from halotile.ops.depthwise.problem import Problem, dense_like, is_channels_last
from halotile.ops.elementwise import primitive as elementwise
from halotile.runtime.dtypes import FLOAT32, FLOAT64, DType
from halotile.runtime.plans import NULL, Plan
from halotile.runtime.view import Form

ABSENT: Located = (None, NULL)


def room_like(plan: Plan, form: Form, dtype: DType | None = None) -> Placed:
    """Scratch memory for a gapless array in the same memory order."""
    own = form.spec._replace(dtype=dtype or form.dtype).dense(form.device, form.memory_order)
    return Placed(own, plan.room_for(own))


def room_in_order(plan: Plan, p: Problem, like: Placed) -> Placed:
    """Scratch memory for a gapless array in the memory order of x."""
    form = dense_like(like.form, like.form.dtype, is_channels_last(p.x))
    return Placed(form, plan.room_for(form))


def add_product(plan: Plan, result: Located, value: Located, gate: Located, term: Located = ABSENT) -> None:
    """result = value * gate + term, without what is absent. The result may be one of the others."""
    arrays = [(form, at) for form, at in (value, gate, term, result) if form]
    (first, _), (last, _) = arrays[0], arrays[-1]
    if last.size:
        recipe = _recipe(bool(gate[0]), bool(term[0]), first.dtype, last.dtype)
        elementwise.add_formula(plan, recipe, arrays, len(arrays) - 1)


def add_two_products(plan: Plan, dx: Placed, x: Placed, gate: Placed, dgate: Placed) -> None:
    """dx holds the gradient of gate * x. It becomes that of x, and the gate's is written."""
    if not plan.gpu:  # A program for the CPU has a loop for each result anyway.
        add_product(plan, dgate, dx, x)
        add_product(plan, dx, dx, gate)
        return
    specs = [array.form.spec for array in (dx, x, gate)]
    first, second = (recipe.formula(specs) for recipe in _gradient_recipes(x.form.dtype, gate.form.dtype))
    both = elementwise.Options(first._replace(results=first.results + second.results))
    elementwise.add_formula(plan, both, (dx, x, gate, dx, dgate), len(specs))


def _sum_type(dtype: DType) -> DType:
    return FLOAT64 if dtype is FLOAT64 else FLOAT32


@functools.cache
def _recipe(has_gate: bool, has_term: bool, given: DType, result: DType) -> elementwise.Options:
    def function(*operands: Any) -> Any:
        value, *others = (operand.astype(_sum_type(given)) for operand in operands)
        value = value * others[0] if has_gate else value
        return (value + others[-1] if has_term else value).astype(result)

    names = ["value", "gate" if has_gate else "", "term" if has_term else ""]
    return elementwise.Options(elementwise.Recipe(function, list(filter(None, names))))


@functools.cache
def _gradient_recipes(x_type: DType, gate_type: DType) -> list[elementwise.Options]:
    """For x and for the gate. They have the same operands, so one kernel can give both."""
    wide = _sum_type(x_type)
    functions = (
        lambda outer, x, gate: (outer.astype(wide) * gate.astype(wide)).astype(x_type),
        lambda outer, x, gate: (outer.astype(wide) * x.astype(wide)).astype(gate_type),
    )
    return [elementwise.Options(elementwise.Recipe(own, ["outer", "x", "gate"])) for own in functions]
