"""Checking and timing one job."""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import halotile as ht
from halotile.bench import timing
from halotile.bench.census.measuring import CPU_SECONDS, GPU_SECONDS, PEER_TOLERANCE, Timed, time_copy
from halotile.bench.filters import peers, reference
from halotile.bench.filters.job import Form, Job, random_operands
from halotile.bench.model import Row, Target, WrongResultError, checked_error
from halotile.errors import UnavailableError

Operands = Sequence[Any]  # x, and the filter or None.


@dataclass
class Filtered(Timed):
    input_bytes: int = 0
    output_bytes: int = 0


class _Library(NamedTuple):
    forms: Callable[[Job], dict[str, Form]]
    convert: Callable[[Any], Any]  # From one of torch's tensors to an array of its own, in the same memory.
    time: Callable[[Sequence[timing.Call]], float]


def _to_cupy(tensor: Any) -> Any:
    import cupy

    return cupy.from_dlpack(tensor)


def _time_graph(calls: Sequence[timing.Call]) -> float:
    return timing.time_if_slow(calls[0]) or timing.time_graph(calls, GPU_SECONDS)


def _time_calls(calls: Sequence[timing.Call]) -> float:
    return timing.time_if_slow(calls[0]) or timing.time_calls(calls)


def _time_wall(calls: Sequence[timing.Call]) -> float:
    return timing.time_wall(calls[0], CPU_SECONDS)


_LIBRARIES = {
    "CuPy": _Library(peers.of_cupy, _to_cupy, _time_calls),
    "torch": _Library(peers.of_torch, lambda tensor: tensor, _time_graph),
    "torchaudio": _Library(peers.of_torchaudio, lambda tensor: tensor, _time_graph),
    "SciPy": _Library(peers.of_scipy, lambda tensor: tensor.numpy(), _time_wall),
    "OpenCV": _Library(peers.of_opencv, lambda tensor: tensor.numpy(), _time_wall),
}


def gpu_row(name: str, job: Job, target: Target | None, libraries: Sequence[str]) -> Row:
    measure = functools.partial(measure_gpu, job, libraries)
    return Row(name, str(job), "gpu", target, measure, functools.partial(_rehearse, job, libraries))


def cpu_row(name: str, job: Job, target: Target, libraries: Sequence[str]) -> Row:
    return Row(name, str(job), "cpu", target, functools.partial(measure_cpu, job, libraries))


def measure_gpu(job: Job, libraries: Sequence[str]) -> Filtered:
    import torch

    torch.backends.cudnn.benchmark = True
    ours, first = job.form(), random_operands(job, "cuda")
    y, result = _checked(job, first, functools.partial(ours, *first))
    count = timing.copies_to_defeat_l2(max(result.input_bytes, result.output_bytes))
    copies = [first, *(random_operands(job, "cuda", seed) for seed in range(1, count))]
    calls = [functools.partial(ours, *operands) for operands in copies]
    result.halotile, result.memory = _time_graph(calls), timing.extra_memory(calls[0])
    result.floor = result.copy = time_copy("gpu", result.input_bytes + result.output_bytes)
    with _freeing_cupy():
        _time_peers(job, libraries, copies, y, result)
    return result


def measure_cpu(job: Job, libraries: Sequence[str]) -> Filtered:
    from scipy import fft

    if not importlib.util.find_spec("torch"):
        raise UnavailableError("the filters are checked against PyTorch: install torch")
    if "OpenCV" in libraries and not importlib.util.find_spec("cv2"):
        raise UnavailableError("OpenCV is not installed")
    operands = random_operands(job, "cpu")
    call = functools.partial(job.form(), *_converted(_LIBRARIES["SciPy"], operands))
    y, result = _checked(job, operands, call)
    result.halotile = _time_wall([call])
    with fft.set_workers(ht.get_num_threads()):
        _time_peers(job, libraries, [operands], y, result)
    return result


def _checked(job: Job, operands: Operands, call: timing.Call) -> tuple[Any, Filtered]:
    """y, and all of the result but its times."""
    import torch

    y, explanation = torch.as_tensor(call()), ht.explain(call)
    return y, Filtered(
        halotile=0,
        error=reference.check(job, y, reference.expected(job, *operands)),
        kernels=[launch.kernel for launch in explanation.launches],
        chosen=[choice.chosen for choice in explanation.choices],
        scratch=explanation.scratch,
        input_bytes=sum(array.nbytes for array in operands if array is not None),
        output_bytes=y.nbytes,
    )


def _time_peers(
    job: Job, libraries: Sequence[str], copies: Sequence[Operands], y: Any, result: Filtered
) -> None:
    """No peer can normalize, so theirs is the plain correlation."""
    plain, remark = job.without("normalize"), ""
    if libraries and plain != job:
        y, remark = reference.expected(plain, *copies[0]).value, ", not normalised"
    expected = y if y.is_floating_point() or y.is_complex() else y.double()  # Differences of bytes wrap.
    for title in libraries:
        with result.trying(title):
            library = _LIBRARIES[title]
            for name, form in library.forms(plain).items():
                calls = [functools.partial(form, *_converted(library, operands)) for operands in copies]
                with result.trying(name):
                    _check_peer(name, calls[0](), expected)
                    result.peers[name + remark] = library.time(calls)


def _check_peer(name: str, y: Any, expected: Any) -> None:
    import torch

    if y.shape != expected.shape:
        raise WrongResultError(f"{name} gives the shape {tuple(y.shape)}")
    checked_error(name, torch.from_dlpack(y), expected, PEER_TOLERANCE)


def _converted(library: _Library, operands: Operands) -> Operands:
    return [None if tensor is None else library.convert(tensor) for tensor in operands]


@contextlib.contextmanager
def _freeing_cupy() -> Iterator[None]:
    """CuPy keeps its blocks and its FFT plans' work areas, which torch can't take back."""
    try:
        yield
    finally:
        if cupy := sys.modules.get("cupy"):
            cupy.fft.config.get_plan_cache().clear()
            cupy.get_default_memory_pool().free_all_blocks()


def _rehearse(job: Job, libraries: Sequence[str]) -> None:
    """Leave halotile's kernels and CuPy's in their disk caches. CuPy compiles for each size of filter."""
    import torch

    operands = random_operands(job, "cuda")
    job.form()(*operands)
    if "CuPy" in libraries:
        with _freeing_cupy():
            for form in peers.of_cupy(job.without("normalize")).values():
                form(*_converted(_LIBRARIES["CuPy"], operands))
    torch.cuda.empty_cache()
