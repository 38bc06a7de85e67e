"""The launches of ``normalize=True`` along several axes, round those of the sums."""

from collections.abc import Callable
from dataclasses import replace

from halotile.ops.filters.problem import Filter, Problem
from halotile.ops.signal.pearson import norms, steps
from halotile.ops.signal.pearson.match import Array, Axis, Match, Peaks, match_of
from halotile.runtime.plans import Plan


def add_steps(plan: Plan, p: Problem, add_sums: Callable[[Problem], bool]) -> None:
    """``add_sums`` says whether an FFT made them, so that their errors follow samples outside a window."""
    m = _match(plan, p)
    steps.add_centring(m)
    is_by_fft = add_sums(_with_centred_filter(p, m))
    norms.add_division(m, steps.add_peaks_of_signals(m) if is_by_fft else Peaks())
    steps.add_redoing(m)


def _match(plan: Plan, p: Problem) -> Match:
    h, axes = p.filter.h, []
    for a, window in enumerate(p.filter.windows):
        axis = Axis(p.y.shape[a], p.x.step(a), h.step(a), p.y.step(a))
        axes.append(
            axis._replace(taps=window.taps, length=p.x.shape[a], first=-window.left) if window else axis
        )
    arrays = Array(p.x_at, p.x.dtype, p.conjugates_x), Array(p.filter.at, h.dtype, p.conjugates_h)
    return match_of(plan, axes, *arrays, Array(p.y_at, p.y.dtype), p.sum)


def _with_centred_filter(p: Problem, m: Match) -> Problem:
    h = p.filter.h._replace(strides=m.centred_steps, dtype=p.sum, misalignment=0)
    centred = replace(p, filters=(Filter(p.filter.windows, h, m.centred.at),), conjugates_h=False)
    if m.kept == m.y:
        return centred
    y = p.y._replace(strides=tuple(step.sums for step in m.steps), dtype=m.kept.dtype, misalignment=0)
    return replace(centred, y=y, y_at=m.kept.at)
