"""One call of a bank, checked."""

import math
import os
from typing import NamedTuple

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.common.window import Window
from halotile.runtime.dtypes import FLOAT32, FLOATS, UINT8
from halotile.runtime.view import Form, Spec

_MOST_PADDING_PIXELS, _MOST_BYTES = 1 << 24, 1 << 44


class Layer(NamedTuple):
    channels: int
    size: int
    stride: int
    padding: int
    seed: int
    scale: float

    @property
    def taps(self) -> int:
        return self.channels * self.size**2

    @property
    def window(self) -> Window:
        """The same down and across."""
        return Window(self.size, self.stride, left=self.padding, right=self.padding)


class Rectifiers(NamedTuple):
    """relu(z - positive_bias) and relu(-z - negative_bias), then their means."""

    positive_bias: float
    negative_bias: float
    pool: tuple[int, int] | None  # Size and stride, or None for the whole map.


class Options(NamedTuple):
    layer: Layer
    filters: range
    rectifiers: Rectifiers | None


class Problem(NamedTuple):
    layer: Layer
    filters: range
    rectifiers: Rectifiers | None
    images: Form
    is_seeded: bool
    map_shape: tuple[int, int]
    window: tuple[int, int, int]  # Height, width and stride.
    result: Form

    @property
    def scale(self) -> float:
        """For weights of unit scale and pixels as stored."""
        return self.layer.scale / (255 if self.images.dtype is UINT8 else 1)


def map_shape(layer: Layer, images: Spec, name: str = "images") -> tuple[int, int]:
    """Raises if the layer can't take the images."""
    if images.dtype not in (UINT8, *FLOATS):
        raise ArgumentTypeError(f"{name} has dtype {images.dtype}; convert it to uint8 or a float type")
    if len(images.shape) != 4 or images.shape[1] != layer.channels:
        fix = f"; for one image pass {name}[None]" if len(images.shape) == 3 else ""
        if len(images.shape) == 4 and images.shape[3] == layer.channels:
            fix = "; for channels-last data, pass a view with its axes in the order (0, 3, 1, 2)"
        raise ArgumentValueError(
            f"{name} has shape {images.shape}; it must be (N, {layer.channels}, H, W){fix}"
        )
    height, width = map(layer.window.outputs, images.shape[2:])
    if min(height, width, *images.shape[2:]) < 1:
        raise ArgumentValueError(
            f"{name} are {images.shape[2]} x {images.shape[3]}, too small for kernel_size={layer.size} "
            f"with padding={layer.padding}"
        )
    return height, width


def pooling(
    shape: tuple[int, int], pool: tuple[int, int] | None
) -> tuple[tuple[int, int, int], tuple[int, int]]:
    """The window, and how many lie down and across a map."""
    window = (pool[0], *pool) if pool else (*shape, 1)
    if window[0] > shape[0] or window[1] > shape[1]:
        raise ArgumentValueError(
            f"pool={pool} is larger than the map of {shape[0]} x {shape[1]}; use a smaller size, or 'global'"
        )
    return window, ((shape[0] - window[0]) // window[2] + 1, (shape[1] - window[1]) // window[2] + 1)


def host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def too_large(
    shape: tuple[int, ...], fix: str = "take a range with filters=, or pool with features"
) -> ArgumentValueError:
    size = 4 * Form(shape, (), FLOAT32, 0).size
    return ArgumentValueError(
        f"the result of shape {shape} needs {size:,} bytes ({size / 2**30:,.1f} GiB), "
        f"too much for memory; {fix}"
    )


def _check_padding(layer: Layer, images: Spec, shape: tuple[int, int], pooled: tuple[int, int]) -> None:
    """Pooling hides the map, so nothing else would stop one that is endless and nearly all padding."""
    touching = math.prod(-(-(side + layer.size - 1) // layer.stride) for side in images.shape[2:])
    if math.prod(shape) > max(_MOST_PADDING_PIXELS, 16 * (touching + math.prod(pooled))):
        raise ArgumentValueError(
            f"padding={layer.padding} makes a map of {shape[0]:,} x {shape[1]:,} that is nearly all padding, "
            f"and the limit for pooling one is {_MOST_PADDING_PIXELS:,} pixels; use less padding"
        )


def result_of(options: Options, images: Spec) -> Spec:
    """Raises on any bad argument."""
    layer, filters, rectifiers = options
    shape = map_shape(layer, images)
    _, pooled = pooling(shape, rectifiers.pool if rectifiers else (1, 1))
    if rectifiers:
        _check_padding(layer, images, shape, pooled)
    whole = (images.shape[0], *pooled, len(filters) * (2 if rectifiers else 1))
    if 4 * math.prod(whole) > _MOST_BYTES:
        raise too_large(whole)
    return Spec(whole, FLOAT32)


def describe(options: Options, images: Form, is_seeded: bool, result: Form) -> Problem:
    layer, filters, rectifiers = options
    shape = map_shape(layer, images.spec)
    window, _ = pooling(shape, rectifiers.pool if rectifiers else (1, 1))
    return Problem(layer, filters, rectifiers, images, is_seeded, shape, window, result)
