"""Choosing among the ways to correlate along several axes on a GPU."""

from halotile.ops.filters import gpu as direct
from halotile.ops.filters.problem import Problem
from halotile.ops.signal.nd import gpu_fft, gpu_pearson
from halotile.runtime.plans import Plan


def add_steps(plan: Plan, p: Problem, method: str, normalize: bool) -> None:
    if normalize:
        gpu_pearson.add_steps(plan, p, lambda plain: _add_sums(plan, plain, method))
    else:
        _add_sums(plan, p, method)


def _add_sums(plan: Plan, p: Problem, method: str) -> bool:
    """Returns whether an FFT makes them."""
    ffts = gpu_fft.candidates(plan, p) if method != "direct" else []
    directs = direct.candidates(plan, p) if method != "fft" or not ffts else []
    return plan.choose([*directs, *ffts]) in ffts
