"""The far side of the stand-in for cuFFT, which computes in NumPy. See standin/fourier.h."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from halotile.check.host.allocations import Allocations
from halotile.check.host.blas_operands import AbandonedError, Operands
from halotile.check.host.blas_work import Array, Matrix
from halotile.check.host.context import CallFailedError, Context

_SUCCESS, _INVALID_PLAN, _INVALID_TYPE, _INVALID_SIZE = 0, 1, 3, 8  # Values of cufftResult.
_FLOAT, _DOUBLE, _COMPLEX, _DOUBLE_COMPLEX = 0, 1, 4, 5  # Values of cudaDataType.
_REAL = (_FLOAT, _DOUBLE)


class _Kind(NamedTuple):
    name: str
    takes: int
    gives: int


_KINDS = {  # By cufftType.
    0x29: _Kind("C2C", _COMPLEX, _COMPLEX),
    0x2A: _Kind("R2C", _FLOAT, _COMPLEX),
    0x2C: _Kind("C2R", _COMPLEX, _FLOAT),
    0x69: _Kind("Z2Z", _DOUBLE_COMPLEX, _DOUBLE_COMPLEX),
    0x6A: _Kind("D2Z", _DOUBLE, _DOUBLE_COMPLEX),
    0x6C: _Kind("Z2D", _DOUBLE_COMPLEX, _DOUBLE),
}


@dataclass
class _Plan:
    kind: _Kind | None = None  # Until it is made.
    batch: int = 1
    sizes: tuple[int, ...] = ()
    stream: int = 0


class Fourier:
    REQUESTS = "fourier_create fourier_destroy fourier_stream fourier_plan fourier_run"

    def __init__(self, context: Context, allocations: Allocations) -> None:
        self._context, self._allocations = context, allocations
        self._plans: dict[int, _Plan] = {}
        self._handles = itertools.count(1)

    def fourier_create(self) -> int:
        handle = next(self._handles)
        self._plans[handle] = _Plan()
        return handle

    def fourier_destroy(self, handle: int) -> int:
        return _SUCCESS if self._plans.pop(handle, None) else _INVALID_PLAN

    def fourier_stream(self, handle: int, stream: int) -> int:
        if handle not in self._plans:
            return _INVALID_PLAN
        self._plans[handle].stream = stream
        return _SUCCESS

    def fourier_plan(self, handle: int, kind: int, batch: int, rank: int, x: int, y: int, z: int) -> int:
        sizes = (x, y, z)[:rank]
        if handle not in self._plans:
            return _INVALID_PLAN
        if kind not in _KINDS:
            return _INVALID_TYPE
        if not all(0 < size < 2**31 for size in (batch, *sizes)):
            return _INVALID_SIZE
        self._plans[handle] = _Plan(_KINDS[kind], batch, sizes, self._plans[handle].stream)
        return _SUCCESS

    def fourier_run(self, handle: int, kind_number: int, start: int, to: int, is_inverse: int) -> int:
        context, kind, plan = self._context, _KINDS[kind_number], self._plans.get(handle)
        if context.sticky:
            raise CallFailedError(context.sticky)
        name = f"cufftExec{kind.name}"
        if plan is None or plan.kind != kind:
            cause = f"{name} is given a plan that does not exist, or is not for CUFFT_{kind.name}"
            context.find("api-error", cause, hint="make a plan of that type, and destroy it after the call")
            return _INVALID_PLAN
        context.has_used_a_library = True
        operands = Operands(context, self._allocations, name, plan.stream)
        try:
            source = operands.reading(_rows("input", start, kind.takes, kind, plan, start == to))
            target = operands.writing(_rows("output", to, kind.gives, kind, plan, start == to))
        except AbandonedError:
            return _SUCCESS  # On a GPU it would come to light only later.
        operands.begin()
        lacking = operands.lacking(source)
        values = source.values()[0].T.reshape(plan.batch, *plan.sizes[:-1], -1)
        with np.errstate(all="ignore"):
            result = _transform(values, kind, plan.sizes, bool(is_inverse))
            target.bits[0] = result.reshape(target.matrix.columns, -1).T
        if lacking is not None:  # One input with no value spoils its whole transform.
            is_spoilt = lacking[0].T.reshape(plan.batch, -1).any(axis=1)
            lacking = np.repeat(is_spoilt, math.prod(plan.sizes[:-1]))
        operands.finish(target, lacking)
        return _SUCCESS


def _rows(role: str, address: int, type: int, kind: _Kind, plan: _Plan, is_in_place: bool) -> Matrix:
    """With a column for each stretch of the last axis."""
    length = pitch = plan.sizes[-1]
    half = length // 2 + 1  # Real data has a symmetric spectrum, of which only this much is kept.
    if type in _REAL:
        pitch = 2 * half if is_in_place else length
    elif kind.takes != kind.gives:
        length = pitch = half
    count = plan.batch * math.prod(plan.sizes[:-1])
    return Matrix(f"the {role}", address, type, length, count, 1, pitch, 0, False, False)


def _transform(values: Array, kind: _Kind, sizes: tuple[int, ...], is_inverse: bool) -> Array:
    """cuFFT scales in neither direction."""
    axes = range(1, 1 + len(sizes))
    if kind.takes in _REAL:
        return np.fft.rfftn(values, axes=axes)
    if kind.gives in _REAL:
        return np.fft.irfftn(values, sizes, axes, norm="forward")
    return np.fft.ifftn(values, axes=axes, norm="forward") if is_inverse else np.fft.fftn(values, axes=axes)
