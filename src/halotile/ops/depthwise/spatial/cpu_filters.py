"""The filters and the bias as a convolving program reads them: widened, and in the order of its loops.

So one program serves every type and layout of weight, a bias or none, and a transpose with no stride too.
"""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile.ops.common.indexing import round_up
from halotile.ops.depthwise.spatial import cpu_terms
from halotile.ops.depthwise.spatial.cpu_tiles import Tiling
from halotile.ops.depthwise.spatial.problem import PLANE, Places, Problem
from halotile.runtime.dtypes import decode
from halotile.runtime.plans import SCRATCH, HostWork, Plan, Pointer
from halotile.runtime.view import CPU, ArrayView, Form, Spec


class Filters(NamedTuple):
    taps: tuple[Form, Pointer]
    bias: tuple[Form, Pointer]  # Zeros, if there is none.
    are_finite: Pointer  # To one byte.


def packed_shape(t: Tiling, channels: Any) -> tuple[Any, ...]:
    """Vectors of channels; the parts of a sum; each axis's phases and taps; the lanes."""
    each_axis = (count for axis in t.axes for count in (axis.phases, axis.taps))
    return channels // t.channels_held, t.summed, *each_axis, t.channels_held


def bytes_per_group(t: Tiling) -> int:
    return t.copies * (t.summed * math.prod(axis.phases * axis.taps for axis in t.axes) + 1) * t.wide.size


def add_packing(plan: Plan, t: Tiling, p: Problem, is_transposed: bool) -> Filters:
    channels = round_up(p.filters // t.summed, t.channels_held)
    taps = Spec(packed_shape(t, channels), t.wide).dense(CPU)
    both = Spec((taps.size + channels,), t.wide).dense(CPU)
    at, flag_at = plan.room_for(both), SCRATCH.moved(plan.reserve(1))
    run = functools.partial(_pack, t, p, is_transposed, both, channels)
    plan.add(HostWork("NumPy: pack the filters", run), p.at.weight, p.at.bias, at, flag_at)
    bias = Spec((channels,), t.wide).dense(CPU), at.moved(taps.size * t.wide.size)
    return Filters((taps, at), bias, flag_at)


def _pack(
    t: Tiling,
    p: Problem,
    is_transposed: bool,
    both: Form,
    padded_channels: int,
    addresses: Sequence[int],
    stream: int,
) -> None:
    weight_at, bias_at, packed_at, flag_at = addresses
    channels, lanes = p.filters // t.summed, t.channels_held
    weight = decode(ArrayView(weight_at, p.weight).numpy(), p.weight.dtype)
    weight = (_by_phases(t, weight) if is_transposed else weight).reshape(channels, -1)

    packed = ArrayView(packed_at, both).numpy()
    taps = packed[:-padded_channels].reshape(padded_channels // lanes, -1, lanes).swapaxes(1, 2)
    bias, (whole, rest) = packed[-padded_channels:], divmod(channels, lanes)
    with np.errstate(all="ignore"):
        if rest or not p.bias:
            taps[whole:], bias[...] = 0, 0
        if rest:
            taps[whole, :rest] = weight[-rest:]
        taps[:whole] = weight[: whole * lanes].reshape(whole, *taps.shape[1:])
        if p.bias:
            bias[:channels] = decode(ArrayView(bias_at, p.bias).numpy(), p.bias.dtype)
    ctypes.c_bool.from_address(flag_at).value = is_transposed or bool(np.isfinite(packed).all())


def _by_phases(t: Tiling, weight: Any) -> Any:
    """A tap that does not exist is never read, so any other stands in for it."""
    for number, axis in enumerate(t.axes, PLANE):
        if axis.upsampling:
            weight = weight.take(_taps_by_phases(axis.upsampling), number, mode="clip")
    return weight[(..., *(slice(None, None, 1 if axis.upsampling else -1) for axis in t.axes))]


@functools.lru_cache
def _taps_by_phases(upsampling: Any) -> Any:
    return upsampling.tap(*np.ogrid[: upsampling.stride, : upsampling.terms]).ravel()


def add_padding_products(plan: Plan, p: Problem, filters: Filters) -> None:
    """A program skips terms that lie in the padding. Those count only if a weight is not finite."""

    def run(addresses: Sequence[int], stream: int) -> None:
        if not ctypes.c_bool.from_address(addresses[-1]):
            cpu_terms.spoil_padded_outputs(p, Places(*addresses[:-1]))

    plan.add(HostWork("NumPy: multiply the padding", run), *p.at, filters.are_finite)
