"""Reading and writing DLPack capsules, for producers that halotile has no adapter for."""

import ctypes
from typing import Any

from halotile.errors import ArgumentTypeError
from halotile.runtime import dtypes
from halotile.runtime.view import CPU, ArrayView, dense_strides, view_of

LEGACY_DEFAULT_STREAM = 1  # DLPack's number for the stream that CUDA calls 0.

_DL_CPU, _DL_CUDA, _DL_PINNED, _DL_MANAGED = 1, 2, 3, 13
_READ_ONLY, _IS_COPIED = 1, 2
_DTYPES = {(dtype.dlpack_code, 8 * dtype.size, 1): dtype for dtype in dtypes.BY_NAME.values()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own: setting argtypes on ctypes.pythonapi would change them for every other library.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor inside a capsule and its flags. The capsule stays unconsumed, so it owns the memory."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(address)
        return versioned.tensor, versioned.flags
    return _Tensor.from_address(address), 0


def _request(array: Any, name: str) -> object:
    device_type, _ = array.__dlpack_device__()
    if device_type not in (_DL_CPU, _DL_CUDA, _DL_PINNED, _DL_MANAGED):
        raise ArgumentTypeError(f"{name} is on DLPack device type {device_type}; move it to the CPU or CUDA")
    options = {"stream": LEGACY_DEFAULT_STREAM} if device_type in (_DL_CUDA, _DL_MANAGED) else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # A producer from before DLPack 1.0.
        return array.__dlpack__(**options)


def read(array: Any, name: str) -> tuple[ArrayView, bool]:
    """A view of any DLPack producer, ready on the default stream, and whether it may be written."""
    try:
        capsule = _request(array, name)
    except (BufferError, RuntimeError, ValueError) as error:
        raise ArgumentTypeError(f"{name} could not be read through DLPack: {error}") from error
    tensor, flags = _open(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise ArgumentTypeError(
            f"{name} has DLPack type code {tensor.code} with {tensor.bits} bits; convert it to float32"
        )
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    device = tensor.device_id if tensor.device_type in (_DL_CUDA, _DL_MANAGED) else CPU
    view = view_of(capsule, tensor.data + tensor.byte_offset, shape, strides, dtype, device)
    return view, not flags & (_READ_ONLY | _IS_COPIED)


class ExportedArray:
    """A finished result that NumPy can't hold. Hand it to any framework's ``from_dlpack``."""

    def __init__(self, view: ArrayView) -> None:
        self._view = view
        self.shape = view.form.shape
        self.dtype = view.form.dtype.name

    def __repr__(self) -> str:
        return f"<DLPack array of {self.dtype}, shape {self.shape}>"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """For Numba and PyCUDA."""
        form = self._view.form
        if form.device == CPU or form.dtype is dtypes.BFLOAT16:
            raise AttributeError("only arrays on a GPU, of NumPy's own types, have __cuda_array_interface__")
        return self._view.__array_interface__

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._view.form.device
        return (_DL_CPU, 0) if device == CPU else (_DL_CUDA, device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("this array is exported in place only; import it first, then copy or move it")
        # NumPy builds the capsule without touching the data, and brings a deleter written in C.
        capsule = self._view.numpy().__dlpack__(max_version=max_version)
        tensor, _ = _open(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = self._view.form.dtype.dlpack_code
        return capsule
