"""The host's side of kernels/conv.cuh: what every depthwise kernel is given."""

import ctypes
import math

from halotile.ops.common.indexing import DIVISOR_LIMIT, Divisor, int64_fields
from halotile.ops.depthwise.problem import POSITION, Problem
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.sources import KernelSource, packaged_kernel

POINTERS = 4  # x, weight, bias and y. Any sequence ids go before y.


class Geometry(ctypes.Structure):
    _fields_ = (
        *int64_fields("batch channels length out_length taps multiplier stride dilation left"),
        *int64_fields("x_batch x_channel x_step y_batch y_channel y_step w_channel w_tap bias_channel"),
        *int64_fields("ids_batch x_low x_high"),
    )

    def __init__(self, p: Problem) -> None:
        batch, channels, out_length = p.y.shape
        sizes = (batch, channels, p.x.shape[POSITION], out_length, p.taps, p.multiplier)
        strides = (*p.x.strides, *p.y.strides, *p.weight.strides, p.bias.strides[0] if p.bias else 0)
        super().__init__(
            *sizes, p.stride, p.dilation, p.left, *strides, p.ids.strides[0] if p.ids else 0, *p.x.reach
        )


class Tiling(ctypes.Structure):
    _fields_ = (
        ("count", ctypes.c_uint32),
        *((name, Divisor) for name in ("lanes", "phases", "tiles", "channels", "multiplier")),
    )


def conv_type(p: Problem) -> str:
    bias = p.bias or p.weight
    return (
        f"halotile::Conv<{p.x.dtype.cuda}, {p.weight.dtype.cuda}, {bias.dtype.cuda}, {str(p.silu).lower()}>"
    )


def kernel(name: str, p: Problem, *arguments: object) -> KernelSource:
    file = f"ops/depthwise/kernels/{name}.cuh"
    return packaged_kernel(file, name, conv_type(p), *arguments, *["int"] * bool(p.ids))


def tiled_launch(
    source: KernelSource,
    p: Problem,
    *,
    threads: int,
    pieces_per_block: int,
    tiles: int,
    channels: int,
    lanes: int = 1,
    phases: int = 1,
    shared: int = 0,
) -> Launch | None:
    """A launch over lanes x phases x tiles x channels x batch pieces, or None if there are too many."""
    axes = (lanes, phases, tiles, channels)
    count = math.prod(axes) * p.y.shape[0]
    if max(count, p.y.shape[1]) >= DIVISOR_LIMIT:
        return None
    tiling = Tiling(count, *map(Divisor, (*axes, p.multiplier)))
    grid = grids.covering(count, pieces_per_block)
    return Launch(source, grid, (threads, 1, 1), POINTERS + bool(p.ids), (Geometry(p), tiling), shared)
