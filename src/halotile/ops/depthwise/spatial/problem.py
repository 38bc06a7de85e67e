"""A depthwise convolution of volumes. An image is a volume of one plane."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from halotile.ops.common.activations import Activation, activation_named
from halotile.ops.common.window import Window
from halotile.ops.depthwise.options import Located, Options
from halotile.runtime.dtypes import FLOAT32, FLOAT64, DType
from halotile.runtime.plans import NULL
from halotile.runtime.view import Form, dense_strides

BATCH, CHANNEL, PLANE, ROW, COLUMN = range(5)
POSITIONS = (PLANE, ROW, COLUMN)


class Places(NamedTuple):
    """Where a problem's arrays are: pointers while it is planned, and addresses while it runs on the CPU."""

    x: Any = NULL
    weight: Any = NULL
    bias: Any = NULL
    y: Any = NULL


@dataclass(frozen=True)
class Problem:
    """Each filter joins one channel of x with one of y. Gradients solve the problem for other members.

    The weight's first two axes together number the filters, and there are as many as the wider of x and y has
    channels. That is y in a convolution with a multiplier, and x in a transposed one with several results for
    each channel. The bias belongs to y, or to x where that is solved for.
    """

    x: Form  # (B, C, planes, rows, columns)
    weight: Form  # (filters / n, n, and the taps along each axis)
    bias: Form | None
    y: Form
    windows: tuple[Window, ...]  # One for each of POSITIONS.
    at: Places
    activation: Activation | None = None

    @property
    def filters(self) -> int:
        return self.weight.shape[0] * self.weight.shape[1]

    @property
    def taps(self) -> int:
        """Of one filter."""
        return math.prod(window.taps for window in self.windows)

    @property
    def boundary(self) -> str:
        """An axis with no padding says "zeros". The others agree."""
        return next((window.boundary for window in self.windows if window.boundary != "zeros"), "zeros")

    @property
    def sum_type(self) -> DType:
        return FLOAT64 if self.x.dtype is FLOAT64 else FLOAT32

    def with_arrays(self, **arrays: tuple[Form | None, Any]) -> "Problem":
        """Each is a form and its place."""
        forms: dict[str, Any] = {name: form for name, (form, _) in arrays.items()}
        return replace(self, **forms, at=self.at._replace(**{name: at for name, (_, at) in arrays.items()}))

    def gradient_problems(self, solved: "Problem") -> tuple["Problem", "Problem"]:
        """With y as the gradient of the sums: those of the transpose and of the filter gradient.

        ``solved`` has the gradients in the places of the inputs.
        """
        linear = replace(self, activation=None)
        return (
            linear.with_arrays(x=(solved.x, solved.at.x), bias=(None, NULL)),
            linear.with_arrays(weight=(solved.weight, solved.at.weight), bias=(solved.bias, solved.at.bias)),
        )


def problem_of(options: Options, arrays: Mapping[str, Located]) -> Problem:
    """The arrays are in the caller's axes, and named as a Problem's members."""
    (x, x_at), (weight, weight_at), (y, y_at) = arrays["x"], arrays["weight"], arrays["y"]
    assert x and weight and y  # noqa: PT018
    bias, bias_at = arrays["bias"]
    no_planes: list[int | None] = [None] * (3 - options.rank)
    batch = 0 if len(x.shape) == options.rank + 2 else None
    axes = [batch, options.channel_axis, *no_planes, *options.position_axes]
    second = 1 if len(weight.shape) == options.rank + 2 else None
    return Problem(
        x=_with_axes(x, axes),
        weight=_with_axes(weight, [0, second, *no_planes, *range(-options.rank, 0)]),
        bias=bias,
        y=_with_axes(y, axes),
        windows=(*[Window(taps=1) for _ in no_planes], *options.windows(weight.shape)),
        at=Places(x_at, weight_at, bias_at if bias else NULL, y_at),
        activation=activation_named(options.activation),
    )


def is_channels_last(form: Form) -> bool:
    """Whether its channels lie closer together than any two of its positions."""
    if not form.step(CHANNEL):
        return False
    return all(abs(form.strides[CHANNEL]) < abs(form.step(axis)) for axis in POSITIONS if form.step(axis))


def dense_like(form: Form, dtype: DType, channels_last: bool) -> Form:
    order = (BATCH, *POSITIONS, CHANNEL) if channels_last else (BATCH, CHANNEL, *POSITIONS)
    return Form(form.shape, dense_strides(form.shape, order), dtype, form.device)


def _with_axes(form: Form, axes: list[int | None]) -> Form:
    """A None is a new axis of one element."""
    return form._replace(
        shape=tuple(1 if axis is None else form.shape[axis] for axis in axes),
        strides=tuple(0 if axis is None else form.strides[axis] for axis in axes),
    )
