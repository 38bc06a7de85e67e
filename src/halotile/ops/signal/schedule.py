"""Rows that are interleaved in memory, and the host's side of kernels/schedule.cuh."""

import ctypes
import math
from typing import NamedTuple

from halotile.ops.common.indexing import DIVISORS, divisor
from halotile.ops.signal.arguments import FOLDER, Job
from halotile.runtime.structs import Struct

SCHEDULE = Struct(f"{FOLDER}/schedule.cuh", "Schedule", Divisor=DIVISORS[32])
_SECTOR_BYTES = 32
_SECTORS_PER_MICROSECOND = 4e4  # On an H100, for those that a block uses only a part of.


class Channels(NamedTuple):
    """``extent`` interleaved rows, whose numbers are ``apart`` apart. A sector holds ``sharing`` of them."""

    extent: int = 1
    apart: int = 1
    sharing: int = 1
    size: int = 0  # Of an element, in bytes.


def channels_of(job: Job) -> Channels:
    """Those of y, or else of x. To write a part of a sector costs more than to read one."""
    p, along = job.problem, job.shape[0]
    for strides, step, size in (
        ([abs(axis.y) for axis in p.axes], abs(along.y_step), p.y.dtype.size),
        ([abs(axis.x) for axis in p.axes], abs(along.x_step), p.x.dtype.size),
    ):
        if closer := [stride for stride in strides if 0 < stride < step]:
            closest = strides.index(min(closer))
            extent, apart = p.axes[closest].extent, math.prod(axis.extent for axis in p.axes[closest + 1 :])
            return Channels(extent, apart, min(extent, max(_SECTOR_BYTES // (min(closer) * size), 1)), size)
    return Channels()


def wasted_microseconds(job: Job, columns: int) -> float:
    """For blocks that take only so many of the rows in a sector."""
    p, channels = job.problem, channels_of(job)
    sectors = p.rows * p.y.length * channels.size / _SECTOR_BYTES * channels.sharing / columns
    return sectors / _SECTORS_PER_MICROSECOND if channels.sharing > columns else 0


def schedule(job: Job, rows: range, transforms: int, filters_at: int) -> ctypes.Structure:
    extent, apart, *_ = channels_of(job)
    if rows.start % apart or len(rows) % (extent * apart):
        extent, apart = len(rows), 1  # Whichever of them are interleaved then go side by side.
    return SCHEDULE(
        transforms=divisor(transforms), channels=divisor(extent), apart=divisor(apart),
        turns=len(rows) * transforms, filters_at=filters_at,
    )  # fmt: skip
