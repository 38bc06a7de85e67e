"""Correlation on the CPU: blocks of rows and outputs, on all threads, by a direct sum or an FFT."""

import functools
from collections.abc import Sequence

import numpy as np

from halotile.ops.signal import cpu_direct, cpu_fft, cpu_pearson
from halotile.ops.signal.cpu_rows import Array, Rows
from halotile.ops.signal.problem import MAX_GUARDED_TAPS, Problem, exact_limit
from halotile.runtime import dtypes, threads
from halotile.runtime.device import Runner

# Outputs a block: enough to outweigh its Python, which holds the GIL, and few enough for an L3 cache.
_LEAST_OUTPUTS, _MOST_OUTPUTS = 1 << 17, 1 << 20


def prepare(problem: Problem) -> Runner:
    run = functools.partial(_run, problem)
    is_brief = problem.rows * (problem.x.length + problem.y.length) <= _MOST_OUTPUTS
    return run if is_brief else threads.stoppable(run)


def _run(p: Problem, pointers: Sequence[int], stream: int) -> None:
    addresses = pointers[p.is_swapped], pointers[not p.is_swapped], pointers[2]
    x, h, y = (Rows(p, name, address) for name, address in zip("xhy", addresses, strict=True))
    taps, count, total = p.h.length, p.y.length, p.sum.storage
    size = _fft_size(p, x, h)
    if size and p.sum is dtypes.INT64:
        total = np.dtype(np.float64)
    step = size - taps + 1 if size else 1
    block = min(max(p.rows * count // 16, _LEAST_OUTPUTS), _MOST_OUTPUTS)
    width = min(max(block // step, 1) * step, count)
    height = max(block // (width + taps), 1)
    across = -(-count // width)

    @functools.lru_cache(maxsize=4)
    def filter_for(rows: range) -> tuple[Array, cpu_fft.Filter | None]:
        values = h.read(rows, 0, taps, total)
        values = cpu_pearson.standardised(values) if p.normalize else values
        return values, cpu_fft.Filter(values, size) if size else None

    def run_block(index: int) -> None:
        top, left = index // across * height, index % across * width
        rows, outputs = range(top, min(top + height, p.rows)), min(width, count - left)
        lag = p.first + left
        if lag >= p.x.length or lag + outputs + taps - 1 <= 0:  # Nothing overlaps.
            y.write(rows, left, np.zeros((len(rows), outputs), total))
            return
        with np.errstate(all="ignore"):
            samples = x.read(rows, lag, outputs + taps - 1, total)
            values, transformed = filter_for(range(1) if p.filters == 1 else rows)
            present = range(max(-lag, 0), min(p.x.length - lag, samples.shape[1]))
            target = y.in_place(rows, left, outputs, total)
            if transformed:
                sums = transformed.apply(samples, present, p.sum is dtypes.INT64, target)
            else:
                sums = cpu_direct.sums(samples, values, present, target)
            if p.normalize:
                sums = cpu_pearson.coefficients(sums, samples, values, size > 0 and taps > MAX_GUARDED_TAPS)
            threads.stop_if_asked()
            y.write(rows, left, sums)

    if p.filters == 1:
        with np.errstate(all="ignore"):
            filter_for(range(1))
    threads.parallel_for(-(-p.rows // height) * across, run_block)


def _fft_size(p: Problem, x: Rows, h: Rows) -> int:
    """0 for the direct sum."""
    if p.method == "direct" or (p.method == "auto" and p.rows * p.terms < 1e5):
        return 0
    size = cpu_fft.best_size(p.h.length, p.y.length)
    transforms = p.rows * -(-p.y.length // (size - p.h.length + 1)) + p.filters / 2
    nanoseconds = transforms * cpu_fft.nanoseconds(size) * max(p.sum.size / 4, 1) + 2e5
    if p.method == "auto" and cpu_direct.nanoseconds(p) <= nanoseconds:
        return 0
    if p.sum is dtypes.INT64 and x.largest() * h.largest() > exact_limit(size, p.h.length):
        return 0
    return size
