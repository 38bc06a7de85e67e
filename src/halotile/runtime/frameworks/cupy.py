"""CuPy's arrays."""

from typing import Any

from halotile.errors import ArgumentValueError
from halotile.runtime.frameworks.base import Framework, allocate_in_order, dtype_of, numpy_dtype, strided_view
from halotile.runtime.view import ArrayView, Form


class CuPy(Framework):
    name = "CuPy"
    asynchronous = True

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy

    def view(self, array: Any, name: str) -> ArrayView:
        dtype = dtype_of(array.dtype, name)
        if any(offset % dtype.size for offset in (array.data.ptr, *array.strides)):
            raise ArgumentValueError(f"{name} has elements at unaligned addresses; pass {name}.copy()")
        return strided_view(array, array.data.ptr, dtype, array.device.id)

    def destination(self, array: Any, name: str) -> ArrayView:
        return self.view(array, name)

    def empty(self, form: Form, like: Any) -> tuple[Any, ArrayView]:
        with like.device:
            array = allocate_in_order(self._cupy, form, numpy_dtype(form.dtype))
        return array, ArrayView(array.data.ptr, form, array)

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        product = a @ b.T  # In this thread, whose stream it is.
        if total is not None:
            product += total
        return product

    def stream(self, device: int) -> int:
        return int(self._cupy.cuda.get_current_stream(device).ptr)
