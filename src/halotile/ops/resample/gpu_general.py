"""The kernels that take any problem: one output at a time, the folding of margins, and the taps' gradient."""

import ctypes

import numpy as np

from halotile.ops.common.constants import add_constants
from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.gpu_costs import BYTES_PER_MICROSECOND
from halotile.ops.elementwise.primitive import add_copy
from halotile.ops.resample.arguments import FOLDER, resampling, types_of, walk
from halotile.ops.resample.extension import MODES, recurrence
from halotile.ops.resample.problem import Problem, Signals
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import SCRATCH, Candidate, Plan, Pointer
from halotile.runtime.sources import packaged_kernel, packaged_kernels
from halotile.runtime.structs import Struct

_GENERAL, _GRADIENT = f"{FOLDER}/general.cuh", f"{FOLDER}/gradient.cuh"
_SKIPPED, _PAIRS = Struct(_GENERAL, "Skipped"), Struct(_GRADIENT, "Pairs")
_FOLDING = Struct(_GENERAL, "Folding", Mode=ctypes.c_int32)
_THREADS = 128
_BLOCK = _THREADS, 1, 1
_LONGEST_RUN = 128  # Periods that a thread adds up before it turns to its total.
# Fitted. A pass is an SM's cycle, in which a warp's load can reach a few lines of the cache.
_LINES_A_PASS, _FETCHED_BYTES = 2.4, 64
_PASSES_PER_MICROSECOND, _PASSES_A_TERM, _PASSES_AN_OUTPUT = 2.2e5, 3.0, 85
_WAITING, _WAITING_A_TERM = (
    2.5,
    0.06,
)  # Microseconds. However few the outputs, each waits for term after term.


def candidates(plan: Plan, p: Problem, skipped: range = range(0)) -> list[Candidate]:
    """For all outputs but those at some positions."""
    return [
        Candidate(name, _microseconds(p, lanes, skipped), lambda lanes=lanes: _add(plan, p, lanes, skipped))  # type: ignore[misc]
        for name, lanes in (("thread_each", 1), ("warp_each", WARP))
    ]


def _microseconds(p: Problem, lanes: int, skipped: range) -> float:
    (x, y, _, _), (up, down, _, _) = p.signals, p.rates
    share = 1 - len(skipped) / p.signals.outputs
    terms = ceil_div(p.terms, lanes)
    # How many elements apart the samples and the taps of neighbouring lanes lie.
    step = abs(x.strides[-1])
    if lanes > 1:
        apart: tuple[float, float] = step, up
    else:
        apart = (1, 0) if p.signals.channels >= WARP else (step * down / up, up / WARP)
    lines = sum(min(own * p.sum.size / 4, WARP) for own in apart)
    passes = (
        share
        * y.size
        * lanes
        / WARP
        * (_PASSES_AN_OUTPUT + terms * max(lines / _LINES_A_PASS, _PASSES_A_TERM))
    )
    # A short filter may skip most samples.
    read = min(x.size * x.dtype.size, y.size * (p.terms * x.dtype.size + _FETCHED_BYTES))
    moving = share * (read + y.size * y.dtype.size) / BYTES_PER_MICROSECOND
    return _WAITING + _WAITING_A_TERM * terms + moving + passes / _PASSES_PER_MICROSECOND


def _add(plan: Plan, p: Problem, lanes: int, skipped: range) -> None:
    assert plan.gpu
    each = p.signals.outputs - len(skipped)
    kernel = packaged_kernel(_GENERAL, "resample::resample_each", types_of(p), lanes)
    constants = resampling(p), walk(p.signals, each), _SKIPPED(first=skipped.start, count=len(skipped))
    grid = grids.striding(plan.gpu, p.signals.count * each * lanes, _THREADS)
    plan.add(Launch(kernel, grid, _BLOCK, len(p.at), constants), *p.at)


def add_fold(plan: Plan, signals: Signals, left: int, mode: str) -> None:
    """From the call's first array to its second."""
    assert plan.gpu
    x, y, length = signals.x, signals.y, signals.outputs
    period, mirror = recurrence(length, mode)
    folding = _FOLDING(
        left=left, right=signals.length - left - length, length=length, x_step=x.strides[-1],
        y_step=y.strides[-1], period=period, mirror=mirror, mode=MODES.index(mode),
    )  # fmt: skip
    kernel = packaged_kernel(_GENERAL, "resample::fold_margins", y.dtype.cuda)
    grid = grids.striding(plan.gpu, y.size, _THREADS)
    plan.add(Launch(kernel, grid, _BLOCK, 2, (folding, walk(signals, length))), Pointer(0), Pointer(1))


def add_tap_gradient(plan: Plan, p: Problem) -> None:
    assert plan.gpu
    signals, (period_outputs, period_samples) = p.signals, p.rates.period
    phases, terms = min(period_outputs, signals.outputs), p.rates.terms
    if phases < p.rates.up or not signals.y.size:  # Some taps join no pair.
        zero = p.h._replace(strides=(0,), misalignment=0)
        add_copy(plan, zero, add_constants(plan, np.zeros(1, p.sum.storage)), p.h, p.at.h)
    if not signals.y.size:
        return
    slots, periods = phases * terms, ceil_div(signals.outputs, period_outputs)
    # Enough to fill the GPU, within one output's memory.
    most = max(min(plan.gpu.sms * plan.gpu.threads_per_sm, signals.y.size) // slots, 1)
    run = min(ceil_div(signals.count * periods, most), periods, _LONGEST_RUN)
    parts = min(most, signals.count * ceil_div(periods, run))
    pairs = _PAIRS(
        period_outputs=period_outputs, period_samples=period_samples, phases=phases, terms=terms,
        parts=parts, run=run,
    )  # fmt: skip
    first, second = packaged_kernels(
        _GRADIENT, ("resample::tap_gradient_parts", types_of(p)), ("resample::tap_gradient_total", p.sum.cuda)
    )
    held = SCRATCH.moved(plan.reserve(parts * slots * p.sum.size))
    constants = resampling(p), walk(signals, ceil_div(periods, run)), pairs
    plan.add(
        Launch(first, grids.covering(parts * slots, _THREADS), _BLOCK, 3, constants), p.at.x, p.at.y, held
    )
    grid = grids.covering(slots * WARP, _THREADS)
    plan.add(Launch(second, grid, _BLOCK, 2, (resampling(p), pairs)), held, p.at.h)
