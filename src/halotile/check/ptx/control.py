"""Translating branches and calls."""

from typing import Any

from halotile.check.elements import BYTE
from halotile.check.ptx import device_runtime, syntax
from halotile.check.ptx.builder import Builder, Register
from halotile.check.ptx.code import SINK
from halotile.check.ptx.debug_info import Declared
from halotile.check.ptx.instruction import Instruction, translates
from halotile.check.ptx.syntax import UnsupportedError

# What the driver provides: the operation, its result's type, and the arguments that it looks at.
_SERVICES = {
    "vprintf": ("PRINTF", "U32", 2),
    "__assertfail": ("ASSERT_FAIL", "U32", 1),
    "malloc": ("MALLOC", "U64", 1),
    "free": ("FREE", "U64", 1),
}


@translates("bra")
def branch(b: Builder, i: Instruction) -> None:
    i.ignore("uni")
    b.emit("BRANCH", targets=[b.label(i.operands[0])])


@translates("brx")
def branch_by_table(b: Builder, i: Instruction) -> None:
    i.ignore("idx", "uni")
    targets = list(map(b.label, b.branch_tables[i.operands[1]]))
    b.emit("BRANCH_TABLE", "U32", SINK, b.value(i.operands[0]), targets=targets)


@translates("ret", "exit")
def leave(b: Builder, i: Instruction) -> None:
    i.ignore("uni")
    if b.stack_at_entry is not None:
        b.emit("STACK_RESTORE", "U32", SINK, b.stack_at_entry)
    if i.opcode == "ret" and not b.is_kernel:
        b.emit("RETURN", arguments=list(b.routine.results))
        return
    if b.surroundings.has_bulk_stores:
        b.emit("BULK_WAIT", mode="BulkWait.AT_EXIT", immediate=-1)
    b.emit("EXIT")


@translates("trap", "brkpt", "nanosleep")
def interrupt(b: Builder, i: Instruction) -> None:
    """With no debugger, a breakpoint ends the launch as a trap does."""
    i.ignore("u32")
    b.emit("SLEEP" if i.opcode == "nanosleep" else "TRAP")


@translates("halotile_bad_index")
def note_bad_index(b: Builder, i: Instruction) -> None:
    """The checker's own instruction, for languages whose arrays know their shapes."""
    array, axis, index, extent = i.operands
    label = b.surroundings.local_label(b.surroundings.variables_in(array)[0][1], 0)
    sources = (b.value(operand, "U64") for operand in (index, extent, axis))
    b.emit("BAD_INDEX", "U64", SINK, *sources, immediate=label, mode=int(bool(i.take("writes"))))


@translates("alloca", "stacksave", "stackrestore")
def use_stack(b: Builder, i: Instruction) -> None:
    kind = i.take_type()
    if i.opcode == "stacksave":
        b.emit("STACK_SAVE", kind, b.target(i.operands[0]))
    elif i.opcode == "stackrestore":
        b.emit("STACK_RESTORE", kind, SINK, b.value(i.operands[0], kind))
    elif kind == "U64":
        label = b.surroundings.local_label(Declared("a block from alloca", BYTE), 0)
        b.emit("ALLOCA", kind, b.target(i.operands[0]), b.value(i.operands[1], kind), immediate=label)
    else:
        raise UnsupportedError(i.spelling)


@translates("call")
def call(b: Builder, i: Instruction) -> None:
    i.ignore("uni")
    results = list(map(b.slot, syntax.members(i.operands.pop(0)))) if i.operands[0][0] == "(" else []
    name, *rest = i.operands
    arguments = list(map(b.slot, syntax.members(rest[0]))) if rest and rest[0][0] == "(" else []
    fields: dict[str, Any] = {
        "arguments": arguments,
        "results": results,
        "count": len(arguments),
        "mode": len(results),
    }
    if isinstance(pointer := b.find(name), Register):
        b.surroundings.callee(None)
        b.emit("CALL", "U64", SINK, pointer.operand, immediate=-1, **fields)
    elif device_runtime.translate(b, name, arguments, results):
        return
    elif (index := b.surroundings.callee(name)) is not None:
        b.emit("CALL", immediate=index, **fields)
    elif name == "cudaGraphSetConditional":  # The handle is an address: see host/conditions.py.
        handle, value = (slot.place for slot in arguments)
        b.emit("STORE", "U32", SINK, handle, value, space="GLOBAL", count=1)
    elif name in _SERVICES:
        service, kind, used = _SERVICES[name]
        b.emit(
            service, kind, results[0].place if results else SINK, *(slot.place for slot in arguments[:used])
        )
    else:
        raise UnsupportedError(f"call {name}")
