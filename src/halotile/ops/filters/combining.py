"""Filters that are sums over axes: the Laplacian, and a gradient's magnitude."""

from collections.abc import Callable, Sequence
from typing import Any

from halotile import te
from halotile.ops.elementwise import elementwise
from halotile.ops.filters.calling import apply, is_array, result_type
from halotile.ops.filters.options import COPY, Options
from halotile.ops.filters.recipes import as_cross
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks import type_of

_MAX_CROSS_AXES = 3
_SMALL = 2**16


def laplacian(terms: tuple[Options, ...], image: Any, output: Any) -> Any:
    """One filter in the shape of a cross, wherever that equals SciPy's sum of a result for each axis."""
    if not 1 < len(terms) <= _MAX_CROSS_AXES:
        return summed(terms, image, output)
    given, fill = type_of(image, "input"), terms[0].fill.real
    wanted = given if output is None else result_type(terms[0], image, output)
    # No cast may drop a fraction. Sums of small whole numbers wrap alike, whenever they are cast.
    is_whole = not given.is_inexact and given.size <= 2 and abs(fill) <= _SMALL and fill.is_integer()
    if wanted.is_inexact or (is_whole and wanted is not dtypes.BOOL):
        return apply(as_cross(terms), image, output)
    return summed(terms, image, output)


def summed(terms: Sequence[Options], image: Any, output: Any) -> Any:
    if len(terms) <= 1:
        return apply(terms[0] if terms else COPY, image, output)
    dtype, working = _types(terms, image, output)
    total = apply(terms[0], image, working.name)
    for term in terms[1:]:
        total = _step(_ADD, working)(total, apply(term, image, working.name))
    return _delivered(total, dtype, output)


def magnitude(terms: Sequence[Options], image: Any, output: Any) -> Any:
    """As in SciPy, the squares of integers wrap in their own type."""
    if not terms:
        return apply(COPY, image, output)
    dtype, working = _types(terms, image, output)
    total = _step(_SQUARE, working)(apply(terms[0], image, working.name))
    for term in terms[1:]:
        total = _step(_ADD_SQUARE, working)(total, apply(term, image, working.name))
    root = total**0.5 if working.is_complex else _ROOT(total) if working.is_inexact else _WHOLE_ROOT(total)
    return _delivered(root, dtype, output)


def _types(terms: Sequence[Options], image: Any, output: Any) -> tuple[DType, DType]:
    """The result's, and the one that its terms are added in."""
    dtype = result_type(terms[0], image, output)
    return dtype, dtypes.FLOAT32 if dtype.is_half else dtype


def _step(fused: Any, dtype: DType) -> Callable[..., Any]:
    """Elementwise kernels take no complex numbers, so those go through their framework's operators."""
    function: Callable[..., Any] = fused.__wrapped__ if dtype.is_complex else fused
    return function


def _delivered(found: Any, dtype: DType, output: Any) -> Any:
    if is_array(output):
        return apply(COPY, found, output)
    return apply(COPY, found, dtype.name) if dtype.is_half else found


_ADD = elementwise(lambda total, term: total + term)
_SQUARE = elementwise(lambda term: term * term)
_ADD_SQUARE = elementwise(lambda total, term: total + term * term)
# The choice gives a flat region a gradient of 0, where the root's own would be NaN.
_ROOT = elementwise(lambda total: te.if_then_else(total > 0, te.sqrt(total), total))
_WHOLE_ROOT = elementwise(lambda total: te.sqrt(te.max(total.astype("float64"), 0)).astype(total.dtype))
