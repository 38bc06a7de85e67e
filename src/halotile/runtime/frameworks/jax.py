"""JAX's arrays, for the few calls that XLA does not run: emulated, or beside another GPU framework."""

from typing import Any

import jax

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks.base import Allocator, Framework, dtype_of
from halotile.runtime.view import CPU, ArrayView, Form


class Jax(Framework):
    name = "JAX"
    immutable = True
    bridge = "jax"

    def promotion(self) -> str:
        return "jax64" if jax.dtypes.canonicalize_dtype(float).itemsize == 8 else "jax32"

    def view(self, array: Any, name: str) -> ArrayView:
        if isinstance(array, jax.core.Tracer):
            raise ArgumentTypeError(f"{name} is a JAX tracer; make this call outside jit, grad and vmap")
        check_array(array, name)
        view = super().view(array.block_until_ready(), name)
        return ArrayView(view.pointer, view.form._replace(is_weak=array.weak_type), view.owner)

    def allocator(self, form: Form, like: Any) -> Allocator:
        check_result_type(form.dtype)
        zero, dtype = 0.0 if form.dtype.is_inexact else 0, None if form.is_weak else form.dtype.name

        def allocate(like: Any) -> tuple[Any, int]:
            # Nobody else has seen this array yet, so filling it in does not break JAX's immutability.
            with jax.ensure_compile_time_eval(), jax.default_device(like.device):
                array = jax.device_put(jax.numpy.full(form.shape, zero, dtype), like.device)
            return array, self.view(array, "the result").pointer

        return allocate

    def device_of(self, array: Any, name: str) -> int:
        """A tracer has none, and takes arrays from the host as constants."""
        if isinstance(array, jax.core.Tracer) or len(array.devices()) > 1 or array.device.platform == "cpu":
            return CPU
        return int(array.device.local_hardware_id)

    def from_host(self, values: Any, like: Any, device: int) -> Any:
        with jax.ensure_compile_time_eval():
            return jax.device_put(values, like.device)

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        product = jax.numpy.matmul(a, b.T, precision="highest")
        return product if total is None else total + product


def check_array(array: Any, name: str) -> None:
    dtype_of(array.dtype, name)
    if not isinstance(array, jax.core.Tracer) and array.is_deleted():
        raise ArgumentValueError(f"{name} is a JAX array that was deleted or donated; pass a live one")


def check_result_type(dtype: DType) -> None:
    if jax.dtypes.canonicalize_dtype(dtype.name).name != dtype.name:
        raise ArgumentTypeError(f"the result is {dtype}; enable jax_enable_x64, or use 32-bit floats")
