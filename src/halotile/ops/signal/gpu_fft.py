"""The FFTs along one axis. See kernels/fused.cuh."""

from collections.abc import Sequence
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.signal import gpu_long, gpu_partitions
from halotile.ops.signal.arguments import Job
from halotile.ops.signal.problem import MAX_GUARDED_TAPS, Problem, exact_limit
from halotile.ops.signal.teams import Team, teams
from halotile.ops.signal.transforms import POINTS, Way, chunks, parts
from halotile.runtime.gpus import WARP

_COST_OF_ROUNDS = 3


class Fused(NamedTuple):
    microseconds: float
    team: Team
    taps: int
    transforms: int  # For one row.

    @property
    def name(self) -> str:
        return f"overlap_save {self.team.label}"

    @property
    def exact_limit(self) -> float:
        return exact_limit(self.team.size, self.taps)

    def unguarded_outputs(self, p: Problem) -> int:
        return 0

    def add_to(self, job: Job) -> None:
        team = self.team
        main = "overlap_save", team.cuda_type, team.own_filter, team.blocks_per_sm(job)
        kernels = job.kernels(
            "fused", main, *([] if team.own_filter else [("prepare_filter", team.cuda_type)])
        )
        together = team.rows_together(job, self.transforms)
        filters_at = team.reserve_filters(job, together)
        for rows in chunks(range(job.problem.rows), together):
            team.launch(job, kernels, rows, self.transforms, filters_at)


def candidates(job: Job) -> Sequence[Way]:
    taps = job.problem.h.length
    if taps > MAX_GUARDED_TAPS:
        return [*gpu_long.candidates(job), *gpu_partitions.candidates(job)]
    return [_fused(job, team) for team in teams(job) if team.size > taps]


def _fused(job: Job, team: Team) -> Fused:
    p = job.problem
    transforms = ceil_div(p.y.length, parts(p) * (team.size - p.h.length + 1))
    run = min(team.size // POINTS, WARP)
    has_quick_test = p.h.length >= 2 * run - 1 or not p.y.dtype.is_inexact
    launches = ceil_div(p.rows, team.rows_together(job, transforms))
    time = team.microseconds(job, transforms, launches, 1 if has_quick_test else _COST_OF_ROUNDS)
    return Fused(time, team, p.h.length, transforms)
