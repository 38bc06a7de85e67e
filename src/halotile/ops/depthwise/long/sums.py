"""The one problem that a convolution, its transpose and its filter's gradient all come down to."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from halotile.ops.common.placed import Placed
from halotile.runtime.dtypes import DType

ALONG = -1  # The axis of positions.
# The others, for a kernel: along the first b varies, the second shares one b, and the third is summed.
FILTER, MEMBER, TERM = range(3)


def length(array: Placed) -> int:
    return array.form.shape[ALONG]


class Finish(NamedTuple):
    """From a sum to an output: gate * activation(sum + bias) + residual."""

    bias: Placed | None = None
    activation: str | None = None
    gate: Placed | None = None
    residual: Placed | None = None

    def changed(self, change: Callable[[Placed], Placed]) -> "Finish":
        bias, gate, residual = (array and change(array) for array in (self.bias, self.gate, self.residual))
        return Finish(bias, self.activation, gate, residual)


class Sums(NamedTuple):
    """out[j] = finish(the sum over n of b[n] * (a_gate * a)[j + shift - n]), with zeros outside a.

    All the arrays have one rank, and their other axes broadcast. Along one of those, ``out`` may have one
    element where the others have more: that axis holds terms, which are summed.
    """

    a: Placed
    b: Placed
    out: Placed
    shift: int
    real: DType  # That of the transforms.
    a_gate: Placed | None = None
    finish: Finish = Finish()

    @property
    def extents(self) -> tuple[int, ...]:
        """Of the axes before the positions."""
        return tuple(map(max, self.a.form.shape, self.b.form.shape, self.out.form.shape))[:ALONG]

    @property
    def summed_axes(self) -> list[int]:
        return [axis for axis, extent in enumerate(self.extents) if extent > self.out.form.shape[axis]]

    def changed(self, change: Callable[[Placed], Placed]) -> "Sums":
        """With another view of each array."""
        a, b, out = map(change, (self.a, self.b, self.out))
        a_gate = self.a_gate and change(self.a_gate)
        return Sums(a, b, out, self.shift, self.real, a_gate, self.finish.changed(change))

    def along(self, axis: int, part: range) -> "Sums":
        return self.changed(
            lambda array: array.along(axis, part.start, len(part)) if array.form.shape[axis] > 1 else array
        )

    def mirrored(self) -> "Sums":
        """The same sums, with every array read from its end."""
        shift = length(self.a) + length(self.b) - length(self.out) - 1 - self.shift
        return self.changed(lambda array: array.reversed(ALONG))._replace(shift=shift)

    def trimmed(self) -> "Sums":
        """Without the ends of b that meet no sample of a. One element always stays."""
        first = min(max(self.shift - length(self.a) + 1, 0), length(self.b) - 1)
        end = max(min(self.shift + length(self.out), length(self.b)), first + 1)
        return self._replace(b=self.b.along(ALONG, first, end - first), shift=self.shift - first)

    def in_three_axes(self) -> Iterator["Sums"]:
        """As (filter, member, term, position). Only the longest axis in each role stays whole."""

        def role(axis: int) -> int:
            return TERM if axis in self.summed_axes else FILTER if self.b.form.shape[axis] > 1 else MEMBER

        by_extent = sorted(range(len(self.extents)), key=self.extents.__getitem__)
        taken = {role(axis): axis for axis in by_extent}
        others = [axis for axis in by_extent if axis not in taken.values()]

        def arranged(array: Placed) -> Placed:
            form, axes = array.form, [*map(taken.get, (FILTER, MEMBER, TERM)), ALONG]
            shape = tuple(1 if axis is None else form.shape[axis] for axis in axes)
            strides = tuple(0 if axis is None else form.strides[axis] for axis in axes)
            return Placed(form._replace(shape=shape, strides=strides), array.at)

        for indices in itertools.product(*(range(self.extents[axis]) for axis in others)):
            part = self
            for axis, index in zip(others, indices, strict=True):
                part = part.along(axis, range(index, index + 1))
            yield part.changed(arranged)
