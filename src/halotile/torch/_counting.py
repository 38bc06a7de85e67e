"""How often each entry point ran. Counting happens inside the operators, so compiled code counts too."""

import collections

COUNTS: collections.Counter[str] = collections.Counter()


def call_counts(reset: bool = False) -> dict[str, int]:
    """Calls so far, by the name of the function or layer, and "backward".

    A CUDA graph's replays don't count.
    """
    counts = collections.Counter(COUNTS)
    if reset:
        COUNTS.clear()
    return counts
