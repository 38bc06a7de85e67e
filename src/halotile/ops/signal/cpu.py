"""Correlation on the CPU, at any rank: the ways to do it, and the choice among them."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from halotile.ops.filters import cpu as filters
from halotile.ops.filters.problem import Problem
from halotile.ops.signal import (
    cpu_blocks,
    cpu_dots,
    cpu_fft,
    cpu_guard,
    cpu_parts,
    cpu_pearson,
    cpu_sliding,
    cpu_tiling,
    cpu_tiny,
)
from halotile.ops.signal.cpu_blocks import Blocks, Operand
from halotile.ops.signal.cpu_sums import Extents, Method, Shape, grown
from halotile.ops.signal.problem import MAX_GUARDED_TAPS, exact_limit
from halotile.runtime import dtypes, threads
from halotile.runtime.device import Runner
from halotile.runtime.plans import Candidate, HostWork, Plan

_TAPS_PER_PIECE = 1 << 18  # Of a direct sum: a task for a thread.
_BRIEF_NANOSECONDS = 2e7  # Ctrl-C can wait so long, so the caller's thread may do the work.

Largest = tuple[int, int]  # The greatest magnitudes of integer samples and taps.


def add_steps(plan: Plan, p: Problem, method: str, normalize: bool) -> None:
    blocks = Blocks(p, keeps_taps=normalize)
    if blocks.y.form.size < p.y.size:
        plan.add(HostWork("zeros", functools.partial(cpu_blocks.clear, Operand(p.y))), p.y_at)
    if blocks.y.form.size:
        plan.choose(_candidates(plan, p, blocks, method, normalize))


def _candidates(plan: Plan, p: Problem, blocks: Blocks, method: str, normalize: bool) -> Iterator[Candidate]:
    shape, ways = blocks.shape, _Ways(p, blocks.room, is_guarded=not normalize)
    copying = blocks.copying_nanoseconds(p.sum)

    def candidate(name: str, nanoseconds: float, make_runner: Callable[[], Runner]) -> Candidate:
        def add() -> None:
            run = make_runner() if nanoseconds < _BRIEF_NANOSECONDS else threads.stoppable(make_runner())
            plan.add(HostWork(name, run), *blocks.pointers)

        return Candidate(name, nanoseconds / 1e3, add)

    def in_blocks(name: str, way: Method) -> Candidate:
        return candidate(name, way.nanoseconds + copying, lambda: functools.partial(_run, blocks, way))

    # A guard can't cut between windows this short, and their direct sum is always the quicker.
    has_fft = method != "direct" and (len(shape.taps) > 1 or shape.taps[0] >= cpu_guard.MIN_TAPS)
    has_direct = method != "fft" or not has_fft
    plain: dict[str, Callable[..., Method]] = {"fft": ways.fft} if has_fft else {}
    if has_direct:
        plain["dots"] = functools.partial(ways.direct, cpu_dots.method)
        plain["sliding"] = functools.partial(ways.direct, cpu_sliding.method)
    for name, way_for in plain.items():
        if normalize:
            yield in_blocks(name, cpu_pearson.by_sums(shape, p.sum.name, way_for))
        elif p.sum.is_inexact:
            yield in_blocks(name, way_for(shape))
        else:
            likely = way_for(shape, (_likely_largest(p.x.dtype), _likely_largest(p.filter.h.dtype)))
            yield candidate(
                name, likely.nanoseconds + copying, functools.partial(_exact_runner, blocks, way_for)
            )
    if has_direct and normalize:
        yield in_blocks("windows", cpu_pearson.by_windows(shape, p.sum.name))
    elif has_direct:
        yield Candidate(
            "filter",
            (cpu_sliding.CALL_NANOSECONDS + filters.nanoseconds(p)) / 1e3,
            lambda: filters.add_steps(plan, p),
        )
        if estimate := cpu_tiny.kernel_nanoseconds(blocks, p.sum):
            yield candidate("tiny", estimate, lambda: cpu_tiny.by_kernel(blocks, p.sum))
        if estimate := cpu_tiny.numpy_nanoseconds(shape, p.sum):
            yield candidate("numpy", estimate, lambda: cpu_tiny.by_numpy(blocks, p.sum))


@np.errstate(all="ignore")
def _run(blocks: Blocks, way: Method, addresses: Sequence[int], stream: int) -> None:
    blocks.run(way, addresses)


def _exact_runner(blocks: Blocks, way_for: Callable[[Shape, Largest], Method]) -> Runner:
    """How many digits the integers need is known only at the call."""

    def run(addresses: Sequence[int], stream: int) -> None:
        largest = blocks.x.largest(addresses[0]), blocks.h.largest(addresses[1])
        _run(blocks, way_for(blocks.shape, largest), addresses, stream)

    return run


def _likely_largest(dtype: dtypes.DType) -> int:
    """Wide integers seldom use their range."""
    return 1 << min(8 * dtype.size, 15)


class _Ways:
    """To make plain sums of a problem's types, for any shape."""

    def __init__(self, p: Problem, room: int, is_guarded: bool) -> None:
        self._sum, self._room, self._is_guarded = p.sum, room, is_guarded and p.sum.is_inexact
        self._real = "float32" if p.sum in (dtypes.FLOAT32, dtypes.COMPLEX64) else "float64"
        self._are_complex = p.x.dtype.is_complex, p.filter.h.dtype.is_complex

    def fft(self, shape: Shape, largest: Largest = (1, 1)) -> Method:
        is_guarded = self._is_guarded and len(shape.taps) == 1 and shape.taps[0] <= MAX_GUARDED_TAPS
        room = self._room // (
            1 if self._sum in dtypes.FLOATS else 2
        )  # Parts and digits each keep a spectrum.
        tiling = cpu_tiling.choose(
            shape, self._real, room, cpu_guard.largest_tile(shape.taps[0]) if is_guarded else 0
        )
        way = cpu_fft.method(tiling, self._real, is_guarded and tiling.piece[0] >= cpu_guard.MIN_TAPS)
        limit = exact_limit(math.prod(tiling.sizes), math.prod(tiling.piece))
        return self._whole(way, shape, tiling.piece, limit, largest)

    def direct(
        self, method: Callable[[Shape, str], Method], shape: Shape, largest: Largest = (1, 1)
    ) -> Method:
        piece = grown([1] * len(shape.taps), shape.taps, _TAPS_PER_PIECE)
        return self._whole(method(shape, self._real), shape, piece, 2**53 / math.prod(piece), largest)

    def _whole(self, way: Method, shape: Shape, piece: Extents, limit: float, largest: Largest) -> Method:
        """From a way to make one piece's real sums, which round to whole ones up to the limit."""
        if self._sum.is_complex:
            way = cpu_parts.of_complex(way, self._real, self._are_complex)
        elif not self._sum.is_inexact:
            way = cpu_parts.of_integers(way, limit, largest)
        return way if piece == shape.taps else cpu_parts.in_pieces(way, piece, self._sum.name)
