"""Changing a signal's rate, with SciPy's signatures."""

import functools
import math
import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.resample.background import STATISTICS, background_of, is_tensor
from halotile.ops.resample.extension import MODES
from halotile.ops.resample.options import MAX_RATE, Options, axis_of
from halotile.ops.resample.primitives import RESAMPLE
from halotile.primitives.primitive import promotion_of
from halotile.runtime.frameworks import FRAMEWORK_OF_TYPE, shape_of, to_host
from halotile.runtime.integers import integer
from halotile.runtime.view import CPU

_MODES = MODES[1:]


def upfirdn(
    h: Any, x: Any, up: int = 1, down: int = 1, axis: int = -1, mode: str = "constant", cval: complex = 0
) -> Any:
    """Upsample, filter and downsample, like ``scipy.signal.upfirdn``.

    Output m is the sum of ``x[i] * h[m * down - i * up]``, for every m that meets a sample.

    Args:
        h: The taps: a 1-D array on the device of ``x``, or a list or NumPy array beside any ``x``.
        x: A NumPy, torch, CuPy, JAX or DLPack array of any rank.
        up: The factor by which the rate rises before the filter.
        down: The factor by which it falls afterwards.
        axis: Where the samples lie.
        mode: What lies beyond the ends: "constant", "wrap", "edge", "symmetric", "reflect",
            "antisymmetric", "antireflect", "smooth" or "line".
        cval: The constant.

    Returns:
        A new array with the framework and device of ``x``, and NumPy's common type of ``h``, ``x`` and
        float32. In torch and JAX it has gradients of any order.
    """
    options = _options_for(x, _upfirdn_options, up, down, axis, mode, cval)
    h, options = _with_filter(options, x, h, "h")
    return RESAMPLE.call(options, (x, h, None))[0]


def resample_poly(
    x: Any,
    up: int,
    down: int,
    axis: int = 0,
    window: Any = ("kaiser", 5.0),
    padtype: str = "constant",
    cval: complex | None = None,
) -> Any:
    """Resample to ``up / down`` times the rate, like ``scipy.signal.resample_poly``.

    Args:
        x: A NumPy, torch, CuPy, JAX or DLPack array of any rank.
        up: The new rate, or any multiple of the ratio's numerator.
        down: The old rate, or the same multiple of its denominator.
        axis: Where the samples lie.
        window: A name or tuple for ``scipy.signal.get_window``, with which a low-pass filter is designed.
            Or the filter's taps, as a list or array, for the ratio in its lowest terms.
        padtype: What lies beyond the ends: a ``mode`` of ``upfirdn``, or each signal's "mean", "median",
            "minimum" or "maximum".
        cval: The constant, for ``padtype="constant"``. The default is 0.

    Returns:
        A new array with the framework and device of ``x``, and ``ceil(N * up / down)`` samples of which the
        first lies on that of ``x``. In torch and JAX it has gradients of any order.
    """
    is_designed = isinstance(window, (str, tuple, float, int, np.number))
    design = window if is_designed else None
    options = _options_for(x, _resample_poly_options, up, down, axis, design, padtype, cval)
    if options.up == options.down:
        return _copy(_with_methods(x))
    h = background = None
    if not is_designed:
        h, options = _with_filter(options, x, window, "window")
    if padtype in STATISTICS:
        x = _with_methods(x)
        shape = shape_of(x, "x")
        if shape[axis_of(options.axis, shape)]:
            background = background_of(x, options.axis, padtype)
    return RESAMPLE.call(options, (x, h, background))[0]


def _upfirdn_options(up: Any, down: Any, axis: Any, mode: Any, cval: Any) -> Options:
    name = _one_of("mode", mode.lower() if isinstance(mode, str) else mode, _MODES)
    return Options(_rate("up", up), _rate("down", down), integer("axis", axis), *_extension(name, cval))


def _resample_poly_options(up: Any, down: Any, axis: Any, window: Any, padtype: Any, cval: Any) -> Options:
    up, down = _rate("up", up), _rate("down", down)
    mode = "constant" if _one_of("padtype", padtype, (*_MODES, *STATISTICS)) in STATISTICS else padtype
    if cval is not None and padtype != "constant":
        raise ArgumentValueError(f"cval has no effect with padtype={padtype!r}; leave it out")
    common = math.gcd(up, down)
    return Options(
        up // common, down // common, integer("axis", axis), *_extension(mode, 0 if cval is None else cval),
        is_centred=True, gain=up // common, window=_frozen(window),
    )  # fmt: skip


@functools.lru_cache(maxsize=256, typed=True)
def _remembered(describe: Callable[..., Options], *arguments: Any) -> Options:
    return describe(*arguments)


def _options_for(x: Any, describe: Callable[..., Options], *arguments: Any) -> Options:
    """Checking them is much of a tiny call on the CPU, so there it is done once."""
    if type(x) is np.ndarray:
        try:
            return _remembered(describe, *arguments)
        except TypeError:  # They can't be hashed, or are refused again below.
            pass
    options = describe(*arguments)
    return options._replace(has_64_bits=False) if promotion_of(x) == "jax32" else options


def _one_of(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentValueError(f"{name}={value!r} must be one of {', '.join(map(repr, choices))}")
    return value


def _rate(name: str, value: Any) -> int:
    """As in SciPy, a float will do if it is whole, and text is a wrong value."""
    if isinstance(value, (float, np.floating, str)):
        if isinstance(value, str) or not float(value).is_integer():
            raise ArgumentValueError(f"{name}={value!r} must be a whole number; scale up and down alike")
        value = int(value)
    if not 1 <= (rate := integer(name, value)) <= MAX_RATE:
        raise ArgumentValueError(f"{name}={rate} must be from 1 to 2**40")
    return rate


def _extension(mode: str, cval: Any) -> tuple[str, complex]:
    """The mode and the fill."""
    if mode != "constant":
        return mode, 0
    if not isinstance(cval, (int, float, complex)):
        cval = cval.item() if isinstance(cval, (np.ndarray, np.generic)) and cval.size == 1 else cval
        if not isinstance(cval, numbers.Complex):
            raise ArgumentTypeError(f"cval={cval!r} must be a number")
        cval = complex(cval)
    return ("constant", cval) if cval else ("zeros", 0)


def _frozen(window: Any) -> Any:
    """In plain values that can be hashed."""
    if isinstance(window, (np.ndarray, np.generic)):
        window = window.tolist()
    if isinstance(window, (tuple, list)):
        return tuple(_frozen(part) for part in window)
    if window is not None and not isinstance(window, (str, int, float)):
        raise ArgumentTypeError(f"window holds {window!r}; its parts must be names and numbers")
    return window


def _with_filter(options: Options, x: Any, h: Any, name: str) -> tuple[Any, Options]:
    """The filter as an input, or else as bytes in the options, which reach a GPU with no copy to wait for."""
    if type(x) is np.ndarray and type(h) is np.ndarray:
        return h, options
    if h is None:
        raise ArgumentTypeError(f"{name} is None; pass a 1-D array of taps")
    if not isinstance(h, (np.ndarray, list, tuple, range)):
        return h, options
    torch: Any = sys.modules.get("torch")
    if is_tensor(x) and torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(np.asarray(h), device=x.device), options
    view = FRAMEWORK_OF_TYPE[list].view(h, name)
    if FRAMEWORK_OF_TYPE[type(x)].name in ("NumPy", "JAX") and not hasattr(x, "__cuda_array_interface__"):
        return view.owner, options
    if len(view.form.shape) != 1:
        raise ArgumentValueError(f"{name} has shape {view.form.shape}; it must be 1-D, with at least one tap")
    return None, options._replace(stored=(view.form.dtype.name, _interned(view.numpy().tobytes())))


@functools.lru_cache(maxsize=32)
def _interned(data: bytes) -> bytes:
    """So that the plans for many lengths hold one copy."""
    return data


def _with_methods(x: Any) -> Any:
    """Lists and other arrays on the host become NumPy's."""
    if is_tensor(x) or (owner := FRAMEWORK_OF_TYPE[type(x)]).name in ("CuPy", "JAX"):
        return x
    view = owner.view(x, "x")
    if view.form.device != CPU:
        return x
    return view.owner if isinstance(view.owner, np.ndarray) else to_host(x, "x")


def _copy(x: Any) -> Any:
    if is_tensor(x):
        return x.clone()
    return x.copy() if hasattr(x, "copy") else upfirdn(np.ones(1, np.float32), x)
