"""The forms that arguments take in 2-D and 3-D, and the errors for those that they don't."""

import numpy as np
import pytest
import torch
from support.spatial import sums, transposed_sums, wide

import halotile as ht

SIDES, TAPS = {2: (5, 7), 3: (3, 5, 4)}, {2: (3, 2), 3: (2, 3, 2)}
LAST = {2: "NHWC", 3: "NDHWC"}
each_rank = pytest.mark.parametrize("rank", [2, 3])
each_direction = pytest.mark.parametrize("transposed", [False, True], ids=["plain", "transposed"])


def function(rank, transposed=False):
    return getattr(ht, f"depthwise_conv{'_transpose' if transposed else ''}{rank}d")


def operands(sides, taps, batch=2, channels=3):
    rng = np.random.default_rng(0)
    shapes = (batch, channels, *sides), (channels, 1, *taps), (channels,)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def assert_matches(result, *arrays, transposed=False, **options):
    expected = (transposed_sums if transposed else sums)(*map(wide, arrays), **options).numpy()
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5, equal_nan=False)


@each_rank
@each_direction
@pytest.mark.parametrize("is_last_in_memory", [False, True])
@pytest.mark.parametrize("is_last_in_name", [False, True])
@pytest.mark.sampled(4)
def test_layout_names_the_axes_and_the_result_keeps_the_memory_order(
    framework, rank, transposed, is_last_in_memory, is_last_in_name
):
    x, weight, bias = operands(SIDES[rank], TAPS[rank])
    if is_last_in_memory:
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    given, layout = (np.moveaxis(x, 1, -1), {"layout": LAST[rank]}) if is_last_in_name else (x, {})
    result = function(rank, transposed)(*map(framework.put, (given, weight, bias)), padding=1, **layout)
    if framework.keeps_strides:
        strides = result.stride() if hasattr(result, "stride") else result.strides
        assert list(np.argsort(strides)) == list(np.argsort(given.strides))
    found = np.moveaxis(framework.get(result), -1 if is_last_in_name else 1, 1)
    assert_matches(found, x, weight, bias, transposed=transposed, padding=1)


@each_rank
@each_direction
@pytest.mark.parametrize("is_last", [False, True])
def test_unbatched_input_and_a_weight_with_no_second_axis(rank, transposed, is_last):
    x, weight, bias = operands(SIDES[rank], TAPS[rank], batch=1)
    given, layout = (np.moveaxis(x[0], 0, -1), {"layout": LAST[rank]}) if is_last else (x[0], {})
    result = function(rank, transposed)(given, weight[:, 0], bias, **layout)
    assert_matches(np.moveaxis(result, -1 if is_last else 0, 0)[None], x, weight, bias, transposed=transposed)


@each_rank
@each_direction
def test_one_filter_expanded_over_the_channels_and_its_gradient(rank, transposed):
    x, weight, _ = map(wide, operands(SIDES[rank], TAPS[rank]))
    shared, found = weight[:1].clone().requires_grad_(), []
    for convolve in (function(rank, transposed), transposed_sums if transposed else sums):
        y = convolve(x, shared.expand_as(weight), None, stride=2)
        found.append([y, *torch.autograd.grad(y.sin().sum(), shared)])
    torch.testing.assert_close(*found)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("taps", "dilation"), [((2, 4), 1), ((4, 2), (3, 1)), ((2, 3, 4), (1, 2, 1))], ids=str
)
@pytest.mark.parametrize("mode", ["zeros", "replicate"])
def test_same_with_even_filters_pads_as_torch_does(taps, dilation, mode):
    rank = len(taps)
    options = {"padding": "same", "dilation": dilation, "padding_mode": mode}
    layer = getattr(torch.nn, f"Conv{rank}d")(3, 3, taps, groups=3, **options)
    x = torch.from_numpy(operands(SIDES[rank], taps)[0])
    torch.testing.assert_close(function(rank)(x, layer.weight, layer.bias, **options), layer(x))


@pytest.mark.parametrize(
    ("sides", "taps"), [((3, 2), (9, 7)), ((1, 1), (5, 5)), ((2, 1, 3), (5, 3, 7))], ids=str
)
def test_filters_longer_than_the_image(sides, taps):
    arrays, padding = operands(sides, taps), tuple(own // 2 for own in taps)
    assert_matches(function(len(taps))(*arrays, padding=padding), *arrays, padding=padding)


@each_direction
@pytest.mark.parametrize(
    "shape", [(0, 3, 4, 5), (2, 0, 4, 5), (2, 3, 0, 5), (2, 3, 4, 0), (2, 3, 0, 4, 5)], ids=str
)
def test_empty_axes(transposed, shape):
    rank = len(shape) - 2
    arrays = operands(shape[2:], (3,) * rank, *shape[:2])
    leaves = [torch.from_numpy(array).requires_grad_() for array in arrays]
    y = function(rank, transposed)(*leaves, padding=1)
    assert y.shape == shape
    for gradient, leaf in zip(torch.autograd.grad(y.sum(), leaves), leaves, strict=True):
        assert torch.equal(gradient, torch.zeros_like(leaf))


def test_padding_alone_gives_the_bias():
    arrays = operands((0, 4), (3, 3))
    assert_matches(ht.depthwise_conv2d(*arrays, padding=2), *arrays, padding=2)


def test_options_as_numpy_integers_lists_and_tuples_of_one():
    arrays = operands((9, 8), (3, 2))
    result = ht.depthwise_conv2d(*arrays, stride=np.int64(2), padding=[1, [np.int8(4), 0]], dilation=(3,))
    assert_matches(result, *arrays, stride=2, padding=(1, (4, 0)), dilation=3)
    assert_matches(ht.depthwise_conv2d(*arrays, padding=torch.Size([1, 2])), *arrays, padding=(1, 2))


X, WEIGHT = np.ones((2, 6, 5, 10), np.float32), np.ones((6, 3, 3), np.float32)
FOR_BOTH = [
    ({"x": X[0, 0]}, ValueError, r"x has shape \(5, 10\); it must be \(N, C, H, W\)"),
    ({"x": X[None]}, ValueError, r"or \(C, H, W\) without a batch"),
    ({"x": X.astype(np.uint8)}, TypeError, "x has dtype uint8; convert"),
    ({"weight": WEIGHT[0]}, ValueError, r"weight has shape \(3, 3\).*\(C, KH, KW\)"),
    ({"weight": np.ones((9, 1, 3, 3))}, ValueError, r"\(9, 1, 3, 3\).*C=6"),
    ({"weight": np.ones((6, 3, 0))}, ValueError, "at least one tap"),
    ({"weight": None}, TypeError, "weight must be an array"),
    ({"bias": np.ones(5)}, ValueError, r"bias has shape \(5,\); it must be \(6,\)"),
    ({"stride": (1, 0)}, ValueError, "stride=0"),
    ({"stride": (1, 1.0)}, TypeError, "stride=1.0"),
    ({"stride": True}, TypeError, "stride=True"),
    ({"stride": (1, 1, 1)}, ValueError, "one entry for each of the 2 axes"),
    ({"stride": ()}, ValueError, "one entry for each"),
    ({"dilation": -1}, ValueError, "dilation=-1"),
    ({"padding": (0, -1)}, ValueError, "padding=-1"),
    ({"padding": (0, 0, 0, 0)}, ValueError, "one entry for each of the 2 axes"),
    ({"padding": (0, (1, 2, 3))}, TypeError, r"padding=\(1, 2, 3\)"),
    ({"padding": "full"}, ValueError, "padding='full'"),
    ({"padding": None}, TypeError, "padding=None"),
    ({"layout": "NCDHW"}, ValueError, "must be 'NCHW' or 'NHWC'"),
    ({"layout": None}, TypeError, "layout=None"),
    ({"out": X}, ValueError, "out has shape"),
]
FOR_CONVOLUTION = [
    ({"weight": np.ones((10, 3, 3))}, ValueError, "layout must be 'NHWC'"),
    ({"weight": np.ones((6, 2, 3, 3))}, ValueError, r"\(C \* m, 1, KH, KW\)"),
    ({"weight": np.ones((6, 7, 3))}, ValueError, "spans 7 positions along H.*add padding"),
    ({"padding": "same", "stride": (1, 2)}, ValueError, "needs stride=1"),
    ({"padding": 5, "padding_mode": "reflect"}, ValueError, "at most 4"),
    ({"padding_mode": "wrap"}, ValueError, "padding_mode='wrap'"),
    ({"activation": "tanh"}, ValueError, "activation='tanh'"),
]
FOR_TRANSPOSITION = [
    ({"output_padding": (0, 1)}, ValueError, "less than the stride"),
    ({"output_padding": -1}, ValueError, "at least 0"),
    ({"padding": (4, 0)}, ValueError, "crops the whole result"),
]


@pytest.mark.parametrize(
    ("transposed", "changes", "kind", "message"),
    [
        *((False, *case) for case in FOR_BOTH + FOR_CONVOLUTION),
        *((True, *case) for case in FOR_BOTH + FOR_TRANSPOSITION),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(transposed, changes, kind, message):
    convolve = function(2, transposed)
    out = np.full_like(convolve(X, WEIGHT), 7)
    convolve(X, WEIGHT, out=out.copy())  # A cached plan must not let the bad call through.
    with pytest.raises(kind, match=message) as caught:
        convolve(**{"x": X, "weight": WEIGHT, "out": out, **changes})
    assert isinstance(caught.value, ht.HalotileError)
    assert (out == 7).all()
