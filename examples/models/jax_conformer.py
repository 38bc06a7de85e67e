"""Trains a Conformer's convolution block in JAX, with halotile's depthwise convolution inside jit and grad.

The block learns to find an echo in noise: each target is its input, plus half of the input five steps before.
"""

import jax
import jax.numpy as jnp

import halotile as ht

BATCH, LENGTH, WIDTH, TAPS = 8, 64, 16, 15
STEPS, RATE, MOMENTUM = 150, 0.3, 0.9

Parameters = dict[str, jax.Array]


def initial(key: jax.Array) -> Parameters:
    shapes = {"expand": (WIDTH, 4 * WIDTH), "filters": (2 * WIDTH, TAPS), "project": (2 * WIDTH, WIDTH)}
    keys = jax.random.split(key, len(shapes))
    weights = {
        name: 0.2 * jax.random.normal(own, shape, jnp.float32)
        for own, (name, shape) in zip(keys, shapes.items(), strict=True)
    }
    return weights | {"bias": jnp.zeros(2 * WIDTH, jnp.float32)}


def block(p: Parameters, x: jax.Array) -> jax.Array:
    """x is (batch, length, width)."""
    gated = jax.nn.glu(jax.nn.standardize(x) @ p["expand"])
    mixed = ht.depthwise_conv1d(
        gated, p["filters"], p["bias"], padding="same", activation="silu", layout="BLD"
    )
    return x + mixed @ p["project"]


def loss(p: Parameters, key: jax.Array) -> jax.Array:
    x = jax.random.normal(key, (BATCH, LENGTH, WIDTH), jnp.float32)
    echo = jnp.pad(x, [(0, 0), (5, 0), (0, 0)])[:, :LENGTH]
    return jnp.square(block(p, x) - (x + echo / 2)).mean()


@jax.jit
def step(p: Parameters, velocity: Parameters, key: jax.Array) -> tuple[Parameters, Parameters, jax.Array]:
    value, gradients = jax.value_and_grad(loss)(p, key)
    velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradients)
    return jax.tree.map(lambda w, v: w - RATE * v, p, velocity), velocity, value


def main() -> None:
    first, *keys = jax.random.split(jax.random.key(0), STEPS + 2)
    p = initial(first)
    velocity = jax.tree.map(jnp.zeros_like, p)
    for number, key in enumerate(keys):
        p, velocity, value = step(p, velocity, key)
        if number % 30 == 0:
            print(f"step {number:3}  loss {value:.4f}")


if __name__ == "__main__":
    main()
