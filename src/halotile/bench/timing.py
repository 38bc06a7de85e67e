"""Timers. Each gives the median microseconds a call; a sequence of calls is one job on different inputs."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

Call = Callable[[], Any]

_SAMPLES, _FEWEST_SAMPLES = 15, 3
_SETTLING_SECONDS = 0.03
_SAMPLE_MICROSECONDS = 2000  # Long enough that the gap between an event and the first kernel is lost in it.
_SLOW_MICROSECONDS = 2000


def copies_to_defeat_l2(input_bytes: int) -> int:
    """How many sets of inputs to rotate among, so that none is still cached when its turn comes again."""
    import torch

    l2 = int(torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size)
    return min(max(-(-3 * l2 // input_bytes), 2), 64)


def time_graph(calls: Sequence[Call], seconds: float | None = None) -> float:
    """Replays of a CUDA graph: device time alone. Slow work gets fewer samples, to fit in ``seconds``."""
    import torch

    rounds = _rounds_per_sample(calls)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _run(calls, rounds)
    # Capture hands cached memory back, and for some milliseconds the driver competes by clearing it.
    start, replays = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SETTLING_SECONDS or not replays:
        graph.replay()
        torch.cuda.synchronize()
        replays += 1
    fitting = _SAMPLES if seconds is None else int(seconds * replays / elapsed)
    return _time_events(graph.replay, min(max(fitting, _FEWEST_SAMPLES), _SAMPLES)) / (rounds * len(calls))


def time_if_slow(call: Call) -> float | None:
    """None for quick work. One that takes milliseconds hides the host and the cache, and needs no graph."""
    if _time_events(call, samples=1) < _SLOW_MICROSECONDS:
        return None
    median = _time_events(call, _FEWEST_SAMPLES)
    return median if median >= _SLOW_MICROSECONDS else None  # Or else the host had stalled.


def time_copy(traffic: int) -> float:
    """The floor: the quicker of the driver's copy and a kernel's, moving ``traffic`` bytes in all."""
    import torch

    size = traffic // 2 // 4096 * 4096  # The driver's copy is up to a fifth slower on a ragged size.
    arrays = [torch.randn(size // 4, device="cuda") for _ in range(copies_to_defeat_l2(size))]
    return min(time_graph([getattr(array, how) for array in arrays]) for how in ("clone", "neg"))


def time_calls(calls: Sequence[Call]) -> float:
    """Calls back to back: includes any host time that the GPU waits for."""
    rounds = _rounds_per_sample(calls)
    return _time_events(lambda: _run(calls, rounds)) / (rounds * len(calls))


def extra_memory(call: Call) -> int:
    """The most GPU memory that a call takes beyond its result."""
    import torch

    torch.cuda.reset_peak_memory_stats()
    result = call()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del result
    return int(extra)


def time_host(calls: Sequence[Call], repeats: int = 500) -> list[float]:
    """The host's time for each of several different tiny calls. They take turns, so drift hits all alike."""
    import torch

    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(_SAMPLES):
        for call, times in zip(calls, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            times.append((time.perf_counter() - start) * 1e6 / repeats)
    return [statistics.median(times) for times in samples]


def time_wall(call: Call, seconds: float = 0.5) -> float:
    """For work that is finished when the call returns. The caller has warmed it up."""
    times: list[float] = []
    while len(times) < 3 or (sum(times) < seconds and len(times) < 200):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def _run(calls: Sequence[Call], rounds: int) -> None:
    # Results stay alive for a round, or the allocator would hand out one block that never leaves L2.
    results: list[object] = [None] * len(calls)
    for _ in range(rounds):
        for i, call in enumerate(calls):
            results[i] = call()


def _rounds_per_sample(calls: Sequence[Call]) -> int:
    once = _time_events(lambda: _run(calls, 1), samples=1)
    return max(1, round(_SAMPLE_MICROSECONDS / once))


def _time_events(work: Call, samples: int = _SAMPLES) -> float:
    import torch

    events = [torch.cuda.Event(enable_timing=True) for _ in range(samples + 1)]
    work()
    events[0].record()
    for event in events[1:]:
        work()
        event.record()
    events[-1].synchronize()
    return float(statistics.median(events[i].elapsed_time(events[i + 1]) for i in range(samples))) * 1e3
