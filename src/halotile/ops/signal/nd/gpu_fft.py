"""The FFTs along several axes: tiles that fit a block (kernels/tiles.cuh), or the three-pass FFT."""

import math
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.filters import problem as filters
from halotile.ops.signal import gpu_exact, gpu_long, gpu_marks, gpu_partitions, problem
from halotile.ops.signal.arguments import Job, SampleAxis
from halotile.ops.signal.teams import Team, teams
from halotile.ops.signal.tiling import Tiling, tilings
from halotile.ops.signal.transforms import Way, chunks, parts
from halotile.runtime.plans import Candidate, Plan


class Tiles(NamedTuple):
    microseconds: float
    team: Team
    tiling: Tiling

    @property
    def name(self) -> str:
        return f"FFT of tiles {self.team.label}"

    @property
    def exact_limit(self) -> float:
        return problem.exact_limit(self.team.size, self.tiling.taps)

    def unguarded_outputs(self, p: problem.Problem) -> int:
        return parts(p) * self.tiling.cuts[0].step

    def add_to(self, job: Job) -> None:
        p, team, types = job.problem, self.team, (self.tiling.cuda_type, self.team.cuda_type)
        main = "correlate_tiles", *types, team.own_filter, team.blocks_per_sm(job)
        kernels = job.kernels("tiles", main, *([] if team.own_filter else [("transform_taps", *types)]))
        together, tiling = _rows_together(job, team, self.tiling), self.tiling.struct
        filters_at = team.reserve_filters(job, together)
        marks_at = job.plan.reserve(gpu_marks.scratch_bytes(job, together))
        for rows in chunks(range(p.rows), together):
            with gpu_marks.marking(job, rows, marks_at):
                transforms = ceil_div(self.tiling.tiles, parts(p))
                team.launch(job, kernels, rows, transforms, filters_at, tiling, marks_at)


def candidates(plan: Plan, p: filters.Problem) -> list[Candidate]:
    """For a correlation: one filter in a device array, and boundaries of zeros. There may be none."""
    job = _job_of(plan, p)
    if job is None:
        return []
    in_floats = gpu_exact.in_floats(job)
    ways: list[Way] = [
        *_in_tiles(in_floats),
        *gpu_long.candidates(in_floats),
        *gpu_partitions.candidates(in_floats),
    ]
    return [gpu_exact.candidate(job, way) for way in ways]


def _rows_together(job: Job, team: Team, tiling: Tiling) -> int:
    return team.rows_together(job, tiling.tiles, gpu_marks.scratch_bytes(job, 1))


def _in_tiles(job: Job) -> list[Tiles]:
    p, found = job.problem, []

    def work(tiling: Tiling) -> float:
        return ceil_div(tiling.tiles, parts(p)) * tiling.loading_weight

    able = [team for team in teams(job) if team.size >= max(p.h.length, 512)]
    best = {
        size: min(tilings(job.shape, size), key=work, default=None) for size in {team.size for team in able}
    }
    for team in able:
        if tiling := best[team.size]:
            launches = ceil_div(p.rows, _rows_together(job, team, tiling))
            time = team.microseconds(job, ceil_div(tiling.tiles, parts(p)), launches, tiling.loading_weight)
            found.append(Tiles(time + launches * gpu_marks.MICROSECONDS, team, tiling))
    return found


def _job_of(plan: Plan, p: filters.Problem) -> Job | None:
    assert plan.gpu
    x, h, y = p.x, p.filter.h, p.y
    windows = {a: window for a, window in enumerate(p.filter.windows) if window}
    batch = problem.batch_axes(p)
    if len(batch) > problem.MAX_BATCH_AXES or not (x.size and y.size):
        return None
    # Lines lie along the axis on which x is densest.
    order = sorted(windows, key=lambda a: (x.step(a) == 0, abs(x.step(a))))
    axes = tuple(
        SampleAxis(
            x.shape[a], windows[a].taps, -windows[a].left, y.shape[a], x.step(a), h.step(a), y.step(a, 1)
        )
        for a in order
    )
    along = axes[0]
    flat = problem.Problem(
        x=problem.Operand(x.dtype, math.prod(axis.length for axis in axes), along.x_step, 0, p.conjugates_x),
        h=problem.Operand(h.dtype, p.filter.taps, along.h_step, 0, p.conjugates_h),
        y=problem.Operand(y.dtype, math.prod(axis.count for axis in axes), along.y_step),
        first=0, axes=batch, is_swapped=False, method="fft", normalize=False, sum=p.sum,
    )  # fmt: skip
    return Job(flat, plan.gpu, plan, (p.x_at, p.filter.at, p.y_at), sample_axes=axes)
