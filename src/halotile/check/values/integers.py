"""Causes that only integers have: wrapping around, and rounding the wrong way."""

import numpy as np

from halotile.check.values import location
from halotile.check.values.comparison import Comparison, has_variety

_LEAST_EVIDENCE = 4  # Wrong elements. With fewer, each of these could be chance.
_LEAST_ROUNDED = 16


def slip(name: str, comparison: Comparison) -> str | None:
    got, want = comparison.stored[comparison.suspect], comparison.expected[comparison.suspect]
    if got.dtype.kind not in "iu" or want.dtype.kind not in "iuf" or (want % 1).any():
        return None
    limits = np.iinfo(got.dtype)
    # These differences wrap around too, which keeps their low bits.
    errors = got.astype(np.int64) - want.astype(np.int64)
    for bits in (32, 16, 8):
        is_no_chance = bits == 32 or (got.size >= _LEAST_EVIDENCE and has_variety(want))
        if is_no_chance and errors.all() and not (errors % 2**bits).any():
            if int(want.min()) < limits.min or int(want.max()) > limits.max:
                return f"the right values don't fit in {got.dtype.name}, and wrap around; use a wider type"
            return (
                f"each wrong value is right in its low {bits} bits, so an integer of that width "
                "overflows on the way, or has the wrong signedness"
            )
    if got.size < _LEAST_EVIDENCE or location.region(name, comparison.suspect) or comparison.wrong.all():
        return None  # A fault of the arithmetic strikes by value, and not by place.
    if np.isin(want, (limits.min, limits.max)).all() and want.any() and has_variety(got):
        return (
            f"each wrong value should be at a limit of {got.dtype.name}, so the kernel wraps around where "
            "the reference saturates; clamp before converting"
        )
    # Counts that miss a few items are 1 too low as well, but few of them are.
    is_widespread = got.size >= _LEAST_ROUNDED and comparison.suspect.mean() > 0.2
    if is_widespread and abs(errors[0]) == 1 and (errors == errors[0]).all() and has_variety(want):
        side = "high" if errors[0] > 0 else "low"
        return f"each wrong value is 1 too {side}; look at the rounding, since casts and divisions truncate"
    return None
