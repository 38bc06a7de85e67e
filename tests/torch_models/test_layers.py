"""halotile's layers and converted ones, at every rank, against torch's."""

import copy
import pickle
import weakref

import pytest
import torch
from support.gradients import random
from torch import nn
from torch.nn import functional

import halotile.torch
from halotile.torch import call_counts, convert, intercept, revert, survey

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Using padding='same'")
each_place = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])

# torch's class, and the arguments after its channels.
LAYERS = [
    ("Conv1d", {"kernel_size": 3, "padding": 2, "padding_mode": "replicate"}),
    ("Conv2d", {"kernel_size": (3, 5), "stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}),
    ("Conv2d", {"kernel_size": (2, 4), "padding": "same", "padding_mode": "reflect", "bias": False}),
    ("Conv3d", {"kernel_size": (2, 3, 1), "padding": (0, 1, 2), "padding_mode": "circular"}),
    ("Conv3d", {"kernel_size": 2, "padding": "same"}),
    ("ConvTranspose1d", {"kernel_size": 4, "stride": 2, "padding": 1}),
    ("ConvTranspose2d", {"kernel_size": 3, "stride": (2, 3), "padding": (1, 0), "output_padding": (1, 2)}),
    ("ConvTranspose3d", {"kernel_size": (1, 2, 3), "stride": 2, "dilation": 2, "bias": False}),
]
each_layer = pytest.mark.parametrize(("name", "settings"), LAYERS)


def made(owner, name, settings):
    torch.manual_seed(0)
    return getattr(owner, name)(4, 8, groups=4, dtype=torch.float64, **settings)


def input_for(name):
    return random(2, 4, *(5, 6, 7)[-int(name[-2]) :], dtype=torch.float64).requires_grad_()


def trained(layer, x, *more):
    y = layer(x, *more)
    return y, *torch.autograd.grad(y.sin().sum(), (x, *layer.parameters()))


def counted(function, *arguments):
    before = call_counts()
    return function(*arguments), dict(call_counts() - before)


@each_place
@each_layer
def test_three_ways_onto_halotile(name, settings, place):
    plain, x = made(nn, name, settings).to(place), input_for(name).to(place)
    own, converted = (
        made(halotile.torch, f"Depthwise{name}", settings).to(place),
        convert(copy.deepcopy(plain)),
    )
    expected = trained(plain, x)
    for layer in (own, converted, converted):  # A repeated call takes a shorter road.
        found, counts = counted(trained, layer, x)
        torch.testing.assert_close(found, expected)
        assert (counts[f"Depthwise{name}"], "fallback" in counts) == (1, False)
        torch.testing.assert_close(layer(x[0]), expected[0][0])
    with intercept():
        found, counts = counted(trained, plain, x)
    torch.testing.assert_close(found, expected)
    assert counts["intercept"] == 1


@each_layer
def test_a_layer_is_of_its_own_kind_until_it_is_reverted(name, settings):
    def kinds(layer):
        names = (own for own in halotile.torch.__all__ if own.startswith("Depthwise"))
        return [own for own in names if isinstance(layer, getattr(halotile.torch, own))]

    plain, x = made(nn, name, settings), input_for(name)
    for layer in (made(halotile.torch, f"Depthwise{name}", settings), convert(copy.deepcopy(plain))):
        assert (kinds(layer), survey(layer)[0].taken) == ([f"Depthwise{name}"], True)
        assert counted(pickle.loads(pickle.dumps(layer)), x)[1] == {f"Depthwise{name}": 1}
        torch.testing.assert_close(torch.jit.script(copy.deepcopy(layer))(x), plain(x))
        assert (type(revert(layer)), vars(layer).keys()) == (type(plain), vars(plain).keys())
        assert counted(layer, x)[1] == {}


def test_the_short_form():
    assert halotile.torch.DepthwiseConv2d(6, (3, 5)).weight.shape == (6, 1, 3, 5)
    assert halotile.torch.DepthwiseConvTranspose3d(6, 2, stride=2).weight.shape == (6, 1, 2, 2, 2)
    with pytest.raises(ValueError, match=r"use nn\.ConvTranspose2d"):
        halotile.torch.DepthwiseConvTranspose2d(6, 6, 3, groups=2)
    with pytest.raises(ValueError, match=r"must be \(B, 6, H, W\)"):
        halotile.torch.DepthwiseConv2d(6, 3)(random(2, 3, 5, 5))


def test_output_size_is_torchs_to_check():
    plain, x = nn.ConvTranspose2d(4, 4, 3, stride=2, groups=4), random(2, 4, 3, 3).requires_grad_()
    ours = convert(copy.deepcopy(plain))
    for size in ([7, 8], (2, 4, 8, 7)):
        torch.testing.assert_close(trained(ours, x, size), trained(plain, x, size))
    assert ours(input=x, output_size=[8, 8]).shape == torch.jit.script(ours)(x, [8, 8]).shape == (2, 4, 8, 8)
    assert survey(ours)[0].calls == 3
    with pytest.raises(ValueError, match="valid sizes range"):
        ours(x, [9, 9])


INPUT_ORDERS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "cropped": lambda x: x.contiguous(memory_format=torch.channels_last)[:, :, 1:, ::2],
    "one row": lambda x: x[:, :, :1].clone(memory_format=torch.channels_last),
    "one column": lambda x: x[..., :1].clone(memory_format=torch.channels_last),
    "transposed": lambda x: x.mT,
    "expanded": lambda x: x[:1].expand(3, -1, -1, -1),
    "unbatched": lambda x: x.contiguous(memory_format=torch.channels_last)[0],
}


@each_place
@pytest.mark.parametrize(
    ("kind", "mode"), [(nn.Conv2d, "zeros"), (nn.Conv2d, "circular"), (nn.ConvTranspose2d, "zeros")]
)
@pytest.mark.parametrize("weight_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_results_have_the_strides_that_torch_gives(kind, mode, weight_format, place):
    plain = kind(8, 8, 3, padding=1, groups=8, padding_mode=mode).to(place, memory_format=weight_format)
    ours = convert(copy.deepcopy(plain))
    for name, ordered in INPUT_ORDERS.items():
        x = ordered(random(2, 8, 5, 6).to(place))
        with intercept():
            intercepted = plain(x)
        assert ours(x).stride() == intercepted.stride() == plain(x).stride(), name


def test_a_float32_bias_gets_a_sum_past_the_range_of_float16():
    x, bias = torch.ones(1, 2, 300, 300, dtype=torch.float16), torch.zeros(2, requires_grad=True)
    y = halotile.depthwise_conv_transpose2d(x, torch.ones(2, 1, 1), bias)
    assert torch.autograd.grad(y, bias, x)[0].tolist() == [90000, 90000]


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_a_channels_last_weight_gets_a_gradient_with_its_strides(kind):
    layer = convert(kind(8, 8, 3, groups=8).to(memory_format=torch.channels_last))
    assert (
        torch.autograd.grad(layer(random(2, 8, 5, 6)).sum(), layer.weight)[0].stride()
        == layer.weight.stride()
    )


def test_copies_of_a_transposed_layer_use_their_own_weights():
    layer, x = convert(nn.ConvTranspose1d(4, 4, 3, stride=2, groups=4, bias=False)), random(2, 4, 5)
    expected, deep, shallow, replica = (
        layer(x),
        copy.deepcopy(layer),
        copy.copy(layer),
        layer._replicate_for_data_parallel(),
    )
    deep.weight, replica.weight, replica.bias = (
        nn.Parameter(2 * layer.weight),
        3 * layer.weight.detach(),
        None,
    )
    torch.testing.assert_close([deep(x), replica(x)], [2 * expected, 3 * expected])
    original = weakref.ref(layer)
    del layer
    assert original() is None
    assert torch.equal(pickle.loads(pickle.dumps(shallow))(x), expected)


class Same(nn.Conv2d):
    """As timm's Conv2dSame."""

    def forward(self, x):
        return functional.conv2d(
            functional.pad(x, (0, 1, 0, 1)), self.weight, self.bias, 2, (0, 0), 1, self.groups
        )


class Cropped(nn.ConvTranspose2d):
    def forward(self, x):
        return super().forward(x)[..., :-1]


def test_layers_with_their_own_way_are_left_to_intercept():
    model = nn.Sequential(Same(4, 4, 3, groups=4), Cropped(4, 4, 3, groups=4), nn.Conv2d(4, 4, 3, groups=4))
    x = random(2, 4, 8, 8)
    expected, rows = model(x), survey(convert(model))
    assert [row.taken for row in rows] == [False, False, True]
    assert "F.conv_transpose2d, use intercept()" in rows[1].reason
    torch.compiler.reset()
    for form in (model, torch.compile(model, backend="aot_eager", fullgraph=True)):
        with intercept():
            found, counts = counted(form, x)
        torch.testing.assert_close(found, expected)
        assert counts == {"intercept": 2, "DepthwiseConv2d": 1}
