"""N-d correlation, fftconvolve and convolve2d against SciPy, on seeded calls."""

import functools

import numpy as np
import pytest
import scipy.signal
import torch
from support.scipy_calls import assert_like, check, pick, sample
from torch.autograd import gradcheck, gradgradcheck

import halotile as ht

MODES = ["full", "same", "valid"]


def shapes_for(rng, rank, mode):
    """Either may be the larger, and but for "valid" each may be on some axes."""
    pairs = [[pick(rng, [1, 2, 3, 4, 7, 10]) for _ in range(2)] for _ in range(rank)]
    shapes = list(zip(*(map(sorted, pairs) if mode == "valid" else pairs), strict=True))
    return shapes[:: pick(rng, [1, -1])]


@pytest.mark.sampled(6)
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int64"])
@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["correlate", "convolve"])
def test_any_rank(device, name, mode, method, dtype):
    rng = np.random.default_rng(list(f"{name}{mode}{method}{dtype}".encode()))
    for _ in range(4 if device.is_fast else 1):
        operands = [sample(rng, shape, dtype, device) for shape in shapes_for(rng, rng.integers(2, 4), mode)]
        check(device, f"signal.{name}", *operands, mode=mode, method=method)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "types", [("float32", "float32"), ("uint8", "float32"), ("int16", "bool")], ids="-".join
)
@pytest.mark.parametrize("mode", MODES)
def test_fftconvolve_along_some_axes(device, mode, types):
    rng = np.random.default_rng(list(f"{mode}{types}".encode()))
    for _ in range(4 if device.is_fast else 1):
        axes, (a, b) = [pick(rng, [0, -1]), 1][: rng.integers(1, 3)], map(list, shapes_for(rng, 3, mode))
        for axis in {0, 1, 2} - {own % 3 for own in axes}:
            a[axis], b[axis] = pick(rng, [(3, 3), (3, 1), (1, 4)])
        operands = [sample(rng, shape, dtype) for shape, dtype in zip((a, b), types, strict=True)]
        actual = device.call(
            pick(rng, [ht.signal.fftconvolve, ht.signal.oaconvolve]),
            *map(device.put, operands),
            mode=mode,
            axes=axes,
        )
        expected = scipy.signal.fftconvolve(*(own.astype(float) for own in operands), mode, axes)
        np.testing.assert_allclose(device.get(actual), expected, atol=2e-5 * abs(expected).max(initial=1))


@pytest.mark.parametrize(
    "types",
    [
        ("float32", "float32"),
        ("float16", "float16"),
        ("int32", "float32"),
        ("uint8", "bool"),
        ("complex64", "float32"),
    ],
)
def test_fftconvolve_has_scipys_types(types):
    operands = [np.ones(3, own) for own in types]
    assert ht.signal.fftconvolve(*operands).dtype == scipy.signal.fftconvolve(*operands).dtype


@pytest.mark.sampled(6)
@pytest.mark.parametrize("dtype", ["float32", "complex128", "uint8"])
@pytest.mark.parametrize(("boundary", "fillvalue"), [("fill", 0), ("fill", 3), ("wrap", 0), ("symm", 0)])
@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
def test_two_dimensions_with_a_boundary(device, name, boundary, fillvalue, dtype):
    rng = np.random.default_rng(list(f"{name}{boundary}{fillvalue}{dtype}".encode()))
    for mode in MODES if device.is_fast else [pick(rng, MODES)]:
        operands = [sample(rng, shape, dtype, device) for shape in shapes_for(rng, 2, mode)]
        check(device, f"signal.{name}", *operands, mode=mode, boundary=boundary, fillvalue=fillvalue)


def test_correlate2d_keeps_scipys_centre_and_conjugate():
    rng = np.random.default_rng(0)
    small, large = sample(rng, (2, 4), complex), sample(rng, (5, 6), complex)
    for arguments in ((large, small, "same"), (small, large, "valid")):
        assert_like(ht.signal.correlate2d(*arguments), scipy.signal.correlate2d(*arguments))


def test_frameworks_keep_their_kind(framework):
    rng = np.random.default_rng(0)
    operands = sample(rng, (12, 9), "float32"), sample(rng, (3, 4), "float32")
    for name in ("correlate", "oaconvolve", "convolve2d"):
        check(framework, f"signal.{name}", *operands, mode="same")


@pytest.mark.parametrize("taps", [(3, 4), (1, 4), (9, 8)], ids=str)
def test_a_range_of_lags_for_each_axis(device, taps):
    rng = np.random.default_rng(0)
    images, template = sample(rng, (6, 2, 7), "float32"), sample(rng, taps, "float32")
    actual = device.call(
        ht.signal.correlate, device.put(images), device.put(template), axes=(2, 0), lags=[(-2, 9), (-1, 3)]
    )
    for index in range(2):
        every = np.pad(scipy.signal.correlate(images[:, index], template), 20)
        assert_like(device.get(actual)[:, index], every[taps[0] + 18 :, taps[1] + 17 :][:5, :12])


@pytest.mark.parametrize("taps", [(4, 3), (1, 5)], ids=str)
def test_normalize_finds_a_template_in_either_argument(taps):
    image = sample(np.random.default_rng(0), (20, 17), float)
    template = 3 * image[6:, 9:][: taps[0], : taps[1]] + 1
    scores = ht.signal.correlate(image, template, "valid", normalize=True)
    assert np.unravel_index(scores.argmax(), scores.shape) == (6, 9)
    assert abs(scores.max() - 1) < 1e-7
    forward, swapped = (
        ht.signal.correlate(*own, normalize=True) for own in ((image, template), (template, image))
    )
    np.testing.assert_allclose(swapped, np.flip(forward), atol=1e-7)


def test_scalars_and_empty_input():
    assert_like(ht.signal.correlate(2.0, 3j), np.asarray(-6j))
    assert_like(ht.signal.fftconvolve(2, 3), np.asarray(6))
    assert_like(ht.signal.fftconvolve(np.ones((0, 3)), np.ones((2, 2))), np.empty(0))


def leaf(shape, dtype):
    return torch.from_numpy(
        sample(np.random.default_rng(shape), shape or (1,), dtype).reshape(shape)
    ).requires_grad_()


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("correlate", [(4, 5), (3, 2)], {"mode": "same"}),
        ("convolve", [(2, 5), (4, 1)], {}),
        ("correlate", [(4, 2, 3), (2, 2)], {"axes": (2, 0), "lags": [(-3, 1), (1, 2)]}),
        ("fftconvolve", [(1, 5), (3, 2)], {"mode": "same", "axes": 1}),
        ("correlate2d", [(2, 2), (3, 4)], {"mode": "valid"}),
        ("convolve2d", [(3, 2), (2, 5)], {"boundary": "wrap"}),
        ("correlate2d", [(3, 4), (2, 3)], {"mode": "same", "fillvalue": 2 + 1j}),
        ("convolve", [(), ()], {}),
    ],
)
def test_gradients_and_vmap(name, shapes, options):
    function, (a, b) = (
        functools.partial(getattr(ht.signal, name), **options),
        (leaf(own, complex) for own in shapes),
    )
    assert gradcheck(function, (a, b), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, (a, b), fast_mode=True)
    scales = torch.tensor([1.0, 2.0, -3.0])
    for example in (lambda scale: function(scale * a, b), lambda scale: function(a, scale * b)):
        torch.testing.assert_close(torch.vmap(example)(scales), torch.stack([example(own) for own in scales]))


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ("correlate", {"mode": "valid"}, ValueError, "one must fit inside the other"),
        ("correlate", {"normalize": True}, ValueError, "for normalize"),
        ("correlate", {"axis": 0, "axes": 1}, ValueError, "only one"),
        ("correlate", {"axes": (0, -2)}, ValueError, "twice"),
        ("correlate", {"axes": 2}, ValueError, "out of range"),
        ("correlate", {"lags": [(0, 1)] * 3}, ValueError, "each of 2 axes"),
        ("correlate", {"lags": [(0, 1), 2]}, TypeError, "pair"),
        ("convolve", {"in1": np.ones([2] * 9), "in2": np.ones([2] * 9)}, ValueError, "at most 8"),
        ("fftconvolve", {"axes": []}, ValueError, "empty"),
        ("fftconvolve", {"axes": [0.5]}, ValueError, "integers"),
        ("fftconvolve", {"axes": 0}, ValueError, "must broadcast"),
        ("fftconvolve", {"in2": [1.0], "axes": 0}, ValueError, "same dimensionality"),
        ("convolve2d", {"in2": [1.0]}, ValueError, "2-D"),
        ("convolve2d", {"boundary": "reflect"}, ValueError, "'fill', 'wrap' or 'symm'"),
        ("convolve2d", {"mode": "all", "boundary": "wrap"}, ValueError, "'full', 'same' or 'valid'"),
        ("convolve2d", {"in1": np.ones((0, 2)), "boundary": "wrap"}, ValueError, "at least one sample"),
        ("convolve2d", {"fillvalue": [1, 2]}, ValueError, "one element"),
        ("convolve2d", {"fillvalue": 1j}, ValueError, "complex"),
    ],
)
def test_bad_arguments(name, options, error, words):
    with pytest.raises(error, match=words) as caught:
        getattr(ht.signal, name)(**{"in1": np.ones((2, 5)), "in2": np.ones((3, 4)), **options})
    assert isinstance(caught.value, ht.HalotileError)
