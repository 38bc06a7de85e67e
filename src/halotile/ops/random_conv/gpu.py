"""The launches of a bank. Every grid is persistent, and the planner shares its work out."""

import ctypes
import math

from halotile.ops.common.indexing import ceil_div
from halotile.ops.random_conv.problem import Problem
from halotile.plan import Balance, balance, grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.plans import SCRATCH, Candidate, Plan, Pointer
from halotile.runtime.sources import asserting, packaged_kernel, packaged_kernels
from halotile.runtime.structs import Struct

_IMAGES, _WEIGHTS, _RESULT = map(Pointer, range(3))
_THREADS = 128
_BYTES_PER_MICROSECOND, _RESIDENT_PRODUCTS, _STREAMED_PRODUCTS = 3.3e6, 4e8, 2e7  # Also in a microsecond.
# Memory takes a few long runs of stores better than many short ones, so an SM has one large block.
_RESIDENT_THREADS, _MAP_REGISTERS, _MOST_RESIDENT_TAPS = 384, 168, 112
_FRAGMENT_REGISTERS, _FEATURE_REGISTERS, _MOST_FRAGMENTS = 64, 168, 4
_PATCH_BYTES = 32 << 20  # For one round of windows, so that the patches stay in L2.


_GEOMETRY, _SHARE = (Struct("ops/random_conv/kernels/bank.cuh", name) for name in ("Geometry", "Share"))
_POOLING = Struct("ops/random_conv/kernels/features.cuh", "Pooling")


def _geometry(p: Problem) -> ctypes.Structure:
    x, y = p.images.strides, p.result.strides
    return _GEOMETRY(
        height=p.images.shape[2], width=p.images.shape[3],
        out_height=p.map_shape[0], out_width=p.map_shape[1],
        stride=p.layer.stride, padding=p.layer.padding,
        x_image=x[0], x_channel=x[1], x_row=x[2], x_column=x[3],
        y_image=y[0], y_row=y[1], y_column=y[2], y_filter=y[3],
        first_filter=p.filters.start, filters=len(p.filters), seed=p.layer.seed, scale=p.scale,
    )  # fmt: skip


def _share(shared: Balance, pieces: int) -> ctypes.Structure:
    return _SHARE(each=shared.each, extra=shared.extra, pieces=pieces)


def _bank(p: Problem) -> str:
    return (
        f"halotile::Bank<{p.images.dtype.cuda}, {p.layer.channels}, {p.layer.size}, "
        f"{str(p.is_seeded).lower()}>"
    )


def add_steps(plan: Plan, p: Problem) -> None:
    assert plan.gpu
    gpu = plan.gpu
    if p.rectifiers:
        _add_features(plan, p, gpu)
        return

    def candidate(name: str, products_per_microsecond: float) -> Candidate:
        time = p.result.size * (4 / _BYTES_PER_MICROSECOND + p.layer.taps / products_per_microsecond)
        return Candidate(
            name, time, lambda: plan.add(map_launch(p, gpu, name)[0], _IMAGES, _WEIGHTS, _RESULT)
        )

    fits = p.is_seeded and p.layer.taps <= _MOST_RESIDENT_TAPS
    plan.choose(
        [
            candidate("streaming", _STREAMED_PRODUCTS),
            candidate("resident", _RESIDENT_PRODUCTS) if fits else None,
        ]
    )


def map_launch(p: Problem, gpu: Gpu, name: str) -> tuple[Launch, Balance]:
    y, pixels = p.result, math.prod(p.result.shape[:3])
    if name == "resident":
        groups, together = (2, 128) if p.layer.taps <= 32 else (1, 64)
        is_wide = math.gcd(y.shape[3], y.widest_access(3, 4)) == 4
        threads, tuning = _RESIDENT_THREADS, [groups, is_wide, together]
    else:
        groups, together = 1, 64
        threads, tuning = _THREADS, [together]
    tuning += threads, grids.blocks_per_sm(gpu, threads, _MAP_REGISTERS)
    source = packaged_kernel("ops/random_conv/kernels/maps.cuh", name, _bank(p), *tuning)
    pieces = ceil_div(pixels, together)
    items = ceil_div(len(p.filters), threads * groups) * pieces
    shared = balance(gpu, items, threads=threads, registers=_MAP_REGISTERS, shared=32 * 1024)
    constants = _geometry(p), _share(shared, pieces), ctypes.c_int64(pixels)
    return Launch(source, (shared.grid, 1, 1), (threads, 1, 1), 3, constants), shared


def _add_features(plan: Plan, p: Problem, gpu: Gpu) -> None:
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
    lay_out, features = (
        asserting(own, {f"sizeof(halotile::Tile<{_bank(p)}>)": window_bytes // tiles})
        for own in (lay_out, features)
    )
    together = ceil_div(windows, ceil_div(windows, max(_PATCH_BYTES // window_bytes, 1)))
    patches, geometry = SCRATCH.moved(plan.reserve(together * window_bytes)), _geometry(p)
    for first in range(0, windows, together):
        count = min(together, windows - first)
        pooling = _POOLING(
            rows=p.result.shape[1], columns=p.result.shape[2], height=p.window[0], width=p.window[1],
            stride=p.window[2], tiles=tiles, first_window=first, windows=count,
            positive_bias=p.rectifiers.positive_bias, negative_bias=p.rectifiers.negative_bias,
        )  # fmt: skip
        grid = grids.covering(count * tiles, warps)
        plan.add(Launch(lay_out, grid, (_THREADS, 1, 1), 2, (geometry, pooling)), _IMAGES, patches)
        items = ceil_div(len(p.filters), warps * 16 * fragments) * count
        shared = balance(gpu, items, threads=_THREADS, registers=registers)
        constants = geometry, pooling, _share(shared, count)
        plan.add(
            Launch(features, (shared.grid, 1, 1), (_THREADS, 1, 1), 3, constants), patches, _WEIGHTS, _RESULT
        )
