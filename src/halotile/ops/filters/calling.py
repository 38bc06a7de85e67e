"""How ndimage's arrays reach the filter primitive: weights on the host, and the many forms of ``output``."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.filters.arguments import FilterValueError
from halotile.ops.filters.options import COPY, HostTaps, Options, as_complex, has_complex_taps
from halotile.ops.filters.primitive import FILTER
from halotile.primitives.binding import OverlapError
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks import shape_of, to_host, type_of

_NEGLIGIBLE = np.finfo(float).eps
_HOST_TYPES = (np.ndarray, np.generic, list, tuple)
_TYPE_NAMES = (str, type, np.dtype)


def apply(options: Options, image: Any, output: Any, weights: Any = None) -> Any:
    if output is None and not options.fill.imag:
        return FILTER.call(options, (image, weights))[0]
    options = _giving(options, result_type(options, image, output, weights))
    if not is_array(output):
        return FILTER.call(options, (image, weights))[0]
    if type(image) is type(output) is np.ndarray and not output.dtype.isnative and output.flags.writeable:
        output[...] = FILTER.call(options, (image, weights))[0]  # Such as an image read from a FITS file.
        return output
    if output is not image:
        try:
            return FILTER.call(options, (image, weights), output)[0]
        except OverlapError:
            pass
    # A window would meet samples that are already overwritten, so the result goes through a new array.
    (found,) = FILTER.call(options, (image, weights))
    return FILTER.call(COPY, (found, None), output)[0]


def apply_weights(
    recipe: Callable[..., Options], image: Any, weights: Any, output: Any, *arguments: Any
) -> Any:
    """Lists and NumPy's weights serve beside any image, as values in the plan."""
    rank, is_on_host = len(shape_of(image, "input")), isinstance(weights, _HOST_TYPES)
    truncates = is_on_host and not _asked_type(image, output).is_inexact
    # Beside a NumPy image they may as well stay an array, so that new values need no new plan.
    if not is_on_host or (type(image) is type(weights) is np.ndarray and not truncates):
        options = recipe(rank, None, *arguments, *map(int, shape_of(weights, "weights")))
        return apply(options, image, output, weights)
    values = _values_of(weights)
    options = recipe(rank, HostTaps.of(values), *arguments, *values.shape)
    return apply(_without_negligible_taps(options) if truncates else options, image, output)


def is_array(output: Any) -> bool:
    """And not a type."""
    if output is None or isinstance(output, _TYPE_NAMES):
        return False
    return (
        hasattr(output, "shape")
        or hasattr(output, "__dlpack__")
        or hasattr(output, "__cuda_array_interface__")
    )


def result_type(options: Options, image: Any, output: Any, weights: Any = None) -> DType:
    """Checks ``output`` against the arrays."""
    given, asked, is_written = type_of(image, "input"), _asked_type(image, output), is_array(output)
    if is_written and shape_of(output, "output") != shape_of(image, "input"):
        raise FilterValueError(
            f"output has shape {shape_of(output, 'output')}; "
            f"pass one of the input's shape, {shape_of(image, 'input')}"
        )
    if options.fill.imag and not given.is_complex:
        raise ArgumentValueError(f"cval={options.fill} is complex but the input is {given}; pass a real one")
    taps = None if weights is None else type_of(weights, "weights")
    if asked.is_complex or not (given.is_complex or has_complex_taps(options, taps)):
        return asked
    if is_written or isinstance(output, str):
        raise FilterValueError(
            f"output is {asked}; for complex input or weights, output must have complex dtype"
        )
    if output is not None:
        warnings.warn(
            f"output={asked} can't hold the result, so promoting specified output dtype to complex",
            stacklevel=4,
        )
    return as_complex(asked)


def _asked_type(image: Any, output: Any) -> DType:
    if output is None:
        return type_of(image, "input")
    if is_array(output):
        return type_of(output, "output")
    try:
        return dtypes.known(output)
    except TypeError:
        raise ArgumentTypeError(
            f"output={output!r} must be an array, or one of the types {', '.join(dtypes.BY_NAME)}"
        ) from None


def _values_of(weights: Any) -> NDArray[Any]:
    if type(weights) in (np.ndarray, list, tuple):
        with contextlib.suppress(ValueError, TypeError, RuntimeError):
            if (values := np.asarray(weights)).dtype.kind in "biufc":
                return values
    return np.asarray(
        to_host(weights, "weights")
    )  # It is slower, but knows bfloat16, and explains any fault.


@functools.lru_cache(maxsize=256)
def _giving(options: Options, dtype: DType) -> Options:
    return options._replace(dtype=dtype.name)


@functools.lru_cache(maxsize=256)
def _without_negligible_taps(options: Options) -> Options:
    """SciPy drops these along with the zeros, which can move a sum across a whole number."""
    (own,) = options.passes
    if not (options.skips_zero_taps and own.taps) or own.taps.is_complex:
        return options
    kept = np.where(abs(own.taps.values) > _NEGLIGIBLE, own.taps.values, 0)
    return options._replace(passes=(own._replace(taps=HostTaps.of(kept)),))
