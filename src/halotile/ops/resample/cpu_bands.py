"""Resampling on the CPU as small matrix products, as in kernels/polyphase.cuh.

A group of neighbouring outputs is a short window of samples times a banded matrix of taps. The same matrices
serve every period of every signal. The band's corners hold zeros, so a NaN may spread beyond its windows.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.resample import cpu_programs
from halotile.ops.resample.cpu_blocks import Array
from halotile.ops.resample.problem import Problem, Rates
from halotile.runtime.dtypes import DType

_FEW_GROUPS = 4  # A period with fewer is repeated until its groups are all full.
_DRIFT = 0.25  # Of a window: how much longer it may be, so that one product can take more groups.


class _Run(NamedTuple):
    """Groups whose windows start evenly far apart, and so are one strided view."""

    groups: slice
    first: int  # Sample.
    taps: Array  # Indices, by group, sample and output. The zero after the last tap fills the corners.


@functools.lru_cache(maxsize=16)
def _runs_of(rates: Rates, group: int, groups: int, advance: int) -> list[_Run]:
    """``advance`` is the samples between two groups' windows. Plans for many lengths share these."""
    drift = abs(group * rates.down / rates.up - advance)
    most = int(_DRIFT * rates.span(group) / drift) + 1 if drift else groups
    runs = []
    for start in range(0, groups, most):
        own = np.arange(min(most, groups - start))
        outputs, even = (start + own)[:, None] * group + np.arange(group), own * advance
        first = int((rates.earliest(outputs[:, 0]) - even).min())
        depth = max(int((rates.latest(outputs[:, -1]) - even).max()) + 1 - first, 1)
        samples = first + even[:, None] + np.arange(depth)
        taps = outputs[:, None] * rates.down + rates.offset - samples[..., None] * rates.up
        taps[(taps < 0) | (taps >= rates.taps)] = rates.taps
        runs.append(_Run(slice(start, start + len(own)), first, taps.astype(np.int32)))
    return runs


class Bands:
    def __init__(self, p: Problem, dtype: DType) -> None:
        """``dtype`` is real."""
        x, self._rates, self._dtype = p.signals.x, p.rates, dtype
        columns = cpu_programs.tile_columns(dtype)
        # Vectors go across signals that lie side by side, and otherwise across a group's outputs.
        self._is_across = p.signals.inner > 0 and x.shape[-2] >= columns and x.strides[-2] == 1
        self._group = cpu_programs.TILE_ROWS if self._is_across else columns
        period = p.rates.period[0]
        period = period if period >= _FEW_GROUPS * self._group else math.lcm(period, self._group)
        self.period = min(period, p.signals.outputs)
        self._period_samples = self.period * p.rates.down // p.rates.up
        self._groups = ceil_div(self.period, self._group)
        self._advance = round(self._group * p.rates.down / p.rates.up)

    @property
    def entries(self) -> int:
        """Of all the matrices, roughly."""
        return round_up(self.period, self._group) * self._rates.span(self._group)

    @property
    def _runs(self) -> list[_Run]:
        return _runs_of(self._rates, self._group, self._groups, self._advance)

    def matrices(self, taps: Array) -> list[Array]:
        padded = np.append(taps, taps.dtype.type(0))
        return [padded.take(run.taps) for run in self._runs]

    def reach(self, outputs: range) -> range:
        """The samples that the products read, for outputs that start with a period."""
        ends = (run.first + (len(run.taps) - 1) * self._advance + run.taps.shape[1] for run in self._runs)
        start, last = (end // self.period * self._period_samples for end in (outputs.start, outputs[-1]))
        return range(start + min(run.first for run in self._runs), last + max(ends))

    def sums(self, samples: Array, matrices: list[Array], outputs: range) -> Array:
        """``samples`` are those in the outputs' reach."""
        lines = *samples.shape[:2], ceil_div(len(outputs), self.period)
        shape = *lines, self._groups, self._group
        # The product's axes: two of a line's three, the group, and then its rows and its columns.
        if self._is_across:
            sums = np.moveaxis(np.empty((shape[0], *shape[2:], shape[1]), samples.dtype), -1, 1)
            order = [0, 2, 3, 4, 1]
        else:
            sums, (*fewer, most) = np.empty(shape, samples.dtype), sorted(range(3), key=lines.__getitem__)
            order = [*fewer, 3, most, 4]
        *rows, step = samples.strides
        strides = *rows, self._period_samples * step, self._advance * step, step
        origin = min(run.first for run in self._runs)
        for run, matrix in zip(self._runs, matrices, strict=True):
            own = as_strided(samples[..., run.first - origin :], (*lines, *matrix.shape[:2]), strides)
            windows, target = own.transpose(order), sums[..., run.groups, :].transpose(order)
            taps: Any = np.broadcast_to(matrix, (*target.shape[:2], *matrix.shape))
            left, right = (taps.swapaxes(-1, -2), windows) if self._is_across else (windows, taps)
            cpu_programs.multiply(self._dtype, left, right, target)
        in_periods = sums.reshape((*lines, -1))[..., : self.period]
        return in_periods.reshape((*lines[:2], -1))[..., : len(outputs)]
