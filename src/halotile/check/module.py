"""A PTX module on the machine: its variables, and its kernels, each linked on first use."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from halotile.check.catalog import NOWHERE, Catalog, Label, Line
from halotile.check.compiling.needs import without_file_prefix
from halotile.check.compiling.source import Compiled
from halotile.check.elements import BYTE
from halotile.check.machine.program import Program
from halotile.check.memory import Buffer, Memory
from halotile.check.ptx import addresses, block_order, flow, registers, syntax
from halotile.check.ptx.code import Constants, Region, Routine
from halotile.check.ptx.debug_info import DebugInfo, Declared
from halotile.check.ptx.habits import Habits
from halotile.check.ptx.lower import lower
from halotile.check.ptx.syntax import Function, UnsupportedError, Variable
from halotile.errors import UnjudgedError

_FIRST_FUNCTION_ADDRESS = 0x7000_0000
# Each block has 1 KB that belongs to the system. Cooperative groups keep their scratch there.
_RESERVED = Variable(
    "%reserved_smem_offset_1", "shared", "b8", 1, registers.RESERVED_SHARED_BYTES, 16, is_array=True
)
_INITIAL_ADDRESS = re.compile(rf"(?:0x(FF0*)\()?(?:generic\()?({syntax.NAME})\)?(?:\+(-?\d+))?\)?")


def plain_name(symbol: str) -> str:
    """The last identifier of a mangled name's prefix: ``add`` for ``_ZN2ns3addEPf``."""
    symbol = without_file_prefix(symbol)
    found = re.match(r"_Z(N?)L?", symbol)
    name, position = symbol, found.end() if found else len(symbol)
    while found and (digits := re.compile(r"L?(\d+)").match(symbol, position)):
        position = digits.end() + int(digits[1])
        name = symbol[digits.end() : position]
        if not found[1]:
            break
    return name


def _is_toolkit_header(path: str) -> bool:
    """PTX that was compiled elsewhere does not say which of its files are NVIDIA's."""
    folder, include, _ = path.rpartition("/include/")
    return bool(include) and os.path.isfile(f"{folder}{include}cuda_runtime_api.h")


@dataclass(frozen=True, eq=False)
class Kernel:
    function: Function
    name: str
    where: Line
    program: Program
    layout: list[Region]
    declared: list[Declared | None]  # For each parameter.
    static_shared: int
    habits: Habits
    module: "Module"
    local_bytes: int  # Of the kernel's own frame.

    def parameter_name(self, index: int) -> str:
        declared = self.declared[index]
        return declared.name if declared and declared.name else f"args[{index}]"


class Module:
    is_measured = False  # Whether it runs for its costs, where it matters which lanes go together.

    def __init__(self, compiled: Compiled, catalog: Catalog, memory: Memory, peers: list["Module"]) -> None:
        """``peers`` are the modules in which to look for what this one only declares. It joins them."""
        self.compiled, self.catalog, self._memory, self.peers = compiled, catalog, memory, peers
        self.ptx = syntax.parse(compiled.ptx)
        self.variables: dict[str, Buffer] = {}
        self._kernels: dict[str, Kernel] = {}
        first = _FIRST_FUNCTION_ADDRESS + 16 * sum(len(peer.ptx.functions) for peer in peers)
        self.function_addresses = {name: first + 16 * n for n, name in enumerate(self.ptx.functions)}
        peers.append(self)
        for name, text in compiled.texts.items():
            catalog.add_file(name, text)
        self._files = {
            n: compiled.user_file(path) for n, path in self.ptx.files.items() if not _is_toolkit_header(path)
        }
        if not self.ptx.files:
            catalog.add_file(compiled.ptx_name, compiled.ptx)
        self._remarks = defaultdict(list)
        for remark in compiled.remarks:
            self._remarks[catalog.site(Line(remark.file, remark.line))].append(catalog.remarks.number(remark))

    @functools.cached_property
    def debug(self) -> DebugInfo:
        try:
            return DebugInfo(self.ptx.sections)
        except (LookupError, ValueError) as error:
            raise UnjudgedError(
                "the PTX's debug information can't be read; remove its .section blocks"
            ) from error

    @functools.cached_property
    def address_taken(self) -> list[Function]:
        moved = re.findall(rf"\bmov\.[ub]64\s+\S+,\s*({syntax.NAME})", self.compiled.ptx)
        stored = [name for v in self.ptx.variables.values() for name in re.findall(syntax.NAME, v.initial)]
        found = (self.ptx.functions.get(name) for name in dict.fromkeys(moved + stored))
        return [function for function in found if function and not function.is_kernel]

    @functools.cached_property
    def has_bulk_stores(self) -> bool:
        return ".bulk_group" in self.compiled.ptx

    @property
    def kernel_symbols(self) -> list[str]:
        return [name for name, function in self.ptx.functions.items() if function.is_kernel]

    def kernel(self, symbol: str) -> Kernel:
        if symbol not in self._kernels:
            try:
                self._kernels[symbol] = _Linker(self, self.ptx.functions[symbol]).link()
            except UnsupportedError as error:
                raise UnjudgedError(f"the checker does not support {error}") from None
        return self._kernels[symbol]

    def owner(self, name: str) -> "Module | None":
        for module in (self, *self.peers):
            function, variable = module.ptx.functions.get(name), module.ptx.variables.get(name)
            if function and (module is self or not function.is_static):
                return module
            if variable and (variable.space == "shared" or not variable.is_extern):
                return module
        return None

    def address_of(self, name: str) -> int:
        owner = self.owner(name)
        if owner is None:
            raise UnsupportedError(name)
        if function := owner.ptx.functions.get(name):  # Under its own name, if this is an alias.
            return owner.function_addresses[function.name]
        return owner.variable(name).address

    def variables_in(self, symbol: str) -> list[tuple[int, Declared]]:
        given = self.compiled.variables.get(symbol)
        return [(0, given)] if given else self.debug.variables_in(symbol)

    def label(self, variable: Variable, space: str) -> Label:
        for _, declared in self.variables_in(variable.name):
            return Label(declared.name, space, declared.element, declared.shape)
        in_function = re.fullmatch(r"_ZZ.*E\d+([A-Za-z_]\w*?)(_\d)?", variable.name)
        if in_function and (array := self.debug.shared_array(variable.name, in_function[1], variable.size)):
            return Label(array.name, space, array.element, array.shape)
        return Label(in_function[1] if in_function else plain_name(variable.name), space)

    def variable(self, name: str, allocate: Callable[[int, Label], Buffer] | None = None) -> Buffer:
        if name not in self.variables:
            variable = self.ptx.variables[name]
            writable = variable.space != "const"
            allocate = allocate or functools.partial(self._memory.allocate, written=True, writable=writable)
            label = self.label(variable, "global" if writable else "constant")
            self.variables[name] = allocate(variable.size, label)
            initial = b"".join(self._initial_item(variable, item) for item in syntax.items(variable.initial))
            self.variables[name].data[: len(initial)] = np.frombuffer(initial, np.uint8)
        return self.variables[name]

    def _initial_item(self, variable: Variable, item: str) -> bytes:
        if found := _INITIAL_ADDRESS.fullmatch(item):
            # A packed struct spells an address a byte at a time, each under a mask.
            value = self.address_of(found[2]) + int(found[3] or 0) >> 4 * (len(found[1] or "FF") - 2)
        else:
            value = syntax.literal(item, 8 * variable.item_size if variable.type in ("f32", "f64") else 0)
        return (value % (1 << 8 * variable.item_size)).to_bytes(variable.item_size, "little")

    def site(self, location: str) -> int:
        for file, line in re.findall(r"(?:^|inlined_at)\s*(\d+)\s+(\d+)", location):
            if (name := self._files.get(int(file))) and int(line):
                return self.catalog.site(Line(name, int(line)))
        return 0

    def ptx_site(self, line: int) -> int:
        return 0 if self.ptx.files else self.catalog.site(Line(self.compiled.ptx_name, line))

    def remarks_at(self, site: int) -> list[int]:
        return self._remarks.get(site, [])

    def text_number(self, text: str) -> int:
        return self.catalog.texts.number(text)


class _Linker:
    """Gathers a kernel and all that it can call. It is the surroundings of the function being lowered."""

    def __init__(self, module: Module, kernel: Function) -> None:
        self._module, self._catalog = module, module.catalog
        self.constants = Constants(len(kernel.parameters))
        self.architecture = module.ptx.architecture
        self.has_bulk_stores = any(peer.has_bulk_stores for peer in module.peers)
        self._functions = [(module, kernel)]
        self._indices = {kernel: 0}
        self._dynamic = Label("dynamic shared memory", "shared")
        self._shared = [Region(self._catalog.add_label(self._dynamic), 0, 0)]
        self._shared_indices: dict[tuple[Module, str], int] = {}

    def link(self) -> Kernel:
        module, kernel = self._functions[0]
        declared: list[Declared | None] = list(
            module.compiled.parameters or module.debug.parameters(kernel.name)
        )
        if len(declared) != len(kernel.parameters):
            declared = [None] * len(kernel.parameters)
        layout, end = [], 0
        for index, (variable, known) in enumerate(zip(kernel.parameters, declared, strict=True)):
            offset = -(-end // variable.align) * variable.align
            label = Label(known.name if known else f"args[{index}]", "parameter")
            layout.append(Region(self._catalog.add_label(label), offset, variable.size))
            end = offset + variable.size

        routines: list[Routine] = []
        for owner, function in self._functions:  # Which grows meanwhile.
            self._module = owner
            routines.append(lower(function, layout, self, self._module))
            routines[-1].address = self._module.function_addresses[function.name]
            if module.is_measured:
                block_order.arrange(routines[-1])
            flow.simplify(routines[-1], self.constants)
        habits = Habits(routines, self.constants)
        flow.mark_first_guesses(routines)
        for routine in routines:
            flow.pack_registers(routine)
        flow.mark_choices(
            routines, [not (f.is_kernel or f.name.startswith("_Z")) for _, f in self._functions]
        )
        shared = sum(region.size for region in self._shared)
        shared -= _RESERVED.size * sum(name == _RESERVED.name for _, name in self._shared_indices)
        for op in (op for routine in routines for op in routine.code if op.mode == "Special.TOTAL_SMEM_SIZE"):
            op.immediate += shared
        program = Program(routines, self._shared, layout, self.constants)
        sites = (module.site(text) for kind, text, _ in kernel.statements() if kind == "loc")
        site = next(filter(None, sites), 0) or module.ptx_site(kernel.line)
        where = self._catalog.sites.items[site] if site else NOWHERE
        return Kernel(
            kernel,
            module.compiled.title or plain_name(kernel.name),
            where,
            program,
            layout,
            declared,
            shared,
            habits,
            module,
            routines[0].local_bytes,
        )

    def symbol(self, name: str) -> int:
        if name in registers.RESERVED_SHARED:
            return self.shared(_RESERVED) + registers.RESERVED_SHARED[name]
        variable = self._module.ptx.variables.get(name)
        return (
            self.shared(variable)
            if variable and variable.space == "shared"
            else self._module.address_of(name)
        )

    def shared(self, variable: Variable) -> int:
        if variable.is_extern:
            if self._dynamic.element is BYTE:
                named = self._module.label(variable, "shared")
                self._dynamic.name, self._dynamic.element = named.name, named.element
            return addresses.shared_window(0)
        index = self._shared_indices.setdefault((self._module, variable.name), len(self._shared))
        if index >= addresses.MAX_SHARED_ARRAYS:
            raise UnsupportedError(f"a kernel with over {addresses.MAX_SHARED_ARRAYS - 1} shared variables")
        if index == len(self._shared):
            space = "system" if variable is _RESERVED else "shared"
            label = self._catalog.add_label(self._module.label(variable, space))
            self._shared.append(Region(label, 0, variable.size))
        return addresses.shared_window(index)

    def constant_variables(self) -> list[int]:
        return [
            peer.variable(name).address
            for peer in self._module.peers
            for name, variable in peer.ptx.variables.items()
            if variable.space == "const" and not variable.is_extern
        ]

    def callee(self, name: str | None) -> int | None:
        if name is None:
            for function in self._module.address_taken:
                self.callee(function.name)
            return None
        owner = self._module.owner(name)
        if owner is None or name not in owner.ptx.functions:
            return None
        function = owner.ptx.functions[name]
        if function not in self._indices:
            self._indices[function] = len(self._functions)
            self._functions.append((owner, function))
        return self._indices[function]

    def variables_in(self, symbol: str) -> list[tuple[int, Declared]]:
        return self._module.variables_in(symbol)

    def local_label(self, declared: Declared | None, size: int) -> int:
        if declared is None:
            return self._catalog.add_label(Label("local memory", "local"))
        return self._catalog.add_label(Label(declared.name, "local", declared.element, declared.shape))
