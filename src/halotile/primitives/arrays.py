"""The few array functions that derivative and batching rules need. Each bridge provides them.

For the rest a rule uses what torch and JAX spell alike: operators, slices, ``shape``, ``ndim``, ``reshape``,
``real``, ``conj``, and ``sum`` over a tuple of axes that is not empty.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from halotile.runtime.dtypes import DType
from halotile.runtime.view import Spec


class Arrays(Protocol):
    def spec(self, array: Any) -> Spec: ...

    def cast(self, array: Any, dtype: DType) -> Any: ...

    def zeros_like(self, array: Any) -> Any: ...

    def broadcast(self, array: Any, shape: Sequence[int]) -> Any: ...

    def moveaxis(self, array: Any, source: int, destination: int) -> Any: ...

    def stack(self, arrays: Sequence[Any]) -> Any: ...

    def flip(self, array: Any, axes: Sequence[int]) -> Any: ...

    def places_in_split(self, parts: Sequence[Any], cotangent: Any) -> tuple[int, ...] | None:
        """For ``vjp``: the parts' order, if their gradients save a copy by being slices of one array."""


def total(terms: Iterable[Any]) -> Any:
    """A None stands for zeros, in the terms and in the sum."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def summed_to(array: Any, shape: Sequence[int]) -> Any:
    """Undoes broadcasting, as its gradient does."""
    extra = array.ndim - len(shape)
    spread = [axis for axis in range(array.ndim) if axis < extra or shape[axis - extra] != array.shape[axis]]
    return array.sum(tuple(spread)).reshape(tuple(shape)) if spread else array


def gradient_for(xp: Arrays, found: Any, spec: Spec) -> Any:
    """In an input's shape and type. That of a real input is the real part."""
    found = found.reshape(spec.shape)
    return xp.cast(
        found.real if xp.spec(found).dtype.is_complex and not spec.dtype.is_complex else found, spec.dtype
    )


def example_specs(xp: Arrays, arrays: Sequence[Any], mapped: Sequence[bool]) -> list[Any]:
    """Those of one of ``vmap``'s examples, which lie along the first axis of the mapped arrays."""
    return [
        None if array is None else xp.spec(array)._replace(shape=tuple(array.shape[is_mapped:]))
        for array, is_mapped in zip(arrays, mapped, strict=True)
    ]


def with_rank(array: Any, rank: int) -> Any:
    """For an array that is mapped along its first axis: each example gets leading axes, up to that rank."""
    count, *shape = array.shape
    return array.reshape((count, *[1] * (rank - len(shape)), *shape))
