"""Reading ``__cuda_array_interface__``, which is all that Numba's and PyCUDA's arrays offer."""

from typing import Any

import numpy as np

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import cuda, dtypes
from halotile.runtime.view import ArrayView, dense_strides, view_of


def is_offered_by(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def read(array: Any, name: str) -> tuple[ArrayView, bool]:
    """A view that is ready on the default stream, and whether it may be written."""
    described = array.__cuda_array_interface__
    stored, (pointer, is_read_only) = np.dtype(described["typestr"]), described["data"]
    dtype = dtypes.BY_NAME.get(stored.name)
    if dtype is None or not stored.isnative:
        raise ArgumentTypeError(f"{name} has the unsupported dtype {stored.str}; convert it to float32")
    if described.get("mask") is not None:
        raise ArgumentTypeError(f"{name} is a masked array; fill its gaps with NaN")
    shape, pointer = tuple(map(int, described["shape"])), int(pointer or 0)
    steps = described.get("strides") or [stride * dtype.size for stride in dense_strides(shape)]
    if any(offset % dtype.size for offset in (pointer, *steps)):
        raise ArgumentValueError(f"{name} has elements at unaligned addresses; pass a copy")
    ordinal = cuda.ordinal_of(pointer) if pointer else 0
    if stream := described.get("stream"):
        cuda.get_device(ordinal).order(int(stream), 0)
    strides = [int(step) // dtype.size for step in steps]
    return view_of(array, pointer, shape, strides, dtype, ordinal), not is_read_only
