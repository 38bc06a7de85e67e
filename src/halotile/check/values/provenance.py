"""Who wrote an element, what was read, and where a value came from. The far side is provenance_answers.h."""

import ctypes
from collections.abc import Sequence
from ctypes import c_bool, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.check.catalog import Label, Line
from halotile.check.machine import encoding, native
from halotile.check.runs import Machine
from halotile.check.values import phrases
from halotile.check.values.comparison import Mask
from halotile.check.values.held import Held

_MOST_SOURCES = 1 << 22
_MOST_NAMED = 6
_FLOAT_TYPES = {
    "F32": "float32", "TF32": "tf32", "F16": "float16", "BF16": "bfloat16",
    "E4M3": "float8_e4m3fn", "E5M2": "float8_e5m2",
}  # fmt: skip


class Writer(NamedTuple):
    """The machine's Actor."""

    launch: int
    site: int
    block: int
    thread: int
    manner: int


_WRITER = np.dtype([(name, np.int64) for name in Writer._fields])


class _Ancestry(ctypes.Structure):
    _fields_ = (
        ("sources", c_int64),
        ("bad_site", c_int64),
        ("unrounded", ctypes.c_double * 2),
        ("roundings", c_int64 * 2 * (encoding.number("Type.UE8M0") + 1)),  # For each type, up to the last.
    )


class Roundings(NamedTuple):
    type_name: str
    in_a_row: int
    where: Line


class Ancestry(NamedTuple):
    sources: list[str]  # For each array, its elements that flow into the value.
    unrounded: complex  # The value if the kernels had worked in double precision; NaN if that is unknown.
    roundings: list[Roundings]
    first_bad: Line | None  # Where an infinity or a NaN was first made.


def writers(machine: Machine, held: Held, flat: NDArray[np.intp] | None = None) -> Any:
    """A record for each of these elements, or for all. Its launch is -1 if no thread wrote it."""
    offsets = held.offsets(flat)
    found = np.full(offsets.size, -1, _WRITER).view(np.recarray)
    if held.buffer and held.is_on_machine:
        _ask_history("object_find_writers", machine, held.buffer.slot, offsets, found)
    return found


def was_read(machine: Machine, held: Held) -> Mask:
    """For each element. The array must be writable, or no history is kept of it."""
    found = np.zeros(held.stored.size, bool)
    if held.buffer and held.is_on_machine:
        _ask_history("object_find_reads", machine, held.buffer.slot, held.offsets(), found)
    return found.reshape(held.stored.shape)


def _ask_history(
    name: str, machine: Machine, slot: int, offsets: NDArray[np.int64], found: NDArray[Any]
) -> None:
    ask = native.function(name, None, c_void_p, c_uint32, c_void_p, c_uint64, c_void_p)
    ask(machine.handle, slot, offsets.ctypes.data, offsets.size, found.ctypes.data)


def begin(machine: Machine, only: Sequence[Writer] = ()) -> None:
    """Follow the values in the machine's later launches: in all blocks, or only in those of some writers."""
    chosen = np.array(list(only), _WRITER)
    start = native.function("provenance_begin", None, c_void_p, c_void_p, c_uint64)
    start(machine.handle, chosen.ctypes.data, chosen.size)


def ancestry(machine: Machine, held: Held, flat: int, arrays: Sequence[Held]) -> Ancestry | None:
    """Of one element, after a run that followed its values. None if that run lost track."""
    traced = _trace(machine, held, int(held.offsets(np.array([flat]))[0]), held.stored.itemsize)
    if traced is None:
        return None
    found, sources = traced
    sites, roundings = machine.catalog.sites.items, []
    for member, type_name in _FLOAT_TYPES.items():
        in_a_row, site = found.roundings[encoding.number(f"Type.{member}")]
        if in_a_row:
            roundings.append(Roundings(type_name, in_a_row, sites[site]))
    unrounded = complex(*found.unrounded) if held.stored.dtype.kind == "c" else found.unrounded[0]
    words = _in_words(machine, sources, arrays)
    return Ancestry(words, unrounded, roundings, sites[found.bad_site] if found.bad_site >= 0 else None)


def reaching(machine: Machine, result: Held, inputs: Sequence[Held]) -> dict[str, Mask]:
    """By key, the elements of each input that flow into the result. The run must have followed all blocks."""
    is_small = result.stored.flags.c_contiguous and result.stored.nbytes <= _MOST_SOURCES
    traced = _trace(machine, result, result.offset, result.stored.nbytes) if is_small else None
    masks = {}
    for held in inputs:
        if traced and held.buffer:
            masks[held.key] = np.zeros(held.stored.shape, bool)
            masks[held.key].flat[_elements_at(held, _bytes_of(traced[1], held.buffer.label_number))] = True
    return masks


def _trace(machine: Machine, held: Held, start: int, size: int) -> tuple[_Ancestry, NDArray[np.int64]] | None:
    """For these bytes of its buffer. Each source is a label, an offset and a size."""
    if not (held.buffer and held.is_on_machine):
        return None
    ask = native.function(
        "provenance_of", c_bool, c_void_p, c_uint32, c_uint64, c_uint64, c_void_p, c_void_p, c_int64
    )
    found, sources = _Ancestry(), np.empty((_MOST_SOURCES, 3), np.int64)
    place = held.buffer.slot, start, size
    is_whole = ask(machine.handle, *place, ctypes.addressof(found), sources.ctypes.data, _MOST_SOURCES)
    return (found, sources[: found.sources]) if is_whole and found.sources <= _MOST_SOURCES else None


def _bytes_of(sources: NDArray[np.int64], label: int) -> NDArray[np.int64]:
    _, starts, sizes = sources[sources[:, 0] == label].T
    return np.unique(np.concatenate([starts[sizes > byte] + byte for byte in range(8)]))


def _in_words(machine: Machine, sources: NDArray[np.int64], arrays: Sequence[Held]) -> list[str]:
    words: dict[int, str] = {}
    for number in np.unique(sources[:, 0]).tolist():
        touched = _bytes_of(sources, number)
        owners = [
            (i, held) for i, held in enumerate(arrays) if held.buffer and held.buffer.label_number == number
        ]
        for position, held in owners:
            if (flat := _elements_at(held, touched)).size:
                words[position] = phrases.elements(held.name, held.stored.shape, flat)
                touched = np.setdiff1d(touched, held.offsets(flat)[:, None] + np.arange(held.stored.itemsize))
        if not owners and (label := machine.catalog.labels.get(number)):
            words[len(arrays) + number] = _elements_of(label, touched)
    named = [text for _, text in sorted(words.items())]
    more = len(named) - _MOST_NAMED
    return [*named[:_MOST_NAMED], f"{more} more arrays"] if more > 1 else named


def _elements_at(held: Held, touched: NDArray[np.int64]) -> NDArray[np.intp]:
    """Those that hold any of these sorted bytes."""
    size = held.stored.itemsize
    if held.stored.flags.c_contiguous:
        flat = np.unique((touched - held.offset) // size)
        return flat[(flat >= 0) & (flat < held.stored.size)]
    starts = held.offsets()
    return np.flatnonzero(np.searchsorted(touched, starts + size) > np.searchsorted(touched, starts))


def _elements_of(label: Label, touched: NDArray[np.int64]) -> str:
    """In memory that is no argument, such as a constant or a function's temporary."""
    if label.element.family == "unknown":
        return f"{touched.size:,} bytes of {label.name}"
    flat = np.unique(touched // label.element.size)
    is_shaped = len(label.shape) > 0 and flat[-1] < np.prod(label.shape)
    return phrases.elements(label.name, label.shape if is_shaped else (int(flat[-1]) + 2,), flat)
