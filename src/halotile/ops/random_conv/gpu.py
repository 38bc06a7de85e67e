"""The launches of a bank. Every grid is persistent, and the planner shares its work out."""

import ctypes
import math

from halotile.ops.common.indexing import ceil_div, int64_fields
from halotile.ops.random_conv.problem import Problem
from halotile.plan import Balance, balance, grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.sources import packaged_kernel, packaged_kernels
from halotile.runtime.steps import Pointer, Steps

_IMAGES, _WEIGHTS, _RESULT = map(Pointer, range(3))
_THREADS = 128
# Memory takes a few long runs of stores better than many short ones, so an SM has one large block.
_RESIDENT_THREADS, _MAP_REGISTERS, _MOST_RESIDENT_TAPS = 384, 168, 112
_FRAGMENT_REGISTERS, _FEATURE_REGISTERS, _MOST_FRAGMENTS = 64, 168, 4
_PATCH_BYTES = 32 << 20  # For one round of windows, so that the patches stay in L2.


class _Geometry(ctypes.Structure):
    _fields_ = (
        *int64_fields("height width out_height out_width stride padding x_image x_channel x_row x_column"),
        *int64_fields("y_image y_row y_column y_filter first_filter filters"),
        ("seed", ctypes.c_uint64),
        ("scale", ctypes.c_float),
    )

    def __init__(self, p: Problem) -> None:
        sizes = (*p.images.shape[2:], *p.map_shape, p.layer.stride, p.layer.padding)
        strides = (*p.images.strides, *p.result.strides)
        super().__init__(*sizes, *strides, p.filters.start, len(p.filters), p.layer.seed, p.scale)


class _Share(ctypes.Structure):
    _fields_ = int64_fields("each extra pieces")


class _Pooling(ctypes.Structure):
    _fields_ = (
        *int64_fields("rows columns height width stride tiles first_window windows"),
        ("positive_bias", ctypes.c_float),
        ("negative_bias", ctypes.c_float),
    )


def _bank(p: Problem) -> str:
    return (
        f"halotile::Bank<{p.images.dtype.cuda}, {p.layer.channels}, {p.layer.size}, "
        f"{str(p.is_seeded).lower()}>"
    )


def choose_steps(p: Problem, gpu: Gpu) -> Steps:
    steps = Steps(arrays=3)
    if p.rectifiers:
        _add_features(steps, p, gpu)
    else:
        steps.add(map_launch(p, gpu)[0], _IMAGES, _WEIGHTS, _RESULT)
    return steps


def map_launch(p: Problem, gpu: Gpu) -> tuple[Launch, Balance]:
    y, pixels = p.result, math.prod(p.result.shape[:3])
    if p.is_seeded and p.layer.taps <= _MOST_RESIDENT_TAPS:
        groups, together = (2, 128) if p.layer.taps <= 32 else (1, 64)
        is_wide = y.strides[3] == 1 and math.gcd(y.shape[3], y.misalignment // 4, *y.strides[:3]) % 4 == 0
        name, threads, tuning = "resident", _RESIDENT_THREADS, [groups, is_wide, together]
    else:
        groups, together = 1, 64
        name, threads, tuning = "streaming", _THREADS, [together]
    tuning += threads, grids.blocks_per_sm(gpu, threads, _MAP_REGISTERS)
    source = packaged_kernel("ops/random_conv/kernels/maps.cuh", name, _bank(p), *tuning)
    pieces = ceil_div(pixels, together)
    items = ceil_div(len(p.filters), threads * groups) * pieces
    shared = balance(gpu, items, threads=threads, registers=_MAP_REGISTERS, shared=32 * 1024)
    constants = _Geometry(p), _Share(shared.each, shared.extra, pieces), ctypes.c_int64(pixels)
    return Launch(source, (shared.grid, 1, 1), (threads, 1, 1), 3, constants), shared


def _add_features(steps: Steps, p: Problem, gpu: Gpu) -> None:
    assert p.rectifiers
    tap_steps, warps = ceil_div(p.layer.taps, 16), _THREADS // WARP
    each = 4 * tap_steps * (1 if p.is_seeded else 2)  # Registers, for 16 filters.
    fragments = max(min(_FRAGMENT_REGISTERS // each, _MOST_FRAGMENTS), 1)
    registers = _FEATURE_REGISTERS if each <= _FRAGMENT_REGISTERS else 255
    tuning = fragments, each <= 2 * _FRAGMENT_REGISTERS, warps, grids.blocks_per_sm(gpu, _THREADS, registers)
    file = "ops/random_conv/kernels/features.cuh"
    lay_out, features = packaged_kernels(file, ("lay_out", _bank(p)), ("features", _bank(p), *tuning))

    tiles, windows = ceil_div(p.window[0] * p.window[1], 8), math.prod(p.result.shape[:3])
    parts = 1 if p.is_seeded or p.images.dtype.size < 4 else 2
    window_bytes = tiles * (256 * tap_steps * parts + 64)
    together = ceil_div(windows, ceil_div(windows, max(_PATCH_BYTES // window_bytes, 1)))
    patches, geometry = steps.scratch.moved(steps.reserve(together * window_bytes)), _Geometry(p)
    for first in range(0, windows, together):
        count = min(together, windows - first)
        pooling = _Pooling(*p.result.shape[1:3], *p.window, tiles, first, count, *p.rectifiers[:2])
        grid = grids.covering(count * tiles, warps)
        steps.add(Launch(lay_out, grid, (_THREADS, 1, 1), 2, (geometry, pooling)), _IMAGES, patches)
        items = ceil_div(len(p.filters), warps * 16 * fragments) * count
        shared = balance(gpu, items, threads=_THREADS, registers=registers)
        constants = geometry, pooling, _Share(shared.each, shared.extra, count)
        steps.add(
            Launch(features, (shared.grid, 1, 1), (_THREADS, 1, 1), 3, constants), patches, _WEIGHTS, _RESULT
        )
