"""upfirdn and resample_poly against SciPy in float64, on every back end and by every candidate."""

import ml_dtypes
import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from support import backends
from support.arrays import poisoned
from support.plans import dense, plan_for

import halotile as ht
from halotile.ops.resample import cpu, gpu_polyphase
from halotile.ops.resample.background import STATISTICS
from halotile.ops.resample.extension import MODES
from halotile.ops.resample.options import Options
from halotile.ops.resample.primitives import RESAMPLE
from halotile.runtime.dtypes import FLOAT32
from halotile.runtime.gpus import KNOWN_GPUS
from halotile.runtime.plans import preferring

# A candidate of the CPU's, beside one of a GPU's.
WAYS = [
    ("bands", "polyphase"),
    ("terms", "thread_each"),
    ("terms_at_once", "warp_each"),
    ("bands", "tile_fma"),
]
ways = pytest.mark.parametrize("way", WAYS, ids="-".join)


def values(shape, dtype="float32", **placement):
    rng, kind = np.random.default_rng(shape), np.dtype(dtype).kind
    if kind in "biu":
        return rng.integers(0, 2 if kind == "b" else 100, shape).astype(dtype)
    array = poisoned(shape, dtype, **placement)
    array[...] = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if kind == "c" else 0)
    return array


def wide(array):
    return np.asarray(array).astype(complex if np.iscomplexobj(array) else float)


def assert_close(actual, expected, dtype=None):
    assert (actual.shape, actual.dtype) == (expected.shape, dtype or actual.dtype)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, 0, 60 * np.finfo(actual.dtype).eps * scale)


def upfirdn(device, h, x, *options):
    return device.get(device.call(ht.signal.upfirdn, device.put(h), device.put(x), *options))


def resample_poly(device, x, *rates, **options):
    return device.get(device.call(ht.signal.resample_poly, device.put(x), *rates, **options))


@pytest.mark.sampled(4)
@ways
@pytest.mark.parametrize(
    ("shape", "axis", "placement"),
    [
        ((1501,), 0, {"offset": 1}),
        ((3, 700), 1, {}),
        ((3, 700), 1, {"offset": 3, "gaps": [0, 4]}),
        ((5, 301), -1, {"steps": [1, 2]}),
        ((403, 2), 0, {}),
        ((90, 37), 0, {"gaps": [0, 3]}),
        ((150, 9), 1, {}),
        ((2, 61, 3, 2), 1, {"order": [2, 0, 1, 3], "gaps": [1, 0, 1, 1]}),
    ],
)
def test_layouts_and_ratios(device, way, shape, axis, placement):
    x = values(shape, **placement)
    for up, down, taps in ((1, 3, 13), (3, 1, 13), (7, 5, 40), (4, 6, 31), (80, 147, 900), (9, 20, 4)):
        h = values((taps,), offset=1)
        with preferring(*way):
            y = upfirdn(device, h, x, up, down, axis)
        assert_close(y, scipy.signal.upfirdn(wide(h), wide(x), up, down, axis), np.float32)


@pytest.mark.sampled(3)
@ways
@pytest.mark.parametrize("mode", MODES[1:])
def test_modes_however_far_they_reach(device, way, mode):
    for length, up, down, taps in (
        (130, 1, 3, 13),
        (130, 3, 1, 13),
        (90, 3, 2, 20),
        (4, 2, 3, 61),
        (2, 1, 1, 9),
    ):
        x, h, options = values((3, length)), values((taps,)), (up, down, 1, mode, 2.5)
        with preferring(*way):
            assert_close(upfirdn(device, h, x, *options), scipy.signal.upfirdn(wide(h), wide(x), *options))


@pytest.mark.parametrize("place", backends.parameters(["emulated-h100", "torch-cuda"]))
@pytest.mark.parametrize(
    ("name", "down", "taps", "axis"),
    [
        ("rows_window", 2, 5, 1),
        ("rows_band", 1, 31, 1),
        ("channels_window", 2, 5, 0),
        ("channels_band", 1, 31, 0),
    ],
)
def test_the_plain_depthwise_kernels(place, name, down, taps, axis):
    device, x, h = backends.get(place), values((100, 64)), values((taps,))
    with preferring(name):
        y = upfirdn(device, h, x, 1, down, axis, "smooth")
        options = Options(1, down, axis, "smooth")
        plan = plan_for(
            KNOWN_GPUS["h100"], RESAMPLE, options, dense(x.shape, FLOAT32), dense([taps], FLOAT32)
        )
    assert plan.choices[0].chosen == name
    assert_close(y, scipy.signal.upfirdn(wide(h), wide(x), 1, down, axis, "smooth"))


@pytest.mark.parametrize("mode", ["reflect", "antireflect", "smooth", "line"])
def test_one_sample_extends_as_a_constant(device, mode):
    assert upfirdn(device, np.ones(3, "f4"), np.full(1, 2, "f4"), 1, 1, 0, mode).tolist() == [6, 6, 6]


@pytest.mark.sampled(4)
@pytest.mark.parametrize("way", WAYS[:2], ids="-".join)
@pytest.mark.parametrize(
    ("signal", "taps", "result"),
    [
        ("float64", "float32", "float64"),
        ("float32", "float64", "float64"),
        ("float16", "float16", "float32"),
        (ml_dtypes.bfloat16, "float32", "float32"),
        ("int16", "float32", "float32"),
        ("int32", "int8", "float64"),
        ("uint16", "uint64", "float64"),
        ("bool", "float32", "float32"),
        ("complex64", "float32", "complex64"),
        ("float32", "complex64", "complex64"),
        ("complex128", "complex128", "complex128"),
    ],
)
def test_types(device, way, signal, taps, result):
    for length, cval in ((200, 0), (201, 1 + 2j if "complex" in result else 1)):
        x, h, options = values((3, length), signal), values((23,), taps), (3, 4, 1, "constant", cval)
        with preferring(*way, "terms_at_once" if "terms" in way else ""):
            y = upfirdn(device, h, x, *options)
        assert_close(y, scipy.signal.upfirdn(wide(h), wide(x), *options), result)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("way", WAYS[:2], ids="-".join)
@pytest.mark.parametrize("padtype", [*STATISTICS, "constant", "line"])
def test_resample_poly(device, way, padtype):
    x = values((120, 3)) + np.float32(50)
    for up, down, window in ((32_000, 48_000, ("kaiser", 5.0)), (5, 1, "hann"), (3, 7, values((18,)))):
        options = {"window": window, "padtype": padtype}
        with preferring(*way):
            y = resample_poly(device, x, up, down, **options)
        options["window"] = wide(window) if isinstance(window, np.ndarray) else window
        assert_close(y, scipy.signal.resample_poly(wide(x), up, down, **options), np.float32)


@pytest.mark.parametrize(("up", "down"), [(16_000, 16_001), (441, 160), (1, 1000)])
def test_large_rates(device, up, down):
    x = values((1100, 2))
    assert_close(resample_poly(device, x, up, down), scipy.signal.resample_poly(wide(x), up, down))


def test_a_filter_far_longer_than_the_signal(device):
    x, h = values((3,)), values((200_000 if device.is_fast else 5000,))
    assert_close(upfirdn(device, h, x, 2, 3), np.convolve(wide(h), [x[0], 0, x[1], 0, x[2]])[::3])


@ways
@pytest.mark.parametrize(("up", "down"), [(1, 3), (3, 1), (5, 4)])
def test_what_is_not_finite_stays_in_its_windows(device, way, up, down):
    x, h = values((2, 300)), values((13,))
    x[0, [0, 100]], x[1, [50, 299]] = np.nan, np.inf
    taps = np.arange((299 * up + 12) // down + 1)[:, None] * down - np.arange(300) * up
    for first_tap in (1, np.inf):
        h[0] = first_tap
        with np.errstate(invalid="ignore"):
            terms = np.where((taps >= 0) & (taps < 13), wide(x)[:, None] * h[taps.clip(0, 12)], 0)
            expected = terms.sum(axis=-1)
        with preferring(*way):
            assert_close(upfirdn(device, h, x, up, down), expected)


@pytest.mark.parametrize("shape", [(140, 64), (3, 2900)])
def test_any_tiling_and_many_blocks(device, monkeypatch, shape):
    """One walker takes all of a range's tiles, and the CPU's blocks are small."""
    x, h, every = values(shape), values((33,)), gpu_polyphase.tilings
    monkeypatch.setattr(gpu_polyphase.Tiling, "walkers", 1)
    monkeypatch.setattr(cpu, "_BLOCK_BYTES", 2000)
    for seed in range(4):

        def one(*given, seed=seed):
            found = list(every(*given))
            return [found[np.random.default_rng(seed).integers(len(found))]]

        monkeypatch.setattr(gpu_polyphase, "tilings", one)
        RESAMPLE.cache.clear()
        options = 5, 3, seed % 2, "reflect"
        with preferring("polyphase", "bands" if seed < 3 else "terms"):
            assert_close(upfirdn(device, h, x, *options), scipy.signal.upfirdn(wide(h), wide(x), *options))
    RESAMPLE.cache.clear()


@pytest.mark.parametrize("place", backends.parameters(["numpy", "emulated-h100", "torch-cuda"]))
@settings(max_examples=25)
@given(
    shape=st.lists(st.integers(2, 40), min_size=1, max_size=2).map(tuple),
    rates=st.tuples(st.integers(1, 24), st.integers(1, 24), st.integers(-1, 0)),
    taps=st.integers(1, 70),
    mode=st.sampled_from(MODES[1:]),
    way=st.sampled_from(WAYS[:3]),
)
def test_any_problem(place, shape, rates, taps, mode, way):
    device = backends.get(place)
    step = -1 if device.negative_strides and taps % 2 else 1
    x, h = values(shape, steps=[step] * len(shape)), values((taps,), steps=[step])
    with preferring(*way):
        y = upfirdn(device, h, x, *rates, mode)
    assert_close(y, scipy.signal.upfirdn(wide(h), wide(x), *rates, mode))
