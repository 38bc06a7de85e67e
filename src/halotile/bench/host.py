"""The host's time for tiny calls, where the GPU's is next to nothing. The floor is ``torch.add``."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import halotile as ht
from halotile.bench import timing
from halotile.bench.depthwise_peers import Layer, formula
from halotile.bench.model import Result, Row, Target, checked_error
from halotile.errors import UnavailableError

_LAYER = Layer(1, 64, 64, 4, "BDL", "float32", "causal")
_FURTHER_LAUNCH = 4.0  # Microseconds that a call may take for each launch after its first.
_TOLERANCE = 2.0**-10


class Tiny(NamedTuple):
    call: timing.Call
    expected: Any  # In float64.
    peer: tuple[str, timing.Call] | None = None


def _random(*shape: int) -> Any:
    import torch

    return torch.randn(shape, device="cuda")


def _layer_operands() -> tuple[Any, Any, Any, Any]:
    x, weight, bias = _random(*_LAYER.shape), _random(_LAYER.channels, _LAYER.taps), _random(_LAYER.channels)
    return x, weight, bias, formula(_LAYER, x.double(), weight.double(), bias.double())


def _causal(with_ids: bool) -> Tiny:
    import torch

    from halotile.torch import causal_conv1d_fn

    x, weight, bias, expected = _layer_operands()
    ids = torch.zeros(1, _LAYER.length, dtype=torch.int32, device="cuda") if with_ids else None
    return Tiny(lambda: causal_conv1d_fn(x, weight, bias, ids), expected)


def _with_states(form: str) -> Tiny:
    """The first tokens are the state of the rest."""
    import torch

    from halotile.torch import causal_conv1d_fn, packed_causal_conv1d

    whole, weight, bias, expected = _layer_operands()
    reach = _LAYER.taps - 1
    states, x, expected = whole[..., :reach].clone(), whole[..., reach:].clone(), expected[..., reach:]
    if form == "rows":
        return Tiny(lambda: causal_conv1d_fn(x, weight, bias, None, states, True)[0], expected)
    tokens, starts = x[0].T.contiguous().T, torch.tensor([0, x.shape[2]], dtype=torch.int32, device="cuda")
    if form == "packed":
        return Tiny(lambda: packed_causal_conv1d(tokens, weight, bias, starts, states, True)[0], expected[0])
    slots, flags = torch.zeros_like(starts[:1]), torch.ones(1, dtype=torch.bool, device="cuda")
    return Tiny(
        lambda: packed_causal_conv1d(
            tokens, weight, bias, starts, state_pool=states, state_indices=slots, has_initial_state=flags
        ),
        expected[0],
    )


def _update() -> Tiny:
    from halotile.torch import causal_conv1d_update

    x, weight, bias, expected = _layer_operands()
    token, state = x[..., _LAYER.taps].clone(), x[..., : _LAYER.taps].clone()
    return Tiny(lambda: causal_conv1d_update(token, state, weight, bias), expected[..., _LAYER.taps])


def _converted_layer(dtype: str) -> Tiny:
    import copy

    import torch

    from halotile.torch import convert

    x, channels = _random(*_LAYER.shape).to(getattr(torch, dtype)), _LAYER.channels
    plain = torch.nn.Conv1d(channels, channels, _LAYER.taps, padding=3, groups=channels).to(x)
    ours, expected = convert(copy.deepcopy(plain)), copy.deepcopy(plain).double()(x.double()).detach()
    return Tiny(lambda: ours(x), expected, ("nn.Conv1d", lambda: plain(x)))


def _correlate(taps: int, method: Any, in_cupy: bool = False) -> Tiny:
    signal, template = _random(4096), _random(taps)
    expected = signal.new_tensor(np.correlate(*(own.double().cpu().numpy() for own in (signal, template))))
    if in_cupy:
        try:
            import cupy
        except ImportError:
            raise UnavailableError("CuPy is not installed") from None
        signal, template = cupy.asarray(signal), cupy.asarray(template)
    return Tiny(lambda: ht.signal.correlate(signal, template, "valid", method), expected)


def _add(with_out: bool) -> Tiny:
    a, b, out = _random(64, 64), _random(64, 64), _random(64, 64) if with_out else None
    return Tiny(lambda: ht.add(a, b, out=out), a.double() + b.double())


_CALLS: dict[str, tuple[str, Callable[[], Tiny]]] = {
    "causal": ("causal_conv1d_fn", functools.partial(_causal, False)),
    "update": ("causal_conv1d_update", _update),
    "correlate": ("correlate", functools.partial(_correlate, 15, "auto")),
    "fft": ("correlate by FFT", functools.partial(_correlate, 1023, "fft")),
    "cupy": ("correlate on CuPy's arrays", functools.partial(_correlate, 15, "auto", in_cupy=True)),
    "add": ("add", functools.partial(_add, False)),
    "add-out": ("add with out=", functools.partial(_add, True)),
}


_CALLS_WITH_SEQUENCES: dict[str, tuple[str, Callable[[], Tiny]]] = {
    "ids": ("causal_conv1d_fn with seq_idx", functools.partial(_causal, True)),
    "states": ("causal_conv1d_fn with states in and out", functools.partial(_with_states, "rows")),
    "packed": ("packed_causal_conv1d with states in and out", functools.partial(_with_states, "packed")),
    "pool": ("packed_causal_conv1d with a pool", functools.partial(_with_states, "pool")),
}


def rows() -> Iterator[Row]:
    for name, (description, make) in _CALLS.items():
        yield Row(f"host-{name}", description, "gpu", Target(2), functools.partial(measure, make))
    for name, (description, make) in _CALLS_WITH_SEQUENCES.items():
        yield Row(f"host-{name}", description, "gpu", Target(3), functools.partial(measure, make, 0))
    for dtype in ("float16", "float32"):  # torch gives the first to cuDNN, which takes the host longer.
        layer = functools.partial(measure, functools.partial(_converted_layer, dtype))
        yield Row(
            f"host-layer-{dtype}", "a converted layer, with gradients on", "gpu", Target(1, "peer"), layer
        )


def measure(make: Callable[[], Tiny], further_launch: float = _FURTHER_LAUNCH) -> Result:
    import torch

    tiny, x = make(), _random(*_LAYER.shape)
    first = torch.as_tensor(tiny.call(), device="cuda").detach()
    error = checked_error("halotile", first, tiny.expected, _TOLERANCE)
    peers = dict([tiny.peer] if tiny.peer else [])
    ours, floor, *others = timing.time_host([tiny.call, lambda: torch.add(x, x), *peers.values()])
    # A target is twice the floor, so each further launch adds half of its allowance.
    floor += (len(ht.explain(tiny.call).launches) - 1) * further_launch / 2
    return Result(ours, floor, None, error, dict(zip(peers, others, strict=True)))
