"""``expected=`` for what a host function returns."""

import numpy as np
import pytest
from support.values import KERNELS, normal, wrong_value

import halotile as ht

X, TAPS, BIAS = (normal(*shape, dtype=np.float16) for shape in [(2, 9, 6), (3, 6), (6,)])
PADDED = np.pad(X.astype(float), [(0, 0), (1, 1), (0, 0)])
EXPECTED = sum(PADDED[:, k : k + 9] * TAPS[k] for k in range(3)) + BIAS


def convolve(adds_bias, expected, **options):
    source = KERNELS / "convolution_with_bias.cu"
    return ht.check.run_function(source, "convolve", [X, TAPS, BIAS, adds_bias], expected=expected, **options)


def test_right_results():
    report = convolve(True, (EXPECTED, 3), rtol=3e-3)
    assert (report.verdict, report.compared) == ("clean", ("result[0]", "result[1]"))


def test_bias_that_is_left_out_is_traced_through_two_launches():
    report = convolve(False, (EXPECTED, None), rtol=3e-3)
    finding = wrong_value(report)
    assert "the kernel leaves out bias" in finding.hint
    assert "its value comes from x[0, 0:2, 0] and taps[1:3, 0]" in finding.cause
    assert (finding.kernel, report.launches) == ("widen", 2)


def test_wrong_shape_and_wrong_number():
    shape, number = convolve(True, [EXPECTED[:, 1:], 4]).findings
    assert shape.cause == "result[0] has the shape (2, 9, 6), where (2, 8, 6) is expected"
    assert "result[1] is 3 where 4 is expected" in number.cause


def test_bad_expectations():
    with pytest.raises(ValueError, match="result has 2 items; give expected a list of as many"):
        convolve(True, EXPECTED)
    with pytest.raises(ValueError, match="pass expected= as well"):
        convolve(True, None, rtol=1)
