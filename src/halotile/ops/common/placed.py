"""Views of a call's arrays, made while planning."""

from typing import NamedTuple

from halotile.runtime.plans import Pointer
from halotile.runtime.view import VECTOR_BYTES, Form


class Placed(NamedTuple):
    """A form, and where its first element lies."""

    form: Form
    at: Pointer

    def with_shape(self, shape: tuple[int, ...]) -> "Placed":
        """One that differs only by axes of one element. Their strides are 0."""
        pairs = zip(self.form.shape, self.form.strides, strict=True)
        own = (stride for extent, stride in pairs if extent > 1)
        strides = tuple(next(own) if extent > 1 else 0 for extent in shape)
        return Placed(self.form._replace(shape=shape, strides=strides), self.at)

    def along(self, axis: int, first: int, count: int, step: int = 1) -> "Placed":
        """So many of an axis's elements. A step of 0 repeats one."""
        shape, strides = list(self.form.shape), list(self.form.strides)
        distance = first * strides[axis] * self.form.dtype.size
        shape[axis], strides[axis] = count, strides[axis] * step
        misalignment = (self.form.misalignment + distance) % VECTOR_BYTES
        form = self.form._replace(shape=tuple(shape), strides=tuple(strides), misalignment=misalignment)
        return Placed(form, self.at.moved(distance))

    def reversed(self, axis: int) -> "Placed":
        extent = self.form.shape[axis]
        return self.along(axis, extent - 1, extent, -1)

    def spread(self, axis: int, extent: int) -> "Placed":
        """Broadcast along an axis."""
        return self.along(axis, 0, extent, 0) if self.form.shape[axis] == 1 else self
