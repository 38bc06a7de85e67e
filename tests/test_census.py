import contextlib
import json
from collections import Counter

import pytest
import torch
from typer.testing import CliRunner

from halotile.bench import compiling, suite, timing
from halotile.bench.census import (
    cases,
    contenders,
    exact_sums,
    layers,
    planning,
    reference,
    report,
    spatial_layers,
)
from halotile.bench.census.cases import Case
from halotile.bench.census.layer import Layer
from halotile.bench.census.measuring import Outcome, Timed, measure
from halotile.bench.census.summary import summaries
from halotile.bench.model import WrongResultError
from halotile.cli import app
from halotile.errors import ArgumentValueError
from halotile.runtime import cache, nvrtc
from halotile.runtime.device import EMULATOR
from halotile.runtime.gpus import find_gpu
from halotile.runtime.sources import KernelSource

PLAIN = Layer(2, 40, 6, 5, "BDL", "float32", "float32")
SMALL = [
    PLAIN,
    PLAIN._replace(layout="BLD", taps=4, stride=2, activation="silu"),
    PLAIN._replace(dtype="bfloat16", multiplier=2, activation="silu"),
    PLAIN._replace(dtype="float16", weight_dtype="float16", layout="BLD", dilation=3),
    PLAIN._replace(stride=2, transposed=True, fixed=True),
]
IMAGE = Layer(2, (9, 8), 6, (3, 4), "NCHW", "float32", "float32")
VOLUME = Layer(2, (3, 6, 5), 4, (3, 3, 3), "NDHWC", "bfloat16", "float32")
SPATIAL = [
    IMAGE._replace(stride=2, activation="relu6"),
    IMAGE._replace(layout="NHWC", taps=(7, 5), dilation=2, multiplier=2, activation="gelu"),
    IMAGE._replace(layout="NHWC", stride=2, transposed=True),
    VOLUME._replace(activation="relu"),
    VOLUME._replace(layout="NCDHW", taps=(4, 4, 4), stride=2, transposed=True),
]


def test_a_seed_always_draws_the_same_layers():
    assert len(layers.draw(0)) == 48
    assert layers.draw(7) == layers.draw(7, 60)[:48] != layers.draw(8)
    assert layers.draw(0)[1] == Layer(699, 500, 144, 33, "BLD", "bfloat16", "bfloat16", multiplier=2)


def test_the_draw_has_the_stated_shares():
    drawn = layers.draw(1, 4000)

    def shares(field, among=drawn):
        counts = Counter(getattr(layer, field) for layer in among)
        return pytest.approx({value: count / len(among) for value, count in counts.items()}, abs=0.025)

    once = (2, 5, 9, 13, 15, 17, 24, 31, 33, 51, 63, 65, 127)
    assert shares("taps") == dict.fromkeys(once, 1 / 19) | dict.fromkeys((3, 4, 7), 2 / 19)
    assert shares("channels") == dict.fromkeys(
        (24, 80, 96, 144, 256, 384, 512, 768, 1000, 1536, 4096), 1 / 11
    )
    assert shares("length") == dict.fromkeys((49, 100, 197, 500, 1000, 3001, 16000), 1 / 7)
    assert shares("dtype") == dict.fromkeys(("float16", "bfloat16", "float32"), 1 / 3)
    halves = [layer for layer in drawn if layer.dtype == "float16"]
    assert shares("weight_dtype", halves) == {"float16": 3 / 4, "float32": 1 / 4}
    assert shares("layout") == {"BDL": 1 / 2, "BLD": 1 / 2}
    assert shares("activation") == {None: 2 / 3, "silu": 1 / 3}
    assert shares("stride") == {1: 7 / 8, 2: 1 / 8}
    assert shares("multiplier") == {1: 7 / 8, 2: 1 / 8}
    assert shares("dilation") == {1: 7 / 8} | dict.fromkeys((2, 3, 8), 1 / 24)
    for layer in drawn:
        assert (layer.stride > 1) + (layer.dilation > 1) + (layer.multiplier > 1) <= 1
        assert 65e6 < layer.input_bytes < 135e6 or (layer.batch == 1 and layer.input_bytes > 100e6)


def test_the_cpu_gets_the_same_layers_smaller():
    for large, small in zip(layers.draw(2, 300), layers.draw_for_cpu(2, 300), strict=True):
        assert small == large._replace(
            batch=small.batch, length=small.length, dtype="float32", weight_dtype="float32"
        )
        assert 5e6 < small.input_bytes < 11e6
        assert (small.length < large.length) == (4 * large.channels * large.length > 8e6)


@pytest.mark.parametrize(
    ("name", "forward", "training"),
    [
        ("quartznet-first", 54, 144),
        ("quartznet-last", 37, 93),
        ("citrinet", 37, 93),
        ("bigvgan-down", 52, 140),
        ("moderntcn", 53, 134),
        ("eeg-bank", 70, 147),
        ("hyena-medium", 47, 117),
        ("dilated-silu", 92, 229),
        ("short-rows", 69, 174),
    ],
)
def test_the_least_traffic_matches_copies_timed_on_an_h100(name, forward, training):
    times = [cases.least_traffic(layers.REAL_LAYERS[name], work) / 2.89e6 for work in cases.WORKS]
    assert times == pytest.approx([forward, training], rel=0.03)


@pytest.mark.parametrize(
    ("name", "forward", "training"),
    [("mobilenet-stride", 130, 365), ("sana", 124, 311), ("image-loss", 135, 337), ("x3d", 117, 293)],
)
def test_real_images_and_volumes_come_in_both_orders(name, forward, training):
    first, last = suite.select_census("census", [f"{name}-first", f"{name}-last"], None)
    assert first.layer.is_channels_first
    assert first.layer._replace(layout=last.layer.layout) == last.layer != first.layer
    times = [cases.least_traffic(last.layer, work) / 2.95e6 for work in cases.WORKS]
    assert times == pytest.approx([forward, training], rel=0.03)


@pytest.mark.parametrize("rank", [2, 3])
def test_images_and_volumes_are_drawn_widely_and_alike_for_the_cpu(rank):
    drawn = spatial_layers.draw(1, rank, 400)
    assert (
        spatial_layers.draw(1, rank) == drawn[: spatial_layers.COUNTS[rank]] != spatial_layers.draw(2, rank)
    )
    for field in ("layout", "stride", "multiplier", "transposed"):
        assert len({getattr(layer, field) for layer in drawn}) == 2
    assert {3, 54, 96, 672} < {layer.channels for layer in drawn}
    assert max(layer.filter_size for layer in drawn) == {2: 31**2, 3: 7**3}[rank]
    for large, small in zip(drawn, spatial_layers.draw_for_cpu(1, rank, 400), strict=True):
        assert (small.sides, small.taps, small.options) == (large.sides, large.taps, large.options)
        assert 5e6 < (small.output_bytes if small.transposed else small.input_bytes) < 11e6


@pytest.mark.parametrize("layer", [*SMALL[1:], *SPATIAL, IMAGE._replace(taps=(23, 3))], ids=str)
def test_both_roads_to_the_exact_sums_agree(layer, monkeypatch):
    (given,) = contenders.random_operands(layer, "cpu")
    x, dy = (layer.to_channels_first(tensor).double() for tensor in (given.x, given.dy))
    found = []
    for most in (0, 10**6):
        monkeypatch.setattr(exact_sums, "_MOST_TAPS_WITHOUT_FFT", most)
        sums = exact_sums.Convolution(layer, x, given.weight.double())
        found.append([sums.y, sums.dx(dy), sums.dweight(dy)])
    torch.testing.assert_close(*found, rtol=0, atol=1e-12)


def test_only_float32_is_bound_by_arithmetic():
    layer = Layer(10, 1000, 100, 33, "BDL", "float32", "float32", stride=2, multiplier=4)
    assert [cases.least_arithmetic(layer, work) for work in cases.WORKS] == [2, 6]
    assert cases.least_arithmetic(layer._replace(dtype="float16"), "training") == 0


def correct_results(layer):
    """torch's, in float64, rounded once."""
    (given,) = contenders.random_operands(layer, "cpu")
    wide = contenders.Operands(*(None if tensor is None else tensor.double() for tensor in given))
    found = contenders.training(contenders.by_torch, layer, wide)
    return given, [own.to(like.dtype) for own, like in zip(found, (given.dy, *given), strict=False)]


@pytest.mark.parametrize("layer", [*SMALL, *SPATIAL], ids=str)
def test_the_check_finds_one_wrong_element(layer, monkeypatch):
    monkeypatch.setattr(reference, "_CHUNK_ELEMENTS", 400)
    given, found = correct_results(layer)
    reference.check(layer, given, found)
    for name, result in zip(("y", "dx", "dweight", "dbias"), found, strict=False):
        last = (-1,) * result.ndim
        channel = (layer.channels if name == "dx" else layer.filters) - 1
        right = result[last].item()
        for wrong in (right + (0.01 if layer.dtype == "float32" else 0.7), torch.nan, torch.inf):
            result[last] = wrong
            with pytest.raises(WrongResultError, match=f"^{name} is wrong in 1 .*channel {channel}"):
                reference.check(layer, given, found)
        result[last] = right
    with pytest.raises(WrongResultError, match=r"y is torch\.float64"):
        reference.check(layer, given, [found[0].double()])


def test_a_long_sum_may_round_its_terms_but_not_lose_them():
    layer = Layer(50, 2000, 2, 3, "BDL", "bfloat16", "float32", activation="silu")
    given, _ = correct_results(layer)
    wide = contenders.Operands(*(tensor.float() for tensor in given))
    linear = layer._replace(activation=None)
    sums = contenders.forward(contenders.by_torch, linear, wide).requires_grad_()
    y = torch.nn.functional.silu(sums)
    rounded = torch.autograd.grad(y, sums, wide.dy)[0].bfloat16().float()

    def results():
        return contenders.training(contenders.by_torch, linear, wide._replace(dy=rounded))[1:]

    dx, *sums_of_all = results()
    reference.check(layer, given, [y.detach().bfloat16(), dx.bfloat16(), *sums_of_all])
    rounded[-1] = 0
    with pytest.raises(WrongResultError, match="dweight"):
        reference.check(layer, given, [y.detach().bfloat16(), dx.bfloat16(), *results()[1:]])


@pytest.mark.parametrize("layer", SMALL[:2], ids=str)
def test_conv2d_computes_the_same_layer(layer):
    (given,) = contenders.random_operands(layer, "cpu")
    reference.check(layer, given, contenders.training(contenders.as_image, layer, given))


class Recorder:
    """A device that notes kernels and runs nothing."""

    def __init__(self):
        self.gpu, self.kernels = find_gpu("h100"), []

    def allocate(self, size):
        return type("Memory", (), {"pointer": 256})

    def compile(self, launch):
        return lambda pointers, stream: self.kernels.append(launch.kernel)

    def synchronize(self, stream):
        pass

    def watch(self, *arrays):
        return contextlib.nullcontext()


SHORTENED = [layer._replace(length=min(layer.length, 200)) for layer in layers.draw(3, 3, input_bytes=1)]


@pytest.mark.parametrize("layer", [*SMALL, *SHORTENED, *SPATIAL], ids=str)
def test_the_kernels_planned_ahead_are_those_launched(layer):
    recorder = Recorder()
    token = EMULATOR.set(recorder)
    try:
        contenders.training(contenders.halotile, layer, *contenders.random_operands(layer, "cpu"))
    finally:
        EMULATOR.reset(token)
    assert recorder.kernels == planning.kernels(layer, recorder.gpu)


def test_workers_fill_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HALOTILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling.cores, "usable", lambda: 1)
    monkeypatch.setattr(nvrtc, "_compile", lambda *_: pytest.fail("compiled in the caller's process"))
    unit = ("idle<1>", "idle<2>")
    kernels = [
        KernelSource("a.cu", "template <int> __global__ void idle() {}", own, unit=unit) for own in unit
    ]
    assert compiling.compile_all(kernels, "sm_90") == cache.usage()[0] == 1
    assert nvrtc.compile_cached(kernels[1], "sm_90").code


def outcome(name, time, peer, device="gpu", layer=PLAIN, own_targets=None):
    timed = Timed(time, floor=10, peers={"F.conv1d": peer} if peer else {}, kernels=[f"kernel_of_{name}"])
    return Outcome(
        Case(name, device, layer, name.startswith("drawn"), own_targets), dict.fromkeys(cases.WORKS, timed)
    )


def figures(summary):
    return {figure.name: (round(figure.value, 6), figure.met, figure.row) for figure in summary.figures}


def test_real_layers_count_in_the_worst_case_and_not_in_the_mean():
    outcomes = [
        outcome("drawn-0", 10, 80),
        outcome("drawn-1", 22.5, 45),
        outcome("real", 40, 50),
        outcome("up", 12, None, layer=SMALL[-1], own_targets=(1.15, 1.3)),
        Outcome(Case("broken", "gpu", PLAIN, True), {}, "y is wrong"),
    ]
    forward, training = summaries(outcomes)
    assert figures(forward) == {
        "mean over the floor": (1.5, False, None),
        "worst over the floor": (4, False, "real"),
        "mean speed-up": (4, None, None),
        "least speed-up": (1.25, False, "real"),
    }
    assert [figure.met for figure in training.figures] == [True, True, None, False]
    assert [(own.row, own.met) for own in forward.own_targets + training.own_targets] == [
        ("up", False),
        ("up", True),
    ]
    assert (forward.too_slow, forward.worst) == (["real", "up"], ["real", "drawn-1", "up", "drawn-0"])
    assert "kernel_of_real" in report.text(0, outcomes)


def test_each_rank_is_judged_by_itself():
    outcomes = [outcome("drawn-0", 90, 100), outcome("drawn2d-0", 90, 100, layer=IMAGE)]
    assert [(s.rank, s.too_slow) for s in summaries(outcomes)[::2]] == [(1, ["drawn-0"]), (2, [])]


def test_ranks_and_patterns_choose_rows():
    def count(names, ranks, group="census"):
        return len(suite.select_census(group, names, None, ranks))

    assert [count(["gpu"], ranks) for ranks in ([], [2], [3], [3, 2])] == [58, 28 + 32, 6 + 16, 82]
    assert [count(["convnext*"], []), count(["*-last"], [3]), count(["gpu"], [], None)] == [8, 3, 58 + 34]
    with pytest.raises(ArgumentValueError, match="leave --rank out"):
        count(["x3d-last"], [2])
    with pytest.raises(ArgumentValueError, match="--rank"):
        count([], [2], "signal")


def test_the_cpu_is_judged_against_torch():
    forward, training = summaries([outcome("drawn-0", 10, 9, "cpu"), outcome("drawn-1", 10, 100, "cpu")])
    assert figures(forward) == {"mean speed-up": (3, True, None), "least speed-up": (0.9, True, "drawn-0")}
    assert (forward.too_slow, training.too_slow) == ([], ["drawn-0"])


def test_only_the_census_takes_a_seed():
    assert suite.select_census("census", [], None) == cases.cases(0)
    assert [len(suite.select_census("census", [only], 5)) for only in ("gpu", "cpu", "citrinet")] == [
        58,
        52,
        1,
    ]
    own = [case.name for rank in cases.RANKS for case in cases.cases(0, rank)]
    names = own + [row.name for _, row in suite.select(None, [])]
    assert all(names.count(name) == 1 for name in own)
    with pytest.raises(ArgumentValueError, match="--seed"):
        suite.select_census("signal", [], 0)


def test_a_wrong_row_fails_the_command_and_spares_the_others(monkeypatch, tmp_path):
    def wrong_if_strided(layer, *tensors):
        return contenders.by_torch(layer, *tensors) * layer.stride

    monkeypatch.setattr(
        suite, "cases", lambda seed, rank: [Case("bad", "cpu", SMALL[1]), Case("good", "cpu", PLAIN)]
    )
    monkeypatch.setattr(contenders, "halotile", wrong_if_strided)
    monkeypatch.setattr(timing, "time_wall", lambda call, seconds: 1.0)
    done = CliRunner().invoke(
        app, ["bench", "census", "--rank", "1", "--json", "--plot", str(tmp_path / "census.png")]
    )
    assert isinstance(done.exception, WrongResultError)
    assert "bad (" in str(done.exception)
    bad, good = json.loads(done.stdout)["census"]["rows"]
    assert bad["failure"].startswith("y is wrong")
    assert good["training"]["peers"] == {"F.conv1d": 1, "conv2d": 1}
    assert (tmp_path / "census.png").stat().st_size


@pytest.mark.gpu
@pytest.mark.parametrize("layer", SMALL[2::2], ids=str)
def test_a_row_runs_in_a_graph(layer, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # So that it is put back afterwards.
    found = measure(Case("small", "gpu", layer._replace(batch=64, length=1000, channels=256)))
    assert found.failure is None
    assert all(timed.kernels and timed.peers for timed in found.times.values())
