"""The census's 1-D layers: those drawn from a seed, and those of real models."""

import random
from collections.abc import Sequence
from typing import TypeVar

from halotile.bench.census.layer import Layer
from halotile.runtime.dtypes import BY_NAME

Value = TypeVar("Value")

COUNT = 48
GPU_INPUT_BYTES, CPU_INPUT_BYTES = 96 * 2**20, 8 * 10**6

# A value that is listed twice is drawn twice as often.
_TAPS = (2, 3, 3, 4, 4, 5, 7, 7, 9, 13, 15, 17, 24, 31, 33, 51, 63, 65, 127)
_CHANNELS = (24, 80, 96, 144, 256, 384, 512, 768, 1000, 1536, 4096)
_LENGTHS = (49, 100, 197, 500, 1000, 3001, 16000)
DTYPES = ("float16", "bfloat16", "float32")
_LAYOUTS = ("BDL", "BLD")
_ACTIVATIONS = ("silu", None, None)
_FORMS = (*["plain"] * 5, "strided", "dilated", "multiplied")
_DILATIONS = (2, 3, 8)


REAL_LAYERS = {
    "quartznet-first": Layer(128, 1600, 256, 33, "BDL", "float16", "float16", stride=2),
    "quartznet-last": Layer(64, 800, 512, 87, "BDL", "float16", "float16", dilation=2),
    "citrinet": Layer(64, 400, 1024, 39, "BDL", "bfloat16", "bfloat16"),
    "bigvgan-down": Layer(4, 65536, 96, 12, "BDL", "float32", "float32", stride=2),
    "moderntcn": Layer(512, 84, 448, 51, "BDL", "float32", "float32"),
    "eeg-bank": Layer(256, 1000, 22, 64, "BDL", "float32", "float32", multiplier=8),
    "hyena-medium": Layer(1, 8192, 4096, 128, "BDL", "bfloat16", "bfloat16"),
    "dilated-silu": Layer(4, 4096, 4096, 4, "BLD", "bfloat16", "bfloat16", dilation=3, activation="silu"),
    "short-rows": Layer(1337, 49, 768, 5, "BDL", "float16", "float16"),
}
TRANSPOSED_LAYER = Layer(4, 32768, 96, 12, "BDL", "float32", "float32", stride=2, transposed=True, fixed=True)
CPU_LAYERS = {
    "cpu-long-filter": Layer(4, 1500, 512, 31, "BLD", "float32", "float32"),
    "cpu-short-filter": Layer(4, 1024, 1024, 4, "BLD", "float32", "float32"),
    "cpu-long-rows": Layer(8, 1000, 256, 7, "BDL", "float32", "float32"),
    "cpu-short-rows": Layer(64, 50, 256, 9, "BDL", "float32", "float32"),
}


def draw(seed: int, count: int = COUNT, input_bytes: int = GPU_INPUT_BYTES) -> list[Layer]:
    """Layers with a batch that makes x about so many bytes. A larger count only adds layers at the end."""
    generator = random.Random(seed)
    return [_with_batch(_draw_one(generator), input_bytes) for _ in range(count)]


def draw_for_cpu(seed: int, count: int = COUNT, input_bytes: int = CPU_INPUT_BYTES) -> list[Layer]:
    """The same layers in float32, shortened where a batch of one would be too large."""
    layers = []
    for drawn in draw(seed, count):
        longest = max(1, input_bytes // (drawn.channels * BY_NAME["float32"].size))
        layer = drawn._replace(length=min(*drawn.sides, longest), dtype="float32", weight_dtype="float32")
        layers.append(_with_batch(layer, input_bytes))
    return layers


def pick(generator: random.Random, values: Sequence[Value]) -> Value:
    # Of the generator's methods, only random() is promised to give the same values in every Python.
    return values[int(generator.random() * len(values))]


def _draw_one(generator: random.Random) -> Layer:
    dtype, form = pick(generator, DTYPES), pick(generator, _FORMS)
    return Layer(
        batch=1,
        length=pick(generator, _LENGTHS),
        channels=pick(generator, _CHANNELS),
        taps=pick(generator, _TAPS),
        layout=pick(generator, _LAYOUTS),
        dtype=dtype,
        weight_dtype=pick(generator, ("float32", dtype, dtype, dtype)),
        stride=2 if form == "strided" else 1,
        dilation=pick(generator, _DILATIONS) if form == "dilated" else 1,
        multiplier=2 if form == "multiplied" else 1,
        activation=pick(generator, _ACTIVATIONS),
    )


def _with_batch(layer: Layer, input_bytes: int) -> Layer:
    return layer._replace(batch=max(1, round(input_bytes / layer._replace(batch=1).input_bytes)))
