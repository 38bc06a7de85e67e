"""Transforms that fit in a block: the host's side of kernels/team.cuh, with its times on an H100."""

import ctypes
import math
from collections.abc import Iterator
from typing import NamedTuple

from halotile.ops.common.indexing import DIVISOR_LIMIT, ceil_div, round_up
from halotile.ops.signal.arguments import Job
from halotile.ops.signal.problem import Problem
from halotile.ops.signal.schedule import channels_of, schedule, wasted_microseconds
from halotile.ops.signal.transforms import (
    POINTS,
    cost_of_type,
    exchange_bytes,
    filters_of,
    point_bytes,
)
from halotile.plan import grids
from halotile.runtime.sources import KernelSource

_SIZE_BITS, _BLOCK_BITS = range(7, 14), range(9, 14)
_STATIC_SHARED, _MOST_COLUMNS = 8192, 8
_PREPARING_MICROSECONDS = 1.5
# Against a transform forth and back: a filter's, and one whose rows are interleaved.
_COST_OF_A_FILTER, _COST_OF_COLUMNS = 0.6, 1.15
# So that everyday calls share a few kernels, the others must save this much.
_UNCOMMON_MICROSECONDS = 3


class _Speed(NamedTuple):
    """Blocks load, transform and store by turns, and the fewer an SM holds, the less those overlap."""

    points_per_microsecond: float
    bytes_per_microsecond: float
    least_microseconds: float


_SMALL_BLOCKS = _Speed(3e5, 6e6, 4.5)
_SPEEDS = {256: _Speed(3e5, 4.1e6, 5), 512: _Speed(2e5, 3.9e6, 8)}  # By the threads of a block.


class Team(NamedTuple):
    """A block holds 2**low transforms of 2**bits points."""

    bits: int
    low: int
    own_filter: bool  # Whether each transforms its filter too, in place of a launch that prepares them.

    @property
    def size(self) -> int:
        return 1 << self.bits

    @property
    def columns(self) -> int:
        return 1 << self.low

    @property
    def threads(self) -> int:
        return self.size * self.columns // POINTS

    @property
    def cuda_type(self) -> str:
        return f"halotile::Team<{self.bits}, {self.low}>"

    @property
    def label(self) -> str:
        columns = f" x {self.columns}" if self.low else ""
        return f"{self.size}{columns}" + (" with its filter" if self.own_filter else "")

    def filter_bytes(self, p: Problem) -> int:
        """A spectrum, and room for gaps in it or for what else a kernel keeps with it."""
        return (self.size + max(self.size // 16, POINTS)) * point_bytes(p)

    def shared(self, p: Problem) -> int:
        filters = self.columns * self.filter_bytes(p) if self.own_filter else 0
        return exchange_bytes(self.size * self.columns) + filters

    def fits(self, job: Job) -> bool:
        return self.shared(job.problem) + _STATIC_SHARED <= job.gpu.shared_per_block

    def blocks_per_sm(self, job: Job) -> int:
        """A thread has 80 registers, or 64 so that two of the largest blocks fit, or 128 for float64."""
        p = job.problem
        by_registers = max(768 // self.threads, 2) if point_bytes(p) == 8 else 512 // self.threads
        return max(min(by_registers, grids.blocks_per_sm(job.gpu, self.threads, 0, self.shared(p))), 1)

    def rows_together(self, job: Job, transforms: int, bytes_for_each: int = 0) -> int:
        """As many as the scratch memory has room for, and 32 bits can number the teams of."""
        p, budget = job.problem, job.scratch_budget
        sharing, filter_bytes = p.rows // p.filters, 0 if self.own_filter else self.filter_bytes(p)
        rows = min(p.rows, (DIVISOR_LIMIT - self.columns) // transforms)
        if each := filter_bytes + sharing * bytes_for_each:
            rows = min(
                rows, budget // each * sharing or (budget // bytes_for_each if bytes_for_each else sharing)
            )
        return max(rows, 1)

    def reserve_filters(self, job: Job, rows: int) -> int:
        p = job.problem
        sharing = p.rows // p.filters
        filters = min(ceil_div(rows, sharing) + (rows % sharing > 0), p.filters)
        return job.plan.reserve(
            0 if self.own_filter else round_up(filters, self.columns) * self.filter_bytes(p)
        )

    def launch(
        self,
        job: Job,
        kernels: list[KernelSource],
        rows: range,
        transforms: int,
        filters_at: int,
        *constants: ctypes.Structure | int,
    ) -> None:
        """The main kernel is the first. Unless it transforms its own filters, the second does."""
        p, order = job.problem, schedule(job, rows, transforms, filters_at)
        if not self.own_filter:
            grid, shared = grids.covering(filters_of(p, rows), self.columns), self.shared(p)
            job.launch(kernels[1], grid, self.threads, order, *constants, rows=rows, shared=shared)
        grid = grids.covering(len(rows) * transforms, self.columns)
        job.launch(kernels[0], grid, self.threads, order, *constants, rows=rows, shared=self.shared(p))

    def microseconds(self, job: Job, transforms: int, launches: int, weight: float) -> float:
        """For so many transforms a row, each ``weight`` times the work of a plain one."""
        p = job.problem
        filters = p.rows * transforms if self.own_filter else p.filters
        points = (p.rows * transforms * weight + filters * _COST_OF_A_FILTER) * self.size * cost_of_type(p)
        points *= _COST_OF_COLUMNS if self.columns > 1 and self.bits >= _BLOCK_BITS[0] else 1
        speed, moved = (
            _SPEEDS.get(self.threads, _SMALL_BLOCKS),
            p.rows * p.y.length * (p.x.dtype.size + p.y.dtype.size),
        )
        time = points / speed.points_per_microsecond + moved / speed.bytes_per_microsecond
        fixed = speed.least_microseconds + (0 if self.own_filter else _PREPARING_MICROSECONDS)
        rarity = 0 if self in _COMMON else _UNCOMMON_MICROSECONDS
        return math.hypot(time, wasted_microseconds(job, self.columns)) + fixed * launches + rarity


_COMMON = Team(11, 0, False), Team(12, 0, False), Team(13, 0, False), Team(11, 0, True)


def teams(job: Job) -> Iterator[Team]:
    """A block is at least a warp. It has more columns than that needs only for interleaved rows."""
    interleaved = min(channels_of(job).sharing, _MOST_COLUMNS)
    for bits in _SIZE_BITS:
        least = max(_BLOCK_BITS[0] - bits, 0)
        most = min((interleaved - 1).bit_length(), _BLOCK_BITS[-1] - bits)
        for low in range(least, max(least, most) + 1):
            for team in (Team(bits, low, False), Team(bits, low, True)):
                if team.fits(job):
                    yield team
