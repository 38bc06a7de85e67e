"""The road of a call: repeats, torch's private names, explanations and structs."""

import ast
import collections
import ctypes
from pathlib import Path

import numpy as np
import pytest
import torch
from support.gradients import causal, random, running

import halotile as ht
from halotile import te
from halotile.primitives import calls
from halotile.primitives.primitive import BY_NAME
from halotile.runtime import sources
from halotile.runtime.frameworks import torch_private
from halotile.runtime.structs import Struct
from halotile.torch import causal_conv1d_fn, causal_conv1d_update


@pytest.fixture
def viewed(monkeypatch):
    """How often each primitive's arrays were looked at in full, from an empty cache."""
    counts, original = collections.Counter(), calls.Request._views

    def counting(request, *arguments, **keywords):
        counts[request.primitive.name] += 1
        return original(request, *arguments, **keywords)

    monkeypatch.setattr(calls.Request, "_views", counting)
    for primitive in BY_NAME.values():
        monkeypatch.setattr(primitive, "cache", calls.Cache())
    return counts


def train_and_decode(place, steps=3):
    """Each step has new values at new addresses."""
    weight, state = random(8, 4).to(place).requires_grad_(), torch.zeros(2, 8, 3, device=place)
    for step in range(steps):
        x, dy = (random(2, 8, 24) + step).to(place).requires_grad_(), (random(2, 8, 24) * step).to(place)
        y = causal_conv1d_fn(x, weight, activation="silu")
        wide = [own.detach().cpu().double().requires_grad_() for own in (x, weight)]
        expected = causal(*wide, activation="silu")[0]
        torch.testing.assert_close(
            [own.cpu().double() for own in (y, *torch.autograd.grad(y, (x, weight), dy))],
            [expected, *torch.autograd.grad(expected, wide, dy.cpu().double())],
            rtol=1e-4,
            atol=1e-4,
        )
        token = x.detach()[..., :1].clone()
        decoded, after = causal(token.cpu().double(), wide[1].detach(), states=state.cpu().double())
        y = causal_conv1d_update(token, state, weight.detach())
        torch.testing.assert_close([y.cpu(), state.cpu()], [decoded.float(), after.float()])


@pytest.mark.parametrize("place", ["cpu", "emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_repeated_calls_go_straight_to_their_launches(viewed, place):
    with running(place) as emulation:
        train_and_decode("cuda" if place == "cuda" else "cpu")
    assert viewed == {"convolve": 1, "convolve_backward": 1, "update": 1}
    assert emulation is None or (emulation.launches, emulation.findings) == (12, [])


@pytest.mark.parametrize(("name", "stand_in"), [("TensorGuards", None), ("_KNOWS_STATES", False)])
def test_without_a_private_name_of_torch(viewed, monkeypatch, name, stand_in):
    monkeypatch.setattr(torch_private, name, stand_in)
    train_and_decode("cpu", steps=2)
    x, weight = random(3, 4, 9), random(4, 1, 2)
    layers = ht.depthwise_conv1d, lambda x, w: torch.conv1d(x, w, groups=4)
    torch.testing.assert_close(*(torch.func.jacfwd(layer, 1)(x, weight) for layer in layers))
    assert name != "TensorGuards" or viewed["update"] == 2


def test_a_repeat_may_take_one_tensor_twice(viewed):
    for step in range(3):
        x = random(9) + step
        torch.testing.assert_close(ht.signal.correlate(x, x, "valid"), x.square().sum()[None])
    assert viewed == {"correlate": 1}


def test_a_repeat_with_no_results_runs_once():
    given = te.placeholder((8,), name="given")
    twice = te.compute((8,), lambda i: 2 * given[i], name="twice")
    function = te.build(te.create_schedule(twice.op), [given, twice], "llvm")
    x, y = np.ones(8, np.float32), np.full(8, np.nan, np.float32)
    for _ in range(3):
        assert str(ht.explain(function, x, y)).count("te function") == 1
    assert (y == 2).all()


def test_a_missing_private_name_is_found_to_be_missing(monkeypatch):
    assert torch_private._KNOWS_STATES
    assert torch_private._find("_C._no_such.name") is torch_private._variable("autograd", "_no_such") is None
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: type("Stream", (), {"cuda_stream": 7 + device})
    )
    assert torch_private._stream_by_public_call(1) == 8


def test_a_repeat_still_checks_overlap_and_alignment():
    room, weight = np.ones(200, np.float32), np.ones((2, 3), np.float32)
    x = room[:40].reshape(1, 2, 20)
    with ht.emulate() as emulation:
        for start in (100, 104, 101):
            assert (ht.depthwise_conv1d(x, weight, out=room[start:][:36].reshape(1, 2, 18)) == 3).all()
        with pytest.raises(ValueError, match="shares memory"):
            ht.depthwise_conv1d(x, weight, out=room[36:72].reshape(1, 2, 18))
    assert emulation.findings == []


def test_explain_names_launches_and_reasons():
    x, weight = random(2, 8, 64).requires_grad_(), random(8, 4).requires_grad_()
    with ht.emulate("h100"):
        told = ht.explain(
            lambda padding: ht.depthwise_conv1d(x, weight, padding=padding).sum().backward(), padding=3
        )
    names = [launch.kernel.partition("<")[0] for launch in told.launches]
    assert (names[0], names[-2:]) == ("rows_window", ["backward_rows", "add_parts"])
    assert all(len(own.grid) == len(own.block) == 3 and own.shared >= 0 for own in told.launches)
    assert told.scratch >= 2 * 8 * 5 * 4
    assert "chose rows_window: estimated at" in str(told)
    on_cpu = ht.explain(ht.signal.correlate, np.ones(9), np.ones(3))
    assert (on_cpu.launches, "on the CPU" in str(on_cpu)) == ([], True)
    assert "No halotile operation" in str(ht.explain(int))


def test_a_struct_is_read_from_its_header_and_filled_by_name(monkeypatch):
    header = "constexpr int N = 3;\nstruct A {\n int a, b[N]; // Note; more\n int f() { return a; }\n double c; T d; };"
    monkeypatch.setattr(sources, "read", lambda file: header)
    struct = Struct("a.cuh", "A", T=ctypes.c_int16)
    assert [getattr(struct.type, name).offset for name in "abcd"] == [0, 4, 16, 24]
    assert struct(d=1, c=0.5, b=(1, 2, 3), a=4).b[2] == 3
    with pytest.raises(TypeError, match="has the members"):
        struct(a=1, c=2.0, d=3)


ABOVE = {
    "runtime": ("primitives", "ops", "te", "torch", "check", "bench"),
    "primitives": ("ops", "te", "torch", "check", "bench"),
    "te": ("ops", "torch", "bench"),
    "ops": ("torch", "check", "bench"),
}


@pytest.mark.parametrize("layer", ABOVE)
def test_no_import_points_up(layer):
    found = set()
    for path in (Path(ht.__file__).parent / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names]
                found |= {(name.split(".")[1], path.name) for name in names if name.startswith("halotile.")}
    assert found
    assert {pair for pair in found if pair[0] in ABOVE[layer]} == set()
