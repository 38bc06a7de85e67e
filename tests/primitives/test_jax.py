"""The same functions under JAX's transformations, against JAX's own convolution."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import halotile as ht
from halotile import te

jax = pytest.importorskip("jax")
jnp, check_grads = jax.numpy, pytest.importorskip("jax.test_util").check_grads


@pytest.fixture(autouse=True, params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def platform(request):
    with jax.default_device(jax.devices(request.param)[0]):
        yield request.param


def noise(*shape, is_complex=False):
    rng = np.random.default_rng(sum(shape))
    return jnp.asarray(rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0))


def ours(x, weight, bias):
    return ht.depthwise_conv1d(x, weight, bias, stride=2, padding=(2, 1), activation="silu", layout="BLD")


def theirs(x, weight, bias):
    y = jax.lax.conv_general_dilated(
        x,
        weight[:, None],
        (2,),
        [(2, 1)],
        dimension_numbers=("NWC", "OIW", "NWC"),
        feature_group_count=len(weight),
    )
    return jax.nn.silu(y + bias)


def assert_close(actual, expected):
    for own, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (own.shape, own.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(own, other, rtol=1e-10, atol=1e-10, equal_nan=False)


def loss(layer):
    return lambda *own: jnp.sin(layer(*own)).sum()


TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad": lambda f: jax.jit(jax.grad(loss(f), (0, 1, 2))),
    "hessian": lambda f: jax.jit(jax.hessian(loss(f), 1)),
    "remat": lambda f: jax.jit(jax.grad(loss(jax.checkpoint(f)), 1)),
    "per-example": lambda f: jax.jit(jax.vmap(jax.grad(lambda x, *p: loss(f)(x[None], *p), 1), (0, None, None))),
    "no examples": lambda f: lambda x, *p: jax.vmap(jax.grad(loss(f), 1), (0, None, None))(x[None][:0], *p),
    "ensemble": lambda f: lambda x, w, b: jax.vmap(f, (None, 1, None))(x, jnp.stack([w, 2 * w], 1), b),
    "scan": lambda f: jax.grad(lambda x, w, b: jax.lax.scan(lambda s, k: (s + f(k * x, w, b), None), f(x, w, b), b)[0].sum()),
}  # fmt: skip


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transformations(name):
    operands = noise(2, 11, 3), noise(3, 4), noise(3)
    assert_close(*(TRANSFORMS[name](layer)(*operands) for layer in (ours, theirs)))


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.sampled(3)
def test_transformations_of_images_and_volumes(name, rank):
    axes, stride, padding = "DHW"[-rank:], (1, 2, 1)[:rank], ((2, 1), (0, 1), (1, 1))[:rank]
    function, layout = getattr(ht, f"depthwise_conv{rank}d"), f"N{axes}C"

    def ours(x, weight, bias):
        return function(x, weight, bias, stride=stride, padding=padding, activation="silu", layout=layout)

    def theirs(x, weight, bias):
        names = layout, f"OI{axes}", layout
        y = jax.lax.conv_general_dilated(x, weight[:, None], stride, padding, None, None, names, len(weight))
        return jax.nn.silu(y + bias)

    operands = noise(2, *(4, 5, 3)[:rank], 3), noise(3, *(3, 2, 2)[:rank]), noise(3)
    assert_close(*(TRANSFORMS[name](layer)(*operands) for layer in (ours, theirs)))


@pytest.mark.parametrize(
    ("function", "shapes", "is_complex"),
    [
        (lambda x, w: ht.depthwise_conv1d(x, w, padding=2, padding_mode="circular", activation="gelu"), [(2, 3, 8), (3, 3)], False),
        (lambda *own: ht.depthwise_conv_transpose1d(*own, stride=2, padding=1), [(2, 2, 5), (2, 2, 3), (4,)], False),
        (lambda *own: ht.depthwise_conv2d(*own, padding=(1, 2), padding_mode="replicate", activation="silu"), [(2, 2, 4, 3), (4, 1, 3, 2), (4,)], False),
        (lambda *own: ht.depthwise_conv_transpose3d(*own, stride=(1, 2, 2), layout="NDHWC"), [(2, 2, 3, 2), (2, 2, 2, 1, 3), (4,)], False),
        (lambda a, b: ht.signal.correlate(a, b, "same"), [(9,), (4,)], True),
        (lambda a, b: ht.signal.convolve(a.real, b, axis=-1), [(2, 6), (3,)], True),
        (lambda a, b: ht.signal.convolve(a, b, "same"), [(4, 5), (2, 3)], True),
        (lambda x, w: ht.ndimage.correlate(x, w, mode="mirror"), [(4, 3), (2, 5)], True),
        (ht.elementwise(lambda a, b: a * te.exp(b)), [(3, 4), (4,)], False),
    ],
)  # fmt: skip
def test_check_grads_to_second_order(function, shapes, is_complex):
    check_grads(jax.jit(function), [noise(*shape, is_complex=is_complex) for shape in shapes], order=2)


def test_eval_shape_runs_nothing_and_errors_come_while_tracing():
    x, weight = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in ((4096, 2**20, 3), (3, 4)))
    result = jax.eval_shape(ours, x, weight, None)
    assert (result.shape, result.dtype) == ((4096, 2**19, 3), jnp.bfloat16)
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 9, 3"), jnp.float32)
    assert str(jax.eval_shape(ours, any_batch, weight, None).shape) == "(b, 5, 3)"
    with pytest.raises(ht.HalotileError, match="bias has shape"):
        jax.eval_shape(ours, x, weight, weight)


def test_compiled_code_holds_our_call_and_no_callback():
    text = jax.jit(jax.grad(loss(ours))).lower(noise(2, 11, 3), noise(3, 4), noise(3)).as_text()
    assert re.findall(r"custom_call @(\w+)", text) == ["halotile"] * 2


def test_explain_sees_inside_jit(platform):
    explanation = ht.explain(jax.jit(ours), noise(2, 11, 3), noise(3, 4), noise(3))
    assert str(explanation).startswith("convolve(float64[2, 11, 3]")
    assert bool(explanation.launches) == (platform == "cuda")


SHARDED = """
import jax, numpy as np, halotile as ht
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_platforms", "cpu")
x, w = np.arange(48.0).reshape(4, 2, 6), np.ones((2, 3))
mesh = jax.sharding.Mesh(jax.devices(), "batch")
sharded = jax.shard_map(ht.depthwise_conv1d, mesh=mesh, in_specs=(jax.P("batch"), jax.P()), out_specs=jax.P("batch"))
spread = jax.device_put(x, jax.NamedSharding(mesh, jax.P("batch")))
for layer in (sharded, ht.depthwise_conv1d):
    print(jax.jit(jax.grad(lambda w, x: layer(x, w).sum()))(w, spread).tolist())
with jax.set_mesh(jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))):
    both = jax.jit(jax.grad(lambda w, x: ht.depthwise_conv1d(x, w).sum(), (0, 1)))
    print(both(w, jax.device_put(x, jax.P("batch")))[0].tolist())
still_queued = jax.jit(ht.depthwise_conv1d)(np.ones((4, 256, 4000)), np.ones((256, 9)))
"""


def test_two_devices_and_a_clean_exit():
    done = subprocess.run([sys.executable, "-c", SHARDED], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [str([[312.0, 328.0, 344.0], [408.0, 424.0, 440.0]])] * 3


def test_conformer_example_learns(capsys):
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples" / "models" / "jax_conformer.py"), run_name="__main__"
    )
    losses = list(map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out)))
    assert losses[-1] < losses[0] / 3
