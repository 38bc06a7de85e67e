"""Lists of calls to compiled functions, which run one after another without returning to Python.

A tile that stays in the cache takes some microseconds for each of its steps. Called from Python, those would
keep the threads waiting for the GIL.

A function takes a table of words, as in ``jit.py``. A script holds each word as a base and an offset. The
bases' values come with each run, so one script serves every tile of a kind, in any array, on any thread.
"""

import ctypes
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.runtime import jit, threads
from halotile.runtime.dtypes import DType

Word = tuple[int, int]  # The number of a base, and what to add to its value.
_ZERO_BASE, _STOP_BASE, _FIRST_GIVEN_BASE = range(3)
STOP: Word = _STOP_BASE, 0  # The address of ``threads.stop_flag()``.
_MOST_WORDS = 64  # Of one call.

# Its table has the addresses of a script's start and end, and then the bases. A call in a script is its
# function's address, the number of its words, and those words. So a script may call this function too.
_RUNNER = f"""
define i32 @run(ptr %table) {{
entry:
  %words = alloca [{_MOST_WORDS} x i64]
  %start = load ptr, ptr %table
  %end.at = getelementptr i64, ptr %table, i64 1
  %end = load ptr, ptr %end.at
  %bases = getelementptr i64, ptr %table, i64 2
  %stop.at = getelementptr i64, ptr %bases, i64 {_STOP_BASE}
  %stop = load ptr, ptr %stop.at
  br label %next
next:
  %call = phi ptr [%start, %entry], [%following, %make]
  %asked = load volatile i8, ptr %stop
  %is.wanted = icmp eq i8 %asked, 0
  %is.left = icmp ult ptr %call, %end
  %goes.on = and i1 %is.wanted, %is.left
  br i1 %goes.on, label %read, label %done
read:
  %function = load ptr, ptr %call
  %count.at = getelementptr i64, ptr %call, i64 1
  %count = load i64, ptr %count.at
  %first = getelementptr i64, ptr %call, i64 2
  br label %word
word:
  %n = phi i64 [0, %read], [%n.next, %word]
  %number.at = phi ptr [%first, %read], [%following, %word]
  %number = load i64, ptr %number.at
  %base.at = getelementptr i64, ptr %bases, i64 %number
  %base = load i64, ptr %base.at
  %offset.at = getelementptr i64, ptr %number.at, i64 1
  %offset = load i64, ptr %offset.at
  %value = add i64 %base, %offset
  %value.at = getelementptr i64, ptr %words, i64 %n
  store i64 %value, ptr %value.at
  %following = getelementptr i64, ptr %number.at, i64 2
  %n.next = add i64 %n, 1
  %has.more = icmp ult i64 %n.next, %count
  br i1 %has.more, label %word, label %make
make:
  call i32 %function(ptr %words)
  br label %next
done:
  ret i32 0
}}
"""


def number(value: int) -> Word:
    return _ZERO_BASE, value


class Piece(NamedTuple):
    """Part of an array. Its offset and strides count elements."""

    base: int  # Which of the addresses that a run is given.
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    @property
    def address(self) -> Word:
        return _FIRST_GIVEN_BASE + self.base, self.offset * self.dtype.size

    def part(self, axis: int, first: int, count: int, step: int = 1) -> "Piece":
        """Along one axis. It may reach beyond this piece."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, step * strides[axis]
        return self.viewed(shape, strides, first * self.strides[axis])

    def viewed(self, shape: Sequence[int], strides: Sequence[int], distance: int = 0) -> "Piece":
        return Piece(self.base, self.offset + distance, tuple(shape), tuple(strides), self.dtype)

    def moved(self, distance: int) -> "Piece":
        return self.viewed(self.shape, self.strides, distance)


class Call(NamedTuple):
    function: jit.Function  # It must allocate nothing, since a failure goes unseen.
    words: tuple[Word, ...]
    held: object = None  # What the words point into.


@functools.cache
def _runner() -> jit.Function:
    return jit.load(_RUNNER, ["run"])[0]


def _address_of(function: jit.Function) -> int:
    return ctypes.c_void_p.from_buffer(function).value  # type: ignore[arg-type, return-value]


class Script:
    def __init__(self, calls: Sequence[Call]) -> None:
        words = []
        for call in calls:
            assert 0 < len(call.words) <= _MOST_WORDS
            words += [(_address_of(call.function), len(call.words)), *call.words]
        self._held = [(call.function, call.held) for call in calls]  # The words have only their addresses.
        self._words = np.array(words, np.int64)
        start = self._words.ctypes.data
        self.limits = start, start + self._words.nbytes

    def call(self, addresses: int) -> Call:
        """For another script, whose runs are given so many addresses."""
        bases = ((base, 0) for base in range(_FIRST_GIVEN_BASE + addresses))
        return Call(_runner(), (*map(number, self.limits), *bases), self)


class Batch:
    """Runs of scripts, each with its own bases."""

    def __init__(self, scripts: Sequence[Script], chosen: NDArray[np.intp], moves: NDArray[np.int64]) -> None:
        """For each run: the number of its script, and how many bytes to add to each address."""
        runs, bases = len(chosen), _FIRST_GIVEN_BASE + moves.shape[1]
        calls = np.zeros((runs, 3 + bases, 2), np.int64)
        self._runner = _runner()
        calls[:, 0] = _address_of(self._runner), 2 + bases
        calls[:, 1:3, 1] = np.array([script.limits for script in scripts])[chosen]
        calls[:, 3:, 0] = range(bases)
        calls[:, 3 + _FIRST_GIVEN_BASE :, 1] = moves
        self._scripts, self._calls = scripts, calls
        self._start, self._step = calls.ctypes.data, calls.strides[0]
        self._table = ctypes.c_int64 * (2 + bases)

    def __len__(self) -> int:
        return len(self._calls)

    def run(self, first: int, stop: int, addresses: Sequence[int]) -> None:
        """Those runs, without the GIL."""
        limits = self._start + first * self._step, self._start + stop * self._step
        self._runner(self._table(*limits, 0, threads.stop_flag(), *addresses))
