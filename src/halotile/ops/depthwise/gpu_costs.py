"""Estimates, in microseconds, for the windows, the bands and the fused backward kernels.

Each is the time to move the bytes, combined with that of the threads' instructions. The counts of
instructions are fitted to some hundreds of layers on an H100, so they include what the waits cost.
"""

from dataclasses import replace

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.depthwise.problem import BATCH, CHANNEL, NO_GATES, POSITION, Problem
from halotile.runtime.gpus import WARP
from halotile.runtime.view import VECTOR_BYTES

BYTES_PER_MICROSECOND, _INSTRUCTIONS_PER_MICROSECOND = 3e6, 33e6
_OVERLAP = 4  # The norm that combines the two times.
_ROOMY_WINDOW = 32  # Taps in a thread's registers.
_ROOMY_GATED_WINDOW, _ROOMY_GATED_BACKWARD = 20, 24  # The same beside an input gate.
_STRIDED_BAND = 6  # Copies.
_A_GATE = 5  # Instructions for each element.


def copy(p: Problem) -> float:
    """Of x, y and any gates."""
    return sum(form.size * form.dtype.size for form in (p.x, p.y, *p.gate_forms)) / BYTES_PER_MICROSECOND


def _combined(moving: float, instructions: float) -> float:
    computing = instructions / _INSTRUCTIONS_PER_MICROSECOND
    return float((moving**_OVERLAP + computing**_OVERLAP) ** (1 / _OVERLAP))


def _rows(p: Problem) -> int:
    return p.y.shape[BATCH] * p.y.shape[CHANNEL]


def _activation(p: Problem) -> int:
    """Instructions for each output, with those for any gates."""
    return (7 if p.activation else 0) + _A_GATE * len(p.gate_forms)


def _outputs_in_tiles(p: Problem, tile: int) -> int:
    """With channels last, each phase of a dilation has whole tiles."""
    return _rows(p) * p.dilation * round_up(ceil_div(p.y.shape[POSITION], p.dilation), tile)


def channels_window(p: Problem, width: int, tile: int) -> float:
    loads = ((tile - 1) * p.stride + p.taps) / (tile * width)
    each = 0.72 * p.taps + 19 * loads + 13 * p.taps / tile + _activation(p)
    if width * p.taps > _ROOMY_WINDOW:
        each += 30  # It leaves registers for few warps.
    if p.gates.input_gate and p.taps > _ROOMY_GATED_WINDOW:
        each += 50
    if (lanes := p.y.shape[CHANNEL] // width) % WARP:
        # A warp that has both a row's end and its middle runs both copies of the code.
        tiles = ceil_div(p.y.shape[POSITION], tile * p.dilation)
        each *= 1 + min(WARP / lanes * min(3 / max(tiles, 1), 1), 1)
    return _combined(1.03 * copy(p), _outputs_in_tiles(p, tile) * each)


def rows_window(p: Problem, shifts: bool) -> float:
    vector = VECTOR_BYTES // p.x.dtype.size
    loaded = min(((vector - 1) * p.stride + p.window.span) / vector, p.taps)
    each = 1.95 * p.taps + 9.7 * loaded + (8 if shifts else 0) + _activation(p)
    return _combined(1.02 * copy(p), p.y.size * each + 2900 * _rows(p))


def channels_band(p: Problem, tile: int, products: int, on_tensor_cores: bool, width: int) -> float:
    """``products`` is for one output, with the band's zeros."""
    if on_tensor_cores:
        copies, each = 1.3, 0.2 * products + 17 + 40 / width
    else:
        copies, each = 1.17, 1.5 * products + 31 + 8 / width
    return _combined(copies * copy(p), _outputs_in_tiles(p, tile) * (each + _activation(p)))


def rows_band(
    p: Problem, tile: int, products: int, on_tensor_cores: bool, pieces: int, adjacent: bool
) -> float:
    """A row is ``pieces`` warps' work."""
    if on_tensor_cores:
        each, a_piece = 0.17 * products + 6, 19_400
    else:
        each, a_piece = 1.12 * products + 22, 14_200
    a_row = round_up(p.y.shape[POSITION], tile) * (each + _activation(p)) + pieces * a_piece
    return _combined((1.03 if adjacent else _STRIDED_BAND) * copy(p), _rows(p) * a_row)


def _fused_moving(p: Problem) -> float:
    """It reads x, y and the gates, and writes the gradients of all but y."""
    gates = bool(p.gates.input_gate) + bool(p.gates.output_gate)
    return 1.2 * (1.5 + gates) * copy(replace(p, gates=NO_GATES))


def _needs_sums(p: Problem) -> bool:
    return bool(p.activation or p.gates.output_gate)


def backward_channels(p: Problem, width: int, threads_a_row: int, steps: int) -> float:
    """A thread takes so many steps, with those that only fill its windows."""
    walkers = p.x.shape[BATCH] * round_up(p.x.shape[CHANNEL], WARP * width) * threads_a_row
    each = (4 if _needs_sums(p) else 2) * p.taps + 63 / width * (1 + len(p.gate_forms) / 2)
    if p.gates.input_gate and p.taps > _ROOMY_GATED_BACKWARD:
        each *= 2  # Its windows spill.
    return _combined(_fused_moving(p), walkers * (steps * each + 750))


def backward_rows(p: Problem, is_aligned: bool) -> float:
    vector = VECTOR_BYTES // p.x.dtype.size
    # Each lane works the activation out for its neighbours' outputs too.
    activation = 9.7 * p.taps * (1 + p.taps / vector) if p.activation else 0
    if p.gates.output_gate and not p.activation:
        activation = 2 * p.taps
    each = 4.6 * p.taps + activation + (0 if is_aligned else 42) + 3 * _A_GATE * len(p.gate_forms)
    a_row = round_up(p.x.shape[POSITION], WARP * vector) * each + 225 * (p.taps + 1) + 33_000
    return _combined(_fused_moving(p), _rows(p) * a_row)
