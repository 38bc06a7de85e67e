"""One description of an array's memory, whichever framework owns it."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.runtime.dtypes import DType

CPU = -1  # Any other device is a CUDA ordinal.
VECTOR_BYTES = 16  # The widest access a thread can make, and so the only alignment that plans depend on.


class Spec(NamedTuple):
    """All that a tracer knows of an array. Its extents may be symbols that act as integers."""

    shape: tuple[int, ...]
    dtype: DType
    is_weak: bool = False  # JAX's mark on an array that promotes like a Python number.

    def dense(self, device: int, order: Sequence[int] | None = None) -> "Form":
        """A gapless, aligned array, with its axes in ``order``, slowest first."""
        return Form(self.shape, dense_strides(self.shape, order), self.dtype, device, 0, self.is_weak)


class Form(NamedTuple):
    """All that a plan may know about an array. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    device: int
    misalignment: int = 0  # The address of the first element, modulo VECTOR_BYTES.
    is_weak: bool = False

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.is_weak)

    def step(self, axis: int, unused: int = 0) -> int:
        """An axis's stride, or ``unused`` where it has one element and its stride means nothing."""
        return self.strides[axis] if self.shape[axis] > 1 else unused

    def widest_access(self, axis: int, most: int) -> int:
        """How many neighbours on an axis one aligned access can take, in every row. It divides ``most``."""
        if self.strides[axis] != 1:
            return 1
        others = (self.step(other) for other in range(len(self.shape)) if other != axis)
        return math.gcd(most, self.misalignment // self.dtype.size, *others)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reach(self) -> tuple[int, int]:
        """The offset of the lowest element, and one past that of the highest."""
        if self.size == 0:
            return 0, 0
        spans = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + 1

    @property
    def memory_order(self) -> list[int]:
        """The axes from slowest to fastest. One whose stride says nothing keeps its place."""
        telling = [axis for axis, extent in enumerate(self.shape) if extent > 1 and self.strides[axis]]
        ranked = iter(sorted(telling, key=lambda axis: -abs(self.strides[axis])))
        return [next(ranked) if axis in telling else axis for axis in range(len(self.shape))]


@dataclass(slots=True)
class ArrayView:
    """An address and a form, with a reference that keeps the memory alive."""

    pointer: int
    form: Form
    owner: object = None

    @property
    def byte_range(self) -> tuple[int, int]:
        low, high = _byte_reach(self.form)
        return self.pointer + low, self.pointer + high

    @property
    def __array_interface__(self) -> dict[str, Any]:
        shape, strides, dtype = self.form.shape, self.form.strides, self.form.dtype
        return {
            "version": 3,
            "data": (self.pointer, False),
            "shape": shape,
            "strides": tuple(stride * dtype.size for stride in strides),
            "typestr": dtype.storage.str,
        }

    def numpy(self) -> NDArray[Any]:
        """The same memory as an array of ``dtype.storage``. For a GPU view, only its addresses are usable."""
        form = self.form
        return np.asarray(self) if form.size else np.empty(form.shape, form.dtype.storage)


@functools.lru_cache(maxsize=1024)
def _byte_reach(form: Form) -> tuple[int, int]:
    low, high = form.reach
    return low * form.dtype.size, high * form.dtype.size


def view_of(
    owner: object, pointer: int, shape: Sequence[int], strides: Sequence[int], dtype: DType, device: int
) -> ArrayView:
    return ArrayView(
        pointer, Form(tuple(shape), tuple(strides), dtype, device, pointer % VECTOR_BYTES), owner
    )


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a gapless array whose axes lie in ``order``, slowest first (row-major by default)."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def broadcast(shapes: Iterable[Sequence[int]]) -> tuple[int, ...]:
    """NumPy's own stops at 32 axes, and takes no symbols. Raises ValueError if they don't match."""
    result = []
    for extents in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        first, *others = [extent for extent in extents if extent != 1] or [1]
        if any(extent != first for extent in others):
            raise ValueError("the shapes don't broadcast")
        result.append(first)
    return tuple(reversed(result))


def spread(form: Form, shape: tuple[int, ...]) -> Form:
    """Broadcast to a shape."""
    own = [0 if extent == 1 else stride for extent, stride in zip(form.shape, form.strides, strict=True)]
    return form._replace(shape=shape, strides=(0,) * (len(shape) - len(own)) + tuple(own))


def merge_axes(axes: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Each axis is an extent and its stride in several arrays, slowest first. Neighbours may join."""
    merged: list[tuple[int, ...]] = []
    for extent, *strides in axes:
        if merged and merged[-1][1:] == tuple(extent * stride for stride in strides):
            merged[-1] = (merged[-1][0] * extent, *strides)
        elif extent != 1:
            merged.append((extent, *strides))
    return merged


def device_name(device: int) -> str:
    return "cpu" if device == CPU else f"cuda:{device}"


def overlap(a: ArrayView, b: ArrayView) -> bool:
    """Whether two views share an element. Interleaved slices of one buffer do not."""
    (a_low, a_high), (b_low, b_high) = a.byte_range, b.byte_range
    return a_low < b_high and b_low < a_high and _share_memory(a.numpy(), b.numpy())


def same_elements(a: ArrayView, b: ArrayView) -> bool:
    """Whether each index names the same bytes in both, apart from axes of one element."""
    axes = [[pair for pair in zip(v.form.shape, v.form.strides, strict=True) if pair[0] != 1] for v in (a, b)]
    return a.pointer == b.pointer and a.form.dtype.size == b.form.dtype.size and axes[0] == axes[1]


def overlaps_itself(view: ArrayView) -> bool:
    """Whether two indices name one element."""
    array = view.numpy()
    # Two indices first differ on some axis; shifting both puts zeros before it and a zero on it.
    while array.ndim and array.size:
        if _share_memory(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _share_memory(a: NDArray[Any], b: NDArray[Any]) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=100_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
