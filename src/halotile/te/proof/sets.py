"""Questions about whole numbers, put to isl. Every answer is exact, or else there is none."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from halotile.te import indices, nodes, printing
from halotile.te.nodes import INDEX, Node, compare
from halotile.te.proof import solver

_OPPOSITE = {"lt": ">=", "le": ">", "eq": "!=", "ne": "="}
_SIGNS = {"lt": "<", "le": "<=", "eq": "=", "ne": "!="}


class UndecidedError(Exception):
    pass


class NotAffineError(UndecidedError):
    """It may be decided once the sizes are known."""


def within(index: Node, extent: Node) -> tuple[Node, Node]:
    return compare("le", indices.ZERO, index), compare("lt", index, extent)


class Point:
    """Unknowns, and what is assumed of them. It has its own copy of each variable that it does not share."""

    def __init__(self, question: "Question", shared: Mapping[Node, str]) -> None:
        self._question, self._shared = question, shared
        self.names: dict[Node, str] = {}
        self.constraints: list[str] = []

    def name(self, node: Node) -> str:
        if node not in self._shared and node not in self.names:
            self.names[node] = f"v{next(self._question.serials)}"
        return self._shared.get(node) or self.names[node]

    def index(self, node: Node) -> str:
        known = self._question.known
        if nodes.variables_in(node) <= known.keys() and indices.is_arithmetic(node):
            return f"({indices.evaluate(node, known)})"
        if node.op == "var":
            return self.name(node)
        if node.op == "select" and _is_about_indices(node.args[0]):
            if node not in self.names:
                cases = [(self.condition(node.args[0], n == 1), self.index(node.args[n])) for n in (1, 2)]
                self.constraints.append(
                    either(f"{when} and {self.name(node)} = {value}" for when, value in cases)
                )
            return self.names[node]
        if node.op in ("add", "sub", "min", "max"):
            a, b = map(self.index, node.args)
            return (
                f"{node.op}({a}, {b})"
                if node.op[0] == "m"
                else f"({a} {'+' if node.op == 'add' else '-'} {b})"
            )
        if node.op in ("mul", "floordiv", "mod"):
            for operand, factor in (node.args, node.args[::-1])[: 2 if node.op == "mul" else 1]:
                if nodes.variables_in(factor) <= known.keys() and indices.is_arithmetic(factor):
                    return _scaled(node.op, self.index(operand), indices.evaluate(factor, known))
        raise NotAffineError(f"the index {printing.Printer().expression(node)} is not affine")

    def condition(self, node: Node, holds: bool = True) -> str:
        """Exact for indices. What depends on data may go either way, and so counts as true."""
        if node.op in ("and", "or"):
            parts = [self.condition(arg, holds) for arg in node.args]
            return f"({' and '.join(parts)})" if (node.op == "and") == holds else either(parts)
        if node.op == "not":
            return self.condition(node.args[0], not holds)
        if node.op == "const":
            return "0 = 0" if bool(node.value) == holds else "0 = 1"
        if not _is_about_indices(node):
            return "0 = 0"
        return (
            f"{self.index(node.args[0])} {(_SIGNS if holds else _OPPOSITE)[node.op]} "
            f"{self.index(node.args[1])}"
        )

    def assume(self, *conditions: Node, holds: bool = True) -> None:
        texts = [self.condition(condition, holds) for condition in conditions]
        self.constraints += texts

    def equals(self, own: Sequence[Node], other: "Point", theirs: Sequence[Node]) -> list[str]:
        return [f"{self.index(a)} = {other.index(b)}" for a, b in zip(own, theirs, strict=True)]

    def differs(self, own: Sequence[Node], other: "Point", theirs: Sequence[Node]) -> str:
        return either(f"{self.index(a)} != {other.index(b)}" for a, b in zip(own, theirs, strict=True))

    def precedes(self, steps: Sequence[Node], other: "Point") -> str:
        """Whether this point comes first, with the variables taken as digits."""
        same = self.equals(steps, other, steps)
        return either(" and ".join([*same[:n], text.replace(" = ", " < ")]) for n, text in enumerate(same))

    def copy(self, sharing: Iterable[Node]) -> "Point":
        return Point(self._question, {var: self.name(var) for var in sharing})


def either(options: Iterable[str]) -> str:
    return f"({' or '.join(f'({option})' for option in options) or '0 = 1'})"


def _is_about_indices(node: Node) -> bool:
    if node.op in ("and", "or", "not"):
        return all(map(_is_about_indices, node.args))
    return node.op in nodes.COMPARISONS and node.args[0].dtype is INDEX and not nodes.loads_in(node)


def _scaled(op: str, operand: str, factor: int) -> str:
    if op == "mul":
        return f"({factor} * {operand})"
    if factor == 0:
        return "(0)"  # As the targets do.
    quotient = f"floor({operand} / {factor})" if factor > 0 else f"floor((0 - {operand}) / {-factor})"
    return quotient if op == "floordiv" else f"({operand} + ({-factor} * {quotient}))"


class Question:
    def __init__(self, known: Mapping[Node, int]) -> None:
        self.known, self.serials = known, itertools.count()

    def point(self) -> Point:
        return Point(self, {})

    def is_impossible(self, *points: Point) -> bool:
        return self.example(*points, wanted=False) is None

    def example(
        self, *points: Point, unless: Point | None = None, wanted: bool = True
    ) -> list[dict[Node, int]] | None:
        """The least values that meet all assumptions, and for which no ``unless`` exists.

        None if there are none.
        """
        names = [name for point in points for name in point.names.values()]
        space = f"[{', '.join(names)}]"
        assumed = " and ".join(text for point in points for text in point.constraints) or "0 = 0"
        excused = None
        if unless:
            hidden, excuse = ", ".join(unless.names.values()), " and ".join(unless.constraints) or "0 = 0"
            excused = f"{{ {space} : {f'exists ({hidden} : {excuse})' if hidden else excuse} }}"
        try:
            found = solver.least_point(f"{{ {space} : {assumed} }}", excused, len(names) if wanted else 0)
        except solver.GaveUpError:
            raise UndecidedError("the solver gave up on its index arithmetic") from None
        if found is None:
            return None
        values = iter(found)
        return [{**self.known, **{node: next(values) for node in point.names}} for point in points if wanted]
