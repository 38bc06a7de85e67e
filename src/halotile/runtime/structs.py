"""A kernel's argument structs. Each is declared once, in its ``.cuh`` file, and filled here by name."""

import ctypes
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from halotile.runtime import sources

_BUILT_IN: dict[str, Any] = {
    "i64": ctypes.c_int64,
    "int": ctypes.c_int32,
    "unsigned": ctypes.c_uint32,
    "unsigned long long": ctypes.c_uint64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
_COMMENT = re.compile(r"//.*")
_DECLARATION = re.compile(r"(?P<type>unsigned long long|\w+(?:<[^>]*>)?) (?P<names>\w[\w\[\], ]*)")


class Struct:
    """``known`` gives a type, a Struct or a number for each name that the file leaves open.

    A member whose type is a template goes by the member's own name.
    """

    def __init__(self, file: str, name: str, **known: Any) -> None:
        self._file, self._name, self._known = file, name, tuple(known.items())

    @property
    def type(self) -> Any:
        return _layout(self._file, self._name, self._known)

    def __call__(self, **members: Any) -> ctypes.Structure:
        """Every member must be given, and no other."""
        declared = [name for name, _ in self.type._fields_]
        if members.keys() != set(declared):
            raise TypeError(f"{self._name} in {self._file} has the members {declared}, not {list(members)}")
        return self.type(**members)  # type: ignore[no-any-return]


@functools.cache
def _layout(file: str, name: str, known: tuple[tuple[str, Any], ...]) -> Any:
    text = _COMMENT.sub("", sources.read(file))
    constants = {name: int(value) for name, value in re.findall(r"constexpr int (\w+) = (\d+);", text)}
    meanings: Mapping[str, Any] = _BUILT_IN | constants | dict(known)
    fields = []
    for statement in _statements(text, name):
        if "(" in statement or statement.startswith(("using ", "static ")):
            continue
        declared = _DECLARATION.fullmatch(statement)
        assert declared, f"can't read {statement!r} of {name} in {file}"
        for member in declared["names"].split(", "):
            own, *extents = re.findall(r"\w+", member)
            kind = meanings[own if "<" in declared["type"] else declared["type"]]
            kind = kind.type if isinstance(kind, Struct) else kind
            for extent in reversed(extents):
                kind *= int(extent) if extent.isdigit() else meanings[extent]
            fields.append((own, kind))
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def _statements(text: str, name: str) -> Iterator[str]:
    """Those directly inside a struct. A method comes without its body."""
    depth, statement = 0, ""
    for letter in text[text.index(f"struct {name} {{") :].partition("{")[2]:
        depth += (letter == "{") - (letter == "}")
        if depth < 0:
            return
        if depth == 0 and letter in ";}":
            yield " ".join(statement.split())
            statement = ""
        elif depth == 0:
            statement += letter
