"""A normalized correlation of any rank, and the scratch memory that its steps hand to one another."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.signal.pearson.places import Place, bits_within
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.plans import NULL, SCRATCH, Plan, Pointer

_TAPS_PER_MEMBER = 64  # Of a team that works a window out again.


class Axis(NamedTuple):
    """Output j has the ``taps`` samples from ``first + j`` on. A batch axis has no taps."""

    outputs: int
    x: int
    h: int
    y: int
    taps: int = 0
    length: int = 0
    first: int = 0

    @property
    def is_shared(self) -> bool:
        """Whether one signal, and so one set of norms, serves the whole axis."""
        return not (self.taps or self.x)


class Array(NamedTuple):
    at: Pointer
    dtype: DType
    conjugated: bool = False


class Peaks(NamedTuple):
    """The loudest sample of the transforms that made each ``group`` outputs of a line."""

    at: Pointer = NULL
    steps: tuple[int, ...] = ()  # To another signal's, on each axis.
    group: int = 0


@dataclass(frozen=True)
class Match:
    plan: Plan
    axes: tuple[Axis, ...]
    x: Array
    h: Array
    y: Array
    sum: DType
    centred: Array
    kept: Array  # The sums: y itself, unless that is too narrow to hold them.
    doubts: Pointer
    # For each axis: the source is x, the target y, the sums ``kept``, and the filter a template's number.
    steps: tuple[Place, ...]
    centred_steps: tuple[int, ...]

    @property
    def gpu(self) -> Gpu:
        assert self.plan.gpu
        return self.plan.gpu

    @property
    def types(self) -> str:
        return f"halotile::pearson::Types<{self.x.dtype.cuda}, {self.y.dtype.cuda}, {self.sum.cuda}>"

    @property
    def order(self) -> list[int]:
        return order_of(self.axes)

    @property
    def sliding(self) -> list[int]:
        """The axes with taps, fastest first."""
        return [a for a in self.order if self.axes[a].taps]

    @property
    def shared(self) -> list[int]:
        return [a for a, axis in enumerate(self.axes) if axis.is_shared and axis.outputs > 1]

    @property
    def taps(self) -> int:
        return math.prod(axis.taps or 1 for axis in self.axes)

    @property
    def windows(self) -> int:
        """Of all the distinct signals."""
        return math.prod(self.axes[a].outputs for a in self.order)

    @property
    def unit_bits(self) -> int:
        return _unit_bits(self.axes)

    @property
    def doubt_words(self) -> int:
        return _doubt_words(self.axes)

    @property
    def input_bytes(self) -> int:
        samples = math.prod(self.axes[a].length or self.axes[a].outputs for a in self.order)
        return samples * self.x.dtype.size + math.prod(_template_extents(self.axes)) * self.h.dtype.size


def match_of(plan: Plan, axes: Sequence[Axis], x: Array, h: Array, y: Array, total: DType) -> Match:
    """Reserves the scratch memory. The templates are numbered with the last of their axes fastest."""
    order, everything = order_of(axes), range(len(axes))
    outputs, in_templates = [axis.outputs for axis in axes], _template_extents(axes)
    sliding = [a for a in order if axes[a].taps]
    varying = [a for a in reversed(everything) if axes[a].h and not axes[a].taps]
    centred = Array(SCRATCH.moved(plan.reserve(math.prod(in_templates) * total.size)), total)
    kept, sums = y, tuple(axis.y for axis in axes)
    if y.dtype.is_half:
        kept = Array(SCRATCH.moved(plan.reserve(math.prod(outputs) * dtypes.FLOAT32.size)), dtypes.FLOAT32)
        sums = packed_steps(outputs, sorted(everything, key=lambda a: abs(axes[a].y)))
    doubts, filters = packed_steps(outputs, order), packed_steps(outputs, varying)
    steps = tuple(
        Place(source=axis.x, target=axis.y, sums=sums[a], doubt=doubts[a], filter=filters[a])
        for a, axis in enumerate(axes)
    )
    doubts_at = SCRATCH.moved(plan.reserve(4 * _doubt_words(axes)))
    centred_steps = packed_steps(in_templates, [*sliding, *varying])
    return Match(plan, tuple(axes), x, h, y, total, centred, kept, doubts_at, steps, centred_steps)


def order_of(axes: Sequence[Axis]) -> list[int]:
    """The signals' axes, fastest in x first."""
    own = [a for a, axis in enumerate(axes) if not axis.is_shared]
    return sorted(own, key=lambda a: abs(axes[a].x) or math.inf)


def packed_steps(extents: Sequence[int], order: Iterable[int]) -> tuple[int, ...]:
    """Those of a gapless array over some of the axes, fastest first, and 0 for the others."""
    steps, size = [0] * len(extents), 1
    for a in order:
        steps[a], size = size, size * extents[a]
    return tuple(steps)


def _template_extents(axes: Sequence[Axis]) -> list[int]:
    return [axis.taps or (axis.outputs if axis.h else 1) for axis in axes]


def _unit_bits(axes: Sequence[Axis]) -> int:
    """A warp redoes a unit of windows. The longer they are, the more lanes each has."""
    return bits_within(WARP, WARP) - bits_within(max(axis.taps for axis in axes) // _TAPS_PER_MEMBER, WARP)


def _doubt_words(axes: Sequence[Axis]) -> int:
    windows = math.prod(axes[a].outputs for a in order_of(axes))
    return 1 + ceil_div(windows, 32 << _unit_bits(axes))
