"""The ways that kernels/polyphase.cuh can cut a problem up."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, evenly, round_up
from halotile.ops.depthwise.tiled.staging import odd_multiple
from halotile.ops.resample.problem import Problem
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.view import VECTOR_BYTES, Form

MOST_WARPS, BLOCKS_OF_MOST_WARPS = 8, 3  # These bound the registers.
LINE_BYTES, BAND_BYTES = {4: 48, 8: 48, 16: 64}, 16  # The first goes by the size of a sum.
# The lines of a lane and the outputs of a group. Sums of 16 bytes have registers for only the first two.
_CORES = (1, 4), (2, 4), (2, 8)
_GROUPS = 1, 2, 4, 6, 8, 12, 16, 20, 24, 32  # In a range.
_LINES_IN_VECTORS, _LINES_IN_ELEMENTS, _CHANNELS_TOGETHER = 4, 2, 8  # That a warp moves at once.
_MOST_BLOCKS = 16  # That every GPU's SM can hold.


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
        return evenly(self.groups, MOST_WARPS)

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
        together = _LINES_IN_VECTORS if in_vectors else _LINES_IN_ELEMENTS
        if abs(form.strides[-1]) > 1:  # Channels share sectors.
            together = max(min(self.p.signals.channels, _CHANNELS_TOGETHER), _LINES_IN_VECTORS)
        lanes = min(WARP // together, width // (self.vector if in_vectors else 1))
        return Moving(odd_multiple(width, self.vector), lanes.bit_length() - 1, in_vectors)

    @property
    def tap_bytes(self) -> int:
        is_narrow = self.p.sum.is_complex and not self.p.h.dtype.is_complex
        return self.p.sum.size // 2 if is_narrow else self.p.sum.size

    @cached_property
    def shared(self) -> int:
        a_line = 2 * LINE_BYTES[self.p.sum.size] + (self.loading.pitch + self.storing.pitch) * self.p.sum.size
        a_group = BAND_BYTES + self.samples_of(self.group) * self.group * self.tap_bytes
        return self.lines * WARP * a_line + self.groups * a_group

    @cached_property
    def resident(self) -> int:
        """Blocks on an SM."""
        reserved = self.gpu.shared_per_sm - self.gpu.shared_per_block
        by_registers = MOST_WARPS * BLOCKS_OF_MOST_WARPS // self.warps
        return min(
            self.gpu.shared_per_sm // round_up(self.shared + reserved, 128), by_registers, _MOST_BLOCKS
        )

    @property
    def walkers(self) -> int:
        """Blocks that share out a range's tiles."""
        return max(min(self.tiles, self.gpu.sms * self.resident // self.ranges), 1)


def tilings(gpu: Gpu, p: Problem) -> Iterator[Tiling]:
    outputs, vector = p.signals.outputs, VECTOR_BYTES // p.sum.size
    up, down = p.rates.period
    # A period of whole vectors keeps every line aligned, and one of whole ranges leaves no warp idle.
    aligned = up * math.lcm(vector // math.gcd(up, vector), vector // math.gcd(down, vector))
    for (lines, group), groups in itertools.product(_CORES if vector > 1 else _CORES[:2], _GROUPS):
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
