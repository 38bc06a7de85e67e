"""The launches round an FFT's that give NaNs, infinities and unreached outputs their values.

See kernels/nonfinite.cuh.
"""

import contextlib
import math
from collections.abc import Iterator

from halotile.ops.common.indexing import ceil_div
from halotile.ops.signal.arguments import FOLDER, Job, SampleAxis, shape_struct
from halotile.ops.signal.transforms import STRIDING_THREADS, filters_of
from halotile.plan import grids
from halotile.runtime.gpus import WARP
from halotile.runtime.structs import Struct

MICROSECONDS = 4  # For their launches, which do nothing with finite data.
_AREA = Struct(f"{FOLDER}/bitmaps.cuh", "MarkArea")


def scratch_bytes(job: Job, rows: int) -> int:
    return _marks_bytes(job, rows) + 4 * 2 * rows * sum(_merged_words(job)) if _has_floats(job) else 0


@contextlib.contextmanager
def marking(job: Job, rows: range, marks_at: int) -> Iterator[None]:
    """The transforms of these rows are added inside."""
    p, axes, (x_words, h_words) = job.problem, _axes(job), _plane_words(job)
    x_merged, h_merged = _merged_words(job)
    area = _AREA(
        at=marks_at, x_words=x_words, h_words=h_words, filters=filters_of(p, rows),
        merged_at=marks_at + _marks_bytes(job, len(rows)), x_merged=x_merged, h_merged=h_merged,
    )  # fmt: skip
    names = ["clear_marks", "find_marks", "apply_marks", *(["merge_sheets"] if len(axes) > 2 else [])]

    def launch(name: str, threads: int) -> None:
        together = names if name in names else [name]
        kernel = job.kernels("nonfinite", *((own, len(axes)) for own in together))[together.index(name)]
        grid = grids.striding(job.gpu, threads, STRIDING_THREADS)
        job.launch(kernel, grid, STRIDING_THREADS, shape_struct(axes), area, rows=rows)

    if _has_floats(job):
        launch("clear_marks", len(rows) * x_words // 8)
    yield
    if _has_floats(job):
        launch("find_marks", len(rows) * x_words * WARP // min(ceil_div(axes[0].length, 32), WARP))
        if "merge_sheets" in names:
            launch("merge_sheets", len(rows) * x_merged)
        launch("apply_marks", len(rows) * p.y.length // axes[0].count * ceil_div(axes[0].count, 1024) * WARP)
    if p.y.dtype.is_inexact and any(axis.has_unreached_outputs for axis in axes):
        launch("clear_unreached", len(rows) * p.y.length)


def _has_floats(job: Job) -> bool:
    return job.problem.x.dtype.is_inexact or job.problem.h.dtype.is_inexact


def _axes(job: Job) -> tuple[SampleAxis, ...]:
    """Bitmaps have their lines along the fastest axis, unless that is too short to fill their words."""
    return tuple(sorted(job.shape, key=lambda axis: -min(axis.length, 128)))


def _marks_bytes(job: Job, rows: int) -> int:
    x_words, h_words = _plane_words(job)
    words = 2 * (rows * x_words + min(rows, job.problem.filters) * h_words)
    return 4 * (2 + words + 3 * (words // 32 + 1))


def _merged_words(job: Job) -> tuple[int, int]:
    if len(job.shape) < 3:
        return 0, 0
    along, across, *others = _axes(job)
    sheets = math.prod(axis.count for axis in others)
    return ceil_div(along.length, 32) * across.length * sheets, ceil_div(
        along.taps, 32
    ) * across.taps * sheets


def _plane_words(job: Job) -> tuple[int, int]:
    along, *others = _axes(job)
    return (
        ceil_div(along.length, 32) * math.prod(axis.length for axis in others),
        ceil_div(along.taps, 32) * math.prod(axis.taps for axis in others),
    )
