"""What an adapter does, and the adapter for any DLPack producer."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import cuda, dlpack, dtypes, shelter, torch_guards
from halotile.runtime.dtypes import DType
from halotile.runtime.promotion import Promotion
from halotile.runtime.view import CPU, ArrayView, Form, view_of

_NUMPY_RULES = Promotion()


class Framework:
    """The defaults serve any DLPack producer."""

    name = "DLPack"
    # True where the framework has a stream that orders later uses of a result after our kernels.
    asynchronous = False
    immutable = False

    def view(self, array: Any, name: str) -> ArrayView:
        return dlpack.read(array, name)[0]

    def destination(self, array: Any, name: str) -> ArrayView:
        """A view of an array that is about to be written."""
        view, writable = dlpack.read(array, name)
        if not writable:
            raise read_only(name)
        return view

    def empty(self, form: Form, like: Any) -> tuple[Any, ArrayView]:
        """A new array and its view. The view's form differs from the one asked for where it has to."""
        if form.device == CPU:
            array = allocate_in_order(np, form, form.dtype.storage)
            view = ArrayView(array.ctypes.data, form, array)
            return (dlpack.ExportedArray(view) if form.dtype is dtypes.BFLOAT16 else array), view
        memory = cuda.get_device(form.device).allocate(form.size * form.dtype.size)
        view = ArrayView(memory.pointer, form, memory)
        return dlpack.ExportedArray(view), view

    def promotion(self) -> Promotion:
        """Its rules for mixing types, under its settings of the moment."""
        return _NUMPY_RULES

    def is_watched(self) -> bool:
        """Whether a tracer, a dispatch mode or forward-mode differentiation may be recording."""
        return False

    def must_record(self, arrays: Sequence[Any]) -> bool:
        """Whether the framework needs to see this call: for gradients, autocast or tracing."""
        return False

    def glance(self, arrays: Sequence[Any], key: list[Hashable]) -> list[int] | None:
        """The arrays' addresses, read without any check, or None where the framework has no such shortcut.

        Extends ``key`` with everything that ``view`` looks at, so that equal keys get equal verdicts.
        """
        return None

    def matcher(self, arrays: Sequence[Any]) -> torch_guards.Matcher | None:
        """A quicker ``glance``, for one key: it gives the addresses of arrays with the key of these."""
        return None

    def allocator(self, form: Form, like: Any) -> Callable[[Any], tuple[Any, int]] | None:
        """For the same shortcut: given an array like ``like``, makes one of this form, with its address."""
        return None

    def stream(self, device: int) -> int:
        """The one on which its arrays are ready, once they have been viewed."""
        return 0

    def is_writable(self, array: Any) -> bool:
        """For the same shortcut: what ``destination`` checks and ``glance`` leaves out."""
        return True

    def mark_written(self, array: Any) -> None:
        pass

    def from_host(self, values: Any, like: Any, device: int) -> Any:
        """A NumPy array's copy on the GPU of ``like``."""
        return dlpack.ExportedArray(cuda.get_device(device).upload(values))

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        """total + a @ b.T at full precision, where a total of None is 0."""
        product = shelter.run(lambda: a @ b.T)  # On the CPU, one call into BLAS can take minutes.
        if total is not None:
            product += total
        return product


@functools.lru_cache(maxsize=64)
def _find_dtype(dtype: np.dtype[Any]) -> DType | None:
    return dtypes.BY_NAME.get(dtype.name)


def dtype_of(dtype: np.dtype[Any], name: str) -> DType:
    found = _find_dtype(dtype)
    if found is None:
        raise unsupported(name, dtype)
    return found


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    # "bfloat16" is a known name once ml_dtypes is loaded, as it is wherever such an array exists.
    return np.dtype(dtype.name)


def strided_view(array: Any, pointer: int, dtype: DType, device: int) -> ArrayView:
    return view_of(
        array, pointer, array.shape, [stride // dtype.size for stride in array.strides], dtype, device
    )


def allocate_in_order(library: Any, form: Form, dtype: np.dtype[Any]) -> Any:
    """A gapless NumPy or CuPy array in the form's memory order."""
    order = form.memory_order
    array = library.empty([form.shape[axis] for axis in order], dtype)
    return array if order == sorted(order) else array.transpose([order.index(a) for a in range(len(order))])


def unsupported(name: str, dtype: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} has the unsupported dtype {dtype}; convert it to float32 or float64")


def read_only(name: str) -> ArgumentValueError:
    return ArgumentValueError(f"{name} is read-only; pass a writable array")
