"""The taps' gradient and the folding of margins, in NumPy."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from halotile.ops.common.indexing import ceil_div
from halotile.ops.resample.cpu_blocks import BLOCK_ELEMENTS, Array, Block, array_at, host_work, row_blocks
from halotile.ops.resample.extension import shares
from halotile.ops.resample.problem import Problem, Signals
from halotile.runtime import threads
from halotile.runtime.plans import Plan, Pointer
from halotile.runtime.view import ArrayView


def add_tap_gradient(plan: Plan, p: Problem) -> None:
    rates, outputs, (period_outputs, period_samples) = p.rates, p.signals.outputs, p.rates.period
    # Each phase of a block is a step in Python, so a long period needs a large block.
    periods = max(8 * BLOCK_ELEMENTS // max(period_outputs * rates.terms, period_samples), 256)
    width = max(min(periods * period_outputs, outputs), 1)
    most = periods // ceil_div(width, period_outputs)
    boxes = list(row_blocks(p.signals.y.shape[:-1] or (1,), most)) if p.signals.y.size else []

    def run(addresses: Sequence[int]) -> None:
        pieces = [(rows, start) for rows in boxes for start in range(0, outputs, width)]
        # A fixed number of parts, so that the bits don't depend on the threads.
        count = min(len(pieces), max(p.signals.y.size // (2 * rates.taps), 1), 32)
        parts = np.zeros((count, rates.taps), np.result_type(p.sum.storage, np.float64))

        def task(index: int) -> None:
            for rows, start in pieces[index::count]:
                _add_pairs(Block(p, addresses, rows), range(start, min(start + width, outputs)), parts[index])

        threads.parallel_for(count, task)
        total = parts.sum(axis=0) * p.gain
        ArrayView(addresses[1], p.h).numpy()[...] = total.conj() if p.conjugates else total

    plan.add(host_work("NumPy: the taps' gradient", run, p.products), *p.at)


def _add_pairs(block: Block, outputs: range, sums: Array) -> None:
    """Adds some outputs' share to each tap's sum. An output's terms count back from its last sample."""
    rates, length, skips_padding = block.p.rates, block.p.signals.length, block.p.mode == "zeros"
    (period_outputs, period_samples), terms = rates.period, range(rates.terms)
    first_end, last_end = rates.latest(outputs.start), rates.latest(outputs[-1])
    if skips_padding and not (terms := terms[max(first_end - length + 1, 0) : max(last_end + 1, 0)]):
        return
    dy = block.y[..., outputs.start : outputs.stop]
    samples = block.samples(range(first_end - terms[-1], last_end - terms.start + 1)).conj()
    windows = sliding_window_view(samples, len(terms), axis=-1)
    needs_a_mask = skips_padding and not np.isfinite(dy).all()
    for phase, output in enumerate(outputs[:period_outputs]):
        threads.stop_if_asked()
        slopes, end = dy[..., phase::period_outputs], rates.latest(output)
        met = windows[:, :, end - first_end :: period_samples][:, :, : slopes.shape[-1]]
        if needs_a_mask:
            at = end + np.arange(slopes.shape[-1])[:, None] * period_samples - np.array(terms[::-1])
            found = np.where((at >= 0) & (at < length), slopes[..., None] * met, 0).sum(axis=(0, 1, 2))
        else:
            found = np.einsum("abn,abnt->t", slopes, met)
        own = sums[(output * rates.down + rates.offset) % rates.up :: rates.up][terms.start : terms.stop]
        own += found[::-1][: len(own)]


def add_fold(plan: Plan, signals: Signals, left: int, mode: str) -> None:
    """From the call's first array to its second."""
    length = signals.outputs
    outside = np.r_[-left:0, length : signals.length - left]

    def run(addresses: Sequence[int]) -> None:
        x, y = array_at(addresses[0], signals.x), array_at(addresses[1], signals.y)
        y[...] = x[..., left : left + length]
        for positions, weights in shares(outside, length, mode):
            own = weights != 0
            np.add.at(y.T, positions[own], (x[..., left + outside[own]] * weights[own]).T)

    plan.add(host_work("NumPy: fold the margins", run, signals.x.size), Pointer(0), Pointer(1))
