"""The forms that arguments take, and the errors for those that they don't."""

import numpy as np
import pytest
from support.depthwise import CHANNELS_LAST, ROWS, assert_matches, operands

import halotile as ht

X, WEIGHT = np.ones((2, 6, 10), np.float32), np.ones((6, 3), np.float32)


@pytest.mark.parametrize("layout", ["BDL", "BLD"])
@pytest.mark.parametrize("order", [ROWS, CHANNELS_LAST, (1, 0, 2)])
def test_layout_names_the_axes_and_the_result_keeps_the_memory_order(framework, layout, order):
    x, weight, bias = operands((2, 6, 19), 3, "float32", order=order, gaps=(0, 2, 1))
    axes = (0, 1, 2) if layout == "BDL" else (0, 2, 1)
    inputs = map(framework.put, (x.transpose(axes), weight, bias))
    result = ht.depthwise_conv1d(*inputs, padding=2, layout=layout)
    if framework.keeps_strides:
        strides = result.stride() if hasattr(result, "stride") else result.strides
        assert [axes[axis] for axis in np.argsort(strides)[::-1]] == list(order)
    assert_matches(framework.get(result).transpose(axes), x, weight, bias, padding=2)


@pytest.mark.parametrize("layout", ["BDL", "BLD"])
def test_unbatched_input(device, layout):
    x, weight, bias = operands((1, 6, 19), 4, "float32")
    given = x[0] if layout == "BDL" else x[0].T
    inputs = map(device.put, (given, weight[:, 0], bias))
    result = device.get(device.call(ht.depthwise_conv1d, *inputs, layout=layout))
    assert_matches((result if layout == "BDL" else result.T)[None], x, weight, bias)


@pytest.mark.parametrize(
    ("shape", "padding", "expected"),
    [
        ((0, 3, 5), 0, (0, 3, 3)),
        ((2, 0, 5), 1, (2, 0, 5)),
        ((2, 3, 0), "same", (2, 3, 0)),
        ((2, 3, 0), 0, (2, 3, 0)),
    ],
)
def test_empty_axes(framework, shape, padding, expected):
    result = ht.depthwise_conv1d(*map(framework.put, operands(shape, 3, "float32")), padding=padding)
    assert framework.get(result).shape == expected


def test_padding_alone_gives_the_bias(device):
    x, weight, bias = operands((2, 3, 0), 3, "float32")
    result = device.call(ht.depthwise_conv1d, *map(device.put, (x, weight, bias)), padding=2)
    assert_matches(device.get(result), x, weight, bias, padding=2)


def test_options_as_numpy_integers_lists_and_tuples_of_one():
    x, weight, bias = operands((2, 3, 20), 3, "float32")
    result = ht.depthwise_conv1d(x, weight, bias, stride=np.int64(2), padding=[1, np.int8(4)], dilation=(3,))
    assert_matches(result, x, weight, bias, stride=2, padding=(1, 4), dilation=3)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"weight": WEIGHT.T}, ValueError, r"pass weight\.T"),
        ({"weight": np.ones((10, 3))}, ValueError, "layout must be 'BLD'"),
        ({"weight": np.ones((9, 1, 3))}, ValueError, r"\(9, 1, 3\).*D=6"),
        ({"weight": np.ones((6, 2, 3))}, ValueError, r"\(D \* m, 1, K\)"),
        ({"weight": np.ones((6, 0))}, ValueError, "at least one tap"),
        ({"weight": np.ones((6, 11))}, ValueError, "spans 11 positions.*add padding"),
        ({"weight": None}, TypeError, "weight must be an array"),
        ({"weight": np.float32(1)}, ValueError, r"weight has shape \(\)"),
        ({"x": X[0, 0]}, ValueError, r"x has shape \(10,\)"),
        ({"x": X.astype(np.int32)}, TypeError, "x has dtype int32; convert"),
        ({"x": X.astype(np.complex64)}, TypeError, "complex64"),
        ({"x": X.astype("datetime64[s]")}, TypeError, "unsupported dtype"),
        ({"x": "signal"}, TypeError, "x must be an array"),
        ({"x": [[1.0, 2.0], [3.0]]}, ValueError, "rectangular"),
        ({"x": np.ma.masked_less(X, 0)}, TypeError, r"x\.filled\(nan\)"),
        ({"x": [np.ma.masked_all(10)] * 6}, TypeError, "masked array"),
        ({"weight": np.ones((12, 6))}, ValueError, r"weight\[:, None\]"),
        ({"bias": np.ones(5)}, ValueError, r"bias has shape \(5,\); it must be \(6,\)"),
        ({"stride": 0}, ValueError, "stride=0"),
        ({"stride": 1.0}, TypeError, "stride=1.0"),
        ({"stride": True}, TypeError, "stride=True"),
        ({"dilation": -1}, ValueError, "dilation=-1"),
        ({"padding": -1}, ValueError, "padding=-1"),
        ({"padding": 10**30}, ValueError, r"2\*\*40"),
        ({"padding": "full"}, ValueError, "'causal'"),
        ({"padding": (1, 2, 3)}, TypeError, r"\(left, right\)"),
        ({"padding": (1, 2.0)}, TypeError, r"padding\[1\]"),
        ({"padding": "same", "stride": 2}, ValueError, "needs stride=1"),
        ({"activation": "tanh"}, ValueError, "activation='tanh'"),
        ({"activation": ["silu"]}, TypeError, "activation="),
        ({"layout": "NCW"}, ValueError, "layout='NCW'"),
        ({"layout": None}, TypeError, "layout=None"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(changes, kind, message):
    out = np.full((2, 6, 8), 7, np.float32)
    ht.depthwise_conv1d(X, WEIGHT, out=out.copy())  # A cached plan must not let the bad call through.
    with pytest.raises(kind, match=message) as caught:
        ht.depthwise_conv1d(**{"x": X, "weight": WEIGHT, "out": out, **changes})
    assert isinstance(caught.value, ht.HalotileError)
    assert (out == 7).all()
