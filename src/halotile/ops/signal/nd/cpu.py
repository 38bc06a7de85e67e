"""N-d correlation on the CPU."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from halotile.ops.filters import cpu
from halotile.ops.filters.problem import Problem
from halotile.ops.signal.cpu_pearson import standardised
from halotile.runtime.dtypes import decode, encode
from halotile.runtime.plans import HostWork, Plan
from halotile.runtime.view import ArrayView


def add_steps(plan: Plan, p: Problem, method: str, normalize: bool) -> None:
    if normalize:
        plan.add(HostWork("Pearson", functools.partial(_pearson, p)), p.x_at, p.filter.at, p.y_at)
    else:
        cpu.add_steps(plan, p)


def _pearson(p: Problem, addresses: Sequence[int], stream: int) -> None:
    x, h, y = (ArrayView(*pair).numpy() for pair in zip(addresses, (p.x, p.filter.h, p.y), strict=True))
    x, h = decode(x, p.x.dtype).astype(p.sum.storage), decode(h, p.filter.h.dtype).astype(p.sum.storage)
    x, h = x.conj() if p.conjugates_x else x, h.conj() if p.conjugates_h else h
    axes, windows = p.filter.axes, p.filter.windows
    x = np.pad(x, [(max(w.left, 0), max(w.right, 0)) if w else (0, 0) for w in windows])
    x = x[tuple(slice(max(-w.left, 0), None) if w else slice(None) for w in windows)]
    taps = [h.shape[axis] for axis in axes]
    spans = sliding_window_view(x, taps, axis=tuple(axes))  # type: ignore[call-overload]
    for index in np.ndindex(y.shape[:-1]):
        own = np.expand_dims(np.moveaxis(h, axes, range(-len(axes), 0)), axes)
        pair = (spans, np.broadcast_to(own, spans.shape))
        with np.errstate(all="ignore"):
            a, b = (standardised(v[index][: y.shape[-1]].reshape(-1, math.prod(taps))) for v in pair)
            y[index] = encode((a * b).sum(axis=1), p.y.dtype)
