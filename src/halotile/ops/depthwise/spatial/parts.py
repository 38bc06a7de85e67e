"""The partial sums of a filter gradient over volumes. They are laid out and added up as for one axis."""

import math

from halotile.ops.common.window import Window
from halotile.ops.depthwise import arguments, gpu_parts, problem
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER
from halotile.runtime.plans import Plan
from halotile.runtime.sources import KernelSource, packaged_kernels
from halotile.runtime.view import Form, Spec

_MOST_SCRATCH, _ALIGNMENT = 1.1, 256  # Outputs, and bytes.


def flattened(p: Problem) -> problem.Problem:
    """A 1-D problem of the same types and sizes."""

    def flat(form: Form) -> Form:
        return Spec((*form.shape[:2], math.prod(form.shape[2:])), form.dtype).dense(form.device)

    weight = Spec((p.filters, p.taps), p.weight.dtype).dense(p.weight.device)
    places = problem.Places(weight=p.at.weight, bias=p.at.bias)
    return problem.Problem(flat(p.x), weight, p.bias, flat(p.y), Window(p.taps), places, p.activation)


def conv_type(p: Problem) -> str:
    return arguments.conv_type(flattened(p))


def most_parts(plan: Plan, p: Problem) -> int:
    """As many sets of sums as fit in the scratch memory that is left, and at least one."""
    left = int(_MOST_SCRATCH * p.y.size * p.y.dtype.size) - plan.scratch - _ALIGNMENT
    return max(left // gpu_parts.part_bytes(flattened(p)), 1)


def gradient_kernels(file: str, p: Problem, name: str, *settings: object) -> list[KernelSource]:
    """A kernel that writes the parts, and the one that adds them. They compile together."""
    adding, *adding_settings = gpu_parts.ADD_PARTS
    types = conv_type(p)
    return packaged_kernels(
        f"{FOLDER}/{file}.cuh", (name, types, *settings), (adding, types, *adding_settings)
    )
