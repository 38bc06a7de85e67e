"""The CPU's filters, forced through compiled tiles of every shape, and through NumPy."""

import gc
import itertools
import tracemalloc
import weakref

import numpy as np
import pytest
from scipy import ndimage, signal
from support import arrays

import halotile as ht
from halotile.ops.common.window import Window
from halotile.ops.filters import cpu, cpu_programs, cpu_scripts, cpu_tiled, cpu_tiles
from halotile.ops.filters.cpu_methods import Order
from halotile.ops.filters.problem import Filter, Problem
from halotile.runtime import dtypes, scripts
from halotile.runtime.plans import Plan, Pointer, one_by_one, preferring
from halotile.runtime.view import CPU, Form

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
PAD_MODES = {
    "zeros": "constant",
    "constant": "constant",
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "circular": "wrap",
}


@pytest.fixture(params=[cpu.IN_TILES, cpu.IN_NUMPY], ids=["tiles", "numpy"])
def way(request):
    with preferring(request.param):
        yield request.param


@pytest.fixture
def any_tiles(monkeypatch):
    """Tiles of random shapes, in buffers with their axes in a random order."""
    rng = np.random.default_rng(0)

    def random_tiling(p, method):
        usual = cpu_tiles.best_tiling(p, method)
        order = usual.order if rng.random() < 0.7 else tuple(rng.permutation(usual.order).tolist())
        shape = list(p.y.shape)
        for axis in cpu_tiles.cuttable_axes(p):
            shape[axis] = -(-shape[axis] // int(rng.choice([1, 1, 2, 4])))
        return usual._replace(order=order, shape=tuple(shape), nanoseconds=1e6)

    monkeypatch.setattr(cpu_scripts, "best_tiling", random_tiling)
    cpu_scripts.tiles_for.cache_clear()
    yield
    cpu_scripts.tiles_for.cache_clear()


def form_of(array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Form(array.shape, strides, dtypes.BY_NAME[array.dtype.name], CPU)


def anywhere(rng, shape):
    """A placement for `arrays.poisoned`."""
    if rng.random() < 0.5:
        return {}
    rank = len(shape)
    steps = rng.choice([1, 1, 1, -1, 2], rank).tolist()
    return {"order": rng.permutation(rank).tolist(), "offset": 1, "gaps": [1] * rank, "steps": steps}


def noise(rng, shape, dtype):
    array = arrays.random(rng, shape, dtype, **anywhere(rng, shape))
    if array.dtype.kind == "c":
        array.imag = rng.standard_normal(shape)
    return array


def run(x, y, filters, h=None, **options):
    """Returns the names of the steps."""
    total = dtypes.BY_NAME[np.promote_types(y.dtype, "float32").name]
    plan = Plan(None)
    cpu.add_steps(
        plan, Problem(form_of(x), form_of(y), tuple(filters), Pointer(0), Pointer(1), total, **options)
    )
    assert plan.scratch <= y.nbytes
    held = x, y, x if h is None else h, np.empty(plan.scratch, np.uint8)
    one_by_one(plan.steps, None)([array.ctypes.data for array in held], 0)
    return [step.work.name for step in plan.steps]


def reference(x, h, windows, shape, fill=0):
    """With an extent of 1 in h wherever a batch shares it."""
    x = x.astype(np.promote_types(x.dtype, np.float64))
    for axis, window in enumerate(windows):
        if window:
            margin = abs(window.left) + window.taps + shape[axis]
            widths = [(margin, margin) if other == axis else (0, 0) for other in range(x.ndim)]
            options = {"constant_values": fill} if window.boundary == "constant" else {}
            padded = np.pad(x, widths, PAD_MODES[window.boundary], **options)
            x = padded.take(margin - window.left + np.arange(shape[axis] + window.taps - 1), axis)
    y = np.zeros(shape, np.result_type(x, h))
    for at in itertools.product(*(range(window.taps) if window else [None] for window in windows)):
        samples = tuple(slice(None) if k is None else slice(k, k + n) for k, n in zip(at, shape, strict=True))
        y += x[samples] * h[tuple(slice(None) if k is None else slice(k, k + 1) for k in at)]
    return y


def assert_written(y, expected, scale):
    """And nothing round it."""
    for part in (np.real, np.imag):
        bound = 8 * np.finfo(np.promote_types(y.dtype, "float32")).eps * scale
        arrays.assert_within(
            part(y), part(expected), bound + arrays.ulp(np.nan_to_num(part(expected)), y.real.dtype)
        )
    y[...] = np.nan
    assert np.isnan(y.base).all()


def random_shape(rng, rank):
    return rng.integers(1, [400, 70, 24, 9, 6][rank - 1], rank).tolist()


@pytest.mark.usefixtures("any_tiles")
@pytest.mark.parametrize(
    ("x_type", "h_type", "y_type"),
    [
        ("float32", "float32", "float32"),
        ("float16", "float32", "float16"),
        ("complex64", "complex64", "complex64"),
        ("complex64", "float32", "complex64"),
        ("float32", "complex64", "complex64"),
    ],
)
def test_any_windows_on_any_strides(way, x_type, h_type, y_type):
    rng = np.random.default_rng(len(x_type + h_type))
    for case in range(150 if y_type == "float32" else 25):
        rank = case % 5 + 1
        lengths, windows, taps = random_shape(rng, rank), [], []
        shape = list(lengths)
        for axis in range(rank):
            if rng.random() < 0.35 and (any(windows) or axis < rank - 1):
                windows.append(None)
                taps.append(shape[axis] if rng.random() < 0.3 else 1)
                lengths[axis] = 1 if rng.random() < 0.2 else lengths[axis]
                continue
            taps.append(int(rng.integers(1, [600, 24, 8, 5, 4][rank - 1])))
            left, boundary = int(rng.integers(-3, taps[-1] + 3)), str(rng.choice(list(PAD_MODES)))
            windows.append(Window(taps[-1], left=left, boundary=boundary))
            shape[axis] = max(shape[axis] + int(rng.integers(-4, 9)), 1)
        x, h = noise(rng, lengths, x_type), noise(rng, taps, h_type)
        y = arrays.poisoned(shape, y_type, **anywhere(rng, shape))
        has_zeros = any(window and window.boundary == "zeros" for window in windows)
        fill = 0 if has_zeros or y.dtype.kind == "c" else 1.5
        conjugates = {"conjugates_x": case % 3 == 0, "conjugates_h": case % 4 == 0}
        if y.dtype.kind != "c":
            x[tuple(rng.integers(0, lengths))] = np.nan if case % 2 else 3
        expected = reference(
            *(a.conj() if c else a for a, c in zip((x, h), conjugates.values(), strict=True)),
            windows,
            shape,
            fill,
        )
        whole_x, whole_h = (
            np.broadcast_to(
                a, [n if window else m for n, m, window in zip(a.shape, shape, windows, strict=True)]
            )
            for a in (x, h)
        )
        own = Filter(tuple(windows), form_of(whole_h), Pointer(2))
        assert run(whole_x, y, [own], h, fill=fill, **conjugates) == [way]
        assert_written(y, expected, 3 * own.taps)


@pytest.mark.usefixtures("any_tiles")
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_chains_with_boxes_and_a_fill_that_filters_change(way, dtype):
    rng = np.random.default_rng(1)
    for case in range(80 if dtype == "float32" else 12):
        rank, filters = case % 3 + 2, []
        shape = random_shape(rng, rank)
        x, y = noise(rng, shape, dtype), arrays.poisoned(shape, dtype, **anywhere(rng, shape))
        if dtype == "float32":
            x[tuple(rng.integers(0, shape))] = np.inf if case % 4 == 0 else 3
        expected, fill = x, 2 * (case % 2) * (dtype == "float32")
        for axis in rng.permutation(rank)[: rng.integers(2, rank + 1)]:
            taps, is_box = int(rng.integers(1, 200 if rank == 2 else 30)), rng.random() < 0.4
            window = Window(taps, left=int(rng.integers(taps)), boundary=str(rng.choice(list(PAD_MODES))))
            windows = tuple(window if other == axis else None for other in range(rank))
            h = (np.ones(taps) if is_box else rng.random(taps) / taps).reshape(
                [taps if w else 1 for w in windows]
            )
            filters.append(Filter.from_host(windows, h, taps if is_box else 1))
            expected = reference(expected, h, windows, shape, fill) / filters[-1].divisor
        assert set(run(x, y, filters, fill=fill)) == {way}
        assert_written(y, expected, 4)


@pytest.mark.usefixtures("any_tiles")
def test_every_way_to_cut_a_chain_into_passes(monkeypatch):
    rng, counts = np.random.default_rng(2), set()

    # A pass with more filters tends to cost more.
    def any_cost(p, method):
        return cpu_tiles.best_tiling(p, method)._replace(
            nanoseconds=1e9, wall=1e9 * rng.random() * len(p.filters)
        )

    monkeypatch.setattr(cpu_tiled, "best_tiling", any_cost)
    for extent in range(8, 40):
        x = rng.standard_normal((extent, 9, 11)).astype(np.float32)
        windows = [
            tuple(Window(3, left=1, boundary="circular") if a == b else None for b in range(3))
            for a in range(3)
        ]
        taps = [rng.random([3 if window else 1 for window in own]) for own in windows]
        y, expected = arrays.poisoned(x.shape, x.dtype), x
        with preferring(cpu.IN_TILES):
            counts.add(len(run(x, y, map(Filter.from_host, windows, taps))))
        for own, h in zip(windows, taps, strict=True):
            expected = reference(expected, h, own, x.shape)
        assert_written(y, expected, 30)
    assert counts == {1, 2, 3}


@pytest.mark.usefixtures("any_tiles")
@pytest.mark.parametrize(
    ("dtype", "shape"), [("uint8", (31, 46, 3)), ("int16", (7, 9, 77)), ("uint32", (40, 6, 21))]
)
def test_integer_images_have_scipys_bits(way, dtype, shape):
    rng = np.random.default_rng(3)
    x = rng.integers(max(np.iinfo(dtype).min, -30000), min(np.iinfo(dtype).max, 10**8), shape).astype(dtype)
    x[:, :5] = 100  # Where a sum is within rounding of a whole number.
    tenths = np.arange(24).reshape(3, 4, 2) % 5 / 10
    for mode, (name, options) in zip(
        itertools.cycle(MODES),
        [
            ("gaussian_filter", {"sigma": 1.2}),
            ("gaussian_filter", {"sigma": (3, 1, 0)}),
            ("gaussian_filter1d", {"sigma": 2, "axis": 1, "order": 1 if dtype == "int16" else 0}),
            ("uniform_filter", {"size": (29, 4, 1)}),
            ("correlate1d", {"weights": [0.1, 0.7, 0.2], "axis": 0}),
            ("correlate1d", {"weights": [0.3, 0.2, 0.2, 0.3]}),
            ("uniform_filter", {"size": 3}),
            ("correlate", {"weights": tenths / tenths.sum()}),
            ("correlate", {"weights": [[[3, -7]], [[-1, 2]]]}),
            *[("sobel", {"axis": 1})] * (dtype != "uint32"),
        ],
    ):
        for given in (x, np.asfortranarray(x)):
            actual, expected = (
                getattr(own, name)(given, mode=mode, cval=7, **options) for own in (ht.ndimage, ndimage)
            )
            np.testing.assert_array_equal(actual, expected, f"{name}, {options}")


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_a_cast_truncates_and_then_wraps(way, dtype):
    x = np.arange(-300, 300).reshape(20, 30) * 0.75
    np.testing.assert_array_equal(
        ht.ndimage.correlate(x, [[1.0]], output=dtype), x.astype(np.int64).astype(dtype), strict=True
    )


@pytest.mark.parametrize(("dtype", "largest"), [("int16", 2**15), ("int64", 2**62)])
def test_sums_of_integers_are_exact(way, dtype, largest):
    rng = np.random.default_rng(4)
    x, h = (rng.integers(-largest, largest, shape).astype(dtype) for shape in ((23, 41), (4, 5)))
    expected = signal.correlate(x.astype(np.int64), h.astype(np.int64), method="direct")
    np.testing.assert_array_equal(ht.signal.correlate(x, h, method="direct"), expected)


def test_terms_that_do_not_exist_make_no_nan(way):
    rng = np.random.default_rng(5)
    x, h = (rng.standard_normal(shape).astype(np.float32) for shape in ((37, 60), (3, 3)))
    for corner in (1, np.inf):  # One plan meets both.
        h[0, 0], expected = corner, np.zeros((39, 62))
        for (row, column), tap in np.ndenumerate(h.astype(float)[::-1, ::-1]):
            expected[row : row + 37, column : column + 60] += tap * x
        arrays.assert_within(ht.signal.correlate(x, h, method="direct"), expected, 1e-5)
    x[::7, ::11] = np.nan
    for corner in (1, 0):
        h[0, 0] = h[1, 2] = corner
        arrays.assert_within(ht.ndimage.correlate(x, h), ndimage.correlate(x.astype(float), h), 1e-5)


def test_a_long_sum_keeps_its_error_small(way):
    x, h = np.full((150, 150), 1.1, np.float32), np.full((121, 121), 0.7, np.float32)
    y = ht.signal.correlate(x, h, "valid", method="direct")
    np.testing.assert_allclose(y, float(x[0, 0]) * float(h[0, 0]) * h.size, rtol=4e-6)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_few_outputs_of_many_taps(dtype):
    rng = np.random.default_rng(6)
    x, h = noise(rng, (3, 250, 301), dtype), noise(rng, (3, 250, 301), dtype)
    windows = Window(3), Window(250, left=1), Window(301, left=2, boundary="symmetric")
    y = arrays.poisoned((1, 3, 4), dtype)
    assert run(x, y, [Filter(windows, form_of(h), Pointer(2))], h) == [cpu.IN_NUMPY]
    padded = np.pad(np.pad(x, [(0, 0), (1, 1), (0, 0)]), [(0, 0), (0, 0), (2, 1)], "symmetric")
    windowed = np.lib.stride_tricks.sliding_window_view(padded.astype(complex), h.shape)
    assert_written(y, np.einsum("...ijk,ijk", windowed, h.astype(complex)), 2000)


def test_a_wide_box_keeps_a_nan_and_a_loud_sample_local():
    x = np.random.default_rng(8).random(40_000, np.float32)
    x[[100, 20_000]] = np.nan, 1e30
    expected = np.convolve(np.pad(x.astype(float), 1500, "wrap"), np.ones(3001), "valid") / 3001
    arrays.assert_within(ht.ndimage.uniform_filter(x, 3001, mode="wrap"), expected, 1e-6 * expected)


@pytest.mark.parametrize(("shape", "sigma"), [((1500, 1400), 1), ((1500, 1400), 16), ((130, 120, 140), 4)])
def test_scratch_memory_is_less_than_the_result(shape, sigma):
    x = np.ones(shape, np.float32)
    y = ht.ndimage.gaussian_filter(x, sigma)
    tracemalloc.start()
    try:
        ht.ndimage.gaussian_filter(x, sigma, output=y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < y.nbytes * max(ht.get_num_threads() / 8, 1)
    np.testing.assert_allclose(y, 1, rtol=2e-6)


def test_new_sizes_and_sigmas_compile_nothing():
    def programs():
        return cpu_programs.window_sums.cache_info().misses, cpu_programs.copy.cache_info().misses

    rng = np.random.default_rng(7)
    ht.ndimage.gaussian_filter(rng.random((200, 300), np.float32), 1)
    before = programs()
    for shape, sigma in [
        ((64, 65), 0.7),
        ((333, 217), 4.2),
        ((500, 40), 17),
        ((30, 31, 32), 2),
        ((9001,), 3),
    ]:
        x = rng.random(shape, np.float32)
        arrays.assert_within(
            ht.ndimage.gaussian_filter(x, sigma), ndimage.gaussian_filter(x.astype(float), sigma), 1e-6
        )
    assert programs() == before


def test_a_plan_keeps_its_programs_alive():
    """Of two threads that make a first call at once, one builds programs that no cache keeps."""
    x = np.random.default_rng(9).random((47, 53), np.float32)
    expected = ht.ndimage.uniform_filter(x, 5)
    programs = cpu_programs.window_sums("float32", Order.BOX, True), cpu_programs.copy(*["float32"] * 3, True)
    functions = [*(weakref.ref(own._function) for own in programs), weakref.ref(scripts._runner())]
    del programs
    for cached in (cpu_programs.window_sums, cpu_programs.copy, scripts._runner):
        cached.cache_clear()
    gc.collect()
    assert all(function() for function in functions)
    np.testing.assert_array_equal(ht.ndimage.uniform_filter(x, 5), expected)
