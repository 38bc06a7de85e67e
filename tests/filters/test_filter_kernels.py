"""Each GPU kernel for filters, forced, on the layouts and types that it takes."""

import numpy as np
import pytest
from scipy import ndimage, signal
from support import arrays, backends

import halotile as ht
from halotile.ops.filters import gpu_costs, gpu_tiling
from halotile.runtime.plans import preferring

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
FUSED = "two axes in one pass"


@pytest.fixture(params=backends.parameters(["emulated-h100", "torch-cuda"]))
def gpu(request):
    return backends.get(request.param)


def noise(shape, dtype, seed=0, **placement):
    rng = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind in "iu":
        return rng.integers(max(np.iinfo(dtype).min, -300), 127, shape).astype(dtype)
    array = arrays.random(rng, shape, dtype, **placement)
    if array.dtype.kind == "c":
        array.imag = rng.standard_normal(shape)
    return array


def wide(array):
    return array.astype(complex if array.dtype.kind == "c" else float)


def forced(gpu, kernel, function, *inputs, into=None, **options):
    """`into` is the destination's argument and its poisoned array."""
    given, results = [gpu.put(array) for array in inputs], []
    if into:
        options[into[0]] = gpu.put(into[1])

    def explained():
        told = ht.explain(lambda: results.append(function(*given, **options)))
        assert kernel in [choice.chosen for choice in told.choices]
        return [0]

    with preferring(kernel):
        gpu.call(explained)
    if not into:
        return gpu.get(results[0])
    root, target = backends.root_of(into[1])[0], into[1]
    root[...] = gpu.get_root(options[into[0]])
    actual = target.copy()
    target[...] = np.nan
    assert np.isnan(root).all(), "wrote outside the result"
    return actual


def assert_close(actual, expected, scale):
    unit = 1e-14 if actual.dtype in (np.float64, np.complex128) else 2e-6
    for part in (np.real, np.imag) if actual.dtype.kind == "c" else (np.asarray,):
        rounding = arrays.ulp(np.nan_to_num(part(expected)), part(actual).dtype)
        arrays.assert_within(part(actual), part(expected), unit * scale + rounding)


ODD = {"offset": 1, "gaps": [0, 3]}
DENSE = [
    ("filter_stencil", "float32", (70, 200), (3, 3), {}),
    ("filter_stencil", "float32", (37, 131), (3, 3), ODD),
    ("filter_stencil", "float32", (40, 72), (13, 10), {}),
    ("filter_stencil", "float32", (3, 4), (7, 9), {}),
    ("filter_stencil", "float32", (11, 19, 40), (3, 3, 3), {}),
    ("filter_stencil", "float32", (9, 12, 16), (1, 3, 3), {}),
    ("filter_stencil", "float32", (21, 28, 3), (3, 4, 1), {}),
    ("filter_stencil", "float32", (21, 28, 3), (3, 4, 1), {"gaps": [0, 0, 1]}),
    ("filter_stencil", "float32", (13, 9, 24), (2, 5, 1), {}),
    ("filter_stencil", "float32", (5, 4, 9, 12), (3, 2, 3, 3), {}),
    ("filter_stencil", "float16", (33, 48), (5, 5), {}),
    ("filter_stencil", "float64", (33, 47), (4, 5), {"order": (1, 0)}),
    ("filter_stencil", "complex64", (20, 30), (3, 2), {}),
    ("filter_wide", "float32", (37, 180), (5, 33), {}),
    ("filter_wide", "float32", (37, 131), (40, 41), ODD),
    ("filter_wide", "float32", (7001,), (531,), {}),
    ("filter_wide", "float32", (300, 100), (1, 9), {}),
    ("filter_wide", "float32", (1501, 2), (31, 1), {}),
    ("filter_wide", "float32", (9, 40, 3), (2, 19, 1), {}),
    ("filter_wide", "float32", (6, 7, 30), (4, 3, 18), {"steps": [1, 1, 2]}),
    ("filter_wide", "bfloat16", (9, 77), (2, 20), {}),
    ("filter_wide", "float64", (9, 78), (3, 27), {}),
    ("filter_wide", "complex128", (9, 31), (2, 9), {}),
    ("filter_separable", "float32", (150, 72), (31, 1), {}),
    ("filter_separable", "float32", (50, 37), (8, 1), ODD),
    ("filter_separable", "float32", (3, 20, 5, 8), (1, 43, 1, 1), {}),
    ("filter_separable", "float64", (50, 38), (3, 1), {}),
    ("filter_general", "float32", (4, 5, 6, 7), (2, 3, 2, 9), {"order": (2, 0, 3, 1)}),
    ("filter_general", "complex64", (300,), (290,), {}),
    ("filter_spread", "float32", (9, 20), (14, 37), ODD),
]


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("kernel", "dtype", "shape", "taps", "placement"), DENSE)
def test_dense_filters_with_every_boundary(gpu, kernel, dtype, shape, taps, placement):
    x, h = noise(shape, dtype, **placement), noise(taps, dtype, 1)
    x[(1,) * x.ndim] = np.nan if x.size > 20 * h.size and x.dtype.kind != "c" else 9
    rng = np.random.default_rng(x.size)
    for mode in MODES:
        origin = [int(rng.integers(-(n // 2), (n - 1) // 2 + 1)) for n in taps]
        options = {"mode": mode, "cval": 1.5, "origin": origin if mode == "wrap" else 0}
        into = "output", arrays.poisoned(shape, dtype, **({} if mode == "mirror" else placement))
        actual = forced(gpu, kernel, ht.ndimage.correlate, x, h, into=into, **options)
        assert_close(actual, padded_correlation(wide(x), wide(h), **options), abs(wide(h)).sum())


def padded_correlation(x, h, mode, cval, origin):
    """SciPy's own is slow for large filters, and wrong where they reach far past a reflection."""
    lefts = np.array(h.shape) // 2 + origin
    widths = [(left, taps - 1 - left) for left, taps in zip(lefts, h.shape, strict=True)]
    named = {"reflect": "symmetric", "nearest": "edge", "mirror": "reflect"}.get(mode, mode)
    padded = np.pad(x, widths, named, **({"constant_values": cval} if mode == "constant" else {}))
    windows = np.lib.stride_tricks.sliding_window_view(padded, h.shape)
    return np.einsum(windows, [..., *range(h.ndim)], h.conj(), range(h.ndim))


@pytest.mark.parametrize(
    ("dtype", "shape", "sigma", "order"),
    [
        ("float32", (70, 200), 1, 0),
        ("float32", (90, 131), (4.3, 2.1), (0, 1)),
        ("float32", (10, 12), 25, 0),
        ("float32", (12, 17, 44), (1, 2, 1.3), 0),
        ("float32", (7, 17, 24), (0, 1, 1.3), 2),
        ("float32", (30, 52, 3), (1.5, 2.2, 0), 0),
        ("float64", (33, 47), (2, 3), 0),
    ],
)
@pytest.mark.sampled(2)
def test_two_axes_in_one_pass(gpu, dtype, shape, sigma, order):
    x = noise(shape, dtype)
    x[(2,) * x.ndim] = np.nan if np.max(sigma) < 5 else 9
    for mode in MODES:
        options = {"sigma": sigma, "order": order, "mode": mode, "cval": 0 if order else 2.5}
        into = "output", arrays.poisoned(shape, dtype)
        actual = forced(gpu, FUSED, ht.ndimage.gaussian_filter, x, into=into, **options)
        assert_close(actual, ndimage.gaussian_filter(wide(x), **options), 2)


def test_a_fill_value_that_a_filter_changes_keeps_the_order_of_the_axes(gpu):
    x, options = noise((30, 40), "float32"), {"axis": 1, "mode": "constant", "cval": 3}
    with preferring(FUSED):
        actual = gpu.get(gpu.call(ht.ndimage.sobel, gpu.put(x), **options))
    assert_close(actual, ndimage.sobel(wide(x), **options), 8)


@pytest.mark.parametrize("kernel", ["filter_ordered", "filter_general"])
@pytest.mark.parametrize(("dtype", "shape"), [("uint8", (21, 36, 3)), ("int16", (3, 5, 77))])
def test_integer_images_have_scipys_bits(gpu, kernel, dtype, shape):
    x = noise(shape, dtype)
    x[:, :9] = 100  # Where a sum is within rounding of a whole number.
    tenths = np.arange(12).reshape(3, 4, 1) % 5 / 10
    for name, options in [
        ("gaussian_filter", {"sigma": 1.2}),
        ("gaussian_filter1d", {"sigma": 2, "axis": 1, "order": 1, "mode": "wrap"}),
        ("uniform_filter", {"size": (4, 7, 1), "mode": "constant", "cval": 7.5}),
        ("correlate1d", {"weights": [0.1, 0.7, 0.2], "axis": 0}),
        ("correlate", {"weights": tenths / tenths.sum(), "mode": "mirror"}),
    ]:
        actual = forced(gpu, kernel, getattr(ht.ndimage, name), x, **options)
        np.testing.assert_array_equal(actual, getattr(ndimage, name)(x, **options))


@pytest.mark.parametrize("kernel", ["filter_stencil", "filter_wide", "filter_general"])
def test_terms_that_do_not_exist_make_no_nan(gpu, kernel):
    x, h = noise((37, 60), "float32"), noise((3, 3), "float32", 1)
    h[0, 0] = np.inf
    actual = forced(gpu, kernel, ht.signal.correlate, x, h, method="direct")
    expected = np.zeros((39, 62))
    for (row, column), tap in np.ndenumerate(wide(h)[::-1, ::-1]):
        expected[row : row + 37, column : column + 60] += tap * x
    assert_close(actual, expected, 9)

    h[0, 0] = h[1, 2] = 0
    x[::7, ::11] = np.nan
    assert_close(forced(gpu, kernel, ht.ndimage.correlate, x, h), ndimage.correlate(wide(x), wide(h)), 9)


@pytest.mark.parametrize("kernel", ["filter_stencil", "filter_wide", "filter_spread"])
@pytest.mark.parametrize("dtype", ["complex64", "int16"])
def test_a_filter_for_each_image_and_a_larger_second_input(gpu, kernel, dtype):
    a, b = noise((2, 7, 5), dtype), noise((2, 19, 22), dtype, 1)
    actual = forced(gpu, kernel, ht.signal.correlate, a, b, method="direct", axes=(1, 2))
    expected = np.stack(
        [signal.correlate(*map(wide, pair), method="direct") for pair in zip(a, b, strict=True)]
    )
    if dtype == "int16":
        np.testing.assert_array_equal(actual, expected)
    else:
        assert_close(actual, expected, 70)


@pytest.mark.parametrize("kernel", ["filter_stencil", "filter_wide"])
def test_any_tiling_is_right(gpu, kernel, monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(gpu_costs, "microseconds", lambda *_: rng.random())
    monkeypatch.setattr(gpu_tiling, "_BYTES_AHEAD", 100)  # So that blocks go down the rows, and prefetch.
    h = noise((5, 3, 3), "float32", 1)
    for planes in range(9, 15):
        x = noise((planes, 23, 92), "float32")
        actual = forced(gpu, kernel, ht.ndimage.correlate, x, h)
        assert_close(actual, ndimage.correlate(wide(x), wide(h)), 45)


@pytest.mark.parametrize(
    ("kernel", "dtype", "shape", "taps"),
    [
        ("channels_window", "float32", (90, 24), (4, 24)),
        ("tile_mma", "float16", (200, 8), (33, 1)),
        ("walk_convolve", "float32", (14, 17, 16), (3, 3, 16)),
    ],
)
def test_depthwise_kernels_with_their_edges_mended(gpu, kernel, dtype, shape, taps):
    x, h = noise(shape, dtype), noise(taps, dtype, 1)
    h[(0,) * h.ndim] = np.inf if dtype == "float32" else 3  # It must meet no padding.
    axes = tuple(range(x.ndim - 1))
    actual = forced(gpu, kernel, ht.signal.convolve, x, h, method="direct", axes=axes)
    expected = np.zeros(actual.shape)
    for corner in np.ndindex(taps[:-1]):
        expected[tuple(slice(n, n + length) for n, length in zip(corner, shape, strict=False))] += (
            wide(h[corner]) * x
        )
    assert_close(actual, expected, 33)


@pytest.mark.parametrize(("shape", "axis"), [((70, 333), 1), ((3, 9, 40, 3), 2), ((5, 4, 48), 2)])
def test_one_axis_along_many_rows(gpu, shape, axis, monkeypatch):
    monkeypatch.setattr(gpu_tiling, "_BYTES_AHEAD", 100)  # So that small arrays are prefetched too.
    x = noise((shape[0], shape[1] + 1, *shape[2:]), "float32")[:, 1:]
    for size, mode in zip((2, 7, 24, 49, 130), MODES, strict=True):
        options = {"size": size, "axis": axis, "mode": mode, "cval": 2}
        into = "output", arrays.poisoned(shape, "float32")
        actual = forced(gpu, "filter_wide", ht.ndimage.uniform_filter1d, x, into=into, **options)
        assert_close(actual, ndimage.uniform_filter1d(wide(x), **options), 1)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_whole_taps_on_integers_give_the_same_in_any_kernel(gpu, dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min // 16, limits.max // 16, (30, 52), dtype) * 16
    x[:15] = limits.max  # Where a mean is whole.
    h = x[16:19, :4].copy()
    for ours, theirs, options in [
        (ht.ndimage.uniform_filter, ndimage.uniform_filter, {"size": (7, 41), "mode": "constant", "cval": 7}),
        (ht.ndimage.sobel, ndimage.sobel, {}),
        (
            lambda x: ht.signal.convolve2d(x, gpu.put(h), boundary="symm"),
            lambda x: signal.convolve2d(x, h, boundary="symm"),
            {},
        ),
    ]:
        image = x >> 40 if dtype == "int64" else x >> 3 if dtype == "int32" else x  # Sums stay in range.
        np.testing.assert_array_equal(
            gpu.get(gpu.call(ours, gpu.put(image), **options)), theirs(image, **options)
        )
