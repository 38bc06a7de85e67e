"""What every depthwise kernel is given: the types and the structs of kernels/conv.cuh."""

import ctypes
import math

from halotile.ops.common.indexing import DIVISOR_LIMIT, DIVISORS, divisor
from halotile.ops.common.placed import Placed
from halotile.ops.depthwise.problem import POSITION, Problem
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.plans import NULL, Pointer
from halotile.runtime.sources import KernelSource, packaged_kernel
from halotile.runtime.structs import Struct

FOLDER = "ops/depthwise/kernels"
_GEOMETRY = Struct(f"{FOLDER}/conv.cuh", "Geometry")
_TILING = Struct(f"{FOLDER}/conv.cuh", "Tiling", Divisor=DIVISORS[32])
_LAYOUT = Struct(f"{FOLDER}/gates.cuh", "Layout")
_GATE_LAYOUTS = Struct(f"{FOLDER}/gates.cuh", "GateLayouts", Layout=_LAYOUT)


def strides_of(prefix: str, strides: tuple[int, ...]) -> dict[str, int]:
    """As the members of a struct."""
    return {
        f"{prefix}_{axis}": stride for axis, stride in zip(("batch", "channel", "step"), strides, strict=True)
    }


def geometry(p: Problem) -> ctypes.Structure:
    (batch, channels, out_length), (x_low, x_high) = p.y.shape, p.x.reach
    return _GEOMETRY(
        batch=batch,
        channels=channels,
        length=p.x.shape[POSITION],
        out_length=out_length,
        taps=p.taps,
        multiplier=p.multiplier,
        stride=p.stride,
        dilation=p.dilation,
        left=p.left,
        **strides_of("x", p.x.strides),
        **strides_of("y", p.y.strides),
        w_channel=p.weight.strides[0],
        w_tap=p.weight.strides[1],
        bias_channel=p.bias.strides[0] if p.bias else 0,
        ids_batch=p.ids.strides[0] if p.ids else 0,
        x_low=x_low,
        x_high=x_high,
    )


def conv_type(p: Problem) -> str:
    types = (form.dtype.cuda for form in (p.x, p.weight, p.bias or p.weight))
    activation = p.activation.functor if p.activation else "Identity"
    return f"halotile::Conv<{', '.join(types)}, halotile::{activation}>"


def gates_type(p: Problem) -> str:
    arguments = [p.x.dtype.cuda, *(str(bool(gate)).lower() for gate in p.gates)]
    if p.second:
        arguments.append(f"halotile::Second::{'TAKEN_BACK' if p.second.takes_back else 'PRODUCT'}")
    return f"halotile::Gates<{', '.join(arguments)}>"


def gate_pointers(p: Problem) -> list[Pointer]:
    second = [p.second.result.at] if p.second else []
    return [*(gate.at if gate else NULL for gate in p.gates), *second] if p.has_gates else []


def gate_constants(p: Problem, second: Placed | None = None) -> tuple[ctypes.Structure, ...]:
    if not p.has_gates:
        return ()
    layouts, second = {}, p.second.result if p.second else second
    for name, gate in zip(("input", "output", "residual", "second"), (*p.gates, second), strict=True):
        (batch, channel, step), (low, high) = (
            (gate.form.strides, gate.form.reach) if gate else ([0] * 3, [0] * 2)
        )
        layouts[name] = _LAYOUT(batch=batch, channel=channel, step=step, low=low, high=high)
    return (_GATE_LAYOUTS(**layouts),)


def entry_point(name: str, p: Problem) -> tuple[str, ...]:
    """A kernel's name, or that of its gated twin with the template argument that only that one has."""
    return (f"gated_{name}", gates_type(p)) if p.has_gates else (name,)


def kernel(name: str, p: Problem, *arguments: object) -> KernelSource:
    """A tuned forward kernel."""
    entry, *gates = entry_point(name, p)
    optional = ["int"] if p.ids else [p.y.dtype.cuda] if p.second else []  # The type of a further pointer.
    return packaged_kernel(f"{FOLDER}/{name}.cuh", entry, conv_type(p), *gates, *arguments, *optional)


def tiling(p: Problem, **axes: int) -> ctypes.Structure:
    count = math.prod(axes.values()) * p.y.shape[0]
    return _TILING(
        count=count, multiplier=divisor(p.multiplier), **{name: divisor(n) for name, n in axes.items()}
    )


def tiled_launch(
    source: KernelSource,
    p: Problem,
    *,
    threads: int,
    pieces_per_block: int,
    tiles: int,
    channels: int,
    lanes: int = 1,
    phases: int = 1,
    shared: int = 0,
) -> Launch | None:
    """A launch over lanes x phases x tiles x channels x batch pieces, or None if there are too many."""
    axes = {"lanes": lanes, "phases": phases, "tiles": tiles, "channels": channels}
    count = math.prod(axes.values()) * p.y.shape[0]
    if max(count, p.y.shape[1]) >= DIVISOR_LIMIT:
        return None
    grid = grids.covering(count, pieces_per_block)
    pointers = (5 if p.ids else 4) + len(gate_pointers(p))
    return Launch(
        source, grid, (threads, 1, 1), pointers, (geometry(p), tiling(p, **axes), *gate_constants(p)), shared
    )
