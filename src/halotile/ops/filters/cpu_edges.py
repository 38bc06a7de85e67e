"""Along one axis: how a tile's samples and padding get into its buffer."""

from typing import NamedTuple

import numpy as np

from halotile.ops.common.boundary import WITHOUT_SAMPLES, extended_positions
from halotile.ops.common.window import Window


class Stretch(NamedTuple):
    """Positions in the buffer whose sources lie evenly apart."""

    at: int
    length: int
    source: int = 0
    step: int = 1


class Edges(NamedTuple):
    """Padding is made in the buffer where it can be, and only just before the filter along its axis.

    So the filters before that one spend no time on it, and it holds the fill and not a filtered fill.
    """

    outputs: int
    loads: tuple[
        Stretch, ...
    ]  # From x, whose positions count from the tile's first output. They have no gaps.
    repeats: tuple[Stretch, ...] = ()  # From what was loaded.
    fills: tuple[Stretch, ...] = ()

    @property
    def loaded(self) -> range:
        return range(self.loads[0].at, self.loads[-1].at + self.loads[-1].length) if self.loads else range(0)


def edges_of(window: Window | None, length: int, first: int, outputs: int) -> Edges:
    """For a tile with so many outputs from the ``first`` on. It is the same for all that meet no padding."""
    if window is None:
        return Edges(outputs, (Stretch(0, outputs),))
    start, reach = first - window.left, outputs + window.taps - 1
    low = min(max(-start, 0), reach)
    high = min(max(length - start, low), reach)
    inside = (Stretch(low, high - low, low - window.left),) if low < high else ()
    margins = range(low), range(high, reach)
    if window.boundary in WITHOUT_SAMPLES or not any(margins):
        return Edges(outputs, inside, fills=tuple(Stretch(own.start, len(own)) for own in margins if own))

    before, after = (
        _stretches(
            own.start,
            extended_positions(np.arange(own.start, own.stop) + start, length, window.boundary).tolist(),
        )
        for own in margins
    )
    ends = (own.source + own.step * n for own in (*before, *after) for n in (0, own.length - 1))
    if all(low <= end - start < high for end in ends):
        return Edges(outputs, inside, _counted_from(start, [*before, *after]))
    return Edges(outputs, (*_counted_from(first, before), *inside, *_counted_from(first, after)))


def _stretches(at: int, sources: list[int]) -> list[Stretch]:
    found, first = [], 0
    while first < len(sources):
        stop = first + 1
        step = sources[stop] - sources[first] if stop < len(sources) else 1
        while stop < len(sources) and sources[stop] - sources[stop - 1] == step:
            stop += 1
        found.append(Stretch(at + first, stop - first, sources[first], step))
        first = stop
    return found


def _counted_from(origin: int, stretches: list[Stretch]) -> tuple[Stretch, ...]:
    return tuple(own._replace(source=own.source - origin) for own in stretches)
