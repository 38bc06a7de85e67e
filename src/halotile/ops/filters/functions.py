"""The functions of ``ht.ndimage``."""

from collections.abc import Sequence
from typing import Any

from halotile.ops.filters import combining, recipes
from halotile.ops.filters.calling import apply, apply_weights
from halotile.primitives.in_graph import kept_in_graph
from halotile.runtime.frameworks import shape_of

Integers = int | Sequence[int]  # One for all the axes, or one for each.
Floats = float | Sequence[float]
Modes = str | Sequence[str]
Radii = int | Sequence[int | None] | None


@kept_in_graph
def correlate(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: complex = 0.0,
    origin: Integers = 0, *, axes: Integers | None = None,
) -> Any:  # fmt: skip
    """Each sample's neighbours times the conjugated weights, summed, like ``scipy.ndimage.correlate``.

    Args:
        input: A NumPy, torch, CuPy, JAX or DLPack array of floats, complex numbers, integers or booleans.
        weights: A list, a NumPy array, or an array on the input's device, with an axis for each of ``axes``.
        output: The result's type, or an array to write, which may be ``input``. Integers are truncated.
        mode: What lies beyond the edges of ``a b c``: ``"reflect"`` (``b a | a b c``), ``"mirror"``
            (``c b | a b c``), ``"nearest"``, ``"wrap"`` or ``"constant"``.
        cval: The constant.
        origin: How far the weights are moved towards earlier samples.
        axes: Those to filter, by default all.

    Returns:
        ``output``, or a new array with the framework, device, shape and type of ``input``. In torch and JAX,
        floats have gradients of any order.
    """
    return apply_weights(recipes.weighted, input, weights, output, False, axes, mode, cval, origin)


@kept_in_graph
def convolve(
    input: Any, weights: Any, output: Any = None, mode: str = "reflect", cval: complex = 0.0,
    origin: Integers = 0, *, axes: Integers | None = None,
) -> Any:  # fmt: skip
    """``correlate`` with the weights reversed and not conjugated, like ``scipy.ndimage.convolve``."""
    return apply_weights(recipes.weighted, input, weights, output, True, axes, mode, cval, origin)


@kept_in_graph
def correlate1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: str = "reflect", cval: complex = 0.0,
    origin: int = 0,
) -> Any:  # fmt: skip
    """``correlate`` along one axis, like ``scipy.ndimage.correlate1d``."""
    return apply_weights(recipes.weighted_1d, input, weights, output, False, axis, mode, cval, origin)


@kept_in_graph
def convolve1d(
    input: Any, weights: Any, axis: int = -1, output: Any = None, mode: str = "reflect", cval: complex = 0.0,
    origin: int = 0,
) -> Any:  # fmt: skip
    """``convolve`` along one axis, like ``scipy.ndimage.convolve1d``."""
    return apply_weights(recipes.weighted_1d, input, weights, output, True, axis, mode, cval, origin)


@kept_in_graph
def gaussian_filter(
    input: Any, sigma: Floats, order: Integers = 0, output: Any = None, mode: Modes = "reflect",
    cval: complex = 0.0, truncate: float = 4.0, *, radius: Radii = None, axes: Integers | None = None,
) -> Any:  # fmt: skip
    """Blur with a Gaussian or one of its derivatives, like ``scipy.ndimage.gaussian_filter``.

    ``sigma``, ``order``, ``mode`` and ``radius`` may have a value for each of ``axes``. The filter reaches
    ``radius`` samples each way, or else ``truncate`` times ``sigma``. The rest is as in ``correlate``.
    """
    options = recipes.gaussian(_rank(input), sigma, order, mode, cval, truncate, radius, axes)
    return apply(options, input, output)


@kept_in_graph
def gaussian_filter1d(
    input: Any, sigma: float, axis: int = -1, order: int = 0, output: Any = None, mode: str = "reflect",
    cval: complex = 0.0, truncate: float = 4.0, *, radius: int | None = None,
) -> Any:  # fmt: skip
    """``gaussian_filter`` along one axis, like ``scipy.ndimage.gaussian_filter1d``."""
    options = recipes.gaussian_1d(_rank(input), sigma, order, mode, cval, truncate, radius, axis)
    return apply(options, input, output)


@kept_in_graph
def uniform_filter(
    input: Any, size: Integers = 3, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0,
    origin: Integers = 0, *, axes: Integers | None = None,
) -> Any:  # fmt: skip
    """The mean of a box of ``size`` samples a side, like ``scipy.ndimage.uniform_filter``."""
    return apply(recipes.uniform(_rank(input), size, mode, cval, origin, axes), input, output)


@kept_in_graph
def uniform_filter1d(
    input: Any, size: int, axis: int = -1, output: Any = None, mode: str = "reflect", cval: complex = 0.0,
    origin: int = 0,
) -> Any:  # fmt: skip
    """A moving mean along one axis, like ``scipy.ndimage.uniform_filter1d``."""
    return apply(recipes.uniform_1d(_rank(input), size, mode, cval, origin, axis), input, output)


@kept_in_graph
def sobel(
    input: Any, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0
) -> Any:
    """The taps -1, 0, 1 along ``axis`` and 1, 2, 1 along all the others, like ``scipy.ndimage.sobel``."""
    return apply(recipes.edges(_rank(input), 2, axis, mode, cval), input, output)


@kept_in_graph
def prewitt(
    input: Any, axis: int = -1, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0
) -> Any:
    """The taps -1, 0, 1 along ``axis`` and 1, 1, 1 along all the others, like ``scipy.ndimage.prewitt``."""
    return apply(recipes.edges(_rank(input), 1, axis, mode, cval), input, output)


@kept_in_graph
def laplace(
    input: Any, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0, *,
    axes: Integers | None = None,
) -> Any:  # fmt: skip
    """The sum of the second differences along ``axes``, like ``scipy.ndimage.laplace``."""
    return combining.laplacian(recipes.second_differences(_rank(input), mode, cval, axes), input, output)


@kept_in_graph
def gaussian_laplace(
    input: Any, sigma: Floats, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0, *,
    axes: Integers | None = None, truncate: float = 4.0, radius: Radii = None,
) -> Any:  # fmt: skip
    """The sum of a Gaussian's second derivatives along ``axes``, like ``scipy.ndimage.gaussian_laplace``."""
    terms = recipes.gaussian_derivatives(_rank(input), 2, sigma, mode, cval, truncate, radius, axes)
    return combining.summed(terms, input, output)


@kept_in_graph
def gaussian_gradient_magnitude(
    input: Any, sigma: Floats, output: Any = None, mode: Modes = "reflect", cval: complex = 0.0, *,
    axes: Integers | None = None, truncate: float = 4.0, radius: Radii = None,
) -> Any:  # fmt: skip
    """The norm of a Gaussian's first derivatives, like ``scipy.ndimage.gaussian_gradient_magnitude``."""
    terms = recipes.gaussian_derivatives(_rank(input), 1, sigma, mode, cval, truncate, radius, axes)
    return combining.magnitude(terms, input, output)


def _rank(image: Any) -> int:
    return len(shape_of(image, "input"))
