"""From each depthwise primitive's images or volumes to its problems, and to the back end that plans them."""

from typing import Any

from halotile.ops.depthwise.options import Located, Options
from halotile.ops.depthwise.spatial.problem import problem_of
from halotile.runtime import shelter
from halotile.runtime.plans import Plan


def convolve(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    _back_end(plan).add_convolve(plan, problem_of(options, arrays))


def transpose(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    _back_end(plan).add_transpose(plan, problem_of(options, arrays))


def filter_gradient(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    _back_end(plan).add_filter_gradient(plan, problem_of(options, arrays))


def backward(plan: Plan, options: Options, arrays: dict[str, Located]) -> None:
    gradients = {name: arrays[f"d{name}"] for name in ("x", "weight", "bias")}
    _back_end(plan).add_backward(plan, problem_of(options, arrays), problem_of(options, arrays | gradients))


def _back_end(plan: Plan) -> Any:
    return shelter.load(f"halotile.ops.depthwise.spatial.{'gpu' if plan.gpu else 'cpu'}")
