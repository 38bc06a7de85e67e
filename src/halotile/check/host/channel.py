"""The checked program as a child process: its requests, its memory and its output. See standin/channel.h."""

import contextlib
import ctypes
import mmap
import os
import select
import socket
import struct
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.check.compiling import processes
from halotile.check.host.build import Built
from halotile.check.limits import HostPrintedTooMuchError, Limits, check_printed, resident_bytes

_WINDOW = 4 << 20
_REQUEST = struct.Struct("32s32Q40Q3Q")
_MAX_PAYLOAD = 1 << 16  # A kernel's parameters fit.
_ORDER = struct.Struct("5Q")
_DONE, _READ, _WRITE, _PRINT, _MAP, _UNMAP, _LOCATE, _PROTECT, _PROTECT_QUIETLY = range(9)
_LOOK_INTERVAL = 0.02  # Seconds between looks at the limits.
_LIBC = ctypes.CDLL(None)

Bytes = NDArray[np.uint8]
Listener = Callable[[bytes], None]


class Request(NamedTuple):
    name: str
    values: tuple[int, ...]
    frames: tuple[int, ...]
    process: int
    thread: int
    is_per_thread: int  # Whether stream 0 means the thread's own stream.
    payload: bytes


class Whereabouts(NamedTuple):
    """Of an address in the program. What does not apply is 0."""

    block: int  # The start of its heap block.
    size: int
    room: int  # The bytes that nothing but that block uses.
    code: int  # On the stack: where its frame's function now is.
    frame_base: int


class ProgramEndedError(Exception):
    """The program exited or crashed. ``crash`` is its last word, if it had one."""

    def __init__(self, crash: Request | None = None) -> None:
        self.crash = crash


class SharedMemory(NamedTuple):
    there: int  # The program's address.
    here: Bytes
    mapping: mmap.mmap


class Channel:
    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        connection: socket.socket,
        arena: int,
        limits: Limits,
        listeners: tuple[Listener, Listener],
    ) -> None:
        assert process.stdout
        assert process.stderr
        self.process, self._connection, self._arena, self._limits = process, connection, arena, limits
        self._window = np.frombuffer(mmap.mmap(arena, _WINDOW), np.uint8)
        self._arena_size, self._printed = _WINDOW, 0
        self._pipes = dict(zip((process.stdout.fileno(), process.stderr.fileno()), listeners, strict=True))
        self._poll = select.poll()
        for descriptor in (connection.fileno(), *self._pipes):
            self._poll.register(descriptor, select.POLLIN)
        self._next_look, self._caller, self._is_closed = 0.0, process.pid, False
        # Called with an address, a size and whether it is for writing, before the program's memory is used.
        self.before_access: Callable[[int, int, bool], None] = lambda address, size, writes: None

    def receive(self) -> Request:
        """The next request. Meanwhile output is passed on and the limits are enforced."""
        while True:
            has_exited = False
            if (now := time.monotonic()) >= self._next_look:
                self._next_look = now + _LOOK_INTERVAL
                self._limits.enforce("in host code", resident_bytes(self.process.pid))
                has_exited = self.process.poll() is not None
            if self._is_closed:
                has_exited = self.process.poll() is not None
            milliseconds = 0 if has_exited else 1 if self._is_closed else 1000 * _LOOK_INTERVAL
            ready = [descriptor for descriptor, _ in self._poll.poll(milliseconds)]
            for descriptor in self._pipes.keys() & ready:
                self._drain(descriptor)
            if self._connection.fileno() in ready and (request := self._read_request()):
                if request.name == "crash":
                    raise ProgramEndedError(request)
                self._caller = request.process or self._caller
                return request
            if has_exited and not ready:
                raise ProgramEndedError

    def _read_request(self) -> Request | None:
        with contextlib.suppress(ConnectionError):
            if len(message := self._connection.recv(_REQUEST.size + _MAX_PAYLOAD)) >= _REQUEST.size:
                fields = _REQUEST.unpack_from(message)
                name, values, frames = fields[0].rstrip(b"\0").decode("latin1"), fields[1:33], fields[33:73]
                process, thread, is_per_thread = fields[73:]
                return Request(name, values, frames, process, thread, is_per_thread, message[_REQUEST.size :])
        self._poll.unregister(self._connection)
        self._is_closed = True
        return None

    def _drain(self, descriptor: int) -> None:
        if not (data := os.read(descriptor, 1 << 20)):
            self._poll.unregister(descriptor)
        self._limits.clear_line()
        self._pipes[descriptor](data)
        self._printed += len(data)
        check_printed(self._printed, "the program", HostPrintedTooMuchError)

    def _send(self, *words: int) -> None:
        with contextlib.suppress(ConnectionError):
            self._connection.send(_ORDER.pack(*(*words, 0, 0, 0, 0)[:5]), socket.MSG_NOSIGNAL)

    def _order(self, *words: int) -> tuple[int, ...]:
        self._send(*words)
        return self.receive().values

    def reply(self, error: int, *values: int) -> None:
        self._send(_DONE, error, *values)

    def _pieces(
        self, address: int, table: Bytes, pitch: int
    ) -> Iterator[tuple[Bytes, Bytes, tuple[int, ...]]]:
        """Parts of the rows that fit the window: each with its place there, and in the program."""
        rows, width = table.shape
        step = max(_WINDOW // max(width, 1), 1)
        for row in range(0, rows, step):
            for start in range(0, width, _WINDOW):
                piece = table[row : row + step, start : start + _WINDOW]
                place = ((address + row * pitch + start) % 2**64, piece.shape[1], len(piece), pitch)
                yield piece, self._window[: piece.size].reshape(piece.shape), place

    def _move_directly(self, table: Bytes, address: int, pitch: int, writes: bool) -> bool:
        """Returns whether that worked. The window serves for the rest, and crashes where it should."""
        rows, width = table.shape
        self.before_access(address, (rows - 1) * pitch + width, writes)
        if not table.flags.c_contiguous or (rows > 1 and pitch != width):
            return False
        move = _LIBC.process_vm_writev if writes else _LIBC.process_vm_readv
        here, there = (struct.pack("2Q", start, table.size) for start in (table.ctypes.data, address))
        one, no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
        return bool(move(self._caller, here, one, there, one, no_flags) == table.size)

    def read_into(self, table: Bytes, address: int, pitch: int = 0) -> None:
        if self._move_directly(table, address, pitch, writes=False):
            return
        for piece, window, place in self._pieces(address, table, pitch):
            self._order(_READ, *place)
            piece[...] = window

    def write_from(self, table: Bytes, address: int, pitch: int = 0) -> None:
        if self._move_directly(table, address, pitch, writes=True):
            return
        for piece, window, place in self._pieces(address, table, pitch):
            window[...] = piece
            self._order(_WRITE, *place)

    def read(self, address: int, size: int) -> bytes:
        table = np.empty((1, size), np.uint8)
        self.read_into(table, address)
        return table.tobytes()

    def write(self, address: int, data: bytes) -> None:
        self.write_from(np.frombuffer(data, np.uint8)[None], address)

    def print(self, text: bytes) -> None:
        """Through the program's own stdout, to keep the order."""
        self._window[: len(text)] = np.frombuffer(text, np.uint8)
        self._order(_PRINT, len(text))

    def locate(self, address: int) -> Whereabouts:
        return Whereabouts(*self._order(_LOCATE, address)[:5])

    def protect(self, pages: range, access: int, waits: bool = False) -> None:
        """It takes effect before the program goes on, or with ``waits`` before this returns."""
        if waits:
            self._order(_PROTECT, pages.start, len(pages), access)
        else:
            self._send(_PROTECT_QUIETLY, pages.start, len(pages), access)

    def share(self, size: int) -> SharedMemory:
        offset = self._arena_size
        self._arena_size += -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        os.ftruncate(self._arena, self._arena_size)
        mapping = mmap.mmap(self._arena, size, offset=offset)
        return SharedMemory(self._order(_MAP, offset, size)[0], np.frombuffer(mapping, np.uint8), mapping)

    def release(self, memory: SharedMemory) -> None:
        self._order(_UNMAP, memory.there, memory.here.size)
        with contextlib.suppress(OSError):
            memory.mapping.madvise(mmap.MADV_REMOVE)


@contextlib.contextmanager
def start(
    built: Built,
    arguments: Sequence[str],
    stdin: int | None,
    limits: Limits,
    listeners: tuple[Listener, Listener],
    isolated_blocks: int,
) -> Iterator[Channel]:
    """``isolated_blocks`` is how many small heap blocks get pages of their own. With 0, no block does."""
    with contextlib.ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
        arena = os.memfd_create("halotile")
        stack.callback(os.close, arena)
        os.ftruncate(arena, _WINDOW)
        process = stack.enter_context(
            processes.child(
                [built.name, *arguments],
                executable=built.executable,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(theirs.fileno(), arena),
                env={**os.environ, "HALOTILE_CHANNEL": f"{theirs.fileno()} {arena} {isolated_blocks}"},
            )
        )
        theirs.close()
        yield Channel(process, ours, arena, limits, listeners)
