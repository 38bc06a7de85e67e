"""The launches of general.cuh, which take any problem."""

import ctypes
import math
from collections.abc import Iterator, Sequence

from halotile.ops.common.indexing import ceil_div
from halotile.ops.common.window import Window
from halotile.ops.depthwise.spatial.parts import (
    Gradient,
    add_gradient,
    adding_microseconds,
    conv_type,
    most_parts,
)
from halotile.ops.depthwise.spatial.problem import CHANNEL, POSITIONS, Problem, is_channels_last
from halotile.ops.depthwise.spatial.sweep import FOLDER
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import NULL, Candidate, Plan, Pointer
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.structs import Struct
from halotile.runtime.view import Form

_FILE = f"{FOLDER}/general.cuh"
_VOLUME, _SLIDING = Struct(_FILE, "Volume"), Struct(_FILE, "Sliding")
_GENERAL = Struct(_FILE, "General", Volume=_VOLUME, Sliding=_SLIDING)
_THREADS, _OUTPUTS_A_LANE = 128, 64
# A thread's, on an H100.
_INSTRUCTIONS_A_MICROSECOND, _FOR_AN_ELEMENT, _FOR_A_TAP = 15e6, 250, 30
_LAUNCH_MICROSECONDS = 10  # So that a model's small layers share the kernels of its large ones.


def convolve(plan: Plan, p: Problem, outer: tuple[Form, Pointer] | None = None) -> Candidate:
    """With ``outer``, y is that gradient taken back through the activation."""
    assert plan.gpu
    kernel = packaged_kernel(_FILE, "general_convolve", conv_type(p), _boundary(p))
    constants = _general(p, p.y), _volume(outer[0] if outer else p.y)
    launch = Launch(kernel, grids.striding(plan.gpu, p.y.size, _THREADS), (_THREADS, 1, 1), 5, constants)
    pointers = p.at.x, p.at.weight, p.at.bias, outer[1] if outer else NULL, p.at.y
    return Candidate("general", _microseconds(p.y.size, p.taps), lambda: plan.add(launch, *pointers))


def transpose(plan: Plan, p: Problem, parts: Sequence[Sequence[range]] | None = None) -> Candidate:
    """Of all of x, or of some parts, each with a range for every axis."""
    gpu = plan.gpu
    assert gpu
    kernel = packaged_kernel(_FILE, "general_transpose", conv_type(p), _boundary(p))
    parts = [list(map(range, p.x.shape))] if parts is None else parts
    sizes = [math.prod(map(len, part)) for part in parts]

    def add() -> None:
        for part, size in zip(parts, sizes, strict=True):
            launch = Launch(
                kernel, grids.striding(gpu, size, _THREADS), (_THREADS, 1, 1), 4, (_general(p, p.x, part),)
            )
            plan.add(launch, p.at.y, p.at.weight, p.at.bias, p.at.x)

    taps = math.prod(ceil_div(own.taps, own.stride if own.dilation == 1 else 1) for own in p.windows)
    return Candidate("general", _microseconds(sum(sizes), taps * p.filters // p.x.shape[CHANNEL]), add)


def edges(p: Problem) -> Iterator[list[range]]:
    """The parts of x onto which a boundary folds the padding back. They don't overlap."""
    rest = list(map(range, p.x.shape))
    for axis, window in zip(POSITIONS, p.windows, strict=True):
        if window.boundary == "zeros":
            continue
        length = p.x.shape[axis]
        first, last = {
            "replicate": (1, 1),
            "reflect": (window.left + 1, window.right + 1),
            "circular": (window.right, window.left),
        }[window.boundary]
        inner = range(first, max(length - last, first))
        for edge in (range(inner.start), range(inner.stop, length)):
            if all(part := [*rest[:axis], edge, *rest[axis + 1 :]]):
                yield part
        rest[axis] = inner


def filter_gradient(plan: Plan, p: Problem) -> Candidate:
    parts = max(min(p.y.size // p.filters // (WARP * _OUTPUTS_A_LANE), most_parts(plan, p)), 1)
    one_channel = [range(1 if axis == CHANNEL else extent) for axis, extent in enumerate(p.y.shape)]
    kernel = Gradient(
        file="general",
        template=("general_gradient", _boundary(p)),
        blocks=ceil_div((p.taps + 1) * p.filters * parts, _THREADS // WARP),
        threads=_THREADS,
        parts=parts,
        constants=(_general(p, p.y, one_channel),),
        shared=0,
        sizes={},
    )
    time = _microseconds(p.y.size * (p.taps + 1), 1) + adding_microseconds(p, parts)
    return Candidate("general", time, lambda: add_gradient(plan, p, kernel, p.at.x, p.at.y))


def _microseconds(elements: int, taps: int) -> float:
    return (
        _LAUNCH_MICROSECONDS + elements * (_FOR_AN_ELEMENT + _FOR_A_TAP * taps) / _INSTRUCTIONS_A_MICROSECOND
    )


def _boundary(p: Problem) -> str:
    return f"halotile::Boundary::{p.boundary.upper()}"


def _volume(form: Form) -> ctypes.Structure:
    return _VOLUME(extents=form.shape, steps=form.strides)


def _sliding(window: Window) -> ctypes.Structure:
    common = math.gcd(window.stride, window.dilation)
    return _SLIDING(
        taps=window.taps,
        stride=window.stride,
        dilation=window.dilation,
        left=window.left,
        right=window.right,
        taps_apart=window.stride // common,
        outputs_apart=window.dilation // common,
    )


def _general(p: Problem, walked: Form, part: Sequence[range] | None = None) -> ctypes.Structure:
    part = part or list(map(range, walked.shape))
    return _GENERAL(
        x=_volume(p.x),
        y=_volume(p.y),
        weight=_volume(p.weight),
        windows=tuple(map(_sliding, p.windows)),
        bias_step=p.bias.strides[0] if p.bias else 0,
        first=tuple(own.start for own in part),
        count=tuple(map(len, part)),
        channels_last=is_channels_last(walked),
    )
