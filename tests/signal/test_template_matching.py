"""``normalize=True`` along several axes."""

import numpy as np
import pytest
from support import arrays, backends, pearson

import halotile as ht
from halotile.ops.signal.pearson import norms, steps
from halotile.runtime import dtypes
from halotile.runtime.plans import HostWork, preferring
from halotile.runtime.view import CPU, ArrayView, Spec

METHODS = ["direct", "fft"]


@pytest.fixture(params=["slide_moments", "divide_planes"])
def way(request):
    """Forces each of the kernels that can make the norms."""
    with preferring(request.param):
        yield request.param


def noise(shape, dtype="float32", seed=0, **placement):
    rng = np.random.default_rng([seed, *shape])
    array = arrays.random(rng, shape, dtype, **placement)
    if array.dtype.kind == "c":
        array.imag = rng.standard_normal(shape)
    return array


def photograph(dtype, offset=0):
    """With a black area, a saturated one that has a single dim pixel, and in floats a mask."""
    image = (np.random.default_rng(1).integers(0, 256, (45, 53)) + offset).astype(dtype)
    image[:20, :25], image[25:, 20:], image[35, 40] = offset, offset + 255, offset + 254
    if image.dtype.kind == "f":
        image[3:12, 35:], image[40, 2] = np.nan, -np.inf
    return image


@pytest.mark.sampled(4)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dtype", "offset"), [("uint8", 0), ("float32", 1e6)])
def test_a_photograph(device, way, method, dtype, offset):
    image = photograph(dtype, offset)
    found = pearson.check(device, image, image[17:26, 8:19].copy(), dtype="float32", method=method)
    assert np.unravel_index(np.nanargmax(found), found.shape) == (17, 8)
    assert not found[:12, :15].any()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 0), ("float32", 1e4)])
def test_flat_areas_masks_and_offsets_are_not_worked_out_again(monkeypatch, method, dtype, offset):
    doubts = []

    def note(addresses, stream):
        doubts.append(int(ArrayView(addresses[0], Spec((), dtypes.INT32).dense(CPU)).numpy()))

    monkeypatch.setattr(steps, "add_redoing", lambda m: m.plan.add(HostWork("note", note), m.doubts))
    with preferring(f"a plan of its own for {offset}"):
        image, template = photograph(dtype, offset), noise((9, 11)).astype(dtype)
        pearson.check(backends.get("emulated-h100"), image, template, "same", dtype="float32", method=method)
    assert doubts[0] == 0


@pytest.mark.sampled(16)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["decay", "fill values", "last place", "sparse"])
def test_any_range_of_amplitudes(device, way, method, dtype, kind):
    x, info = noise((37, 41), dtype), np.finfo(dtype)
    if kind == "decay":  # Through every exponent, the subnormal ones too.
        x *= np.exp2(np.linspace(info.maxexp - 4, info.minexp - info.nmant - 1, 41)).astype(dtype)
    elif kind == "fill values":
        x[:12, :15], x[30, 30], x[31, 31], x[20, 3] = -info.max, info.max, -info.max, np.nan
    elif kind == "last place":
        x[5:, 9:] = 1e9 + np.spacing(x.dtype.type(1e9)) * (x[5:, 9:] > 1.5)
    else:
        x *= x > 2.2
    pearson.check(device, x, noise((9, 11), dtype), "same", method=method)


@pytest.mark.sampled(16)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("shape", "taps", "axes", "mode", "dtype", "order"),
    [
        ((30, 300), (2, 260), None, "valid", "float32", None),
        ((21, 530), (17, 20), None, "same", "float32", None),
        ((150, 19), (140, 3), None, "same", "float32", None),
        ((19, 23), (19, 23), None, "full", "float32", (1, 0)),
        ((19, 23), (4, 5), None, "full", "float16", (1, 0)),
        ((19, 23), (4, 5), None, "same", "complex64", None),
        ((19, 23), (1, 5), None, "full", "float32", None),
        ((11, 12, 13), (3, 4, 9), None, "full", "float32", None),
        ((11, 12, 13), (3, 4, 9), None, "same", "float64", (2, 0, 1)),
        ((20, 21, 3), (4, 5, 3), None, "valid", "float32", None),  # In colour.
        ((20, 21, 3), (4, 5, 1), (0, 1), "same", "float32", None),
        ((3, 20, 21), (3, 4, 5), (1, 2), "same", "float32", None),
        ((2, 1, 20, 21), (1, 3, 4, 5), (2, 3), "valid", "float32", None),
        ((20, 21, 1), (4, 5, 9), (0, 1), "valid", "float16", None),
        ((4, 5, 4, 6), (2, 3, 2, 3), None, "same", "float32", None),
        ((3,) * 8, (2,) * 8, None, "valid", "float32", None),
    ],
)
def test_ranks_batches_and_memory_orders(device, way, method, shape, taps, axes, mode, dtype, order):
    x, h = noise(shape, dtype, order=order, offset=1), noise(taps, dtype, seed=1)
    if dtype != "float16":
        x[tuple(slice(n // 3, None) for n in shape)] *= 1e-36  # Doubtful, by any method.
    placement = {"order": order, "gaps": [1] * len(shape)}
    pearson.check(device, x, h, mode, axes, placement=placement, method=method)


@pytest.mark.sampled(8)
@pytest.mark.parametrize(
    ("shape", "taps", "axes"),
    [
        ((40, 33), (9, 4), None),
        ((3, 30, 31), (2, 4, 5), None),
        ((12, 9, 11), (1, 4, 5), (1, 2)),
        ((60, 21, 3), (4, 5, 3), None),
    ],
)
@pytest.mark.parametrize("method", METHODS)
def test_slabs(device, way, monkeypatch, shape, taps, axes, method):
    monkeypatch.setattr(norms, "_LEAST_SLAB_BYTES", 0)
    x = (noise(shape) * 40).astype("int8")
    with preferring(way, "a plan of its own"):
        pearson.check(
            device, x, noise(taps), "valid" if shape[-1] == 3 else "same", axes, "float32", method=method
        )


@pytest.mark.sampled(4)
@pytest.mark.parametrize("method", METHODS)
def test_the_template_may_come_first_and_lags_may_meet_nothing(device, way, method):
    x, h = noise((19, 23)), noise((4, 5))
    expected = np.pad(pearson.coefficients(x, h, "full", (0, 1))[::-1, ::-1], [(2, 0), (0, 3)])[:-6, 7:]
    lags = ((-20, -3), (-15, 7))
    found = device.call(
        ht.signal.correlate, device.put(h), device.put(x), method=method, lags=lags, normalize=True
    )
    pearson.assert_right(device.get(found), expected)


@pytest.mark.parametrize(("value", "expected"), [(7, 0), (np.nan, np.nan)])
def test_a_flat_or_missing_template(device, value, expected):
    x, h = device.put(noise((40, 41))), device.put(np.full((23, 29), value, np.float32))
    found = device.get(device.call(ht.signal.correlate, x, h, mode="valid", normalize=True))
    np.testing.assert_array_equal(found, np.full((18, 13), expected))
