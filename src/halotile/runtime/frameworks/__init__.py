"""Adapters that read, allocate and order the arrays of NumPy, torch, CuPy, JAX and DLPack producers.

A framework is imported only once one of its arrays has been seen, so it is already loaded.
"""

from typing import Any

import numpy as np

from halotile.runtime import cuda, dlpack, dtypes, shelter
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks.base import Finished, Framework
from halotile.runtime.frameworks.numpy import Foreign, NumPy
from halotile.runtime.view import CPU, ArrayView, Spec

__all__ = ["FRAMEWORK_OF_TYPE", "Framework", "shape_of", "spec_of", "to_host", "type_of"]


class _FrameworkTable(dict[type, Framework]):
    def __missing__(self, kind: type) -> Framework:
        adapter = _adapter_for(kind)
        # One instance serves all of a framework's types, so that `is` tells frameworks apart.
        known = [framework for framework in list(self.values()) if type(framework) is adapter]
        self[kind] = framework = known[0] if known else adapter()
        return framework


def _adapter_for(kind: type) -> type[Framework]:
    """Another thread may be halfway through importing a framework, which then has no arrays yet."""
    for module, name, adapter in (
        ("torch", "Tensor", "Torch"),
        ("cupy", "ndarray", "CuPy"),
        ("jax", "Array", "Jax"),
        ("jax.core", "Tracer", "Jax"),
    ):
        if (base := shelter.loaded(module, name)) and issubclass(kind, base):
            return getattr(shelter.load(f"{__name__}.{adapter.lower()}"), adapter)  # type: ignore[no-any-return]
    if issubclass(kind, np.ndarray | np.generic | list | tuple):
        return NumPy
    if kind is dlpack.ExportedArray:
        return Finished
    return Framework if hasattr(kind, "__dlpack__") else Foreign


FRAMEWORK_OF_TYPE = _FrameworkTable()


def shape_of(array: Any, name: str) -> tuple[int, ...]:
    """Of any array, tracer or nested list."""
    shape = getattr(array, "shape", None)
    return FRAMEWORK_OF_TYPE[type(array)].view(array, name).form.shape if shape is None else tuple(shape)


def type_of(array: Any, name: str) -> DType:
    """Of any array, tracer or nested list."""
    try:
        return dtypes.known(array.dtype)
    except (AttributeError, TypeError):  # The adapter has other ways to find it, and says what is wrong.
        return FRAMEWORK_OF_TYPE[type(array)].view(array, name).form.dtype


def spec_of(array: Any, name: str) -> Spec:
    return Spec(shape_of(array, name), type_of(array, name), getattr(array, "weak_type", False))


def to_host(array: Any, name: str) -> Any:
    """The values of any array, in NumPy."""
    framework = FRAMEWORK_OF_TYPE[type(array)]
    view = framework.view(array, name)
    form, (low, high) = view.form, view.form.reach
    if form.device != CPU and form.size:
        device = cuda.get_device(form.device)
        device.synchronize(framework.stream(form.device))
        held = device.download(
            ArrayView(view.byte_range[0], form._replace(shape=(high - low,), strides=(1,)))
        )
        view = ArrayView(held.ctypes.data - low * form.dtype.size, form, held)
    return dtypes.decode(view.numpy(), form.dtype)
