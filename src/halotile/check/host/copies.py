"""cudaMemcpy and cudaMemset, in one and two dimensions."""

import enum
import re

import numpy as np

from halotile.check.catalog import Label
from halotile.check.host.allocations import Allocations
from halotile.check.host.channel import ProgramEndedError
from halotile.check.host.context import CallFailedError, Code, Context
from halotile.check.host.copy_checks import ELEMENT_SIZES, KINDS, Bounded, CopyChecks, Side
from halotile.check.host.host_writes import HostWrites
from halotile.check.host.symbols import Symbols
from halotile.check.reporting.finding import Finding
from halotile.check.reporting.unwritten import Part


class Manner(enum.IntEnum):
    SYNCHRONOUS, ASYNCHRONOUS, IN_GRAPH = range(3)


def _host_waits(target: Side, source: Side, manner: int) -> bool:
    """Whether the call returns only once the copy is done. See CUDA's "API synchronization behavior"."""
    if manner == Manner.IN_GRAPH:
        return False
    if target.storage is None or (target.is_host_memory and source.is_host_memory):
        return True
    is_for_the_device_alone = target.is_device_only and (source.is_device_only or source.storage is None)
    return manner == Manner.SYNCHRONOUS and not is_for_the_device_alone


class Copies:
    REQUESTS = "copy fill"

    def __init__(
        self, context: Context, allocations: Allocations, host_writes: HostWrites, symbols: Symbols
    ) -> None:
        self._context, self._allocations, self._host_writes = context, allocations, host_writes
        self._checks = CopyChecks(context, allocations, symbols)
        self._uploaded_blank: set[Label] = set()  # Filled from pinned memory that nothing wrote.
        self.short_downloads: dict[Label, Finding | None] = {}

    def copy(
        self, to: int, to_pitch: int, start: int, pitch: int, width: int, rows: int, kind: int,
        stream: int, manner: int,
    ) -> None:  # fmt: skip
        context, checks = self._context, self._checks
        if kind >= len(KINDS):
            raise CallFailedError(Code.INVALID_DIRECTION)
        if not width * rows:
            return
        target, source = checks.side("destination", to, to_pitch), checks.side("source", start, pitch)
        checks.check_direction(target, source, kind)
        to_bounds, from_bounds = (checks.bound(side, width, rows, "the copy") for side in (target, source))
        written, read = to_bounds.part, from_bounds.part
        if written and read:
            checks.check_overlap(written, read)

        is_staged = manner == Manner.SYNCHRONOUS and source.storage is None and target.is_device_only
        if is_staged:
            context.order.finish(context.order.advance(context.stream(stream)))
        work = context.operate("the copy", stream, [read] if read else [], [written] if written else [])
        work.is_staged = is_staged
        if _host_waits(target, source, manner):
            context.order.finish(work.clock)

        try:
            self._move(target, source, to_bounds, from_bounds, width, rows)
        except ProgramEndedError as ended:
            if ended.crash:
                cause = (
                    f"the copy of {width * rows:,} bytes crashes on the host's side, "
                    f"at address {ended.crash.values[1]:#x}"
                )
                hint = "allocate the host's buffer, with at least that many bytes"
                context.find("bad-copy", cause, hint=hint)
            raise ProgramEndedError from None

    def _move(self, target: Side, source: Side, to: Bounded, start: Bounded, width: int, rows: int) -> None:
        context, channel = self._context, self._context.channel
        written = to.part if target.is_on_machine else None
        read = start.part if source.is_on_machine else None
        is_inspected = (
            read is not None and not target.is_device_only and self._inspect_download(read, to.size)
        )
        if read and written:
            written.of(written.buffer.data)[...] = read.of(read.buffer.data)
            self._mark_filled(written, start.size)
            if not is_inspected and _copy_gaps(written, read):
                self._host_writes.may_have_gaps(written.buffer)
                if not source.is_device_only:
                    self._uploaded_blank.add(written.buffer.label)
        elif written:
            channel.read_into(written.of(written.buffer.data), source.address, source.pitch)
            self._mark_filled(written, start.size)
        elif read:
            channel.write_from(read.of(read.buffer.data), target.address, target.pitch)
        else:
            context.session.limits.enforce("in a copy", width * rows)
            staged = np.empty((rows, width), np.uint8)
            channel.read_into(staged, source.address, source.pitch)
            channel.write_from(staged, target.address, target.pitch)

    def fill(
        self, address: int, pitch: int, value: int, value_size: int, width: int, rows: int,
        stream: int, manner: int,
    ) -> None:  # fmt: skip
        if not width * rows:
            return
        context, side = self._context, self._checks.side("destination", address, pitch)
        part = self._checks.bound(side, width, rows, "cudaMemset").part
        if part is None:
            raise context.fault("bad-copy", "cudaMemset is given host memory", hint="use memset there")
        work = context.operate("cudaMemset", stream, writes=[part])
        if manner == Manner.SYNCHRONOUS and not side.is_device_only:
            context.order.finish(work.clock)
        table = part.of(part.buffer.data)
        for index, byte in enumerate(value.to_bytes(8, "little")[:value_size]):
            table[:, index::value_size] = byte
        if not side.is_on_machine:
            context.channel.write_from(table, address, pitch)
        self._mark_filled(part)

    def _covers_a_fraction(self, part: Part) -> bool:
        is_prefix = part.offset == 0 and part.rows == 1
        return is_prefix and part.buffer.size / part.width in ELEMENT_SIZES

    def _mark_filled(self, part: Part, source_size: int = 0) -> None:
        """A fill that looks short by mistake is blamed, but only if the rest is ever used."""
        context, buffer, label = self._context, part.buffer, part.buffer.label
        if buffer.defined is None:
            return
        part.of(buffer.defined)[...] = 255
        label.hint, label.suspect = "", None
        if part.offset or part.rows > 1 or part.width == buffer.size or buffer.defined[part.width]:
            return
        share = f"exactly 1/{buffer.size // part.width} of it"
        if self._covers_a_fraction(part) and "sizeof" not in context.source:
            mistake = "a count of elements had been given for bytes"
            hint = "multiply the count by the element's size"
        elif part.width == 8 and re.search(rf"sizeof\s*\(\s*{re.escape(label.name)}\s*\)", context.source):
            share, mistake = "8 bytes of it", "the size of a pointer had been given for that of its array"
            hint = "give the number of elements times the element's size"
        elif source_size == buffer.size:
            share, mistake = f"{part.width:,} bytes of it", "the copy's size were too small"
            hint = f"its source has {source_size:,} bytes too; copy them all"
        else:
            return
        label.hint = f"line {context.where.line} fills {share}, as if {mistake}"
        cause = (
            f"this fills {part.width:,} of the {buffer.size:,} bytes of {label.name}, and the rest is used"
        )
        label.suspect = context.machine.wording.at(
            "bad-copy", context.where, cause, hint=hint, buffer=label.name
        )

    def _inspect_download(self, part: Part, target_size: int) -> bool:
        """Returns whether it was inspected."""
        context, buffer, label = self._context, part.buffer, part.buffer.label
        # A test of bandwidth moves pinned memory to and fro, and rightly cares nothing for its values.
        is_blank = self._allocations.is_on_host_too(buffer) or label in self._uploaded_blank
        if context.session.is_partial or (is_blank and not buffer.was_written):
            return False
        # One copy of a fraction is suspect. With a second one, the program is just working in pieces.
        is_short = self._covers_a_fraction(part) and buffer.size == part.width * label.element.size
        is_short = is_short and "sizeof" not in context.source and target_size in (0, buffer.size)
        suspicion = None
        if is_short and label not in self.short_downloads:
            cause = (
                f"only {part.width:,} bytes of {label.name} are ever copied back, "
                f"and it has {part.width:,} elements"
            )
            hint = "a count of elements seems to be given for bytes; multiply by the element's size"
            suspicion = context.machine.wording.at("bad-copy", context.where, cause, "warning", hint=hint)
        self.short_downloads[label] = suspicion

        width, pitch = self._allocations.pitches.get(buffer, (0, 0))
        if pitch and part.rows == 1 and part.offset % pitch == part.width % pitch == 0:
            part = Part(buffer, part.offset, width, part.width // pitch, pitch)  # Padding needs no value.
        context.session.inspect(part, context.where, "this copies memory back, but ", is_copy=True)
        return True


def _copy_gaps(target: Part, source: Part) -> bool:
    """What has no value in the source has none in the copy, and remembers why. Returns whether any does."""
    to, start = target.buffer, source.buffer
    if to.defined is None or to.origins is None or start.defined is None or start.origins is None:
        return False
    if source.of(start.defined).min() == 255:
        return False
    target.of(to.defined)[...] = source.of(start.defined)
    aligned = not (target.offset | source.offset | target.pitch | source.pitch | source.width) % 4
    target.of(to.origins.view(np.uint8))[...] = source.of(start.origins.view(np.uint8)) if aligned else 0
    return True
