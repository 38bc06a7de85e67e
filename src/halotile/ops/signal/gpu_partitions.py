"""The FFT for few outputs and many taps, at any rank. See kernels/partitions.cuh."""

from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.signal import gpu_marks
from halotile.ops.signal.arguments import FOLDER, Job, shape_struct
from halotile.ops.signal.gpu_direct import LAUNCH_MICROSECONDS
from halotile.ops.signal.problem import Problem, exact_limit
from halotile.ops.signal.teams import Team
from halotile.ops.signal.tiling import Partitioning, Tiling, tilings
from halotile.ops.signal.transforms import (
    STRIDING_THREADS,
    chunks,
    cost_of_type,
    parts,
    resident,
)
from halotile.plan import grids
from halotile.runtime.gpus import WARP
from halotile.runtime.structs import Struct

_TEAMS = Team(12, 0, own_filter=True), Team(13, 0, own_filter=True)
_THREADS_PER_SM = 512  # The sums take another 32 registers.
_POINTS_PER_MICROSECOND = {4096: 1.9e5, 8192: 1.35e5}  # On an H100, for the two transforms of a partition.
_SHARES = Struct(f"{FOLDER}/partitions.cuh", "Shares")


class Partitions(NamedTuple):
    """``rows`` rows go together, and ``shares`` blocks share the partitions of each tile."""

    microseconds: float
    team: Team
    tiling: Tiling
    rows: int
    shares: int

    @property
    def name(self) -> str:
        return f"FFT of partitions {self.team.size}"

    @property
    def exact_limit(self) -> float:
        return exact_limit(self.team.size, self.tiling.taps) / self.tiling.partitions

    def unguarded_outputs(self, p: Problem) -> int:
        return self.tiling.cuts[0].step

    def add_to(self, job: Job) -> None:
        p, team, tiling = job.problem, self.team, self.tiling
        main, add = job.kernels(
            "partitions",
            ("sum_partitions", tiling.cuda_type, team.cuda_type, _blocks_per_sm(p, team)),
            ("add_shares", len(job.shape)),
        )
        sums_at = job.plan.reserve(self.rows * self.shares * p.y.length * p.sum.size)
        marks_at = job.plan.reserve(gpu_marks.scratch_bytes(job, self.rows))
        split = _SHARES(
            tiles=tiling.tiles, partitions=tiling.partitions, shares=self.shares,
            sums_at=sums_at, marks_at=marks_at,
        )  # fmt: skip
        lanes = WARP if self.shares >= WARP else 1
        for rows in chunks(range(p.rows), self.rows):
            with gpu_marks.marking(job, rows, marks_at):
                grid = grids.covering(len(rows) * self.shares * tiling.tiles)
                job.launch(main, grid, team.threads, split, tiling.struct, rows=rows, shared=team.shared(p))
                grid = grids.striding(job.gpu, len(rows) * p.y.length * lanes, STRIDING_THREADS)
                job.launch(add, grid, STRIDING_THREADS, split, shape_struct(job.shape), lanes, rows=rows)


def candidates(job: Job) -> list[Partitions]:
    p, found = job.problem, []
    for team in _TEAMS:
        if team.fits(job) and p.h.length > team.size // 4:
            cut_up = tilings(job.shape, team.size, Partitioning(lambda cut: cut.tiles * cut.partitions))
            if best := min(cut_up, key=lambda tiling: _work(p, tiling), default=None):
                found.append(_estimate(job, team, best))
    return [way for way in found if p.y.length * p.sum.size <= job.scratch_budget]


def _blocks_per_sm(p: Problem, team: Team) -> int:
    return resident(p, _THREADS_PER_SM // team.threads)


def _work(p: Problem, tiling: Tiling, shares: int = 1) -> float:
    """Of one share of a row. The transform back is half as much as a partition's two."""
    return tiling.tiles * (ceil_div(tiling.partitions, parts(p) * shares) + 0.5) * tiling.loading_weight


def _estimate(job: Job, team: Team, tiling: Tiling) -> Partitions:
    p, full = job.problem, job.gpu.sms * _blocks_per_sm(job.problem, team)
    sum_bytes = p.y.length * p.sum.size
    most = min(ceil_div(tiling.partitions, parts(p)), job.scratch_budget // 2 // (p.rows * sum_bytes))
    shares = max(min(full // (p.rows * tiling.tiles), most), 1)
    rows = min(max(job.scratch_budget // (shares * sum_bytes + gpu_marks.scratch_bytes(job, 1)), 1), p.rows)
    waves = ceil_div(rows * shares * tiling.tiles, full)
    points = waves * full * _work(p, tiling, shares) / tiling.tiles * team.size * cost_of_type(p)
    points += rows * p.y.length  # For adding the shares.
    time = points / _POINTS_PER_MICROSECOND[team.size] + gpu_marks.MICROSECONDS + 2 * LAUNCH_MICROSECONDS
    return Partitions(time * ceil_div(p.rows, rows), team, tiling, rows, shares)
