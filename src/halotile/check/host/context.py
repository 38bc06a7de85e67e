"""What every part of the runtime's far side needs."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, Literal

from halotile.check.catalog import Line
from halotile.check.host.channel import Channel, Request
from halotile.check.host.hazards import Hazards
from halotile.check.host.lines import Lines
from halotile.check.host.ordering import Order, Stream, Work
from halotile.check.launches import Call
from halotile.check.reporting.unwritten import Part
from halotile.check.session import Session
from halotile.errors import UnjudgedError


class Code(enum.IntEnum):
    """Values of cudaError_t."""

    INVALID_VALUE = 1
    MEMORY_ALLOCATION = 2
    INVALID_CONFIGURATION = 9
    INVALID_PITCH = 12
    INVALID_SYMBOL = 13
    INVALID_DIRECTION = 21
    INVALID_FUNCTION = 98
    ILLEGAL_ADDRESS = 700
    ASSERT = 710
    ALREADY_REGISTERED = 712
    NOT_REGISTERED = 713
    MISALIGNED_ADDRESS = 716
    LAUNCH_FAILURE = 719
    NOT_PERMITTED = 800
    CAPTURE_UNSUPPORTED = 900


class CallFailedError(Exception):
    """The call in progress returns this error to the program."""

    def __init__(self, code: int, is_reported: bool = False) -> None:
        self.code, self.is_reported = code, is_reported


class Context:
    def __init__(self, session: Session, channel: Channel, lines: Lines, program_text: str) -> None:
        self.session, self.channel, self.program_text = session, channel, program_text
        self.machine, self.memory = session.machine, session.machine.memory
        self.order, self.hazards = Order(), Hazards(session)
        self.request = Request("", (), (), 0, 0, False, b"")  # The call in progress.
        self.sticky: Code | None = None  # After a kernel dies, every call fails with this.
        self.refusal = ""  # The last failure that was no fault, in case the program gives up over it.
        self.launch_watchers: list[Callable[[Call, int], None]] = []  # Told of each launch and its stream.
        self.host_functions: dict[int, Work] = {}  # By the thread that is now running each.
        self.has_used_a_library = False  # The operands and order of its calls are checked too.
        self.lines = lines

    @property
    def where(self) -> Line:
        """Of the call in progress."""
        return self.lines.innermost(self.request.frames)

    @property
    def source(self) -> str:
        return self.machine.catalog.source(self.where)

    def stream(self, handle: int) -> Stream:
        return self.order.stream(handle, self.request.thread, bool(self.request.is_per_thread))

    def operate(
        self, name: str, stream: int, reads: Sequence[Part] = (), writes: Sequence[Part] = ()
    ) -> Work:
        """Put work on a stream that is no kernel, and that the caller now carries out."""
        if self.stream(stream).is_capturing:
            raise UnjudgedError(
                f"line {self.where.line} captures {name} in a graph, which the checker lacks; "
                "check the program without the capture"
            )
        work = self.order.issue(name, self.where, self.stream(stream))
        self.hazards.add(work, reads, writes)
        for part in reads:
            self.session.consume(part)
        return work

    def find(
        self, kind: str, cause: str, severity: Literal["error", "warning"] = "error", **fields: Any
    ) -> None:
        self.session.add(self.machine.wording.at(kind, self.where, cause, severity, **fields))

    def fault(self, kind: str, cause: str, code: int = Code.INVALID_VALUE, **fields: Any) -> CallFailedError:
        self.find(kind, cause, **fields)
        return CallFailedError(code, is_reported=True)

    def check_size(self, size: int) -> None:
        if size >= 2**64 - 2**31:
            cause = f"the size here is {size - 2**64:,}: a 32-bit result that wrapped, or a negative count"
            raise self.fault(
                "index-overflow", cause, hint="compute sizes in size_t, from the first factor on"
            )

    def text(self, address: int, size: int) -> str:
        return self.channel.read(address, size).decode(errors="replace")
