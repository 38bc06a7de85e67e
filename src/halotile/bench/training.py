"""The rows for models: forward plus backward, sequence ids, states and pools, and one decoding step."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import halotile as ht
from halotile.bench import depthwise, timing
from halotile.bench.depthwise_peers import GPU_PEERS, Layer, Peer, formula
from halotile.bench.model import Result, Row, Target, checked_error

TRAINING_TARGETS = {"mamba2": 1.25, "mamba": 1.15, "vocos": 1.4, "conformer": 2.5}
_MEAN_SEQUENCE = 512  # Tokens.
_DECODING = 256, 8192, 4  # Batch, channels and taps. The state holds as many tokens as there are taps.
_POOLS = {"short": (256, 2048, 1), "chunk": (2048, 4096, 8), "long": (32768, 8192, 256)}  # T, D, sequences.
_POOL_TAPS = 4
_TOLERANCE, _PEER_TOLERANCE = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 1e-5}, 0.05


def rows() -> Iterator[Row]:
    layers = {name: layer for name, (layer, _) in depthwise.GPU_LAYERS.items()}
    for name, ratio in TRAINING_TARGETS.items():
        target, measure = Target(ratio, by_calls=True), functools.partial(measure_training, layers[name])
        yield Row(f"train-{name}", f"forward plus backward: {layers[name]}", "gpu", target, measure)
    for name in ("mamba2", "mamba"):
        for label, argument in (("ids", "seq_idx"), ("states", "initial_states")):
            description = f"forward with {argument}; the floor is the plain call"
            measure = functools.partial(measure_seams, layers[name], argument)
            yield Row(f"{label}-{name}", description, "gpu", Target(1.1), measure)
    for name, (length, channels, count) in _POOLS.items():
        description = (
            f"prefill into a pool: T {length}, D {channels}, {count} sequences; the floor is the plain call"
        )
        measure = functools.partial(measure_pool, length, channels, count, _POOL_TAPS)
        yield Row(f"pool-{name}", description, "gpu", Target(1.1), measure)
    yield Row("decode", "one token: B 256, D 8192, K 4, bf16, SiLU", "gpu", Target(1.3), measure_decoding)


def _checked(name: str, found: Any, expected: Any, dtype: str) -> float:
    bound = _TOLERANCE[dtype] if name == "halotile" else _PEER_TOLERANCE
    return max(checked_error(name, own, exact, bound) for own, exact in zip(found, expected, strict=True))


def _gradients(run: Callable[[Any], Any], x: Any, weight: Any, bias: Any, dy: Any) -> Any:
    import torch

    return torch.autograd.grad(run(x), (x, weight, bias), dy)


def _exact_gradients(layer: Layer, x: Any, weight: Any, bias: Any, dy: Any) -> list[Any]:
    """One batch at a time, since autograd keeps a float64 array for each tap."""
    import torch

    weight, bias = (tensor.detach().double().requires_grad_() for tensor in (weight, bias))
    parts = [
        _gradients(lambda own: formula(layer, own, weight, bias), row.double(), weight, bias, given.double())
        for row, given in zip(x.chunk(8), dy.chunk(8), strict=True)
    ]
    dx, dweight, dbias = zip(*parts, strict=True)
    return [torch.cat(dx), sum(dweight), sum(dbias)]


def time_steps(steps: list[timing.Call]) -> float:
    """Without the hand-over to autograd's own thread, which a model pays once a step and not once a layer."""
    import torch

    with torch.autograd.set_multithreading_enabled(False):
        return timing.time_calls(steps)


def measure_training(layer: Layer) -> Result:
    import torch

    torch.backends.cudnn.benchmark = True
    inputs, weight, bias = depthwise.gpu_operands(layer)
    for leaf in (*inputs, weight, bias):
        leaf.requires_grad_()
    cases = [(x, weight, bias, torch.randn_like(x)) for x in inputs]
    exact = functools.cache(lambda computed: _exact_gradients(computed, *cases[0]))

    def steps(name: str, peer: Peer) -> tuple[list[timing.Call], float]:
        calls: list[timing.Call] = [functools.partial(_gradients, peer.run, *case) for case in cases]
        return calls, _checked(name, calls[0](), exact(peer.computes), layer.dtype)

    ours, error = steps(
        "halotile", Peer(lambda x: ht.depthwise_conv1d(x, weight, bias, **layer.options), layer)
    )
    floor = timing.time_copy(5 * layer.input_bytes)
    result = Result(timing.time_graph(ours), floor, time_steps(ours), error)
    y = ht.depthwise_conv1d(inputs[0], weight, bias, **layer.options)
    result.memory = timing.extra_memory(lambda: torch.autograd.grad(y, cases[0][:3], cases[0][3]))
    for name, factory in GPU_PEERS.items():
        with result.trying(name):
            result.peers[name] = time_steps(steps(name, factory(layer, weight, bias))[0])
    return result


def _exact_with_seams(layer: Layer, x: Any, weight: Any, bias: Any, argument: str, given: Any) -> Any:
    import torch

    reach, x = layer.taps - 1, x.double()
    earlier = given.double() if argument == "initial_states" else x.new_zeros(*x.shape[:2], reach)
    joined, total = torch.cat([earlier, x], 2), bias.double()[:, None]
    for k in range(layer.taps):
        term = joined[..., k : k + layer.length] * weight[:, k, None].double()
        if argument == "seq_idx":
            term *= (torch.nn.functional.pad(given, (reach, 0))[:, k : k + layer.length] == given)[:, None]
        total = total + term
    return torch.nn.functional.silu(total)


def measure_seams(layer: Layer, argument: str) -> Result:
    import torch

    from halotile.torch import causal_conv1d_fn

    inputs, weight, bias = depthwise.gpu_operands(layer)
    inputs = list(map(layer.swap, inputs))
    if argument == "seq_idx":
        starts = torch.rand(layer.batch, layer.length, device="cuda") < 1 / _MEAN_SEQUENCE
        given = starts.cumsum(1, dtype=torch.int32)
    else:
        given = torch.randn_like(inputs[0][..., : layer.taps - 1])
    expected = _exact_with_seams(layer, inputs[0], weight, bias, argument, given)

    def calls(function: Callable[..., Any], **extra: Any) -> list[timing.Call]:
        return [functools.partial(function, x, weight, bias, activation="silu", **extra) for x in inputs]

    ours = calls(causal_conv1d_fn, **{argument: given})
    error = _checked("halotile", [ours[0]()], [expected], layer.dtype)
    result = Result(
        timing.time_graph(ours), timing.time_graph(calls(causal_conv1d_fn)), timing.time_calls(ours), error
    )
    with result.trying("causal-conv1d"):
        import causal_conv1d

        theirs = calls(causal_conv1d.causal_conv1d_fn, **{argument: given})
        _checked("causal-conv1d", [theirs[0]()], [expected], layer.dtype)
        result.peers["causal-conv1d"] = timing.time_graph(theirs)
    return result


def measure_pool(length: int, channels: int, count: int, taps: int) -> Result:
    """In bf16 with SiLU. Channels are adjacent, the lengths are drawn, and every sequence has a state."""
    import torch

    from halotile.torch import causal_conv1d_fn, packed_causal_conv1d

    random = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    weight, bias = random(channels, taps), random(channels)
    copies = range(timing.copies_to_defeat_l2(2 * length * channels))
    cases = [(random(1, length, channels).mT, random(2 * count, taps - 1, channels).mT) for _ in copies]
    bounds = [0, *sorted(torch.randint(length, (count - 1,)).tolist()), length]
    starts = torch.tensor(bounds, dtype=torch.int32, device="cuda")
    slots = torch.randperm(2 * count, dtype=torch.int32, device="cuda")[:count]
    common = {"weight": weight, "bias": bias, "activation": "silu"}
    indices = {"cu_seqlens": starts, "state_indices": slots, "has_initial_state": slots >= 0}
    ours: list[timing.Call] = [
        functools.partial(packed_causal_conv1d, x, state_pool=pool, **indices, **common) for x, pool in cases
    ]
    plain: list[timing.Call] = [functools.partial(causal_conv1d_fn, x, **common) for x, _ in cases]

    (x, pool), pieces, after = cases[0], [], cases[0][1].double()
    for slot, (start, end) in zip(slots.tolist(), itertools.pairwise(bounds), strict=True):
        joined = torch.cat([after[slot], x[0, :, start:end]], 1)
        terms = (joined[:, k : k + end - start] * weight[:, k, None] for k in range(taps))
        pieces.append(torch.nn.functional.silu(sum(terms, bias[:, None])))
        after[slot] = joined[:, end - start :]
    error = _checked("halotile", [ours[0]()[0], pool], [torch.cat(pieces, 1), after], "bfloat16")
    return Result(timing.time_graph(ours), timing.time_graph(plain), timing.time_calls(ours), error)


def measure_decoding() -> Result:
    import torch

    from halotile.torch import causal_conv1d_update

    batch, channels, taps = _DECODING
    random = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    weight, bias, input_bytes = random(channels, taps), random(channels), 2 * batch * channels * (taps + 1)
    copies = range(timing.copies_to_defeat_l2(input_bytes))
    cases = [(random(batch, channels), random(batch, channels, taps)) for _ in copies]

    def calls(name: str, update: Callable[..., Any]) -> tuple[list[timing.Call], float]:
        x, state = cases[0]
        window = torch.cat([state[..., 1:], x[..., None]], 2).double()
        expected = torch.nn.functional.silu((window * weight.double()).sum(2) + bias.double())
        steps: list[timing.Call] = [functools.partial(update, *case, weight, bias, "silu") for case in cases]
        return steps, _checked(name, [steps[0](), state], [expected, window], "bfloat16")

    ours, error = calls("halotile", causal_conv1d_update)
    result = Result(
        timing.time_graph(ours), timing.time_copy(2 * input_bytes), timing.time_calls(ours), error
    )
    with result.trying("causal-conv1d"):
        import causal_conv1d

        theirs, _ = calls("causal-conv1d", causal_conv1d.causal_conv1d_update)
        result.peers["causal-conv1d"] = timing.time_graph(theirs)
    return result
