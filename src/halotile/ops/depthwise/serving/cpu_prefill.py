"""What kernels/heads.cuh does, in NumPy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halotile.ops.depthwise.problem import CHANNEL, POSITION
from halotile.ops.depthwise.serving.job import PREFILL_ARRAYS, Prefilling
from halotile.ops.depthwise.serving.numpy_steps import Array, Stored, Tokens
from halotile.runtime import threads
from halotile.runtime.dtypes import FLOAT64
from halotile.runtime.plans import HostWork, Plan
from halotile.runtime.view import ArrayView

_ELEMENTS_AT_ONCE = 1 << 18


class _Sequences(NamedTuple):
    rows: Array
    starts: Array
    ends: Array
    slots: Array
    resumes: Array

    def only(self, where: Array | slice) -> "_Sequences":
        return _Sequences(*(member[where] for member in self))


def add_mending(plan: Plan, job: Prefilling, has_heads: bool) -> None:
    p = job.p
    length, channels = p.x.shape[POSITION], max(p.x.shape[CHANNEL], 1)
    together = max(_ELEMENTS_AT_ONCE // (channels * max(p.left, 1)), 1)

    # It holds both types, so the old entries that are kept stay as they are.
    exact = FLOAT64 if job.source and job.source.dtype is FLOAT64 else p.sum_type

    def run(addresses: Sequence[int], stream: int) -> None:
        at = dict(zip(PREFILL_ARRAYS, addresses, strict=True))
        tokens = Tokens(p, job.gates, at)
        source, target = (
            job.source and Stored(job.source, at["source"]),
            job.target and Stored(job.target, at["target"]),
        )
        every = _sequences(job, at)
        live = every.only((every.slots >= 0) & (every.slots < job.states))
        with np.errstate(all="ignore"):
            if job.starts:
                gaps = np.stack([np.r_[0, live.ends], np.r_[live.starts, length]], axis=1)
                for first, end in gaps[gaps[:, 0] < gaps[:, 1]]:
                    _clear(tokens, range(first, end), max(_ELEMENTS_AT_ONCE // channels, 1))
            for first in range(0, len(live.rows), together):
                threads.stop_if_asked()
                own = live.only(slice(first, first + together))
                earlier = np.zeros((len(own.rows), p.left, p.x.shape[CHANNEL]), exact.storage)
                if source:
                    earlier[own.resumes] = source[own.slots[own.resumes], : p.left]
                if has_heads:
                    _mend_heads(tokens, own, earlier if source else earlier[:, :0], p.left)
                if target:
                    target[own.slots, : p.left] = _final_states(tokens, own, earlier)

    plan.add(HostWork("NumPy: heads and states", run), *job.pointers)


def _sequences(job: Prefilling, at: dict[str, int]) -> _Sequences:
    numbers, length = np.arange(job.sequences), job.p.x.shape[POSITION]
    slots = ArrayView(at["slots"], job.slots).numpy() if job.slots else numbers
    resumes = ArrayView(at["flags"], job.flags).numpy() != 0 if job.flags else np.ones(job.sequences, bool)
    if not job.starts:
        return _Sequences(numbers, np.zeros_like(numbers), np.full_like(numbers, length), slots, resumes)
    # A compiled call can't have checked them.
    starts = np.maximum.accumulate(
        ArrayView(at["starts"], job.starts).numpy().astype(np.int64).clip(0, length)
    )
    return _Sequences(np.zeros_like(numbers), starts[:-1], starts[1:], slots, resumes)


def _clear(tokens: Tokens, positions: range, together: int) -> None:
    for first in positions[::together]:
        threads.stop_if_asked()
        tokens.store((0, slice(first, min(first + together, positions.stop))))


def _mend_heads(tokens: Tokens, own: _Sequences, earlier: Array, reach: int) -> None:
    counts, (_, history, channels) = own.ends - own.starts, earlier.shape
    longest = min(counts.max(), reach)
    sequence, step = np.nonzero(np.arange(longest) < counts[:, None])
    where = own.rows[sequence], own.starts[sequence] + step
    joined = np.zeros((len(counts), history + longest, channels), earlier.dtype)
    joined[:, :history], joined[sequence, history + step] = earlier, tokens.inputs(where)
    tokens.store(where, tokens.convolved(joined, history)[sequence, step])


def _final_states(tokens: Tokens, own: _Sequences, earlier: Array) -> Array:
    reach = earlier.shape[1]
    steps = (own.ends - own.starts)[:, None] - reach + np.arange(reach)  # Below 0, they lie in the old state.
    later: Array = earlier[np.arange(len(steps))[:, None], np.minimum(steps + reach, reach - 1)]
    sequence, entry = np.nonzero(steps >= 0)
    later[sequence, entry] = tokens.inputs(
        (own.rows[sequence], own.starts[sequence] + steps[sequence, entry])
    )
    return later
