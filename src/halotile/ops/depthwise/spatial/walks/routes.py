"""The ways to cut a sweep into walks."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from halotile.ops.common import estimates
from halotile.ops.common.indexing import DIVISOR_LIMIT, DIVISORS, ceil_div, divisor, evenly, round_up
from halotile.ops.depthwise.spatial.problem import BATCH, CHANNEL, PLANE, POSITIONS
from halotile.ops.depthwise.spatial.sweep import FOLDER, Sweep, register_cap
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.structs import Struct
from halotile.runtime.view import Form

_PIXELS = Struct(f"{FOLDER}/walks.cuh", "Pixels")
_WALKS = Struct(f"{FOLDER}/walks.cuh", "Walks", Divisor=DIVISORS[32])
_SECTOR_BYTES, _MOST_LANE_BYTES, _MOST_SHORT_TAPS = 32, 8, 9
_WIDTHS, _LONG_WIDTHS, _TOGETHER = (2, 4, 7, 8), (2, 4, 7, 8, 14), (1, 2, 4)
_THREADS, _BANDS, _MOST_STEPS_OF_A_SMALL_MAP = (64, 128), (4, 8, 16, 32, 64), 16
_OTHER_REGISTERS, _MOST_SHORT_REGISTERS, _MOST_REGISTERS = 30, 168, 240
_MOST_REACH = 32  # A step has a bit for each source column.
_LEAST_TO_SKIP = 32  # Multiply-adds that are worth a branch.


class Job(NamedTuple):
    """What a kernel holds in registers. The fused backward pass has both."""

    filters: bool
    correlates: bool


CONVOLVING, CORRELATING, BOTH = Job(True, False), Job(False, True), Job(True, True)


class Gait(NamedTuple):
    """What is compiled in."""

    width: int
    together: int  # A thread's channels.
    ahead: int
    skips: bool
    registers: int


class Route(NamedTuple):
    sweep: Sweep
    job: Job
    gait: Gait
    lanes: int
    walkers: int
    band: int

    @property
    def threads(self) -> int:
        return round_up(self.lanes * self.walkers, WARP)

    @property
    def groups(self) -> int:
        return ceil_div(self.sweep.result.shape[CHANNEL], self.lanes * self.gait.together)

    @property
    def along(self) -> tuple[int, int, int]:
        sweep = self.sweep
        bands, strips = ceil_div(steps(sweep), self.band), ceil_div(sweep.columns.results, self.gait.width)
        return sweep.result.shape[PLANE], bands, strips

    @property
    def each_group(self) -> int:
        """The walks of a group of channels."""
        sweep = self.sweep
        return math.prod(self.along) * sweep.rows.period * sweep.columns.period * sweep.result.shape[BATCH]

    @property
    def turns(self) -> int:
        return ceil_div(self.each_group, self.walkers)

    def resident(self, gpu: Gpu) -> int:
        return estimates.resident(gpu, self.threads, self.gait.registers)

    def struct(self, parts: int) -> ctypes.Structure:
        sweep = self.sweep
        return _WALKS(
            channels=sweep.result.shape[CHANNEL],
            band=self.band,
            steps=steps(sweep),
            starts=tuple(axis.start for axis in sweep.axes),
            count=self.each_group,
            parts=parts,
            walkers=self.walkers,
            lanes=divisor(self.lanes),
            groups=divisor(self.groups),
            fan_out=divisor(sweep.fan_out),
            along=tuple(map(divisor, self.along)),
            periods=tuple(divisor(axis.period) for axis in sweep.axes),
        )


def pixels(sweep: Sweep, form: Form) -> ctypes.Structure:
    return _PIXELS(
        image_bytes=form.step(BATCH) * form.dtype.size,
        bytes=tuple(form.step(axis) * form.dtype.size for axis in POSITIONS),
        extents=form.shape[2:],
        column_bytes=sweep.phase_bytes(form)[-1],
    )


def steps(sweep: Sweep) -> int:
    """Those with results, in a phase. With an upsampling, the first may lie partly above the array."""
    rows = sweep.rows
    return ceil_div(rows.results + rows.offset + rows.upsampling - 1, rows.upsampling)


def live(sweep: Sweep) -> int:
    return ceil_div(sweep.rows.taps, sweep.rows.stride * sweep.rows.upsampling)


def loads_a_step(sweep: Sweep, width: int) -> int:
    return sweep.planes.taps * sweep.rows.stride * sweep.columns.reach(width)


def products_a_step(sweep: Sweep, width: int, together: int) -> int:
    return sweep.taps * width * together // sweep.columns.upsampling


def is_like_a_copy(sweep: Sweep, job: Job) -> bool:
    """Memory alone sets the pace. Short walks in short-lived blocks then win: their accesses stay close."""
    is_light = job == CONVOLVING and sweep.taps <= _MOST_SHORT_TAPS and sweep.source.dtype.size > 2
    return is_light and steps(sweep) > _MOST_STEPS_OF_A_SMALL_MAP


def routes(sweep: Sweep | None, others: Sequence[Form], job: Job) -> Iterator[Route]:
    """``others`` are the further arrays that the kernel reads where its results lie."""
    if not sweep:
        return
    forms = sweep.source, sweep.result, *others
    if (
        sweep.fan_in > 1
        or sweep.planes.upsampling > 1
        or any(axis.dilation > 1 for axis in sweep.axes)
        or any(form.step(CHANNEL, 1) != 1 or not sweep.can_address(form) for form in forms)
    ):
        return
    channels = sweep.result.shape[CHANNEL]
    widest = math.gcd(channels, *(form.widest_access(CHANNEL, sweep.vector) for form in forms))
    bands = {evenly(steps(sweep), most) for most in (_BANDS[:1] if is_like_a_copy(sweep, job) else _BANDS)}
    for gait in _gaits(sweep, widest if sweep.fan_out == 1 else 1, job):
        for lanes in _lane_counts(sweep, gait.together):
            for walkers in {threads // lanes for threads in _THREADS}:
                for band in bands:
                    route = Route(sweep, job, gait, lanes, walkers, band)
                    if 4 * route.each_group < DIVISOR_LIMIT:
                        yield route


def _lane_counts(sweep: Sweep, together: int) -> set[int]:
    """Groups that end within a sector are slow."""
    total = sweep.result.shape[CHANNEL] // together
    whole = max(_SECTOR_BYTES // (together * sweep.source.dtype.size), 1)
    split = min(round_up(evenly(total, WARP), whole), total)
    return {split, total} if total <= 2 * WARP else {split}


def _gaits(sweep: Sweep, widest: int, job: Job) -> Iterator[Gait]:
    size, columns, ages = sweep.source.dtype.size, sweep.columns, live(sweep)
    words, roles = sweep.sum_words, job.filters + job.correlates
    # A short filter needs many loads on their way, and a long one few loads for each product.
    is_short = sweep.taps <= _MOST_SHORT_TAPS
    most_registers = _MOST_SHORT_REGISTERS if is_short and not job.correlates else _MOST_REGISTERS
    for together in (own for own in _TOGETHER if widest % own == 0 and own * size <= _MOST_LANE_BYTES):
        for width in {round_up(own, columns.upsampling) for own in (_WIDTHS if is_short else _LONG_WIDTHS)}:
            held = roles * (sweep.taps + 1 + ages * sweep.rows.upsampling * width) * together * words
            loads = loads_a_step(sweep, width)
            factors = width * sweep.rows.upsampling if job.correlates else 0
            fetched = (loads + factors) * ceil_div(together * size, 4)
            skips = ages > 3 and roles * products_a_step(sweep, width, together) >= _LEAST_TO_SKIP * ages
            in_use = loads * together * words if skips else fetched
            for ahead in (1, 2) if skips else (2, 3) if is_short else (1, 2, 3):
                wanted = held + in_use + ahead * fetched + _OTHER_REGISTERS
                if wanted <= most_registers and columns.reach(width) < _MOST_REACH:
                    yield Gait(width, together, ahead, skips, register_cap(wanted))
