"""Speculative and gated decoding, and the example that serves requests."""

import runpy
from pathlib import Path

import pytest
import torch
from support import serving
from support.gradients import PLACES, assert_close, causal, running
from support.serving import GATES, Maker, assert_same, exact

import halotile as ht
from halotile.runtime.plans import preferring
from halotile.torch import causal_conv1d_update

each_place = pytest.mark.parametrize("place", PLACES)
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
CHANNELS_ADJACENT = (0, 2, 1)
ROWS = [3, -1, 0, 7, 9, 2**31 - 1, 5, 1, 2]


def expected_step(x, pool, weight, bias, gates, accepted=None, heads=None, activation=None, dilation=1):
    """Gives y, and what the pool becomes. ``heads`` are those of rings."""
    inputs, after = serving.gated_input(x, gates).reshape(*x.shape[:2], -1), pool.to("cpu", copy=True)
    y, reach, new = torch.zeros_like(inputs), (weight.shape[1] - 1) * dilation, inputs.shape[2]
    for n, row in enumerate(ROWS):
        first = accepted[n] - 1 if accepted else pool.shape[2] - reach
        if not (0 <= row < len(pool) and 0 <= first <= pool.shape[2] - reach):
            continue
        state = exact(pool[row]).roll(-heads[n] if heads else 0, 1)
        history = state[:, first : first + reach]
        y[n] = causal(inputs[None, n], exact(weight), exact(bias), None, history[None], activation, dilation)[
            0
        ]
        if accepted:
            after[row, :, : reach - 1 + new] = torch.cat([history, inputs[n]], 1)[:, 1:]
        else:
            after[row] = torch.cat([state, inputs[n]], 1)[:, new:].roll(heads[n] + new if heads else 0, 1)
    return serving.closed(y.reshape(x.shape), gates), after


def check_step(
    place, x, pool, weight, bias, gates, accepted=None, heads=None, function=causal_conv1d_update, **options
):
    indices = Maker(place).indices
    expected, after = expected_step(x, pool, weight, bias, gates, accepted, heads, **options)
    named = {"conv_state_indices": indices(ROWS), **gates, **options}
    named |= {"num_accepted_tokens": indices(accepted, torch.int64)} if accepted else {}
    named |= {"cache_seqlens": indices(heads)} if heads else {}
    with running(place) as emulation:
        y = function(x, pool, weight, bias, **named)
    assert_close(y, expected, x.dtype)
    assert_same(pool, after)
    assert emulation is None or (emulation.findings, emulation.launches) == ([], 1)


@pytest.mark.sampled(5)
@each_place
@pytest.mark.parametrize("kernel", ["verify_drafts", "gated_update"])
@pytest.mark.parametrize(
    ("channels", "taps", "dilation", "new", "length", "dtype", "pool_dtype", "order", "gates"),
    [
        (24, 4, 1, 4, 6, BF16, BF16, CHANNELS_ADJACENT, ()),
        (24, 3, 1, 6, 9, F16, F32, CHANNELS_ADJACENT, GATES),
        (7, 2, 1, 1, 4, F32, BF16, None, GATES[:1]),
        (6, 8, 1, 2, 10, F64, F64, None, ()),
        (5, 3, 4, 3, 11, F32, F64, None, GATES[1:]),
        (5, 1, 1, 3, 2, F32, F32, None, ()),
    ],
)
def test_speculative_steps(
    place, kernel, channels, taps, dilation, new, length, dtype, pool_dtype, order, gates
):
    make, most = Maker(place), length - (taps - 1) * dilation + 1
    x = make.floats(len(ROWS), channels, new, dtype=dtype, order=order)
    pool = make.floats(9, channels, length, dtype=pool_dtype, order=order)
    weight, bias = make.floats(channels, taps, dtype=dtype), make.floats(channels)
    accepted = [1, 1, most, 2, 1, 1, most + 1, 0, -(2**63)]
    with preferring(kernel):
        check_step(
            place, x, pool, weight, bias, make.gates(x, gates), accepted, activation="silu", dilation=dilation
        )


@pytest.mark.sampled(3)
@each_place
@pytest.mark.parametrize(
    ("tokens", "length", "order", "gates", "gate_dtype", "is_ring"),
    [
        ((), 3, None, GATES, BF16, False),
        ((), 2, CHANNELS_ADJACENT, GATES[:2], F32, False),
        ((5,), 3, None, GATES, F16, False),
        ((2,), 5, CHANNELS_ADJACENT, GATES[::2], BF16, True),
    ],
)
def test_gated_steps(place, tokens, length, order, gates, gate_dtype, is_ring):
    make = Maker(place)
    x, pool = (
        make.floats(len(ROWS), 16, *tokens, dtype=BF16),
        make.floats(9, 16, length, dtype=BF16, order=order),
    )
    gates, heads = make.gates(x, gates, dtype=gate_dtype, gap=8), list(range(-2, 25, 3)) if is_ring else None
    check_step(place, x, pool, make.floats(16, 3), make.floats(16), gates, heads=heads)


@pytest.mark.parametrize("place", PLACES[::2])
@pytest.mark.parametrize(("tool", "is_speculative"), [("compile", True), ("export", True), ("export", False)])
def test_steps_under_tools(place, tool, is_speculative):
    make = Maker(place)
    x, pool = make.floats(len(ROWS), 8, 3), make.floats(9, 8, 5)

    class Layer(torch.nn.Module):
        def forward(self, x, pool, weight, bias, named):
            return causal_conv1d_update(x, pool, weight, bias, **named)

    def function(*arguments, **named):
        if tool == "export":
            return torch.export.export(Layer(), (*arguments, named)).module()(*arguments, named)
        backend = "inductor" if place == "cuda" else "aot_eager"
        return torch.compile(Layer(), fullgraph=True, backend=backend)(*arguments, named)

    accepted = [1, 1, 3, 2, 1, 1, 4, 0, 2] if is_speculative else None
    check_step(place, x, pool, make.floats(8, 4), None, make.gates(x), accepted, function=function)


@pytest.mark.gpu
def test_a_graph_replays_with_new_counts():
    make, graph = Maker("cuda"), torch.cuda.CUDAGraph()
    x, pool = (make.floats(9, 256, length, order=CHANNELS_ADJACENT) for length in (3, 5))
    weight, rows, counts = make.floats(256, 4), make.indices(ROWS), make.indices([1] * 9)
    with torch.cuda.graph(graph):
        y = causal_conv1d_update(x, pool, weight, conv_state_indices=rows, num_accepted_tokens=counts)
    for accepted in ([1, 2, 3] * 3, [3, 2, 1] * 3):
        counts.copy_(torch.tensor(accepted))
        expected, after = expected_step(x, pool, weight, None, {}, accepted)
        graph.replay()
        assert_close(y, expected, F32)
        assert_same(pool, after)


def test_a_gate_gets_no_gradient_and_says_so():
    gate = torch.ones(2, 4, requires_grad=True)
    y = causal_conv1d_update(torch.ones(2, 4), torch.ones(2, 4, 3), torch.ones(4, 4), output_gate=gate)
    with pytest.raises(ht.HalotileError, match="no gradient"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"conv_state": torch.zeros(2, 4, 3)}, "3 new tokens need 4"),
        ({"cache_seqlens": torch.tensor([0, 0])}, "leave cache_seqlens out"),
        ({"num_accepted_tokens": torch.ones(2)}, "convert it to int32"),
        ({"num_accepted_tokens": torch.tensor([1])}, r"must be \(2,\)"),
        ({"input_gate": torch.zeros(2, 4)}, r"input_gate has shape \(2, 4\)"),
    ],
)
def test_bad_arguments(change, words):
    given = {"conv_state": torch.zeros(2, 4, 4), "num_accepted_tokens": torch.tensor([1, 1]), **change}
    with pytest.raises(ht.HalotileError, match=words):
        causal_conv1d_update(torch.zeros(2, 4, 3), weight=torch.zeros(4, 3), **given)


@each_place
def test_each_request_of_the_example_equals_its_own_convolution(place):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/models/serving.py"))
    torch.manual_seed(0)
    weight = Maker(place).floats(example["CHANNELS"], example["TAPS"])
    engine, requests = example["Engine"](weight), example["make_requests"](12, weight)
    with running(place):
        engine.serve(requests)
    assert engine.rejected
    assert max(request.prompt for request in requests) > example["CHUNK"]
    for request in requests:
        assert_close(torch.stack(request.outputs), example["alone"](request, weight).cpu(), F32)
