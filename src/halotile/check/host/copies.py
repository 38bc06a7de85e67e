"""cudaMemcpy and cudaMemset, in one and two dimensions."""

from typing import NamedTuple

import numpy as np

from halotile.check.catalog import Label
from halotile.check.host.allocations import Allocations
from halotile.check.host.channel import ProgramEndedError
from halotile.check.host.context import CallFailedError, Code, Context
from halotile.check.memory import Buffer
from halotile.check.reporting.finding import Finding
from halotile.check.reporting.unwritten import Part

_KINDS = ("HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default")
_ELEMENT_SIZES = (2, 4, 8, 16)


class _Side(NamedTuple):
    role: str
    address: int
    pitch: int
    buffer: Buffer | None
    heap_size: int = 0  # Of the host's block that starts at the address, if known.


class Copies:
    def __init__(self, context: Context, allocations: Allocations) -> None:
        self._context, self._allocations = context, allocations
        self.short_downloads: dict[Label, Finding | None] = {}

    def copy(
        self, to: int, to_pitch: int, to_heap: int, start: int, pitch: int, heap: int,
        width: int, rows: int, kind: int,
    ) -> None:  # fmt: skip
        context, channel = self._context, self._context.channel
        if kind >= len(_KINDS):
            raise CallFailedError(Code.INVALID_DIRECTION)
        if not width * rows:
            return
        target = _Side("destination", to, to_pitch, self._allocations.holder(to), to_heap)
        source = _Side("source", start, pitch, self._allocations.holder(start), heap)
        self._check_direction(target, source, kind)
        written, read = (self._part(side, width, rows, "the copy") for side in (target, source))
        if read and not (written and not self._allocations.is_on_host_too(written.buffer)):
            self._inspect_download(read, target)
        try:
            if read and written:
                _copy_between(written, read)
            elif written:
                channel.read_into(written.of(written.buffer.data), start, pitch)
                self._mark_filled(written)
            elif read:
                channel.write_from(read.of(read.buffer.data), to, to_pitch)
            else:
                context.session.limits.enforce("in a copy", width * rows)
                staged = np.empty((rows, width), np.uint8)
                channel.read_into(staged, start, pitch)
                channel.write_from(staged, to, to_pitch)
        except ProgramEndedError as ended:
            if ended.crash:
                cause = (
                    f"the copy of {width * rows:,} bytes crashes on the host's side, "
                    f"at address {ended.crash.values[1]:#x}"
                )
                context.find(
                    "bad-copy", cause, hint="allocate the host's buffer, with at least that many bytes"
                )
            raise ProgramEndedError from None

    def fill(self, address: int, pitch: int, value: int, width: int, rows: int) -> None:
        if not width * rows:
            return
        side = _Side("destination", address, pitch, self._allocations.holder(address))
        part = self._part(side, width, rows, "cudaMemset")
        if part is None:
            raise self._context.fault("bad-copy", "cudaMemset is given host memory", hint="use memset there")
        part.of(part.buffer.data)[...] = value
        self._mark_filled(part)

    def _check_direction(self, target: _Side, source: _Side, kind: int) -> None:
        if _KINDS[kind] == "Default":
            return
        claims = {source: kind >= 2, target: kind % 2 == 1}
        for side, on_device in claims.items():
            if on_device and side.address and side.buffer is None:
                other = target if side is source else source
                hint = (
                    "the arguments go destination first, then source"
                    if other.buffer and not claims[other]
                    else ""
                )
                cause = f"the copy is cudaMemcpy{_KINDS[kind]}, but its {side.role} is not device memory"
                raise self._context.fault("bad-copy", cause, hint=hint)
        for side, on_device in claims.items():
            if not on_device and side.buffer and not self._allocations.is_on_host_too(side.buffer):
                cause = f"the copy is cudaMemcpy{_KINDS[kind]}, but its {side.role} is device memory"
                self._context.find("bad-copy", f"{cause}; drivers go by the pointer", "warning")

    def _part(self, side: _Side, width: int, rows: int, call: str) -> Part | None:
        """The side's bytes on the machine, or None if they are the host's. Refuses any that are not there."""
        context, buffer = self._context, side.buffer
        context.check_size(width)
        if width > side.pitch:
            cause = (
                f"{call} has rows of {width:,} bytes, wider than its {side.role}'s pitch of {side.pitch:,}"
            )
            raise context.fault("bad-copy", cause, Code.INVALID_PITCH, hint="a pitch counts bytes")
        if not side.address:
            hint = context.refusal or "it was never allocated, or allocated with a size of 0"
            raise context.fault("bad-copy", f"the {side.role} of {call} is a null pointer", hint=hint)
        name = buffer.label.name if buffer else "a block of host memory"
        if buffer and buffer.is_freed:
            raise context.fault(
                "bad-copy", f"the {side.role} of {call} is {name}, which has been freed", buffer=name
            )
        span = (rows - 1) * side.pitch + width
        offset, size = (side.address - buffer.address, buffer.size) if buffer else (0, side.heap_size or span)
        if offset < 0 or offset + span > size:
            cause = f"{call} covers {span:,} bytes" + (f" from byte {offset:,} on" if offset else "")
            cause += f", but its {side.role}, {name}, has {size:,}"
            hint, origin = "", buffer.label.origin if buffer else None
            allocation = context.machine.catalog.source(origin) if origin else ""
            if span / size in _ELEMENT_SIZES and "sizeof" not in allocation:
                hint = (
                    f"it has exactly 1/{span // size} of that: "
                    "was it allocated with elements given for bytes?"
                )
            other = context.machine.wording.place("it is allocated", origin) if origin else None
            raise context.fault("bad-copy", cause, hint=hint, other=other, buffer=name if buffer else None)
        return Part(buffer, offset, width, rows, side.pitch if rows > 1 else 0) if buffer else None

    def _covers_a_fraction(self, part: Part) -> bool:
        whole_rows = part.offset == 0 and part.rows == 1
        return (
            whole_rows
            and part.buffer.size / part.width in _ELEMENT_SIZES
            and "sizeof" not in self._context.source
        )

    def _mark_filled(self, part: Part) -> None:
        buffer = part.buffer
        if buffer.defined is None:
            return
        part.of(buffer.defined)[...] = 255
        buffer.label.hint = ""
        if self._covers_a_fraction(part):
            buffer.label.hint = (
                f"line {self._context.where.line} fills exactly 1/{buffer.size // part.width} of it, "
                "as if a count of elements had been given for bytes"
            )

    def _inspect_download(self, part: Part, target: _Side) -> None:
        context, label = self._context, part.buffer.label
        # One copy of a fraction is suspect. With a second one, the program is just working in pieces.
        is_short = self._covers_a_fraction(part) and part.buffer.size == part.width * label.element.size
        suspicion = None
        if is_short and label not in self.short_downloads and target.heap_size in (0, part.buffer.size):
            cause = (
                f"only {part.width:,} bytes of {label.name} are ever copied back, "
                f"and it has {part.width:,} elements"
            )
            hint = "a count of elements seems to be given for bytes; multiply by the element's size"
            suspicion = context.machine.wording.at("bad-copy", context.where, cause, "warning", hint=hint)
        self.short_downloads[label] = suspicion

        width, pitch = self._allocations.pitches.get(part.buffer, (0, 0))
        if pitch and part.rows == 1 and part.offset % pitch == part.width % pitch == 0:
            part = part._replace(
                width=width, rows=part.width // pitch, pitch=pitch
            )  # Padding needs no value.
        context.session.inspect(part, context.where, "this copies memory back, but ")


def _copy_between(target: Part, source: Part) -> None:
    """What has no value in the source has none in the copy, and remembers why."""
    to, start = target.buffer, source.buffer
    target.of(to.data)[...] = source.of(start.data)
    if to.defined is None or to.origins is None:
        return
    target.of(to.defined)[...] = 255 if start.defined is None else source.of(start.defined)
    if start.origins is not None and source.of(start.defined).min() < 255:  # type: ignore[arg-type]
        aligned = not (target.offset | source.offset | target.pitch | source.pitch | source.width) % 4
        target.of(to.origins.view(np.uint8))[...] = source.of(start.origins.view(np.uint8)) if aligned else 0
