"""A resampling's options, and what follows from them: the filter, the outputs' places and the result."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.errors import ArgumentValueError
from halotile.ops.resample.extension import WITHOUT_SAMPLES
from halotile.ops.resample.problem import Rates
from halotile.primitives.binding import check_size
from halotile.runtime import dtypes, shelter
from halotile.runtime.dtypes import DType
from halotile.runtime.view import Spec

MAX_RATE, MAX_DESIGNED_RATE = 2**40, 2**20
_MAX_POSITION = 2**61  # Safe in 64-bit index arithmetic.
_LOBES = 10  # Of a designed filter, on each side.


class Options(NamedTuple):
    up: int
    down: int
    axis: int
    mode: str = "zeros"
    fill: complex = 0
    is_centred: bool = False  # Output 0 lies on sample 0, and the outputs end with the signal.
    gain: int = 1
    # The filter is an input, unless it is designed with a window, or given as a type's name and bytes.
    window: Any = None
    stored: tuple[str, bytes] | None = None
    has_64_bits: bool = True  # JAX may not.
    # For derivatives.
    is_adjoint: bool = False  # The taps are reversed and conjugated.
    placement: tuple[int, int] | None = None  # The offset, and how many outputs there are.
    dtype: str | None = None


@functools.lru_cache(maxsize=32)
def _designed(rate: int, window: Any) -> NDArray[np.float64]:
    """A windowed sinc that cuts off at the lower of the two Nyquist frequencies."""
    if rate > MAX_DESIGNED_RATE:
        raise ArgumentValueError(
            f"up and down reach {rate:,} in lowest terms, which needs a filter of {2 * _LOBES * rate + 1:,} "
            "taps; keep them within 2**20, as fractions.Fraction(up, down).limit_denominator(1000) does"
        )
    design = shelter.load("scipy.signal").firwin
    try:
        taps: NDArray[np.float64] = design(2 * _LOBES * rate + 1, 1 / rate, window=window)
    except (ValueError, TypeError, IndexError) as error:
        raise ArgumentValueError(
            f"window={window!r} must be an array of taps, or what scipy.signal.get_window takes: {error}"
        ) from error
    if np.allclose(taps, taps[::-1], rtol=0, atol=1e-12 / rate):
        taps = (taps + taps[::-1]) / 2  # Symmetric to the bit, so that half of it will do.
    taps.flags.writeable = False
    return taps


def host_taps(options: Options) -> NDArray[Any] | None:
    """None where the filter is an input."""
    if options.stored:
        name, data = options.stored
        return dtypes.decode(np.frombuffer(data, dtypes.BY_NAME[name].storage), dtypes.BY_NAME[name])
    return None if options.window is None else _designed(max(options.up, options.down), options.window)


def filter_spec(options: Options, h: Spec | None) -> Spec:
    values = host_taps(options)
    spec = h if values is None else Spec(values.shape, dtypes.BY_NAME[values.dtype.name])
    assert spec
    if len(spec.shape) != 1 or spec.shape[0] == 0:
        name = "window" if options.is_centred else "h"
        raise ArgumentValueError(f"{name} has shape {spec.shape}; it must be 1-D, with at least one tap")
    return spec


def axis_of(axis: int, shape: tuple[int, ...]) -> int:
    if not shape:
        raise ArgumentValueError("x is a scalar; pass a 1-D array, such as [x]")
    if not -len(shape) <= axis < len(shape):
        raise ArgumentValueError(f"axis={axis} is out of range for x of shape {shape}")
    return axis % len(shape)


def placed(options: Options, length: int, taps: int) -> tuple[Rates, int]:
    """With how many outputs there are."""
    up, down = options.up, options.down
    if options.placement:
        offset, outputs = options.placement
    elif options.is_centred:
        offset, outputs = (taps - 1) // 2, (length * up + down - 1) // down
    else:
        offset, outputs = 0, ((length - 1) * up + taps - 1) // down + 1
    return Rates(up, down, offset, taps), max(outputs, 0) if length == 0 else outputs


def with_extent(shape: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def result_of(options: Options, x: Spec, h: Spec | None, background: Spec | None) -> Spec:
    """Raises on any bad argument."""
    axis, h = axis_of(options.axis, x.shape), filter_spec(options, h)
    length = x.shape[axis]
    outputs = placed(options, length, h.shape[0])[1]
    if isinstance(length, int) and length * options.up > _MAX_POSITION:
        raise ArgumentValueError(
            f"up={options.up:,} times {length:,} samples is over 2**61; use a lower rate"
        )
    if length == 0 and outputs > 0 and options.mode not in WITHOUT_SAMPLES:
        raise ArgumentValueError(f"x has no samples for mode={options.mode!r} to extend; use 'constant'")
    result = Spec(with_extent(x.shape, axis, outputs), _result_type(options, x, h, background))
    if options.fill.imag and not result.dtype.is_complex:
        raise ArgumentValueError(f"cval={options.fill} is complex and the result is real; make x complex")
    check_size(result, "check up and down")
    return result


def _result_type(options: Options, x: Spec, h: Spec, background: Spec | None) -> DType:
    """NumPy's promotion, to float32 at the least. A designed filter has the type of a signal of floats."""
    if options.dtype:
        return dtypes.BY_NAME[options.dtype]
    given = x, None if options.window is not None and x.dtype.is_inexact else h, background
    common = np.result_type(
        np.float32, *(own.dtype.storage for own in given if own and not own.dtype.is_half)
    )
    if options.has_64_bits:
        return dtypes.BY_NAME[common.name]
    return dtypes.COMPLEX64 if common.kind == "c" else dtypes.FLOAT32
