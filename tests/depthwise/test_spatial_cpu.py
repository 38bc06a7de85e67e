"""Images and volumes on the CPU. A program takes about a second to compile, so each case covers much."""

import dataclasses
import time
from unittest import mock

import numpy as np
import pytest
from support import arrays, backends
from support.spatial import Layer, check_backward, check_forward, drawn, sums, wide

import halotile as ht
from halotile.ops.common.window import Window
from halotile.ops.depthwise.primitives import BACKWARD
from halotile.ops.depthwise.spatial import (
    cpu,
    cpu_convolve,
    cpu_filter_gradient,
    cpu_folding,
    cpu_terms,
    options_of,
)

NUMPY = backends.get("numpy")
AWKWARD = {"offset": 1, "gaps": (0, 1, 1, 2)}

# One for each way of filling the lanes.
ROWS = Layer(
    (3, 5, 37, 43),
    (3, 4),
    options={"stride": (1, 2), "padding": ((2, 0), (1, 3))},
    placement=AWKWARD,
    y_placement=AWKWARD,
)
CHANNELS = Layer(
    (2, 21, 19, 23), (5, 3), "bfloat16", "float32", 2, True,
    {"dilation": (2, 1), "padding": (4, 1), "activation": "silu"}, AWKWARD, AWKWARD,
)  # fmt: skip
COLOURS = Layer(
    (2, 3, 33, 45), (3, 3), "float16", last=True, options={"padding": 1, "padding_mode": "reflect"}
)
GATHERED = Layer((3, 19, 5, 6, 3), (3, 3, 3), "float64", options={"padding": 1, "activation": "relu"})


@pytest.fixture
def only_programs(monkeypatch):
    """Inputs this small would otherwise go to NumPy, and would not take turns with their scratch memory."""
    monkeypatch.setattr(cpu, "_PRODUCTS_WORTH_A_COMPILE", 1)
    monkeypatch.setattr(cpu, "_LEAST_ROOM", 1 << 12)
    monkeypatch.setattr(cpu, "_MOST_WASTE", 10**6)
    for name in ("convolve", "transpose", "filter_gradient"):
        monkeypatch.delattr(cpu_terms, name)


def backward_call(layer, x, weight, bias, dy):
    settings = {"stride": 1, "padding": 0, "dilation": 1} | layer.options
    options = options_of(layer.rank, "NCHW" if layer.rank == 2 else "NCDHW", **settings)
    return BACKWARD.call(options, (dy, x, weight, bias, None, None, None))[:3]


def with_gradient(layer):
    x, weight, bias = layer.operands()
    shape = tuple(sums(wide(x), wide(weight), None, **layer.options).shape)
    return (
        x,
        weight,
        bias,
        arrays.random(np.random.default_rng(1), shape, x.dtype, **layer.placed(layer.y_placement)),
    )


@pytest.mark.parametrize("seed", range(30))
def test_drawn_layers_in_numpy(seed):
    check_forward(NUMPY, drawn(seed))
    check_backward(NUMPY, drawn(seed))
    check_forward(NUMPY, drawn(seed, transposed=True), transposed=True)


@pytest.mark.sampled(24)
@pytest.mark.parametrize("seed", range(24))
def test_drawn_layers_in_programs(seed, only_programs):
    check_forward(NUMPY, drawn(seed, most=20_000))
    check_forward(NUMPY, drawn(seed, most=7000, transposed=True), transposed=True)


@pytest.mark.parametrize(
    "layer", [ROWS, CHANNELS, COLOURS, GATHERED], ids=["rows", "channels", "colours", "gathered"]
)
def test_forward(layer, only_programs):
    check_forward(NUMPY, layer)


def test_backward_in_rows(only_programs):
    check_backward(NUMPY, ROWS)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "layer",
    [
        CHANNELS,
        COLOURS,
        GATHERED,
        Layer((2, 9, 6, 20), (13, 11), last=True, options={"padding": (6, 5)}),
    ],
    ids=["channels", "colours", "gathered", "longer-than-the-map"],
)
def test_backward(layer, only_programs):
    check_backward(NUMPY, layer)


@pytest.mark.parametrize("shape", [(1, 1, 150, 41), (11, 7, 26, 39)])
def test_other_sizes_and_padding(shape, only_programs):
    check_forward(NUMPY, dataclasses.replace(ROWS, shape=shape, options=ROWS.options | {"padding": (9, 8)}))


def test_a_nan_reaches_only_the_windows_that_hold_it(only_programs):
    """The last row lies under only one row of taps, and a phase of the transpose has no other tap for dy's."""
    x, weight, bias, dy = with_gradient(ROWS)
    x[0, 1, -1, -1] = x[1, 2, 0, 0] = dy[2, 3, 9, 9] = np.nan
    leaves = [wide(array).requires_grad_() for array in (x, weight, bias)]
    y = sums(*leaves, **ROWS.options)
    y.backward(wide(dy))
    check_forward(NUMPY, ROWS, (x, weight, bias))
    for actual, leaf in zip(backward_call(ROWS, x, weight, bias, dy), leaves, strict=True):
        assert np.array_equal(np.isnan(actual), leaf.grad.isnan())


def test_an_infinite_weight_gives_nan_where_it_meets_padding(only_programs):
    """Although the program skips those terms."""
    x, weight, bias = CHANNELS.operands()
    weight[5, 0, 0, 1] = np.inf
    y = ht.depthwise_conv2d(x, weight, bias, **CHANNELS.options).astype(np.float32)
    assert np.isnan(y[:, 5, :4]).all()
    assert np.isfinite(np.delete(y, 5, axis=1)).all()


def test_threads_change_no_bit(only_programs, monkeypatch):
    layer = dataclasses.replace(ROWS, shape=(40, 5, 37, 43))
    found = []
    for count in (1, 5):
        monkeypatch.setattr("halotile.runtime.threads.get_num_threads", lambda count=count: count)
        found.append([own.tobytes() for own in backward_call(layer, *with_gradient(layer))])
    assert found[0] == found[1]


def test_a_long_sum_keeps_its_error_small():
    layer = dataclasses.replace(ROWS, shape=(1500, 2, 37, 43))
    x, weight, bias, dy = with_gradient(layer)
    x[...], dy[...] = 1.1, 0.7
    _, dweight, dbias = backward_call(layer, x, weight, bias, dy)
    np.testing.assert_allclose(dbias, dy[:, 0].size * float(dy[0, 0, 0, 0]), rtol=2e-6)
    inside = dy[:, 0].size * float(dy[0, 0, 0, 0]) * float(x[0, 0, 0, 0])
    np.testing.assert_allclose(dweight[:, 0, 2, 1], inside, rtol=2e-6)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_one_large_image_is_folded_in_strips(mode, monkeypatch):
    """NumPy fills the strips here, to save the compiles."""
    monkeypatch.setattr(
        cpu, "_add_plain_transpose", lambda plan, p, room: cpu._add_terms(plan, cpu_terms.transpose, p)
    )
    monkeypatch.setattr(cpu, "_PRODUCTS_WORTH_A_COMPILE", 1)
    monkeypatch.setattr(cpu, "_LEAST_ROOM", 1)
    monkeypatch.setattr(
        cpu, "add_filter_gradient", lambda plan, p, room: cpu._add_terms(plan, cpu_terms.filter_gradient, p)
    )
    layer = Layer(
        (1, 1, 61, 9),
        (3, 2),
        "float16",
        options={"stride": (2, 1), "padding": ((7, 5), (2, 3)), "padding_mode": mode},
    )
    check_backward(NUMPY, layer)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_each_position_of_the_padding_belongs_to_one_strip(mode):
    window = Window(1, left=4, right=6, boundary=mode)
    sides = [cpu_folding._Side.of(window, 7, range(start, min(start + 3, 7))) for start in (0, 3, 6)]
    owners = {at: side for side in sides for run, _ in side.runs() for at in run}
    assert sum(side.size for side in sides) == len(owners) == 17
    assert all(cpu_terms.repeated(mode, at, 7) in side.samples for at, side in owners.items())


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2**40, "padding": 2**40},
        {"dilation": 2**39, "padding": 2**39},
        {"dilation": (10**4, 1), "padding": (10**4, 1), "padding_mode": "replicate"},
        {"stride": (1, 10**6), "dilation": (10**5, 1), "padding": (10**5, 10**6)},
    ],
)
def test_huge_steps_cost_no_more_than_their_terms(options):
    x, weight = np.ones((2, 8, 100, 100), np.float32), np.ones((8, 3, 3), np.float32)
    start = time.process_time()
    y = ht.depthwise_conv2d(x, weight, **options)
    dx, dweight, _ = backward_call(Layer(x.shape, (3, 3), options=options), x, weight, None, np.ones_like(y))
    assert y.sum() == dx.sum() == dweight.sum() > 0
    assert time.process_time() - start < 5


@pytest.mark.parametrize("shape", [(0, 4, 5, 5), (2, 0, 5, 5), (2, 4, 0, 5), (2, 4, 5, 0)])
def test_empty_axes(shape):
    x, weight, bias = Layer(shape, (3, 3)).operands()
    y = ht.depthwise_conv2d(x, weight, bias, padding=2)
    assert (y == bias[:, None, None]).all()
    dx, dweight, dbias = backward_call(
        Layer(shape, (3, 3), options={"padding": 2}), x, weight, bias, np.ones_like(y)
    )
    assert (dx.shape, dweight.any()) == (shape, False)
    assert (dbias == y[:, :1].size).all()


@pytest.mark.parametrize(
    "layer",
    [
        Layer(
            (1, 700, 15, 15), (13, 13), "bfloat16", last=True, options={"padding": 6, "activation": "silu"}
        ),
        Layer(
            (1, 1, 900, 900),
            (3, 3),
            "float16",
            options={"padding": 1, "padding_mode": "reflect", "activation": "relu"},
        ),
    ],
    ids=["filters-as-large-as-y", "one-padded-image"],
)
def test_scratch_is_one_output_and_a_tenth(layer, monkeypatch):
    """Planning is enough, so nothing is compiled."""
    for module in (cpu_convolve, cpu_filter_gradient):
        monkeypatch.setattr(module, "_program", mock.Mock())
    monkeypatch.setattr(cpu_folding, "add_rounding", mock.Mock())
    monkeypatch.setattr(cpu, "_LEAST_ROOM", 1)
    x, weight, bias = layer.operands()
    assert x.nbytes < ht.explain(backward_call, layer, x, weight, bias, x).scratch <= 1.1 * x.nbytes
