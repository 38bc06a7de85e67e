"""Long filters under torch's and JAX's transformations."""

import numpy as np
import pytest

import halotile as ht

torch = pytest.importorskip("torch")

SHAPES = (2, 2, 6), (2, 6), (2,), (2, 2, 6), (2, 2, 6), (2, 2, 6)


def layer(x, weight, bias, input_gate, output_gate, residual, method="fft"):
    gates = {"input_gate": input_gate, "output_gate": output_gate, "residual": residual}
    return ht.depthwise_conv1d(x, weight, bias, padding="causal", method=method, **gates)


def plain(x, weight, bias, input_gate, output_gate, residual):
    padded = torch.nn.functional.pad(input_gate * x, (5, 0))
    return output_gate * torch.nn.functional.conv1d(padded, weight[:, None], bias, groups=2) + residual


def operands(*examples):
    rng = np.random.default_rng(0)
    return [torch.tensor(rng.standard_normal((*examples, *shape)), requires_grad=True) for shape in SHAPES]


def three_orders(function, inputs):
    found = [function(*inputs)]
    for _ in range(3):
        found = torch.autograd.grad(sum(own.sin().sum() for own in found), inputs, create_graph=True)
        yield from found


def test_gradients_of_any_order():
    inputs = operands()
    torch.testing.assert_close(list(three_orders(layer, inputs)), list(three_orders(plain, inputs)))


def test_forward_mode_and_vmap():
    inputs, examples = tuple(operands()), operands(3)
    torch.testing.assert_close(*(torch.func.jvp(own, inputs, inputs) for own in (layer, plain)))

    def slopes(function):
        return torch.func.vmap(torch.func.grad(lambda *own: function(*own).sin().sum(), (0, 1, 3)))(*examples)

    torch.testing.assert_close(slopes(layer), slopes(plain))


def test_compile():
    inputs, compiled = operands(), torch.compile(layer, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        *(torch.autograd.grad(f(*inputs).sin().sum(), inputs) for f in (compiled, plain))
    )


def test_jax():
    jax, inputs = pytest.importorskip("jax"), operands()
    gradients = jax.jit(jax.grad(lambda *own: jax.numpy.sin(layer(*own)).sum(), range(len(inputs))))
    found = gradients(*(jax.numpy.asarray(own.detach().numpy()) for own in inputs))
    for actual, expected in zip(found, torch.autograd.grad(plain(*inputs).sin().sum(), inputs), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10)
