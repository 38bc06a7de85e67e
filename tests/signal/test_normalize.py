"""Every coefficient is right, whatever the range of amplitudes."""

import numpy as np
import pytest
import scipy.signal
from support import arrays, pearson, signal
from support.pearson import standardised

import halotile as ht
from halotile.runtime.plans import preferring

WAYS = ["match_segments", "sums, then norms"]


def check(device, x, h, method="fft", every=1, dtype=None):
    dtype, count = np.dtype(dtype or x.dtype), len(x) - len(h) + 1
    options = {"mode": "valid", "method": method, "normalize": True, "dtype": dtype}
    found = signal.run(device, ht.signal.correlate, x, h, (count,), dtype, **options)
    windows = np.lib.stride_tricks.sliding_window_view(x, len(h))[::every]
    with np.errstate(invalid="ignore"):
        parts = [standardised(part) @ standardised(h).conj() for part in np.array_split(windows, 20)]
    expected = np.concatenate(parts)
    assert (np.isnan(found[::every]) == np.isnan(expected)).all()
    assert (abs(found[::every] - expected) <= 1e-7 + np.finfo(dtype).eps)[~np.isnan(expected)].all()
    return found


def record(kind, length, dtype):
    x, info = signal.noise(length, dtype), np.finfo(dtype)
    middle = slice(length // 4, 3 * length // 4)
    if kind == "decay":  # Through every exponent, the subnormal ones too.
        x *= np.exp2(np.linspace(info.maxexp - 4, info.minexp - info.nmant - 1, length)).astype(info.dtype)
    elif kind == "fill values":
        x[[length // 7, length - 3]], x[length - 40] = [info.max, -info.max], np.nan
    elif kind == "offset":  # Steps of one unit in the last place, on a level that then jumps.
        x[middle] = 1e9 + np.spacing(info.dtype.type(1e9)) * (x[middle].real > 1.5)
    elif kind == "sparse":
        x[middle] *= x[middle].real > 2.8
    return x


@pytest.mark.sampled(4)
@pytest.mark.parametrize("kind", ["decay", "fill values", "offset", "sparse"])
@pytest.mark.parametrize(
    ("taps", "dtype", "method"),
    [(3, "float32", "direct"), (37, "float64", "direct"), (70, "complex128", "fft"), (600, "float32", "fft")],
)
def test_any_range_of_amplitudes(device, kind, taps, dtype, method):
    if (kind, dtype, device.is_fast) == ("decay", "complex128", False):
        pytest.skip("slow: a segment takes hundreds of rounds")
    check(device, record(kind, 3 * taps + 400, dtype), signal.noise(taps, dtype, seed=1), method)


@pytest.mark.parametrize("kind", ["decay", "fill values", "offset"])
def test_long_filters(device, kind):
    if not device.is_fast and kind != "fill values":
        pytest.skip("slow")
    length = 20_000 if device.is_fast else 5000
    check(device, record(kind, length, "float64"), signal.noise(4200, "float64", seed=1), every=7)


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e300])
def test_a_faint_or_loud_template(device, scale):
    x = signal.noise(900, "float64")
    check(device, x, x[100:700] * scale, "direct", dtype="float32")


def test_sums_outside_the_range_of_the_result(device):
    x = signal.noise(200, "float64") * np.repeat([1e-60, 1e60], 100)
    check(device, x, signal.noise(20, "float64"), "direct", dtype="float32")


@pytest.mark.parametrize("taps", [4096, 4097, 12_000])
def test_a_filtered_gap_gives_one_match(device, taps):
    if not device.is_fast:
        pytest.skip("slow")
    x = signal.noise(80_000, "float64")
    x[30_000:60_000] = 0  # The filter rings down into the gap, through hundreds of orders of magnitude.
    x = scipy.signal.sosfilt(scipy.signal.butter(4, [0.04, 0.3], "band", output="sos"), x)
    found = check(device, x, x[10_000 : 10_000 + taps].copy(), "auto", every=101)
    assert np.flatnonzero(abs(found) > 0.9).tolist() == [10_000]


def test_each_row_has_its_own_doubts(device):
    x = np.stack([record(kind, 300, "float64") for kind in ("decay", "offset", "sparse")])
    h = signal.noise(6 * 33, "float64").reshape(2, 3, 33)
    found = device.call(
        ht.signal.correlate, device.put(x), device.put(h), mode="valid", axis=-1, normalize=True
    )
    windows = standardised(np.lib.stride_tricks.sliding_window_view(x, 33, axis=1))
    assert (abs(device.get(found) - (windows * standardised(h)[:, :, None]).sum(axis=-1)) < 1e-7).all()


@pytest.mark.sampled(4)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", ["decay", "fill values", "offset", "sparse"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_way_has_its_doubts(device, way, kind, dtype):
    with preferring(way):
        pearson.check(device, record(kind, 700, dtype), signal.noise(37, dtype, seed=1), "full")


@pytest.mark.sampled(6)
@pytest.mark.parametrize("taps", [1, 2, 3, 7, 8, 9, 31, 64, 255, 256, 257, 1023, 1024, 2047, 2048, 2305])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_every_size_of_team_along_and_across_lines(device, taps, order):
    rng, rows = np.random.default_rng(taps), 9 if order[0] else 2
    x, h = arrays.random(rng, (rows, taps + 290), "float32", order=order), signal.noise(taps)[None]
    x[0, :-100], x[1, 5], x[1, -7] = 3, np.inf, 1e4
    pearson.check(device, x, h, axes=[1], placement={"order": order}, method="direct")


@pytest.mark.sampled(4)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("signals", "templates", "order", "dtype"),
    [
        ((1, 1), (1, 11), (0, 1, 2), "float32"),  # More than one round of spectra holds.
        ((1, 1), (1, 9), (2, 0, 1), "float32"),
        ((2, 1), (1, 3), (0, 1, 2), "complex64"),
        ((1, 3), (1, 3), (0, 2, 1), "float16"),
        ((1, 1), (2, 2), (1, 0, 2), "float16"),
        ((2, 3), (1, 1), (0, 1, 2), "float64"),
    ],
)
def test_batches_of_signals_and_templates(device, way, signals, templates, order, dtype):
    rng = np.random.default_rng(0)
    x, h = (
        arrays.random(rng, (*signals, 600), dtype, order=order),
        arrays.random(rng, (*templates, 21), dtype),
    )
    if dtype == "complex64":
        x.imag, h.imag = rng.standard_normal(x.shape), rng.standard_normal(h.shape)
    x[..., 100:150], x[0, 0, 300] = 2, np.nan
    x[-1, -1, 400:450] *= 0 if dtype == "float16" else 1e-35
    with preferring(way):
        pearson.check(device, x, h, "same", axes=[2], placement={"order": order, "gaps": (1, 0, 3)})


@pytest.mark.parametrize("templates", [1, 3])
def test_several_segments_on_a_large_offset(device, templates):
    x = signal.noise(17_000, "float64")[None] + 1e12
    x[0, 8000:8400] = np.nan
    with preferring("match_segments"):
        pearson.check(device, x, signal.noise(templates * 70, "float64").reshape(-1, 70), axes=[1])


def test_a_core_of_cores(device):
    """The window is so long that its spans are gathered twice over."""
    if not device.is_fast:
        pytest.skip("slow")
    x, h = signal.noise(600_005), signal.noise(600_000, seed=1)
    x[255] = 1e6
    pearson.check(device, x, h, method="direct")
