"""What the planners of the FFT kernels share."""

from collections.abc import Iterator
from typing import Protocol

from halotile.ops.signal.arguments import Job
from halotile.ops.signal.problem import Problem

POINTS = 16  # A thread's.
STRIDING_THREADS = 256


class Way(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def microseconds(self) -> float: ...

    @property
    def exact_limit(self) -> float:
        """The largest max|x| max|h| for which its sums of integers are exact, in float64."""

    def unguarded_outputs(self, p: Problem) -> int:
        """Along one axis: the outputs whose errors follow one loudest sample, or 0 if each has its own."""

    def add_to(self, job: Job) -> None: ...


def parts(p: Problem) -> int:
    """The segments or tiles in one transform."""
    return 1 if p.sum.is_complex else 2


def point_bytes(p: Problem) -> int:
    return p.sum.size * parts(p)


def cost_of_type(p: Problem) -> float:
    """On an H100, float64 takes twice as long as float32."""
    return point_bytes(p) / 8


def exchange_bytes(points: int) -> int:
    return points * 17 // 2


def resident(p: Problem, in_float32: int) -> int:
    """The blocks that an SM is to hold. float64 takes twice the registers."""
    return in_float32 if point_bytes(p) == 8 else max(in_float32 // 2, 1)


def chunks(whole: range, size: int) -> Iterator[range]:
    return (whole[start : start + size] for start in range(0, len(whole), size))


def filters_of(p: Problem, rows: range) -> int:
    sharing = p.rows // p.filters
    return (rows.stop - 1) // sharing - rows.start // sharing + 1
