"""Parts of a problem, for the CPU's steps that take turns with a little scratch memory."""

from collections.abc import Sequence

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.problem import BATCH, CHANNEL, Problem, sliced
from halotile.runtime.view import Form

_WHOLE_VECTORS = 16  # Channels.


def ranges(count: int, most: int) -> list[range]:
    """The fewest that cover so many, about equal in length. None is longer than ``most``, or than 1."""
    step = _WHOLE_VECTORS if _WHOLE_VECTORS <= most < count else 1
    parts = ceil_div(count, max(most // step * step, 1))
    size = ceil_div(count, parts * step) * step
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def only_rows(p: Problem, rows: range) -> Problem:
    return p.with_arrays(x=sliced(p.x, p.at.x, BATCH, rows), y=sliced(p.y, p.at.y, BATCH, rows))


def only_channels(p: Problem, channels: range) -> Problem:
    """Those of x, with all of their filters."""
    filters = range(channels.start * p.multiplier, channels.stop * p.multiplier)
    part = p.with_arrays(
        x=sliced(p.x, p.at.x, CHANNEL, channels),
        y=sliced(p.y, p.at.y, CHANNEL, filters),
        weight=sliced(p.weight, p.at.weight, 0, filters),
    )
    return part.with_arrays(bias=sliced(p.bias, p.at.bias, 0, filters)) if p.bias else part


def permuted(form: Form, axes: Sequence[int]) -> Form:
    return form._replace(
        shape=tuple(form.shape[n] for n in axes), strides=tuple(form.strides[n] for n in axes)
    )
