"""Runs a built program to its end, answering its calls of the CUDA runtime."""

import contextlib
import functools
import inspect
import re
import signal
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from halotile.check.catalog import Line
from halotile.check.compiling.nvcc import Workshop
from halotile.check.compiling.source import Compiled, diagnostics
from halotile.check.host import channel as channels
from halotile.check.host import endings
from halotile.check.host.allocations import Allocations
from halotile.check.host.api_errors import ApiErrors
from halotile.check.host.blas import Blas
from halotile.check.host.build import Built
from halotile.check.host.channel import Listener, ProgramEndedError, Request
from halotile.check.host.conditions import Conditions
from halotile.check.host.context import CallFailedError, Code, Context
from halotile.check.host.copies import Copies
from halotile.check.host.fourier import Fourier
from halotile.check.host.kernels import Kernels
from halotile.check.host.lines import lines_of
from halotile.check.host.streams import Streams
from halotile.check.host.symbols import Symbols
from halotile.check.host.textures import Textures
from halotile.check.host.watch import Watch
from halotile.check.limits import MAX_PRINTED, HostPrintedTooMuchError
from halotile.check.session import Session
from halotile.errors import UnjudgedError

Handler = Callable[..., Any]  # From a request's values to those of its reply.

# The calls that need a working device, which a dead kernel leaves none of and a host function may not use.
_NEED_THE_DEVICE = frozenset(
    (
        *("allocate", "allocate_in_stream", "allocate_in_graph", "free", "free_in_stream", "symbol"),
        *("copy", "fill", "launch", "host_function_begin"),
        *("synchronize", "stream_synchronize", "event_synchronize"),
    )
)
_ISOLATED_BLOCKS = 10_000
_LAST_WORDS = 2000  # Bytes.


class Server:
    def __init__(self, context: Context, symbols: Symbols, names: Compiled, last_words: bytearray) -> None:
        self.context, self.last_words = context, last_words
        self._watch = watch = Watch(context)
        self.allocations = allocations = Allocations(context, watch)
        self.errors = ApiErrors(context, symbols)
        self._copies = Copies(context, allocations, watch.writes, symbols)
        self._kernels = Kernels(context, allocations, watch.writes, names)
        self._handlers: dict[str, tuple[Handler, int | None]] = {}
        parts: list[Any] = [watch, allocations, self.errors, self._copies, self._kernels, Conditions(context)]
        parts += [Streams(context, watch), Textures(context, allocations), Blas(context, allocations)]
        parts.append(Fourier(context, allocations))
        for part in parts:
            self.answer(part, part.REQUESTS)
        self.answer(self, "gpu heap_limit missing reset unload")

    def answer(self, owner: object, requests: str) -> None:
        """Let methods answer the requests of the same names."""
        for name in requests.split():
            parameters = inspect.signature(getattr(owner, name)).parameters.values()
            takes_all = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
            self._handlers[name] = getattr(owner, name), None if takes_all else len(parameters)

    def run(self) -> int:
        """Returns the exit code, which is negative after a signal."""
        session = self.context.session
        try:
            code = self._serve_all()
        except UnjudgedError as error:
            self.errors.report_ignored()
            session.leave_unchecked(endings.what_is_left(self.context, self._kernels.finished))
            # With work left out, its own check may well complain of every element.
            if isinstance(error, HostPrintedTooMuchError) and session.is_partial:
                session.leave_unchecked(f"whatever follows its first {MAX_PRINTED >> 20} MB of output")
                return -signal.SIGKILL
            raise
        self._watch.writes.settle_all()
        self.errors.report_ignored()
        for suspicion in filter(None, self._copies.short_downloads.values()):
            session.add(suspicion)
        if code > 0 and session.is_partial:
            session.leave_unchecked(f"whatever the program skipped by exiting with code {code}")
        return code

    def _serve_all(self) -> int:
        context = self.context
        while True:
            try:
                self._serve(context.channel.receive())
            except ProgramEndedError as ended:
                if ended.crash:
                    self.errors.report_ignored()
                    context.request = ended.crash
                    endings.report_crash(context)
                elif (code := context.channel.process.poll()) is not None:
                    return code

    def _serve(self, request: Request) -> None:
        context, printed = self.context, self.context.session.device_output
        if request.name not in self._handlers:
            raise UnjudgedError("the program uses CUDA from two processes, which the checker can't follow")
        context.request = request
        if request.name == Watch.REQUESTS:  # No call, but a fault, at any point in the program.
            context.channel.reply(0, *self._carry_out(request))
            return
        if printed:
            context.channel.print(bytes(printed))
            printed.clear()
        self._watch.before_call()
        try:
            reply = 0, *self._carry_out(request)
        except CallFailedError as failed:
            if not failed.is_reported and failed.code != context.sticky:
                self.errors.note(failed.code)
            reply = (failed.code,)
        self._watch.after_call()
        context.channel.reply(*reply)

    def _carry_out(self, request: Request) -> tuple[int, ...]:
        context = self.context
        if request.name in _NEED_THE_DEVICE:
            if context.sticky:
                raise CallFailedError(context.sticky, is_reported=True)
            if request.thread in context.host_functions:
                cause = "a host function calls CUDA, which may fail or deadlock"
                hint = "let it signal another thread, and make the call there"
                raise context.fault("api-error", cause, Code.NOT_PERMITTED, hint=hint)
        handler, count = self._handlers[request.name]
        values = handler(*request.values[:count])
        return values if isinstance(values, tuple) else (values or 0,)

    def gpu(self, address: int) -> None:
        gpu = self.context.machine.gpu
        facts = (
            *gpu.capability,
            gpu.sms,
            gpu.threads_per_sm,
            gpu.blocks_per_sm,
            gpu.shared_per_sm,
            gpu.memory,
        )
        self.context.channel.write(
            address, struct.pack("7Q64s", *facts, f"NVIDIA {gpu.name} (emulated)".encode())
        )

    def heap_limit(self, size: int) -> None:
        self.context.machine.set_heap_limit(size)

    def missing(self, name: int, length: int) -> None:
        raise UnjudgedError(
            f"line {self.context.where.line} uses {self.context.text(name, length)}, "
            "which the checker lacks; "
            "avoid it, or use compute-sanitizer on a GPU"
        )

    def reset(self) -> None:
        self.context.order.finish_all()
        self.allocations.release_all()
        self._kernels.reset_variables()
        self.context.sticky = None

    def unload(self) -> None:
        """The program is exiting. This is the last chance to pass on what its kernels printed."""


@contextlib.contextmanager
def serving(
    shop: Workshop,
    built: Built,
    session: Session,
    arguments: Sequence[str],
    stdin: int | None,
    listeners: tuple[Listener, Listener],
) -> Iterator[Server]:
    names = shop.compiled(log=built.log)
    for file, text in names.texts.items():
        session.machine.catalog.add_file(file, text)
    _report_constant_overflows(session, built.log, names)
    session.device_output = bytearray()
    text, last_words = "\n".join(names.texts.values()), bytearray()

    def hear(listener: Listener, data: bytes) -> None:
        last_words[:] = (last_words + data[-_LAST_WORDS:])[-_LAST_WORDS:]
        listener(data)

    heard = functools.partial(hear, listeners[0]), functools.partial(hear, listeners[1])
    isolated = _ISOLATED_BLOCKS if "cudaHostRegister" in text else 0
    with (
        lines_of(built.executable, names) as lines,
        channels.start(built, arguments, stdin, session.limits, heard, isolated) as channel,
    ):
        context = Context(session, channel, lines, text)
        yield Server(context, Symbols(built.executable, shop), names, last_words)


def _report_constant_overflows(session: Session, log: str, names: Compiled) -> None:
    for file, line, code, message, text in diagnostics(log, names):
        is_size = "*" in text and not re.search(r"\^|0x|hash|seed", text, re.IGNORECASE)
        if is_size and (code == 61 or (code in (68, 69) and "sizeof" in text)):
            cause = f"a constant size does not fit its type ({message})"
            hint = "compute it in size_t, from the first factor on, and see that it fits in memory"
            session.add(session.machine.wording.at("index-overflow", Line(file, line), cause, hint=hint))


def verdict_reason(server: Server, exit_code: int) -> str:
    """Why a run that ended by itself can't be called clean, if it can't."""
    context, session = server.context, server.context.session
    if session.has_errors:
        return ""
    has_worked = bool(session.launches) or context.has_used_a_library
    if exit_code and not session.is_partial:  # With work left out, its own checks are bound to fail.
        how = f"exited with code {exit_code}" if exit_code > 0 else f"was killed by signal {-exit_code}"
        said = server.last_words.decode(errors="replace")
        step = context.refusal or endings.explain_failure(said, has_worked, server.errors.last_checked)
        return f"the program {how}, and no fault explains that; {step}"
    if not has_worked:
        return "no kernel was launched, so nothing was checked; give the arguments or input that reach one"
    return ""
