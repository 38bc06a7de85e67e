"""How arrays of every framework go in and come out."""

import gc

import numpy as np
import pytest
from support import arrays, backends
from support.depthwise import assert_matches, operands

import halotile as ht

torch = pytest.importorskip("torch")


class Foreign:
    """An array that halotile knows only through DLPack."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_result_has_the_kind_and_type_of_the_first_array(framework, dtype):
    x, weight, bias = operands((2, 5, 33), 3, dtype, "float32")
    result = ht.depthwise_conv1d(*map(framework.put, (x, weight, bias)), padding=1)
    assert_matches(framework.get(result), x, weight, bias, padding=1)


@pytest.mark.parametrize("wrapper", [Foreign, OldForeign])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", backends.parameters(["torch-cpu", "torch-cuda"]))
def test_unknown_producers_get_a_dlpack_array(name, dtype, wrapper):
    backend = backends.get(name)
    host = operands((2, 5, 33), 3, dtype, order=(0, 2, 1), offset=1)
    result = torch.from_dlpack(ht.depthwise_conv1d(*(wrapper(backend.put(array)) for array in host)))
    gc.collect()
    assert_matches(backend.get(result), *host)


def test_frameworks_mix_on_the_cpu():
    x, weight, bias = operands((2, 5, 33), 3, "float32")
    result = ht.depthwise_conv1d(torch.from_numpy(x), weight, bias.tolist())
    assert_matches(result.numpy(), x, weight, bias)


def test_lists_count_as_numpy_arrays():
    result = ht.depthwise_conv1d([[1.0, 2.0, 4.0]], [[-1.0, 1.0]])
    assert result.dtype == np.float64
    assert result.tolist() == [[1.0, 2.0]]


def test_foreign_byte_order_and_packed_records_are_converted():
    x, weight, bias = operands((2, 5, 33), 3, "float32")
    records = np.zeros(weight.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = weight
    assert_matches(ht.depthwise_conv1d(x.astype(">f4"), records["value"], bias), x, weight, bias)


def test_lazily_negated_tensors_keep_their_sign():
    x, weight, _ = operands((2, 5, 33), 3, "float32")
    negated = torch.complex(torch.zeros(x.shape), torch.from_numpy(x)).conj().imag
    assert_matches(ht.depthwise_conv1d(negated, weight).numpy(), -x, weight)


def test_a_gradient_is_never_dropped_in_silence():
    x, weight = torch.ones(1, 2, 5), torch.nn.Parameter(torch.ones(2, 3))
    with torch.no_grad():
        assert (ht.depthwise_conv1d(x, weight) == 3).all()
    assert ht.depthwise_conv1d(x, weight).requires_grad
    with pytest.raises(ht.ArgumentValueError, match="weight requires a gradient"):
        ht.depthwise_conv1d(x, weight, out=torch.empty(1, 2, 3))
    with pytest.raises(ht.ArgumentTypeError, match="must all be tensors"):
        ht.depthwise_conv1d(x, weight, np.ones(2, np.float32))
    with pytest.raises(ht.ArgumentValueError, match="weight requires a gradient"):
        ht.depthwise_conv1d(x.numpy(), weight)
    with pytest.raises(ht.ArgumentValueError, match="b requires a gradient"):
        ht.add(x[0, :, :3], weight, out=torch.empty(2, 3))


@pytest.mark.parametrize("name", ["torch-cpu", *backends.parameters(["torch-cuda"])])
def test_a_repeated_call_notices_each_change(name):
    backend = backends.get(name)
    x, weight, bias = map(backend.put, operands((2, 8, 8), 3, "float32"))
    shifted = x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)

    def after_repeats(*changed, **options):
        for _ in range(3):
            ht.depthwise_conv1d(x, weight, bias)
        return ht.depthwise_conv1d(*changed, **options)

    for changed in [
        (x.transpose(1, 2), weight, bias),
        (x[:1], weight, bias),
        (shifted, weight, bias),
        (torch._neg_view(x), weight, bias),
        (x.double(), weight.double(), bias.double()),
        (x, weight[:, :2], bias),
        (x, weight, None),
        (x + 1, weight + 1, bias + 1),
    ]:
        host = [None if tensor is None else backend.get(tensor.resolve_neg()) for tensor in changed]
        assert_matches(backend.get(after_repeats(*changed)), *host)
    assert after_repeats(x, weight, bias, padding=1).shape == x.shape
    assert after_repeats(x, torch.nn.Parameter(weight), bias).requires_grad
    with pytest.raises(ht.ArgumentValueError, match="bias"):
        after_repeats(x, weight, bias[:0])
    after_repeats(x, weight, bias)
    with torch.autocast(x.device.type, torch.bfloat16):
        assert ht.depthwise_conv1d(x, weight, bias).dtype is torch.bfloat16
    with torch.no_grad():
        for _ in range(3):
            ht.depthwise_conv1d(x, weight.requires_grad_(), bias)
    assert ht.depthwise_conv1d(x, weight, bias).requires_grad


def test_large_torch_results_are_right_on_every_call():
    backend, host = backends.get("torch-cpu"), operands((3, 129, 3001), 2, "float32")
    for _ in range(2):
        assert_matches(backend.get(ht.depthwise_conv1d(*map(backend.put, host))), *host)


def test_a_write_bumps_the_version_counter():
    out = torch.zeros(1, 2, 3)
    loss = (out * torch.ones(3, requires_grad=True)).sum()
    ht.depthwise_conv1d(torch.ones(1, 2, 5), torch.ones(2, 3), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_tensors_without_plain_memory_are_refused():
    weight = torch.ones(2, 3)

    def after_repeats(x):
        for _ in range(3):
            ht.depthwise_conv1d(torch.ones(1, 2, 5), weight)
        return ht.depthwise_conv1d(x, weight)

    with pytest.raises(ht.ArgumentTypeError, match="dense tensor"):
        after_repeats(torch.nested.nested_tensor([torch.ones(2, 5)]))
    with pytest.raises(ht.ArgumentValueError, match="is on meta"):
        ht.depthwise_conv1d(torch.ones(2, 5, device="meta"), weight)
    with pytest.raises(ht.ArgumentTypeError, match="dense tensor"):
        ht.depthwise_conv1d(torch.ones(2, 5).to_sparse(), weight)
    with pytest.raises(ht.ArgumentTypeError, match="dense tensor"):
        torch.vmap(lambda x: ht.depthwise_conv1d(x, weight, out=torch.ones(2, 3)))(torch.ones(4, 2, 5))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracers_record_the_call_or_are_refused():
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    x, weight = torch.ones(2, 3, 8), torch.ones(3, 3)

    def layer(x):
        return ht.depthwise_conv1d(x, weight)

    def into_a_buffer(x):
        return ht.add(x, x, out=torch.zeros_like(x))

    layer(x), into_a_buffer(x)
    for trace in (
        lambda function: make_fx(function)(x),
        lambda function: make_fx(function, pre_dispatch=True)(x),
        lambda function: torch.jit.trace(function, x),
    ):
        assert (trace(layer)(2 * x) == 6).all()
        with pytest.raises(ht.ArgumentValueError, match="being traced"):
            trace(into_a_buffer)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, 2 * x)
        assert (forward_ad.unpack_dual(layer(dual)).tangent == 6).all()
        with pytest.raises(ht.ArgumentValueError, match="forward-mode"):
            into_a_buffer(dual)


def test_torch_compile_runs_the_call_as_it_is():
    backend, host = backends.get("torch-cpu"), operands((2, 5, 33), 3, "bfloat16")
    layer = torch.compile(lambda *tensors: -ht.depthwise_conv1d(*tensors), backend="aot_eager")
    assert_matches(backend.get(-layer(*map(backend.put, host))), *host)


def test_jax_is_immutable():
    jax = pytest.importorskip("jax")
    x, weight = jax.numpy.ones((1, 2, 5)), jax.numpy.ones((2, 3))
    with pytest.raises(ht.ArgumentTypeError, match="immutable"):
        ht.depthwise_conv1d(x, weight, out=jax.numpy.ones((1, 2, 3)))
    first, second = ht.depthwise_conv1d(x, weight), ht.depthwise_conv1d(x, 2 * weight)
    assert (first == 3).all()
    assert (second == 6).all()
    assert (jax.jit(lambda: ht.depthwise_conv1d(x, weight) + 1)() == 4).all()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("out", "kind", "message"),
    [
        (np.zeros((2, 4), np.float32), ValueError, r"shape, \(2, 3\)"),
        (np.zeros((2, 3)), TypeError, "dtype, float32"),
        (np.zeros((2, 3), ">f4"), TypeError, "byte order"),
        (read_only(np.zeros((2, 3), np.float32)), ValueError, "read-only"),
        (Foreign(read_only(np.zeros((2, 3), np.float32))), ValueError, "read-only"),
        (torch.zeros(1, 3).expand(2, 3), ValueError, "share memory"),
        (torch.zeros(9).as_strided((2, 3), (2, 1)), ValueError, "share memory"),
        (np.ma.zeros((2, 3), np.float32), TypeError, "masked"),
        ([[0.0] * 3] * 2, TypeError, "out is a list"),
    ],
)
def test_bad_destinations(out, kind, message):
    with pytest.raises(kind, match=message) as caught:
        ht.depthwise_conv1d(np.ones((2, 5), np.float32), np.ones((2, 3), np.float32), out=out)
    assert isinstance(caught.value, ht.HalotileError)


def test_overlap_is_judged_by_elements_on_every_call(device):
    x, weight, _ = operands((3, 8, 20), 3, "float32")
    shared, filters = device.put(x.copy()), device.put(weight[:4])
    result = device.call(ht.depthwise_conv1d, shared[:, :4], filters, padding=1, out=shared[:, 4:])
    assert_matches(device.get(result), x[:, :4], weight[:4], padding=1)
    with pytest.raises(ht.ArgumentValueError, match="out shares memory with x"):
        device.call(ht.depthwise_conv1d, shared[:, :4], filters, padding=1, out=shared[:, 3:7])
    assert (device.get(shared)[:, :4] == x[:, :4]).all()


@pytest.mark.parametrize("kept", [0, 200])
def test_freed_storage_is_refused_on_a_repeated_call_too(kept):
    from halotile.torch import causal_conv1d_fn

    flat, x = torch.randn(100), torch.randn(2, 8, 16)
    weight = flat[32:64].view(8, 4)
    calls = [ht.depthwise_conv1d, causal_conv1d_fn, lambda x, weight: ht.add(x[0, :, :4], 1, out=weight)]
    for call in calls * 2:
        call(x, weight), call(x, weight)
    flat.untyped_storage().resize_(kept)
    for call in calls:
        with pytest.raises(ht.ArgumentValueError, match="its memory was freed"):
            call(x, weight)


class OnlyCudaInterface:
    """As in Numba and PyCUDA."""

    def __init__(self, described, owner=None):
        self.__cuda_array_interface__, self._owner = described, owner

    def __array__(self, *arguments, **options):
        raise AssertionError("copied to the host")


def test_a_cuda_array_interface_never_runs_on_the_cpu():
    if backends.has_gpu():
        pytest.skip("the address below is made up")
    x = OnlyCudaInterface({"shape": (1, 4), "typestr": "<f4", "data": (256, False), "version": 3})
    with pytest.raises(ht.UnavailableError, match="driver"):
        ht.add(x, 1)


@pytest.mark.gpu
def test_a_cuda_array_interface_is_read_in_place():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x, out = cupy.arange(24, dtype="f4").reshape(4, 6).T[::-1], cupy.zeros((6, 4), "f4")
        wrapped, target = (OnlyCudaInterface(array.__cuda_array_interface__, array) for array in (x, out))
        result = ht.add(wrapped, 1)
        assert (cupy.asarray(result) == x + 1).all()
        assert ht.add(wrapped, 2, out=target) is target
        assert (out == x + 2).all()
        assert (ht.add(x, wrapped) == 2 * x).all()


@pytest.mark.gpu
def test_a_torch_operand_reaches_the_per_thread_stream():
    cupy = pytest.importorskip("cupy")
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream.ptds:
        torch.cuda._sleep(50_000_000)
        late = torch.full((64,), 3.0, device="cuda")
        assert (ht.add(cupy.ones(64, "f4"), late) == 4).all()
