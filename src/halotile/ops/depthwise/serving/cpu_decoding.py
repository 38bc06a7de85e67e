"""A decoding step in NumPy."""

import functools
from collections.abc import Sequence

import numpy as np

from halotile.ops.depthwise.problem import BATCH, POSITION
from halotile.ops.depthwise.serving.job import DECODING_ARRAYS, Decoding
from halotile.ops.depthwise.serving.numpy_steps import Stored, Tokens
from halotile.runtime.plans import HostWork, Plan
from halotile.runtime.view import ArrayView


def add_update(plan: Plan, job: Decoding) -> None:
    plan.add(HostWork("NumPy: update", functools.partial(_update, job)), *job.pointers)


def _update(job: Decoding, addresses: Sequence[int], stream: int) -> None:
    p, at = job.p, dict(zip(DECODING_ARRAYS, addresses, strict=True))
    tokens, state = Tokens(p, job.gates, at), Stored(job.state, at["state"])
    (batch, _, new), length = p.x.shape, job.state.shape[POSITION]
    rows = ArrayView(at["indices"], job.indices).numpy() if job.indices else np.arange(batch)
    counts = ArrayView(at["counts"], job.counts).numpy() if job.counts else np.zeros_like(rows)
    is_live = (rows >= 0) & (rows < job.state.shape[BATCH])
    if job.is_speculative:
        is_live &= (counts >= 1) & (counts <= length - p.left + 1)
    rows, counts = rows[is_live, None], counts[is_live, None]
    if job.is_speculative:
        read, written = counts - 1 + np.arange(p.left), np.arange(p.left + new - 1)
    else:
        # A ring's oldest entry is the one that the next token will take.
        ring = max(length, 1)
        entries = (counts % ring + np.arange(length + new)) % ring
        read = entries[:, :length]
        written = entries[:, new:] if job.counts else read
    with np.errstate(all="ignore"):
        # float64 holds both types, so the state's old entries stay as they are.
        joined = np.concatenate([state[rows, read], tokens.inputs(is_live)], axis=1, dtype=np.float64)
        tokens.store(is_live, tokens.convolved(joined[:, read.shape[1] - p.left :], p.left))
        if len(rows) < batch:
            tokens.store(~is_live)
        state[rows, written] = joined[:, 1 if job.is_speculative else new :]
