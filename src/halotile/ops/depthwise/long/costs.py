"""The estimates by which "auto" chooses between the direct sum and the FFT, in microseconds."""

import math
from collections.abc import Callable

from halotile.ops.common.window import Window
from halotile.runtime.gpus import Gpu
from halotile.runtime.plans import Plan
from halotile.runtime.view import Form

_LAUNCH = 1.5
# On one core, in float32: a product, each level of a transform for one sample, and a call.
_PRODUCT, _LEVEL, _FFT_CALL = 3.5e-5, 1e-4, 100
_COST_OF_PHASES = 2.5


def of_trial(gpu: Gpu, add_steps: Callable[[Plan], None]) -> float:
    """What the planner itself expects. A backward pass that goes apart has further choices, which count."""
    trial = Plan(gpu)
    add_steps(trial)
    chosen = (choice.estimates[choice.chosen] for choice in trial.choices if choice.chosen != "apart")
    return sum(chosen) + _LAUNCH * len(trial.steps)


def on_the_cpu(window: Window, x: Form, weight: Form, y: Form) -> list[float]:
    """For the direct sum, and for the FFT. Gradients multiply both by the same."""
    by_fft = (x.size + y.size + weight.size) * math.log2(16 * window.taps) * _LEVEL + _FFT_CALL
    has_phases = window.stride > 1 or window.dilation > 1
    return [y.size * window.taps * _PRODUCT, by_fft * (_COST_OF_PHASES if has_phases else 1)]
