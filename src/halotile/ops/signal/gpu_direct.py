"""The direct sums: their launches, and their times as measured on an H100."""

from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.filters import gpu as filters
from halotile.ops.filters.problem import Problem as FilterProblem
from halotile.ops.signal.arguments import FOLDER, Job
from halotile.ops.signal.problem import Problem
from halotile.plan import grids
from halotile.runtime import dtypes
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import PREFERRED, Candidate, Plan
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES

LAUNCH_MICROSECONDS = 2.5
_WINDOW_DEPTH, _WINDOW_UNROLL, _WINDOW_THREADS = 12, 2, 128
_RUNS, _LAGS, _WARPS, _ADDING_THREADS = 5, 8, 4, 256
_REGISTERS, _BYTES_PER_MICROSECOND = 64, 3e6
_SECTOR_BYTES, _SAMPLES_A_ROWS_ENDS_COST = 32, 400
_MOST_TILE_TAPS = 1024
_MOST_TERMS_IN_ONE_SUM = 192  # With more, it could miss the promised accuracy.
_PRODUCTS_PER_MICROSECOND = {"sliding": 23e6, "dot": 3.5e6}
# Against float32's.
_PRODUCT_COST = {
    dtypes.FLOAT32: 1,
    dtypes.FLOAT64: 2.5,
    dtypes.INT64: 8,
    dtypes.COMPLEX64: 4,
    dtypes.COMPLEX128: 10,
}


_SPLIT = Struct(f"{FOLDER}/direct.cuh", "Split")


class Direct(NamedTuple):
    microseconds: float
    kernel: str
    tiles: int
    taps_per_part: int = 0

    def add_to(self, job: Job) -> None:
        p = job.problem
        if self.kernel == "window":
            (window,) = job.kernels("window", ("window", _WINDOW_DEPTH, _WINDOW_UNROLL, _WINDOW_THREADS))
            job.launch(window, grids.covering(p.rows * self.tiles), _WINDOW_THREADS, self.tiles)
            return
        main = (self.kernel, _RUNS if self.kernel == "sliding" else _LAGS, _WARPS)
        kernel, add_parts = job.kernels("direct", main, ("add_parts", _ADDING_THREADS))
        parts, outputs = ceil_div(p.h.length, self.taps_per_part), p.rows * p.y.length
        offset = job.plan.reserve(parts * outputs * p.sum.size) if parts > 1 else 0
        split = _SPLIT(tiles=self.tiles, parts=parts, taps_per_part=self.taps_per_part, offset=offset)
        job.launch(kernel, grids.covering(p.rows * self.tiles * parts, _WARPS), _WARPS * WARP, split)
        if parts > 1:
            per_block = 1 if parts > outputs // 16 and parts > WARP else _ADDING_THREADS
            split = _SPLIT(tiles=per_block, parts=parts, taps_per_part=0, offset=offset)
            job.launch(add_parts, grids.covering(outputs, per_block), _ADDING_THREADS, split)


def candidates(job: Job) -> list[Direct]:
    p, vector = job.problem, VECTOR_BYTES // job.problem.sum.size
    found = [_split(job, "sliding", WARP * _RUNS * vector, 128), _split(job, "dot", _LAGS, 256)]
    is_plain = p.x.dtype is p.y.dtype is p.sum and p.sum in dtypes.FLOATS and p.x.step == p.y.step == 1
    if is_plain and p.h.length <= _WINDOW_DEPTH - vector + 1:
        # With so few taps it is never the slower, and where it fills its blocks it is as quick as a copy.
        tile = _WINDOW_UNROLL * _WINDOW_THREADS * vector
        tiles = ceil_div(p.y.length + vector - 1, tile)
        time = min(_moving_microseconds(p, tiles * tile) + LAUNCH_MICROSECONDS, min(found).microseconds)
        found.insert(0, Direct(time, "window", tiles))
    return found


def tile_candidates(plan: Plan, p: Problem, as_filter: FilterProblem) -> list[Candidate]:
    """The filters' kernels, for batches: short rows, time as the first axis, or interleaved channels."""
    is_batch = p.rows > 1 or bool(PREFERRED.get())
    if p.method == "fft" or p.h.length > _MOST_TILE_TAPS or not is_batch:
        return []
    found = [own for own in filters.candidates(plan, as_filter) if own.name != "filter_spread"]
    is_accurate = p.h.length <= _MOST_TERMS_IN_ONE_SUM or p.y.dtype.is_half
    return [own for own in found if is_accurate or own.name == "filter_wide"]  # Which adds in blocks.


def _moving_microseconds(p: Problem, samples: int) -> float:
    """For so many in each row. Samples that lie apart cost a whole sector each."""
    each = sum(min(max(abs(own.step), 1) * own.dtype.size, _SECTOR_BYTES) for own in (p.x, p.y))
    return p.rows * (samples + _SAMPLES_A_ROWS_ENDS_COST) * each / _BYTES_PER_MICROSECOND


def _split(job: Job, kernel: str, tile: int, grain: int) -> Direct:
    p, full = job.problem, job.gpu.sms * _WARPS * grids.blocks_per_sm(job.gpu, _WARPS * WARP, _REGISTERS)
    taps, count = p.h.length, p.y.length
    tiles = ceil_div(count, tile)
    affordable = job.scratch_budget // 2 // (p.rows * count * p.sum.size)
    taps_per_part = round_up(ceil_div(taps, max(min(full // (p.rows * tiles), affordable), 1)), grain)
    parts = ceil_div(taps, taps_per_part)
    # A lane's overhead counts as some more taps, and a GPU that is not full takes as long as a half-full one.
    depth = p.terms / count + (16 if kernel == "sliding" else 256)
    products = p.rows * (tiles * tile if kernel == "sliding" else count) * depth
    products *= max(full / 2 / (p.rows * tiles * parts), 1)
    arithmetic = products * _PRODUCT_COST[p.sum] / _PRODUCTS_PER_MICROSECOND[kernel]
    time = max(arithmetic, _moving_microseconds(p, tiles * tile)) if kernel == "sliding" else arithmetic
    return Direct(time + LAUNCH_MICROSECONDS * (1 + (parts > 1)), kernel, tiles, taps_per_part)
