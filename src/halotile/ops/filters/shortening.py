"""A filter that is many times longer than its axis, as one that is at most about twice as long.

Taps that always meet the same sample are added first, so the work follows the image and not a huge sigma.
"""

import numpy as np

from halotile.ops.filters.problem import Filter, Problem

_LEAST_TAPS = 256  # Up to here there is little to gain.


def shortened(p: Problem) -> Problem:
    """Integer results are left alone, since they depend on the order of the terms."""
    if not (p.pairs_taps and p.y.dtype.is_inexact):
        return p
    return p.with_filters(*(_shortened(own, p.x.shape) for own in p.filters))


def _shortened(own: Filter, shape: tuple[int, ...]) -> Filter:
    (axis,) = own.axes
    window, length = own.windows[axis], shape[axis]
    if own.values is None or not window or window.taps <= max(4 * length, _LEAST_TAPS):
        return own
    offsets = np.arange(window.taps) - window.left
    periods = {"circular": length, "symmetric": 2 * length, "reflect": max(2 * length - 2, 1)}
    if period := periods.get(window.boundary):
        offsets = (offsets + period // 2) % period - period // 2
    else:  # Beyond these, a tap meets the same padding at every output.
        offsets = offsets.clip(-length, length)
    left, right = -int(offsets.min()), int(offsets.max())
    values = np.zeros(left + 1 + right, own.values.dtype)
    np.add.at(values, offsets + left, own.values.reshape(-1))
    windows = tuple(
        other and window._replace(taps=len(values), left=left, right=right) for other in own.windows
    )
    return Filter.from_host(windows, values.reshape([-1 if other else 1 for other in windows]), own.divisor)
