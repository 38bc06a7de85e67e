"""What only a real GPU can show: streams, graphs, allocators and sizes past 32 bits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import backends
from support.depthwise import assert_matches, operands

import halotile as ht

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


def on_gpu(*arrays):
    return [torch.from_numpy(array).cuda() for array in arrays]


def test_runs_on_the_current_torch_stream_without_waiting():
    host = operands((2, 16, 500), 4, "float32")
    source, weight, bias = on_gpu(*host)
    x = torch.zeros_like(source)
    with torch.cuda.stream(torch.cuda.Stream()):
        ht.depthwise_conv1d(x, weight, bias)
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)
        x.copy_(source)
        result = ht.depthwise_conv1d(x, weight, bias)
        assert not torch.cuda.current_stream().query()
        assert_matches(result.cpu().numpy(), *host)


def test_cupy_work_is_captured_on_the_current_stream():
    cupy = pytest.importorskip("cupy")
    host = operands((2, 16, 500), 4, "float32")
    source, weight, bias = map(cupy.asarray, host)
    x = cupy.zeros_like(source)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        ht.depthwise_conv1d(x, weight, bias)  # Leaves a block in the stream's pool.
        stream.begin_capture()
        result = ht.depthwise_conv1d(x, weight, bias)
        graph = stream.end_capture()
        x[...] = source
        graph.launch()
        assert_matches(result.get(), *host)


@pytest.mark.parametrize("taps", [6, 47])
def test_first_call_inside_a_cuda_graph(taps):
    host = operands((2, 16, 500), taps, "float16")
    source, weight, bias = on_gpu(*host)
    x, graph = torch.zeros_like(source), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ht.depthwise_conv1d(x, weight, bias, padding=5, activation="silu")
    x.copy_(source)
    graph.replay()
    assert_matches(result.cpu().numpy(), *host, padding=5, activation="silu")


def test_no_memory_beyond_the_result():
    wide = torch.randn(4, 999, 515, device="cuda", dtype=torch.bfloat16)
    weight = torch.randn(31, 257, device="cuda").T
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    ht.depthwise_conv1d(wide[:, :, 1:258], weight, padding="same", layout="BLD")
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1


def test_threads_that_have_no_context_yet():
    hosts = [operands((2, 16, 300), 4, "float32", seed=seed) for seed in range(8)]
    inputs = [on_gpu(*host) for host in hosts]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda arrays: [ht.depthwise_conv1d(*arrays) for _ in range(50)], inputs))
    for host, repeats in zip(hosts, results, strict=True):
        assert_matches(repeats[0].cpu().numpy(), *host)
        assert all(torch.equal(repeats[0], other) for other in repeats)


def test_weights_from_another_framework():
    x, weight, bias = operands((2, 16, 300), 4, "float32")
    weight_there, bias_there = backends.get("cupy-cuda").put(weight), backends.get("jax-cuda").put(bias)
    result = ht.depthwise_conv1d(*on_gpu(x), weight_there, bias_there)
    assert_matches(result.cpu().numpy(), x, weight, bias)


def test_mixed_devices_are_refused():
    x, weight, _ = operands((2, 16, 30), 4, "float32")
    with pytest.raises(ht.ArgumentValueError, match="weight is on cpu but x is on cuda:0"):
        ht.depthwise_conv1d(*on_gpu(x), weight)


@pytest.mark.huge
@pytest.mark.parametrize(
    ("shape", "layout", "taps", "stride"),
    [
        ((3, 1031, 1_400_003), "BDL", 4, 1),
        ((3, 1031, 1_400_003), "BDL", 33, 1),
        ((1, 1032, 4_200_001), "BLD", 4, 1),
        ((1, 1032, 4_200_001), "BLD", 33, 1),
        ((1, 1, 2**32 + 77), "BDL", 3, 1),
        ((1, 1, 2**32 + 77), "BDL", 33, 1),
        ((3, 1031, 1_400_003), "BDL", 3, 9),
    ],
)
def test_more_than_four_billion_elements(shape, layout, taps, stride):
    """Small integers make every sum exact, so that each element can be compared on the GPU."""
    batch, channels, length = shape
    named = shape if layout == "BDL" else (batch, length, channels)
    x = torch.empty(named, dtype=torch.float16, device="cuda").random_(-3, 4)
    weight = torch.empty(channels, taps, dtype=torch.float16, device="cuda").random_(-3, 4)
    out_length = (length - taps) // stride + 1
    out_shape = (batch, channels, out_length) if layout == "BDL" else (batch, out_length, channels)
    y = torch.full(out_shape, np.nan, dtype=torch.float16, device="cuda")
    ht.depthwise_conv1d(x, weight, stride=stride, layout=layout, out=y)
    if layout == "BLD":
        x, y = x.transpose(1, 2), y.transpose(1, 2)
    step = 2**27 // (batch * channels * stride)
    for start in range(0, out_length, step):
        actual = y[:, :, start : start + step]
        count = actual.shape[2]
        inputs = x[:, :, start * stride : (start + count) * stride + taps].double()
        expected = torch.zeros_like(actual, dtype=torch.float64)
        for k in range(taps):
            expected.addcmul_(inputs[:, :, k::stride][:, :, :count], weight[:, k, None].double())
        assert torch.equal(actual.double(), expected)
    del x, y, actual, inputs, expected
    torch.cuda.empty_cache()
