"""Names and types, from the DWARF that -G leaves in PTX."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from halotile.check.elements import BYTE, Element

# Tags and attributes, as the DWARF standard numbers them.
_ARRAY, _CLASS, _ENUM, _PARAMETER, _MEMBER, _POINTER, _REFERENCE, _STRUCT = 1, 2, 4, 5, 13, 15, 16, 19
_TYPEDEF, _UNION, _INHERITANCE, _BASE, _CONST, _SUBPROGRAM, _VARIABLE = 22, 23, 28, 36, 38, 46, 52
_QUALIFIERS = (_TYPEDEF, _CONST, 53, 55, 71)
_RVALUE_REFERENCE = 66
_LOCATION, _NAME, _BYTE_SIZE, _BIT_SIZE, _UPPER_BOUND, _ABSTRACT_ORIGIN, _COUNT = 2, 3, 11, 13, 47, 49, 55
_MEMBER_LOCATION, _DECL_LINE, _ENCODING, _SPECIFICATION, _TYPE = 56, 59, 62, 71, 73
_LINKAGE_NAMES = (0x2007, 0x6E)
_OP_ADDRESS, _OP_PLUS = 0x03, 0x23

_FIXED_FORMS = {1: 8, 5: 2, 6: 4, 7: 8, 11: 1, 12: 1, 14: 4, 17: 1, 18: 2, 19: 4, 20: 8, 23: 4, 25: 0}
_BLOCK_FORMS = {3: 2, 4: 4, 10: 1}
_STRING_FORM, _LEB_BLOCK_FORMS, _REFERENCE_FORM = 8, (9, 24), 16

POINTER_TO_SHARED = "halotile_pointer_to_"  # See compiling/shared_types.py.

_FAMILIES = {2: "bool", 4: "float", 5: "int", 6: "int", 7: "uint", 8: "uint"}
_HALVES = re.compile(r"(__half|__nv_bfloat16|Half|BFloat16)(2?)(_raw)?")
_VECTORS = re.compile(r"(u?(char|short|int|long|longlong)|float|double)[1-4](_\d+a)?|dim3")


class Declared(NamedTuple):
    """A variable or parameter. For an array, ``element`` is its item; for a pointer, ``target`` is set."""

    name: str
    element: Element
    shape: tuple[int, ...] = ()
    target: Element | None = None
    is_const: bool = False  # Of the target.
    line: int = 0

    @property
    def size(self) -> int:
        return self.element.size * math.prod(self.shape)


class _Block(NamedTuple):
    start: int
    end: int


@dataclass(eq=False, slots=True)
class _Entry:
    tag: int
    attributes: dict[int, Any]
    children: list["_Entry"] = field(default_factory=list)


class _Reader:
    def __init__(self, section: str) -> None:
        self.data, self.position = bytearray(), 0
        self.symbols: dict[int, str] = {}
        for bits, values in re.findall(r"\.b(\d+)\s+([^\n]+)", section):
            for value in values.split(","):
                if bits == "8":
                    self.data.append(int(value, 0) & 255)
                    continue
                symbol, _, number = value.strip().rpartition("+")
                if not number.lstrip("-")[0].isdigit():
                    symbol, number = number, "0"
                self.symbols[len(self.data)] = symbol
                self.data += (int(number, 0) % 2 ** int(bits)).to_bytes(int(bits) // 8, "little")

    def fixed(self, size: int) -> int:
        self.position += size
        return int.from_bytes(self.data[self.position - size : self.position], "little")

    def leb(self) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.position]
            value, shift, self.position = value | (byte & 127) << shift, shift + 7, self.position + 1
            if byte < 128:
                return value

    def value(self, form: int, version: int) -> Any:
        if form in _FIXED_FORMS:
            return self.fixed(_FIXED_FORMS[form])
        if form == _STRING_FORM:
            start, self.position = self.position, self.data.index(0, self.position) + 1
            return self.data[start : self.position - 1].decode(errors="replace")
        if form in _BLOCK_FORMS or form in _LEB_BLOCK_FORMS:
            size = self.fixed(_BLOCK_FORMS[form]) if form in _BLOCK_FORMS else self.leb()
            self.position += size
            return _Block(self.position - size, self.position)
        if form == _REFERENCE_FORM:
            return self.fixed(8 if version == 2 else 4)
        return self.leb()


def _abbreviations(section: str) -> dict[int, tuple[int, bool, list[tuple[int, int]]]]:
    reader, table = _Reader(section), {}
    while reader.position < len(reader.data) and (code := reader.leb()):
        tag, has_children = reader.leb(), bool(reader.fixed(1))
        table[code] = (tag, has_children, list(iter(lambda: (reader.leb(), reader.leb()), (0, 0))))
    return table


class DebugInfo:
    """Empty for PTX that has none."""

    def __init__(self, sections: dict[str, str]) -> None:
        self._entries: dict[int, _Entry] = {}
        self._functions: dict[str, _Entry] = {}
        self._at_symbol: dict[str, list[tuple[int, _Entry]]] = {}
        self._reader = _Reader(sections.get(".debug_info", ""))
        if self._reader.data:
            self._read_entries(_abbreviations(sections.get(".debug_abbrev", "")))
        for entry in self._entries.values():
            if entry.tag == _SUBPROGRAM:
                for name in filter(None, (self._get(entry, which) for which in _LINKAGE_NAMES)):
                    if entry.children or name not in self._functions:
                        self._functions[name] = entry
            elif entry.tag in (_VARIABLE, _PARAMETER):
                self._note_location(entry)

    def parameters(self, function: str) -> list[Declared]:
        entry = self._functions.get(function)
        return [self._declared(c) for c in entry.children if c.tag == _PARAMETER] if entry else []

    def variables_in(self, symbol: str) -> list[tuple[int, Declared]]:
        """What lies in a PTX variable, by offset. All of a function's locals lie in one."""
        return [(offset, self._declared(entry)) for offset, entry in self._at_symbol.get(symbol, [])]

    def shared_array(self, symbol: str, name: str, size: int) -> Declared | None:
        """From the pointer beside it. ``symbol`` is the array's, which starts with its function's."""
        found = set()
        for linkage, function in self._functions.items():
            mangled = linkage[2:] if linkage.startswith("_Z") else f"{len(linkage)}{linkage}"
            waiting = [function] if symbol.startswith(f"_ZZ{mangled}E") else []
            while waiting:
                entry = waiting.pop()
                waiting += entry.children
                if self._get(entry, _NAME) == POINTER_TO_SHARED + name and (pointer := self._type(entry)):
                    found.add(Declared(name, *self._items(pointer)))
        fitting = [declared for declared in found if declared.size == size]
        return fitting[0] if len(fitting) == 1 else None

    def _read_entries(self, table: dict[int, tuple[int, bool, list[tuple[int, int]]]]) -> None:
        reader = self._reader
        end, version = reader.fixed(4) + 4, reader.fixed(2)
        reader.position += 5
        parents = [_Entry(0, {})]
        while reader.position < min(end, len(reader.data)) and parents:
            offset = reader.position
            if not (code := reader.leb()):
                parents.pop()
                continue
            tag, has_children, forms = table[code]
            entry = self._entries[offset] = _Entry(tag, {name: reader.value(f, version) for name, f in forms})
            parents[-1].children.append(entry)
            if has_children:
                parents.append(entry)

    def _note_location(self, entry: _Entry) -> None:
        reader, block = self._reader, entry.attributes.get(_LOCATION)
        if not isinstance(block, _Block) or block.end - block.start < 9:
            return
        if reader.data[block.start] != _OP_ADDRESS:
            return
        reader.position = block.start + 9
        offset = self._plus(block.end)
        if reader.position == block.end:
            self._at_symbol.setdefault(reader.symbols.get(block.start + 1, ""), []).append((offset, entry))

    def _plus(self, end: int) -> int:
        reader = self._reader
        if reader.position < end and reader.data[reader.position] == _OP_PLUS:
            reader.position += 1
            return reader.leb()
        return 0

    def _get(self, entry: _Entry | None, attribute: int) -> Any:
        while entry and attribute not in entry.attributes:
            link = entry.attributes.get(_ABSTRACT_ORIGIN) or entry.attributes.get(_SPECIFICATION)
            entry = self._entries.get(link or 0)
        return entry.attributes[attribute] if entry else None

    def _types(self, entry: _Entry) -> Iterator[_Entry]:
        """An entry's type, then what it stands for, down to one that is no typedef or qualifier."""
        while found := self._entries.get(self._get(entry, _TYPE)):
            yield found
            if found.tag not in _QUALIFIERS:
                return
            entry = found

    def _type(self, entry: _Entry) -> _Entry | None:
        return next((found for found in self._types(entry) if found.tag not in _QUALIFIERS), None)

    def _declared(self, entry: _Entry) -> Declared:
        element, shape = self._items(entry)
        name, line = self._get(entry, _NAME), self._get(entry, _DECL_LINE) or 0
        declared = Declared(name if isinstance(name, str) else "", element, shape, line=line)
        kind = self._type(entry)
        if kind and kind.tag in (_POINTER, _REFERENCE):
            is_const = any(found.tag == _CONST for found in self._types(kind))
            return declared._replace(target=self._items(kind)[0], is_const=is_const)
        return declared

    def _items(self, entry: _Entry) -> tuple[Element, tuple[int, ...]]:
        kind = self._type(entry)
        if kind is None or kind.tag != _ARRAY:
            return self._element(kind), ()
        element, inner = self._items(kind)
        bounds = [child.attributes for child in kind.children]
        extents = [bound.get(_COUNT, bound.get(_UPPER_BOUND, -1) + 1) for bound in bounds]
        return element, (*(extent if extent < 2**40 else 0 for extent in extents), *inner)

    def _element(self, kind: _Entry | None) -> Element:
        if kind is None:
            return BYTE
        if kind.tag in (_POINTER, _REFERENCE, _RVALUE_REFERENCE):
            return Element("pointer", 8, "pointer")
        name, size = str(self._get(kind, _NAME) or "struct"), self._get(kind, _BYTE_SIZE)
        if not size:
            return BYTE
        if kind.tag in (_BASE, _ENUM):
            return Element(name, size, _FAMILIES.get(self._get(kind, _ENCODING), "int"))
        if half := _HALVES.fullmatch(name):
            return Element(
                name, size, "bfloat" if "float16" in name.lower() else "float", 2 if half[2] else 1
            )
        fields = [
            c for c in kind.children if c.tag in (_MEMBER, _INHERITANCE) and _MEMBER_LOCATION in c.attributes
        ]
        if name in ("complex<float>", "complex<double>"):
            return Element(name, size, "float", 2)
        if _VECTORS.fullmatch(name) and fields:
            return Element(name, size, self._items(fields[0])[0].family, len(fields))
        return Element(
            name, size, "struct", needed=self._needed_bytes(size, [] if kind.tag == _UNION else fields)
        )

    def _needed_bytes(self, size: int, fields: list[_Entry]) -> bytes:
        needed = bytearray(size)
        for member in fields:
            where = member.attributes[_MEMBER_LOCATION]
            if isinstance(where, _Block):
                self._reader.position = where.start
                where = self._plus(where.end)
            element, shape = self._items(member)
            if _BIT_SIZE not in member.attributes:
                mask = element.mask * math.prod(shape)
                needed[where : where + len(mask)] = mask
        return bytes(needed[:size])
