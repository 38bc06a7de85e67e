"""The numbers and vectors of a kernel. Each operation on them adds a line to its text."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

Operand: TypeAlias = "Value | float"
_FLOATS = {"float": "f32", "double": "f64"}


class Type(NamedTuple):
    element: str  # As LLVM spells it.
    lanes: int = 0  # 0 for a scalar.

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in _FLOATS

    @property
    def suffix(self) -> str:
        """In the name of an intrinsic."""
        return (f"v{self.lanes}" if self.lanes else "") + _FLOATS.get(self.element, self.element)

    def times(self, lanes: int) -> "Type":
        return Type(self.element, lanes)

    def literal(self, number: float) -> str:
        if not self.is_float:
            return str(int(number))
        if self.element == "float":
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()


INTEGER, BYTE, FLAG, SINGLE, DOUBLE = map(Type, ("i64", "i8", "i1", "float", "double"))
TYPES = {"int64": INTEGER, "bool": BYTE, "float32": SINGLE, "float64": DOUBLE}
SIZES = {INTEGER: 8, BYTE: 1, SINGLE: 4, DOUBLE: 8}


class Text:
    """The lines of one function."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}

    def emit(self, type: Type, instruction: str) -> "Value":
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def intrinsic(self, type: Type, name: str, *arguments: "Value") -> "Value":
        types, listed = (", ".join(map(str, own)) for own in ([a.type for a in arguments], arguments))
        self.declarations[f"declare {type} @llvm.{name}({types})"] = None
        if type.element == "void":
            self.lines.append(f"call void @llvm.{name}({listed})")
            return Value(self, type, "")
        return self.emit(type, f"call {type} @llvm.{name}({listed})")

    def constant(self, type: Type, number: float) -> "Value":
        literal = type.literal(number)
        return Value(self, type, f"splat ({type.element} {literal})" if type.lanes else literal)

    def vector(self, element: Type, numbers: Sequence[float]) -> "Value":
        listed = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
        return Value(self, element.times(len(numbers)), f"<{listed}>")


def _arithmetic(on_integers: str, on_floats: str = "") -> Callable[["Value", Operand], "Value"]:
    def operation(self: "Value", other: Operand) -> "Value":
        a, b = self.beside(other)
        name = f"{on_floats} contract" if a.type.is_float else on_integers  # Multiply-adds may fuse.
        return a.text.emit(a.type, f"{name} {a}, {b.name}")

    return operation


def _comparison(on_integers: str, on_floats: str) -> Callable[["Value", Operand], "Value"]:
    def operation(self: "Value", other: Operand) -> "Value":
        a, b = self.beside(other)
        name = f"fcmp {on_floats}" if a.type.is_float else f"icmp {on_integers}"
        return a.text.emit(FLAG.times(a.type.lanes), f"{name} {a}, {b.name}")

    return operation


class Value:
    """A Python number takes the type of the value beside it, and a scalar spreads over a vector's lanes."""

    def __init__(self, text: Text, type: Type, name: str) -> None:
        self.text, self.type, self.name = text, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is written; use Code.when or where")

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __truediv__ = _arithmetic("sub", "fsub"), _arithmetic("", "fdiv")
    __floordiv__ = _arithmetic("udiv")  # Neither may be negative.
    __and__, __or__ = _arithmetic("and"), _arithmetic("or")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    equals, differs = _comparison("eq", "oeq"), _comparison("ne", "une")

    def __rsub__(self, other: float) -> "Value":
        return self.text.constant(self.type, other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.text.constant(self.type, other) / self

    def __neg__(self) -> "Value":
        return self.text.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __abs__(self) -> "Value":
        return self.text.intrinsic(self.type, f"fabs.{self.type.suffix}", self)

    def sqrt(self) -> "Value":
        return self.text.intrinsic(self.type, f"sqrt.{self.type.suffix}", self)

    def beside(self, other: Operand) -> tuple["Value", "Value"]:
        """Both, in one type."""
        if not isinstance(other, Value):
            return self, self.text.constant(self.type, other)
        lanes = max(self.type.lanes, other.type.lanes)
        return self.spread(lanes), other.spread(lanes)

    def spread(self, lanes: int) -> "Value":
        if self.type.lanes == lanes:
            return self
        one = self.text.emit(self.type.times(1), f"insertelement {self.type.times(1)} poison, {self}, i32 0")
        return one.shuffled([0] * lanes)

    def shuffled(self, lanes: Sequence[int], second: "Value | None" = None) -> "Value":
        """Those lanes. The second vector's are numbered after this one's."""
        order = self.text.vector(Type("i32"), lanes)
        other = self if second is None else second
        return self.text.emit(self.type.times(len(lanes)), f"shufflevector {self}, {other}, {order}")

    def where(self, condition: "Value", otherwise: Operand) -> "Value":
        a, b = self.beside(otherwise)
        return self.text.emit(a.type, f"select {condition}, {a}, {b}")

    def at_least(self, other: Operand) -> "Value":
        """``other``, where either is NaN."""
        return self.where(self > other, other)

    def at_most(self, other: Operand) -> "Value":
        return self.where(self < other, other)

    def folded(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All lanes in one scalar, half against half."""
        vector = self
        while half := vector.type.lanes // 2:
            vector = combine(vector.shuffled(range(half)), vector.shuffled(range(half, 2 * half)))
        return self.text.emit(self.type.times(0), f"extractelement {vector}, i32 0")

    def total(self) -> "Value":
        return self.folded(Value.__add__)

    def to(self, element: Type) -> "Value":
        """Between floats, or between a float and an integer."""
        if element.element == self.type.element:
            return self
        if self.type.is_float and element.is_float:
            name = "fpext" if element == DOUBLE else "fptrunc"
        else:
            name = "sitofp" if element.is_float else "fptosi"
        wanted = element.times(self.type.lanes)
        return self.text.emit(wanted, f"{name} {self} to {wanted}")

    def power_of_two(self) -> "Value":
        """The greatest within this float's magnitude, but one that is normal and has a normal reciprocal."""
        element, exponents, most = ("i32", 0xFF << 23, 2.0**126)
        if self.type.element == "double":
            element, exponents, most = ("i64", 0x7FF << 52, 2.0**1022)
        integers = Type(element, self.type.lanes)
        bits = self.text.emit(integers, f"bitcast {self} to {integers}") & exponents
        return self.text.emit(self.type, f"bitcast {bits} to {self.type}").at_least(1 / most).at_most(most)
