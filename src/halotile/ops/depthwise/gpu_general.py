"""The transposed convolution and the filter gradient on a GPU, each on its own."""

import ctypes
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise import gpu, gpu_scalar
from halotile.ops.depthwise.arguments import FOLDER, conv_type, geometry, strides_of
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Problem
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import NULL, SCRATCH, Candidate, Plan
from halotile.runtime.sources import KernelSource, packaged_kernels
from halotile.runtime.structs import Struct

_BACKWARD = Struct(f"{FOLDER}/backward.cuh", "Backward")
WARPS, _ADDING_WARPS = 4, 16
ADD_PARTS = "add_parts", _ADDING_WARPS
_SLIDING, _APART = (16, 8), (8, 4)  # Taps and outputs that a thread of filter_gradient takes at once.
_RUN = 1024
_SCRATCH_SHARE = 12  # The input is at least this many times the partial sums, where its rows are long enough.


class Pieces(NamedTuple):
    """How each row's steps, from ``first`` up to ``steps``, are cut into runs with their own partial sums."""

    each_row: int
    run: int
    steps: int = 0
    first: int = 0


def least_piece(p: Problem) -> int:
    return _SCRATCH_SHARE * (p.taps + 1) * p.sum_type.size // p.x.dtype.size


def reserve_parts(
    plan: Plan, p: Problem, dx: tuple[int, ...], pieces: Pieces, parts: int
) -> ctypes.Structure:
    """Room for that many sets of partial sums, and the struct that tells the kernels of it."""
    (dy_low, dy_high), size = p.y.reach, parts * (p.taps + 1) * p.y.shape[CHANNEL] * p.sum_type.size
    return _BACKWARD(
        **strides_of("dx", dx),
        dy_low=dy_low,
        dy_high=dy_high,
        first=pieces.first,
        steps=pieces.steps,
        run=pieces.run,
        pieces=pieces.each_row,
        parts=parts,
        partial_at=plan.reserve(size),
    )


def kernels(file: str, p: Problem, *templates: tuple[object, ...]) -> list[KernelSource]:
    """Each is given by its name and the arguments that follow its types. They compile together."""
    return packaged_kernels(
        f"{FOLDER}/{file}.cuh", *((name, conv_type(p), *rest) for name, *rest in templates)
    )


def add_up_parts(
    plan: Plan, kernel: KernelSource, solved: Problem, constants: tuple[ctypes.Structure, ...]
) -> None:
    grid = grids.covering((solved.taps + 1) * solved.y.shape[CHANNEL], WARP)
    pointers = *[NULL] * 6, solved.at.weight, solved.at.bias, SCRATCH
    plan.add(Launch(kernel, grid, (_ADDING_WARPS * WARP, 1, 1), len(pointers), constants), *pointers)


def add_transpose(plan: Plan, p: Problem) -> None:
    """Solves for x and the states."""
    if p.x.size:
        general = Candidate(
            "transposed", gpu_scalar.microseconds(p), lambda: gpu_scalar.add_transpose(plan, p)
        )
        plan.choose([general, *_as_convolutions(plan, p)])
    if p.states:
        gpu_scalar.add_state_gradient(plan, p)


def _as_convolutions(plan: Plan, p: Problem) -> list[Candidate]:
    """The tuned forward kernels, with each filter reversed."""
    forward, window, length = p.as_convolution(), p.window, p.x.shape[POSITION]
    if not forward:
        return []
    edge = max(window.left, window.right) + 1  # No further does a boundary fold the padding back.

    def with_edges(candidate: Candidate) -> Candidate:
        def add() -> None:
            candidate.add()
            if window.boundary != "zeros":
                gpu_scalar.add_transpose(plan, p, range(edge, length - edge))

        return Candidate(candidate.name, candidate.microseconds + gpu_scalar.edge_microseconds(p), add)

    return [with_edges(own) for own in gpu.candidates(plan, forward) if own.name != "general"]


def add_filter_gradient(plan: Plan, p: Problem) -> None:
    """Solves for the weight and the bias, which have no gaps."""
    run = max(_RUN * (1 if p.channels_last else 4), least_piece(p))
    pieces = Pieces(ceil_div(p.y.shape[POSITION], run), run)
    parts = pieces.each_row * p.y.shape[BATCH]
    slides = p.stride == p.dilation == 1 and not p.ids
    taps, owned = _SLIDING if slides else _APART
    tuning = (
        gpu_scalar.edges_type(p),
        p.y.dtype.cuda,
        p.channels_last,
        min(taps, p.taps),
        owned,
        slides,
        WARPS,
    )
    main, adding = kernels("filter_gradient", p, ("filter_gradient", *tuning), ADD_PARTS)
    constants = geometry(p), reserve_parts(plan, p, (0, 0, 0), pieces, parts)
    warps = ceil_div(p.taps, taps) * ceil_div(p.y.shape[CHANNEL], WARP if p.channels_last else 1) * parts
    pointers = p.at.x, p.at.ids, p.at.states, p.at.starts, p.at.y, SCRATCH
    grid, all_constants = grids.covering(warps, WARPS), (*constants, gpu_scalar.surroundings(p))
    plan.add(Launch(main, grid, (WARPS * WARP, 1, 1), len(pointers), all_constants), *pointers)
    add_up_parts(plan, adding, p, constants)
