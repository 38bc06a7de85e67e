"""The depthwise rows again, under ``jax.jit``, beside JAX's own convolution."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import halotile as ht
from halotile.bench import depthwise, timing
from halotile.bench.depthwise_peers import Layer
from halotile.bench.model import Result, Row, Target, checked_error
from halotile.errors import UnavailableError

_CALLS_A_SAMPLE = 24
_PEER_TOLERANCE = 0.05


def rows() -> Iterator[Row]:
    for name, (layer, _) in depthwise.GPU_LAYERS.items():
        yield Row(
            f"jax-{name}", f"under jit: {layer}", "gpu", Target(1, "peer"), functools.partial(measure, layer)
        )


def _jax() -> Any:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs room for the checks.
    try:
        import jax

        jax.devices("cuda")
    except (ImportError, RuntimeError):
        raise UnavailableError("JAX with CUDA is not installed") from None
    return jax


def _by_lax(layer: Layer, x: Any, weight: Any, bias: Any) -> Any:
    jax, axes = _jax(), "NCW" if layer.layout == "BDL" else "NWC"
    y = jax.lax.conv_general_dilated(
        x, weight[:, None], (1,), [layer.sides], rhs_dilation=(layer.dilation,),
        dimension_numbers=(axes, "OIW", axes), feature_group_count=layer.channels,
    )  # fmt: skip
    y += bias[:, None] if layer.layout == "BDL" else bias
    return jax.nn.silu(y) if layer.activation else y


def measure(layer: Layer) -> Result:
    """By the clock, over calls back to back, so the host's time counts wherever the GPU waits for it."""
    import torch

    jax, (tensors, *filters) = _jax(), depthwise.gpu_operands(layer)
    *inputs, weight, bias = (jax.numpy.from_dlpack(tensor) for tensor in (*tensors, *filters))

    def microseconds(function: Callable[..., Any]) -> float:
        def run() -> None:
            results = [function(inputs[n % len(inputs)], weight, bias) for n in range(_CALLS_A_SAMPLE)]
            results[-1].block_until_ready()

        run()
        return timing.time_wall(run, seconds=0.2) / _CALLS_A_SAMPLE

    ours = jax.jit(functools.partial(ht.depthwise_conv1d, **layer.options))
    theirs = jax.jit(functools.partial(_by_lax, layer))
    y = torch.from_dlpack(ours(inputs[0], weight, bias))
    error = depthwise.check(layer, y, tensors[0], *filters)
    torch.cuda.empty_cache()
    result = Result(microseconds(ours), error=error)
    with result.trying("lax"):
        checked_error("lax", torch.from_dlpack(theirs(inputs[0], weight, bias)), y, _PEER_TOLERANCE)
        result.peers["lax"] = microseconds(theirs)
    return result
