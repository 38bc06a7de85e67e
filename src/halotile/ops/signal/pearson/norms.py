"""Dividing the sums by their windows' norms: a pass along each sliding axis, a slab at a time."""

import bisect
import functools
import math
from dataclasses import dataclass

from halotile.ops.common.indexing import evenly
from halotile.ops.signal.pearson import planes
from halotile.ops.signal.pearson.match import Axis, Match, Peaks, packed_steps
from halotile.ops.signal.pearson.passes import FINEST_BITS, Line, Pass, add_pass, part_bytes
from halotile.ops.signal.pearson.places import Place, Span
from halotile.runtime.plans import SCRATCH, Candidate, Pointer

# With no peaks to go by, a sum may have met samples 16 times as loud as those of its own window.
_GUARDED_OFFSET_BITS = 22
_LEAST_SLAB_BYTES, _MOST_SLAB_BYTES = 1 << 20, 1 << 28
_MOST_SLABS = 64
_TWO_PASSES_PICOSECONDS = 17.3  # For an output, on an H100.
_MOST_STRIDE_IN_PLANES = 4


def add_division(m: Match, peaks: Peaks) -> None:
    """Turns the sums in ``m.kept`` into y, and marks the doubts."""
    # Axes that shrink go first, such as a colour's. Then the slowest, whose slabs need no halo in scratch.
    sequence = sorted(m.sliding, key=lambda a: (2 * m.axes[a].outputs > m.axes[a].length, -abs(m.axes[a].x)))

    def candidate(name: str, picoseconds: float, last: int) -> Candidate:
        division = _Division(m, peaks, sequence[:-last], sequence[-last:])
        return Candidate(name, picoseconds * m.windows / 1e6, division.add)

    candidates = [candidate("slide_moments", _TWO_PASSES_PICOSECONDS, 1)]
    if len(sequence) == 1:
        candidates[0].add()
        return
    down, along = (m.axes[a] for a in sequence[-2:])
    time = planes.picoseconds(m, Line.of(down), Line.of(along), from_parts=len(sequence) > 2)
    if time and abs(along.y) <= _MOST_STRIDE_IN_PLANES:
        candidates.append(candidate("divide_planes", time, 2))
    m.plan.choose(candidates)


@dataclass(frozen=True)
class _Division:
    m: Match
    peaks: Peaks
    earlier: list[int]  # The axes whose passes leave Parts in scratch memory.
    last: list[int]  # The one or two of the last kernel.

    def add(self) -> None:
        m, (cut, size) = self.m, self.slabs()
        outputs = range(m.axes[cut].outputs)
        buffers = [SCRATCH.moved(m.plan.reserve(own)) for own in self.buffer_bytes(cut, size)]
        for start in outputs[::size]:
            self.add_slab(*self.slab(cut, outputs[start : start + size]), buffers)

    def slabs(self) -> tuple[int, int]:
        """The axis to cut, and a slab's outputs on it. The slowest leaves the longest stretches of memory."""
        m = self.m
        budget = max(min(4 * m.input_bytes, _MOST_SLAB_BYTES), m.windows // 2, _LEAST_SLAB_BYTES)
        for a in reversed(m.order):
            axis = m.axes[a]
            bytes_for = functools.partial(self.buffer_bytes, a)
            size = bisect.bisect(range(1, axis.outputs + 1), budget, key=lambda n: sum(bytes_for(n)))
            # Earlier passes repeat their work on the halo of a later axis.
            halo = 0 if [a] == self.earlier[:1] else axis.taps
            if size >= max(min(halo, axis.outputs), 1):
                return a, evenly(axis.outputs, size)
        longest = max(m.order, key=lambda a: m.axes[a].outputs)
        return longest, max(m.axes[longest].outputs // _MOST_SLABS, m.axes[longest].taps, 1)

    def slab(self, cut: int, outputs: range) -> tuple[list[Axis], Place]:
        """Its axes, without the samples that no window holds, and its offsets."""
        axes, origin = list(self.m.axes), self.step(cut).times(outputs.start)
        axes[cut] = axes[cut]._replace(outputs=len(outputs))
        if axes[cut].taps:
            axes[cut] = axes[cut]._replace(first=axes[cut].first + outputs.start)
            origin = origin._replace(source=0)
        for a in self.m.sliding:
            axis = axes[a]
            held = range(axis.length)[max(axis.first, 0) : max(axis.first + axis.outputs + axis.taps - 1, 0)]
            axes[a] = axis._replace(length=len(held), first=axis.first - held.start)
            origin = origin.plus(Place(source=held.start * axis.x))
        return axes, origin

    def step(self, a: int) -> Place:
        return self.m.steps[a]._replace(peak=self.peaks.steps[a] if self.peaks.group else 0, filter=0)

    def buffer_bytes(self, cut: int, size: int) -> list[int]:
        """For any slab of so many outputs. The passes write to two buffers in turn."""
        axes = self.slab(cut, range(self.m.axes[cut].outputs))[0]
        axes[cut] = axes[cut]._replace(outputs=size, length=min(axes[cut].length, size + axes[cut].taps - 1))
        shapes = [_extents(axes, self.earlier[: n + 1]) for n in range(len(self.earlier))]
        sizes = [math.prod(shape[a] for a in self.m.order) * part_bytes(self.m) for shape in shapes]
        return [max(sizes[turn::2], default=0) for turn in (0, 1)]

    def add_slab(self, axes: list[Axis], origin: Place, buffers: list[Pointer]) -> None:
        m = self.m
        source, sources = m.x.at, tuple(axis.x for axis in axes)
        for n, along in enumerate(self.earlier):
            extents = _extents(axes, self.earlier[: n + 1])
            targets = packed_steps(extents, m.order)
            steps = [Place(*pair) for pair in zip(sources, targets, strict=True)]
            others = tuple(Span(extents[a], steps[a]) for a in m.order if a != along)
            line, start = Line.of(axes[along]), Place(origin.source)
            add_pass(m, Pass("MOMENTS", source, buffers[n % 2], line, steps[along], others, start, n > 0))
            source, sources, origin = buffers[n % 2], targets, origin._replace(source=0)

        steps = [self.step(a)._replace(source=step) for a, step in enumerate(sources)]
        spans = [Span(axis.outputs, step) for axis, step in zip(axes, steps, strict=True)]
        looped, (*down, along) = _looped_axis(m), self.last
        last = Pass(
            "COEFFICIENTS", source, m.y.at, Line.of(axes[along]), steps[along],
            others=tuple(span for a, span in enumerate(spans) if a not in (looped, *self.last)),
            origin=origin, from_parts=bool(self.earlier), templates=None if looped is None else spans[looped],
            peaks=self.peaks, offset_bits=FINEST_BITS if self.peaks.group else _GUARDED_OFFSET_BITS,
        )  # fmt: skip
        if down:
            planes.add_planes(m, last, Line.of(axes[down[0]]), steps[down[0]])
        else:
            add_pass(m, last)


def _extents(axes: list[Axis], done: list[int]) -> list[int]:
    """After the passes along some axes."""
    return [axis.length if axis.taps and a not in done else axis.outputs for a, axis in enumerate(axes)]


def _looped_axis(m: Match) -> int | None:
    """That of the templates that one thread takes in turn. Those side by side in y are better divided."""
    fastest = min((abs(m.axes[a].y) for a in m.order if m.axes[a].outputs > 1), default=0)
    apart = [a for a in m.shared if abs(m.axes[a].y) > fastest]
    return max(apart, key=lambda a: m.axes[a].outputs, default=None)
