"""The far side of the stand-in for torch, and of the caller that run_function generates."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.check import arguments
from halotile.check.elements import Element, element_of
from halotile.check.host.context import Context
from halotile.check.memory import Buffer
from halotile.check.reporting.unwritten import Part
from halotile.errors import ArgumentTypeError, ArgumentValueError, UnjudgedError
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType

_MAX_AXES = 8
_LAYOUT = struct.Struct(f"Q2q{_MAX_AXES}q{_MAX_AXES}q")  # halotile::Layout.
_SCALAR_TYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64",
    11: "bool", 15: "bfloat16",
}  # fmt: skip
_FAMILIES = ("unknown", "float", "bfloat", "int", "uint", "bool", "struct")  # halotile::Family.
_VALUE, _POINTER, _TENSOR, _INTEGERS, _TEXT, _OPTIONAL = range(6)  # halotile::Manner.


class _Tensor(NamedTuple):
    buffer: Buffer | None
    offset: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def over(self, storage: NDArray[np.uint8], dtype: Any) -> NDArray[Any]:
        strides = [stride * self.dtype.size for stride in self.strides]
        return np.ndarray(self.shape, dtype, storage, self.offset, strides)

    @property
    def stored(self) -> NDArray[Any]:
        return (
            self.over(self.buffer.data, self.dtype.storage)
            if self.buffer
            else np.empty(self.shape, self.dtype.storage)
        )

    @property
    def defined(self) -> NDArray[Any] | None:
        shadow = self.buffer.defined if self.buffer else None
        return None if shadow is None else self.over(shadow, f"i{self.dtype.size}")


class FunctionCall:
    """Hands the arguments over as the function asks for them, and takes its results."""

    def __init__(self, context: Context, name: str, args: Sequence[Any]) -> None:
        self._context, self._name, self._args = context, name, args
        arrays = {
            index: arguments.array_argument(given, f"args[{index}]", f"args[{index}]", None)
            for index, given in enumerate(args)
            if isinstance(given, arguments.Output) or (isinstance(given, np.ndarray) and given.ndim)
        }
        self.placed = dict(zip(arrays, arguments.place(context.session, list(arrays.values())), strict=True))
        self.results: list[Any] = []
        self.failure = ""
        self.has_returned = False

    def arity(self, count: int) -> None:
        if count != len(self._args):
            raise ArgumentTypeError(f"{self._name} takes {count} arguments, and args has {len(self._args)}")

    def argument(self, index: int, manner: int, family: int, size: int, address: int) -> int:
        """Fills the memory at ``address``. For a list or a string, a first call without one asks the size."""
        given, what = self._args[index], f"args[{index}]"
        kind = _FAMILIES[family]
        element = Element(f"{kind}{8 * size}" if 0 < family < 5 else kind, size, kind)
        if manner == _OPTIONAL:
            return given is not None
        if manner == _VALUE:
            raw = arguments.scalar_argument(given, what, element)
        elif manner == _POINTER:
            if given is not None:
                arguments.array_argument(given, what, what, None if size == 1 else element)
            raw = struct.pack("Q", 0 if given is None else self._address(index))
        elif manner == _TENSOR:
            raw = self._layout_of(index)
        elif manner == _TEXT and isinstance(given, str):
            raw = given.encode()
        elif manner == _INTEGERS and isinstance(given, list | tuple):
            raw = b"".join(arguments.scalar_argument(item, what, element) for item in given)
        else:
            raise ArgumentTypeError(
                f"{what} must be {'a string' if manner == _TEXT else 'a list of integers'}"
            )
        if address:
            self._context.channel.write(address, raw)
        return len(raw)

    def _address(self, index: int) -> int:
        if index not in self.placed:
            raise ArgumentTypeError(f"args[{index}] must be a NumPy array with at least one axis")
        return self.placed[index].buffer.address + self.placed[index].offset

    def _layout_of(self, index: int) -> bytes:
        address, array = self._address(index), self.placed[index].array.values
        numbers = [number for number, name in _SCALAR_TYPES.items() if name == array.dtype.name]
        if not numbers:
            raise ArgumentTypeError(
                f"args[{index}] is a tensor; give it one of {', '.join(_SCALAR_TYPES.values())}"
            )
        if array.ndim > _MAX_AXES:
            raise ArgumentValueError(f"args[{index}] has {array.ndim} axes, and the limit is {_MAX_AXES}")
        padding = [0] * (_MAX_AXES - array.ndim)
        strides = [stride // array.itemsize for stride in array.strides]
        return _LAYOUT.pack(address, numbers[0], array.ndim, *array.shape, *padding, *strides, *padding)

    def _tensor(self, layout: int) -> _Tensor:
        address, number, axes, *rest = _LAYOUT.unpack(self._context.channel.read(layout, _LAYOUT.size))
        shape, strides = tuple(rest[:axes]), tuple(rest[_MAX_AXES:][:axes])
        buffer = self._context.memory.find(address) if all(shape) else None
        tensor = _Tensor(
            buffer,
            address - buffer.address if buffer else 0,
            dtypes.BY_NAME[_SCALAR_TYPES[number]],
            shape,
            strides,
        )
        try:
            if tensor.stored.size and not buffer:
                raise ValueError
        except (ValueError, TypeError):
            raise UnjudgedError(
                f"a tensor of shape {shape} reaches outside its memory; check from_blob"
            ) from None
        return tensor

    def describe(self, layout: int) -> None:
        """A new tensor's buffer takes its shape and type, for the findings to use."""
        tensor = self._tensor(layout)
        if tensor.buffer:
            tensor.buffer.label.shape = tensor.shape
            tensor.buffer.label.element = element_of(tensor.dtype.storage)

    def assign(self, to: int, start: int) -> None:
        target, source = self._tensor(to), self._tensor(start)
        with np.errstate(all="ignore"):
            target.stored[...] = dtypes.encode(dtypes.decode(source.stored, source.dtype), target.dtype)
        if (defined := target.defined) is not None:
            defined[...] = -1 if source.defined is None else np.where(source.defined == -1, -1, 0)

    def result_value(self, family: int, size: int, address: int) -> None:
        code = {"float": "f", "int": "i", "bool": "b"}.get(_FAMILIES[family], "u")
        self.results.append(
            np.frombuffer(self._context.channel.read(address, size), f"{code}{size}")[0].item()
        )

    def result_tensor(self, layout: int) -> None:
        if not layout:
            self.results.append(None)
            return
        tensor = self._tensor(layout)
        self._inspect(tensor)
        try:
            self.results.append(tensor.stored.copy().view(tensor.dtype.name))
        except TypeError:  # NumPy knows bfloat16 only once ml_dtypes is loaded.
            self.results.append(dtypes.decode(tensor.stored, tensor.dtype))

    def result_group(self, count: int, is_tuple: int) -> None:
        group = [self.results.pop() for _ in range(count)][::-1]
        self.results.append(tuple(group) if is_tuple else group)

    def _inspect(self, tensor: _Tensor) -> None:
        context, buffer, defined = self._context, tensor.buffer, tensor.defined
        if buffer is None or defined is None:
            return
        context.session.draw(buffer)
        width, outer = tensor.dtype.size, []
        for stride, extent in sorted(zip(defined.strides, defined.shape, strict=True)):
            if stride == width:
                width *= extent
            elif stride and extent > 1:
                outer.append((stride, extent))
        for missing in np.argwhere(np.atleast_1d(defined) != -1)[:1]:
            # A view with gaps is judged by the rows around its first missing element.
            start = sum(
                i * stride
                for i, stride in zip(missing.tolist(), defined.strides, strict=False)
                if stride in dict(outer[1:])
            )
            pitch, rows = outer[0] if outer else (0, 1)
            part = Part(buffer, tensor.offset + start, width, rows, pitch, in_full=True)
            where = buffer.label.origin if buffer.label.origin.line else context.session.last_launch
            context.session.inspect(part, where, "this tensor is returned, but ")

    def returned(self, message: int, length: int) -> None:
        self.has_returned = True
        self.failure = self._context.text(message, length) if message else ""
