"""The transpose for padding that repeats samples: the padding's gradient is added to theirs.

A box of x gets its gradient in scratch memory, unrounded, beside that of the padding that repeats it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from halotile.ops.common.window import Window
from halotile.ops.depthwise.cpu_folding import add_rounding
from halotile.ops.depthwise.cpu_pieces import ranges
from halotile.ops.depthwise.problem import sliced
from halotile.ops.depthwise.spatial.cpu_pieces import groups_of, in_turns, only_groups, only_images
from halotile.ops.depthwise.spatial.cpu_terms import repeated
from halotile.ops.depthwise.spatial.problem import (
    BATCH,
    CHANNEL,
    PLANE,
    POSITIONS,
    Problem,
    dense_like,
    is_channels_last,
)
from halotile.runtime.plans import HostWork, Plan
from halotile.runtime.view import ArrayView, Form


class _Side(NamedTuple):
    """Of a box: samples along one axis, and the positions in the padding that repeat them."""

    window: Window
    length: int
    before: range
    samples: range
    after: range

    @classmethod
    def of(cls, window: Window, length: int, samples: range) -> "_Side":
        start, stop = samples.start, samples.stop
        if window.boundary == "reflect":
            before, after = (1 - stop, 1 - start), (2 * length - 1 - stop, 2 * length - 1 - start)
        elif window.boundary == "circular":
            before, after = (start - length, stop - length), (start + length, stop + length)
        else:
            before = (-window.left, 0) if start == 0 else (0, 0)
            after = (length, length + window.right) if stop == length else (0, 0)
        return cls(
            window, length, range(max(before[0], -window.left), min(before[1], 0)), samples,
            range(max(after[0], length), min(after[1], length + window.right)),
        )  # fmt: skip

    @property
    def size(self) -> int:
        return len(self.before) + len(self.samples) + len(self.after)

    @property
    def inside(self) -> range:
        """Where the samples lie in the box."""
        return range(len(self.before), len(self.before) + len(self.samples))

    def runs(self) -> Iterator[tuple[range, range]]:
        """Neighbouring positions, and where they lie in the box."""
        joined: list[range] = []
        for own in filter(None, (self.before, self.samples, self.after)):
            is_next = joined and joined[-1].stop == own.start
            joined.append(range(joined.pop().start, own.stop) if is_next else own)
        for own, stop in zip(joined, itertools.accumulate(map(len, joined)), strict=True):
            yield own, range(stop - len(own), stop)


def add_transpose(plan: Plan, p: Problem, room: int, add_plain: Callable[[Problem], None]) -> None:
    """In turns of at most ``room`` bytes. ``add_plain`` takes a transpose with zeros as the boundary."""
    lengths, groups = p.x.shape[PLANE:], groups_of(p)
    padded = [own.left + length + own.right for own, length in zip(p.windows, lengths, strict=True)]
    group_bytes = p.x.shape[CHANNEL] // groups * math.prod(padded) * p.sum_type.size
    cuts = [[range(length)] for length in lengths]
    if group_bytes > room:  # A sample may be repeated on both sides.
        longest = lengths.index(max(lengths))
        cuts[longest] = ranges(lengths[longest], room * padded[longest] // (3 * group_bytes))
    images, some_groups = (
        ranges(p.x.shape[BATCH], room // (group_bytes * groups)),
        ranges(groups, room // group_bytes),
    )

    def add_box(box: tuple[range, ...]) -> None:
        part = only_groups(only_images(p, box[BATCH]), box[CHANNEL])
        _add_box(
            plan, part, list(map(_Side.of, p.windows, lengths, box[PLANE:])), is_channels_last(p.x), add_plain
        )

    in_turns(plan, itertools.product(images, some_groups, *cuts), add_box)


def _add_box(
    plan: Plan, p: Problem, sides: list[_Side], channels_last: bool, add_plain: Callable[[Problem], None]
) -> None:
    shape = *p.x.shape[:PLANE], *(side.size for side in sides)
    form = dense_like(p.x._replace(shape=shape), p.sum_type, channels_last)
    at = plan.room_for(form)

    def add_runs(runs: tuple[tuple[range, range], ...]) -> None:
        target, windows = (form, at), []
        for axis, window, (positions, places) in zip(POSITIONS, p.windows, runs, strict=True):
            target = sliced(*target, axis, places)
            windows.append(Window(window.taps, window.stride, window.dilation, window.left + positions.start))
        add_plain(replace(p, windows=tuple(windows)).with_arrays(x=target))

    in_turns(plan, itertools.product(*(side.runs() for side in sides)), add_runs)
    plan.add(HostWork("NumPy: fold the padding", functools.partial(_fold, sides, form)), at)
    source, target = (form, at), (p.x, p.at.x)
    for axis, side in zip(POSITIONS, sides, strict=True):
        source, target = sliced(*source, axis, side.inside), sliced(*target, axis, side.samples)
    add_rounding(plan, *source, *target)


def _fold(sides: list[_Side], form: Form, addresses: Sequence[int], stream: int) -> None:
    """One axis at a time, so a corner passes through the padding of each."""
    box = ArrayView(addresses[0], form).numpy()
    for axis, side in zip(POSITIONS, sides, strict=True):
        box, boundary = box.swapaxes(0, axis), side.window.boundary
        before, inside, after = (
            box[: side.inside.start],
            box[side.inside.start : side.inside.stop],
            box[side.inside.stop :],
        )
        for positions, values in ((side.before, before), (side.after, after)):
            if not positions:
                continue
            first = (
                min(repeated(boundary, at, side.length) for at in (positions[0], positions[-1]))
                - side.samples.start
            )
            with np.errstate(all="ignore"):
                if boundary == "replicate":
                    inside[first] += values.sum(0, np.float64)
                else:
                    inside[first : first + len(values)] += values[::-1] if boundary == "reflect" else values
        box = inside.swapaxes(0, axis)
