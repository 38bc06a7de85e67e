"""The form that code takes between PTX and the machine. Names in capitals are those of machine/program.h."""

from dataclasses import dataclass, field
from typing import NamedTuple

# An operand is a register's number or, if negative, the complement of a constant's index.
SINK = 0  # The register that takes results nobody wants.

WIDTHS = {
    "PRED": 1, "U8": 8, "U16": 16, "U32": 32, "U64": 64, "S8": 8, "S16": 16, "S32": 32, "S64": 64,
    "F16": 16, "BF16": 16, "TF32": 32, "F32": 32, "F64": 64,
}  # fmt: skip
BRANCHES = ("BRANCH", "BRANCH_IF", "BRANCH_UNLESS", "BRANCH_TABLE")
ENDS = ("BRANCH", "BRANCH_TABLE", "RETURN", "EXIT", "TRAP", "UNSUPPORTED", "ASSERT_FAIL")


class Slot(NamedTuple):
    """A parameter or result: an operand or, if it has a size, an offset in the frame's local memory."""

    place: int
    size: int = 0


@dataclass(slots=True, eq=False)
class Op:
    name: str
    type: str = "U32"
    d: int = SINK
    sources: list[int] = field(default_factory=list)  # a, b, c and e, as far as they are used.
    flags: frozenset[str] = frozenset()
    mode: str | int = 0  # "Enumeration.MEMBER", or a number.
    source_type: str = "U32"
    space: str = "GENERIC"
    count: int = 1
    immediate: int = 0
    writes: list[int] = field(default_factory=list)  # Further results, and then further operands.
    reads: list[int] = field(default_factory=list)
    arguments: list[Slot] = field(default_factory=list)
    results: list[Slot] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)  # Labels.
    site: int = 0

    def uses(self) -> list[int]:
        passed = [slot.place for slot in self.arguments if not slot.size]
        return [value for value in (*self.sources, *self.reads, *passed) if value > 0]

    def definitions(self) -> list[int]:
        returned = [slot.place for slot in self.results if not slot.size]
        return [value for value in (self.d, *self.writes, *returned) if value > 0]

    def rename(self, names: dict[int, int]) -> None:
        self.d = names.get(self.d, self.d)
        for values in (self.sources, self.reads, self.writes):
            values[:] = map(names.get, values, values)
        for slots in (self.arguments, self.results):
            slots[:] = rename_slots(slots, names)


def rename_slots(slots: list[Slot], names: dict[int, int]) -> list[Slot]:
    return [slot if slot.size else Slot(names.get(slot.place, slot.place)) for slot in slots]


class Region(NamedTuple):
    """A variable's place in local, shared or parameter memory."""

    label: int
    offset: int
    size: int


@dataclass(eq=False)
class Routine:
    """One function. A LABEL in its code holds the label's number as its immediate."""

    code: list[Op] = field(default_factory=list)
    parameters: list[Slot] = field(default_factory=list)
    results: list[Slot] = field(default_factory=list)
    locals: list[Region] = field(default_factory=list)
    local_bytes: int = 0
    registers: int = 1
    unset: list[int] = field(default_factory=list)
    address: int = 0


class Constants:
    """The first few stand for the kernel's parameters, and get their values at each launch."""

    def __init__(self, parameters: int) -> None:
        self.values = [0] * parameters
        self._parameters = parameters
        self._operands: dict[int, int] = {}

    def operand(self, value: int, width: int = 64) -> int:
        value %= 1 << width
        if width == 32 and value >> 31:
            value += 2**64 - 2**32
        if value not in self._operands:
            self._operands[value] = ~len(self.values)
            self.values.append(value)
        return self._operands[value]

    def value(self, operand: int) -> int | None:
        return self.values[~operand] if operand < 0 and ~operand >= self._parameters else None
