"""The candidates for a resampling on a GPU."""

from dataclasses import replace

import numpy as np

from halotile.ops.common.constants import add_constants
from halotile.ops.common.indexing import ceil_div
from halotile.ops.resample import gpu_depthwise, gpu_general, gpu_polyphase
from halotile.ops.resample.problem import Problem
from halotile.runtime.dtypes import BY_NAME
from halotile.runtime.plans import Plan
from halotile.runtime.view import Spec

_FEW_BYTES = 32_000  # What one launch carries.


def add_steps(plan: Plan, p: Problem) -> None:
    if p.values is not None:
        p = _with_taps_on_device(plan, p)
    tuned = gpu_polyphase.candidate(plan, p), *gpu_depthwise.candidates(plan, p)
    plan.choose([*tuned, *gpu_general.candidates(plan, p)])


def _with_taps_on_device(plan: Plan, p: Problem) -> Problem:
    values = p.ready_taps(p.values)
    # Long taps take several launches to arrive. The depthwise kernels would need them all.
    if (
        values.nbytes > _FEW_BYTES
        and min(p.rates.up, p.rates.down) > 1
        and np.array_equal(values, values[::-1])
    ):
        values = values[: ceil_div(len(values), 2)]
    h = Spec(values.shape, BY_NAME[values.dtype.name]).dense(p.signals.y.device)
    at = p.at._replace(h=add_constants(plan, values))
    return replace(p, h=h, at=at, gain=1, conjugates=False, values=values)
