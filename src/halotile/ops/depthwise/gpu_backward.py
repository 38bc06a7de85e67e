"""A convolution's gradients on a GPU: in one pass over x and y where a fused kernel fits, or else apart.

``p`` holds the inputs, and the output's gradient as y. ``solved`` holds the gradients in the inputs' places.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.depthwise import gpu_costs, gpu_general, gpu_parts, gpu_scalar
from halotile.ops.depthwise.arguments import entry_point, gate_constants, gate_pointers, geometry
from halotile.ops.depthwise.gpu_parts import ADD_PARTS, Pieces
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Problem, dense_like
from halotile.ops.depthwise.tiled import convolve, sweep
from halotile.ops.elementwise.primitive import add_copy
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.plans import NULL, SCRATCH, Candidate, Plan
from halotile.runtime.view import VECTOR_BYTES, Form

_MAX_WINDOW_TAPS, _MAX_TAPS_WITH_IDS = 32, 8
_CHANNEL_BYTES, _CHANNEL_RUN, _CHANNEL_REGISTERS = 8, 128, 168
_WIDE_TILE, _NARROW_TILE = 6, 10  # Narrow loads need more of them in flight.
_GATED_SHORT_TILE, _GATED_LONG_TILE = 3, 6  # More arrays share the registers.
_ROW_RUN, _ROW_REGISTERS, _GATED_ROW_REGISTERS = 4096, 80, 128
_GATED_SHIFTING_REGISTERS = 168  # Rows that are not aligned are also fetched a step ahead.
WARPS, _HEAD_THREADS = 4, 128
_TRIVIAL_SCRATCH = 2**14  # Bytes.


class _Fused(NamedTuple):
    template: tuple[object, ...]
    grid: grids.Triple
    pieces: Pieces
    microseconds: float


def add_backward(plan: Plan, p: Problem, solved: Problem) -> None:
    assert plan.gpu
    # Apart, x and y each move twice, and an activation's gradient reads both and writes a y.
    apart = gpu_costs.copy(p) * (3.5 if p.activation else 2) + gpu_parts.microseconds(p, 1)
    fused = fused_candidate(plan, p, solved)
    if fused and fused.microseconds > apart:  # Only then is a closer estimate worth a plan of its own.
        trial = Plan(plan.gpu)
        _add_apart(trial, p, solved)
        apart = trial.microseconds
    plan.choose([fused, Candidate("apart", apart, lambda: _add_apart(plan, p, solved))])


def fused_candidate(plan: Plan, p: Problem, solved: Problem) -> Candidate | None:
    """With gates, those of ``solved`` are their gradients, and the residual is added to dx."""
    assert plan.gpu
    fused = None if p.states and p.has_gates else _fused(p, solved, plan.gpu)
    if not (fused and _is_frugal(plan, p, fused)):
        return None
    return Candidate(str(fused.template[0]), fused.microseconds, lambda: _add_fused(plan, p, solved, fused))


def _is_frugal(plan: Plan, p: Problem, fused: _Fused) -> bool:
    """Each row and state has partial sums of its own, which for short rows can outgrow the output."""
    output = p.y.size * p.y.dtype.size
    scratch = min(plan.scratch, output) + _parts(p, fused) * gpu_parts.part_bytes(p)  # Gates apart take more.
    return scratch <= max(gpu_parts.MOST_SCRATCH * output, _TRIVIAL_SCRATCH)


def _parts(p: Problem, fused: _Fused) -> int:
    return fused.pieces.each_row * p.x.shape[BATCH] + (p.states.shape[BATCH] if p.states else 0)


def _add_apart(plan: Plan, p: Problem, solved: Problem) -> None:
    if p.activation and p.y.size:
        p = _add_inner_gradient(plan, p)
    to_inputs, to_filters = replace(p, activation=None).gradient_problems(solved)
    gpu_general.add_transpose(plan, to_inputs)
    gpu_general.add_filter_gradient(plan, to_filters)


def _add_inner_gradient(plan: Plan, p: Problem) -> Problem:
    """Takes y back through the activation, into scratch memory. A y that is there already is overwritten."""
    form, is_copy = dense_like(p.y, p.y.dtype, p.channels_last), p.at.y.array == SCRATCH.array
    at = p.at.y if is_copy else plan.room_for(form)
    inner = p.with_arrays(y=(form, at))
    if p.y.misalignment or any(p.y.step(axis) != form.step(axis) for axis in (BATCH, CHANNEL, POSITION)):
        add_copy(plan, p.y, p.at.y, form, at)
        p = inner
    general = Candidate(
        "inner_gradient", gpu_scalar.microseconds(p), lambda: gpu_scalar.add_inner_gradient(plan, p, at)
    )
    arrays = convolve.Arrays(source=p.at.x, result=at, outer=p.at.y)
    tiled = [] if p.ids or p.states else convolve.candidates(plan, p, sweep.convolving(p), arrays)
    plan.choose([general, *tiled])
    return inner


def _fused(p: Problem, solved: Problem, gpu: Gpu) -> _Fused | None:
    forms = p.x, p.y, solved.x, *p.gate_forms, *solved.gate_forms
    is_short = p.taps <= (_MAX_TAPS_WITH_IDS if p.ids else _MAX_WINDOW_TAPS)
    is_plain = p.stride == p.dilation == p.multiplier == 1 and p.window.boundary == "zeros"
    strides = {form.strides[POSITION] for form in forms}
    if (
        not (is_short and is_plain and p.x.size and p.y.size)
        or max(map(abs, strides)) * p.x.dtype.size >= 2**31
    ):
        return None
    return _rows(p, forms, gpu) if strides == {1} and not p.channels_last else _channels(p, forms, gpu)


def _add_fused(plan: Plan, p: Problem, solved: Problem, fused: _Fused) -> None:
    """It leaves the states out. A second kernel mends what they change, and adds partial sums of its own."""
    sequences = p.states.shape[BATCH] if p.states else 0
    parts = _parts(p, fused)
    constants = geometry(p), gpu_parts.reserve(plan, p, parts, fused.pieces, solved.x.strides)
    name, *tuning = fused.template
    main, adding = gpu_parts.kernels(str(name), p, (*entry_point(str(name), p), *tuning), ADD_PARTS)
    at, gradients = p.at, solved.at
    pointers = at.x, at.weight, at.bias, at.ids, at.y, gradients.x, gradients.weight, gradients.bias, SCRATCH
    dgates = [gate.at if gate else NULL for gate in solved.gates[:2] if p.has_gates]
    every, layouts = (*pointers, *gate_pointers(p), *dgates), gate_constants(p, solved.gates.output_gate)
    plan.add(Launch(main, fused.grid, (WARPS * WARP, 1, 1), len(every), (*constants, *layouts)), *every)
    if p.states:
        (mend,) = gpu_parts.kernels("backward_heads", p, ("mend_heads", gpu_scalar.edges_type(p)))
        grid = grids.covering(sequences * (2 * p.left + p.taps + 1) * p.x.shape[CHANNEL], _HEAD_THREADS)
        launch = Launch(
            mend, grid, (_HEAD_THREADS, 1, 1), len(at) + 3, (*constants, gpu_scalar.surroundings(p))
        )
        plan.add(launch, *at, gradients.x, gradients.states, SCRATCH)
    gpu_parts.add_up(plan, adding, solved, constants, parts)


def _common_width(forms: tuple[Form, ...], axis: int, most: int) -> int:
    """How many elements one aligned access can take along an axis, in all of them, with none left over."""
    return math.gcd(*(math.gcd(form.widest_access(axis, most), form.shape[axis]) for form in forms))


def _channels(p: Problem, forms: tuple[Form, ...], gpu: Gpu) -> _Fused:
    width = _common_width(forms, CHANNEL, _CHANNEL_BYTES // p.x.dtype.size)
    while width > 1 and width * p.taps > 16:
        width //= 2
    tile = _WIDE_TILE if width * p.x.dtype.size >= 8 else _NARROW_TILE
    if len(p.gate_forms) > 1 or p.gates.input_gate:
        tile = _GATED_SHORT_TILE if tile == _WIDE_TILE or p.taps <= 4 else _GATED_LONG_TILE
    needs_sums = p.activation or p.gates.output_gate
    is_heavy = p.x.dtype.size == 8 or (needs_sums and p.taps > 8) or p.ids or (p.has_gates and p.taps > 8)
    steps = max(p.y.shape[POSITION], p.x.shape[POSITION] + p.left)
    wanted = max(steps // max(WARPS * _CHANNEL_RUN, gpu_parts.least_piece(p)), 1)
    run = round_up(ceil_div(steps, wanted * WARPS), tile)
    pieces = Pieces(ceil_div(steps, run * WARPS), run, steps)
    filling = round_up((p.taps - 1) * (2 if needs_sums else 1), tile)
    blocks = ceil_div(p.x.shape[CHANNEL], width * WARP) * pieces.each_row * p.x.shape[BATCH]
    resident = grids.blocks_per_sm(gpu, WARPS * WARP, 255 if is_heavy else _CHANNEL_REGISTERS)
    return _Fused(
        ("backward_channels", p.taps, width, tile, bool(p.ids), WARPS, resident),
        grids.covering(blocks),
        pieces,
        gpu_costs.backward_channels(p, width, pieces.each_row * WARPS, run + filling),
    )


def _rows(p: Problem, forms: tuple[Form, ...], gpu: Gpu) -> _Fused:
    vector, inner_left = VECTOR_BYTES // p.x.dtype.size, min(p.left, p.taps - 1)
    is_aligned = _common_width(forms, POSITION, vector) == vector and inner_left == p.left
    first = -round_up(p.left - inner_left, vector)
    steps = max(p.x.shape[POSITION], p.y.shape[POSITION] - p.left + inner_left)
    longest = steps - first + (0 if is_aligned else vector - 1)
    run = round_up(ceil_div(longest, max(longest // _ROW_RUN, 1)), vector)
    pieces = Pieces(ceil_div(longest, run), run, steps, first)
    grid = grids.covering(p.x.shape[BATCH] * p.x.shape[CHANNEL] * pieces.each_row, WARPS)
    is_light = p.taps <= 4 and p.x.dtype.size < 8 and not p.ids
    registers = _GATED_ROW_REGISTERS if p.has_gates else _ROW_REGISTERS
    resident = grids.blocks_per_sm(gpu, WARPS * WARP, registers) if is_light and is_aligned else 1
    if is_light and p.gates.input_gate and not (is_aligned or p.activation):
        resident = grids.blocks_per_sm(gpu, WARPS * WARP, _GATED_SHIFTING_REGISTERS)
    return _Fused(
        ("backward_rows", p.taps, inner_left, is_aligned, bool(p.ids), WARPS, resident),
        grid,
        pieces,
        gpu_costs.backward_rows(p, is_aligned),
    )
