"""The census's layers of images and volumes: those drawn from a seed, and those of real models."""

import random
from typing import NamedTuple

from halotile.bench.census.layer import Layer
from halotile.bench.census.layers import CPU_INPUT_BYTES, DTYPES, pick
from halotile.ops.depthwise.options import LAYOUTS

COUNTS = {2: 32, 3: 16}
GPU_BYTES = 48 * 2**20  # Half of the 1-D census's, since torch needs 0.1 s for the largest filters as it is.

# A value that is listed twice is drawn twice as often. A single number is a square or a cube.
_FILTERS: dict[int, tuple[int | tuple[int, ...], ...]] = {
    2: (3, 3, 3, 3, 3, 4, 5, 5, 5, 7, 7, 7, 9, 11, 13, 17, 21, 27, 31,
        (3, 5), (1, 7), (7, 1), (1, 11), (21, 1), (5, 31)),
    3: (3, 3, 3, 3, 3, 5, 5, 7, 7, (1, 3, 3), (3, 1, 1), (5, 1, 1), (3, 5, 5), (3, 7, 7)),
}  # fmt: skip
_UPSAMPLING_TAPS = (2, 3, 4, 4, 5)
_SIDES = {
    2: (7, 8, 10, 14, 14, 16, 19, 28, 28, 32, 38, 56, 56, 64, 75, 112, 128, 149, 224, 256),
    3: (7, 8, 12, 14, 16, 20, 24, 28, 32, 39, 48, 56, 64, 96),
}
_FRAMES = (4, 8, 13, 16, 32)
_CHANNELS = {
    2: (3, 16, 24, 32, 54, 64, 96, 116, 144, 192, 240, 384, 672, 960, 1152, 2048),
    3: (3, 16, 24, 32, 48, 54, 64, 96, 108, 192, 432, 672),
}
_ACTIVATIONS = ("silu", "gelu", "relu", "relu6", *[None] * 8)
# These take turns, so that no seed lacks one.
_FORMS = ("plain", "strided", "plain", "transposed", "plain", "dilated", "plain", "strided",
          "plain", "multiplied", "plain", "plain")  # fmt: skip
_DILATIONS = (2, 3)
_MOST_DILATED_TAPS = 9


class RealLayer(NamedTuple):
    """It is timed in both memory orders. The targets are multiples of a copy's time."""

    batch: int
    channels: int
    sides: tuple[int, ...]
    taps: int
    dtype: str
    forward_target: float
    training_target: float
    stride: int = 1
    dilation: int = 1

    def in_layout(self, layout: str) -> Layer:
        taps = (self.taps,) * len(self.sides)
        sizes = self.batch, self.sides, self.channels, taps
        return Layer(*sizes, layout, self.dtype, self.dtype, self.stride, self.dilation)


REAL_LAYERS = {
    "mobilenet": RealLayer(128, 144, (56, 56), 3, "bfloat16", 1.15, 1.5),
    "mobilenet-stride": RealLayer(128, 96, (112, 112), 3, "bfloat16", 1.15, 1.5, stride=2),
    "sana": RealLayer(8, 11200, (32, 32), 3, "bfloat16", 1.15, 1.5),
    "restormer": RealLayer(2, 288, (256, 256), 3, "float32", 1.1, 1.3),
    "efficientnet": RealLayer(256, 672, (14, 14), 5, "bfloat16", 1.6, 2.2),
    "efficientnet-stride": RealLayer(128, 144, (56, 56), 5, "bfloat16", 1.4, 2, stride=2),
    "convnext-1": RealLayer(128, 96, (56, 56), 7, "bfloat16", 2, 3),
    "convnext-3": RealLayer(256, 512, (14, 14), 7, "bfloat16", 2, 3),
    "convnext-4": RealLayer(512, 1024, (7, 7), 7, "bfloat16", 2.5, 3.5),
    "convnext-f32": RealLayer(64, 96, (56, 56), 7, "float32", 1.5, 2),
    "van": RealLayer(128, 128, (28, 28), 7, "bfloat16", 3, 4.5, dilation=3),
    "unireplknet": RealLayer(256, 384, (14, 14), 13, "bfloat16", 3.5, 6),
    "replknet": RealLayer(64, 384, (32, 32), 31, "float16", 7, 10),
    "image-loss": RealLayer(8, 3, (1080, 1920), 11, "float32", 2.2, 3.2),
    "x3d": RealLayer(32, 54, (16, 56, 56), 3, "bfloat16", 1.7, 2.5),
    "mednext": RealLayer(2, 32, (96, 96, 96), 5, "float16", 4, 5.5),
    "ux-net": RealLayer(2, 48, (48, 48, 48), 7, "float16", 8, 11),
}


def draw(seed: int, rank: int, count: int | None = None, size: int = GPU_BYTES) -> list[Layer]:
    """Layers with a batch that makes x, or y if transposed, about so many bytes."""
    generator = random.Random(f"{seed} at rank {rank}")
    layers: list[Layer] = []
    while len(layers) < (count or COUNTS[rank]):
        layer = _draw_one(generator, rank, _FORMS[len(layers) % len(_FORMS)])
        if _is_realistic(layer):
            layers.append(_with_batch(layer, size))
    return layers


def draw_for_cpu(seed: int, rank: int, count: int | None = None) -> list[Layer]:
    """The same layers in float32, with fewer channels where a batch of one would be too large."""
    layers = []
    for drawn in draw(seed, rank, count):
        layer = drawn._replace(batch=1, dtype="float32", weight_dtype="float32")
        while _bytes(layer) > CPU_INPUT_BYTES * 4 / 3 and layer.channels > 3:
            layer = layer._replace(channels=layer.channels // 2)
        layers.append(_with_batch(layer, CPU_INPUT_BYTES))
    return layers


def _draw_one(generator: random.Random, rank: int, form: str) -> Layer:
    dtype = pick(generator, DTYPES)
    taps = pick(generator, _UPSAMPLING_TAPS if form == "transposed" else _FILTERS[rank])
    return Layer(
        batch=1,
        length=_draw_sides(generator, rank),
        channels=pick(generator, _CHANNELS[rank]),
        taps=taps if isinstance(taps, tuple) else (taps,) * rank,
        layout=pick(generator, LAYOUTS[rank]),
        dtype=dtype,
        weight_dtype=pick(generator, ("float32", dtype, dtype, dtype)),
        stride=2 if form in ("strided", "transposed") else 1,
        dilation=pick(generator, _DILATIONS) if form == "dilated" else 1,
        multiplier=2 if form == "multiplied" else 1,
        activation=None if form == "transposed" else pick(generator, _ACTIVATIONS),
        transposed=form == "transposed",
    )


def _draw_sides(generator: random.Random, rank: int) -> tuple[int, ...]:
    """One image in four is not square. Half of the volumes are cubes, and the others are clips of video."""
    side = pick(generator, _SIDES[rank])
    if rank == 2:
        return pick(generator, (side, side, side, pick(generator, _SIDES[rank]))), side
    return pick(generator, (side, pick(generator, _FRAMES))), side, side


def _is_realistic(layer: Layer) -> bool:
    every_tap_counts = all(span < 2 * side for span, side in zip(layer.spans, layer.sides, strict=True))
    is_large_and_dilated = layer.dilation > 1 and max(layer.filter_sides) > _MOST_DILATED_TAPS
    return every_tap_counts and not is_large_and_dilated and _bytes(layer) <= GPU_BYTES


def _bytes(layer: Layer) -> int:
    return layer.output_bytes if layer.transposed else layer.input_bytes


def _with_batch(layer: Layer, size: int) -> Layer:
    return layer._replace(batch=max(1, round(size / _bytes(layer))))
