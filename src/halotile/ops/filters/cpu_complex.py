"""A complex problem as a real one. Two more axes come in front: y's parts, and the parts of x in each."""

from dataclasses import replace

import numpy as np

from halotile.ops.common.window import Window
from halotile.ops.filters.cpu_methods import Array
from halotile.ops.filters.problem import Filter, Problem
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.view import Form


def as_real(p: Problem) -> Problem | None:
    """None if the fill is not 0, or in a chain that mixes the parts."""
    if p.fill or not p.y.dtype.is_complex or (_mixes_parts(p) and (len(p.filters) > 1 or p.x_at == p.y_at)):
        return None
    parts = 2 if p.x.dtype.is_complex else 1
    x = _in_parts(p.x, (1, parts) if _mixes_parts(p) else (2, 1))

    def real_filter(own: Filter) -> Filter:
        window, front = (Window(parts), (2, parts)) if _mixes_parts(p) else (None, (1, 1))
        h = own.h._replace(shape=(*front, *own.h.shape), strides=(1, 1, *own.h.strides))
        return replace(own, windows=(None, window, *own.windows), h=h)

    filters = tuple(map(real_filter, p.filters))
    return replace(p, x=x, y=_in_parts(p.y, (2, 1)), filters=filters, sum=_part_of(p.sum))


def real_taps(p: Problem, taps: Array) -> Array:
    """Those of ``as_real``'s filter, from those of p's."""
    if not _mixes_parts(p):
        return taps[None, None]
    real, imaginary = taps.real, -taps.imag if p.conjugates_h else taps.imag
    sign = -1 if p.conjugates_x else 1
    matrix = np.array([[real, -sign * imaginary], [imaginary, sign * real]])
    return matrix if p.x.dtype.is_complex else matrix[:, :1]


def _mixes_parts(p: Problem) -> bool:
    return p.conjugates_x or not p.x.dtype.is_complex or any(own.h.dtype.is_complex for own in p.filters)


def _part_of(dtype: DType) -> DType:
    return {dtypes.COMPLEX64: dtypes.FLOAT32, dtypes.COMPLEX128: dtypes.FLOAT64}.get(dtype, dtype)


def _in_parts(form: Form, front: tuple[int, int]) -> Form:
    strides = (stride * (2 if form.dtype.is_complex else 1) for stride in form.strides)
    return form._replace(shape=(*front, *form.shape), strides=(1, 1, *strides), dtype=_part_of(form.dtype))
