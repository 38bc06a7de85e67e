"""Integers and booleans at their edges, and values that a function takes from around it."""

import numpy as np
import pytest

import halotile as ht
from halotile import te

FLAGS = np.array([True, False, True])


@pytest.mark.parametrize(
    ("formula", "x"),
    [
        (lambda x: x // 2**30, np.int32([-(2**31), -1, 0, 2**31 - 1])),
        (lambda x: x % 128, np.uint8([0, 127, 128, 255])),
        (lambda x: x + x, FLAGS),
        (lambda x: x * 1 + x**2, FLAGS),
    ],
)
def test_values_are_numpys(device, formula, x):
    found = device.get(device.call(ht.elementwise(formula), device.put(x)))
    np.testing.assert_array_equal(found, formula(x))


def test_a_remainder_takes_its_constant_in_the_arrays_type():
    x = np.float16([0.5, 3, 100])
    np.testing.assert_array_equal(ht.elementwise(lambda x: x % 0.1)(x), x % 0.1)


def test_a_divisor_outside_the_type_is_refused():
    with pytest.raises(ht.HalotileError, match="256"):
        ht.elementwise(lambda x: x % 256)(np.uint8([1]))


def test_a_numpy_constant_does_not_widen_the_work():
    y = ht.elementwise(lambda x: te.erf(x / np.sqrt(2)))(np.float32([0, 100]))
    assert (y.dtype, y.tolist()) == (np.float32, [0, 1])
