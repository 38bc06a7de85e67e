"""Which of a problem's axes are a tile's columns, rows and planes. See kernels/halo.cuh."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from halotile.ops.filters.gpu_arguments import Axis, Job
from halotile.runtime.view import VECTOR_BYTES, Form

COLUMNS, ROWS, PLANES = TILE_AXES = range(3)
_LEAST_AXES = 4  # With a spare one, a batch needs no kernel of its own.
_MOST_CHANNELS = 8
# The kernels count in 32 bits: positions, and how far taps and padding reach past them.
_MOST_POSITIONS, _MOST_REACH = 2**31 - 2**28, 2**22


@dataclass(frozen=True)
class Layout:
    job: Job  # Its first three axes are the tile's.
    channels: int = 1  # That are interleaved along the columns.
    x_channel: int = 0  # The step between them in x. In y it is 1.

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.job.axes

    @cached_property
    def run(self) -> int:
        """The columns in one."""
        return VECTOR_BYTES // self.job.problem.sum.size

    @cached_property
    def outputs(self) -> tuple[int, int, int]:
        columns, rows, planes = (axis.outputs for axis in self.axes[:3])
        return columns * self.channels, rows, planes

    @cached_property
    def taps(self) -> tuple[int, int, int]:
        columns, rows, planes = (axis.taps for axis in self.axes[:3])
        return columns, rows, planes

    @cached_property
    def outer_outputs(self) -> int:
        return math.prod(axis.outputs for axis in self.axes[3:])

    @cached_property
    def outer_taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes[3:])

    @property
    def x_column(self) -> int:
        """The step between neighbouring columns, or where those are uneven, more than 1."""
        pixel = self.axes[COLUMNS].x
        if self.channels == 1:
            return pixel
        return 1 if (self.x_channel, pixel) == (1, self.channels) else max(abs(pixel) // self.channels, 2)

    @property
    def y_column(self) -> int:
        return self.axes[COLUMNS].y if self.channels == 1 else 1

    @cached_property
    def x_in_runs(self) -> bool:
        return self._is_in_runs(self.job.problem.x, self.x_column, [axis.x for axis in self.axes[1:]])

    @cached_property
    def y_in_runs(self) -> bool:
        return self._is_in_runs(self.job.problem.y, self.y_column, [axis.y for axis in self.axes[1:]])

    @cached_property
    def lead(self) -> int:
        return -self.axes[COLUMNS].left * self.channels % self.run if self.x_in_runs else 0

    def _is_in_runs(self, form: Form, column_step: int, other_steps: list[int]) -> bool:
        first = form.misalignment // form.dtype.size
        return column_step == 1 and not any(step % self.run for step in (first, *other_steps))


def layouts(job: Job) -> Iterator[Layout]:
    for layout in _arrangements(job):
        positions = layout.axes[COLUMNS].length * layout.channels, *(axis.length for axis in job.axes)
        reaches = (n for axis in job.axes for n in (abs(axis.left), axis.outputs - axis.length))
        if max(positions) <= _MOST_POSITIONS and max(job.taps, *reaches) <= _MOST_REACH:
            yield layout


def _arrangements(job: Job) -> Iterator[Layout]:
    """The columns are y's fastest axis, or the next where that has few channels or a filter for each."""
    axes = job.axes
    if not axes[0].filter:
        yield _arranged(job, 0)
    if len(axes) < 2 or not axes[0].is_batch or axes[1].is_batch:
        return
    channels = axes[0].outputs
    is_interleaved = (axes[0].y, axes[1].y) == (1, channels)
    if is_interleaved and channels <= _MOST_CHANNELS and not axes[0].filter:
        yield replace(_arranged(job, 1, without=0), channels=channels, x_channel=axes[0].x)
    elif channels <= _MOST_CHANNELS or axes[0].filter:
        yield _arranged(job, 1)


def _arranged(job: Job, columns: int, without: int | None = None) -> Layout:
    """Rows and planes are axes with taps, or else batch axes that share a filter. None is a unit axis."""
    rest = [n for n in range(len(job.axes)) if n not in (columns, without)]
    inner = sorted((n for n in rest if not job.axes[n].filter), key=lambda n: job.axes[n].is_batch)[:2]
    order = [columns, *inner, *[None] * (2 - len(inner)), *(n for n in rest if n not in inner)]
    order += [None] * (_LEAST_AXES - len(order))
    axes = tuple(Axis() if n is None else job.axes[n] for n in order)
    return Layout(replace(job, axes=axes, tap_order=tuple(map(order.index, job.tap_order))))
