"""The kernels that take one element a thread. They serve any problem, and mend what the tuned ones leave."""

import ctypes

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise import gpu_costs
from halotile.ops.depthwise.arguments import (
    FOLDER,
    conv_type,
    entry_point,
    gate_constants,
    gate_pointers,
    geometry,
    strides_of,
)
from halotile.ops.depthwise.problem import BATCH, POSITION, Problem, is_channels_last
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.plans import Plan, Pointer
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.structs import Struct

_SURROUNDINGS = Struct(f"{FOLDER}/samples.cuh", "Surroundings")
_SEAMS = Struct(f"{FOLDER}/seams.cuh", "Seams")
_THREADS = 256
_SEAM_POSITIONS, _SEAM_CHANNELS, _SEAM_THREADS = 1024, 128, 96
_PRODUCTS_PER_MICROSECOND, _PRODUCTS_AN_OUTPUT_COSTS = 9e5, 6
_WAITING, _WAITING_A_TAP = 4, 0.1  # Microseconds. However few the outputs, each waits for tap after tap.


def microseconds(p: Problem) -> float:
    """It never beats a tuned kernel that runs at the speed of a copy."""
    return _WAITING + _WAITING_A_TAP * p.taps + _working(p)


def _working(p: Problem) -> float:
    return 2 * gpu_costs.copy(p) + p.y.size * (p.taps + _PRODUCTS_AN_OUTPUT_COSTS) / _PRODUCTS_PER_MICROSECOND


def edge_microseconds(p: Problem) -> float:
    """For the outputs that a boundary other than zeros reaches."""
    outputs = p.y.shape[POSITION]
    if p.window.boundary == "zeros" or not outputs:
        return 0
    return _WAITING + _working(p) * (1 - len(p.window.outputs_inside(p.x.shape[POSITION], outputs)) / outputs)


def edges_type(p: Problem) -> str:
    state = p.states.dtype.cuda if p.states else "void"
    boundary, has_ids = p.window.boundary.upper(), str(bool(p.ids)).lower()
    return f"halotile::Edges<halotile::Boundary::{boundary}, {has_ids}, {state}>"


def surroundings(p: Problem, skipped: range = range(0)) -> ctypes.Structure:
    return _SURROUNDINGS(
        right=p.window.right,
        states=p.states.shape[BATCH] if p.states else 0,
        **strides_of("state", p.states.strides if p.states else (0, 0, 0)),
        first_skipped=skipped.start,
        skipped=len(skipped),
    )


def add_convolve(plan: Plan, p: Problem, skipped: range = range(0)) -> None:
    """For all outputs but those at some positions."""
    batch, channels, length = p.y.shape
    tuning = (p.channels_last, False) if p.has_gates else (p.channels_last,)
    _add(plan, p, "general", tuning, batch * channels * (length - len(skipped)), skipped, *p.at)


def add_gated_heads(plan: Plan, p: Problem) -> None:
    """For the outputs that a state reaches."""
    assert p.states
    _, channels, length = p.y.shape
    count = p.states.shape[BATCH] * channels * min(p.left, length)
    _add(plan, p, "general", (p.channels_last, True), count, range(0), *p.at)


def add_inner_gradient(plan: Plan, p: Problem, inner: Pointer) -> None:
    """Takes the gradient y back through the activation. ``inner`` is gapless, in the order of y."""
    _add(plan, p, "inner_gradient", (p.channels_last,), p.y.size, range(0), *p.at, inner)


def add_transpose(plan: Plan, p: Problem, skipped: range = range(0)) -> None:
    (batch, channels, length), at = p.x.shape, p.at
    tuning, count = (is_channels_last(p.x),), batch * channels * (length - len(skipped))
    _add(plan, p, "transposed", tuning, count, skipped, at.y, at.weight, at.bias, at.ids, at.x)


def add_state_gradient(plan: Plan, p: Problem) -> None:
    assert p.states
    at = p.at
    _add(
        plan,
        p,
        "transposed_states",
        (),
        p.states.size,
        range(0),
        at.y,
        at.weight,
        at.ids,
        at.starts,
        at.states,
    )


def _add(
    plan: Plan,
    p: Problem,
    name: str,
    tuning: tuple[object, ...],
    threads: int,
    skipped: range,
    *pointers: Pointer,
) -> None:
    assert plan.gpu
    if threads:
        entry, *gates = entry_point(name, p)
        source = packaged_kernel(f"{FOLDER}/general.cuh", entry, conv_type(p), *gates, edges_type(p), *tuning)
        grid, pointers = grids.striding(plan.gpu, threads, _THREADS), (*pointers, *gate_pointers(p))
        constants = geometry(p), surroundings(p, skipped), *gate_constants(p)
        plan.add(Launch(source, grid, (_THREADS, 1, 1), len(pointers), constants), *pointers)


def add_seams(plan: Plan, p: Problem, only_heads: bool) -> None:
    """With ``only_heads`` the ids are dealt with, and only the first outputs of each sequence are left."""
    batch, channels, length = p.y.shape
    if only_heads:
        tiles = p.starts.size - 1 if p.starts else 1
    else:
        tiles = ceil_div(length if p.ids else min(length, p.left), _SEAM_POSITIONS)
    seams = _SEAMS(
        states=p.states.shape[BATCH] if p.states else 0,
        **strides_of("state", p.states.strides if p.states else (0, 0, 0)),
        tiles=tiles,
        heads_only=only_heads,
    )
    types = conv_type(p), (p.states or p.x).dtype.cuda, bool(p.states)
    source = packaged_kernel(
        f"{FOLDER}/seams.cuh", "mend_seams", *types, _SEAM_POSITIONS, _SEAM_CHANNELS, _SEAM_THREADS
    )
    grid = grids.covering(batch * ceil_div(channels, _SEAM_CHANNELS) * tiles)
    plan.add(Launch(source, grid, (_SEAM_THREADS, 1, 1), len(p.at), (geometry(p), seams)), *p.at)
