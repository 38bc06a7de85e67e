"""An array, and the filters that slide over it one after another."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.window import Window
from halotile.runtime.dtypes import BY_NAME, DType
from halotile.runtime.plans import NULL, Pointer
from halotile.runtime.view import CPU, Form, Spec

MAX_FILTER_AXES = 8


@dataclass(frozen=True)
class Filter:
    """y[i] = (the sum over taps k of h[k] * x[i + k - left]) / divisor, with i, k and left for each axis.

    An axis with no window is a batch axis. There h has a filter for each of y's positions, and a stride of 0
    where they are all the same. Windows have no stride or dilation, and their padding may be negative.
    ``common/boundary.py`` says what the padding holds. In a corner, "zeros" and "constant" win.
    """

    windows: tuple[Window | None, ...]
    h: Form  # Of y's rank. A convolution's has negative strides.
    at: Pointer = NULL
    values: NDArray[Any] | None = field(default=None, compare=False)  # In place of ``at``: taps on the host.
    divisor: float = 1

    @classmethod
    def from_host(
        cls, windows: tuple[Window | None, ...], values: NDArray[Any], divisor: float = 1
    ) -> "Filter":
        """``values`` are float64, with an extent of 1 on each batch axis."""
        values = np.ascontiguousarray(values)
        h = Spec(values.shape, BY_NAME[values.dtype.name]).dense(CPU)
        strides = tuple(stride if window else 0 for stride, window in zip(h.strides, windows, strict=True))
        return cls(windows, h._replace(strides=strides), NULL, values, divisor)

    @property
    def axes(self) -> list[int]:
        """Those with a window."""
        return [axis for axis, window in enumerate(self.windows) if window]

    @property
    def taps(self) -> int:
        return math.prod(window.taps for window in self.windows if window)


@dataclass(frozen=True)
class Problem:
    """y is x after each filter in turn. x and y have one rank, and x may be broadcast along batch axes.

    If there are several filters, each has one axis of its own, taps on the host, and keeps the shape. SciPy
    casts to y's type after each. For an integer y so must we. For floats, order and casts may differ.

    Where y holds integers and the sums are float64, the result must be ``scipy.ndimage``'s to the bit, since
    its cast truncates, and wraps. So each product is rounded before it is added, and the terms come in
    SciPy's order: row-major, or see ``pairs_taps``.
    """

    x: Form
    y: Form
    filters: tuple[Filter, ...]
    x_at: Pointer
    y_at: Pointer
    sum: DType  # float32, float64, complex64, complex128, or int64 for exact sums that wrap.
    fill: complex = 0  # For the boundary "constant".
    conjugates_x: bool = False
    conjugates_h: bool = False
    skips_zero_taps: bool = False  # A tap of 0 makes no term, so it lets no NaN through, as in ndimage's N-d.
    # As in ndimage's 1-D: the centre comes first, and then each pair of a symmetric or antisymmetric filter,
    # outermost first, as (x[-j] ± x[j]) * h[-j]. Any other filter has its last tap first, and then the rest.
    pairs_taps: bool = False

    @property
    def filter(self) -> Filter:
        """The only one."""
        (only,) = self.filters
        return only

    @property
    def truncates(self) -> bool:
        return self.sum.is_inexact and not self.y.dtype.is_inexact

    def with_filters(self, *filters: Filter) -> "Problem":
        return replace(self, filters=filters)
