"""Boundaries, correlation and resampling in torch's float64, on any device, with nothing of halotile's."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

_MOST_SHIFTS = 64  # Larger filters go through an FFT.


def extended(x: Any, axis: int, before: int, after: int, mode: str, fill: float = 0) -> Any:
    """With more samples at each end. The modes are ndimage's."""
    import torch

    length = x.shape[axis]
    places = torch.arange(-before, length + after, device=x.device)
    if mode == "wrap":
        sources = places % length
    elif mode == "reflect":
        sources = torch.minimum(places % (2 * length), (-1 - places) % (2 * length))
    elif mode == "mirror":
        period = max(2 * length - 2, 1)
        sources = torch.minimum(places % period, -places % period)
    else:
        sources = places.clamp(0, length - 1)
    longer = x.index_select(axis, sources)
    if mode == "constant":
        longer.narrow(axis, 0, before).fill_(fill)
        longer.narrow(axis, before + length, after).fill_(fill)
    return longer


def sliding_sums(x: Any, h: Any, axes: Sequence[int]) -> Any:
    """The sums of h times each window that lies inside x. The other axes broadcast."""
    import torch

    def part(array: Any, starts: Sequence[int], lengths: Sequence[int]) -> Any:
        for axis, start, length in zip(axes, starts, lengths, strict=True):
            array = array.narrow(axis, start, length)
        return array

    taps = [h.shape[axis] for axis in axes]
    outputs = [x.shape[axis] - h.shape[axis] + 1 for axis in axes]
    if math.prod(taps) <= _MOST_SHIFTS:
        shifts = itertools.product(*map(range, taps))
        terms = ((part(x, shift, outputs), part(h, shift, [1] * len(axes))) for shift in shifts)
        total = torch.mul(*next(terms))
        for samples, tap in terms:
            total.addcmul_(samples, tap)
        return total

    is_complex = x.is_complex() or h.is_complex()
    forward, inverse = (
        (torch.fft.fftn, torch.fft.ifftn) if is_complex else (torch.fft.rfftn, torch.fft.irfftn)
    )
    sizes = [1 << (x.shape[axis] - 1).bit_length() for axis in axes]  # Few sizes, so few of cuFFT's plans.
    circular = inverse(forward(x, sizes, axes) * forward(h.flip(axes), sizes, axes), sizes, axes)
    return part(circular, [own - 1 for own in taps], outputs)


def resampled(x: Any, h: Any, axis: int, up: int, down: int, first: int, outputs: int) -> Any:
    """y[m] is the sum of x[i] * h[first + m * down - i * up]."""
    import torch

    x = x.movedim(axis, -1)
    places = first + down * torch.arange(outputs, device=x.device)
    total = x.new_zeros((*x.shape[:-1], outputs), dtype=torch.result_type(x, h))
    for back in range(-(-len(h) // up)):
        samples, taps = places // up - back, places % up + back * up
        is_term = (samples >= 0) & (samples < x.shape[-1]) & (taps < len(h))
        weights = h[taps.clamp(max=len(h) - 1)] * is_term
        total.addcmul_(x.index_select(-1, samples.clamp(0, x.shape[-1] - 1)), weights)
    return total.movedim(-1, axis)
