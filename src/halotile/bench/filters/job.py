"""One call of a function that halotile, SciPy and CuPy all have, and the arrays for it."""

import importlib
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Shape = tuple[int, ...]
Order = Literal["C", "F", "cropped"]  # Cropped is row-major, with a margin around it on every axis.
Form = Callable[[Any, Any], Any]  # From x and the filter, if there is one, to y.

_INTEGER_RANGES = {"uint8": (0, 256), "int16": (-100, 101)}  # No sum that CuPy keeps in int16 wraps.
_IMAGE_RANGES = _INTEGER_RANGES | {"int16": (-400, 1600)}  # With no offset, a wide blur is all zeros.


class Job(NamedTuple):
    function: str  # Such as "signal.correlate".
    shape: Shape
    taps: Shape | None  # The filter's shape, for a function that is given one.
    options: dict[str, Any]
    dtype: str = "float32"
    taps_dtype: str = "float32"
    order: Order = "C"

    def __str__(self) -> str:
        parts = [f"{self.dtype} {_sides(self.shape)}" + ("" if self.order == "C" else f" ({self.order})")]
        if self.taps:
            own_type = "" if self.taps_dtype == self.dtype else f"{self.taps_dtype} "
            parts.append(f"filter {own_type}{_sides(self.taps)}")
        parts += [f"{name}={value!r}" for name, value in self.options.items()]
        return f"{self.function}: {', '.join(parts)}"

    @property
    def module(self) -> str:
        return self.function.partition(".")[0]

    @property
    def name(self) -> str:
        return self.function.partition(".")[2]

    @property
    def axes(self) -> Shape:
        """Those that are filtered. The others are a batch."""
        if "axis" in self.options and self.name != "sobel":  # Which smooths along all the others.
            return (self.options["axis"] % len(self.shape),)
        return tuple(self.options.get("axes", range(len(self.shape))))

    @property
    def filter_size(self) -> int:
        """The taps of one filter, for a function that is given one."""
        assert self.taps
        return self.taps[0] if len(self.taps) == 1 else math.prod(self.taps[axis] for axis in self.axes)

    @property
    def is_integer(self) -> bool:
        return self.dtype in _INTEGER_RANGES

    def without(self, *names: str) -> "Job":
        return self._replace(options={name: v for name, v in self.options.items() if name not in names})

    def form(self, package: str = "halotile", **more: Any) -> Form:
        """The call, to the function of that name in halotile, scipy or cupyx.scipy."""
        function = getattr(importlib.import_module(f"{package}.{self.module}"), self.name)
        options = self.options | more
        if self.taps is None:
            return lambda x, h: function(x, **options)
        if self.name == "upfirdn":
            return lambda x, h: function(h, x, **options)
        return lambda x, h: function(x, h, **options)


def _sides(shape: Shape) -> str:
    return "x".join(map(str, shape))


def random_operands(job: Job, device: str, seed: int = 0) -> tuple[Any, Any]:
    """x and the filter, or None for it, on one of torch's devices."""
    import torch

    generator = torch.Generator(device).manual_seed(seed)
    ranges = _IMAGE_RANGES if job.module == "ndimage" else _INTEGER_RANGES

    def random(shape: Shape, dtype: str) -> Any:
        array = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        if dtype in ranges:
            return array.random_(*ranges[dtype], generator=generator)
        return array.uniform_(-1, 1, generator=generator)

    if job.order == "F":
        x = random(job.shape[::-1], job.dtype).permute(*reversed(range(len(job.shape))))
    elif job.order == "cropped":
        x = random(tuple(side + 2 for side in job.shape), job.dtype)[(slice(1, -1),) * len(job.shape)]
    else:
        x = random(job.shape, job.dtype)
    if job.taps is None:
        return x, None
    h = random(job.taps, job.taps_dtype)
    if job.taps_dtype in _INTEGER_RANGES:
        return x, h % 2 * 2 - 1  # With no zeros, which CuPy would skip.
    if job.is_integer and job.module == "ndimage":
        return x, h.abs() / h.abs().sum()  # An average, so that the result fits the image's type.
    return x, h
