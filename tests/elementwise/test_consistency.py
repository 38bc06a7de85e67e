"""A result depends on the operands' values, and not on their size or on earlier calls."""

import types

import ml_dtypes
import numpy as np
import pytest

import halotile as ht
from halotile import te

AWKWARD = [0.0, -0.0, 0.1, -1, 2.5, 1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-30, 1e-7, 300.5, 7e4, -3e10, np.inf, np.nan]  # fmt: skip
GAIN = 2.0


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        ("float32", lambda a, b: te.power(a, b) + te.exp(a) * te.tanh(b) + te.erf(a)),
        ("float32", lambda a, b: te.max(a, b)),
        ("float32", lambda a, b: a.astype("int8") + b.astype("uint16")),
        ("float64", lambda a, b: te.if_then_else(b > 0, a.astype("float16"), a.astype("bfloat16"))),
        ("float16", lambda a, b: te.sqrt(abs(a // b)) + a % b - te.round(a / b)),
    ],
)
def test_bits_do_not_depend_on_the_size(dtype, function):
    with np.errstate(over="ignore"):
        a, b = (grid.ravel().astype(dtype) for grid in np.meshgrid(AWKWARD, AWKWARD))
    fused = ht.elementwise(function)
    small, large = fused(a, b), fused(np.tile(a, 300), np.tile(b, 300))[-len(a) :]
    np.testing.assert_array_equal(small, large)
    assert (np.signbit(small) == np.signbit(large))[small == 0].all()


@pytest.mark.parametrize(("dtype", "bits"), [("float16", 10), ("bfloat16", 7)])
def test_float64_is_rounded_to_16_bits_once(device, dtype, bits):
    just_past_a_tie = device.put(np.array([1 + 2.0 ** -(bits + 1) + 2.0**-40]))
    rounded = device.call(ht.elementwise(lambda x: x.astype(dtype).astype("float64")), just_past_a_tie)
    assert device.get(rounded)[0] == 1 + ml_dtypes.finfo(dtype).eps.item()


def test_integers_wrap_on_every_device(device):
    x = np.tile(np.array([-(2**31), 2**31 - 1, 70_000, -5], np.int32), 10_000 if device.is_fast else 1)

    def formula(x, minus_one, wide):
        return (
            wide(x * 70_000)
            + wide(x + 1 > x)
            + wide(x // minus_one)
            + wide(x - -(2**31))
            + wide(x % minus_one)
        )

    fused = ht.elementwise(lambda x, minus_one: formula(x, minus_one, lambda value: value.astype("int64")))
    with np.errstate(over="ignore"):
        expected = formula(x, -1, np.int64)
    assert (device.get(device.call(fused, device.put(x), -1)) == expected).all()


def scaled_by_global(x):
    return x * GAIN


@pytest.mark.parametrize("where", ["cell", "global", "helper", "attribute", "list", "default"])
def test_a_captured_value_counts_as_it_is_at_each_call(where, monkeypatch):
    gain, settings, gains = 2.0, types.SimpleNamespace(gain=2.0), [2.0]
    function = {
        "cell": lambda x: x * gain,
        "global": scaled_by_global,
        "helper": lambda x: sum(scaled_by_global(x) for _ in range(1)),
        "attribute": lambda x: x * settings.gain,
        "list": lambda x: x * gains[0],
        "default": lambda x, own=gains: x * own[0],
    }[where]
    fused = ht.elementwise(function)
    assert fused(np.ones(1, "f4"))[0] == 2
    gain = settings.gain = gains[0] = 3.0
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    assert [fused(np.ones(1, dtype))[0] for dtype in ("f4", "f8", "f4")] == [3, 3, 3]
