"""A problem as the kernels' types and structs."""

import ctypes

from halotile.errors import ArgumentValueError
from halotile.ops.common.indexing import DIVISORS, divisor
from halotile.ops.resample.extension import MODES
from halotile.ops.resample.problem import Axis, Problem, Signals
from halotile.runtime.structs import Struct

FOLDER = "ops/resample/kernels"
_AXIS = Struct(f"{FOLDER}/signals.cuh", "Axis")
_WALK = Struct(f"{FOLDER}/signals.cuh", "Walk", Axis=_AXIS)
_RESAMPLING = Struct(f"{FOLDER}/signals.cuh", "Resampling", Mode=ctypes.c_int32, by_up=DIVISORS[64])


def types_of(p: Problem) -> str:
    x, y, background, _ = p.signals
    names = x.dtype.cuda, p.h.dtype.cuda, background.dtype.cuda if background else "void", y.dtype.cuda
    return f"halotile::resample::Types<{', '.join(names)}, {str(p.h.size < p.rates.taps).lower()}>"


def resampling(p: Problem) -> ctypes.Structure:
    return _RESAMPLING(
        **p.rates._asdict(),
        length=p.signals.length,
        outputs=p.signals.outputs,
        x_step=p.signals.x.strides[-1],
        y_step=p.signals.y.strides[-1],
        h_step=p.h.strides[0],
        terms=p.rates.terms,
        long_phases=(p.rates.taps - 1) % p.rates.up + 1,
        by_up=divisor(p.rates.up, 64),
        gain=p.gain,
        fill_real=p.fill.real,
        fill_imaginary=p.fill.imag,
        mode=MODES.index(p.mode),
        conjugates=p.conjugates,
    )


def walk(signals: Signals, each: int) -> ctypes.Structure:
    """Over so many pieces of each signal."""
    x, y, background, inner = signals
    levels = background.strides if background else (0,) * len(y.shape)
    axes = [Axis(*own) for own in zip(y.shape, x.strides, y.strides, levels, strict=True)][-2::-1]
    axes.insert(inner, Axis(each, 0, 0, 0))
    found = _WALK.type(pieces=signals.count * each, count=len(axes), time=inner)
    if len(axes) > len(found.axes):
        raise ArgumentValueError(
            f"x has {len(axes)} axes that can't be merged, and the limit is {len(found.axes)}; "
            "pass a contiguous copy"
        )
    found.axes[: len(axes)] = [_AXIS(**axis._asdict()) for axis in axes]
    return found  # type: ignore[no-any-return]
