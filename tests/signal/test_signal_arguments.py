"""Arguments, types, memory bounds and the choice of kernels."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.plans import dense, plan_for
from support.signal import full, noise

import halotile as ht
from halotile.ops.signal import problem
from halotile.ops.signal.primitive import CORRELATE
from halotile.runtime import dtypes
from halotile.runtime.gpus import find_gpu

EXAMPLES = Path(__file__).parents[2] / "examples" / "correlation"


def plan_of(length, taps, mode="valid"):
    options = problem.Options(False, mode, "auto", None, None, False, None, "numpy")
    return plan_for(
        find_gpu("h100"), CORRELATE, options, *(dense([n], dtypes.FLOAT32) for n in (length, taps))
    )


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(("length", "taps"), [(7, 4), (8, 3), (4, 7), (3, 8), (5, 5), (6, 1)])
def test_lags_name_the_outputs(mode, length, taps):
    a, b, lags = noise(length), noise(taps, seed=1), ht.signal.correlation_lags(length, taps, mode)
    assert (abs(ht.signal.correlate(a, b, mode) - full(a, b)[lags + taps - 1]) < 1e-5).all()


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        ("float32", "float64", {}, "float64"),
        ("int32", "float32", {}, "float64"),
        ("float16", "float16", {}, "float16"),
        ("complex64", "float64", {}, "complex128"),
        ("bool", "uint8", {}, "int64"),
        ("int16", "int16", {"normalize": True}, "float64"),
        ("float64", "int64", {"dtype": np.float32}, "float32"),
    ],
)
def test_result_types(a, b, options, expected):
    result = ht.signal.correlate(np.array([1, 0, 1], a), np.array([1, 0], b), "valid", **options)
    assert result.dtype == expected
    assert (abs(result - [1, -1 if "normalize" in options else 0]) < 1e-12).all()


def test_frameworks_keep_their_kind(framework):
    x, h = noise(30000), noise(5000)
    result = framework.get(ht.signal.convolve(framework.put(x), framework.put(h)))
    assert (abs(result - full(x, h[::-1])) < 1e-3).all()


def test_torch_promotes_its_own_way_and_conjugates_lazily():
    torch = pytest.importorskip("torch")
    assert ht.signal.convolve(torch.arange(3), torch.ones(2)).dtype is torch.float32
    z = torch.tensor([1j, 2])
    assert [ht.signal.convolve(v, torch.ones(1)).tolist() for v in (z, z.conj())] == [[1j, 2], [-1j, 2]]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"in1": np.ones((2, 5))}, ValueError, "same dimensionality"),
        ({"in2": []}, ValueError, "at least one sample"),
        ({"in2": 3.0}, ValueError, "scalar"),
        ({"in1": np.ones((2, 5)), "in2": np.ones((3, 2)), "axis": 1}, ValueError, "must broadcast"),
        ({"axis": 1}, ValueError, "out of range"),
        ({"mode": "circular"}, ValueError, "'full', 'same' or 'valid'"),
        ({"method": "fast"}, ValueError, "'auto', 'direct' or 'fft'"),
        ({"lags": (3, 2)}, ValueError, "lo <= hi"),
        ({"lags": 3}, TypeError, "pair"),
        ({"lags": (-(2**47), 2**47)}, ValueError, "bytes"),
        ({"dtype": "int64"}, TypeError, "can't hold"),
        ({"dtype": "text"}, TypeError, "not one of"),
        ({"out": np.ones(3)}, ValueError, "result's shape"),
    ],
)
def test_bad_arguments(change, error, words):
    with pytest.raises(error, match=words) as caught:
        ht.signal.correlate(**{"in1": np.ones(5), "in2": np.ones(2), **change})
    assert isinstance(caught.value, ht.HalotileError)


def test_scratch_is_bounded_and_lengths_share_kernels():
    rng, programs = np.random.default_rng(0), set()
    sizes = [sorted(map(int, 10 ** rng.uniform(0, 7.5, 2)), reverse=True) for _ in range(500)]
    for length, taps in [*sizes, *((2**n + d, 2**n + d) for n in range(12, 25) for d in (-5, 0, 1))]:
        for mode in ("valid", "full"):
            plan = plan_of(length, taps, mode)
            assert plan.scratch <= (10**6 if taps <= 2047 else max(16 * (length + taps), 10**6)), (
                length,
                taps,
                mode,
            )
            programs |= {launch.kernel.unit for launch, _ in plan.steps}
    assert len(programs) <= 18


@pytest.mark.gpu
@pytest.mark.huge
@pytest.mark.parametrize("taps", [3, 40, 300, 5000])
def test_past_32_bits_in_a_graph(taps):
    torch = pytest.importorskip("torch")
    x, h = torch.randn(2**32 + 20000, device="cuda"), torch.randn(taps, device="cuda")
    y = ht.signal.correlate(x, h, "valid").fill_(torch.nan)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ht.signal.correlate(x, h, "valid", out=y)
    graph.replay()
    assert not y.sum().isnan()
    for start in (0, 2**31 - 10000, 2**32 - 10000):
        expected = np.correlate(*(v.double().cpu().numpy() for v in (x[start:][:30000], h)))
        assert (abs(y[start:][: len(expected)].cpu().numpy() - expected) < 1e-3).all()
    del x, y, graph
    torch.cuda.empty_cache()


def test_plain_example_is_clean_and_right():
    x, h, y = noise(1000), noise(33), np.full(968, np.nan, np.float32)
    report = ht.check.run_function(EXAMPLES / "solve.cu", "solve", [x, h, ht.check.Output(y), 1000, 33])
    assert report.findings == []
    assert (abs(y - full(x, h)[32:-32]) < 1e-4).all()


def test_matched_filter_example(tmp_path):
    command = [sys.executable, EXAMPLES / "matched_filter.py", tmp_path / "plot.png"]
    plain, normalized = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert (
        300
        < int(plain.split("sample ")[1].split(",")[0])
        < 450
        < int(normalized.split("sample ")[1].split(",")[0])
    )
    assert (tmp_path / "plot.png").exists()
