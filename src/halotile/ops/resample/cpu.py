"""Resampling on the CPU: blocks of signals and outputs, on all threads, by bands or term by term."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halotile.ops.common.indexing import ceil_div, evenly
from halotile.ops.resample import cpu_programs, cpu_small
from halotile.ops.resample.cpu_bands import Bands
from halotile.ops.resample.cpu_blocks import Array, Block, host_work, row_blocks, taps_of
from halotile.ops.resample.problem import Problem
from halotile.runtime import dtypes, threads
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import Candidate, Plan

_BLOCK_BYTES = 1 << 20  # The allocator hands larger copies back to the system, and new pages are slow.
_BLOCK_PRODUCTS, _CHANNELS_TOGETHER = 1 << 25, 256
_MOST_ENTRIES = 1 << 22  # Of the bands' matrices, unless the result is larger.
# Microseconds.
_A_TERM, _AN_OUTPUT, _A_PRODUCT, _AN_ENTRY, _BLOCKS, _BANDS = 8e-4, 3e-3, 4e-5, 2e-3, 50, 60


def add_steps(plan: Plan, p: Problem) -> None:
    dtype = dtypes.BY_NAME[np.finfo(p.sum.storage).dtype.name]
    bands, by_terms = Bands(p, dtype), p.products * _A_TERM + p.signals.y.size * _AN_OUTPUT
    periods = p.signals.count * ceil_div(p.signals.outputs, bands.period)
    by_bands = _BANDS + bands.entries * (_AN_ENTRY + periods * _A_PRODUCT)
    candidates = [Candidate("terms", _BLOCKS + by_terms, lambda: _add_blocks(plan, p, dtype, None))]
    if bands.entries <= max(_MOST_ENTRIES, p.signals.y.size // 2):
        candidates.append(Candidate("bands", _BLOCKS + by_bands, lambda: _add_blocks(plan, p, dtype, bands)))
    if cpu_small.suits(p):
        candidates.append(Candidate("terms_at_once", by_terms, lambda: cpu_small.add_steps(plan, p)))
    plan.choose(candidates)


def _add_blocks(plan: Plan, p: Problem, dtype: DType, bands: Bands | None) -> None:
    outputs = p.signals.outputs
    width, height = _block_size(p, bands)
    boxes, across = list(row_blocks(p.signals.y.shape[:-1] or (1,), height)), ceil_div(outputs, width)

    def run(addresses: Sequence[int]) -> None:
        taps = _parts(taps_of(p, addresses[1]))
        matrices = [bands.matrices(part) for part in taps] if bands else []

        def sums_of(block: Block, own: range) -> Array:
            if not bands:
                return _by_terms(block, dtype, taps, own)
            samples = block.samples(bands.reach(own))
            sums = _multiplied(functools.partial(bands.sums, outputs=own), samples, matrices)
            is_finite = np.isfinite(sums)
            return sums if is_finite.all() else np.where(is_finite, sums, _by_terms(block, dtype, taps, own))

        def task(index: int) -> None:
            block, start = Block(p, addresses, boxes[index // across]), index % across * width
            block.write(
                slice(start, start + width), sums_of(block, range(start, min(start + width, outputs)))
            )

        threads.parallel_for(len(boxes) * across, task)

    plan.add(host_work("te program resample_bands" if bands else "resample_terms", run, p.products), *p.at)


def _block_size(p: Problem, bands: Bands | None) -> tuple[int, int]:
    """Outputs, and signals. Blocks start with a period where they can, so that they are all alike."""
    rates, outputs = p.rates, p.signals.outputs
    each = max(rates.down / rates.up, 1)  # Elements, for an output.
    budget = min(_BLOCK_BYTES // p.sum.size, int(_BLOCK_PRODUCTS * each) // rates.terms + 1)
    # Several windows long, so that little is read twice.
    most = max(
        int(budget / each) // min(p.signals.channels, _CHANNELS_TOGETHER), 4 * rates.taps // rates.down, 1
    )
    period = bands.period if bands else rates.period[0] if rates.period[0] <= most else 1
    width = evenly(ceil_div(outputs, period), most // period) * period
    return width, budget // max(width, rates.span(width))


def _by_terms(block: Block, dtype: DType, taps: list[Array], outputs: range) -> Array:
    rates = block.p.rates
    first, stop = rates.earliest(outputs.start), rates.latest(outputs[-1]) + 1
    if block.p.mode == "zeros":  # The program skips what it is not given.
        first, stop = max(first, 0), min(stop, block.p.signals.length)
    shape = *block.y.shape[:2], len(outputs)
    if first >= stop:
        return np.zeros(shape, block.dtype)
    offset = rates.offset + outputs.start * rates.down - first * rates.up
    sizes = cpu_programs.sizes_of(rates._replace(offset=offset))

    def real_sums(samples: Array, taps: Array) -> Array:
        sums = np.empty(shape, samples.dtype)
        cpu_programs.terms(dtype, dtype, dtype)(x=samples, h=taps, y=sums, sizes=sizes)
        return sums

    return _multiplied(real_sums, block.samples(range(first, stop)), taps)


def _parts(array: Array) -> list[Array]:
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


def _multiplied(real_sums: Callable[[Array, Any], Array], samples: Array, taps: list[Any]) -> Array:
    """The programs are real, so complex sums come in parts. ``taps`` has one part, or two."""
    found = list(itertools.starmap(real_sums, itertools.product(_parts(samples), taps)))
    if len(found) == 1:
        return found[0]
    sums = np.empty_like(found[0], samples.dtype)
    sums.real, sums.imag = found if len(found) == 2 else (found[0] - found[3], found[1] + found[2])
    return sums
