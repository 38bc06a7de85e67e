"""Translating the video instructions, which work on parts of words, into ordinary arithmetic.

An H100 has no scalar ones. This follows the assembler's code for them, which departs from the PTX ISA.
"""

import re
from typing import NamedTuple

from halotile.check.ptx.builder import Builder
from halotile.check.ptx.instruction import Instruction, clamp, integer_range, translates
from halotile.check.ptx.syntax import UnsupportedError

_COMMON = ("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset")
_PART_BITS = {"b": 8, "h": 16}


class _Operand(NamedTuple):
    name: str
    bits: int = 32  # Of each part that it selects.
    parts: tuple[int, ...] = ()  # The lowest first.
    is_negated: bool = False

    @classmethod
    def of(cls, text: str) -> "_Operand":
        found = re.fullmatch(r"(-(?!\d))?(.+?)(?:\.([bh])(\d+))?", text)
        if not found:
            raise UnsupportedError(text)
        parts = tuple(int(digit) for digit in reversed(found[4] or ""))
        return cls(found[2], _PART_BITS.get(found[3], 32), parts, bool(found[1]))


def _types(i: Instruction) -> tuple[str, str, str]:
    """Of the result and of the two operands. A comparison's result is unsigned."""
    result = "U32" if i.opcode.startswith("vset") else i.take_type()
    return result, i.take_type(), i.take_type()


def _part(b: Builder, word: int, kind: str, bits: int, index: int) -> int:
    return b.compute("BFE", kind, word, b.constant(bits * index), b.constant(bits))


def _insert(b: Builder, part: int, word: int, bits: int, index: int) -> int:
    return b.compute("BFI", "U32", part, word, b.constant(bits * index), b.constant(bits))


def _widened(b: Builder, operand: _Operand, kind: str) -> int:
    """64 bits hold every intermediate result of a scalar instruction."""
    value = b.value(operand.name)
    if operand.parts:
        value = _part(b, value, kind, operand.bits, operand.parts[0])
    return b.compute("CVT", "S64", value, source_type=kind)


def _primary(b: Builder, i: Instruction, kind: str, pairs: list[tuple[int, int]]) -> list[int]:
    name, zero, one = i.opcode[1:].rstrip("24"), b.constant(0), b.constant(1)
    if name == "set":
        mode = f"Compare.{i.need('eq', 'ne', 'lt', 'le', 'gt', 'ge').upper()}"
        return [b.compute("SELP", kind, one, zero, b.compute("SETP", kind, *p, mode=mode)) for p in pairs]
    if name == "absdiff":
        return [b.compute("SAD", kind, *pair, zero) for pair in pairs]
    if name == "avrg":  # A tie goes away from zero.
        sums = [b.compute("ADD", kind, *pair) for pair in pairs]
        nudged = [
            b.compute("ADD", kind, total, b.compute("SHR", kind, total, b.constant(31))) for total in sums
        ]
        return [b.compute("SHR", kind, b.compute("ADD", kind, total, one), one) for total in nudged]
    if name in ("shl", "shr"):
        ((value, amount),) = pairs
        wraps = i.need("clamp", "wrap") == "wrap"
        amount = b.compute("AND" if wraps else "MIN", "U32", amount, b.constant(31 if wraps else 32))
        shifted = b.compute(name.upper(), kind, value, amount)
        return [b.compute("BFE", kind, shifted, zero, b.constant(34))]  # The intermediate result's width.
    return [b.compute(name.upper(), kind, *pair) for pair in pairs]


def _wrapped(b: Builder, value: int) -> int:
    return b.compute("BFE", "S64", value, b.constant(0), b.constant(32))


def _saturated(b: Builder, value: int, bits: int, is_signed: bool) -> int:
    lowest, highest = integer_range(bits, is_signed)
    if bits < 32:  # A negative value becomes the highest.
        return b.compute("MIN", "U64", value, b.constant(highest))
    return (
        clamp(b, "S64", value, lowest, highest)
        if is_signed
        else b.compute("MAX", "S64", value, b.constant(0))
    )


@translates(*_COMMON, "vshl", "vshr")
def scalar(b: Builder, i: Instruction) -> None:
    result, left, right = _types(i)
    d, x, y, *third = map(_Operand.of, i.operands)
    (value,) = _primary(b, i, "S64", [(_widened(b, x, left), _widened(b, y, right))])
    if i.take("sat"):
        value = _saturated(b, value, d.bits, result == "S32")
    if second := i.take("add", "min", "max"):
        if i.opcode in ("vadd", "vsub"):
            value = _wrapped(b, value)
        value = b.compute(second.upper(), f"{result[0]}64", value, _widened(b, third[0], result))
    value = b.compute("CVT", "U32", value, source_type="U64")
    if d.parts:
        value = _insert(b, value, b.value(third[0].name), d.bits, d.parts[0])
    b.emit("MOV", "U32", b.target(d.name), value)


@translates("vmad")
def multiply_add(b: Builder, i: Instruction) -> None:
    _, left, right = _types(i)
    d, x, y, z = map(_Operand.of, i.operands)
    saturates, negates_product = i.take("sat"), x.is_negated != y.is_negated
    is_signed = "S32" in (left, right) or negates_product or z.is_negated
    kind = "S64" if is_signed else "U64"
    product = b.compute("MUL", kind, _wrapped(b, _widened(b, x, left)), _wrapped(b, _widened(b, y, right)))
    if negates_product:
        product = b.compute("SUB", kind, b.constant(0), product)
    total = b.compute("SUB" if z.is_negated else "ADD", kind, product, _widened(b, z, "S32"))
    if i.take("po"):
        total = b.compute("ADD", kind, total, b.constant(1))
    if scale := i.take("shr7", "shr15"):
        total = b.compute("SHR", kind, total, b.constant(int(scale[3:])))
    if saturates:
        total = clamp(b, "S64", total, *integer_range(32, is_signed))
    b.emit("CVT", "U32", b.target(d.name), total, source_type="U64")


@translates(*(f"{name}{count}" for name in (*_COMMON, "vavrg") for count in (2, 4)))
def simd(b: Builder, i: Instruction) -> None:
    result, left, right = _types(i)
    d, x, y, z = map(_Operand.of, i.operands)
    count = int(i.opcode[-1])
    bits, words = 32 // count, (b.value(x.name), b.value(y.name))
    written = d.parts or range(count)

    def selected(parts: tuple[int, ...] | range, kind: str) -> list[int]:
        """Parts are numbered through both words."""
        return [_part(b, words[parts[n] // count], kind, bits, parts[n] % count) for n in written]

    lefts, rights = (
        selected(x.parts or range(count), left),
        selected(y.parts or range(count, 2 * count), right),
    )
    values = _primary(b, i, "S32", list(zip(lefts, rights, strict=True)))
    if i.take("sat"):
        values = [clamp(b, "S32", value, *integer_range(bits, result == "S32")) for value in values]
    adds, word = i.take("add"), b.value(z.name)
    for index, value in zip(written, values, strict=True):
        word = b.compute("ADD", "U32", word, value) if adds else _insert(b, value, word, bits, index)
    b.emit("MOV", "U32", b.target(d.name), word)
