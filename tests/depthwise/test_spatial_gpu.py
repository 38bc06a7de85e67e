"""The GPU kernels for images and volumes: each candidate, on the emulator and on a GPU."""

import math
import random

import numpy as np
import pytest
import torch
from support import backends, spatial
from support.spatial import Layer

import halotile as ht
from halotile.bench.census import spatial_layers
from halotile.bench.census.layer import Layer as CensusLayer
from halotile.bench.census.planning import plans
from halotile.runtime.gpus import KNOWN_GPUS
from halotile.runtime.plans import preferring

FAMILIES = {
    "walk": ("walk_convolve", "walk_gradient", "apart"),
    "box": ("box_convolve_mma", "box_convolve_fma", "box_gradient", "apart"),
    "general": ("general", "apart"),
}
H100 = KNOWN_GPUS["h100"]


def seeds(few, many):
    on_gpu = [pytest.param("torch-cuda", seed, marks=pytest.mark.gpu) for seed in range(many)]
    return pytest.mark.parametrize(("place", "seed"), [*(("emulated-h100", n) for n in range(few)), *on_gpu])


def kernels_of(preferred, check, place, *arguments, **options):
    """Runs a check, and returns the candidates that it took."""
    with preferring(*preferred):
        told = ht.explain(check, backends.get(place), *arguments, **options)
    return {choice.chosen for choice in told.choices}


def small_filter(layer, seed):
    """A filter that fits in registers, and padding that leaves the result no larger than x."""
    choose = random.Random(seed).choice
    layer.taps = tuple(min(taps, choose([3, 5, 7] if layer.rank == 2 else [2, 3])) for taps in layer.taps)
    layer.dtype = "float32" if layer.dtype == "float64" else layer.dtype
    dilation = tuple(choose([1, 1, 2]) for _ in layer.taps)
    sides = [choose([(taps - 1) // 2, taps - 1]) for taps in layer.taps]
    padding = tuple(
        (left * d, (taps - 1 - left) * d) for left, taps, d in zip(sides, layer.taps, dilation, strict=True)
    )
    layer.options = {"dilation": dilation, "padding": padding, "activation": layer.options.get("activation")}
    return layer


def for_family(family, layer):
    if family == "walk":
        layer.last, layer.placement, layer.y_placement = True, {"gaps": [0, 1, 0, 2, 0][: layer.rank + 2]}, {}
    return layer


@seeds(3, 24)
@pytest.mark.parametrize("family", FAMILIES)
def test_any_arguments(family, place, seed):
    seed += 100 * list(FAMILIES).index(family)
    size = 1500 if place.startswith("emulated") else 40_000
    layer, transposed = (for_family(family, spatial.drawn(seed, size, flag)) for flag in (False, True))
    taken = kernels_of(FAMILIES[family], spatial.check_forward, place, layer)
    taken |= kernels_of(FAMILIES[family], spatial.check_backward, place, layer)
    taken |= kernels_of(FAMILIES[family], spatial.check_forward, place, transposed, transposed=True)
    # Walks take only filters that fit in registers.
    assert family == "walk" or taken & set(FAMILIES[family]) - {"apart"}


@seeds(2, 24)
@pytest.mark.parametrize("family", ["walk", "box"])
def test_fused_backward(family, place, seed):
    layer = for_family(family, small_filter(spatial.drawn(seed + 500, 1500), seed))
    layer.multiplier = 1
    assert f"{family}_backward" in kernels_of([f"{family}_backward"], spatial.check_backward, place, layer)


HALF = {"padding": 3}
# Each is large enough for several tiles or walks a block, and is cut short along every axis.
NAMED = {
    "stride": ("walk_backward", Layer((3, 6, 19, 17), (3, 3), "float16", last=True, options={"stride": 2, "padding": 1})),
    "walk-7x7": ("walk_convolve", Layer((2, 37, 9, 16), (7, 7), "bfloat16", last=True, options=HALF)),
    "walk-reflect": ("walk_gradient", Layer((2, 4, 9, 11), (5, 3), last=True, multiplier=2, options={"padding": 2, "padding_mode": "reflect"})),
    "tiles": ("box_convolve_mma", Layer((1, 3, 67, 290), (3, 3), "bfloat16", options={"padding": 1})),
    "small-maps": ("box_backward", Layer((19, 9, 7, 7), (7, 7), "float16", options=HALF)),
    "patches": ("box_gradient", Layer((1, 2, 12, 20), (23, 31), "float16", last=True, options={"padding": (11, 15)})),
    "wide-dilation": ("box_convolve_mma", Layer((1, 2, 20, 40), (3, 3), "bfloat16", options={"padding": 18, "dilation": 18})),
    "wide-weights": ("box_convolve_fma", Layer((2, 8, 11, 19), (5, 5), "float16", "float32", options={"stride": 2, "padding": 2})),
    "long-upsampling": ("row_phases", Layer((2, 2, 21, 30), (11, 12), "float16", options={"stride": (5, 6), "padding": 3})),
    "patchify": ("box_convolve_mma", Layer((2, 2, 17, 24), (8, 8), "bfloat16", options={"stride": 8})),
}  # fmt: skip
places = pytest.mark.parametrize("place", backends.parameters(["emulated-h100", "torch-cuda"]))


@places
@pytest.mark.parametrize("name", NAMED)
def test_named_forms(name, place):
    candidate, layer = NAMED[name]
    preferred = [candidate] if "backward" in candidate else [candidate, "apart"]
    taken = kernels_of(preferred, spatial.check_backward, place, layer)
    if "convolve" in candidate:
        taken |= kernels_of(preferred, spatial.check_forward, place, layer)
    assert candidate in taken


@places
@pytest.mark.parametrize(
    ("candidate", "dtype", "transposed"),
    [("box_convolve_mma", "bfloat16", False), ("box_convolve_mma", "float16", True), ("box_convolve_fma", "float32", False), ("walk_convolve", "float16", False)],
)  # fmt: skip
def test_what_is_not_finite_stays_in_its_windows(candidate, dtype, transposed, place):
    layer = Layer((2, 2, 13, 22), (3, 4), dtype, last=True, options={"padding": 2, "stride": 1 + transposed})
    x, weight, bias = layer.operands(transposed)
    x[0, 0, 3, 8], x[1, 1, 12, 21], x[1, 0, 0, 0] = np.nan, np.inf, -np.inf
    assert candidate in kernels_of(
        [candidate], spatial.check_forward, place, layer, (x, weight, bias), transposed
    )


@places
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_tensor_cores_keep_every_bit_of_float32_weights(dtype, place):
    """Neighbouring taps nearly cancel, over a wide range of sizes."""
    layer = Layer((1, 4, 6, 16), (1, 2), dtype, "float32")
    x, weight, _ = layer.operands()
    x[...] = 1000
    weight[:, 0, 0, 0] = np.array([1e-4, 0.3, 7, 900]) * math.pi
    weight[:, 0, 0, 1] = -weight[:, 0, 0, 0] * np.float32(1 + 2**-18)
    assert "box_convolve_mma" in kernels_of(
        ["box_convolve_mma"], spatial.check_forward, place, layer, (x, weight, None)
    )


@places
@pytest.mark.parametrize(
    "options",
    [
        {"stride": (2**35, 1)},
        {"dilation": (1, 2**33), "padding": (1, (2**34, 0))},
        {"stride": 2**21, "padding": 2**21},
    ],
    ids=["stride", "dilation", "padding"],
)
def test_vast_steps(options, place):
    """Each of the few outputs meets at most one row or column of x."""
    backend, x = backends.get(place), np.arange(1.0, 25, dtype=np.float32).reshape(1, 2, 3, 4)
    weight = np.ones((2, 1, 1, 3), np.float32)
    y = backend.get(backend.call(ht.depthwise_conv2d, backend.put(x), backend.put(weight), **options))
    expected = np.zeros_like(y)
    if "dilation" in options:
        expected[:, :, 1:4] = x
    elif "padding" in options:
        expected[:, :, 1, 1] = x[:, :, 0, :3].sum(-1)
    else:
        expected[:, :, 0] = x[:, :, 0, :2] + x[:, :, 0, 1:3] + x[:, :, 0, 2:]
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("rank", [2, 3])
def test_drawn_layers_get_tuned_kernels_and_bounded_scratch(rank):
    for layer in spatial_layers.draw(7, rank, count=6):
        for plan in plans(layer, KNOWN_GPUS["rtx3090"]):
            assert "general" not in [choice.chosen for choice in plan.choices], layer
            assert plan.scratch <= 1.1 * layer.output_bytes, layer


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("taps", "stride"), [(16, 8), (101, 1)])
def test_long_strides_and_filters_get_tuned_kernels(taps, stride, layout):
    layer = CensusLayer(8, (256, 256), 64, (taps, taps), layout, "bfloat16", "bfloat16", stride)
    assert "general" not in [choice.chosen for plan in plans(layer, H100) for choice in plan.choices]


@pytest.mark.gpu
@pytest.mark.parametrize("last", [False, True])
def test_gradients_have_the_same_bits_on_every_run(last):
    layer = Layer((24, 40, 30, 28), (5, 5), "bfloat16", "float32", last=last, options={"padding": 2})
    first, second = (spatial.check_backward(backends.get("torch-cuda"), layer) for _ in range(2))
    assert all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


@pytest.mark.gpu
@pytest.mark.huge
@pytest.mark.parametrize(
    ("shape", "last"),
    [((70_001, 8, 96, 80), False), ((70_001, 8, 96, 80), True), ((1, 8, 70_001, 7688), True), ((1, 1, 70_001, 61_440), False)],
)  # fmt: skip
def test_more_than_four_billion_elements(shape, last):
    """Small integers make every sum exact, so that each element can be compared on the GPU."""
    order = {"memory_format": torch.channels_last} if last else {}
    x = torch.empty(shape, dtype=torch.float16, device="cuda", **order).random_(-1, 2).requires_grad_()
    weight = torch.empty(shape[1], 1, 3, 3, device="cuda").random_(-3, 4).requires_grad_()
    y = ht.depthwise_conv2d(x, weight, padding=1)
    dy = torch.empty_like(y).random_(-1, 2)
    dx, dweight = torch.autograd.grad(y, (x, weight), dy)

    expected = torch.zeros_like(weight, dtype=torch.float64)
    axis, rows, columns = (0 if shape[0] > 1 else 2), shape[2], shape[3]
    for start in range(0, shape[axis], 1000):
        count = min(1000, shape[axis] - start)
        top, bottom = (start, start + count) if axis else (0, rows)

        def padded(tensor):
            own = (tensor if axis else tensor[start : start + count])[:, :, max(top - 1, 0) : bottom + 1]  # noqa: B023
            return torch.nn.functional.pad(own.detach().double(), (1, 1, int(top == 0), int(bottom == rows)))  # noqa: B023

        xs, dys, height = padded(x), padded(dy), bottom - top
        sums, carried = (torch.zeros_like(xs[:, :, 1:-1, 1:-1]) for _ in range(2))
        for i, j in np.ndindex(3, 3):
            tap, met = weight.detach()[:, :, i, j, None], xs[:, :, i : i + height, j : j + columns]
            sums.addcmul_(met, tap)
            carried.addcmul_(dys[:, :, 2 - i : 2 - i + height, 2 - j : 2 - j + columns], tap)
            expected[:, 0, i, j] += (met * dys[:, :, 1:-1, 1:-1]).sum((0, 2, 3))
        assert torch.equal(y.narrow(axis, start, count).double(), sums)
        assert torch.equal(dx.narrow(axis, start, count).double(), carried)
    assert torch.equal(dweight.double(), expected)
    del x, y, dx, dy, xs, dys, sums, carried, met
    torch.cuda.empty_cache()
