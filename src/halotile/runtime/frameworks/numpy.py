"""NumPy's arrays, and whatever can be read as one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import cuda_interface, shelter
from halotile.runtime.frameworks.base import (
    Allocator,
    Framework,
    Matcher,
    allocate_in_order,
    dtype_of,
    numpy_dtype,
    read_only,
    strided_matcher,
    strided_view,
)
from halotile.runtime.view import CPU, ArrayView, Form, dense_strides


class NumPy(Framework):
    name = "NumPy"

    def view(self, array: Any, name: str) -> ArrayView:
        if type(array) is not np.ndarray:
            array = self._convert(array, name)
        dtype = dtype_of(array.dtype, name)
        if not _addressable(array):
            array = array.astype(array.dtype.newbyteorder("="))
        return strided_view(array, array.ctypes.data, dtype, CPU)

    def destination(self, array: Any, name: str) -> ArrayView:
        if not isinstance(array, np.ndarray):
            raise ArgumentTypeError(f"{name} is a {type(array).__name__}; pass an array")
        if _is_masked(array):
            raise ArgumentTypeError(f"{name} is a masked array; pass a plain one, such as {name}.data")
        if not array.flags.writeable:
            raise read_only(name)
        if not _addressable(array):
            raise ArgumentTypeError(
                f"{name} has a foreign byte order or unaligned elements (dtype {array.dtype.str}, strides "
                f"{array.strides}); pass an ordinary array"
            )
        return self.view(array, name)

    def allocator(self, form: Form, like: Any) -> Allocator:
        dtype, is_row_major = numpy_dtype(form.dtype), form.strides == dense_strides(form.shape)

        def allocate(like: Any) -> tuple[Any, int]:
            array = np.empty(form.shape, dtype) if is_row_major else allocate_in_order(np, form, dtype)
            return array, array.ctypes.data

        return allocate

    def matcher(self, arrays: Sequence[Any], views: Sequence[ArrayView]) -> Matcher | None:
        if any(array is not view.owner for array, view in zip(arrays, views, strict=True)):
            return None  # It had to be converted.
        return strided_matcher(arrays, lambda array: (array.ctypes.data, array.flags.writeable))

    @staticmethod
    def _convert(array: Any, name: str) -> Any:
        if _is_masked(array):
            raise ArgumentTypeError(f"{name} is or holds a masked array; pass {name}.filled(nan) instead")
        try:
            converted = np.asarray(array)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ArgumentValueError(f"{name} can't be read as a rectangular array: {error}") from error
        if converted.dtype.kind in "OSU" and not isinstance(array, np.ndarray):
            raise ArgumentTypeError(f"{name} must be an array of numbers, not {type(array).__name__}")
        return converted


class Foreign(NumPy):
    """Any other object. One that says it is on a GPU stays there, though it may know how to leave."""

    def view(self, array: Any, name: str) -> ArrayView:
        if cuda_interface.is_offered_by(array):
            return cuda_interface.read(array, name)[0]
        return super().view(array, name)

    def destination(self, array: Any, name: str) -> ArrayView:
        if not cuda_interface.is_offered_by(array):
            return super().destination(array, name)
        view, writable = cuda_interface.read(array, name)
        if not writable:
            raise read_only(name)
        return view

    def allocator(self, form: Form, like: Any) -> Allocator:
        return super().allocator(form, like) if form.device == CPU else Framework.allocator(self, form, like)

    def matcher(self, arrays: Sequence[Any], views: Sequence[ArrayView]) -> Matcher | None:
        return None


def _is_masked(array: Any, depth: int = 8) -> bool:
    masked = shelter.loaded("numpy.ma", "MaskedArray")
    if masked is None:
        return False
    if depth and isinstance(array, list | tuple) and array and not np.isscalar(array[0]):
        return any(_is_masked(row, depth - 1) for row in array)
    return isinstance(array, masked)


def _addressable(array: Any) -> bool:
    """Whether a kernel can reach the elements by a typed pointer and whole strides."""
    whole = not any(stride % array.itemsize for stride in array.strides) if array.itemsize else True
    return bool(array.dtype.isnative and array.flags.aligned and whole)
