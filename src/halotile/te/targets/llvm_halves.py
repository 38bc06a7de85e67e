"""Conversions to and from 16-bit floats that LLVM lacks, or would call a missing library for.

Each is an expression on bits, so it has a vector form. A result of 16 bits is held in 32.
"""

from halotile.runtime.dtypes import BOOL, FLOAT32, FLOAT64, INT32
from halotile.te.nodes import Node, cast, compare, constant, make

_SIGN, _MAGNITUDE, _INFINITY = -(1 << 31), 0x7FFFFFFF, 0x7F800000
_DROPPED = 13  # The bits of float32's fraction that float16 lacks.
_REBIAS = (127 - 15) << 23
_HALF_INFINITY, _HALF_NAN = 0x7C00, 0x7E00


def _integer(op: str, a: Node, b: Node | int) -> Node:
    right = b if isinstance(b, Node) else constant(b, INT32)
    return compare(op, a, right) if op in ("lt", "eq") else make(op, INT32, a, right)


def _choose(condition: Node, chosen: Node | int, otherwise: Node | int) -> Node:
    sides = (side if isinstance(side, Node) else constant(side, INT32) for side in (chosen, otherwise))
    return make("select", INT32, condition, *sides)


def _bits(value: Node) -> Node:
    return make("bitcast", INT32, value)


def _float(bits: Node) -> Node:
    return make("bitcast", FLOAT32, bits)


def _without_low_bits(bits: Node, count: int) -> Node:
    """Rounded to nearest, and to even in a tie."""
    is_odd = _integer("and", _integer("lshr", bits, count), 1)
    return _integer("lshr", _integer("add", _integer("add", bits, is_odd), (1 << count - 1) - 1), count)


def to_bfloat16(value: Node) -> Node:
    # The carry would turn some NaNs into infinities or zeros.
    return _choose(compare("ne", value, value), 0x7FC0, _without_low_bits(_bits(value), 16))


def from_bfloat16(bits: Node) -> Node:
    return _float(_integer("shl", bits, 16))


def to_float16(value: Node) -> Node:
    size = _integer("and", _bits(value), _MAGNITUDE)
    normal = _integer("min", _without_low_bits(_integer("sub", size, _REBIAS), _DROPPED), _HALF_INFINITY)
    # The last place of 0.5 is 2^-24, float16's smallest step, so the addition does the rounding.
    half = constant(0.5, FLOAT32)
    subnormal = _integer("sub", _bits(make("add", FLOAT32, _float(size), half)), _bits(half))
    finite = _choose(_integer("lt", size, _REBIAS + (1 << 23)), subnormal, normal)
    sign = _integer("lshr", _integer("and", _bits(value), _SIGN), 16)
    return _integer("or", sign, _choose(_integer("lt", size, _INFINITY + 1), finite, _HALF_NAN))


def from_float16(bits: Node) -> Node:
    size = _integer("and", bits, 0x7FFF)
    moved = _integer("shl", size, _DROPPED)
    subnormal = _bits(make("mul", FLOAT32, cast(size, FLOAT32), constant(2.0**-24, FLOAT32)))
    finite = _choose(_integer("lt", size, 1 << 10), subnormal, _integer("add", moved, _REBIAS))
    unsigned = _choose(_integer("lt", size, _HALF_INFINITY), finite, _integer("or", moved, _INFINITY))
    return _float(_integer("or", unsigned, _integer("and", _integer("shl", bits, 16), _SIGN)))


def rounded_to_odd(wide: Node) -> Node:
    """A float64 as a float32 whose last bit says if any was lost, so that it can be rounded again."""
    nearest = cast(wide, FLOAT32)
    sizes = [make("call", FLOAT64, value, value="abs") for value in (wide, cast(nearest, FLOAT64))]
    went_up, went_down = compare("lt", *sizes), compare("lt", *sizes[::-1])
    truncated = _integer("sub", _bits(nearest), cast(went_up, INT32))
    return _float(_integer("or", truncated, cast(make("or", BOOL, went_up, went_down), INT32)))
