"""JAX's arrays."""

from typing import Any

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import dtypes
from halotile.runtime.frameworks.base import Framework, dtype_of
from halotile.runtime.promotion import JaxPromotion, Promotion
from halotile.runtime.view import ArrayView, Form

# By the bytes of JAX's widest float.
_JAX_RULES = {4: JaxPromotion(dtypes.FLOAT32, dtypes.INT32), 8: JaxPromotion(dtypes.FLOAT64, dtypes.INT64)}


class Jax(Framework):
    name = "JAX"
    immutable = True

    def __init__(self) -> None:
        import jax

        self._jax = jax

    def promotion(self) -> Promotion:
        return _JAX_RULES[self._jax.dtypes.canonicalize_dtype(float).itemsize]

    def view(self, array: Any, name: str) -> ArrayView:
        if isinstance(array, self._jax.core.Tracer):
            raise ArgumentTypeError(f"{name} is a JAX tracer; call halotile outside jit, grad and vmap")
        dtype_of(array.dtype, name)
        if array.is_deleted():
            raise ArgumentValueError(f"{name} is a JAX array that was deleted or donated; pass a live one")
        view = super().view(array.block_until_ready(), name)
        return ArrayView(view.pointer, view.form._replace(is_weak=array.weak_type), view.owner)

    def empty(self, form: Form, like: Any) -> tuple[Any, ArrayView]:
        if self._jax.dtypes.canonicalize_dtype(form.dtype.name).name != form.dtype.name:
            raise ArgumentTypeError(
                f"the result is {form.dtype}; enable jax_enable_x64, or use 32-bit floats"
            )
        # Nobody else has seen this array yet, so filling it in does not break JAX's immutability.
        with self._jax.ensure_compile_time_eval(), self._jax.default_device(like.device):
            zero, dtype = 0.0 if form.dtype.is_inexact else 0, None if form.is_weak else form.dtype.name
            array = self._jax.device_put(self._jax.numpy.full(form.shape, zero, dtype), like.device)
        return array, self.view(array, "the result")

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        product = self._jax.numpy.matmul(a, b.T, precision="highest")
        return product if total is None else total + product
