"""Gates and a residual against float64: each kernel, every other argument, and the gradients."""

from random import Random

import numpy as np
import pytest
import torch
from support import arrays, depthwise
from support.backends import root_of
from support.depthwise import CHANNELS_LAST, ROWS
from support.gradients import PLACES, assert_close, causal, compare, moved, random, running
from torch.nn import functional

import halotile as ht
from halotile.ops.depthwise.gated.primitives import GATED_CONVOLVE
from halotile.ops.depthwise.options import Options
from halotile.runtime.plans import preferring

NAMES = ("input_gate", "output_gate", "residual")
SUBSETS = [NAMES, NAMES[:2], NAMES, NAMES[2:], NAMES[:1], NAMES[1:], NAMES[1:2]]


def check(device, x, weight, bias, gates, rounds_twice=False, **options):
    """Into a poisoned result, and within the documented bound."""
    given = {name: gate.astype(np.float64) for name, gate in gates.items()}
    with np.errstate(invalid="ignore"):
        gated = (x.astype(np.float64) * given.get("input_gate", 1)).astype(x.dtype)
        inner, magnitude = depthwise.reference(gated, weight, bias, **options)
        factor, term = given.get("output_gate", 1), given.get("residual", 0)
        expected, wide = factor * inner + term, np.promote_types(x.dtype, np.float32)
        inner_type = x.dtype if rounds_twice else wide
        allowed = depthwise.bound(inner, magnitude, inner_type, weight.shape[-1], options.get("activation"))
        allowed = np.abs(factor) * (allowed + arrays.ulp(inner, wide)) + arrays.ulp(expected, x.dtype)

    target = arrays.poisoned(
        expected.shape, x.dtype, order=ROWS if x.strides[1] > x.strides[2] else CHANNELS_LAST
    )
    result, placed = device.put(target), {name: device.put(gate) for name, gate in gates.items()}
    inputs = map(device.put, (x, weight, bias))
    told = ht.explain(device.call, ht.depthwise_conv1d, *inputs, out=result, **placed, **options)
    root_of(target)[0][...] = device.get_root(result)
    arrays.assert_within(target, expected, allowed)
    return str(told)


def gates_for(x, result_shape, names, placements):
    rng = np.random.default_rng(1)
    shapes = dict(zip(NAMES, (x.shape, result_shape, result_shape), strict=True))
    return {
        name: arrays.random(rng, shapes[name], x.dtype, **own)
        for name, own in zip(names, placements, strict=False)
    }


@pytest.mark.sampled(5)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("rows_window", ROWS), ("rows_band", ROWS), ("channels_window", CHANNELS_LAST),
        ("channels_band", CHANNELS_LAST), ("general", ROWS), ("gates_apart", CHANNELS_LAST),
    ],
)  # fmt: skip
def test_each_candidate(device, name, order, seed):
    choose, is_band = Random(f"{name} {seed}").choice, name.endswith("band")
    taps = choose([7, 40, 128, 330][: 4 if order == ROWS else 3] if is_band else [1, 3, 4, 9])
    options = {
        "padding": choose(["causal", "causal", (2, 11), (taps + 9, 0)]),
        "activation": choose([None, "silu"]),
    }
    options |= choose([{}, {}, {"dilation": 2}, {} if is_band else {"stride": 3}])
    is_aligned = seed % 2 == 0
    shape = 2, (8 if is_aligned else 5), (1120 if is_band else 304) + (0 if is_aligned else 3)
    placements = [
        {"order": order, "gaps": (0, 16, 0)} if is_aligned else {"order": order, "offset": choose(range(8)), "gaps": (0, 1, n)}
        for n in range(4)
    ]  # fmt: skip
    dtype = choose(["bfloat16", "bfloat16", "float16", "float32", "float64"])
    x, weight, bias = depthwise.operands(
        shape, taps, dtype, choose([None, "float32"]), choose([1, 1, 2]), **placements[3]
    )
    gates = gates_for(
        x,
        depthwise.reference(x, weight, **options)[0].shape,
        SUBSETS[(seed + len(name)) % 7 if seed else 0],
        placements,
    )
    for array in (x, *gates.values()):
        array[1, choose(range(5)), choose(range(90))] = choose([np.nan, np.inf])
    with preferring(name):
        told = check(device, x, weight, bias, gates, name == "gates_apart", **options)
    assert f"chose {name}:" in told or type(device).__name__ == "NumPy"


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("order", "dtype"), [(ROWS, "float32"), (CHANNELS_LAST, "bfloat16")])
def test_thirds_of_one_projection_take_one_pass(device, order, dtype):
    projection, *_ = depthwise.operands((2, 3 * 64, 701), 3, dtype, order=order)
    _, weight, bias = depthwise.operands((2, 64, 1), 3, dtype)
    before, after, x = np.split(projection, 3, axis=1)
    told = check(device, x, weight, bias, {"input_gate": before, "output_gate": after}, padding="causal")
    assert "elementwise" not in told
    assert "gates_apart:" not in told


def test_gates_of_other_types_and_orders(device):
    x, weight, bias = depthwise.operands((2, 6, 50), 4, "float16")
    rng = np.random.default_rng(2)
    gates = {
        "input_gate": arrays.random(rng, x.shape, "bfloat16", order=CHANNELS_LAST),
        "output_gate": np.broadcast_to(arrays.random(rng, (6, 1), "float32"), x.shape),
        "residual": arrays.random(rng, x.shape, "float32", steps=(1, 1, 2)),
    }
    check(device, x, weight, bias, gates, rounds_twice=True, padding="same")


def surrounded(convolve, x, input_gate, output_gate, residual):
    y = convolve(x if input_gate is None else x * input_gate)
    y = y if output_gate is None else y * output_gate
    return y if residual is None else y + residual


def cases(names, few, many):
    on_gpu = [pytest.param("cuda", *case, n, marks=pytest.mark.gpu) for case in names for n in range(many)]
    here = [("emulated", *case, n) for case in names for n in range(few)] + [
        ("cpu", *names[-1], n) for n in range(few)
    ]
    return pytest.mark.parametrize(("place", "name", "channels_last", "seed"), [*here, *on_gpu])


BACKWARD_CANDIDATES = [("backward_rows", False), ("backward_channels", True), ("gates_apart", False)]


@pytest.mark.sampled(9)
@cases(BACKWARD_CANDIDATES, 7, 2)
def test_gradients(place, name, channels_last, seed):
    choose = Random(f"{name} {seed}").choice
    taps, channels, length = choose([1, 3, 4, 7]), choose([3, 8]), choose([600, 601])
    sides, activation = (
        choose([(taps - 1, 0), (taps - 1, 0), (1, 2), (taps + 9, 0), (0, 0)]),
        choose([None, "silu"]),
    )
    mode, multiplier, options = "zeros", 1, {}
    if name == "gates_apart":
        mode, multiplier = choose(["zeros", "reflect", "circular"]), choose([1, 2])
        options = {"stride": choose([1, 2]), "dilation": choose([1, 3])}

    def convolve(x, weight, bias):
        padded = functional.pad(x, sides, "constant" if mode == "zeros" else mode)
        y = functional.conv1d(padded, weight, bias, groups=channels, **options)
        return functional.silu(y) if activation else y

    def ours(x, weight, bias, *gates):
        named = dict(zip(NAMES, gates, strict=True))
        return ht.depthwise_conv1d(
            x, weight, bias, padding=sides, padding_mode=mode, activation=activation, **named, **options
        )

    dtype = choose([torch.bfloat16, torch.float16, torch.float32, torch.float64])
    weight, bias = random(channels * multiplier, 1, taps), random(channels * multiplier)
    x, before = random(4, channels, length, dtype=dtype, channels_last=channels_last).chunk(2)
    _, *shape = convolve(x.float(), weight, bias).shape
    after, residual = random(5, *shape, dtype=dtype, channels_last=channels_last)[:4].chunk(2)
    names = SUBSETS[seed % 7] if seed % 7 != 3 else NAMES[:2]
    gates = [
        gate if own in names else None for own, gate in zip(NAMES, (before, after, residual), strict=True)
    ]
    # A preference holds for one thread, and on a GPU the backward pass has its own.
    with preferring(name), torch.autograd.set_multithreading_enabled(False):
        told = ht.explain(
            compare, place, ours, lambda x, w, b, *gates: surrounded(lambda u: convolve(u, w, b), x, *gates),
            x, weight, bias, *gates,
        )  # fmt: skip
    assert place == "cpu" or name == "gates_apart" or f"gated_{name}" in str(told)


@pytest.mark.sampled(10)
@pytest.mark.parametrize("place", PLACES[1:])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("taps", "dilation", "length", "dtype", "activation"),
    [
        (128, 1, 1200, torch.bfloat16, None), (40, 2, 1101, torch.float16, "silu"), (33, 1, 803, torch.float32, "silu"),
        (400, 1, 2100, torch.bfloat16, None), (7, 3, 99, torch.float64, None),
    ],
)  # fmt: skip
def test_gradients_in_bands(place, channels_last, taps, dilation, length, dtype, activation):
    """An infinity sends its tile to the plain formula, and must reach no other gradient of the arrays."""
    x, before, after = random(2, 24, length, dtype=dtype, channels_last=channels_last).chunk(3, 1)
    weight, options = (
        random(8, taps, dtype=dtype) / taps**0.5,
        {"dilation": dilation, "activation": activation},
    )

    def ours(x, weight, before, after):
        return ht.depthwise_conv1d(
            x, weight, padding="causal", input_gate=before, output_gate=after, **options
        )

    def reference(x, weight, before, after):
        return after * causal(before * x, weight, **options)[0]

    def gradients():
        inputs = [moved(place, own).requires_grad_() for own in (x, weight, before, after)]
        with running(place):
            found = torch.autograd.grad(ours(*inputs), inputs, torch.ones_like(inputs[0]))
        return torch.stack([found[0], *found[2:]]).cpu()

    with (
        preferring("gates_in_bands", "channels_band" if channels_last else "rows_band"),
        torch.autograd.set_multithreading_enabled(False),
    ):
        assert "chose gates_in_bands" in str(
            ht.explain(compare, place, ours, reference, x, weight, before, after)
        )
        finite = gradients()
        x[1, 2, 50] = after[1, 2, 50] = torch.inf
        reach = (taps - 1) * dilation
        spoiled = gradients()
    for own in (finite, spoiled):
        own[:, 1, 2, max(50 - reach, 0) : 51 + reach] = 0
    assert_close(spoiled, finite.double(), dtype)


@pytest.mark.sampled(6)
@cases(BACKWARD_CANDIDATES, 3, 1)
def test_a_residual_that_is_x(place, name, channels_last, seed):
    x, gate = random(4, 8, 300 + seed % 2, dtype=torch.float16, channels_last=channels_last).chunk(2)
    x = x.mT.contiguous().mT if name == "gates_apart" else x  # So that dy is copied.
    gate = gate if seed == 2 else None
    with preferring(name), torch.autograd.set_multithreading_enabled(False):
        compare(
            place,
            lambda x, w, gate: ht.depthwise_conv1d(x, w, padding="causal", activation="silu", input_gate=gate, residual=x),
            lambda x, w, gate: surrounded(lambda u: causal(u, w, activation="silu")[0], x, gate, None, x),
            x, random(8, 4), gate,
        )  # fmt: skip


@pytest.mark.sampled(8)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("has_ids", "has_states", "taps"), [(True, False, 4), (False, True, 3), (True, True, 4), (True, True, 40)]
)
def test_ids_and_states(place, channels_last, has_ids, has_states, taps):
    ids = (random(2, 272).abs() > 1.8).cumsum(1).int() % 3 - 1 if has_ids else None
    x, *gates = random(8, 8, 272, dtype=torch.float16, channels_last=channels_last).chunk(4)
    options = Options(padding="causal", activation="silu")
    with preferring("backward_channels" if channels_last else "backward_rows"):
        compare(
            place,
            lambda x, w, b, ids, states, *gates: GATED_CONVOLVE.call(options, (x, w, b, ids, states, None, *gates))[0],
            lambda x, w, b, ids, states, *gates: surrounded(lambda u: causal(u, w, b, ids, states, "silu")[0], x, *gates),
            x, random(8, taps), random(8), ids, random(2, 8, taps - 1, dtype=x.dtype) if has_states else None, *gates,
        )  # fmt: skip


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("shape", [(0, 3, 5), (2, 3, 0), (2, 0, 5)])
def test_empty_arrays(place, shape):
    x, *gates = (
        torch.zeros(shape, device="cuda" if place == "cuda" else "cpu", requires_grad=True) for _ in range(4)
    )
    weight = x.new_ones((shape[1], 3), requires_grad=True)
    with running(place):
        y = ht.depthwise_conv1d(x, weight, padding="causal", **dict(zip(NAMES, gates, strict=True)))
        y.sum().backward()
    assert y.shape == shape
    assert not weight.grad.any()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"input_gate": np.ones((3, 1))}, r"input_gate has shape \(3, 1\); it must have that of x"),
        ({"output_gate": np.ones((3, 9))}, r"output_gate has shape \(3, 9\); .* the result, \(3, 8\)"),
        ({"residual": np.ones((3, 8), int)}, "residual has dtype int64"),
        ({"residual": (both := np.ones((3, 8))), "out": both}, "out shares memory with residual"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(ht.HalotileError, match=words):
        ht.depthwise_conv1d(np.ones((3, 9)), np.ones((3, 2)), **arguments)
