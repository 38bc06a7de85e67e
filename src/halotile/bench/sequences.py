"""The rows of the group "sequences": gates, and filters as long as the sequence."""

import functools
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, cast

import halotile as ht
from halotile.bench import timing, training
from halotile.bench.census.measuring import GPU_SECONDS, PEER_TOLERANCE
from halotile.bench.model import Result, Row, Target, checked_error
from halotile.errors import UnavailableError

Operands = Sequence[Any]  # The weight, x, and any gates.
_TOLERANCE = {"bfloat16": 2.0**-6, "float32": 1e-5}  # A gated gradient may be rounded three times.
_REFERENCE_PARTS = 8  # Of the channels, so that float64 fits a small GPU.


class Block(NamedTuple):
    """A causal convolution. With gates it is LFM2's, and without, its filter is as long as the sequence."""

    batch: int
    channels: int
    length: int
    gated_taps: int = 0
    dtype: str = "bfloat16"

    def __str__(self) -> str:
        sizes = f"B {self.batch}, D {self.channels}, L {self.length:,}"
        if self.gated_taps:
            return f"{sizes}, K {self.gated_taps}, BLD {self.dtype}; x and two gates are thirds of one tensor"
        return f"{sizes}, K = L, BDL {self.dtype}, float32 filter"

    @property
    def channel_axis(self) -> int:
        return 2 if self.gated_taps else 1

    def operands(self, device: str) -> Operands:
        import torch

        random = functools.partial(torch.randn, device=device, dtype=getattr(torch, self.dtype))
        if self.gated_taps:
            projection = random(self.batch, self.length, 3 * self.channels)
            return random(self.channels, self.gated_taps), *projection.chunk(3, 2)
        weight = random(self.channels, self.length, dtype=torch.float32) / self.length**0.5
        return weight, random(self.batch, self.channels, self.length)

    def by_halotile(self, weight: Any, x: Any, input_gate: Any = None, output_gate: Any = None) -> Any:
        if not self.gated_taps:
            return ht.depthwise_conv1d(x, weight, padding="causal", method="fft")
        return ht.depthwise_conv1d(
            x, weight, padding="causal", layout="BLD", input_gate=input_gate, output_gate=output_gate
        )


# With the targets for the forward pass, and for training.
GPU_BLOCKS = {
    "lfm2": (Block(8, 2048, 4096, gated_taps=3), Target(1.05), Target(1.3, by_calls=True)),
    "long-1k": (Block(16, 768, 1024), Target(5, "peer"), Target(4, "peer", by_calls=True)),
    "long-8k": (Block(8, 768, 8192), Target(4, "peer"), Target(3.5, "peer", by_calls=True)),
    "long-8k-wide": (Block(1, 4096, 8192), Target(3.5, "peer"), Target(3, "peer", by_calls=True)),
    "long-128k": (Block(2, 256, 131_072), Target(2, "peer"), Target(2, "peer", by_calls=True)),
}
CPU_BLOCKS = {"cpu-long-8k": (Block(4, 128, 8192, dtype="float32"), Target(1, "peer"), Target(1, "peer"))}


def rows(with_peers: bool = True) -> Iterator[Row]:
    for device, blocks, measure in (("gpu", GPU_BLOCKS, measure_gpu), ("cpu", CPU_BLOCKS, measure_cpu)):
        place = cast(Literal["gpu", "cpu"], device)
        for name, (block, forward, trained) in blocks.items():
            yield Row(name, str(block), place, forward, functools.partial(measure, block, False, with_peers))
            step = functools.partial(measure, block, True, with_peers)
            yield Row(f"train-{name}", f"forward plus backward: {block}", place, trained, step)


def gated_formula(weight: Any, x: Any, input_gate: Any, output_gate: Any) -> Any:
    import torch

    taps, length = weight.shape[1], x.shape[1]
    padded = torch.nn.functional.pad(input_gate * x, (0, 0, taps - 1, 0))
    return output_gate * sum(padded[:, k : k + length] * weight[:, k] for k in range(taps))


def by_torch_fft(response: Any, x: Any) -> Any:
    """As in Hyena, where the filter is kept as an impulse response: newest tap first."""
    import torch

    length = x.shape[2]
    spectrum = torch.fft.rfft(x.to(response.dtype), 2 * length) * torch.fft.rfft(response, 2 * length)
    return torch.fft.irfft(spectrum, 2 * length)[..., :length].to(x.dtype)


class _Trial:
    """One row's inputs, and what float64 makes of the first set of them."""

    def __init__(self, block: Block, is_trained: bool, device: str, copies: int) -> None:
        import torch

        self.block, self.is_trained = block, is_trained
        self.cases = [block.operands(device) for _ in range(copies)]
        self.dys = [torch.randn_like(case[1]) if is_trained else None for case in self.cases]
        weight, *others = self.cases[0]
        split = functools.partial(torch.tensor_split, sections=_REFERENCE_PARTS, dim=block.channel_axis)
        dys = split(self.dys[0]) if is_trained else [None] * _REFERENCE_PARTS
        parts = [
            self._step(self._formula, [tensor.double() for tensor in operands], dy)()
            for dy, *operands in zip(dys, split(weight, dim=0), *map(split, others), strict=True)
        ]
        axes = [block.channel_axis if tensor.ndim == 3 else 0 for tensor in parts[0]]
        self._exact = [torch.cat(own, axis) for axis, *own in zip(axes, *parts, strict=True)]

    def calls(
        self, name: str, function: Callable[..., Any], is_flipped: bool = False
    ) -> tuple[list[timing.Call], float]:
        """They are checked. Flipping a filter for a function that wants it so is not timed."""
        cases = [(weight.flip(1) if is_flipped else weight, *others) for weight, *others in self.cases]
        calls = [self._step(function, case, dy) for case, dy in zip(cases, self.dys, strict=True)]
        found = [tensor.flip(1) if is_flipped and tensor.ndim == 2 else tensor for tensor in calls[0]()]
        bound = _TOLERANCE[self.block.dtype] if name == "halotile" else PEER_TOLERANCE
        return calls, max(checked_error(name, *pair, bound) for pair in zip(found, self._exact, strict=True))

    def time_peer(self, result: Result, time: Callable[[list[timing.Call]], float]) -> None:
        import torch

        name = "compile" if self.block.gated_taps else "torch.fft"
        with result.trying(name):
            if self.block.gated_taps:
                torch.compiler.reset()
                calls, _ = self.calls(name, torch.compile(gated_formula, fullgraph=True, dynamic=False))
            else:
                calls, _ = self.calls(name, by_torch_fft, is_flipped=True)
            result.peers[name] = time(calls)

    def _formula(self, weight: Any, *others: Any) -> Any:
        return (
            gated_formula(weight, *others) if self.block.gated_taps else by_torch_fft(weight.flip(1), *others)
        )

    def _step(self, function: Callable[..., Any], operands: Operands, dy: Any) -> timing.Call:
        """It gives the result, or in training every operand's gradient."""
        import torch

        if not self.is_trained:
            return lambda: [function(*operands)]
        leaves = [tensor.detach().requires_grad_() for tensor in operands]
        return lambda: torch.autograd.grad(function(*leaves), leaves, dy)


def measure_gpu(block: Block, is_trained: bool, with_peers: bool) -> Result:
    weight, x, *gates = block.operands("meta")
    input_bytes = weight.nbytes + x.nbytes * (1 + len(gates))
    trial = _Trial(block, is_trained, "cuda", timing.copies_to_defeat_l2(input_bytes))
    ours, error = trial.calls("halotile", block.by_halotile)
    # Training reads the inputs twice and writes their gradients. It writes y, and reads its gradient.
    floor = timing.time_copy(3 * input_bytes + 2 * x.nbytes if is_trained else input_bytes + x.nbytes)
    result = Result(timing.time_graph(ours, GPU_SECONDS), floor, training.time_steps(ours), error)
    result.memory = timing.extra_memory(ours[0])
    if with_peers:
        trial.time_peer(
            result, training.time_steps if is_trained else lambda calls: timing.time_graph(calls, GPU_SECONDS)
        )
    return result


def measure_cpu(block: Block, is_trained: bool, with_peers: bool) -> Result:
    if not importlib.util.find_spec("torch"):
        raise UnavailableError("long filters are checked against PyTorch: install torch")
    trial = _Trial(block, is_trained, "cpu", 1)
    (ours,), error = trial.calls("halotile", block.by_halotile)
    result = Result(timing.time_wall(ours), error=error)
    if with_peers:
        trial.time_peer(result, lambda calls: timing.time_wall(calls[0]))
    return result
