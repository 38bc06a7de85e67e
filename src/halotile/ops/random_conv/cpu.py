"""A bank on the CPU: blocks of pixels by blocks of filters, on all threads, in bounded memory."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.ops.random_conv import philox
from halotile.ops.random_conv.problem import Problem
from halotile.runtime import shelter, threads
from halotile.runtime.device import Runner
from halotile.runtime.dtypes import FLOAT32, decode
from halotile.runtime.view import CPU, ArrayView, Form

Array = NDArray[Any]
_BLOCK_ELEMENTS = 1 << 20  # Of weights, of patches, and of the map.
_MOST_FILTERS, _TILE_FILTERS, _TILE_PIXELS, _TAPS_PER_SUM = 1024, 16, 6, 1024
_PRODUCTS_WORTH_A_COMPILE = 1 << 22


def prepare(p: Problem) -> Runner:
    run = functools.partial(_run, p)
    products = len(p.filters) * p.layer.taps * p.images.shape[0] * math.prod(p.map_shape)
    return run if products < _PRODUCTS_WORTH_A_COMPILE else threads.stoppable(run)


def _run(p: Problem, pointers: Sequence[int], stream: int) -> None:
    images, result = ArrayView(pointers[0], p.images).numpy(), ArrayView(pointers[2], p.result).numpy()
    taps, count, (height, width) = p.layer.taps, len(p.filters), p.map_shape
    filters_together = min(max(_BLOCK_ELEMENTS // taps, 1), _MOST_FILTERS, count)
    rows_together = max(_BLOCK_ELEMENTS // max(filters_together, taps) // width, 1)
    images_together = max(rows_together // height, 1)
    groups = -(-len(images) // images_together)

    @functools.lru_cache(maxsize=2)
    def weights_of(own: range) -> Array:
        if p.is_seeded:
            return _tiled(philox.normals(p.layer.seed, own, taps))
        return _tiled(
            ArrayView(pointers[1], Form((own.stop, taps), (taps, 1), FLOAT32, CPU)).numpy()[own.start :]
        )

    def run_block(index: int) -> None:
        first, image = index // groups * filters_together, index % groups * images_together
        own, batch = p.filters[first : first + filters_together], slice(image, image + images_together)
        bands = (
            (
                top,
                _map(p, images[batch], range(top, min(top + rows_together, height)), weights_of(own))[
                    ..., : len(own)
                ],
            )
            for top in range(0, height, rows_together)
        )
        with np.errstate(all="ignore"):
            if p.rectifiers is None:
                for top, band in bands:
                    threads.stop_if_asked()
                    result[batch, top : top + band.shape[1], :, first : first + len(own)] = band
                return
            for sign, means in enumerate(_pooled(p, bands)):
                threads.stop_if_asked()
                result[batch, ..., sign * count + first :][..., : len(own)] = means

    threads.parallel_for(-(-count // filters_together) * groups, run_block)


def _tiled(weights: Array) -> Array:
    """(tile, tap, filter in the tile)."""
    padded = np.pad(weights, [(0, -len(weights) % _TILE_FILTERS), (0, 0)])
    return np.ascontiguousarray(padded.reshape(-1, _TILE_FILTERS, weights.shape[1]).swapaxes(1, 2))


def _map(p: Problem, images: Array, rows: range, weights: Array) -> Any:
    """A wide row goes in parts, since its patches are many times its size."""
    columns, step = range(p.map_shape[1]), max(_BLOCK_ELEMENTS // p.layer.taps, _TILE_PIXELS)
    parts = [
        _part_of_map(p, images, rows, columns[start : start + step], weights) for start in columns[::step]
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def _part_of_map(p: Problem, images: Array, rows: range, columns: range, weights: Array) -> Any:
    size, stride, padding = p.layer.size, p.layer.stride, p.layer.padding
    down, across = (np.add.outer(np.array(at) * stride - padding, np.arange(size)) for at in (rows, columns))
    chosen = images[
        :, :, down.clip(0, images.shape[2] - 1)[..., None, None], across.clip(0, images.shape[3] - 1)
    ]
    chosen = decode(chosen, p.images.dtype).astype(np.float32) * np.float32(p.scale)
    threads.stop_if_asked()
    chosen[:, :, (down < 0) | (down >= images.shape[2])] = 0
    chosen[..., (across < 0) | (across >= images.shape[3])] = 0
    patches = chosen.transpose(0, 2, 4, 1, 3, 5).reshape(-1, p.layer.taps)
    return _product(patches, weights).reshape(len(images), len(rows), len(columns), -1)


def _product(patches: Array, weights: Array) -> Any:
    if len(patches) * weights.size < _PRODUCTS_WORTH_A_COMPILE:
        return np.einsum("pt,ntf->pnf", patches, weights, dtype=np.float64).astype(np.float32)
    padded, total = np.pad(patches, [(0, -len(patches) % _TILE_PIXELS), (0, 0)]), None
    for first in range(0, patches.shape[1], _TAPS_PER_SUM):
        block = np.empty((len(padded), len(weights), _TILE_FILTERS), np.float32)
        _program()(padded[:, first : first + _TAPS_PER_SUM], weights[:, first : first + _TAPS_PER_SUM], block)
        total = block if total is None else total + block
    assert total is not None
    return total[: len(patches)]


@functools.cache
def _program() -> Any:
    """Not BLAS, whose threads would ignore set_num_threads."""
    te = shelter.load("halotile.te")
    pixels, taps, tiles = te.var("groups") * _TILE_PIXELS, te.var("taps"), te.var("tiles")
    patches, weights = (
        te.placeholder((pixels, taps), name="patches"),
        te.placeholder((tiles, taps, _TILE_FILTERS), name="weights"),
    )
    tap = te.reduce_axis((0, taps), "tap")
    z = te.compute(
        (pixels, tiles, _TILE_FILTERS), lambda i, n, f: te.sum(patches[i, tap] * weights[n, tap, f], tap), "z"
    )
    s = te.create_schedule(z.op)
    (group, pixel), (vectors, lane) = s[z].split(z.op.axis[0], _TILE_PIXELS), s[z].split(z.op.axis[2], 8)
    s[z].reorder(group, z.op.axis[1], tap, pixel, vectors, lane)
    s[z].unroll(pixel)
    s[z].unroll(vectors)
    s[z].vectorize(lane)
    return te.build(s, [patches, weights, z], "llvm", "convolve")


def _pooled(p: Problem, bands: Iterator[tuple[int, Array]]) -> Any:
    """(sign, image, row, column, filter).

    A band is summed along its rows, then added to the windows that it meets.
    """
    assert p.rectifiers
    (height, width, stride), rows = p.window, p.result.shape[1]
    sums: Any = None
    for top, band in bands:
        if sums is None:
            sums = np.zeros((2, len(band), *p.result.shape[1:3], band.shape[3]))
        for sign, rectified in enumerate(
            (band - np.float32(p.rectifiers[0]), np.float32(-p.rectifiers[1]) - band)
        ):
            np.maximum(rectified, 0, out=rectified)
            along = np.lib.stride_tricks.sliding_window_view(rectified, width, axis=2)[:, :, ::stride].sum(
                axis=-1
            )
            for row in range(
                max(-(-(top - height + 1) // stride), 0), min(-(-(top + band.shape[1]) // stride), rows)
            ):
                sums[sign, :, row] += along[:, max(row * stride - top, 0) : row * stride + height - top].sum(
                    axis=1
                )
    return sums / (height * width)
