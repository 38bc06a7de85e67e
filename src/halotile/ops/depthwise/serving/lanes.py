"""The host's side of kernels/lanes.cuh."""

import ctypes
import math
from collections.abc import Sequence

from halotile.ops.depthwise.arguments import FOLDER
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Gates, Problem
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES, Form

STEPS = Struct(f"{FOLDER}/lanes.cuh", "Steps")
_GATE_STEPS = Struct(f"{FOLDER}/lanes.cuh", "GateSteps", Steps=STEPS)
MOST_TAPS = 16  # A lane's window, filters and states are all in registers.
_LANE_BYTES, _MOST_WEIGHTS = 8, 20


def steps(form: Form | None) -> ctypes.Structure:
    batch, channel, step = form.strides if form else (0, 0, 0)
    return STEPS(batch=batch, channel=channel, step=step)


def gate_steps(gates: Gates) -> ctypes.Structure:
    return _GATE_STEPS(**{name: steps(form) for name, form in gates._asdict().items()})


def gate_types(gates: Gates) -> str:
    return f"halotile::serving::GateTypes<{', '.join(form.dtype.cuda if form else 'void' for form in gates)}>"


def width(p: Problem, others: Sequence[Form | None]) -> int:
    """The channels that a thread can take from x, y and other arrays, in one aligned access to each."""
    most = _LANE_BYTES // p.x.dtype.size
    if most > 1 and most * p.taps > _MOST_WEIGHTS:
        most //= 2
    return math.gcd(p.x.shape[CHANNEL], *(f.widest_access(CHANNEL, most) for f in (p.x, p.y, *others) if f))


def has_packed_filters(p: Problem) -> bool:
    weight, bias = p.weight, p.bias
    if bias and (bias.misalignment or bias.step(0, 1) != 1):
        return False
    return not weight.misalignment and weight.step(0, p.taps) == p.taps and weight.step(1, 1) == 1


def order(states: Form | None, channels: int, entries: int) -> str:
    """For a thread that takes so many channels and entries."""
    name = "CHANNELS_ADJACENT" if states else "ABSENT"
    if states and states.widest_access(CHANNEL, channels) != channels:
        size = states.dtype.size
        access = math.gcd(channels * entries * size, VECTOR_BYTES)
        is_aligned = not (states.misalignment % access or states.step(BATCH) * size % access)
        has_no_gaps = states.strides[CHANNEL] == entries and states.step(POSITION, 1) == 1
        name = "NO_GAPS" if is_aligned and has_no_gaps else "ANY"
    return f"halotile::serving::Order::{name}"
