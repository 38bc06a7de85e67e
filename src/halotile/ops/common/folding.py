"""The adjoint of a boundary: each position in the padding is added to the sample that it repeats.

It is made of slices and sums, so it has derivatives of its own, and gives the same bits on every run.
"""

from typing import Any

from halotile.primitives.arrays import Arrays


def folded(xp: Arrays, padded: Any, axis: int, left: int, right: int, boundary: str) -> Any:
    """For a boundary that repeats samples. The result has the padding's positions cut off."""
    line = _Axis(xp, axis % padded.ndim)
    length = padded.shape[axis] - left - right
    core = line.cut(padded, left, left + length)
    # Each margin runs away from the samples, and gives what to add from its edge inwards.
    before, after = line.flipped(line.cut(padded, 0, left)), line.cut(padded, left + length, None)
    if boundary == "circular":
        head, tail = (line.wrapped(margin, length) for margin in (after, before))
    else:
        head, tail = (_inwards(line, margin, length, boundary) for margin in (before, after))
    tail, middle, end = line.flipped(tail), head.shape[axis], length - tail.shape[axis]
    if middle > end:
        return core + line.padded(head, 0, length - middle) + line.padded(tail, end, 0)
    parts = line.cut(core, 0, middle) + head, line.cut(core, middle, end), line.cut(core, end, None) + tail
    return xp.concatenate(parts, axis)


def _inwards(line: "_Axis", margin: Any, length: int, boundary: str) -> Any:
    if boundary == "replicate" or length == 1:
        return line.wrapped(margin, 1)
    skipped = int(boundary == "reflect")  # It does not repeat the edge.
    turn = line.wrapped(line.padded(margin, skipped, 0), 2 * (length - skipped))
    if turn.shape[line.axis] <= length:
        return turn
    back = line.flipped(line.cut(turn, length, None))
    return line.cut(turn, 0, length) + line.padded(back, length - skipped - back.shape[line.axis], skipped)


class _Axis:
    """Array functions along one axis."""

    def __init__(self, xp: Arrays, axis: int) -> None:
        self.xp, self.axis = xp, axis

    def cut(self, array: Any, start: int, stop: int | None) -> Any:
        return array[(*[slice(None)] * self.axis, slice(start, stop))]

    def flipped(self, array: Any) -> Any:
        return self.xp.flip(array, (self.axis,))

    def padded(self, array: Any, before: int, after: int) -> Any:
        """With zeros."""
        if not (before or after):
            return array
        zero = self.xp.zeros_like(self.cut(array, 0, 0).sum())
        front, back = (self.xp.broadcast(zero, self._shape(array, count)) for count in (before, after))
        return self.xp.concatenate((front, array, back), self.axis)

    def wrapped(self, array: Any, period: int) -> Any:
        """The sums of positions that lie whole periods apart."""
        count = array.shape[self.axis]
        if count <= period:
            return array
        turns = self.padded(array, 0, -count % period)
        return turns.reshape(self._shape(array, -(-count // period), period)).sum((self.axis,))

    def _shape(self, array: Any, *extents: int) -> tuple[int, ...]:
        return (*array.shape[: self.axis], *extents, *array.shape[self.axis + 1 :])
