"""The tile kernels: each core, in all three primitives, over seeded forms that cut tiles and runs anywhere."""

from random import Random

import numpy as np
import pytest
import torch
from support import backends
from support.depthwise import CHANNELS_LAST, ROWS, check, operands
from support.gradients import PLACES, compare, moved, random, running
from torch.nn import functional

import halotile as ht
from halotile.bench.census.layers import REAL_LAYERS, Layer
from halotile.bench.census.layers import draw as draw_layers
from halotile.bench.census.planning import plans
from halotile.runtime.gpus import KNOWN_GPUS
from halotile.runtime.plans import preferring

HALVES = [torch.float16, torch.bfloat16]
both_cores = pytest.mark.parametrize("core", ["tile_fma", "tile_mma"])


def seeds(few, many):
    on_gpu = [pytest.param("cuda", seed, marks=pytest.mark.gpu) for seed in range(many)]
    return pytest.mark.parametrize(("place", "seed"), [*(("emulated", n) for n in range(few)), *on_gpu])


def draw(seed):
    """A core, x with its filters' type, and the window."""
    choose = Random(seed).choice
    core, channels_last = ["tile_fma", "tile_mma"][seed % 2], seed // 2 % 2
    stride, dilation = choose(
        [(1, 1), (1, 1), (2, 1), (2, 1), (3, 1), (4, 1), (1, 2), (1, 8), (2, 3), (4, 2)]
    )
    taps = choose([48, 49, 51, 127, 150] if core == "tile_mma" else [1, 2, 3, 5, 12, 21, 41, 70])
    dtype = choose(HALVES if core == "tile_mma" else [*HALVES, torch.float32, torch.float32, torch.float64])
    shapes = [(7, 5, 16), (11, 3, 49), (3, 40, 30), (2, 6, 197), (1, 2, 1301), (1, 1, 9000)]
    x = random(*choose(shapes), dtype=dtype, channels_last=channels_last)
    return core, x, choose([dtype, dtype, torch.float32]), taps, {"stride": stride, "dilation": dilation}


def check_with(core, place, ours, reference, *inputs):
    # A preference holds for one thread, and on a GPU the backward pass has its own.
    with preferring("apart", core), torch.autograd.set_multithreading_enabled(False):
        told = ht.explain(compare, place, ours, reference, *inputs)
    # A transpose's bias gradient is that of a filter with one tap, which is too short for tensor cores.
    assert all(choice.chosen == core for choice in told.choices if core in choice.estimates)
    assert sum(choice.chosen == core for choice in told.choices) >= 3


@seeds(4, 48)
def test_convolving_and_its_gradients(place, seed):
    core, x, weight_dtype, taps, window = draw(seed)
    choose, (_, channels, length) = Random(-seed - 1).choice, x.shape
    reach, filters = (taps - 1) * window["dilation"], channels * choose([1, 1, 2, 3])
    left = choose([0, reach // 2, reach, reach + 19])
    sides = left, max(choose([0, reach // 2]), reach + 1 - left - length)
    mode = choose(["zeros", "zeros", "replicate", *(["reflect", "circular"] if max(sides) < length else [])])
    activation = choose([None, "silu", "gelu"])

    def reference(x, weight, bias):
        padded = functional.pad(x, sides, "constant" if mode == "zeros" else mode)
        y = functional.conv1d(padded, weight, bias, groups=channels, **window)
        return getattr(functional, activation)(y) if activation else y

    def ours(*own):
        return ht.depthwise_conv1d(*own, padding=sides, padding_mode=mode, activation=activation, **window)

    weight, bias = random(filters, 1, taps, dtype=weight_dtype), random(filters, dtype=weight_dtype)
    check_with(core, place, ours, reference, x, weight, bias)


@seeds(2, 16)
def test_transposing_and_its_gradients(place, seed):
    core, x, weight_dtype, taps, window = draw(seed + 1001)
    choose, channels = Random(seed).choice, x.shape[1]
    spread = choose([1, 2])
    window |= {"padding": choose([0, 1, 7]), "output_padding": choose(range(max(window.values())))}
    check_with(
        core,
        place,
        lambda *own: ht.depthwise_conv_transpose1d(*own, **window),
        lambda *own: functional.conv_transpose1d(*own, groups=channels, **window),
        x,
        random(channels, spread, taps, dtype=weight_dtype),
        random(channels * spread, dtype=weight_dtype),
    )


@both_cores
@pytest.mark.parametrize("order", [ROWS, CHANNELS_LAST], ids=["rows", "channels"])
def test_hard_values_and_strides(device, core, order):
    """One set of sizes and types, so that few kernels compile."""
    options = {"stride": 2, "padding": 41}
    with preferring(core):
        for length in (40, 301):  # A whole line, and several runs.
            x, weight, bias = operands((3, 8, length), 83, "float16", "float32", order=order, gaps=(0, 8, 8))
            x[0, 1, 0], x[1, 2, 20], x[2, 3, -1] = np.inf, np.nan, -np.inf
            weight[4, 0, 0] = np.inf  # In the short rows it meets only padding.
            weight[5, 0] *= np.exp(-np.arange(83.0))
            x[:, 5] = 0
            x[:, 5, 17] = 60_000  # Even the tiny taps show.
            weight[6] *= 1e4
            x[:, 6] *= 1e-3
            weight[7] *= 1e-30
            check(device, x, weight, bias * (np.arange(8) < 5), **options)


@both_cores
@pytest.mark.parametrize(
    "placement",
    [
        {"offset": 3, "gaps": (0, 1, 5)},
        {"steps": (-1, -1, 1)},
        {"steps": (1, 1, -2)},
        {"order": CHANNELS_LAST, "offset": 1, "gaps": (0, 2, 1)},
    ],
    ids=str,
)
@pytest.mark.sampled(2)
def test_any_strides(device, core, placement):
    if "steps" in placement and not device.negative_strides:
        device = backends.get("cupy-cuda")
    x, weight, bias = operands((5, 7, 53), 19, "bfloat16", multiplier=2, **placement)
    with preferring(core):
        check(device, x, weight, bias, out=placement, padding=9)


@pytest.mark.parametrize("place", PLACES[1:])
def test_more_filters_a_channel_than_a_tile_takes(place):
    inputs = random(3, 2, 41), random(72, 1, 6), random(72)
    with preferring("apart", "tile_fma"), torch.autograd.set_multithreading_enabled(False):
        compare(
            place,
            lambda *own: ht.depthwise_conv1d(*own, stride=2),
            lambda *own: functional.conv1d(*own, stride=2, groups=2),
            *inputs,
        )


@pytest.mark.parametrize("place", PLACES[1:])
def test_a_sample_in_no_window_reaches_no_gradient(place):
    x = random(3, 2, 41)
    x[..., -1] = torch.nan
    weight = moved(place, random(72, 1, 6)).requires_grad_()
    with running(place):
        ht.depthwise_conv1d(moved(place, x), weight, moved(place, random(72)), stride=2).sum().backward()
    windows = x.double().unfold(2, 6, 2).sum((0, 2)).repeat_interleave(36, 0)
    torch.testing.assert_close(weight.grad[:, 0].cpu(), windows.float())


def model_layers():
    wide = [
        Layer(8, 16000, 512, 3, layout, "float32", "float32", dilation=dilation, activation="silu")
        for layout in ("BDL", "BLD")
        for dilation in (64, 1024)
    ]
    long = [Layer(1, 8192, 768, 8192, "BDL", "bfloat16", "float32")]
    strided = [Layer(16, 48000, 64, 2 * n, "BDL", "float16", "float16", stride=n) for n in (5, 8, 32)]
    patches = [Layer(32, 512, 321, 16, "BDL", "bfloat16", "bfloat16", stride=8, multiplier=64)]
    return [*draw_layers(7), *patches, *REAL_LAYERS.values(), *wide, *long, *strided]


@pytest.mark.parametrize("gpu", ["h100", "rtx3090"])
def test_layers_of_models_take_no_scalar_kernel_and_little_scratch(gpu):
    for layer in model_layers():
        forward, backward = plans(layer, KNOWN_GPUS[gpu])
        chosen = {choice.chosen for choice in (*forward.choices, *backward.choices)}
        assert not chosen & {"general", "transposed", "inner_gradient", "filter_gradient"}, layer
        assert forward.scratch == 0
        assert backward.scratch <= 1.1 * layer.output_bytes, layer
