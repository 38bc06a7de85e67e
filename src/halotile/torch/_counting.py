"""How often each entry point ran. Counting happens where plans start, so compiled code counts too."""

import collections

from halotile.primitives.calls import COUNTS


def call_counts(reset: bool = False) -> dict[str, int]:
    """Calls so far, by the name of the function or layer, and "backward".

    "fallback" counts the calls that were left to torch's own convolution. A CUDA graph's replays don't count.
    """
    counts = collections.Counter(COUNTS)
    if reset:
        COUNTS.clear()
    return counts
