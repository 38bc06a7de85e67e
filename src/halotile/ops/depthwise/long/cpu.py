"""Sums by FFT on the CPU: the size of the transform, and the tasks for the threads."""

import math
from collections.abc import Sequence

import numpy as np

from halotile.ops.common.indexing import ceil_div, evenly
from halotile.ops.common.placed import Placed
from halotile.ops.depthwise.long import cpu_kernel, steps
from halotile.ops.depthwise.long.cuts import Cut, cuts
from halotile.ops.depthwise.long.sums import ALONG, FILTER, MEMBER, TERM, Finish, Sums, length
from halotile.ops.signal import cpu_transform
from halotile.ops.signal.cpu_blocks import Operand
from halotile.ops.signal.cpu_copies import aligned
from halotile.ops.signal.cpu_sums import Array, Box, boxes
from halotile.runtime import threads
from halotile.runtime.plans import HostWork, Plan

_LARGEST = 1 << 25  # Samples of a transform.
_SETTING_UP, _CACHE_BYTES, _PER_DOUBLING = 4, 1 << 17, 0.08  # In levels of a transform; and past the cache.
_TASKS_PER_THREAD, _LEAST_TASK = 4, 1 << 16  # Samples.
_BRIEF = 1 << 22  # Ctrl-C can wait for so many samples, so the caller's thread may do the work.


def add_sums(plan: Plan, sums: Sums) -> None:
    """The kernel takes rows of the transforms' type whose positions are adjacent. Others are copied."""

    def suits(array: Placed) -> bool:
        return array.form.dtype is sums.real and array.form.step(ALONG, 1) == 1

    sums = sums.trimmed()
    a, b, out = sums.a, sums.b.reversed(ALONG), sums.out
    if sums.a_gate:  # The product is rounded to the type of a.
        a = steps.copied(plan, a, gate=sums.a_gate)
    a, b = (own if suits(own) else steps.copied(plan, own, sums.real) for own in (a, b))
    total = out if suits(out) else steps.room(plan, out, sums.real)
    for part in Sums(a, b.reversed(ALONG), total, sums.shift, sums.real).in_three_axes():
        work = _Work(part)
        run = work.run if work.samples < _BRIEF else threads.stoppable(work.run)
        plan.add(HostWork("fft", run), *(array.at for array in work.arrays))
    if total is not out or sums.finish != Finish():
        steps.add_finish(plan, out, total, sums.finish)


class _Work:
    def __init__(self, sums: Sums) -> None:
        self._sums, self._dtype = sums, sums.real.name
        self.arrays = sums.a, sums.b.reversed(ALONG), sums.out
        self._operands = [Operand(array.form) for array in self.arrays]
        self._cut = min(self._cuts(), key=self._cost)
        self.samples = math.prod(sums.extents) * self._cut.tiles * self._cut.partitions * self._cut.size

    def _cuts(self) -> list[Cut]:
        found: list[Cut] = []
        for size in cpu_transform.sides(self._dtype, True, True):
            if size > _LARGEST or any(cut.is_whole for cut in found):
                break
            found += cuts(self._sums, size)
        return found

    def _cost(self, cut: Cut) -> float:
        """For one filter. Bringing a sum of products back takes two transforms."""
        _, members, terms = self._sums.extents
        each_tile = 1 if terms * cut.partitions == 1 else 2
        transforms = (
            members * (terms * cut.products(self._sums) + cut.tiles * each_tile) + terms * cut.partitions
        )
        slowing = 1 + _PER_DOUBLING * max(math.log2(cut.size * self._sums.real.size / _CACHE_BYTES), 0)
        return transforms * cut.size * (math.log2(cut.size) + _SETTING_UP) * slowing

    def run(self, addresses: Sequence[int], stream: int) -> None:
        arrays = [own.at(address) for own, address in zip(self._operands, addresses, strict=True)]
        filters, members, _ = self._sums.extents
        wanted = min(_TASKS_PER_THREAD * threads.get_num_threads(), ceil_div(self.samples, _LEAST_TASK))
        # A filter's members stay together, and so share its spectra, unless threads would then be idle.
        parts = ceil_div(min(wanted, threads.get_num_threads()), filters)
        sizes = evenly(filters, ceil_div(filters, wanted)), ceil_div(members, parts)
        tasks = list(boxes((filters, members), sizes))
        threads.parallel_for(
            len(tasks), lambda index: self._run_task(*(_part(a, tasks[index]) for a in arrays))
        )

    def _run_task(self, a: Array, b: Array, out: Array) -> None:
        cut, terms, dtype = self._cut, self._sums.extents[TERM], self._dtype
        keeps_spectra = out.shape[MEMBER] * cut.tiles > 1
        work = aligned((2 + (terms * cut.partitions if keeps_spectra else 1), cut.size), dtype)
        tables = cpu_transform.tables(dtype, (cut.size,))
        met_nonfinite = cpu_kernel.kernel(dtype)(
            a=a, b=b, out=out, work=work, filters=out.shape[FILTER], terms=terms, partitions=cut.partitions,
            tile_outputs=cut.tile_outputs, partition_taps=cut.partition_taps, shift=self._sums.shift,
            keeps_spectra=keeps_spectra, transform=cpu_transform.kernel(dtype).address,
            stages=tables.stages.ctypes.data,
        )  # fmt: skip
        if met_nonfinite:
            self._mark_windows(a, b[..., ::-1], out)

    def _mark_windows(self, a: Array, b: Array, out: Array) -> None:
        """Gives NaN to each output that has a NaN or infinity in one of its products."""
        sums = self._sums
        ends = np.arange(length(sums.out)) + sums.shift + 1
        rows = max(_BRIEF // (length(sums.a) + length(sums.b) + length(sums.out)) // sums.extents[TERM], 1)
        for box in boxes(out.shape[:TERM], (max(rows // out.shape[MEMBER], 1), rows)):
            for own, width in ((a, length(sums.b)), (b, length(sums.a))):
                threads.stop_if_asked()
                is_bad = ~np.isfinite(_part(own, box)).all(TERM, keepdims=True)
                before = np.pad(is_bad.cumsum(ALONG), [(0, 0)] * 3 + [(1, 0)])
                last, first = (before.take(at, ALONG, mode="clip") for at in (ends, ends - width))
                np.copyto(out[box], np.nan, where=last > first)


def _part(array: Array, box: Box) -> Array:
    """An axis of one element broadcasts."""
    return array[
        tuple(part if extent > 1 else slice(None) for part, extent in zip(box, array.shape, strict=False))
    ]
