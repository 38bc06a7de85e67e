"""``vmap`` for the depthwise primitives: the examples become more rows, or else more channels."""

from collections.abc import Sequence
from typing import Any

from halotile.ops.depthwise.options import Options
from halotile.primitives.arrays import Arrays
from halotile.primitives.primitive import Primitive, Values

_FILTERS = ("weight", "bias")
# What each result is like.
_RESULTS = {
    "convolve": ("y",),
    "transpose": ("x", "states"),
    "filter_gradient": _FILTERS,
    "convolve_backward": ("x", *_FILTERS, "states"),
    "gated_convolve": ("y",),
    "gated_backward": ("x", *_FILTERS, "states", "input_gate", "output_gate"),
}
_LIKE_X_OR_Y = ("x", "y", "input_gate", "output_gate", "residual")


def fold(
    primitive: Primitive[Options], xp: Arrays, options: Options, inputs: Values, mapped: Sequence[bool],
    count: int, caller: str,
) -> Values | None:  # fmt: skip
    """None where there are no examples, or they differ in their sequences and can't be rows."""
    arrays, results = dict(zip(primitive.inputs, inputs, strict=True)), _RESULTS[primitive.name]
    varying = {name for name, is_mapped in zip(arrays, mapped, strict=True) if is_mapped}
    rank = inputs[0].ndim - mapped[0]
    as_rows = arrays["starts"] is None and not {*varying, *results} & set(_FILTERS)
    if not count or (not as_rows and varying & {"ids", "starts"}):
        return None

    def axis_of(name: str) -> int | None:
        """The one that the examples join. None for an array that they all share."""
        if as_rows:
            return None if name in _FILTERS else 0
        channel_axes = dict.fromkeys(_LIKE_X_OR_Y, options.channel_axis % rank) | {"states": 1}
        return 0 if name in _FILTERS else channel_axes.get(name)

    is_new_batch = as_rows and rank == options.rank + 1

    def folded(name: str, array: Any) -> Any:
        if array is None or (axis := axis_of(name)) is None:
            return array
        array = array if name in varying else xp.broadcast(array, (count, *array.shape))
        return array if is_new_batch else _joined(xp.moveaxis(array, 0, axis), axis)

    def unfolded(name: str, array: Any) -> Any:
        if array is None or is_new_batch:
            return array
        axis = axis_of(name) or 0
        return xp.moveaxis(_split(array, axis, count, array.shape[axis] // count), axis, 0)

    found = primitive.call(options, [folded(*pair) for pair in arrays.items()], None, caller)
    return [unfolded(*pair) for pair in zip(results, found, strict=True)]


def repeat_channels(xp: Arrays, options: Options, array: Any, times: int) -> Any:
    if times == 1:
        return array
    axis = options.channel_axis % array.ndim
    single = _split(array, axis, array.shape[axis], 1)
    return _joined(xp.broadcast(single, (*single.shape[: axis + 1], times, *single.shape[axis + 2 :])), axis)


def sum_neighbours(options: Options, array: Any, together: int) -> Any:
    """The reverse of ``repeat_channels``."""
    if together == 1:
        return array
    axis = options.channel_axis % array.ndim
    return _split(array, axis, array.shape[axis] // together, together).sum((axis + 1,))


def _joined(array: Any, axis: int) -> Any:
    """With the next axis."""
    shape = array.shape
    return array.reshape((*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))


def _split(array: Any, axis: int, outer: int, inner: int) -> Any:
    return array.reshape((*array.shape[:axis], outer, inner, *array.shape[axis + 1 :]))
