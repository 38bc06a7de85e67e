"""Functions in float32, from operations that have vector forms. libm's take a lane at a time."""

import math
from collections.abc import Sequence

from halotile.runtime.dtypes import FLOAT32, INT32
from halotile.te.nodes import Node, compare, constant, make

_ROUNDER = 1.5 * 2**23  # Adding it rounds to a whole number, which the sum's low bits then hold.
_LOG_2_HEAD = 0.693359375  # So short that its product with a whole number is exact.


def _node(value: Node | float) -> Node:
    return value if isinstance(value, Node) else constant(value, FLOAT32)


def _do(op: str, a: Node | float, b: Node | float) -> Node:
    return make(op, FLOAT32, _node(a), _node(b))


def _where_less(a: Node | float, b: Node | float, chosen: Node | float, otherwise: Node | float) -> Node:
    return make("select", FLOAT32, compare("lt", _node(a), _node(b)), _node(chosen), _node(otherwise))


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """The constant term comes first."""
    result = _node(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _do("add", _do("mul", result, x), coefficient)
    return result


def _integer(op: str, a: Node, b: Node | int) -> Node:
    return make(op, INT32, a, b if isinstance(b, Node) else constant(b, INT32))


def _exp_in_parts(x: Node, offset: int) -> tuple[Node, Node]:
    """A factor near 1, and an integer whose low bits are its power of two plus the offset."""
    rounded = _do("add", _do("mul", x, 1 / math.log(2)), _ROUNDER + offset)
    whole = _do("sub", rounded, _ROUNDER + offset)
    rest = _do("sub", x, _do("mul", whole, _LOG_2_HEAD))
    rest = _do("sub", rest, _do("mul", whole, math.log(2) - _LOG_2_HEAD))
    factor = _polynomial(rest, [1 / math.factorial(power) for power in range(8)])
    return factor, make("bitcast", INT32, rounded)


def _scaled(x: Node, biased_exponent: Node) -> Node:
    return _do("mul", x, make("bitcast", FLOAT32, _integer("shl", biased_exponent, 23)))


def exp(x: Node) -> Node:
    """To about one ulp."""
    x = _where_less(90, x, 90, x)
    x = _where_less(x, -105, -105, x)
    # The offset is twice the exponent's bias, since the power of two is applied in two halves.
    result, both = _exp_in_parts(x, 254)
    half = _integer("lshr", both, 1)
    for part in (half, _integer("sub", both, half)):  # So that subnormals and overflow come out right.
        result = _scaled(result, part)
    return result


# Least-squares fits at Chebyshev's points: of erf(x) / x - 1 in x * x below 1, and of log(erfc(x)) in x - 1
# from 1 to 4, where erf rounds to 1.
_ERF_NEAR = (0.12837917, -0.37612626, 0.11283597, -0.026854329, 0.005189312, -0.0008018855, 7.8824974e-05)
_ERF_FAR = (
    -1.8496056,
    -2.6389675,
    -0.8431084,
    -0.04155609,
    0.010028538,
    -0.001991371,
    0.00027863454,
    -1.9585674e-05,
)


def erf(x: Node) -> Node:
    """To about one ulp."""
    size = make("call", FLOAT32, x, value="abs")
    near = _do("add", _do("mul", _polynomial(_do("mul", x, x), _ERF_NEAR), size), size)
    logarithm = _polynomial(_do("sub", _where_less(4, size, 4, size), 1), _ERF_FAR)
    far = _do("sub", 1, _scaled(*_exp_in_parts(logarithm, 127)))  # It is far from any overflow.
    sign = _integer("and", make("bitcast", INT32, x), -(1 << 31))
    unsigned = make("bitcast", INT32, _where_less(size, 1, near, far))
    return make("bitcast", FLOAT32, _integer("or", unsigned, sign))
