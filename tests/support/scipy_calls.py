"""Seeded calls of the functions that SciPy has too, and a check of one against it."""

import numpy as np
import scipy.ndimage
import scipy.signal

import halotile as ht
from support import arrays

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]


def pick(rng, values):
    return values[rng.integers(len(values))]


def sample(rng, shape, dtype, backend=None):
    """With a backend, in any memory order and with any strides that it can take."""
    dtype, rank = np.dtype(dtype), len(shape)
    if dtype.kind in "iu":  # Flat patches, where a sum's last bit decides the truncation.
        return (rng.integers(0, 128, shape) * (rng.random(shape) < 0.2) + 99 * (dtype.kind == "u")).astype(
            dtype
        )
    if dtype.kind == "b":
        return rng.random(shape) < 0.8
    steps = [1, 1, 2, -1] if backend and backend.negative_strides else [1, 1, 2]
    placement = {
        "order": list(rng.permutation(rank)),
        "steps": [pick(rng, steps) for _ in shape],
        "offset": 1,
    }
    array = arrays.random(rng, tuple(shape), dtype, **(placement if backend and rng.random() < 0.5 else {}))
    if dtype.kind == "c":
        array.imag = rng.standard_normal(shape)
    return array


def ndimage_arguments(rng, name, rank, weights_type=float):
    """All but the input."""
    is_1d, takes_axes = name.endswith("1d"), name not in ("sobel", "prewitt") and not name.endswith("1d")
    axes = [
        int(axis) - rank * pick(rng, [0, 1]) for axis in rng.permutation(rank)[: rng.integers(1, rank + 1)]
    ]
    options = {"axes": pick(rng, [None, axes])} if takes_axes else {"axis": axes[0]}
    count = 1 if is_1d else len(options.get("axes") or range(rank))

    def each(draw):
        return draw() if is_1d or rng.random() < 0.5 else [draw() for _ in range(count)]

    options |= {"mode": each(lambda: pick(rng, MODES)), "cval": pick(rng, [0.0, 3.0, 2.5])}
    if name.startswith(("correlate", "convolve")):
        weights = sample(rng, rng.integers(1, 12 if is_1d else 5, count), weights_type)
        weights = weights + pick(rng, [0, 1, -1]) * np.flip(weights)  # Symmetric taps are paired.
        weights = weights * (rng.random(weights.shape) < pick(rng, [0.6, 1]))
        reach = (min(weights.shape) - 1) // 2
        origin = each(lambda: int(rng.integers(-reach, reach + 1)))
        return options | {"weights": weights, "origin": origin, "mode": pick(rng, MODES)}
    if name.startswith("uniform"):
        size = each(lambda: int(rng.integers(1, 10)))
        return options | {"size": size, "origin": each(lambda: int(np.min(size) > 2) * pick(rng, [-1, 0, 1]))}
    if name.startswith("gaussian"):
        options["sigma"] = each(lambda: rng.uniform(0.3, 2.5) * (is_1d or rng.random() < 0.9))
        options["truncate"] = pick(rng, [4.0, 2.3])
    if name.startswith("gaussian_filter"):
        options["order"] = each(lambda: pick(rng, [0, 0, 1, 2, 3]))
        options["radius"] = each(lambda: pick(rng, [None, None, 0, 3]))
    if name == "gaussian_gradient_magnitude" and options["axes"]:  # SciPy's own fails on fewer than all.
        options = ndimage_arguments(rng, name, rank) if len(axes) < rank else options | {"axes": None}
    return options


def assert_like(actual, expected, description=""):
    """Integers are equal. Floats are within their type's rounding of the largest value, or of 10."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), description
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(
            actual, expected != 0 if expected.dtype == bool else expected, description
        )
    else:
        bound = 200 * np.finfo(expected.dtype).eps * np.nanmax(abs(expected), initial=10)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, err_msg=description)


def check(backend, path, *operands, **options):
    """`path` is such as "ndimage.sobel". The operands move to the backend, and the options stay."""
    module, name = path.split(".")
    with np.errstate(all="ignore"):
        expected = getattr(getattr(scipy, module), name)(*operands, **options)
    actual = backend.call(getattr(getattr(ht, module), name), *map(backend.put, operands), **options)
    described = f"{path} of {[(own.dtype.name, own.shape, own.strides) for own in operands]} with {options}"
    assert_like(backend.get(actual), np.asarray(expected), described)
