"""A prefill and a decoding step in (batch, channel, position) form, as their back ends see them."""

from typing import NamedTuple

from halotile.ops.depthwise.problem import BATCH, Gates, Problem
from halotile.runtime.plans import Pointer
from halotile.runtime.view import Form


class Prefilling(NamedTuple):
    p: Problem  # The convolution of whole rows, with no states.
    gates: Gates
    starts: Form | None  # (sequences + 1,). Without them, each row is a sequence.
    slots: Form | None  # (sequences,). Without them, each sequence has the state of its own number.
    flags: Form | None  # (sequences,). Whether each reads its state; without them, all read any source.
    source: Form | None  # (slots, D, left or more), of which the first entries count.
    target: Form | None  # Likewise. It may be the source.
    pointers: tuple[Pointer, ...]  # To the arrays in PREFILL_ARRAYS.

    @property
    def sequences(self) -> int:
        return self.starts.size - 1 if self.starts else self.p.x.shape[BATCH]

    @property
    def states(self) -> int:
        """A slot that is not below this marks a sequence to skip."""
        return self.target.shape[BATCH] if self.target else self.sequences


PREFILL_ARRAYS = ("x", "weight", "bias", *Gates._fields, "starts", "slots", "flags", "source", "target", "y")


class Decoding(NamedTuple):
    p: Problem  # The convolution of the new tokens, with no states.
    gates: Gates
    counts: Form | None  # (B,). The accepted tokens of a speculative step, or else those that a ring has had.
    indices: Form | None  # (B,) rows of the state.
    state: Form  # (rows, D, S)
    is_speculative: bool
    pointers: tuple[Pointer, ...]  # To the arrays in DECODING_ARRAYS.


DECODING_ARRAYS = ("x", "weight", "bias", "counts", "indices", "state", "y", *Gates._fields)
