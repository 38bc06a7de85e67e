"""Long filters by FFT: results and first gradients on every back end."""

import numpy as np
import pytest
from support import arrays, backends, long
from support.long import Case
from support.plans import dense, plan_for

import halotile as ht
from halotile.ops.depthwise.long import gpu_blocks, gpu_passes
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import BACKWARD, CONVOLVE
from halotile.runtime.dtypes import BFLOAT16, FLOAT32
from halotile.runtime.gpus import KNOWN_GPUS

SHORT = 3, 2, 300

FORMS = [
    Case(SHORT, 300),
    Case(SHORT, 300, dtype="bfloat16", extras=True, activation="silu"),
    Case(SHORT, 299, "same", "float16", extras=True, channels_last=True),
    Case(SHORT, 300, dtype="bfloat16", channels_last=True),
    Case((2, 9, 130), 70, dtype="float64", extras=True, activation="silu", channels_last=True),
    Case(SHORT, 280, "valid"),
    Case(SHORT, 300, 299),
    Case(SHORT, 900),
    Case(SHORT, 40, (2500, 1700)),
    Case((1, 1, 1), 1),
    Case((2, 1, 1), 7, 3),
    Case((40, 1, 90), 60),
    Case((1, 2, 5000), 33, "same", extras=True),
    Case(SHORT, 120, multiplier=3, extras=True),
    Case((2, 1, 200), 120, multiplier=4),
    Case(SHORT, 100, (7, 50), stride=3, extras=True),
    Case(SHORT, 41, dilation=5, activation="silu"),
    Case((2, 2, 300), 17, 11, stride=4, dilation=6, multiplier=2),
    Case(SHORT, 2, 0, stride=7),
    Case(SHORT, 3, 0, stride=2**40),
    Case(SHORT, 200, (150, 299), padding_mode="reflect", extras=True),
    Case(SHORT, 200, (401, 30), padding_mode="replicate", stride=2),
    Case(SHORT, 300, padding_mode="circular", dtype="bfloat16"),
]


def sizes():
    """Each kernel whole, in tiles, in partitions and in both."""
    for suffix in ("", " with its filter"):
        for points in (512, 1024, 2048, 4096, 8192):
            yield Case((2, 1, points), points, prefer=f"convolve_segments {points}{suffix}")
        yield Case((2, 1, 1500), 1400, prefer=f"convolve_segments 512{suffix}", dtype="bfloat16", extras=True)
        yield Case((2, 1, 3000), 2990, "valid", prefer=f"convolve_segments 512{suffix}", extras=True)
        yield Case((2, 1, 3001), 3001, "same", "float64", prefer=f"convolve_segments 2048{suffix}")
        rows = f"convolve_rows 16384{suffix}"
        yield Case((2, 1, 9001), 9001, prefer=rows, dtype="bfloat16", extras=True, activation="silu")
        yield Case((1, 1, 40000), 300, "same", "float64", prefer=rows)


def named(cases):
    return [pytest.param(case, id="-".join(str(own) for own in case if own)) for case in cases]


@pytest.mark.sampled(12)
@pytest.mark.parametrize("case", named(FORMS))
def test_every_form(device, case):
    long.check(device, case)


@pytest.mark.sampled(20)
@pytest.mark.parametrize("case", named(sizes()))
def test_every_candidate(device, case):
    long.check(device, case)


@pytest.mark.gpu
@pytest.mark.parametrize("bits", [16, 17, 20, 21])
def test_tall_matrices(bits):
    case = Case((2, 1, 2**bits - 5), 2**bits - 9, prefer=f"convolve_rows {2**bits}")
    long.check(backends.get("torch-cuda"), case)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("case", named([case for case in FORMS if case.dtype == "float32"]))
def test_more_forms_on_the_cpu(case):
    long.check(backends.get("numpy"), case)


@pytest.mark.parametrize(
    "prefer", ["convolve_segments 512", pytest.param("convolve_rows 16384", marks=pytest.mark.gpu)]
)
def test_rows_that_take_several_rounds(device, prefer, monkeypatch):
    for module in (gpu_blocks, gpu_passes):
        monkeypatch.setattr(module, "ROUND_BYTES", 1)
    long.check(device, Case((2, 3, 301), 301, prefer=prefer))


@pytest.mark.parametrize(
    "case",
    named(
        [
            Case((3, 4, 300), 300),
            Case((3, 4, 300), 40, (60, 25)),
            Case((3, 4, 300), 9, 4, stride=2, dilation=3),
        ]
    ),
)
@pytest.mark.sampled(3)
def test_what_is_not_finite_stays_in_its_windows(device, case):
    given = case.operands()
    spots = {
        "x": {(1, 0, 100): np.nan, (1, 0, 250): np.inf, (2, 1, 299): -np.inf},
        "weight": {(2, 0, 3): np.nan},
        "dy": {(0, 3, 2): np.inf},
    }
    expected, ones = long.reference(case, given), {name: np.ones_like(own) for name, own in given.items()}
    spoilt = dict.fromkeys(("y", "x", "weight"), False)
    for name, values in spots.items():
        marks = np.zeros_like(given[name])
        for index, value in values.items():
            given[name][index], marks[index] = value, 1
        counts = long.reference(case, ones | {name: marks})  # Of the products that hold a spot.
        for result in spoilt.keys() - {"y" if name == "dy" else name}:
            spoilt[result] = spoilt[result] | (counts[result] > 0.5)
    found = {"y": long.forward(device, case, given)} | long.backward(device, case, given)
    for name, actual in found.items():
        arrays.assert_within(actual, np.where(spoilt[name], np.nan, expected[name]), 1e-3)


def test_errors_follow_the_norms_of_their_own_row(device):
    case, positions = Case((4, 2, 300), 300), np.arange(300)
    given = case.operands()
    given["x"][0] *= 1e-12
    given["x"][1] = 1e12
    given["x"][2] = given["weight"][0] = np.cos(positions / 3)
    given["x"][3, :, -1] = 1e6
    norms = [np.linalg.norm(given[name].astype(np.float64), axis=2) for name in ("x", "weight")]
    bound = 2.0**-19 * (norms[0] * norms[1].T)[..., None]
    arrays.assert_within(long.forward(device, case, given), long.reference(case, given)["y"], bound)


def test_the_same_bits_with_any_number_of_threads():
    case, before, found = Case((5, 3, 9000), 9000), ht.get_num_threads(), []
    try:
        for count in (1, 4):
            ht.set_num_threads(count)
            found.append(long.backward(backends.get("numpy"), case, case.operands()))
    finally:
        ht.set_num_threads(before)
    assert all(np.array_equal(found[0][name], found[1][name]) for name in found[0])


@pytest.mark.parametrize("shape", [(0, 2, 9), (2, 0, 9), (2, 2, 0)])
def test_empty_axes(shape):
    weight, bias = np.ones((shape[1], 4)), np.arange(shape[1]) + 1.0
    results = (
        ht.depthwise_conv1d(np.ones(shape), weight, bias, padding=3, method=m) for m in ("fft", "direct")
    )
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("method", ["FFT", None, ["fft"]])
def test_an_unknown_method_is_refused(method):
    with pytest.raises(ht.ArgumentValueError, match="'direct', 'fft' or 'auto'"):
        ht.depthwise_conv1d(np.ones((2, 9)), np.ones((2, 3)), method=method)


@pytest.mark.parametrize("gpu", [None, KNOWN_GPUS["h100"]], ids=["cpu", "h100"])
@pytest.mark.parametrize(("taps", "expected"), [(4, "direct"), (4096, "fft")])
def test_auto_chooses_by_cost(gpu, taps, expected):
    x, options = dense((4, 64, 4096), FLOAT32), Options(padding="causal", method="auto")
    assert plan_for(gpu, CONVOLVE, options, x, dense((64, taps), FLOAT32)).choices[0].chosen == expected


@pytest.mark.parametrize("name", ["h100", "rtx3090"])
@pytest.mark.parametrize("length", [5000, 50_000, 2**20 + 1, 2**25])
def test_scratch_is_bounded(name, length):
    x, weight = dense((2, 2**28 // length, length), BFLOAT16), dense((2**28 // length, length), FLOAT32)
    plan = plan_for(KNOWN_GPUS[name], BACKWARD, Options(padding="causal", method="fft"), x, x, weight)
    assert plan.scratch <= max(2**29, 256 * length)
