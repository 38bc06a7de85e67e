"""Gated blocks in models: LFM2's, the gradient of a split projection, and the compilers and exporters."""

import types

import pytest
import torch
from support.gradients import PLACES, assert_close, causal, moved, random, running

import halotile as ht
from halotile.primitives import torch_splits


def block(projection, weight, bias=None, method="direct"):
    before, after, x = projection.chunk(3, -2)
    return ht.depthwise_conv1d(
        x, weight, bias, padding="causal", method=method, input_gate=before, output_gate=after
    )


def plain_block(projection, weight):
    before, after, x = projection.chunk(3, -2)
    return after * causal(before * x, weight)[0]


@pytest.fixture
def _any_size_is_joined(monkeypatch):
    monkeypatch.setattr(torch_splits, "LEAST_BYTES", 0)


@pytest.mark.usefixtures("_any_size_is_joined")
def test_lfm2_with_its_block_as_one_call():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Lfm2Config(
        vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2,
        num_key_value_heads=1, layer_types=["conv", "full_attention"], conv_bias=True, initializer_range=0.3,
    )  # fmt: skip
    model, tokens = transformers.Lfm2ForCausalLM(config), torch.randint(50, (2, 11))

    def logits_and_gradients():
        result = model(tokens, labels=tokens, use_cache=False)
        return [result.logits, *torch.autograd.grad(result.loss, list(model.parameters()))]

    def forward(self, hidden_states, *unused, **also_unused):
        return self.out_proj(block(self.in_proj(hidden_states).mT, self.conv.weight, self.conv.bias).mT)

    expected, conv = logits_and_gradients(), model.model.layers[0].conv
    conv.forward = types.MethodType(forward, conv)
    torch.testing.assert_close(logits_and_gradients(), expected)
    assert "gated_convolve" in str(ht.explain(logits_and_gradients))


@pytest.mark.usefixtures("_any_size_is_joined")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("channels_last", [False, pytest.param(True, marks=pytest.mark.sampled(2))])
def test_a_projections_gradient_is_written_in_place(place, channels_last):
    method = "fft" if place == "cpu" and not channels_last else "direct"
    given = random(2, 3 * 5, 1001, dtype=torch.float16, channels_last=channels_last), random(5, 3)
    inputs, wide = (
        [moved(place, t).requires_grad_() for t in given],
        [t.double().requires_grad_() for t in given],
    )
    dy, seen = random(2, 5, 1001, dtype=torch.float16), []
    with running(place) as emulation:
        y = block(*inputs, method=method)
        y.grad_fn.register_hook(lambda gradients, _: seen.append(gradients[0].untyped_storage().data_ptr()))
        y.backward(moved(place, dy))
    found = [own.grad for own in inputs]
    assert emulation is None or emulation.findings == []
    assert type(found[0]) is torch.Tensor
    assert [found[0].data_ptr()] == seen
    for actual, expected in zip(
        found, torch.autograd.grad(plain_block(*wide), wide, dy.double()), strict=True
    ):
        assert_close(actual, expected, torch.float16)


@pytest.mark.usefixtures("_any_size_is_joined")
@pytest.mark.parametrize("use", ["hook", "twice", "parts", "fourth", "batch", "again", "second order"])
def test_a_split_keeps_its_meaning(use):
    def gradients(convolve):
        projection, weight = (random(*s, dtype=torch.float64).requires_grad_() for s in ((12, 12, 5), (4, 2)))
        if use == "batch":
            parts, weight = projection.chunk(3), weight.repeat(3, 1)
        elif use == "fourth":
            parts, weight = projection.chunk(4, 1), weight[:3]
        else:
            parts = projection.split([4, 4, 4], 1)
        loss = convolve(weight, *parts[:3]).sin().sum()
        if use == "hook":
            parts[1].register_hook(lambda gradient: 2 * gradient)
        if use in ("twice", "fourth"):
            loss = loss + parts[-1].cos().sum()
        if use == "again":
            loss.backward(retain_graph=True)
        if use in ("again", "second order"):
            loss = loss + torch.autograd.grad(loss, projection, create_graph=True)[0].square().sum()
        return torch.autograd.grad(loss, [projection, *parts[:3]] if use == "parts" else projection)

    torch.testing.assert_close(
        gradients(
            lambda w, a, x, b: ht.depthwise_conv1d(x, w, padding="causal", input_gate=a, output_gate=b)
        ),
        gradients(lambda w, a, x, b: b * causal(a * x, w)[0]),
    )


class Canon(torch.nn.Module):
    def forward(self, x, gate, weight):
        return ht.depthwise_conv1d(
            x, weight, padding="causal", activation="silu", output_gate=gate, residual=x
        )


@pytest.mark.parametrize("tool", ["compile", "export", "vmap"])
def test_tools(tool):
    inputs = tuple(t.requires_grad_() for t in (random(3, 9), random(3, 9).cos(), random(3, 4)))
    layer = {
        "compile": lambda: torch.compile(Canon(), fullgraph=True, backend="aot_eager"),
        "export": lambda: torch.export.export(Canon(), inputs).module(),
        "vmap": lambda: lambda x, gate, w: torch.vmap(Canon(), (0, 0, None))(x[None], gate[None], w)[0],
    }[tool]()
    x, gate, weight = inputs
    results = layer(*inputs), gate * causal(x[None], weight, activation="silu")[0][0] + x
    torch.testing.assert_close(*([y, *torch.autograd.grad(y.sin().sum(), inputs)] for y in results))


def test_jax_tells_a_residual_that_is_x_from_one_that_equals_it():
    jax = pytest.importorskip("jax")
    x, weight = (jax.numpy.asarray(random(*shape).numpy()) for shape in ((3, 9), (3, 4)))

    def loss(x, residual):
        return jax.numpy.sin(ht.depthwise_conv1d(x, weight, padding="causal", residual=residual)).sum()

    dx, dresidual = jax.grad(loss, (0, 1))(x, x)
    assert jax.numpy.allclose(
        dresidual, jax.numpy.cos(ht.depthwise_conv1d(x, weight, padding="causal") + x), atol=1e-5
    )
    assert jax.numpy.allclose(dx + dresidual, jax.jit(jax.grad(lambda x: loss(x, x)))(x), atol=1e-5)
