"""A kernel's arguments, loops and branches, and calling it once it is compiled."""

import contextlib
import ctypes
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from halotile.runtime import jit, threads
from halotile.runtime.device import Runner
from halotile.runtime.native.memory import POINTER, Grid, Lanes, Line, Variable
from halotile.runtime.native.values import BYTE, INTEGER, TYPES, Operand, Text, Type, Value
from halotile.runtime.view import ArrayView, Form

Packer = Callable[[Any], Sequence[int]]  # From an argument to its words.
_ANY_ADDRESS = 1 << 62


class Kernel:
    """Takes its arguments by name, and returns the status that it ended with."""

    def __init__(self, function: jit.Function, packers: dict[str, Packer], words: int) -> None:
        self._function, self._table, self.packers = function, struct.Struct(f"{words}q").pack, packers
        self.address = ctypes.cast(function, ctypes.c_void_p).value  # type: ignore[arg-type]

    def __call__(self, **arguments: Any) -> int:
        words = [threads.stop_flag()]
        for name, pack in self.packers.items():
            words += pack(arguments[name])
        status = self._function(self._table(*words))
        threads.stop_if_asked()
        return status

    def runner(self, forms: dict[str, Form], **arguments: Any) -> Runner:
        """For brief work, with all packed in advance but the addresses of the arrays with those forms."""
        arguments |= {name: ArrayView(_ANY_ADDRESS, form).numpy() for name, form in forms.items()}
        packed, places = [0], {}
        for name, pack in self.packers.items():
            places[name] = len(packed)
            packed += pack(arguments[name])
        varying = list(enumerate(places[name] for name in forms))

        def run(addresses: Sequence[int], stream: int) -> None:
            words = [threads.stop_flag(), *packed[1:]]
            for index, place in varying:
                words[place] = addresses[index]
            self._function(self._table(*words))

        return run


class Code(Text):
    """A kernel that is being written. It gets a table of words: the stop flag's address, then the rest."""

    def __init__(self) -> None:
        super().__init__()
        self._packers: dict[str, Packer] = {}
        self._stack: list[str] = []
        self._labels, self._positions = itertools.count(), itertools.count(1)
        self._table = Line(Value(self, POINTER, "%table"), INTEGER)
        self._stop_flag = self._table[0]

    def integer(self, name: str) -> Value:
        return self._declare(name, 1, lambda number: (number,))[0]

    def integers(self, name: str, count: int) -> list[Value]:
        return self._declare(name, count, tuple)

    def array(self, name: str, dtype: str, rank: int, is_adjacent: bool = True) -> Grid:
        """From NumPy. ``is_adjacent`` is about its last axis. An axis of one element broadcasts."""
        expected, size, strided = np.dtype(dtype), np.dtype(dtype).itemsize, rank - is_adjacent

        def pack(array: Any) -> Sequence[int]:
            shape, strides = array.shape, array.strides
            assert array.dtype == expected, name
            assert not is_adjacent or strides[-1] == size or shape[-1] == 1, name
            steps = [strides[axis] // size if shape[axis] > 1 else 0 for axis in range(strided)]
            return (array.ctypes.data, *shape, *steps)

        address, *sizes = self._declare(name, 1 + rank + strided, pack)
        return Grid(Line.at(address, TYPES[dtype]), sizes[:rank], sizes[rank:])

    def _declare(self, name: str, words: int, pack: Packer) -> list[Value]:
        self._packers[name] = pack
        return [self._table[next(self._positions)] for _ in range(words)]

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self._allocate(str(initial.type)), initial.type)
        variable.now = initial
        return variable

    def _allocate(self, type: str) -> Value:
        name = f"%s{len(self._stack)}"
        self._stack.append(f"{name} = alloca {type}")
        return Value(self, POINTER, name)

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = next(self._labels)
        self.lines += [f"br {condition}, label %then{label}, label %end{label}", f"then{label}:"]
        yield
        self.lines += [f"br label %end{label}", f"end{label}:"]

    @contextlib.contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Iterator[None]:
        label = next(self._labels)
        self.lines += [f"br label %test{label}", f"test{label}:"]
        with self.when(condition()):
            yield
            self.lines += [f"br label %test{label}, !llvm.loop !0", f"after{label}:"]

    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """For a ``for`` statement, whose body Python runs once."""
        position = self.variable(self.constant(INTEGER, 0) + start)
        with self.as_long_as(lambda: position.now < stop):
            yield position.now
            position.now += step

    def box(self, shape: Sequence[Operand], steps: Sequence[Operand] = ()) -> Iterator[list[Value]]:
        """Nested ranges."""
        if not shape:
            yield []
            return
        for position in self.range(0, shape[0], steps[0] if steps else 1):
            for rest in self.box(shape[1:], steps[1:]):
                yield [position, *rest]

    def vectors(self, count: Value, width: int) -> Iterator[Lanes]:
        """Over so many elements. Python runs the body twice: for the whole vectors, and for the rest."""
        whole = count.at_least(0) // width * width
        for start in self.range(0, whole, width):
            yield Lanes(start, width)
        with self.when(whole < count):
            yield Lanes(whole, width, self.lanes_between(0, count - whole, width))

    def lanes_between(self, start: Operand, stop: Value, width: int) -> Value:
        """A mask. Lanes are compared in 32 bits, so that a register holds more of them."""
        narrow = Type("i32")
        lanes = self.vector(narrow, range(width))
        low, high = (
            self.emit(narrow, f"trunc {end.at_least(0).at_most(width)} to {narrow}")
            for end in stop.beside(start)[::-1]
        )
        return (lanes >= low) & (lanes < high)

    def finish(self, status: int = 0) -> None:
        self.lines += [f"ret i32 {status}", f"after{next(self._labels)}:"]

    def finish_if_asked(self) -> None:
        """For long loops, so that Ctrl-C ends them."""
        flag = self.emit(POINTER, f"inttoptr {self._stop_flag} to ptr")
        with self.when(self.emit(BYTE, f"load volatile i8, {flag}").differs(0)):
            self.finish()

    def call(self, kernel: Kernel, address: Value, /, **integers: Operand) -> None:
        """Its address is a value, since the text is cached from one process to the next."""
        self._call(self.emit(POINTER, f"inttoptr {address} to ptr").name, kernel.packers, integers)

    def recurse(self, **integers: Operand) -> None:
        self._call("@kernel", self._packers, integers)

    def _call(self, function: str, packers: dict[str, Packer], integers: dict[str, Operand]) -> None:
        table = self._allocate(f"[{len(packers) + 1} x i64]")
        for position, word in enumerate((self._stop_flag, *(integers[name] for name in packers))):
            Line(table, INTEGER)[position] = word
        self.lines.append(f"call i32 {function}({table})")

    def compile(self) -> Kernel:
        text = [
            *self.declarations,
            "define i32 @kernel(ptr %table) nounwind {",
            *self._stack,
            *self.lines,
            "ret i32 0",
            "}",
            # The loops are as they are meant to be, and reworking them would only slow the compile.
            "!0 = distinct !{!0, !1, !2}",
            '!1 = !{!"llvm.loop.unroll.disable"}',
            '!2 = !{!"llvm.loop.isvectorized", i32 1}',
        ]
        return Kernel(jit.load("\n".join(text), ["kernel"])[0], self._packers, next(self._positions))
