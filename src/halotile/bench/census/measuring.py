"""Checking and timing one of the census's rows."""

import contextlib
import functools
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import halotile as ht
from halotile.bench import compiling, timing
from halotile.bench.census import contenders, planning, reference
from halotile.bench.census.cases import WORKS, Case, Device, Work, least_arithmetic, least_traffic
from halotile.bench.census.contenders import Contender, Operands
from halotile.bench.census.layer import Layer
from halotile.bench.model import Result, WrongResultError, checked_error
from halotile.primitives.explaining import Explanation
from halotile.runtime.gpus import Gpu

GPU_SECONDS, CPU_SECONDS = 0.05, 0.15  # For one contender's samples.
_ONE_SAMPLE_SECONDS = 1  # On a CPU. torch takes ten times that to train some large filters.
PEER_TOLERANCE = 0.05  # Peers may round more often; this only shows that they compute the same thing.
_COPY_SIZES_AN_OCTAVE = 4


@dataclass
class Timed(Result):
    """Forward or training. The kernels, candidates and scratch of training are those of its backward pass."""

    copy: float = 0  # The floor before arithmetic is counted.
    kernels: list[str] = field(default_factory=list)
    chosen: list[str] = field(default_factory=list)
    scratch: int = 0  # Bytes.

    @property
    def over_floor(self) -> float:
        assert self.floor
        return self.halotile / self.floor

    @property
    def speed_up(self) -> float | None:
        return self.best_peer[1] / self.halotile if self.best_peer else None


@dataclass(frozen=True)
class Outcome:
    case: Case
    times: dict[Work, Timed]  # Empty if the row failed.
    failure: str | None = None


def compile_ahead(layers: Iterable[Layer], gpu: Gpu) -> int:
    """Put the layers' kernels in the disk cache, on all cores. Returns the number of units."""
    kernels = []
    for layer in layers:
        with contextlib.suppress(Exception):  # The row will meet the same error, and report it by name.
            kernels += planning.kernels(layer, gpu)
    return compiling.compile_all(kernels, gpu.arch)


def measure(case: Case, with_peers: bool = True) -> Outcome:
    """Whatever goes wrong in one row, the others still count."""
    try:
        return Outcome(case, _check_and_time(case, with_peers))
    except WrongResultError as error:
        return Outcome(case, {}, str(error))
    except Exception as error:
        return Outcome(case, {}, f"{type(error).__name__}: {error}")


def _check_and_time(case: Case, with_peers: bool) -> dict[Work, Timed]:
    import torch

    layer = case.layer
    if case.device == "gpu":
        torch.backends.cudnn.benchmark = True
        copies = contenders.random_operands(layer, "cuda", timing.copies_to_defeat_l2(layer.input_bytes))
    else:
        copies = contenders.random_operands(layer, "cpu")

    found = contenders.training(contenders.halotile, layer, copies[0])
    reference.check(layer, copies[0], found)
    y = contenders.forward(contenders.halotile, layer, copies[0])
    if not torch.equal(y, found[0]):  # A call that records no gradient may take another road.
        reference.check(layer, copies[0], [y])
    del found

    times = {work: _time_halotile(case, work, copies) for work in WORKS}
    if with_peers:
        _time_peers(case, [contenders.in_one_type(given) for given in copies], y, times)
    return times


def _time_peers(case: Case, copies: Sequence[Operands], y: Any, times: dict[Work, Timed]) -> None:
    layer = case.layer
    timed_copies = [contenders.as_timed_for_peers(layer, case.device, given) for given in copies]
    for name, peer in contenders.peers(layer.rank, case.device).items():
        for work, timed in times.items():
            with timed.trying(name):
                checked_error(name, contenders.forward(peer, layer, copies[0]), y, PEER_TOLERANCE)
                timed.peers[name] = _time(peer, case, work, timed_copies)


def _time_halotile(case: Case, work: Work, copies: Sequence[Operands]) -> Timed:
    copy = time_copy(case.device, least_traffic(case.layer, work))
    counts_arithmetic = case.device == "gpu" and not case.own_targets
    floor = max(copy, least_arithmetic(case.layer, work)) if counts_arithmetic else copy
    explanation = _explain(case.layer, work, copies[0])
    return Timed(
        halotile=_time(contenders.halotile, case, work, copies),
        floor=floor,
        copy=copy,
        kernels=[launch.kernel for launch in explanation.launches],
        chosen=[choice.chosen for choice in explanation.choices],
        scratch=explanation.scratch,
    )


def _explain(layer: Layer, work: Work, given: Operands) -> Explanation:
    import torch

    if work == "forward":
        return ht.explain(contenders.forward, contenders.halotile, layer, given)
    y, leaves = contenders.recorded_forward(contenders.halotile, layer, given)
    return ht.explain(torch.autograd.grad, y, leaves, given.dy)


def _time(contender: Contender, case: Case, work: Work, copies: Sequence[Operands]) -> float:
    step = contenders.forward if work == "forward" else contenders.training
    calls = [functools.partial(step, contender, case.layer, given) for given in copies]
    if case.device == "gpu":
        return timing.time_if_slow(calls[0]) or timing.time_graph(calls, GPU_SECONDS)
    start = time.perf_counter()
    calls[0]()
    if (warming := time.perf_counter() - start) > _ONE_SAMPLE_SECONDS:
        return warming * 1e6
    return timing.time_wall(calls[0], CPU_SECONDS)


def time_copy(device: Device, traffic: int) -> float:
    """Scaled from a size within a tenth of this one, so that rows share their measurements."""
    nearby = round(2 ** (round(math.log2(traffic) * _COPY_SIZES_AN_OCTAVE) / _COPY_SIZES_AN_OCTAVE))
    return _time_copy_once(device, nearby) * traffic / nearby


@functools.cache
def _time_copy_once(device: Device, traffic: int) -> float:
    import torch

    if device == "gpu":
        return timing.time_copy(traffic)
    source, target = (torch.ones(traffic // 2, dtype=torch.uint8) for _ in range(2))
    return timing.time_wall(lambda: target.copy_(source), CPU_SECONDS)
