"""Resampling's arguments, frameworks, gradients and plans."""

import numpy as np
import pytest
import scipy.signal
import torch
from support.gradients import PLACES, moved, running
from support.plans import dense, plan_for

import halotile as ht
from halotile.ops.resample.background import STATISTICS
from halotile.ops.resample.extension import MODES
from halotile.ops.resample.options import Options
from halotile.ops.resample.primitives import RESAMPLE
from halotile.runtime.dtypes import FLOAT32
from halotile.runtime.gpus import KNOWN_GPUS
from halotile.signal import resample_poly, upfirdn

X = np.random.default_rng(0).standard_normal((3, 40)).astype(np.float32)
H = np.random.default_rng(1).standard_normal(9).astype(np.float32)


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def assert_like(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("kind", ["list", "numpy", "own"])
def test_a_filter_from_the_host_goes_with_any_signal(framework, kind):
    host = H.tolist() if kind == "list" else H
    h, x = framework.put(H) if kind == "own" else host, framework.put(X)
    assert_like(framework.get(upfirdn(h, x, 2, 3)), scipy.signal.upfirdn(host, X, 2, 3))
    assert_like(framework.get(resample_poly(x, 4, 6, 1, h)), scipy.signal.resample_poly(X, 4, 6, 1, host))


@pytest.mark.parametrize("padtype", STATISTICS)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_each_framework_finds_the_background(framework, padtype, dtype):
    x = (10 * X).astype(dtype)
    found = framework.get(resample_poly(framework.put(x), 3, 2, -1, padtype=padtype))
    assert_like(found / 10, scipy.signal.resample_poly(x, 3, 2, -1, padtype=padtype) / 10)


def test_equal_rates_give_a_copy(framework):
    x = framework.put(np.arange(5))
    y = resample_poly(x, 7, 7)
    assert y is not x
    assert_like(framework.get(y), np.arange(5))


def test_a_filter_that_changes_in_place_is_read_again():
    h, x = H.copy(), torch.from_numpy(X)
    first = upfirdn(h, x)
    h *= 2
    assert torch.equal(upfirdn(h, x), 2 * first)


def test_lists_whole_floats_and_empty_arrays():
    assert upfirdn([1, 1], [1, 2], 2.0, np.int8(1), mode="CONSTANT").tolist() == [1, 1, 2, 2]
    assert_like(
        resample_poly([1, 2, 4], 2, 1, window=3.0), scipy.signal.resample_poly([1, 2, 4], 2, 1, window=3.0)
    )
    assert upfirdn(H, X[:0], 2).shape == (0, 87)
    assert upfirdn([1, 1, 1], X[0, :0], cval=2).tolist() == [6, 6]
    assert not upfirdn(H, X[:, :0]).any()
    assert upfirdn(H, X[:, :0], 50).shape == resample_poly(X[:, :0], 3, 2, 1, padtype="mean").shape == (3, 0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: upfirdn(H, X, 0), ValueError, "up=0 must be from 1"),
        (lambda: upfirdn(H, X, 1, 1.5), ValueError, "down=1.5 must be a whole number"),
        (lambda: upfirdn(H, X, [2]), TypeError, "must be an integer"),
        (lambda: upfirdn([], X), ValueError, "at least one tap"),
        (lambda: upfirdn(X, torch.ones(3)), ValueError, "must be 1-D"),
        (lambda: upfirdn(None, X), TypeError, "h is None"),
        (lambda: upfirdn(H, 1.0), ValueError, "x is a scalar"),
        (lambda: upfirdn(H, X, axis=2), ValueError, "axis=2 is out of range"),
        (lambda: upfirdn(H, X, mode="mean"), ValueError, "must be one of"),
        (lambda: upfirdn(H, X, cval=1j), ValueError, "is complex"),
        (lambda: upfirdn(H, X, cval="1"), TypeError, "must be a number"),
        (lambda: upfirdn(H, X[:, :0], mode="wrap"), ValueError, "no samples"),
        (lambda: upfirdn(H, X, 2**40), ValueError, "over 2..48 bytes"),
        (lambda: resample_poly(X, 10**9 + 7, 10**9), ValueError, "limit_denominator"),
        (lambda: resample_poly(X, 2, 1, window="nonesuch"), ValueError, "get_window"),
        (lambda: resample_poly(X, 2, 1, window=X), ValueError, "window has shape"),
        (lambda: resample_poly(X, 2, 1, padtype="zeros"), ValueError, "must be one of"),
        (lambda: resample_poly(X, 2, 1, padtype="mean", cval=0), ValueError, "no effect"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call()
    assert isinstance(caught.value, ht.HalotileError)


def check_derivatives(place, function, *inputs):
    inputs = [moved(place, tensor).requires_grad_() for tensor in inputs]
    with running(place) as emulation:
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)
    assert emulation is None or emulation.findings == []


@pytest.mark.sampled(2)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("mode", MODES[1:])
def test_derivatives_in_every_mode(place, mode):
    for length, up, down, taps in ((30, 3, 2, 10), (6, 2, 4, 45)):
        inputs = random(taps), random(length, 2)
        check_derivatives(place, lambda h, x, rates=(up, down): upfirdn(h, x, *rates, 0, mode, 1.5), *inputs)


@pytest.mark.parametrize("place", PLACES)
def test_derivatives_of_complex_numbers_and_of_the_background(place):
    h, x = random(8, dtype=torch.complex128), random(2, 15, dtype=torch.complex128)
    check_derivatives(place, lambda h, x: resample_poly(x, 2, 3, 1, h, "reflect"), h, x)
    check_derivatives(place, lambda h, x: resample_poly(x, 2, 3, 1, h, "median"), h.real, x.real)
    check_derivatives(place, lambda x: resample_poly(x, 3, 2, 1, padtype="mean"), x.real)
    check_derivatives(place, lambda x: upfirdn([1, 2j], x, 40, 3), x.real)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("up", "down", "taps", "length"), [(1, 3, 25, 3001), (7, 5, 25, 3001), (2, 3, 4000, 4)]
)
def test_gradients_of_long_inputs(place, up, down, taps, length):
    """Resampling is linear in each input, so each gradient times its input is the loss."""
    h, x = (moved(place, tensor).requires_grad_() for tensor in (random(taps), random(3, length)))
    with running(place):
        y = upfirdn(h, x, up, down)
        dy = moved(place, random(*y.shape))
        first, again = (torch.autograd.grad(y, (h, x), dy, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, again))
    for index, probe in enumerate((random(taps + 1)[1:], random(4, length)[1:])):
        inputs = [probe if n == index else own.detach().cpu() for n, own in enumerate((h, x))]
        expected = (scipy.signal.upfirdn(*(own.numpy() for own in inputs), up, down) * dy.cpu().numpy()).sum()
        assert (first[index].cpu() * probe).sum().item() == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("place", PLACES)
def test_a_nan_in_a_gradient_reaches_only_its_taps(place):
    h, x = (moved(place, tensor).requires_grad_() for tensor in (random(6), random(9)))
    with running(place):
        y = upfirdn(h, x, 2)
        dh, dx = torch.autograd.grad(
            y, (h, x), torch.ones_like(y).index_fill(0, x.new_tensor([2]).long(), torch.nan)
        )
    assert [own.isnan().nonzero().flatten().tolist() for own in (dh, dx)] == [[0, 2], [0, 1]]


def test_torch_maps_and_compiles_it():
    x, filters = random(3, 2, 30), random(3, 7)

    def both(x, h):
        return upfirdn([1, 2], resample_poly(x, 3, 2, -1, padtype="mean")).sum() + upfirdn(
            h, x, 2, mode="smooth"
        )

    expected = torch.stack([both(*pair) for pair in zip(x, filters, strict=True)])
    torch.testing.assert_close(torch.vmap(both)(x, filters), expected)
    own = x[0].clone().requires_grad_()
    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")(own, filters[0])
    torch.testing.assert_close(compiled, expected[0])
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), own) for y in (compiled, both(own, filters[0])))
    )


def test_jax_traces_maps_and_differentiates_it():
    jax = pytest.importorskip("jax")

    def loss(h, x):
        return (upfirdn(h, resample_poly(x, 2, 3, padtype="median"), 3, 2, mode="line") ** 2).sum()

    ours = jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (None, 0)))(H, X)
    theirs = torch.vmap(torch.func.grad(loss, (0, 1)), (None, 0))(torch.from_numpy(H), torch.from_numpy(X))
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3, strict=False)
    with jax.enable_x64(False):
        assert upfirdn([1.0], jax.numpy.arange(3)).dtype == np.float32


def designed(shape, up, down):
    options = Options(up, down, len(shape) - 1, is_centred=True, gain=up, window="hann")
    return plan_for(KNOWN_GPUS["h100"], RESAMPLE, options, dense(shape, FLOAT32), None, None)


def test_scratch_memory_holds_only_the_filter():
    assert designed((70_000, 160_010), 16_000, 16_001).scratch == 4 * 160_011


def test_new_lengths_share_kernels():
    plans = [designed((64, length), 160, 441) for length in range(400_000, 500_000, 7001)]
    assert len({plan.steps[-1].work.kernel.entry for plan in plans}) <= 2


@pytest.mark.gpu
def test_a_graph_holds_its_designed_filter():
    x = torch.from_numpy(X).cuda()
    expected, graph = resample_poly(x, 160, 441, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = resample_poly(x, 160, 441, 1)
    x *= 2
    graph.replay()
    assert torch.equal(y, 2 * expected)


@pytest.mark.gpu
@pytest.mark.huge
def test_more_than_2_to_the_32_samples():
    x = torch.ones(2**32 + 3000, dtype=torch.float16, device="cuda")
    x[-1000:] = 2
    y = resample_poly(x, 2, 5)
    torch.testing.assert_close(y[-800:], resample_poly(x[-(len(x) % 5 + 5000) :], 2, 5)[-800:])


def test_new_lengths_and_ratios_need_no_proof_on_the_cpu(monkeypatch):
    monkeypatch.setattr("halotile.te.executable.prove", None)
    for length, up in ((17, 3), (23, 7), (29, 1013)):
        x = X[0, :length]
        np.testing.assert_allclose(resample_poly(x, up, 11), scipy.signal.resample_poly(x, up, 11), atol=1e-5)


def test_remembered_plans_hold_a_bounded_amount_of_taps(monkeypatch):
    monkeypatch.setattr("halotile.primitives.calls._MOST_HELD_BYTES", 2**19)  # Three of these filters.
    RESAMPLE.cache.clear()
    for up in range(1001, 1009):
        resample_poly(X[0], up, 997)
    assert 1 <= len(RESAMPLE.cache) <= 3
