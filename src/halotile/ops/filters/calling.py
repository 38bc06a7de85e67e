"""How ndimage's arrays reach the filter primitive: weights on the host, and the many forms of ``output``."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from halotile.errors import ArgumentValueError
from halotile.ops.filters.arguments import FilterValueError
from halotile.ops.filters.options import HostTaps, Options, as_complex, has_complex_taps
from halotile.ops.filters.primitive import FILTER
from halotile.primitives.binding import OverlapError
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE, shape_of, spec_of, to_host

COPY = Options(())
_NEGLIGIBLE = np.finfo(float).eps


def apply(options: Options, image: Any, output: Any, weights: Any = None) -> Any:
    if output is None and not options.fill.imag:
        return FILTER.call(options, (image, weights))[0]
    options = options._replace(dtype=result_type(options, image, output, weights).name)
    if not is_array(output):
        return FILTER.call(options, (image, weights))[0]
    if output is not image:
        try:
            return FILTER.call(options, (image, weights), output)[0]
        except OverlapError:
            pass
    return apply(COPY, FILTER.call(options, (image, weights))[0], output)


def apply_weights(
    recipe: Callable[..., Options], image: Any, weights: Any, output: Any, *arguments: Any
) -> Any:
    """Lists and NumPy's weights serve beside any image, as values in the plan."""
    rank, is_on_host = (
        len(shape_of(image, "input")),
        isinstance(weights, np.ndarray | np.generic | list | tuple),
    )
    truncates = is_on_host and not _asked_type(image, output).is_inexact
    # Beside a NumPy image they may as well stay an array, so that new values need no new plan.
    if not is_on_host or (type(image) is type(weights) is np.ndarray and not truncates):
        options = recipe(rank, tuple(map(int, shape_of(weights, "weights"))), None, False, *arguments)
        return apply(options, image, output, weights)
    values = to_host(weights, "weights")
    options = recipe(rank, values.shape, *HostTaps.of(values), *arguments)
    if truncates and options.skips_zero_taps and not np.iscomplexobj(values):
        # SciPy drops these too, which can move a sum across a whole number.
        values = np.where(abs(values) > _NEGLIGIBLE, values, 0)
        options = recipe(rank, values.shape, *HostTaps.of(values), *arguments)
    return apply(options, image, output)


def is_array(output: Any) -> bool:
    """And not a type."""
    if output is None or isinstance(output, str | type | np.dtype):
        return False
    return hasattr(output, "shape") or FRAMEWORK_OF_TYPE[type(output)].name == "DLPack"


def result_type(options: Options, image: Any, output: Any, weights: Any = None) -> DType:
    """Checks ``output`` against the arrays."""
    spec, asked = spec_of(image, "input"), _asked_type(image, output)
    if is_array(output) and shape_of(output, "output") != spec.shape:
        raise FilterValueError(
            f"output has shape {shape_of(output, 'output')}; pass one of the input's shape, {spec.shape}"
        )
    if options.fill.imag and not spec.dtype.is_complex:
        raise ArgumentValueError(
            f"cval={options.fill} is complex but the input is {spec.dtype}; pass a real one"
        )
    is_complex = spec.dtype.is_complex or has_complex_taps(
        options, None if weights is None else spec_of(weights, "weights")
    )
    if asked.is_complex or not is_complex:
        return asked
    if is_array(output) or isinstance(output, str):
        raise FilterValueError(
            f"output is {asked}; for complex input or weights, output must have complex dtype"
        )
    if output is not None:
        warnings.warn(
            f"output={asked} can't hold the result, so promoting specified output dtype to complex",
            stacklevel=2,
        )
    return as_complex(asked)


def _asked_type(image: Any, output: Any) -> DType:
    if output is None:
        return spec_of(image, "input").dtype
    return spec_of(output, "output").dtype if is_array(output) else dtypes.named(output, "output")
