"""What a GPU would run of one kernel in a cubin. Names and line tables are in other sections."""

import hashlib
import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

_INSTRUCTION_BYTES = 16
# The section .nv.info is a list of records: a format, an attribute, and 16 bits of value.
_HEADER = struct.Struct("<BBH")
_SIZED_FORMAT = 4  # Here those 16 bits count the bytes that follow.
_REGISTERS, _STACK = 0x2F, 0x12  # EIATTR_REGCOUNT and EIATTR_MIN_STACK_SIZE: a symbol's index, then a number.
# Initial values of __constant__ and __device__ arrays. The other banks hold parameters and addresses.
_SHARED_TABLES = (".nv.constant3", ".nv.global.init")


class Code(NamedTuple):
    digest: str
    instructions: int
    registers: int
    stack: int
    static_shared: int
    constant_data: str


def read(cubin: bytes, symbol: str) -> Code:
    """A cubin may hold several kernels. Each has sections of its own, with the functions that it calls."""
    sections = {section.name: section for section in ELFFile(io.BytesIO(cubin)).iter_sections()}
    text, shared = sections[f".text.{symbol}"], sections.get(f".nv.shared.{symbol}")
    own_index = text["sh_info"] & 0xFFFFFF  # Before sm_90, the top byte repeats the register count.
    numbers = {
        attribute: number
        for attribute, index, number in _attributes(sections[".nv.info"].data())
        if index == own_index
    }
    # Before sm_90, the compiler puts a kernel's wide literals in bank 2.
    tables = [
        sections[name].data() for name in (*_SHARED_TABLES, f".nv.constant2.{symbol}") if name in sections
    ]
    return Code(
        digest=_digest(text.data()),
        instructions=text["sh_size"] // _INSTRUCTION_BYTES,
        registers=numbers[_REGISTERS],
        stack=numbers[_STACK],
        static_shared=0 if shared is None else shared["sh_size"],
        constant_data=_digest(b"".join(tables)),
    )


def _attributes(info: bytes) -> Iterator[tuple[int, int, int]]:
    """The attribute, the symbol's index and the number, for each record of registers or stack."""
    at = 0
    while at < len(info):
        record_format, attribute, size = _HEADER.unpack_from(info, at)
        at += _HEADER.size
        if record_format == _SIZED_FORMAT:
            if attribute in (_REGISTERS, _STACK):
                index, number = struct.unpack_from("<II", info, at)
                yield attribute, index, number
            at += size


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
