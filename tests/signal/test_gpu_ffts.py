"""Each FFT kernel, forced, on the emulator and the GPU."""

import numpy as np
import pytest
import scipy.signal
from support import arrays, backends, signal
from support.plans import dense, plan_for

import halotile as ht
from halotile.ops.signal.primitive import CORRELATE
from halotile.ops.signal.problem import Options
from halotile.runtime.dtypes import FLOAT32
from halotile.runtime.gpus import KNOWN_GPUS
from halotile.runtime.plans import preferring

TILES, OWN_TILES = "FFT of tiles 1024", "FFT of tiles 512 with its filter"
PASSES = "three-pass FFT 16384"


@pytest.fixture(params=backends.parameters(["emulated-h100", "torch-cuda"]))
def gpu(request):
    return backends.get(request.param)


def random(shape, dtype="float32", seed=0, **placement):
    rng = np.random.default_rng([seed, *shape])
    array = arrays.random(rng, shape, dtype, **placement)
    if array.dtype.kind == "c":
        array.imag = rng.standard_normal(shape)
    return array


def finite_part(array):
    return np.where(np.isfinite(array), signal.wide(array), 0)


def every_lag(a, b):
    """In float64. The terms that hold a NaN or an infinity are added one value at a time."""
    a, b = signal.wide(a), np.flip(signal.wide(b).conj())
    full = scipy.signal.fftconvolve(finite_part(a), finite_part(b))
    for own, other in ((a, b), (b, a)):
        for index in np.argwhere(~np.isfinite(own)):
            with np.errstate(invalid="ignore"):
                full[tuple(map(slice, index, index + other.shape))] += own[tuple(index)] * other
    return full


def at_lags(full, taps, lags):
    """And whether each lag has any overlap."""
    index = np.ix_(*(np.arange(lo, hi + 1) + own - 1 for own, (lo, hi) in zip(taps, lags, strict=True)))
    inside = np.ones((), bool)
    for own, extent in zip(index, full.shape, strict=True):
        inside = inside & (own >= 0) & (own < extent)
    return np.where(inside, full[tuple(map(np.mod, index, full.shape))], 0), inside


def forced(name, function, *arguments, **options):
    results = []
    with preferring(name):
        told = ht.explain(lambda: results.append(function(*arguments, **options)))
    assert name in (None, told.choices[0].chosen), told.choices[0].estimates
    return results[0]


def check(gpu, name, a, b, lags=None, rank=None, placement=None):
    """Along the last `rank` axes. The others are a batch."""
    rank, dtype = rank or a.ndim, np.result_type(a, b)
    taps, batch = b.shape[-rank:], np.broadcast_shapes(a.shape[:-rank], b.shape[:-rank])
    lags = lags or [(1 - own, length - 1) for own, length in zip(taps, a.shape[-rank:], strict=True)]
    shape = (*batch, *(hi - lo + 1 for lo, hi in lags))
    actual = forced(
        name, signal.run, gpu, ht.signal.correlate, a, b, shape, dtype, placement,
        axes=range(-rank, 0), lags=lags, method="fft",
    )  # fmt: skip
    for index in np.ndindex(batch):
        x, h = (np.broadcast_to(own, batch + own.shape[-rank:])[index] for own in (a, b))
        expected, reached = at_lags(every_lag(x, h), taps, lags)
        if rank == 1 and taps[0] <= 4096:
            bound = at_lags(signal.allowed_error(x, h, dtype), taps, lags)[0] + 1e-300
            expected = at_lags(signal.full(x, h), taps, lags)[0]
        else:
            unit = 2.0**-46 if dtype in (np.float64, np.complex128) else 2.0**-18
            bound = reached * unit * abs(finite_part(x)).max() * np.linalg.norm(finite_part(h))
        if dtype.kind == "c":
            assert (np.isfinite(actual[index]) == np.isfinite(expected)).all()
            assert (abs(actual[index] - expected) <= bound)[np.isfinite(expected)].all()
        else:
            rounding = arrays.ulp(finite_part(expected), dtype) if dtype.itemsize == 2 else 0
            arrays.assert_within(actual[index], expected, bound + rounding)


@pytest.mark.parametrize(("name", "scale"), [(TILES, 1), (PASSES, 2)])
def test_images_at_any_lags(gpu, name, scale):
    x, h = random((61 * scale, 83 * scale), gaps=[0, 3], offset=1), random((7, 10), order=[1, 0])
    check(gpu, name, x, h, placement={"offset": 3, "gaps": [0, 1]})
    check(gpu, name, x, h, [(-11, 70 * scale), (20, 90 * scale)])  # Some meet nothing.
    # One tile, whose lines share their zeros; and an input that is the longer on one axis only.
    check(gpu, name, random((27, 27)), random((9, 9)), [(-4, 22), (-4, 22)])
    check(gpu, name, random((150 * scale, 4)), random((5, 13)))


@pytest.mark.parametrize(("name", "scale"), [(TILES, 1), (PASSES, 2)])
def test_non_finite_values_reach_only_their_windows(gpu, name, scale):
    x, h = random((2, 20 * scale, 1100 // scale)), random((2, 4, 9))
    x[0, 3:6, 40:75], x[0, -1, -1], x[1, 0, 0] = np.nan, np.nan, np.nan
    x[0, 12, 200:203], x[0, 14, 204], x[0, 7, 77], x[1, 9, -3] = np.inf, -np.inf, np.inf, -np.inf
    h[:, 1, 1] = 0
    check(gpu, name, x, h, rank=2)
    h[0, 0, 2], h[1, 3, 8], h[1, 0, 0] = np.inf, np.nan, -np.inf
    check(gpu, name, x[..., :150], h, rank=2)


@pytest.mark.parametrize(
    ("name", "first", "second", "rank"),
    [
        (OWN_TILES, (5, 9, 11), (5, 9, 10), 2),
        (TILES, (2, 1, 33, 40), (3, 5, 4), 2),
        (PASSES, (3, 1, 50, 61), (2, 44, 30), 2),
        ("FFT of tiles 8192", (30, 25, 41), (4, 6, 5), 3),
        (PASSES, (30, 25, 41), (9, 6, 11), 3),
        ("FFT of tiles 4096", (4, 3, 5, 4, 6), (2, 2, 3, 2, 2), 5),
        (None, (3, 2, 3, 3, 2, 4, 3, 3), (2,) * 8, 8),
    ],
)
@pytest.mark.sampled(4)
def test_batches_and_ranks(gpu, name, first, second, rank):
    x = random(first)
    x.flat[x.size // 3], x.flat[x.size // 2] = np.nan, np.inf
    check(gpu, name, x, random(second, seed=1), rank=rank)


@pytest.mark.parametrize("name", ["FFT of tiles 1024 x 4", "FFT of tiles 512 x 2 with its filter", PASSES])
@pytest.mark.sampled(3)
def test_channels_last(gpu, name):
    x, h = random((2, 3, 75, 71), order=[0, 2, 3, 1]), random((3, 5, 4))
    check(gpu, name, x, h, rank=2, placement={"order": [0, 2, 3, 1]})


def test_a_result_with_time_first_takes_teams_of_channels():
    options = Options(False, "valid", "auto", 0, None, False, None, "numpy")
    x, h = dense((10**6, 1), FLOAT32), dense((400, 64), FLOAT32)
    assert plan_for(KNOWN_GPUS["h100"], CORRELATE, options, x, h).choices[0].chosen.endswith(("x 4", "x 8"))


@pytest.mark.parametrize("name", [TILES, PASSES])
@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "complex64", "complex128"])
@pytest.mark.sampled(8)
def test_other_types_with_the_second_input_larger(gpu, name, dtype):
    a, b = random((9, 12), dtype), random((90, 101), dtype, steps=[2, 3])
    b[40, 50] = np.nan
    actual = forced(name, signal.run, gpu, ht.signal.correlate, a, b, (98, 112), dtype, method="fft")
    expected = every_lag(a, b)
    assert (np.isnan(actual) == np.isnan(expected)).all()
    unit = {"bfloat16": 2.0**-8, "complex64": 1e-6}.get(dtype, 1e-14)
    assert np.nanmax(abs(signal.wide(actual) - expected)) < unit * np.nanmax(abs(expected))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.sampled(2)
def test_few_lags_of_two_large_arrays_go_in_partitions(gpu, dtype):
    a, b = random((150, 171), dtype), random((148, 170), dtype)
    check(gpu, "three-pass FFT 16384 in 2 partitions", a, b, [(-3, 4), (-2, 6)])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.sampled(2)
def test_partitions_skip_the_outputs_that_they_do_not_reach(gpu, dtype):
    check(gpu, "three-pass FFT 16384 in 3 partitions", random((130, 66), dtype), random((128, 63), dtype))
    check(gpu, "three-pass FFT 16384 in 3 partitions", random((16_400,), dtype), random((16_000,), dtype))


@pytest.mark.parametrize(
    ("size", "first", "second", "lags", "dtype"),
    [
        (4096, (2, 150, 171), (2, 148, 170), [(-3, 4), (-2, 6)], "float32"),
        (8192, (140, 64, 70), (1, 60, 70), [(-61, 30), (0, 50)], "float16"),
        (4096, (1, 90_000), (1, 70_001), [(-700, 900)], "complex64"),
        (4096, (70, 50_000), (1, 50_000), [(0, 3600)], "float32"),
    ],
)
@pytest.mark.sampled(4)
def test_partitions_are_added_as_spectra(gpu, size, first, second, lags, dtype):
    first = first if gpu.is_fast else (min(first[0], 2), *first[1:])
    a, b = random(first, dtype), random(second, dtype, seed=1)
    a[0].flat[-3] = np.nan
    check(gpu, f"FFT of partitions {size}", a, b, lags, len(lags))


@pytest.mark.parametrize("name", [TILES, PASSES])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64"])
@pytest.mark.sampled(6)
def test_integers_are_exact_whatever_their_range(gpu, name, dtype):
    """The ranges take one pass, two, four, and the direct sum."""
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    for x_bits, h_bits in ((5, 5), (24, 12), (24, 24), (62, 62)):
        a, b = (
            rng.integers(max(-(2**bits), info.min), min(2**bits, info.max), shape, dtype, endpoint=True)
            for bits, shape in ((x_bits, (100, 90)), (h_bits, (25, 24)))
        )
        windows = np.lib.stride_tricks.sliding_window_view(a.astype(np.int64), b.shape)
        actual = forced(
            name, gpu.call, ht.signal.correlate, gpu.put(a), gpu.put(b), mode="valid", method="fft"
        )
        assert (gpu.get(actual) == np.einsum("ijkl,kl", windows, b.astype(np.int64))).all()
        if 2**h_bits > info.max:
            break


@pytest.mark.parametrize(
    ("name", "taps"), [("overlap_save 8192", 4000), (PASSES, 9000), ("FFT of partitions 4096", 9000)]
)
@pytest.mark.sampled(3)
def test_loud_audio_is_exact_with_no_direct_sum(gpu, name, taps):
    rng = np.random.default_rng(0)
    a, b = (rng.choice(np.int16([-32768, 32767, 1, -12345]), length) for length in (40_000, taps))
    results = []
    with preferring(name):
        told = ht.explain(lambda: results.append(gpu.call(ht.signal.convolve, gpu.put(a), gpu.put(b))))
    assert told.choices[0].chosen == name
    assert "sliding" not in " ".join(launch.kernel for launch in told.launches)
    assert (gpu.get(results[0]) == np.convolve(signal.wide(a), signal.wide(b))).all()


@pytest.mark.parametrize(
    ("name", "first", "second", "order"),
    [
        ("128 x 4 with its filter", (7, 64), (7, 61), None),
        ("256 x 2", (5, 700), (1, 70), None),
        ("512", (3, 1500), (3, 101), None),
        ("1024 with its filter", (4, 512), (4, 512), None),
        ("8192 with its filter", (3, 4096), (3, 4096), None),
        ("2048 x 2", (2, 9001), (1, 255), [1, 0]),
        ("1024 x 8", (11, 3000), (11, 301), [1, 0]),
        ("512 x 4 with its filter", (2, 3, 900), (3, 80), [0, 2, 1]),
        ("pairs 128 x 4 with its filter", (7, 62), (7, 61), None),
        ("pairs 1024 with its filter", (4, 700), (4, 320), None),
        ("pairs 512 x 2 with its filter", (3, 250), (3, 250), [1, 0]),
        ("pairs 8192 with its filter", (3, 4096), (3, 4090), None),
    ],
)
@pytest.mark.sampled(3)
def test_rows_keep_each_window_s_accuracy(gpu, name, first, second, order):
    name = f"correlate_{name}" if "pairs" in name else f"overlap_save {name}"
    placement = {"order": order, "offset": 1}
    x, h = random(first, order=order), random(second, seed=1)
    rows, filters, taps = (
        [x[index] for index in np.ndindex(first[:-1])],
        h.reshape(-1, second[-1]),
        second[-1],
    )
    # Ordinary data, but for rows that differ in size, and ends that are quiet in the signal or the filter.
    rows[0] *= 1e-6
    rows[1][:3] *= 1e-5
    rows[1][-2:] = 0
    filters[-1, : taps // 3] *= 1e-6
    filters[-1, -9:] *= 1e-6
    check(gpu, name, x, h, [(-taps - 2, first[-1] + 1)], 1, placement)
    rows[0][first[-1] // 2] = 1e7
    rows[1][[5, -20]] = np.nan, np.inf
    rows[-1] += 1000
    check(gpu, name, x, h, None, 1, placement)
    filters[0, taps // 2] = -np.inf
    check(gpu, name, x, h, None, 1, placement)


@pytest.mark.parametrize(
    ("first", "second", "mode", "axes"),
    [
        ((4096, 4096), (127, 127), "same", None),
        ((2000, 2100), (2000, 2100), "full", None),
        ((9000, 9000), (8990, 8990), "valid", None),
        ((384, 384, 384), (31, 31, 31), "same", None),
        ((1, 2000, 2000), (500, 20, 20), "valid", (1, 2)),
        ((5000, 64, 64), (5000, 64, 64), "full", (1, 2)),
    ],
)
def test_scratch_is_about_four_times_the_inputs(first, second, mode, axes):
    a, b = dense(first, FLOAT32), dense(second, FLOAT32)
    options = Options(False, mode, "fft", axes, None, False, None, "numpy")
    assert plan_for(KNOWN_GPUS["h100"], CORRELATE, options, a, b).scratch <= 4.1 * 4 * (a.size + b.size)
