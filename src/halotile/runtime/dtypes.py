"""Element types, named the same way for every framework."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.errors import ArgumentTypeError


@dataclass(frozen=True, eq=False)
class DType:
    """One instance for each type, so that comparing and hashing go by identity and cost little."""

    name: str
    size: int
    dlpack_code: int
    cuda: str

    def __str__(self) -> str:
        return self.name

    @property
    def is_complex(self) -> bool:
        return self.name.startswith("complex")

    @property
    def is_inexact(self) -> bool:
        return self.is_complex or "float" in self.name

    @property
    def is_half(self) -> bool:
        """A 16-bit float, which is worked on in float32."""
        return self.is_inexact and self.size == 2

    @property
    def storage(self) -> np.dtype[Any]:
        """The NumPy type that holds the bits. NumPy has no bfloat16 of its own."""
        return np.dtype("uint16" if self is BFLOAT16 else self.name)


FLOAT16 = DType("float16", 2, 2, "__half")
BFLOAT16 = DType("bfloat16", 2, 4, "__nv_bfloat16")
FLOAT32 = DType("float32", 4, 2, "float")
FLOAT64 = DType("float64", 8, 2, "double")
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
BOOL = DType("bool", 1, 6, "bool")
UINT8 = DType("uint8", 1, 1, "unsigned char")
INT32 = DType("int32", 4, 0, "int")
INT64 = DType("int64", 8, 0, "long long")
COMPLEX64 = DType("complex64", 8, 5, "halotile::Complex<float>")
COMPLEX128 = DType("complex128", 16, 5, "halotile::Complex<double>")

BY_NAME = {
    dtype.name: dtype
    for dtype in (
        *FLOATS,
        *(BOOL, UINT8, INT32, INT64, COMPLEX64, COMPLEX128),
        DType("int8", 1, 0, "signed char"),
        DType("int16", 2, 0, "short"),
        DType("uint16", 2, 1, "unsigned short"),
        DType("uint32", 4, 1, "unsigned"),
        DType("uint64", 8, 1, "unsigned long long"),
    )
}


def named(given: Any, name: str = "dtype") -> DType:
    """From a name, or from any framework's object for a type."""
    spelled = str(given).removeprefix("torch.")
    with contextlib.suppress(TypeError, ValueError, SyntaxError):
        spelled = spelled if spelled in BY_NAME else np.dtype(given).name
    if spelled not in BY_NAME:
        raise ArgumentTypeError(f"{name}={given!r} is not one of {', '.join(BY_NAME)}")
    return BY_NAME[spelled]


known = functools.lru_cache(maxsize=128)(named)  # Quicker, but a type error if ``given`` has no hash.


def decode(stored: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """The values in an array of ``dtype.storage``, in a type that NumPy can compute with."""
    if dtype is BFLOAT16:
        return np.asarray(np.left_shift(stored, 16, dtype=np.uint32)).view(np.float32)
    return stored


def encode(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """What to assign to an array of ``dtype.storage`` so that it holds the values, rounded to nearest."""
    if dtype is not BFLOAT16:
        return values
    bits = values.astype(np.float32, copy=False).view(np.uint32)
    rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
    # The carry would turn some NaNs into infinities or zeros.
    return np.where(np.isnan(values), np.uint32(0x7FC0), rounded).astype(np.uint16)
