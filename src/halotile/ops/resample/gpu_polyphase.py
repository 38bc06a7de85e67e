"""The ways that kernels/polyphase.cuh can cut a problem up, and what each costs."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, evenly, round_up
from halotile.ops.depthwise.tiled.staging import odd_multiple
from halotile.ops.resample.arguments import FOLDER, resampling, types_of, walk
from halotile.ops.resample.problem import Problem
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.sources import asserting, packaged_kernel
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES, Form

_FILE = f"{FOLDER}/polyphase.cuh"
_MOVING = Struct(f"{FOLDER}/lines.cuh", "Moving")
_BANDS = Struct(f"{FOLDER}/lines.cuh", "Bands", Moving=_MOVING)
# By the size of a sum: the lines of a lane, and the outputs of a group.
_CORES = {
    4: ((1, 4), (1, 8), (2, 8), (2, 4), (4, 4)),
    8: ((1, 4), (1, 8), (2, 8), (2, 4)),
    16: ((1, 4), (2, 4)),
}
_GROUPS = (1, 2, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48)  # In a range.
_MOST_WARPS, _BLOCKS_OF_MOST_WARPS = 8, 3  # These bound the registers.
_LINE_BYTES, _BAND_BYTES = 64, 16
_LINES_IN_VECTORS, _LINES_IN_ELEMENTS, _CHANNELS_TOGETHER = 4, 2, 8  # That a warp moves at once.

# For one SM.
_BYTES_PER_MICROSECOND, _CYCLES_PER_MICROSECOND = 22_700, 1_750
_HALO, _OVERLAP, _LATENCY, _WAITING_WARPS, _STARTING = 0.2, 3, 1.0, 4, 4


class Moving(NamedTuple):
    """The struct of that name."""

    pitch: int
    lanes_log2: int
    in_vectors: bool


@dataclass(frozen=True)
class Tiling:
    p: Problem
    gpu: Gpu
    lines: int  # Of a lane.
    group: int  # Outputs.
    groups: int  # In a range.
    period: int  # Outputs. It is a multiple of the ratio's own, or else it is the whole signal.

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.p.sum.size

    @property
    def outputs(self) -> int:
        return self.group * self.groups

    @property
    def ranges(self) -> int:
        return ceil_div(self.period, self.outputs)

    @property
    def periods(self) -> int:
        return ceil_div(self.p.signals.outputs, self.period)

    @property
    def period_samples(self) -> int:
        return self.period * self.p.rates.down // self.p.rates.up if self.periods > 1 else 0

    @property
    def tiles(self) -> int:
        """Of one range."""
        return ceil_div(self.p.signals.count * self.periods, self.lines * WARP)

    @property
    def warps(self) -> int:
        return evenly(self.groups, _MOST_WARPS)

    def samples_of(self, outputs: int) -> int:
        """In whole vectors, wherever they start."""
        return round_up(self.p.rates.span(outputs) + self.vector - 1, self.vector)

    @cached_property
    def loading(self) -> Moving:
        x = self.p.signals.x
        is_aligned = x._replace(misalignment=0).widest_access(len(x.shape) - 1, self.vector) == self.vector
        return self._moving(x, self.samples_of(self.outputs), is_aligned, self.period_samples)

    @cached_property
    def storing(self) -> Moving:
        y = self.p.signals.y
        is_aligned = y.widest_access(len(y.shape) - 1, self.vector) == self.vector
        return self._moving(y, self.outputs, is_aligned, self.period if self.periods > 1 else 0)

    def _moving(self, form: Form, width: int, is_aligned: bool, apart: int) -> Moving:
        in_vectors = is_aligned and form.strides[-1] == 1 and apart % self.vector == 0
        # Neighbouring lines go together where they share sectors, or where a line is few accesses.
        together = _LINES_IN_VECTORS if in_vectors else _LINES_IN_ELEMENTS
        if abs(form.strides[-1]) > 1:
            together = max(min(self.p.signals.channels, _CHANNELS_TOGETHER), together)
        lanes = min(WARP // together, width // (self.vector if in_vectors else 1))
        return Moving(odd_multiple(width, self.vector), lanes.bit_length() - 1, in_vectors)

    @property
    def tap_bytes(self) -> int:
        is_narrow = self.p.sum.is_complex and not self.p.h.dtype.is_complex
        return self.p.sum.size // 2 if is_narrow else self.p.sum.size

    @cached_property
    def shared(self) -> int:
        a_line = 2 * _LINE_BYTES + (self.loading.pitch + self.storing.pitch) * self.p.sum.size
        a_group = _BAND_BYTES + self.samples_of(self.group) * self.group * self.tap_bytes
        return self.lines * WARP * a_line + self.groups * a_group

    @cached_property
    def resident(self) -> int:
        """Blocks on an SM."""
        reserved = self.gpu.shared_per_sm - self.gpu.shared_per_block
        by_registers = _MOST_WARPS * _BLOCKS_OF_MOST_WARPS // self.warps
        return min(self.gpu.shared_per_sm // round_up(self.shared + reserved, 128), by_registers, 16)

    @property
    def walkers(self) -> int:
        """Blocks that share out a range's tiles."""
        return evenly_shared(self.tiles, self.gpu.sms * self.resident // self.ranges)

    @cached_property
    def microseconds(self) -> float:
        p, lines, size = self.p, self.lines * WARP, self.p.sum.size
        width, steps = (
            self.samples_of(self.outputs),
            self.groups * (p.rates.span(self.group) + self.vector - 1),
        )
        own = min(self.outputs * p.rates.down / p.rates.up, width)
        moved = lines * ((own + _HALO * (width - own)) * p.signals.x.dtype.size + self.outputs * size)
        pieces = [
            lines * count / WARP / (self.vector if moving.in_vectors else 1)
            for count, moving in ((width, self.loading), (self.outputs, self.storing))
        ]
        passes = (
            steps * (self.lines * size / 4 + self.group * self.tap_bytes / 8) + 4 * pieces[0] + 8 * pieces[1]
        )
        products = steps * self.lines * self.group * size * self.tap_bytes / (32 if size > 4 else 16)
        instructions = 1.25 * products + 6 * pieces[0] + 20 * pieces[1] + 100 * self.warps + 10 * lines
        blocks = self.ranges * self.walkers
        resident = min(self.resident, ceil_div(blocks, self.gpu.sms))
        cycles = max(passes, instructions / 4) * (1 + _WAITING_WARPS / (resident * self.warps))
        times = moved / _BYTES_PER_MICROSECOND, cycles / _CYCLES_PER_MICROSECOND
        alone = sum(times) + _LATENCY
        a_turn: float = (
            (resident * times[0]) ** _OVERLAP + (resident * times[1]) ** _OVERLAP + alone**_OVERLAP
        ) ** (1 / _OVERLAP)
        waves = ceil_div(blocks, self.gpu.sms * resident)
        return waves * (_STARTING + ceil_div(self.tiles, self.walkers) * a_turn)


def evenly_shared(tiles: int, most: int) -> int:
    return max(min(tiles, most), 1)


def tilings(gpu: Gpu, p: Problem) -> Iterator[Tiling]:
    outputs, vector = p.signals.outputs, VECTOR_BYTES // p.sum.size
    up, down = p.rates.period
    aligned = up * math.lcm(vector // math.gcd(up, vector), vector // math.gcd(down, vector))
    for (lines, group), groups in itertools.product(_CORES[p.sum.size], _GROUPS):
        whole = group * groups
        periods = {
            math.lcm(aligned, whole),
            max(whole // aligned, 1) * aligned,
            max(whole // up, 1) * up,
            outputs,
        }
        for period in sorted({min(period, outputs) for period in periods}):
            tiling = Tiling(p, gpu, lines, group, groups, period)
            if whole < period + group and tiling.shared <= gpu.shared_per_block and tiling.ranges < 2**20:
                yield tiling


def candidate(plan: Plan, p: Problem) -> Candidate | None:
    assert plan.gpu
    best = min(tilings(plan.gpu, p), key=lambda tiling: tiling.microseconds, default=None)
    return Candidate("polyphase", best.microseconds, partial(_add, plan, best)) if best else None


def _add(plan: Plan, t: Tiling) -> None:
    p, x = t.p, t.p.signals.x
    bands = _BANDS(
        period_outputs=t.period,
        period_samples=t.period_samples,
        ranges=t.ranges,
        groups=t.groups,
        steps=t.samples_of(t.group),
        width=t.samples_of(t.outputs),
        misalignment=x.misalignment // x.dtype.size,
        loading=_MOVING(**t.loading._asdict()),
        storing=_MOVING(**t.storing._asdict()),
    )
    core = types_of(p), t.lines, t.group
    sizes = {
        f"sizeof(halotile::resample::Lines<{core[0]}, {t.lines * WARP}>::Line)": _LINE_BYTES,
        f"sizeof(halotile::resample::BandedTaps<{core[0]}, {t.group}>::Band)": _BAND_BYTES,
    }
    kernel = asserting(
        packaged_kernel(_FILE, "resample::polyphase", *core, _MOST_WARPS * WARP, _BLOCKS_OF_MOST_WARPS),
        sizes,
    )
    constants = resampling(p), walk(p.signals, t.periods), bands
    grid = grids.covering(t.ranges * t.walkers)
    plan.add(Launch(kernel, grid, (t.warps * WARP, 1, 1), len(p.at), constants, t.shared), *p.at)
