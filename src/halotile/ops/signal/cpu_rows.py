"""An operand's rows as NumPy blocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.ops.signal.problem import Operand, Problem
from halotile.runtime.dtypes import decode, encode
from halotile.runtime.view import CPU, ArrayView, Form

Array = NDArray[Any]


class Rows:
    def __init__(self, p: Problem, name: str, address: int) -> None:
        operand: Operand = getattr(p, name)
        shape = (*([axis.extent for axis in p.axes] or [1]), operand.length)
        strides = (*([getattr(axis, name) for axis in p.axes] or [0]), operand.step)
        self._operand = operand
        first = address + operand.start * operand.dtype.size
        self._array = ArrayView(first, Form(shape, strides, operand.dtype, CPU)).numpy()

    def _index(self, rows: range) -> tuple[Any, ...]:
        if self._array.ndim == 2:
            return (slice(rows.start, rows.stop),)
        return np.unravel_index(np.arange(rows.start, rows.stop), self._array.shape[:-1])

    def read(self, rows: range, start: int, count: int, dtype: np.dtype[Any]) -> Array:
        """With zeros beyond the ends. It may be a view, so it must not be written."""
        low = min(max(start, 0), start + count)
        high = max(min(start + count, self._operand.length), low)
        stored = self._array[(*self._index(rows), slice(low, high) if low < high else slice(0))]
        values = decode(stored, self._operand.dtype).astype(dtype, copy=False)
        values = values.conj() if self._operand.conjugated else values
        if high - low == count:
            return values
        padded = np.zeros((len(rows), count), dtype)
        padded[:, low - start : high - start] = values
        return padded

    def in_place(self, rows: range, start: int, count: int, dtype: np.dtype[Any]) -> Array | None:
        """A view to compute into, if there is one of that type."""
        if self._array.ndim > 2 or self._array.dtype != dtype:
            return None
        return self._array[rows.start : rows.stop, start : start + count]

    def write(self, rows: range, start: int, values: Array) -> None:
        if np.may_share_memory(values, self._array):
            return
        if self._array.dtype.kind == "i" and values.dtype.kind == "f":
            values = np.rint(values)
        where = (*self._index(rows), slice(start, start + values.shape[1]))
        self._array[where] = encode(values, self._operand.dtype)

    def largest(self) -> float:
        distinct = self._array[tuple(slice(None if stride else 1) for stride in self._array.strides)]
        return max(abs(float(distinct.min())), abs(float(distinct.max())))
