"""Memory that leaves the GPU with no value in it."""

import math
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.check.catalog import Line
from halotile.check.memory import Buffer
from halotile.check.reporting import hints
from halotile.check.reporting.finding import Finding
from halotile.check.reporting.wording import Wording

_PIECE = 1 << 22  # Bytes looked at together, which bounds the temporaries.
_STORED = 2**32 - 3  # The origin STORED | COMPUTED, of machine/program.h.
_COUNT_NAME = re.compile(r"count|cnt|num|size|len|total|found|(\b|_)n", re.IGNORECASE)


class Part(NamedTuple):
    """Rows of ``width`` bytes, ``pitch`` apart."""

    buffer: Buffer
    offset: int
    width: int
    rows: int = 1
    pitch: int = 0
    in_full: bool = False  # Whether a struct needs every member, or only some.
    wanted: int = 0  # How many of the bytes belong to elements, in a view with gaps.

    def of(self, array: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return np.lib.stride_tricks.as_strided(array[self.offset :], (self.rows, self.width), (self.pitch, 1))


def take_stored(part: Part) -> bool:
    """Whether it may hold a result of unwritten memory. Those that have a finding now count as written."""
    buffer, is_found = part.buffer, False
    if buffer.defined is None or buffer.origins is None or not part.width * part.rows:
        return False
    defined = part.of(buffer.defined)
    for row in np.flatnonzero(defined.min(axis=1) < 255):
        for start in range(0, part.width, _PIECE):
            piece = defined[row, start : start + _PIECE]
            missing = np.flatnonzero(piece < 255)
            origins = buffer.origins[(part.offset + int(row) * part.pitch + start + missing) // 4]
            is_found |= bool(origins.any())  # A word keeps one origin, which can hide another.
            piece[missing[origins == _STORED]] = 255
    return is_found


def findings_in(
    part: Part, wording: Wording, where: Line, action: str, others: Iterable[Buffer] | None = None
) -> list[Finding]:
    """``others`` is given where the part may have spare room. One of them may count what is in use."""
    buffer, label = part.buffer, part.buffer.label
    if buffer.defined is None or buffer.origins is None or not part.width * part.rows:
        return []
    defined = part.of(buffer.defined)
    if defined.min() == 255:
        return []
    size, mask = label.element.size, np.frombuffer(label.element.mask, np.uint8)
    is_struct = label.element.family == "struct"
    if not is_struct:
        size, mask = label.element.lane_size, mask[: label.element.lane_size]
    if part.offset % size or part.width % size or part.pitch % size:
        size, mask, is_struct = 1, np.full(1, 255, np.uint8), False

    never, first, last, copies = 0, -1, -1, dict[int, int]()
    step = max(_PIECE // size, 1) * size
    for row in np.flatnonzero(defined.min(axis=1) < 255):
        for start in range(0, part.width, step):
            missing = ~defined[row, start : start + step].reshape(-1, size) & mask
            bad = missing.any(axis=1)
            if is_struct and not part.in_full:
                bad &= (missing == mask).all(axis=1)
            offsets = part.offset + int(row) * part.pitch + start + np.flatnonzero(bad) * size
            origins = buffer.origins[(offsets + (missing[bad] != 0).argmax(axis=1)) // 4]
            if (blank := offsets[origins == 0]).size:
                never, first, last = never + blank.size, int(blank[0]) if first < 0 else first, int(blank[-1])
            if (copied := origins[origins != 0]).size:
                copies[int(copied[0]) if not copies else next(iter(copies))] = (
                    sum(copies.values()) + copied.size
                )

    findings = [
        wording.undefined_read(wording.origin(origin), f"the value is stored in {label.name}", count=count)
        for origin, count in copies.items()
    ]
    if never:
        total, index = (part.wanted or part.width * part.rows) // size, first // size
        unit = (
            "byte"
            if size == 1 and (label.element.size > 1 or label.element.family == "unknown")
            else "element"
        )
        cause = (
            f"{action}{never:,} of {total:,} {unit}s of {label.name} were never written; "
            f"the first is {unit} {index:,}"
        )
        if len(label.shape) > 1 and np.prod(label.shape) * size == buffer.size:
            cause += f", at {tuple(map(int, np.unravel_index(index, label.shape)))}"
        is_tail = (last - first) // size + 1 == never and last + size == buffer.size
        hint = (
            buffer.hint
            or label.hint
            or (_tail_hint(wording, total, never, size, buffer.was_written) if is_tail else "")
        )
        if action and is_tail and never < total and not hint:
            hint = "if the rest is spare room, take only the part that was written, or clear it first"
        severity: Literal["error", "warning"] = "error"
        if others is not None and (sign := _sign_of_room(buffer, total - never, total, others, wording)):
            cause += f"; {sign}, so the rest looks like spare room"
            severity, hint = "warning", "copy only the part that is in use, or clear it first"
        fields = {"hint": hint, "buffer": label.name, "element": index}
        findings.append(wording.at("unwritten-output", where, cause, severity, **fields))
    return findings


def _sign_of_room(
    buffer: Buffer, written: int, total: int, others: Iterable[Buffer], wording: Wording
) -> str:
    """Why it seems that the data decided how much was written. Empty if nothing suggests it."""
    # With an element for each thread, it is the grid that is too small, whatever else the threads count.
    last_launch = wording.catalog.launches.items[-1:]
    if any(written == math.prod(grid) * math.prod(block) for _, grid, block in last_launch):
        return ""
    if counter := _counter_of(written, others):
        return f"{counter.label.name} counts those that were"
    if buffer.is_filled_by_children and 2 * written < total:  # A grid that falls short misses less.
        return "child grids filled it as far as they needed"
    return ""


def _counter_of(written: int, buffers: Iterable[Buffer]) -> Buffer | None:
    """A kernel that appends to a list keeps its length: in one number, or in one for each thread or row."""
    for buffer in buffers:
        element = buffer.label.element
        is_integer = element.family in ("int", "uint") and element.size in (4, 8)
        if not is_integer or buffer.size % element.size or not _COUNT_NAME.search(buffer.label.name):
            continue
        if buffer.was_written and buffer.data.view(f"u{element.size}").sum() == written:
            return buffer
    return None


def _tail_hint(wording: Wording, total: int, missing: int, size: int, by_kernel: bool) -> str:
    if size > 1 and total - missing == total // size > 0 and not by_kernel:
        return f"exactly 1/{size} of it was filled, as if a count of elements had been given for bytes"
    for _, grid, block in wording.catalog.launches.items[-1:]:
        threads = int(np.prod(block))
        if missing < threads and total - missing == threads * np.prod(grid):
            return hints.rounded_down(total, threads)
    return ""
