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

_COST_OF_ROUNDS = 3.5
_COST_OF_A_PAIR = 0.55  # Beyond its filter's transform.


class Fused(NamedTuple):
    microseconds: float
    team: Team
    taps: int
    transforms: int  # For one row.
    in_pairs: bool = False  # Whether a whole row shares one transform with its filter: kernels/pairs.cuh.

    @property
    def name(self) -> str:
        return f"{'correlate_pairs' if self.in_pairs else 'overlap_save'} {self.team.label}"

    @property
    def exact_limit(self) -> float:
        return exact_limit(self.team.size, self.taps)

    def unguarded_outputs(self, p: Problem) -> int:
        return 0

    def add_to(self, job: Job) -> None:
        team = self.team
        blocks = team.blocks_per_sm(job)
        if self.in_pairs:
            kernels = job.kernels("pairs", ("correlate_pairs", team.cuda_type, blocks))
        else:
            preparing = [] if team.own_filter else [("prepare_filter", team.cuda_type)]
            kernels = job.kernels(
                "fused", ("overlap_save", team.cuda_type, team.own_filter, blocks), *preparing
            )
        together = team.rows_together(job, self.transforms)
        filters_at = team.reserve_filters(job, together)
        for rows in chunks(range(job.problem.rows), together):
            team.launch(job, kernels, rows, self.transforms, filters_at)


def candidates(job: Job) -> Sequence[Way]:
    taps = job.problem.h.length
    if taps > MAX_GUARDED_TAPS:
        return [*gpu_long.candidates(job), *gpu_partitions.candidates(job)]
    ways = [_fused(job, team) for team in teams(job) if team.size > taps]
    pairs = [way for way in ways if _fits_with_its_filter(job.problem, way)]
    return [*ways, *(_in_pairs(job, way) for way in pairs)]


def _fused(job: Job, team: Team) -> Fused:
    p = job.problem
    transforms = ceil_div(p.y.length, parts(p) * (team.size - p.h.length + 1))
    launches = ceil_div(p.rows, team.rows_together(job, transforms))
    weight = 1 if _has_quick_test(p, team) or not p.y.dtype.is_inexact else _COST_OF_ROUNDS
    return Fused(team.microseconds(job, transforms, launches, weight), team, p.h.length, transforms)


def _in_pairs(job: Job, way: Fused) -> Fused:
    return way._replace(microseconds=way.team.microseconds(job, 1, 1, _COST_OF_A_PAIR), in_pairs=True)


def _has_quick_test(p: Problem, team: Team) -> bool:
    run = min(team.size // POINTS, WARP)
    return p.h.length >= 2 * run - 1


def _fits_with_its_filter(p: Problem, way: Fused) -> bool:
    """Lags that differ by the size share a point of the transform, so the others must have no terms."""
    size, last = way.team.size, p.first + p.y.length - 1
    is_real = p.y.dtype.is_inexact and not p.sum.is_complex
    fits = max(p.x.length, p.y.length) <= size and p.first + size >= p.x.length and last - size <= -p.h.length
    return is_real and fits and way.team.own_filter and way.transforms == 1 and _has_quick_test(p, way.team)
