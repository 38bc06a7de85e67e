"""Dividing the sums by their windows' norms: a pass along each sliding axis, a slab at a time."""

import math
from dataclasses import replace

from halotile.ops.common.indexing import evenly
from halotile.ops.signal.pearson.match import Axis, Match, Peaks, packed_steps
from halotile.ops.signal.pearson.passes import FINEST_BITS, Pass, add_pass, part_bytes
from halotile.ops.signal.pearson.places import Place, Span
from halotile.runtime.plans import SCRATCH, Pointer

# Adding one product after another leaves more of an offset in a sum than a transform does.
_DIRECT_OFFSET_BITS = 22
_LEAST_SLAB_BYTES, _MOST_SLAB_BYTES = 1 << 20, 1 << 28


def add_division(m: Match, peaks: Peaks) -> None:
    """Turns the sums in ``m.kept`` into y, and marks the doubts."""
    budget = max(min(4 * m.input_bytes, _MOST_SLAB_BYTES), m.windows // 2, _LEAST_SLAB_BYTES)

    def thickness(a: int) -> int:
        """The most outputs on this axis that a slab may have."""
        one = _slab(m, a, range(1))[0]
        return budget // max(sum(_buffer_bytes(m, one, _sequence(m, a))), 1)

    # The slowest axis on which a slab can be thin enough leaves the longest stretches of memory.
    cut = next((a for a in reversed(m.order) if thickness(a)), max(m.order, key=lambda a: m.axes[a].outputs))
    outputs, sequence = range(m.axes[cut].outputs), _sequence(m, cut)
    size = evenly(len(outputs), thickness(cut)) if len(sequence) > 1 else len(outputs)
    sizes = _buffer_bytes(m, _slab(m, cut, outputs[:size])[0], sequence)
    buffers = [SCRATCH.moved(m.plan.reserve(own)) for own in sizes]
    for start in outputs[::size]:
        axes, origin = _slab(m, cut, outputs[start : start + size])
        origin = origin._replace(peak=start * peaks.steps[cut] if peaks.group else 0)
        _add_passes(m, axes, origin, sequence, buffers, peaks)


def _sequence(m: Match, cut: int) -> list[int]:
    """The axis that is cut goes first, so that what its slabs have in common is read from x, and not kept."""
    return sorted(m.sliding[::-1], key=lambda a: a != cut)


def _slab(m: Match, cut: int, outputs: range) -> tuple[list[Axis], Place]:
    """Its axes, without the samples that no window holds, and its offsets."""
    axes, origin = list(m.axes), m.steps[cut].times(outputs.start)._replace(filter=0)
    axes[cut] = axes[cut]._replace(outputs=len(outputs))
    if axes[cut].taps:
        axes[cut], origin = (
            axes[cut]._replace(first=axes[cut].first + outputs.start),
            origin._replace(source=0),
        )
    for a in m.sliding:
        axis = axes[a]
        held = range(axis.length)[max(axis.first, 0) : max(axis.first + axis.outputs + axis.taps - 1, 0)]
        axes[a] = axis._replace(length=len(held), first=axis.first - held.start)
        origin = origin.plus(Place(source=held.start * axis.x))
    return axes, origin


def _extents(axes: list[Axis], done: list[int]) -> list[int]:
    """After the passes along some axes."""
    return [axis.length if axis.taps and a not in done else axis.outputs for a, axis in enumerate(axes)]


def _buffer_bytes(m: Match, axes: list[Axis], sequence: list[int]) -> list[int]:
    """The passes write to two buffers in turn."""
    shapes = [_extents(axes, sequence[:done]) for done in range(1, len(sequence))]
    sizes = [math.prod(shape[a] for a in m.order) * part_bytes(m) for shape in shapes]
    return [max(sizes[turn::2], default=0) for turn in (0, 1)]


def _add_passes(
    m: Match, axes: list[Axis], origin: Place, sequence: list[int], buffers: list[Pointer], peaks: Peaks
) -> None:
    source, sources, start = m.x.at, tuple(axis.x for axis in axes), origin.source
    for n, along in enumerate(sequence):
        axis, extents = axes[along], _extents(axes, sequence[: n + 1])
        targets = packed_steps(extents, m.order)
        p = Pass(
            "MOMENTS", source, buffers[n % 2], axis.length, axis.taps, axis.first, axis.outputs,
            Place(sources[along], targets[along]),
            tuple(Span(extents[a], Place(sources[a], targets[a])) for a in m.order if a != along),
            Place(source=start), from_parts=n > 0,
        )  # fmt: skip
        if along == sequence[-1]:
            p = _as_last(m, replace(p, origin=origin._replace(source=start)), along, extents, sources, peaks)
        add_pass(m, p)
        source, sources, start = p.target, targets, 0


def _as_last(
    m: Match, p: Pass, along: int, extents: list[int], sources: tuple[int, ...], peaks: Peaks
) -> Pass:
    steps = [
        step._replace(source=sources[a], peak=peaks.steps[a] if peaks.group else 0, filter=0)
        for a, step in enumerate(m.steps)
    ]
    # Templates that lie side by side in y go to neighbouring threads, and not to one thread in turn.
    fastest = min((abs(m.axes[a].y) for a in m.order if m.axes[a].outputs > 1), default=0)
    apart = [a for a in m.shared if abs(m.axes[a].y) > fastest]
    looped = max(apart, key=lambda a: extents[a], default=None)
    return replace(
        p,
        result="COEFFICIENTS",
        target=m.y.at,
        step=steps[along],
        lines=tuple(Span(extents[a], steps[a]) for a in (*m.order, *m.shared) if a not in (along, looped)),
        templates=None if looped is None else Span(extents[looped], steps[looped]),
        peaks=peaks,
        offset_bits=FINEST_BITS if peaks.group else _DIRECT_OFFSET_BITS,
    )
