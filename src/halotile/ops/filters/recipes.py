"""From the arguments of each of ndimage's functions to the passes that it makes."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.errors import ArgumentValueError
from halotile.ops.filters.arguments import (
    FilterValueError,
    axes_of,
    axis_of,
    check_taps,
    fill_value,
    for_each_axis,
    real,
    remembered,
    window_of,
)
from halotile.ops.filters.options import HostTaps, Options, Pass
from halotile.ops.filters.problem import MAX_FILTER_AXES
from halotile.runtime.integers import count, integer

_MAX_ORDER = 32
_LEAST_SIGMA = 1e-15  # Up to here SciPy leaves an axis alone.


@remembered
def weighted(
    rank: int, taps: HostTaps | None, flips: bool, axes: Any, mode: Any, cval: Any, origin: Any, *shape: int
) -> Options:
    """``shape`` is that of the weights, and ``taps`` holds them if they are on the host."""
    listed = axes_of(axes, rank)
    origins = for_each_axis("origin", origin, listed)
    if len(shape) != len(listed) or not all(shape):
        raise FilterValueError(
            f"weights has shape {shape}; it needs at least one tap along each of {len(listed)} filtered axes"
        )
    if not shape or sum(extent > 1 for extent in shape) > MAX_FILTER_AXES:
        raise FilterValueError(
            f"weights has shape {shape}; it must have taps along 1 to {MAX_FILTER_AXES} axes"
        )
    # As in SciPy, the weights lie along the axes in rising order. Origins follow axes=, unless it names all.
    if len(listed) < rank:
        origins = tuple(origins[listed.index(axis)] for axis in sorted(listed))
    windows = tuple(window_of(extent, mode, own, flips) for extent, own in zip(shape, origins, strict=True))
    only = Pass(tuple(sorted(listed)), windows, taps)
    return Options((only,), fill_value("cval", cval), flips, conjugates=not flips, skips_zero_taps=True)


@remembered
def weighted_1d(
    rank: int, taps: HostTaps | None, flips: bool, axis: Any, mode: Any, cval: Any, origin: Any, *shape: int
) -> Options:
    options = weighted(rank, taps, flips, integer("axis", axis), mode, cval, origin, *shape)
    return options._replace(skips_zero_taps=False, pairs_taps=True)


@remembered
def gaussian(
    rank: int, sigma: Any, order: Any, mode: Any, cval: Any, truncate: Any, radius: Any, axes: Any
) -> Options:
    listed = axes_of(axes, rank)
    named = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    rows = zip(listed, *(for_each_axis(name, value, listed) for name, value in named.items()), strict=True)
    passes = [
        _gaussian_pass(axis, own_sigma, own_order, own_mode, truncate, own_radius)
        for axis, own_sigma, own_order, own_mode, own_radius in rows
        if real("sigma", own_sigma) > _LEAST_SIGMA
    ]
    return _separable(passes, cval)


@remembered
def gaussian_1d(
    rank: int, sigma: Any, order: Any, mode: Any, cval: Any, truncate: Any, radius: Any, axis: Any
) -> Options:
    if real("sigma", sigma) ** 2 == 0:
        raise ArgumentValueError(f"sigma={sigma} must be positive")
    return _separable([_gaussian_pass(axis_of(axis, rank), sigma, order, mode, truncate, radius)], cval)


@remembered
def uniform(rank: int, size: Any, mode: Any, cval: Any, origin: Any, axes: Any) -> Options:
    listed = axes_of(axes, rank)
    named = {"size": size, "mode": mode, "origin": origin}
    rows = zip(listed, *(for_each_axis(name, value, listed) for name, value in named.items()), strict=True)
    passes = [_box_pass(axis, int(own), *rest) for axis, own, *rest in rows if real("size", own) > 1]
    return _separable(passes, cval)


@remembered
def uniform_1d(rank: int, size: Any, mode: Any, cval: Any, origin: Any, axis: Any) -> Options:
    if integer("size", size) < 1:
        raise FilterValueError(f"size={size} must be at least 1")
    return _separable([_box_pass(axis_of(axis, rank), size, mode, origin)], cval)


@remembered
def edges(rank: int, centre: int, axis: Any, mode: Any, cval: Any) -> Options:
    """A difference along one axis, and then the taps 1, ``centre``, 1 along each of the others."""
    every, across = axes_of(None, rank), axis_of(axis, rank)
    modes = for_each_axis("mode", mode, every)
    smoothing = [_pass(other, [1, centre, 1], modes[other]) for other in every if other != across]
    return _separable([_pass(across, [-1, 0, 1], modes[across]), *smoothing], cval)


@remembered
def second_differences(rank: int, mode: Any, cval: Any, axes: Any) -> tuple[Options, ...]:
    """The terms of a Laplacian."""
    listed = axes_of(axes, rank)
    modes = for_each_axis("mode", mode, listed)
    return tuple(
        _separable([_pass(axis, [1, -2, 1], own)], cval) for axis, own in zip(listed, modes, strict=True)
    )


@functools.lru_cache(maxsize=64)
def as_cross(terms: tuple[Options, ...]) -> Options:
    """Second differences along several axes, added up in one filter."""
    passes = sorted(term.passes[0] for term in terms)
    values = np.zeros((3,) * len(passes))
    for axis, own in enumerate(passes):
        assert own.taps
        values[tuple(slice(None) if other == axis else 1 for other in range(len(passes)))] += own.taps.values
    cross = Pass(
        tuple(own.axes[0] for own in passes), tuple(own.windows[0] for own in passes), HostTaps.of(values)
    )
    return Options((cross,), terms[0].fill, skips_zero_taps=True)


@remembered
def gaussian_derivatives(
    rank: int, order: int, sigma: Any, mode: Any, cval: Any, truncate: Any, radius: Any, axes: Any
) -> tuple[Options, ...]:
    """One along each of the axes. As in SciPy, an axis's mode holds for all of its term's passes."""
    listed = axes_of(axes, rank)
    rising = tuple(sorted(listed))

    def in_rising_order(name: str, value: Any) -> tuple[Any, ...]:
        given = for_each_axis(name, value, listed)
        return given if len(listed) == rank else tuple(given[listed.index(axis)] for axis in rising)

    if isinstance(radius, tuple) and len(radius) == rank:  # SciPy wants one for each of the image's axes.
        radii = tuple(radius[axis] for axis in rising)
    else:
        radii = in_rising_order("radius", radius)
    sigmas = in_rising_order("sigma", sigma)
    return tuple(
        gaussian(
            rank,
            sigmas,
            tuple(order * (other == axis) for other in rising),
            own,
            cval,
            truncate,
            radii,
            rising,
        )
        for axis, own in zip(listed, for_each_axis("mode", mode, listed), strict=True)
    )


def _separable(passes: list[Pass], cval: Any) -> Options:
    return Options(tuple(passes), fill_value("cval", cval), pairs_taps=True)


def _pass(axis: int, values: Any, mode: Any) -> Pass:
    return Pass((axis,), (window_of(len(values), mode),), HostTaps.of(values))


def _box_pass(axis: int, size: int, mode: Any, origin: Any) -> Pass:
    check_taps(size, f"size={size}")
    return Pass((axis,), (window_of(size, mode, origin),), HostTaps.of(np.ones(size)), divisor=size)


def _gaussian_pass(axis: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any) -> Pass:
    sigma, cause = real("sigma", sigma), f"radius={radius!r}"
    if radius is None:
        radius, cause = (
            int(real("truncate", truncate) * sigma + 0.5),
            f"sigma={sigma} with truncate={truncate}",
        )
    if not isinstance(radius, int) or radius < 0:
        raise ArgumentValueError(f"{cause} gives no filter. Radius must be a nonnegative integer")
    check_taps(2 * radius + 1, cause)
    return _pass(axis, _gaussian_taps(sigma, count("order", order, 0, _MAX_ORDER), radius), mode)


def _gaussian_taps(sigma: float, order: int, radius: int) -> NDArray[np.float64]:
    """A derivative of a bell whose samples add up to 1, in the order in which a correlation takes them.

    Integer images are truncated, so the taps' last bits show. Each rounding here is therefore one of SciPy's.
    """
    offsets, variance = np.arange(-radius, radius + 1, dtype=float), sigma * sigma
    bell = np.exp(offsets**2 * (-0.5 / variance))
    bell /= bell.sum()
    # Each derivative is the bell times a polynomial, and differentiating takes p to p' - p x / variance.
    powers = np.arange(order + 1.0)
    differentiate = np.eye(order + 1, k=1) * powers - np.eye(order + 1, k=-1) / variance
    polynomial = np.eye(order + 1)[0]
    for _ in range(order):
        polynomial = differentiate @ polynomial
    taps: NDArray[np.float64] = np.vander(offsets, order + 1, increasing=True) @ polynomial * bell
    return taps[::-1]
