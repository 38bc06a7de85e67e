"""The partial sums of a filter gradient over volumes. They are laid out and added up as for one axis."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from halotile.ops.common.window import Window
from halotile.ops.depthwise import arguments, gpu_parts, problem
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.plans import SCRATCH, Plan, Pointer
from halotile.runtime.sources import asserting, packaged_kernels
from halotile.runtime.view import Form, Spec

_ALIGNMENT = 256  # Bytes.
_ADDING_MICROSECONDS, _TRIP_MICROSECONDS, _BYTES_A_MICROSECOND = 4, 0.6, 1.5e6


class Gradient(NamedTuple):
    """The launch of a kernel that writes partial sums."""

    file: str
    template: tuple[object, ...]  # Its name, and the arguments that follow its types.
    blocks: int
    threads: int
    parts: int
    constants: tuple[Any, ...]
    shared: int
    sizes: Mapping[str, int]  # For ``asserting``.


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
    left = int(gpu_parts.MOST_SCRATCH * p.y.size * p.y.dtype.size) - plan.scratch - _ALIGNMENT
    return max(left // gpu_parts.part_bytes(flattened(p)), 1)


def adding_microseconds(p: Problem, parts: int) -> float:
    """Past 128 parts, each warp of add_parts waits for memory once more for every 128."""
    moving = parts * (p.taps + 1) * p.filters * p.sum_type.size / _BYTES_A_MICROSECOND
    return _ADDING_MICROSECONDS + moving + parts / 128 * _TRIP_MICROSECONDS


def add_gradient(plan: Plan, p: Problem, kernel: Gradient, *pointers: Pointer) -> None:
    """The kernel, whose last pointer is the scratch memory, and then the one that adds its parts."""
    flat, types = flattened(p), conv_type(p)
    templates = [(name, types, *settings) for name, *settings in (kernel.template, gpu_parts.ADD_PARTS)]
    main, adding = (
        asserting(own, kernel.sizes) for own in packaged_kernels(f"{FOLDER}/{kernel.file}.cuh", *templates)
    )
    summing = arguments.geometry(flat), gpu_parts.reserve(plan, flat, kernel.parts)
    grid, block = grids.covering(kernel.blocks), (kernel.threads, 1, 1)
    launch = Launch(main, grid, block, len(pointers) + 1, (*summing, *kernel.constants), kernel.shared)
    plan.add(launch, *pointers, SCRATCH)
    gpu_parts.add_up(plan, adding, flat, summing, kernel.parts)
