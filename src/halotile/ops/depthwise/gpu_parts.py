"""The partial sums of a filter gradient: room for them, and the launch that adds them in a fixed order."""

import ctypes
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise import gpu_costs
from halotile.ops.depthwise.arguments import FOLDER, conv_type, strides_of
from halotile.ops.depthwise.problem import CHANNEL, Problem
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import NULL, SCRATCH, Plan
from halotile.runtime.sources import KernelSource, packaged_kernels
from halotile.runtime.structs import Struct

_BACKWARD = Struct(f"{FOLDER}/backward.cuh", "Backward")
_MOST_ADDING_WARPS, _PARTS_A_WARP = 16, 8
_ADDING_MICROSECONDS = 10
ADD_PARTS = "add_parts", _MOST_ADDING_WARPS
MOST_SCRATCH = 1.1  # Of a backward pass, in outputs.
_SCRATCH_SHARE = 12  # The output is at least this many times the partial sums, where it is large enough.


class Pieces(NamedTuple):
    """How each row's steps, from ``first`` up to ``steps``, are cut into runs with their own partial sums."""

    each_row: int = 0
    run: int = 0
    steps: int = 0
    first: int = 0


def least_piece(p: Problem) -> int:
    """The fewest outputs of a filter that may have partial sums of their own."""
    return _SCRATCH_SHARE * (p.taps + 1) * p.sum_type.size // p.x.dtype.size


def most_parts(p: Problem) -> int:
    return max(p.y.size // (p.y.shape[CHANNEL] * least_piece(p)), 1)


def part_bytes(p: Problem) -> int:
    return (p.taps + 1) * p.y.shape[CHANNEL] * p.sum_type.size


def microseconds(p: Problem, parts: int) -> float:
    """To write so many sets and add them up."""
    return _ADDING_MICROSECONDS + 2 * parts * part_bytes(p) / gpu_costs.BYTES_PER_MICROSECOND


def reserve(
    plan: Plan, p: Problem, parts: int, pieces: Pieces | None = None, dx: tuple[int, ...] = (0, 0, 0)
) -> ctypes.Structure:
    """Room for that many sets of partial sums, and the struct that tells the kernels of it."""
    (dy_low, dy_high), pieces = p.y.reach, pieces or Pieces()
    return _BACKWARD(
        **strides_of("dx", dx),
        dy_low=dy_low,
        dy_high=dy_high,
        first=pieces.first,
        steps=pieces.steps,
        run=pieces.run,
        pieces=pieces.each_row,
        parts=parts,
        partial_at=plan.reserve(parts * part_bytes(p)),
    )


def kernels(file: str, p: Problem, *templates: tuple[object, ...]) -> list[KernelSource]:
    """Each is given by its name and the arguments that follow its types. They compile together."""
    return packaged_kernels(
        f"{FOLDER}/{file}.cuh", *((name, conv_type(p), *rest) for name, *rest in templates)
    )


def add_up(
    plan: Plan, kernel: KernelSource, solved: Problem, constants: tuple[ctypes.Structure, ...], parts: int
) -> None:
    grid = grids.covering((solved.taps + 1) * solved.y.shape[CHANNEL], WARP)
    warps = min(max(ceil_div(parts, _PARTS_A_WARP), 1), _MOST_ADDING_WARPS)
    pointers = *[NULL] * 6, solved.at.weight, solved.at.bias, SCRATCH
    plan.add(Launch(kernel, grid, (warps * WARP, 1, 1), len(pointers), constants), *pointers)
