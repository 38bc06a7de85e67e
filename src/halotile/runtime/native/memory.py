"""What a kernel reads and writes."""

from collections.abc import Sequence
from typing import NamedTuple

from halotile.runtime.native.values import INTEGER, Operand, Type, Value

POINTER = Type("ptr")


class Lanes(NamedTuple):
    """Neighbouring elements, which one vector holds."""

    start: Operand
    width: int
    mask: Value | None = None  # Those that exist, where a line ends within the vector.


class Line:
    """The elements from an address on. An index is a position, or ``Lanes``."""

    def __init__(self, pointer: Value, element: Type) -> None:
        self._pointer, self._text, self.element = pointer, pointer.text, element

    @classmethod
    def at(cls, address: Value, element: Type) -> "Line":
        return cls(address.text.emit(POINTER, f"inttoptr {address} to ptr"), element)

    @property
    def address(self) -> Value:
        return self._text.emit(INTEGER, f"ptrtoint {self._pointer} to i64")

    def __add__(self, distance: Operand) -> "Line":
        index = distance if isinstance(distance, Value) else self._text.constant(INTEGER, distance)
        moved = self._text.emit(POINTER, f"getelementptr {self.element}, {self._pointer}, {index}")
        return Line(moved, self.element)

    def __getitem__(self, index: "Operand | Lanes") -> Value:
        return self.read(index if isinstance(index, Lanes) else Lanes(index, 0), 0)

    def read(self, lanes: Lanes, fill: Operand) -> Value:
        """With ``fill`` in the lanes that don't exist."""
        text, type, pointer = self._text, self.element.times(lanes.width), (self + lanes.start)._pointer
        if lanes.mask is None:
            return text.emit(type, f"load {type}, {pointer}, align 1")
        rest, alignment = text.constant(type, 0).beside(fill)[1], text.constant(Type("i32"), 1)
        return text.intrinsic(type, f"masked.load.{type.suffix}.p0", pointer, alignment, lanes.mask, rest)

    def __setitem__(self, index: "Operand | Lanes", given: Operand) -> None:
        lanes, text = index if isinstance(index, Lanes) else Lanes(index, 0), self._text
        value = text.constant(self.element.times(lanes.width), 0).beside(given)[1]
        pointer = (self + lanes.start)._pointer
        if lanes.mask is None:
            text.lines.append(f"store {value}, {pointer}, align 1")
        else:
            name, alignment = f"masked.store.{value.type.suffix}.p0", text.constant(Type("i32"), 1)
            text.intrinsic(Type("void"), name, value, pointer, alignment, lanes.mask)


class Grid(NamedTuple):
    """An array. With no stride for its last axis, the elements along that are adjacent."""

    origin: Line
    shape: Sequence[Value]
    strides: Sequence[Value]  # In elements.

    def moved(self, index: Sequence[Operand]) -> Line:
        """From that element on. An index may leave out the last axes."""
        line, strides = self.origin, list[Operand]((*self.strides, 1))
        for position, stride in zip(index, strides, strict=False):
            line += position * stride
        return line

    def along_last(self, position: Operand) -> Value:
        return self.moved([*(0 for _ in self.shape[1:]), position])[0]

    def row(self, position: Operand) -> "Grid":
        return Grid(self.moved([position]), self.shape[1:], self.strides[1:])

    def part(self, start: Sequence[Operand], shape: Sequence[Value]) -> "Grid":
        return Grid(self.moved(start), shape, self.strides)


class Variable:
    """A value that changes as the kernel runs."""

    def __init__(self, pointer: Value, type: Type) -> None:
        self._pointer, self._type = pointer, type

    @property
    def now(self) -> Value:
        return self._pointer.text.emit(self._type, f"load {self._type}, {self._pointer}")

    @now.setter
    def now(self, value: Value) -> None:
        self._pointer.text.lines.append(f"store {value}, {self._pointer}")
