"""Tests such as ``blockIdx.x * blockDim.x + threadIdx.x < n``, which say what grid a kernel expects."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from halotile.check.ptx.code import Constants, Op, Routine

_OPERATIONS: dict[str, Callable[..., int]] = {
    "ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul, "MULWIDE": operator.mul,
    "SHL": lambda a, b: a << (b & 63), "SHR": lambda a, b: a >> (b & 63), "DIV": lambda a, b: a // (b or 1),
    "CVT": int, "MOV": int,
}  # fmt: skip
_MAX_DEPTH = 8

Name = tuple[str, int]  # ("CTAID", 0), or ("PARAMETER", 3).


class Formula(NamedTuple):
    operation: str = ""
    operands: tuple["Formula", ...] = ()
    leaf: Name | int = 0

    def names(self) -> set[Name]:
        return (
            {self.leaf} if isinstance(self.leaf, tuple) else set().union(*(f.names() for f in self.operands))
        )

    def value(self, values: Mapping[Name, int]) -> int:
        if self.operation:
            return _OPERATIONS[self.operation](*(formula.value(values) for formula in self.operands))
        return values.get(self.leaf, 0) if isinstance(self.leaf, tuple) else self.leaf


class Guard(NamedTuple):
    axis: int
    position: Formula
    bound: Formula


def find_guards(routine: Routine, constants: Constants) -> list[Guard]:
    counts = Counter(register for op in routine.code for register in op.definitions())
    defining = {op.d: op for op in routine.code if counts[op.d] == 1}

    def formula(operand: int, depth: int = 0) -> Formula | None:
        if operand < 0:
            value = constants.value(operand)
            return Formula(leaf=("PARAMETER", ~operand) if value is None else (value + 2**63) % 2**64 - 2**63)
        op = defining.get(operand)
        if op and op.name == "SPECIAL":
            return Formula(leaf=(str(op.mode).removeprefix("Special."), op.immediate))
        if not op or op.name not in _OPERATIONS or "F" in op.type + op.source_type or depth > _MAX_DEPTH:
            return None
        operands = [formula(source, depth + 1) for source in op.sources]
        return None if None in operands else Formula(op.name, tuple(filter(None, operands)))

    def guards(op: Op) -> Iterator[Guard]:
        sides = op.sources if op.mode in ("Compare.LT", "Compare.GE") else op.sources[::-1]
        index, bound = map(formula, sides)
        if index and bound and all(kind == "PARAMETER" for kind, _ in bound.names()):
            axes = [axis for kind, axis in index.names() if kind == "CTAID"]
            if len(axes) == 1:
                yield Guard(axes[0], index, bound)

    tests = [op for op in routine.code if op.name == "SETP" and str(op.mode)[-2:] in ("LT", "GE", "GT", "LE")]
    return [guard for op in tests if "F" not in op.type for guard in guards(op)]
