"""What decoding and prefill share on the CPU. Arrays here are (row, position, channel)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.ops.depthwise import cpu_terms
from halotile.ops.depthwise.problem import Gates, Places, Problem
from halotile.runtime.dtypes import decode, encode
from halotile.runtime.view import CPU, ArrayView, Form, view_of

Array = NDArray[Any]


class Stored:
    """An array of (row, channel, position), read and written by value."""

    def __init__(self, form: Form, address: int) -> None:
        self._array, self._dtype = ArrayView(address, form).numpy().swapaxes(1, 2), form.dtype

    def __getitem__(self, where: Any) -> Array:
        return decode(self._array[where], self._dtype)

    def __setitem__(self, where: Any, values: Array) -> None:
        self._array[where] = encode(values, self._dtype)


class Tokens:
    """x and y with their gates and their filters."""

    def __init__(self, p: Problem, gates: Gates, at: Mapping[str, int]) -> None:
        self._p, self._at, self._x, self._y = p, at, Stored(p.x, at["x"]), Stored(p.y, at["y"])
        self._gates = Gates(*(form and Stored(form, at[name]) for name, form in gates._asdict().items()))

    def inputs(self, where: Any) -> Array:
        """Gated, and rounded to the type of x."""
        values, dtype, wide = self._x[where], self._p.x.dtype, self._p.sum_type.storage
        if not self._gates.input_gate:
            return values
        products = np.multiply(values, self._gates.input_gate[where], dtype=wide)
        return decode(encode(products, dtype).astype(dtype.storage, copy=False), dtype)

    def convolved(self, samples: Array, history: int) -> Array:
        """With the bias and the activation. The first samples are history, and zeros lie before those."""
        p, samples = self._p, samples.astype(self._p.sum_type.storage, copy=False)
        sums = np.empty_like(samples[:, history:])
        if sums.size:
            x, y = (
                view_of(
                    a, a.ctypes.data, a.shape, [step // a.itemsize for step in a.strides], p.sum_type, CPU
                )
                for a in (samples.swapaxes(1, 2), sums.swapaxes(1, 2))
            )
            own = Problem(
                x.form,
                p.weight,
                p.bias,
                y.form,
                p.window._replace(left=p.left - history),
                Places(),
                p.activation,
            )
            cpu_terms.convolve(own, Places(x.pointer, self._at["weight"], self._at["bias"], y=y.pointer))
        return sums

    def store(self, where: Any, results: Array | None = None) -> None:
        """With no results, for tokens that are not convolved."""
        wide = self._p.sum_type.storage
        results = np.zeros(1, wide) if results is None else results
        if self._gates.output_gate:
            results = np.multiply(results, self._gates.output_gate[where], dtype=wide)
        if self._gates.residual:
            results = np.add(results, self._gates.residual[where], dtype=wide)
        self._y[where] = results
