"""ht.ndimage against SciPy, on seeded calls."""

import ml_dtypes
import numpy as np
import pytest
import scipy.ndimage
from support import arrays
from support.scipy_calls import MODES, assert_like, check, ndimage_arguments, pick, sample

import halotile as ht
from halotile.ops.filters import recipes

TYPES = ["float32", "float64", "complex64", "uint8", "int16", "uint16", "int32", "int64", "bool"]


@pytest.mark.sampled(12)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", ht.ndimage.__all__)
def test_seeded_calls_equal_scipys(device, name, dtype):
    rng = np.random.default_rng([TYPES.index(dtype), *name.encode()])
    for _ in range(3 if device.is_fast else 1):
        image = sample(rng, [pick(rng, [1, 2, 5, 9, 17]) for _ in range(rng.integers(1, 4))], dtype, device)
        options = ndimage_arguments(
            rng, name, image.ndim, pick(rng, [float, dtype]) if dtype[0] == "c" else float
        )
        weights = [options.pop("weights")] if "weights" in options and rng.random() < 0.5 else []
        check(device, f"ndimage.{name}", image, *weights, **options)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("mode", MODES[:5])
def test_a_filter_may_be_many_times_longer_than_its_axis(device, mode):
    image = sample(np.random.default_rng(0), (3, 1, 2), "float32")
    check(device, "ndimage.gaussian_filter", image, sigma=5, mode=mode, cval=1.5)
    weights = np.linspace(-1, 2, 300) / 300
    for axis, origin in enumerate((149, 0, -150)):
        check(
            device,
            "ndimage.convolve1d",
            image,
            weights=list(weights),
            axis=axis,
            mode=mode,
            cval=1.5,
            origin=origin,
        )


def test_a_huge_sigma_gives_the_mean():
    image = sample(np.random.default_rng(0), (300, 400), float)
    np.testing.assert_allclose(ht.ndimage.gaussian_filter(image, 2e5), image.mean(), atol=1e-8)


@pytest.mark.parametrize("order", range(7))
def test_a_gaussians_taps_are_scipys_to_the_bit(order):
    impulse = np.eye(1, 81, 40)[0]
    for sigma in np.random.default_rng(order).uniform(0.2, 9, 20):
        taps = recipes.gaussian_1d(1, sigma, order, "wrap", 0, 4, 40, 0).passes[0].taps.values
        assert (taps[::-1] == scipy.ndimage.gaussian_filter1d(impulse, sigma, 0, order, radius=40)).all()


def test_negligible_weights_leave_integers_as_scipys():
    bell = np.exp(-np.add.outer(*[np.arange(-7.0, 8) ** 2] * 2) / 1.9)
    image = np.repeat(np.arange(256, dtype=np.uint8), 16)[None]
    assert_like(*(module.convolve(image, bell / bell.sum()) for module in (ht.ndimage, scipy.ndimage)))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_are_summed_in_float32(device, dtype):
    rng = np.random.default_rng(0)
    image, weights = sample(rng, (19, 23), dtype), sample(rng, (5, 4), float)
    expected = scipy.ndimage.correlate(image.astype(float), weights)
    actual = device.get(device.call(ht.ndimage.correlate, device.put(image), weights=weights))
    assert actual.dtype == dtype
    arrays.assert_within(actual, expected, arrays.ulp(expected, dtype) / 2 + 1e-5)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("correlate", {"weights": [[0, 1, 0], [1, 0, 1], [0, 1, 0]]}),
        ("gaussian_filter", {"sigma": 0.7}),
        ("sobel", {}),
        ("laplace", {}),
    ],
)
def test_a_nan_reaches_the_outputs_that_it_does_in_scipy(device, name, options):
    image = sample(np.random.default_rng(0), (15, 18), "float32")
    image[7, 9] = image[0, 17] = np.nan
    check(device, f"ndimage.{name}", image, **options)


def test_a_nan_leaves_a_moving_mean_again(device):
    """SciPy's running sum keeps it to the end of the line."""
    line = np.ones(40, np.float32)
    line[10] = np.nan
    actual = device.get(device.call(ht.ndimage.uniform_filter1d, device.put(line), size=5))
    arrays.assert_within(actual, np.where(abs(np.arange(40) - 10) <= 2, np.nan, 1), 1e-6)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("given", "wanted"),
    [("uint8", "float32"), ("float32", "int16"), ("float32", "float64"), ("int16", "uint8")],
)
@pytest.mark.parametrize("name", ["gaussian_filter", "convolve", "laplace"])
def test_another_output_type(device, name, given, wanted):
    rng = np.random.default_rng(1)
    image = sample(rng, (11, 14), given) * (40 if given == "float32" else 1)
    check(device, f"ndimage.{name}", image, output=wanted, **ndimage_arguments(rng, name, 2))


def test_real_images_take_complex_weights(device):
    rng = np.random.default_rng(0)
    image, weights = sample(rng, (9, 8), "float32"), sample(rng, (2, 3), complex)
    check(device, "ndimage.correlate", image, weights=weights, mode="constant", cval=2)
    check(device, "ndimage.convolve1d", image, weights[0])


def test_every_framework_takes_weights_from_the_host_or_its_own(framework):
    rng = np.random.default_rng(0)
    image, weights = sample(rng, (13, 10), "float32"), sample(rng, (3, 4), "float32")
    check(framework, "ndimage.convolve", image, weights)
    check(framework, "ndimage.convolve", image, weights=weights)
    check(framework, "ndimage.convolve", image, weights=weights.tolist())
    check(framework, "ndimage.gaussian_gradient_magnitude", image, sigma=1)
