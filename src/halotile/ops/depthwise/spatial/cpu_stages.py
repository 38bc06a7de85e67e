"""The stages that the programs for images and volumes share.

As in 1-D, a program copies a chunk of its input into a small buffer, widened and padded. So its inner loops
have no guards, and are the same for every type, stride in memory and padding mode.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile import te
from halotile.ops.common.window import Window
from halotile.ops.depthwise.cpu_stages import repeated_position, rounded_up
from halotile.ops.depthwise.spatial.cpu_tiles import Axis, Tiling


def positions(t: Tiling, name: str) -> list[Any]:
    """A size for each axis."""
    return [1 if axis.is_absent else te.var(f"{name}{number}") for number, axis in enumerate(t.axes)]


class Samples:
    """The tiling's x, and its staged copy. That starts with the padding, along any axis that is not bare."""

    def __init__(
        self,
        t: Tiling,
        name: str,
        batch: Sequence[te.Expr],
        groups: Any,
        lengths: Sequence[Any],
        lefts: Sequence[Any],
        outputs: Sequence[Any],
    ) -> None:
        """The batch may have several axes. ``groups`` are the channels of the narrower of x and y."""
        self._t, self._lengths, self._lefts = t, lengths, lefts
        self._filters = groups * t.copies
        self.array = te.placeholder(
            (*batch[:-1], *t.x.shape(batch[-1], groups * t.summed, *lengths)), t.x.dtype, name
        )
        self.channels = rounded_up(self._filters, t.channels_held)
        extents = [
            length if axis.is_bare else axis.reach(axis.steps(own))
            for axis, length, own in zip(t.axes, lengths, outputs, strict=True)
        ]
        # A stride along a vector is undone here: each set holds columns that lie a stride apart.
        self._column_step = 1 if t.channels_last else t.axes[-1].stride
        sets = min(self._column_step, t.axes[-1].reach(1))
        if not t.channels_last:
            extents[-1] = rounded_up((extents[-1] - 1) // self._column_step + 1, t.lanes)
        shape = *batch[:-1], t.summed, sets, *t.y.arranged(batch[-1], self.channels, *extents)
        self.staged = te.compute(shape, self._element, f"staged_{name}")

    def _element(self, *index: te.Expr) -> te.Expr:
        t, (*outer, part, column_set) = self._t, index[:-5]
        b, c, *places = t.y.named(*index[-5:])
        places[-1] = places[-1] * self._column_step + column_set
        at = [
            place - (0 if axis.is_bare else left)
            for axis, place, left in zip(t.axes, places, self._lefts, strict=True)
        ]
        channel = c // t.copies * t.summed + part

        def if_inside(at: Sequence[te.Expr], otherwise: Any) -> te.Expr:
            inside = [c < self._filters]
            for axis, own, length in zip(t.axes, at, self._lengths, strict=True):
                inside += [] if axis.is_bare else [own >= 0, own < length]
            value = self.array(*outer, *t.x.element(b, channel, *at)).astype(t.wide)
            return te.if_then_else(te.all(*inside), value, otherwise)

        if all(axis.boundary == "zeros" for axis in t.axes):
            return if_inside(at, 0)
        # The first choice has plain positions, so that whole vectors are copied away from the edges.
        return if_inside(at, if_inside(list(map(_repeated, t.axes, at, self._lengths)), 0))

    def at(
        self, batch: Sequence[Any], part: Any, c: Any, steps: Sequence[Any], offsets: Sequence[Any]
    ) -> te.Expr:
        """What lies so far into the windows of those outputs."""
        t = self._t
        places = [
            step * axis.stride + offset - (left if axis.is_bare else 0)
            for axis, step, offset, left in zip(t.axes, steps, offsets, self._lefts, strict=True)
        ]
        column_set, places[-1] = places[-1] % self._column_step, places[-1] // self._column_step
        return self.staged(*batch[:-1], part, column_set, *t.y.arranged(batch[-1], c, *places))

    def are_met(self, number: int, step: Any, tap: Any, shift: Any = 0) -> list[te.Expr]:
        """Along one axis: whether a term's tile of outputs and block of taps meet more than zeros."""
        axis = self._t.axes[number]
        if not axis.skips_padding:
            return []
        first = step // axis.held * axis.held * axis.stride + tap // axis.block * axis.block * axis.dilation
        first += shift - self._lefts[number]
        last = first + (axis.held - 1) * axis.stride + (axis.block - 1) * axis.dilation
        return [last >= 0, first < self._lengths[number]]

    def copy_at(self, s: te.Schedule, reader: te.Stage, loop: te.IterVar) -> None:
        """Fills a chunk in that loop of its reader, a vector at a time."""
        t, stage = self._t, s[self.staged]
        *_, column_set, b, first, second, slow, fast = stage.op.axis
        stage.compute_at(reader, loop)
        stage.storage_align(slow, t.lanes, 0)
        vectors, lane = stage.split(fast, t.lanes)
        stage.vectorize(lane)
        if t.x.is_gathered:  # More maps at once would compete for the same sets of the cache.
            stage.reorder(vectors, first, second, slow)
        elif t.channels_last:
            stage.unroll(vectors)
        else:  # Down a column, the same lanes are padding.
            stage.reorder(b, first, second, column_set, vectors, slow)


def _repeated(axis: Axis, at: te.Expr, length: te.Expr) -> te.Expr:
    if axis.boundary == "zeros":
        return at
    return te.if_then_else(te.all(at >= 0, at < length), at, repeated_position(axis.boundary, at, length))


class Padding(NamedTuple):
    """Before each axis. A program's numbers can't be negative, so one has two parts."""

    added: Sequence[Any]
    skipped: Sequence[Any]

    @classmethod
    def variables(cls) -> "Padding":
        return cls(*([te.var(f"{name}{number}") for number in range(3)] for name in cls._fields))

    @classmethod
    def of(cls, windows: Sequence[Window]) -> "Padding":
        return cls([max(own.left, 0) for own in windows], [max(-own.left, 0) for own in windows])

    @property
    def scalars(self) -> list[Any]:
        return [*self.added, *self.skipped]

    def lefts(self, t: Tiling) -> list[Any]:
        return [0 if axis.is_absent else more - less for axis, more, less in zip(t.axes, *self, strict=True)]
