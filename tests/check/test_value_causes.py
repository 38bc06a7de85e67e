"""Each likely cause of wrong values has a kernel that gets it, and a right twin that is clean."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
from support.values import line_of, normal, output, run, wrong_value

import halotile as ht

SLIPS = ["NONE", "SHIFT", "FLIP", "LAST_TAP", "NO_BIAS", "BIAS_EACH_TAP", "NO_GAIN", "CLAMP", "FIRST_VALUE"]


def twins(launch):
    """The faulty one's finding."""
    right = launch(False)
    assert (right.verdict, right.findings) == ("clean", [])
    return wrong_value(launch(True))


@pytest.mark.parametrize(
    ("kernel", "shape", "words"),
    [
        ("twice_transposed", (7, 13), "right values, transposed; swap the row and the column"),
        ("twice_transposed", (91,), "transposed as a 7 x 13 matrix"),
        ("twice_flipped", (7, 13), "right values, flipped along axis 0"),
        ("twice_repeated", (91,), "for the first 32 elements are repeated"),
        ("twice_shuffled", (91,), "in another order: y[1] holds what y[73] should"),
    ],
)
def test_right_values_in_wrong_places(kernel, shape, words):
    x = normal(*shape)
    assert words in twins(lambda faulty: run(kernel, 3, 32, x, output(2.0 * x), 7, 13, faulty)).hint


def run_filter(slip, has_bias=True):
    x, w, bias = normal(3, 45), normal(3, 5), normal(3) if has_bias else None
    rows = [scipy.ndimage.correlate1d(a, b, output=float, mode="constant") for a, b in zip(x, w, strict=True)]
    expected = 0.375 * np.array(rows) + (bias[:, None] if has_bias else 0)
    return run("filter", (2, 3), 32, x, w, bias, output(expected), 45, 5, 0.375, SLIPS.index(slip))


@pytest.mark.parametrize(
    ("slip", "has_bias", "words"),
    [
        ("SHIFT", True, "right values, shifted by 2 along axis 1: y[0, 0] holds what y[0, 2] should"),
        ("FLIP", True, "reads w flipped along axis 1"),
        ("LAST_TAP", True, "w is read only in part: no thread reads the last column, w[:, 4]"),
        ("NO_BIAS", True, "short by exactly bias: the kernel leaves out bias, and never reads it"),
        ("BIAS_EACH_TAP", True, "over by exactly 4 times bias"),
        ("NO_GAIN", False, "right values, scaled by 1 / 0.375 (gain)"),
        ("FIRST_VALUE", True, "the right one plus 1;"),
    ],
)
def test_slips_in_a_filter(slip, has_bias, words):
    assert words in twins(lambda faulty: run_filter(slip if faulty else "NONE", has_bias)).hint


def test_no_cause_is_offered_without_evidence():
    finding = wrong_value(run_filter("CLAMP"))
    assert finding.hint == ""
    assert "both edges (the first 2 columns and the last 2 columns)" in finding.cause
    assert "its value comes from x[0, 0:3], w[0, :] and bias[0]" in finding.cause
    assert "y[0, 2], which is right, comes from x[0, 0:5], w[0, :] and bias[0]" in finding.cause
    assert (finding.line, finding.kernel, finding.buffer) == (line_of("stores"), "filter", "y")


def test_missing_activation():
    x = normal(64)
    finding = twins(lambda faulty: run("rectify", 2, 32, x, output(np.maximum(x + 0.25, 0)), faulty))
    assert "a ReLU of these values gives the right ones" in finding.hint


def test_input_read_transposed():
    a, b = normal(5, 11), normal(11, 7)
    finding = twins(lambda faulty: run("product", 5, 7, a, b, output(a.astype(float) @ b), 11, faulty))
    assert "reads b transposed" in finding.hint


def test_inputs_that_change_places():
    a, b = normal(33), normal(33, seed=1)
    finding = twins(
        lambda faulty: run("quotient", 1, 33, a, b, output(a / (3 + b.astype(float) ** 2)), faulty)
    )
    assert "if a and b change places" in finding.hint


def half_sums(faulty, used=601):
    x = normal(9, 601, dtype=np.float16) + np.float16(1)
    return run("half_sums", 1, 9, x, output(x.sum(1, dtype=float), np.float16, rtol=1e-3), 601, used, faulty)


def test_sum_kept_in_half_precision():
    hint = twins(half_sums).hint
    assert "a sum kept in half precision" in hint
    assert f"rounded to float16 601 times in a row at line {line_of('sums')}" in hint


def test_half_precision_is_not_blamed_for_missing_terms():
    assert "x is read only in part" in wrong_value(half_sums(True, used=595)).hint


def softmax(slip, size):
    x = size * normal(5, 32)
    return run("softmax", 5, 32, x, output(scipy.special.softmax(x.astype(float), axis=1)), slip)


def test_line_that_overflows():
    hint = twins(lambda faulty: softmax(int(faulty), 100)).hint
    assert f"first infinity or NaN is made at line {line_of('overflows')}" in hint


def test_rows_with_factors_of_their_own():
    assert "each wrong row is the right one times a factor" in twins(lambda f: softmax(2 * f, 1)).hint


def test_sum_into_an_initialized_output():
    x = normal(77)

    def launch(faulty):
        total = ht.check.Output(np.full(1, 5, np.float32), 5 + x.sum(dtype=float), initialized=True)
        return run("total", 3, 32, x, total, 77, faulty)

    finding = twins(launch)
    assert "comes from x[0:76] and sum[0]" in finding.cause
    assert "no thread reads the last, x[76]" in finding.hint


@pytest.mark.parametrize(
    ("slip", "rows", "words"),
    [
        (1, 1, "this is the right value, scaled by 64 (n); a division is missing"),
        (2, 5, "scaled by n / (n - 1)"),
        (3, 5, "y does not depend on the last 16 of every 32 columns"),
    ],
)
def test_slips_in_a_reduction(slip, rows, words):
    x = normal(rows, 64)
    y = output(np.square(x, dtype=float).mean(1))
    assert words in twins(lambda faulty: run("mean_squares", rows, 32, x, y, 64, slip * faulty)).hint


def test_elements_that_are_only_compared_still_count():
    x = normal(40)
    finding = wrong_value(run("largest_plus", 1, 1, x, output(x.max() + 0.3), 40, 0.3))
    assert finding.hint == ""
    assert finding.cause.startswith("y is wrong\ny is ")


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (1, "leaves out x as a term of its own"),
        (2, "each run of 32 values is the right one plus a term of its own"),
        (3, "a ReLU is one too many"),
        (4, "each wrong value is a square of the right one"),
    ],
)
def test_slips_in_a_scan(slip, words):
    x = np.diff(normal(97))  # So the sums have both signs.
    y = output(x.cumsum(dtype=float))
    assert words in twins(lambda faulty: run("scan", 3, 32, x, y, slip * faulty)).hint


@pytest.mark.parametrize(
    ("slip", "words"), [(1, "1 too low; look at the rounding"), (2, "reference saturates")]
)
def test_slips_in_bytes(slip, words):
    x = np.random.default_rng(0).integers(0, 256, 128, np.uint8)
    y = output(np.minimum(1.3 * x + 0.45, 255).astype(int), np.uint8)
    assert words in twins(lambda faulty: run("brighten", 4, 32, x, y, slip * faulty)).hint


def test_product_that_wraps():
    x = np.arange(46_330, 46_362, dtype=np.int32)
    y = output(x.astype(np.int64) ** 2, np.int64)
    assert "right in its low 32 bits" in twins(lambda faulty: run("squares", 1, 32, x, y, faulty)).hint


@pytest.mark.parametrize(
    ("n", "has_a_float", "words"), [(50, False, "keep their first values"), (64, True, "0.1f")]
)
def test_slips_in_place(n, has_a_float, words):
    def launch(faulty):
        x = normal(64, dtype=np.float64)
        in_place = ht.check.Output(x, x / 10, initialized=True)
        return run("tenth_in_place", 2, 32, in_place, n if faulty else 64, has_a_float and faulty)

    assert words in twins(launch).hint


def test_flat_input_read_transposed():
    a, b = normal(5, 11), normal(11, 7)
    c = output(a.astype(float) @ b)
    finding = twins(lambda faulty: run("product", 5, 7, a.ravel(), b.ravel(), c, 11, faulty))
    assert "reads b transposed, as a 11 x 7 matrix" in finding.hint
