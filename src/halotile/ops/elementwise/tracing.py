"""A Python function as an expression, with the types that its arrays' framework would give each step.

What depends on Python numbers alone is worked out on the host, as Python would. The kernel gets the results,
each in the type that it is used in.
"""

import contextvars
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile.errors import ArgumentTypeError, ArgumentValueError, HalotileError
from halotile.ops.elementwise import by_numpy
from halotile.runtime import dtypes
from halotile.runtime.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from halotile.runtime.promotion import RULES, UINT64, Promotion, Strength, Type, limits
from halotile.runtime.view import Spec
from halotile.te import expr, nodes
from halotile.te.expr import Expr, Pair
from halotile.te.nodes import INDEX, Node, constant, make
from halotile.te.tensor import Tensor


class Given(NamedTuple):
    """All that a trace knows of an operand."""

    stored: DType
    seen: Type
    is_array: bool


class Formula(NamedTuple):
    """What a kernel computes."""

    inputs: tuple[Node, ...]  # A load for each array, then one for each number that the host works out.
    results: tuple[Node, ...]
    numbers: tuple[bytes, ...] = ()  # The values of those.
    is_weak: bool = False  # Whether the results are weakly typed.

    @property
    def arrays(self) -> tuple[Node, ...]:
        return self.inputs[: len(self.inputs) - len(self.numbers)]


class Limit(NamedTuple):
    """A Python integer must lie in a range, to meet an array of an integer type."""

    number: Node
    allowed: range
    dtype: DType
    is_divisor: bool


class Trace(NamedTuple):
    formula: Formula  # With no numbers yet.
    operands: tuple[Node, ...]  # The loads that the function was given.
    numbers: tuple[Node, ...]  # For the formula's later inputs, in terms of those.
    limits: tuple[Limit, ...]


def given_number(number: Any, promotion: Promotion) -> Given:
    if isinstance(number, np.generic):
        seen = promotion.of_numpy_scalar(dtypes.named(number.dtype))
    else:
        dtype = (
            BOOL if isinstance(number, bool) else INT64 if isinstance(number, numbers.Integral) else FLOAT64
        )
        seen = Type(dtype, Strength.NUMBER)
    return Given(_node_type(seen), seen, is_array=False)


def plain_value(number: Any, dtype: DType) -> Any:
    return float(number) if dtype.is_inexact else int(number)


def _node_type(given: Type) -> DType:
    return INDEX if given == (INT64, Strength.NUMBER) else given.dtype


def _type_of(value: Expr) -> Type:
    return Type(INT64 if value._node.dtype is INDEX else value._node.dtype, value._strength)


def _is_integer(dtype: DType) -> bool:
    return not dtype.is_inexact and dtype is not BOOL


class _FrameworkRules(expr.Rules):
    def __init__(self, promotion: Promotion) -> None:
        self._promotion = promotion
        self.limits: list[Limit] = []

    def number(self, given: Any) -> Expr:
        expr.check_number(given)
        # Such as np.sqrt(2). It is written for its value, and would otherwise make all the work float64.
        given = given.item() if isinstance(given, np.float64 | np.integer) else given
        stored, seen, _ = given_number(given, self._promotion)
        return Expr(constant(plain_value(given, stored), stored), seen.strength)

    def constant(self, given: Any) -> Expr:
        value = self.number(given)
        return value.astype("int32") if value._node.dtype is INDEX else self.as_array(value)

    def as_float(self, given: Expr) -> Expr:
        return Expr(self._converted(given, self._promotion.as_float(_type_of(given)), ""), given._strength)

    def as_array(self, given: Expr) -> Expr:
        wanted = self._promotion.as_array(_type_of(given))
        return Expr(self._converted(given, wanted, "select"), wanted.strength)

    def pair(self, op: str, a: Any, b: Any) -> Pair:
        a, b = map(expr.expression, (a, b))
        common = self._promotion.common(_type_of(a), _type_of(b))
        if common == (BOOL, Strength.NUMBER) and op in ("add", "sub", "mul", "floordiv", "mod"):
            common = Type(INT64, Strength.NUMBER)  # In Python, True + True is 2.
        common = self._promotion.as_float(common) if op in ("div", "pow") else common
        return Pair(self._converted(a, common, op), self._converted(b, common, op), common.strength)

    def choose(self, condition: Expr, a: Any, b: Any) -> Expr:
        a, b = map(expr.expression, (a, b))
        common = self._promotion.common(_type_of(a), _type_of(b))
        if condition._strength is not Strength.NUMBER:
            common = self._promotion.chosen(common, condition._strength)
        sides = (self._converted(side, common, "select") for side in (a, b))
        return Expr(make("select", _node_type(common), condition._node, *sides), common.strength)

    def compare(self, op: str, a: Any, b: Any) -> Expr:
        a, b = map(expr.expression, (a, b))
        if self._promotion.compares_exactly and (exact := _by_value(op, a._node, b._node)):
            return Expr(exact)
        return super().compare(op, a, b)

    def _converted(self, given: Expr, wanted: Type, op: str) -> Node:
        node, dtype = given._node, _node_type(wanted)
        if node.dtype is dtype:
            return node
        if node.dtype is INDEX and _is_integer(dtype):
            self.limits.append(
                Limit(node, self._promotion.allowed_numbers(dtype, op), dtype, op in ("floordiv", "mod"))
            )
        is_weaker = given._strength < wanted.strength
        # A constant keeps its precision, as the steps between do, unless a remainder would differ wholly.
        is_kept = not self._promotion.rounds_numbers or (node.op == "const" and op not in ("floordiv", "mod"))
        if dtype.is_half and is_weaker and is_kept:
            return make("unrounded", dtype, nodes.cast(node, FLOAT32))
        return nodes.cast(node, dtype)


def _by_value(op: str, a: Node, b: Node) -> Node | None:
    """A comparison of two integers that no one type holds, or None for other operands."""
    for own, other in ((a, b), (b, a)):
        is_number = own.dtype is INDEX and other.dtype is not INDEX and _is_integer(other.dtype)
        if not (is_number or (other.dtype is UINT64 and own.dtype.name.startswith("int"))):
            continue
        held, zero = limits(other.dtype), constant(0, own.dtype)
        fits = nodes.compare("le", constant(held.start, own.dtype), own)
        if is_number:
            fits = make("and", BOOL, fits, nodes.compare("lt", own, constant(held.stop)))
        # A value outside the other's type compares with all of its values alike, and so as it does with 0.
        cases = [(nodes.cast(own, other.dtype), other), (own, zero)]
        return make("select", BOOL, fits, *(nodes.compare(op, *(c if own is a else c[::-1])) for c in cases))
    return None


@functools.cache
def load_named(name: str, dtype: DType) -> Node:
    """The same node every time, so that equal traces compare equal."""
    return expr.node_of(Tensor(name, (), dtype)())


def trace(function: Callable[..., Any], given: Sequence[Given], promotion: Promotion) -> Trace:
    loads = tuple(load_named(f"x{n}", operand.stored) for n, operand in enumerate(given))
    values = [
        Expr(nodes.cast(load, _node_type(operand.seen)), operand.seen.strength)
        for load, operand in zip(loads, given, strict=True)
    ]
    rules, context = _FrameworkRules(promotion), contextvars.copy_context()
    context.run(expr.RULES.set, rules)
    try:
        result = context.run(lambda: rules.as_array(expr.expression(function(*values))))
    except (TypeError, AttributeError) as error:
        if isinstance(error, HalotileError):
            raise
        raise ArgumentTypeError(
            f"the function can't be traced ({error}); use operators and te's functions"
        ) from error
    root = result._node
    if not set(nodes.loads_in(root)) <= set(loads) or nodes.variables_in(root) or root.op == "reduce":
        raise ArgumentValueError(
            "the function uses a te tensor, axis or size; pass every value as an operand"
        )
    arrays = [load for load, operand in zip(loads, given, strict=True) if operand.is_array]
    root, hoisted = _without_numbers(root, arrays)
    is_weak = promotion.has_weak_arrays and result._strength is Strength.WEAK and root.dtype is not BOOL
    formula = Formula((*arrays, *hoisted.values()), (root,), is_weak=is_weak)
    return Trace(formula, loads, tuple(hoisted), tuple(rules.limits))


def formula_for(recipe: Any, rules: str, operands: Sequence[Any]) -> Formula:
    """From a Recipe. Each operand is a Spec or a number."""
    promotion, given = RULES[rules], []
    for name, operand in zip(recipe.names, operands, strict=True):
        is_array = isinstance(operand, Spec)
        if operand.dtype.is_complex if is_array else not isinstance(operand, numbers.Real | np.bool_):
            raise ArgumentTypeError(f"{name} is complex, or no plain number; pass floats or integers")
        if is_array:
            given.append(
                Given(
                    operand.dtype,
                    promotion.of_array(operand.dtype, len(operand.shape), operand.is_weak),
                    True,
                )
            )
        else:
            given.append(given_number(operand, promotion))
    key = tuple(given), promotion
    found: Trace = recipe.traces.get(key) or recipe.traces.setdefault(key, trace(recipe.function, *key))
    values, names = (dict(zip(found.operands, own, strict=True)) for own in (operands, recipe.names))
    for number, allowed, dtype, is_divisor in found.limits:
        value = int(work_out(number, values)[0])
        if value not in allowed or (is_divisor and value and value % 256**dtype.size == 0):
            name = f"{names[number]}={value}" if number in names else f"the number {value}"
            raise ArgumentValueError(f"{name} does not fit {dtype}; convert the array to a wider type")
    return found.formula._replace(
        numbers=tuple(work_out(number, values).tobytes() for number in found.numbers)
    )


def apply_in_numpy(function: Callable[..., Any], values: by_numpy.Array) -> by_numpy.Array:
    """A function of one float32 or float64 array."""
    formula = _formula_of_one(function, values.dtype)
    return by_numpy.evaluate(formula.results[0], {formula.inputs[0]: values})


@functools.cache
def _formula_of_one(function: Callable[..., Any], stored: np.dtype[Any]) -> Formula:
    dtype = dtypes.named(stored)
    return trace(function, [Given(dtype, Type(dtype), is_array=True)], RULES["numpy"]).formula


def _without_numbers(root: Node, arrays: Sequence[Node]) -> tuple[Node, dict[Node, Node]]:
    """Each largest part that reads no array becomes a constant or a new input. Also gives those inputs."""
    hoisted: dict[Node, Node] = {}

    def from_host(part: Node) -> Node:
        dtype = FLOAT32 if part.dtype.is_half else part.dtype
        if nodes.loads_in(part):
            known = hoisted.setdefault(part, load_named(f"n{len(hoisted)}", dtype))
        else:
            known = constant(work_out(part, {})[0], dtype)
        return make("unrounded", part.dtype, known) if part.dtype.is_half else known

    on_device = {load: load for load in arrays}
    for node in nodes.walk(root):
        if any(arg in on_device for arg in node.args):
            args = (on_device.get(arg) or from_host(arg) for arg in node.args)
            on_device[node] = make(node.op, node.dtype, *args, value=node.value)
    return on_device.get(root) or from_host(root), hoisted


def work_out(number: Node, operands: dict[Node, Any]) -> by_numpy.Array:
    """An expression of Python numbers, as an array of one element."""
    try:
        loads = {
            load: np.array([plain_value(operands[load], load.dtype)], by_numpy.held_type(load.dtype))
            for load in nodes.loads_in(number)
        }
        return by_numpy.evaluate(number, loads)
    except OverflowError as error:
        raise ArgumentValueError(f"a Python number can't be used: {error}") from None
