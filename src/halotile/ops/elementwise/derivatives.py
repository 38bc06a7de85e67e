"""The derivatives of a formula, as formulas: so they too are one kernel, and have derivatives.

Slopes are taken from the inputs forwards. A choice then has the slope of its chosen side alone, and a NaN on
the other side does no harm. In this file None stands for a slope of zero.
"""

import functools
import math
from collections.abc import Callable, Sequence

from halotile.ops.elementwise.tracing import Formula, load_named
from halotile.runtime.dtypes import FLOAT32, FLOAT64, DType
from halotile.te import nodes
from halotile.te.expr import Expr
from halotile.te.nodes import Node, compare, constant, make


class _Value:
    """A float32 or float64 node with operators, so that the rules below read as formulas."""

    def __init__(self, node: Node) -> None:
        self.node = node if node.dtype is FLOAT64 else nodes.cast(node, FLOAT32)

    def _with(self, op: str, other: "_Value | float", is_reversed: bool = False) -> "_Value":
        own = self.node
        theirs = (
            nodes.cast(other.node, own.dtype) if isinstance(other, _Value) else constant(other, own.dtype)
        )
        if op == "mul" and (one := constant(1, own.dtype)) in (own, theirs):
            return _Value(theirs if own is one else own)
        return _Value(make(op, own.dtype, *((theirs, own) if is_reversed else (own, theirs))))

    def __add__(self, other: "_Value | float") -> "_Value":
        return self._with("add", other)

    def __sub__(self, other: "_Value | float") -> "_Value":
        return self._with("sub", other)

    def __rsub__(self, other: float) -> "_Value":
        return self._with("sub", other, is_reversed=True)

    def __mul__(self, other: "_Value | float") -> "_Value":
        return self._with("mul", other)

    def __truediv__(self, other: "_Value | float") -> "_Value":
        return self._with("div", other)

    def __rtruediv__(self, other: float) -> "_Value":
        return self._with("div", other, is_reversed=True)

    def __neg__(self) -> "_Value":
        return _Value(make("neg", self.node.dtype, self.node))

    def call(self, name: str, *others: "_Value") -> "_Value":
        return _Value(make("call", self.node.dtype, self.node, *(other.node for other in others), value=name))

    def number(self, value: float) -> "_Value":
        return _Value(constant(value, self.node.dtype))

    def test(self, op: str, other: "_Value | float") -> Node:
        return compare(op, self.node, (other if isinstance(other, _Value) else self.number(other)).node)


def _choose(condition: Node, chosen: _Value, otherwise: _Value) -> _Value:
    return _Value(make("select", chosen.node.dtype, condition, chosen.node, otherwise.node))


def _sign(x: _Value) -> _Value:
    return _choose(x.test("lt", 0), x.number(-1), _choose(x.test("eq", 0), x.number(0), x.number(1)))


# The slope of each function of one argument, from that argument and its result.
_SLOPES: dict[str, Callable[[_Value, _Value], _Value]] = {
    "exp": lambda x, y: y,
    "exp2": lambda x, y: y * math.log(2),
    "log": lambda x, y: 1 / x,
    "log2": lambda x, y: 1 / (x * math.log(2)),
    "log10": lambda x, y: 1 / (x * math.log(10)),
    "log1p": lambda x, y: 1 / (x + 1),
    "sin": lambda x, y: x.call("cos"),
    "cos": lambda x, y: -x.call("sin"),
    "tan": lambda x, y: y * y + 1,
    "asin": lambda x, y: 1 / ((1 - x) * (x + 1)).call("sqrt"),
    "acos": lambda x, y: -1 / ((1 - x) * (x + 1)).call("sqrt"),
    "atan": lambda x, y: 1 / (x * x + 1),
    "sinh": lambda x, y: x.call("cosh"),
    "cosh": lambda x, y: x.call("sinh"),
    "tanh": lambda x, y: 1 - y * y,
    "erf": lambda x, y: (-(x * x)).call("exp") * (2 / math.sqrt(math.pi)),
    "sqrt": lambda x, y: 0.5 / y,
    "abs": lambda x, y: _sign(x),
}
_STEPS = ("floor", "ceil", "trunc", "rint")


def _sum(terms: Sequence[_Value | None]) -> _Value | None:
    present = [term for term in terms if term]
    return functools.reduce(_Value.__add__, present) if present else None


def _slope(root: Node, variable: Node) -> _Value | None:
    slopes: dict[Node, _Value | None] = {variable: _Value(variable).number(1)}
    for node in nodes.walk(root):
        if node is not variable and node.dtype.is_inexact and any(slopes.get(arg) for arg in node.args):
            slopes[node] = _slope_of_step(node, slopes)
    return slopes.get(root)


def _slope_of_step(node: Node, slopes: dict[Node, _Value | None]) -> _Value | None:
    y, given = _Value(node), [slopes.get(arg) for arg in node.args]
    if node.op in ("cast", "unrounded"):
        assert given[0]
        return _Value(nodes.cast(given[0].node, y.node.dtype))
    if node.op == "select":
        return _choose(node.args[0], given[1] or y.number(0), given[2] or y.number(0))
    if node.op == "call" and node.value in _STEPS:
        return None
    if len(node.args) == 1:
        assert given[0]
        return -given[0] if node.op == "neg" else given[0] * _SLOPES[node.value](_Value(node.args[0]), y)

    (a, b), (da, db) = map(_Value, node.args), given
    match node.value or node.op:
        case "add":
            return _sum([da, db])
        case "sub":
            return _sum([da, db and -db])
        case "mul":
            return _sum([da and da * b, db and a * db])
        case "div":
            return _sum([da and da / b, db and -(y * _relative_slope(node.args[1], slopes))])
        case "fmod":
            return _sum([da, db and -(db * ((a - y) / b).call("rint"))])
        case "pow":  # As in torch, 0 to a power and a power of 0 have no NaN.
            by_base = _choose(b.test("eq", 0), y.number(0), b * a.call("pow", b - 1))
            by_exponent = _choose(a.test("eq", 0), y.number(0), y * a.call("log"))
            return _sum([da and da * by_base, db and db * by_exponent])
    # min and max: a tie is shared, as in torch and JAX.
    first, second = da or y.number(0), db or y.number(0)
    return _choose(a.test("eq", b), (first + second) * 0.5, _choose(a.test("eq", y), first, second))


def _relative_slope(divisor: Node, slopes: dict[Node, _Value | None]) -> _Value:
    """Its slope over itself. For c + exp(u), as in a sigmoid, that stays finite where the power overflows."""
    for rest, power in (divisor.args, divisor.args[::-1]) if divisor.op == "add" else ():
        if (
            power.op == "call"
            and power.value == "exp"
            and not slopes.get(rest)
            and (inner := slopes.get(power.args[0]))
        ):
            return inner * (1 - _Value(rest) / _Value(divisor))
    own = slopes[divisor]
    assert own
    return own / _Value(divisor)


def slope(result: Expr, variable: Expr) -> Expr:
    """While a function is being traced."""
    found = _slope(result._node, variable._node)
    return Expr(found.node if found else constant(0, variable._node.dtype))


@functools.lru_cache(maxsize=256)
def _slopes(inputs: tuple[Node, ...], results: tuple[Node, ...]) -> list[list[_Value | None]]:
    """By result, then by input."""
    return [
        [_slope(result, load) if load.dtype.is_inexact else None for load in inputs] for result in results
    ]


def inputs_in_slopes(formula: Formula) -> list[bool]:
    rows = _slopes(formula.arrays, formula.results)
    used = set(nodes.walk(*(own.node for row in rows for own in row if own)))
    return [load in used for load in formula.arrays]


def _product(factor: Node, slope: _Value | None) -> _Value | None:
    if slope is None:
        return None
    return slope * _Value(factor) if slope.node.dtype is FLOAT64 else _Value(factor) * slope


def _rounded(value: _Value, dtype: DType) -> Node:
    """A 16-bit input that only went to float32 and back is itself."""
    node = value.node
    return (
        node.args[0]
        if node.op == "cast" and node.args[0].op == "load" and node.args[0].dtype is dtype
        else nodes.cast(node, dtype)
    )


def _derived(
    formula: Formula, factors: Sequence[Node], results: Sequence[Node | None]
) -> tuple[Formula, list[bool]]:
    """The factors come before the formula's own inputs. Also says which results are not zero."""
    derived = Formula((*factors, *formula.inputs), tuple(filter(None, results)), formula.numbers)
    return derived, [result is not None for result in results]


def forward(formula: Formula, tangent_types: Sequence[DType | None]) -> tuple[Formula, list[bool]]:
    """The results' tangents, from those of the inputs that have one."""
    tangents = {
        n: load_named(f"t{len(formula.inputs)}_{n}", dtype) for n, dtype in enumerate(tangent_types) if dtype
    }
    results = []
    for result, row in zip(formula.results, _slopes(formula.arrays, formula.results), strict=True):
        total = _sum([_product(tangent, row[n]) for n, tangent in tangents.items()])
        results.append(_rounded(total, result.dtype) if total else None)
    return _derived(formula, list(tangents.values()), results)


def reverse(
    formula: Formula, has_cotangent: Sequence[bool], wanted: Sequence[bool], is_summed: Sequence[bool]
) -> tuple[Formula, list[bool]]:
    """The inputs' gradients. One that is still to be summed over a broadcast is not rounded to 16 bits."""
    rows = _slopes(formula.arrays, formula.results)
    cotangents = {
        n: load_named(f"t{len(formula.inputs)}_{n}", result.dtype)
        for n, result in enumerate(formula.results)
        if has_cotangent[n]
    }
    results: list[Node | None] = []
    for index, load in enumerate(formula.arrays):
        total = (
            _sum([_product(cotangent, rows[n][index]) for n, cotangent in cotangents.items()])
            if wanted[index]
            else None
        )
        if total is None:
            results.append(None)
        else:
            results.append(total.node if is_summed[index] else _rounded(total, load.dtype))
    return _derived(formula, list(cotangents.values()), results)
