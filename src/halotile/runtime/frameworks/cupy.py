"""CuPy's arrays."""

from collections.abc import Sequence
from typing import Any

import cupy

from halotile.errors import ArgumentValueError
from halotile.runtime.frameworks.base import (
    Allocator,
    Framework,
    Matcher,
    allocate_in_order,
    dtype_of,
    numpy_dtype,
    strided_matcher,
    strided_view,
)
from halotile.runtime.view import ArrayView, Form, dense_strides


class CuPy(Framework):
    name = "CuPy"
    asynchronous = True

    def view(self, array: Any, name: str) -> ArrayView:
        dtype = dtype_of(array.dtype, name)
        if any(offset % dtype.size for offset in (array.data.ptr, *array.strides)):
            raise ArgumentValueError(f"{name} has elements at unaligned addresses; pass {name}.copy()")
        return strided_view(array, array.data.ptr, dtype, array.device.id)

    def destination(self, array: Any, name: str) -> ArrayView:
        return self.view(array, name)

    def allocator(self, form: Form, like: Any) -> Allocator:
        shape, dtype, is_row_major = (
            form.shape,
            numpy_dtype(form.dtype),
            form.strides == dense_strides(form.shape),
        )
        new_array, current_device = cupy.ndarray, cupy.cuda.runtime.getDevice

        def allocate(like: Any) -> tuple[Any, int]:
            if is_row_major and current_device() == form.device:
                array = new_array(shape, dtype)
            else:
                with like.device:
                    array = allocate_in_order(cupy, form, dtype)
            return array, array.data.ptr

        return allocate

    def matcher(self, arrays: Sequence[Any], views: Sequence[ArrayView]) -> Matcher | None:
        return strided_matcher(arrays, lambda array: (array.data.ptr, array.data.device_id))

    @staticmethod
    def stream(device: int) -> int:
        return cupy.cuda.get_current_stream(device).ptr  # type: ignore[no-any-return]

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        product = a @ b.T  # In this thread, whose stream it is.
        if total is not None:
            product += total
        return product
