"""The three-pass FFT of kernels/long.cuh, at any rank: its launches, and its times on an H100."""

from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.signal import gpu_marks
from halotile.ops.signal.arguments import FOLDER, Job
from halotile.ops.signal.problem import Problem, exact_limit
from halotile.ops.signal.schedule import SCHEDULE, schedule, wasted_microseconds
from halotile.ops.signal.tiling import Cut, Partitioning, Tiling, tilings
from halotile.ops.signal.transforms import (
    POINTS,
    chunks,
    cost_of_type,
    exchange_bytes,
    filters_of,
    parts,
    point_bytes,
    resident,
)
from halotile.plan import grids
from halotile.runtime.structs import Struct

_SIZE_BITS = range(14, 25)
_COLUMN_TILE, _COLUMN_BLOCKS, _ROW_THREADS_PER_SM = 8192, 2, 512
_POINTS_PER_MICROSECOND, _OUTPUTS_PER_MICROSECOND, _ROUND_MICROSECONDS = 8.6e4, 2.6e5, 9
_HEIGHT_THAT_DOUBLES = 680  # An output's time grows with the height, since a block writes shorter runs.
_MOST_LISTED, _TALLEST = 4, 2048
_ROUND = Struct(f"{FOLDER}/long.cuh", "Round", Schedule=SCHEDULE)


class Long(NamedTuple):
    """``rows`` rows go together, or else one row's transforms go ``together`` at a time."""

    microseconds: float
    tiling: Tiling
    row: int  # The points in a row of a transform's matrix.
    rows: int
    together: int

    @property
    def name(self) -> str:
        partitions = self.tiling.partitions
        return f"three-pass FFT {self.size}" + (f" in {partitions} partitions" if partitions > 1 else "")

    @property
    def size(self) -> int:
        return self.tiling.size

    @property
    def exact_limit(self) -> float:
        return exact_limit(self.size, self.tiling.taps)

    def unguarded_outputs(self, p: Problem) -> int:
        (cut,) = self.tiling.cuts
        return p.y.length if cut.skips else parts(p) * cut.step

    def areas(self, job: Job) -> dict[str, int]:
        """The bytes for each part of the scratch memory."""
        p = job.problem
        filter_points = self.size if p.sum.is_complex else self.size // 2 + self.row
        carries = self.tiling.partitions > 1 and p.y.dtype.is_inexact and p.y.dtype is not p.sum
        return {
            "signals_at": self.rows * self.together * self.size * point_bytes(p),
            "filters_at": min(self.rows, p.filters) * filter_points * point_bytes(p),
            "carried_at": self.rows * p.y.length * p.sum.size if carries else 0,
            "marks_at": gpu_marks.scratch_bytes(job, self.rows),
        }

    def scratch(self, job: Job) -> int:
        return sum(self.areas(job).values()) + 1024

    def add_to(self, job: Job) -> None:
        p, tiling, height = job.problem, self.tiling, self.size // self.row
        row_bits, row_threads = self.row.bit_length() - 1, self.row // POINTS
        in_columns, in_rows = resident(p, _COLUMN_BLOCKS), resident(p, _ROW_THREADS_PER_SM // row_threads)
        forward, restore = job.kernels(
            "long",
            ("transform_columns", tiling.cuda_type, in_columns),
            ("restore_columns", tiling.cuda_type, tiling.partitions > 1, in_columns),
        )
        (multiply,) = job.kernels("long", ("multiply_rows", row_bits, in_rows))
        areas = {name: job.plan.reserve(size) for name, size in self.areas(job).items()}
        filters_at = areas.pop("filters_at")
        cuts, every_transform = tiling.struct, range(ceil_div(tiling.tiles, parts(p)))

        def add_round(rows: range, partition: int, transforms: range) -> None:
            count, filters = len(rows) * len(transforms), 0 if transforms.start else filters_of(p, rows)
            # A block transforms the filter's row anew, so it takes as many segments as leave the GPU full.
            per_block = ceil_div(count, min(max(job.gpu.sms * in_rows // height, 1), count))
            this = _ROUND(
                height_bits=height.bit_length() - 1, row_bits=row_bits, first_transform=transforms.start,
                schedule=schedule(job, rows, len(transforms), filters_at), per_block=per_block,
                partition=partition, **areas,
            )  # fmt: skip
            threads, shared = _COLUMN_TILE // POINTS, exchange_bytes(_COLUMN_TILE)
            grid = grids.covering((count + filters) * self.size, _COLUMN_TILE)
            job.launch(forward, grid, threads, this, cuts, rows=rows, shared=shared)
            grid = grids.covering(ceil_div(count, per_block) * height)
            job.launch(multiply, grid, row_threads, this, rows=rows, shared=_row_shared(p, self.row))
            grid = grids.covering(count * self.size, _COLUMN_TILE)
            job.launch(restore, grid, threads, this, cuts, rows=rows, shared=shared)

        for rows in chunks(range(p.rows), self.rows):
            with gpu_marks.marking(job, rows, areas["marks_at"]):
                for partition in range(tiling.partitions):
                    for transforms in chunks(every_transform, self.together):
                        add_round(rows, partition, transforms)


def candidates(job: Job) -> list[Long]:
    """The quickest few sizes that the scratch memory has room for."""
    p, found = job.problem, []
    for bits in _SIZE_BITS:
        if 1 << bits > _TALLEST * _row(job, 1 << bits):
            break
        cut_up = tilings(job.shape, 1 << bits, Partitioning(_cost_of_cut, may_skip=p.y.dtype.is_inexact))
        if best := min(cut_up, key=lambda tiling: _points(p, tiling), default=None):
            found.append(_estimate(job, best))
            if best.tiles == best.partitions == 1:
                break
    affordable = sorted(way for way in found if way.scratch(job) <= job.scratch_budget)
    return affordable[:_MOST_LISTED] or found[:1]


def _row_shared(p: Problem, row: int) -> int:
    return row * point_bytes(p) + exchange_bytes(row)


def _row(job: Job, size: int) -> int:
    """A column has at least 16 points. Tall ones leave a block few columns, and so short runs of memory."""
    p = job.problem
    if size > 1024 * 4096 and point_bytes(p) == 8 and _row_shared(p, 8192) <= job.gpu.shared_per_block:
        return 8192
    return 4096 if size >= POINTS * 4096 else 1024


def _cost_of_cut(cut: Cut) -> float:
    """A partition's own transform counts as a tile's. An odd tile may be left without a partner."""
    return cut.partitions * (cut.tiles + 1 + cut.tiles % 2 * 0.75)


def _points(p: Problem, tiling: Tiling) -> float:
    """For one row. A filter's transform is half the work of a signal's, and carried sums are a sixth."""
    transforms = ceil_div(tiling.tiles, parts(p)) + 0.5
    return tiling.partitions * transforms * tiling.size + (tiling.partitions - 1) * p.y.length / 6


def _estimate(job: Job, tiling: Tiling) -> Long:
    p, size, budget = job.problem, tiling.size, job.scratch_budget
    transforms, row = ceil_div(tiling.tiles, parts(p)), _row(job, size)
    least, whole = (Long(0, tiling, row, 1, together).scratch(job) for together in (1, transforms))
    rows = min(max(budget // whole, 1), p.rows)
    together = min(max((budget - least) // (size * point_bytes(p)) + 1, 1), transforms)
    rounds = tiling.partitions * ceil_div(transforms, together)
    writing = tiling.partitions * tiling.outputs * (1 + size / row / _HEIGHT_THAT_DOUBLES)
    each = _points(p, tiling) / _POINTS_PER_MICROSECOND + writing / _OUTPUTS_PER_MICROSECOND
    time = p.rows * each * cost_of_type(p) + tiling.partitions * wasted_microseconds(job, 1)
    time += ceil_div(p.rows, rows) * (gpu_marks.MICROSECONDS + _ROUND_MICROSECONDS * rounds)
    return Long(time, tiling, row, rows, together)
