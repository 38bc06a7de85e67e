"""The FFT kernels: their launches, and their times as measured on an H100."""

from collections.abc import Iterator
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.signal.arguments import FOLDER, Job
from halotile.ops.signal.gpu_direct import LAUNCH_MICROSECONDS
from halotile.ops.signal.problem import MAX_GUARDED_TAPS, Problem
from halotile.plan import grids
from halotile.runtime.structs import Struct

_POINTS = 16  # A thread's.
_ROW, _COLUMN_TILE = 4096, 8192
_HEIGHT_BITS = range(4, 12)
_FUSED_BLOCKS = {12: 3, 13: 2}  # Resident ones, in float32, by the bits of the size.
_ROW_BLOCKS, _COLUMN_BLOCKS = 2, 2
_FUSED_POINTS_PER_MICROSECOND = {12: 2.7e5, 13: 1.7e5}
_LONG_POINTS_PER_MICROSECOND = 5.7e4
_STRIDING_THREADS, _MOST_LISTED = 256, 4


def _point_bytes(p: Problem) -> int:
    return p.sum.size * _segments_per_transform(p)


def _segments_per_transform(p: Problem) -> int:
    return 1 if p.sum.is_complex else 2


def _exchange_bytes(points: int) -> int:
    return points * 17 // 2


def _resident(p: Problem, in_float32: int) -> int:
    return in_float32 if _point_bytes(p) == 8 else 1


def _chunks(whole: range, size: int) -> Iterator[range]:
    return (whole[start : start + size] for start in range(0, len(whole), size))


class Fused(NamedTuple):
    microseconds: float
    size: int
    tiles: int
    partitions: int = 1

    @property
    def name(self) -> str:
        return f"overlap_save {self.size}"

    def unguarded_outputs(self, p: Problem) -> int:
        return 0

    def add_to(self, job: Job) -> None:
        p, bits = job.problem, self.size.bit_length() - 1
        prepare, main = job.kernels(
            "fused", ("prepare_filter", bits), ("overlap_save", bits, _resident(p, _FUSED_BLOCKS[bits]))
        )
        each, sharing = self.size * _point_bytes(p) + 32, p.rows // p.filters
        held = min(max(job.scratch_budget // each, 1), p.filters)
        offset, threads, shared = (
            job.plan.reserve(held * each),
            self.size // _POINTS,
            _exchange_bytes(self.size),
        )
        for rows in _chunks(range(p.rows), held * sharing):
            job.launch(
                prepare, grids.covering(len(rows) // sharing), threads, offset, rows=rows, shared=shared
            )
            grid = grids.covering(len(rows) * self.tiles)
            job.launch(main, grid, threads, offset, self.tiles, rows=rows, shared=shared)


def _fused(job: Job, bits: int) -> Fused:
    p, size = job.problem, 1 << bits
    tiles = ceil_div(p.y.length, _segments_per_transform(p) * (size - p.h.length + 1))
    rounds = ceil_div(p.filters * size * _point_bytes(p), max(job.scratch_budget, 1))
    points = (p.rows * tiles + p.filters / 2) * size * (_point_bytes(p) / 8) ** 1.5
    points *= 3 if p.h.length < 63 else 1  # Too short for the quick test of a segment.
    return Fused(points / _FUSED_POINTS_PER_MICROSECOND[bits] + 5 * LAUNCH_MICROSECONDS * rounds, size, tiles)


_ROUND = Struct(f"{FOLDER}/long.cuh", "Round")


class Long(NamedTuple):
    """``rows`` rows go together, or else one row's transforms go ``together`` at a time."""

    microseconds: float
    size: int
    partitions: int
    transforms: int  # For one row.
    rows: int
    together: int

    @property
    def name(self) -> str:
        return f"three-pass FFT {self.size}" + (
            f" in {self.partitions} partitions" if self.partitions > 1 else ""
        )

    def unguarded_outputs(self, p: Problem) -> int:
        """Those of one transform, whose errors all follow its loudest sample."""
        return _segments_per_transform(p) * (self.size - ceil_div(p.h.length, self.partitions) + 1)

    def areas(self, p: Problem) -> tuple[int, int, int, int]:
        """The bytes for the signals, the filters and the carried sums, and the words of marks."""
        filters, point = min(self.rows, p.filters), _point_bytes(p)
        filter_points = self.size if p.sum.is_complex else self.size // 2 + _ROW
        carried = self.rows * p.y.length * p.sum.size * (self.partitions > 1)
        words = ceil_div(self.rows * p.x.length + filters * p.h.length, 32)
        return self.rows * self.together * self.size * point, filters * filter_points * point, carried, words

    def scratch(self, p: Problem) -> int:
        *sizes, words = self.areas(p)
        return sum(sizes) + _mark_bytes(words) + 1024

    def add_to(self, job: Job) -> None:
        p, height, sharing = job.problem, self.size // _ROW, job.problem.rows // job.problem.filters
        in_columns, in_rows = _resident(p, _COLUMN_BLOCKS), _resident(p, _ROW_BLOCKS)
        clear, forward, multiply, restore, apply = job.kernels(
            "long",
            ("clear_marks",),
            ("transform_columns", in_columns),
            ("multiply_rows", in_rows),
            ("restore_columns", in_columns),
            ("apply_marks",),
        )
        *sizes, words = self.areas(p)
        names = "signals_at", "filters_at", "carried_at", "marks_at"
        areas = {
            name: job.plan.reserve(size)
            for name, size in zip(names, (*sizes, _mark_bytes(words)), strict=True)
        }
        taps = ceil_div(p.h.length, self.partitions)
        marks = _ROUND.type(
            marks_at=areas["marks_at"], mark_words=words
        )  # The kernels for marks read no more.
        column_shared = _exchange_bytes(_COLUMN_TILE)
        row_shared = _ROW * _point_bytes(p) + _exchange_bytes(_ROW)

        def add_round(rows: range, partition: range, transforms: range) -> None:
            count = len(rows) * len(transforms)
            filters = 0 if transforms.start else (rows.stop - 1) // sharing - rows.start // sharing + 1
            # A block transforms the filter's row anew, so it takes as many segments as leave the GPU full.
            per_block = ceil_div(count, min(max(job.gpu.sms * in_rows // height, 1), count))
            this = _ROUND(
                height_bits=height.bit_length() - 1, step=self.size - taps + 1,
                first_transform=transforms.start, transforms=len(transforms), filters=filters,
                first_tap=partition.start, taps=len(partition),
                is_first=partition.start == 0, is_last=partition.stop == p.h.length,
                per_block=per_block, mark_words=words, **areas,
            )  # fmt: skip
            for kernel, blocks, threads, shared in (
                (forward, (count + filters) * height // 2, _COLUMN_TILE // _POINTS, column_shared),
                (multiply, ceil_div(count, per_block) * height, _ROW // _POINTS, row_shared),
                (restore, count * height // 2, _COLUMN_TILE // _POINTS, column_shared),
            ):
                job.launch(kernel, grids.covering(blocks), threads, this, rows=rows, shared=shared)

        for rows in _chunks(range(p.rows), self.rows):
            job.launch(clear, grids.striding(job.gpu, words, _STRIDING_THREADS), _STRIDING_THREADS, marks)
            for partition in _chunks(range(p.h.length), taps):
                for transforms in _chunks(range(self.transforms), self.together):
                    add_round(rows, partition, transforms)
            grid = grids.striding(job.gpu, len(rows) * p.y.length, _STRIDING_THREADS)
            job.launch(apply, grid, _STRIDING_THREADS, marks, rows=rows)


def _mark_bytes(words: int) -> int:
    return 4 * (1 + words + 3 * (words // 32 + 1))


def _long(job: Job, height_bits: int, partitions: int) -> Long:
    p, size, budget = job.problem, _ROW << height_bits, job.scratch_budget
    step = size - ceil_div(p.h.length, partitions) + 1
    transforms = ceil_div(p.y.length, _segments_per_transform(p) * step)
    least, whole = (Long(0, size, partitions, transforms, 1, n).scratch(p) for n in (1, transforms))
    rows = min(max(budget // whole, 1), p.rows)
    together = min(max((budget - least) // (size * _point_bytes(p)) + 1, 1), transforms)
    rounds = ceil_div(p.rows, rows) * partitions * ceil_div(transforms, together)
    # Tall transforms leave a block few columns, and so short runs of memory.
    points = (
        p.rows
        * partitions
        * (transforms + 0.5)
        * size
        * _point_bytes(p)
        / 8
        * (1 + 2.0 ** (height_bits - 13))
    )
    points += p.rows * (partitions - 1) * p.y.length / 6
    time = points / _LONG_POINTS_PER_MICROSECOND + LAUNCH_MICROSECONDS * (2 + 6 * rounds)
    return Long(time, size, partitions, transforms, rows, together)


def candidates(job: Job) -> list[Fused | Long]:
    p = job.problem
    if p.h.length <= MAX_GUARDED_TAPS:
        return [_fused(job, bits) for bits in _FUSED_BLOCKS if 1 << bits > p.h.length]
    found = []
    for bits in _HEIGHT_BITS:
        size = _ROW << bits
        # Partitions that fill the transform, that leave half of it, and that leave room for all outputs.
        room = (1, size // 4, size // 2, min(ceil_div(p.y.length, _segments_per_transform(p)), size // 2))
        found += [_long(job, bits, n) for n in {ceil_div(p.h.length, size - step + 1) for step in room}]
    affordable = sorted(way for way in found if way.scratch(p) <= job.scratch_budget)
    return [*affordable[:_MOST_LISTED]] or [min(found, key=lambda way: (way.size, way.microseconds))]
