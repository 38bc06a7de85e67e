"""The level that resample_poly takes off each signal. Its own framework works it out, with its gradient."""

import sys
from typing import Any

import numpy as np

from halotile.errors import ArgumentTypeError

STATISTICS = ("mean", "median", "minimum", "maximum")


def is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def background_of(x: Any, axis: int, statistic: str) -> Any:
    """With one element along the axis."""
    if is_tensor(x):
        return _by_torch(x, axis, statistic)
    library: Any = np if isinstance(x, np.ndarray) else _library_of(x, statistic)
    is_half = x.dtype.name in ("float16", "bfloat16")
    with np.errstate(all="ignore"):
        if statistic == "mean":
            return x.mean(axis, dtype=np.float32 if is_half else None, keepdims=True)
        if statistic == "median":
            middle = library.median(x.astype(np.float32) if is_half else x, axis, keepdims=True)
            # Not every framework's median reports a NaN.
            return library.where(library.isnan(x).any(axis, keepdims=True), np.nan, middle).astype(
                middle.dtype
            )
        return (x.min if statistic == "minimum" else x.max)(axis, keepdims=True)


def _library_of(x: Any, statistic: str) -> Any:
    if isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return sys.modules["cupy"]
    if hasattr(x, "__array_namespace__"):
        return x.__array_namespace__()
    raise ArgumentTypeError(
        f"padtype={statistic!r} needs x as a NumPy, torch, CuPy or JAX array, not {type(x).__name__}"
    )


def _by_torch(x: Any, axis: int, statistic: str) -> Any:
    torch = sys.modules["torch"]
    is_inexact = x.is_floating_point() or x.is_complex()
    wide = torch.promote_types(x.dtype, torch.float32) if is_inexact else torch.float64
    if statistic == "mean":
        return x.mean(axis, keepdim=True, dtype=wide)
    if x.is_complex():
        raise ArgumentTypeError(f"torch has no {statistic} of complex numbers; use padtype='mean'")
    if x.dtype in (torch.bool, torch.uint16, torch.uint32, torch.uint64):  # torch can't rank these.
        return _by_torch(x.to(wide), axis, statistic).to(wide if statistic == "median" else x.dtype)
    if statistic == "median":  # torch's own is the lower of the two in the middle.
        ranked, length = x.sort(axis).values, x.shape[axis]
        middle = ranked.narrow(axis, (length - 1) // 2, 2 - length % 2).mean(axis, keepdim=True, dtype=wide)
        return middle.masked_fill(ranked.narrow(axis, length - 1, 1).isnan(), torch.nan)
    return (x.amin if statistic == "minimum" else x.amax)(axis, keepdim=True)
