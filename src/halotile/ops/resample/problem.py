"""A change of rate, reduced to one form: a batch of signals, and the taps that join samples to outputs."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.indexing import ceil_div
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import NULL, Pointer
from halotile.runtime.view import VECTOR_BYTES, Form, merge_axes, spread


class Rates(NamedTuple):
    """Sample i meets output m through tap ``m * down + offset - i * up``, where there is one."""

    up: int
    down: int
    offset: int
    taps: int

    @property
    def terms(self) -> int:
        """The most that an output has."""
        return ceil_div(self.taps, self.up)

    @property
    def period(self) -> tuple[int, int]:
        """The fewest outputs after which the taps recur, and the samples that pass meanwhile."""
        common = math.gcd(self.up, self.down)
        return self.up // common, self.down // common

    def earliest(self, output: Any) -> Any:
        """The first sample of an output's window. It takes arrays too."""
        return (output * self.down + self.offset - self.taps) // self.up + 1

    def latest(self, output: Any) -> Any:
        return (output * self.down + self.offset) // self.up

    def span(self, outputs: int) -> int:
        """The most samples that so many neighbouring outputs meet."""
        return ceil_div((outputs - 1) * self.down + self.taps, self.up)

    def outputs_inside(self, length: int, outputs: int) -> range:
        """Those that meet nothing beyond the signal."""
        start = min(max(ceil_div(self.taps - self.up - self.offset, self.down), 0), outputs)
        return range(start, max(min(ceil_div(length * self.up - self.offset, self.down), outputs), start))


class Axis(NamedTuple):
    extent: int
    x: int
    y: int
    background: int


class Signals(NamedTuple):
    """The arrays with their batch axes merged, slowest first, and time last."""

    x: Form
    y: Form
    background: Form | None  # Broadcast to y's batch, with one element along time.
    inner: int  # How many of the batch axes are quicker than time in y's memory.

    @classmethod
    def along(cls, axis: int, x: Form, y: Form, background: Form | None = None) -> "Signals":
        levels = spread(background, y.shape).strides if background else (0,) * len(y.shape)
        order = y.memory_order
        outer, inner = (
            merge_axes((y.shape[n], x.strides[n], y.strides[n], levels[n]) for n in own)
            for own in (order[: order.index(axis)], order[order.index(axis) + 1 :])
        )
        axes = [Axis(*entry) for entry in (*outer, *inner)]

        def arranged(form: Form, name: str, extent: int, step: int) -> Form:
            strides = (*(getattr(own, name) for own in axes), step)
            return form._replace(shape=(*(own.extent for own in axes), extent), strides=strides)

        return cls(
            arranged(x, "x", x.shape[axis], x.step(axis, 1)),
            arranged(y, "y", y.shape[axis], y.step(axis, 1)),
            background and arranged(background, "background", 1, 0),
            len(inner),
        )

    @property
    def length(self) -> int:
        return self.x.shape[-1]

    @property
    def outputs(self) -> int:
        return self.y.shape[-1]

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.y.shape[:-1])

    @property
    def channels(self) -> int:
        """How many signals lie between one output and the next."""
        return math.prod(self.y.shape[-1 - self.inner : -1])


class Places(NamedTuple):
    x: Pointer
    h: Pointer
    background: Pointer
    y: Pointer


@dataclass(frozen=True)
class Problem:
    """y[m] = background + gain * the sum over i of (x[i] - background) * h[the tap that joins them].

    Sums have y's type. The filter's gradient solves it for h.
    """

    signals: Signals
    rates: Rates
    h: Form  # On a GPU, it may be only the first half of a symmetric filter.
    at: Places
    mode: str = "zeros"
    fill: complex = 0
    gain: int = 1
    conjugates: bool = False  # The taps.
    values: NDArray[Any] | None = field(
        default=None, compare=False
    )  # In place of ``at.h``: taps on the host.

    @property
    def sum(self) -> DType:
        return self.signals.y.dtype

    @property
    def terms(self) -> int:
        """The most that an output has. Zeros make none."""
        return min(self.rates.terms, self.signals.length) if self.mode == "zeros" else self.rates.terms

    @property
    def products(self) -> int:
        return self.signals.y.size * self.terms

    def ready_taps(self, stored: Any) -> NDArray[Any]:
        """As they meet the samples: conjugated, times the gain, and as wide as the sums."""
        dtype = self.sum.storage if self.h.dtype.is_complex else np.finfo(self.sum.storage).dtype
        with np.errstate(all="ignore"):
            taps = stored.conj() if self.conjugates else stored
            return np.asarray(taps * np.float64(self.gain) if self.gain != 1 else taps, dtype)

    def with_taps(self, taps: range) -> "Problem":
        """Only those, in that order."""
        distance = taps.start * self.h.strides[0] * self.h.dtype.size
        h = self.h._replace(
            shape=(len(taps),),
            strides=(self.h.strides[0] * taps.step,),
            misalignment=(self.h.misalignment + distance) % VECTOR_BYTES,
        )
        return replace(
            self,
            rates=self.rates._replace(taps=len(taps)),
            h=h,
            at=self.at if self.at.h == NULL else self.at._replace(h=self.at.h.moved(distance)),
            values=None if self.values is None else self.values[taps.start :: taps.step][: len(taps)],
        )

    def in_lowest_terms(self) -> "Problem":
        """Where the rates have a common factor, only every so many taps are ever met."""
        up, down, offset, taps = self.rates
        common = math.gcd(up, down)
        if not (met := range(offset % common, taps, common)):
            return self
        return replace(self, rates=Rates(up // common, down // common, offset // common, taps)).with_taps(met)
