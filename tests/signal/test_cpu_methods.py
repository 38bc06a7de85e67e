"""Each of the CPU's ways to correlate, at each rank, against a direct sum in a wider type."""

import tracemalloc

import numpy as np
import pytest
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view
from support import arrays, signal

import halotile as ht
from halotile.ops.signal import cpu, cpu_blocks, cpu_transform
from halotile.runtime.plans import preferring


def noise(shape, dtype="float32", seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def by(name, x, h, shape, dtype, **options):
    """By that candidate, into a poisoned result with gaps between its lines."""
    whole = np.full((*shape[:-1], shape[-1] + 2), 77 if dtype == "int64" else np.nan, dtype)
    with preferring(name):
        assert f"chose {name}" in str(ht.explain(ht.signal.correlate, x, h, out=whole[..., 1:-1], **options))
        found = ht.signal.correlate(x, h, out=whole[..., 1:-1], **options)
    beside = whole[..., [0, -1]]
    assert (beside == 77).all() if dtype == "int64" else np.isnan(beside).all()
    return found


def direct(x, h, lags, wide=None):
    """Along the last axes, a tap at a time. Padding meets no tap."""
    x, h = (own.astype(wide) if wide else signal.wide(own) for own in (x, h))
    rank = len(lags)
    batch = np.broadcast_shapes(x.shape[:-rank], h.shape[:-rank])
    total = np.zeros((*batch, *(hi - lo + 1 for lo, hi in lags)), np.result_type(x, h))
    for tap in np.ndindex(h.shape[-rank:]):
        axes = zip(lags, tap, x.shape[-rank:], strict=True)
        ends = [(max(lo + n, 0), min(hi + n + 1, length), lo + n) for (lo, hi), n, length in axes]
        if all(start < stop for start, stop, _ in ends):
            samples = x[(..., *(slice(start, stop) for start, stop, _ in ends))]
            with np.errstate(invalid="ignore"):
                term = samples * h[(..., *(slice(n, n + 1) for n in tap))].conj()
                total[(..., *(slice(start - lag, stop - lag) for start, stop, lag in ends))] += term
    return total


def every_lag(x, h, rank):
    return tuple(
        (1 - taps, length - 1) for length, taps in zip(x.shape[-rank:], h.shape[-rank:], strict=True)
    )


def check(name, x, h, lags):
    expected, dtype = direct(x, h, lags), np.result_type(x, h)
    found = by(name, x, h, expected.shape, dtype, lags=lags, axes=range(-len(lags), 0))
    peak, taps = (np.nan_to_num(abs(signal.wide(own)), nan=0, posinf=0) for own in (x, h))
    unit = 2.0**-46 if dtype in ("float64", "complex128") else 2.0**-17
    bound = unit * peak.max() * np.sqrt((taps**2).sum(axis=tuple(range(-len(lags), 0))).max())
    if dtype.kind == "c":
        is_finite = np.isfinite(expected)
        assert (np.isfinite(found) == is_finite).all()
        assert (abs(found[is_finite] - expected[is_finite]) <= bound).all()
        return
    with np.errstate(invalid="ignore"):
        arrays.assert_within(found, expected, (bound + arrays.ulp(expected, dtype)) * (expected != 0))


@pytest.fixture
def small_blocks(monkeypatch):
    """So that small arrays have several blocks and pieces."""
    monkeypatch.setattr(cpu_blocks, "_LEAST_SAMPLES", 500)
    monkeypatch.setattr(cpu_blocks, "_LEAST_ROOM", 1)
    monkeypatch.setattr(cpu, "_TAPS_PER_PIECE", 100)
    monkeypatch.setattr("halotile.ops.signal.cpu_parts._TAPS_PER_GROUP", 100)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "shape", [(128,), (15 * 256,), (9 * 2048,), (2, 64), (30, 320), (8, 1, 64), (6, 10, 192)]
)
def test_the_transform_has_every_radix(dtype, shape):
    x, h = noise(shape, dtype), noise(shape, dtype, seed=1)
    # What wraps round the first axis changes its sign.
    spectra = (
        np.fft.fftn(np.concatenate([x, -x]).astype(float)),
        np.fft.fftn(np.concatenate([h, 0 * h]).astype(float)),
    )
    expected = np.fft.ifftn(spectra[0] * spectra[1].conj()).real[: shape[0]] * (x.size // 2)
    tables = cpu_transform.tables(dtype, shape)
    common = {"half": x.size // 2, "stages": tables.stages.ctypes.data, "start": 0, "block": 0}
    cpu_transform.kernel(dtype)(tile=h.ctypes.data, spectrum=0, **common)
    cpu_transform.kernel(dtype)(tile=x.ctypes.data, spectrum=h.ctypes.data, **common)
    assert abs(x - expected).max() < 16 * np.finfo(dtype).eps * expected.std()


# The shapes of x and h, and the lags: all of them, where there is only a rank.
SHAPES = {
    "signal": ((5001,), (77,), 1),
    "rows": ((5, 3, 301), (5, 1, 45), 1),
    "pairs": ((7, 200), (7, 200), 1),
    "a few lags": ((2900,), (2777,), ((-4, 6),)),
    "image": ((150, 211), (9, 14), 2),
    "equal images": ((33, 41), (33, 41), 2),
    "crossed": ((2, 5, 90), (2, 11, 7), 2),
    "beyond": ((40, 50), (6, 5), ((-9, 20), (30, 70))),
    "a few shifts": ((47, 53), (45, 50), ((-2, 3), (-1, 2))),
    "swapped": ((4, 6), (30, 70), 2),
    "volume": ((21, 19, 70), (4, 5, 3), 3),
    "four axes": ((5, 6, 4, 9), (2, 3, 2, 4), 4),
}


def operands(kind, dtype):
    x_shape, h_shape, lags = SHAPES[kind]
    x, h = noise(x_shape, dtype), noise(h_shape, dtype, seed=1)
    return x, h, every_lag(x, h, lags) if isinstance(lags, int) else lags


@pytest.mark.parametrize("name", ["fft", "dots", "sliding"])
@pytest.mark.parametrize("kind", SHAPES)
def test_float32(small_blocks, name, kind):
    check(name, *operands(kind, "float32"))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", ["fft", "dots", "sliding"])
@pytest.mark.parametrize("kind", ["rows", "a few lags", "crossed", "swapped"])
@pytest.mark.parametrize("dtype", ["float16", "float64", "complex64"])
def test_other_types_and_strides(small_blocks, name, kind, dtype):
    x, h, lags = operands(kind, dtype)
    check(name, np.asfortranarray(x)[..., ::-1], h[::-1], lags)
    check(name, x.real, h, lags)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("shape", [(2503, 37), (20_001, 2)])
def test_time_as_the_first_axis(shape, dtype):
    x, h = (noise(shape) * 100).astype(dtype), (noise((99, 1)) * 100).astype(dtype)
    expected = scipy.signal.fftconvolve(signal.wide(x), signal.wide(h), "same", axes=0)
    assert abs(ht.signal.convolve(x, h, "same", "fft", axis=0) - expected).max() < 0.2


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("tiny", "float32"),
        ("tiny", "float64"),
        ("numpy", "float16"),
        ("numpy", "float64"),
        ("numpy", "complex64"),
    ],
)
def test_tiny_calls(name, dtype):
    x, h = noise((90,), dtype), noise((70,), dtype, seed=1)
    for lags in ((-69, 89), (3, 11), (-80, -60), (85, 95)):
        check(name, x, h[::-1], (lags,))
    x[5], h[[0, 40]] = np.nan, np.inf
    check(name, x, h, ((-69, 89),))


def test_a_tiny_image_of_any_real_type():
    x, h, lags = operands("crossed", "float32")
    check("tiny", x, h, lags)
    check("tiny", x[..., ::-2].astype("float16"), h, lags)
    x, h = (x * 2**60).astype("int64"), (h * 99).astype("int16")
    expected = direct(x, h, lags, "int64")
    assert (by("tiny", x, h, expected.shape, "int64", lags=lags, axes=(1, 2)) == expected).all()


@pytest.mark.parametrize("name", ["fft", "dots", "sliding"])
@pytest.mark.parametrize("kind", ["rows", "image"])
def test_what_is_not_finite_reaches_only_its_windows(name, kind):
    x, h, lags = operands(kind, "float32")
    x.flat[[0, 4000]] = np.nan
    check(name, x, h, lags)
    x.flat[[2000, 2003, 3000]], h.flat[3] = [np.inf, -np.inf, np.inf], 0
    check(name, x, h, lags)
    x.flat[500], h.flat[[1, -1]] = 0, [-np.inf, np.nan]
    check(name, x, h, lags)


def test_many_infinities_of_one_sign():
    assert (ht.signal.convolve(np.full((40, 40), -np.inf), np.ones((20, 20)), method="fft") == -np.inf).all()


@pytest.mark.parametrize(("x_scale", "h_scale"), [(1e36, 1e-36), (1e-36, 1e36), (1e-41, 1e30)])
def test_the_whole_range_of_float32(x_scale, h_scale):
    x, h, lags = operands("image", "float32")
    check("fft", x * np.float32(x_scale), h * np.float32(h_scale), lags)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("taps", [33, 250, 2048])
@pytest.mark.parametrize("kind", ["slow decay", "quick decay", "clicks", "heavy tails", "steps"])
def test_errors_follow_each_window(kind, taps, dtype):
    at, rng = np.arange(25 * taps + 3000), np.random.default_rng(taps)
    envelope = {
        "slow decay": np.exp(-(at % (11 * taps)) / taps),
        "quick decay": np.exp(-(at % (7 * taps)) * 20 / taps),
        "clicks": rng.random(len(at)) < 0.7 / taps,
        "heavy tails": rng.standard_cauchy(len(at)) ** 3,
        "steps": 10.0 ** rng.integers(-9, 9, len(at))[at // (taps + 13)],
    }[kind]
    x, h = (noise(at.shape) * envelope).astype(dtype), noise((taps,), dtype, seed=1)
    found = by("fft", x, h, (len(x) + taps - 1,), dtype)
    bound = signal.allowed_error(x, h, x.dtype) + np.finfo(dtype).smallest_subnormal * taps
    assert (abs(found - signal.full(x, h)) <= bound).all()


@pytest.mark.parametrize("name", ["fft", "dots", "sliding"])
@pytest.mark.parametrize("kind", ["a few lags", "image"])
@pytest.mark.parametrize("dtype", ["bool", "int16", "uint32", "int64", "uint64"])
def test_integers_are_exact_over_their_whole_range(name, kind, dtype):
    *shapes, lags = operands(kind, "float32")
    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x, h = (np.random.default_rng(1).integers(least, most, own.shape, dtype, endpoint=True) for own in shapes)
    x.flat[: x.size // 2], h.flat[: h.size // 2] = most, least or most
    expected = direct(x, h, lags, "int64")
    assert (by(name, x, h, expected.shape, "int64", lags=lags) == expected).all()


def test_loud_16_bit_audio_takes_an_fft():
    x, h = np.random.default_rng(0).integers(-32768, 32768, (2, 100_000)).astype(np.int16)
    found = by("fft", x, h, (199_999,), "int64")
    for lag in (0, 1, 777, 99_999):
        assert found[99_999 + lag] == x[lag:].astype(int) @ h[: len(h) - lag]
    assert found.sum() == x.sum(dtype=int) * h.sum(dtype=int)


@pytest.mark.parametrize(
    ("x_shape", "h_shape", "options"),
    [
        ((1100, 1000), (900, 1000), {"mode": "same"}),
        ((1100, 1000), (1100, 1000), {"lags": ((-30, 30), (-30, 30))}),
        ((2_000_000,), (700_000,), {}),
    ],
)
def test_large_filters_take_memory_in_proportion(x_shape, h_shape, options):
    x, h = noise(x_shape), noise(h_shape, seed=1)
    found = ht.signal.correlate(x, h, **options)
    tracemalloc.start()
    ht.signal.correlate(x, h, **options, out=found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4.5 * (x.nbytes + h.nbytes)
    expected = scipy.signal.correlate(x, h, options.get("mode", "full"))
    expected = expected[1069:1130, 969:1030] if "lags" in options else expected
    assert abs(found - expected).max() < 1e-5 * np.linalg.norm(h)


def test_the_bits_do_not_depend_on_the_threads():
    x, h = noise((700_000,)), noise((690_000,), seed=1)
    results = []
    for count in (1, None):
        ht.set_num_threads(count)
        results.append(np.r_[ht.signal.correlate(x, h, lags=(-300, 300)), ht.signal.correlate(x, h[:300])])
    assert (results[0] == results[1]).all()


def pearson(x, h):
    """For whole windows along the last two axes, in long doubles, which have room for any square."""

    def standardised(rows):
        rows = rows.astype(np.clongdouble).reshape(*rows.shape[:-2], -1)
        rows = rows - rows[..., :1]
        rows -= rows.mean(axis=-1, keepdims=True)
        norms = np.sqrt((rows * rows.conj()).real.sum(axis=-1, keepdims=True))
        return rows / np.where(norms == 0, np.inf, norms)

    with np.errstate(invalid="ignore"):
        windows = standardised(sliding_window_view(x, h.shape[-2:], axis=(-2, -1)))
        return (windows * standardised(h)[..., None, None, :].conj()).sum(axis=-1)


def picture(kind, dtype):
    x, info = noise((61, 75), dtype), np.finfo(dtype)
    if kind == "flat patches":
        x[5:40, 10:50], x[30:, 45:] = 0.1, 0
    elif kind == "decay":
        ramp = np.add.outer(np.linspace(0, 0.3, 61), np.linspace(0, 0.7, 75))
        x *= np.exp2(info.maxexp - 4 + ramp * (info.minexp - info.nmant - info.maxexp)).astype(info.dtype)
    elif kind == "fill values":
        x[3, 4], x[50, 70], x[55, 2], x[0, 70] = info.max, -info.max, np.nan, np.inf
    elif kind == "offset":
        x[10:, 20:] = 1e9 + np.spacing(info.dtype.type(1e9)) * (x[10:, 20:].real > 2)
    return x


@pytest.mark.sampled(2)
@pytest.mark.parametrize("kind", ["flat patches", "decay", "fill values", "offset"])
@pytest.mark.parametrize(
    ("name", "taps", "dtype"),
    [
        *[("fft", (19, 22), "float32"), ("fft", (19, 22), "float64"), ("fft", (17, 18), "complex128")],
        *[("windows", (3, 4), "float64"), ("windows", (2, 3), "complex64")],
        *[("sliding", (5, 7), "float64"), ("dots", (58, 70), "float32")],
    ],
)
def test_template_matching_at_any_range_of_amplitudes(small_blocks, name, taps, dtype, kind):
    x, h = picture(kind, dtype), noise(taps, dtype, seed=1)
    expected = pearson(x, h)
    found = by(name, x, h, expected.shape, dtype, mode="valid", normalize=True)
    assert (np.isnan(found) == np.isnan(expected)).all()
    assert (abs(found - expected) <= (1e-7 + np.finfo(dtype).eps) * (expected != 0))[
        ~np.isnan(expected)
    ].all()


@pytest.mark.parametrize("name", ["fft", "windows"])
def test_several_templates_with_padding(name):
    x, h = picture("offset", "float64")[:45, :50], noise((3, 15, 16), "float64", seed=1)
    h[1] = 5
    expected = pearson(np.pad(x, [(14, 14), (15, 15)]), h)
    found = by(name, x, h, expected.shape, "float64", axes=(-2, -1), normalize=True)
    assert (abs(found - expected) <= 1e-7 * (expected != 0)).all()


def test_matching_in_a_volume():
    x = np.random.default_rng(0).integers(0, 256, (20, 23, 30), np.uint8)
    h = x[4:9, 11:17, 2:9]
    found = by("fft", x, h, (16, 18, 24), "float64", mode="valid", normalize=True)
    windows = sliding_window_view(x, h.shape).reshape(found.size, -1)
    expected = [np.corrcoef(window, h.ravel())[0, 1] for window in windows[::37]]
    assert abs(found.ravel()[::37] - expected).max() < 1e-7
    assert np.unravel_index(found.argmax(), found.shape) == (4, 11, 2)
