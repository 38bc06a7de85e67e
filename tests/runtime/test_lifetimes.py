"""Memory outlives the work that is queued on it. Each test frees something early, and lets others take its place."""

import gc

import numpy as np
import pytest

import halotile as ht

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_an_operand_of_another_framework(torch, cupy):
    x = torch.ones(3, 32, 999, device="cuda")
    ht.depthwise_conv1d(x, cupy.full((32, 5), 2, "f4"))
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(2 * 10**8)
        results = [ht.depthwise_conv1d(x, cupy.full((32, 5), value, "f4")) for value in range(6)]
    torch.cuda.synchronize()
    assert [y.unique().tolist() for y in results] == [[5 * value] for value in range(6)]


def test_the_filters_of_a_bank_that_is_dropped(torch):
    images = torch.ones(1, 2, 9, 9, device="cuda")
    ht.RandomConv2d.from_weights(np.ones((40, 2, 3, 3)))(images)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(2 * 10**8)
        results = [ht.RandomConv2d.from_weights(np.full((40, 2, 3, 3), n))(images) for n in (3, 5, 7)]
    others = [torch.full((40, 2, 3, 3), torch.nan, device="cuda") for _ in range(32)]
    torch.cuda.synchronize()
    assert [y.unique().tolist() for y in results] == [[54], [90], [126]]
    assert all(other.isnan().all() for other in others)


def test_a_bank_first_called_inside_a_graph(torch):
    images, graph = torch.ones(1, 2, 9, 9, device="cuda"), torch.cuda.CUDAGraph()
    bank = ht.RandomConv2d.from_weights(np.full((24, 2, 2, 2), 3))
    with torch.cuda.graph(graph):
        y = bank(images)
    assert bank(images).unique().tolist() == [24]
    del bank
    gc.collect()
    ht.RandomConv2d.from_weights(np.full((24, 2, 2, 2), 5))(images.mul_(2))
    graph.replay()
    assert y.unique().tolist() == [48]


def test_the_scratch_memory_of_a_cupy_graph(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        a, b = (cupy.arange(n, dtype="f4") % 7 for n in (200_000, 7001))
        expected = ht.signal.convolve(a, b, method="fft")
        y = cupy.full_like(expected, cupy.nan)
        stream.synchronize()
        stream.begin_capture()
        ht.signal.convolve(a, b, method="fft", out=y)
        graph = stream.end_capture()
        others = [cupy.ones(2**power, "u1") for power in [*range(23, 8, -1)] * 2]
        graph.launch()
        assert (y == expected).all()
        assert all((other == 1).all() for other in others)
