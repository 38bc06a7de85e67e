"""The forms of ``output``, odd shapes, what is remembered between calls, and bad arguments."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.ndimage
from support.scipy_calls import assert_like, sample

import halotile as ht

IMAGE = sample(np.random.default_rng(0), (12, 11), "float32")
CALLS = {
    "gaussian_filter": {"sigma": 1.0},
    "correlate": {"weights": [[1, 2, 0], [0, -1, 4]]},
    "gaussian_laplace": {"sigma": 1.0},
}


@pytest.mark.parametrize("name", ht.ndimage.__all__)
def test_signatures_are_scipys(name):
    ours, theirs = (inspect.signature(getattr(own, name)).parameters for own in (ht.ndimage, scipy.ndimage))
    described = [
        [(p.name, p.kind, p.default) for p in own.values() if p.name != "kwargs"] for own in (ours, theirs)
    ]
    assert described[0][: len(described[1])] == described[1]
    assert pickle.loads(pickle.dumps(getattr(ht.ndimage, name))) is getattr(ht.ndimage, name)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "rows", [slice(12, 24), slice(0, 12), slice(3, 15)], ids=["apart", "same", "overlapping"]
)
def test_output_may_share_the_inputs_memory(framework, name, rows):
    if not framework.keeps_strides:
        pytest.skip("its arrays are immutable")
    expected = np.concatenate([IMAGE, np.full_like(IMAGE, np.nan)])
    for _ in range(2):  # The second call takes a shortcut.
        both = framework.put(expected.copy())
        output = both[rows]
        image = output if rows.start == 0 else both[:12]
        assert getattr(ht.ndimage, name)(image, output=output, **CALLS[name]) is output
    expected[rows] = getattr(scipy.ndimage, name)(IMAGE, **CALLS[name])
    assert_like(framework.get(both), expected)


def test_an_image_in_a_foreign_byte_order_is_filtered_in_place():
    image = IMAGE.astype(IMAGE.dtype.newbyteorder())
    ht.ndimage.sobel(image, output=image)
    assert_like(image.astype(np.float32), scipy.ndimage.sobel(IMAGE))


def test_a_real_output_type_is_promoted_for_complex_input():
    with pytest.warns(UserWarning, match="complex"):
        assert ht.ndimage.uniform_filter(IMAGE * 1j, output=np.float32).dtype == np.complex64


@pytest.mark.parametrize("name", CALLS)
def test_an_empty_image(framework, name):
    result = getattr(ht.ndimage, name)(framework.put(np.ones((0, 4), np.float32)), **CALLS[name])
    assert framework.get(result).shape == (0, 4)


def test_filtering_no_axis_copies():
    large = np.array([2**62 + 1, -3])
    for result in (ht.ndimage.gaussian_filter(large, 0), ht.ndimage.laplace(large, axes=())):
        assert result is not large
        assert_like(result, large)
    assert ht.ndimage.uniform_filter(np.float32(2.5)) == 2.5
    assert ht.ndimage.uniform_filter([1.5, 2.5], 1, int).tolist() == [1, 2]


def test_arguments_that_change_in_place_are_seen():
    sigma, weights, pixels = np.array([1.0, 1.0]), np.ones((2, 2)), (abs(IMAGE) * 9).astype(np.uint8)
    for _ in range(2):
        assert_like(*(own.gaussian_filter(IMAGE, sigma) for own in (ht.ndimage, scipy.ndimage)))
        assert_like(*(own.convolve(pixels, weights) for own in (ht.ndimage, scipy.ndimage)))
        sigma[0] = weights[0, 0] = 0.9


def test_a_new_sigma_needs_no_new_kernel():
    with ht.emulate():
        told = [ht.explain(ht.ndimage.gaussian_filter, IMAGE, sigma) for sigma in (1.0, 1.1)]
    assert [own.kernel for own in told[0].launches] == [own.kernel for own in told[1].launches]


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ("correlate", {"weights": [1, 2]}, RuntimeError, "each of 2 filtered axes"),
        ("correlate", {"weights": [[]]}, RuntimeError, "at least one tap"),
        ("correlate", {"weights": [[1], [1, 2]]}, ValueError, "rectangular"),
        ("correlate", {"weights": [["a"]]}, TypeError, "numbers"),
        ("correlate", {"weights": [[1, 2]], "origin": 1}, ValueError, "origin=1 lies outside"),
        ("correlate", {"weights": [[1]], "mode": ["wrap", "wrap"]}, RuntimeError, "must be one of"),
        ("correlate", {"weights": [[1j]], "cval": 1j}, ValueError, "cval=1j is complex"),
        ("correlate", {"weights": [[1j]], "output": "float32"}, RuntimeError, "complex dtype"),
        ("convolve1d", {"weights": 2.0}, RuntimeError, "at least one tap"),
        ("convolve1d", {"weights": [1], "axis": 2}, IndexError, "out of range"),
        ("gaussian_filter", {"sigma": [1, 2, 3]}, RuntimeError, "one for each of 2 axes"),
        ("gaussian_filter", {"sigma": "1"}, TypeError, "real number"),
        ("gaussian_filter", {"sigma": np.nan}, ValueError, "finite"),
        ("gaussian_filter", {"sigma": 1e12}, ValueError, "more than 4,194,304 taps"),
        ("gaussian_filter", {"sigma": 1, "radius": 2**70}, ValueError, "more than 4,194,304 taps"),
        ("gaussian_filter", {"sigma": 1, "radius": 1.5}, ValueError, "nonnegative integer"),
        ("gaussian_filter", {"sigma": 1, "order": -1}, ValueError, "order=-1"),
        ("gaussian_filter", {"sigma": 1, "axes": (0, -2)}, ValueError, "twice"),
        ("gaussian_filter1d", {"sigma": 0}, ValueError, "positive"),
        ("uniform_filter", {"size": 10**12}, ValueError, "more than 4,194,304 taps"),
        ("uniform_filter1d", {"size": 0}, RuntimeError, "at least 1"),
        ("sobel", {"mode": "symmetric"}, RuntimeError, "'reflect'"),
        ("sobel", {"cval": "0"}, TypeError, "must be a number"),
        ("sobel", {"output": np.ones((2, 2))}, RuntimeError, "the input's shape"),
        ("sobel", {"output": [1]}, TypeError, "must be an array"),
        ("laplace", {"output": np.broadcast_to(IMAGE, IMAGE.shape)}, ValueError, "read-only"),
    ],
)
def test_bad_arguments(name, options, error, words):
    with pytest.raises(error, match=words) as caught:
        getattr(ht.ndimage, name)(IMAGE, **options)
    assert isinstance(caught.value, ht.HalotileError)
