"""Filters that are sums over axes: the Laplacian, and a gradient's magnitude."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from halotile.ops.filters.calling import COPY, apply, is_array, result_type
from halotile.ops.filters.options import Options
from halotile.ops.filters.recipes import as_cross
from halotile.runtime import dtypes
from halotile.runtime.frameworks import spec_of

_MAX_CROSS_AXES = 3


def laplacian(terms: tuple[Options, ...], image: Any, output: Any) -> Any:
    """One filter in the shape of a cross, wherever that equals SciPy's sum of a result for each axis."""
    if not 1 < len(terms) <= _MAX_CROSS_AXES:
        return summed(terms, image, output)
    given = spec_of(image, "input").dtype
    wanted = given if output is None else result_type(terms[0], image, output)
    # No cast may drop a fraction. Sums of small whole numbers wrap alike, whenever they are cast.
    is_whole = not given.is_inexact and given.size <= 2 and terms[0].fill in range(-(2**16), 2**16)
    if wanted.is_inexact or (is_whole and wanted is not dtypes.BOOL):
        return apply(as_cross(terms), image, output)
    return summed(terms, image, output)


def summed(terms: Sequence[Options], image: Any, output: Any) -> Any:
    if len(terms) <= 1:
        return apply(terms[0] if terms else COPY, image, output)
    return _combined(lambda parts: functools.reduce(operator.add, parts), terms, image, output)


def magnitude(terms: Sequence[Options], image: Any, output: Any) -> Any:
    return _combined(_norm, terms, image, output) if terms else apply(COPY, image, output)


def _combined(combine: Callable[[Any], Any], terms: Sequence[Options], image: Any, output: Any) -> Any:
    dtype = result_type(terms[0], image, output).name
    found = combine(apply(term, image, dtype) for term in terms)
    if is_array(output):
        return apply(COPY, found, output)
    return found if spec_of(found, "output").dtype.name == dtype else apply(COPY, found, dtype)


def _norm(parts: Any) -> Any:
    return functools.reduce(operator.add, (part * part for part in parts)) ** 0.5
