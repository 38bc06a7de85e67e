"""What an adapter does, and the adapter for any DLPack producer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.runtime import cuda, dlpack, dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.view import CPU, VECTOR_BYTES, ArrayView, Form, Spec, view_of

_PRODUCTS_AT_ONCE = 1 << 32

Allocator = Callable[[Any], tuple[Any, int]]


class Matcher(NamedTuple):
    """Lines of Python that test the arrays a0, a1 and so on. They return None, or set addresses p0, p1."""

    lines: list[str]
    names: dict[str, Any]  # Those that the lines leave open.


class Framework:
    """The defaults serve any DLPack producer."""

    name = "DLPack"
    asynchronous = False  # Whether it has a stream that orders later uses of a result after our kernels.
    graphs_keep_memory = False  # Whether what it allocates during a capture stays the graph's.
    immutable = is_always_ready = False
    bridge = ""  # The one that has a say in any call with one of its arrays.

    def view(self, array: Any, name: str) -> ArrayView:
        return dlpack.read(array, name)[0]

    def destination(self, array: Any, name: str) -> ArrayView:
        """A view of an array that is about to be written."""
        view, writable = dlpack.read(array, name)
        if not writable:
            raise read_only(name)
        return view

    def allocator(self, form: Form, like: Any) -> Allocator:
        """Given an array such as ``like``, it makes a new one of this gapless form, and gives its address."""

        def allocate(like: Any) -> tuple[Any, int]:
            if form.device == CPU:
                array = allocate_in_order(np, form, form.dtype.storage)
                view = ArrayView(array.ctypes.data, form, array)
                return dlpack.ExportedArray(view) if form.dtype is dtypes.BFLOAT16 else array, view.pointer
            memory = cuda.get_device(form.device).allocate(form.size * form.dtype.size)
            return dlpack.ExportedArray(ArrayView(memory.pointer, form, memory)), memory.pointer

        return allocate

    def scratch_allocator(self, size: int, device: int, like: Any) -> Allocator:
        """For that many bytes, of any type."""
        return self.allocator(Spec((size,), dtypes.UINT8).dense(device), like)

    def promotion(self) -> str:
        """The name of its rules for mixing types, under its settings of the moment."""
        return "numpy"

    def refuse_if_recorded(self, array: Any, name: str) -> None:
        """For a call that will not be shown to the framework, though a gradient or a trace may need it."""

    def matcher(self, arrays: Sequence[Any], views: Sequence[ArrayView]) -> Matcher | None:
        """A quick test of whether later arrays of the same types would get these views and verdicts.

        None where there is no such test.
        """
        return None

    @staticmethod
    def is_watching() -> bool:
        """Whether its bridge must see a call, whatever a matcher says."""
        return False

    @staticmethod
    def stream(device: int) -> int:
        """The one on which its arrays are ready, once they have been viewed."""
        return 0

    def mark_written(self, array: Any) -> None:
        pass

    def device_of(self, array: Any, name: str) -> int:
        return self.view(array, name).form.device

    def from_host(self, values: Any, like: Any, device: int) -> Any:
        """A NumPy array's copy on the GPU of ``like``."""
        return dlpack.ExportedArray(cuda.get_device(device).upload(values))

    def add_product(self, total: Any, a: Any, b: Any) -> Any:
        """total + a @ b.T at full precision, where a total of None is 0."""
        total = np.zeros((len(a), len(b)), a.dtype) if total is None else total
        for rows in row_blocks(len(a), b.size):
            total[rows] += a[rows] @ b.T
        return total


def row_blocks(rows: int, products_a_row: int) -> list[slice]:
    """For a matrix product on the CPU, where Ctrl-C has to wait for each call into BLAS."""
    step = max(_PRODUCTS_AT_ONCE // max(products_a_row, 1), 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


class Finished(Framework):
    """halotile's own arrays, on which no work is pending."""

    is_always_ready = True

    def view(self, array: Any, name: str) -> ArrayView:
        return array._view  # type: ignore[no-any-return]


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


def strided_matcher(arrays: Sequence[Any], look: Callable[[Any], tuple[int, object]]) -> Matcher:
    """For NumPy and CuPy. ``look`` gives an array's address, and anything else that must stay the same."""
    lines, names = [], dict[str, Any](look=look)
    for n, array in enumerate(arrays):
        address, rest = look(array)
        names[f"traits{n}"] = array.shape, array.strides, array.dtype, address % VECTOR_BYTES, rest
        lines += [
            f"p{n}, rest = look(a{n})",
            f"seen = a{n}.shape, a{n}.strides, a{n}.dtype, p{n} % {VECTOR_BYTES}, rest",
            f"if seen != traits{n}: return None",
        ]
    return Matcher(lines, names)


def allocate_in_order(library: Any, form: Form, dtype: np.dtype[Any]) -> Any:
    """A gapless NumPy or CuPy array in the form's memory order."""
    order = form.memory_order
    array = library.empty([form.shape[axis] for axis in order], dtype)
    return array if order == sorted(order) else array.transpose([order.index(a) for a in range(len(order))])


def unsupported(name: str, dtype: object) -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} has the unsupported dtype {dtype}; convert it to float32 or float64")


def read_only(name: str) -> ArgumentValueError:
    return ArgumentValueError(f"{name} is read-only; pass a writable array")
