"""Every primitive's shapes, derivatives and batching, as torch's own checkers judge them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.gradients import random
from torch.autograd import gradcheck, gradgradcheck

import halotile as ht
from halotile import te
from halotile.ops.depthwise.decoding import UPDATE
from halotile.ops.depthwise.gated.primitives import GATED_BACKWARD, GATED_CONVOLVE
from halotile.ops.depthwise.options import Options
from halotile.ops.depthwise.primitives import BACKWARD, CONVOLVE, FILTER_GRADIENT, TRANSPOSE
from halotile.ops.elementwise import primitive as elementwise
from halotile.ops.filters import recipes
from halotile.ops.filters.primitive import FILTER
from halotile.ops.random_conv import _BANK
from halotile.ops.random_conv import problem as bank
from halotile.ops.signal.primitive import CORRELATE
from halotile.ops.signal.problem import Options as SignalOptions
from halotile.primitives import torch_operators
from halotile.primitives.calls import Request

each_device = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
IDS = torch.tensor([[0, 0, 1, 1, 1, -1, 2], [0, 0, 0, 0, 1, 1, 1]], dtype=torch.int32)
CAUSAL = Options(padding="causal")
STRIDED = Options(stride=2, padding=(2, 1), dilation=2, padding_mode="reflect")
IMAGES = Options((2, 1), (1, (2, 0)), (1, 2), layout="NCHW", padding_mode="reflect")
VOLUMES = Options((1, 2, 1), (0, 1, 0), layout="NDHWC")
NO_SEQUENCES = None, None, None
GATE = elementwise.Options(elementwise.Recipe(lambda a, b: a * te.tanh(b) + b, "ab"), "torch.float32")

TORCH_AS_TE = SimpleNamespace(**vars(torch), if_then_else=torch.where)


def signal(flips, mode):
    return SignalOptions(flips, mode, "auto", -1, None, False, None, "torch.float32")


# A tuple is the shape of a float64 tensor, and a list that of a complex one.
X, W, BIAS, STATES = (2, 2, 7), (2, 3), (2,), (2, 2, 2)
CALLS = {
    "convolve": (CONVOLVE, STRIDED._replace(activation="gelu"), X, (4, 1, 3), (4,), None, None, None),
    "convolve-states": (CONVOLVE, CAUSAL._replace(activation="silu"), X, W, BIAS, IDS, STATES, None),
    "transpose": (TRANSPOSE, Options(2, 1, 3, output_padding=2), X, None, (2, 2, 3), (4,), None, None, None),
    "transpose-states": (TRANSPOSE, CAUSAL, X, X, W, None, IDS, STATES, None),
    "filter-gradient": (FILTER_GRADIENT, STRIDED, (2, 2, 3), X, W, BIAS, None, None, None),
    "backward": (BACKWARD, CAUSAL._replace(activation="silu"), X, X, W, BIAS, IDS, STATES, None),
    "gated": (GATED_CONVOLVE, CAUSAL._replace(activation="silu"), X, W, BIAS, IDS, STATES, None, X, X, X),
    "gated-backward": (GATED_BACKWARD, STRIDED, (2, 2, 3), X, W, BIAS, *NO_SEQUENCES, X, (2, 2, 3)),
    "convolve-2d": (CONVOLVE, IMAGES._replace(activation="silu"), (2, 2, 4, 5), (4, 1, 3, 2), (4,), *NO_SEQUENCES),
    "convolve-3d": (CONVOLVE, VOLUMES, (3, 3, 4, 2), (2, 2, 3, 2), BIAS, *NO_SEQUENCES),
    "transpose-2d": (TRANSPOSE, Options((2, 1), (1, (0, 1)), (1, 3), layout="NCHW", output_padding=(1, 2)), (2, 2, 3, 2), None, (2, 2, 3, 2), (4,), *NO_SEQUENCES),
    "transpose-3d": (TRANSPOSE, VOLUMES, (2, 2, 3, 2, 2), None, (2, 2, 3, 2), BIAS, *NO_SEQUENCES),
    "filter-gradient-2d": (FILTER_GRADIENT, IMAGES, (2, 2, 2, 5), (2, 2, 4, 5), (2, 3, 2), BIAS, *NO_SEQUENCES),
    "filter-gradient-3d": (FILTER_GRADIENT, VOLUMES, (2, 2, 2, 3, 2), (2, 3, 3, 4, 2), (2, 2, 3, 2), BIAS, *NO_SEQUENCES),
    "backward-2d": (BACKWARD, IMAGES._replace(activation="gelu"), (2, 4, 2, 5), (2, 2, 4, 5), (4, 1, 3, 2), (4,), *NO_SEQUENCES),
    "backward-3d": (BACKWARD, VOLUMES, (2, 2, 2, 3, 2), (2, 3, 3, 4, 2), (2, 2, 3, 2), BIAS, *NO_SEQUENCES),
    "correlate": (CORRELATE, signal(False, "same"), [2, 6], [3]),
    "convolve-signal": (CORRELATE, signal(True, "valid"), (3,), [2, 5]),
    "filter": (FILTER, recipes.weighted(2, None, False, None, "nearest", 0, 0, 2, 3), [3, 4], (2, 3)),
    "elementwise": (elementwise.primitive_for(("a", "b")), GATE, (2, 3), (3,)),
}  # fmt: skip
each_call = pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.sampled(3)] if name.endswith(("2d", "3d")) else [])
        for name in CALLS
    ],
)


def tensor(given, place, salt=0):
    if given is None or isinstance(given, torch.Tensor):
        return given if given is None else given.to(place)
    values = torch.randn(
        tuple(given),
        dtype=torch.float64 if type(given) is tuple else torch.complex128,
        generator=torch.Generator().manual_seed(salt),
    )
    return values.to(place).requires_grad_()


def prepared(name, place):
    primitive, options, *given = CALLS[name]
    tensors = [tensor(own, place, n) for n, own in enumerate(given)]
    return lambda *own: tuple(r for r in primitive.call(options, own) if r is not None), tensors


@each_device
@each_call
def test_opcheck(name, place):
    primitive, options, *_ = CALLS[name]
    arguments = torch_operators.arguments(Request(primitive, options), prepared(name, place)[1])
    assert set(torch.library.opcheck(torch_operators.operator_of(primitive), arguments).values()) == {
        "SUCCESS"
    }


@each_device
def test_opcheck_of_decoding(place):
    x, weight, state = (random(*shape).to(place) for shape in ((2, 4), (4, 3), (2, 4, 3)))
    arguments = torch_operators.arguments(Request(UPDATE, CAUSAL), (x, weight, None, None, None, state))
    assert set(torch.library.opcheck(torch_operators.operator_of(UPDATE), arguments).values()) == {"SUCCESS"}


@each_device
def test_opcheck_of_a_bank(place):
    options = bank.Options(bank.Layer(2, 3, 1, 1, 0, 1.0), range(5), None)
    arguments = torch_operators.arguments(Request(_BANK, options), (random(1, 2, 6, 6).to(place), None))
    assert set(torch.library.opcheck(torch_operators.operator_of(_BANK), arguments).values()) == {"SUCCESS"}


@each_device
@each_call
def test_derivatives_of_first_and_second_order(name, place):
    function, tensors = prepared(name, place)
    assert gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, fast_mode=True)


@each_device
@each_call
def test_vmap_over_each_input_equals_a_loop(name, place):
    function, tensors = prepared(name, place)
    present = [n for n, own in enumerate(tensors) if own is not None]
    for mapped in [present, *([n] for n in present)]:
        examples = [[t.roll(k, -1) if n in mapped else t for n, t in enumerate(tensors)] for k in range(3)]
        stacked = [
            torch.stack(own, 1) if n in mapped else own[0]
            for n, own in enumerate(zip(*examples, strict=True))
        ]
        axes = tuple(1 if n in mapped else None for n in range(len(tensors)))
        looped = [torch.stack(own) for own in zip(*(function(*example) for example in examples), strict=True)]
        torch.testing.assert_close(list(torch.vmap(function, axes)(*stacked)), looped)


@each_device
def test_third_derivatives_and_hessians_equal_torchs(place):
    x, weight = tensor(X, place), tensor((2, 1, 3), place, 1)
    found = []
    for layer in (
        lambda x, w: ht.depthwise_conv1d(x, w, stride=2, activation="silu"),
        lambda x, w: torch.nn.functional.silu(torch.conv1d(x, w, stride=2, groups=2)),
    ):
        value = layer(x, weight).sin().sum()
        for _ in range(3):
            value = sum(g.square().sum() for g in torch.autograd.grad(value, (x, weight), create_graph=True))
        found.append([value, torch.func.hessian(lambda w, layer=layer: layer(x, w).square().sum())(weight)])
    torch.testing.assert_close(*found)


@each_call
def test_forward_mode_over_forward_mode(name):
    function, tensors = prepared(name, "cpu")

    def scaled(s):
        moving = [s * t.detach() if t is not None and t.requires_grad else t for t in tensors]
        return sum(result.real.sum() for result in function(*moving))

    at = torch.tensor(0.7, dtype=torch.float64)
    torch.testing.assert_close(*(each(each(scaled))(at) for each in (torch.func.jacfwd, torch.func.grad)))


@pytest.mark.parametrize("function", [ht.signal.correlate, ht.signal.convolve])
@pytest.mark.parametrize("options", [{"mode": "full"}, {"mode": "same"}, {"mode": "valid", "method": "fft"}])
@pytest.mark.parametrize("shapes", [([7], [4]), ((4,), [7]), ((3, 1, 6), (2, 6))], ids=str)
def test_signal_gradients(function, options, shapes):
    operands = [tensor(shape, "cpu", n) for n, shape in enumerate(shapes)]
    assert gradcheck(
        lambda a, b: function(a, b, axis=-1, **options), operands, check_forward_ad=True, fast_mode=True
    )


def test_normalize_refuses_a_gradient():
    with pytest.raises(ValueError, match="requires a gradient"):
        ht.signal.correlate(tensor((9,), "cpu"), tensor((3,), "cpu"), "valid", normalize=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, a, b: xp.exp(a) / (1 + b * b) - xp.log(abs(b) + 1),
        lambda xp, a, b: xp.if_then_else(a > 0, xp.sqrt(abs(a)), xp.sin(b) * xp.cos(a)),
        lambda xp, a, b: xp.floor(a) * b,
        lambda xp, a, b: xp.max(a, b) ** 3 + xp.min(a, -b) * xp.tanh(a),
    ],
)
def test_elementwise_gradients_equal_torchs(formula):
    operands, ours = (
        (tensor((4, 5), "cpu"), tensor((5,), "cpu", 1)),
        ht.elementwise(lambda a, b: formula(te, a, b)),
    )
    results = ours(*operands), formula(TORCH_AS_TE, *operands)
    torch.testing.assert_close(*([y, *torch.autograd.grad(y.sin().sum(), operands)] for y in results))


def test_elementwise_gradients_take_one_kernel():
    gate, (a, b) = ht.elementwise(lambda a, b: a * te.tanh(b)), (tensor((4, 9), "cpu", n) for n in range(2))
    with ht.emulate() as emulation:
        torch.autograd.grad(gate(a, b), (a, b), torch.ones_like(a))
    assert (emulation.launches, emulation.findings) == (2, [])


def test_a_branch_not_taken_leaves_no_nan():
    x = torch.tensor([-4.0, 4.0], requires_grad=True)
    ht.elementwise(lambda x: te.if_then_else(x > 0, te.sqrt(x), x))(x).sum().backward()
    np.testing.assert_array_equal(x.grad, [1, 0.25])
